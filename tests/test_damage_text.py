"""Text as people save it gives one answer, and spoilt text a refusal at worst. SUBFLOOR_FUZZ=N runs N times as many."""

import contextlib
import json
import os
import random
import re

import pytest
from support import assert_holds, verdicts

from subfloor.features.lab.prototypes.reader import parse_prototype
from subfloor.model.errors import SubfloorError

SCALE = int(os.environ.get("SUBFLOOR_FUZZ", "1"))
C = "void f(float *a, int n) {\n    for (int i = 0; i < n; i++) a[i] *= 3;\n}\n"
PTX = """.version 8.0
.target sm_80
.address_size 64
.file 1 "k.cu"
.shared .align 4 .b8 tile[128];
// subfloor: not fp64
.visible .entry f(.param .u64 p) {
    .reg .b64 %a; .reg .pred %p;
    ld.param.u64 %a, [p];
again:
    .loc 1 2 3
    st.shared.u64 [tile], %a;
    ld.global.u64 %a, [%a];
    setp.ne.u64 %p, %a, 0;
    @%p bra again;
    ret;
}
"""
SOURCES = {
    "a.c": f"// subfloor: calls == 0\n{C}",
    "a.rs": "// subfloor: calls == 0\n#[no_mangle]\npub fn f(x: u32) -> u32 {\n    x ^ 5\n}\n",
    "a.ptx": PTX,
    "a.s": ".globl f\n# subfloor: instructions == 2\nf:\n    incl %eax\n    ret\n",
    "a.asm": "global f\n; subfloor: instructions == 2\nf:\n    inc eax\n    ret\n",
}
ODD = [
    *"\0\r\n\t\"'\\()[]{}*?=,.:;#%-²٣\u2028\ufeff",
    *("\\u0000", "\\ud800", "\\x00", "9" * 5000, "9" * 30, "-1", "0", "1e999", "nan", "null", "true", "[]", "{}", '""'),
    *("[" * 3000, "(" * 3000, "not " * 900, "x" * 5000, "[[]]", "**", "~", "/"),
]


def spoilt(text, trials):
    """With tokens dropped, moved or replaced by ones that parsers trip over, or cut off."""
    tokens = re.findall(r"\w+|\s+|.", text)
    for trial in range(trials * SCALE):
        rng, changed = random.Random(trial), list(tokens)
        for _ in range(rng.choice([1, 1, 2, 3])):
            at = rng.randrange(len(changed) + 1)
            changed[at : at + rng.choice([0, 1, 1, 1, 3])] = rng.choice([[], [rng.choice(tokens)], [rng.choice(ODD)]])
        yield "".join(changed)[: rng.randrange(len(text)) if trial % 10 == 9 else None]


def assert_answered(outcome, text):
    assert outcome.err if outcome.status == 2 else outcome.out, text
    assert "Check that the disk" not in outcome.err and "Out of memory" not in outcome.err, text


@pytest.mark.parametrize("name", SOURCES)
def test_source_is_read_however_it_was_saved(cli, tmp_path, name):
    text = SOURCES[name]
    for data in (
        text.replace("\n", "\r").encode(),
        text.replace("\n", "\r\n").encode("utf-8-sig"),
        text.encode("utf-16"),
    ):
        (tmp_path / name).write_bytes(data)
        assert verdicts(cli("check", name, "--json")) == [("f", "holds")]


@pytest.mark.parametrize("target", ["sm_80", "compute_80"])
def test_cuda_source_in_a_folder_with_a_name_beyond_ascii(cli, write, target):
    path = write("Zoé 立/k.cu", '// subfloor: not fp64\nextern "C" __global__ void f(float *a) { *a *= 3; }\n')
    assert verdicts(cli("check", path, "--cc", "bundled", "--target", target, "--json")) == [("f", "holds")]


@pytest.fixture
def built(run, write):
    run("gcc", "-O3", "-g", "-c", write("a.c", C))


def test_spoilt_configuration(cli, built, tmp_path):
    text = (
        '[[check]]\ninput = ["a.o", "?.o"]\nfunction = "f"\nline = "a.c:2"\ntarget = "x86-64"\nexpect = ["loops > 0"]\n'
    )
    for changed in spoilt(text, 150):
        (tmp_path / "subfloor.toml").write_bytes(changed.encode())
        assert_answered(cli("check"), changed)


def test_spoilt_lock(cli, built, tmp_path):
    assert_holds(cli("lock", "a.o", "--slack", "instructions=10%"))
    for number, changed in enumerate(spoilt((tmp_path / "subfloor.lock").read_text(), 150)):
        (tmp_path / "subfloor.lock").write_bytes(changed.encode())
        assert_answered(cli("check", "--locked") if number % 4 else cli("lock"), changed)


def test_spoilt_compilation_database(cli, write, tmp_path):
    write("a.s", SOURCES["a.s"])
    entry = {"directory": ".", "file": "a.s", "arguments": ["ccache", "gcc", "-c", "a.s"]}
    for changed in spoilt(json.dumps([entry, {"directory": ".", "file": "b.c", "command": "cc b.c"}]), 100):
        (tmp_path / "compile_commands.json").write_bytes(changed.encode())
        assert_answered(cli("check", "a.s"), changed)


def test_spoilt_expectation(cli, built):
    for changed in spoilt('not (0 < count("mul*") <= 2.5 or needs("avx2")) and occupancy(256) != -1', 200):
        assert_answered(cli("check", "a.o", f"--expect={changed}"), changed)


def test_spoilt_ptx(cli, tmp_path):
    (tmp_path / "kernels").mkdir()
    for changed in (*spoilt(PTX, 200), PTX.replace("128", "9" * 5000)):
        (tmp_path / "kernels/a.ptx").write_bytes(changed.encode())
        assert_answered(cli("inspect", "kernels", "--target", "compute_80", "--asm"), changed)


def test_spoilt_prototype():
    for changed in spoilt("unsigned long f(const float a[static 2 * n + 1], int8_t *restrict b, size_t n)", 1000):
        with contextlib.suppress(SubfloorError):
            assert parse_prototype(changed).name
