// Step: run a small program once, then move through what it did, forwards and back.

import { ask, run, stop } from "../api.js";
import { addStyles, field, fill, h, prose, setOptions, splitter, textBox } from "../dom.js";
import { Editor } from "../editor.js";
import { follower, isOutdated, stampOf } from "../follow.js";
import { pickFile } from "../picker.js";
import { state } from "../state.js";
import { keep, kept } from "./kept.js";
import { showErrors, Stepper } from "./stepper.js";

const KINDS = {
  nasm: {
    title: "NASM",
    language: "nasm",
    text: `section .data
numbers: dd 1, 2, 3, 4
message: db "Done", 10

section .text
_start:
    movdqu xmm0, [numbers]  ; four numbers at once
    paddd  xmm0, xmm0
    movdqu [numbers], xmm0
    call   total

    mov    eax, 1           ; write(1, message, 5)
    mov    edi, 1
    lea    rsi, [message]
    mov    edx, 5
    syscall
    mov    eax, 60          ; exit(0)
    xor    edi, edi
    syscall

total:
    mov    ecx, 4
.next:
    add    ebx, [numbers + rcx*4 - 4]
    dec    ecx
    jnz    .next
    ret
`,
  },
  gnu: {
    title: "GNU assembly",
    language: "assembler",
    text: "    mov $6, %rax\n    push %rax\n    imul %rax, %rax\n    pop %rbx\n    sub %rbx, %rax\n",
  },
  arm: {
    title: "AArch64 assembly",
    language: "assembler",
    target: "aarch64",
    text: "    mov x0, #6\n    str x0, [sp, #-16]!\n    mul x0, x0, x0\n    ldr x1, [sp], #16\n    subs x0, x0, x1\n    dup v0.4s, w0\n",
  },
  c: {
    title: "C",
    language: "c",
    flags: "-O1",
    text: `#include <stdio.h>

int numbers[4] = {1, 2, 3, 4};

int main(void) {
    int total = 0;
    for (int i = 0; i < 4; i++)
        total += numbers[i] *= 2;
    printf("%d\\n", total);
    return 0;
}
`,
  },
};
const RUNNABLE = { nasm: "nasm", assembler: "gnu", "assembler-with-cpp": "gnu", c: "c", "c++": "c" };

