"""The shell and the views Edit, Compare and Library, in a browser."""

# ruff: noqa: F811
import os
import re
import zipfile
from urllib.parse import parse_qs, urlsplit

import pytest
from browser import box, chromium, listing, page, retype, server, serving  # noqa: F401
from playwright.sync_api import expect
from support import cuda, tool

SCALE = """\
// subfloor: vectorized
void scale(float *restrict y, const float *x, int n) {
    for (int i = 0; i < n; i++)
        y[i] += 3 * x[i];
}
"""
BUILD = {"cc": "gcc", "target": "x86-64-v3", "flags": "-O3"}
MARKUP = "<img src=x onerror=alert(1)>"
MANY = 30_000


def chip(page, line):
    return page.locator(f'#edit .notes .chip[data-line="{line}"]')


def state(page):
    return {key: value for key, (value,) in parse_qs(urlsplit(page.url).fragment).items()}


def test_edit_shows_verdicts_loops_and_explanations_beside_their_lines(server, page):
    page.goto(server.link(BUILD, src=SCALE))
    expect(chip(page, 2)).to_contain_text("holds")
    expect(chip(page, 3)).to_contain_text("8 floats")
    expect(page.locator(".remark", has_text="8 floats at a time")).to_have_count(1)
    line = page.locator("#edit .ace_line").nth(2).bounding_box()
    assert abs(chip(page, 3).bounding_box()["y"] - line["y"]) < 4
    expect(listing(page).locator(".bar.first")).to_have_count(1)
    expect(listing(page).locator(".row:has(.bar.last)")).to_contain_text("jne")

    packed = listing(page).locator(".mnemonic", has_text=re.compile(r"vfmadd\d+ps")).first
    packed.hover()
    expect(page.get_by_role("tooltip")).to_contain_text(re.compile("packed 32-bit floats.*need: fma"))
    assert page.locator("#edit .line-lit").bounding_box()["y"] == pytest.approx(line["y"] + line["height"], abs=2)

    page.mouse.move(line["x"] + 60, line["y"] + 8)
    expect(listing(page).locator(".lit").first).to_have_attribute("data-line", "3")
    expect(listing(page).locator('.lit:not([data-line="3"])')).to_have_count(0)

    box(page, "Flags").fill("-O1")
    expect(chip(page, 2)).to_contain_text("fails")
    box(page, "Expectation").fill("calls == 0")
    expect(page.locator(".tally")).to_have_text("1 fails1 holds")
    box(page, "Expectation").fill("vectorised")
    expect(page.locator(".remarks")).to_contain_text("Did you mean vectorized")


def test_typing_updates_the_listing_and_an_error_keeps_the_last_good_one(server, page):
    page.goto(server.link(BUILD, src=SCALE))
    expect(listing(page)).to_contain_text("scale")
    retype(page, "int f(int x) {\n  return x * 77;\n}")
    expect(listing(page)).to_contain_text("imul")
    page.keyboard.press("ArrowUp")
    page.keyboard.press("End")
    page.keyboard.type(" missing;")
    expect(chip(page, 2)).to_contain_text("'missing' undeclared")
    expect(page.locator("#edit .line-error")).to_have_count(1)
    expect(listing(page)).to_contain_text("imul")
    expect(page.get_by_text("from the last good build")).to_be_visible()
    for _ in " missing;":
        page.keyboard.press("Backspace")
    expect(page.get_by_text("from the last good build")).to_be_hidden()
    page.goto(server.link(lang="c++", src="broken"))
    expect(listing(page)).not_to_contain_text("imul")


