// The source that Edit and Compare share, the controls that say how to build it, and who has agreed to that.

import { ask } from "./api.js";
import { field, fill, h, setOptions, textBox } from "./dom.js";
import { LANGUAGES } from "./examples.js";
import { state } from "./state.js";

const FOLLOW_MILLISECONDS = 300;

// What a person did in this tab survives a reload. A link cannot write it.
const recall = (key) => JSON.parse(sessionStorage.getItem(`subfloor.${key}`) ?? "[]");
const remember = (key, value) =>
  sessionStorage.setItem(`subfloor.${key}`, JSON.stringify([...new Set([value, ...recall(key)])].slice(0, 20)));

export const rememberTyped = (flags) => remember("typed", flags);

export class Draft {
  saved = null; // The file, as it was last read.
  #timer;

  constructor(choices) {
    this.choices = choices;
  }

  get path() {
    const isOwn = state.get("src", null) == null && !state.get("lang") && !this.choices.is_named_built;
    return state.get("file", isOwn ? (this.choices.named ?? "") : "");
  }

  get language() {
    return (this.path ? this.saved?.language : state.get("lang")) || "c";
  }

  /** null while it is the saved file, or the example. */
  get edited() {
    return state.get("src", null);
  }

  get text() {
    return this.edited ?? (this.path ? this.saved?.text : LANGUAGES[this.language]?.text) ?? "";
  }

  get flags() {
    return state.get("flags", this.path ? "" : (LANGUAGES[this.language]?.flags ?? ""));
  }

  get settings() {
    return { cc: state.get("cc"), target: state.get("target"), flags: this.flags };
  }

  get #identity() {
    return JSON.stringify([this.path, this.language, this.edited, this.flags, state.get("compare.flags")]);
  }

  get isClicked() {
    return recall("clicked").includes(this.#identity);
  }

  /** A person's own change, so what they agreed to before still stands. */
  change(changes) {
    const wasClicked = this.isClicked;
    state.set({ file: this.path || null, lang: this.path ? null : this.language, ...changes });
    if (wasClicked) remember("clicked", this.#identity);
  }

  request({ cc, target, flags } = this.settings) {
    return {
      path: this.path || null,
      text: this.path ? this.edited : this.text,
      language: this.language,
      cc: cc || null,
      target: target || null,
      flags,
      project: state.get("project") !== "no",
      is_typed: recall("typed").includes(flags),
    };
  }

  /** Show a refusal in a banner, with a button where a click would lift it. */
  explain(banner, error, again) {
    const agree = (event) => event.isTrusted && (remember("clicked", this.#identity), again());
    banner.className = `banner ${error.needsClick ? "warning" : "bad"}`;
    const button = error.needsClick && h("button.primary", { onclick: agree }, "Compile it");
    fill(banner, h("span", error.message), button).hidden = false;
  }

  /** Read the file. True if it is not what it was. */
  async read() {
    const { path } = this;
    if (this.saved?.path !== path) this.saved = null;
    if (!path) return false;
    const file = await ask("/api/file", { path, seen: this.saved?.stamp ?? "" });
    if (file.text == null || path !== this.path) return false;
    // A save in the user's own editor is newer than what was typed here.
    if (this.saved && this.saved.text !== file.text) this.change({ src: null });
    this.saved = { ...file, path };
    return true;
  }

  /** Until `unfollow`. A file may be missing for a moment while it is saved. */
  follow(onSave) {
    this.unfollow();
    const timer = (this.#timer = setTimeout(async () => {
      if (await this.read().catch(() => false)) onSave();
      if (this.#timer === timer) this.follow(onSave);
    }, FOLLOW_MILLISECONDS));
  }

  unfollow() {
    clearTimeout(this.#timer);
    this.#timer = null;
  }
}

/** Compiler, target and flags. `onChange` is given the one that changed. */
export function buildControls(choices, onChange, side = "") {
  const label = (name) => (side ? `${side} ${name.toLowerCase()}` : name);
  const cc = h("select", { "aria-label": label("Compiler"), onchange: () => onChange({ cc: cc.value }) });
  const target = h("select", { "aria-label": label("Target"), onchange: () => onChange({ target: target.value }) });
  const flags = textBox(label("Flags"), {
    placeholder: "none",
    oninput: () => (rememberTyped(flags.value), onChange({ flags: flags.value })),
  });
  const wide = field("Flags", flags);
  wide.classList.add("wide");
  return {
    fields: [field("Compiler", cc), field("Target", target), wide],
    show(language, settings) {
      const known = choices.languages.find(({ name }) => name === language);
      setOptions(cc, [["", "default"], ...(known?.compilers ?? [])], settings.cc);
      setOptions(target, [["", "default"], ...(known?.targets ?? [])], settings.target);
      flags.value = settings.flags;
    },
  };
}
