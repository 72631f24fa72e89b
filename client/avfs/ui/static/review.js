// All of a workspace's unapplied work, with a tick for each file that is to be brought home.

import { act, actionButton } from "./actions.js";
import { getPage } from "./api.js";
import { ONE_DIFF, changeCard, isFiltering } from "./diff.js";
import { count, empty, entered, fill, h, pager } from "./dom.js";
import { changed, go, link, workspaceNamed } from "./routes.js";
import { Ticks } from "./ticks.js";

/** The bar with the two ways home, and a maker of each file's tick. */
function ticking(ws, { files, matching, git_commits }) {
  const ticks = new Ticks(workspaceNamed(ws).id);
  const boxes = new Map();
  const checkbox = (name, label, set) =>
    h("input", { type: "checkbox", name, "aria-label": label, onchange: (event) => (set(event.target.checked), update()) });
  const everything = checkbox("tick-all", "Tick all files", (ticked) => ticks.setAll(ticked));
  const filtered = matching?.length > 0 && checkbox("tick-matching", "Tick the matching files", (ticked) => ticks.set(matching, ticked));
  const total = h("span");
  const open = (action) => () => act({ ws, action, ...ticks.request(files) });
  const apply = h("button.primary", { onclick: open("apply") }, "Apply…");
  const branch = h("button", { onclick: open("branch") }, "Make a branch…");

  /** Makes a box show whether all, some or none of `refs` are ticked, and returns how many are. */
  function sumUp(box, refs) {
    const ticked = refs.filter((ref) => ticks.has(ref)).length;
    box.checked = ticked > 0 && ticked === refs.length;
    box.indeterminate = ticked > 0 && ticked < refs.length;
    return ticked;
  }

  function update() {
    const ticked = sumUp(everything, files);
    if (filtered) sumUp(filtered, matching);
    for (const [ref, box] of boxes) box.checked = ticks.has(ref);
    fill(total, `${count(ticked)} of ${count(files.length, "file")} ticked`);
    apply.disabled = !ticked;
    branch.disabled = files.length ? !ticked : !git_commits;
  }

  function box({ ref, text }) {
    boxes.set(ref, checkbox(`tick ${ref}`, `Tick ${text}`, (ticked) => ticks.set([ref], ticked)));
    boxes.get(ref).checked = ticks.has(ref);
    return boxes.get(ref);
  }

  update();
  const bar = h("div.bar.wrap.ways-home", {},
    h("div.bar.wrap.grow", {}, h("label.bar", {}, everything, total), filtered && h("label.bar", {}, filtered, `the ${count(matching.length)} matching`)),
    branch, apply);
  return { box, bar };
}

function whereItIsMissing(ws, { folder, parent }) {
  if (!folder && !parent) return [`${ws} came from no folder. To get its files out, run `, h("code", {}, `avfs export ${ws} --to ${ws}.tar`), "."];
  return ["This work has not reached ", folder && h("code.path", {}, folder), folder && (parent ? ", a branch or " : " or a branch"),
    parent && h("a", { href: link(parent, "review") }, parent), "."];
}

const mergeButton = (ws, { parent }) => workspaceNamed(parent) && actionButton(`Merge all into ${parent}`, { ws: parent, action: "merge", rev: ws });

/** Only a merge's preview finds out whether merged work was taken back, since that reads the parent's history. */
function nothingUnapplied(ws, work) {
  const merge = mergeButton(ws, work);
  if (!merge) return empty("Nothing is unapplied", "Work that exists only in this workspace appears here.");
  return empty("Nothing is unapplied",
    h("p", {}, `Work leaves this list once it is merged, even if a restore or an undo in ${work.parent} takes it back. Merging again brings it back.`),
    h("p", {}, merge));
}

let showsIgnored = false;

function ignoredNote({ ignored }) {
  return ignored.length > 0 && h("details.muted", { "data-name": "ignored", open: showsIgnored, ontoggle: ({ target }) => (showsIgnored = target.open) },
    h("summary", {}, `${count(ignored.length, "ignored path")}${ignored.length === 100 ? " or more" : ""} changed too, and will stay behind`),
    h("div.listing", {}, ignored.map((path) => h("code.path", {}, path))));
}

export async function review({ ws, parameters: { offset, find, path, line, split } }) {
  if (workspaceNamed(ws)?.adopted) return empty("Nothing to bring home", `${ws} has taken your folder's place, so its work is there already.`);
  const work = await getPage("unapplied", { ws, offset, find, path, line });
  if (!work.total && !work.files.length && !work.git_commits && !work.git_stashes && !find && !isFiltering()) {
    return h("div.page", {}, nothingUnapplied(ws, work), ignoredNote(work));
  }
  const ticks = work.folder && ticking(ws, work);
  const row = (change) => {
    const links = change.is_key ? { walk: true } : {
      walk: true,
      file: change.kind !== "deleted" && link(ws, "files", { path: change.file.ref }),
      rest: changed({ ...ONE_DIFF, path: change.file.ref, line: path ? Number(line ?? 0) + change.lines.length : 0 }),
    };
    return h("div.reviewed", {}, ticks && h("label.tick", {}, !change.is_key && ticks.box(change.file)), changeCard(change, split, links));
  };
  return h("div.page.review", {},
    h("div.bar.wrap", {}, h("p.grow", {}, whereItIsMissing(ws, work)), mergeButton(ws, work)),
    work.git_commits > 0 && h("p.notice", {}, `It includes ${count(work.git_commits, "git commit")}. A branch brings those that are checked out; an apply writes only files.`),
    work.git_stashes > 0 && h("p.notice", {}, "It includes stashed work, which neither a branch nor an apply brings. See ", h("code", {}, `avfs run ${ws} -- git stash list`), "."),
    ignoredNote(work),
    ticks?.bar,
    h("div.bar.wrap.summary", {}, h("h3", {}, count(work.total, "change")),
      h("span.grow", {}, path && h("a", { href: changed(ONE_DIFF) }, "Show all files"), find && ticks && h("span.muted", {}, "Hidden files keep their ticks.")),
      h("input", { name: "find", type: "search", value: find, placeholder: "Filter by path", "aria-label": "Filter by path", "data-key": "/", ...entered((text) => go({ ...ONE_DIFF, find: text })) }),
      h("a.button", { href: changed({ split: split ? null : 1 }), "data-key": "v" }, split ? "Unified" : "Side by side")),
    work.changes.map(row),
    pager(work, work.offset, (to) => go({ offset: to })));
}
