// Lists the served datasets, models and campaigns, and opens the one that the address names.

import { showCampaign } from "./campaign.js";
import { showDataset } from "./dataset.js";
import { api, div, format, h, heading, latest, link, poll } from "./dom.js";
import { showModel } from "./model.js";

const VIEWS = { dataset: showDataset, model: showModel, campaign: showCampaign };
const KINDS = Object.keys(VIEWS);
const [catalog, view] = ["catalog", "view"].map((id) => document.getElementById(id));
let served = [];

const state = () => new URLSearchParams(location.hash.slice(1));

// Returns the item that the address names, or else the first one that can be read.
function current() {
  const kind = KINDS.find((candidate) => state().has(candidate));
  return kind ? { kind, name: state().get(kind) } : served.find((item) => !item.error);
}

function list() {
  const shown = current();
  const entry = ({ kind, name, error, running, num_rows, state: doing }) => {
    const ariaCurrent = kind === shown?.kind && name === shown?.name ? "page" : null;
    const status = error ? "unreadable" : (doing ?? (kind === "dataset" && `${running ? "● " : ""}${format(num_rows)}`));
    return h("a", { href: link(kind, name), ariaCurrent }, h("span", {}, name), h("small", {}, status));
  };
  const group = (kind) => {
    const items = served.filter((item) => item.kind === kind);
    return items.length ? [h("h2", {}, `${kind}s`), ...items.map(entry)] : [];
  };
  catalog.replaceChildren(...KINDS.flatMap(group));
}

const refresh = latest(async () => {
  const ofKind = async (kind) => (await api(`api/${kind}s`))[`${kind}s`].map((item) => ({ ...item, kind }));
  const found = (await Promise.all(KINDS.map(ofKind))).flat();
  if (JSON.stringify(found) === JSON.stringify(served)) return;
  const wasEmpty = view.firstChild && !current();
  served = found;
  list();
  if (wasEmpty) show();
});

async function show() {
  const shown = current();
  const page = div("");
  view.querySelectorAll(".js-plotly-plot").forEach((chart) => Plotly.purge(chart));
  view.replaceChildren(page);
  list();
  if (!shown) return page.append(heading("Nothing here yet", "Datasets appear as soon as they are started."));
  document.title = `${shown.name} · metafarm`;
  const open = latest(() => VIEWS[shown.kind](page, shown.name, state()));
  page.append(open.errors);
  await open();
}

view.replaceChildren();
catalog.after(refresh.errors);
await refresh();
addEventListener("hashchange", show);
poll(catalog, 5, refresh);
show();
