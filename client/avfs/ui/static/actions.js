// The dialog that previews an action. Only what it has shown can be confirmed.

import { get, post } from "./api.js";
import { changeCard } from "./diff.js";
import { choice, count, dialog, empty, failure, fill, h, pager } from "./dom.js";
import { current, link, reload } from "./routes.js";

const RESOLUTIONS = { "": "Stop at conflicts", ours: "Keep ours", theirs: "Take theirs", markers: "Write markers" };
const CLASHES = {
  content: "both sides changed it", added: "both sides added it", deleted: "one side deleted it, and the other changed it",
  renamed: "each side gave it another name", kind: "it is a folder on one side only",
};
const KEPT = "The state before is kept in history.";

function wording({ action, ws, rev, call }) {
  return {
    snapshot: [`Snapshot ${ws}`, "These changes go into history."],
    fork: [`Fork ${ws}`, rev ? `The fork starts at ${rev}, which differs from the live state as shown. ${ws} stays as it is.`
      : "The fork starts at the live state. Changes since the last commit are snapshotted first."],
    restore: [`Restore ${ws} to ${rev}`, `The live files change as shown. ${KEPT}`],
    undo: [call ? `Undo call ${call}` : "Undo the last call", `Later work stays. ${KEPT}`],
    merge: [`Merge into ${ws}`, `${ws} changes as shown. ${KEPT}`],
  }[action];
}

const conflictCard = ({ label, kind, hunks }) =>
  h("div.card.conflict", {}, h("div.bar.heading", {}, h("code.path.grow", {}, label), h("span.error", {}, CLASHES[kind])),
    hunks.map(([line, ...sides]) => h("div.sides", {}, sides.map((text, index) =>
      h("div.field", {}, h("span.muted", {}, ["Base", `Ours, line ${line}`, "Theirs"][index]), h("pre", {}, text))))));

function toast({ done, workspace, before }) {
  const note = h("div.bar", {}, done, before && actionButton("Go back", { ws: workspace, action: "restore", rev: `@${before.slice(0, 12)}` }));
  fill(document.getElementById("toast"), note);
  setTimeout(() => note.remove(), 10000);
}

export function act(given, workspaces = []) {
  const request = { ...given };
  const { action, ws } = request;
  const others = workspaces.filter(({ name }) => name !== ws);
  if (action === "merge") request.rev ??= (others.find((info) => info.forked_from === ws) ?? others[0])?.name;
  const [title, body, problem] = [h("h2"), h("div.page.scroll.grow"), h("div")];
  const confirm = h("button.primary", { disabled: true }, action[0].toUpperCase() + action.slice(1));
  let seen = null;
  let turn = 0;

  async function preview(changes) {
    Object.assign(request, { offset: 0 }, changes);
    const mine = ++turn;
    confirm.disabled = true;
    fill(title, wording(request)[0]);
    if (action === "merge" && !request.rev) return fill(body, empty("Nothing to merge", "There is no other workspace."));
    fill(body, h("p.muted", {}, "Working out what would change…"));
    const shown = await get("preview", request).catch((error) => error);
    if (mine !== turn) return;
    if (shown instanceof Error) return fill(body, failure(shown));
    seen = shown.seen;
    request.call = seen.call; // "The last call" must not become another one while this is open.
    const blocked = shown.conflict_count > 0 && !request.resolve;
    const way = action === "merge" ? "Choose above how to settle them." : "Undo the later calls first, or restore the file.";
    fill(title, wording(request)[0]);
    fill(body, shown.notices.map((text) => h("p.notice", {}, text)),
      shown.conflict_count > 0 && h(blocked ? "p.failure" : "p.notice", {}, `${count(shown.conflict_count, "conflict")}. ${blocked ? way : "Settled as you chose."}`),
      shown.conflicts.map(conflictCard),
      !blocked && h("h3", {}, shown.total ? count(shown.total, "change") : "No file or key changes"),
      shown.changes.map((change) => changeCard(change, current().parameters.split)),
      pager(shown, request.offset, (offset) => preview({ offset })));
    confirm.disabled = blocked;
  }

  async function submit(event) {
    event.preventDefault();
    confirm.disabled = true;
    const typed = new FormData(event.target);
    try {
      const result = await post("act", { ...request, name: typed.get("name"), message: typed.get("message"), ...seen });
      node.close();
      toast(result);
      if (action === "fork") location.hash = link(result.workspace, "files");
      else reload();
    } catch (error) {
      const moved = error.status === 409 && "Nothing was changed. The preview above is up to date again.";
      fill(problem, failure({ message: error.message, hint: moved || error.hint }));
      preview();
    }
  }

  const input = (name, label, required) => h("input.grow", { name, placeholder: label, "aria-label": label, required, autocomplete: "off" });
  const sources = Object.fromEntries([request.rev, ...others.map(({ name }) => name)].filter(Boolean).map((name) => [name, `From ${name}`]));
  const controls = {
    snapshot: () => [input("message", "Message"), input("name", "Name (optional)")],
    fork: () => input("name", "Name of the fork", true),
    merge: () => [choice("rev", "Source", sources, request.rev, (rev) => preview({ rev })), choice("resolve", "Conflicts", RESOLUTIONS, "", (resolve) => preview({ resolve }))],
    undo: () => h("label.bar.muted", {}, h("input", { type: "checkbox", onchange: (event) => preview({ force: event.target.checked }) }), "Even if it overlapped another call"),
  }[action];
  const node = dialog(wording(request)[0], h("form", { onsubmit: submit },
    h("header.stack", {}, title, h("span.muted", {}, wording(request)[1]), controls && h("div.bar", {}, controls())),
    body, problem,
    h("footer.bar", {}, h("span.grow"), h("button", { type: "button", onclick: () => node.close() }, "Cancel"), confirm)));
  preview();
}

export const actionButton = (text, request, key, workspaces) => h("button", { "data-key": key, onclick: () => act(request, workspaces) }, text);

export const undoTurnButton = (ws, turn) => actionButton("Undo this turn", { ws, action: "undo-turn", turn });
