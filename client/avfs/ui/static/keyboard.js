// Keys. An element with `data-key` is pressed by that key, and j and k walk through those with `data-row`.

import { dialog, h } from "./dom.js";
import { current } from "./routes.js";

const KEYS = [
  ["j k", "Next and previous row"], ["Enter", "Open the row"], ["[ ]", "Previous and next page"], ["/", "Search"],
  ["w", "All workspaces"], ["1 … 8", "The views of a workspace"], ["n", "Show the newest calls"], ["v", "Unified or side by side"], ["b", "Blame"],
  ["s", "Snapshot"], ["f", "Fork"], ["m", "Merge"], ["u", "Undo the open call, or the last"], ["r", "Restore what is shown"],
  ["t", "Light or dark"], ["?", "This help"], ["Esc", "Close"],
];
const all = (selector, root = document) => [...root.querySelectorAll(selector)];

function help() {
  const node = dialog("Keys",
    h("header.bar", {}, h("h2.grow", {}, "Keys"), h("button", { onclick: () => node.close() }, "Close")),
    h("dl.keys", {}, KEYS.map(([keys, text]) => [h("dt", {}, keys.split(" ").map((key) => (key === "…" ? key : h("kbd", {}, key)))), h("dd", {}, text)])));
}

function step(root, by) {
  const rows = all("[data-row]", root);
  const focused = document.activeElement.closest(".reviewed")?.querySelector("[data-row]") ?? document.activeElement;
  const from = rows.includes(focused) ? focused : rows.find((row) => row.ariaCurrent);
  const row = rows[from ? rows.indexOf(from) + by : 0];
  row?.focus();
  if (row?.dataset.follow != null) row.click();
}

export function listen() {
  document.getElementById("help").onclick = help;
  // News waits while a list of choices has the focus, because drawing would close it.
  addEventListener("change", ({ target }) => target.matches("#view select") && target.blur());
  addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const open = document.querySelector("dialog");
    if (event.target.matches("input:not([type=checkbox]), select")) {
      if (event.key === "Escape" && !open) event.target.blur();
      return;
    }
    const target = all("[data-key]", open ?? document).find((node) => node.dataset.key === event.key);
    if (event.key === "j" || event.key === "k") step(open ?? document, event.key === "j" ? 1 : -1);
    else if (target?.matches("input")) target.select(), target.focus();
    else if (target) target.click();
    else return;
    event.preventDefault();
  });
}

const REMEMBERED = 500;
const scrolls = new Map(); // By `data-scroll`, and also for views that were left, so that Back finds its place.
let drawnView = null;

const scroller = (key) => all("[data-scroll]").find((node) => node.dataset.scroll === key);

export const scrolledTo = (key) => scroller(key)?.scrollTop ?? scrolls.get(key)?.top ?? 0;

export function scrollBack(key) {
  scrolls.delete(key);
  scroller(key)?.scrollTo(0, 0);
}

const offsetIn = (node, row) => row.getBoundingClientRect().top - node.getBoundingClientRect().top;

/** Notes each list's first visible row too, which must stay where it is when rows come in above it. */
function rememberScrolls() {
  for (const node of all("[data-scroll]")) {
    const row = node.scrollTop > 0 ? all("[data-row]", node).find((it) => offsetIn(node, it) >= 0) : null;
    const following = node.dataset.followEnd != null && node.scrollTop + node.clientHeight >= node.scrollHeight - 4;
    scrolls.delete(node.dataset.scroll);
    scrolls.set(node.dataset.scroll, { top: node.scrollTop, left: node.scrollLeft, following, row: row?.dataset.row, offset: row && offsetIn(node, row) });
  }
  for (const key of [...scrolls.keys()].slice(0, -REMEMBERED)) scrolls.delete(key);
}

function restoreScrolls() {
  for (const node of all("[data-scroll]")) {
    const { top = 0, left = 0, following = node.dataset.followEnd != null, row, offset } = scrolls.get(node.dataset.scroll) ?? {};
    node.scrollTop = following ? node.scrollHeight : top;
    node.scrollLeft = left;
    const anchor = row && all("[data-row]", node).find((it) => it.dataset.row === row);
    if (anchor) node.scrollTop += offsetIn(node, anchor) - offset;
  }
  for (const row of all("[data-reveal]")) {
    const list = row.closest("[data-scroll]");
    const offset = offsetIn(list, row);
    const middle = offset + row.offsetHeight / 2;
    if (middle < 0 || middle > list.clientHeight) list.scrollTop += offset - list.clientHeight / 3;
  }
}

/** Drawing replaces every element, and must not cost the reader their focus, typing, folds or scroll position. */
export function keepingPlace(news, draw) {
  const active = document.activeElement;
  const { ws, view } = current();
  const typed = drawnView === `${ws}/${view}` ? all("#view input").filter((input) => input.type !== "checkbox" && input.value !== input.defaultValue) : [];
  const closed = news ? all("#view details:not([open])").map((node) => node.dataset.name) : [];
  rememberScrolls();
  drawnView = `${ws}/${view}`;
  document.getElementById("view").dataset.scroll = view === "timeline" ? "" : location.hash;
  draw();
  for (const node of all("#view details")) node.open &&= !closed.includes(node.dataset.name);
  restoreScrolls();
  // Typed text gives way only to an address that says something new about its field.
  for (const old of typed) {
    const input = all("#view input").find(({ name, defaultValue }) => name === old.name && defaultValue === old.defaultValue);
    if (input) input.value = old.value;
  }
  if (active.isConnected) return;
  const same = (node) => node.tagName === active.tagName && ["name", "data-row", "data-key", "href"]
    .filter((name) => active.hasAttribute(name)).slice(0, 1).some((name) => node.getAttribute(name) === active.getAttribute(name));
  const again = all("#side *, #top *, #view :is(a, button, input, summary)").find(same);
  again?.focus({ preventScroll: true });
  if (again?.matches("input") && again.selectionStart != null) again.setSelectionRange(active.selectionStart, active.selectionEnd);
}
