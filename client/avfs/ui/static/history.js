// Commits, with the lines from each to its parents.

import { get } from "./api.js";
import { empty, h, pager, svg, when } from "./dom.js";
import { absence, changed, go, link, originLink, workspaceNamed, workspaceWithId } from "./routes.js";
import { touchedSlots } from "./touched.js";

const ROW = 54;

function graph(commits) {
  const x = (lane) => 16 + lane * 14;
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
  return svg("svg", { width: x(Math.max(lanes.length, 1)) - 6, height: commits.length * ROW, "aria-hidden": "true" }, shapes);
}

const title = (commit) => [
  commit.names.map((name) => h("span.chip.named", {}, name)),
  commit.tool ? [h("strong", {}, commit.tool), " ", h("code", {}, commit.title)] : commit.title,
];

/** Where a commit was made: a link to its call if that still exists, and its workspace if that is another. */
function origin(ws, { id, call, workspace, workspace_id }) {
  const maker = workspaceWithId(workspace_id);
  return [
    call && (maker ? h("a", { href: originLink(ws, { workspace_id, call, commit: id }) }, `call ${call}`) : h("span.muted", {}, `call ${call}`)),
    maker?.name !== ws && h("span.chip.clip", {}, maker ? maker.name : `${workspace} (${workspaceNamed(workspace) ? "an earlier one" : absence("gone")})`),
  ];
}

/** What a revision's commit is, to stand above its changes. Nothing if there is no such commit. */
export async function commitHeading(ws, rev) {
  const { commit } = await get("commit", { ws, rev }).catch(() => ({}));
  const call = rev.match(/@call:(\d+)\s*$/)?.[1];
  if (call && commit?.call !== Number(call)) return null; // A call that changed nothing ends at another's commit.
  return commit && h("div.card.part.stack.commit", {}, h("div.written", {}, title(commit)),
    h("div.bar.small", {}, origin(ws, commit), h("code.muted", {}, commit.id.slice(0, 12)), when(commit.time)));
}

export async function commits({ ws, parameters: { offset, path, rev, top, deep } }) {
  const page = await get("log", { ws, offset, path, deep, rev: top ?? rev });
  const slots = touchedSlots(rev?.split("@")[0] || ws, path ? [] : page.commits.map(({ id }) => id));
  const changes = ({ id, files }) => link(rev?.split("@")[0] || ws, "compare", { new: `@${id.slice(0, 12)}`, path: files[0]?.ref, old_path: files[1]?.ref });
  const row = (commit) => h("div.row", {},
    h("a.clip.title", { href: changes(commit), "data-row": commit.id, title: commit.title }, title(commit)),
    h("div.bar.small", {}, origin(ws, commit),
      h("span.clip.grow", {}, commit.pruned && h("span.chip", {}, "pruned"), slots.get(commit.id), commit.files.map(({ text }) => h("span.chip", {}, text))),
      h("code.muted.id", {}, commit.id.slice(0, 12)), when(commit.time)));
  // Later pages count from the head that the first one had, so that new commits do not move them.
  const turn = (to) => go({ offset: to, top: to ? top ?? rev ?? `@${workspaceNamed(ws).head.slice(0, 12)}` : null });
  return h("div.page", {},
    (path || rev) && h("p.notice", {}, path ? "Only the commits that changed one path" : "Only the commits", rev && `, up to ${rev}`, ". ",
      h("a", { href: changed({ path: null, offset: null, rev: null, top: null }) }, "Show all")),
    page.commits.length ? h("div.card.history", {}, !path && graph(page.commits), h("div.grow", {}, page.commits.map(row))) : empty("No commits here"),
    page.followed && h("p.pager.muted.wrap", {}, `Only the last ${page.followed.toLocaleString()} commits were looked at.`, h("a", { href: changed({ deep: 1 }) }, "Look further back")),
    pager(page, offset, turn));
}
