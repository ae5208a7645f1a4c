"""The share of a profile's samples that fell in each copy of a loop."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from subfloor.facts.evidence import shown_path
from subfloor.features.survey.copies import Copy, Depth
from subfloor.features.survey.gathering import copies_in
from subfloor.features.survey.parts import Part
from subfloor.features.survey.ranking import Owner, placed
from subfloor.features.survey.samples import Samples
from subfloor.model.grouping import grouped
from subfloor.model.names import short_name, unclone
from subfloor.model.program import Function, Input, Program

_LEAST_SHARE = 0.002  # Of a function that was not surveyed, for it to be read from the file that ran.


class Heat(NamedTuple):
    copies: list[Copy]  # Those that were surveyed, and then the project's loops that ran as other code.
    counts: Counter[int]  # Of samples, by the position of a copy.


def _is_from(function: Function, copy: Copy) -> bool:
    """Static functions of several files may agree in name and size."""
    declared = function.unit.debug(function).declared
    return not (declared and copy.written_in) or os.path.basename(declared.file) == os.path.basename(copy.written_in)


def _last_name(symbol: str) -> str:
    """What stays the same however a compiler mangles it."""
    return re.sub(r"(::)?<.*|\s.*", "", short_name(unclone(symbol)).rpartition(">::")[2]).rpartition("::")[2]


def _count(copy: Copy, offsets: Counter[int]) -> int:
    return sum(count for offset, count in offsets.items() if any(offset in span for span in copy.site.spans))


class _Attribution:
    def __init__(self, copies: Sequence[Copy], root: str, is_retargeted: bool) -> None:
        self.heat, self._root, self._is_retargeted = Heat(list(copies), Counter()), root, is_retargeted
        self._by_name = grouped(((copy.symbol, copy.size), n) for n, copy in enumerate(copies))
        self._by_shape = grouped((shape, n) for n, copy in enumerate(copies) for shape in copy.site.shapes)
        self._by_place = grouped((placed(copy, root)[0], n) for n, copy in enumerate(copies))

    def to_namesakes(self, function: Function, offsets: Counter[int]) -> bool:
        """Debug information does not change code, so a function of the same name and size has its loops in place."""
        copies = self.heat.copies
        known = (n for symbol in function.symbols for n in self._by_name.get((symbol, function.size), ()))
        # An inline function is in many objects, and the linker keeps one.
        same = {copies[n].site.spans: n for n in known if _is_from(function, copies[n])}
        self.heat.counts.update({number: _count(copies[number], offsets) for number in same.values()})
        return bool(same)

    def _twin(self, ran: Copy) -> int | None:
        """A surveyed loop of the same instructions. Cargo, for one, gives each build symbols of its own."""
        alike = {n: self.heat.copies[n] for shape in ran.site.shapes for n in self._by_shape.get(shape, ())}
        named = {n: copy for n, copy in alike.items() if _last_name(copy.symbol) == _last_name(ran.symbol)}
        sized = {n: copy for n, copy in (named or alike).items() if copy.size == ran.size}
        found = sized or named
        return min(found) if len({copy.site.places[:1] for copy in found.values()}) == 1 else None

    def to_other_code(self, ran: Copy, count: int) -> None:
        place, owner = placed(ran, self._root)
        is_in_root = bool(self._root) and os.path.realpath(ran.origin).startswith(os.path.join(self._root, ""))
        is_own = is_in_root or bool(self._root and place and owner is not Owner.DEPENDENCY)
        is_surveyed = place is not None and place in self._by_place
        if place is None and (twin := self._twin(ran)) is not None:
            self.heat.counts[twin] += count
        elif is_surveyed and self._is_retargeted:  # The question is about another processor.
            copies = self._by_place[place]
            self.heat.counts[max(copies, key=lambda number: self.heat.copies[number].site.cycles)] += count
        elif is_surveyed or (is_own and not self._is_retargeted):
            self.heat.counts[len(self.heat.copies)] = count
            self.heat.copies.append(ran)


def heat_of(samples: Samples, copies: Sequence[Copy], root: str, is_retargeted: bool) -> Heat:
    attribution = _Attribution(copies, root, is_retargeted)
    for function, offsets in samples.offsets.items():
        if not attribution.to_namesakes(function, offsets) and offsets.total() >= _LEAST_SHARE * samples.total:
            path = function.unit.origin
            part, program = Part(Input(shown_path(path))), Program(path, (function.unit,))
            for ran in copies_in(part, program, [function], Depth()).copies:
                if count := _count(ran, offsets):
                    attribution.to_other_code(ran, count)
    return attribution.heat
