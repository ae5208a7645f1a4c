"""How a kernel is launched."""

import re
from math import prod
from typing import NamedTuple

from subfloor.model.errors import SubfloorError


class Shape(NamedTuple):
    """Of a block, in threads."""

    x: int
    y: int = 1
    z: int = 1

    @property
    def threads(self) -> int:
        return prod(self)

    def __str__(self) -> str:
        return " by ".join(map(str, self[: 3 if self.z > 1 else 2 if self.y > 1 else 1]))


USUAL_BLOCK = Shape(256)


class Launch(NamedTuple):
    """None is what was not said."""

    block: Shape | None = None
    dynamic_shared: int | None = None

    def over(self, other: "Launch") -> "Launch":
        """With the other's word where this has none."""
        dynamic = other.dynamic_shared if self.dynamic_shared is None else self.dynamic_shared
        return Launch(self.block or other.block, dynamic)


class Call(NamedTuple):
    """The rest of a launch, which only running a kernel needs."""

    grid: Shape | None = None
    numbers: tuple[str, ...] = ()  # For each parameter its value or, for a pointer, how many elements it leads to.


def parse_call(grid: str | None, numbers: str | None) -> Call:
    words = tuple(re.split(r"\s*,\s*", numbers.strip())) if numbers else ()
    if not all(re.fullmatch(r"-?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", word) for word in words):
        raise SubfloorError(f"'{numbers}' is no list of numbers. Give one for each parameter, such as 4096,4096,0.5.")
    return Call(None if grid is None else _shape(grid, "grid", "blocks"), words)


def parse_launch(block: object = None, dynamic_shared: object = None) -> Launch:
    """From text, or from the numbers and lists of a configuration."""
    return Launch(None if block is None else _shape(block), None if dynamic_shared is None else _size(dynamic_shared))


def _shape(given: object, whole: str = "block", parts: str = "threads") -> Shape:
    words = list(map(str, given)) if isinstance(given, list | tuple) else re.split(r"\s*[,x]\s*", str(given).strip())
    if not 1 <= len(words) <= 3 or not all(re.fullmatch(r"[1-9][0-9]{0,8}", word) for word in words):
        raise SubfloorError(f"'{given}' is no {whole}. Give its {parts} as X, X,Y or X,Y,Z, such as 32,8.")
    return Shape(*map(int, words))


def _size(given: object) -> int:
    found = re.fullmatch(r"([0-9]{1,9}) ?(k|kb|kib)?", str(given).strip().lower())
    if not found:
        raise SubfloorError(f"'{given}' is no size of dynamic shared memory. Give bytes, such as 49152 or 48K.")
    return int(found[1]) * (1024 if found[2] else 1)
