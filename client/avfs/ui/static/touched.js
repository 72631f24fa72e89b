// Chips that name what a call or a commit changed. They are fetched behind the list that holds them.

import { get } from "./api.js";
import { count, fill, h } from "./dom.js";
import { workspaceNamed } from "./routes.js";

const known = new Map(); // What an ended call or a commit changed stays the same.

export function chips({ names, total }) {
  const rest = total - names.length;
  return [names.map(({ short, whole }) => h("span.chip", { title: whole }, short)), rest > 0 && `+${count(rest)}`];
}

/** Maps each of `revisions`, which are `call:7` or a commit's id, to the element that will hold its chips. */
export function touchedSlots(ws, revisions) {
  const key = (revision) => `${workspaceNamed(ws)?.id} ${revision}`;
  const content = (revision) => known.has(key(revision)) && chips(known.get(key(revision)));
  const slots = new Map(revisions.map((revision) => [revision, h("span.touched.muted", {}, content(revision))]));
  const unknown = revisions.filter((revision) => !known.has(key(revision)));
  if (unknown.length) {
    get("touched", { ws, revisions: unknown.join() }).then(({ touched }) => {
      for (const [revision, files] of Object.entries(touched)) {
        known.set(key(revision), files);
        fill(slots.get(revision), chips(files));
      }
    }, (error) => fill(slots.get(unknown[0]), error.message));
  }
  return slots;
}
