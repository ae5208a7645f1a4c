// Building elements. Strings always become text nodes: nothing on this page is ever parsed as HTML.
//
//   h("button.primary", { onclick: run, title: "Run it" }, "Run")

import { inPageWords } from "./words.js";

export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  if (classes.length) element.className = classes.filter(Boolean).join(" ");
  if (children[0]?.constructor === Object) {
    for (const [name, value] of Object.entries(children.shift())) {
      if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
      else if (value === true) element.setAttribute(name, "");
      else if (value !== false && value != null) element.setAttribute(name, value);
    }
  }
  return fill(element, children);
}

/** Replace an element's children. Lists are flattened, and false and null are left out. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

export const field = (label, control) => h("label.field", h("span", label), control);

export const textBox = (label, more = {}) =>
  h("input", { type: "text", spellcheck: "false", autocomplete: "off", "aria-label": label, ...more });

/** `options` are values or [value, text] pairs. A value that is not among them is added, so a link shows as it is. */
export function setOptions(select, options, value) {
  const pairs = options.map((option) => (Array.isArray(option) ? option : [option, option]));
  if (!pairs.some(([known]) => known === value)) pairs.push([value, value]);
  fill(
    select,
    pairs.map(([known, text]) => h("option", { value: known }, text)),
  ).value = value;
  return select;
}

export const number = (value) => value.toLocaleString("en", { maximumFractionDigits: 3 });
export const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const shown = (fact) => (fact == null ? "?" : fact === true ? "yes" : fact === false ? "no" : number(fact));
export const marks = { good: "✓", bad: "✕", warning: "!", unknown: "?", note: "•" };
export const mark = (tone) => h(`span.mark.${tone}`, { role: "img", "aria-label": tone }, marks[tone]);

/** A sentence, with flags and what is in `backticks` set as code. */
export const prose = (text) =>
  text
    .split(/(`[^`]+`|(?<= )--?[a-zA-Z][\w=-]*\w)/)
    .map((part, n) => (n % 2 ? h("code", part.replaceAll("`", "")) : part));

/** As `prose`, for what the server said. */
export const told = (message) => prose(inPageWords(message));

export const percent = (share, digits = 0) => `${(100 * share).toFixed(digits)}%`;

export function meter(share) {
  const bar = h("i");
  bar.style.width = percent(share, 1);
  return h("span.meter", bar);
}

export function debounced(action, milliseconds) {
  let timer;
  return (...given) => {
    clearTimeout(timer);
    timer = setTimeout(action, milliseconds, ...given);
  };
}

export function addStyles(href) {
  const link = h("link", { rel: "stylesheet", href });
  document.head.append(link);
  return new Promise((resolve) => (link.onload = link.onerror = resolve));
}

const tip = h("div.tip", { role: "tooltip", hidden: true });
document.body.append(tip);

export function showTip(beside, ...content) {
  fill(tip, content).hidden = false;
  const box = beside.getBoundingClientRect();
  const below = box.bottom + 6;
  tip.style.left = `${Math.max(8, Math.min(box.left, innerWidth - tip.offsetWidth - 12))}px`;
  tip.style.top = `${below + tip.offsetHeight < innerHeight ? below : box.top - tip.offsetHeight - 6}px`;
}

/** To the right of an element where there is room, so that the rows below it can still be read. */
export function showTipAside(beside, ...content) {
  showTip(beside, content);
  const box = beside.getBoundingClientRect();
  if (box.right + tip.offsetWidth + 40 > innerWidth) return;
  tip.style.left = `${box.right + 24}px`;
}

export function hideTip() {
  tip.hidden = true;
}

/** A handle that resizes the element before it, by pointer or by arrow keys. */
export function splitter(isAcross = true) {
  const resize = (size) => (handle.previousElementSibling.style.flex = `0 1 ${Math.max(120, size)}px`);
  const box = () => handle.previousElementSibling.getBoundingClientRect();
  const handle = h(`div.splitter.${isAcross ? "across" : "down"}`, {
    role: "separator",
    tabindex: 0,
    "aria-label": "Resize",
    "aria-orientation": isAcross ? "vertical" : "horizontal",
    onpointerdown: (event) => handle.setPointerCapture(event.pointerId),
    onpointermove: (event) =>
      handle.hasPointerCapture(event.pointerId) && resize(isAcross ? event.x - box().left : event.y - box().top),
    onkeydown: (event) => {
      const step = { ArrowLeft: -40, ArrowUp: -40, ArrowRight: 40, ArrowDown: 40 }[event.key];
      if (step) resize((isAcross ? box().width : box().height) + step);
    },
  });
  return handle;
}
