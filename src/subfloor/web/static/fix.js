// Mending a scalar loop or a kernel: the patch that was tried, its evidence and what it assumes, and a button that applies it.

import { run, stop } from "./api.js";
import { fill, h, told } from "./dom.js";

const TONES = { good: "good", bad: "bad", warning: "warning", faint: "faint", title: "title" };

const sentence = ({ text, style }) => h(`p.${TONES[style] ?? ""}`, told(text));
const patchLine = (line) => h(`div.${{ "+": "good", "-": "bad", "@": "faint" }[line[0]] ?? ""}`, line);

/** Of the loop at `line`, or else the kernel `symbol`. `onApply` is given the mended text, and the flags that it needs. */
export function offerFix(draft, { title, line, symbol }, event, onApply) {
  const content = h("div.scroll");
  const actions = h("div.toolbar");
  const dialog = h("dialog.fix", { "aria-label": "Fix" }, h("h2", title), content, actions);
  const close = h("button", { onclick: () => dialog.close() }, "Close");
  const [request, text] = [draft.request(), draft.text];

  async function search(assume, click) {
    fill(content, h("p.is-busy", `Trying remedies. Each is built${line ? ", run beside the original on your machine, and timed" : " and read; none is run"}.`));
    fill(actions, close);
    const found = await run("/api/fix", { draft: request, line, function: symbol, assume }, click, { lane: "fix" }).catch((error) => error);
    if (found.isStale) return;
    if (found instanceof Error) return fill(content, h("pre.said", found.message));
    const apply = () => {
      if (draft.text !== text) return fill(content, h("p.bad", "The file has changed since this was tried. Press Fix again."));
      dialog.close();
      onApply(found.text, found.flags);
    };
    const again = (needs) => h("button", { onclick: (next) => search([...new Set([...assume, ...needs])], next) }, `Assume ${needs.join(" and ")}`);
    fill(content, found.said.map(sentence), found.patch && h("pre.patch", found.patch.trimEnd().split("\n").slice(2).map(patchLine)));
    fill(actions, found.text != null ? h("button.primary", { onclick: apply }, "Apply") : found.needs.map(again), close);
  }

  dialog.onclose = () => (stop("fix"), dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
  search([], event);
}
