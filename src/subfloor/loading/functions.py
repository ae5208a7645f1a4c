"""Dividing an image's code into functions, so that every byte is in one or is known to be filler."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import pairwise
from operator import attrgetter

from subfloor.formats.image import Image, Segment, Symbol, merged, without
from subfloor.loading.extents import Extents
from subfloor.model.arch import Decoder
from subfloor.model.grouping import grouped
from subfloor.model.instruction import UNDECODED, Flow
from subfloor.model.program import Function, Unit

_COLD = re.compile(r"(.+)\.cold(\.\d+)?")
_MARKERS = (".L", "$", "..@")
_MAX_ALIGNMENT = 64
_MAX_SEARCHED = 1 << 16
_ELEMENT_BYTES = (1, 2, 4, 8, 10, 16, 32, 64)


def preferred(symbols: list[Symbol]) -> tuple[str, ...]:
    """Of the names for one address, the public one first: `malloc` before `__libc_malloc`."""
    if len(symbols) == 1:
        return (symbols[0].name,)
    ranked = sorted(
        symbols, key=lambda s: (not s.is_global, len(s.name) - len(s.name.lstrip("_")), len(s.name), s.name)
    )
    return tuple(dict.fromkeys(symbol.name for symbol in ranked))


def _is_object(symbol: Symbol) -> bool:
    """With -g alone, NASM calls each local label before `db` or its kin an object of one element. That says nothing."""
    return symbol.is_data and (symbol.is_global or symbol.size not in _ELEMENT_BYTES)


class Layout:
    def __init__(self, unit: Unit, image: Image, decoder: Decoder, extents: Extents) -> None:
        self._unit = unit
        self._image = image
        self._decoder = decoder
        self._extents = extents
        self._code = [segment for segment in image.segments if segment.executable and not segment.stubs]
        self._code_edges = [
            at for part in merged(range(s.address, s.end) for s in self._code) for at in (part.start, part.stop)
        ]
        self._named: dict[int, list[Symbol]] = {}
        self._labels: dict[int, list[Symbol]] = {}
        self._unwound = {entry.start: entry for entry in image.unwind if self._is_code(entry.start)}
        edges = self._code_edges
        placed = [s for s in image.symbols if bisect_right(edges, s.address) & 1 and not s.name.startswith(_MARKERS)]
        self._data = self._mark_data(placed)
        for symbol in placed:
            if (symbol.is_function and image.exact_bounds) or not extents.is_data(symbol.address):
                starts = self._named if symbol.is_function or symbol.is_global else self._labels
                starts.setdefault(symbol.address, []).append(symbol)
        for symbols in self._named.values():
            # A cold part may be empty, and then its name lies on whatever comes next.
            if len(symbols) > 1 and len({not symbol.size for symbol in symbols}) > 1:
                symbols[:] = [symbol for symbol in symbols if symbol.size or not _COLD.fullmatch(symbol.name)]
        self._starts = None if image.starts is None else set(image.starts) - self._labels.keys()
        if self._starts:
            self._starts -= {symbol.address for symbol in image.symbols if symbol.name.startswith(_MARKERS)}
        self._ordered_starts = sorted(self._starts or ())
        self._edges = sorted({*self._named, *self._unwound})

    def _mark_data(self, symbols: list[Symbol]) -> list[range]:
        """Mark what symbols or the code's own use show to be data, unless it runs. Gives the declared objects."""
        objects = [symbol for symbol in symbols if symbol.is_data and _is_object(symbol)]
        labels = {s.address for s in symbols if not (s.is_function or s.is_global or _is_object(s))}
        marks = bool(self._image.exact_bounds and self._image.data_in_code)
        if not (objects or labels or marks):
            return []
        places = sorted({*(symbol.address for symbol in symbols), *self._unwound}) if objects or labels else []
        declared = merged(
            range(s.address, min(s.address + s.size, self._end_of_code(s.address)))
            if s.size
            else self._run(places, bisect_left(places, s.address))
            for s in objects
        )
        found = [*declared, *self._extents.labelled_data(self._around(labels, places), labels)]
        if found or marks:
            from subfloor.loading.reached import Reach

            self._extents.mark(found)
            entries = {*(symbol.address for symbol in symbols if symbol.is_function), *self._unwound}
            entries.update(filter(None, [self._image.entry]))
            code = Reach(self._unit, self._image, self._decoder, self._extents, entries).marked_code()
            self._extents.unmark(code)
            declared = without(declared, code)
        return declared

    def _run(self, places: list[int], number: int) -> range:
        """From one symbol or unwind entry to the next."""
        return range(places[number], min([self._end_of_code(places[number]), *places[number + 1 : number + 2]]))

    def _around(self, labels: set[int], places: list[int]) -> list[range]:
        """The code that is searched for uses of labels. Among compiled code, that is only what lies beside them."""
        if not labels or not self._unwound:
            return [self._run(places, number) for number in range(len(places))] if labels else []
        near = {bisect_left(places, label) + step for label in labels for step in (-1, 0, 1)}
        found = [self._run(places, number) for number in sorted(near) if 0 <= number < len(places)]
        return found if self._image.exact_bounds and sum(map(len, found)) <= _MAX_SEARCHED else []

    def _end_of_code(self, address: int) -> int:
        segment = self._image.segment_at(address)
        return segment.end if segment else address

    def _is_code(self, address: int) -> bool:
        return bisect_right(self._code_edges, address) % 2 == 1

    def _open_ended(self, start: int) -> range:
        position = bisect_right(self._edges, start)
        return range(start, min([self._end_of_code(start), *self._edges[position : position + 1]]))

    def _sized(self, start: int, end: int) -> range:
        return range(start, end) if self._image.exact_bounds else self._extents.trimmed(range(start, end))

    def _divided(self, region: range, starts: set[int] | None) -> list[range]:
        """Code of unknown size, as one function or, where the format leaves room for nameless ones, as several."""
        position = bisect_right(self._ordered_starts, region.start)
        following = self._ordered_starts[position : position + 1]
        if starts is not None and not (following and following[0] in region):
            return [self._extents.trimmed(region)]
        from subfloor.loading.dividing import Divider

        return Divider(self._unit, self._image, self._decoder, self._extents).divide(region, starts)

    def functions(self) -> list[Function]:
        found: dict[int, Function] = {}
        for address, symbols in self._named.items():
            first = symbols[0]
            is_plain = len(symbols) == 1 or all(s.size == first.size and not s.is_resolver for s in symbols)
            if is_plain and first.size and self._image.exact_bounds:  # Nearly all of a large library.
                parts = (range(address, address + first.size),)
                fields = self._unit, preferred(symbols), parts, True, True, first.is_resolver, None
                found[address] = tuple.__new__(Function, fields)
                continue
            size = max(symbol.size for symbol in symbols)
            if not size and address in self._unwound:
                size = self._unwound[address].end - address
            part, *rest = (
                [self._sized(address, address + size)]
                if size
                else self._divided(self._open_ended(address), self._starts)
            )
            found.update((other.start, self._nameless(other, bounded=False)) for other in rest)
            is_resolver = any(symbol.is_resolver for symbol in symbols)
            found[address] = Function(
                self._unit, preferred(symbols), (part,), bounded=bool(size), is_resolver=is_resolver
            )
        starts = sorted(found)
        for address, entry in self._unwound.items():
            if address in found and found[address].parts[0]:
                continue
            position = bisect_right(starts, address)
            is_covered = position and address < found[starts[position - 1]].parts[0].stop
            # The C library starts the entry for a signal trampoline one byte early, inside the filler.
            if not is_covered and starts[position : position + 1] != [address + 1]:
                found[address] = self._nameless(self._sized(address, entry.end), bounded=True)
        for part in list(self._gaps([function.parts[0] for function in found.values()])):
            found[part.start] = self._nameless(part, bounded=False)
        for cold, hot in list(self._cold_parts(found)):
            if hot in found and cold in found:
                found[hot] = found[hot]._replace(parts=found[hot].parts + found.pop(cold).parts)
        if not self._image.exact_bounds:
            found = {at: self._joined(function) for at, function in found.items() if function.parts[0]}
        return [found[address] for address in sorted(found)]

    def _joined(self, function: Function) -> Function:
        """Windows gives each stretch that saves further registers an entry of its own, and code runs on across them."""
        parts = [function.parts[0]]
        for part in sorted(
            filter(None, function.parts[1:]), key=lambda part: (part.start < function.entry, part.start)
        ):
            gap = range(parts[-1].stop, part.start)
            if 0 <= gap.stop - gap.start <= _MAX_ALIGNMENT and self._extents.is_filler(gap):
                parts[-1] = range(parts[-1].start, part.stop)
            else:
                parts.append(part)
        return function._replace(parts=tuple(parts))

    def labels(self) -> list[Function]:
        return [
            Function(self._unit, preferred(symbols), (self._extents.trimmed(self._open_ended(address)),), bounded=False)
            for address, symbols in self._labels.items()
            if address not in self._named and "." not in symbols[0].name
        ]

    def _nameless(self, part: range, bounded: bool) -> Function:
        labels = self._labels.get(part.start)
        names = preferred(labels) if labels else (f"sub_{part.start:x}",)
        return Function(self._unit, names, (part,), named=bool(labels), bounded=bounded)

    def _gaps(self, covered: list[range]) -> Iterator[range]:
        covered = sorted([*covered, *self._data], key=attrgetter("start"))
        # Where a linked file has lost its names and has no unwind entries, nothing says where functions may start.
        is_compiled = self._image.needed or self._image.soname or (self._unwound and not self._named)
        is_stripped = not (self._starts or self._labels) and bool(is_compiled)
        for segment in self._code:
            at = segment.address
            first, last = (bisect_left(covered, edge, key=lambda part: part.start) for edge in (at, segment.end))
            for part in [*covered[first:last], range(segment.end, segment.end)]:
                is_blank = part.start <= at or self._is_alignment(segment, at, part.start)
                if not is_blank and (start := self._first_code(range(at, part.start))) < part.start:
                    gap = range(start, part.start)
                    is_open = is_stripped and not self._is_table(gap)
                    yield from self._divided(gap, None if is_open else self._starts)
                at = max(at, part.stop)

    def _is_alignment(self, segment: Segment, start: int, stop: int) -> bool:
        """The quick answer for nearly every gap of a large library."""
        filler = self._decoder.padding.fullmatch(segment.data, start - segment.address, stop - segment.address)
        return filler is not None and start not in self._labels

    def _is_table(self, gap: range) -> bool:
        """Constants between functions stay in one piece, lest a scrap of them that happens to decode pass for code."""
        return bool(self._unwound) and UNDECODED in self._decoder.census(self._image.bytes_in(gap))

    def _first_code(self, gap: range) -> int:
        at = gap.start
        for data in [*self._extents.data_in(gap), range(gap.stop, gap.stop)]:
            if at in self._labels:
                break
            filler = self._decoder.padding.match(self._image.bytes_in(range(at, data.start)))
            at += filler.end() if filler else 0
            if at < data.start:
                break
            at = data.stop
        return at

    def _cold_parts(self, found: dict[int, Function]) -> Iterator[tuple[int, int]]:
        """Pairs of a part that was moved out of line, and the function that it belongs to."""
        cold_names = (_COLD.fullmatch(f.symbols[0]) for f in found.values() if ".cold" in f.symbols[0])
        hot = {match[1] for match in cold_names if match}
        by_name = grouped((name, f) for f in (found.values() if hot else ()) for name in f.symbols if name in hot)
        previous = {later: earlier for earlier, later in pairwise(self._unwound)}
        continuing = {address for address, entry in self._unwound.items() if entry.continues is not None}
        for address, function in found.items():
            if function.named and address not in continuing and ".cold" not in function.symbols[0]:
                continue
            entry, before = self._unwound.get(address), found.get(previous.get(address, -1))
            if entry and entry.continues is not None:
                yield address, entry.continues
            elif hot and (cold := _COLD.fullmatch(function.symbol)):
                owners = by_name.get(cold[1], [])
                if len(owners) > 1:
                    owners = [before] if before in owners else [f for f in owners if self._joins(f, function)]
                if owners and owners[0]:
                    yield address, owners[0].entry
            # With no names to go by: gcc writes a cold part's unwind entry right after its function's, while the
            # linker puts its code before all that is not cold.
            elif not function.named and before and self._lies_cold(address, before) and self._joins(before, function):
                yield address, before.entry

    def _lies_cold(self, address: int, hot: Function) -> bool:
        names = [segment.name if (segment := self._image.segment_at(at)) else "" for at in (address, hot.entry)]
        if "__text_cold" in names:  # Mach-O keeps it in a section of its own.
            return names[1] != "__text_cold"
        return address < hot.entry

    def _joins(self, hot: Function, cold: Function) -> bool:
        entry = self._unwound.get(hot.entry)
        if entry and entry.handlers and any(cold.holds(pad) for _, pad in self._unit.landing_pads(hot)):
            return True
        for source, target, first in ((cold, hot, hot.entry + 1), (hot, cold, cold.entry)):
            transfers = self._decoder.transfers(self._image.bytes_in(source.parts[0]), source.entry)
            jumps = (transfer for transfer in transfers if transfer.flow is Flow.JUMP)
            if any(first <= address < target.parts[0].stop for jump in jumps for address in jump.targets):
                return True
        return False
