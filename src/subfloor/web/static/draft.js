// The source that Edit and Compare share, the controls that say how to build it, and who has agreed to that.

import { ask } from "./api.js";
import { agree, isAgreed, isTyped, noteTyped } from "./consent.js";
import { field, fill, h, setOptions, textBox } from "./dom.js";
import { LANGUAGES } from "./examples.js";
import { follower, isOutdated } from "./follow.js";
import { state } from "./state.js";

const FOLLOW_MILLISECONDS = 300;

export class Draft {
  saved = null; // The file, as it was last read.
  unread = null; // Why it could not be read the last time.
  followed = null; // The files of the last build, which its view sets.

  /** `onSave` is told when the file changes, or what it includes, between `follower.start` and `follower.stop`. */
  constructor(choices, onSave) {
    this.choices = choices;
    const look = async () => ((await this.#read()) || (await this.#hasNewIncludes())) && onSave();
    this.follower = follower(look, FOLLOW_MILLISECONDS);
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

  /** What became of the file, and of the edits to it. */
  get standing() {
    if (!this.path) return "";
    if (this.unread) return "cannot be read";
    if (this.edited == null) return "follows your saves";
    const isBehind = state.get("base", this.saved?.stamp) !== this.saved?.stamp;
    return `edited here; the file ${isBehind ? "has been saved since" : "is untouched"}`;
  }

  get flags() {
    return state.get("flags", this.path ? "" : (LANGUAGES[this.language]?.flags ?? ""));
  }

  get settings() {
    return { cc: state.get("cc"), target: state.get("target"), flags: this.flags };
  }

  get launch() {
    return { block: state.get("block"), dynamic_shared: state.get("dynamic_shared") };
  }

  get #identity() {
    return JSON.stringify([this.path, this.language, this.edited, this.flags, state.get("compare.flags"), state.get("compare.file")]);
  }

  get isClicked() {
    return isAgreed(this.#identity);
  }

  /** A person's own change, so what they agreed to before still stands. */
  change(changes) {
    const wasClicked = this.isClicked;
    state.set(changes);
    if (wasClicked && !changes["compare.file"]) agree(this.#identity);
  }

  /** Choosing a language agrees to its example, which is the page's own text, though not to a draft that a link left. */
  agreeToExample() {
    const others = ["src", "flags", "compare.flags", "compare.file"];
    if (!this.path && others.every((key) => state.get(key, null) == null)) agree(this.#identity);
  }

  /** Flags that a person agreed to count as typed. */
  addFlags(words) {
    noteTyped(words.join(" "));
    if (words.length) this.change({ flags: [this.flags, ...words].join(" ").trim() });
  }

  /** null goes back to the saved file. */
  edit(text) {
    const isSaved = text == null || (this.path && text === this.saved?.text.replace(/\r\n?/g, "\n"));
    this.change(isSaved ? { src: null, base: null } : { src: text, base: state.get("base", this.saved?.stamp ?? null) });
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
      is_typed: isTyped(flags),
      ...this.launch,
    };
  }

  /** Show a refusal in a banner, with a button where a click would lift it. */
  explain(banner, error, again) {
    const onclick = (event) => event.isTrusted && (agree(this.#identity), again());
    banner.className = `banner ${error.needsClick ? "warning" : "bad"}`;
    const button = error.needsClick && h("button.primary", { onclick }, "Compile it");
    fill(banner, h("span", error.message), button).hidden = false;
  }

  /** Take up what the state names, and follow it. */
  async open() {
    state.settle("edit", { file: this.path || null, lang: this.path ? null : this.language });
    this.followed = null;
    this.follower.start();
    await this.#read();
  }

  /** True if the file is not what it was. What was typed here stays either way. */
  async #read() {
    const { path, unread } = this;
    if (this.saved?.path !== path) this.saved = null;
    const file = path && (await ask("/api/file", { path, seen: this.saved?.stamp ?? "" }).catch((error) => error));
    if (path !== this.path) return false;
    this.unread = file instanceof Error ? file : null;
    if (file.text != null) this.saved = { ...file, path };
    return file.text != null || unread?.message !== this.unread?.message;
  }

  async #hasNewIncludes() {
    const { followed } = this;
    if (!(await isOutdated(followed)) || followed !== this.followed) return false;
    this.followed = null;
    return true;
  }
}

export function syntaxControl(onChange) {
  const select = h("select", { "aria-label": "Syntax", onchange: () => onChange({ syntax: select.value }) });
  const show = () => setOptions(select, [["intel", "Intel"], ["att", "AT&T"]], chosenSyntax());
  return { select, show };
}

export const chosenSyntax = () => (state.get("syntax") === "att" ? "att" : "intel");

/** Under the names of their instruction sets. */
export function setTargets(select, { families }, targets, value) {
  setOptions(select, [["", "default"], ...targets], value);
  const known = [...select.options].filter((option) => Object.hasOwn(families, option.value));
  const familyOf = ({ value: name }) => families[name];
  for (const [label, options] of Map.groupBy(known, familyOf)) select.append(h("optgroup", { label }, options));
  select.value = value;
}

/** Compiler, target and flags. `onChange` is given the one that changed. */
export function buildControls(choices, onChange, side = "") {
  const label = (name) => (side ? `${side} ${name.toLowerCase()}` : name);
  const cc = h("select", { "aria-label": label("Compiler"), onchange: () => onChange({ cc: cc.value }) });
  const target = h("select", { "aria-label": label("Target"), onchange: () => onChange({ target: target.value }) });
  const flags = textBox(label("Flags"), {
    placeholder: "none",
    oninput: () => (noteTyped(flags.value), onChange({ flags: flags.value })),
  });
  const wide = field("Flags", flags);
  wide.classList.add("wide");
  return {
    fields: [field("Compiler", cc), field("Target", target), wide],
    show(language, settings) {
      const known = choices.languages.find(({ name }) => name === language);
      setOptions(cc, [["", "default"], ...(known?.compilers ?? [])], settings.cc);
      setTargets(target, choices, known?.targets ?? [], settings.target);
      flags.value = settings.flags;
      for (const select of [cc, target]) select.parentElement.hidden = select.length < 2;
    },
  };
}
