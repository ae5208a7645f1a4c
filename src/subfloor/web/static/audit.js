// The audit of the file that Library has open, against the CPU and GPUs that are promised.

import { ask, stop } from "./api.js";
import { field, fill, h, mark, plural, shown, textBox, told } from "./dom.js";
import { state } from "./state.js";
import { waiting } from "./waiting.js";

const TONES = { fails: "bad", unknown: "unknown", note: "note" };
const CENSUS = ["target", "kernels", "launchable", "tensor", "local_memory", "spills"];

function findingRow({ level, path, message, advice, chain }) {
  const steps = chain.length > 0 && h("pre.said", chain.join("\n→ "));
  const text = [h("p", told(message)), steps, advice && level !== "note" && h("p.faint", told(advice))];
  return h("div.remark", mark(TONES[level]), h("div", path && h("p.mono.faint", path), text));
}

/** Notes that repeat for many files are folded, so that they do not bury the rest. */
function findingRows(findings) {
  const groups = Map.groupBy(findings, (finding, index) => (finding.level === "note" ? finding.rule : index));
  const folded = (alike) =>
    h("details", h("summary", `${alike.length - 1} more like this`), alike.slice(1).map(findingRow));
  return [...groups.values()].map((alike) =>
    alike.length > 2 ? [findingRow(alike[0]), folded(alike)] : alike.map(findingRow),
  );
}

function censusOf({ path, census, ptx }) {
  const cells = (row) => CENSUS.map((key) => h("td", key === "target" ? row.target : shown(row[key])));
  const head = h(
    "tr",
    CENSUS.map((key) => h("th", key.replace("_", " "))),
  );
  return h(
    "div.census",
    h("p.mono", path),
    census.length > 0 &&
      h(
        "table",
        head,
        census.map((row) => h("tr", cells(row))),
      ),
    ptx.length > 0 && h("p.faint", `PTX: ${ptx.join(", ")}`),
  );
}

function verdictOf({ findings, files, baselines, gpus }) {
  const count = (level) => findings.filter((finding) => finding.level === level).length;
  const tally = ["fails", "unknown"].filter(count).map((level) => `${count(level)} ${level}`);
  const promises = [...baselines, ...gpus];
  const against = promises.length ? `against ${promises.join(", ")}` : "with no CPU or GPU promised";
  const tone = count("fails") ? "bad" : count("unknown") ? "unknown" : "good";
  const sentence = [
    h("b", `${tally.join(", ") || "Nothing fails"}.`),
    ` ${plural(files.length, "built file")} audited ${against}.`,
  ];
  return h(`div.banner.verdict.${tone}`, { role: "status" }, mark(tone), h("span", sentence));
}

/** `file()` gives the path, and a stamp that changes with the file. */
export function mountAudit(file) {
  const promise = (key, label, placeholder) => {
    const box = textBox(label, { placeholder, onchange: () => (state.set({ [key]: box.value }), show()) });
    const labelled = field(label, box);
    labelled.classList.add("wide");
    return { labelled, read: () => (box.value = state.get(key)).split(/[\s,]+/).filter(Boolean) };
  };
  const baseline = promise("library.baseline", "Oldest CPU", "such as x86-64-v2");
  const gpus = promise("library.gpus", "GPUs", "such as sm_80, gfx942");
  const result = h("div.scroll");
  const element = h("div.down.audit", h("div.toolbar", baseline.labelled, gpus.labelled), result);
  let asked;

  function giveUp() {
    stop("audit");
    asked = null;
    fill(result, h("p.empty", "Stopped. ", h("button", { onclick: show }, "Audit it")));
  }

  async function show() {
    const request = { path: file().path, baselines: baseline.read(), gpus: gpus.read() };
    const key = JSON.stringify([request, file().stamp]);
    if (asked === key) return;
    asked = key;
    fill(result, waiting("audit", `Auditing ${request.path}`, giveUp));
    try {
      const report = await ask("/api/audit", request, { lane: "audit" });
      const named = (item) => ({ ...item, path: item.path === report.input ? "" : item.path });
      const withKernels = report.files.filter(({ census, ptx }) => census.length + ptx.length);
      const parts = [findingRows(report.findings.map(named)), withKernels.map(named).map(censusOf)];
      fill(result, verdictOf(report), parts, h("p.faint.limits", report.limits));
    } catch (error) {
      if (error.isStale) return;
      asked = null;
      fill(result, h("div.banner.bad", error.message));
    }
  }

  return { element, show };
}
