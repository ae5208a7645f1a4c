"""Generated code, with the compilers' own accounts of it as independent witnesses."""

import importlib
import random
import re
import subprocess
from collections import Counter
from pathlib import Path

import pytest

import subfloor
from subfloor.toolchains import bundled_clang


def assembly(cc, source, *flags):
    command = ["gcc"] if cc == "gcc" else [bundled_clang.find(), "clang", "--target=x86_64-linux-gnu"]
    done = subprocess.run(
        [*command, *flags, "-S", "-fverbose-asm", "-o", "-", source], capture_output=True, text=True, check=True
    )
    return done.stdout, done.stderr


def per_function(text, pattern):
    totals, name = Counter(), None
    for line in text.splitlines():
        if label := re.match(r"(f\d+):", line):
            name = label[1]
        elif found := re.search(pattern, line):
            totals[name] += int(found[1]) if found.groups() else 1
    return totals


def crowded(number, chance):
    kind, count = chance.choice(["long", "double"]), chance.randint(3, 24)
    names = [f"v{n}" for n in range(count)]
    updates = "".join(f"{name} = {name} * {chance.choice(names)} + x[i + {n}];" for n, name in enumerate(names))
    extra = chance.choice(["", "use(0);", f"{kind} local[4] = {{v0, v1}}; use(local); v2 += local[1];"])
    return (
        f"{kind} f{number}({kind} *x, "
        f"long n) {{ {kind} {', '.join(f'{name} = x[{n}]' for n, name in enumerate(names))};"
        f"for (long i = 0; i < n; i++) {{ {updates} {extra} }} return {' * '.join(names)}; }}"
    )


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("cc", ["gcc", "bundled"])
def test_spills_agree_with_the_compilers_comments(write, cc, seed):
    chance = random.Random(seed)
    source = write("crowded.c", "\n".join(["void use(void *);", *(crowded(n, chance) for n in range(24))]))
    said = per_function(assembly(cc, source, "-O2")[0], "%sfp" if cc == "gcc" else r"(\d+)-byte (?:Folded )?Spill")
    found = {function.symbol: function.fact("spill_bytes") for function in subfloor.load(source, cc=cc, flags="-O2")}
    assert 0 < len(said) < len(found)
    if cc == "gcc":
        assert {name for name, size in found.items() if size} == set(said)
    else:
        assert found == {name: said[name] for name in found}


def elementwise(number, chance):
    kind = chance.choice(["float", "double", "int", "short", "unsigned char", "long"])
    body = chance.choice(
        [
            "a[i] = b[i] + k",
            "a[i] += b[i] * k",
            "a[i] = b[i] > k ? b[i] : k",
            "a[i + 1] = a[i] * k + b[i]",
            "a[i] = b[i] - b[i + 1]",
        ]
    )
    alias = chance.choice(["", "restrict"])
    return (
        f"void f{number}({kind} *{alias} a, const {kind} *{alias} b, {kind} k, "
        f"long n) {{ for (long i = 0; i < n; i++) {body}; }}"
    )


@pytest.mark.parametrize("target", ["x86-64", "x86-64-v3", "x86-64-v4"])
def test_width_and_interleaving_agree_with_clangs_remarks(write, target):
    chance = random.Random(target)
    source = write("loops.c", "\n".join(elementwise(n, chance) for n in range(40)))
    flags = ["-O2", f"-march={target}"]
    remarks = assembly("bundled", source, *flags, "-Rpass=loop-vectorize|loop-unroll")[1]
    said = {
        int(line): int(count)
        for line, count in re.findall(r":(\d+):\d+: remark: vectorized loop .*count: (\d+)", remarks)
    }
    program = subfloor.load(source, cc="bundled", flags=flags)
    assert 10 < len(said) < 40
    for line in range(1, 41):
        loop = program[f"f{line - 1}"].loop(line)
        assert loop.fact("vectorized") == (line in said), source.read_text().splitlines()[line - 1]
        if line in said and not re.search(rf":{line}:\d+: remark: unrolled", remarks):
            assert loop.fact("unroll") == said[line], source.read_text().splitlines()[line - 1]


@pytest.mark.parametrize(
    "build", [("gcc", "-O3 -march=x86-64-v3"), ("clang aarch64", "-O2 -ffast-math"), ("nvcc", "-maxrregcount=32")]
)
def test_a_small_run_of_the_witness_benchmark_has_no_disagreement(build, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent.parent / "benchmarks")
    answers = list(importlib.import_module("witnesses").answers(*build, tmp_path, count=6, seed=1))
    assert {answer.theirs for answer in answers if answer.fact == "spills"} == {True, False}
    assert [answer for answer in answers if answer.ours not in (answer.theirs, None)] == []
    assert sum(answer.ours is None for answer in answers) <= len(answers) // 10
