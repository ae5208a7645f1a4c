"""Seeded loops, and a judge of remedies that shares nothing with `fix` but the remedies themselves."""

import random
import re
import subprocess
from collections import Counter

from subfloor.analysis.source.c.loop import Loop
from subfloor.analysis.source.c.parser import Dialect, File
from subfloor.analysis.source.c.settings import Settings
from subfloor.analysis.source.c.variables import Variables
from subfloor.features.fix.c.remedies import proposals
from subfloor.features.fix.c.site import Site
from subfloor.features.fix.draft import Draft

PRELUDE = "typedef unsigned u; typedef unsigned long size_t; struct box { u *at; int n; u sum; };\n"
MAIN = """
#include <stdio.h>
#include <string.h>
static u memory[2][4][1 << 14];
static int agree(function *one, function *other, int may_overlap) {
    static const int lengths[] = {0, 1, 2, 3, 8, 33, 40, 70, 200};
    for (int round = 0; round < 27; round++) {
        int n = lengths[round % 9], k = round % 7 - 2, shift = may_overlap && round >= 9 ? round % 5 - 2 : 99;
        u results[2], seed;
        for (int side = 0; side < 2; side++) {
            u (*m)[1 << 14] = memory[side], *a = m[0] + 4000;
            seed = round;
            for (int x = 0; x < 4; x++)
                for (int y = 3500; y < 6500; y++)
                    m[x][y] = (seed = seed * 1664525 + 1013904223) >> (round % 2 ? 8 : 29);
            struct box box = {shift == 99 ? m[3] + 4000 : a + 1, n, 5};
            u *b = shift == 99 ? m[1] + 4000 : a + shift;
            results[side] = (side ? other : one)(a, b, m[2] + 4000, &box, n, k) + box.sum;
        }
        if (results[0] != results[1] || memcmp(memory[0], memory[1], sizeof memory[0])) return 0;
    }
    return 1;
}
"""


class Writer:
    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.pick = self.chance.choice
        self.is_nest = self.chance.random() < 0.25

    def element(self):
        near = (
            ["i"] * 8
            + ["i + 1", "i - 1", "i + 2"] * 2
            + ["2 * i", "i + k", "0", "3", "n - 1 - (int)i", "(int)(t & 7)", "p"]
        )
        grid = ["i * 40 + j"] * 5 + [
            "(i - 1) * 40 + j",
            "i * 40 + j + 1",
            "(i + 1) * 40 + j - 1",
            "j * 40 + i",
            "j",
            "i",
        ]
        return f"{self.pick(['a', 'a', 'b', 'b', 'c', 'c', 'box->at'])}[{self.pick(grid if self.is_nest else near)}]"

    def value(self, depth=2):
        if depth and self.chance.random() < 0.6:
            return f"({self.value(depth - 1)} {self.pick('+*^-')} {self.value(depth - 1)})"
        return self.pick([self.element()] * 8 + ["s", "t", "(u)i", "7u", "box->sum"])

    def test(self):
        return self.pick(
            ["k > 0", "i == 0", "i > 0", "i < k", "i + 1 < 5", "i != n - 1", "i >= 3", f"{self.value(1)} & 1"]
        )

    def statement(self):
        place = self.element()
        return self.pick(
            [f"{place} = {self.value()};"] * 6
            + [f"{place} += {self.value()};"] * 3
            + [f"{self.pick('st')} = {self.value(1)};"] * 4
            + [
                f"s += {self.value()};",
                f"box->sum += {self.value()};",
                "p++;",
                f"for (int x = 0; x < {self.pick('023')}; x++) {self.pick(['s +=', 't =', place + ' +='])} b[i + x];",
                f"if ({self.test()}) {place} = {self.value()};",
                f"if ({self.test()}) {place} = {self.value()}; else {place} = {self.value()};",
                f"{place} = {self.test()} ? {self.value()} : {self.value()};",
                f"if ({self.test()}) {self.pick(['continue', 'break', 'p++', 't = 1'])};",
            ]
        )

    def body(self):
        shape, element = self.chance.random(), self.element()
        if shape < 0.02:
            return f"if ({element} > s) {{ s = {element}; p++; }}"
        if shape > 0.94:
            ending = f"if (({element} & 63) == 5) {self.pick(['break;', 'return s + i;', '{ t = i; break; }'])}"
            return " ".join(self.chance.sample([ending, f"{self.element()} += {self.value(1)};"], 2))
        if shape < 0.06:
            return f"if ({element} {self.pick(['>', '<', '>='])} s) {{ s = {element}; t = i; }}"
        return "".join(f"\n        {self.statement()}" for _ in range(self.pick([1, 2, 2, 3, 3, 4])))

    def function(self):
        own, pick = self.pick(["", "restrict ", "restrict "]), self.pick
        kind, start = pick(["int"] * 5 + ["long", "unsigned"]), pick(["0", "0", "0", "1", "k"])
        start, shift = ("3", "") if kind == "unsigned" else (start, " - 1")
        comparison, end = pick(["<"] * 5 + ["<="]), pick(["n", "n", "40", "box->n", "n" + shift])
        head = f"for ({kind} i = {start}; i {comparison} {end}; i++)"
        head = pick([head] * 12 + ["for (int i = n - 1; i >= 0; i--)", "for (int i = 0; i < n; i += 2)"])
        head = pick([head] * 15 + ["for (int i = 0; i < 2; i++, a++)"])
        is_outside = self.chance.random() < 0.2  # Then the counter outlives the loop.
        head = re.sub(r"\(\w+ i =", "(i =", head) if is_outside else head
        loop = f"{head} {{{self.body()}\n    }}" + " t += i;" * is_outside
        if self.is_nest:
            inner = (
                f"for (int i = {pick(['0', '1', 'j'])}; i < {pick(['m', 'm', '30', 'j'])}; i++) {{{self.body()}\n    }}"
            )
            around = pick(["{}"] * 4 + ["if (c[j] & 1) {}", "b[j] = 1; {}", "{} c[j] += 2;", "s = 0; {} c[j] = s;"])
            loop = f"for (int j = 0; j < {pick(['30', '30', 'm'])}; j++) {{\n    {around.format(inner)}\n    }}"
        claim = pick(["", "", "({ if (n + k + s < 0) p = 0; });"])
        return (
            f"u NAME(u *{own}a, u *{own}b, u *{own}c, struct box *{own}box, int n, int k) {{\n"
            f"    u s = 3, t = 4; int i = 77, p = 0, m = n < 40 ? n : 40; {claim}\n    {loop}\n"
            f"    return {pick(['s', 's + t + p', '0'])};\n}}\n"
        )


