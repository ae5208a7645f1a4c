"""`subfloor bench`. Its statistics are tested on made-up samples, since no test may depend on real timing."""

import random
import shutil
import struct

import pytest
from support import ROOT, assert_refused

from subfloor.features.lab import bench as timing
from subfloor.features.lab.bench_statistics import compare, estimate, undisturbed
from subfloor.features.lab.calls.caller import Caller
from subfloor.features.lab.calls.image import MachineCode, Subject
from subfloor.features.lab.prototypes.reader import parse_prototype
from subfloor.model.program import Input
from subfloor.operations.bench import BenchRequest, bench

SUM = ROOT / "examples" / "assembly" / "sum.asm"
QUICK = ("--seconds", 0.01)


@pytest.fixture(autouse=True)
def _no_second_try(monkeypatch):
    monkeypatch.setattr(timing, "_MOST_BLOCKS", timing.BLOCKS)


def blocks(rng, cycles):
    """Samples of which a third were interrupted."""
    noisy = lambda: cycles * rng.gauss(1, 0.01) * (1 + (rng.random() < 0.3) * rng.expovariate(0.5))  # noqa: E731
    return [undisturbed([noisy() for _ in range(20)]) for _ in range(16)]


def test_verdicts_on_noisy_samples():
    rng = random.Random(0)
    for cycles, verdict in ((100, "no difference"), (101, "no difference"), (90, "faster"), (110, "slower")):
        assert {compare(blocks(rng, 100), blocks(rng, cycles))[1] for _ in range(50)} == {verdict}
    assert compare([100] * 16, [70, 130] * 8)[1] == "unclear"


def test_intervals_cover_the_median():
    rng = random.Random(0)
    found = [estimate([rng.lognormvariate(0, 1) for _ in range(16)]) for _ in range(2000)]
    assert sum(e.low <= 1 <= e.high for e in found) >= 0.99 * len(found)


def test_the_example_with_a_sweep(cli):
    words = ("bench", SUM, "float sum(const float a[n], size_t n)", "-f", "sum_scalar", "-f", "sum_avx", *QUICK)
    outcome = cli(*words, "--sizes", "33..100")
    assert outcome.status == 0, outcome.out + outcome.err
    assert [line.split()[0] for line in outcome.out.splitlines()[1:7:2]] == ["33", "66", "100"]
    assert "cycles per element" in outcome.out and "a sum_scalar   b sum_avx" in outcome.out


def test_flags_and_files(cli, write):
    write("f.c", "int g; int f(int x) { return g + x * 3; }")
    write("f.asm", "f: lea eax, [rdi + 2 * rdi]\nret\n")
    outcome = cli(
        "bench", "f.c", "f.asm", "int f(int x)", -4, "--flags", "-O0", "--flags=-O2", "--latency", "--json", *QUICK
    )
    (point,) = outcome.json["points"]
    assert [timed["function"] for timed in point["functions"]] == ["f.c:f -O0", "f.c:f -O2", "f.asm:f"]
    assert (point["scalars"], outcome.json["mode"]) == ({"x": -4}, "latency")
    assert all(t["cycles"]["low"] <= t["cycles"]["value"] <= t["cycles"]["high"] for t in point["functions"])


def test_wrong_functions_are_not_timed():
    subjects = [Subject(MachineCode(bytes.fromhex(code)), label=code) for code in ("8d0437c3", "8d443701c3", "31dbc3")]
    for other, kind in zip(subjects[1:], ("differs", "abi"), strict=True):
        report = bench(BenchRequest((subjects[0], other), "int add(int a, int b)"))
        assert (report.status, report.points, report.failure.function) == (1, (), other.label)
        assert report.failure.problems[0].kind == kind
    assert bench(BenchRequest(tuple(subjects[:2]), "int add(int a, int b)", agree=False, seconds=0.01)).status == 0


def test_a_function_that_changes_its_input_is_noted(cli, write):
    write("f.c", "void up(int *a, int n) { while (n--) a[n]++; }\nvoid set(int *a, int n) { while (n--) a[n] = n; }")
    notes = [
        cli("bench", "f.c", f"void {name}(int *a, int n)", "--json", *QUICK).json["notes"] for name in ("up", "set")
    ]
    assert "--fresh" in notes[0][0] and not notes[1]


@pytest.mark.parametrize("family", ["x86-64", "aarch64"])
@pytest.mark.parametrize("kind", ["long", "double"])
def test_the_timing_loop_passes_the_same_arguments_every_time(write, family, kind):
    if family == "aarch64" and not shutil.which("qemu-aarch64"):
        pytest.skip("needs qemu-user")
    text = f"{kind} f(int a[2], {', '.join(f'long i{n}, double d{n}' for n in range(10))})"
    wrong = " || ".join(f"i{n} != {n} || d{n} != {n}.5" for n in range(10))
    path = write("f.c", f"{text} {{ if ({wrong} || a[1]++ != 8) __builtin_trap(); return -77; }}")
    caller = Caller([Subject(Input(str(path), target=family))], parse_prototype(text))
    values = [struct.pack("<2i", 7, 8), *(x for n in range(10) for x in (n, n + 0.5))]
    block = timing._Block(caller, values, is_latency=True, is_fresh=True)
    assert len(block.run([(loop, 5) for loop in block.loops])) == 3
    caller.close()


def test_bad_requests(cli):
    words = ("bench", SUM, "float sum_avx(const float a[n], size_t n)")
    assert_refused(cli(*words, "--latency"), "no such pair")
    assert_refused(cli(*words, "--sizes", "9..3"), "Cannot read the sizes")
    assert_refused(cli(*words, "n=4", "--sizes", "8"), "sizes cannot apply")
    assert_refused(cli("bench", SUM), "prototype")


@pytest.mark.parametrize(("parameter", "elements"), [("const int *a", None), ("const int a[8]", 8)])
def test_time_per_element_needs_a_length(cli, write, parameter, elements):
    write("f.asm", "f: mov eax, [rdi]\nret\n")
    (point,) = cli("bench", "f.asm", f"int f({parameter})", *QUICK, "--json").json["points"]
    assert point["elements"] == elements
    assert (point["functions"][0]["cycles_per_element"] is None) == (elements is None)
