"""`profile` on live programs, and on made-up samples of real code where a live run would depend on the machine."""

import errno
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import ROOT, assert_refused, tool

from subfloor.features.profile.misses import footprint
from subfloor.features.profile.places import Module
from subfloor.host import perf_events
from subfloor.model.recording import Mapping, Recording, Sample
from subfloor.operations.profile import LIMITS, ProfileRequest, profile, report_on

REGISTERS = ("rax", "rcx", "rdx", "rsi", "rdi", "rsp")
HEAP, GAP, HERTZ = 0x7F00_0000_0000, 500_000, 3e9
# Each label `at_NAME` is where the samples of NAME land: just after its slow instruction.
LOOPS = {
    "walk": "1: add rax, [rdi+8]; @ mov rdi, [rdi]; dec rcx; jnz 1b",
    "gather": "1: mov edx, [rsi+rcx*4]; add rax, [rdi+rdx*8]; @ dec rcx; jnz 1b",
    "column": "1: add rax, [rdi]; @ add rdi, 8192; dec rcx; jnz 1b",
    "ring": "1: mov rdx, rcx; and edx, 0xffffff; add eax, [rdi+rdx*4]; @ add rcx, 1040; cmp rcx, rsi; jne 1b",
    "probe": "1: mov rdx, rcx; shr rdx, 40; mov edx, [rdi+rdx*4]; @ add rax, rdx; add rcx, rsi; cmp rcx, r8; jne 1b",
    "rehash": "1: imul rax, rsi; shr rax, 40; mov eax, [rdi+rax*4]; @ dec rcx; jnz 1b",
    "tree": "1: cmp rsi, [rdi+16]; @ seta al; movzx eax, al; mov rdi, [rdi+rax*8]; test rdi, rdi; jnz 1b",
    "rows": "2: xor ecx, ecx; 1: add rax, [rdi+rcx*8+8]; @ inc rcx; cmp rcx, rsi; jne 1b; mov rdi, [rdi]; "
    "test rdi, rdi; jnz 2b",
    "nested": "1: mov edx, [rsi+rcx*4]; mov rax, [rdi+rdx*8]; add r9, [rax]; @ dec rcx; jnz 1b",
    "rare": "1: test cl, 1; jz 2f; .fill 8, 1, 0x90; mov [rdi], rax; jmp 3f; 2: jmp 3f; 3: @ dec rcx; jnz 1b",
    "count": "1: lock inc qword ptr [rdi]; @ dec rcx; jnz 1b",
    "watch": "1: add rax, [rdi]; @ dec rcx; jnz 1b",
    "branchy": "1: test cl, 1; jz 2f; inc rax; 2: inc rdx; @ dec rcx; jnz 1b",
    "pushed": "push rbx; mov rbx, [rdi]; @ mov rax, rbx; pop rbx",
}


def _compiled(factory, name: str) -> Path:
    program = factory.mktemp("profile") / name
    tool("gcc", "-O2", "-g", "-mavx2", ROOT / f"tests/sources/{name}.c", "-o", program)
    return program


@pytest.fixture(scope="module")
def hot_loops(tmp_path_factory):
    return _compiled(tmp_path_factory, "hot_loops")


@pytest.fixture(scope="module")
def lifetimes(tmp_path_factory):
    return _compiled(tmp_path_factory, "lifetimes")


