"""How one function compares with its record, loop by loop."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from subfloor.features.lock.comparing import WIDTHS, Heat, Thresholds
from subfloor.features.lock.cost import Difference, members
from subfloor.features.lock.matching import match_loops, must_stay
from subfloor.features.lock.records import Key, LockedFunction, LockedLoop
from subfloor.features.lock.wording import AS_LOCKED, expectation_of, summary_of
from subfloor.model.wording import plural

Kind = Literal["holds", "fails", "unknown", "improved", "incidental", "new", "gone", "renamed", "corrected"]

_KINDS: Mapping[str, Kind] = {"worse": "fails", "unknown": "unknown", "better": "improved", "incidental": "incidental"}
_COPIES_OR_FILLS = re.compile(r"_*(mem(set|cpy|move)|bzero)(_chk)?")


class Spot(NamedTuple):
    """A function, or one of its loops, by its number in the lock's entry or in today's code."""

    function: int
    loop: int | None = None


class Finding(NamedTuple):
    kind: Kind
    key: Key
    held: Spot | None
    now: Spot | None
    expectation: str = ""
    summary: str = ""
    difference: Difference | None = None

    @property
    def is_trouble(self) -> bool:
        return self.kind in ("fails", "unknown")


class Side(NamedTuple):
    """A function, with any loops that have moved into it or out of it after its own."""

    function: LockedFunction
    spots: Sequence[Spot]  # For each loop.
    number: int

    @classmethod
    def of(cls, function: LockedFunction, number: int) -> "Side":
        return cls(function, [Spot(number, n) for n in range(len(function.loops))], number)

    def joined(self, loops: Sequence[tuple[Spot, LockedLoop]]) -> "Side":
        function = self.function._replace(loops=(*self.function.loops, *(loop for _, loop in loops)))
        return Side(function, [*self.spots, *(spot for spot, _ in loops)], self.number)


def judged(blank: Finding, differences: Sequence[Difference], is_known: bool) -> Iterator[Finding]:
    for difference in differences:
        kind, expectation = _KINDS[difference.kind], expectation_of(difference)
        yield blank._replace(kind=kind, expectation=expectation, summary=summary_of(difference), difference=difference)
    if is_known and all(difference.kind in ("better", "incidental") for difference in differences):
        yield blank._replace(kind="holds", expectation=AS_LOCKED)


def _is_known(record: LockedFunction | LockedLoop) -> bool:
    return any(value is not None for value in record.facts.values())


def called(loop: LockedLoop) -> str:
    return f"The loop `{loop.label}`" if loop.has_source else f"A loop ({loop.label})"


class _Comparison:
    def __init__(self, before: Side, now: Side, thresholds: Thresholds) -> None:
        self._before, self._now, self._thresholds = before, now, thresholds
        self._old, self._new = before.function, now.function
        self._blank = Finding("holds", self._old.key, Spot(before.number), Spot(now.number))
        self._labels = {loop.label for loop in self._old.loops}
        self._has_inner_vectors = any(loop.is_innermost and must_stay(loop) for loop in self._old.loops)
        self._is_lenient = thresholds.holds == "cost"
        gained = members(self._new.facts, "callees") - members(self._old.facts, "callees")
        self._calls_the_library = self._is_lenient and any(map(_COPIES_OR_FILLS.fullmatch, gained))

    def _is_replaced(self, loop: LockedLoop, now: LockedLoop | None) -> bool:
        """By the C library's own copy or fill, which has vectors too."""
        return self._calls_the_library and not (now and now.mix) and not re.search(r"packed-|float-", loop.mix)

    def _of_gone(self, loop: LockedLoop, blank: Finding) -> Finding:
        is_shown_within = self._is_lenient and self._has_inner_vectors and loop.mix and not loop.is_innermost
        is_loss = must_stay(loop) and not is_shown_within and not self._is_replaced(loop, None)
        if is_loss or not self._old.facts:
            how = " was vectorized, and" if loop.facts.get("vectorized") else ""
            summary = f"{called(loop)}{how} is gone."
            return blank._replace(kind="fails", expectation="the loop is still there", summary=summary)
        return blank._replace(kind="gone", summary=f"{called(loop)} is gone.")

    def _differences(self, loop: LockedLoop, now: LockedLoop) -> list[Difference]:
        found = self._thresholds.of_loop(loop, now)
        is_outer = self._is_lenient and self._has_inner_vectors and loop.mix and not loop.is_innermost
        if is_outer or self._is_replaced(loop, now):
            found = [difference for difference in found if difference.fact not in ("vectorized", "vector_bits")]
        if self._thresholds.holds != "counts" and loop.facts.get("cost") and loop.has_source and self._old.facts:
            fresh = [label for label in now.sight.inside if label not in self._labels and label != now.label]
            found += [Difference("loops", "worse", 0, len(fresh), 0)] if fresh else []
        return found

    def of_loops(self) -> Iterator[Finding]:
        old, new = self._old, self._new
        if new.sight.failure:
            summary = f"Its {plural(len(old.loops), 'locked loop')} cannot be found, because {new.sight.failure}."
            yield from [self._blank._replace(kind="unknown", expectation=AS_LOCKED, summary=summary)] * bool(old.loops)
            return
        pairs = match_loops(old.loops, new.loops, self._thresholds)
        for i, j, doubt in pairs:
            loop, blank = old.loops[i], self._blank._replace(held=self._before.spots[i])
            if j is None:
                yield self._of_gone(loop, blank)
                continue
            blank = blank._replace(now=self._now.spots[j])
            for finding in judged(blank, self._differences(loop, new.loops[j]), _is_known(loop)):
                is_doubted = doubt and finding.kind == "holds"
                summary = f"{called(loop)} cannot be told from others: {doubt}."
                yield finding._replace(kind="unknown", summary=summary) if is_doubted else finding
        paired = {pair.now for pair in pairs}
        for j, loop in enumerate(new.loops if old.facts else ()):
            if j not in paired and loop.has_source and self._now.spots[j].function == self._now.number:
                yield Finding("new", old.key, None, self._now.spots[j], "", "This loop is not in the lock.")

    def all(self, heat: Heat) -> list[Finding]:
        """What a loop and its function both show is reported once, at the loop."""
        of_loops = list(self.of_loops())
        told = {finding.difference for finding in of_loops if finding.difference}
        has_lost_vectors = any(finding.kind == "fails" and not finding.difference for finding in of_loops)

        def is_told(difference: Difference | None) -> bool:
            return difference in told or bool(has_lost_vectors and difference and difference.fact in WIDTHS)

        whole = judged(self._blank, self._thresholds.of_function(self._old, self._new, heat), _is_known(self._old))
        return [*(finding for finding in whole if not is_told(finding.difference)), *of_loops]


def compare(before: Side, now: Side, thresholds: Thresholds, heat: Heat = None) -> list[Finding]:
    return _Comparison(before, now, thresholds).all(heat)
