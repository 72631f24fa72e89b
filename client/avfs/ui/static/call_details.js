// The pane beside the timeline: one call, one turn, or one commit that no call made.

import { actionButton, undoTurnButton } from "./actions.js";
import { get } from "./api.js";
import { mark, opening } from "./call_list.js";
import { changesBetween } from "./diff.js";
import { copyable, count, duration, failure, fields, h, pager, tokens } from "./dom.js";
import { changed, go, link } from "./routes.js";
import { undoneSlots } from "./undone.js";

const close = () => h("a.button.quiet", { href: opening({}), "data-key": "Escape", "aria-label": "Close" }, "✕");
const heading = (title, note, ...buttons) =>
  h("div.stack", {}, h("div.bar", {}, title, h("span.muted.clip.grow", {}, note), close()), h("div.bar.wrap", {}, buttons));
const clock = (time) => new Date(time).toLocaleTimeString();

function readList(ws, rev, reads, { read_in, read_offset }) {
  const chip = ({ file, files }) => (files
    ? h("a.chip", { href: changed({ read_in: file.ref, read_offset: null }) }, `${file.text}/ (${count(files, "file")})`)
    : h("a.chip", { href: link(ws, "files", { rev, path: file.ref }) }, file.text));
  return [
    read_in && h("a", { href: changed({ read_in: null, read_offset: null }) }, "Show all that it read"),
    h("div.reads", {}, reads.listed.map(chip)),
    pager(reads, read_offset, (to) => go({ read_offset: to }), { keys: false }),
  ];
}

const undoneNotice = (undo) =>
  h("p.notice", {}, "Its changes were taken back by ", h("a", { href: opening({ call: undo }) }, `call #${undo}`), ". Undo that one to have them again.");

export async function callDetails(ws, parameters) {
  const { call: number, read_in, read_offset } = parameters;
  const [{ call, command, input, output, error, truncated, overlaps, reads }, changes] = await Promise.all([
    get("call", { ws, call: number, read_in, read_offset }),
    changesBetween(ws, null, `${ws}@call:${number}`, parameters).catch(failure),
  ]);
  const running = call.status === "pending";
  const [old, after] = [`${ws}@before:${call.id}`, running ? ws : `${ws}@call:${call.id}`];
  const part = (name, title, content, attributes) =>
    h(`section.card.part.${name}`, { "data-scroll": `${name} ${ws} ${call.id} ${name === "read" && [read_in, read_offset]}`, ...attributes }, h("h3", {}, title), content);
  return [
    heading([mark(call.status), h("h2.clip", { "data-live": running }, `${call.tool} #${call.id}`)],
      [`${duration(call.duration_ms)} · ${clock(call.started)}`, call.turn && [" · ", h("a", { href: opening({ turn: call.turn }) }, `turn ${call.turn}`)]],
      h("a.button", { href: link(ws, "files", { rev: after }) }, "Files"),
      actionButton("Restore to before", { ws, action: "restore", rev: old }, "r"),
      !running && [actionButton("Fork here", { ws, action: "fork", rev: after }), actionButton("Undo this call", { ws, action: "undo", call: call.id })]),
    call.changed && undoneSlots(ws, [call.id], undoneNotice).get(call.id),
    overlaps.length > 0 && h("p.notice", {}, `It ran at the same time as call ${overlaps.join(", ")}. A change is listed for each call that may have made it.`),
    truncated && h("p.notice", {}, "Its input or output was too long to keep whole."),
    command !== "" && copyable(command),
    error != null && h("pre.failure", {}, error.length ? tokens(error) : "It failed without a message."),
    input.length > 0 && part("input", "Input", fields(input)),
    output.length > 0 && part("output", running ? "Output so far" : "Output", fields(output), { "data-follow-end": running }),
    running && !output.length && h("p.muted", {}, "No output yet. A command of ", h("code", {}, "avfs run"), " shows it as it comes; an agent's own tool gives it at the end."),
    (reads.files > 0 || Boolean(read_in)) && part("read", `Read ${count(reads.files, "file")}`, readList(ws, old, reads, parameters)),
    changes,
  ];
}

export async function turnDetails(ws, parameters) {
  const { turn, truncated } = await get("turn", { ws, turn: parameters.turn });
  return [
    heading(h("h2", {}, `Turn ${turn.id}`), [turn.agent, count(turn.calls, "call"), clock(turn.started)].filter(Boolean).join(" · "),
      turn.changed && [
        h("a.button", { href: link(ws, "files", { rev: `@turn:${turn.id}` }) }, "Files"),
        actionButton("Fork here", { ws, action: "fork", rev: `${ws}@turn:${turn.id}` }),
        undoTurnButton(ws, turn.id),
      ]),
    truncated && h("p.notice", {}, "Its prompt was too long to keep whole."),
    Boolean(turn.prompt) && h("section.card.part", { "data-scroll": `prompt ${ws} ${turn.id}` }, h("h3", {}, "Prompt"), h("p.written", {}, turn.prompt)),
    turn.changed ? await changesBetween(ws, null, `${ws}@turn:${turn.id}`, parameters).catch(failure) : h("p.muted", {}, "No call of this turn has changed anything."),
  ];
}

export async function commitDetails(ws, parameters) {
  const rev = `@${parameters.commit}`;
  const [{ commit }, changes] = await Promise.all([get("commit", { ws, rev }), changesBetween(ws, null, rev, parameters).catch(failure)]);
  return [
    heading(h("h2.clip", {}, commit.title), `no call made this · ${clock(commit.time)}`,
      h("a.button", { href: link(ws, "files", { rev }) }, "Files"),
      commit.parents.length > 0 && actionButton("Restore to before", { ws, action: "restore", rev: `@${commit.parents[0].slice(0, 12)}` }, "r")),
    changes,
  ];
}
