// The editor, which is Ace. Lines count from 1. Nothing else on the page knows which editor it is.
//
//   const editor = new Editor(parent, { label, onChange(text), onCursor(line), onHover(line), onSubmit(event) });
//   editor.open(name, text, "nasm"); editor.setText(text); editor.text
//   editor.setNotes([{ line, tone: "good" | "bad" | "warning" | "unknown" | "note", label, detail }]);
//   editor.highlight(line, reveal); editor.goTo(line, column);

import { fill, h, hideTip, mark, showTip } from "./dom.js";

const MODES = { rust: "rust", triton: "python", numba: "python", cython: "python", fortran: "fortran", go: "golang", nasm: "assembly_x86" };
const TONES = ["bad", "warning", "unknown", "good", "note"];
const { Range } = ace.require("ace/range");
ace.config.set("basePath", "/editor");
ace.define("ace/theme/subfloor", ["require", "exports"], (_, theme) => {
  Object.assign(theme, { cssClass: "ace-subfloor", cssText: "/* See code.css. */" });
});

// Ace takes Tab for indenting, which would trap the keyboard.
function letTabLeaveAfterEscape(host) {
  let previous = null;
  const onKey = (event) => {
    if (event.key === "Tab" && previous === "Escape") event.stopPropagation();
    if (event.key !== "Shift") previous = event.key;
  };
  host.addEventListener("keydown", onKey, { capture: true });
}

export class Editor {
  #ace;
  #sessions = new Map();
  #markers = {};
  #notes = [];
  #layer = h("div.notes");
  #isQuiet = false;

  constructor(parent, { label = "Source", onChange, onCursor, onHover, onSubmit } = {}) {
    const host = h("div.editor-text");
    this.element = h("div.editor", host, this.#layer);
    parent.append(this.element);
    const editor = (this.#ace = ace.edit(host, {
      theme: "ace/theme/subfloor",
      showPrintMargin: false,
      showFoldWidgets: false,
      highlightActiveLine: false,
    }));
    editor.textInput.getElement().setAttribute("aria-label", label);
    editor.renderer.setScrollMargin(8, 8);
    editor.renderer.setPadding(8);
    editor.renderer.on("afterRender", () => this.#placeNotes());
    editor.on("change", () => this.#isQuiet || queueMicrotask(() => onChange?.(this.text)));
    editor.on("changeSelection", () => this.#isQuiet || onCursor?.(editor.getCursorPosition().row + 1));
    editor.on("mousemove", (event) => onHover?.(event.getDocumentPosition().row + 1));
    host.addEventListener("mouseleave", () => onHover?.(null));
    host.addEventListener("keydown", (event) => {
      if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) onSubmit?.(event);
    });
    letTabLeaveAfterEscape(host);
    new ResizeObserver(() => editor.resize()).observe(this.element);
  }

  get text() {
    return this.#ace.getValue();
  }

  /** Each name has its own undo, cursor and scroll. */
  open(name, text, language) {
    if (!this.#sessions.has(name)) {
      const made = ace.createEditSession(text.replace(/\r\n?/g, "\n"));
      made.setOptions({ useWorker: false, newLineMode: "unix" });
      this.#sessions.set(name, made);
    }
    const session = this.#sessions.get(name);
    if (session !== this.#ace.session) {
      for (const group of Object.keys(this.#markers)) this.#mark(group, []);
      this.setNotes([]);
      this.#isQuiet = true;
      this.#ace.setSession(session);
      this.#isQuiet = false;
    }
    session.setMode(`ace/mode/${language.startsWith("assembler") ? MODES.nasm : (MODES[language] ?? "c_cpp")}`);
    this.setText(text);
  }

  /** Undo brings back what was replaced. The cursor and the scroll stay where they are, and `onChange` is not told. */
  setText(text) {
    if (text.replace(/\r\n?/g, "\n") === this.text) return;
    const cursor = this.#ace.getCursorPosition();
    const top = this.#ace.session.getScrollTop();
    this.#isQuiet = true;
    this.#ace.session.doc.setValue(text);
    this.#ace.moveCursorToPosition(cursor);
    this.#ace.clearSelection();
    this.#ace.session.setScrollTop(top);
    this.#isQuiet = false;
  }

  focus() {
    this.#ace.focus();
  }

  goTo(line, column = 1) {
    this.#ace.gotoLine(line, column - 1, false);
    this.focus();
  }

  #mark(group, marks) {
    const session = this.#ace.session;
    for (const id of this.#markers[group] ?? []) session.removeMarker(id);
    this.#markers[group] = marks.map(([range, style, kind]) => session.addMarker(range, style, kind));
  }

  /** null clears it. */
  highlight(line, reveal = false) {
    this.#mark("lit", line ? [[new Range(line - 1, 0, line - 1, 1), "line-lit", "fullLine"]] : []);
    if (line && reveal && !this.#ace.isRowFullyVisible(line - 1)) this.#ace.scrollToLine(line - 1, true, false);
  }

  /** A Map from a line to the number of its colour, as a listing gives it. */
  setBands(bands) {
    const band = ([line, colour]) => [new Range(line - 1, 0, line - 1, 1), `line-band band-${colour}`, "fullLine"];
    this.#mark("bands", [...bands].map(band));
  }

  /** Each is { line, column }; without a column the whole line is underlined. */
  setErrors(errors) {
    const underline = ({ line, column }) => {
      const text = this.#ace.session.getLine(line - 1);
      const from = Math.max(0, column ? Math.min(column - 1, text.length - 1) : text.search(/\S/));
      const to = column ? from + (text.slice(from).match(/^\w+/)?.[0].length ?? 1) : text.length;
      return [new Range(line - 1, from, line - 1, to), "line-error", "text"];
    };
    this.#mark("errors", errors.map(underline));
  }

  /** Notes stand at the end of their line, the gravest first, and move with it as the text is edited. */
  setNotes(notes) {
    for (const { anchor } of this.#notes) anchor.detach();
    const byLine = new Map();
    for (const note of notes.toSorted((a, b) => TONES.indexOf(a.tone) - TONES.indexOf(b.tone))) {
      byLine.set(note.line, [...(byLine.get(note.line) ?? []), note]);
    }
    this.#notes = [...byLine].map(([line, own]) => {
      const details = () => own.map((note) => h("div.tip-row", mark(note.tone), h("div", note.detail ?? note.label)));
      const chip = h(
        `span.chip.${own[0].tone}`,
        { "data-line": line, onmouseenter: () => showTip(chip, details()), onmouseleave: hideTip },
        mark(own[0].tone),
        h("span", own[0].label),
        own.length > 1 && h("b", `+${own.length - 1}`),
      );
      return { chip, anchor: this.#ace.session.doc.createAnchor(line - 1, 0) };
    });
    fill(
      this.#layer,
      this.#notes.map(({ chip }) => chip),
    );
    this.#placeNotes();
  }

  #placeNotes() {
    const box = this.element.getBoundingClientRect();
    for (const { chip, anchor } of this.#notes) {
      const { row } = anchor.getPosition();
      const end = this.#ace.renderer.textToScreenCoordinates(row, this.#ace.session.getLine(row).length);
      chip.style.top = `${end.pageY - box.top + 1}px`;
      const room = Math.min(300, box.right - end.pageX - 30);
      chip.style.maxWidth = `${Math.max(22, room)}px`;
      chip.classList.toggle("is-small", room < 70);
      chip.classList.toggle("is-narrow", room < 130);
    }
  }
}
