// Asking the server.
//
//   await ask("/api/study", body, { lane: "edit" })   A newer request in a lane stops the one before.
//   await run("/api/trace", body, event)              For what runs code: it needs the click's or key's event.
//   stop("step")                                     Ends a lane's request, and all that it started.
//
// Both give the result, or throw an error with `message`, and `isStale` or `needsClick` where that is the cause.

import { state } from "./state.js";
import { inPageWords } from "./words.js";

const page = Math.random().toString(36).slice(2);
const newest = new Map();

/** The token leaves the URL at once, so that a link can be shared. */
export function takeToken() {
  if (!state.get("token")) return false;
  localStorage.setItem("subfloor.token", state.get("token"));
  state.set({ token: null });
  return true;
}

const failure = (message, more) => Object.assign(new Error(message), more);

function setLost(message) {
  Object.assign(document.getElementById("lost"), { textContent: message, hidden: !message });
}

export async function ask(path, body = {}, { lane = "", clicked = false } = {}) {
  const turn = new AbortController();
  newest.set(lane, turn);
  const headers = { Authorization: `Bearer ${localStorage.getItem("subfloor.token")}` };
  if (lane) headers["X-Subfloor-Lane"] = `${page} ${lane}`;
  if (clicked) headers["X-Subfloor-Click"] = "1";
  let response, reply;
  try {
    response = await fetch(path, { method: "POST", headers, body: JSON.stringify(body), signal: turn.signal });
    reply = await response.json().catch(() => ({ error: `The server answered with status ${response.status}.` }));
  } catch {
    reply = { error: "The server does not answer. Start `subfloor serve` again, and open the link that it prints." };
  }
  if (turn.signal.aborted) throw failure("Stopped.", { isStale: true });
  setLost(!response || response.status === 401 ? reply.error.replaceAll("`", "") : "");
  if (reply.stale || (lane && newest.get(lane) !== turn)) throw failure("Stale.", { isStale: true });
  if (!response?.ok) throw failure(inPageWords(reply.error), { needsClick: !!reply.needs_click });
  return reply;
}

/** How far the request in a lane is, if its job is a long one. */
export const progressOf = (lane) => ask("/api/progress", { lane: `${page} ${lane}` });

export const stop = (lane) => newest.get(lane)?.abort();

export async function run(path, body, event, { lane = "" } = {}) {
  if (!event?.isTrusted) throw failure("This runs code, so it waits for a click.", { needsClick: true });
  return ask(path, body, { lane, clicked: true });
}
