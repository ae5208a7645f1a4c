"""An ELF shared library or executable, stripped or not."""

import os
import struct
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import takewhile

from subfloor.formats import elf
from subfloor.formats.binary import cut, parsing, string_at
from subfloor.formats.eh_frame import eh_frame_address, read_eh_frame
from subfloor.formats.elf import Elf, ElfSymbol, Relocation
from subfloor.formats.elf_object import is_named_place, marked_data, to_symbol, unmarked_stack_is_executable
from subfloor.formats.elf_relocations import MACHINES
from subfloor.formats.elf_soundness import check_covered, check_linked
from subfloor.formats.image import Image, Initialiser, Segment, Unwind
from subfloor.host.files import map_file
from subfloor.model.errors import SubfloorError
from subfloor.model.target import Target

DEBUG_FOLDER = "/usr/lib/debug"
_DT_PLTRELSZ, _DT_HASH, _DT_STRTAB, _DT_SYMTAB, _DT_RELA, _DT_RELASZ, _DT_STRSZ, _DT_JMPREL = 2, 4, 5, 6, 7, 8, 10, 23
_DT_GNU_HASH = 0x6FFFFEF5
_DT_NEEDED, _DT_INIT, _DT_SONAME, _DT_RELRSZ, _DT_RELR = 1, 12, 14, 35, 36
_INIT_ARRAYS = {".preinit_array": (32, 33), ".init_array": (25, 27), ".ctors": (None, None)}  # Their place and size.
_STUB_SECTIONS = (".plt", ".iplt")


