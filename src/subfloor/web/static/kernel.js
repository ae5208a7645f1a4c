// A kernel's launch, and the picture of which lanes ask which banks of shared memory.
//
//   const pane = new KernelPane(parent, { onLaunch({ block, dynamic_shared }), onAccess(access, owner) });
//   pane.show([{ name, picture }], { block, dynamic_shared });
//
// A picture is the record of `subfloor.features.inspect.kernel_picture`.

import { field, fill, h, marks, meter, number, percent, plural, setOptions, textBox } from "./dom.js";

const PASSES_DRAWN = 5;

const isConflict = ({ needed, fewest }) => needed > fewest;
const toneOf = (access) => (access.doubt ? "unknown" : isConflict(access) ? "bad" : "good");
const placeOf = ({ cited }) => (cited.line ? `line ${cited.line}` : cited.address);

/** A column for each bank, and a row for each pass. */
function banksOf(access) {
  const cell = (bank, lanes) => {
    const title = `Bank ${bank}: ${lanes.length > 1 ? "lanes" : "lane"} ${lanes.join(", ")}`;
    return h("i.lane", { title }, String(lanes[0]), lanes.length > 1 && "+");
  };
  const column = (passes, bank) => {
    const drawn = passes.slice(0, passes.length > PASSES_DRAWN ? PASSES_DRAWN - 1 : PASSES_DRAWN);
    const rest = passes.slice(drawn.length);
    return h(
      `div.bank.${passes.length > 1 ? "bad" : "good"}`,
      { "data-bank": bank, "data-passes": passes.length },
      h("span", bank % 4 ? "" : String(bank)),
      drawn.length ? drawn.map((lanes) => cell(bank, lanes)) : h("i"),
      rest.length > 0 && h("b", { title: `Lanes ${rest.flat().join(", ")}` }, `+${rest.length}`),
    );
  };
  return h("div.banks", { role: "img", "aria-label": "Lanes against banks" }, access.banks.map(column));
}

function aboutAccess(access, group, chooser) {
  if (access.doubt) return h("div.accesses", chooser, `Its banks are not known, because ${access.doubt}.`);
  const passes = `${number(access.needed)} ${access.needed === 1 ? "pass" : "passes"}`;
  const lead = isConflict(access) ? `A ${group} needs ${passes} where ${access.fewest} would do.` : `A ${group} needs ${passes}, with no conflict.`;
  const part = access.fewest > 1 ? " Lanes are served in groups, and this is the worst." : "";
  const key = `A column is a bank, from the first lane’s on. Lanes that are stacked wait for each other.${part}`;
  return [h("div.accesses", chooser, h("span", lead)), access.banks.length > 0 && [banksOf(access), h("p.faint", key)]];
}

function launchOf({ block, is_assumed: isAssumed, basis, dynamic_shared: dynamic, occupancy }) {
  const why = isAssumed ? h("span.chip.warning", "assumed") : basis && h("span.faint", `(${basis})`);
  const filled = occupancy == null ? "occupancy unknown" : occupancy ? h("span.filled", meter(occupancy), `${percent(occupancy)} occupancy`) : h("span.chip.bad", "cannot launch");
  const shared = dynamic > 0 && h("span", `with ${plural(dynamic, "byte")} of dynamic shared memory`);
  return h("div.launch", h("b", `Blocks of ${block} threads`), why, shared, h("span.spacer"), filled);
}

export class KernelPane {
  access = null; // The one that is drawn.
  #kernels = [];
  #chosen = { name: null, access: 0 };

  constructor(parent, { onLaunch, onAccess }) {
    const changed = () => onLaunch({ block: this.block.value.trim() || null, dynamic_shared: this.dynamic.value.trim() || null });
    this.onAccess = onAccess;
    this.block = textBox("Block", { placeholder: "X,Y,Z", size: 7, onchange: changed });
    this.dynamic = textBox("Dynamic shared", { placeholder: "bytes", size: 6, onchange: changed });
    this.select = h("select", { "aria-label": "Kernel", onchange: () => this.#choose({ name: this.select.value, access: 0 }) });
    this.body = h("div.scroll");
    const fold = () => ((this.body.hidden = !this.body.hidden), (toggle.ariaExpanded = !this.body.hidden));
    const toggle = h("button.quiet.fold", { "aria-expanded": "true", onclick: fold }, h("h2", "Launch"));
    const title = h("div.pane-title", toggle, this.select, h("span.spacer"), field("Block", this.block), field("Dynamic shared", this.dynamic));
    this.element = parent.appendChild(h("div.pane.kernel", { hidden: true }, title, this.body));
  }

  /** A launch that was typed keeps the pane in sight, so that a wrong one can be mended. */
  show(kernels, launch) {
    this.#kernels = kernels;
    for (const [box, value] of [[this.block, launch.block], [this.dynamic, launch.dynamic_shared]]) {
      if (box !== document.activeElement) box.value = value;
    }
    this.element.hidden = !(kernels.length || launch.block || launch.dynamic_shared);
    this.select.hidden = kernels.length < 2;
    this.#draw();
  }

  #choose(chosen) {
    this.#chosen = chosen;
    this.#draw();
  }

  #draw() {
    const kernels = this.#kernels;
    const hasConflict = ({ picture }) => picture.accesses.some(isConflict);
    const sharing = kernels.find(hasConflict) ?? kernels.find(({ picture }) => picture.accesses.length);
    const kernel = kernels.find(({ name }) => name === this.#chosen.name) ?? sharing ?? kernels[0];
    if (!kernel) return fill(this.body);
    const { name, picture } = kernel;
    const chosen = (name === this.#chosen.name && picture.accesses[this.#chosen.access]) || picture.accesses[0];
    this.access = chosen;
    const onchange = () => {
      this.#choose({ name, access: accesses.selectedIndex });
      this.body.querySelector("select").focus();
      this.onAccess(picture.accesses[accesses.selectedIndex], name);
    };
    const option = (access) => h("option", { selected: access === chosen }, `${marks[toneOf(access)]} ${access.kind}, ${placeOf(access)}`);
    const more = picture.left_out > 0 && h("option", { disabled: true }, `and ${picture.left_out} that cost no more`);
    const accesses = h("select", { "aria-label": "Access to shared memory", onchange }, picture.accesses.map(option), more);
    const none = picture.problem ? `Its shared accesses are not known, because ${picture.problem}.` : "Its own code has no access to shared memory.";
    setOptions(this.select, kernels.map((each) => [each.name, each.name.replace(/^void |\(.*/gs, "")]), name);
    fill(this.body, launchOf(picture), chosen ? aboutAccess(chosen, picture.group, accesses) : h("p.faint", none));
  }
}
