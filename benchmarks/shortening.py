"""What `subfloor superopt` reaches, from gcc's code. The status is 1 if a length is missed or a result is not proved.

It takes every core for about 50 minutes; --scale 0.1 takes a tenth of that. --cases takes the rows from a table with
the columns file, function, flags and best: .venv/bin/python benchmarks/shortening.py [NAME...]
"""

import argparse
import csv
import json
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from harness import SUBFLOOR, machine, version

FOLDER = Path(__file__).parent / "superopt"
SECONDS = {"sort4": 600, "sort5": 1800}
LENGTHS = {
    "lowest_zero": 3, "mean_rounded_up": 4, "compare": 5, "distance": 4, "add_saturating": 3, "differing_bits": 2,
    "leading_zeros": 1, "highest_one": 3, "interleave": 5, "weighted_ones": 6, "parity64": 2, "top_bits": 2,
    "repeat_byte": 2, "median": 8, "descend3": 15, "merge2": 18,
}  # fmt: skip


class Case(NamedTuple):
    file: Path
    function: str
    flags: str
    most: int


CASES = [
    *(
        Case(FOLDER / "functions.c", name, "-march=x86-64-v3 -mgeneral-regs-only", most)
        for name, most in LENGTHS.items()
    ),
    *(Case(FOLDER / "sorts.c", f"sort{n}", "-mgeneral-regs-only", most) for n, most in ((3, 16), (4, 28), (5, 42))),
]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--cases", type=Path)
    parser.add_argument("--scale", type=float, default=1)
    arguments, cases, missed = parser.parse_args(), CASES, 0
    if arguments.cases:
        rows = csv.DictReader(arguments.cases.read_text().splitlines(), delimiter="\t")
        cases = [Case(arguments.cases.parent / r["file"], r["function"], r["flags"], int(r["best"])) for r in rows]
    print(machine(), version("gcc"), f"\n{'function':<20}{'gcc':>4}{'found':>7}{'aim':>5}{'after':>9}  basis", sep="\n")
    for case in (case for case in cases if case.function in (arguments.names or [case.function])):
        seconds = str(SECONDS.get(case.function, 60) * arguments.scale)
        command = [SUBFLOOR, "superopt", case.file, "-f", case.function, "--cc", "gcc", "--seconds", seconds, "--json"]
        report = json.loads(subprocess.check_output([*command, "--", "-O2", *case.flags.split()]))
        is_met = report["after"] <= case.most and report["basis"] == "proved"
        missed += not is_met
        figures = f"{report['before']:>4}{report['after']:>7}{case.most:>5}{report['found_after'] or 0:>7.1f} s"
        print(f"{case.function:<20}{figures}  {report['basis']}{'' if is_met else '  MISSED'}", flush=True)
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
