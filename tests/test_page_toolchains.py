"""Every language and kind of processor through the page, and what keeps those that run code from doing so unasked."""

# ruff: noqa: F811
import os
import random
import re

import pytest
from browser import box, chromium, listing, page, press, retype, server  # noqa: F401
from playwright.sync_api import expect
from support import cuda, tool

from subfloor.analysis.gpu.lanes.banks import _of_warp
from subfloor.features.inspect.kernel_picture import lanes_by_bank
from subfloor.host import landlock
from subfloor.model.gpu import Banks

TILE = """__global__ void turn(float *p) {
    __shared__ float tile[32][32];
    tile[threadIdx.y][threadIdx.x] = p[threadIdx.x];
    __syncthreads();
    p[threadIdx.x] = tile[threadIdx.x][threadIdx.y];
}
"""


@pytest.mark.parametrize(
    ("language", "choices", "instruction"),
    [
        ("rust", {}, "paddd"),
        ("c", {"Compiler": "gcc", "Target": "aarch64"}, "fmla"),
        ("c", {"Compiler": "bundled", "Target": "rv64gcv"}, "vsetvli"),
        ("hip", {"Compiler": "bundled"}, "s_load"),
        ("fortran", {}, "mulps"),
        ("go", {}, r"tally\.Total.*ret"),
        ("cython", {}, "paddd"),
        ("numba", {"Target": "x86-64-v3"}, "vaddpd"),
        ("triton", {"Target": "sm_90"}, "LDG.E.128"),
    ],
)
def test_each_example_builds_from_the_menus_with_no_further_click(server, page, language, choices, instruction):
    page.route("**/api/study", lambda route: route.abort())  # Until all is chosen, which saves builds.
    page.goto(server.link(lang="nasm"))
    box(page, "Language").select_option(language)
    for name, value in choices.items():
        box(page, name).select_option(value)
    page.unroute("**/api/study")
    page.set_viewport_size({"width": 1366, "height": 1600})
    page.keyboard.press("Control+Enter")
    expect(listing(page)).to_contain_text(re.compile(instruction), timeout=120_000)
    expect(page.locator("#edit .tally")).to_contain_text("hold")
    if language == "triton":
        expect(listing(page, "PTX")).to_contain_text("ld.global")
        expect(page.locator(".launch")).to_contain_text("Blocks of 128 threads(Triton's launch)")


def test_rust_builds_for_aarch64_or_says_how_to_get_its_library(server, page):
    triple = "aarch64-unknown-linux-gnu"
    page.goto(server.link(lang="rust", target="aarch64"))
    if os.path.isdir(tool("rustc", "--print=target-libdir", f"--target={triple}").strip()):
        expect(listing(page)).to_contain_text(re.compile(r"add\s*v\d+\.4s"))
        expect(page.locator("#edit .tally")).to_have_text("1 holds")
    else:
        expect(page.locator(".remarks")).to_contain_text(f"rustup target add {triple}")


@pytest.mark.parametrize("name", ["a.py", "a.pyx", "a.go", "Cargo.toml"])
def test_what_may_run_code_waits_for_a_click(server, name):
    folder = server.folder / name.replace(".", "-")
    folder.mkdir()
    (folder / name).write_text("import numba\n")
    path = f"{folder.name}/{name}"
    replies = [
        server.post("/api/study", {"draft": {"path": path, "is_typed": True}}),
        server.post("/api/compare", {"left": {"text": ""}, "right": {"path": path}}),
        server.post("/api/survey", {"project": {"path": path}}),
    ]
    assert [(reply.status, reply.json["needs_click"]) for reply in replies] == [(403, True)] * 3


def test_choosing_a_language_does_not_agree_to_what_a_link_left(server, page):
    page.goto(server.link(lang="numba", src="import numba"))
    box(page, "Language").select_option("nasm")
    expect(listing(page)).to_contain_text("total")
    box(page, "Language").select_option("numba")
    expect(page.locator("#edit .banner")).to_contain_text("runs that file")


