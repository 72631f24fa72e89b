// Forks of one parent, side by side: a column for each, and a row for each file or key that any of them changed.

import { actionButton } from "./actions.js";
import { getPage } from "./api.js";
import { counts, kindMark } from "./diff.js";
import { choice, count, empty, h, pager } from "./dom.js";
import { absence, go, link, workspaceWithId } from "./routes.js";

const rowKey = ({ is_key, file }) => `${is_key ? "key" : "file"} ${file.ref}`;
const breakable = (path) => path.split(/(?<=\/)/).map((part) => [part, h("wbr")]);
const since = (info, parameters) => link(info.name, "compare", { old: `@${info.fork_point.slice(0, 12)}`, ...parameters });

function heading({ workspace: info, total }, parent, family) {
  const others = [parent, ...family].filter((other) => other && other.id !== info.id).map(({ name }) => [name, name]);
  const compare = (old) => (location.hash = link(info.name, "compare", { old, split: 1 }));
  return h("th", {}, h("div.stack", {},
    h("a.path", { href: link(info.name, "timeline"), "data-row": info.name }, h("strong", {}, info.name)),
    h("span.muted.small", {}, `${count(info.calls, "call")} · `, h("a", { href: since(info) }, count(total, "change"))),
    choice(info.name, `Compare ${info.name} with`, [["", "Compare…"], ...others], "", compare),
    parent && actionButton(`Merge into ${parent.name}`, { ws: parent.name, action: "merge", rev: info.name })));
}

function touchLink(info, touch) {
  const { file, is_key, renamed_from, renamed_to } = touch;
  const paths = { path: (renamed_to ?? file).ref, old_path: (renamed_to ? file : renamed_from)?.ref };
  const other = renamed_to ?? renamed_from;
  const summary = touch.kind === "folded" ? [h("span.icon.folder"), h("span.small", {}, "changed")] : [kindMark(touch.kind), counts(touch)];
  return h("a.bar.wrap", { href: since(info, is_key ? { find: file.ref } : paths) },
    summary, other && h("span.path.small", {}, renamed_to ? "to " : "from ", breakable(other.text)));
}

function cell({ workspace, touches, total }, row, listed) {
  // A folded or renamed folder stands for all that is in it.
  const holds = ({ is_key, file, kind }) => !is_key && !row.is_key && ["folded", "renamed"].includes(kind) && row.file.ref.startsWith(`${file.ref}/`);
  const touch = touches.find((it) => rowKey(it) === rowKey(row)) ?? touches.find(holds);
  const [sign, title] = total > listed ? ["?", "Not among the changes that are listed"] : ["–", "Untouched"];
  return h("td", {}, touch ? touchLink(workspace, touch) : h("span.muted", { title }, sign));
}

export async function forks({ ws, parameters: { offset } }) {
  const page = await getPage("forks", { ws, offset });
  if (!page.forks.length) return empty("No forks yet", "Press ", h("kbd", {}, "f"), " to try something in a fork, and compare the attempts here.");
  const family = page.forks.map(({ workspace }) => workspace);
  const parent = workspaceWithId(family[0].parent_id);
  const rows = new Map(page.forks.flatMap(({ touches }) => touches.map((touch) => [rowKey(touch), touch])));
  const line = (row) => h("tr", {},
    h("td", {}, row.is_key && h("span.chip", {}, "key"), h("code.path", {}, breakable(row.file.text))),
    page.forks.map((fork) => cell(fork, row, page.listed)));
  return h("div.page", {},
    h("div.card", { "data-scroll": `forks ${ws}` }, h("table.forks", {},
      h("tr", {}, h("th", {}, h("h3", {}, `Changed since leaving ${parent?.name ?? `${family[0].forked_from}, which is ${absence("deleted")}`}`)),
        page.forks.map((fork) => heading(fork, parent, family))),
      [...rows.keys()].sort().map((key) => line(rows.get(key))))),
    page.forks.some(({ total }) => total > page.listed) && h("p.notice", {}, `Only the first ${page.listed} changes of each fork are listed. Its count leads to all of them.`),
    pager(page, page.offset, (to) => go({ offset: to })));
}
