// Marks for the calls that are undone. They are fetched behind the view that holds them.

import { get } from "./api.js";
import { fill, h } from "./dom.js";
import { workspaceNamed } from "./routes.js";

const lastHeard = new Map(); // By workspace's id and call, so that a redraw does not make the marks blink.

/** Maps each of the calls' `numbers` to an element, which holds `mark(undo)` while the call `undo` has undone it. */
export function undoneSlots(ws, numbers, mark) {
  const key = (number) => `${workspaceNamed(ws)?.id} ${number}`;
  const content = (number) => lastHeard.has(key(number)) && mark(lastHeard.get(key(number)));
  const slots = new Map(numbers.map((number) => [number, h("div.undone", {}, content(number))]));
  if (!numbers.length) return slots;
  get("undone", { ws, after: Math.min(...numbers) - 1 }).then(({ undone }) => {
    const undos = new Map(undone);
    for (const [number, slot] of slots) {
      if (undos.has(number)) lastHeard.set(key(number), undos.get(number));
      else lastHeard.delete(key(number));
      if (slot.textContent !== (content(number).textContent ?? "")) fill(slot, content(number));
    }
  }, () => {}); // The view itself shows why the workspace cannot be read.
  return slots;
}
