// The Changes view: any two revisions. A field that is left empty means what its placeholder says.

import { actionButton } from "./actions.js";
import { ONE_DIFF, changesBetween, revisionInput } from "./diff.js";
import { failure, h } from "./dom.js";
import { go } from "./routes.js";

export async function compare({ ws, parameters, workspaces }) {
  const { new: after, find } = parameters;
  const isCommit = after?.includes("@");
  const isOwn = ["", ws].includes(after?.split("@")[0] ?? "");
  // Left to itself, the daemon would compare another workspace with its own head, and not with this one's.
  const old = parameters.old || (isCommit || isOwn ? undefined : "@head");
  const side = (name, label, placeholder) =>
    revisionInput(name, label, parameters[name], placeholder, workspaces, (value) => go({ ...ONE_DIFF, find, [name]: value }));
  return h("div.page", {},
    h("div.bar.wrap", {},
      side("old", "From", isCommit ? "what came before" : "@head"),
      side("new", "To", "the live state, or @call:7, @name, another workspace"),
      isCommit && isOwn && actionButton("Restore", { ws, action: "restore", rev: after }, "r"),
      isCommit && actionButton("Fork here", { ws, action: "fork", rev: after })),
    await changesBetween(ws, old, after, parameters, { walk: true }).catch(failure));
}
