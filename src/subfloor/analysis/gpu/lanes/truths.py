"""For which threads of a block something holds: a decision diagram over run-time conditions, with a set of threads
at each leaf. Equal truths are one object."""

from collections.abc import Hashable
from typing import NamedTuple

from subfloor.analysis.gpu.lanes.sums import NO_TRIPS, Spread
from subfloor.analysis.solver import OverBudget

_MAX_NODES = 60_000
_ALIKE = (Spread.UNIFORM, Spread.EDGE, Spread.LOOSE)
_UNIFORM, _UNREAD = Spread.UNIFORM, Spread.UNREAD


class Atom(NamedTuple):
    """A condition that is settled only at run time."""

    number: int
    spread: Spread
    trips: frozenset[Hashable]
    is_rare: bool  # It may never hold for a whole warp at once, as with `i == n`.


class Truth:
    __slots__ = ("atom", "may", "no", "opposite", "rank", "spread", "sure", "trips", "yes")

    yes: "Truth"  # This and the next: only where it has an atom.
    no: "Truth"

    def __init__(self, threads: int) -> None:
        self.atom: Atom | None = None
        self.rank = 0
        self.may = threads  # A bit for each thread.
        self.sure = threads  # Those for which it can hold at once, whatever was not understood.
        self.spread = _UNIFORM
        self.trips = NO_TRIPS
        self.opposite: Truth | None = None


class Truths:
    def __init__(self, threads: int, lanes: int) -> None:
        self._everyone = (1 << threads) - 1
        self._warps = [(1 << lanes) - 1 << first & self._everyone for first in range(0, threads, lanes)]
        self._leaves: dict[int, Truth] = {}
        self._nodes: dict[tuple[int, Truth, Truth], Truth] = {}
        self._atoms: dict[Hashable, Truth] = {}
        self._both: dict[tuple[Truth, Truth], Truth] = {}
        self._any: dict[tuple[Truth, Spread], Truth] = {}
        self.never, self.always = self.of(0), self.of(self._everyone)

    def discard(self) -> None:
        """Opposites refer to each other."""
        for truth in (*self._leaves.values(), *self._nodes.values()):
            truth.opposite = None

    def of(self, threads: int) -> Truth:
        if threads not in self._leaves:
            self._leaves[threads] = Truth(threads)
        return self._leaves[threads]

    def atom(self, name: Hashable, spread: Spread, trips: frozenset[Hashable], is_rare: bool = False) -> Truth:
        if name not in self._atoms:
            atom = Atom(len(self._atoms) + 1, spread, trips, is_rare)
            self._atoms[name] = self._node(atom, self.always, self.never)
        return self._atoms[name]

    def _node(self, atom: Atom, yes: Truth, no: Truth) -> Truth:
        if yes is no:
            return yes
        number, spread, trips, is_rare = atom
        if node := self._nodes.get(key := (number, yes, no)):
            return node
        if len(self._nodes) + len(self._both) > _MAX_NODES:
            raise OverBudget
        node = self._nodes[key] = Truth(yes.may | no.may)
        node.atom, node.yes, node.no, node.rank = atom, yes, no, number
        worse = yes.spread if yes.spread > no.spread else no.spread
        node.spread = spread if spread > worse else worse
        node.trips = trips.union(yes.trips, no.trips) if yes.trips or no.trips else trips
        if spread is _UNREAD:
            node.sure = yes.sure & no.sure
        else:
            node.sure = no.sure if is_rare or no.sure.bit_count() >= yes.sure.bit_count() else yes.sure
        return node

    def opposite(self, truth: Truth) -> Truth:
        if truth.opposite is None:
            if truth.atom:
                truth.opposite = self._node(truth.atom, self.opposite(truth.yes), self.opposite(truth.no))
            else:
                truth.opposite = self.of(truth.may ^ self._everyone)
            truth.opposite.opposite = truth
        return truth.opposite

    def both(self, a: Truth, b: Truth) -> Truth:
        if a is b or b is self.always or a is self.never:
            return a
        if a is self.always or b is self.never:
            return b
        if a is b.opposite:
            return self.never
        a, b = (a, b) if a.rank >= b.rank else (b, a)
        if not a.atom:
            return self.of(a.may & b.may)
        if not (found := self._both.get(key := (a, b))):
            yes, no = (b.yes, b.no) if b.rank == a.rank else (b, b)
            found = self._both[key] = self._node(a.atom, self.both(a.yes, yes), self.both(a.no, no))
        return found

    def but(self, a: Truth, b: Truth) -> Truth:
        return self.both(a, b.opposite or self.opposite(b))

    def either(self, a: Truth, b: Truth) -> Truth:
        if a is self.never or b is self.never:
            return b if a is self.never else a
        return self.opposite(self.but(self.opposite(a), b))

    def select(self, condition: Truth, a: Truth, b: Truth) -> Truth:
        return self.either(self.both(condition, a), self.but(b, condition))

    def in_warp(self, truth: Truth, alike: Spread = Spread.UNIFORM) -> Truth:
        """Where it may hold for some lane of the warp, if lanes agree on what is spread no further than `alike`."""
        if truth is self.always or truth is self.never:
            return truth
        if (truth, alike) not in self._any:
            if truth.atom:
                yes, no = self.in_warp(truth.yes, alike), self.in_warp(truth.no, alike)
                found = self._node(truth.atom, yes, no) if truth.atom.spread <= alike else self.either(yes, no)
            else:
                found = self.of(sum([warp for warp in self._warps if warp & truth.may]))
            self._any[truth, alike] = found
        return self._any[truth, alike]

    def parting(self, yes: Truth, no: Truth) -> Spread:
        """How lanes of one warp may come to be on both sides."""
        for spread in _ALIKE:
            if self.both(self.in_warp(yes, spread), self.in_warp(no, spread)) is self.never:
                return spread
        return max(yes.spread, no.spread, Spread.VARIED)
