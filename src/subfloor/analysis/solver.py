"""The one fixed-point solver. An analysis gives it a lattice and a transfer function, and no loop of its own."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Mapping
from heapq import heappop, heappush
from itertools import count
from typing import Generic, TypeVar

from subfloor.model.errors import Unknown

Key = TypeVar("Key", bound=Hashable)
Fact = TypeVar("Fact")

MAX_VISITS = 20_000_000


class OverBudget(Unknown):
    def __init__(self) -> None:
        super().__init__("it is too large to follow to the end")


def fixed_point(
    start: Iterable[Key],
    visit: Callable[[Key], Iterable[Key]],
    rank: Callable[[Key], int],
    budget: int = MAX_VISITS,
) -> None:
    """Visit each key, and then those that a visit names, until none is left. The lowest rank goes first."""
    first = deque(sorted(dict.fromkeys(start), key=rank))  # Most keys are visited once, and need no heap.
    again: list[tuple[int, int, Key]] = []
    waiting, arrival = set(first), count()
    for _ in range(budget + 1):
        if first and not (again and again[0][0] < rank(first[0])):
            key = first.popleft()
        elif again:
            key = heappop(again)[2]
        else:
            return
        waiting.remove(key)
        for fresh in visit(key):
            if fresh not in waiting:
                waiting.add(fresh)
                heappush(again, (rank(fresh), next(arrival), fresh))
    raise OverBudget


def flow(
    start: Mapping[Key, Fact],
    transfer: Callable[[Key, Fact], Iterable[tuple[Key, Fact]]],
    join: Callable[[Key, Fact, Fact], Fact],
    rank: Callable[[Key], int],
    budget: int = MAX_VISITS,
) -> dict[Key, Fact]:
    """What holds at each point that is reached, where a point hands a whole state on to those after it.

    `join` takes the point, what was known there and what arrives. It has to widen if that could go on for ever.
    """
    known = dict(start)

    def visit(point: Key) -> list[Key]:
        changed = []
        for following, arriving in transfer(point, known[point]):
            if following in known:
                old = known[following]
                arriving = join(following, old, arriving)
                if arriving is old or arriving == old:
                    continue
            known[following] = arriving
            changed.append(following)
        return changed

    fixed_point(start, visit, rank, budget)
    return known


def closure(start: Iterable[Key], onward: Callable[[Key], Iterable[Key]]) -> set[Key]:
    """These keys, and all that they lead to."""
    found = set(start)

    def visit(newest: frozenset[Key]) -> list[frozenset[Key]]:
        fresh = frozenset([later for key in newest for later in onward(key)]) - found
        found.update(fresh)
        return [fresh] if fresh else []

    fixed_point([frozenset(found)], visit, lambda newest: 0)
    return found


class Solution(Generic[Key, Fact]):
    """One fact for each key, such as a node of the value graph, worked out from the facts of others.

    A transfer function looks those up here. It is run again when one of them has grown, so it lists no dependencies.
    """

    def __init__(self, bottom: Fact, join: Callable[[Fact, Fact], Fact]) -> None:
        self._bottom = bottom
        self._join = join
        self._facts: dict[Key, Fact] = {}
        self._readers: dict[Key, list[Key]] = defaultdict(list)
        self._asking: Key | None = None

    def __getitem__(self, key: Key) -> Fact:
        if self._asking is not None:
            self._readers[key].append(self._asking)
        return self._facts.get(key, self._bottom)

    def assume(self, key: Key, fact: Fact) -> None:
        """For a key whose fact is plain without solving."""
        self._facts[key] = fact

    def solve(self, keys: Iterable[Key], transfer: Callable[[Key], Fact]) -> None:
        """It is quickest with the keys in the order of execution. Solving again goes on from the facts so far."""
        order = dict(zip(keys, count()))

        def visit(key: Key) -> Iterable[Key]:
            self._asking, old = key, self._facts.get(key, self._bottom)
            new = self._facts[key] = self._join(old, transfer(key))
            return () if new == old else self._readers.pop(key, ())  # They ask again.

        try:
            fixed_point(order, visit, order.__getitem__)
        finally:
            self._asking = None
            self._readers.clear()