export async function mount(section) {
  await addStyles("/static/views/lab.css");
  let saved = null; // The file, as it was last read.
  let followed = null; // The files that the trace in sight was built from.
  const kindName = () => (Object.hasOwn(KINDS, state.get("step.lang")) ? state.get("step.lang") : "nasm");
  const kind = () => KINDS[kindName()];
  const path = () => state.get("step.file");
  const text = () => state.get("step.src", path() ? (saved?.text ?? "") : kind().text);
  const request = () => ({
    draft: { text: text(), path: path() || null, language: kind().language, target: kind().target ?? null, flags: flags.value },
    stdin: stdin.value.replaceAll("\\n", "\n"),
  });

  const change = (changes) => (state.set({ ...changes, "step.at": null }), present(null));
  const language = h("select", { "aria-label": "Language", onchange: changeLanguage });
  const flags = textBox("Flags", { placeholder: "none", oninput: () => change({ "step.flags": flags.value }) });
  const stdin = textBox("Input", { placeholder: "\\n ends a line", oninput: () => change({ "step.stdin": stdin.value }) });
  const fields = [field("Flags", flags), field("Input", stdin)];
  for (const each of fields) each.classList.add("wide");
  const banner = h("div.banner.bad.failure", { role: "alert", hidden: true });
  const fileName = h("span.mono.clip");
  const revert = h("button", { onclick: () => (change({ "step.src": null }), show()), hidden: true }, "Back to saved");
  const sourcePane = h("div.pane", h("div.pane-title", h("h2", "Source"), fileName, h("span.spacer"), revert));
  const invitation = h(
    "div.empty",
    h("h3", "Run it, then step either way"),
    h("p", "Run starts this code on your machine and records every instruction. You then move through the record with ← and →."),
    h("p", prose("It begins at `_start` or `main`, or else at the first line. A few bare instructions are enough.")),
  );
  const outdated = h("p.chip.warning.outdated", { hidden: true }, "A file that it includes has changed since the last run.");
  invitation.append(outdated);
  const machinePane = h("div.pane", invitation);
  machinePane.style.flexGrow = 1.3;
  const body = h("div.across", sourcePane, splitter(), machinePane);
  const stopButton = h("button", { onclick: () => (stop("step"), setRunning(false)), hidden: true }, "Stop");
  const following = follower(look);
  const controls = [stopButton, h("button", { onclick: openFile }, "Open…"), field("Language", language), fields];
  fill(section, h("div.toolbar", h("button.primary", { onclick: start, title: "Ctrl+Enter" }, "Run"), controls), banner, body);

  const editor = new Editor(sourcePane, { onChange: (typed) => (change({ "step.src": typed }), showFile()), onSubmit: start });
  const stepper = new Stepper(machinePane, editor, { onMove: (at) => state.set({ "step.at": at || null }) });

  function present(traced) {
    [followed, invitation.hidden, outdated.hidden] = [traced?.followed, !!traced, true];
    stepper.show(traced, Number(state.get("step.at")));
  }

  async function look() {
    const seen = followed;
    if (path() && (await stampOf(path())) !== (saved?.stamp ?? "")) return show();
    if ((await isOutdated(seen)) && seen === followed) (present(null), (outdated.hidden = false));
  }

  function setRunning(isRunning) {
    body.classList.toggle("is-busy", isRunning);
    stopButton.hidden = !isRunning;
  }

  function fail(error) {
    fill(banner, h("pre", error.message)).hidden = false;
  }

  function showFile() {
    fileName.textContent = path();
    revert.hidden = !path() || state.get("step.src", null) == null;
  }

  async function read() {
    const asked = path();
    const file = asked ? await ask("/api/file", { path: asked }).catch((error) => (fail(error), null)) : null;
    if (asked !== path()) return;
    saved = file;
    editor.open(path() ? `file ${path()}` : kindName(), text(), saved?.language ?? kind().language);
  }

  async function start(event) {
    banner.hidden = true;
    if (path()) await read();
    if (path() && !saved) return;
    const asked = request();
    setRunning(true);
    try {
      const traced = await run("/api/trace", asked, event, { lane: "step" });
      keep("step", asked, traced);
      if (JSON.stringify(asked) === JSON.stringify(request())) present(traced), stepper.forward.focus();
    } catch (error) {
      if (error.isStale) return;
      present(null);
      fail(error);
      showErrors(editor, error.message, path().split("/").at(-1) || "source.");
    }
    setRunning(false);
  }

  function changeLanguage() {
    // An assembly file does not say which processor it is for.
    const isSameFile = path() && saved?.language.startsWith(KINDS[language.value].language);
    if (isSameFile) change({ "step.lang": language.value, "step.flags": null });
    else state.visit({ "step.lang": language.value, "step.file": null });
    show();
  }

  async function openFile() {
    const file = await pickFile(({ language }) => language in RUNNABLE);
    if (!file) return;
    state.visit({ "step.file": file.path, "step.lang": RUNNABLE[file.language] });
    show();
  }

  async function show() {
    state.settle("step", { "step.lang": kindName() });
    following.start();
    banner.hidden = true;
    setOptions(language, Object.entries(KINDS).map(([name, { title }]) => [name, title]), kindName());
    [flags.value, stdin.value] = [state.get("step.flags", kind().flags ?? ""), state.get("step.stdin")];
    await read();
    showFile();
    const last = kept("step", request());
    const isOld = await isOutdated(last?.followed).catch(() => true);
    present(isOld ? null : kept("step", request()));
    outdated.hidden = !isOld;
  }

  return { show, hide: following.stop };
}
