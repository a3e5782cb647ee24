// The scatter plot of a dataset. Each row is a dot, placed by two figures and coloured by a third.

import { CYCLIC, axis, colourBar, draw, plain } from "./charts.js";
import { api, card, div, format, h, labelled, note, select, url } from "./dom.js";
import { amplitudes, powers } from "./response.js";

const MOST_DOTS = 3000;

// Whether the band covers 400 to 700 nm, as the colour figures need.
function isVisible({ wavelengths, unit }) {
  const nanometres = wavelengths.map((value) => value * { nm: 1, um: 1e3, mm: 1e6 }[unit]);
  return Math.min(...nanometres) <= 400 && Math.max(...nanometres) >= 700;
}

// The figures that are offered for the axes and the colour.
function suggestions(about, scalars) {
  const { values } = about.axis;
  const some = (values.length > 5 ? [values[values.length >> 1]] : values).map((v) => +v.toPrecision(6));
  const arrays = Object.keys(about.study.parameters).filter((name) => !scalars.includes(name));
  const each = (names, functions) => names.flatMap((name) => functions.map((f) => `${f}(${name})`));
  const at = (names, f) => names.flatMap((name) => some.map((value) => `${f}(${name}, ${value})`));
  return [
    ...scalars,
    ...about.resonance_columns,
    ...each(arrays, ["mean", "min", "max"]),
    ...each(powers(about), ["mean", "min", "max", "peak", "dip"]),
    ...each(isVisible(about) ? powers(about) : [], ["cie_x", "cie_y", "luminance"]),
    ...at(powers(about), "at"),
    ...at(amplitudes(about), "phase"),
    ...at(amplitudes(about), "power"),
    "cpu_seconds",
    "energy_error",
  ];
}

// A box to type any figure into, with a list of ready ones beside it.
function combo(id, value, choices, onchange) {
  const input = h("input", { id, type: "text", value, spellcheck: false, onchange });
  const list = select(["", ...choices], { ariaLabel: "Suggestions" });
  list.onchange = () => {
    input.value = list.value || input.value;
    list.value = "";
    onchange();
  };
  return { input, element: div("combo", input, list) };
}

export function spacePanel(about, scalars, state, { onChange, onPick, onBox }) {
  const choices = suggestions(about, scalars);
  const defaults = { x: choices[0], y: choices[1], colour: `mean(${about.main_output})` };
  const boxes = Object.entries(defaults).map(([id, value]) => combo(id, state.get(id) ?? value, choices, onChange));
  const chart = h("div", { id: "space", className: "chart tall" });
  const caption = note();
  let dots = [];
  let drawn = [];
  let listening = false;

  const ring = (index) => {
    const dot = dots.find((candidate) => candidate.index === index);
    return { x: dot ? [dot.values[0]] : [], y: dot ? [dot.values[1]] : [] };
  };

  function listen() {
    listening = true;
    chart.on("plotly_click", ({ points: [point] }) => onPick(dots[point.pointIndex].index));
    chart.on("plotly_deselect", () => onBox(""));
    chart.on("plotly_selected", (event) => {
      if (!event?.range) return;
      const within = (figure, ends) => `${figure} BETWEEN ${Math.min(...ends)} AND ${Math.max(...ends)}`;
      onBox(`${within(drawn[0], event.range.x)} AND ${within(drawn[1], event.range.y)}`);
    });
  }

  async function load(where, picked) {
    const figures = boxes.map(({ input }) => input.value.trim());
    const query = { columns: figures.join(","), where, length: MOST_DOTS, spread: true };
    const { rows, num_rows_total: total } = await api(url("dataset", about.name, "rows", query));
    // A missing value, such as a resonance that a row lacks, is undefined and gets no dot.
    const value = (row, figure) => row[figure] ?? row[figure.replace(/^"(\w+)"$/, "$1")] ?? undefined;
    const unfit = figures.find((f) => rows.length && !["number", "undefined"].includes(typeof value(rows[0].row, f)));
    if (unfit) throw new Error(`${unfit} is not a number. Choose a parameter, or a figure from the list.`);
    drawn = figures;
    dots = rows.map(({ row, row_idx }) => ({
      index: row_idx,
      values: figures.map((f) => value(row, f)),
    }));
    const [x, y, color] = figures.map((_, at) => dots.map((dot) => dot.values[at]));
    const cyclic = /^phase\([^()]*\)$/.test(figures[2]);
    const scale = cyclic ? { colorscale: CYCLIC, cmin: -Math.PI, cmax: Math.PI } : { colorscale: "Viridis" };
    const size = Math.max(5, Math.min(12, 170 / Math.sqrt(dots.length)));
    const line = { width: 0.5, color: "#00000030" };
    const marker = { color, size, line, colorbar: colourBar(figures[2]), ...scale };
    const [xName, yName, colourName] = figures.map(plain);
    const hovertemplate = `${xName} %{x:.5g}<br>${yName} %{y:.5g}<br>${colourName} %{marker.color:.4g}<extra></extra>`;
    const halo = { symbol: "circle-open", size: size + 9, color: "#d6336c", line: { width: 2.5 } };
    const traces = [
      { x, y, mode: "markers", marker, hovertemplate },
      { ...ring(picked), mode: "markers", marker: halo, hoverinfo: "skip" },
    ];
    const layout = { xaxis: axis(figures[0]), yaxis: axis(figures[1]), hovermode: "closest" };
    await draw(chart, traces, { ...layout, showlegend: false, dragmode: "select" });
    if (!listening && chart.on) listen();
    const some = dots.length < total ? `${format(dots.length)} of ${format(total)} rows, evenly spaced. ` : "";
    caption.textContent = `${some}Click a dot to see its row. Drag a box to select rows, and double-click to clear it.`;
    return { total, start: dots[0]?.index };
  }

  const controls = div(
    "controls",
    Object.keys(defaults).map((id, at) => labelled(id, boxes[at].element, `grow ${id}`)),
  );
  return {
    element: card("Parameter space", controls, chart, caption),
    figures: () => Object.fromEntries(boxes.map(({ input }) => [input.id, input.value])),
    load,
    mark(index) {
      const { x, y } = ring(index);
      if (chart.data) Plotly.restyle(chart, { x: [x], y: [y] }, 1);
    },
  };
}
