// The rows of the timeline: calls under their turn's prompt, subagents nested, and commits that no call made.

import { undoTurnButton } from "./actions.js";
import { ONE_DIFF } from "./diff.js";
import { count, duration, h, when } from "./dom.js";
import { changed } from "./routes.js";
import { touchedSlots } from "./touched.js";
import { undoneSlots } from "./undone.js";

export const STATUSES = { "": "Any status", success: "Succeeded", error: "Failed", pending: "Running", interrupted: "Interrupted" };
const MARKS = { success: "✓", error: "✕", pending: "●", interrupted: "!" };
const NOTHING_OPEN = { ...ONE_DIFF, call: null, turn: null, commit: null, read_in: null, read_offset: null };

export const mark = (status) => h(`span.mark.${status}`, { role: "img", "aria-label": STATUSES[status], title: STATUSES[status] }, MARKS[status]);

/** The address that opens a `call`, `turn` or `commit` beside the list. With none, it closes what is open. */
export const opening = (what) => changed({ ...NOTHING_OPEN, ...what });

/** All that a page holds, newest first. A turn is an entry of its own only if none of its calls is there. */
export function entriesOf({ calls, commits, turns }) {
  const listed = new Set(calls.map((call) => call.turn));
  const others = [
    ...commits.map((commit) => ({ commit, time: commit.time })),
    ...turns.filter((turn) => !listed.has(turn.id)).map((turn) => ({ turn: turn.id, time: turn.started })),
  ].sort((a, b) => (a.time < b.time) - (a.time > b.time));
  // Calls keep the order of their numbers, whatever the clock did. What a call found at its start is below it.
  const entries = [];
  for (const call of calls) {
    while (others[0]?.time > call.started) entries.push(others.shift());
    entries.push({ call, turn: call.turn, time: call.started });
  }
  return [...entries, ...others];
}

/** Gathers the entries that share a key where the first of them is. One with no key stands alone. */
function gathered(entries, keyOf) {
  const groups = new Map();
  entries.forEach((entry, index) => {
    const key = keyOf(entry, index) ?? entry;
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(entry);
  });
  return [...groups.values()];
}

/** An entry's turn. A commit between two calls of one turn is shown there too. */
function turnAt(entries, index) {
  if (!entries[index].commit) return entries[index].turn;
  const [above, below] = [entries.slice(0, index).findLast((it) => it.turn), entries.slice(index).find((it) => it.turn)];
  return above?.turn === below?.turn ? above?.turn : null;
}

export function callList(ws, entries, turns, open, reveal) {
  const summedUp = ({ call, commit }) => commit?.id ?? (call?.changed && call.status !== "pending" && `call:${call.id}`);
  const slots = touchedSlots(ws, entries.map(summedUp).filter(Boolean));
  const changing = entries.filter(({ call }) => call?.changed).map(({ call }) => call.id);
  const undone = undoneSlots(ws, changing, (undo) => h("span.chip", { title: `By call ${undo}` }, "undone"));
  const row = (selector, kind, id, ...children) => {
    const chosen = open[kind] === String(id);
    return h(selector, {
      href: opening({ [kind]: id }), "data-row": `${kind} ${id}`, "data-follow": true,
      "aria-current": chosen && "true", "data-reveal": chosen && reveal,
    }, children);
  };

  const callRow = (call) => row("a.call", "call", call.id, mark(call.status),
    h("div.grow", {},
      h("div.bar", {}, h("strong.clip", {}, call.tool), h("code.clip.grow", {}, call.summary), h("span.muted", {}, duration(call.duration_ms))),
      h("div.bar.small", {}, h("span.muted", {}, `#${call.id}`), undone.get(call.id), h("span.clip.grow", {}, slots.get(`call:${call.id}`)), when(call.started))));

  const commitRow = ({ id, time, outside, title }) => row(outside ? "a.between.outside" : "a.between", "commit", id.slice(0, 12),
    h("span.mark", { "aria-hidden": "true" }, outside ? "✎" : "◆"),
    h("div.grow", {},
      h("div.clip", {}, outside && h("strong", {}, "Outside edit "), title),
      h("div.bar.small", {}, h("span.clip.grow", {}, slots.get(id)), when(time))));

  function rows(members) {
    const one = ({ call, commit }) => (call ? callRow(call) : commit && commitRow(commit));
    return gathered(members, ({ call }) => call?.subagent).map((group) => {
      const name = group[0].call?.subagent;
      return name ? h("div.subagent", {}, h("div.clip.small.muted", {}, "Subagent ", h("strong", {}, name)), group.map(one)) : group.map(one);
    });
  }

  const turnSection = (turn, members) => h("section.turn", { "aria-label": `Turn ${turn.id}` },
    h("header", {},
      row("a.prompt", "turn", turn.id, turn.prompt || h("span.muted", {}, "The prompt was not recorded")),
      h("div.bar.small", {},
        h("span.muted.clip.grow", {}, [`Turn ${turn.id}`, turn.agent, count(turn.calls, "call"), turn.running && "open"].filter(Boolean).join(" · ")),
        turn.changed && undoTurnButton(ws, turn.id))),
    rows(members));

  // Outside any turn, only neighbours are gathered, which keeps the order of time.
  const sections = [];
  for (const group of gathered(entries, (_, index) => turnAt(entries, index))) {
    const turn = turns.find(({ id }) => id === group[0].turn);
    if (turn || sections.at(-1)?.turn || !sections.length) sections.push({ turn, members: group });
    else sections.at(-1).members.push(...group);
  }
  return sections.map(({ turn, members }) => (turn ? turnSection(turn, members) : rows(members)));
}
