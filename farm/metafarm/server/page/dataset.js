// A dataset's page, on which a user filters, inspects, searches and downloads its rows.

import { api, card, div, errorFigures, facts, format, h, heading, labelled, latest, link, note, poll, url } from "./dom.js";
import { responsePanels } from "./response.js";
import { searchPanel } from "./search.js";
import { spacePanel } from "./space.js";
import { drawStructure } from "./structure.js";

function summary(about) {
  const { values, name, unit } = about.axis;
  const span = [...new Set([Math.min(...values), Math.max(...values)])].map(format).join(" to ");
  const run = about.progress;
  return facts([
    ["study", about.study.name],
    ["rows", about.num_rows],
    ["solver", `${about.solver.name}, ${about.solver.settings.accuracy}`],
    ["measured error", errorFigures(about.measured_error)],
    [name, `${span} ${unit} (${values.length})`],
    ["size", `${format(+(about.num_bytes / 1e6).toPrecision(2))} MB`],
    ["snapshot", about.snapshot],
    ...(run?.running ? [["running", `${format(run.done)} of ${format(run.wanted)}`]] : []),
  ]);
}

export async function showDataset(page, name, state) {
  let about = await api(url("dataset", name));
  const parameters = Object.entries(about.study.parameters);
  const scalars = parameters.filter(([, { shape }]) => !shape).map(([parameter]) => parameter);
  let [filter, box, picked, row] = ["", "", undefined, undefined];
  const where = () => (filter && box ? `(${filter}) AND ${box}` : filter || box);

  const overview = div("", summary(about));
  const structure = h("div", { id: "structure", className: "structure" });
  const details = h("div", { id: "details" });
  const response = responsePanels(about);
  const pick = latest(async (index) => {
    const [{ rows }, cell] = await Promise.all([
      api(url("dataset", name, "rows", { offset: index, length: 1 })),
      api(url("dataset", name, "structure", { row: index })),
    ]);
    [picked, row] = [index, rows[0].row];
    drawStructure(structure, cell);
    space.mark(index);
    await response.show(row);
    details.replaceChildren(facts([...scalars, ...about.resonance_columns, "status", "energy_error", "id"].map((key) => [key, row[key]])));
  });

  const count = h("strong", { id: "count" });
  const downloads = ["CSV", "Parquet"].map((kind) => h("a", { className: "button" }, kind));
  function offer(total) {
    count.textContent = `${format(total)} ${total === 1 ? "row" : "rows"}${box ? " selected" : ""}`;
    for (const button of downloads) {
      button.href = url("dataset", name, "rows", {
        where: where(),
        format: button.text.toLowerCase(),
      });
    }
  }
  const select = latest(async (condition) => {
    box = condition;
    offer((await api(url("dataset", name, "rows", { where: where(), length: 0 }))).num_rows_total);
  });
  const load = latest(async (wanted = filter) => {
    const { total, start } = await space.load(wanted, picked);
    [filter, box] = [wanted, ""];
    offer(total);
    if (!page.isConnected) return;
    history.replaceState(null, "", link("dataset", name, { where: filter, ...space.figures() }));
    if (picked === undefined && start !== undefined) await pick(start);
  });
  const space = spacePanel(about, scalars, state, {
    onChange: () => load(),
    onPick: pick,
    onBox: select,
  });

  const first = scalars.length && about.study.parameters[scalars[0]];
  const example = first?.max ? `"${scalars[0]}" > ${(first.min + first.max) / 2} AND ` : "";
  const placeholder = `${example}mean(${about.main_output}) > 0.5 AND "status" = 'ok'`;
  const value = state.get("where") ?? "";
  const input = h("input", { id: "where", type: "text", value, placeholder, spellcheck: false });
  const onsubmit = (event) => (event.preventDefault(), load(input.value.trim()));
  const address = new URL(url("dataset", name).slice(0, -1), location.href).href;
  page.append(
    heading(name, about.study.description, overview),
    h(
      "form",
      { className: "card controls", onsubmit },
      labelled("Filter", input, "grow"),
      h("button", { className: "primary" }, "Apply"),
      count,
      downloads,
    ),
    load.errors,
    select.errors,
    pick.errors,
    div("pair", space.element, card("Structure", structure, details)),
    ...response.elements,
    searchPanel(about, scalars, { where, row: () => row, pick }) || "",
    note("In Python: ", h("code", {}, `metafarm.open_dataset("${address}").to_pandas()`)),
  );
  await load(value);

  const follow = latest(async () => {
    const before = about.snapshot;
    about = await api(url("dataset", name));
    overview.replaceChildren(summary(about));
    if (about.snapshot !== before && !box) await load();
  });
  overview.after(follow.errors);
  poll(page, 3, follow);
}
