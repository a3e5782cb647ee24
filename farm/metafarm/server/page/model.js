// A model's page: sliders for its parameters, and its prediction as they move.

import { api, card, div, errorFigures, facts, format, h, heading, labelled, latest, note, select, url } from "./dom.js";
import { responsePanels } from "./response.js";
import { drawStructure } from "./structure.js";

function control(name, { values, shape }, bounds, point, onChange) {
  const [low, high] = [Math.min(...bounds.min), Math.max(...bounds.max)];
  const listed = values?.filter((v) => v >= low && v <= high).sort((a, b) => a - b);
  const steps = listed ? listed.length - 1 : 200;
  const valueAt = (step) => listed?.[step] ?? Math.min(high, low + ((high - low) * step) / steps);
  const slider = h("input", { type: "range", name, min: 0, max: steps, value: steps >> 1 });
  const shown = h("output", {}, format(valueAt(+slider.value)));
  const line = h("label", { className: "slider" }, name, slider, shown);
  const [nx, ny] = shape ?? [1, 1];
  const sites = Array(nx * ny).fill(valueAt(+slider.value));
  const site = select(["all", ...sites.map((_, at) => `x ${at % nx}, y ${Math.floor(at / nx)}`)]);
  const store = () => {
    // Each site has a trained range of its own.
    const inside = sites.map((value, at) => Math.min(Math.max(value, bounds.min[at]), bounds.max[at]));
    point[name] = shape ? inside : inside[0];
  };
  store();
  slider.oninput = () => {
    const range = site.selectedIndex ? [site.selectedIndex - 1, site.selectedIndex] : [];
    sites.fill(valueAt(+slider.value), ...range);
    shown.textContent = format(valueAt(+slider.value));
    store();
    onChange();
  };
  const shuffle = () => {
    sites.forEach((_, at) => (sites[at] = valueAt(Math.floor(Math.random() * (steps + 1)))));
    store();
    onChange();
  };
  const more = div("controls", labelled("Site", site), h("button", { onclick: shuffle }, "Randomise"));
  return shape ? [line, more] : [line];
}

export async function showModel(page, name) {
  const about = await api(url("model", name));
  const { provenance, study } = about;
  const point = {};
  const structure = h("div", { id: "structure", className: "structure" });
  const response = responsePanels(about);
  const caption = note("Loading the model…");
  const predict = latest(async () => {
    const answer = await api(url("model", name, "predict"), { points: [point], structure: true });
    drawStructure(structure, answer.structure);
    await response.show(answer.rows[0].row);
    caption.textContent = `Lengths are in ${about.unit}. The shaded bands are the model's 90% intervals. Click a name in a legend to show more curves.`;
  });
  const controls = Object.entries(study.parameters).flatMap(([parameter, spec]) =>
    control(parameter, spec, about.bounds[parameter], point, predict),
  );
  const summary = facts([
    ["study", study.name],
    ["training rows", provenance.rows],
    ["networks in the ensemble", about.recipe.members],
    ["validation error (MSE)", provenance.validation_mse],
    ["measured error of its data", errorFigures(provenance.data_error)],
    ...provenance.datasets.map((source) => [`snapshot of ${source.name}`, source.snapshot]),
  ]);
  page.append(
    heading(name, study.description, summary),
    predict.errors,
    div("pair", card("Parameters", controls, caption), card("Structure", structure)),
    ...response.elements,
  );
  await predict();
}
