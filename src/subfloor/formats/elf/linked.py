"""An ELF shared library or executable, stripped or not."""

import os
import struct
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

from subfloor.formats import elf
from subfloor.formats.binary import cut, damaged, parsing, string_at
from subfloor.formats.eh_frame import eh_frame_address, read_eh_frame
from subfloor.formats.elf import Elf, ElfSymbol
from subfloor.formats.elf.mapping import loads, mapped_sections
from subfloor.formats.elf.packed_relocations import Row, read_android, read_crel, read_relr
from subfloor.formats.elf.places import Marks, read_places
from subfloor.formats.image import UNPLACED, Image, Initialiser, Segment, common_alignment
from subfloor.host.files import map_file
from subfloor.model.errors import SubfloorError
from subfloor.model.linking import Unwind
from subfloor.model.target import Target

_DT_HASH, _DT_STRTAB, _DT_SYMTAB, _DT_STRSZ, _DT_PLTREL, _DT_CREL = 4, 5, 6, 10, 20, 0x40000026
_DT_GNU_HASH = 0x6FFFFEF5
_DT_NEEDED, _DT_INIT, _DT_SONAME = 1, 12, 14
# The dynamic tags of the place and the size of each table of relocations.
_RELA, _REL, _JMPREL, _RELR = (7, 8), (17, 18), (23, 2), (36, 35)
_ANDROID_REL, _ANDROID_RELA = (0x6000000F, 0x60000010), (0x60000011, 0x60000012)
_ANDROID_RELR = (0x6FFFE000, 0x6FFFE001)
# The dynamic tags of each one's place and size, and its kind of section.
_INIT_ARRAYS = {".preinit_array": (32, 33, 16), ".init_array": (25, 27, 14), ".ctors": (None, None, None)}
_RUN_BY_LOADER = (".preinit_array", ".init_array")
_MAX_DYNAMIC_BYTES = 1 << 16  # The loader reads to the closing entry, whatever size the header gives.
_STUB_SECTIONS = (".plt", ".iplt")


class _Loaded(NamedTuple):
    slots: dict[int, str]
    pointers: dict[int, int]
    resolved: dict[int, int]


