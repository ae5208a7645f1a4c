"""How many copies of its body one trip of a loop holds.

Interleaved fields, halves of a wide number and source that was repeated by hand all make a trip repeat itself. So the
repetition must also show in the source lines, fit the loop's remainder, and leave a way to do the trips left over.
"""

from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Sequence
from functools import cache, cached_property, partial
from math import gcd
from typing import NamedTuple

from subfloor.analysis.flow.graph import Block, Loop
from subfloor.analysis.loops.origins import Origins
from subfloor.analysis.loops.repetition import Trip, address_steps, has_fixed_count, is_sum
from subfloor.analysis.loops.vectors import Kind, VectorJudge
from subfloor.analysis.loops.versions import Versions
from subfloor.analysis.source.sources import Sources
from subfloor.analysis.values.graph import Values
from subfloor.model.debug import Debug
from subfloor.model.errors import Unknown
from subfloor.model.grouping import grouped
from subfloor.model.instruction import MATHS, Flow, Work

_MANY_STORES = 32


class Place(NamedTuple):
    line: Hashable  # With its file, and the calls that lead to it.
    column: int  # 0 may be any.
    is_operator: bool = False  # So no macro is expanded here, which could repeat its text.


class _AccessKind(NamedTuple):
    width: tuple[int, bool]  # Its size, and then a store counts for more than a load.
    line: Hashable


