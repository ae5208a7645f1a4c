// Compare: the source of Edit built two ways, or beside another file, with the changed facts above the aligned listings.

import { ask } from "../api.js";
import { go } from "../app.js";
import { addStyles, debounced, fill, h, mark, plural, shown, textBox, told } from "../dom.js";
import { buildControls, chosenSyntax, Draft, syntaxControl } from "../draft.js";
import { LANGUAGES } from "../examples.js";
import { instruction } from "../listing.js";
import { pickFile } from "../picker.js";
import { Rows } from "../rows.js";
import { state } from "../state.js";
import { inPageWords } from "../words.js";

const TONES = { worse: "bad", better: "good", changed: "note", unknown: "unknown" };
const STATUSES = {
  same: "The same code.",
  renamed: "The same code, under another name.",
  added: "Only in B.",
  removed: "Only in A.",
  unknown: "It could not be compared.",
};
const NO_REPORT = { functions: [], counts: {}, unread: [], left: {}, right: {} };
const SIGNS = { same: "", registers: "≈", changed: "≠", removed: "−", added: "+" };
const OTHER_TARGETS = { cuda: "sm_90", ptx: "sm_90", triton: "sm_90", hip: "gfx1100" };

function rowsOf(owner) {
  const labelled = ({ left, right }) => (left?.label || right?.label ? [{ labels: [left?.label, right?.label] }] : []);
  return [{ owner }, ...owner.listing.flatMap((row) => [...labelled(row), row]), {}];
}

function drawRow({ owner, labels, mark: kind, left, right }) {
  if (owner) {
    const targets = new Set([owner.target, owner.right_target ?? owner.target]);
    return h("div.row.function", h("b", owner.name), h("span", [...targets].join(" → ")));
  }
  const label = (name) => h("div.half", h("span.address"), name && h("span.label", `${name}:`));
  if (labels) return h("div.row", label(labels[0]), h("span.sign"), label(labels[1]));
  if (!kind) return h("div.row");
  const half = (cell, side) =>
    h(
      `div.half.${cell ? side : "absent"}`,
      cell && [h("span.address", String(cell.line ?? "")), instruction(cell.text)],
    );
  return h(`div.row.pair.${kind}`, half(left, "left"), h("span.sign", SIGNS[kind]), half(right, "right"));
}

function card(owner, onclick) {
  const sentence = (change, place = "") => h("li", mark(TONES[change.tone]), h("span", place, told(change.message)));
  const placeOf = ({ lines, addresses }) => ((lines[1] ?? lines[0]) ? `line ${lines[1] ?? lines[0]}` : (addresses[1] ?? addresses[0]));
  const ofLoops = owner.loops.flatMap((loop) => loop.changes.map((change) => ({ ...change, place: placeOf(loop) })));
  const ofWhole = owner.changes.filter(({ fact, tone }) => tone !== "changed" || !(fact in owner.changed));
  // What holds for several loops, or for a loop and so for its function, is said once.
  const sentences = [...Map.groupBy([...ofWhole, ...ofLoops], ({ message }) => message).values()].map((alike) => {
    const places = [...new Set(alike.map(({ place }) => place).filter(Boolean))];
    return sentence(alike[0], places.length > 0 && h("span.faint", `loop${places.length > 1 ? "s" : ""} at ${places.join(", ")}: `));
  });
  const fact = ([name, [a, b]]) => h("span.fact", h("span.faint", name), ` ${shown(a)} → `, h("b", shown(b)));
  const rest = STATUSES[owner.status] ?? (!sentences.length && "The instructions differ, and the facts do not.");
  return h(
    "article.card",
    h("button.quiet.clip", { onclick, title: owner.name }, owner.name),
    h("div.facts", Object.entries(owner.changed).map(fact)),
    h("ul", sentences, rest && h("li.faint", rest)),
  );
}

