"""The manual says what the product does: its commands and its Python are run, on stand-ins for the files they name."""

import contextlib
import os
import re
import runpy
import shlex
import shutil
import sys
import zipfile

import pytest
from support import ROOT, cuda, tool

from subfloor.cli.main import parser_for

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
DOT = (ROOT / "examples" / "dot.c").read_text()
KERNEL = "__global__ void gemm(float *a) { a[threadIdx.x] *= 2; }\n"
MIX = "unsigned mix(unsigned x) { return x * 9; }\n"
FILES = {
    **dict.fromkeys(("dot.c", "src/dot.c", "old/dot.c", "new/dot.c"), DOT),
    **dict.fromkeys(("kernel.cu", "gemm.cu"), KERNEL),
    "runner.cu": "".join(
        f"__global__ void {name}(float *a, int n) {{ __shared__ float s[1024]; float t = 0;"
        " unsigned u = threadIdx.x; for (; n--;) {"
        f" s[threadIdx.x * {step}] = t; __syncthreads(); t += s[0];"
        f" for (int k = 0; k < 64; k++) t = t * t + 1, u = u * u + k; }} a[u] = t; }}\n"
        for name, step in (("sgemmAutotuned", 4), ("sgemmWarptiling", 1))
    ),
    "hash.c": MIX,
    "hash.asm": "global mix\nmix: lea eax, [rdi+rdi*8]\nret\n",
    "tricks.c": "int slow(int x) { return x + x; }\nint fast(int x) { return x * 2; }\n",
    "wrap.asm": "global f\nf: xor r12d, r12d\nret\n",
    "divide.asm": "mov eax, 5\nmov edx, 9\nmov ecx, 3\ndiv ecx\n",
    "dot8.asm": "global dot8\nsection .text\n\ndot8:\nvmovups ymm0, [rdi]\nvzeroupper\nret\n",
    "mine.asm": "global strlen\nstrlen: mov rax, -1\n.next: inc rax\ncmp byte [rdi+rax], 0\njne .next\nret\n",
    "fib.c": "long fib_recursive(int n) { return n < 2 ? n : fib_recursive(n - 1) + fib_recursive(n - 2); }\n"
    "long fib_loop(int n) { long a = 0, b = 1; while (n-- > 0) b += a, a = b - a; return a; }\n",
    "rows.rs": "#[no_mangle] pub fn gather(a: &[u32], out: &mut [u32]) {\n"
    "for x in out.iter_mut() { *x = a[*x as usize]; } }\n",
    "matmul.py": "import triton, triton.language as tl\n@triton.jit\ndef matmul(a, b, c, n, BLOCK: tl.constexpr):\n"
    "    at = tl.arange(0, BLOCK)\n    tl.store(c + at, tl.load(a + at) * tl.load(b + at))\n",
    "ledger/Cargo.toml": '[package]\nname = "ledger"\nversion = "0.1.0"\nedition = "2021"\n[workspace]\n',
    "ledger/src/lib.rs": "pub fn total(cents: &[u32]) -> u32 { cents.iter().sum() }\n",
    "tally.go": "package tally\nfunc total(a []int) (sum int) {\nfor i := range a {\nsum += a[i]\n}\nreturn\n}\n",
    "pixels.pyx": "def total(bytearray a):\n cdef int i, sum = 0\n for i in range(len(a)): sum += a[i]\n return sum\n",
    "series.py": "import numba\n@numba.njit(fastmath=True)\ndef total(values):\n    return values.sum()\n",
    "app.c": "int main(void) { for (volatile int i = 0; i < 1 << 24; i++); }\n",
    "train.py": "sum(range(10**6))\n",
    "subfloor.toml": '[[check]]\ninput = "dot.c"\nexpect = "calls == 0"\n',
}
# These wait for a client or need a GPU's export, so their own tests run them. Here their flags are checked.
ONLY_PARSED = re.compile(r"subfloor (serve|agent|mcp|profile --from \S+\.csv)")
# The examples that end with status 1 on these stand-ins, by how they start. Every other ends with 0.
FAILING = (
    "subfloor audit dist/pkg.whl --baseline x86-64-v2 --gpu",
    "subfloor call dot8.asm",
    "subfloor check dot.c -f dot -e 'vectorized",
    "subfloor check examples/dot.c -f dot -e vectorized",
    "subfloor check libfoo.so -e 'runs_on(\"cortex-a72\")'",
    "subfloor check libkernels.so -f 'gemm*'",
    "subfloor check rows.rs",
    "subfloor check wrap.asm",
    "subfloor diff dot.c",
    "subfloor diff examples/fp8.cu",
    "subfloor diff gemm.cu",
    "subfloor diff runner.cu",
    "subfloor run divide.asm",
)
QUICKER = {"superopt": ["--seconds", "1"], "bench": ["--seconds", "0.02"]}


