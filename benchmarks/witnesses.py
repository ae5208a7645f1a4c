"""Compares `vectorized`, `spills` and `inlined` with the compilers' own accounts of generated code.

python benchmarks/witnesses.py [--count N] [--seed N] [--only TEXT] [--keep FOLDER] [-v]

subfloor reads only the object, which is assembled from the very text that holds the compiler's comments. Each
disagreement is printed, to be settled by reading the code.
"""

import argparse
import re
import subprocess
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import NamedTuple

import witness_sources as sources

import subfloor
from subfloor.host.tools import bundled_cuda
from subfloor.toolchains import bundled_clang

BUILDS = (
    ("gcc", "-O2"),
    ("gcc", "-O3 -march=x86-64-v3"),
    ("gcc", "-O3 -march=x86-64-v4 -ffast-math -funroll-loops"),
    ("gcc", "-Os -fPIC -fstack-protector-strong"),
    ("clang x86_64", "-O2"),
    ("clang x86_64", "-O3 -march=x86-64-v3 -ffast-math"),
    ("clang x86_64", "-Os -march=x86-64-v4 -fPIC -fstack-protector-strong"),
    ("clang aarch64", "-O2"),
    ("clang aarch64", "-O3 -mcpu=neoverse-v1 -ffast-math"),
    ("nvcc", "-arch=sm_80"),
    ("nvcc", "-arch=sm_90 -maxrregcount=32"),
    ("nvcc", "-arch=sm_120 -maxrregcount=40 --use_fast_math"),
)


class Answer(NamedTuple):
    fact: str
    where: str
    ours: object
    theirs: object


def _run(*words: object) -> str:
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(done.stderr)
    return done.stderr


def _build(compiler: str, flags: str, source: Path) -> tuple[str, str]:
    """Leaves an object beside the source, and returns the assembly and the remarks."""
    text, built, remarks = (source.with_suffix(suffix) for suffix in (".s", ".o", ".txt"))
    if remarks.exists():
        return text.read_text(), remarks.read_text()
    if compiler == "nvcc":
        nvcc = bundled_cuda("nvcc")
        said = _run(nvcc, *flags.split(), "-lineinfo", "-cubin", "-Xptxas=-v", "--keep", f"--keep-dir={source.parent}",
                    "-o", built, source)  # fmt: skip
        source.with_suffix(".ptx").rename(text)
    else:
        command, asks = ["gcc"], ["-fopt-info-vec-inline-optimized"]
        if compiler != "gcc":
            command = [bundled_clang.find(), "clang", f"--target={compiler.split()[1]}-linux-gnu"]
            asks = ["-Rpass=vectorize|inline", "-fno-caret-diagnostics"]
        said = _run(*command, *flags.split(), *asks, "-g", "-S", "-fverbose-asm", "-o", text, source)
        _run(*command, *re.findall(r"-mcpu=\S+", flags), "-c", "-o", built, text)
    remarks.write_text(said)
    return text.read_text(), said


def _bodies(assembly: str) -> dict[str, str]:
    bodies: dict[str, str] = defaultdict(str)
    name = ""
    for line in assembly.splitlines(keepends=True):
        if label := re.match(r"\.visible \.entry (\w+)|(\.func)|([A-Za-z_]\w*)[\w.]*:", line):
            name = label[label.lastindex]
        bodies[name] += line
    return bodies


def _vectorized(function: subfloor.Code, line: int, body: str, remarks: str) -> Iterator[tuple]:
    said = re.search(rf":{line}:\d+: \w+: (loop vectorized|vectorized loop)", remarks)
    yield "vectorized", function.loop(line).fact("vectorized"), bool(said)


def _spills(function: subfloor.Code, line: int, body: str, remarks: str) -> Iterator[tuple]:
    """gcc names its spill slots %sfp. clang calls saving a register for the caller a spill too, on AArch64."""
    after_saves = re.split(r"\.cfi_offset [wb]\d+", body)[-1]
    yield "spills", function.fact("spills"), bool(re.search(r"%sfp|-byte (Folded )?Spill", after_saves))