class ElfLinked(Image):
    def __init__(self, file: Elf, target: Target, path: str | None) -> None:
        self.elf = file
        self.target = target
        self.entry = file.entry or None
        self._linking = target.arch.linking()
        self.abi = self._linking.convention_of(file.flags)
        self._loads = loads(file)
        self._debug = file if file.section(".debug_info") else _separate_debug_file(file, path) or file
        self.debug_paths = (path or file.where, *([] if self._debug is file else [self._debug.where]))
        comment = self._debug.content(self._debug.section(".comment"))
        self.producer = bytes(comment).decode(errors="replace")
        self._marks = Marks([], [])
        self.data_marks = self._marks.data
        dynamic = elf.SymbolTable(memoryview(self._dynamic_table(0, self._hashed_symbol_count)), self._dynamic_names)
        tables = filter(None, (dynamic, file.symbol_table() or self._debug.symbol_table()))
        self.symbols = list(dict.fromkeys(s for t in tables for s in read_places(t, self._linking, self._marks)))
        if name := self._linking.global_pointer:
            lists = (self._dynamic_symbols, *(each.symbols_of_kind(elf.SHT_SYMTAB) for each in (file, self._debug)))
            self.global_pointer = next((s.value for table in lists for s in table if s.name == name), None)
        self.segments = _rejoined(sorted(self._segments(), key=lambda segment: segment.address))
        if not self._loads and any(s.flags & elf.SHF_EXECUTE and file.content(s) for s in file.sections):
            raise damaged(file.where)

    def _segments(self) -> Iterator[Segment]:
        fixed = [range(p.address, p.address + p.memory_size) for p in self.elf.programs if p.kind == elf.PT_RELRO]
        sized = sorted(symbol.address for symbol in self.symbols if symbol.is_function and symbol.size)
        # Code that the linker dropped keeps its unwind entries, at address 0.
        unwound = sorted(entry.start for entry in self.unwind if entry.start)
        parts = list(mapped_sections(self.elf))
        with_code = {load for section, load in parts if section.flags & elf.SHF_EXECUTE}
        follows_code = False
        for section, load in parts:
            data = self.elf.content(section)
            place = range(section.address, section.address + section.size)
            # A nameless part may run on from what is fixed after loading into what is not.
            is_fixed = any(place[0] in part and (section.number or place[-1] in part) for part in fixed)
            is_marked = bool(section.flags & elf.SHF_EXECUTE) or section.name.startswith((".text", *_STUB_SECTIONS))
            is_lost = not section.number and (load not in with_code or (follows_code and len(set(data)) > 1))
            is_code = is_marked or is_lost or _any_in(sized, place) or _any_in(unwound, place)
            follows_code = bool(section.flags & elf.SHF_EXECUTE or (is_code and load.flags & 1))
            is_writable = load.flags & 2 and (section.flags & elf.SHF_WRITE or not section.number)
            yield Segment(
                section.name,
                section.address,
                data,
                executable=follows_code,
                writable=bool(is_writable) and not is_fixed,
                stubs=section.name.startswith(_STUB_SECTIONS) and not _any_in(sized, place),
            )

    def _mapped(self, address: int, size: int) -> bytes:
        """What the loader finds at an address, whichever sections lie there."""
        for load in reversed(self._loads):
            if 0 <= (at := address - load.address) < load.file_size:
                return bytes(cut(self.elf.data, load.offset + at, min(size, load.file_size - at)))
        return b""

    def _table(self, place: int, size: int) -> bytes:
        """By the dynamic tags of its place and size."""
        data = self._mapped(self.dynamic[place], self.dynamic[size]) if place in self.dynamic else b""
        if place in self.dynamic and len(data) != self.dynamic[size]:
            raise ValueError(place)
        return data

    @cached_property
    def dynamic(self) -> dict[int, int]:
        return dict(self._dynamic_entries)

    @cached_property
    def _dynamic_entries(self) -> list[tuple[int, int]]:
        header = next((p for p in reversed(self.elf.programs) if p.kind == elf.PT_DYNAMIC), None)
        table = self._mapped(header.address, max(header.file_size, _MAX_DYNAMIC_BYTES)) if header else b""
        table = table[: len(table) & ~15]
        return list(takewhile(lambda entry: entry[0], struct.iter_unpack("<qQ", table)))

    @cached_property
    def _dynamic_names(self) -> bytes:
        return self._table(_DT_STRTAB, _DT_STRSZ)

    def _dynamic_table(self, first: int, count: int) -> bytes:
        return self._mapped(self.dynamic[_DT_SYMTAB] + 24 * first, 24 * count) if count else b""

    def _symbols_from(self, first: int, count: int) -> list[ElfSymbol]:
        return elf.read_symbols(memoryview(self._dynamic_table(first, count)), self._dynamic_names, memoryview(b""))

    @cached_property
    def _dynamic_symbols(self) -> list[ElfSymbol]:
        return self._symbols_from(0, self._hashed_symbol_count)

    def dynamic_symbol(self, number: int) -> ElfSymbol:
        """A relocation may name one that the hash table leaves out."""
        hashed = self._dynamic_symbols
        return hashed[number] if number < len(hashed) else self._symbols_from(number, 1)[0]

    @cached_property
    def _hashed_symbol_count(self) -> int:
        """Only the loader's hash table tells how many symbols there are. It may leave out imports at the end."""
        if _DT_SYMTAB not in self.dynamic:
            return 0
        if _DT_GNU_HASH not in self.dynamic:
            return int(struct.unpack("<4xI", self._mapped(self.dynamic[_DT_HASH], 8))[0])
        at = self.dynamic[_DT_GNU_HASH]
        buckets, first, filters, _ = struct.unpack("<IIII", self._mapped(at, 16))
        at += 16 + 8 * filters
        last = max(struct.unpack(f"<{buckets}I", self._mapped(at, 4 * buckets)), default=0)
        if last < first:
            return int(first)
        while not self._mapped(at + 4 * (buckets + last - first), 4)[0] & 1:
            last += 1
        return int(last + 1)

    def _relocations(self) -> Iterator[Row]:
        if not self.dynamic:  # A static program applies them itself.
            tables = [s for s in self.elf.sections if s.kind == elf.SHT_RELA and s.flags & elf.SHF_ALLOC]
            yield from (relocation for table in tables for relocation in self.elf.relocations(table))
            return
        for tags in (_RELR, _ANDROID_RELR):
            yield from read_relr(self._table(*tags), self._linking.elf.relative)
        most = len(self.elf.data)
        yield from read_android(self._table(*_ANDROID_RELA), most)
        yield from ((*row[:3], None) for row in read_android(self._table(*_ANDROID_REL), most))
        if _DT_CREL in self.dynamic:  # It holds its own length.
            yield from read_crel(self._mapped(self.dynamic[_DT_CREL], most))
        for form, tags in ((_RELA[0], _RELA), (_REL[0], _REL), (self.dynamic.get(_DT_PLTREL), _JMPREL)):
            table = self._table(*tags)
            if form == _REL[0]:
                yield from ((place, kind, symbol, None) for place, kind, symbol in struct.iter_unpack("<QII", table))
            elif table:
                yield from read_crel(table) if form == _DT_CREL else struct.iter_unpack("<QIIq", table)

    @cached_property
    def _loaded(self) -> _Loaded:
        slots, pointers, resolved = loaded = _Loaded({}, {}, {})
        kinds = self._linking.elf
        with parsing(self.elf.where):
            for place, kind, number, addend in self._relocations():
                if addend is None and kind not in kinds.slot_kinds:
                    addend = int.from_bytes(self._mapped(place, 8), "little")
                if kind == kinds.relative:
                    pointers[place] = addend or 0
                elif kind == kinds.resolved:
                    resolved[place] = addend or 0
                elif kind in kinds.slot_kinds or kind == kinds.absolute:
                    symbol = self.dynamic_symbol(number)
                    if not addend:
                        slots[place] = symbol.name
                    if symbol.section > 0 and symbol.kind != elf.STT_IFUNC:
                        pointers[place] = symbol.value + (addend or 0)
        return loaded

    @cached_property
    def slots(self) -> Mapping[int, str]:
        return self._loaded.slots

    @cached_property
    def pointers(self) -> Mapping[int, int]:
        return self._loaded.pointers

    @property
    def resolved(self) -> Mapping[int, int]:
        return self._loaded.resolved

    @cached_property
    def unwind(self) -> Sequence[Unwind]:
        section = self.elf.section(".eh_frame")
        header = next((p for p in self.elf.programs if p.kind == elf.PT_EH_FRAME and p.file_size), None)
        with parsing(self.elf.where):
            address = (
                eh_frame_address(self._mapped(header.address, 16), header.address) if header and self._loads else None
            )
            if section and address in (None, section.address):
                return read_eh_frame(self._mapped(section.address, section.size), section.address)
            if address is not None:
                return read_eh_frame(self._mapped(address, len(self.elf.data)), address)
        return []

    @cached_property
    def data_in_code(self) -> Sequence[range]:
        return self._marks.data_in_code(self)

    @cached_property
    def initialisers(self) -> Sequence[Initialiser]:
        with parsing(self.elf.where):
            init = self.elf.section(".init")
            found = [Initialiser(init.address, ".init")] if init and _DT_SYMTAB not in self.dynamic else []
            found += [Initialiser(self.dynamic[_DT_INIT], "DT_INIT")] if _DT_INIT in self.dynamic else []
            for name, (place, size, kind) in _INIT_ARRAYS.items():
                if place and size and place in self.dynamic:
                    found += self._listed(name, self.dynamic[place], self._table(place, size))
                else:
                    found += self._run_by_itself(name, kind)
            if self._loads and not self.dynamic and not self._has_every_section():
                found.append(Initialiser(UNPLACED, "tables that only its section headers could locate"))
            resolvers = dict.fromkeys(self.resolved.values(), "IFUNC resolver")
            resolvers.update((s.address, f"IFUNC resolver of {s.name}") for s in self.symbols if s.is_resolver)
            return found + list(map(Initialiser._make, resolvers.items()))

    def _run_by_itself(self, name: str, kind: int | None) -> Iterator[Initialiser]:
        """A table that the loader is not told of, as in a static program."""
        for section in self.elf.sections:
            if section.name == name or section.kind == kind:
                yield from self._listed(name, section.address, self._mapped(section.address, section.size))

    def _has_every_section(self) -> bool:
        return all(segment.name or len(set(segment.data)) == 1 for segment in self.segments)

    def _listed(self, name: str, address: int, table: bytes) -> Iterator[Initialiser]:
        for number, (stored,) in enumerate(struct.iter_unpack("<Q", table[: len(table) & ~7])):
            at = self.pointers.get(address + 8 * number, stored)
            if at and any(load.flags & 1 and 0 <= at - load.address < load.file_size for load in self._loads):
                yield Initialiser(at, f"{name}[{number}]")
            elif not at and self.dynamic and name in _RUN_BY_LOADER and not self.pointers:
                yield Initialiser(UNPLACED, f"{name}[{number}], which no relocation of a known form fills")

    @property
    def executable_stack(self) -> bool:
        flags = [program.flags for program in self.elf.programs if program.kind == elf.PT_STACK]
        return bool(flags[-1] & 1) if flags else self._linking.unmarked_stack_is_executable

    @property
    def levels_needed(self) -> Sequence[str]:
        return elf.levels_needed(self.elf, self.target)

    @property
    def largest_page(self) -> int | None:
        """A segment's place in the file and in memory must agree. Older glibc and Android go by its alignment too."""
        bounds = (bound for load in self._loads for bound in (load.address - load.offset, load.alignment))
        return common_alignment(bounds) if self._loads else None

    def _names(self, kind: int) -> list[str]:
        with parsing(self.elf.where):
            offsets = [value for found, value in self._dynamic_entries if found == kind]
            return [string_at(self._dynamic_names, offset) for offset in offsets]

    @property
    def needed(self) -> Sequence[str]:
        return self._names(_DT_NEEDED)

    @property
    def soname(self) -> str | None:
        return next(iter(self._names(_DT_SONAME)), None)

    def debug_section(self, name: str) -> bytes:
        return bytes(self._debug.content(self._debug.section(name)))


