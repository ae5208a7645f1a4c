"""The page loses nothing that was typed, and keeps no answer about a file that has changed."""

# ruff: noqa: F811
import json
import platform
import re

import pytest
from browser import box, chromium, editor, listing, open_file, page, press, record, retype, server, tab  # noqa: F401
from playwright.sync_api import expect
from support import tool

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the programs are for x86-64")


def test_every_draft_survives(server, page):
    saved = server.folder / "saved.c"
    saved.write_text("int on_disk;\n")
    page.goto(server.link(src="int first;"))
    retype(page, "int in_c;")
    box(page, "Flags").fill("-O1 -DOWN=1")
    box(page, "Language").select_option("nasm")
    expect(box(page, "Flags")).to_have_value("")
    retype(page, "in_nasm: ret")
    open_file(page, "saved.c")
    expect(editor(page)).to_have_text("int on_disk;")
    editor(page).click()
    page.keyboard.press("Control+z")
    expect(editor(page)).to_have_text("int on_disk;")
    retype(page, "int edited;")

    tab(page, "Compare")
    saved.write_text("int saved_outside;\n")
    expect(page.locator("#compare .standing")).to_contain_text("has been saved since")
    page.reload()
    expect(page.locator("#compare")).to_be_visible()
    page.go_back()
    expect(editor(page)).to_have_text("int edited;")
    page.go_back()
    expect(editor(page)).to_have_text("in_nasm: ret")
    box(page, "Language").select_option("c")
    expect(editor(page)).to_have_text("int in_c;")
    expect(box(page, "Flags")).to_have_value("-O1 -DOWN=1")
    retype(page, "int newest(void) { return OWN; }")
    page.go_back()
    expect(editor(page)).to_have_text("in_nasm: ret")
    page.go_back()
    expect(editor(page)).to_contain_text("newest")
    tab(page, "Compare")  # Its second side's flags are made from the person's own, and so need no click.
    expect(page.locator(".cards")).to_contain_text("newest")

    tab(page, "Step")
    retype(page, "mov eax, 77")
    box(page, "Language").select_option("c")
    expect(editor(page)).to_contain_text("main")
    open_file(page, "saved.c")
    expect(editor(page)).to_contain_text("saved_outside")
    page.reload()
    box(page, "Language").select_option("nasm")
    expect(editor(page)).to_have_text("mov eax, 77")


def test_edit_follows_headers_and_tells_of_a_deleted_file(server, page):
    (server.folder / "value.h").write_text("#define VALUE 17\n")
    (server.folder / "uses.c").write_text('#include "value.h"\nint f(void) { return VALUE; }\n')
    page.goto(server.link(file="uses.c"))
    expect(listing(page)).to_contain_text(re.compile("eax, (17|0x11)"))
    (server.folder / "value.h").write_text("#define VALUE 7\n")
    expect(listing(page)).to_contain_text("eax, 7")
    (server.folder / "uses.c").unlink()
    expect(page.locator("#edit .banner")).to_contain_text("There is no file uses.c")
    expect(page.locator("#edit .pane-title").first).not_to_contain_text("follows your saves")


def test_library_follows_a_rebuild(server, page):
    def build(stack="", **bodies):
        code = "".join(f".globl {name}\n.type {name},@function\n{name}: {body}\nret\n" for name, body in bodies.items())
        (server.folder / "bar.s").write_text(code + f'.section .note.GNU-stack,"{stack}"\n')
        tool("gcc", "-shared", "-nostdlib", "bar.s", "-o", "libbar.so.1", cwd=server.folder)

    build(wanted="nop", other="nop")
    page.goto(server.link({"library.file": "libbar.so.1", "library.baseline": "x86-64"}, view="library"))
    page.locator("#library .entry", has_text="wanted").click()
    press(page, "Audit")
    expect(page.locator(".audit .verdict")).to_contain_text("Nothing fails")
    build("x", earlier="nop", wanted="nop")
    expect(page.locator(".audit .verdict")).to_contain_text("1 fails")
    press(page, "Function")
    page.reload()
    expect(page.locator("#library .about h3")).to_have_text("wanted")
    build(other="nop")
    expect(page.locator("#library .about")).to_contain_text("wanted is not in this build")
    open_file(page, "libbar.so")
    expect(page.locator("#library > .banner")).to_contain_text("There is no file libbar.so in")


