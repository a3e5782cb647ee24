// The form that finds the rows nearest to a target spectrum, or to target phases.

import { api, card, div, h, labelled, latest, note, select, table, url } from "./dom.js";
import { amplitudes, powers } from "./response.js";

// `context` gives the filter and the selected row as they are now, and selects another row.
export function searchPanel(about, scalars, context) {
  const { name: axisName, unit, values } = about.axis;
  const results = h("div", { id: "nearest" });
  const find = latest(async (makeTarget) => {
    const columns = ["id", ...scalars];
    const question = {
      ...makeTarget(),
      k: 8,
      where: context.where(),
      columns: `"${columns.join('","')}"`,
    };
    const { rows } = await api(url("dataset", about.name, "nearest"), question);
    const lines = rows.map(({ row, distance }) => [distance, ...columns.map((name) => row[name])]);
    const pick = (at) => context.pick(rows[at].row_idx);
    results.replaceChildren(rows.length ? table(["distance", ...columns], lines, pick) : note("No row matches."));
    if (rows.length) pick(0);
  });
  const form = (id, makeTarget, ...controls) => {
    const onsubmit = (event) => (event.preventDefault(), find(makeTarget));
    return h("form", { id, className: "controls", onsubmit }, ...controls, h("button", {}, "Find"));
  };

  function bySpectrum() {
    const column = select(powers(about));
    column.selectedIndex = Math.max(0, powers(about).indexOf(about.main_output));
    const placeholder = `${axisName}: value, …  (leave empty to match the selected row)`;
    const pairs = h("input", { type: "text", placeholder });
    const target = () => {
      if (!pairs.value.trim()) {
        if (!context.row()) throw new Error("Select a row first, or type a target.");
        return { column: column.value, target: context.row()[column.value] };
      }
      const numbers = pairs.value
        .split(/[\s,;:]+/)
        .filter(Boolean)
        .map(Number);
      if (numbers.length % 2 || numbers.some(Number.isNaN)) {
        throw new Error(`Write the target as pairs of numbers, such as ${values[0]}: 0.9, ${values.at(-1)}: 0.1`);
      }
      const [wavelengths, wanted] = [0, 1].map((side) => numbers.filter((_, at) => at % 2 === side));
      return { column: column.value, wavelengths, target: wanted };
    };
    return form("by-spectrum", target, labelled("Spectrum", column), labelled("Target", pairs, "grow"));
  }

  function byPhase(stems) {
    const number = (more) => h("input", { type: "number", step: "any", ...more });
    const wavelength = number({
      value: +values[values.length >> 1].toPrecision(6),
      required: true,
    });
    const inputs = stems.map((name) => number({ name, placeholder: "any" }));
    const target = () => {
      const given = inputs.filter((input) => input.value);
      if (!given.length) throw new Error("Give at least one phase, in degrees.");
      const phases = Object.fromEntries(given.map(({ name, value }) => [name, (value * Math.PI) / 180]));
      return { phases, wavelength: +wavelength.value };
    };
    const angles = inputs.map((input) => labelled(`${input.name} (°)`, input));
    return form("by-phase", target, labelled(`Phases at (${unit})`, wavelength), ...angles);
  }

  const direct = amplitudes(about).filter((stem) => /_(xx|yy)$/.test(stem));
  const forms = [powers(about).length && bySpectrum(), direct.length && byPhase(direct)].filter(Boolean);
  return forms.length > 0 && card("Find the nearest rows", div("forms", forms), find.errors, results);
}
