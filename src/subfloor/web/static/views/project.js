// Project: where a project, a library or a source file loses speed, from a map to a row to its listing.

import { ask, stop } from "../api.js";
import { go } from "../app.js";
import { agree, isAgreed, isTyped, noteTyped } from "../consent.js";
import { addStyles, field, fill, h, mark, number, percent, plural, setOptions, splitter, textBox, told } from "../dom.js";
import { setTargets } from "../draft.js";
import { follower, stampOf } from "../follow.js";
import { instruction } from "../listing.js";
import { pickFile } from "../picker.js";
import { Rows } from "../rows.js";
import { state } from "../state.js";
import { waiting } from "../waiting.js";

const FAMILIES = { vectors: "scalar or narrow", registers: "registers", work: "extra work", waiting: "waiting", none: "no finding" };
const BUILT = /\.(so(\.\d+)*|whl|a|o|cubin|fatbin|hsaco|dll|dylib)$/;
const WHOLE = ".";
const UNREAD_SHOWN = 50;

const get = (name) => state.get(`project.${name}`);
const placeOf = ({ file, line, target }) => (file ? `${file.split("/").at(-1)}:${line}` : target);
const nameOf = ({ row }) => `${row.symbol} ${row.line ?? ""} ${row.target}`;
const key = (family) => h(`span.key.of-${family}`);

function excerptOf({ first_line: first, source, listing }) {
  const line = (at, text) => h("div", h("i", String(at ?? "")), h("span", text));
  const indent = Math.min(...source.filter((text) => text.trim()).map((text) => text.search(/\S/)));
  return [
    source.length > 0 && h("pre.source", source.map((text, n) => line(first + n, text.slice(indent)))),
    h("pre.code", listing.map(([at, text]) => line(at, instruction(text)))),
  ];
}

function notesOf({ notes, unread }) {
  const rest = unread.length > UNREAD_SHOWN && h("p.faint", `and ${number(unread.length - UNREAD_SHOWN)} more`);
  const summary = h("summary", `${plural(unread.length, "part")} could not be read`);
  return [
    unread.length > 0 && h("div.remark", mark("unknown"), h("details", summary, unread.slice(0, UNREAD_SHOWN).map((part) => h("p", told(part))), rest)),
    notes.map((note) => h("div.remark.faint", mark("note"), h("div", told(note)))),
  ];
}

