// Learn: a path of lessons, each with an exercise that the server checks. Answers and progress stay in the browser.

import { ask, run } from "../api.js";
import { addStyles, fill, h, mark, prose, splitter } from "../dom.js";
import { Editor } from "../editor.js";
import { Listing } from "../listing.js";
import { state } from "../state.js";
import { showErrors, Stepper } from "./stepper.js";

const SHEET = "cheat-sheet";
const TONES = { holds: "good", fails: "bad", unknown: "unknown" };
const LANGUAGES = { nasm: "NASM", c: "C", cuda: "CUDA", hip: "HIP" };

const recall = (name) => JSON.parse(localStorage.getItem(`subfloor.lesson.${name}`) ?? "{}");
const remember = (name, changes) =>
  localStorage.setItem(`subfloor.lesson.${name}`, JSON.stringify({ ...recall(name), ...changes }));

const spans = (text) => text.split(/\*\*(.+?)\*\*/).map((part, n) => (n % 2 ? h("strong", prose(part)) : prose(part)));
const code = (text) => h("pre", text.split(/((?:;|\/\/) .*)/).map((part, n) => (n % 2 ? h("span.faint", part) : part)));

function block({ kind, text, rows }) {
  const row = (cells, n) => h("tr", cells.map((cell) => h(n ? "td" : "th", spans(cell))));
  if (kind === "heading") return h("h2", text);
  if (kind === "code") return code(text);
  if (kind === "list") return h("ul", rows[0].map((item) => h("li", spans(item))));
  return kind === "table" ? h("table", rows.map(row)) : h("p", spans(text));
}

function sheetOf(blocks) {
  const groups = [];
  for (const each of blocks) (each.kind === "heading" ? (groups[groups.length] = []) : groups.at(-1)).push(block(each));
  return h("div.sheet.writing", groups.map((group) => h("section", group)));
}

