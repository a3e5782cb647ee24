// Draws one row's spectra, phases and fields. A prediction is a row that also has `_std` columns.

import { COLOURS, CYCLIC, axis, colourBar, draw, plain } from "./charts.js";
import { card, div, format, h, labelled, select } from "./dom.js";

const NINETY_PERCENT = 1.645; // standard deviations
const DEGREES = 180 / Math.PI;

export const powers = (about) => about.outputs.filter((name) => !/_(re|im)$/.test(name));
export const amplitudes = (about, prefix = "[tr]") =>
  about.outputs
    .filter((name) => new RegExp(`^${prefix}_.._re$`).test(name))
    .map((name) => name.slice(0, -3))
    .filter((stem) => about.outputs.includes(`${stem}_im`));

function polar(row, stem) {
  const [re, im, reStd, imStd] = ["re", "im", "re_std", "im_std"].map((end) => row[`${stem}_${end}`]);
  const size = re.map((value, at) => Math.hypot(value, im[at]));
  const spread = (at) => Math.hypot(im[at] * reStd[at], re[at] * imStd[at]) / size[at] ** 2;
  return {
    size,
    phase: re.map((value, at) => Math.atan2(im[at], value) * DEGREES),
    sizeStd: reStd && size.map((_, at) => Math.hypot(re[at] * reStd[at], im[at] * imStd[at]) / size[at]),
    phaseStd: reStd && size.map((_, at) => Math.min(spread(at) * DEGREES, 180 / NINETY_PERCENT)),
  };
}

// Returns how far a curve's 90% interval reaches up and down, without leaving the curve's physical limits.
function reach({ y, std, limits: [low, high] = [-Infinity, Infinity] }, at) {
  const width = std ? NINETY_PERCENT * std[at] : 0;
  return { up: Math.min(width, Math.max(0, high - y[at])), down: Math.min(width, Math.max(0, y[at] - low)) };
}

const errorBars = (reaches) => ({
  symmetric: false,
  array: reaches.map(({ up }) => up),
  arrayminus: reaches.map(({ down }) => down),
  thickness: 1,
});

function bars(element, title, list) {
  const trace = {
    type: "bar",
    x: list.map(({ name }) => plain(name)),
    y: list.map(({ y }) => y[0]),
    error_y: { ...errorBars(list.map((curve) => reach(curve, 0))), visible: list.some(({ std }) => std) },
    marker: { color: list.map((_, at) => COLOURS[at % COLOURS.length]) },
  };
  return draw(element, [trace], { xaxis: axis(""), yaxis: axis(title), bargap: 0.5 });
}

function curves(element, about, title, list, { unwrap = false } = {}) {
  const { values, name, unit } = about.axis;
  if (values.length === 1) return bars(element, `${title} at ${format(values[0])} ${unit}`, list);
  const order = [...values.keys()].sort((a, b) => values[a] - values[b]);
  const x = order.map((at) => values[at]);
  const few = x.length < 20;
  const traces = list.flatMap((curve, number) => {
    const y = order.map((at) => curve.y[at]);
    for (let at = 1; unwrap && !few && at < y.length; at++) {
      y[at] -= 360 * Math.round((y[at] - y[at - 1]) / 360);
    }
    const color = COLOURS[number % COLOURS.length];
    const shared = { legendgroup: curve.name, visible: curve.faint ? "legendonly" : true };
    const mode = few ? "lines+markers" : "lines";
    const line = { ...shared, x, y, mode, name: plain(curve.name), line: { color, width: 2 } };
    if (!curve.std) return [line];
    const reaches = order.map((at) => reach(curve, at));
    if (few) line.error_y = { ...errorBars(reaches), color };
    const band = {
      ...shared,
      x: [...x, ...x.toReversed()],
      y: [...y.map((v, at) => v + reaches[at].up), ...y.map((v, at) => v - reaches[at].down).reverse()],
      mode: "none",
      fill: "toself",
      fillcolor: `${color}38`,
      hoverinfo: "skip",
      showlegend: false,
    };
    return [band, line];
  });
  const layout = { xaxis: axis(`${name} (${unit})`), yaxis: axis(title), hovermode: "x" };
  return draw(element, traces, { ...layout, showlegend: true, uirevision: "kept" });
}

function spectra(about) {
  const stems = amplitudes(about);
  if (!stems.length && !powers(about).length) return null;
  const [spectrum, phase] = ["spectrum", "phase"].map((id) => h("div", { id, className: "chart" }));
  return {
    element: div("pair", card("Spectrum", spectrum), stems.length > 0 && card("Phase", phase)),
    show(row) {
      const parts = stems.map((name) => ({ name, ...polar(row, name) }));
      // The phase of an amplitude that is nearly zero is noise.
      const largest = Math.max(...parts.flatMap((part) => Math.max(...part.size)));
      const faint = (part) => Math.max(...part.size) < 0.02 * largest;
      const power = powers(about).map((name) => ({ name, y: row[name], std: row[`${name}_std`], limits: [0, 1] }));
      // A prediction at first shows only its main curve, so that its interval is large enough to see.
      for (const curve of power) curve.faint = curve.std && curve.name !== about.main_output;
      const sizes = parts.map((part) => ({
        name: `|${part.name}|`,
        y: part.size,
        std: part.sizeStd,
        limits: [0, 1],
      }));
      const phases = parts
        .filter((part) => Math.max(...part.size) > 1e-5 * largest)
        .map((part) => ({
          name: part.name,
          y: part.phase,
          std: part.phaseStd,
          faint: faint(part),
        }));
      return Promise.all([
        power.length ? curves(spectrum, about, "power", power) : curves(spectrum, about, "amplitude", sizes),
        curves(phase, about, "phase (°)", phases, { unwrap: true }),
      ]);
    },
  };
}

function fields(about) {
  const stems = amplitudes(about, "field");
  if (!stems.length) return null;
  const [nx, ny] = about.study.cell.array.shape;
  const [size, phase] = ["field-size", "field-phase"].map((id) => h("div", { id, className: "chart tall" }));
  let shown;
  const component = select(stems, { onchange: () => show(shown) });
  const samples = about.axis.values.map((value) => `${format(value)} ${about.axis.unit}`);
  const sample = select(samples, { onchange: () => show(shown) });
  function show(row) {
    const field = polar((shown = row), component.value);
    const map = (element, values, title, scale) => {
      const first = sample.selectedIndex * nx * ny;
      const z = Array.from({ length: ny }, (_, j) => values.slice(first + j * nx, first + (j + 1) * nx));
      const trace = { type: "heatmap", z, xgap: 1, ygap: 1, colorbar: colourBar(title), ...scale };
      const square = { constrain: "domain", showgrid: false, showline: false };
      const yaxis = axis("site along y", { ...square, scaleanchor: "x" });
      return draw(element, [trace], { xaxis: axis("site along x", square), yaxis });
    };
    return Promise.all([
      map(size, field.size, "|E|", { colorscale: "Viridis" }),
      map(phase, field.phase, "phase (°)", { colorscale: CYCLIC, zmin: -180, zmax: 180 }),
    ]);
  }
  const controls = div("controls", labelled("Component", component), labelled("at", sample));
  return { element: card("Field at each site", controls, div("pair", size, phase)), show };
}

export function responsePanels(about) {
  const panels = [fields(about), spectra(about)].filter(Boolean);
  return {
    elements: panels.map((panel) => panel.element),
    show: (row) => Promise.all(panels.map((panel) => panel.show(row))),
  };
}
