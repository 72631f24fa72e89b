// What each action's dialog says and asks. `preview(changes)` changes the request and makes a new preview.

import { get } from "./api.js";
import { callLinks } from "./conflicts.js";
import { choice, count, h } from "./dom.js";
import { allWorkspaces, workspaceNamed } from "./routes.js";

const KEPT = "The state before is kept in history.";
const RESOLUTIONS = { "": "Stop at conflicts", ours: "Keep ours", theirs: "Take theirs", markers: "Write markers" };

const input = (name, label, more) =>
  h("input.grow", { type: "text", name, placeholder: label, "aria-label": label, autocomplete: "off", ...more });

const tick = (label, checked, onchange) =>
  h("label.bar", {}, h("input", { type: "checkbox", checked, onchange: (event) => onchange(event.target.checked) }), label);

const force = (request, preview) => tick("Also take back what others may have changed", false, (force) => preview({ force }));

const listing = (title, lines, total) =>
  [h("h3", {}, title), h("div.card.listing", {}, lines.map((line) => h("code.path", {}, line)),
    total > lines.length && h("span.muted", {}, `and ${count(total - lines.length)} more`))];

const snapshot = {
  verb: "Snapshot",
  title: ({ ws }) => `Snapshot ${ws}`,
  explanation: () => "These changes go into history.",
  controls: () => [input("message", "Message"), input("name", "Name (optional)")],
  async warnings({ details: { adds_commit } }, { ws, name, message }) {
    const holder = name.trim() ? await get("name-holder", { ws, name }) : {};
    return [
      holder.commit && (adds_commit || !holder.is_head) && `The name ${name.trim()} is in use. It moves here from commit ${holder.commit.slice(0, 12)}.`,
      message && !adds_commit && "Nothing has changed since the last commit, so the message is not kept.",
    ].filter(Boolean);
  },
};

const fork = {
  verb: "Fork",
  // A revision is forked from the workspace that it names.
  prepare: ({ ws, rev }) => ({ ws: rev?.split("@")[0].trim() || ws }),
  title: ({ ws }) => `Fork ${ws}`,
  explanation: ({ ws, rev }) => (rev?.includes("@")
    ? `The fork starts at ${rev}, which differs from the live state as shown. ${ws} stays as it is.`
    : "The fork starts at the live state. Changes since the last commit are snapshotted first."),
  controls: () => input("name", "Name of the fork", { required: true }),
};

const restore = {
  verb: "Restore",
  title: ({ ws, rev, shown_path }) => `Restore ${shown_path ? `${shown_path} in ` : ""}${ws} to ${rev}`,
  explanation: () => `The live files change as shown. ${KEPT}`,
};

const undo = {
  verb: "Undo",
  title: ({ call }) => (call ? `Undo call ${call}` : "Undo the last call"),
  explanation: () => `Later work stays. ${KEPT}`,
  controls: force,
  wayOut: () => "Undo the calls in the way first, or restore the whole file.",
};

const undoTurn = {
  ...undo,
  title: ({ turn }) => `Undo turn ${turn}`,
  explanation: () => `All that the turn's calls changed is taken back, and other work stays. ${KEPT}`,
  preface: ({ details: { prompt, calls } }, { ws }) => [
    prompt && h("pre.quoted", {}, prompt),
    calls.length > 0 && h("p", {}, "This takes back ", callLinks(ws, calls), "."),
  ],
};

const sources = ({ ws }) => allWorkspaces().filter(({ name }) => name !== ws);

const merge = {
  verb: "Merge",
  prepare(request) {
    const [own, others] = [workspaceNamed(request.ws), sources(request)];
    const relative = others.find((info) => info.parent_id === own?.id) ?? others.find((info) => info.id === own?.parent_id);
    return { rev: request.rev ?? (relative ?? others[0])?.name };
  },
  missing: ({ rev }) => !rev && ["Nothing to merge", "There is no other workspace."],
  title: ({ ws }) => `Merge into ${ws}`,
  explanation: ({ ws, rev }) => `${ws} changes as shown. In a conflict, ${ws} is "ours"${rev ? ` and ${rev} is "theirs"` : ""}. ${KEPT}`,
  controls(request, preview) {
    const names = [request.rev, ...sources(request).map(({ name }) => name)].filter(Boolean);
    return [
      choice("rev", "Source", Object.fromEntries(names.map((name) => [name, `From ${name}`])), request.rev, (rev) => preview({ rev })),
      choice("resolve", "Conflicts", RESOLUTIONS, "", (resolve) => preview({ resolve })),
    ];
  },
  preface: ({ details }, { rev, only_new }, preview) => details.taken_back &&
    h("div.notice.stack", {}, `${rev} was merged before, and a restore or an undo has followed.`,
      tick("Bring back what was taken out since", !only_new, (again) => preview({ only_new: !again }))),
  wayOut: () => "Choose above how to settle them.",
};

/** Offers the files that the review does not list, but that `target` lacks too. */
const unlisted = (target, why) => ({ details }, request, preview) => details.has_unlisted &&
  h("div.notice.stack", {}, `${target} also lacks changes that Review does not list: ${why}.`,
    tick("Bring those too", Boolean(request.unlisted), (unlisted) => preview({ unlisted })));

const apply = {
  verb: "Apply",
  prepare: ({ ws }) => ({ shown_folder: workspaceNamed(ws)?.source }),
  title: ({ shown_folder }) => `Apply to ${shown_folder}`,
  explanation: () => "Your folder changes as shown. Edits that you have made there are kept.",
  preface: unlisted("Your folder", "work that a parent or a branch has"),
  wayOut: ({ ws, unlisted }) => [unlisted ? "Bring only the ticked files" : "Untick those files", ", or settle the conflicts in the workspace first: ", h("code", {}, `avfs refresh ${ws} --markers`)],
};

const branch = {
  verb: "Make the branch",
  prepare: ({ ws }) => ({ branch: `avfs/${ws}`, shown_folder: workspaceNamed(ws)?.source }),
  missing: ({ branch }) => !branch && ["Name the branch", "The preview follows."],
  title: ({ shown_folder }) => `Make a branch in ${shown_folder}`,
  explanation: () => "Your working files, index and current branch stay as they are.",
  controls: (request, preview) => [
    input("branch", "Branch", { value: request.branch, required: true, oninput: (event) => preview({ branch: event.target.value.trim() }) }),
    input("message", "Message for the uncommitted work", { oninput: (event) => preview({ message: event.target.value }) }),
  ],
  preface: unlisted("The branch", "work that your folder, a parent or another branch has"),
  pauseMs: 250, // So that there is no dry run for each letter that is typed.
  result: ({ details: { is_new, commits, commit_count, changed, changed_count } }, { branch }) => [
    listing(`${is_new ? "The new branch" : "The existing branch"} ${branch} gains ${count(commit_count, "commit")}`, commits, commit_count),
    listing(`${count(changed_count, "file")} changed`, changed, changed_count),
  ],
};

export const ACTIONS = { snapshot, fork, restore, undo, "undo-turn": undoTurn, merge, apply, branch };
