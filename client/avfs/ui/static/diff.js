// Changes, unified or side by side.

import { get, getPage } from "./api.js";
import { count, empty, entered, fill, h, pager, tokens } from "./dom.js";
import { commitHeading } from "./history.js";
import { changed, current, go, link } from "./routes.js";

/** The parameters that belong to one diff, to be dropped on leaving it. */
export const ONE_DIFF = { offset: null, find: null, path: null, old_path: null, line: null };
/** Whether the reader is typing a filter. Its field must then stay, even if there is nothing left to filter. */
export const isFiltering = () => Boolean(document.activeElement?.matches("#view input[name=find]"));
const TONES = { "+": "plus", "-": "minus", " ": "same" };

const number = (value, sign) => h(`td.gutter.${TONES[sign]}`, {}, value || "");
const code = ([sign, , , text]) => h(`td.code.${TONES[sign]}`, {}, tokens(text));
const remark = (line, columns) => h("tr.hunk", {}, h("td", { colspan: columns }, tokens(line[3])));

const unified = (lines) =>
  lines.map((line) => (TONES[line[0]] ? h("tr", {}, number(line[1], line[0]), number(line[2], line[0]), code(line)) : remark(line, 3)));

function sideBySide(lines) {
  const rows = [];
  const half = (line, side) => (line ? [number(line[side], line[0]), code(line)] : [h("td.blank"), h("td.blank")]);
  const pair = (left, right) => rows.push(h("tr", {}, half(left, 1), half(right, 2)));
  const runs = { "-": [], "+": [] };
  const unended = []; // A side's "No newline at end of file" waits for the other side's lines.
  const flush = () => {
    while (runs["-"].length || runs["+"].length) pair(runs["-"].shift(), runs["+"].shift());
    if (unended.length) {
      const note = (sign) => h("td", { colspan: 2 }, unended.filter(([side]) => side === sign || side === " ").map(([, line]) => tokens(line[3])));
      rows.push(h("tr.hunk", {}, note("-"), note("+")));
      unended.length = 0;
    }
  };
  for (const [index, line] of lines.entries()) {
    if (runs[line[0]]) runs[line[0]].push(line);
    else if (line[0] === "\\") unended.push([lines[index - 1]?.[0] ?? " ", line]);
    else flush(), line[0] === " " ? pair(line, line) : rows.push(remark(line, 4));
  }
  flush();
  return rows;
}

export const counts = ({ added, removed }) =>
  h("span.counts", {}, added > 0 && h("span.success", {}, `+${count(added)}`), removed > 0 && h("span.error", {}, `−${count(removed)}`));

export const kindMark = (kind) => h(`span.kind.${kind}`, { title: kind }, kind[0].toUpperCase());

/** A tool's folder, or one that git ignores, whose changes are only counted. */
function foldedCard({ file, added, modified, removed }, links) {
  const numbers = Object.entries({ added, modified, deleted: removed }).filter(([, number]) => number > 0);
  return h("div.card.change.folded", {}, h("div.bar", {}, h("span.icon.folder"),
    h("code.path", {}, h("bdi", {}, `${file.text}/`)),
    h("span.muted.grow", {}, numbers.map(([word, number]) => `${count(number)} ${word}`).join(", ")),
    links.rest && h("a", { href: links.rest, "data-row": links.walk && file.text }, "Show its files")));
}

/** `links` gives the addresses of a change's file and of the rest of its patch, where there are such. */
export function changeCard(change, split, links = {}) {
  if (change.kind === "folded") return foldedCard(change, links);
  const columns = split ? ["narrow", "wide", "narrow", "wide"] : ["narrow", "narrow", "wide"];
  const rest = count(change.lines_left, "more line");
  return h("details.card.change", { open: true, "data-name": change.file.text },
    h("summary.bar", { "data-row": links.walk && change.file.text }, kindMark(change.kind), change.is_key && h("span.chip", {}, "key"),
      h("code.path.grow", {}, change.old_file && [h("bdi", {}, change.old_file.text), " → "], h("bdi", {}, change.file.text)),
      change.notes.map((note) => h("span.chip", {}, note)), counts(change), links.file && h("a", { href: links.file }, "View")),
    change.images.length > 0 && h("div.images", {}, change.images.map((src, side) =>
      src && h("figure", {}, h("img", { src, alt: change.file.text, loading: "lazy" }), h("figcaption.muted", {}, side ? "After" : "Before")))),
    change.lines.length > 0 && h(split ? "table.lines.split" : "table.lines", {},
      h("colgroup", {}, columns.map((name) => h(`col.${name}`))), (split ? sideBySide : unified)(change.lines)),
    change.lines_left > 0 && h("div.pager", {}, links.rest ? h("a", { href: links.rest }, `Show ${rest}`) : h("span.muted", {}, rest)));
}

export async function changesBetween(ws, old, after, parameters, { walk = false } = {}) {
  const { offset, find, path, old_path, line, split } = parameters;
  const isOneCommit = walk && !old && /@(?!turn:)/.test(after ?? "");
  const [page, heading] = await Promise.all([
    getPage("diff", { ws, old, new: after, offset, find, path, old_path, line }), isOneCommit && commitHeading(ws, after),
  ]);
  const links = (change) => {
    if (change.is_key) return { walk };
    const rev = change.kind === "deleted" ? page.old : page.new;
    const next = path === change.file.ref && page.total === 1 ? Number(line ?? 0) + change.lines.length : 0;
    return {
      walk,
      file: (rev || change.kind !== "deleted") && link(ws, "files", { rev, path: change.file.ref }),
      rest: changed({ ...ONE_DIFF, path: change.file.ref, old_path: change.old_file?.ref, line: next }),
    };
  };
  if (!page.total && !find && !path && !isFiltering()) return [heading, empty("No changes", "The files and keys are the same on both sides.")];
  return [
    heading,
    h("div.bar.wrap.summary", {}, h("h3", {}, count(page.total, "change")), h("span.grow", {}, path && h("a", { href: changed(ONE_DIFF) }, "Show all files")),
      h("input", { name: "find", type: "search", value: find, placeholder: "Filter by path", "aria-label": "Filter by path", "data-key": walk && "/", ...entered((text) => go({ offset: null, line: null, find: text })) }),
      h("a.button", { href: changed({ split: split ? null : 1 }), "data-key": "v" }, split ? "Unified" : "Side by side")),
    page.changes.map((change) => changeCard(change, split, links(change))),
    pager(page, page.offset, (to) => go({ offset: to })),
  ];
}

const snapshotNames = new Map(); // By workspace, as last heard.

function revisionChoices(id, workspaces) {
  const { ws } = current();
  const options = () => [...(snapshotNames.get(ws) ?? []).map((name) => `@${name}`), "@head", "@head~1", "@10m", ...workspaces.map((info) => info.name)]
    .map((value) => h("option", { value }));
  const list = h("datalist", { id }, options());
  get("names", { ws }).then(({ names }) => {
    snapshotNames.set(ws, names);
    fill(list, options());
  }, () => {}); // The view itself shows why the workspace cannot be read.
  return list;
}

export function revisionInput(name, label, value, placeholder, workspaces, onchange) {
  return h("label.bar.grow.revision", {}, h("span.muted", {}, label),
    h("input.grow", { name, value, placeholder, list: `${name}-choices`, autocomplete: "off", spellcheck: "false", ...entered(onchange) }),
    revisionChoices(`${name}-choices`, workspaces));
}
