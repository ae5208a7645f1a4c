// Edit: source on the left, what it became on the right.

import { ask } from "../api.js";
import { go } from "../app.js";
import { debounced, field, fill, h, plural, setOptions, splitter, textBox } from "../dom.js";
import { buildControls, chosenSyntax, Draft, syntaxControl } from "../draft.js";
import { Editor } from "../editor.js";
import { LANGUAGES } from "../examples.js";
import { offerFix } from "../fix.js";
import { KernelPane } from "../kernel.js";
import { bandsOf, Listing } from "../listing.js";
import { pickFile } from "../picker.js";
import { remarkRow, remarksOf, remarkText, withoutRepeats } from "../remarks.js";
import { state } from "../state.js";
import { inPageWords } from "../words.js";

const TYPING_MILLISECONDS = 90;
const C_FAMILY = ["c", "c++"];
const WITH_LOOP_REMEDIES = [...C_FAMILY, "rust", "fortran", "cython", "numba"];
const WITH_KERNEL_REMEDIES = ["cuda", "hip"];

/** What Fix can be asked about. */
function fixableIn({ file, functions }, language) {
  const isScalar = (loop) => loop.file === file && loop.timing && loop.facts.vectorized === false;
  const lines = [...new Set(functions.flatMap(({ loops }) => loops.filter(isScalar).map(({ line }) => line)))];
  const kernels = functions.filter(({ facts }) => facts.spills || facts.bank_conflicts > 1);
  const ofKernel = ({ name, symbol }) => ({ label: name.replace(/^void |\(.*/gs, ""), title: name, symbol });
  if (WITH_KERNEL_REMEDIES.includes(language)) return kernels.map(ofKernel);
  return WITH_LOOP_REMEDIES.includes(language) ? lines.map((line) => ({ label: `line ${line}`, title: `The loop at line ${line}`, line })) : [];
}

export function mount(section, choices) {
  const draft = new Draft(choices, showSource);
  const soon = debounced(compile, TYPING_MILLISECONDS);
  const change = (changes) => (draft.change(changes), soon());
  let study = null; // The last that compiled.
  let remarksFile = null;
  let fixed = []; // The text and the flags before the last fix, and after it.
  let hovered = null;
  let opened = null; // What the editor holds.

  const language = h("select", { "aria-label": "Language", onchange: changeLanguage });
  const controls = buildControls(choices, change);
  const syntax = syntaxControl(change);
  const project = h("input", { type: "checkbox", onchange: () => change({ project: project.checked ? null : "no" }) });
  const projectField = field("Project flags", project);
  const names = textBox("Functions", { placeholder: "all functions", oninput: () => change({ fn: names.value }) });
  const expectation = textBox("Expectation", {
    class: "spacer",
    placeholder: "Expect, such as: not spills",
    oninput: () => change({ expect: expectation.value }),
  });
  const banner = h("div.banner", { role: "alert", hidden: true });
  const fileName = h("span.mono.clip");
  const fileState = h("span.faint.clip");
  const revert = h("button", { onclick: () => (draft.edit(null), showSource()) }, "Back to saved");
  const remarks = h("div.scroll.remarks");
  const tally = h("span.tally", { role: "status" });
  const listingTitle = h("h2", "Listing");
  const oldNote = h("span.chip.warning", { hidden: true }, h("span", "from the last good build"));
  const [command, timing] = [h("span.clip.mono.spacer"), h("span")];

  const open = h("button", { onclick: openFile, title: "Ctrl+O" }, "Open…");
  const sourcePane = h(
    "div.pane",
    h("div.pane-title", h("h2", "Source"), fileName, fileState, h("span.spacer"), revert),
  );
  const remarksPane = h("div.pane", h("div.pane-title", h("h2", "Findings"), tally, expectation), remarks);
  const turn = (label) => h("button.turn", { onclick: () => ptxPane.parentElement.classList.toggle("shows-ptx") }, label);
  const ptxPane = h("div.pane", { hidden: true }, h("div.pane-title", h("h2", "PTX"), turn("Show SASS")));
  const listingPane = h("div.pane", h("div.pane-title", listingTitle, turn("Show PTX"), oldNote, h("span.spacer"), names, syntax.select));
  const outputs = h("div.down", h("div.across.outputs", ptxPane, listingPane));
  const kernels = new KernelPane(outputs, { onLaunch: change, onAccess: showAccess });
  const body = h("div.across", h("div.down", sourcePane, splitter(false), remarksPane), splitter(), outputs);
  sourcePane.style.flexGrow = 1.25;
  fill(
    section,
    h("div.toolbar", open, field("Language", language), controls.fields, projectField),
    banner,
    body,
    h("div.status", command, timing),
  );

  const editor = new Editor(sourcePane, {
    onChange: (text) => opened === subject() && typed(text),
    onCursor: (line) => light(line, { reveal: true }),
    onHover: (line) => line !== hovered && light((hovered = line)),
  });
  const ownLine = (line) => (line?.file === study?.file ? line?.line : null);
  const listingIn = (pane, label) => {
    const listing = new Listing(pane, {
      label,
      onHover: (line) => ownLine(line) !== hovered && light((hovered = ownLine(line))),
      onPick: (line) => light(ownLine(line), { reveal: true, from: listing }),
      onEnter: (line) => ownLine(line) && editor.goTo(line.line),
    });
    return listing;
  };
  const [ptx, listing] = [listingIn(ptxPane, "PTX"), listingIn(listingPane, "Listing")];

  function light(number, { reveal = false, from = null } = {}) {
    const isLit = number ? (line) => ownLine(line) === number : null;
    editor.highlight(study?.bands.has(number) ? number : null, reveal);
    for (const each of [ptx, listing]) each.highlight(isLit, reveal && each !== from);
  }

  function goToRemark(remark) {
    if (remark.line && remark.file === remarksFile)
      editor.goTo(remark.line, remark.column ?? 1);
    const cited = new Set(remark.instructions?.map(({ address }) => address));
    const isCited = (line, owner) => cited.has(line.address) && (!remark.owner || owner.name === remark.owner);
    if (cited.size) listing.highlight(isCited, true);
  }

  function showAccess({ cited, addresses }, name) {
    light(ownLine(cited), { reveal: true, from: listing });
    listing.highlight((line, owner) => owner.name === name && addresses.includes(line.address), true);
  }

  /** Undoing a fix takes back the flags that came with it, and redoing it brings them again. */
  function typed(text) {
    draft.edit(text);
    const side = fixed.findIndex((each) => each.subject === opened && each.text === text);
    if (side >= 0 && draft.flags === fixed[1 - side].flags && fixed[0].text !== fixed[1].text) {
      draft.change({ flags: fixed[side].flags });
      controls.show(draft.language, draft.settings);
    }
    showFile();
    soon();
  }

  function applyFix(text, flags) {
    const before = { text: editor.text, flags: draft.flags };
    draft.edit(text);
    draft.addFlags(flags);
    fixed = [before, { text: text.replace(/\r\n?/g, "\n"), flags: draft.flags }].map((side) => ({ ...side, subject: opened }));
    controls.show(draft.language, draft.settings);
    showSource();
    editor.focus();
  }

  function fixRow(answer) {
    const subjects = fixableIn(answer, draft.language);
    const button = (each) => h("button", { onclick: (event) => offerFix(draft, each, event, applyFix) }, `Fix ${each.label}…`);
    return subjects.length > 0 && h("div.fixable", h("span.faint", subjects[0].line ? "Scalar loops" : "Spills or conflicts"), subjects.map(button));
  }

  function showRemarks(answer) {
    remarksFile = answer?.file;
    const all = answer ? remarksOf(answer) : [];
    const placed = all.filter((remark) => remark.line && remark.file === answer.file);
    editor.setNotes(placed.map((remark) => ({ ...remark, detail: remarkText(remark) })));
    editor.setErrors(placed.filter((remark) => remark.level === "error"));
    const hint = "Nothing to report. Write a comment such as “subfloor: not spills” above a function or a loop.";
    fill(
      remarks,
      answer && fixRow(answer),
      withoutRepeats(all).map((remark) => remarkRow(remark, goToRemark)),
      answer?.failure ? h("pre.said", inPageWords(answer.failure)) : answer && !all.length && h("p.empty", hint),
    );
    const count = (verdict) => all.filter((remark) => remark.verdict === verdict).length;
    const words = (verdict) => (count(verdict) === 1 ? verdict : verdict.replace(/s$/, ""));
    const chips = Object.entries({ fails: "bad", unknown: "unknown", holds: "good" }).map(
      ([verdict, tone]) => count(verdict) > 0 && h(`span.chip.${tone}`, `${count(verdict)} ${words(verdict)}`),
    );
    fill(tally, chips);
  }

  const subject = () => (draft.path ? `file ${draft.path}` : draft.language);

  function setOld(isOld) {
    if (study && study.subject !== subject()) {
      // The listing of another file is no "last good build" of this one.
      for (const each of [ptx, listing]) each.show([]);
      [study, ptxPane.hidden, command.textContent] = [null, true, ""];
    }
    kernels.show(study?.kernels ?? [], draft.launch);
    kernels.body.classList.toggle("is-old", isOld);
    outputs.classList.toggle("has-ptx", !ptxPane.hidden);
    oldNote.hidden = !(isOld && study);
    for (const each of [ptx, listing]) each.element.classList.toggle("is-old", isOld);
    if (isOld) (editor.setBands([]), editor.highlight(null));
    if (isOld && study) study.bands = new Map();
  }

  function showStudy(answer) {
    const options = { home: answer.file, bands: bandsOf(answer.functions, answer.file) };
    study = { file: answer.file, bands: options.bands, subject: subject() };
    study.kernels = answer.functions.map(({ name }, n) => ({ name, picture: answer.kernels[n] })).filter(({ picture }) => picture);
    const portable = answer.functions.map(({ name }, n) => ({ name, target: "ptx", listing: answer.ptx[n] }));
    const target = answer.functions[0]?.target ?? "";
    ptxPane.hidden = !answer.ptx.some((lines) => lines.length);
    listingTitle.textContent = target.startsWith("sm_") ? "SASS" : "Listing";
    syntax.select.hidden = !answer.has_two_syntaxes;
    ptx.show(ptxPane.hidden ? [] : portable, options);
    listing.show(answer.functions, options);
    editor.setBands(options.bands);
    const { compiler, version, flags, notes } = answer.build;
    const more = answer.left_out
      ? [`${plural(answer.left_out, "more function")} not shown: name the ones you want.`]
      : [];
    const none = answer.functions.length ? [] : ["No functions: static and inline ones have code only where used."];
    command.title = command.textContent = [...more, ...none, [compiler, version, ...flags].join(" "), ...notes.map(inPageWords)].join(
      "  ·  ",
    );
  }

  async function compile() {
    const started = performance.now();
    const request = {
      draft: draft.request(),
      functions: state.get("fn").split(/\s+/).filter(Boolean),
      expectation: state.get("expect"),
      syntax: chosenSyntax(),
    };
    body.classList.add("is-busy");
    try {
      const answer = await ask("/api/study", request, { lane: "edit", clicked: draft.isClicked });
      banner.hidden = true;
      draft.followed = answer.followed;
      if (!answer.failure) showStudy(answer);
      setOld(!!answer.failure);
      showRemarks(answer);
      timing.textContent = `${Math.round(performance.now() - started)} ms`;
    } catch (error) {
      if (error.isStale) return;
      refuse(error);
    }
    body.classList.remove("is-busy");
  }

  function refuse(error) {
    draft.explain(banner, error, compile);
    setOld(true);
    showRemarks(null);
  }

  function changeLanguage() {
    const isAlike = !draft.path && [draft.language, language.value].every((name) => C_FAMILY.includes(name));
    const settings = ["cc", "target", "flags"].map((key) => [key, state.get(key, null)]);
    state.visit({ lang: language.value, file: null });
    // C and C++ take the same settings, except for the standard.
    if (isAlike && settings.every(([key]) => state.get(key, null) == null))
      state.set(Object.fromEntries(settings.map(([key, value]) => [key, value?.replace(/ ?-std=\S+/, "")])));
    if (!C_FAMILY.includes(language.value)) draft.agreeToExample();
    show();
  }

  async function openFile() {
    const file = await pickFile();
    if (file?.language === null) go("library", { "library.file": file.path, "library.fn": null });
    else if (/(^|\/)(Cargo\.toml|go\.mod)$/.test(file?.path)) go("project", { "project.file": file.path, "project.row": null });
    else if (file) go("edit", { file: file.path, lang: null });
  }

  function showFile() {
    fileName.textContent = draft.path;
    revert.hidden = !draft.path || draft.edited == null;
    fileState.textContent = draft.standing;
    projectField.hidden = !draft.path;
  }

  function showSource() {
    opened = subject();
    editor.open(opened, draft.text, draft.language);
    showFile();
    if (draft.unread) refuse(draft.unread);
    else compile();
  }

  async function show() {
    await draft.open();
    setOptions(
      language,
      Object.entries(LANGUAGES).map(([name, { title }]) => [name, title]),
      draft.language,
    );
    syntax.show();
    controls.show(draft.language, draft.settings);
    [names.value, expectation.value, project.checked] = [state.get("fn"), state.get("expect"), !state.get("project")];
    showSource();
    if (state.get("line")) (editor.goTo(Number(state.get("line"))), state.set({ line: null }));
  }

  addEventListener("keydown", (event) => {
    const action = !section.hidden && (event.ctrlKey || event.metaKey) && { o: openFile, Enter: compile }[event.key];
    if (action && !document.querySelector("dialog[open]")) (event.preventDefault(), action());
  });
  return { show, hide: draft.follower.stop };
}
