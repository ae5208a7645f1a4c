"""The stretches of code that functions are made of, by address."""

from bisect import bisect_right
from collections.abc import Iterable
from typing import NamedTuple

from subfloor.model.program import Function


class Part(NamedTuple):
    start: int
    stop: int
    function: Function


class Parts:
    def __init__(self, functions: Iterable[Function]) -> None:
        found = (Part(part.start, part.stop, function) for function in functions for part in function.parts)
        self._parts = sorted(found, key=lambda part: (part.start, part.stop))

    def at_or_before(self, address: int) -> Part | None:
        """The last that starts no later. It may end before the address."""
        position = bisect_right(self._parts, address, key=lambda part: part.start)
        return self._parts[position - 1] if position else None