def _inlined(function: subfloor.Code, line: int, body: str, remarks: str) -> Iterator[tuple]:
    helper = f"helper{line - 2}"
    said = re.search(rf"Inlin\w+ {helper}\b.* into f{line - 2}\b|'{helper}' inlined into", remarks)
    remains = re.search(rf"^\s(call|j\w+|bl?)\s+(\.L)?{helper}\b", body, re.MULTILINE)
    yield "inlined", function.fact("inlined", helper), bool(said) and not remains


def _on_gpu(function: subfloor.Code, line: int, body: str, remarks: str) -> Iterator[tuple]:
    said = re.search(rf"properties for f{line - 2}\n.* (\d+) bytes spill stores", remarks)
    yield "spills", function.fact("spills"), said[1] != "0"
    yield "spill_bytes", function.fact("spill_bytes"), int(said[1])
    yield "inlined", function.fact("inlined", f"helper{line - 2}"), not re.search(r"^\s*call\b", body, re.MULTILINE)


_USE = "void use(void *);"
_ON_CPU = (
    ("loops.c", _USE, sources.loop, _vectorized, 4),
    ("crowded.c", _USE, sources.crowded, _spills, 1),
    ("temporaries.cpp", _USE + sources.OBJECTS, sources.temporaries, _spills, 1),
    ("callers.c", "", sources.caller, _inlined, 1),
)
_ON_GPU = (("kernels.cu", "", sources.kernel, _on_gpu, 1),)


def answers(compiler: str, flags: str, folder: Path, count: int, seed: int) -> Iterator[Answer]:
    for name, head, generate, witness, share in _ON_GPU if compiler == "nvcc" else _ON_CPU:
        chance = Random(f"{seed} {compiler} {flags} {name}")
        lines = [generate(number, chance) for number in range(count * share)]
        source = folder / re.sub(r"\W+", "_", f"{compiler} {flags} {seed} {count}") / name
        source.parent.mkdir(parents=True, exist_ok=True)
        text = "\n".join([head, *lines, ""])
        if not source.exists() or source.read_text() != text:
            source.with_suffix(".txt").unlink(missing_ok=True)
            source.write_text(text)
        assembly, remarks = _build(compiler, flags, source)
        program, bodies = subfloor.load(source.with_suffix(".o")), _bodies(assembly)
        for function in program["f[0-9]*"]:
            number = int(function.symbol[1:])
            for fact, ours, theirs in witness(function, number + 2, bodies[function.symbol], remarks):
                yield Answer(fact, f"{source} {function.symbol}", ours, theirs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--count", type=int, default=15, help="functions of each kind; four times as many loops")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", help="the builds that have this text in them")
    parser.add_argument("--keep", type=Path, help="a folder for the sources and builds, which a later run reuses")
    parser.add_argument("-v", "--verbose", action="store_true", help="print each unknown too")
    arguments = parser.parse_args()
    table: dict[tuple[str, str], Counter] = defaultdict(Counter)
    with tempfile.TemporaryDirectory() as scratch:
        for compiler, flags in (build for build in BUILDS if arguments.only in " ".join(build)):
            for answer in answers(compiler, flags, arguments.keep or Path(scratch), arguments.count, arguments.seed):
                outcome = "unknown" if answer.ours is None else "agree" if answer.ours == answer.theirs else "differ"
                table[answer.fact, compiler].update([outcome, "cases", *["yes"] * bool(answer.theirs)])
                if outcome == "differ" or (arguments.verbose and outcome == "unknown"):
                    print(f"{answer.where}: {answer.fact} is {answer.ours}, not {answer.theirs}", flush=True)
    columns = ("cases", "yes", "agree", "unknown", "differ")
    print(f"{'':<28}" + "".join(f"{column:>9}" for column in columns))
    for (fact, compiler), counts in sorted(table.items()):
        print(f"{fact:<12}{compiler:<16}" + "".join(f"{counts[column]:>9}" for column in columns))


if __name__ == "__main__":
    main()
