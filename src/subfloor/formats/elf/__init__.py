"""The tables of a 64-bit little-endian ELF file."""

import struct
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from subfloor.arch import CPU_ARCHES
from subfloor.formats.binary import cut, parsing, string_at, unpack, unpack_zdebug
from subfloor.formats.elf.packed_relocations import read_crel
from subfloor.model.errors import SubfloorError
from subfloor.model.grouping import grouped
from subfloor.model.target import Target

MAGIC = b"\x7fELF"
RELOCATABLE = 1
EM_X86_64, EM_AARCH64, EM_CUDA, EM_AMDGPU = 62, 183, 190, 224
SHT_PROGBITS, SHT_SYMTAB, SHT_RELA, SHT_NOTE, SHT_NOBITS, SHT_REL, SHT_DYNSYM = 1, 2, 4, 7, 8, 9, 11
SHT_CREL = 0x40000014
SHF_WRITE, SHF_ALLOC, SHF_EXECUTE, SHF_COMPRESSED = 1, 2, 4, 0x800
STT_NOTYPE, STT_OBJECT, STT_FUNC, STT_SECTION, STT_FILE, STT_TLS, STT_IFUNC = 0, 1, 2, 3, 4, 6, 10
PT_LOAD, PT_DYNAMIC, PT_EH_FRAME, PT_STACK, PT_RELRO = 1, 2, 0x6474E550, 0x6474E551, 0x6474E552
PT_NOTE, PT_PROPERTY = 4, 0x6474E553
ABSOLUTE = -1
_PROPERTY_NOTE = (b"GNU", 5)
_EXTENDED_INDEX, _SHT_INDEX_TABLE, _SHT_ATTRIBUTES = 0xFFFF, 18, 0x70000003

TARGETS = {arch.elf_machine: Target.any(arch) for arch in CPU_ARCHES}
DEBUG_FOLDER = "/usr/lib/debug"
_MACHINES = {
    2: "SPARC", 3: "32-bit x86", 8: "MIPS", 20: "PowerPC", 21: "PowerPC64", 22: "s390x", 40: "32-bit Arm",
    43: "SPARC", EM_X86_64: "x32", EM_CUDA: "32-bit CUDA", 205: "Intel GPU",
    EM_AMDGPU: "AMDGPU", 247: "BPF", 258: "LoongArch",
}  # fmt: skip


class ForeignError(SubfloorError):
    """The file is sound, but holds code for a processor that subfloor does not read."""

    def __init__(self, where: str, processor: str, family: Target | None = None) -> None:
        super().__init__(f"{where} holds code for {processor}, which subfloor does not read.")
        self.processor = processor
        self.family = family  # Set if it runs on CPUs that subfloor knows, in a mode that it does not read.


def foreign(where: str, machine: int, variant: str = "") -> ForeignError:
    other = f"{variant} {TARGETS[machine].arch.title}" if machine in TARGETS else f"ELF machine {machine}"
    # Only these 64-bit CPUs run their 32-bit code too.
    family = TARGETS.get(machine) if machine in (EM_X86_64, EM_AARCH64) else None
    return ForeignError(where, _MACHINES.get(machine, other), family)


class Section(NamedTuple):
    number: int
    name: str
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int

    @property
    def plain_name(self) -> str:
        """What it is called when it is not compressed."""
        return self.name.replace(".zdebug_", ".debug_")


class ProgramHeader(NamedTuple):
    kind: int
    flags: int
    offset: int
    address: int
    physical: int
    file_size: int
    memory_size: int
    alignment: int


class ElfSymbol(NamedTuple):
    name: str
    kind: int
    is_global: bool
    other: int
    section: int  # 0 when undefined; ABSOLUTE when in no section.
    value: int
    size: int


class SymbolTable(NamedTuple):
    """As it is stored."""

    rows: memoryview
    names: bytes


class Relocation(NamedTuple):
    offset: int
    kind: int
    symbol: int
    addend: int | None  # None when it is stored in the place itself.


