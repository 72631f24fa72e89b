// The dialog that previews an action. Only what it has shown can be confirmed.

import { ACTIONS } from "./action_forms.js";
import { post } from "./api.js";
import { conflictReport } from "./conflicts.js";
import { changeCard } from "./diff.js";
import { count, dialog, empty, failure, fill, h, pager } from "./dom.js";
import { current, link, reload, workspaceNamed } from "./routes.js";

const notice = (...text) => h("p.notice", {}, text);

function toast({ text, workspace, notices, before }) {
  const note = h("div.stack", {},
    h("div.bar", {}, h("strong.grow", {}, text),
      before && actionButton("Go back", { ws: workspace, action: "restore", rev: `@${before.slice(0, 12)}` }),
      h("button", { "aria-label": "Dismiss", onclick: () => note.remove() }, "✕")),
    notices.map((line) => h("p", {}, line)));
  fill(document.getElementById("toast"), note);
  if (!notices.length) setTimeout(() => note.remove(), 10000);
}

function changes(shown, request, turnPage) {
  return [
    h("h3", {}, shown.total ? count(shown.total, "change") : "No file or key changes"),
    shown.changes.map((change) => changeCard(change, current().parameters.split)),
    pager(shown, request.offset, turnPage),
  ];
}

/** Open the dialog for `given.action` in the workspace `given.ws`. The rest of `given` goes to the server. */
export function act(given) {
  fill(document.getElementById("toast")); // Under this dialog, the last action's result would pass for this one's.
  const form = ACTIONS[given.action];
  const request = { ...given, ...form.prepare?.(given) };
  const [title, explanation, body] = [h("h2"), h("span.muted"), h("div.page.scroll.grow")];
  const [warnings, problem] = [h("div.remarks"), h("div.remarks")];
  const confirm = h("button.primary", { disabled: true }, form.verb);
  const cancel = h("button", { type: "button", onclick: () => node.close() }, "Cancel");
  let workspaceId = workspaceNamed(request.ws)?.id;
  let shown = null;
  let turn = 0;

  function heading() {
    fill(title, form.title(request));
    fill(explanation, form.explanation(request));
  }

  /** Make a new preview, after `changed` has been applied to the request. */
  async function preview(changed, remark) {
    const earlier = shown;
    Object.assign(request, { offset: 0 }, changed);
    const mine = ++turn;
    shown = null;
    confirm.disabled = true;
    fill(problem, remark);
    heading();
    const missing = form.missing?.(request);
    if (missing) return fill(body, empty(...missing));
    fill(body, h("p.muted", {}, "Working out what would change…"));
    if (form.pauseMs) await new Promise((done) => setTimeout(done, form.pauseMs));
    if (mine !== turn) return;
    const answer = await post("preview", request).catch((error) => error);
    if (mine !== turn) return;
    if (answer instanceof Error) {
      fill(body, failure(answer));
      if (problem.textContent === body.textContent) fill(problem);
      return;
    }
    if (request.offset && JSON.stringify(earlier?.seen) !== JSON.stringify(answer.seen)) {
      return preview({}, notice("Something has changed since the earlier pages, so the preview starts again."));
    }
    shown = answer;
    request.call = shown.seen.call; // "The last call" must not become another one while this is open.
    const replaced = workspaceId && workspaceId !== shown.workspace_id;
    workspaceId ??= shown.workspace_id;
    request.shown_folder = shown.details.folder;
    const blocked = shown.conflict_count > 0 && !request.resolve;
    heading();
    fill(body,
      replaced && notice(`${request.ws} has been deleted. This preview is of a new workspace with that name.`),
      form.preface?.(shown, request, preview),
      shown.notices.map((text) => notice(text)),
      conflictReport(shown, request, form.wayOut?.(request)),
      shown.nothing_to_do ? empty("Nothing to do", shown.nothing_to_do)
        : !blocked && (form.result ?? changes)(shown, request, (offset) => preview({ offset })));
    confirm.disabled = blocked || Boolean(shown.nothing_to_do);
    warn();
  }

  const typed = () => Object.fromEntries([...node.querySelectorAll("input[type=text]")].map(({ name, value }) => [name, value]));

  /** Show the warnings about what is typed. Returns whether the reader has yet to see one of them. */
  async function warn() {
    if (!form.warnings || !shown) return false;
    const asked = JSON.stringify(typed());
    const found = await form.warnings(shown, { ...request, ...typed() }).catch(() => []);
    if (asked !== JSON.stringify(typed())) return true;
    const unseen = found.some((text) => !warnings.textContent.includes(text));
    fill(warnings, found.map((text) => notice(text)));
    return unseen;
  }

  async function submit(event) {
    event.preventDefault();
    const confirmed = shown;
    confirm.disabled = true;
    fill(problem);
    if (await warn()) return (confirm.disabled = false);
    if (!node.open) return;
    cancel.disabled = true; // Once it is sent, the action cannot be called back.
    try {
      const result = await post("act", { ...request, ...typed(), ...confirmed.seen });
      node.close();
      toast(result);
      if (request.action === "fork") location.hash = link(result.workspace, "files", { id: null });
      else reload();
    } catch (error) {
      const outdated = { message: "Nothing was changed, because the preview was out of date.", hint: "This is a new preview. Look it over again." };
      if (!node.open) return toast({ text: `${form.title(request)} failed`, notices: [error.message, error.hint].filter(Boolean) });
      cancel.disabled = false;
      preview({}, failure(error.reason === "version_changed" ? outdated : error));
    }
  }

  function edited() {
    fill(problem);
    warn();
  }

  const node = dialog(form.title(request), h("form", { onsubmit: submit, oninput: edited },
    h("header.stack", {}, title, explanation, form.controls && h("div.bar.wrap", {}, form.controls(request, preview))),
    body, warnings, problem,
    h("footer.bar", {}, h("span.grow"), cancel, confirm)));
  // A link in the preview, or the browser's Back, leads to a view that the dialog would cover.
  addEventListener("hashchange", () => node.close(), { once: true });
  preview();
}

export const actionButton = (text, request, key) => h("button", { "data-key": key, onclick: () => act(request) }, text);

export const undoTurnButton = (ws, turn) => actionButton("Undo this turn", { ws, action: "undo-turn", turn });
