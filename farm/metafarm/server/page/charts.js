// The look that all charts share.

export const COLOURS = ["#2a6fbb", "#e07b1a", "#2e9a6b", "#b04a8f", "#7a62c9", "#8a6d3b"];
// The colour scale for phases. Its two ends have the same colour, since −180° is 180°.
export const CYCLIC = ["#e2d9e2", "#6a8fc2", "#4b2a7b", "#8c2d50", "#c98a6b", "#e2d9e2"].map((colour, at) => [
  at / 5,
  colour,
]);

// Escapes a label, because Plotly would interpret some HTML tags in it.
export const plain = (text) => text.replace(/[&<>]/g, (mark) => `&#${mark.charCodeAt(0)};`);

export const axis = (text, more = {}) => ({
  title: { text: plain(text), standoff: 8 },
  gridcolor: "#edf0f4",
  linecolor: "#c4ccd6",
  zeroline: false,
  automargin: true,
  exponentformat: "power",
  ...more,
});

export const colourBar = (text) => ({
  title: { text: plain(text), side: "right" },
  thickness: 12,
  outlinewidth: 0,
  exponentformat: "power",
});

export async function draw(element, traces, layout) {
  if (!element.isConnected) return;
  const shared = {
    margin: { l: 52, r: 12, t: 28, b: 42 },
    font: { family: "system-ui, sans-serif", size: 12, color: "#1c2430" },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
  };
  const buttons = [["toImage", "zoom2d", ...(layout.dragmode ? ["select2d"] : []), "resetScale2d"]];
  const config = { responsive: true, displaylogo: false, modeBarButtons: buttons };
  await Plotly.react(element, traces, { ...shared, ...layout }, config);
}
