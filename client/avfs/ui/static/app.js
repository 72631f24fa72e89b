// The frame around the views: it draws the one that the address names, and again when there is news.

import { act } from "./actions.js";
import { get, signIn } from "./api.js";
import { compare } from "./diff.js";
import { ago, count, empty, failure, fill, h, size } from "./dom.js";
import { files, keys } from "./files.js";
import { forks } from "./forks.js";
import { commits } from "./history.js";
import { keepingPlace, listen } from "./keyboard.js";
import { inFamilies, overview } from "./overview.js";
import { current, link, setWorkspaces } from "./routes.js";
import { timeline } from "./timeline.js";

const TABS = new Map([
  ["timeline", ["Timeline", timeline]],
  ["compare", ["Changes", compare]],
  ["files", ["Files", files]],
  ["history", ["History", commits]],
  ["forks", ["Forks", forks]],
  ["keys", ["State", keys]],
]);
const SIDE_ROWS = 200;
const element = (id) => document.getElementById(id);
let turn = 0;
let position = null;

function pulse() {
  const { ws, view } = current();
  // The forks' news is not their parent's, and a workspace that has gone is news too.
  return get("pulse", { ws: view !== "forks" && ws }).catch((error) => (error.status === 404 ? { position: "gone" } : null));
}

function side(workspaces, ws) {
  const rows = inFamilies(workspaces).filter(({ info }, index) => index < SIDE_ROWS || info.name === ws);
  return [
    h("a", { href: "#/", "aria-current": !ws && "page", "data-key": "w" }, "All workspaces", h("span.muted", {}, count(workspaces.length))),
    rows.map(({ info, depth }) =>
      h(`a.depth${Math.min(depth, 3)}`, { href: link(info.name, "timeline"), "aria-current": info.name === ws && "page" },
        h("span.clip", {}, info.name), h("span.muted", { title: "Calls" }, count(info.calls)))),
  ];
}

function top(info, view, workspaces) {
  const ws = info.name;
  const button = (text, key, request) => h("button", { "data-key": key, onclick: () => act({ ws, ...request }, workspaces) }, text);
  return [
    h("div.bar", {},
      h("h1.clip", {}, ws),
      h("span.muted.clip.grow", {}, `${count(info.files, "file")} · ${size(info.size)} · ${count(info.calls, "call")}`,
        info.forked_from && [" · fork of ", h("a", { href: link(info.forked_from, "forks") }, info.forked_from)]),
      button("Snapshot", "s", { action: "snapshot" }),
      button("Fork", "f", { action: "fork" }),
      button("Merge", "m", { action: "merge" }),
      button("Undo", "u", { action: "undo", call: view === "timeline" && current().parameters.call })),
    h("nav.tabs", { "aria-label": "Views" }, [...TABS].map(([name, [title]], index) =>
      h("a", { href: link(ws, name), "aria-current": name === view && "page", "data-key": index + 1 }, title))),
  ];
}

async function draw({ news = false } = {}) {
  const mine = ++turn;
  const { ws, view, parameters } = current();
  if (!news) element("view").setAttribute("aria-busy", "true");
  let workspaces = [];
  let content;
  try {
    if (!news) ({ position } = (await pulse()) ?? { position: null });
    ({ workspaces } = await get("workspaces"));
    setWorkspaces(workspaces);
    const show = ws ? TABS.get(view)?.[1] : overview;
    content = show ? await show({ ws, parameters, workspaces }) : empty("There is no such view", "Choose one above.");
  } catch (error) {
    content = failure(error);
  }
  // A click is lost if its element is replaced between press and release.
  while (news && document.querySelector(":active")) await new Promise((done) => setTimeout(done, 50));
  if (mine !== turn) return;
  const info = workspaces.find(({ name }) => name === ws);
  document.title = info ? `${ws} · ${TABS.get(view)?.[0] ?? ""} · avfs` : "avfs";
  keepingPlace(news, () => {
    fill(element("workspaces"), side(workspaces, ws));
    fill(element("top"), info && top(info, view, workspaces));
    fill(element("view"), content).setAttribute("aria-busy", "false");
  });
}

/** Other workspaces come and go without being news for the open one. */
async function drawSide() {
  const answer = await get("workspaces").catch(() => null);
  if (answer && !element("side").matches(":has(:focus-visible), :active")) fill(element("workspaces"), side(answer.workspaces, current().ws));
}

async function watch(ticks = 0) {
  const reading = document.hidden || !getSelection().isCollapsed || document.activeElement?.matches("#view select");
  if (!reading && element("view").ariaBusy === "false") {
    const before = turn;
    const now = await pulse();
    fill(element("connection"), now ? "Live" : "Offline").className = now ? "success" : "error";
    if (!now) position = null;
    else if (before === turn && (now.position !== position || document.querySelector("#view [data-live]"))) {
      position = now.position;
      await draw({ news: true });
    }
    if (ticks % 8 === 7) await drawSide();
    for (const time of document.querySelectorAll("time")) time.textContent = ago(Number(time.dataset.time));
  }
  setTimeout(watch, 700, ticks + 1);
}

function setTheme(theme) {
  document.documentElement.dataset.theme = theme;
}

setTheme(localStorage.getItem("theme") ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light"));
element("theme").onclick = () => {
  localStorage.setItem("theme", document.documentElement.dataset.theme === "dark" ? "light" : "dark");
  setTheme(localStorage.getItem("theme"));
};
listen();
await signIn();
addEventListener("hashchange", () => draw());
await draw();
watch();
