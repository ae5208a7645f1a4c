"""Whole projects and libraries in a browser: the survey, the audit, and how far each is."""

# ruff: noqa: F811
import json
import os
import platform
import re
import subprocess

import pytest
from browser import box, chromium, editor, listing, open_file, page, press, record, retype, server, tab  # noqa: F401
from playwright.sync_api import expect
from support import tool

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the programs are for x86-64")

SUM = """#include "kind.h"
KIND {name}(const KIND *a, int n) {{
    KIND sum = 0;
    for (int i = 0; i < n; i++)
        sum += a[i];
    return sum;
}}
"""


def project(folder, *names, flags="-O3"):
    (folder / "build").mkdir(parents=True)
    entries = [
        {"directory": str(folder / "build"), "file": f"../{name}", "command": f"gcc {flags} -I.. -c ../{name}"}
        for name in names
    ]
    (folder / "build/compile_commands.json").write_text(json.dumps(entries))
    return folder


def test_a_folder_is_surveyed_from_map_to_row_to_listing_and_followed(server, page):
    folder = project(server.folder / "my project", "first.c", "second.c", "broken.c")
    (folder / "kind.h").write_text("#define KIND float\n")
    (folder / "broken.c").write_text("#error unfinished\n")
    for name in ("first", "second"):
        (folder / f"{name}.c").write_text(SUM.format(name=name))
    page.goto(server.link(file="my project/second.c"))
    retype(page, "int second(int typed) { return typed; }")
    box(page, "Language").select_option("nasm")
    tab(page, "Project")
    open_file(page, "my project/build/compile_commands.json")
    expect(page.locator("#project .empty")).to_contain_text("builds 3 files with the compilers and flags")
    page.get_by_role("button", name="Survey it").dispatch_event("click")  # A script's click is no person's.
    press(page, "Survey it")
    expect(page.locator(".map .frame")).to_have_text(["first.c", "second.c"])
    expect(page.locator(".said-of")).to_contain_text(re.compile("1 part could not be read.*unfinished"))
    page.locator('.map button[title^="second"]').click()
    page.reload()
    expect(listing(page, "Findings").locator('[aria-selected="true"]')).to_contain_text("second.c:4")
    expect(page.locator(".detail")).to_contain_text(re.compile(r"sum \+= a\[i\].*addss"))
    press(page, "Edit the source")
    expect(editor(page)).to_contain_text("int typed")
    page.go_back()
    (folder / "kind.h").write_text("#define KIND int\n")
    expect(listing(page, "Findings")).to_contain_text("0 of 2 loops")


def test_a_survey_is_ranked_by_a_recording(server, page):
    folder = project(server.folder / "timed", "main.c", flags="-O2 -g")
    (folder / "kind.h").write_text("#define KIND float\n")
    main = "float a[999]; int main(int n) { for (int k = 0; k < 200000; k++) a[0] = hot(a, 999); return cold(a, n); }"
    loops = (SUM.format(name=f"__attribute__((noipa)) {name}") for name in ("cold", "hot"))
    (folder / "main.c").write_text("".join(loops) + main.replace("cold(a, n)", "cold(a, n) > 1e9"))
    tool("gcc", "-O2", "-g", "timed/main.c", "-o", "summing", cwd=server.folder)
    record(server, "summing")
    page.goto(server.link({"project.file": "timed"}, view="project"))
    press(page, "Survey it")
    box(page, "Rank by").select_option("perf.data")
    expect(page.locator(".rows-window .ranked").first).to_contain_text(re.compile(r"hot.*\d%"))
    expect(page.locator("#project .legend")).to_contain_text("Area is time")


