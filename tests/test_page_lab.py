"""The Step, Profile and Learn views, in a real browser."""

import platform
import re

import pytest
from browser import chromium, page, press, record, server  # noqa: F401
from playwright.sync_api import expect
from support import tool

from subfloor.facts.evidence import shown_path
from subfloor.features.lessons.catalogue import lessons
from subfloor.model.program import Input
from subfloor.operations.run import RunRequest, trace
from subfloor.views.document import as_json
from subfloor.web.routes.step import Traced

# ruff: noqa: F811
pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the programs are for x86-64")

CHANGED = re.compile(r"\bchanged\b")
MARKUP = "<img src=x onerror=alert(1)>"
WORK = f"""#include <stdio.h>
#include <time.h>
__attribute__((noipa)) double chain(double x, long n) {{
    while (n--) x = x * 0.5 + 1; /* {MARKUP} */
    return x;
}}
int main(int argc, char **argv) {{
    while (clock() < CLOCKS_PER_SEC * 0.3) chain(1, 1000000);
    puts(argv[argc - 1]);
}}
"""


def register(page, name):
    return page.locator(f'.machine:visible [data-register="{name}"]')


def card(page, title):
    return page.locator(f'.machine:visible [aria-label="{title}"]')


def start(page, server, **state):
    page.goto(server.link({f"step.{key}": value for key, value in state.items()}, view="step"))
    press(page, "Run")
    expect(page.locator(".count")).to_contain_text("0 of")


def seek(page, step):
    page.get_by_label("Position").fill(str(step))


def sent(page):
    paths = []
    page.on("request", lambda request: paths.append(request.url.split("/", 3)[3]))
    return paths


def test_stepping_forwards_and_back_shows_what_changed(server, page):
    start(page, server)
    page.keyboard.press("ArrowRight")
    press(page, "Step forward")
    expect(register(page, "xmm0").locator(".cell.changed")).to_have_text(["2", "4", "6", "8"])
    numbers = page.locator('[data-variable="numbers"] .cell')
    expect(numbers).to_have_text(["1", "2", "3", "4"])
    page.get_by_label("Lanes of xmm0").select_option("int64")
    expect(register(page, "xmm0").locator(".cell")).to_have_text([str(4 << 32 | 2), str(8 << 32 | 6)])

    seek(page, 4)
    expect(numbers).to_have_text(["2", "4", "6", "8"])
    expect(page.locator(".slot.changed")).to_contain_text("_start+")
    expect(register(page, "rsp")).to_have_class(CHANGED)
    expect(page.locator(".moment > div").last).to_contain_text("line 22")
    expect(page.locator("#step .line-lit")).to_have_count(1)

    seek(page, 16)
    expect(page.locator('[data-flag="ZF"].changed')).to_have_text("ZF 1")
    expect(register(page, "rbx").locator(".value")).to_have_text("20")
    seek(page, 23)
    expect(card(page, "Output").locator(".changed")).to_have_text("Done\n")
    expect(card(page, "System calls")).to_contain_text('write(fd=1, buffer="Done\\n", count=5) = 5')
    press(page, "Step back")
    expect(card(page, "Output")).to_contain_text("Nothing yet")
    page.keyboard.press("End")
    expect(page.locator(".ending.good")).to_contain_text("exited with status 0")
    page.keyboard.press("Home")
    expect(numbers).to_have_text(["1", "2", "3", "4"])
    expect(register(page, "rbx").locator(".value")).to_have_text("0")


def test_a_link_runs_nothing_and_a_reload_keeps_the_place(server, page):
    paths = sent(page)
    page.goto(server.link({"step.src": "mov rax, -5\nneg rax\nnop\n", "step.at": "2"}, view="step"))
    expect(page.locator("#step .ace_content")).to_contain_text("neg rax")
    page.get_by_role("button", name="Run", exact=True).dispatch_event("click")  # A script's click is no person's.
    expect(page.locator("#step .failure")).to_contain_text("waits for a click")
    assert "api/trace" not in paths
    press(page, "Run")
    expect(register(page, "rax").locator(".value")).to_have_text("5")
    page.keyboard.press("ArrowLeft")
    page.wait_for_url(re.compile(r"step\.at=1"))
    page.reload()
    expect(register(page, "rax").locator(".value")).to_have_text("-5")
    assert paths.count("api/trace") == 1
    page.locator("#step .ace_content").click()
    page.keyboard.type("x")
    expect(page.locator(".stepper")).to_be_hidden()


