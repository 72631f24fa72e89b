// The address holds the whole state of a view: #/WORKSPACE/VIEW?parameters

export const query = (parameters) =>
  new URLSearchParams(Object.entries(parameters ?? {}).filter(([, value]) => value))
    .toString().replace(/%2F|%40|%3A/g, decodeURIComponent);

export const link = (ws, view, parameters) => `#/${ws}/${view}?${query(parameters)}`.replace(/\?$/, "");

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