@pytest.fixture(scope="module")
def made_up(tmp_path_factory):
    """Diagnose 400 samples from each thread, given as a loop's name and its registers by the sample's number."""
    library = tmp_path_factory.mktemp("profile") / "loops.so"
    text = ".intel_syntax noprefix\n.text\n"
    for name, code in LOOPS.items():
        code = code.replace("@", f".Lat_{name}:")
        text += f".globl {name}\n.type {name}, @function\n{name}: {code}; ret\n.size {name}, .-{name}\n"
    tool("gcc", "-shared", "-nostdlib", "-Wa,-L", "-Wl,--discard-none", "-xassembler", "-", "-o", library, stdin=text)
    symbols = {row.split()[2]: int(row.split()[0], 16) for row in tool("nm", library).splitlines()}
    base = 0x5500_0000_0000
    mapping = Mapping(1, 0, base + 0x1000, base + 0x2000, 0x1000, str(library))
    bias = Module(str(library), b"").bias(mapping)

    def made_up(*threads, cpus=(0, 1), counters=()):
        samples = [
            Sample(1, thread, 1 + n * GAP, cpus[thread], bias + symbols[f".Lat_{name}"], registers)
            for n in range(400)
            for thread, (name, given) in enumerate(threads)
            for held in [given(n)]
            for registers in [tuple(held.get(register, 0) % 2**64 for register in REGISTERS)]
        ]
        counted = {name: [sample._replace(weight=each) for sample in samples] for name, each in dict(counters).items()}
        return report_on(Recording(samples, [mapping], [], REGISTERS, counted, 0, HERTZ), ["made up"]).loops[0]

    return made_up


def kinds(loop) -> list[str]:
    return [hazard.kind for hazard in loop.hazards]


def anywhere(size: int, alignment: int = 64):
    chance = random.Random(size)
    return lambda: chance.randrange(0, size, alignment)


def trips(n: int, cycles: float) -> int:
    """How many trips of so many cycles are over by a sample."""
    return int(n * GAP * HERTZ / 1e9 / cycles)


def is_gone(process: int) -> bool:
    for _ in range(1000):
        try:
            if Path(f"/proc/{process}/stat").read_text().rpartition(") ")[2][0] == "Z":
                return True
        except OSError:
            return True
        time.sleep(0.01)
    return False


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("fnv", ["low-ilp"]),
        ("resumed", ["low-ilp"]),
        ("restarted", []),
        ("four_sums", []),
        ("unrolled", []),
        ("divided", ["stall"]),
        ("widened", ["stall"]),
        ("recurrence", ["stall"]),
        ("split", ["misaligned"]),
        ("unsplit", []),
    ],
)
def test_hazards_of_a_live_program(hot_loops, name, expected):
    report = profile(ProfileRequest((str(hot_loops), name)))
    loop = report.loops[0]
    assert (loop.function, kinds(loop)) == (name, expected)
    assert loop.file.endswith("hot_loops.c")
    assert all(hazard.evidence and hazard.instructions for hazard in loop.hazards)


@pytest.mark.parametrize("name", ["walk", "tree"])
def test_a_scattered_chase_is_a_cache_miss_only_when_it_is_large(made_up, name):
    large, small = anywhere(1 << 28), anywhere(1 << 14)
    assert kinds(made_up((name, lambda n: {"rdi": HEAP + large()})))[0] == "cache-miss"
    assert kinds(made_up((name, lambda n: {"rdi": HEAP + small(), "rcx": 999}))) == ["stall"]


@pytest.mark.parametrize("size", [1 << 24, 1 << 25, 1 << 28])
def test_a_list_in_order_is_no_cache_miss_however_often_it_starts_over(made_up, size):
    assert "cache-miss" not in kinds(made_up(("walk", lambda n: {"rdi": HEAP + n * 6_000_064 % size, "rcx": 999})))


def test_an_inner_loop_waits_for_the_chase_around_it(made_up):
    node = anywhere(1 << 28)
    assert kinds(made_up(("rows", lambda n: {"rdi": HEAP + node(), "rsi": 6}))) == ["cache-miss"]


def test_addresses_known_early_are_a_late_prefetch(made_up):
    index = anywhere(1 << 25, 1)
    gather = made_up(("gather", lambda n: {"rdi": HEAP, "rdx": index(), "rsi": HEAP - (1 << 30), "rcx": 99}))
    assert (kinds(gather), gather.hazards[0].basis) == (["late-prefetch"], "observed")
    row = anywhere(4096, 1)
    column = made_up(("column", lambda n: {"rdi": HEAP + 8192 * (at := row()), "rcx": 4096 - at}))
    assert kinds(column) == ["late-prefetch"]
    assert "steps by 8 KiB" in column.hazards[0].evidence


