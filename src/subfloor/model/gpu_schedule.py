"""How a GPU issues instructions, and how it works out addresses, in terms that fit both vendors."""

from collections.abc import Mapping
from typing import Literal, NamedTuple


class Issue(NamedTuple):
    """What the compiler wrote down about the timing of one instruction."""

    cycles: int = 1  # Until the same warp may issue the next one, if it waits for no counter.
    delay: int = 0  # Of the cycles before this one, those spent waiting for an earlier arithmetic result.
    counters: tuple[str, ...] = ()  # Each goes up now, and down when the result is there.
    waits: tuple[tuple[str, int], ...] = ()  # It does not issue until each counter is down to that number.


class Operation(NamedTuple):
    kind: Literal["add", "multiply", "left", "right", "and", "or", "high"]  # "high": (low, high) shifted right.
    operands: tuple["Formula", ...]


class Given(NamedTuple):
    """A value that is the same in every thread, such as an argument."""

    name: str


THREAD = Operation("add", ())
"""`threadIdx.x`."""

Formula = int | str | Given | Operation | None
"""A number, a register, or something made of them. None is unknown."""


class Arithmetic(NamedTuple):
    """The integer work of one instruction. Of a 64-bit value, only the low half is described."""

    results: Mapping[str, Formula]
    address: Formula = None


def operation(kind: Literal["add", "multiply", "left", "right", "and", "or", "high"], *operands: Formula) -> Operation:
    return Operation(kind, operands)
