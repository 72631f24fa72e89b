// The tree at any revision: folders, files with their blame, and key-value state.

import { actionButton } from "./actions.js";
import { getPage } from "./api.js";
import { revisionInput } from "./diff.js";
import { empty, failure, fields, h, pager, size, tokens, when } from "./dom.js";
import { changed, go, link, workspaceWithId } from "./routes.js";

const at = (path) => changed({ path, offset: null });
const turn = (offset) => go({ offset });
const revision = (rev, workspaces) => revisionInput("rev", "At", rev, "the live state, or @call:7, @name, @10m", workspaces, (value) => go({ rev: value, offset: null }));

function crumbs(ws, file) {
  const refs = file.ref.split("/");
  const names = file.ref ? file.text.split("/") : [];
  return h("span.path.grow.crumbs", {}, h("a", { href: at(null) }, ws),
    names.map((name, index) => [" / ", h("a", { href: at(refs.slice(0, index + 1).join("/")) }, h("bdi", {}, name))]));
}

function folder({ entries }) {
  if (!entries.length) return empty("This folder is empty");
  return entries.map((entry) =>
    h("a.row", { href: at(entry.file.ref), "data-row": entry.file.ref },
      h(`span.icon.${entry.kind}`, { title: entry.kind }),
      h("span.clip.grow", {}, h("bdi", {}, entry.file.text.split("/").pop()), entry.link && h("span.muted", {}, ` → ${entry.link}`)),
      h("span.figure", {}, size(entry.size)), h("span.figure.modified-at", {}, when(entry.modified_ms))));
}

/** The link is to the commit, whose id outlasts any workspace and its name. The commit's view leads on to the call. */
function origin(ws, { workspace, workspace_id, call, tool, commit, time, prompt, boundary }) {
  if (!commit) return h("span.muted", {}, "not in a snapshot yet");
  if (boundary) return h("div.bar", {}, h("span.clip.grow.muted", {}, "not newer than"), when(time));
  const text = `${workspaceWithId(workspace_id)?.name === ws ? "" : `${workspace} `}${tool}${call ? ` #${call}` : ""}`;
  return h("div.bar", {}, h("a.clip.grow", { href: link(ws, "compare", { new: `@${commit.slice(0, 12)}` }), title: prompt }, text), when(time));
}

function numberedLines(ws, lines, origins, offset) {
  return h(origins ? "table.lines.blamed" : "table.lines", {}, h("colgroup", {}, origins && h("col.blame"), h("col.narrow"), h("col.wide")),
    lines.map((line, index) => {
      const first = origins && (index === 0 || origins[index].commit !== origins[index - 1].commit);
      return h("tr", {}, origins && (first ? h("td.origin.first", {}, origin(ws, origins[index])) : h("td.origin")),
        h("td.gutter", {}, offset + index + 1), h("td.code", {}, tokens(line)));
    }));
}

function content(ws, { entry, lines, origins, download, is_image }, offset) {
  if (!download) return empty(`This is a ${entry.kind}`, entry.link && `It points to ${entry.link}`);
  return [
    is_image && h("div.images", {}, h("img", { src: download, alt: entry.file.text })),
    !is_image && !lines?.length && (lines ? empty("This file is empty") : empty("Not shown", "It is binary, or over 16 MiB. Download it to look inside.")),
    lines && numberedLines(ws, lines, origins, offset),
  ];
}

export async function files({ ws, parameters: { rev, path, offset, blame, deep }, workspaces }) {
  const owner = rev?.split("@")[0] || ws;
  const isOwnCommit = owner === ws && rev?.includes("@");
  const shown = (found) => [
    h("div.card", {},
      h("div.bar.wrap.heading", {}, crumbs(owner, found.file), found.entry && h("span.muted", {}, size(found.entry.size)),
        found.lines && h("a.button", { href: changed({ blame: blame ? null : 1 }), "data-key": "b" }, blame ? "Hide blame" : "Blame"),
        path && h("a.button", { href: link(ws, "history", { path, rev }) }, "History"),
        found.download && h("a.button", { href: found.download, download: true }, "Download")),
      found.entries ? folder(found) : content(owner, found, found.offset)),
    !deep && found.origins?.some(({ boundary }) => boundary) &&
      h("p.pager.muted.wrap", {}, "Some lines are older than the commits that were looked at.", h("a", { href: changed({ deep: 1 }) }, "Look further back")),
    pager(found, found.offset, turn),
  ];
  const found = await getPage("files", { ws, rev, path, offset, blame, deep }).catch((error) => error);
  const restore = { ws, action: "restore", rev, path, shown_path: path && (found.file?.text ?? path) };
  return h("div.page", {},
    h("div.bar", {}, revision(rev, workspaces), isOwnCommit && actionButton(path ? "Restore this path" : "Restore", restore, "r")),
    found instanceof Error ? failure(found) : shown(found));
}

export async function keys({ ws, parameters: { rev, offset }, workspaces }) {
  const shown = (found) => (found.total ? [h("div.card.part.state", {}, fields(found.keys, { everyType: true })), pager(found, found.offset, turn)]
    : empty("No keys", "State that is set with ", h("code", {}, `avfs kv set ${ws} retries 3`), " is versioned with the files."));
  return h("div.page", {}, h("div.bar", {}, revision(rev, workspaces)), await getPage("keys", { ws, rev, offset }).then(shown, failure));
}
