// A list of any length, of which only the rows in sight exist. It has a cursor that keys and clicks move.

import { fill, h } from "./dom.js";

const SPARE = 8;
let made = 0;

export class Rows {
  count = 0;
  cursor = -1;
  #id = `rows-${made++}`;
  #first = -1;

  /** `draw(index)` makes a row, `height` pixels high. `header` stays at the top. */
  constructor(parent, { label, height, draw, header, onMove, onEnter }) {
    Object.assign(this, { height, draw, header, onMove });
    this.window = h("div.rows-window");
    this.space = h("div.rows-space", this.window);
    this.element = h("div.rows", { tabindex: 0, role: "grid", "aria-label": label }, header, this.space);
    parent.append(this.element);
    this.element.addEventListener("scroll", () => this.#firstInSight() !== this.#first && this.redraw());
    this.element.addEventListener("click", (event) => {
      const index = this.indexOf(event.target);
      if (index >= 0 && getSelection().isCollapsed) this.moveTo(index);
    });
    this.element.addEventListener("keydown", (event) => {
      if (event.target !== this.element || event.altKey || event.ctrlKey) return;
      const page = Math.floor(this.element.clientHeight / height) - 2;
      const steps = { ArrowDown: 1, ArrowUp: -1, PageDown: page, PageUp: -page, Home: -this.count, End: this.count };
      if (steps[event.key] && this.count) this.moveTo(this.cursor + steps[event.key], true);
      else if (event.key === "Enter" && this.cursor >= 0) onEnter?.(this.cursor);
      else return;
      event.preventDefault();
    });
    new ResizeObserver(() => this.redraw()).observe(this.element);
  }

  #firstInSight() {
    return Math.max(0, Math.floor(this.element.scrollTop / this.height) - SPARE);
  }

  indexOf(element) {
    return Number(element.closest(".rows-window > *")?.dataset.index ?? -1);
  }

  elementAt(index) {
    return this.window.children[index - this.#first];
  }

  setCount(count) {
    this.count = count;
    if (this.cursor >= count) this.cursor = -1;
    this.space.style.height = `${count * this.height}px`;
    this.element.ariaRowCount = count;
    this.redraw();
  }

  redraw() {
    const first = (this.#first = this.#firstInSight());
    const last = Math.min(this.count, first + Math.ceil(this.element.clientHeight / this.height) + 2 * SPARE);
    const rows = [];
    for (let index = first; index < last; index++) {
      const row = this.draw(index);
      Object.assign(row, { id: `${this.#id}-${index}`, role: "row", ariaSelected: index === this.cursor });
      row.dataset.index = index;
      rows.push(row);
    }
    fill(this.window, rows).style.transform = `translateY(${first * this.height}px)`;
  }

  /** Scroll a row into sight: just, or else to near the top. */
  reveal(index, isJust = false) {
    const top = index * this.height;
    const room = this.element.clientHeight - (this.header?.offsetHeight ?? 0);
    const { scrollTop } = this.element;
    if (top >= scrollTop && top + this.height <= scrollTop + room) return;
    this.element.scrollTop = !isJust ? top - room / 4 : top < scrollTop ? top : top + this.height - room;
    this.redraw();
  }

  moveTo(index, isByKey = false) {
    this.cursor = Math.max(0, Math.min(this.count - 1, index));
    this.reveal(this.cursor, true);
    for (const row of this.window.children) row.ariaSelected = Number(row.dataset.index) === this.cursor;
    this.element.setAttribute("aria-activedescendant", `${this.#id}-${this.cursor}`);
    this.onMove?.(this.cursor, isByKey);
  }
}
