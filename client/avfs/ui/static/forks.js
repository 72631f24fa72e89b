// Forks of one parent, side by side: a column for each, and a row for each file that any of them changed.

import { actionButton } from "./actions.js";
import { get } from "./api.js";
import { counts, kindMark } from "./diff.js";
import { choice, count, empty, h, pager } from "./dom.js";
import { go, link } from "./routes.js";

export async function forks({ ws, parameters: { offset }, workspaces }) {
  const page = await get("forks", { ws, offset });
  if (!page.total) return empty("No forks yet", "Press ", h("kbd", {}, "f"), " to try something in a fork, and compare the attempts here.");
  const since = (info, path) => link(info.name, "compare", { old: `@${info.fork_point.slice(0, 12)}`, path });
  const files = new Map(page.forks.flatMap(({ touches }) => touches.map(({ file }) => [file.ref, file.text])));
  const heading = ({ workspace: info, total }) => {
    const others = [page.parent, ...page.forks.map((fork) => fork.workspace.name)].filter((name) => name !== info.name);
    const compare = (old) => (location.hash = link(info.name, "compare", { old, split: 1 }));
    return h("th", {}, h("div.stack", {},
      h("a.clip", { href: link(info.name, "timeline"), "data-row": info.name }, h("strong", {}, info.name)),
      h("span.muted", {}, `${count(info.calls, "call")} · `, h("a", { href: since(info) }, count(total, "change"))),
      choice(info.name, `Compare ${info.name} with`, Object.fromEntries([["", "Compare with…"], ...others.map((name) => [name, name])]), "", compare),
      actionButton(`Merge into ${page.parent}`, { ws: page.parent, action: "merge", rev: info.name }, null, workspaces)));
  };
  const cell = ({ workspace, touches, total }, ref) => {
    const touch = touches.find(({ file }) => file.ref === ref);
    return h("td", {}, touch ? h("a.bar", { href: since(workspace, ref) }, kindMark(touch.kind), counts(touch)) : h("span.muted", {}, total > page.listed ? "?" : "–"));
  };
  return h("div.page", {},
    h("div.card", {}, h("table.forks", {},
      h("tr", {}, h("th", {}, h("h3", {}, `Changed since leaving ${page.parent}`)), page.forks.map(heading)),
      [...files.keys()].sort().map((ref) => h("tr", {}, h("td", {}, h("code.path", {}, files.get(ref))), page.forks.map((fork) => cell(fork, ref)))))),
    page.forks.some(({ total }) => total > page.listed) && h("p.notice", {}, `Only the first ${page.listed} changes of each fork are listed. Its count leads to all of them.`),
    pager(page, offset, (to) => go({ offset: to })));
}
