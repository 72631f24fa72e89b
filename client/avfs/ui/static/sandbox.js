// A workspace's lasting sandbox: how it is confined, and what runs in it.

import { get } from "./api.js";
import { count, dialog, duration, empty, failure, fill, h, size, tokens, when } from "./dom.js";
import { link } from "./routes.js";

function settings(box) {
  const limits = [box.memory && `${size(box.memory)} of memory`, box.cpus && count(box.cpus, "CPU"), box.pids && `${count(box.pids)} processes`];
  const rows = {
    Started: when(box.started),
    Network: box.network ? "shares the host's" : "none",
    System: box.image ?? "the host's programs, read-only",
    User: box.root ? "root, inside only" : "yours",
    Limits: limits.filter(Boolean).join(", ") || "none",
    Secrets: box.secrets.join(", ") || "none",
    Stops: box.idle_timeout ? `when idle for ${duration(box.idle_timeout * 1000).replace(" 0 s", "")}` : "only when told to",
    Labels: Object.entries(box.labels).map(([key, value]) => `${key}=${value}`).join(", "),
  };
  return h("dl.card.settings", {}, Object.entries(rows).map(([name, value]) => value && h("div", {}, h("dt.muted", {}, name), h("dd", {}, value))));
}

/** Reading the output counts as use of the sandbox, so it is read only when asked for. */
function showOutput(ws, call) {
  const body = h("div.page.scroll.grow");
  const read = async () => {
    const shown = ({ text }) => (text.length ? h("pre", {}, tokens(text)) : empty("Nothing printed since the call ended"));
    fill(body, await get("sandbox-output", { ws, call }).then(shown, failure)).scrollTop = body.scrollHeight;
  };
  const node = dialog("Output", h("form", {},
    h("header.bar", {}, h("h2.grow", {}, `Background output of call ${call}`),
      h("button", { type: "button", onclick: read }, "Refresh"), h("button", { type: "button", onclick: () => node.close() }, "Close")),
    body));
  read();
}

function processes(ws, listed) {
  return [...new Set(listed.map(({ call }) => call))].map((call) => {
    const own = listed.filter((process) => process.call === call);
    return h("div.card", {},
      h("div.bar.heading", {}, h("a", { href: link(ws, "timeline", { call }), "data-row": call }, h("strong", {}, `Call #${call}`)),
        h("span.muted.grow", {}, own[0].background ? "in the background" : "running"),
        own[0].background && h("button", { name: `output ${call}`, onclick: () => showOutput(ws, call) }, "Output")),
      h("div.listing", {}, own.map(({ pid, command }) => h("div.process", {}, h("code.muted", { title: "Process id" }, pid), h("code.path", {}, command)))));
  });
}

// Processes come and go without any event, so `data-live` has this view redrawn all the time.
export async function sandbox({ ws }) {
  const found = await get("sandbox", { ws });
  if (!found.sandbox) {
    return h("div", { "data-live": true }, empty("No lasting sandbox",
      "To keep processes, /tmp and home from one command to the next, run ", h("code", {}, `avfs sandbox start ${ws}`), "."));
  }
  return h("div.page", { "data-live": true },
    settings(found.sandbox),
    h("h3", {}, found.total ? `${count(found.total)} ${found.total === 1 ? "process" : "processes"}` : "No process is running"),
    processes(ws, found.processes),
    found.total > found.processes.length && h("p.notice", {}, `Only the first ${found.processes.length} are listed.`),
    h("p.muted", {}, "To end it, run ", h("code", {}, `avfs sandbox stop ${ws}`), "."));
}
