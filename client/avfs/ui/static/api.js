// Requests to `avfs ui`. The token is kept in localStorage: a cookie would go to every other port of this host too.

import { changed, query } from "./routes.js";

async function request(address, options) {
  const headers = { Authorization: `Bearer ${localStorage.getItem("token")}` };
  let response;
  try {
    response = await fetch(address, { ...options, headers });
  } catch (error) {
    if (error.name === "TimeoutError") throw error;
    throw Object.assign(new Error("avfs ui does not answer"), { hint: "run 'avfs ui', and open the address that it prints" });
  }
  const answer = await response.json();
  if (!response.ok) throw Object.assign(new Error(answer.message), { hint: answer.hint, reason: answer.reason, status: response.status });
  return answer;
}

export const get = (name, parameters, options) => request(`/api/${name}?${query(parameters)}`, options);

/** Gets the page of a view's list that begins at `parameters.offset`, or the last page if the list has shrunk below that. */
export async function getPage(name, parameters) {
  const [address, offset] = [location.hash, Number(parameters.offset ?? 0)];
  const page = await get(name, parameters);
  if (!(offset > 0 && offset >= page.total)) return { ...page, offset };
  const last = lastOffset(page);
  if (location.hash === address) history.replaceState(history.state, "", changed({ offset: last }));
  return getPage(name, { ...parameters, offset: last });
}

export const lastOffset = ({ total, size }) => Math.max(Math.ceil(total / size) - 1, 0) * size;

export const post = (name, parameters) => request(`/api/${name}`, { method: "POST", body: query(parameters) });

export async function signIn() {
  const given = new URLSearchParams(location.search);
  history.replaceState(null, "", `/${location.hash}`);
  // A spent ticket is no failure: this browser may have the token already.
  const session = given.has("ticket") ? await post("session", { ticket: given.get("ticket") }).catch(() => null) : null;
  const token = session?.token ?? given.get("token");
  if (token) localStorage.setItem("token", token);
}
