"""Where a function and all that it refers to lie, and how that carries over to the same code in another build."""

from bisect import bisect_left, bisect_right
from functools import cached_property
from typing import NamedTuple

from subfloor.host import cache
from subfloor.model.program import Function

_NEAR = 1 << 12  # An instruction may name the page, and a later one the rest.


class Moved(Exception):
    """An address cannot be carried over for sure."""


class Places(NamedTuple):
    parts: tuple[range, ...]
    references: tuple[int, ...]

    def within(self, address: int) -> tuple[int, int] | None:
        """The number of a part, and the offset in it. Its end counts too."""
        for is_end in (False, True):
            for number, part in enumerate(self.parts):
                if address == part.stop if is_end else address in part:
                    return number, address - part.start
        return None


def fingerprint(function: Function) -> tuple[str, Places] | None:
    """The same for the same code, wherever it lies and whatever it is called."""
    unplaced = function.unit.unplaced(function)
    if unplaced is None:
        return None
    places, first = Places(function.parts, unplaced.references), dict[int, int]()
    pattern = [places.within(address) or first.setdefault(address, len(first)) for address in places.references]
    traits = function._replace(symbols=(), parts=())[1:], [*map(len, function.parts)], function.target.name
    return cache.key(repr((traits, function.name_traits, pattern)), unplaced.code), places


class Move:
    """From the addresses of one build to those of another, for functions with one fingerprint."""

    def __init__(self, old: Places, new: Places) -> None:
        self._old, self._new = old, new
        self._references = dict(zip(old.references, new.references, strict=True))
        self.is_still = old == new

    @cached_property
    def _ordered(self) -> list[int]:
        return sorted(self._references)

    def __call__(self, address: int) -> int:
        if self.is_still:
            return address
        if address in self._references:
            return self._references[address]
        if place := self._old.within(address):
            return self._new.parts[place[0]].start + place[1]
        ordered = self._ordered
        near = ordered[bisect_left(ordered, address - _NEAR) : bisect_right(ordered, address + _NEAR)]
        shifts = {self._references[reference] - reference for reference in near}
        if len(shifts) != 1:
            raise Moved
        return address + shifts.pop()
