"""How long `subfloor check` takes, beside objdump and gcc. The status is 1 if a target is missed.

Run it on an idle machine, with the Python that subfloor is installed in: .venv/bin/python benchmarks/reading.py
"""

import argparse
import os
import sys

from harness import ROOT, SUBFLOOR, Command, from_wheel, judge, machine, measure, show, version

NUMPY = "numpy==2.4.6"
FUNCTION = "FLOAT_add_X86_V3"
FLAGS = ("-O3", "-march=x86-64-v3")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--rounds",
        type=int,
        default=7,
        help="runs of each command on the library; the small file gets three times as many",
    )
    rounds = parser.parse_args().rounds
    library, source = from_wheel(NUMPY, "_multiarray_umath.*.so"), ROOT / "examples" / "loops.c"
    print(machine(), version("objdump"), version("llvm-objdump"), version("gcc"), sep="\n")
    print(f"{NUMPY}: {library.name}, {library.stat().st_size / 1e6:.1f} MB")

    on_library = {
        "objdump -d": Command(["objdump", "-d", library]),
        "check one function": Command([SUBFLOOR, "check", library, "-f", FUNCTION, "-e", "vectorized"]),
        # Some functions do gather, so this fails, and the time includes finding the evidence.
        "uses(...) in all functions": Command([SUBFLOOR, "check", library, "-e", 'not uses("vgather*")'], status=1),
    }
    arm = from_wheel(NUMPY, "_multiarray_umath.*.so", "aarch64")
    on_arm = {
        "llvm-objdump -d, AArch64": Command(["llvm-objdump", "-d", arm]),
        "uses(...) in all, AArch64": Command([SUBFLOOR, "check", arm, "-e", 'not uses("sdot")']),
    }
    on_source = {
        "gcc -c": Command(["gcc", "-c", *FLAGS, source, "-o", os.devnull]),
        "empty Python start": Command([sys.executable, "-c", "pass"]),
        "check a small C file": Command(
            [SUBFLOOR, "check", source, "-f", "scale_add", "-e", "vectorized and not spills", "--", *FLAGS]
        ),
    }
    timings = measure(on_library, rounds) | measure(on_arm, rounds) | measure(on_source, 3 * rounds)
    show(timings)

    objdump, one, every, llvm, every_arm, gcc, python, small = (timing.seconds for timing in timings.values())
    met = [
        judge("one function / objdump", one / objdump, 0.5),
        judge("all functions / objdump", every / objdump, 1.5),
        judge("all functions, peak MB", timings["uses(...) in all functions"].megabytes, 500),
        judge("all functions / llvm-objdump, AArch64", every_arm / llvm, 1.5),
        judge("small file / (gcc + Python start)", small / (gcc + python), 8),
        # The tighter way to read "8 times gcc plus a Python start": the start is allowed for once, not 8 times.
        judge("(small file - Python start) / gcc", (small - python) / gcc, 8),
    ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
