// Building elements. Every string becomes a text node: nothing in this page parses markup.

import { changed, current } from "./routes.js";

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  return fill(node, children);
}

export function fill(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter((child) => child !== false && child != null));
  return node;
}

/** `h("a.button.quiet", {href}, "text")`. */
export function h(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = filled(document.createElement(tag), attributes, children);
  node.classList.add(...classes);
  return node;
}

export const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const empty = (title, ...text) => h("div.empty", {}, h("h2", {}, title), h("p", {}, text));

export const failure = (error) =>
  h("div.failure", { role: "alert" }, h("strong", {}, error.message), error.hint ? h("p", {}, error.hint) : null);

export const tokens = (line) => line.map(([style, text]) => (style ? h(`span.${style}`, {}, text) : text));

/** Labelled values. Each names its JSON type, but for a string that cannot be taken for anything else. */
export function fields(list, { everyType = false } = {}) {
  const isClear = ({ type, text }) => type === "string" && !/^\s*($|[-\d[{"]|(true|false|null)\s*$)/.test(text.map(([, piece]) => piece).join(""));
  return list.map((field) => h("div.field", {},
    h("div.bar", {}, field.label ? h("span.muted", {}, field.label) : null, (everyType || !isClear(field)) && h("span.chip.type", {}, field.type)),
    h("pre", {}, tokens(field.text))));
}

/** A command, with a button that copies it. */
export function copyable(command) {
  const text = h("pre.grow", {}, command);
  async function copy({ target }) {
    try {
      await navigator.clipboard.writeText(command);
      fill(target, "Copied");
    } catch {
      getSelection().selectAllChildren(text);
      fill(target, "Press Ctrl-C");
    }
  }
  return h("div.card.command", {}, text, h("button", { type: "button", onclick: copy }, "Copy"));
}

/**
 * Runs the handler of one of a view's fields, and adds to the address what is typed in the others.
 * So all that the fields show counts, whichever is used. A text field's name is that of its parameter.
 */
function withTypedText(field, apply) {
  if (!field.closest("#view")) return apply();
  const typed = [...document.querySelectorAll("#view input[data-parameter]")].filter((input) => input.value.trim() !== input.defaultValue);
  const [before, address] = [current(), location.hash];
  apply();
  if (!typed.length || current().ws !== before.ws || current().view !== before.view) return;
  for (const input of typed) input.defaultValue = input.value.trim();
  const whole = changed(Object.fromEntries(typed.map((input) => [input.name, input.defaultValue])));
  // One step for Back, and one drawing.
  if (location.hash === address) location.hash = whole;
  else history.replaceState(history.state, "", whole);
}

/** `options` maps each value to its text, as an object or as a list of pairs. */
export const choice = (name, label, options, value, onchange) =>
  h("select", { name, "aria-label": label, onchange: ({ target }) => withTypedText(target, () => onchange(target.value)) },
    (Array.isArray(options) ? options : Object.entries(options)).map(([key, text]) => h("option", { value: key, selected: key === (value ?? "") }, text)));

/** Attributes for a text field. Its handler is not `change`: that also fires when news redraws a half-typed one. */
export function entered(apply) {
  const use = ({ target }) => withTypedText(target, () => apply(target.value.trim()));
  return {
    "data-parameter": true,
    onkeydown: (event) => event.key === "Enter" && !event.isComposing && use(event),
    // A suggestion was picked, or the field's cross was clicked.
    oninput: (event) => (!event.inputType || event.inputType === "insertReplacementText") && use(event),
  };
}

export function dialog(label, ...children) {
  const node = h("dialog", { "aria-label": label, onclose: () => node.remove() }, children);
  document.body.append(node);
  node.showModal();
  return node;
}

/** `total` may be unknown, and then `more` says whether a page follows. */
export function pager({ total, size, more }, at, turn, { keys = true } = {}) {
  const offset = Number(at ?? 0);
  more ??= offset + size < total;
  if (!offset && !more) return null;
  const range = `${count(offset + 1)} to ${count(Math.min(offset + size, total ?? Infinity))}`;
  const button = (text, key, enabled, to) =>
    h("button", { type: "button", disabled: !enabled, "data-key": keys && key, onclick: () => turn(to) }, text);
  return h("div.pager", {},
    button("Previous", "[", offset, Math.max(offset - size, 0)),
    h("span.muted", {}, total ? `${range} of ${count(total)}` : range),
    button("Next", "]", more, offset + size));
}

export const count = (number, noun) => number.toLocaleString("en") + (noun ? ` ${noun}${number === 1 ? "" : "s"}` : "");

export function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(bytes || 1) / 10), 4);
  return power ? `${(bytes / 1024 ** power).toFixed(1)} ${" KMGT"[power]}iB` : `${bytes} B`;
}

export function duration(ms) {
  if (ms == null) return "running";
  if (ms < 1000) return `${Math.round(ms)} ms`;
  return ms < 60000 ? `${(ms / 1000).toFixed(1)} s` : `${Math.floor(ms / 60000)} min ${Math.floor(ms / 1000) % 60} s`;
}

export function ago(time) {
  const seconds = (Date.now() - new Date(time)) / 1000;
  const unit = [[86400, "d"], [3600, "h"], [60, "min"]].find(([length]) => seconds >= length);
  return unit ? `${Math.floor(seconds / unit[0])} ${unit[1]} ago` : "just now";
}

export const when = (time) => h("time.muted", { "data-time": +new Date(time), title: new Date(time).toLocaleString() }, ago(time));