def test_a_long_job_tells_how_far_it_is_and_can_be_stopped(server, page):
    folder = project(server.folder / "slow", "done.c", "waits.c")
    (folder / "done.c").write_text("int done(void) { return 1; } // The larger file is built first.\n")
    (folder / "waits.c").write_text('#include "never.h"\n')
    os.mkfifo(folder / "never.h")
    page.goto(server.link({"project.file": "slow"}, view="project"))
    press(page, "Survey it")
    expect(page.locator(".waiting")).to_contain_text(re.compile(r"2 files: (49|50)%"))
    assert page.get_by_role("progressbar").evaluate("(bar) => bar.value") == pytest.approx(0.5, abs=0.01)
    press(page, "Stop")
    expect(page.locator("#project .empty")).to_contain_text("Stopped")

    tool("gcc", "-c", "done.c", cwd=folder)
    page.route("**/api/audit", lambda route: None)  # It never answers.
    with page.expect_request("**/api/progress") as asked, page.expect_request("**/api/audit") as audit:
        page.goto(server.link({"library.file": "slow/done.o", "library.tab": "audit"}, view="library"))
    assert asked.value.post_data_json["lane"] == audit.value.headers["x-subfloor-lane"]


def test_a_project_is_kept_to_the_folder_and_to_allowed_flags(server, tmp_path):
    (tmp_path / "other.c").write_text("int other;\n")
    project(server.folder / "reaching", os.path.relpath(tmp_path / "other.c", server.folder / "reaching"))
    (project(server.folder / "plain", "a.c") / "a.c").write_text("int a;\n")
    for asked, words in (
        ({"path": "reaching"}, "outside the served folder"),
        ({"path": str(tmp_path)}, "outside"),
        ({"path": "plain", "flags": "-fplugin=x.so"}, "not allowed"),
    ):
        reply = server.post("/api/survey", {"project": asked}, clicked=True)
        assert reply.status == 400 and words in reply.json["error"], reply.text


def test_a_cargo_package_is_surveyed(server):
    (server.folder / "crate/src").mkdir(parents=True)
    (server.folder / "crate/Cargo.toml").write_text('[package]\nname = "sums"\nversion = "0.1.0"\nedition = "2021"\n')
    (server.folder / "crate/src/lib.rs").write_text(
        "pub fn total(a: &[f32]) -> f32 {\n let mut s = 0.0;\n for x in a { s += x; }\n s\n}\n"
    )
    reply = server.post("/api/survey", {"project": {"path": "crate"}}, clicked=True)
    assert [(each["row"]["file"], each["is_editable"]) for each in reply.json["rows"]] == [("crate/src/lib.rs", False)]


WIDE = '__asm__ volatile("vpaddd %%ymm0, %%ymm0, %%ymm0" ::: "xmm0");'
AT_LOAD = {
    "leaks": WIDE,
    "checks": f'__builtin_cpu_init(); if (__builtin_cpu_supports("avx2")) {WIDE}',
    "checks too little": f'__builtin_cpu_init(); if (__builtin_cpu_supports("sse4.2")) {WIDE}',
    "plain": "",
}


def test_the_audits_verdicts_are_what_an_older_cpu_does(server, page):
    """One library is rebuilt under the open page, and each build is loaded under qemu as the CPU that is promised."""
    (server.folder / "load.c").write_text("#include <dlfcn.h>\nint main(int n, char **v) { return !dlopen(v[1], 2); }")
    tool("gcc", "load.c", "-o", "load", "-ldl", cwd=server.folder)
    load = ["sh", "-c", "ulimit -c 0; exec qemu-x86_64 -cpu Nehalem ./load ./libtried.so"]
    statuses = []
    for body in AT_LOAD.values():
        source = f"__attribute__((constructor)) void start(void) {{ {body} }}\nvoid later(void) {{ {WIDE} }}\n"
        tool("gcc", "-O1", "-shared", "-fPIC", "-xc", "-", "-o", "next.so", cwd=server.folder, stdin=source)
        os.replace(server.folder / "next.so", server.folder / "libtried.so")
        if not statuses:
            asked = {"library.file": "libtried.so", "library.tab": "audit", "library.baseline": "nehalem"}
            page.goto(server.link(asked, view="library"))
        statuses.append(subprocess.run(load, cwd=server.folder, capture_output=True, timeout=120).returncode)
        expect(page.locator(".audit .verdict")).to_contain_text("1 fails" if statuses[-1] else "Nothing fails")
    assert statuses == [-4, 0, -4, 0]  # SIGILL, and verdicts that alternate, so that none can be left over.
