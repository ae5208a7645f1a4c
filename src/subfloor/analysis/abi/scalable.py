"""Scalable vectors on the stack. What a store covers depends on their length, and on the count that it is given."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import ceil

from subfloor.analysis.body import Body
from subfloor.analysis.loops.counts import at_start
from subfloor.analysis.values.nodes import Value, difference
from subfloor.model.arch import Limit
from subfloor.model.instruction import Instruction


class _PartialStore:
    def __init__(self, body: Body, index: int, limits: Sequence[Limit]) -> None:
        self._values = values = body.control.values
        self._index, self._store, self._pointer = index, body.code[index], body.convention.stack_pointer
        self._is_whole = any(limit.number is None for limit in limits)
        self._counts = [(values.settled(values.total(at, *count[:2])), size) for at, count, size in limits if count]
        self._address = values.settled(values.addresses[index][0])

    def _at_start(self, value: Value) -> Value:
        innermost = self._values.graph.block_of[self._index].loop
        for loop in (innermost, *innermost.ancestors()) if innermost else ():
            value = at_start(self._values, loop, value)
        return value

    @property
    def _advances(self) -> bool:
        return self._at_start(self._address) != self._address

    @property
    def _is_fixed(self) -> bool:
        return bool(self._counts) and not any(count.terms for count, _ in self._counts)

    def cut(self, is_wary: bool) -> Instruction:
        """To its count. One that is left open is taken to fit, unless one is wary and it stays in one place."""
        if self._is_whole or (self._is_fixed and any(count.constant < 0 for count, _ in self._counts)):
            return self._store
        if not self._is_fixed and is_wary and not self._advances:
            return self._store
        most = max(ceil(count.constant * size) for count, size in self._counts) if self._is_fixed else 1
        return self._store._replace(accesses=tuple(a._replace(size=min(a.size, most)) for a in self._store.accesses))

    def over_all_trips(self) -> Instruction | None:
        """If each trip is given what is left of a fixed count: as one store of it all."""
        firsts = ((self._at_start(count), size) for count, size in self._counts)
        most = max((ceil(count.constant * size) for count, size in firsts if not count.terms), default=0)
        pointer = self._values.stack_pointers[self._index]
        start = pointer and self._values.settled(difference(self._at_start(self._address), pointer))
        if self._is_fixed or not self._advances or most <= 0 or not start or start.terms:
            return None
        access = self._store.accesses[0]._replace(terms=((self._pointer, 1),), offset=start.constant, size=most)
        return self._store._replace(reads=tuple(dict.fromkeys((*self._store.reads, self._pointer))), accesses=(access,))


def _may_matter(body: Body) -> bool:
    pointer = body.convention.stack_pointer
    return any(form.is_scalable for form in body.census) and any(pointer in i.reads for i in body.code)


def _limits(body: Body) -> Mapping[int, Sequence[Limit]]:
    find = body.function.target.arch.store_limits
    return find()(body.code) if find and _may_matter(body) else {}


def _partial_stores(body: Body, limits: Mapping[int, Sequence[Limit]]) -> dict[int, _PartialStore]:
    return {at: _PartialStore(body, at, each) for at, each in limits.items() if at in body.control.values.addresses}


def _with(body: Body, stores: Mapping[int, Instruction]) -> Body:
    code = [stores.get(index, instruction) for index, instruction in enumerate(body.code)]
    return body if code == body.code else body.with_code(code)


def with_counts(body: Body) -> Body:
    """With the shortest vectors, and each store cut to its count."""
    stores = _partial_stores(body, body.noted(_limits))
    return _with(body, {index: store.cut(is_wary=False) for index, store in stores.items()}) if stores else body


def with_whole_loops(body: Body) -> Body | None:
    """The same, where a loop fills a fixed number of elements on the stack, a vector at a time."""
    stores = _partial_stores(body, body.noted(_limits))
    whole = {index: found for index, store in stores.items() if (found := store.over_all_trips())}
    return _with(body.noted(with_counts), whole) if whole else None


def at_other_lengths(body: Body, is_wary: bool) -> dict[int, Callable[[], Body]]:
    """The same with vectors of each length in bits, where that may matter to the stack."""

    def made(code: list[Instruction]) -> Body:
        stores = _partial_stores(longer := body.with_code(code), body.noted(_limits))
        return _with(longer, {index: store.cut(is_wary) for index, store in stores.items()})

    lengths = body.function.target.arch.lengths
    return {bits: partial(made, code) for bits, code in lengths()(body.code)} if lengths and _may_matter(body) else {}
