"""The seeded inputs of a trial, as driver.c reads them."""

import random
from collections.abc import Iterator, Sequence
from enum import IntEnum
from itertools import cycle, permutations
from typing import NamedTuple

from subfloor.analysis.source.c.loop import leaves
from subfloor.analysis.source.c.tree import Kind, Node, Sort, Type
from subfloor.features.fix.c.harness.layout import Cell, Home, Layout
from subfloor.features.fix.c.harness.purposes import Purpose
from subfloor.features.fix.c.harness.regions import Region
from subfloor.features.fix.draft import Assumption
from subfloor.model.no_return import is_known_not_to_return

_LENGTHS = (0, 1, 2, 3, 5, 7, 8, 9, 15, 16, 17, 31, 33, 64, 65, 127, 257, 1000, 4099)
_TIMED_LENGTHS = (4096, 192, 32, 8)
_OUTER_LENGTHS = (2, 8)  # A tiled nest may run only for whole tiles.
_EXITS = (1, 7, 31, 32, 33, 100, 255, 256, 257, 287, 288, 700, 999)
_TIMED_EXITS = (4, 12, 36, 260)  # Each just past where a block of trips may end.
_SHIFTS = (0, 1, -1, 3, -3, 7, -7, 15)
_MAX_ELEMENTS = 1 << 16
_MAX_OVERLAPS, _MAX_CONSTANTS = 96, 64
_SORTS = {Sort.INTEGER: 0, Sort.FLOAT: 2, Sort.POINTER: 3, Sort.BOOL: 4}
_RANDOM, _INDEX, _GIVEN = range(3)


class Data(IntEnum):
    POSITIVE = 0
    MIXED = 1
    SPECIAL = 2  # With NaN, infinities, both zeros, the ends of each type and the code's own constants.
    FEW = 3  # So few values that sums are exact, and ties common.
    NEAR_ONE = 4
    NEGATIVE = 5
    ZERO = 6
    FULL = 7


class Setting(IntEnum):
    LOOSE = 0
    TIGHT_END = 1
    TIGHT_START = 2
    READ_ONLY = 3
    TIMED = 4


class Overlap(NamedTuple):
    arena: int = -1
    onto: int = 0
    shift: int = 0  # In bytes.


class Scenario(NamedTuple):
    length: int
    data: Data
    setting: Setting = Setting.LOOSE
    overlap: Overlap = Overlap()
    is_wild: bool = False  # Lengths differ from each other, and offsets may be negative.
    outer: int = 2  # When a deep nest is timed, the length of its outer loops.
    exit_at: int = 0  # The driver chooses the data, so that the loop ends early after about so many trips.


def _may_alias(one: Type, other: Type) -> bool:
    return (
        one.is_number
        and other.is_number
        and (1 in (one.size, other.size) or (one.sort, one.size) == (other.sort, other.size))
    )