def test_a_crash_and_an_error_stand_on_their_lines(server, page):
    start(page, server, src="mov edx, 9\nmov ecx, 2\ndiv ecx\n")
    press(page, "To the end")
    expect(page.locator(".ending.bad")).to_contain_text("edx is the upper half of the dividend")
    expect(page.locator('.chip.bad[data-line="3"]')).to_contain_text("SIGFPE")
    page.locator("#step .ace_content").click()
    page.keyboard.type("mov rax, ecx")
    page.keyboard.press("Control+Enter")
    expect(page.locator('.chip.bad[data-line="4"]')).to_contain_text("invalid combination")


def test_a_file_with_input_and_the_c_library_keeps_its_text_as_text(server, page):
    (server.folder / "echo it.c").write_text(
        '#include <stdio.h>\nchar line[40];\nint main(void) { printf("[%s]", fgets(line, 40, stdin)); }\n'
    )
    start(page, server, file="echo it.c", lang="c", stdin=MARKUP)
    press(page, "To the end")
    expect(card(page, "Output").locator("pre")).to_have_text(f"[{MARKUP}]")
    assert page.locator("main img").count() == 0
    reply = server.post("/api/trace", {"draft": {"path": "echo it.c"}, "stdin": "é"}, clicked=True)
    assert [(s["library"], s["printed"]) for s in reply.json["trace"]["steps"] if s["printed"]] == [(True, "[é]")]


def test_stepping_arm_code(server, page):
    start(page, server, lang="arm")
    press(page, "To the end")
    expect(register(page, "v0").locator(".cell")).to_have_text(["30"] * 4)
    expect(page.locator('[data-flag="C"]')).to_have_text("C 1")
    expect(page.locator(".slot").first).to_contain_text("sp-16")


@pytest.fixture(scope="module")
def work(server):
    (server.folder / "work.c").write_text(WORK)
    tool("gcc", "-O2", "-g", "work.c", "-o", "work", cwd=server.folder)


def expect_the_chain(page):
    expect(page.locator(".hot > button").first).to_contain_text("loop at work.c:4")
    expect(page.locator(".verdict")).to_contain_text("low-ilp")
    expect(page.locator("#profile .instruction", has_text="low-ilp").first).to_contain_text(re.compile("mulsd|addsd"))
    expect(page.locator(".heat", has_text="%").first).to_be_visible()
    expect(page.locator("#profile .source").first).to_contain_text(MARKUP)
    assert page.locator("main img").count() == 0


def test_a_program_is_profiled_after_a_click(server, page, work):
    paths = sent(page)
    page.goto(server.link({"profile.args": f"'{MARKUP}'"}, view="profile"))
    page.get_by_label("Program").select_option("work")
    expect(page.get_by_role("button", name="Run")).to_be_enabled()
    assert "api/profile/run" not in paths
    press(page, "Run")
    expect_the_chain(page)
    expect(page.locator(".hot pre")).to_have_text(MARKUP)
    page.wait_for_url(re.compile(r"profile\.program=work"))
    page.reload()
    expect_the_chain(page)
    assert paths.count("api/profile/run") == 1


def test_a_recording_opens(server, page, work):
    record(server, "work")
    page.goto(server.link(view="profile"))
    page.get_by_label("Recording").select_option("perf.data")
    expect_the_chain(page)
    page.locator(".verdict button").first.click()
    expect(page.locator("#profile .instruction.lit").first).to_contain_text("low-ilp")


def test_refusals(server, work, tmp_path):
    asks = {
        "/api/trace": {"draft": {"text": "nop", "language": "nasm"}},
        "/api/profile/run": {"program": "work"},
        "/api/lesson/check": {"lesson": "registers", "source": "nop"},
    }
    assert [server.post(path, body).status for path, body in asks.items()] == [403] * 3
    (tmp_path / "other").write_text("")
    for path, body, words in (
        ("/api/profile/run", {"program": str(tmp_path / "other")}, "outside the working folder"),
        ("/api/profile/open", {"path": str(tmp_path / "other")}, "outside the working folder"),
        ("/api/profile/open", {"path": "work.c"}, "no perf.data"),
        ("/api/profile/run", {"program": "work.c"}, "not executable"),
        ("/api/profile/run", {"program": "work", "seconds": 61}, "60 s at most"),
        ("/api/profile/run", {"program": "work", "arguments": "'"}, "cannot be split"),
        ("/api/lesson/program", {"lesson": "tensor-cores", "source": ""}, "GPU code cannot be stepped"),
    ):
        reply = server.post(path, body, clicked=True)
        assert (reply.status, words in reply.json["error"]) == (400, True), reply.text


