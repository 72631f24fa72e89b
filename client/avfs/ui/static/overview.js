// All workspaces: a lane for each, with forks leaving their parent's lane and merges coming back.

import { get } from "./api.js";
import { count, empty, fill, h, pager, size, svg, when } from "./dom.js";
import { link } from "./routes.js";

const ROW = 48;
const WIDTH = 340;
const PAGE = 100;
let knownMerges = [];

/** Each workspace after its parent. A parent younger than its fork only has the name of a deleted one. */
export function inFamilies(workspaces) {
  const named = new Map(workspaces.map((info) => [info.name, { info, forks: [] }]));
  const roots = [];
  for (const row of named.values()) {
    const parent = named.get(row.info.forked_from);
    if (parent && parent.info.created < row.info.created) row.parent = parent.info;
    (row.parent ? parent.forks : roots).push(row);
  }
  const rows = [];
  const stack = roots.reverse().map((row) => ({ ...row, depth: 0 }));
  while (stack.length) {
    const row = stack.pop();
    rows.push(row);
    stack.push(...row.forks.reverse().map((fork) => ({ ...fork, depth: row.depth + 1 })));
  }
  return rows;
}

function graph(rows, allMerges) {
  const index = (key, value) => rows.findIndex(({ info }) => info[key] === value);
  const merges = allMerges.map((merge) => ({ ...merge, from: index("name", merge.source), to: index("id", merge.into) }))
    .filter(({ from, to, time }) => from >= 0 && to >= 0 && from !== to && rows[from].info.created < time);
  const last = (info) => (info.head_time > info.created ? info.head_time : info.created);
  // Moments are spaced by order, not by time, so that a busy minute is as readable as a quiet week.
  const moments = [...new Set([...rows.flatMap(({ info }) => [info.created, last(info)]), ...merges.map(({ time }) => time)])].sort();
  const x = (time) => 36 + (moments.indexOf(time) * (WIDTH - 56)) / Math.max(moments.length - 1, 1);
  const y = (row) => row * ROW + ROW / 2;
  const curve = (at, from, to) => `M${at - 22} ${y(from)}C${at - 4} ${y(from)} ${at - 18} ${y(to)} ${at} ${y(to)}`;
  const lanes = rows.map(({ info, parent }, row) => {
    const own = merges.filter(({ from }) => from === row);
    const starts = rows.filter((other) => other.parent === info).map((other) => other.info.created);
    const end = Math.max(x(last(info)), ...[...own.map(({ time }) => time), ...starts].map((time) => x(time) - 22));
    const above = parent ? index("id", parent.id) : -1;
    return svg("g", { class: `lane lane${row % 6}` },
      svg("path", { class: "guide", d: `M${end} ${y(row)}H${WIDTH}` }),
      svg("path", { d: `M${x(info.created)} ${y(row)}H${end}` }),
      above >= 0 && svg("path", { class: "fork", d: curve(x(info.created), above, row) }),
      own.map(({ time, to }) => svg("g", {}, svg("title", {}, `Merged into ${rows[to].info.name}`),
        svg("path", { class: "merge", d: curve(x(time), row, to) }), svg("circle", { cx: x(time), cy: y(to), r: 7 }))),
      svg("circle", { class: "hollow", cx: x(info.created), cy: y(row), r: 4 }),
      last(info) !== info.created && svg("circle", { cx: x(last(info)), cy: y(row), r: 4 }));
  });
  return svg("svg", { width: WIDTH, height: rows.length * ROW, role: "img", "aria-label": "Forks and merges" }, lanes);
}

export function overview({ workspaces, parameters }) {
  if (!workspaces.length) return empty("No workspaces yet", "Run ", h("code", {}, "avfs create agent-1 ./project"), " and it will appear here.");
  const offset = Number(parameters.offset ?? 0);
  const rows = inFamilies(workspaces).slice(offset, offset + PAGE);
  const picture = h("div", {}, graph(rows, knownMerges));
  // The first search for merges looks up each one's commit, so the list does not wait for it.
  get("merges").then(({ merges }) => fill(picture, graph(rows, (knownMerges = merges))),
    (error) => picture.append(h("p.error", {}, error.message)));
  const total = (field) => workspaces.reduce((sum, info) => sum + info[field], 0);
  return h("div.page", {},
    h("div.bar", {}, h("h1", {}, "Workspaces"), h("span.muted.grow", {}, `${count(workspaces.length, "workspace")} · ${count(total("calls"), "call")}`),
      h("span.muted", {}, "○ made   ● last commit   ┄ merge")),
    h("div.card.overview", {}, picture, h("div.grow", {}, rows.map(({ info }) =>
      h("a.row", { href: link(info.name, "timeline"), "data-row": info.name },
        h("span.clip.grow", {}, h("strong", {}, info.name), " ",
          Object.entries(info.labels).map(([key, value]) => h("span.chip", {}, `${key}=${value}`)),
          !info.path && h("span.chip", { title: info.mount_error }, info.mount_error ? "mount failed" : "not mounted")),
        h("span.figure", {}, count(info.calls, "call")), h("span.figure", {}, count(info.files, "file")),
        h("span.figure", {}, size(info.size)), h("span.figure", {}, when(info.head_time)))))),
    pager({ total: workspaces.length, size: PAGE }, offset, (to) => (location.hash = `#/?offset=${to}`)));
}
