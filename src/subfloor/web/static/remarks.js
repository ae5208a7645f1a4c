// Verdicts, findings and compiler errors in one shape, for a list and for the editor's margin.

import { h, mark, told } from "./dom.js";
import { inPageWords } from "./words.js";

const VERDICTS = { holds: "good", fails: "bad", unknown: "unknown" };
const ORDER = ["bad", "warning", "unknown", "good", "note"];
const shortName = (name) => name.replace(/\(.*/s, "");

function ofFinding(finding, place, owner) {
  const cited = place.line ? place : (finding.instructions[0] ?? place);
  const topic = finding.basis === "estimated" ? `${finding.topic} (estimate)` : finding.topic;
  const label = `${topic}: ${inPageWords(finding.message).replaceAll("`", "")}`;
  return { ...finding, topic, label, file: cited.file, line: cited.line, owner, loop: place.depth != null && place };
}

export function findingsOf(owner) {
  const own = owner.findings.map((finding) => {
    const cited = finding.tone === "warning" && finding.instructions.find(({ file }) => file === owner.file);
    return ofFinding(finding, cited || owner, owner.name);
  });
  const placed = (loop) => ({ ...loop, hasTwin: owner.loops.some((other) => other !== loop && other.line === loop.line) });
  return [...own, ...owner.loops.flatMap((loop) => loop.findings.map((f) => ofFinding(f, placed(loop), owner.name)))];
}

function ofResult(result) {
  return {
    ...result,
    tone: VERDICTS[result.verdict],
    label: `${result.verdict}: ${result.expectation}`,
    message: result.evidence.map(({ summary }) => summary).join(" "),
    advice: result.verdict === "holds" ? "" : result.evidence.map(({ advice }) => advice).join(" "),
    instructions: result.evidence.flatMap(({ instructions }) => instructions),
    owner: result.function,
  };
}

export const inOrder = (remarks) =>
  remarks.toSorted((a, b) => !a.verdict - !b.verdict || ORDER.indexOf(a.tone) - ORDER.indexOf(b.tone));

/** From the answer of /api/study. */
export function remarksOf(study) {
  const errors = study.diagnostics.map((found) => {
    return { ...found, tone: found.level === "error" ? "bad" : "warning", label: found.message, owner: found.file === study.file ? null : found.file };
  });
  const problems = study.problems.filter((problem) => !errors.some(({ message }) => problem.endsWith(message)));
  const verdicts = study.results.map(ofResult);
  const isSaid = (remark) => verdicts.some(({ line, message }) => line === remark.line && message === remark.message);
  return [
    ...errors,
    ...problems.map((message) => ({ tone: "bad", message })),
    ...inOrder([
      ...verdicts,
      ...study.findings.map((finding) => ofFinding(finding, {})),
      ...study.functions.flatMap(findingsOf).filter((remark) => !isSaid(remark)),
      ...study.unread.map(({ where, reason }) => ({ tone: "unknown", message: `Not read: ${where}: ${reason}` })),
    ]),
  ];
}

const sentencesOf = (text) => (text ?? "").split(/(?<=\.) +(?=[A-Z`])/).filter((sentence) => sentence.trim());

/** A finding does not say again what a verdict on its function has quoted, unless another loop has it too. */
export function withoutRepeats(remarks) {
  return remarks.flatMap((remark) => {
    if (!remark.topic) return [remark];
    const others = remarks.filter((other) => other !== remark && other.owner === remark.owner);
    const sayers = (sentence) => others.filter(({ message, advice }) => `${message} ${advice}`.includes(sentence));
    const isQuoted = (sentence) => sayers(sentence).length > 0 && sayers(sentence).every(({ verdict }) => verdict);
    const [message, advice] = [remark.message, remark.advice].map((text) => sentencesOf(text).filter((each) => !isQuoted(each)).join(" "));
    return message || advice ? [{ ...remark, message, advice }] : [];
  });
}

// The page draws the banks that the terminal spells out.
const withoutBanks = (message) => message.replace(/ Words that \d+ lanes ask of each bank: \[[.\d#]+\]\./, "");

export const remarkText = ({ verdict, expectation, topic, message, advice }) => [
  verdict && h("p", h("b", verdict), " ", h("code", expectation)),
  h("p", topic && h("span.topic", `${topic}: `), told(withoutBanks(message))),
  inPageWords(advice ?? "").trim() && h("p.faint", told(advice)),
];

export function remarkRow(remark, onclick) {
  const line = remark.line && (remark.owner ? `:${remark.line}` : `line ${remark.line}`);
  const loop = !remark.owner && remark.loop && `loop at ${remark.loop.line ? `line ${remark.loop.line}, ` : ""}${remark.loop.address ?? ""}`;
  const place = loop || shortName(remark.owner ?? "") + (line ?? "") + (remark.loop?.hasTwin && remark.loop.address ? ` at ${remark.loop.address}` : "");
  return h(
    `${onclick ? "button" : "div"}.remark`,
    onclick ? { onclick: () => onclick(remark) } : {},
    mark(remark.tone),
    h("div", h("span.place.clip", { title: place }, place), remarkText(remark)),
  );
}
