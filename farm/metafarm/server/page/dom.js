// Helpers that build elements and call the API. Text enters the page only as text, never as markup.

export function h(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

export const div = (className, ...children) => h("div", { className }, ...children);
export const note = (...children) => h("p", { className: "note" }, ...children);
export const card = (title, ...children) => h("section", { className: "card" }, h("h2", {}, title), ...children);
export const labelled = (text, control, className = "") => h("label", { className }, text, control);
export const select = (names, properties) =>
  h(
    "select",
    properties,
    names.map((name) => h("option", { value: name }, name)),
  );
export const heading = (title, description, ...rest) =>
  h("header", {}, h("h1", {}, title), description && h("p", {}, description), ...rest);

export function facts(pairs) {
  const entry = ([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, format(value)));
  return h("dl", { className: "facts" }, pairs.map(entry));
}

// Describes a dataset's measured error, which it may lack, in a few words.
export function errorFigures(error) {
  if (!error?.against) return "not measured";
  const [median, largest] = [error.median, error.largest].map((value) => format(+value.toPrecision(2)));
  return `median ${median}, largest ${largest}, against ${error.against}`;
}

export function table(titles, rows, onPick) {
  const line = (cells, at) => {
    const onclick = () => onPick(at);
    const onkeydown = (event) => event.key === "Enter" && onclick();
    const properties = onPick ? { tabIndex: 0, onclick, onkeydown } : {};
    return h(
      "tr",
      properties,
      cells.map((cell) => h("td", {}, format(cell))),
    );
  };
  const head = h(
    "thead",
    {},
    h(
      "tr",
      {},
      titles.map((title) => h("th", {}, title)),
    ),
  );
  return div("scroll", h("table", {}, head, h("tbody", {}, rows.map(line))));
}

export function format(value) {
  if (typeof value !== "number") return value ?? "–";
  if (value && Math.abs(value) < 1e-3) return value.toExponential(2);
  const digits = Math.abs(value) < 1000 ? { maximumSignificantDigits: 4 } : {};
  return value.toLocaleString("en", { maximumFractionDigits: 0, ...digits });
}

export const link = (kind, name, state = {}) => `#${new URLSearchParams({ [kind]: name, ...state })}`;

export function url(kind, name, route = "", query = {}) {
  const given = Object.entries(query).filter(([, value]) => value || value === 0);
  const path = name.split("/").map(encodeURIComponent).join("/");
  return `api/${kind}s/${path}/${route}${given.length ? `?${new URLSearchParams(given)}` : ""}`;
}

export async function api(address, body) {
  const headers = { "Content-Type": "application/json" };
  const answer = await fetch(address, body && { method: "POST", headers, body: JSON.stringify(body) }).catch(() =>
    Promise.reject(new Error("The server does not answer. Is it still running?")),
  );
  if (answer.ok) return answer.json();
  const refusal = await answer.json().catch(() => ({}));
  throw new Error(refusal.error ?? `The server answered ${answer.status}.`);
}

// Runs `work` one call at a time, and skips all but the newest of the calls that wait: a slider
// that is dragged neither floods the server nor shows a stale answer. Errors go to `run.errors`.
export function latest(work) {
  let waiting = null;
  let busy = false;
  const run = async (...values) => {
    waiting = values;
    if (busy) return;
    for (busy = true; waiting;) {
      const now = waiting;
      waiting = null;
      await work(...now).then(
        () => run.errors.replaceChildren(),
        (error) => run.errors.replaceChildren(error.message),
      );
    }
    busy = false;
  };
  run.errors = h("p", { className: "error", role: "alert" });
  return run;
}

// Calls `work` now and then, for as long as `element` is on the page.
export async function poll(element, seconds, work) {
  while (true) {
    await new Promise((wake) => setTimeout(wake, 1000 * seconds));
    if (!element.isConnected) return;
    if (!document.hidden) await work();
  }
}
