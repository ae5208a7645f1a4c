"""The share of a profile's samples that fell in each copy of a loop."""

import os
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from subfloor.facts.evidence import shown_path
from subfloor.features.survey.copies import Copy, copies_in
from subfloor.features.survey.parts import Part
from subfloor.features.survey.samples import Samples
from subfloor.model.grouping import grouped
from subfloor.model.program import Function, Input, Program

_LEAST_SHARE = 0.002  # Of a function that was not surveyed, for it to be read from the file that ran.


class Heat(NamedTuple):
    shares: dict[int, float]  # By the position of a copy among those given, and then among the further ones.
    further: list[Copy]  # From code that ran, and is not the same as any that was surveyed.


def _is_from(function: Function, copy: Copy) -> bool:
    """Static functions of several files may agree in name and size."""
    declared = function.unit.debug(function).declared
    return not (declared and copy.written_in) or os.path.basename(declared.file) == os.path.basename(copy.written_in)


def _read(function: Function) -> list[Copy]:
    path = function.unit.origin
    return copies_in(Part(Input(shown_path(path))), Program(path, (function.unit,)), [function]).copies


def heat_of(samples: Samples, copies: Sequence[Copy]) -> Heat:
    """Debug information does not change code, so a function of the same name and size has its loops where they were."""
    heat, total = Heat({}, []), samples.total or 1
    namesakes = grouped(((copy.symbol, copy.size), number) for number, copy in enumerate(copies))

    def add(number: int, copy: Copy, offsets: Counter[int]) -> None:
        count = sum(count for offset, count in offsets.items() if any(offset in span for span in copy.site.spans))
        heat.shares[number] = heat.shares.get(number, 0) + count / total

    for function, offsets in samples.offsets.items():
        known = (n for symbol in function.symbols for n in namesakes.get((symbol, function.size), ()))
        # An inline function is in many objects, and the linker keeps one.
        if same := {copies[n].site.spans: n for n in known if _is_from(function, copies[n])}:
            for number in same.values():
                add(number, copies[number], offsets)
        elif offsets.total() >= _LEAST_SHARE * total:
            for copy in _read(function):
                add(len(copies) + len(heat.further), copy, offsets)
                heat.further.append(copy)
    return heat
