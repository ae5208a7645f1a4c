// Choosing a file of the served folder.
//
//   const file = await pickFile((file) => !file.language);   A built one: { path, size, language }, or null.

import { ask } from "./api.js";
import { h, number, textBox } from "./dom.js";
import { Rows } from "./rows.js";

const WHOLE_NAME = /\w\.[a-z]\w*(\.\d+)*$/i;

export const sizeText = (bytes) =>
  bytes < 1e6 ? `${number(Math.ceil(bytes / 1e3))} kB` : `${number(Math.round(bytes / 1e5) / 10)} MB`;

/** `extra` is a promise of entries that come first, each { path, about }. */
export function pickFile(isWanted = () => true, extra = []) {
  let all = [];
  let matching = [];
  let chosen = null;
  const choose = (file) => ((chosen = file ?? null), dialog.close());
  const search = textBox("Find a file", { placeholder: "Type a part of a name, or a whole path", oninput: narrow });
  const dialog = h("dialog.picker", { "aria-label": "Open a file" }, search);
  const draw = (index) => {
    const file = matching[index];
    const about = file.about ?? (file.size == null ? "as typed" : `${file.language ?? "built"} · ${sizeText(file.size)}`);
    return h("div.file", { onclick: () => choose(file) }, h("span.mono.clip", file.path), h("span.faint", about));
  };
  const rows = new Rows(dialog, { label: "Files", height: 28, draw, onEnter: (index) => choose(matching[index]) });
  const status = dialog.appendChild(h("div.status", "Looking…"));

  function narrow() {
    const words = search.value.toLowerCase().split(/\s+/);
    matching = all.filter((file) => words.every((word) => file.path.toLowerCase().includes(word)));
    // A path means that file, and never another whose name has it as a part.
    const path = search.value.trim().replace(/^\.\//, "");
    const isNamed = (file) => file.path === path || file.path.endsWith(`/${path}`);
    const named = [...matching, ...all].find((file) => file.path === path) ?? matching.find(isNamed);
    const first = named ?? (WHOLE_NAME.test(path) ? { path } : null);
    if (first) matching = [first, ...matching.filter((file) => file !== first)];
    rows.setCount(matching.length);
    if (matching.length) rows.moveTo(0);
  }

  const listed = Promise.all([ask("/api/files"), extra]).then(
    ([{ files, is_complete }, first]) => {
      all = [...first, ...files.filter((file) => isWanted(file) && !first.some(({ path }) => path === file.path))];
      status.textContent = is_complete ? `${number(all.length)} to choose from` : "Not all are listed. Type a path.";
      narrow();
    },
    (error) => (status.textContent = error.message),
  );
  search.onkeydown = (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step && matching.length) rows.moveTo(rows.cursor + step);
    else if (event.key !== "Enter") return;
    else listed.then(() => choose(matching[rows.cursor] ?? (search.value ? { path: search.value } : null)));
    event.preventDefault();
  };
  dialog.onclick = (event) => event.target === dialog && dialog.close();
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => (dialog.remove(), resolve(chosen))));
}
