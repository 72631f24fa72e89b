// All workspaces: a lane for each, with forks leaving their parent's lane and merges coming back.

import { get, lastOffset } from "./api.js";
import { count, empty, fill, h, pager, size, svg, when } from "./dom.js";
import { link } from "./routes.js";

const ROW = 48;
const PAGE = 100;
let knownMerges = [];

/** Each workspace after its parent. */
export function inFamilies(workspaces) {
  const byId = new Map(workspaces.map((info) => [info.id, { info, forks: [] }]));
  const roots = [];
  for (const row of byId.values()) {
    const parent = byId.get(row.info.parent_id);
    row.parent = parent?.info;
    (parent?.forks ?? roots).push(row);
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
  const width = Math.min(Math.round(innerWidth / 4.2), 340);
  const index = (id) => rows.findIndex(({ info }) => info.id === id);
  const merges = allMerges.map((merge) => ({ ...merge, from: index(merge.source), to: index(merge.into) }))
    .filter(({ from, to }) => from >= 0 && to >= 0 && from !== to);
  const last = (info) => (info.head_time > info.created ? info.head_time : info.created);
  // Moments are spaced by order, not by time, so that a busy minute is as readable as a quiet week.
  const moments = [...new Set([...rows.flatMap(({ info }) => [info.created, last(info)]), ...merges.map(({ time }) => time)])].sort();
  const bend = Math.min(width / 12, 22);
  const x = (time) => bend + 10 + (moments.indexOf(time) * (width - bend - 22)) / Math.max(moments.length - 1, 1);
  const y = (row) => row * ROW + ROW / 2;
  const curve = (at, from, to) => `M${at - bend} ${y(from)}C${at - bend * 0.2} ${y(from)} ${at - bend * 0.8} ${y(to)} ${at} ${y(to)}`;
  const lanes = rows.map(({ info, parent }, row) => {
    const own = merges.filter(({ from }) => from === row);
    const starts = rows.filter((other) => other.parent === info).map((other) => other.info.created);
    const end = Math.max(x(last(info)), ...[...own.map(({ time }) => time), ...starts].map((time) => x(time) - bend));
    const above = parent ? index(parent.id) : -1;
    return svg("g", { class: `lane lane${row % 6}` },
      svg("path", { class: "guide", d: `M${end} ${y(row)}H${width}` }),
      svg("path", { d: `M${x(info.created)} ${y(row)}H${end}` }),
      above >= 0 && svg("path", { class: "fork", d: curve(x(info.created), above, row) }),
      own.map(({ time, to }) => svg("g", {}, svg("title", {}, `Merged into ${rows[to].info.name}`),
        svg("path", { class: "merge", d: curve(x(time), row, to) }), svg("circle", { cx: x(time), cy: y(to), r: 7 }))),
      svg("circle", { class: "hollow", cx: x(info.created), cy: y(row), r: 4 }),
      last(info) !== info.created && svg("circle", { cx: x(last(info)), cy: y(row), r: 4 }));
  });
  return svg("svg", { width, height: rows.length * ROW, role: "img", "aria-label": "Forks and merges" }, lanes);
}

export function overview({ workspaces, parameters }) {
  if (!workspaces.length) return empty("No workspaces yet", "Run ", h("code", {}, "avfs create agent-1 --from ./project"), " and it will appear here.");
  const offset = Math.min(Number(parameters.offset ?? 0), lastOffset({ total: workspaces.length, size: PAGE }));
  const rows = inFamilies(workspaces).slice(offset, offset + PAGE);
  const picture = h("div", {}, graph(rows, knownMerges));
  // The first search for merges looks up each one's commit, so the list does not wait for it.
  get("merges").then(({ merges }) => fill(picture, graph(rows, (knownMerges = merges))),
    (error) => picture.append(h("p.error", {}, error.message)));
  const total = (field) => workspaces.reduce((sum, info) => sum + info[field], 0);
  return h("div.page", {},
    h("div.bar.wrap", {}, h("h1", {}, "Workspaces"), h("span.muted.grow", {}, `${count(workspaces.length, "workspace")} · ${count(total("calls"), "call")}`),
      h("span.muted.legend", {}, "○ made   ● last commit   ┄ merge")),
    h("div.card.overview", {}, picture, h("div.grow", {}, rows.map(({ info }) =>
      h("a.row", { href: link(info.name, "timeline"), "data-row": info.name },
        h("span.clip.grow", {}, h("strong", {}, info.name), " ",
          Object.entries(info.labels).map(([key, value]) => h("span.chip", {}, `${key}=${value}`)),
          !info.path && h("span.chip", { title: info.mount_error }, info.mount_error ? "mount failed" : "not mounted")),
        h("span.figures", {}, [count(info.calls, "call"), count(info.files, "file"), size(info.size), when(info.head_time)]
          .map((figure) => h("span.figure", {}, figure))))))),
    pager({ total: workspaces.length, size: PAGE }, offset, (to) => (location.hash = `#/?offset=${to}`)));
}
