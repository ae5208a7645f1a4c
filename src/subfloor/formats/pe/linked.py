"""A Windows library or executable."""

import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import count
from typing import NamedTuple

from subfloor.formats.binary import parsing, string_at
from subfloor.formats.image import Image, Initialiser, Segment, Symbol
from subfloor.formats.inline_data import unmarked_data
from subfloor.formats.pe.coff import HYBRID, TARGETS, Coff
from subfloor.formats.pe.pdata import read_pdata
from subfloor.model.linking import Unwind

_EXPORTS, _IMPORTS, _EXCEPTIONS, _RELOCATIONS, _DEBUG, _TLS, _CONFIGURATION, _DELAYED = 0, 1, 3, 5, 6, 9, 10, 13
_PE32_PLUS, _IS_LIBRARY, _ABSOLUTE_64, _CONTRIBUTIONS, _COMPATIBLE_RANGE, _X86_RANGE = 0x20B, 0x2000, 10, 13, 1, 2
_MANAGED, _HYBRID_FIELD = 14, 0xC8
_MAX_NAME, _MAX_TABLE = 1 << 14, 1 << 16
_LIST_HEAD = b"\xff" * 8
# An incremental link starts the code with a jump to each function, and refers to the function by that.
# The arguments of `_initterm(first, last)`, in either order.
_BOUNDS = re.compile(rb"\x48\x8d[\x0d\x15](....)\x48\x8d[\x0d\x15](....)\xe8", re.DOTALL)


class _Import(NamedTuple):
    """A library, with where its two tables are."""

    name: str
    names: int
    addresses: int
    is_delayed: bool  # It is loaded on first use.