def _rejoined(segments: Sequence[Segment]) -> list[Segment]:
    """Code goes on where its section was cut short."""
    joined = list(segments[:1])
    for segment in segments[1:]:
        last = joined[-1]
        if (
            segment.executable
            and not segment.name
            and last.executable
            and not last.stubs
            and last.end == segment.address
        ):
            joined[-1] = last._replace(data=memoryview(b"".join((last.data, segment.data))))
        else:
            joined.append(segment)
    return joined


def _any_in(ordered: Sequence[int], place: range) -> bool:
    return bisect_left(ordered, place.start) < bisect_left(ordered, place.stop)


def _separate_debug_file(file: Elf, path: str | None) -> Elf | None:
    """The debug information that was split off this very build, in the places where gdb looks."""
    build_id = file.build_id
    places = [elf.debug_file_of(build_id)] if build_id else []
    link = bytes(file.content(file.section(".gnu_debuglink")))
    if link and path:
        name = os.path.basename(link.partition(b"\0")[0].decode(errors="replace"))
        folder = os.path.dirname(os.path.realpath(path))
        places += [f"{folder}/{name}", f"{folder}/.debug/{name}", f"{elf.DEBUG_FOLDER}{folder}/{name}"]
    for place in filter(os.path.isfile, places):
        try:
            found = Elf(map_file(place), place)
        except SubfloorError:
            continue
        if build_id:
            if found.build_id == build_id:
                return found
        else:
            import zlib

            if zlib.crc32(found.data).to_bytes(4, "little") == link[-4:]:
                return found
    return None
