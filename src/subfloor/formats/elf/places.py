"""The places that a symbol table names. A large library has a million symbols, so each is looked at once."""

import re
import struct
from bisect import bisect_right
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

from subfloor.formats import elf
from subfloor.formats.image import MAX_EXTENT, Image, Symbol, merged
from subfloor.model.linking import Linking

_MAPPING = re.compile(r"\$[dx]($|\.|rv\d)")
_NO_PLACE = frozenset({elf.STT_SECTION, elf.STT_FILE, elf.STT_TLS})
_RESERVED, _EXTENDED_INDEX = 0xFF00, 0xFFFF


class Marks(NamedTuple):
    """Some assemblers put `$d` where data starts, and `$x` where code goes on. Half of the symbols may be these."""

    data: list[int]
    code: list[int]

    def note(self, name: str, address: int) -> bool:
        """Whether it is one."""
        if found := _MAPPING.match(name):
            (self.data if name[1] == "d" else self.code).append(address)
        return bool(found)

    def data_in_code(self, image: Image) -> list[range]:
        found, data, code = [], sorted(self.data), list[int]()
        for segment in (segment for segment in image.segments if segment.executable):
            for start in data[bisect_right(data, segment.address - 1) : bisect_right(data, segment.end - 1)]:
                code = code or sorted([*self.code, MAX_EXTENT << 16])
                found.append(range(start, min(code[bisect_right(code, start - 1)], segment.end)))
        return merged(found)


def marks_among(symbols: Iterable[Symbol]) -> Marks:
    marks = Marks([], [])
    for symbol in symbols:
        marks.note(symbol.name, symbol.address)
    return marks


def _symbol(name: str, address: int, size: int, kind: int, is_global: bool, is_variant: bool) -> Symbol:
    is_resolver, size = kind == elf.STT_IFUNC, size if size < MAX_EXTENT else MAX_EXTENT
    is_function, is_data = is_resolver or kind == elf.STT_FUNC, kind == elf.STT_OBJECT
    return tuple.__new__(Symbol, (name, address, size, is_function, is_global, is_data, is_resolver, is_variant))


def placed_symbols(
    table: Sequence[elf.ElfSymbol], addresses: Sequence[int], sections: Container[int], linking: Linking
) -> list[Symbol]:
    """Of an object, whose sections were given addresses."""
    return [
        _symbol(s.name, address, s.size, s.kind, s.is_global, bool(s.other & linking.variant_mark))
        for s, address in zip(table, addresses, strict=True)
        if s.section > 0 and s.section in sections and s.name and s.kind not in _NO_PLACE
        if not (linking.keeps_local_labels and s.name.startswith(".L"))
    ]


def read_places(table: elf.SymbolTable, linking: Linking, marks: Marks) -> list[Symbol]:
    """Of a linked file. The marks among them go to `marks`."""
    found, marks_by_name = [], dict[int, list[int]]()
    names, variant, hides_labels = table.names, linking.variant_mark, linking.keeps_local_labels
    for at, info, other, section, address, size in struct.iter_unpack("<IBBHQQ", table.rows):
        if not (0 < section < _RESERVED or section == _EXTENDED_INDEX) or info & 15 in _NO_PLACE:
            continue
        if at in marks_by_name:
            marks_by_name[at].append(address)
            continue
        name = names[at : names.index(0, at)].decode("utf-8", "replace")
        if name[:1] == "$" and marks.note(name, address):
            marks_by_name[at] = marks.data if name[1] == "d" else marks.code
        elif name and not (hides_labels and name.startswith(".L")):
            found.append(_symbol(name, address, size, info & 15, info > 15, other & variant != 0))
    return found
