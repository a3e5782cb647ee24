// A campaign's page: its present state, and how its error has fallen round by round.

import { COLOURS, axis, draw } from "./charts.js";
import {
  api,
  card,
  div,
  facts,
  format,
  h,
  heading,
  labelled,
  latest,
  link,
  note,
  poll,
  select,
  table,
  url,
} from "./dom.js";

const TITLES = { dataset: "Training points", draft: "Draft points", test: "Test points" };

function progress([part, { name, num_rows, progress: run }]) {
  const title = h("a", { href: link("dataset", name) }, TITLES[part]);
  const stored = `: ${format(num_rows)} stored`;
  if (!run?.running) return h("p", {}, title, stored);
  const failed = run.failed ? `, ${format(run.failed)} failed` : "";
  const bar = h("progress", { max: run.wanted, value: run.done });
  return h("p", {}, title, `${stored}. Simulating: ${format(run.done)} of ${format(run.wanted)}${failed}`, bar);
}

function learningCurve(chart, rounds, output) {
  const x = rounds.map((round) => round.rows);
  const curve = (name, errorOf, color, dash) => ({
    x,
    y: rounds.map(errorOf),
    name,
    line: { color, dash },
    mode: "lines+markers",
  });
  const traces = [
    curve("test", (round) => round.test[output]?.mse, COLOURS[0], "solid"),
    curve("validation (all columns)", (round) => round.validation_mse, COLOURS[1], "dot"),
  ];
  return draw(chart, traces, {
    xaxis: axis("simulations", { type: "log", tickvals: x }),
    yaxis: axis("mean squared error", { type: "log", tickformat: ".0e", dtick: "D2" }),
    uirevision: output,
  });
}

export async function showCampaign(page, name) {
  const [overview, status, history] = [div(""), h("div", { id: "status" }), h("div", { id: "rounds" })];
  const chart = h("div", { id: "learning", className: "chart tall" });
  const output = select([], { onchange: () => refresh() });
  const refresh = latest(async () => {
    const about = await api(url("campaign", name));
    const { rounds } = about;
    const measured = Object.keys(rounds.at(-1)?.test ?? {});
    if (!output.length && measured.length) {
      output.append(...select(measured).options);
      output.value = about.main_output;
    }
    overview.replaceChildren(
      facts([
        ["state", about.state],
        ["study", about.study],
        ["strategy", about.strategy],
        ["rounds finished", rounds.length],
        ["solver time for training rows", `${format(rounds.at(-1)?.solver_cpu_seconds ?? 0)} CPU s`],
      ]),
    );
    status.replaceChildren(
      ...Object.entries(about.datasets).map(progress),
      about.model ? h("p", {}, h("a", { href: link("model", about.model) }, "Try the latest model")) : "",
    );
    const line = (round, at) => {
      const test = round.test[output.value];
      return [at + 1, round.rows, round.failed, test?.mse, test && `${Math.round(100 * test.coverage)}%`];
    };
    const titles = ["round", "rows", "failed", "test error (MSE)", "true values within the 90% interval"];
    history.replaceChildren(rounds.length ? table(titles, rounds.map(line)) : note("No round has finished yet."));
    await learningCurve(chart, rounds, output.value);
  });
  page.append(
    heading(name, "", overview),
    refresh.errors,
    div(
      "pair",
      card("Learning curve", div("controls", labelled("Output", output)), chart),
      card("Progress", status, history),
    ),
  );
  await refresh();
  poll(page, 2, refresh);
}