export async function mount(section) {
  const [course] = await Promise.all([ask("/api/lessons").catch((error) => error), addStyles("/static/views/lab.css")]);
  if (course instanceof Error) return void fill(section, h("p.empty", course.message));
  const { lessons } = course;
  let lesson = null;

  const path = h("nav.path", { "aria-label": "Lessons" });
  const article = h("article.scroll.writing", { tabindex: 0, "aria-label": "Lesson" });
  const sheet = h("div.scroll.sheet-page", { tabindex: 0, "aria-label": "Cheat sheet" }, sheetOf(course.cheat_sheet));
  const [task, language, results] = [h("div.task"), h("span.faint"), h("div.results", { role: "status" })];
  const stepButton = h("button", { onclick: (event) => step(event) }, "Step through");
  const actions = h(
    "div.toolbar.actions",
    h("button.primary", { onclick: check, title: "Ctrl+Enter" }, "Check"),
    stepButton,
    h("span.spacer"),
    h("button.quiet", { onclick: () => say(note("note", h("p", h("b", "Hint. "), spans(lesson.hint)))) }, "Hint"),
    h("button.quiet", { onclick: showSolution }, "Solution"),
    h("button.quiet", { onclick: () => replace(lesson.start), title: "Ctrl+Z brings yours back" }, "Start over"),
  );
  const editorPane = h("div.down");
  const listingPane = h("div.down.lesson-listing", { hidden: true });
  const work = h("div.pane.work", h("div.pane-title", h("h2", "Exercise"), language), task, editorPane, actions, results);
  const textPane = h("div.pane", article);
  const machinePane = h("div.pane", { hidden: true });
  const handle = splitter();
  const body = h("div.across", textPane, handle, work, machinePane);
  fill(section, h("div.across", path, body, sheet));

  let editor = null;
  const listing = new Listing(listingPane, { label: "Listing", onHover: (line) => editor.highlight(line?.line ?? null) });
  const close = h("button", { onclick: () => stopStepping(), title: "Back to the lesson" }, "Close");
  const closeListing = h("button", { onclick: () => showListing(null) }, "Hide");
  listingPane.prepend(h("div.pane-title", h("h2", "What it became"), h("span.spacer"), closeListing));
  textPane.append(listingPane);
  editor = new Editor(editorPane, { label: "Answer", onChange: typed, onSubmit: check });
  const stepper = new Stepper(machinePane, editor, { extra: close });

  const note = (tone, ...content) => h("div.remark", mark(tone), h("div", content));
  const say = (...content) => fill(results, content);

  function typed(source) {
    remember(lesson.name, { source });
    outdate();
    stopStepping();
  }

  /** What failed stays in sight while it is mended, but nothing holds for an answer that was not checked. */
  function outdate() {
    for (const each of results.querySelectorAll(".banner, .holds")) each.remove();
    for (const each of results.querySelectorAll(".remark > button")) each.remove();
    const rest = [...results.querySelectorAll(".checked")];
    if (rest.length) say(h("p.faint.outdated", "Before your last change:"), rest);
    listing.element.classList.add("is-old");
  }

  function replace(source) {
    editor.setText(source);
    typed(source);
    showListing(null);
    say();
  }

  function showSolution() {
    const use = h("button", { onclick: () => replace(lesson.solution), title: "Ctrl+Z brings yours back" }, "Put it in the editor");
    say(h("div.solution.writing", h("div", h("b", "One solution"), use), code(lesson.solution.trimEnd())));
  }

  function showListing(found) {
    listingPane.hidden = !found;
    listing.element.classList.remove("is-old");
    const ptx = found?.listing.flatMap(({ ptx, file, line, source }) => ptx.map((text) => ({ text, file, line, source }))) ?? [];
    const portable = ptx.length ? [{ name: "The PTX of each line", target: "ptx", listing: ptx }] : [];
    listing.show(found ? [found, ...portable] : [], { withSource: lesson.language !== "nasm" });
    // Bring the bulk of the work into sight, without marking it.
    const inLoop = found?.listing.filter((line) => line.loops.length) ?? [];
    const first = inLoop.find((line) => line.is_packed) ?? inLoop[0];
    listing.element.scrollTop = 0;
    listing.highlight((line) => line === first, true);
    listing.highlight(null);
  }

  function setStepping(isOn) {
    machinePane.hidden = !isOn;
    path.hidden = textPane.hidden = handle.hidden = isOn;
  }

  function stopStepping() {
    stepper.show(null);
    setStepping(false);
  }

  /** Its result is dropped if the lesson or the answer has changed meanwhile. */
  async function attempt(action, onResult) {
    const [{ name }, source] = [lesson, editor.text];
    const isCurrent = () => lesson?.name === name && editor.text === source;
    work.classList.add("is-busy");
    try {
      const result = await action({ lesson: name, source });
      if (isCurrent()) onResult(result);
      else say();
    } catch (error) {
      if (error.isStale) return;
      if (isCurrent()) ["answer.", "source."].some((file) => showErrors(editor, error.message, file));
      say(isCurrent() && note("bad", h("pre", error.message)));
    }
    work.classList.remove("is-busy");
  }

  function check(event) {
    stopStepping();
    say(note("note", h("p.faint", "Checking…")));
    attempt((answer) => run("/api/lesson/check", answer, event, { lane: "learn" }), showMarks);
  }

  function showMarks({ passed, marks, function: found, warnings }) {
    const stepCase = (program) => (event) => (editor.setText(program.source), typed(program.source), step(event, program));
    const row = ({ verdict, title, message, program }) => {
      const shown = note(TONES[verdict], h("p", h("b", title)), h(`p.${verdict === "holds" ? "faint" : ""}`, prose(message)));
      shown.classList.add("checked", verdict);
      if (program) shown.append(h("button", { onclick: stepCase(program) }, "Step through this case"));
      return shown;
    };
    const next = lessons[lessons.indexOf(lesson) + 1];
    const onward = next && h("button.primary", { onclick: () => open(next.name) }, `Next: ${next.title}`);
    if (passed) remember(lesson.name, { isDone: true }), drawPath();
    say(passed && h("div.banner.good", mark("good"), h("b.spacer", "Solved."), onward), marks.map(row));
    editor.setNotes(warnings.map(({ line, message }) => ({ line, tone: "warning", label: message })));
    showListing(found);
  }

  function step(event, given = null) {
    const trace = async (answer) => {
      const { source, language, flags, stdin } = given ?? (await ask("/api/lesson/program", answer, { lane: "learn" }));
      return run("/api/trace", { draft: { text: source, language, flags: flags.join(" ") }, stdin }, event, { lane: "learn" });
    };
    attempt(trace, (traced) => {
      setStepping(true);
      stepper.show(traced, 0, { ownLines: editor.text.trimEnd().split("\n").length, pitfall: lesson.pitfall });
      stepper.forward.focus();
    });
  }

  function open(name) {
    state.visit({ "learn.lesson": name });
    show();
    path.querySelector("[aria-current]").focus();
  }

  function drawPath() {
    const current = lesson?.name ?? SHEET;
    const item = (name, sign, title, more = {}) =>
      h("button", { "aria-current": name === current && "page", onclick: () => open(name), ...more }, sign, h("span.clip", title));
    const items = lessons.map(({ name, title, part, summary }, n) => {
      const sign = recall(name).isDone ? h("span.sign.done", { role: "img", "aria-label": "solved" }, "✓") : h("span.sign", String(n + 1));
      return [part !== lessons[n - 1]?.part && h("h3", part), item(name, sign, title, { title: `${title}. ${summary}` })];
    });
    const done = lessons.filter(({ name }) => recall(name).isDone).length;
    const progress = h("div.progress", `${done} of ${lessons.length} solved`, h("progress", { value: done, max: lessons.length }));
    fill(path, progress, items, h("h3", "Look up"), item(SHEET, h("span.sign", "≡"), "Cheat sheet", { title: "Cheat sheet" }));
  }

  function show() {
    const asked = state.get("learn.lesson");
    const firstOpen = lessons.find(({ name }) => !recall(name).isDone) ?? lessons[0];
    const wanted = asked === SHEET ? null : (lessons.find(({ name }) => name === asked) ?? firstOpen);
    const isSame = wanted === lesson;
    lesson = wanted;
    state.set({ "learn.lesson": lesson?.name ?? SHEET });
    [sheet.hidden, body.hidden] = [!!lesson, !lesson];
    if (!isSame) stopStepping();
    drawPath();
    if (!lesson || isSame) return;
    const heading = [h("h1", lesson.title), h("p.summary", lesson.summary)];
    fill(article, heading, lesson.text.map(block), h("p.needs", "The exercise needs ", prose(lesson.needs))).scrollTop = 0;
    fill(task, spans(lesson.task));
    language.textContent = LANGUAGES[lesson.language];
    stepButton.hidden = !lesson.can_step;
    editor.open(lesson.name, recall(lesson.name).source ?? lesson.start, lesson.language);
    showListing(null);
    say();
  }

  return { show };
}
