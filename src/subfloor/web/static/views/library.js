// Library: the functions of a built file on the left; one of them, or the audit, on the right.

import { ask } from "../api.js";
import { mountAudit } from "../audit.js";
import {
  addStyles,
  debounced,
  field,
  fill,
  h,
  mark,
  number,
  plural,
  setOptions,
  shown,
  splitter,
  textBox,
} from "../dom.js";
import { follower, stampOf } from "../follow.js";
import { KernelPane } from "../kernel.js";
import { Listing } from "../listing.js";
import { pickFile } from "../picker.js";
import { findingsOf, inOrder, remarkRow } from "../remarks.js";
import { Rows } from "../rows.js";
import { state } from "../state.js";
import { BUILT_IN, Table } from "../table.js";

const MAX_FACTS = 3;
const [LETTER, NAME_WIDTH] = [7.3, 250]; // Pixels.
const get = (key, otherwise) => state.get(`library.${key}`, otherwise);
const own = (changes) => Object.fromEntries(Object.entries(changes).map(([key, value]) => [`library.${key}`, value]));
const set = (changes) => state.set(own(changes));

export async function mount(section, choices) {
  await addStyles("/static/views/library.css");
  let table = null;
  let opening = null; // The path that `table` is, or is going to be, of.
  let stamp = null; // Of that file, even if it could not be opened.
  let drawn = []; // The columns.
  let isFilling = false;
  let isAnchored = false; // The chosen row is kept in sight while the order settles, until the person scrolls.
  const refused = new Set();

  const path = () => get("file", choices.is_named_built ? choices.named : "");
  const sortedBy = () => get("sort", "bytes");
  const isRising = () => get("order") === "rising";
  const hasTargets = () => Object.keys(table.counts).length > 1;
  const hasFiles = () => table.files.some((file) => file !== table.files[0]);
  const filter = () => (refused.has(get("where")) ? "" : get("where"));
  const launch = () => ({ block: get("block"), dynamic_shared: get("dynamic_shared") });
  const chosen = () => table?.numberAt({ fn: get("fn"), unit: get("unit"), nth: get("nth") }) ?? -1;
  function facts() {
    const usual = table.gpus.length ? "registers\nshared_bytes" : "instructions\nvector_bits";
    const all = [...get("facts", usual).split("\n"), filter(), sortedBy()];
    return [...new Set(all)].filter((name) => name && !BUILT_IN.includes(name)).slice(-MAX_FACTS);
  }
  const widthOf = (column) => 16 + LETTER * Math.min(22, { library: table.longestFile, target: 7, bytes: 7 }[column] ?? column.length + 2);

  /** Where room is short, names keep theirs: the columns that neither sort nor filter go, the least telling first. */
  function columns() {
    const all = [...(hasFiles() ? ["library"] : []), ...(hasTargets() ? ["target"] : []), "bytes", ...facts()];
    const spare = ["bytes", ...facts().toReversed(), "library"].filter((column) => column !== sortedBy() && column !== filter());
    const isTooWide = () => all.reduce((sum, column) => sum + widthOf(column), NAME_WIDTH) > rows.element.clientWidth;
    for (const column of spare) if (all.includes(column) && isTooWide()) all.splice(all.indexOf(column), 1);
    return ["name", ...all];
  }

  const search = textBox("Search", {
    placeholder: "words; * for anything",
    oninput: () => narrow({ search: search.value }),
  });
  const where = textBox("Only where", { placeholder: "such as spills", onchange: filterBy });
  const target = h("select", { "aria-label": "Target", onchange: () => narrow({ target: target.value }) });
  const sort = h("select", { "aria-label": "Sort by", onchange: chooseSort });
  const custom = textBox("Fact", { hidden: true, onchange: () => custom.value.trim() && sortBy(custom.value.trim()) });
  const fileName = h("b.mono.clip.file-name");
  const banner = h("div.banner.bad", { role: "alert", hidden: true });
  const [count, progress] = [h("span.count", { role: "status" }), h("span.progress")];
  const header = h("div.entry.header", { role: "row" });
  const functions = h("div.pane");
  const rows = new Rows(functions, {
    label: "Functions",
    height: 26,
    header,
    draw: drawEntry,
    onMove: (index) => (set({ ...table.addressOf(table.order[index]), tab: get("tab") === "launch" ? "launch" : null }), showDetailSoon()),
    onEnter: () => listing.element.focus(),
  });
  new ResizeObserver(() => table && String(columns()) !== String(drawn) && (drawHeader(), rows.redraw(), fillIn())).observe(rows.element);
  rows.element.addEventListener("scroll", debounced(fillIn, 60));
  for (const kind of ["wheel", "pointerdown", "keydown"]) section.addEventListener(kind, () => (isAnchored = false));
  const following = follower(async () => (await isOutdated()) && show());

  const tab = (name, title) =>
    h("button.quiet", { "data-tab": name, onclick: () => (set({ tab: name }), showDetail()) }, title);
  const tabs = [tab("function", "Function"), tab("launch", "Launch"), tab("audit", "Audit")];
  const about = h("div.scroll.about");
  const detail = h("div.down", about);
  const kernels = new KernelPane(detail, {
    onLaunch: (changes) => (set(changes), table.forget(), refused.clear(), (banner.hidden = true), narrow(), showDetail()),
    onAccess: showAccess,
  });
  const listing = new Listing(detail);
  const audit = mountAudit(() => table);
  const side = h("div.pane.side", h("div.pane-title", tabs), detail, audit.element);
  functions.style.flexGrow = 1.15;
  const body = h("div.across", functions, splitter(), side);
  const welcome = h("div.empty");
  const controls = [field("Search", search), field("Only where", where), field("Target", target), field("Sort by", sort)];
  controls[0].classList.add("wide");
  const open = h("button", { onclick: openFile, title: "Ctrl+O" }, "Open…");
  fill(
    section,
    h("div.toolbar", open, fileName, controls, custom),
    banner,
    welcome,
    body,
    h("div.status", count, progress),
  );

  function complain(error) {
    if (!error.isStale) fill(banner, h("span.mono", error.message)).hidden = false;
  }

  function drawEntry(index) {
    const cell = (column) => {
      const value = table.value(column, table.order[index]);
      if (typeof value === "string")
        return h(`span.clip.${column}`, { role: "gridcell", title: value }, column === "name" ? table.shortName(table.order[index]) : value);
      return h(`span.${value ? "" : "faint"}`, { role: "gridcell" }, value === undefined ? "·" : shown(value));
    };
    return h("div.entry", drawn.map(cell));
  }

  function drawHeader() {
    const cell = (column) => {
      const direction = column === sortedBy() && (isRising() ? "ascending" : "descending");
      const title = choices.facts.find(({ name }) => column.startsWith(name))?.meaning;
      const more = { role: "columnheader", "aria-sort": direction, title, onclick: () => sortBy(column, true) };
      return h(`button.clip.${["name", "library", "target"].includes(column) ? column : ""}`, more, column);
    };
    const focused = [...header.children].indexOf(document.activeElement);
    drawn = columns();
    rows.element.style.setProperty("--columns", ["minmax(0, 1fr)", ...drawn.slice(1).map((column) => `${widthOf(column)}px`)].join(" "));
    fill(header, drawn.map(cell)).children[focused]?.focus();
    const kinds = [null, table.gpus.length && "GPU", table.gpus.length < Object.keys(table.counts).length && "CPU"];
    const known = choices.facts.filter(({ processor }) => kinds.includes(processor)).map(({ usage }) => usage);
    setOptions(sort, ["name", "bytes", ...known, ["", "an expression…"]], sortedBy());
    custom.hidden = !/\W/.test(sortedBy());
    custom.value = sortedBy();
  }

  function arrange() {
    table.arrange(filter(), sortedBy(), isRising());
    const all = plural(table.all.length, "function");
    const unread = table.unread.length ? `; ${plural(table.unread.length, "part")} not read` : "";
    count.textContent = (table.order.length < table.all.length ? `${number(table.order.length)} of ${all}` : all) + unread;
    rows.cursor = table.order.indexOf(chosen());
    rows.setCount(table.order.length);
    if (isAnchored && rows.cursor >= 0) rows.reveal(rows.cursor);
  }

  function narrow(changes = {}) {
    set(changes);
    if (!table) return;
    table.narrow(get("search"), get("target"));
    count.title = table.unread
      .slice(0, 20)
      .map(({ where, reason }) => `${where}: ${reason}`)
      .join("\n");
    rows.element.scrollTop = 0;
    arrange();
    fillIn();
  }

  function filterBy() {
    refused.delete(where.value.trim());
    banner.hidden = true;
    set({ where: where.value.trim() || null });
    drawHeader();
    narrow();
  }

  function chooseSort() {
    if (sort.value) return sortBy(sort.value);
    Object.assign(custom, { hidden: false, value: "", placeholder: "spills and loops > 0" }).focus();
  }

  function sortBy(column, mayTurn = false) {
    const rises = mayTurn && column === sortedBy() ? !isRising() : ["name", "library", "target"].includes(column);
    set({
      facts: facts()
        .filter((name) => !refused.has(name))
        .join("\n"),
      sort: column,
      order: rises ? "rising" : null,
    });
    refused.delete(column);
    banner.hidden = true;
    drawHeader();
    narrow();
  }

  /** The column that sorts comes first, for every match, since the rows in sight change until it is whole. */
  function wanted() {
    const inSight = [...rows.window.children].map((row) => table.order[row.dataset.index]);
    const jobs = [...(filter() ? [[filter(), table.matching]] : []), [sortedBy(), table.order], ...drawn.map((column) => [column, inSight])];
    return jobs
      .map(([column, numbers]) => [column, refused.has(column) ? [] : table.missing(column, numbers)])
      .find(([, n]) => n.length);
  }

  async function fillIn() {
    if (isFilling) return;
    isFilling = true;
    for (let job; table && !section.hidden && (job = wanted());) {
      const [column, numbers] = job;
      const isSorting = [sortedBy(), get("where")].includes(column);
      const whole = column === filter() ? table.matching : table.order;
      const done = `${number(whole.length - numbers.length)} of ${number(whole.length)}`;
      progress.textContent = isSorting
        ? `Working out ${column}: ${done}. The list is not final; a search makes this quicker.`
        : "";
      functions.classList.toggle("is-busy", isSorting);
      await table.fetch(column, numbers, launch()).catch((error) => (refused.add(column), complain(error)));
      if (table) isSorting ? arrange() : rows.redraw();
    }
    progress.textContent = "";
    functions.classList.remove("is-busy");
    isFilling = false;
  }

  function showAccess({ addresses }) {
    listing.highlight((line) => addresses.includes(line.address), true);
  }

  function showFunction({ function: report, kernel }, origin) {
    const kind = table.gpus.includes(report.target) ? "GPU" : "CPU";
    const known = choices.facts.filter(({ name, processor }) => name in report.facts && (processor ?? kind) === kind);
    const fact = ({ name, meaning }) =>
      h("span.fact", { title: meaning }, h("span.faint", name), " ", h("b", shown(report.facts[name])));
    const reveal = (remark) =>
      listing.highlight((line) => remark.instructions.some((cited) => cited.address === line.address), true);
    fill(
      about,
      h("header", h("h3.mono", report.name), h("p.faint.clip", origin)),
      inOrder(findingsOf(report)).map((remark) => remarkRow({ ...remark, owner: null }, reveal)),
      h("div.facts", known.map(fact)),
    );
    kernels.show(kernel ? [{ name: report.name, picture: kernel }] : [], launch());
    about.hidden = !!kernel && get("tab") === "launch";
    listing.element.hidden = false;
    listing.highlight(null);
    listing.show([report], { withSource: true });
    listing.element.scrollTop = about.scrollTop = 0;
    if (about.hidden && kernels.access) showAccess(kernels.access);
  }

  const showDetailSoon = debounced(showDetail, 40);
  async function showDetail() {
    if (!table) return;
    const isAudit = get("tab") === "audit";
    const front = tabs.find((each) => each.dataset.tab === get("tab")) ?? tabs[0];
    for (const each of tabs) each.ariaPressed = each === front;
    tabs[1].hidden = !table.gpus.length;
    detail.classList.toggle("shows-launch", front === tabs[1]);
    [detail.hidden, audit.element.hidden] = [isAudit, !isAudit];
    if (isAudit) return audit.show();
    const [asked, number] = [table, chosen()];
    if (number < 0) {
      about.hidden = false;
      kernels.show([], launch());
      listing.element.hidden = true;
      const gone = get("fn") && `${get("fn")} is not in this build. `;
      return fill(about, h("p.empty", gone, "Choose a function to see its facts and its listing."));
    }
    set(table.addressOf(number));
    detail.classList.add("is-busy");
    try {
      const report = await ask(
        "/api/library/function",
        { path: table.path, stamp: table.stamp, number, ...launch() },
        { lane: "function" },
      );
      if (asked === table) showFunction(report, table.originOf(number));
    } catch (error) {
      if (error.isStale) return;
      [listing.element.hidden, about.hidden] = [true, false];
      kernels.show([], launch());
      fill(about, h("p.empty", mark("bad"), " ", error.message));
    }
    detail.classList.remove("is-busy");
  }

  async function openFile() {
    const file = await pickFile(({ language }) => !language);
    if (!file) return;
    const fresh = { search: null, where: null, target: null, sort: null, order: null, facts: null, fn: null, block: null, dynamic_shared: null };
    if (file.path !== path()) state.visit(own({ file: file.path, ...fresh }));
    opening = null;
    show();
  }

  async function isOutdated() {
    return stamp != null && (await stampOf(opening).catch(() => stamp)) !== stamp;
  }

  async function load() {
    const asked = (opening = path());
    table = stamp = null;
    fill(about);
    listing.element.hidden = true;
    refused.clear();
    rows.setCount(0);
    fileName.textContent = opening;
    count.textContent = "";
    body.hidden = banner.hidden = true;
    for (const control of [...controls, custom]) control.hidden = true;
    const invitation = [
      h("h3", "Open a library or a wheel"),
      h("p", "Search its functions and GPU kernels, sort them by any fact, and see whether it runs where it should."),
      h("button.primary", { onclick: openFile }, "Choose a file"),
    ];
    fill(welcome, opening ? h("p.is-busy", `Reading ${opening}…`) : invitation).hidden = false;
    if (!opening) return;
    const seen = await stampOf(asked).catch(() => "");
    if (asked !== opening) return;
    try {
      table = new Table(asked, await ask("/api/library", { path: asked }, { lane: "library" }));
    } catch (error) {
      if (error.isStale) return;
      complain(error);
      fill(welcome, invitation);
    }
    stamp = table?.stamp ?? seen;
  }

  async function show() {
    if (!section.hidden) following.start();
    if (path() !== opening || (await isOutdated())) await load();
    if (!table) return;
    [fill(welcome).hidden, body.hidden] = [true, false];
    for (const control of controls) control.hidden = control.contains(target) && !hasTargets();
    const targets = Object.entries(table.counts).map(([name, many]) => [name, `${name} (${number(many)})`]);
    setOptions(target, [["", "all"], ...targets], get("target"));
    [search.value, where.value] = [get("search"), get("where")];
    drawHeader();
    isAnchored = true;
    narrow();
    showDetail();
  }

  search.onkeydown = (event) => {
    if (["ArrowDown", "Enter"].includes(event.key) && rows.count)
      (event.preventDefault(), rows.element.focus(), rows.moveTo(0));
  };
  addEventListener("keydown", (event) => {
    if (section.hidden || document.querySelector("dialog[open]")) return;
    if (event.key === "o" && (event.ctrlKey || event.metaKey)) openFile();
    else if (event.key === "/" && !event.target.matches("input")) (search.select(), search.focus());
    else return;
    event.preventDefault();
  });
  return { show, hide: following.stop };
}
