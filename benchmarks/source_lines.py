"""Whether `--line` finds the loop that is meant, on the loops of a real source file.

Usage: python benchmarks/source_lines.py LINES OBJECT SOURCE -- GCC_FLAGS...

OBJECT is SOURCE built for x86-64 by gcc with -g and those flags. LINES is how many lines with a loop's keyword to draw.
The witnesses share nothing with subfloor: the preprocessor says which lines were compiled, and objdump's listing which
functions have a cycle that is left by a branch from that line. Each disagreement is printed, to be read.
"""

import os
import random
import re
import subprocess
import sys
from collections import Counter, defaultdict
from itertools import pairwise
from typing import NamedTuple

from subfloor.facts.selection import Selector
from subfloor.facts.vocabulary import FACTS
from subfloor.loading import load
from subfloor.model.program import Input

KEYWORD = re.compile(r"\s*(for|while)\s*\(.*[^\\]$")


class Listed(NamedTuple):
    address: int
    mnemonic: str
    target: int | None
    line: int  # 0 in another file.


def output(*words: str) -> str:
    return subprocess.run(words, check=True, capture_output=True, text=True, errors="replace").stdout


def compiled_lines(source: str, flags: list[str]) -> set[int]:
    found, file, line = set(), "", 0
    for text in output("gcc", "-E", *flags, source).splitlines():
        if marker := re.match(r'# (\d+) "(.*)"', text):
            file, line = os.path.realpath(marker[2]), int(marker[1])
            continue
        if file == source and text.strip():
            found.add(line)
        line += 1
    return found


def listings(path: str, source: str) -> dict[str, list[Listed]]:
    found, symbol, line = defaultdict(list), "", 0
    for text in output("objdump", "-dl", "--no-show-raw-insn", path).splitlines():
        if head := re.match(r"[0-9a-f]+ <(.*)>:", text):
            symbol = head[1]
        elif place := re.match(r"(/.*):(\d+)", text):
            line = int(place[2]) if os.path.normpath(place[1]) == source else 0
        elif row := re.match(r" *([0-9a-f]+):\t(?:notrack )?(\S+) *([0-9a-f]+(?= <))?", text):
            found[symbol].append(Listed(int(row[1], 16), row[2], row[3] and int(row[3], 16), line))
    return found


def reached(first: int, edges: dict[int, list[int]], among: set[int]) -> set[int]:
    found, pending = set(), [first]
    while pending:
        fresh = among.intersection(edges[pending.pop()]) - found
        found |= fresh
        pending += fresh
    return found


def repeating_lines(code: list[Listed]) -> set[int]:
    """Those of the branches that leave a cycle, each for the innermost one that it is in."""
    onward, back = defaultdict(list), defaultdict(list)
    for row, following in pairwise([*code, None]):
        onward[row.address] += [row.target] * (row.mnemonic[0] == "j" and row.target is not None)
        onward[row.address] += [following.address] if following and row.mnemonic not in ("jmp", "ret") else []
        for target in onward[row.address]:
            back[target].append(row.address)
    innermost, regions = {}, [{row.address for row in code}]
    for region in regions:
        for head in sorted(at for at in region if any(source >= at for source in back[at])):
            if head in region and (cycle := reached(head, onward, region) & reached(head, back, region)):
                innermost |= dict.fromkeys(cycle, cycle)
                region -= cycle
                entries = (at for at in cycle if not cycle.issuperset(back[at]))
                regions.append(cycle - {min(entries, default=head)})
    return {row.line for row in code if row.address in innermost and set(onward[row.address]) - innermost[row.address]}


def main(count: int, path: str, source: str, flags: list[str]) -> int:
    with open(source, errors="replace") as file:
        written = [number for number, text in enumerate(file.read().split("\n"), 1) if KEYWORD.match(text)]
    lines = sorted(random.Random(0).sample(written, min(count, len(written))))
    compiled, listed = compiled_lines(source, flags), listings(path, source)
    selector = Selector(load(Input(path)))
    answers, repeats = defaultdict(dict), defaultdict(set)
    for function in selector.program.functions:
        code = [row for symbol in function.symbols for row in listed.get(symbol, ())]
        for line in repeating_lines(code):
            repeats[line].add(function.symbol)
        for line in lines:
            if scopes := selector.in_one(function, f"{source}:{line}"):
                answers[line][function.symbol] = [FACTS["loops"].observe(scope).value for scope in scopes]
    tally = Counter()
    for line in lines:
        found = answers[line]
        if line not in compiled:
            kind, is_right = "not compiled", not found
        else:
            looping = {symbol for symbol, counts in found.items() if any(counts)}
            kind = "a machine loop" if repeats[line] else "no machine loop"
            is_right = looping == repeats[line]
        is_unknown = any(None in counts for counts in found.values())
        verdict = "unknown" if is_unknown else "disagree" if not is_right else "agree"
        verdict = "no match" if is_right and line in compiled and not found else verdict
        tally[kind, verdict] += 1
        if verdict != "agree":
            print(f"{os.path.basename(source)}:{line} {kind}, {verdict}: {found} {repeats[line]}")
    for (kind, verdict), number in sorted(tally.items()):
        print(f"{number:>5} {kind}: {verdict}")
    return int(any(verdict == "disagree" for _, verdict in tally))


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), sys.argv[2], os.path.realpath(sys.argv[3]), sys.argv[5:]))