class Elf:
    def __init__(self, data: memoryview, where: str) -> None:
        self.data = data
        self.where = where
        with parsing(where):
            if bytes(cut(data, 4, 2)) != b"\x02\x01":
                if data[4] not in (1, 2) or data[5] not in (1, 2):
                    raise ValueError(where)
                machine = int.from_bytes(cut(data, 18, 2), "little" if data[5] == 1 else "big")
                raise foreign(where, machine, "32-bit" if data[4] == 1 else "big-endian")
            self.abi_version: int = data[8]
            fields: tuple[int, ...] = struct.unpack_from("<HHIQQQIHHHHHH", data, 16)
            self.kind, self.machine, _, self.entry, programs_at, sections_at, self.flags = fields[:7]
            program_count, _, section_count, names_index = fields[9:]
            table = cut(data, programs_at, 56 * program_count)
            self.programs = [ProgramHeader(*row) for row in struct.iter_unpack("<IIQQQQQQ", table)]
            self.sections = self._sections(sections_at, section_count, names_index) if sections_at else []
            self.size = max(
                [
                    sections_at + 64 * len(self.sections),
                    programs_at + len(table),
                    *(section.offset + section.size for section in self.sections if self._stored(section)),
                ]
            )
            cut(data, 0, self.size)
        self._by_name = {section.plain_name: section for section in self.sections}
        self._symbols: dict[int, list[ElfSymbol]] = {}

    @property
    def attributes(self) -> bytes:
        """What the build says of its processor."""
        return bytes(self.content(next((s for s in self.sections if s.kind == _SHT_ATTRIBUTES), None)))

    def _stored(self, section: Section) -> bool:
        # A cubin describes shared and local memory in sections of its own kinds, which take no room in the file.
        virtual = self.machine == EM_CUDA and section.kind >= 0x70000000 and section.flags & SHF_WRITE
        return section.kind not in (0, SHT_NOBITS) and not virtual

    def _sections(self, at: int, count: int, names_index: int) -> list[Section]:
        layout = struct.Struct("<IIQQQQIIQQ")
        first = layout.unpack_from(self.data, at)
        rows = list(layout.iter_unpack(cut(self.data, at, 64 * (count or first[5]))))
        names_row = rows[first[6] if names_index == _EXTENDED_INDEX else names_index]
        names = bytes(cut(self.data, names_row[4], names_row[5]))
        return [Section(number, string_at(names, row[0]), *row[1:9]) for number, row in enumerate(rows)]

    def section(self, name: str) -> Section | None:
        return self._by_name.get(name)

    def content(self, section: Section | None) -> memoryview:
        if section is None or not self._stored(section):
            return memoryview(b"")
        data = cut(self.data, section.offset, section.size)
        if section.name.startswith(".zdebug_"):
            return memoryview(unpack_zdebug(data, f"{self.where}: {section.name}"))
        if not section.flags & SHF_COMPRESSED:
            return data
        method, _, size = struct.unpack_from("<IIQ", data)
        return unpack("zstd" if method == 2 else "zlib", data[24:], size, f"{self.where}: {section.name}")

    def symbols(self, table: Section) -> list[ElfSymbol]:
        if table.number not in self._symbols:
            wide = next((s for s in self.sections if s.kind == _SHT_INDEX_TABLE and s.link == table.number), None)
            names = bytes(self.content(self.sections[table.link]))
            self._symbols[table.number] = read_symbols(self.content(table), names, self.content(wide))
        return self._symbols[table.number]

    def symbol_table(self) -> SymbolTable | None:
        """The static one."""
        table = next((section for section in self.sections if section.kind == SHT_SYMTAB and section.size), None)
        return table and SymbolTable(self.content(table), bytes(self.content(self.sections[table.link])))

    def symbols_of_kind(self, kind: int) -> list[ElfSymbol]:
        return next((self.symbols(section) for section in self.sections if section.kind == kind), [])

    @cached_property
    def relocation_tables(self) -> dict[int, list[Section]]:
        """By the number of the section that they apply to."""
        return grouped((table.info, table) for table in self.sections if table.kind in (SHT_RELA, SHT_REL, SHT_CREL))

    def relocations(self, table: Section) -> Iterator[Relocation]:
        if table.kind == SHT_RELA:
            return map(Relocation._make, struct.iter_unpack("<QIIq", self.content(table)))
        if table.kind == SHT_CREL:
            return map(Relocation._make, read_crel(bytes(self.content(table))))
        rows = struct.iter_unpack("<QII", self.content(table))
        return (Relocation(offset, kind, symbol, None) for offset, kind, symbol in rows)

    @property
    def build_id(self) -> str:
        return next((content.hex() for _, _, content in self.notes(self.section(".note.gnu.build-id"))), "")

    def notes(self, section: Section | None) -> Iterator[tuple[bytes, int, memoryview]]:
        return read_notes(self.content(section))

    def gnu_property(self, wanted: int) -> int:
        """The bits of a GNU property, from where the loader or, for an object, the linker reads them."""
        mapped = [cut(self.data, p.offset, p.file_size) for p in self.programs if p.kind in (PT_NOTE, PT_PROPERTY)]
        bits = 0
        for table in mapped or [self.content(self.section(".note.gnu.property"))]:
            for owner, kind, content in read_notes(table):
                while (owner, kind) == _PROPERTY_NOTE and len(content) >= 8:
                    name, size = struct.unpack_from("<II", content)
                    bits |= int.from_bytes(content[8 : 8 + size], "little") if name == wanted else 0
                    content = content[8 + (size + 7 & ~7) :]
        return bits


def read_notes(data: memoryview) -> Iterator[tuple[bytes, int, memoryview]]:
    """The owner, kind and content of each note."""
    at = 0
    while at + 12 <= len(data):
        name_size, size, kind = struct.unpack_from("<III", data, at)
        start = at + 12 + (name_size + 3 & ~3)
        yield bytes(cut(data, at + 12, name_size)).rstrip(b"\0"), kind, cut(data, start, size)
        at = start + (size + 3 & ~3)


def levels_needed(file: Elf, target: Target) -> list[str]:
    """Notes that cannot be read ask for nothing: the loader passes over them too."""
    kind, levels = target.arch.linking().level_note
    try:
        bits = file.gnu_property(kind) if levels else 0
    except (IndexError, ValueError):
        return []
    return [level for bit, level in enumerate(levels) if bits >> bit & 1]


def debug_file_of(build_id: str) -> str:
    """Where distributions install it."""
    return f"{DEBUG_FOLDER}/.build-id/{build_id[:2]}/{build_id[2:]}.debug"


def read_symbols(table: memoryview, names: bytes, wide_indices: memoryview) -> list[ElfSymbol]:
    symbols = []
    for number, (name, info, other, section, value, size) in enumerate(struct.iter_unpack("<IBBHQQ", table)):
        if section == _EXTENDED_INDEX:
            section = struct.unpack_from("<I", wide_indices, 4 * number)[0]
        elif section >= 0xFF00:
            section = ABSOLUTE if section == 0xFFF1 else 0
        fields = string_at(names, name), info & 15, info > 15, other, section, value, size
        symbols.append(tuple.__new__(ElfSymbol, fields))  # Quicker than its constructor, for a million of them.
    return symbols
