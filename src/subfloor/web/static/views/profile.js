// Profile: a program's hot loops, with their heat and hazards on the listing.

import { ask, run, stop } from "../api.js";
import { addStyles, field, fill, h, mark, meter, number, percent, plural, prose, setOptions, splitter, textBox, told } from "../dom.js";
import { follower, stampOf } from "../follow.js";
import { Listing } from "../listing.js";
import { state } from "../state.js";
import { keep, kept } from "./kept.js";

const TONES = { hazards: "bad", healthy: "good", bound: "warning", unknown: "unknown" };
const SECONDS = ["2", "10", "30", "60"];
const FUNCTIONS = 12;

const baseName = (path) => path.split("/").at(-1);

function placeOf(loop) {
  const where = loop.file ? `${baseName(loop.file)}:${loop.line}` : `${baseName(loop.module)} ${loop.address}`;
  return loop.is_loop ? `loop at ${where}` : `outside its loops, ${where}`;
}

export async function mount(section) {
  await addStyles("/static/views/lab.css");
  let report = null;
  let loop = null;
  let shownFor = null;
  let basis = null; // The files that what is shown came from, and their stamp.
  let offered = null;
  const recording = () => state.get("profile.recording");
  const request = () => ({ program: state.get("profile.program"), arguments: state.get("profile.args"), seconds: Number(seconds.value) });

  const program = h("select", { "aria-label": "Program", onchange: () => choose({ "profile.program": program.value || null, "profile.recording": null }) });
  const recordings = h("select", { "aria-label": "Recording", onchange: () => choose({ "profile.recording": recordings.value || null, "profile.program": null }) });
  const words = textBox("Arguments", {
    placeholder: "none",
    oninput: () => state.set({ "profile.args": words.value }),
    onkeydown: (event) => event.key === "Enter" && program.value && start(event),
  });
  const seconds = h("select", { "aria-label": "Time limit", onchange: () => state.set({ "profile.seconds": seconds.value }) });
  const button = h("button.primary", { onclick: start, disabled: true }, "Run");
  const stopButton = h("button", { onclick: () => (giveUp(), present(null)), hidden: true }, "Stop");
  const following = follower(refresh, 1500);
  const wide = field("Arguments", words);
  wide.classList.add("wide");
  const banner = h("div.banner.bad.failure", { role: "alert", hidden: true });
  const invitation = h("div.empty");
  const [list, title, verdict, status] = [h("div.scroll.hot"), h("div.pane-title"), h("div.verdict"), h("div.status")];
  const listPane = h("div.pane", h("div.pane-title", h("h2", "Hot loops")), list);
  const loopPane = h("div.pane", title, verdict);
  listPane.style.flex = "0 1 380px";
  const found = h("div.across", { hidden: true }, listPane, splitter(), loopPane);
  const body = h("div.pane", invitation, found);
  const controls = [button, stopButton, field("Program", program), wide, field("Stop after", seconds), field("Or open", recordings)];
  fill(section, h("div.toolbar", controls), banner, body, status);
  const listing = new Listing(loopPane, { label: "Heat", decorate });

  function decorate(row, line) {
    const share = (loop.heat[line.address] ?? 0) / loop.samples;
    const kinds = loop.hazards.filter((hazard) => hazard.instructions.some(({ address }) => address === line.address));
    row.style.setProperty("--heat", percent(share * 0.22));
    row.prepend(h("span.heat", { title: plural(loop.heat[line.address] ?? 0, "sample") }, h("span", share >= 0.005 ? percent(share) : ""), meter(share)));
    row.querySelector(".text").after(...kinds.map(({ kind }) => h("span.chip.bad", kind)));
  }

  function showLoop(index) {
    loop = report.loops[index] ?? report.loops[0];
    list.querySelectorAll("button").forEach((row, n) => (row.ariaPressed = report.loops[n] === loop));
    if (!loop) {
      fill(title), listing.show([]);
      return fill(verdict, h("p.empty", "No code had enough samples. Give the program half a second of work or more."));
    }
    const hazard = ({ kind, share, basis, evidence, remedy, instructions }) => {
      const onclick = () => listing.highlight((line) => instructions.some(({ address }) => address === line.address), true);
      const heading = h("p", h("b", kind), h("span.faint", `  about ${percent(share)} of its time, ${basis}`));
      return h("button.remark", { onclick }, mark("bad"), h("div", heading, h("p", told(evidence)), remedy && h("p.remedy", told(remedy))));
    };
    const figures = [plural(loop.samples, "sample"), loop.cycles && `${number(Number(loop.cycles.toPrecision(3)))} cycles a trip`, ...Object.entries(loop.counters).map(([name, count]) => `${number(count)} ${name}`)];
    fill(title, h("b.mono.clip", loop.function), h("span.faint.clip.spacer", placeOf(loop)), h("span.faint", figures.filter(Boolean).join(" · ")));
    fill(verdict, loop.hazards.map(hazard), loop.summary && h("div.remark", mark(TONES[loop.verdict]), h("div", told(loop.summary))));
    listing.highlight(null);
    listing.show([{ name: loop.function, listing: loop.listing }], { withSource: true });
    // Bring the hottest instruction into sight, without marking it.
    const [hottest] = Object.entries(loop.heat).sort((a, b) => b[1] - a[1])[0] ?? [];
    listing.highlight((line) => line.address === hottest, true);
    listing.highlight(null);
  }

  function loopRow(each, index) {
    const kinds = [...new Set(each.hazards.map(({ kind }) => kind))];
    const chips = (kinds.length ? kinds : [each.verdict]).map((kind) => h(`span.chip.${TONES[each.verdict]}`, kind));
    return h(
      "button",
      { onclick: () => (state.set({ "profile.loop": index || null }), showLoop(index)) },
      h("span.share", percent(each.share, 1), meter(each.share)),
      h("span.about", h("b.mono.clip", each.function), h("span.faint.clip", placeOf(each))),
      h("span.tally", chips),
    );
  }

  function present(answer, waiting = "") {
    report = answer;
    [found.hidden, status.hidden, invitation.hidden] = [!report, !report, !!report];
    const pitch = prose("Choose a program in this folder and press Run, or open what `perf record` wrote. It needs no rebuild, though `-g` adds source lines.");
    fill(invitation, h("h3", waiting || "Where does the time go, and why?"), !waiting && h("p", pitch));
    if (!report) return;
    const named = ({ name, share, module }) => h("div.spot", h("span", percent(share, 1)), h("span.mono.clip", name), h("span.faint.clip", baseName(module)));
    const output = (report.stdout ?? "") + (report.stderr ?? "");
    fill(
      list,
      report.notes.map((note) => h("div.remark", mark("warning"), h("div", told(note)))),
      report.loops.map(loopRow),
      report.functions.length > 0 && [h("h3", "Functions"), report.functions.slice(0, FUNCTIONS).map(named)],
      output && [h("h3", "Output"), h("pre.said", output.slice(-5000))],
    );
    const totals = [plural(report.samples, "sample"), plural(report.threads, "thread"), report.seconds != null && `${number(report.seconds)} s`];
    fill(status, h("span.mono.clip.spacer", report.command.join(" ")), totals.filter(Boolean).join(" · "));
    showLoop(Number(state.get("profile.loop")));
  }

  function setWaiting(isWaiting) {
    body.classList.toggle("is-busy", isWaiting);
    stopButton.hidden = !isWaiting;
  }

  function giveUp() {
    stop("profile");
    setWaiting(false);
  }

  /** `asking` makes the request about `path`. Its answer is dropped if something else was chosen meanwhile. */
  async function wait(path, asking, waiting) {
    const chosen = shownFor;
    [banner.hidden, basis] = [true, null];
    present(null, waiting);
    setWaiting(true);
    const [before, answer] = await Promise.all([stampOf(path), asking].map((each) => each.catch((error) => error)));
    if (answer.isStale) return;
    const isError = answer instanceof Error;
    const modules = isError ? [] : [...new Set(answer.loops.map(({ module }) => module))];
    const stamps = [before, ...(modules.length ? [await stampOf(...modules).catch(() => "")] : [])];
    if (chosen !== shownFor) return;
    setWaiting(false);
    basis = { paths: [path, ...modules], stamp: stamps.join(" ") };
    present(isError ? null : answer);
    if (isError) fill(banner, h("pre", answer.message)).hidden = false;
    else if (!recording()) keep("profile", path, { answer, basis });
  }

  function start(event) {
    const asked = request();
    state.set({ "profile.loop": null });
    wait(asked.program, run("/api/profile/run", asked, event, { lane: "profile" }), `Running ${asked.program}…`);
  }

  function openRecording() {
    wait(recording(), ask("/api/profile/open", { path: recording() }, { lane: "profile" }), `Reading ${recording()}…`);
  }

  function choose(changes) {
    state.visit({ ...changes, "profile.loop": null });
    show();
  }

  const isCurrent = async ({ paths, stamp }) => (await stampOf(...paths)) === stamp;
  const sayRebuilt = () => present(null, "It has been built again since it was profiled. Press Run.");

  function showChoices() {
    const none = (paths, noun) => ["", paths.length ? `choose a ${noun}` : `no ${noun} in this folder`];
    setOptions(program, [none(offered.programs, "program"), ...offered.programs], recording() ? "" : state.get("profile.program"));
    setOptions(recordings, [none(offered.recordings, "perf.data"), ...offered.recordings], recording());
    button.disabled = !program.value;
  }

  async function findChoices() {
    const found = await ask("/api/profile/choices").catch(() => offered ?? { programs: [], recordings: [] });
    if (JSON.stringify(found) !== JSON.stringify(offered)) (offered = found), showChoices();
  }

  async function refresh() {
    const seen = basis;
    if (seen && !(await isCurrent(seen)) && seen === basis) {
      [banner.hidden, basis] = [true, null];
      if (recording()) (state.set({ "profile.loop": null }), openRecording());
      else if (report) sayRebuilt();
    }
    // Looking through the folder would disturb a program that is being timed.
    if (stopButton.hidden) await findChoices();
  }

  async function restore(chosen) {
    const last = kept("profile", program.value);
    const stands = last && (await isCurrent(last.basis).catch(() => false));
    if (!last || chosen !== shownFor || !stopButton.hidden) return;
    if (stands) (basis = last.basis), present(last.answer);
    else sayRebuilt();
  }

  async function show() {
    following.start();
    if (!offered) await findChoices();
    showChoices();
    setOptions(seconds, SECONDS.map((value) => [value, `${value} s`]), state.get("profile.seconds", "10"));
    words.value = state.get("profile.args");
    const chosen = JSON.stringify([program.value, recording()]);
    if (chosen === shownFor) {
      if (report) showLoop(Number(state.get("profile.loop")));
      return refresh().catch(() => null);
    }
    [shownFor, basis, banner.hidden] = [chosen, null, true];
    giveUp();
    present(null);
    if (recording()) openRecording();
    else restore(chosen);
  }

  present(null);
  return { show, hide: following.stop };
}
