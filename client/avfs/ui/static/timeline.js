// A page of calls, newest first, beside the one that is open.

import { get } from "./api.js";
import { callDetails, commitDetails, turnDetails } from "./call_details.js";
import { STATUSES, callList, entriesOf } from "./call_list.js";
import { choice, count, empty, entered, failure, fill, h } from "./dom.js";
import { scrollBack, scrolledTo } from "./keyboard.js";
import { changed, go, link, reload, workspaceNamed } from "./routes.js";
import { chips } from "./touched.js";

const PAGE = 50;
/** For each list, where it began when it was last drawn: below call number `before`, and with nothing newer than `time`. */
const tops = new Map();
/** For each workspace's id, the names of its tools up to call number `after`. */
const toolsSeen = new Map();
/** For each workspace's id, its edits that no commit holds, as last heard. */
const uncommitted = new Map();

/** The filter's choices come behind the list, since the first search for them reads every call. */
function toolFilter(ws, id, lastCall, tool, onchange) {
  if (!toolsSeen.has(id)) toolsSeen.set(id, { after: 0, tools: {} });
  const seen = toolsSeen.get(id);
  const draw = () => choice("tool", "Tool", [["", "Any tool"], ...Object.entries({ ...(tool && { [tool]: tool }), ...seen.tools }).sort()], tool, onchange);
  const select = draw();
  if (seen.after < lastCall) {
    get("tools", { ws, after: seen.after }).then(({ tools }) => {
      Object.assign(seen, { after: lastCall, tools: { ...seen.tools, ...Object.fromEntries(tools) } });
      if (draw().length !== select.length) fill(select, [...draw().options]).value = tool ?? "";
    }, (error) => (select.title = error.message));
  }
  return select;
}

function uncommittedEdits(ws, id) {
  const content = (touched) => touched?.total > 0 && h("a.between.outside", { href: link(ws, "compare") },
    h("span.mark", { "aria-hidden": "true" }, "✎"), h("div.grow", {}, h("div.clip", {}, h("strong", {}, "Outside edit "), "not in a snapshot yet"), h("div.clip.small", {}, chips(touched))));
  const slot = h("footer", {}, content(uncommitted.get(id)));
  get("uncommitted", { ws }).then(({ touched }) => {
    if (JSON.stringify(touched) !== JSON.stringify(uncommitted.get(id))) fill(slot, content(touched));
    uncommitted.set(id, touched);
  }, (error) => fill(slot, h("p.error.small", {}, error.message)));
  return slot;
}

/** Fetches a list's page. While it is being read it stays as it was, and `waiting` counts what has come since. */
async function pageOf(ws, list, { q, deep, status, tool, before, call, turn, commit }, newlyOpened) {
  const beingRead = call || turn || commit || scrolledTo(list) > 0 || document.querySelector(".calls [data-row]:hover");
  const held = beingRead ? tops.get(list) : null;
  const linkedTurn = newlyOpened && turn && !held && (await get("turn", { ws, turn }).catch(() => null));
  const around = newlyOpened && (/^\d+$/.test(call) ? call : linkedTurn?.last_call);
  const page = await get("timeline", { ws, q, deep, status, tool, before: held?.before ?? before, older: before, around });
  const all = entriesOf(page);
  const top = Math.max(page.last_call - page.newer, page.calls[0]?.id ?? 0) + 1;
  const entries = held?.before === top ? all.filter((entry) => entry.call || entry.time <= held.time) : all;
  if (entries.length) tops.set(list, { before: top, time: entries.map(({ time }) => time).sort().at(-1) });
  return { ...page, entries, top, waiting: all.length - entries.length };
}

function details(ws, parameters) {
  const draw = (parameters.call && callDetails) || (parameters.turn && turnDetails) || (parameters.commit && commitDetails);
  return draw && draw(ws, parameters).catch(failure);
}

export async function timeline({ ws, parameters }) {
  const { q, status, tool, before, call, turn, commit } = parameters;
  const id = workspaceNamed(ws)?.id;
  const listBelow = (number) => `calls ${JSON.stringify([id, q, status, tool, number && String(number)])}`;
  const open = JSON.stringify([id, call, turn, commit]);
  const newlyOpened = document.querySelector(".timeline")?.dataset.open !== open;
  const [page, opened] = await Promise.all([pageOf(ws, listBelow(before), parameters, newlyOpened), details(ws, parameters)]);
  const filtered = Boolean(q || status || tool);
  if (!page.entries.length && !filtered && !before && !opened) {
    return empty("No calls yet", "They appear here as they happen. Try ", h("code", {}, `avfs run ${ws} -- ls`), ", or log an agent with ", h("code", {}, "avfs hook install claude-code"), ".");
  }

  const filter = (name) => (value) => go({ [name]: value, before: null, deep: null });
  function showBelow(number) {
    tops.delete(listBelow(number));
    scrollBack(listBelow(number));
    if (listBelow(number) === listBelow(before)) reload();
    else go({ before: number });
  }
  const newer = page.newer > 0 && !filtered ? count(page.newer, "newer call") : "Show the newest";
  const up = !filtered && page.newer > PAGE ? page.top + PAGE : undefined;
  return h(opened ? "div.timeline.opened" : "div.timeline", { "data-open": open },
    h("div.calls", {},
      h("div.bar.wrap.filters", {},
        h("input", { name: "q", type: "search", value: q, placeholder: "Search calls and prompts", "aria-label": "Search calls", "data-key": "/", ...entered(filter("q")) }),
        toolFilter(ws, id, page.last_call, tool, filter("tool")), choice("status", "Status", STATUSES, status, filter("status")),
        h("span.newer", {}, page.newer + page.waiting > 0 && h("button.primary", { onclick: () => showBelow(), "data-key": "n" }, `↑ ${newer}`))),
      h("div.scroll.grow", { "data-scroll": listBelow(before) },
        page.entries.length ? callList(ws, page.entries, page.turns, parameters, newlyOpened)
          : empty("No call matches", h("a", { href: changed({ q: null, deep: null, status: null, tool: null, before: null }) }, "Clear the filters")),
        Boolean(q) && !parameters.deep && page.last_call > page.files_searched &&
          h("p.pager.muted.wrap", {}, `Files' names were searched in ${page.files_searched} calls only.`, h("a", { href: changed({ deep: 1 }) }, "Search further back")),
        (page.more || page.newer > 0) && h("div.pager", {},
          h("button", { disabled: !page.newer, "data-key": "[", onclick: () => showBelow(up) }, up ? "Newer" : "Newest"),
          h("button", { disabled: !page.more, "data-key": "]", onclick: () => showBelow(page.calls.at(-1).id) }, "Older"))),
      uncommittedEdits(ws, id)),
    h("div.page.scroll.grow.detail", { "data-scroll": `details ${open} ${[parameters.path, parameters.offset, parameters.line]}` },
      opened || empty("Choose a call or a prompt", "Click one, or press ", h("kbd", {}, "j"), " and ", h("kbd", {}, "k"), ", to see what was asked and what it changed.")));
}
