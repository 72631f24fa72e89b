// The conflicts in a preview: who did what, and what becomes of each.

import { count, h } from "./dom.js";
import { link } from "./routes.js";

const LINKED_CALLS = 20;

export const callLinks = (ws, calls) => [
  calls.length === 1 ? "call " : "calls ",
  calls.slice(0, LINKED_CALLS).map((call, index) => [index > 0 && ", ", h("a", { href: link(ws, "timeline", { call }) }, `#${call}`)]),
  calls.length > LINKED_CALLS && ` and ${count(calls.length - LINKED_CALLS)} more`,
];

function outcome({ ours, theirs, marked, kept }, resolve) {
  if (resolve === "markers") return marked ? "Markers are written" : `No markers: kept as ${kept} has it`;
  return { ours: `Kept as ${ours} has it`, theirs: `Taken from ${theirs}` }[resolve];
}

function card(conflict, { ws, resolve }) {
  const { label, is_key, description, ours, theirs, later_calls, hunks } = conflict;
  const side = (name, text) => h("div.field", {}, h("span.muted", {}, name), h("pre", {}, text));
  return h("div.card.conflict", {},
    h("div.stack.heading", {},
      h("div.bar.wrap", {}, is_key && h("span.chip", {}, "key"), h("code.path.grow", {}, label), resolve && h("strong", {}, outcome(conflict, resolve))),
      h("span.error", {}, description),
      later_calls.length > 0 && h("span", {}, "Open ", callLinks(ws, later_calls))),
    hunks.map(([line, base, ourText, theirText]) =>
      h("div.sides", {}, side("Before both", base), side(is_key ? ours : `${ours}, line ${line}`, ourText), side(theirs, theirText))));
}

/** `wayOut` says what to do about conflicts that stop the action. */
export function conflictReport({ conflicts, conflict_count }, request, wayOut) {
  if (!conflict_count) return null;
  const total = count(conflict_count, "conflict");
  return [
    request.resolve ? h("h3", {}, total) : h("p.failure", {}, `${total}. `, wayOut),
    conflicts.map((conflict) => card(conflict, request)),
    conflict_count > conflicts.length && h("p.muted", {}, `Only the first ${conflicts.length} are shown.`),
  ];
}
