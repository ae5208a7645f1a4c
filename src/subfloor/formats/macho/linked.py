"""A Mach-O library, bundle or executable, stripped or not."""

import os
import struct
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from subfloor.formats import macho
from subfloor.formats.binary import Cursor, cut, parsing, string_at
from subfloor.formats.image import Image, Initialiser, Symbol, common_alignment
from subfloor.formats.inline_data import unmarked_data
from subfloor.formats.macho import MachO
from subfloor.formats.macho.fixups import Fixups, exports
from subfloor.host.files import map_file
from subfloor.model.errors import SubfloorError
from subfloor.model.linking import Unwind

_LC_ID, _LC_ROUTINES, _LC_UUID, _LC_FUNCTION_STARTS, _LC_MAIN = 0xD, 0x1A, 0x1B, 0x26, 0x28
_LC_LIBRARIES = (0xC, 0x18, 0x1F, 0x20, 0x23)  # Plain, weak, re-exported, lazy, upward.
_ALLOW_STACK_EXECUTION = 0x20000
_REGULAR_PAGE = 2


class MachLinked(Image):
    abi = "apple"
    exact_bounds = False

    def __init__(self, file: MachO, path: str | None) -> None:
        self.file = file
        self.target = file.target
        self._base = next((s.address for s in file.segments if s.file_size and not s.offset), 0)
        loaded = (section for section in file.sections if section.is_loaded and section.segment != "__DWARF")
        self.segments = sorted((s.holding(file.content(s)) for s in loaded), key=lambda segment: segment.address)
        self._debug = _separate_debug_file(file, path) or file
        self.debug_paths = (path or file.where, *([] if self._debug is file else [self._debug.where]))
        self._exports = list(exports(file, self._base))
        symbols = file.named_places() + (self._debug.named_places() if self._debug is not file else [])
        known = {symbol.name for symbol in symbols}
        self.symbols = symbols + [
            Symbol(name, resolver or address, is_global=True, is_resolver=bool(resolver))
            for name, address, resolver in self._exports
            if name not in known or resolver
        ]
        if main := file.command(_LC_MAIN):
            self.entry = self._base + struct.unpack_from("<Q", main, 8)[0]

    @cached_property
    def _fixups(self) -> Fixups:
        with parsing(self.file.where):
            fixups = Fixups(self.file, self._base)
        # C++'s inline functions are bound by name even when they are defined right here.
        own = {export.name: export.address for export in self._exports if not export.resolver}
        fixups.pointers.update((place, own[name]) for place, name in fixups.slots.items() if name in own)
        return fixups

    @cached_property
    def slots(self) -> Mapping[int, str]:
        return self._fixups.slots

    @cached_property
    def pointers(self) -> Mapping[int, int]:
        return self._fixups.pointers

    @cached_property
    def starts(self) -> Sequence[int] | None:
        cursor, address, found = Cursor(self.file.table(_LC_FUNCTION_STARTS) + b"\0"), self._base, []
        while step := cursor.uleb():
            address += step
            found.append(address)
        return found or None

    def _compact(self) -> tuple[dict[int, int], dict[int, int]]:
        """Where each run of functions starts, with how it is unwound, or 0; and their tables of landing pads."""
        data = self.file.content(self.file.section("__unwind_info"))
        runs: dict[int, int] = {}
        if not data:
            return runs, {}
        common_at, common_count, index_at, index_count = struct.unpack_from("<4xII8xII", data)
        common = struct.unpack_from(f"<{common_count}I", data, common_at)
        index = list(struct.iter_unpack("<III", cut(data, index_at, 12 * index_count)))
        for first, page, _ in index[:-1]:
            kind, at, count, own_at, own_count = struct.unpack_from("<IHHHH", data, page)
            if kind == _REGULAR_PAGE:
                rows = list(struct.iter_unpack("<II", cut(data, page + at, 8 * count)))
            else:
                encodings = common[:256] + struct.unpack_from(f"<{own_count}I", data, page + own_at)
                packed = struct.unpack_from(f"<{count}I", data, page + at)
                rows = [(first + (row & 0xFFFFFF), encodings[row >> 24]) for row in packed]
            runs.update((self._base + start, encoding) for start, encoding in rows)
        (_, _, handlers_at), (end, _, handlers_end) = index[0], index[-1]
        runs.setdefault(self._base + end, 0)
        pairs = struct.iter_unpack("<II", cut(data, handlers_at, handlers_end - handlers_at))
        return runs, {self._base + start: self._base + table for start, table in pairs}

    @cached_property
    def unwind(self) -> Sequence[Unwind]:
        section = self.file.section("__eh_frame")
        with parsing(self.file.where):
            entries = self.file.frames(self.file.content(section), section.address) if section else []
            runs, handlers = self._compact()
            # One compact entry covers all neighbours that unwind alike, so only the list of starts tells them apart.
            if self.starts is None:
                return entries
        described, edges = {entry.start for entry in entries}, sorted(runs)
        for start, following in zip(self.starts, [*self.starts[1:], 1 << 64], strict=True):
            position, segment = bisect_right(edges, start), self.segment_at(start)
            if position and runs[edges[position - 1]] and segment and start not in described:
                codes = runs[edges[position - 1]].to_bytes(4, "little")
                entries.append(Unwind(start, min(following, segment.end), handlers.get(start, 0), codes=codes))
        return entries

    @cached_property
    def data_in_code(self) -> Sequence[range]:
        with parsing(self.file.where):
            return unmarked_data(self, self._base, self.file.marked_data(self._base))

    @cached_property
    def initialisers(self) -> Sequence[Initialiser]:
        with parsing(self.file.where):
            return list(self._initialisers())

    def _initialisers(self) -> Iterator[Initialiser]:
        if routines := self.file.command(_LC_ROUTINES):
            yield Initialiser(struct.unpack_from("<Q", routines, 8)[0], "LC_ROUTINES")
        for section in self.file.sections:
            if section.kind == macho.S_INIT_OFFSETS:
                for number, (offset,) in enumerate(struct.iter_unpack("<I", self.file.content(section))):
                    yield Initialiser(self._base + offset, f"{section.name}[{number}]")
            elif section.kind == macho.S_INIT_POINTERS:
                yield from self.listed(section.name, section.address, section.size)
        for name, _, resolver in self._exports:
            if resolver:
                yield Initialiser(resolver, f"resolver of {name}")

    @property
    def executable_stack(self) -> bool:
        return bool(self.file.flags & _ALLOW_STACK_EXECUTION)

    @property
    def largest_page(self) -> int:
        return common_alignment(edge for s in self.file.segments if s.file_size for edge in (s.address, s.offset))

    def _names(self, kinds: Sequence[int]) -> list[str]:
        with parsing(self.file.where):
            commands = (bytes(command) + b"\0" for kind, command in self.file.commands if kind in kinds)
            return [string_at(command, struct.unpack_from("<I", command, 8)[0]) for command in commands]

    @property
    def needed(self) -> Sequence[str]:
        return self._names(_LC_LIBRARIES)

    @property
    def soname(self) -> str | None:
        return next(iter(self._names([_LC_ID])), None)

    def debug_section(self, name: str) -> bytes:
        return bytes(self._debug.content(self._debug.debug_section(name)))


def _separate_debug_file(file: MachO, path: str | None) -> MachO | None:
    """The .dSYM beside the file, if it is of this very build."""
    place = f"{path}.dSYM/Contents/Resources/DWARF/{os.path.basename(path or '')}"
    if not path or not file.command(_LC_UUID) or not os.path.isfile(place):
        return None
    try:
        data = map_file(place)
        with parsing(place):
            for part in macho.slices(data) if data[0] == 0xCA else [data]:
                if part[0] == 0xCF and (found := MachO(part, place)).command(_LC_UUID) == file.command(_LC_UUID):
                    return found
    except SubfloorError:
        pass
    return None