class ElfLinked(Image):
    def __init__(self, file: Elf, target: Target, path: str | None) -> None:
        self.elf = file
        self.target = target
        self.entry = file.entry or None
        self._machine = MACHINES[file.machine]
        self.segments = sorted(self._from_sections() or self._from_programs(), key=lambda segment: segment.address)
        self._debug = file if file.section(".debug_info") else _separate_debug_file(file, path) or file
        comment = self._debug.content(self._debug.section(".comment"))
        self.producer = bytes(comment).decode(errors="replace")
        static = file.symbols_of_kind(elf.SHT_SYMTAB) or self._debug.symbols_of_kind(elf.SHT_SYMTAB)
        check_linked(file, (*self._dynamic_symbols, *static))
        self.symbols = [to_symbol(s, s.value) for s in (*self._dynamic_symbols, *static) if is_named_place(s)]

    def _from_sections(self) -> list[Segment]:
        fixed = [range(p.address, p.address + p.memory_size) for p in self.elf.programs if p.kind == elf.PT_RELRO]
        return [
            Segment(
                section.name,
                section.address,
                self.elf.content(section),
                executable=bool(section.flags & elf.SHF_EXECUTE),
                writable=bool(section.flags & elf.SHF_WRITE) and not any(section.address in part for part in fixed),
                stubs=section.name.startswith(_STUB_SECTIONS),
            )
            for section in self.elf.sections
            if section.flags & elf.SHF_ALLOC and section.kind != elf.SHT_NOBITS and section.size
        ]

    def _from_programs(self) -> list[Segment]:
        return [
            Segment("", p.address, cut(self.elf.data, p.offset, p.file_size), bool(p.flags & 1), bool(p.flags & 2))
            for p in self.elf.programs
            if p.kind == elf.PT_LOAD and p.file_size
        ]

    @cached_property
    def dynamic(self) -> dict[int, int]:
        return dict(self._dynamic_entries)

    @cached_property
    def _dynamic_entries(self) -> list[tuple[int, int]]:
        header = next((p for p in self.elf.programs if p.kind == elf.PT_DYNAMIC), None)
        table = cut(self.elf.data, header.offset, header.file_size & ~15) if header and header.file_size else b""
        return list(takewhile(lambda entry: entry[0], struct.iter_unpack("<qQ", table)))

    @cached_property
    def _dynamic_symbols(self) -> list[ElfSymbol]:
        if self.elf.sections or _DT_SYMTAB not in self.dynamic:
            return self.elf.symbols_of_kind(elf.SHT_DYNSYM)
        table = self.read(self.dynamic[_DT_SYMTAB], 24 * self._hashed_symbol_count())
        names = self.read(self.dynamic[_DT_STRTAB], self.dynamic[_DT_STRSZ])
        return elf.read_symbols(memoryview(table), names, memoryview(b""))

    def _hashed_symbol_count(self) -> int:
        """Without section headers, only the loader's hash table tells how many symbols there are."""
        if _DT_HASH in self.dynamic:
            return int(struct.unpack("<II", self.read(self.dynamic[_DT_HASH], 8))[1])
        at = self.dynamic[_DT_GNU_HASH]
        buckets, first, filters, _ = struct.unpack("<IIII", self.read(at, 16))
        at += 16 + 8 * filters
        last = max(struct.unpack(f"<{buckets}I", self.read(at, 4 * buckets)))
        if last < first:
            return int(first)
        while not self.read(at + 4 * (buckets + last - first), 4)[0] & 1:
            last += 1
        return int(last + 1)

    def _relocations(self) -> list[Relocation]:
        if self.elf.sections:
            tables = [s for s in self.elf.sections if s.kind == elf.SHT_RELA and s.flags & elf.SHF_ALLOC]
            return [relocation for table in tables for relocation in self.elf.relocations(table)]
        pairs = ((_DT_RELA, _DT_RELASZ), (_DT_JMPREL, _DT_PLTRELSZ))
        data = b"".join(self.read(self.dynamic[at], self.dynamic[size]) for at, size in pairs if at in self.dynamic)
        return list(map(Relocation._make, struct.iter_unpack("<QIIq", data)))

    def _packed_places(self) -> Iterator[int]:
        """RELR: an even word is a place, and an odd one has a bit for each of the next 63."""
        at = 0
        table = self.read(self.dynamic[_DT_RELR], self.dynamic[_DT_RELRSZ]) if _DT_RELR in self.dynamic else b""
        for (word,) in struct.iter_unpack("<Q", table):
            yield from (at + 8 * bit for bit in range(63) if word >> bit + 1 & 1) if word & 1 else (word,)
            at = at + 8 * 63 if word & 1 else word + 8

    @cached_property
    def _loaded(self) -> tuple[dict[int, str], dict[int, int], dict[int, int]]:
        slots: dict[int, str] = {}
        pointers: dict[int, int] = {}
        resolved: dict[int, int] = {}
        machine = self._machine
        with parsing(self.elf.where):
            pointers.update((place, int.from_bytes(self.read(place, 8), "little")) for place in self._packed_places())
            for place, kind, number, addend in self._relocations():
                if kind == machine.relative:
                    pointers[place] = addend or 0
                elif kind == machine.resolved:
                    resolved[place] = addend or 0
                elif kind in machine.slot_kinds or kind == machine.absolute:
                    symbol = self._dynamic_symbols[number]
                    if not addend:
                        slots[place] = symbol.name
                    if symbol.section > 0 and symbol.kind != elf.STT_IFUNC:
                        pointers[place] = symbol.value + (addend or 0)
        return slots, pointers, resolved

    @property
    def slots(self) -> Mapping[int, str]:
        return self._loaded[0]

    @property
    def pointers(self) -> Mapping[int, int]:
        return self._loaded[1]

    @property
    def resolved(self) -> Mapping[int, int]:
        return self._loaded[2]

    @cached_property
    def unwind(self) -> Sequence[Unwind]:
        section = self.elf.section(".eh_frame")
        header = next((p for p in self.elf.programs if p.kind == elf.PT_EH_FRAME), None)
        with parsing(self.elf.where):
            if section:
                entries = read_eh_frame(bytes(self.elf.content(section)), section.address)
                check_covered(self.elf, ((entry.start + entry.end) // 2 for entry in entries))
                return entries
            if header and not self.elf.sections:
                address = eh_frame_address(self.read(header.address, 16), header.address)
                return read_eh_frame(self.read(address, len(self.elf.data)), address)
        return []

    @cached_property
    def data_in_code(self) -> Sequence[range]:
        return marked_data(self)

    @cached_property
    def initialisers(self) -> Sequence[Initialiser]:
        with parsing(self.elf.where):
            init = self.elf.section(".init")
            found = [Initialiser(init.address, ".init")] if init and _DT_SYMTAB not in self.dynamic else []
            found += [Initialiser(self.dynamic[_DT_INIT], "DT_INIT")] if _DT_INIT in self.dynamic else []
            for name, (place, size) in _INIT_ARRAYS.items():
                if place and size and place in self.dynamic:
                    found += self.listed(name, self.dynamic[place], self.dynamic[size])
                elif section := self.elf.section(name):  # A static program runs these itself.
                    found += self.listed(name, section.address, section.size)
            resolvers = dict.fromkeys(self.resolved.values(), "IFUNC resolver")
            resolvers.update((s.address, f"IFUNC resolver of {s.name}") for s in self.symbols if s.is_resolver)
            return found + list(map(Initialiser._make, resolvers.items()))

    @property
    def executable_stack(self) -> bool:
        flags = [program.flags for program in self.elf.programs if program.kind == elf.PT_STACK]
        return bool(flags[-1] & 1) if flags else unmarked_stack_is_executable(self.target)

    def _names(self, kind: int) -> list[str]:
        with parsing(self.elf.where):
            offsets = [value for found, value in self._dynamic_entries if found == kind]
            return [string_at(self.read(self.dynamic[_DT_STRTAB] + offset, 4096), 0) for offset in offsets]

    @property
    def needed(self) -> Sequence[str]:
        return self._names(_DT_NEEDED)

    @property
    def soname(self) -> str | None:
        return next(iter(self._names(_DT_SONAME)), None)

    def debug_section(self, name: str) -> bytes:
        return bytes(self._debug.content(self._debug.section(name)))


def _separate_debug_file(file: Elf, path: str | None) -> Elf | None:
    """The debug information that was split off this very build, in the places where gdb looks."""
    build_id = _build_id(file)
    places = [f"{DEBUG_FOLDER}/.build-id/{build_id[:2]}/{build_id[2:]}.debug"] if build_id else []
    link = bytes(file.content(file.section(".gnu_debuglink")))
    if link and path:
        name = os.path.basename(link.partition(b"\0")[0].decode(errors="replace"))
        folder = os.path.dirname(os.path.realpath(path))
        places += [f"{folder}/{name}", f"{folder}/.debug/{name}", f"{DEBUG_FOLDER}{folder}/{name}"]
    for place in filter(os.path.isfile, places):
        try:
            found = Elf(map_file(place), place)
        except SubfloorError:
            continue
        if build_id:
            if _build_id(found) == build_id:
                return found
        else:
            import zlib

            if zlib.crc32(found.data).to_bytes(4, "little") == link[-4:]:
                return found
    return None


def _build_id(file: Elf) -> str:
    return next((content.hex() for _, _, content in file.notes(file.section(".note.gnu.build-id"))), "")
