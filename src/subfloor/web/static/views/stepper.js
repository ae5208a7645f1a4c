// Moving through a trace, beside an editor that holds its source. Step and Learn each have one.

import { fill, h, mark, number, told } from "../dom.js";
import { instruction } from "../listing.js";
import { callText, machineAt, meaning } from "./machine.js";

const PAGE = 10;

function effects(trace, step) {
  const registers = Object.entries(step.changed)
    .filter(([name]) => name in trace.initial && !/flags|cpsr|nzcv|pstate/.test(name))
    .map(([name, value]) => `${name} = ${meaning(trace, value)}`);
  if (step.syscall) return callText(step.syscall);
  const said = [
    ...(step.library ? registers.slice(0, 1) : registers),
    ...Object.entries(step.lanes).map(([name, { values }]) => `${name} = [${values.join(", ")}]`),
    ...step.memory.map(({ place, value }) => `[${place}] = ${value}`),
    ...(step.taken == null ? [] : [step.taken ? "jumped" : "did not jump"]),
  ];
  const flags = Object.entries(step.flags).map(([name, isSet]) => `${name} = ${Number(isSet)}`);
  return (said.length ? said : flags).join(", ");
}

/** Put a compiler's complaints about the file `name` on their lines. False if there are none. */
export function showErrors(editor, message, name) {
  const errors = [...message.matchAll(/^(.*?)[:(](\d+)\)?(?::\d+)?: (?:fatal )?error:? (.*)/gim)]
    .filter(([, file]) => file.split("/").at(-1).startsWith(name))
    .map(([, , line, label]) => ({ line: Number(line), tone: "bad", label }));
  editor.setNotes(errors);
  editor.setErrors(errors);
  return errors.length > 0;
}

export class Stepper {
  #traced = null;
  #types = new Map();
  at = 0;

  /** It takes the keys while `parent` is in sight and nothing else wants them. */
  constructor(parent, editor, { onMove, extra } = {}) {
    Object.assign(this, { editor, onMove });
    const button = (label, keys, text, where) =>
      h("button", { "aria-label": label, title: `${label} (${keys})`, onclick: () => this.moveTo(where()) }, text);
    this.slider = h("input.spacer", { type: "range", min: 0, "aria-label": "Position", oninput: () => this.moveTo(+this.slider.value) });
    this.count = h("span.count", { role: "status" });
    const buttons = [
      button("To the start", "Home", "⇤", () => 0),
      button("Step back", "←", "← Back", () => this.at - 1),
      button("Step forward", "→", "Step →", () => this.at + 1),
      button("To the end", "End", "⇥", () => Infinity),
    ];
    buttons[2].classList.add("primary");
    this.forward = buttons[2];
    this.moment = h("div.moment");
    this.machine = h("div.scroll.machine");
    const transport = h("div.toolbar.transport", buttons, this.slider, this.count, extra);
    this.element = parent.appendChild(h("div.down.stepper", { hidden: true }, transport, this.moment, this.machine));
    addEventListener("keydown", (event) => this.#onKey(event));
  }

  #onKey(event) {
    const isTaken = event.target.closest?.("input, textarea, select, dialog, [role=tab], [role=separator]");
    if (!this.element.offsetParent || isTaken || event.altKey || event.ctrlKey || event.metaKey) return;
    const by = { ArrowRight: 1, ArrowLeft: -1, PageDown: PAGE, PageUp: -PAGE, End: Infinity, Home: -Infinity }[event.key];
    if (by) event.preventDefault(), this.moveTo(this.at + by);
  }

  /** The answer of /api/trace, or null. Lines after `ownLines` are supplied; `pitfall` says why those would crash. */
  show(traced, at = 0, { ownLines = Infinity, pitfall = "" } = {}) {
    this.#traced = traced;
    Object.assign(this, { ownLines, pitfall });
    this.editor.setErrors([]);
    this.element.hidden = !traced;
    if (!traced) return this.editor.highlight(null), this.editor.setNotes([]);
    this.slider.max = traced.trace.steps.length + traced.trace.truncated; // One more, for how it ended.
    this.moveTo(at);
  }

  #retype(key, type) {
    if (type) this.#types.set(key, type);
    else this.#types.delete(key);
    this.moveTo(this.at);
    this.forward.focus();
  }

  #lineOf(place) {
    return place?.file === this.#traced.file && place.line <= this.ownLines ? place.line : null;
  }

  #said(label, place, effect) {
    const where = this.#lineOf(place) ? `line ${place.line}` : place.file === this.#traced.file ? "supplied" : "elsewhere";
    return h("div", h("span.when", label), h("span.where", where), instruction(place.instruction), h("span.effect.clip", { title: effect }, effect));
  }

  moveTo(wanted) {
    const { trace } = this.#traced;
    const { steps, ending } = trace;
    const at = (this.at = Math.max(0, Math.min(this.slider.max, Math.trunc(wanted) || 0)));
    const [last, next] = [steps[at - 1], steps[at]];
    const isBad = !["exit", "end"].includes(ending.kind);
    const isOver = at === Number(this.slider.max);
    const warnings = trace.builds.flatMap((build) => build.warnings);
    const tone = isBad ? "bad" : trace.exit_code || warnings.length ? "warning" : "good";
    const warned = warnings.map((said) => h("p", `Warning, line ${said.line}: ${said.message}`));
    const effect = last ? effects(trace, last) : "";
    const title = ending.kind === "crash" && h("b", `Crashed with ${ending.signal}. `);
    const isSupplied = ending.kind === "crash" && ending.place?.line > this.ownLines;
    const cause = ending.signal === "SIGILL" ? "It ran past its last line. A function has to end with `ret`." : this.pitfall;
    const message = told((isSupplied && cause) || ending.message);
    const cut = `Only the first ${number(steps.length)} steps were recorded, and then it ran on.`;
    const lead = at > steps.length ? `${cut} This is how it ended.` : "Nothing has run yet. Press → to step.";
    this.slider.value = at;
    this.count.textContent = at > steps.length ? "the end" : `${number(at)} of ${number(steps.length)}`;
    fill(
      this.moment,
      last ? this.#said("Ran", last, effect) : h("div.faint", lead),
      !next && !isOver && h("div.faint", `${cut} Press → to see how it ended.`),
      next && this.#said("Next", next, ""),
      isOver && h(`div.ending.${tone}`, { role: "alert" }, mark(tone), h("div", title, message, warned, trace.notes.map((note) => h("p", told(note))))),
    );
    fill(this.machine, machineAt(trace, at, this.#types, (key, type) => this.#retype(key, type)));
    const blamed = isOver && isBad ? this.#lineOf(isSupplied ? steps.findLast((step) => this.#lineOf(step)) : ending.place) : null;
    const notes = [
      ...warnings.map((said) => ({ line: this.#lineOf(said), tone: "warning", label: said.message })),
      { line: this.#lineOf(last), tone: "note", label: effect },
      { line: blamed, tone: "bad", label: ending.signal ?? "stopped here", detail: message },
    ];
    this.editor.setNotes(notes.filter(({ line, label }) => line && label));
    this.editor.highlight(this.#lineOf(next) ?? blamed, true);
    this.onMove?.(at);
  }
}
