"""The page is legible in a small window, says each thing once, and names only controls that it has."""

# ruff: noqa: F811
import re
import time

import pytest
from browser import FRONT, box, chromium, listing, page, press, retype, server, tab  # noqa: F401
from playwright.sync_api import expect
from support import tool

LOOPS = """// subfloor: vectorized and not spills
void a_function_with_a_name_that_is_long(float *restrict y, const float *x, int n) {
\tfor (int i = 0; i < n; i++) y[i] += 3 * x[i];
}
void g(int *y) {
\t// subfloor: vectorized
\twhile (*y)
\t\t*y++ *= 3;
}
"""
COVERED = """() => {
  const texts = [...document.querySelectorAll("#edit .ace_line")].map((line) => {
    const range = document.createRange();
    range.selectNodeContents(line);
    return range.getBoundingClientRect();
  });
  const meet = (a, b) => a.left < b.right && b.left < a.right && a.top + 2 < b.bottom && b.top + 2 < a.bottom;
  const chips = [...document.querySelectorAll("#edit .notes .chip")];
  return chips.filter((chip) => texts.some((text) => meet(chip.getBoundingClientRect(), text))).length;
}"""
CUT_OFF = """() => {
  const strips = "#top, .toolbar, .pane-title";
  const isCutOff = (control) => {
    const [own, room] = [control, control.closest(strips)].map((each) => each.getBoundingClientRect());
    return own.right > Math.min(room.right, innerWidth) || (control.type === "text" && own.width < 60);
  };
  const controls = [...document.querySelectorAll(`:is(${strips}) :is(button, input, select)`)];
  return controls.filter((each) => each.checkVisibility() && isCutOff(each)).map((each) => each.outerHTML);
}"""


def test_chips_never_cover_the_source(server, page):
    page.goto(server.link(src=LOOPS))
    expect(page.locator('#edit .notes .chip[data-line="7"]')).to_be_visible()
    for width in (1400, 1100, 900):
        page.set_viewport_size({"width": width, "height": 700})
        page.evaluate("() => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
        deadline = time.monotonic() + 10  # The editor places them after its next drawing.
        while covered := page.evaluate(COVERED):
            assert time.monotonic() < deadline, f"{covered} at {width} px"


def test_every_screen_has_room_at_900_pixels(server, page):
    def check(ready, *roomy):
        expect(ready).to_be_visible()
        assert page.evaluate(CUT_OFF) == []
        for selector, least in roomy:
            # In one step, since a list may be drawn anew between finding a row and measuring it.
            width = page.evaluate("s => document.querySelector(s).getBoundingClientRect().width", f"{FRONT} {selector}")
            assert width >= least, selector

    (server.folder / "small.c").write_text(LOOPS)
    tool("gcc", "-O2", "-c", "small.c", cwd=server.folder)
    page.set_viewport_size({"width": 900, "height": 700})
    state = {"file": "small.c", "library.file": "small.o", "library.sort": "bounds_checks", "project.file": "small.o"}
    page.goto(server.link(state))
    check(listing(page).locator(".instruction").first, (".editor", 400))
    assert page.locator("#edit > .toolbar").bounding_box()["height"] < 50
    box(page, "Language").select_option("ptx")
    check(page.get_by_role("heading", name="SASS"), (".editor", 400))
    tab(page, "Compare")
    check(page.locator("#compare .card"))
    tab(page, "Library")
    check(page.locator("#library .rows-window .entry").first, (".rows-window .name", 200))
    tab(page, "Project")
    check(page.locator("#project .map"))
    tab(page, "Profile")
    check(box(page, "Arguments"))
    tab(page, "Step")
    press(page, "Run")
    check(page.locator("#step .transport"))
    expect(page.locator('#step [data-variable="numbers"]')).to_be_in_viewport()
    tab(page, "Learn")
    check(page.locator("#learn .task"), ("article", 400), (".editor", 400))
    press(page, "Step through")
    check(page.locator("#learn .transport"))


def test_an_assemblers_warning_stands_on_its_line(server, page):
    page.goto(server.link(lang="nasm", src="global f\nf: ret\nsycall\n"))
    expect(page.locator('#edit .notes .chip.warning[data-line="3"]')).to_contain_text("label alone")


def test_a_sentence_stands_once_and_a_bad_comment_costs_no_other_verdict(server, page):
    page.goto(server.link(src=LOOPS))
    remarks = page.locator("#edit .remarks")
    expect(page.locator("#edit .tally")).to_have_text("1 fails1 holds")
    for sentence in ("works on 4 floats at a time", "one element at a time"):
        assert remarks.inner_text().count(sentence) == 1
    retype(page, LOOPS.replace("\t// subfloor: vectorized", "\t// subfloor: vectorised"))
    expect(page.locator('#edit .notes .chip[data-line="6"]')).to_contain_text("vectorised")
    expect(page.locator("#edit .tally")).to_have_text("1 holds")


@pytest.mark.parametrize(
    ("state", "said"),
    [
        ({"lang": "hip", "cc": "bundled", "src": "__global__ void k(int *p) { *p = mistyped; }"}, "mistyped"),
        ({"lang": "rust", "cc": "clang"}, "the Compiler setting rustc"),
        ({"file": "overlap.c", "flags": "-O2"}, "Fix line 2"),
        ({"view": "library", "library.file": "overlap.o", "library.tab": "audit", "library.baseline": "sm_80"}, "GPUs"),
    ],
)
def test_messages_name_the_pages_controls(server, page, state, said):
    source = "void f(int *a, int *b, int n) {\n  for (int i = 0; i < n; i++)\n    a[i] += b[i];\n}\n"
    (server.folder / "overlap.c").write_text(source)
    tool("gcc", "-c", "overlap.c", cwd=server.folder)
    page.goto(server.link(state))
    messages = page.locator(f"{FRONT} :is(.remarks, .banner):visible").first
    expect(messages).to_contain_text(said)
    assert not re.search(r"(?<![\w-])--[a-z]|after --|subfloor fix|[Ii]nstall", messages.inner_text())


def test_what_is_no_option_of_ours_is_left_as_it_is(server, page):
    page.goto(server.link(view="library"))
    same = ["Run `perf record --user-regs --target x`.", "    3 | x = a, --target;", "Try --use_fast_math or --cc-x."]
    changed = {
        "Use --cc nvcc or --cc bundled.": "Use the Compiler setting nvcc or the Compiler setting bundled.",
        "Pick another GPU with --target.": "Pick another GPU with the Target setting.",
        "--baseline names two CPUs.": "The Oldest CPU setting names two CPUs.",
        "--no-trace leaves that out.": "--no-trace (on the command line) leaves that out.",
    }
    reword = "async (all) => all.map((await import('/static/words.js')).inPageWords)"
    assert page.evaluate(reword, [*same, *changed]) == [*same, *changed.values()]