def test_prefetching_is_not_ruled_out_where_trips_are_independent(made_up):
    index, item = anywhere(1 << 25, 1), anywhere(1 << 29)
    loop = made_up(("nested", lambda n: {"rdi": HEAP, "rdx": index(), "rax": 2 * HEAP + item(), "rsi": 1 << 30}))
    assert kinds(loop) == ["cache-miss"]
    assert "no trip waits for the one before" in loop.hazards[0].evidence


def test_code_that_was_not_seen_to_run_is_not_blamed(made_up):
    loop = made_up(("rare", lambda n: {"rdi": HEAP + 60}))
    texts = {line.address: line.text for line in loop.listing}
    assert (kinds(loop), [texts[address] for address in loop.heat]) == ([], ["dec rcx"])


def test_a_chain_that_explains_little_of_the_pace_is_no_cause(made_up):
    loop = made_up(("walk", lambda n: {"rdi": HEAP, "rcx": (1 << 40) - trips(n, 50)}))
    assert (kinds(loop), loop.verdict) == ([], "unknown")


def test_long_steps_that_wrap_around_do_not_pass_for_a_stream(made_up):
    step = 1040 * 16_400  # Once round, and a little more.
    held = {"rdi": HEAP, "rsi": 1 << 50}
    loop = made_up(("ring", lambda n: {**held, "rcx": n * step, "rdx": n * step & 0xFFFFFF}))
    assert kinds(loop) == ["late-prefetch"]


@pytest.mark.parametrize(("cycles", "expected"), [(40, ["late-prefetch"]), (3, [])])
def test_a_probe_that_overwrites_its_index_is_judged_by_its_pace(made_up, cycles, expected):
    step = 0x9E3779B97F4A7C15
    loop = made_up(("probe", lambda n: {"rdi": HEAP, "rsi": step, "rcx": step * trips(n, cycles)}))
    assert kinds(loop) == expected
    assert loop.cycles == pytest.approx(cycles, rel=0.01)
    assert all(hazard.basis == "estimated" for hazard in loop.hazards)


@pytest.mark.parametrize(("cycles", "expected"), [(400, "cache-miss"), (18, "stall")])
def test_a_chase_that_overwrites_its_index_is_judged_by_its_pace(made_up, cycles, expected):
    assert kinds(made_up(("rehash", lambda n: {"rdi": HEAP, "rcx": (1 << 40) - trips(n, cycles)}))) == [expected]


def test_a_function_that_only_pushes_and_pops(made_up):
    place = anywhere(1 << 28)
    loop = made_up(("pushed", lambda n: {"rdi": HEAP + place(), "rsp": HEAP - 4096}))
    assert (loop.is_loop, kinds(loop), loop.hazards[0].basis) == (False, ["cache-miss"], "estimated")


@pytest.mark.parametrize(
    ("other", "offset", "cpus", "is_false"),
    [
        ("count", 8, (0, 1), True),
        ("watch", 56, (0, 1), True),
        ("count", 0, (0, 1), False),
        ("watch", 0, (0, 1), False),
        ("count", 64, (0, 1), False),
        ("count", 8, (0, 0), False),
    ],
)
def test_false_sharing_takes_other_bytes_of_one_line_on_another_cpu(made_up, other, offset, cpus, is_false):
    loop = made_up(("count", lambda n: {"rdi": HEAP}), (other, lambda n: {"rdi": HEAP + offset}), cpus=cpus)
    assert ("false-sharing" in kinds(loop), kinds(loop)[:1] == ["false-sharing"]) == (is_false, is_false)
    assert not is_false or f"offsets 0 and {offset}" in loop.hazards[0].evidence
    assert ("seldom ran at the same moment" in loop.summary) == (cpus == (0, 0))
    assert cpus != (0, 0) or (loop.verdict, kinds(loop)) == ("unknown", [])


def test_readers_do_not_share_falsely(made_up):
    assert not kinds(made_up(("watch", lambda n: {"rdi": HEAP}), ("watch", lambda n: {"rdi": HEAP + 8})))


def test_a_split_atomic_is_misaligned_first(made_up):
    assert kinds(made_up(("count", lambda n: {"rdi": HEAP + 60})))[0] == "misaligned"


