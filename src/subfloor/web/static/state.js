// The page's state, which is the part of the URL after `#`. Values are strings.
//
// Edit and Compare share `lang`, `src`, `file`, `cc`, `target`, `flags`, `fn` and `expect`. Every other key starts
// with its view's name, as in `library.sort`.

let values = new URLSearchParams(location.hash.slice(1));
let timer;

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