def test_a_lesson_from_failing_to_solved(server, page):
    page.goto(server.link(view="learn"))
    expect(page.locator("article h1")).to_have_text("Registers")
    press(page, "Hint")
    expect(page.locator(".results")).to_contain_text("two results at once")
    page.locator("#learn .ace_content").click()
    page.keyboard.type("mov rax, 40")
    press(page, "Check")
    expect(page.locator(".results")).to_contain_text("rax ended as 40, and should be 23")
    press(page, "Step through this case")
    press(page, "Step forward")
    expect(register(page, "rdi").locator(".value")).to_have_text("12")
    press(page, "Close")

    page.reload()
    expect(page.locator("#learn .ace_content")).to_contain_text("mov rax, 40")
    expect(page.locator(".progress")).to_have_text("0 of 14 solved")
    press(page, "Solution")
    press(page, "Put it in the editor")
    press(page, "Check")
    expect(page.locator(".results")).to_contain_text("Solved.")
    page.locator("#learn .ace_content").click()
    page.keyboard.type(";")
    expect(page.locator(".results")).to_be_empty()
    press(page, "Check")
    press(page, "Next: Memory")
    page.wait_for_url(re.compile(r"learn\.lesson=memory"))
    page.reload()
    expect(page.locator("article h1")).to_have_text("Memory")
    expect(page.locator(".progress")).to_have_text("1 of 14 solved")
    press(page, "≡ Cheat sheet")
    expect(page.locator(".sheet")).to_contain_text("Callee-saved")


def test_a_function_is_stepped_from_a_supplied_caller(server, page):
    page.goto(server.link({"learn.lesson": "stack"}, view="learn"))
    press(page, "Step through")
    press(page, "To the end")
    expect(page.locator(".ending.bad")).to_contain_text("odd number of pushes")
    expect(page.locator('.chip.bad[data-line="3"]')).to_be_visible()


def test_a_lesson_shows_what_the_compiler_made(server, page):
    page.goto(server.link({"learn.lesson": "compiler-output"}, view="learn"))
    press(page, "Check")
    expect(page.locator(".results")).to_contain_text("one element at a time")
    expect(page.locator(".lesson-listing")).to_contain_text("[rdi+8]")


@pytest.mark.parametrize("name", [name for name, lesson in lessons().items() if not lesson.is_for_gpu])
def test_each_solution_steps_to_a_clean_end(server, name):
    program = server.post("/api/lesson/program", {"lesson": name, "source": lessons()[name].solution}).json
    draft = {"text": program["source"], "language": program["language"], "flags": " ".join(program["flags"])}
    trace = server.post("/api/trace", {"draft": draft, "stdin": program["stdin"]}, clicked=True).json["trace"]
    assert (trace["exit_code"], trace["truncated"], trace["notes"]) == (0, False, [])
    assert len(trace["steps"]) > 5


def test_a_long_run_shows_its_end_and_its_warnings_and_an_endless_one_stops(server, page, write):
    source = "section .data\nleft db -1\ncount dq 0\nsection .text\nmov ecx, 6000\nagain: inc qword [count]\n"
    path = write("long.asm", source + "loop again\nrte\n")
    # The page's own limit of steps would take seconds to reach.
    answer = as_json(Traced(shown_path(str(path)), trace(RunRequest((Input(str(path)),)), 100)))
    page.route("**/api/trace", lambda route: route.fulfill(body=answer), times=1)
    start(page, server, src=path.read_text())
    expect(page.locator('.chip.warning[data-line="8"]')).to_contain_text("label alone")
    count = page.locator('[data-variable="count"] .cell')
    seek(page, 100)
    expect(count).to_have_text(["50"])
    expect(page.locator(".ending")).to_have_count(0)
    press(page, "To the end")
    expect(page.locator(".ending.warning")).to_contain_text("line 8")
    expect(register(page, "rcx").locator(".value")).to_have_text("0")
    expect(count).to_have_text(["6000"])
    expect(page.locator('[data-variable="left"] .cell')).to_have_text(["-1"])
    page.get_by_label("Type of count").select_option("uint32")
    expect(count).to_have_text(["6000", "0"])
    page.goto(server.link({"step.src": "jmp $"}, view="step"))
    press(page, "Run")
    press(page, "Stop")
    expect(page.locator("#step .is-busy")).to_have_count(0)
