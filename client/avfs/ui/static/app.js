// The frame around the views: it draws the one that the address names, and again when there is news.

import { act } from "./actions.js";
import { get, signIn } from "./api.js";
import { compare } from "./compare.js";
import { pulse, showStatus } from "./connection.js";
import { ago, count, empty, failure, fill, h, size } from "./dom.js";
import { files, keys } from "./files.js";
import { forks } from "./forks.js";
import { commits } from "./history.js";
import { keepingPlace, listen } from "./keyboard.js";
import { inFamilies, overview } from "./overview.js";
import { review } from "./review.js";
import { absence, allWorkspaces, changed, current, link, setWorkspaces, workspaceNamed, workspaceWithId } from "./routes.js";
import { sandbox } from "./sandbox.js";
import { keepingSelection } from "./selection.js";
import { timeline } from "./timeline.js";

const TABS = new Map([
  ["timeline", ["Timeline", timeline]],
  ["compare", ["Changes", compare]],
  ["files", ["Files", files]],
  ["history", ["History", commits]],
  ["forks", ["Forks", forks]],
  ["keys", ["State", keys]],
  ["review", ["Review", review]],
  ["sandbox", ["Sandbox", sandbox]],
]);
const SIDE_ROWS = 200;
const element = (id) => document.getElementById(id);
let drawings = 0;
let drawing = false;
let position = null;

function side(workspaces, ws) {
  const rows = inFamilies(workspaces).filter(({ info }, index) => index < SIDE_ROWS || info.name === ws);
  return [
    h("a", { href: "#/", "aria-current": !ws && "page", "data-key": "w" }, "All workspaces", h("span.muted", {}, count(workspaces.length))),
    rows.map(({ info, depth }) =>
      h(`a.depth${Math.min(depth, 3)}`, { href: link(info.name, "timeline"), "aria-current": info.name === ws && "page" },
        h("span.clip", {}, info.name), h("span.muted", { title: "Calls" }, count(info.calls)))),
  ];
}

function top(info, view) {
  const parent = workspaceWithId(info.parent_id);
  const ws = info.name;
  const { call, turn } = current().parameters;
  const button = (text, key, request) => h("button", { "data-key": key, onclick: () => act({ ws, ...request }) }, text);
  return [
    h("div.bar", {},
      h("h1.clip", {}, ws),
      h("span.muted.clip.grow.totals", {}, `${count(info.files, "file")} · ${size(info.size)} · ${count(info.calls, "call")}`,
        info.forked_from && [" · fork of ", parent ? h("a", { href: link(parent.name, "forks") }, parent.name) : `${info.forked_from}, which is ${absence("deleted")}`]),
      button("Snapshot", "s", { action: "snapshot" }),
      button("Fork", "f", { action: "fork" }),
      button("Merge", "m", { action: "merge" }),
      button("Undo", "u", view === "timeline" && turn && !call ? { action: "undo-turn", turn } : { action: "undo", call: view === "timeline" && call })),
    h("nav.tabs", { "aria-label": "Views" }, [...TABS].map(([name, [title]], index) =>
      h("a", { href: link(ws, name), "aria-current": name === view && "page", "data-key": index + 1 }, title))),
  ];
}

/** An address names its workspace by id too. If another has the name by now, it is not shown in its place. */
function replacedWorkspace(ws, view, { id, ...parameters }) {
  const [meant, named] = [workspaceWithId(id), workspaceNamed(ws)];
  if (!id && named && current().ws === ws) history.replaceState(history.state, "", changed({}));
  if (!id || meant?.name === ws) return null;
  if (meant) return empty(`${ws} has another name now`, h("a", { href: link(meant.name, view, parameters) }, `Open ${meant.name}`));
  return empty(`${ws} has been deleted`, named && ["A new workspace has its name. ", h("a", { href: link(ws, "timeline") }, `Open the new ${ws}`)]);
}

async function draw({ news = false } = {}) {
  const mine = ++drawings;
  const { ws, view, parameters } = current();
  if (!news) element("view").setAttribute("aria-busy", "true");
  drawing = true;
  let content;
  let replaced;
  try {
    if (!news) position = await pulse();
    if (!news && position) showStatus("Live");
    const listed = await get("workspaces");
    if (mine !== drawings) return;
    setWorkspaces(listed);
    const show = ws ? TABS.get(view)?.[1] : overview;
    replaced = ws ? replacedWorkspace(ws, view, parameters) : null;
    content = replaced ?? (show ? await show({ ws, parameters, workspaces: listed.workspaces }) : empty("There is no such view", "Choose one above."));
  } catch (error) {
    const unreachable = !error.status || error.status === 503;
    if (unreachable) position = null; // So it is drawn again once there is an answer.
    content = news && unreachable ? null : failure(error);
  }
  // A click is lost if its element is replaced between press and release.
  while (news && document.querySelector(":active")) await new Promise((done) => setTimeout(done, 50));
  if (mine !== drawings) return;
  drawing = false;
  if (!content) return;
  const info = !replaced && workspaceNamed(ws);
  document.title = info ? `${ws} · ${TABS.get(view)?.[0] ?? ""} · avfs` : "avfs";
  const replaceAll = () => keepingPlace(news, () => {
    fill(element("workspaces"), side(allWorkspaces(), ws));
    fill(element("top"), info && top(info, view));
    fill(element("view"), content).setAttribute("aria-busy", "false");
  });
  if (news) keepingSelection(element("body"), replaceAll);
  else replaceAll();
}

/** Other workspaces come and go without being news for the open one. */
async function drawSide() {
  const answer = await get("workspaces").catch(() => null);
  if (!answer || element("side").matches(":has(:focus-visible), :active")) return;
  setWorkspaces(answer);
  fill(element("workspaces"), side(answer.workspaces, current().ws));
}

/** Poll for news. It waits for no drawing, so that it still notices when the daemon stops answering during one. */
async function watch(ticks = 0) {
  if (!document.hidden) {
    const before = drawings;
    const now = await pulse();
    // Drawing would close an open list of choices.
    const choosing = document.activeElement?.matches("#view select");
    if (now) showStatus(choosing ? "Paused" : "Live");
    if (!now) position = null;
    else if (!choosing && !drawing && before === drawings && (now !== position || document.querySelector("#view [data-live]"))) {
      position = now;
      draw({ news: true });
    }
    if (now && ticks % 8 === 7) drawSide();
    for (const time of document.querySelectorAll("time")) {
      const text = ago(Number(time.dataset.time));
      if (time.textContent !== text) time.textContent = text;
    }
  }
  setTimeout(watch, 700, ticks + 1);
}

const systemIsDark = matchMedia("(prefers-color-scheme: dark)");

function showTheme() {
  document.documentElement.dataset.theme = localStorage.getItem("theme") ?? (systemIsDark.matches ? "dark" : "light");
}

showTheme();
systemIsDark.onchange = showTheme;
element("theme").onclick = () => {
  localStorage.setItem("theme", document.documentElement.dataset.theme === "dark" ? "light" : "dark");
  showTheme();
};
listen();
await signIn();
addEventListener("hashchange", () => draw());
draw();
setTimeout(watch, 700);
