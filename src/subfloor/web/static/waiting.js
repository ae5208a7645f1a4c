// What stands in for a long job's answer: how far it is, and a way to stop it.

import { progressOf } from "./api.js";
import { h } from "./dom.js";
import { follower } from "./follow.js";

/** It follows the request in `lane` for as long as it is on the page. */
export function waiting(lane, title, onStop) {
  const started = Date.now();
  const [bar, stage, within, clock] = [h("progress", { "aria-label": title }), h("p.clip", "Opening it"), h("p.clip.mono"), h("span.spacer")];
  const element = h("div.waiting", h("b.clip", title), bar, stage, within, h("footer", clock, h("button", { onclick: onStop }, "Stop")));
  const following = follower(look, 500);

  async function look() {
    if (!element.isConnected) return following.stop();
    clock.textContent = `${Math.round((Date.now() - started) / 1000)} s`;
    const now = await progressOf(lane);
    if (!now.what) return; // Between two stages.
    if (now.share == null) bar.removeAttribute("value");
    else bar.value = now.share;
    stage.textContent = now.what + (now.share == null ? "" : `: ${Math.floor(100 * now.share)}%`);
    within.textContent = now.within;
  }

  following.start();
  return element;
}
