"""Vectors on the stack. What a store covers depends on its count or mask, and on the length of scalable ones."""

from collections.abc import Callable, Iterable, Mapping
from enum import IntEnum
from functools import cached_property
from math import ceil
from typing import NamedTuple

from subfloor.analysis.body import Body
from subfloor.analysis.loops.counts import at_start
from subfloor.analysis.values.nodes import Value, difference
from subfloor.model.arch import Limit, Limits
from subfloor.model.instruction import Instruction


class Wariness(IntEnum):
    """What is taken to allow a whole vector, where the code leaves it open."""

    NOTHING = 0
    MASKS = 1
    COUNTS = 2  # Those too, unless a loop moves the store along. Then it fills an array of the caller's choosing.


def _bytes(count: Value, limit: Limit) -> int:
    return ceil(limit.elements(count.constant) * limit.size)


class _PartialStore:
    def __init__(self, body: Body, index: int, limits: Callable[[], Iterable[Limit]]) -> None:
        self._values = body.control.values
        self._index, self._store, self._pointer = index, body.code[index], body.convention.stack_pointer
        self._find_limits = limits
        self._may_lack_limits = bool(body.control.tables or body.control.doubts)  # They are sought along direct jumps.
        self._address = self._values.settled(self._values.addresses[index][0])

    @property
    def is_on_stack(self) -> bool:
        return any(self._values.stack_base(node.value) for node in self._values.behind([self._address]))

    @cached_property
    def _limits(self) -> list[Limit]:
        return list(self._find_limits())

    @cached_property
    def _counts(self) -> list[tuple[Value, Limit]]:
        settled, total = self._values.settled, self._values.total
        return [(settled(total(limit.at, *limit.number[:2])), limit) for limit in self._limits if limit.number]

    def _at_start(self, value: Value) -> Value:
        innermost = self._values.graph.block_of[self._index].loop
        for loop in (innermost, *innermost.ancestors()) if innermost else ():
            value = at_start(self._values, loop, value)
        return value

    @property
    def _advances(self) -> bool:
        return self._at_start(self._address) != self._address

    @cached_property
    def _fixed(self) -> list[tuple[Value, Limit]]:
        """The constants that paths bring. Empty unless each brings one. A count below 0 may be vast, or none."""
        found = [(choice, limit) for count, limit in self._counts for choice in self._values.choices(count)]
        return [] if any(c.terms or (c.constant < 0 and not limit.is_mask) for c, limit in found) else found

    def cut(self, wariness: Wariness) -> Instruction:
        """To what its count or mask allows."""
        if len(self._counts) < len(self._limits):
            return self._store
        if self._fixed and self._may_lack_limits and wariness >= Wariness.MASKS:
            return self._store
        if self._fixed:
            most = max(_bytes(*each) for each in self._fixed)
        elif not self._limits or any(limit.is_mask for limit in self._limits):
            most = self._store.accesses[0].size if wariness >= Wariness.MASKS else 0
        else:
            most = self._store.accesses[0].size if wariness >= Wariness.COUNTS and not self._advances else 1
        return self._store._replace(accesses=tuple(a._replace(size=min(a.size, most)) for a in self._store.accesses))

    def over_all_trips(self) -> Instruction | None:
        """If each trip is given what is left of a fixed count: as one store of it all."""
        firsts = ((self._at_start(count), limit) for count, limit in self._counts if not limit.is_mask)
        most = max((_bytes(count, limit) for count, limit in firsts if not count.terms), default=0)
        pointer = self._values.stack_pointers[self._index]
        start = pointer and self._values.settled(difference(self._at_start(self._address), pointer))
        if self._fixed or not self._advances or most <= 0 or not start or start.terms:
            return None
        access = self._store.accesses[0]._replace(terms=((self._pointer, 1),), offset=start.constant, size=most)
        return self._store._replace(reads=tuple(dict.fromkeys((*self._store.reads, self._pointer))), accesses=(access,))


class Scaled:
    """A function with vectors of one length."""

    def __init__(self, body: Body, limits: Limits) -> None:
        self._body, self._limits = body, limits

    @cached_property
    def _stores(self) -> dict[int, _PartialStore]:
        reached = ((at, each) for at, each in self._limits.items() if at in self._body.control.values.addresses)
        stores = ((at, _PartialStore(self._body, at, each)) for at, each in reached)
        return {at: store for at, store in stores if store.is_on_stack}

    def _with(self, stores: Mapping[int, Instruction]) -> Body:
        if all(store == self._body.code[index] for index, store in stores.items()):
            return self._body
        return self._body.with_code([stores.get(index, other) for index, other in enumerate(self._body.code)])

    def with_counts(self, wariness: Wariness = Wariness.NOTHING) -> Body:
        """Each store is cut to its count."""
        return self._with({index: store.cut(wariness) for index, store in self._stores.items()})

    def with_open_counts(self, wariness: Wariness) -> Body | None:
        """The same, if it differs from that of one who is not wary."""
        differs = any(store.cut(wariness) != store.cut(Wariness.NOTHING) for store in self._stores.values())
        return self.with_counts(wariness) if differs else None

    def with_whole_loops(self) -> Body | None:
        """The same, where a loop fills a fixed number of elements on the stack, a vector at a time."""
        whole = {index: found for index, store in self._stores.items() if (found := store.over_all_trips())}
        cut = {index: store.cut(Wariness.NOTHING) for index, store in self._stores.items()}
        return self._with(cut | whole) if whole else None


class Lengths(NamedTuple):
    least: Scaled
    others: Mapping[int, Scaled]  # By their bits.


def lengths_of(body: Body) -> Lengths | None:
    """None where no vector on its stack can differ in size."""
    arch, pointer = body.function.target.arch, body.convention.stack_pointer
    lengths = arch.lengths if any(form.is_scalable for form in body.census) else None
    may_be_partial = lengths or (body.widest_vector and not arch.lengths)
    limits = arch.store_limits()(body.code) if arch.store_limits and may_be_partial else {}
    if not (lengths or limits) or not any(pointer in instruction.reads for instruction in body.code):
        return None
    others = {bits: Scaled(body.with_code(code), limits) for bits, code in lengths()(body.code)} if lengths else {}
    return Lengths(Scaled(body, limits), others)