@pytest.mark.parametrize(
    ("language", "flags"),
    [("go", "-toolexec=true"), ("go", "-gcflags=-o=x"), ("fortran", "-J/tmp"), ("cython", "-fplugin=x.so")],
)
def test_no_click_allows_their_flags_that_run_or_write(server, language, flags):
    reply = server.post("/api/study", {"draft": {"text": "", "language": language, "flags": flags}}, clicked=True)
    assert reply.status == 400 and "not allowed" in reply.json["error"]


@pytest.mark.skipif(not landlock.version(), reason="this kernel has no Landlock")
def test_fortran_reads_nothing_outside_the_folder(server, tmp_path):
    (tmp_path / "other.inc").write_text("private_text_4711\n")
    text = f"include '{tmp_path / 'other.inc'}'\nend\n"
    reply = server.post("/api/study", {"draft": {"text": text, "language": "fortran", "flags": "-O2"}})
    assert "open included file" in reply.json["failure"] and "4711" not in reply.text


def test_a_kernel_shows_its_launch_and_its_lanes_against_banks(server, page):
    def passes():
        return page.locator(".bank:visible").evaluate_all("(all) => all.map((bank) => Number(bank.dataset.passes))")

    page.goto(server.link(lang="cuda", cc="bundled", target="sm_80", src=TILE))
    pane = page.locator("#edit .kernel")
    expect(pane).to_contain_text("Blocks of 256 threadsassumed")
    box(page, "Block").fill("8,4")
    page.keyboard.press("Enter")
    # Lane 8 y + x reads word 32 x + y, and writes word 32 y + x.
    expect(pane).to_contain_text("needs 8 passes where 1 would do")
    assert passes() == [8] * 4 + [0] * 28
    expect(pane.locator('[data-bank="1"] .lane')).to_have_text(["8", "9", "10", "11"])
    box(page, "Access to shared memory").select_option(index=1)
    assert passes() == [4] * 8 + [0] * 24
    expect(listing(page).locator(".lit")).to_contain_text("STS")

    box(page, "Block").fill("many")
    page.keyboard.press("Enter")
    expect(page.locator("#edit .banner")).to_contain_text("is no block")
    box(page, "Block").fill("")
    retype(page, f"// subfloor: block 32,32\n{TILE}")
    expect(page.locator(".remarks")).to_contain_text("In blocks of 32 by 32 threads")
    press(page, "Fix turn…")
    page.get_by_role("button", name="Apply").click(timeout=120_000)
    expect(pane).to_contain_text("with no conflict")


def test_the_picture_has_each_lane_in_its_banks_and_as_many_passes_as_the_fact():
    dice = random.Random(1)
    for _ in range(200):
        size, served = dice.choice([(1, 32), (4, 32), (8, 16), (16, 8)])
        addresses = {lane: size * dice.randrange(-40, 200) for lane in dice.sample(range(32), dice.randint(1, 32))}
        rule = Banks(32, tuple(tuple(range(first, first + served)) for first in range(0, 32, served)))
        worst = _of_warp(tuple(addresses.items()), size, rule, True)
        banks = lanes_by_bank(worst, size)
        assert tuple(map(len, banks)) == worst.depths
        for lane in addresses.keys() & worst.lanes:
            found = {bank for bank, passes in enumerate(banks) for lanes in passes if lane in lanes}
            assert found == {(addresses[lane] + byte) // 4 % 32 for byte in range(size)}


def test_a_built_kernel_is_read_under_the_launch_that_is_typed(server, page):
    (server.folder / "tile.cu").write_text(TILE)
    tool(cuda("nvcc"), "-cubin", "-arch=sm_80", "tile.cu", "-o", "tile.cubin", cwd=server.folder)
    page.goto(server.link({"library.file": "tile.cubin", "library.sort": "bank_conflicts"}, view="library"))
    entry = page.locator("#library .rows-window .entry")
    entry.click()
    press(page, "Launch")
    box(page, "Block").fill("8,4")
    page.keyboard.press("Enter")
    expect(page.locator("#library .kernel")).to_contain_text("needs 8 passes")
    expect(entry.locator("span").last).to_have_text("8")
