"""From a survey to a fix, and narrowing down in Compare and Library, in a browser."""

# ruff: noqa: F811
import platform
import re
import zipfile

import pytest
from browser import box, chromium, listing, page, press, server  # noqa: F401
from playwright.sync_api import expect
from support import tool

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the programs are for x86-64")

SUM = """float total(const float *a, int n) {
    float sum = 0;
    for (int i = 0; i < n; i++)
        sum += a[i];
    return sum;
}
"""


def test_a_survey_leads_to_a_fix_that_is_one_edit(server, page):
    (server.folder / "sum.c").write_text(SUM)
    page.goto(server.link({"project.file": "sum.c"}, view="project"))
    page.locator(".map button").click()
    expect(page.locator("#project .code")).to_contain_text("addss")
    press(page, "Edit the source")
    press(page, "Fix line 3…")
    page.get_by_role("button", name="Assume reorder-floats").click(timeout=120_000)
    expect(page.get_by_role("dialog")).to_contain_text("Assumes reorder-floats", timeout=120_000)
    press(page, "Apply")
    expect(listing(page)).to_contain_text("addps")
    expect(box(page, "Flags")).not_to_have_value("")
    page.keyboard.press("Control+z")
    expect(box(page, "Flags")).to_have_value("")
    expect(page.locator("#edit .pane-title").first).to_contain_text("follows your saves")
    assert (server.folder / "sum.c").read_text() == SUM


def test_compare_takes_two_files_in_either_syntax(server, page):
    (server.folder / "other.c").write_text("int f(int x) { return x * 77; }\n")
    page.set_viewport_size({"width": 900, "height": 700})
    page.goto(server.link(view="compare", src="int f(int x) { return x + 1; }", syntax="att"))
    press(page, "Another file…")
    page.get_by_role("dialog").get_by_text("other.c").click()
    expect(page.locator("#compare .right", has_text="imul")).to_contain_text("%edi")


def test_a_library_tells_its_rows_apart_and_filters_them(server, page):
    same = "some::long_name::of_a_policy"
    (server.folder / "a.cpp").write_text(
        "namespace some::long_name { struct of_a_policy; }\n"
        "template <class, class, int N> int kernel(int *p) { while (N > 8 && *p) p++; return *p; }\n"
        + "".join(f"template int kernel<{same}, {same}, {n}>(int *);\n" for n in (8, 16))
    )
    (server.folder / "b.c").write_text("void plain(void) {}\n")
    with zipfile.ZipFile(server.folder / "two-1-py3-none-any.whl", "w") as archive:
        for source, library in (("a.cpp", "liba.so"), ("b.c", "libb.so")):
            tool("gcc", "-shared", "-nostdlib", "-O1", source, "-o", library, cwd=server.folder)
            archive.write(server.folder / library, f"two/{library}")
    page.goto(server.link({"library.file": "two-1-py3-none-any.whl"}, view="library"))
    entries = page.locator("#library .rows-window .entry")
    expect(entries).to_have_text([re.compile(f"{name}lib.\\.so") for name in ("<…16…>", "<…8…>", "plain")])
    page.get_by_label("Only where").fill("loops > 0")
    page.keyboard.press("Enter")
    expect(page.locator("#library .count")).to_have_text("1 of 3 functions")
    entries.click()
    expect(page.locator("#library .about .place").first).to_contain_text("loop at 0x")