def test_choices_reach_the_compiler_and_survive_a_reload(server, page):
    page.goto(server.link())
    box(page, "Language").select_option("c++")
    expect(listing(page)).to_contain_text("largest_int")
    retype(page, "long twice(long x) { return x + x; } // é & #1 100%")
    box(page, "Compiler").select_option("bundled")
    box(page, "Target").select_option("aarch64")
    expect(listing(page)).to_contain_text("x0")
    box(page, "Target").select_option("x86-64-v2")
    box(page, "Syntax").select_option("att")
    box(page, "Flags").fill("-O1 -DTYPED=1")
    expect(page.locator("#edit .status")).to_contain_text(re.compile("clang.*-DTYPED=1"))
    page.reload()
    expect(listing(page)).to_contain_text(re.compile(r"twice\(long\).*%rdi"))
    expect(page.locator("#edit .ace_content")).to_contain_text("// é & #1 100%")
    expect(box(page, "Flags")).to_have_value("-O1 -DTYPED=1")
    assert server.token not in page.url and state(page)["target"] == "x86-64-v2"


def test_a_reload_keeps_a_change_that_the_url_does_not_show_yet(server, page):
    page.goto(server.link())
    expect(listing(page)).to_contain_text("scale")
    page.evaluate("() => { history.replaceState = () => {}; }")
    box(page, "Flags").fill("-Os")
    assert "-Os" not in page.url
    page.reload()
    expect(box(page, "Flags")).to_have_value("-Os")
    assert state(page)["flags"] == "-Os"


def test_cuda_shows_source_ptx_and_sass_together(server, page):
    page.goto(server.link(lang="cuda", cc="bundled", target="sm_90", fn="axpy"))
    listing(page, "PTX").get_by_text("fma.rn.f32").hover()
    expect(listing(page).locator(".lit", has_text="FFMA")).to_be_visible()
    expect(page.locator("#edit .line-lit")).to_be_visible()
    expect(page.get_by_role("heading", name="SASS")).to_be_visible()
    branch = listing(page, "PTX").locator(".instruction .label").first.inner_text()
    expect(listing(page, "PTX")).to_contain_text(f"{branch}:")


def test_a_served_file_is_followed_as_it_is_saved(tmp_path, page):
    source = tmp_path / "my file.c"
    source.write_bytes(b"\xef\xbb\xbfint first(void) {\r\n\treturn 1;\r\n}\r\n")
    with serving(source) as own:
        page.goto(own.link())
        expect(listing(page)).to_contain_text("first")
        source.write_text("int second(void) { return 2; }\n")
        expect(listing(page)).to_contain_text("second")
        retype(page, "int typed(void) { return 3; }")
        expect(listing(page)).to_contain_text("typed")
        assert "second" in source.read_text()
        (tmp_path / "new").write_text("int renamed(void) { return 4; }\n")
        os.replace(tmp_path / "new", source)
        expect(page.locator("#edit .pane-title").first).to_contain_text("has been saved since")
        page.get_by_role("button", name="Back to saved").click()
        expect(listing(page)).to_contain_text("renamed")
        expect(page.locator("#edit .ace_content")).to_contain_text("renamed")
    expect(page.locator("#lost")).to_contain_text("does not answer")


def test_a_link_waits_for_a_click_before_unusual_flags(server, page):
    page.goto(server.link(src="int NAME(void) { return 1; }", flags="-O2 -DNAME=linked"))
    button = page.get_by_role("button", name="Compile it")
    expect(page.locator("#edit .banner")).to_contain_text("-DNAME=linked")
    button.dispatch_event("click")
    with page.expect_response("**/api/study") as again:
        box(page, "Target").select_option("x86-64-v2")
    assert again.value.status == 403
    button.click()
    expect(listing(page)).to_contain_text("linked")
    page.goto(server.link(src="int NAME(void) { return 1; }", flags="-DNAME=other"))
    expect(page.locator("#edit .banner")).to_contain_text("-DNAME=other")
    page.goto(server.link({"compare.flags": "-DNAME=right"}, view="compare"))
    expect(page.locator("#compare .banner")).to_contain_text("-DNAME=right")


def test_a_link_waits_for_a_click_before_running_code(server, page):
    source = "# triton\nraise SystemError('it ' + 'ran')\n"
    page.goto(server.link(lang="triton", src=source))
    expect(page.locator("#edit .banner")).to_contain_text("runs that file")
    with page.expect_response("**/api/study") as again:
        box(page, "Flags").fill("--signature=i32")
    assert again.value.status == 403
    page.get_by_role("button", name="Compile it").click()
    expect(page.locator(".remarks")).to_contain_text("it ran")


