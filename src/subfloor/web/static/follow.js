// Noticing that files have changed, so that no result outlives what it is about.

import { ask } from "./api.js";

/** Changes whenever one of the files does. It is empty for one file that is missing. */
export const stampOf = async (...paths) => (await ask("/api/stamps", { paths })).stamps.join(" ");

/** Whether the files that an answer is about, as its `followed` has them, are not what they were. */
export const isOutdated = async (followed) => followed?.paths.length > 0 && (await stampOf(...followed.paths)) !== followed.stamp;

/** Call `look` again and again between `start` and `stop`, which go with a view's `show` and `hide`. */
export function follower(look, milliseconds = 700) {
  let timer = null;
  function start() {
    clearTimeout(timer);
    const own = (timer = setTimeout(async () => {
      await look().catch(() => null); // `ask` tells of a server that is gone.
      if (timer === own) start();
    }, milliseconds));
  }
  return { start, stop: () => (clearTimeout(timer), (timer = null)) };
}