def blocks(page, languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [text for language, text in found if language in languages]


def commands(page):
    """Each with the first line that it is shown to print, if there is one."""
    for block in blocks(page, ("", "sh", "console", "text")):
        for prompt, line, shown in re.findall(r"^(\$ )?(subfloor [a-z].*)(?=\n(.*))", block.replace("\\\n", " "), re.M):
            yield line, shown if prompt else ""


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    for name in ("examples", "benchmarks/superopt"):
        shutil.copytree(ROOT / name, folder / name)
    for name in ("src", "old", "new", "build", "dist", "ledger/src"):
        (folder / name).mkdir(parents=True)
    for name, text in FILES.items():
        (folder / name).write_text(text)
    tool("gcc", "-shared", "-O2", "dot.c", "-o", "libfoo.so", cwd=folder)
    tool("gcc", "-O2", "app.c", "-o", "app", cwd=folder)
    shutil.copy(folder / "app", folder / "PROGRAM")
    tool("perf", "record", "-q", "-N", "-o", "perf.data", "-e", "cpu-clock", "--user-regs", "./app", cwd=folder)
    tool(cuda("nvcc"), "-arch=sm_90a", "-fatbin", "gemm.cu", "-o", "libkernels.so", cwd=folder)
    shutil.copy(folder / "libkernels.so", folder / "build")
    for name in ("old.whl", "new.whl", "dist/pkg.whl"):
        with zipfile.ZipFile(folder / name, "w") as wheel:
            wheel.write(folder / "libfoo.so", "pkg/libfoo.so")
    return folder


def without_figures(text):
    return " ".join(re.sub(r"\d[\d.,]*", "N", text).split())


@pytest.mark.parametrize("page", [page for page in PAGES if any(commands(page))], ids=lambda page: page.name)
def test_the_commands_work(page, stage, cli, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}")
    for line, shown in commands(page):
        _, name, *words = shlex.split(line.partition(" > ")[0], comments=True)
        if ONLY_PARSED.match(line):
            parser_for(name).read(words)
            continue
        outcome = cli(name, *QUICKER.get(name, ()), *words, cwd=stage)
        assert outcome.status == (1 if line.startswith(FAILING) else 0), f"{line}\n{outcome.out}{outcome.err}"
        assert without_figures(shown) in without_figures(outcome.out + outcome.err), line


def test_each_example_that_should_fail_is_in_the_manual():
    lines = [line for page in PAGES for line, _ in commands(page)]
    assert [start for start in FAILING if not any(line.startswith(start) for line in lines)] == []


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, ["python"])], ids=lambda page: page.name)
def test_the_python_runs(page, stage):
    with contextlib.chdir(stage):
        exec("\n".join(blocks(page, ["python"])), {})


def test_the_page_of_facts_is_current():
    assert (ROOT / "docs" / "facts.md").read_text() == runpy.run_path(str(ROOT / "scripts" / "facts_page.py"))["page"]()


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_lead_to_pages_and_their_headings():
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        for file, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name} links to {file}"
            assert not anchor or anchor in anchors(target), f"{page.name} links to {file}#{anchor}"


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in PAGES[0].read_text()] == []


def test_the_source_paths_exist():
    ours = [ROOT, ROOT / "src" / "subfloor", ROOT / "src" / "subfloor" / "analysis"]
    for page in PAGES:
        for path in re.findall(r"`([\w*./-]+/[\w*.-]*)`", page.read_text()):
            is_ours = path.endswith(".py") or page.name == "architecture.md" or path.startswith(("src/sub", "tests/"))
            assert not is_ours or any(any(top.glob(path.replace("NAME", "*"))) for top in ours), f"{page.name}: {path}"
