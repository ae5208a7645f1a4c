// The page's state, which is the part of the URL after `#`. Values are strings.
//
// Edit and Compare share `lang`, `src`, `file`, `cc`, `target`, `flags`, `fn` and `expect`. Every other key starts
// with its view's name, as in `library.sort`.
//
// The URL holds the drafts that are open. The others wait on a shelf in the tab, each under its file or language.

const DRAFTS = {
  edit: {
    names: ["file", "lang"],
    keys: "src base cc target flags block dynamic_shared fn expect project compare.cc compare.target compare.flags compare.file".split(" "),
  },
  step: { names: ["step.file", "step.lang"], keys: ["step.src", "step.flags", "step.stdin", "step.at"] },
};
DRAFTS.compare = DRAFTS.edit;

// A reload asks for the URL as it was before any change that still waits, so the state is handed over in the tab.
const isReload = performance.getEntriesByType("navigation")[0]?.type === "reload";
const handedOver = isReload ? sessionStorage.getItem("subfloor.state") : null;
sessionStorage.removeItem("subfloor.state");

const shelf = new Map(JSON.parse(sessionStorage.getItem("subfloor.drafts") ?? "[]"));
const listeners = [];
let values = new URLSearchParams(handedOver ?? location.hash.slice(1));
let journey = history.state?.journey ?? Math.random(); // The same for all screens that were reached from one link.
let timer;
write();

function write() {
  clearTimeout(timer);
  timer = null;
  history.replaceState({ journey }, "", `#${values}`);
}

function apply(changes) {
  for (const [key, value] of Object.entries(changes)) {
    if (value == null) values.delete(key);
    else values.set(key, value);
  }
}

const pick = (from, keys) => Object.fromEntries(keys.map((key) => [key, from.get(key)]));
const placeOf = ({ names }) => JSON.stringify(pick(values, values.has(names[0]) ? names.slice(0, 1) : names));
const isBlank = ({ keys }) => !keys.some((key) => values.has(key));

function shelve(draft) {
  if (!isBlank(draft)) shelf.set(placeOf(draft), pick(values, draft.keys));
  for (const key of draft.keys) values.delete(key);
}

function unshelve(draft) {
  if (!isBlank(draft)) return;
  apply(shelf.get(placeOf(draft)) ?? {});
  shelf.delete(placeOf(draft));
}

function turnTo(changes) {
  const left = Object.values(DRAFTS).filter(({ names }) => names.some((name) => name in changes));
  left.forEach(shelve);
  apply(changes);
  left.forEach(unshelve);
}

/** Back and Forward change what is in sight, and never what was typed. */
function returnTo(entry) {
  const view = entry.get("view");
  const draft = DRAFTS[view ?? "edit"];
  const own = [...entry.keys(), ...values.keys()].filter((key) => key.startsWith(`${view}.`));
  const named = draft?.names.some((name) => entry.has(name)) ? draft.names : [];
  turnTo(pick(entry, ["view", ...(draft ? named : own)]));
}

export const state = {
  get: (key, otherwise = "") => values.get(key) ?? otherwise,

  /** null removes a key. */
  set(changes) {
    apply(changes);
    // Browsers refuse more than a few changes of the URL a second, so those that follow one wait.
    if (timer == null) write();
    clearTimeout(timer);
    timer = setTimeout(write, 200);
  },

  /** Go to another screen, from which Back returns. With another file or language comes the draft of that. */
  visit(changes) {
    if (Object.entries(changes).every(([key, value]) => values.get(key) === value)) return;
    write();
    turnTo(changes);
    history.pushState({ journey }, "", `#${values}`);
  },

  /** Spell out the file or language that a view has open, since a link may leave it to a default. */
  settle(view, names) {
    apply(names);
    unshelve(DRAFTS[view]);
    this.set({});
  },

  /** Told when the URL is changed from outside: a pasted link, or Back. */
  onNavigate: (listener) => listeners.push(listener),
};

addEventListener("popstate", (event) => {
  const entry = new URLSearchParams(location.hash.slice(1));
  if (event.state?.journey === journey) returnTo(entry);
  else {
    Object.values(DRAFTS).forEach(shelve);
    [values, journey] = [entry, event.state?.journey ?? Math.random()];
  }
  write();
  for (const listener of listeners) listener();
});
addEventListener("beforeunload", () => timer != null && write());
addEventListener("pagehide", () => {
  sessionStorage.setItem("subfloor.state", values);
  sessionStorage.setItem("subfloor.drafts", JSON.stringify([...shelf]));
});