export async function mount(section, choices) {
  await addStyles("/static/views/project.css");
  let report = null;
  let shown = {}; // The request and the stamp that the screen is, or is going to be, of.
  let isRunning = false;
  const path = () => state.get("project.file", choices.named ?? "");
  const title = () => (path() === WHOLE ? choices.folder.split(/[\\/]/).at(-1) : path());
  const identity = () => JSON.stringify(["project", path(), get("flags")]);
  const request = () => ({
    project: { path: path(), target: get("target"), flags: get("flags"), block: get("block"), is_typed: isTyped(get("flags")) },
    recording: get("recording"),
  });

  const setting = (name) => (event) => {
    const wasAgreed = isAgreed(identity());
    if (name === "flags") noteTyped(event.target.value);
    state.set({ [`project.${name}`]: event.target.value || null });
    if (wasAgreed) agree(identity());
    look();
  };
  const target = h("select", { "aria-label": "Target", onchange: setting("target") });
  const flags = textBox("Flags", { placeholder: "added to the project’s", onchange: setting("flags") });
  const block = textBox("Block", { placeholder: "X,Y,Z", size: 7, onchange: setting("block") });
  const recording = h("select", { "aria-label": "Rank by", onchange: setting("recording") });
  const fields = { target: field("Target", target), flags: field("Flags", flags), block: field("Block", block), recording: field("Rank by", recording) };
  fields.flags.classList.add("wide");

  const [fileName, welcome, legend, totals] = [h("b.mono.clip"), h("div.down.welcome"), h("div.legend"), h("div.status", { role: "status" })];
  const [map, detail, notes, list] = [h("div.map"), h("div.scroll.detail"), h("div.scroll.said-of"), h("div.pane")];
  const header = h("div.ranked.header", { role: "row" });
  const rows = new Rows(list, { label: "Findings", height: 44, header, draw: drawRow, onMove: choose, onEnter: (index) => edit(report.rows[index]) });
  list.append(notes);
  const body = h("div.down", map, legend, h("div.across", list, splitter(), h("div.pane", detail)), totals);
  const following = follower(look, 1200);
  const open = h("button", { onclick: openFile, title: "Ctrl+O" }, "Open…");
  fill(section, h("div.toolbar", open, fileName, Object.values(fields)), welcome, body);

  /** Without line tables, the loops of one function have only their order to tell them apart. */
  const addressOf = (ranked) => `${nameOf(ranked)} ${report.rows.filter((each) => nameOf(each) === nameOf(ranked)).indexOf(ranked)}`;

  function drawRow(index) {
    const { row, rank, label, family, summary, speedup } = report.rows[index];
    const where = h("div.where", h("b.mono.clip", { title: row.function }, label), h("span.faint.clip", placeOf(row)));
    const share = report.is_timed && h("span", percent(row.share ?? 0, 1));
    return h("div.ranked", h("span.faint", String(rank)), h("div.about", where, h("div.clip", { title: summary }, key(family), summary)), share, h("span", speedup));
  }

  function drawTile({ family, box, label, rank }) {
    const index = report.rows.findIndex((each) => each.rank === rank);
    const ranked = report.rows[index];
    const about = ranked && { title: `${ranked.label} ${placeOf(ranked.row)}: ${ranked.summary}`, "data-rank": rank, tabindex: -1, onclick: () => rows.moveTo(index) };
    const tile = ranked ? h(`button.of-${family}`, about, h("span", label)) : h(`div.${family === "file" ? "frame" : "of-none"}`, label && h("span.clip", label));
    for (const [side, share] of Object.entries({ left: box.x, top: box.y, width: box.width, height: box.height })) tile.style[side] = `${100 * share}%`;
    return tile;
  }

  /** The file's own draft comes back first, so that nothing that was typed for it is lost. */
  function edit({ row, name, is_editable: isEditable }) {
    if (!isEditable) return;
    go("edit", { file: row.file, lang: null });
    const own = Object.entries({ target: row.kind === "kernel" ? row.target : get("target"), flags: get("flags"), block: get("block") });
    state.set({ line: row.line, fn: name.includes(" ") ? row.symbol : name, ...Object.fromEntries(own.filter(([setting, value]) => value && !state.get(setting))) });
  }

  function choose(index) {
    const ranked = report.rows[index];
    const { row, rank, summary, speedup, command } = ranked;
    state.set({ "project.row": addressOf(ranked) });
    for (const tile of map.querySelectorAll("button")) tile.ariaPressed = Number(tile.dataset.rank) === rank;
    const button = ranked.is_editable && h("button", { onclick: () => edit(ranked), title: "Enter" }, "Edit the source");
    fill(
      detail,
      h("header", h("h3.mono.clip.spacer", { title: row.function }, row.function), button),
      h("p.faint.clip", [row.file && `${row.file}:${row.line}`, row.target].filter(Boolean).join(" · ")),
      h("p", key(ranked.family), `${summary[0].toUpperCase()}${summary.slice(1)}. It might run ${speedup} as fast.`),
      row.excerpt && excerptOf(row.excerpt),
      h("p.faint", "On the command line: ", h("code", command)),
    ).scrollTop = 0;
  }

  function say(content) {
    [report, body.hidden] = [null, true];
    rows.setCount(0);
    fill(welcome, content).hidden = false;
  }

  function present(answer) {
    [report, welcome.hidden, body.hidden] = [answer, true, false];
    const cut = report.found > report.rows.length ? `; the first ${report.rows.length} are listed` : "";
    const read = `${plural(report.functions, "function")} in ${plural(report.files, "file")}`;
    fill(totals, h("span.clip.spacer", [read, ...report.compilers].join(" · ")));
    const keys = Object.entries(FAMILIES).map(([family, words]) => h("span", key(family), words));
    fill(legend, keys, h("span.spacer"), h("span.clip", `Area is ${report.is_timed ? "time" : "instructions, with the first rows enlarged"}.`));
    const found = `${number(report.found)} of ${number(report.total)} loops and kernels may gain${cut}`;
    fill(header, h("span"), h("span.about.clip", found), report.is_timed && h("span", "time"), h("span", { title: "An estimate" }, "~ gain"));
    fill(map, report.tiles.map(drawTile)).hidden = legend.hidden = !report.tiles.length;
    fill(notes, notesOf(report)).hidden = !notes.children.length;
    fill(detail, h("p.empty", "No loop or kernel that was read has a finding."));
    fields.block.hidden = !(get("block") || report.rows.some(({ row }) => row.kind === "kernel"));
    rows.setCount(report.rows.length);
    const chosen = report.rows.findIndex((each) => addressOf(each) === get("row"));
    if (rows.count) rows.moveTo(Math.max(0, chosen));
  }

  function surveyButton(label) {
    return h("button.primary", { onclick: (event) => event.isTrusted && (agree(identity()), survey()) }, label);
  }

  async function survey() {
    const giveUp = () => (stop("survey"), (isRunning = false), say(h("div.empty", h("p", "Stopped."), h("button", { onclick: survey }, "Survey it"))));
    say(waiting("survey", `Surveying ${title()}`, giveUp));
    isRunning = true;
    const asked = shown;
    const answer = await ask("/api/survey", request(), { lane: "survey", clicked: isAgreed(identity()) }).catch((error) => error);
    if (answer.isStale || asked !== shown) return;
    isRunning = false;
    if (answer.needsClick) say(h("div.empty", h("h3", `Survey ${title()}?`), h("p", answer.message), surveyButton("Survey it")));
    else if (answer instanceof Error) say(h("div.banner.bad", { role: "alert" }, h("span", answer.message)));
    else present(answer);
  }

  function invite() {
    const whole = (event) => (visit(WHOLE), event.isTrusted && agree(identity()));
    const pitch = "Every loop and kernel of a project, a library or a file, ranked by what is to gain. A project is built with its own compilers and flags.";
    const buttons = h("div.choices", h("button.primary", { onclick: whole }, "Survey this folder"), h("button", { onclick: openFile }, "Choose a file"));
    say(h("div.empty", h("h3", "Where is speed being lost?"), h("p", pitch), buttons));
  }

  /** Source may include anything in the folder. A survey that is under way ends first, or a build would starve it. */
  async function look() {
    const asked = JSON.stringify(request());
    if (isRunning && asked === shown.asked) return;
    const stamp = path() && (await stampOf(...[path(), !BUILT.test(path()) && WHOLE, get("recording")].filter(Boolean)));
    if ((asked === shown.asked && stamp === shown.stamp) || asked !== JSON.stringify(request())) return;
    shown = { asked, stamp };
    if (path()) survey();
    else (stop("survey"), (isRunning = false), invite());
  }

  const offered = () => ask("/api/survey/choices").catch(() => ({ projects: [], recordings: [] }));

  function visit(file) {
    go("project", { "project.file": file, "project.row": null });
  }

  async function openFile() {
    const wholes = ({ projects }) => [{ path: WHOLE, about: "this whole folder" }, ...projects.map((file) => ({ path: file, about: "project" }))];
    const file = await pickFile(undefined, offered().then(wholes));
    if (file) visit(file.path);
  }

  async function show() {
    following.start();
    fileName.textContent = title();
    [flags.value, block.value] = [get("flags"), get("block")];
    setTargets(target, choices, [...new Set(["c", "triton"].flatMap((name) => choices.languages.find((each) => each.name === name).targets))], get("target"));
    for (const [name, each] of Object.entries(fields)) each.hidden = !path() || (name === "flags" && BUILT.test(path()) && !get("flags"));
    fields.block.hidden = !(get("block") || report?.rows.some(({ row }) => row.kind === "kernel"));
    fields.recording.hidden = true;
    look().catch(() => null);
    setOptions(recording, [["", "an estimate"], ...(await offered()).recordings], get("recording"));
    fields.recording.hidden = !path() || recording.length < 2;
  }

  addEventListener("keydown", (event) => {
    const isOpen = !section.hidden && event.key === "o" && (event.ctrlKey || event.metaKey);
    if (isOpen && !document.querySelector("dialog[open]")) (event.preventDefault(), openFile());
  });
  say();
  return { show, hide: following.stop };
}