def test_without_the_token_the_page_says_what_to_do(server, page):
    page.goto(server.origin)
    expect(page.locator("#lost")).to_contain_text("Open the link")
    page.goto(server.link(src=SCALE))
    expect(listing(page)).to_contain_text("scale")


def test_names_source_and_errors_stay_text(server, page):
    (server.folder / "odd.s").write_text(f'.text\n.globl "{MARKUP}"\n"{MARKUP}":\n ret # {MARKUP}\n')
    tool("gcc", "-g", "-c", "odd.s", cwd=server.folder)
    page.goto(server.link(file="odd.s"))
    expect(listing(page)).to_contain_text(MARKUP)
    page.get_by_role("tab", name="Compare").click()
    expect(page.locator(".cards")).to_contain_text(MARKUP)
    page.goto(server.link({"library.file": "odd.o", "library.fn": MARKUP}, view="library"))
    expect(page.locator("#library h3")).to_have_text(MARKUP)
    expect(listing(page, "Functions")).to_contain_text(MARKUP)
    page.goto(server.link(src=f"#error {MARKUP}"))
    expect(chip(page, 1)).to_contain_text(MARKUP)
    expect(page.locator("main img")).to_have_count(0)


def test_light_and_dark(server, page):
    def brightness():
        return int(re.findall(r"\d+", page.evaluate("() => getComputedStyle(document.body).backgroundColor"))[0])

    page.emulate_media(color_scheme="dark")
    page.goto(server.link(view="library"))
    assert brightness() < 60
    page.get_by_role("button", name="light and dark").click()
    page.reload()
    assert brightness() > 200


def test_it_works_from_the_keyboard(server, page):
    (server.folder / "by keys.c").write_text(SCALE)
    page.goto(server.link())
    expect(listing(page)).to_contain_text("scale")
    page.keyboard.press("Control+o")
    page.keyboard.type("keys")
    page.keyboard.press("Enter")
    expect(page.locator("#edit .pane-title").first).to_contain_text("by keys.c")
    expect(page.locator("#edit .status")).to_contain_text("-O2")

    listing(page).focus()
    page.keyboard.press("ArrowDown")
    page.keyboard.press("ArrowDown")
    expect(page.get_by_role("tooltip")).to_be_visible()
    page.keyboard.press("Enter")
    expect(page.locator("#edit textarea")).to_be_focused()
    page.keyboard.press("Escape")
    page.keyboard.press("Tab")
    expect(page.locator("#edit .editor:focus-within")).to_have_count(0)
    page.keyboard.press("Alt+2")
    expect(page.locator("#compare")).to_be_visible()
    page.get_by_role("tab", name="Compare").press("ArrowRight")
    expect(page.locator("#library")).to_be_visible()
    page.keyboard.press("?")
    expect(page.get_by_role("dialog", name="Keys")).to_be_visible()


def test_compare_puts_changed_facts_above_both_listings(server, page):
    page.goto(server.link(BUILD | {"flags": "-O1"}, view="compare", src=SCALE))
    cards, both = page.locator(".cards"), listing(page, "Both listings")
    expect(cards).to_contain_text("vectorized no → yes")
    expect(both.locator(".left", has_text="vmulss")).to_be_visible()
    expect(both.locator(".right", has_text="ymm").first).to_be_visible()
    assert cards.bounding_box()["y"] < both.bounding_box()["y"]
    page.get_by_role("button", name="Swap").click()
    expect(cards).to_contain_text("no longer vectorized")

    box(page, "Right flags").fill("-O3")
    expect(cards).to_contain_text("The same code.")
    box(page, "Right target").select_option("x86-64")
    expect(cards).to_contain_text("vector_bits 256 → 128")
    box(page, "Right compiler").select_option("bundled")
    box(page, "Right target").select_option("aarch64")
    expect(both).to_contain_text("x86-64-v3 → aarch64")
    page.reload()
    expect(page.locator("#compare .builds")).to_contain_text(re.compile("gcc.*clang"))


