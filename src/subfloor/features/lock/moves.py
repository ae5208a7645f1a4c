"""Code that has moved between functions, as inlining and its reverse move it, or whose function has a new name."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

from subfloor.analysis import solver
from subfloor.features.lock.cost import SLOW_KINDS, Facts, members, number
from subfloor.features.lock.findings import Side, Spot
from subfloor.features.lock.records import Key, LockedFunction
from subfloor.model.grouping import grouped


class _Calls:
    def __init__(self, functions: Sequence[LockedFunction]) -> None:
        self._functions = functions
        self._by_name = grouped(((f.key.target, f.key.name), n) for n, f in enumerate(functions))

    def named(self, key: Key, names: frozenset[str]) -> list[int]:
        return [n for name in sorted(names) for n in self._by_name.get((key.target, name), ())]

    def reached(self, key: Key, names: frozenset[str], passes: Callable[[int], bool] = lambda n: True) -> list[int]:
        """These, and what they call, as far as `passes` lets through."""

        def onward(n: int) -> list[int]:
            return list(filter(passes, self.named(key, members(self._functions[n].facts, "callees"))))

        return sorted(solver.closure(self.named(key, names), onward))


class Moves:
    def __init__(
        self, locked: Sequence[LockedFunction], present: Sequence[LockedFunction], partner: Mapping[int, int]
    ) -> None:
        self._locked, self._present, self._partner = locked, present, partner
        self._old_calls, self._new_calls = _Calls(locked), _Calls(present)
        self._taken = set(partner.values())
        names = ((locked[i].key, present[j].key.name) for i, j in partner.items())
        self._names = {(key.target, key.name): name for key, name in names if key.name != name}
        self.inlined: set[int] = set()

    @cached_property
    def hot(self) -> set[int]:
        """What an innermost loop calls, or any loop on every trip, and what those functions always call."""
        loops = ((function.key, loop) for function in self._locked for loop in function.loops)
        calls = ((key, members(loop.facts, "callees" if loop.is_innermost else "always_calls")) for key, loop in loops)

        def onward(n: int) -> list[int]:
            return self._old_calls.named(self._locked[n].key, members(self._locked[n].facts, "always_calls"))

        return set(solver.closure([n for key, names in calls for n in self._old_calls.named(key, names)], onward))

    def _renamed(self, key: Key, names: frozenset[str]) -> frozenset[str]:
        return frozenset(self._names.get((key.target, name), name) for name in names)

    def _expected(self, key: Key, facts: Facts, now: frozenset[str], outlined: frozenset[str]) -> Facts:
        """As they would be with the same work in its new places."""
        if not isinstance(before := facts.get("callees"), frozenset):
            return facts
        lost = frozenset(name for name in before if not self._renamed(key, frozenset([name])) & now)
        inlined = [self._locked[n] for n in self._old_calls.reached(key, lost, lambda n: n not in self._partner)]
        theirs = frozenset[str]().union(*(members(function.facts, "callees") for function in inlined))
        found = {**facts, "callees": self._renamed(key, before) | ((self._renamed(key, theirs) | outlined) & now)}
        for fact in SLOW_KINDS if inlined else ():
            parts = [f.facts for f in inlined] + [loop.facts for f in inlined for loop in f.loops]
            if brought := sum(number(part, fact) for part in parts):
                found[fact] = int(number(facts, fact) + brought * max(number(facts, "calls"), 1))
        return {
            fact: value
            for fact, value in found.items()
            if not (inlined and fact in ("cost", "own_cost", "spill_bytes"))
        }

    def sides(self, i: int, j: int) -> tuple[Side, Side]:
        old, new = self._locked[i], self._present[j]
        key, called, calls = old.key, members(old.facts, "callees"), members(new.facts, "callees")
        lost = frozenset(name for name in called if not self._renamed(key, frozenset([name])) & calls)
        gone = [
            n for n in self._old_calls.reached(key, lost, lambda n: n not in self._partner) if n not in self._partner
        ]
        self.inlined.update(gone)
        missing = Counter(loop.label for loop in old.loops) - Counter(loop.label for loop in new.loops)
        gained = calls - self._renamed(key, called) if missing else frozenset[str]()
        reached = self._new_calls.reached(key, gained, lambda n: n not in self._taken)
        # A new function may hold them edited. One that was there before has loops of its own, too.
        moved_out = [
            (Spot(n, k), loop)
            for n in reached
            for k, loop in enumerate(self._present[n].loops)
            if n != j and (loop.label in missing or n not in self._taken)
        ]
        hosts = {spot.function for spot, _ in moved_out}
        outlined = frozenset(name for name in gained if hosts & {*self._new_calls.reached(key, frozenset([name]))})
        loops = tuple(loop._replace(facts=self._expected(key, loop.facts, calls, outlined)) for loop in old.loops)
        before = Side.of(old._replace(facts=self._expected(key, old.facts, calls, outlined), loops=loops), i)
        moved_in = [(Spot(n, k), loop) for n in gone for k, loop in enumerate(self._locked[n].loops)]
        return before.joined(moved_in), Side.of(new, j).joined(moved_out)