def test_counters_give_the_pace_and_mispredictions(made_up):
    counters = {"cycles": 3000, "instructions": 1000, "branch-misses": 80}
    loop = made_up(("branchy", lambda n: {}), counters=counters)
    assert loop.counters == {name: 400 * each for name, each in counters.items()}
    assert (loop.verdict, loop.cycles) == ("bound", 15)
    assert "80 branches in 1,000" in loop.summary
    assert [(branch.instruction.text[:2], branch.basis) for branch in loop.mispredicted] == [("je", "observed")]


@pytest.mark.parametrize("seed", range(10))
def test_a_footprint_is_estimated_within_a_factor_of_two(seed):
    chance = random.Random(seed)
    size = 1 << chance.randrange(12, 32)
    assert size / 2 <= footprint([HEAP + chance.randrange(size) for _ in range(500)]) <= 2 * size


def test_a_program_that_exits_at_once_keeps_its_output_and_status(cli, lifetimes):
    outcome = cli("profile", lifetimes, "--json", "--", "at-once")
    assert (outcome.status, *map(outcome.json.get, ("exit_code", "stdout", "stderr"))) == (1, 7, "out\n", "err\n")
    assert "too few" in " ".join(outcome.json["notes"])


def test_a_crash_keeps_its_samples(lifetimes):
    report = profile(ProfileRequest((str(lifetimes), "crash")))
    assert (report.exit_code, report.stdout, report.functions[0].name) == (128 + signal.SIGSEGV, "out\n", "work")
    assert "Segmentation fault" in report.notes[0]


def test_a_fork_and_an_exec_are_followed(lifetimes, run, tmp_path):
    forked = profile(ProfileRequest((str(lifetimes), "fork")))
    assert (forked.functions[0].name, forked.notes[0]) == ("work", "It started 1 process, whose samples are included.")
    other = tmp_path / "stripped copy"
    run("strip", lifetimes, "-o", other)
    loop = profile(ProfileRequest((str(lifetimes), "exec", str(other)))).loops[0]
    assert (loop.module, loop.is_loop) == (str(other.resolve()), True)


def test_a_daemon_is_ended(lifetimes):
    report = profile(ProfileRequest((str(lifetimes), "daemon")))
    assert is_gone(int(report.stdout))
    assert "left 1 process running" in " ".join(report.notes)


def test_a_flood_is_cut_in_the_report_and_does_not_stop_the_program(lifetimes):
    report = profile(ProfileRequest((str(lifetimes), "flood")))
    assert (report.exit_code, len(report.stdout)) == (0, LIMITS.output)
    assert "Only the first" in " ".join(report.notes)


def test_a_timeout_gives_a_report(lifetimes):
    report = profile(ProfileRequest((str(lifetimes), "hang"), limits=LIMITS._replace(seconds=0.3)))
    assert "--timeout" in report.notes[0]


@pytest.mark.parametrize(
    ("way", "number"), [("hang", signal.SIGINT), ("hang", signal.SIGTERM), ("deaf", signal.SIGHUP)]
)
def test_an_interruption_gives_a_report_and_leaves_nothing(lifetimes, way, number):
    with subprocess.Popen(
        [sys.executable, "-m", "subfloor", "profile", lifetimes, "--", way],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as child:
        daemon = int(child.stdout.readline())
        assert child.stderr.readline() == "ready\n"
        time.sleep(0.5)  # The program can be ready before sampling is, and there is nothing to report until then.
        child.send_signal(number)
        shown = child.stdout.read()
    assert "It was interrupted" in shown
    assert "work" in shown
    assert is_gone(daemon)


def test_bad_programs_are_refused(cli, write):
    assert_refused(cli("profile", "./nothing"), "was not found")
    assert_refused(cli("profile", write("plain.c", "int x;\n")), "not executable")
    assert_refused(cli("profile", "true", "--rate", "1"), "--rate")


def test_a_kernel_that_forbids_sampling_has_its_setting_named(cli, monkeypatch):
    def forbid(*_):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))

    monkeypatch.setattr(perf_events.Stream, "_open", forbid)
    assert_refused(cli("profile", "true"), "perf_event_paranoid")