@pytest.fixture(scope="module")
def wheel(server):
    plain = "".join(f".globl f{n}\n.type f{n},@function\nf{n}: ret\n.size f{n},1\n" for n in range(MANY))
    (server.folder / "many.s").write_text(plain)  # With no note, so it asks for an executable stack.
    (server.folder / "scale.c").write_text(SCALE + "int f77_calls(int (*g)(void)) { return g() + g(); }\n")
    tool("gcc", "-shared", "-nostdlib", "-O3", "-mavx2", "many.s", "scale.c", "-o", "many.so", cwd=server.folder)
    with zipfile.ZipFile(server.folder / "many-1-py3-none-any.whl", "w") as archive:
        archive.write(server.folder / "many.so", "many/core.so")
    return "many-1-py3-none-any.whl"


def test_a_wheel_is_searched_sorted_and_audited(server, page, wheel):
    page.goto(server.link(view="library"))
    page.get_by_role("button", name="Choose a file").click()
    page.get_by_role("dialog").get_by_text(wheel).click()
    entries = page.locator("#library .rows-window .entry")
    expect(page.locator("#library .count")).to_have_text(f"{MANY + 2:,} functions")
    expect(entries.first).to_contain_text(re.compile("scale.*256"))

    page.get_by_role("columnheader", name="name").click()
    listing(page, "Functions").press("End")
    expect(entries.last).to_contain_text("scale")
    assert entries.count() < 60
    expect(page.locator("#library .about")).to_contain_text(re.compile("^scalemany/core.so.*vectorized yes"))
    expect(page.locator("#library .listing")).to_contain_text("ymm")

    page.keyboard.press("/")
    page.keyboard.type("F77")
    expect(page.locator("#library .count")).to_contain_text("112 of")
    box(page, "Sort by").select_option("calls")
    expect(entries.first).to_contain_text("f77_calls")
    box(page, "Sort by").select_option(label="an expression…")
    box(page, "Fact").fill('count("push") == 0')
    box(page, "Fact").press("Enter")
    page.get_by_role("columnheader", name="push").click()
    expect(entries.first).to_contain_text(re.compile("f77_calls.*no$"))

    page.get_by_role("button", name="Audit").click()
    box(page, "GPUs").fill("sm_80")
    box(page, "GPUs").press("Enter")
    expect(page.locator(".audit .verdict")).to_contain_text("against sm_80")
    page.reload()
    expect(page.locator(".audit")).to_contain_text(re.compile("fails.*many/core.so.*executable stack", re.S))
    expect(entries.first).to_contain_text("f77_calls")


def test_a_served_fatbin_opens_on_its_kernels(tmp_path, page):
    body = "{ .reg .b32 %r; ret; }"
    shared = "{ .shared .b32 s[64]; .reg .b32 %r; mov.u32 %r, %tid.x; st.volatile.shared.u32 [s], %r; ret; }"
    head = ".version 8.0\n.target sm_80\n.address_size 64\n"
    (tmp_path / "k.ptx").write_text(f"{head}.visible .entry bare() {body}\n.visible .entry sharing() {shared}\n")
    codes = [f"-gencode=arch=compute_80,code=sm_{number}" for number in (80, 90)]
    tool(cuda("nvcc"), "-fatbin", *codes, "k.ptx", "-o", "k.fatbin", cwd=tmp_path)
    with serving(tmp_path / "k.fatbin") as own:
        page.goto(own.link())
        entries = page.locator("#library .rows-window .entry")
        expect(entries).to_have_count(4)
        box(page, "Target").select_option("sm_90")
        page.get_by_role("columnheader", name="shared_bytes").click()
        expect(entries).to_have_text([re.compile("sharingsm_90.*256$"), re.compile("baresm_90.*0$")])
        page.get_by_role("button", name="Audit").click()
        expect(page.locator(".census tr")).to_have_count(3)