class Plan:
    def __init__(self, layout: Layout, region: Region, loop: Node, assumes: frozenset[Assumption]) -> None:
        self._layout, self._assumes = layout, assumes
        self._is_tolerant = "reorder-floats" in assumes
        numbers = (node.value for node in region.walk() if node.value is not None and abs(node.value) < 1 << 62)
        self._constants = list(dict.fromkeys(numbers))[:_MAX_CONSTANTS]
        loops = [node for node in region.walk() if node.kind is Kind.LOOP]
        self._depth = max((1 + sum(outer in loops for outer in loop.ancestors()) for loop in loops), default=1)
        self._longest = round(_MAX_ELEMENTS ** (1 / self._depth))
        self._branches = any(node.kind in (Kind.IF, Kind.CHOICE, Kind.SWITCH) for node in region.walk())
        is_fatal = any(is_known_not_to_return(call.name) for call in loop.find(Kind.CALL))
        self.may_end_early = is_fatal or any(
            leaves(j, loop.body) for j in loop.body.find(Kind.GOTO, Kind.BREAK, Kind.RETURN)
        )

    def _overlaps(self) -> Iterator[Overlap]:
        blocks = self._layout.blocks
        open_ = [n for n, block in enumerate(blocks) if block.home is not Home.LOCAL and not block.is_restricted]
        for shift in _SHIFTS:
            for one, other in permutations(open_, 2):
                own, onto = blocks[one], blocks[other]
                is_array = onto.type.sort is Sort.ARRAY if onto.home is Home.GLOBAL else one > other
                if own.home is Home.ARENA and is_array and _may_alias(own.type.element, onto.type.element):
                    yield Overlap(one, other, shift * max(own.type.element.size, onto.type.element.size))
                elif own.home is Home.ARENA and onto.home is Home.ARENA and onto.is_state and not shift:
                    members = (cell for cell in self._layout.cells if cell.block == other)
                    yield from (Overlap(one, other, c.offset) for c in members if _may_alias(own.type, c.type))

    def comparisons(self) -> list[Scenario]:
        exact = [Data.MIXED, Data.SPECIAL, Data.POSITIVE, Data.FULL, Data.FEW]
        kinds = cycle([Data.NEAR_ONE, Data.FEW, Data.SPECIAL] if self._is_tolerant else exact)
        lengths = [length for length in _LENGTHS if length <= self._longest]
        found = [Scenario(n, next(kinds), is_wild=is_wild) for is_wild in (False, True, True) for n in lengths]
        found += [Scenario(max(lengths[:-2]), next(kinds)) for _ in exact]
        if "readable" not in self._assumes and any(block.home is Home.ARENA for block in self._layout.blocks):
            tight = (Setting.TIGHT_END, Setting.TIGHT_START)
            found += [Scenario(n, next(kinds), side) for side in tight for n in (0, 1, 7, 33, 40) if n <= self._longest]
        found += [Scenario(n, Data.ZERO) for n in lengths[-6:] if self.may_end_early]
        found += self._exits()
        one_sided = [Data.ZERO, Data.NEAR_ONE] + [Data.NEGATIVE] * (not self._is_tolerant)
        found += [Scenario(min(33, self._longest), data, Setting.READ_ONLY) for data in one_sided]
        if "no-overlap" not in self._assumes:
            overlaps = zip(self._overlaps(), range(_MAX_OVERLAPS), strict=False)
            # In a nest, overlap feeds results back in, and with them their rounding.
            length = 4 if self._is_tolerant and self._depth > 1 else min(67, self._longest)
            found += [Scenario(length, next(kinds), overlap=overlap) for overlap, _ in overlaps]
        return found

    def _exits(self) -> list[Scenario]:
        """Seeded data ends a search at once or never, and a patch goes wrong in between."""
        length = min(1000, self._longest)
        exits = [at for at in _EXITS if at < length and self.may_end_early]
        found = [Scenario(length, Data.ZERO, exit_at=at) for at in exits]
        if "readable" not in self._assumes:
            found += [Scenario(length, Data.ZERO, Setting.TIGHT_END, exit_at=at) for at in exits[::4]]
        return found

    def early_timings(self) -> list[Scenario]:
        length = _TIMED_LENGTHS[self._depth > 1]
        planted = [Scenario(length, Data.ZERO, Setting.TIMED, exit_at=at) for at in _TIMED_EXITS if at < length]
        return planted + [Scenario(length, Data.MIXED, Setting.TIMED)] * (self._depth > 1)

    def timings(self) -> Iterator[list[Scenario]]:
        """Longer ones first. Branches are timed both where they are easy to predict and where they are not."""
        kinds = [Data.NEAR_ONE, Data.MIXED] if self._branches else [Data.NEAR_ONE]
        kinds += [Data.ZERO] * self.may_end_early
        for outer in _OUTER_LENGTHS[: 1 + (self._depth > 2)]:
            for length in _TIMED_LENGTHS[self._depth > 1 :]:
                found = [Scenario(length, data, Setting.TIMED, outer=outer) for data in kinds]
                yield found + [found[-1]._replace(exit_at=length)] * self.may_end_early

    def _value(self, cell: Cell, scenario: Scenario, chance: random.Random) -> int:
        length, is_timed = scenario.length, scenario.setting is Setting.TIMED
        if cell.purpose is Purpose.DATA:
            return 0
        if cell.purpose is Purpose.LENGTH:
            is_outer = self._depth > 2 and cell.name.rpartition(".")[2] not in self._layout.purposes.inner
            if is_timed and is_outer and self._layout.purposes.inner:
                return scenario.outer
            return (
                chance.choice((length, length, length // 2, length + 1, chance.randint(0, 5)))
                if scenario.is_wild
                else length
            )
        if cell.purpose is Purpose.STRIDE:
            usual = length + 16 if self._depth > 1 else 2 if is_timed else chance.randint(1, 3)
            return chance.choice((usual, usual, length, 0, 1, -1)) if scenario.is_wild else usual
        if cell.purpose is Purpose.SMALL:
            return 2 if is_timed else chance.randint(1, 7)
        if is_timed:
            return 1
        return chance.choice((-3, -1, 0, 1, 2, 9, length // 2)) if scenario.is_wild else chance.randint(0, 3)

    def text(self, scenarios: Sequence[Scenario]) -> str:
        blocks, cells = self._layout.blocks, self._layout.cells
        head = len(blocks), len(cells), len(self._constants), self._is_tolerant, "no-errno" in self._assumes
        rows: list[Sequence[int]] = [head, *((block.home, block.type.size, block.is_state) for block in blocks)]
        for cell in cells:
            role = _INDEX if cell.is_element else _GIVEN
            role = _RANDOM if cell.purpose is Purpose.DATA and cell.type.sort is not Sort.POINTER else role
            sort = _SORTS[cell.type.sort] + cell.type.is_signed
            rows.append((cell.block, cell.offset, cell.length, cell.type.size, sort, role, cell.target))
        lines = [" ".join(str(int(number)) for number in row) for row in rows] + [
            str(float(c)) for c in self._constants
        ]
        for seed, scenario in enumerate(scenarios, 1):
            length, chance = scenario.length, random.Random(seed)
            is_flat = self._depth == 1 and not any(cell.is_element and cell.target for cell in cells)
            room = 4 * length + 300 if is_flat else (length + 20) * min(length + 20, 256)
            numbers = [seed, scenario.data, room, max(length, 1), scenario.setting, scenario.exit_at]
            numbers += scenario.overlap
            lines.append(" ".join(str(int(n)) for n in (*numbers, *(self._value(c, scenario, chance) for c in cells))))
        return "\n".join(lines) + "\n"