def drafts(draft, depth):
    file = File("random.c", draft.text, Dialect(("-w",)))
    function = file.define(file.definitions[0].cursor)
    assert not function.fault, draft.text
    inner = [loop for loop in function.loops if not function.source(loop).startswith("for (int x")][-1].extent.start
    settings = Settings(("-O3",), False)
    for node in (loop for loop in function.loops if loop.extent.start in (draft.marks or (inner,))):
        loop = Loop(function, node, Variables(function), settings.rules)
        for change in proposals(Site(loop, settings, draft.marks or (inner,), frozenset(), False)):
            yield (after := draft.after(change))
            if depth > 1 and not change.is_hint:
                yield from drafts(after, depth - 1)


def judge(seeds, folder, depth=1, level="-O1"):
    """The drafts that differ from their originals, and how often each remedy was proposed."""
    functions, checks, texts, counts = [], [], [], Counter()
    for seed in seeds:
        original = Writer(seed).function()
        functions.append(original.replace("NAME", f"f{seed}"))
        for draft in (draft for draft in drafts(Draft(PRELUDE + original), depth) if draft.changes[-1].edits):
            number, counts[draft.changes[-1].remedy] = len(texts), counts[draft.changes[-1].remedy] + 1
            texts.append(f"// seed {seed}: {draft.remedy}\n{original}{draft.text.removeprefix(PRELUDE)}")
            functions.append(draft.text.removeprefix(PRELUDE).replace("NAME", f"g{number}"))
            may_overlap = "restrict" not in original and "no-overlap" not in draft.assumes
            checks.append(f'if (!agree(f{seed}, g{number}, {may_overlap:d})) puts("{number}");')
    signature = "typedef u function(u *, u *, u *, struct box *, int, int);\n"
    (folder / "loops.c").write_text("\n".join([PRELUDE, signature, *functions, MAIN, "int main() {", *checks, "}"]))
    subprocess.run(["gcc", level, "-w", "-fno-inline", "loops.c", "-o", "loops"], cwd=folder, check=True, timeout=280)
    said = subprocess.run(["./loops"], cwd=folder, check=True, capture_output=True, timeout=120).stdout
    return [texts[int(number)] for number in said.split()], counts
