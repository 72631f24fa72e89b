// Keys. An element with `data-key` is pressed by that key, and j and k walk through those with `data-row`.

import { dialog, h } from "./dom.js";
import { current } from "./routes.js";

const KEYS = [
  ["j k", "Next and previous row"], ["Enter", "Open the row"], ["[ ]", "Previous and next page"], ["/", "Search"],
  ["w", "All workspaces"], ["1 … 6", "The views of a workspace"], ["v", "Unified or side by side"], ["b", "Blame"],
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
  const from = rows.includes(document.activeElement) ? document.activeElement : rows.find((row) => row.ariaCurrent);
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
    if (event.target.matches("input, select")) {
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

/** Drawing replaces every element, and must not cost the reader their focus, typing, folds or scroll position. */
export function keepingPlace(news, draw) {
  const active = document.activeElement;
  const typed = news ? all("#view input").map((input) => [input.name, input.value]) : [];
  const closed = news ? all("#view details:not([open])").map((node) => node.dataset.name) : [];
  const scrolls = new Map(all("[data-scroll]").map((node) => [node.dataset.scroll, node.scrollTop]));
  const view = document.getElementById("view");
  view.dataset.scroll = current().view === "timeline" ? "" : location.hash;
  draw();
  for (const node of all("#view details")) node.open &&= !closed.includes(node.dataset.name);
  for (const node of all("[data-scroll]")) node.scrollTop = scrolls.get(node.dataset.scroll) ?? 0;
  const inputs = all("#view input");
  for (const [name, value] of typed) inputs.filter((input) => input.name === name).forEach((input) => (input.value = value));
  if (active.isConnected) return;
  const same = (node) => node.tagName === active.tagName && ["name", "data-row", "data-key", "href"]
    .filter((name) => active.hasAttribute(name)).slice(0, 1).some((name) => node.getAttribute(name) === active.getAttribute(name));
  const again = all("#side *, #top *, #view :is(a, button, input, summary)").find(same);
  again?.focus({ preventScroll: true });
  if (again?.matches("input")) again.setSelectionRange(active.selectionStart, active.selectionEnd);
}
