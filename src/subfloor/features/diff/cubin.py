"""What a cubin holds for a kernel, beside its code: constant banks, linked data and launch bounds."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property

from subfloor.analysis.body import Body
from subfloor.arch.nvidia.sass_syntax import SYNTAX, BankRead, bank_read, scheduling_bits, unprinted_immediate
from subfloor.features.diff.lines import Line, Link, Reference, digest, line_with
from subfloor.features.diff.places import preview, without_path_hash
from subfloor.features.diff.reader import Reader
from subfloor.formats import elf
from subfloor.formats.binary import parsing
from subfloor.formats.elf import ElfSymbol, Section
from subfloor.formats.gpu.cubin import _attributes
from subfloor.loading.nvidia import CubinUnit
from subfloor.model.instruction import SECTION_SHIFT, Flow
from subfloor.model.names import short_name
from subfloor.model.program import Function
from subfloor.model.syntax import without_last_number

_LAUNCH = {0x05: "launch bounds", 0x10: "launch bounds", 0x17: "parameters", 0x3D: "cluster size", 0x3E: "cluster size"}


class CubinReader(Reader):
    def __init__(self, unit: CubinUnit) -> None:
        super().__init__(unit, SYNTAX)
        self._elf = unit.cubin.elf
        self._symbols = self._elf.symbols_of_kind(elf.SHT_SYMTAB)
        self._banks: dict[int, str] = {}

    def _section(self, function: Function) -> Section:
        return self._elf.sections[function.entry >> SECTION_SHIFT]

    def _own(self, prefix: str, function: Function) -> Section | None:
        return self._elf.section(prefix + self._section(function).name.removeprefix(".text"))

    @cached_property
    def _objects(self) -> dict[int, list[ElfSymbol]]:
        found: dict[int, list[ElfSymbol]] = {}
        for symbol in self._symbols:
            if symbol.size and symbol.kind != elf.STT_FUNC:
                found.setdefault(symbol.section, []).append(symbol)
        return found

    def _symbol(self, symbol: ElfSymbol) -> tuple[str, str]:
        """A name, and the data behind it. Strings are numbered as they come, so their names say nothing."""
        if symbol.section <= 0 or symbol.kind == elf.STT_FUNC:
            return without_path_hash(symbol.name), ""
        section = self._elf.sections[symbol.section]
        data = bytes(self._elf.content(section)[symbol.value : symbol.value + symbol.size if symbol.size else None])
        places = self._filled(section)
        pointed = [
            (at - symbol.value, without_path_hash(s.name), n)
            for at, (s, n) in places.items()
            if 0 <= at - symbol.value < len(data)
        ]
        return preview(data, False) if symbol.name.startswith("$str") else without_path_hash(symbol.name), digest(
            data, pointed
        )

    def _filled(self, section: Section) -> dict[int, tuple[ElfSymbol, tuple[int, int]]]:
        with parsing(self.unit.origin):
            tables = self._elf.relocation_tables.get(section.number, ())
            rows = sorted(row._replace(addend=row.addend or 0) for t in tables for row in self._elf.relocations(t))
            return {row.offset: (self._symbols[row.symbol], (row.kind, row.addend or 0)) for row in rows}

    def _whole(self, section: Section | None) -> str:
        if section is None:
            return ""
        if section.number not in self._banks:
            filled = [(at, self._symbol(symbol), how) for at, (symbol, how) in self._filled(section).items()]
            names = sorted(
                (s.value, without_path_hash(s.name)) for s in self._objects.get(section.number, ()) if s.name[:1] != "$"
            )
            self._banks[section.number] = digest(bytes(self._elf.content(section)), filled, names)
        return self._banks[section.number]

    @cached_property
    def _shared_banks(self) -> list[Section]:
        return [section for section in self._elf.sections if re.fullmatch(r"\.nv\.constant\d+", section.name)]

    def fingerprint(self, function: Function) -> str:
        own = [self._own(f".nv.constant{bank}", function) for bank in range(1, 18)]
        sections = [self._section(function), *self._shared_banks, *own]
        return digest(self.unit.target, list(map(self._whole, sections)), self._launch(function))

    def _launch(self, function: Function) -> dict[str, object]:
        found: dict[str, list[object]] = {}
        with parsing(self.unit.origin):
            for attribute, values in _attributes(self._elf.content(self._own(".nv.info", function))):
                if attribute in _LAUNCH:
                    found.setdefault(_LAUNCH[attribute], []).append((attribute, values))
        return {name: digest(rows) for name, rows in found.items()}

    def traits(self, function: Function) -> dict[str, object]:
        section = self._section(function)
        schedule = scheduling_bits(bytes(self._elf.content(section)))
        linked = [(self._symbol(symbol), how[0]) for symbol, how in self._filled(section).values()]
        return self._launch(function) | {"scheduling bits": digest(schedule), "linked data": digest(linked)}

    def _constant(self, section: Section, offset: int, size: int) -> Reference:
        data = bytes(self._elf.content(section)[offset : offset + size])
        filled = self._filled(section)
        if places := [at for at in filled if offset - 8 < at < offset + size]:
            held = [(offset - at, *self._symbol(filled[at][0]), filled[at][1]) for at in places]
            return Reference(f"&{short_name(held[0][1])}" + ".high" * (held[0][0] == 4), digest(data, held))
        symbol = next((s for s in self._objects.get(section.number, ()) if 0 <= offset - s.value < s.size), None)
        # The host may overwrite a __constant__ variable, so which one is read matters as much as what it holds.
        name = (
            f"{without_path_hash(symbol.name)}+{offset - symbol.value:#x}"
            if symbol and section in self._shared_banks
            else ""
        )
        name = name or (f"{offset:#x}" if section in self._shared_banks else "")
        return Reference(name + preview(data, True), digest(name, data))

    def lines(self, body: Body) -> Iterable[Line]:
        code, texts = body.code, self.texts(body)
        lines = {index: self._line(body, index, text) for index, text in texts.items()}
        lines.update(self._by_constant_index(body, texts))
        for index, text, address, _ in self.syntax.addresses(code, texts):
            name = self.unit.describe(address or 0) if code[index].flow is Flow.CALL else None
            lines[index] = Line(
                index, text, labels=code[index].targets or (address or 0,), shown=short_name(name or "")
            )
        return lines.values()

    def _line(self, body: Body, index: int, text: str) -> Line:
        if callee := body.code[index].callee:
            return Line(index, without_path_hash(text), links=(Link("external", 0, without_path_hash(callee)),))
        if "NAN" in text:
            at = body.code[index].address % (1 << SECTION_SHIFT)
            bits = unprinted_immediate(text, bytes(self._elf.content(self._section(body.function))[at : at + 16]))
            return Line(index, text, bits, shown=bits)
        read = bank_read(body.code[index])
        section = read and self._bank(body.function, read)
        if not read or not section:
            return Line(index, text)
        if read.offset is None:
            return Line(index, text, self._whole(section), shown=f"bank #{self._whole(section)[:4]}")
        return line_with(index, read.text, self._constant(section, read.offset, read.size))

    def _by_constant_index(self, body: Body, texts: Mapping[int, str]) -> Iterator[tuple[int, Line]]:
        """A callee's address is loaded through a register that holds a constant, which moves when the bank changes."""
        reads = {at: read for at in texts if (read := bank_read(body.code[at])) and read.indexed_by}
        for at, read in reads.items():
            section, values = self._bank(body.function, read), body.control.values
            if not (section and read.indexed_by and values.operands[at]):
                continue
            register, added = read.indexed_by
            node = values.operand(at, register)
            if node.value.terms:
                continue
            held = self._constant(section, node.value.constant + added, read.size)
            yield at, Line(at, texts[at], held.content, shown=held.shown)
            users = {n for n, row in enumerate(values.operands) if node in row}
            phis = (phi for block in values.graph.reachable for phi in values.phis_at(block))
            is_index_alone = users <= reads.keys() and not any(
                node is given for phi in phis if phi.value is phi.itself for _, given in values.incoming(phi)
            )
            if (
                node.at is not None
                and not body.code[node.at].reads
                and is_index_alone
                and (holed := without_last_number(texts[node.at]))
            ):
                yield node.at, Line(node.at, holed, shown="offset in the bank")

    def _bank(self, function: Function, read: BankRead) -> Section | None:
        name = f".nv.constant{read.bank}"
        return self._own(name, function) or self._elf.section(name)
