// A library's functions as a table: which match, in what order, and the facts that have come so far.

import { ask } from "./api.js";

const BATCH = 4000;
export const BUILT_IN = ["name", "library", "target", "bytes"];

const LONG_NAME = 48;

/** Instances of one template differ in a few words, far to the right. Those words stand for them. */
function shortened(names) {
  const short = new Map();
  const long = [...new Set(names)].filter((name) => name.length > LONG_NAME && name.includes("<"));
  const parts = long.map((name) => ({ name, head: name.split("<")[0], words: name.match(/[^<>(),\s]+/g) }));
  for (const family of Map.groupBy(parts, ({ head, words }) => `${head} ${words.length}`).values()) {
    const telling = [...family[0].words.keys()].filter((n) => family.some(({ words }) => words[n] !== family[0].words[n]));
    const last = (word) => word.split("::").at(-1);
    const isPlain = telling.map((n) => family.some(({ words }) => last(words[n]) !== last(family[0].words[n])));
    for (const { name, head, words } of telling.length ? family : []) {
      const own = (n, at) => (isPlain[at] ? last(words[n]) : words[n]);
      short.set(name, `${last(head)}<…${telling.map(own).join(", ")}…>`);
    }
  }
  return short;
}

export class Table {
  matching = []; // The numbers of the functions that the search finds.
  order = []; // Those of them that pass the filter, as sorted.
  #short;
  #values = new Map();
  #searched;

  constructor(path, catalogue) {
    Object.assign(this, catalogue, { path, all: catalogue.names.map((_, number) => number) });
    // What says which Python a module is for, or which copy of a library a wheel has, is the same in every row.
    this.files = this.files.map((name) => name.replace(/\.(abi3|cpython-[\w-]+)(?=\.)|-[\da-f]{8}(?=[.-])/g, ""));
    this.longestFile = this.files.reduce((most, name) => Math.max(most, name.length), 7);
  }

  targetOf(number) {
    return this.targets[this.units[number]];
  }

  shortName(number) {
    this.#short ??= shortened(this.names);
    return (this.#short.get(this.names[number]) ?? this.names[number]).replace(/^void /, "");
  }

  originOf(number) {
    return this.origins[this.units[number]];
  }

  #namesakes(symbol, unit) {
    return this.all.filter((n) => (this.symbols[n] || this.names[n]) === symbol && (!unit || this.#unitOf(n) === unit));
  }

  #unitOf(number) {
    return `${this.originOf(number)} ${this.targetOf(number)}`;
  }

  /** What finds a function again in a later build, where its number is another's. */
  addressOf(number) {
    const fn = this.symbols[number] || this.names[number];
    const unit = this.origins.length > 1 ? this.#unitOf(number) : null;
    return { fn, unit, nth: this.#namesakes(fn, unit).indexOf(number) || null };
  }

  numberAt({ fn, unit, nth }) {
    const isPlace = /^\d+$/.test(fn) && fn < this.all.length; // A link may give a function by its place in the file.
    return (fn ? this.#namesakes(fn, unit)[Number(nth)] : null) ?? (isPlace ? Number(fn) : -1);
  }

  /** undefined until it has come, and null if it is unknown. */
  value(column, number) {
    if (column === "name") return this.names[number];
    if (column === "library") return this.files[this.units[number]];
    if (column === "target") return this.targetOf(number);
    return column === "bytes" ? this.sizes[number] : this.#values.get(column)?.[number];
  }

  /** Every word must be in the name or the symbol. `*` stands for anything. */
  narrow(search, target) {
    const pieces = search
      .toLowerCase()
      .split(/\s+/)
      .filter(Boolean)
      .map((word) => word.split("*"));
    if (pieces.length) this.#searched ??= this.names.map((name, n) => `${name} ${this.symbols[n]}`.toLowerCase());
    const has = (text, word) =>
      word.reduce((at, piece) => {
        const found = at < 0 ? -1 : text.indexOf(piece, at);
        return found < 0 ? -1 : found + piece.length;
      }, 0) >= 0;
    this.matching = this.all.filter(
      (n) => (!target || this.targetOf(n) === target) && pieces.every((word) => has(this.#searched[n], word)),
    );
  }

  /** A function of which `filter` is unknown stays. What is unknown, and then what has yet to come, sorts last. */
  arrange(filter, column, isRising) {
    this.order = this.matching.filter((number) => !filter || this.value(filter, number) || this.value(filter, number) === null);
    const keys = this.all.map((number) => this.value(column, number));
    const rank = (key) => (key === undefined ? 2 : key === null ? 1 : 0);
    const sign = isRising ? 1 : -1;
    this.order.sort((a, b) => {
      const x = keys[a];
      const y = keys[b];
      return rank(x) - rank(y) || (x < y ? -sign : x > y ? sign : a - b);
    });
  }

  missing(column, numbers) {
    return BUILT_IN.includes(column) ? [] : numbers.filter((number) => this.value(column, number) === undefined);
  }

  /** The server answers for as many as it can in a moment. */
  async fetch(column, wanted, launch) {
    const known = this.#values;
    const numbers = wanted.slice(0, BATCH);
    const { values } = await ask("/api/library/values", { path: this.path, stamp: this.stamp, numbers, fact: column, ...launch });
    if (!known.has(column)) known.set(column, Array(this.all.length));
    values.forEach((value, index) => (known.get(column)[numbers[index]] = value));
  }

  /** Facts are of one launch. */
  forget() {
    this.#values = new Map();
  }
}
