"""An ELF object, linked on its own, so that it reads like a library."""

from collections.abc import Sequence
from functools import cached_property

from subfloor.formats import elf
from subfloor.formats.binary import parsing
from subfloor.formats.eh_frame import read_eh_frame
from subfloor.formats.elf import Elf, ElfSymbol, Section
from subfloor.formats.elf.places import marks_among, placed_symbols
from subfloor.formats.elf.soundness import check_object
from subfloor.formats.image import Image, Initialiser, Segment
from subfloor.model.bits import round_up
from subfloor.model.linking import Unwind
from subfloor.model.target import Target

# Room between sections, so that the end of one is never the start of another.
_GAP = 64


class ElfObject(Image):
    def __init__(self, file: Elf, target: Target) -> None:
        self.elf = file
        self.target = target
        self.debug_paths = (file.where,)
        self.producer = bytes(file.content(file.section(".comment"))).decode(errors="replace")
        self._linking = target.arch.linking()
        self.abi = self._linking.convention_of(file.flags)
        placed = [s for s in file.sections if s.flags & elf.SHF_ALLOC]
        placed.sort(key=lambda section: (not section.flags & elf.SHF_EXECUTE, section.kind == elf.SHT_NOBITS))
        self._bases: dict[int, int] = {}
        address = 0
        for section in placed:
            self._bases[section.number] = address
            # Zeroed data can be far larger than a relative address reaches, and is never read.
            size = min(section.size, 1 << 20) if section.kind == elf.SHT_NOBITS else section.size
            alignment = min(max(section.alignment, _GAP), 4096)
            address = round_up(address + size + _GAP, alignment)

        self._table = file.symbols_of_kind(elf.SHT_SYMTAB)
        check_object(file, self._table)
        externals_at = round_up(address, 4096)
        self._slots_at = externals_at + 16 * len(self._table)
        self._addresses = [
            externals_at + 16 * number if symbol.section == 0 and number else self._place(symbol)
            for number, symbol in enumerate(self._table)
        ]
        # The large code model counts from the GOT, so at 0 its offsets are plain addresses.
        self._addresses = [
            0 if s.name == "_GLOBAL_OFFSET_TABLE_" else at for s, at in zip(self._table, self._addresses, strict=True)
        ]
        pairs = list(zip(self._table, self._addresses, strict=True))
        self.externals = {
            address: symbol.name for symbol, address in pairs if symbol.section == 0 and symbol.name and address
        }
        self.variant_externals = {at for s, at in pairs if not s.section and s.other & self._linking.variant_mark}
        self.symbols = placed_symbols(self._table, self._addresses, self._bases, self._linking)
        self.pointers: dict[int, int] = {}
        self.slots: dict[int, str] = {}
        self.segments = [self._segment(s) for s in placed if s.size and s.kind != elf.SHT_NOBITS]

    def _place(self, symbol: ElfSymbol) -> int:
        return self._bases.get(symbol.section, 0) + symbol.value

    def _segment(self, section: Section) -> Segment:
        writable = bool(section.flags & elf.SHF_WRITE) and not section.name.startswith(".data.rel.ro")
        executable = bool(section.flags & elf.SHF_EXECUTE)
        return Segment(section.name, self._bases[section.number], self._relocated(section), executable, writable)

    def _relocated(self, section: Section) -> memoryview:
        tables = self.elf.relocation_tables.get(section.number)
        if not tables:
            return self.elf.content(section)
        data = bytearray(self.elf.content(section))
        base = self._bases.get(section.number, 0)
        kinds, distances = self._linking.elf, dict[int, int]()
        found = [row for table in tables for row in self.elf.relocations(table) if row.kind in kinds.rules]
        for offset, kind, number, addend in sorted(found, key=lambda row: kinds.rules[row.kind].completes):
            rule, value, place = kinds.rules[kind], self._addresses[number], base + offset
            if rule.through_slot:
                slot = self._slots_at + 8 * number
                self.pointers[slot], self.slots[slot] = value, self._table[number].name
                value = slot
            value = (distances.get(value, 0) if rule.completes else value) + (addend or 0)
            distances[place] = value - place
            if kind == kinds.absolute and section.number in self._bases:
                self.pointers[place] = value
            rule.patch(data, offset, value, place)
        return memoryview(data)

    @cached_property
    def unwind(self) -> Sequence[Unwind]:
        tables = [segment for segment in self.segments if segment.name == ".eh_frame"]
        with parsing(self.elf.where):
            return [entry for table in tables for entry in read_eh_frame(bytes(table.data), table.address)]

    @cached_property
    def data_in_code(self) -> Sequence[range]:
        return marks_among(self.symbols).data_in_code(self)

    @property
    def initialisers(self) -> Sequence[Initialiser]:
        tables = (s for s in self.segments if s.name.startswith((".preinit_array", ".init_array", ".ctors")))
        found = [entry for table in tables for entry in self.listed(table.name, table.address, len(table.data))]
        return found + [Initialiser(s.address, f"resolver of {s.name}") for s in self.symbols if s.is_resolver]

    @property
    def executable_stack(self) -> bool:
        note = self.elf.section(".note.GNU-stack")
        return bool(note.flags & elf.SHF_EXECUTE) if note else self._linking.unmarked_stack_is_executable

    @property
    def levels_needed(self) -> Sequence[str]:
        return elf.levels_needed(self.elf, self.target)

    def debug_section(self, name: str) -> bytes:
        # Type units come in sections of the same name, each in a group; the unit of the code is in none.
        section = next((s for s in self.elf.sections if s.plain_name == name and not s.flags & 0x200), None)
        return bytes(self._relocated(section)) if section else b""

    def is_discarded(self, address: int) -> bool:
        return False
