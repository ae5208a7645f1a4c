"""Counts the verdicts of `abi_ok` on code that is known to work, where every failure is suspect.

python benchmarks/abi_sweep.py [--every N] [--names REGEX] [--fact NAME] [-v] FILE...
"""

import argparse
import re
import time
from collections import Counter

from subfloor.facts.selection import Selector
from subfloor.facts.vocabulary import FACTS
from subfloor.loading import load
from subfloor.model.program import Input


def sweep(path: str, fact: str, names: str, every: int, verbose: bool) -> None:
    selector = Selector(load(Input(path)))
    counts, started = Counter[object](), time.process_time()
    functions = [function for function in selector.program.functions if re.fullmatch(names, function.symbol)]
    for scopes in selector.scopes(functions[::every], None):
        for scope in scopes:
            seen = FACTS[fact].observe(scope)
            counts[seen.value] += 1
            if seen.value is False or (verbose and seen.value is None):
                print(f"  {'fails' if seen.value is False else 'unknown'} {scope.function.symbol}: {seen.summary}")
    print(
        f"{path}: {counts.total():,} functions, {counts[True]:,} hold, {counts[False]:,} fail, "
        f"{counts[None]:,} unknown, {time.process_time() - started:.1f} s of CPU",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+")
    parser.add_argument("--fact", default="abi_ok", choices=("abi_ok", "upper_clean"))
    parser.add_argument("--names", default=".*", help="take the functions whose whole symbol matches this")
    parser.add_argument("--every", type=int, default=1, help="take one function in this many")
    parser.add_argument("-v", "--verbose", action="store_true", help="say why each unknown is one")
    arguments = parser.parse_args()
    for path in arguments.files:
        sweep(path, arguments.fact, arguments.names, arguments.every, arguments.verbose)


if __name__ == "__main__":
    main()