class Pe(Image):
    abi = "windows"
    exact_bounds = False

    def __init__(self, file: Coff) -> None:
        self.file = file
        magic, entry, base, directories = struct.unpack_from("<H14xI4xQ76xI", file.optional)
        if magic != _PE32_PLUS:
            raise ValueError(magic)
        self.base: int = base
        self.entry = base + entry if entry else None
        self._directories = list(struct.iter_unpack("<II", file.optional[112 : 112 + 8 * min(directories, 16)]))
        segments = (
            Segment(s.name, base + s.address, file.content(s), s.is_code, s.is_writable)
            for s in file.sections
            if s.is_loaded or s.name == ".reloc"
        )
        self.segments = sorted((segment for segment in segments if segment.data), key=lambda segment: segment.address)
        self._hybrid = self._hybrid_header()
        self.is_managed = bool(self._directory(_MANAGED))
        self.target = TARGETS[HYBRID] if self._hybrid else file.target

    def _fields(self, layout: str, address: int) -> tuple[int, ...]:
        return struct.unpack(layout, self.read(address, struct.calcsize(layout)))

    def _name(self, offset: int) -> str:
        short = self.read(self.base + offset, 128)
        return string_at(short if 0 in short else self.read(self.base + offset, _MAX_NAME) + b"\0", 0)

    def _directory(self, number: int) -> range:
        offset, size = self._directories[number] if number < len(self._directories) else (0, 0)
        return range(self.base + offset, self.base + offset + size) if offset else range(0)

    def _table(self, number: int) -> bytes:
        place = self._directory(number)
        data = self.bytes_in(place)
        if len(data) != len(place):
            raise IndexError(number)
        return data

    def _hybrid_header(self) -> int:
        """Where ARM64EC and ARM64X files say which of their code is for which processor."""
        place = self._directory(_CONFIGURATION)
        if not place or self._fields("<I", place.start)[0] < _HYBRID_FIELD + 8:
            return 0
        return self._fields("<Q", place.start + _HYBRID_FIELD)[0]

    @property
    def emulated(self) -> list[range]:
        """The x86-64 code in a file for Arm."""
        return self._hybrid_ranges(_X86_RANGE)

    def _thunk_offsets(self) -> Iterator[range]:
        """ARM64EC puts a word before each function: the way to the code through which x86-64 callers enter it."""
        for part in self._hybrid_ranges(_COMPATIBLE_RANGE):
            code = self.bytes_in(part)
            for at, (word,) in zip(part[::4], struct.iter_unpack("<i", code[: len(code) & ~3]), strict=False):
                if word & 3 == 1 and word >> 24 in (0, -1) and self.is_code(at + 3 + word):
                    yield range(at, at + 4)

    def _hybrid_ranges(self, kind: int) -> list[range]:
        at, length = self._fields("<4xII", self._hybrid) if self._hybrid else (0, 0)
        rows = struct.iter_unpack("<II", self.read(self.base + at, 8 * length))
        return [range(self.base + (s & ~3), self.base + (s & ~3) + size) for s, size in rows if s & 3 == kind]

    @cached_property
    def _jumps(self) -> dict[int, int]:
        code = next((segment for segment in self.segments if segment.executable), None)
        return self.target.arch.linking().incremental_jumps(code.data, code.address) if code else {}

    @cached_property
    def symbols(self) -> Sequence[Symbol]:  # type: ignore[override]
        sections = self.file.sections
        found = self.file.named_places(lambda symbol: self.base + sections[symbol.section - 1].address + symbol.value)
        if place := self._directory(_EXPORTS):
            functions, names, addresses_at, names_at, numbers_at = self._fields("<20x5I", place.start)
            addresses = self._fields(f"<{functions}I", self.base + addresses_at)
            numbers = self._fields(f"<{names}H", self.base + numbers_at)
            for name, number in zip(self._fields(f"<{names}I", self.base + names_at), numbers, strict=True):
                address = self.base + addresses[number]
                if address not in place:  # Otherwise it only forwards to another library.
                    targets = {address, self._jumps.get(address, address)}
                    found += [Symbol(self._name(name), at, is_global=True) for at in targets]
        return found

    def _libraries(self) -> Iterator[_Import]:
        for kind, layout in ((_IMPORTS, "<I8xII"), (_DELAYED, "<4xI4xII12x")):
            place = self._directory(kind)
            for at in count(place.start, struct.calcsize(layout)) if place else ():
                row = self._fields(layout, at)
                names, name, addresses = row if kind == _IMPORTS else (row[2], row[0], row[1])
                if not name:
                    break
                names, addresses = self.base + (names or addresses), self.base + addresses
                yield _Import(self._name(name), names, addresses, kind == _DELAYED)

    @cached_property
    def slots(self) -> Mapping[int, str]:
        found: dict[int, str] = {}
        with parsing(self.file.where):
            for library, names, addresses, _ in self._libraries():
                for offset in count(0, 8):
                    (entry,) = self._fields("<Q", names + offset)
                    if not entry or addresses + offset in found:
                        break
                    found[addresses + offset] = f"{library}#{entry & 0xFFFF}" if entry >> 63 else self._name(entry + 2)
        return found

    @cached_property
    def pointers(self) -> Mapping[int, int]:
        found, at = {}, 0
        with parsing(self.file.where):
            table = self._table(_RELOCATIONS)
            while at + 8 <= len(table):
                page, size = struct.unpack_from("<II", table, at)
                if size < 8:
                    break
                for entry in struct.unpack_from(f"<{size // 2 - 4}H", table, at + 8):
                    place = self.base + page + (entry & 0xFFF)
                    if entry >> 12 == _ABSOLUTE_64 and place not in self.slots:
                        found[place] = int.from_bytes(self.read(place, 8), "little")
                at += size
        return found

    @cached_property
    def unwind(self) -> Sequence[Unwind]:
        with parsing(self.file.where):
            tables = [self._table(_EXCEPTIONS)] if self.target == self.file.target else []
            if self._hybrid:
                at, size = self._fields("<64xII", self._hybrid)
                tables.append(self.read(self.base + at, size))
            return [entry for table in tables for entry in read_pdata(self, self.base, table)]

    @property
    def starts(self) -> None:
        return None

    @cached_property
    def _constructor_lists(self) -> list[range]:
        """MinGW's: -1, pointers to code, and 0. GNU ld puts them at the end of the code."""
        lists = []
        for segment in self.segments:
            if segment.writable:
                continue
            for found in re.finditer(b"(?=" + _LIST_HEAD + b"[^\xff])", segment.data[-_MAX_TABLE:]):
                start = max(segment.address, segment.end - _MAX_TABLE) + found.start()
                end = start + 8
                while self.is_code(self.pointers.get(end, 0)):
                    end += 8
                if not start % 8 and self.read(end, 8) == bytes(8):
                    lists.append(range(start, end + 8))
        return lists

    @cached_property
    def data_in_code(self) -> Sequence[range]:
        with parsing(self.file.where):
            # Some linkers merge the constants into the code.
            known = [*map(self._directory, (_EXPORTS, _IMPORTS, _EXCEPTIONS, _DEBUG)), *self._constructor_lists]
            known += [part for name, part in self._contributions() if name.startswith((".rdata", ".xdata", ".idata"))]
            known += [*self.emulated, *self._thunk_offsets()]
            if self._jumps:
                known.append(range(min(self._jumps), max(self._jumps) + 5))
            return unmarked_data(self, self.base, [part for part in known if self.is_code(part.start)])

    def _contributions(self) -> Iterator[tuple[str, range]]:
        """MSVC's linker lists the parts that it made each section from, such as .CRT$XCU."""
        table = self._table(_DEBUG)
        for kind, size, offset in struct.iter_unpack("<12xIII4x", table[: len(table) // 28 * 28]):
            data, at = self.read(self.base + offset, size) if kind == _CONTRIBUTIONS and offset else b"", 4
            while at + 8 < len(data):
                start, length = struct.unpack_from("<II", data, at)
                name = string_at(data, at + 8)
                yield name, range(self.base + start, self.base + start + length)
                at += 8 + (len(name) + 4 & ~3)

    def _runtime_tables(self) -> Iterator[tuple[str, range]]:
        """The tables that the C runtime walks before DllMain or main, by every sign of them that linkers leave."""
        yield from (entry for entry in self._contributions() if entry[0].startswith((".CRT$XI", ".CRT$XC")))
        named = {symbol.name: symbol.address for symbol in self.symbols}
        for first, last in (("__xi_a", "__xi_z"), ("__xc_a", "__xc_z")):
            if first in named and last in named:
                yield first, range(named[first], named[last])
        yield from (("__CTOR_LIST__", part[8:]) for part in self._constructor_lists)
        for segment in self.segments:
            if segment.name == ".CRT":
                yield segment.name, range(segment.address, segment.end)
            for found in _BOUNDS.finditer(segment.data) if segment.executable else ():
                ends = (found.end(n) + int.from_bytes(found[n], "little", signed=True) for n in (1, 2))
                part = range(*sorted(segment.address + end for end in ends))
                if 0 < len(part) < _MAX_TABLE and self.read(part.start, 8) == self.read(part.stop, 8) == bytes(8):
                    filled = (at for at in part[::8] if any(self.read(at, 8)))
                    if all(self.is_code(self.pointers.get(at, 0)) for at in filled):
                        yield "_initterm", part

    @cached_property
    def initialisers(self) -> Sequence[Initialiser]:
        found: list[Initialiser] = []
        with parsing(self.file.where):
            if (place := self._directory(_TLS)) and (callbacks := self._fields("<24xQ", place.start)[0]):
                end = next(at for at in count(callbacks, 8) if not any(self.read(at, 8)))
                found += self.listed("TLS callbacks", callbacks, end - callbacks)
            if self.entry and self.file.flags & _IS_LIBRARY:
                found.append(Initialiser(self.entry, "DllMain entry"))
            for name, part in self._runtime_tables():
                found += self.listed(name, part.start, len(part))
        labels: dict[int, str] = {}
        for address, label in found:
            labels.setdefault(self._jumps.get(address, address), label)
        return list(map(Initialiser._make, labels.items()))

    @property
    def needed(self) -> Sequence[str]:
        with parsing(self.file.where):
            return list(dict.fromkeys(library.name for library in self._libraries() if not library.is_delayed))

    @property
    def soname(self) -> str | None:
        place = self._directory(_EXPORTS)
        with parsing(self.file.where):
            return self._name(self._fields("<12xI", place.start)[0]) if place else None

    def debug_section(self, name: str) -> bytes:
        return bytes(self.file.content(self.file.section(name)))

    def is_discarded(self, address: int) -> bool:
        return not self.is_code(address)
