// Commits, with the lines from each to its parents.

import { get } from "./api.js";
import { empty, h, pager, svg, when } from "./dom.js";
import { changed, go, link } from "./routes.js";

const ROW = 38;

function graph(commits) {
  const x = (lane) => 20 + lane * 16;
  const lanes = []; // For each, the commit that it is heading for.
  const free = () => (lanes.includes(null) ? lanes.indexOf(null) : lanes.length);
  const shapes = [];
  const line = (colour, from, top, to) => shapes.unshift(svg("path", {
    class: `lane lane${colour % 6}`,
    d: `M${x(from)} ${top}C${x(from)} ${top + ROW / 4} ${x(to)} ${top + ROW / 4} ${x(to)} ${top + ROW / 2}`,
  }));
  commits.forEach((commit, row) => {
    const [top, middle] = [row * ROW, row * ROW + ROW / 2];
    const own = lanes.includes(commit.id) ? lanes.indexOf(commit.id) : free();
    lanes.forEach((awaited, lane) => {
      if (!awaited) return;
      line(lane, lane, top, awaited === commit.id ? own : lane);
      if (awaited === commit.id) lanes[lane] = null;
      else line(lane, lane, middle, lane);
    });
    commit.parents.forEach((parent, index) => {
      const lane = index ? free() : own;
      lanes[lane] = parent;
      line(lane, own, middle, lane);
    });
    shapes.push(svg("circle", { class: `lane lane${own % 6} ${commit.call ? "" : "hollow"}`, cx: x(own), cy: middle, r: 4 }));
  });
  return svg("svg", { width: x(Math.max(lanes.length, 1)), height: commits.length * ROW, "aria-hidden": "true" }, shapes);
}

export async function commits({ ws, parameters: { offset, path } }) {
  const page = await get("log", { ws, offset, path });
  return h("div.page", {},
    path && h("p.notice", {}, "Only the commits that changed one path. ", h("a", { href: changed({ path: null, offset: null }) }, "Show all")),
    page.commits.length ? h("div.card.history", {}, !path && graph(page.commits), h("div.grow", {}, page.commits.map((commit) =>
      h("a.row", { href: link(ws, "compare", { new: `@${commit.id.slice(0, 12)}`, path }), "data-row": commit.id },
        h("span.clip.grow", {}, commit.names.map((name) => h("span.chip.named", {}, name)), commit.message || commit.cause),
        commit.workspace !== ws && h("span.chip", {}, commit.workspace),
        h("code.muted", {}, commit.id.slice(0, 12)), h("span.figure", {}, when(commit.time)))))) : empty("No commits here"),
    pager(page, offset, (to) => go({ offset: to })));
}