class Unrolling:
    def __init__(
        self,
        values: Values,
        debug: Debug,
        sources: Sources,
        origins: Origins,
        vectors: VectorJudge,
        versions: Versions,
        spilled: Collection[int],
    ) -> None:
        self._values = values
        self._debug = debug
        self._sources = sources
        self._origins = origins
        self._vectors = vectors
        self._versions = versions
        self._spilled = spilled
        self._is_gcc = debug.producer.startswith("GNU")
        self._trips: dict[Loop, Trip] = {}
        self._steps = cache(partial(address_steps, values))
        self._found: dict[Loop, int] = {}

    def copies(self, loop: Loop) -> int:
        if loop not in self._found:
            self._found[loop] = self._copies(loop)
        return self._found[loop]

    def _copies(self, loop: Loop) -> int:
        vectors, iterations = self._vectors.loop(loop), self.iterations(loop)
        if not vectors.is_vectorized and iterations and (iterations > 1 or vectors.kind is Kind.SCALAR):
            return iterations
        if vectors.kind in (Kind.ORDERED, Kind.CALLS) and not loop.children:
            return self._taken_one_by_one(loop)
        fitting = self._trip(loop).repetitions()
        if vectors.is_vectorized:
            fitting = self._whole_vector_bodies(loop, fitting, iterations)
        found = self._witnessed(loop, fitting)
        if vectors.is_vectorized and not self._is_gcc and self._hides_its_lanes(loop, found):
            raise Unknown("its code would be the same for fewer copies of a wider body")
        origin, streams = self._origins.of.get(loop), self._trip(loop).streams
        stores = sum(len(offsets) for stream, offsets in streams.items() if stream.stores)
        if found == 1 and vectors.kind is Kind.SCALAR and stores >= _MANY_STORES and origin and not origin.loop:
            raise Unknown("it comes from a macro, and its many stores fall into no equal parts")
        if len(loop.children) % found and loop in self._origins.of and not self._has_twin_nest(loop):
            raise Unknown("some of its work repeats, but the loops inside it do not")
        return found

    def _trip(self, loop: Loop) -> Trip:
        if loop not in self._trips:
            # A scalar loop may fetch the elements of several copies with one wide load.
            wide = (index for index in loop.indices if self._values.code[index].form.vector_bits)
            ignored = {*self._spilled, *(() if self._vectors.loop(loop).is_vectorized else wide)}
            self._trips[loop] = Trip(self._values, loop, ignored)
        return self._trips[loop]

    def _hides_its_lanes(self, loop: Loop, found: int) -> bool:
        """LLVM spreads one body over several registers where it only rearranges, or where it skips elements."""
        trip, values = self._trip(loop), self._values
        stores = {stream: len(offsets) for stream, offsets in trip.streams.items() if stream.stores}
        if found == 1:  # Or copies that all store one value share the rest of their work.
            own = (index for index in trip.kinds if not self._is_inner(loop, index))
            stored = Counter(
                (values.read(index, access.register), self._place(index))
                for index in own
                for access in values.code[index].accesses
                if access.stores and access.register
            )
            return len(stored) == 1 and stored.total() >= 4 and all(stream.size >= 16 for stream in stores)
        steps = {stream.step for stream in trip.streams}
        if self._vectors.loop(loop).kind is Kind.MOVES:
            return trip.rearranges and (len(steps) > 1 or trip.has_scattered_loads)
        skips = any(stream.size * count < stream.step for stream, count in stores.items())
        return skips and len(steps) == 1

    def _plainest(self, loop: Loop) -> tuple[Loop, int] | None:
        """The remainder or fallback with the shortest steps, and how many of them make one of this loop's."""
        steps, found = self._steps(loop), []
        for other in self._versions.alike(loop) if steps and not loop.children else ():
            theirs = self._steps(other)
            ratio = max(steps) // max(theirs) if theirs else 0
            if steps == {ratio * step for step in theirs} and (ratio > 1 or self._vectors.loop(loop).packed):
                found.append((other, ratio))
        return max(found, key=lambda pair: pair[1], default=None)

    def iterations(self, loop: Loop) -> int | None:
        """How many of the source's one trip does, where a scalar twin shows it."""
        if any(self._values.code[index].form.is_scalable for index in loop.indices):
            return None
        plainest, ratio = self._plainest(loop) or (loop, 0)
        if not ratio or self._vectors.loop(plainest).kind is not Kind.SCALAR:
            return None
        try:
            return ratio * self._witnessed(plainest, self._trip(plainest).repetitions())
        except Unknown:
            return None

    def _taken_one_by_one(self, loop: Loop) -> int:
        """Packed work that ends in scalar steps has a copy for each of those."""
        vectors = self._vectors.loop(loop)
        if any(self._is_inner(loop, index) for index in vectors.scalar):
            if vectors.kind is Kind.CALLS and not all(self._is_inner(loop, index) for index in vectors.packed):
                raise Unknown("its calls are those of an inner loop that was unrolled, so its lanes cannot be counted")
            return self._witnessed(loop, self._trip(loop).repetitions())
        most = max(Counter(self._place(index)[: 1 + (not self._is_gcc)] for index in vectors.scalar).values())
        return most & -most if self._is_gcc and vectors.packed else most

    def _whole_vector_bodies(self, loop: Loop, fitting: list[int], iterations: int | None) -> list[int]:
        """A vector body has a vector for each field of a structure, and may give them all the line of one."""
        trip, packed = self._trip(loop), self._vectors.loop(loop).packed
        # LLVM gives a statement one vector in each body, unless it shuffles several statements' into place.
        plain = trip.periods() if not self._is_gcc and trip.stores_unshuffled else []
        fitting = sorted({*plain, *filter(trip.keeps_apart, fitting)})
        fitting = [times for times in fitting if not (iterations or 0) % times]
        if fitting and self._is_gcc and not has_fixed_count(self._values, loop) and not self._has_spare_body(loop):
            return []
        forms = [form for form in map(self._vectors.form, packed) if form.element_bits and form.work in MATHS]
        if iterations and forms and not self._is_gcc and not any(form.is_scalable for form in forms):
            # LLVM's body has as many iterations as a vector has lanes, where gcc's has the fewest that fill vectors.
            lanes = min(form.vector_bits // form.element_bits for form in forms)
            return [times for times in fitting if times * lanes <= iterations]
        if self._is_gcc and not (iterations or self._is_all_shown(loop)):
            return [times for times in fitting if times.bit_count() == 1]
        return fitting

    def _has_spare_body(self, loop: Loop) -> bool:
        """gcc does the trips that unrolling leaves over with the same vectors, where a remainder has narrower ones."""
        own = {kind for index in loop.indices for kind in self._accesses(index)}
        widest, is_on_paths = max((kind.width for kind in own), default=None), self._values.graph.on_paths_of(loop)
        alike = (block for kind in own if kind.width == widest for block in self._accessing[kind])
        return not widest or any(block not in loop.blocks and is_on_paths(block) for block in alike)

    def _accesses(self, index: int) -> Iterator[_AccessKind]:
        values = self._values
        for access, address in zip(values.code[index].accesses, values.addresses.get(index, ()), strict=False):
            if address.terms and not values.slot(index, 0):
                yield _AccessKind((access.size, access.stores), self._place(index).line)

    @cached_property
    def _accessing(self) -> dict[_AccessKind, list[Block]]:
        block_of = self._values.graph.block_of
        return grouped((kind, block_of[index]) for index in self._values.addresses for kind in self._accesses(index))

    def _is_all_shown(self, loop: Loop) -> bool:
        """gcc makes an odd number of copies only of a fixed count, and packs statements under the line of one."""
        origin = self._origins.of.get(loop)
        if not origin or not origin.loop or not has_fixed_count(self._values, loop):
            return False
        frames = (self._debug.frames(self._values.code[index].address) for index in loop.indices)
        shown = {frame.line for stack in frames for frame in stack}
        lines = range(origin.line + 1, origin.loop.span.end[0] + 1)
        return all(line in shown or "=" not in (self._sources.line(origin.file, line) or "") for line in lines)

    def _witnessed(self, loop: Loop, fitting: list[int]) -> int:
        """The most of these copies that the source lines, and the code beside the loop, bear out."""
        trip = self._trip(loop)
        if not fitting:
            return 1
        if loop not in self._origins.of:
            if not trip.streams and not trip.counters:
                raise Unknown("the loop has no counter or steady address to measure a trip by, and no line information")
            return fitting[-1]
        own = [index for index in trip.kinds if not self._is_inner(loop, index)]
        place_of = self._places(loop, own)
        places = Counter((place_of[i], kind) for i in own if place_of[i].line for kind in trip.kinds[i])
        if not places:
            return self._by_leftovers(loop, fitting)
        vague = Counter({(place.line, kind): count for (place, kind), count in places.items() if not place.column})
        on_line: Counter[Hashable] = Counter()
        for (place, kind), count in places.items():
            on_line[place.line, kind] += count
        alike = [
            count + vague[place.line, kind] if place.column else on_line[place.line, kind]
            for (place, kind), count in places.items()
        ]
        # LLVM takes the line from what it moves, and reassociation saves an operation here and there.
        moved = Counter(kind for index in own if not self._place(index).line for kind in trip.kinds[index])
        most = [count + moved[kind] for count, (_, kind) in zip(alike, places, strict=True)]
        shown = [n for n in fitting if n <= max(alike) and 2 * sum(count >= n - n // 4 for count in most) > len(most)]
        near = (n for n in shown if n >= shown[-1] - shown[-1] // 4)
        found = max(near, key=lambda n: (sum(count % n == 0 for count in alike), n), default=1)
        if found == 1 or self._can_finish(loop):
            return found
        # Either the compiler knew the count to be a multiple, or these are the parts of one value or macro.
        is_packed = self._vectors.loop(loop).kind is Kind.PACKED
        maths = [place for (place, kind), count in places.items() if count >= found and kind[0] != "access"]
        if (found > 2 or is_packed) and any(place.is_operator for place in maths):
            return found
        if is_packed:
            raise Unknown("its body repeats, but nothing handles the trips that unrolling would leave over")
        return 1

    def _places(self, loop: Loop, indices: Sequence[int]) -> dict[int, Place]:
        """gcc may give some steps of a total the line that first set it. They belong with the others of their kind."""
        origin, kinds = self._origins.of[loop], self._trip(loop).kinds
        found = {index: self._place(index) for index in indices}
        strays = {at for at in indices if self._is_gcc and origin.loop and self._origins.is_outside(at, origin)}
        inside = grouped((tuple(kinds[index]), found[index]) for index in indices if strays and index not in strays)
        for index in strays:
            if len(alike := set(inside.get(tuple(kinds[index]), ()))) == 1:
                found[index] = alike.pop()
        return found

    def _by_leftovers(self, loop: Loop, fitting: list[int]) -> int:
        """All its work is an inner loop's, unrolled. Trips that are left over need whole bodies of that, too."""
        inside = self._work(loop.indices)
        outside = self._all_work - inside
        shares = Counter(count // gcd(count, outside[kind]) for kind, count in inside.items())
        found = shares.most_common(1)[0][0] if shares else 1
        if found not in fitting and has_fixed_count(self._values, loop) and self._trip(loop).exits == 1:
            raise Unknown("all its work is in an inner loop that was unrolled, so their copies cannot be told apart")
        return found if found in fitting else 1

    def _is_inner(self, loop: Loop, index: int) -> bool:
        origin = self._origins.of.get(loop)
        return origin is not None and origin.written in [other.written for other, _ in self._origins.around(index)[1:]]

    def _has_twin_nest(self, loop: Loop) -> bool:
        """Copies that share one inner loop, as after unroll-and-jam, leave another of it for the trips left over."""
        origins = self._origins.of
        inner = {origins.get(child) for child in loop.children}
        return any(origin in inner and loop not in other.ancestors() for other, origin in origins.items())

    def _can_finish(self, loop: Loop) -> bool:
        """Whether a count that is no multiple of the copies is provided for."""
        origins, inside = self._origins.of, self._work(loop.indices)
        return (
            any(other not in (loop, *loop.ancestors()) and found == origins[loop] for other, found in origins.items())
            or has_fixed_count(self._values, loop)
            or any(self._all_work[kind] > count for kind, count in inside.items())
        )

    @cached_property
    def _all_work(self) -> Counter[Hashable]:
        return self._work(range(len(self._values.code)))

    def _work(self, indices: Collection[int]) -> Counter[Hashable]:
        """Operations by their line. Plain sums are left out, since they are also how addresses are made."""
        values, found = self._values, Counter[Hashable]()
        for index in indices:
            instruction, place = values.code[index], self._place(index)
            work = instruction.form.work
            is_access = index in values.addresses and not values.slot(index, 0)
            is_maths = work is Work.MULTIPLY or ((work in MATHS or work is Work.LOGIC) and not is_sum(instruction))
            if place.line and (is_access or is_maths or instruction.flow is Flow.CALL):
                found[place.line, work] += 1
        return found

    def _place(self, index: int) -> Place:
        frames = self._debug.frames(self._values.code[index].address)
        if not frames or not frames[0].line:
            return Place((), 0)
        file, line, column = frames[0][:3]
        text, start = self._sources.line(file, line) or "", max(column - 1, 0)
        # gcc gives some copies of an operation the column of their whole statement.
        is_vague = self._is_gcc and text[:start].rstrip()[-1:] in ");{"
        is_operator = bool(column) and len(frames) == 1 and text[start : start + 1] in tuple("+-*/&|^<>")
        return Place((file, line, frames[1:]), 0 if is_vague else column, is_operator)