export async function mount(section, choices) {
  await addStyles("/static/views/compare.css");
  const draft = new Draft(choices, () => (showSource(), compare()));
  const soon = debounced(compare, 90);
  let listed = [];
  let listedFor = null; // The files that the report in sight is about.

  /** B starts as A with one telling difference. */
  function rightSettings() {
    const left = draft.settings;
    const isLevelled = ["c", "c++", "fortran", "cython"].includes(draft.language);
    const other = state.get("compare.file") ? left : {
      ...left,
      ...(isLevelled && {
        flags: /-O3/.test(left.flags) ? left.flags.replace("-O3", "-O2") : `${left.flags} -O3`.trim(),
      }),
      ...(draft.language === "rust" && { flags: "-Copt-level=1" }),
      ...(draft.language === "go" && { flags: "-gcflags=-B" }),
      ...(draft.language === "numba" && { target: choices.languages.find(({ name }) => name === "numba").targets[0] }),
      ...(OTHER_TARGETS[draft.language] && { target: OTHER_TARGETS[draft.language] }),
    };
    return Object.fromEntries(Object.entries(other).map(([key, value]) => [key, state.get(`compare.${key}`, value)]));
  }

  function set(left, right) {
    draft.change({ ...left, ...Object.fromEntries(Object.entries(right).map(([key, v]) => [`compare.${key}`, v])) });
    soon();
  }

  const sides = [
    buildControls(choices, (change) => set(change, rightSettings()), "Left"),
    buildControls(choices, (change) => set({}, { ...rightSettings(), ...change }), "Right"),
  ];
  const names = textBox("Functions", { placeholder: "all functions", oninput: () => set({ fn: names.value }, {}) });
  const syntax = syntaxControl((change) => set(change, {}));
  const second = h("button.clip.second", { onclick: chooseSecond });
  const swap = h("button", { onclick: () => (set(rightSettings(), draft.settings), showControls()) }, "Swap");
  const source = h("button", { onclick: () => go("edit") });
  const standing = h("span.faint.clip.standing");
  const banner = h("div.banner", { role: "alert", hidden: true });
  const [cards, counts] = [h("div.scroll.cards"), h("span.faint.clip.counts", { role: "status" })];
  const builds = [h("span.clip.mono.faint"), h("span.clip.mono.faint")];
  const listings = h(
    "div.pane",
    h(
      "div.halves.builds",
      builds.map((build, n) => h("div", h("b.side", "AB"[n]), build)),
    ),
  );
  const rows = new Rows(listings, { label: "Both listings", height: 20, draw: (index) => drawRow(listed[index]) });
  rows.element.classList.add("listing");
  const nothing = listings.appendChild(
    h("p.empty", { hidden: true }, "Listings appear here for functions that differ."),
  );
  const title = h("div.pane-title", h("h2", "What changed from A to B"), counts, h("span.spacer"), standing, names, syntax.select, swap, source);
  const body = h("div.down", h("div.pane.summary", title, cards), listings);
  const toolbars = sides.map((side, n) => h("div.toolbar", h("b.side", "AB"[n]), side.fields, n > 0 && second));
  const legend =
    "≈ other registers    ≠ changed    − only in A    + only in B    Numbers in the margin are source lines.";
  fill(section, h("div.halves", toolbars), banner, body, h("div.status.legend", legend));

  async function chooseSecond() {
    const file = state.get("compare.file") ? { path: null } : await pickFile(({ language }) => language);
    if (!file) return;
    set({}, { file: file.path, cc: null, target: null, flags: null });
    showControls();
  }

  function showReport(report) {
    listed = report.functions.filter(({ listing }) => listing).flatMap(rowsOf);
    const jump = (owner) => () => {
      const index = listed.findIndex((row) => row.owner === owner);
      if (index >= 0) rows.element.scrollTop = index * rows.height;
    };
    const isLeftOut = report.counts.changed > 0 && !listed.length;
    fill(
      cards,
      report.functions.slice(0, 200).map((owner) => card(owner, jump(owner))),
      report.unread.map(({ where, reason }) => h("article.card", mark("unknown"), `Not read: ${where}: ${reason}`)),
    );
    const tally = Object.entries(report.counts).filter(([, count]) => count);
    counts.textContent =
      tally
        .map(([status, count]) => `${plural(count, "function")} ${status === "same" ? "the same" : status}`)
        .join(", ") + (isLeftOut ? ". Name some to see their listings." : "");
    [report.left, report.right].forEach(({ build }, n) => {
      builds[n].title = builds[n].textContent = build ? [build.compiler, build.version, ...build.flags].join(" ") : "";
    });
    rows.setCount(listed.length);
    [nothing.hidden, rows.element.hidden] = [listed.length > 0, !listed.length];
  }

  async function compare() {
    const functions = state.get("fn").split(/\s+/).filter(Boolean);
    const path = state.get("compare.file");
    const right = { ...draft.request(rightSettings()), ...(path && { path, text: null }) };
    const request = { left: draft.request(), right, functions, syntax: chosenSyntax() };
    const subject = JSON.stringify([draft.path, draft.language, path]);
    if (subject !== listedFor) showReport(NO_REPORT);
    body.classList.add("is-busy");
    try {
      const { report, failure, followed } = await ask("/api/compare", request, { lane: "compare", clicked: draft.isClicked });
      draft.followed = followed;
      if (failure) throw new Error(inPageWords(failure));
      showReport(report);
      listedFor = subject;
      banner.hidden = true;
    } catch (error) {
      if (error.isStale) return;
      draft.explain(banner, error, compare);
    }
    body.classList.remove("is-busy");
    body.classList.toggle("is-old", !banner.hidden);
  }

  function showControls() {
    sides[0].show(draft.language, draft.settings);
    sides[1].show(draft.language, rightSettings());
    names.value = state.get("fn");
    syntax.show();
    const path = state.get("compare.file");
    second.textContent = path ? `${path} ✕` : "Another file…";
    second.title = path ? "Go back to the source of A" : "Build another file as B";
    swap.hidden = !!path;
    showSource();
  }

  function showSource() {
    standing.textContent = draft.edited == null ? "" : draft.standing;
    source.textContent = `Edit ${draft.path.split("/").pop() || `the ${LANGUAGES[draft.language]?.title ?? ""} source`}`;
  }

  async function show() {
    await draft.open(); // If it cannot be read, the comparison says so.
    showControls();
    compare();
  }

  return { show, hide: draft.follower.stop };
}
