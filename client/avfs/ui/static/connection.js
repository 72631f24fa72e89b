// Asking for news, and saying truthfully whether the page is following.

import { get } from "./api.js";
import { fill, h } from "./dom.js";
import { current } from "./routes.js";

const PATIENCE_MS = 3000;
const TONES = { Live: "success", Paused: "muted", Offline: "error" };

export function showStatus(status, error) {
  const [light, banner] = ["connection", "offline"].map((id) => document.getElementById(id));
  const why = error ? `${error.message}${error.hint ? `; ${error.hint}` : ""}.` : "";
  if (light.textContent !== status) fill(light, status).className = TONES[status];
  if (banner.dataset.why === why) return;
  banner.dataset.why = why;
  fill(banner, error && [h("strong", {}, "What you see may be out of date: "), why]);
}

function explained(error) {
  if (error.name === "TimeoutError") return { message: "the daemon does not answer" };
  return error.message.startsWith("no daemon answers") ? { message: "the daemon is stopped", hint: error.hint } : error;
}

/** Return a text that changes whenever the open view would, or null if there is no answer. */
export async function pulse() {
  const { ws, view, parameters } = current();
  try {
    const { position } = await get("pulse", { ...parameters, ws, view }, { signal: AbortSignal.timeout(PATIENCE_MS) });
    return position;
  } catch (error) {
    showStatus("Offline", explained(error));
    return null;
  }
}
