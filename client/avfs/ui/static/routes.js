// The address holds the whole state of a view: #/WORKSPACE/VIEW?parameters
// A name can be used again, so each link also carries the start of its workspace's id.

const ID_DIGITS = 12;
let known = [];
let seesAll = true;

/** Tell `link` which workspaces exist now. */
export function setWorkspaces({ workspaces, sees_all }) {
  known = workspaces;
  seesAll = sees_all;
}

/** Words for a workspace that is not listed: `deleted`, unless a token may be hiding it. */
export const absence = (deleted) => (seesAll ? deleted : "out of this token's reach");

export const allWorkspaces = () => known;

export const workspaceNamed = (name) => known.find((info) => info.name === name);

export const workspaceWithId = (id) => (id ? known.find((info) => info.id.startsWith(id)) : undefined);

export const query = (parameters) =>
  new URLSearchParams(Object.entries(parameters ?? {}).filter(([, value]) => value))
    .toString().replace(/%2F|%40|%3A/g, decodeURIComponent);

export function link(ws, view, parameters) {
  const { id = workspaceNamed(ws)?.id, ...rest } = parameters ?? {};
  return `#/${ws}/${view}?${query({ ...rest, id: id?.slice(0, ID_DIGITS) })}`.replace(/\?$/, "");
}

/** The address of the call that made a commit. With no call, or if its workspace is gone, that of the commit in `ws`. */
export function originLink(ws, { workspace_id, call, commit }) {
  const maker = call && workspaceWithId(workspace_id);
  return maker ? link(maker.name, "timeline", { call }) : link(ws, "compare", { new: `@${commit.slice(0, 12)}` });
}

export function current() {
  const [path, ...rest] = location.hash.slice(2).split("?");
  const [ws, view] = path.split("/");
  return { ws, view: ws ? view || "timeline" : "overview", parameters: Object.fromEntries(new URLSearchParams(rest.join("?"))) };
}

/** This view's address, with some parameters changed. */
export function changed(parameters) {
  const route = current();
  return link(route.ws, route.view, { ...route.parameters, ...parameters });
}

export function go(parameters) {
  location.hash = changed(parameters);
}

export const reload = () => dispatchEvent(new Event("hashchange"));