def test_a_reload_keeps_the_place_in_a_list_sorted_by_a_fact(server, page):
    code = "".join(f".type f{n},@function\nf{n}:\n{'nop;' * n}ret\n.size f{n},.-f{n}\n" for n in range(80))
    (server.folder / "list.s").write_text(code.replace("nop;", "incl %eax;"))
    tool("gcc", "-c", "list.s", cwd=server.folder)
    place = {"library.file": "list.o", "library.sort": "instructions", "library.fn": "f1"}
    page.goto(server.link(place, view="library"))
    chosen = page.locator('#library .entry[aria-selected="true"][data-index="78"]')
    expect(chosen).to_be_in_viewport()


def test_profile_follows_its_program_and_its_recording(server, page):
    def build(name):
        loop = f"void {name}(void) {{ for (volatile long n = 0; n < 100000000; n++); }}"
        (server.folder / "spin.c").write_text(f"{loop}\nint main(int n) {{ do {name}(); while (n > 1); }}\n")
        tool("gcc", "spin.c", "-o", "spin", cwd=server.folder)

    page.goto(server.link(view="profile"))
    expect(box(page, "Program")).to_contain_text("no program")
    build("older")
    box(page, "Program").select_option("spin")
    box(page, "Arguments").fill("for-ever")
    press(page, "Run")
    press(page, "Stop")
    box(page, "Arguments").fill("")
    press(page, "Run")
    hot = page.locator("#profile .hot")
    expect(hot).to_contain_text("older")
    box(page, "Time limit").select_option("30")
    page.reload()
    expect(hot).to_contain_text("older")
    record(server, "spin")
    build("newer")
    expect(page.locator("#profile h3:visible")).to_contain_text(["built again"])
    box(page, "Recording").select_option("perf.data")
    expect(hot).to_be_visible()
    record(server, "spin")
    expect(hot).to_contain_text("newer")


def test_compare_and_step_follow_headers_that_change_or_appear(server, page):
    header = server.folder / "amount.h"
    (server.folder / "adds.c").write_text('#include "amount.h"\nint main(int n) { return n AMOUNT; }\n')
    page.goto(server.link({"compare.flags": "-O0"}, view="compare", file="adds.c"))
    expect(page.locator("#compare .banner")).to_contain_text("amount.h: No such file")
    header.write_text("#define AMOUNT ^ 5\n")
    expect(listing(page, "Both listings")).to_contain_text("xor")
    header.write_text("#define AMOUNT & 6\n")
    expect(listing(page, "Both listings")).to_contain_text("and")

    tab(page, "Step")
    open_file(page, "adds.c")
    expect(editor(page)).to_contain_text("AMOUNT")
    press(page, "Run")
    expect(page.locator("#step .stepper")).to_be_visible()
    header.write_text("#define AMOUNT | 8\n")
    for _ in range(2):
        expect(page.get_by_text("has changed since the last run")).to_be_visible()
        expect(page.locator("#step .stepper")).to_be_hidden()
        page.reload()


def test_links_and_lessons_of_the_first_release_open_whole(server, page):
    """As that release wrote them: no language or file is spelt out, and a function goes by its place."""
    (server.folder / "old.c").write_text("int one(void) { return 1; }\nint two(void) { return 2; }\n")
    tool("gcc", "-c", "old.c", cwd=server.folder)
    source, answer = "int kept(int x) { return x + 1; } // é & #", "mov rax, 12345"
    link = {"src": source, "cc": "gcc", "target": "x86-64-v2", "flags": "-O1", "fn": "kept", "expect": "calls == 0"}
    link |= {"syntax": "att", "compare.flags": "-Os", "step.src": "mov ecx, 77", "step.stdin": "typed"}
    page.goto(server.link(link | {"library.file": "old.o", "library.fn": "1"}))
    page.evaluate(
        "(stored) => Object.assign(localStorage, stored)",
        {
            "subfloor.lesson.registers": json.dumps({"source": "nop", "isDone": True}),
            "subfloor.lesson.memory": json.dumps({"source": answer}),
        },
    )
    expect(editor(page)).to_have_text(source)
    expect(page.locator("#edit .tally")).to_have_text("1 holds")
    expect(listing(page)).to_contain_text("%rdi")
    for name, value in {"Compiler": "gcc", "Target": "x86-64-v2", "Flags": "-O1", "Functions": "kept"}.items():
        expect(box(page, name)).to_have_value(value)
    tab(page, "Compare")
    expect(box(page, "Right flags")).to_have_value("-Os")
    tab(page, "Library")
    expect(page.locator("#library .about h3")).to_have_text("two")
    page.wait_for_url(re.compile(r"library\.fn=two"))
    tab(page, "Step")
    expect(editor(page)).to_have_text("mov ecx, 77")
    expect(box(page, "Input")).to_have_value("typed")
    tab(page, "Learn")
    expect(page.locator("#learn .progress")).to_have_text("1 of 14 solved")
    expect(editor(page)).to_have_text(answer)
