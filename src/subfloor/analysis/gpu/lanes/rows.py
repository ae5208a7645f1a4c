"""A 32-bit number for each thread of a block. Equal rows are one object, so work on them is done once."""

import operator
from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache, reduce
from itertools import repeat
from weakref import WeakValueDictionary

WORD = (1 << 32) - 1
SIGN = 1 << 31


class Row:
    def __init__(self, values: tuple[int, ...], lanes: int) -> None:
        self.values = values
        self.lanes = lanes

    @cached_property
    def bits(self) -> int:
        return reduce(operator.or_, self.values)

    @cached_property
    def is_flat(self) -> bool:
        """The same within each warp."""
        return all(len(set(self.values[at : at + self.lanes])) == 1 for at in range(0, len(self.values), self.lanes))


Numbers = int | Row
"""An int where all threads have the same."""

_ROWS: WeakValueDictionary[tuple[tuple[int, ...], int], Row] = WeakValueDictionary()


def row_of(values: Iterable[int], lanes: int) -> Numbers:
    words: tuple[int, ...] = tuple(map(operator.and_, values, repeat(WORD)))
    if words.count(words[0]) == len(words):
        return words[0]
    return _ROWS.setdefault((words, lanes), Row(words, lanes))


def each(numbers: Numbers) -> Iterable[int]:
    return repeat(numbers) if isinstance(numbers, int) else numbers.values


def bits_of(numbers: Numbers) -> int:
    return numbers if isinstance(numbers, int) else numbers.bits


def is_flat(numbers: Numbers) -> bool:
    return isinstance(numbers, int) or numbers.is_flat


def combine(operation: Callable[[int, int], int], a: Numbers, b: Numbers) -> Numbers:
    return operation(a, b) & WORD if type(a) is int and type(b) is int else _combine(operation, a, b)


@lru_cache(maxsize=1 << 13)
def _combine(operation: Callable[[int, int], int], a: Numbers, b: Numbers) -> Numbers:
    row = a if isinstance(a, Row) else b
    assert isinstance(row, Row)
    return row_of(map(operation, each(a), each(b)), row.lanes)


@lru_cache(maxsize=1 << 10)
def threads_with(truths: Row) -> int:
    """A bit for each thread whose number is not 0."""
    return sum(1 << thread for thread, truth in enumerate(truths.values) if truth)


@lru_cache(maxsize=1 << 10)
def ones_at(mask: int, threads: int, lanes: int) -> Numbers:
    return row_of((mask >> thread & 1 for thread in range(threads)), lanes)


def signed(word: int) -> int:
    return (word ^ SIGN) - SIGN


def lowest(bits: int) -> int:
    """The largest power of two that is sure to divide a number with these bits."""
    return bits & -bits or 1 << 32
