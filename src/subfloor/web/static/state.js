// The page's state, which is the part of the URL after `#`. Values are strings.
//
// Edit and Compare share `lang`, `src`, `file`, `cc`, `target`, `flags`, `fn` and `expect`. Every other key starts
// with its view's name, as in `library.sort`.

// A reload asks for the URL as it was before any change that still waits, so the state is handed over in the tab.
const isReload = performance.getEntriesByType("navigation")[0]?.type === "reload";
const handedOver = isReload ? sessionStorage.getItem("subfloor.state") : null;
sessionStorage.removeItem("subfloor.state");

let values = new URLSearchParams(handedOver ?? location.hash.slice(1));
let timer;
if (handedOver != null) write();

function write() {
  clearTimeout(timer);
  history.replaceState(null, "", `#${values}`);
}

export const state = {
  get: (key, otherwise = "") => values.get(key) ?? otherwise,

  /** null removes a key. */
  set(changes) {
    for (const [key, value] of Object.entries(changes)) {
      if (value == null) values.delete(key);
      else values.set(key, value);
    }
    // Browsers refuse more than a few changes of the URL a second, so those that follow one wait.
    if (timer == null) write();
    clearTimeout(timer);
    timer = setTimeout(() => ((timer = null), write()), 200);
  },

  /** Told when the URL is changed from outside: a pasted link, or Back. */
  onNavigate: (listener) => addEventListener("hashchange", listener),
};

addEventListener("hashchange", (event) => (values = new URLSearchParams(new URL(event.newURL).hash.slice(1))));
addEventListener("beforeunload", () => timer != null && write());
addEventListener("pagehide", () => sessionStorage.setItem("subfloor.state", values));
