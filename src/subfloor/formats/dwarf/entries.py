"""The tree of debug entries in one compilation unit."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

from subfloor.formats.binary import Cursor, string_at

Sections = Callable[[str], bytes]
Value = int | str | bytes

AS_PATH = "surrogateescape"  # A path need not be UTF-8, and must still open its file.
NAME, STMT_LIST, LOW_PC, HIGH_PC, COMP_DIR, PRODUCER, RANGES = 0x03, 0x10, 0x11, 0x12, 0x1B, 0x25, 0x55
LOCATION = 0x02
_STR_OFFSETS_BASE, _ADDR_BASE, _RNGLISTS_BASE, _LOCLISTS_BASE = 0x72, 0x73, 0x74, 0x8C
DWO_NAMES, _GNU_DWO_ID, _GNU_RANGES_BASE, _GNU_ADDR_BASE = (0x76, 0x2130), 0x2131, 0x2132, 0x2133
_LISTS = {0x22: (".debug_loclists", _LOCLISTS_BASE), 0x23: (".debug_rnglists", _RNGLISTS_BASE)}

_ADDRESS, _STRING, _SDATA, _STRP, _REF_ADDR, _INDIRECT, _LINE_STRP, _IMPLICIT = (
    0x01, 0x08, 0x0D, 0x0E, 0x10, 0x16, 0x1F, 0x21,
)  # fmt: skip
_FIXED = {
    0x05: 2, 0x06: 4, 0x07: 8, 0x0B: 1, 0x0C: 1, 0x11: 1, 0x12: 2, 0x13: 4, 0x14: 8, 0x19: 0, 0x1C: 4, 0x1E: 16,
    0x20: 8, _IMPLICIT: 0, 0x24: 8, 0x25: 1, 0x26: 2, 0x27: 3, 0x28: 4, 0x29: 1, 0x2A: 2, 0x2B: 3, 0x2C: 4,
}  # fmt: skip
_OFFSET_SIZED = (_STRP, _REF_ADDR, 0x17, 0x1D, _LINE_STRP, 0x1F20, 0x1F21)
_LOCATION_OPERANDS = {1: (0, 1), 2: (0, 2), 3: (0, 2), 4: (0, 2), 5: (0, 0), 6: (1, 0), 7: (2, 0), 8: (1, 1)}
_BLOCKS = {0x03: 2, 0x04: 4, 0x09: 0, 0x0A: 1, 0x18: 0}
_LOCAL_REFERENCES = frozenset(range(0x11, 0x16))
_STRING_INDICES = frozenset({0x1A, 0x25, 0x26, 0x27, 0x28, 0x1F02})
_ADDRESS_INDICES = frozenset({0x1B, 0x29, 0x2A, 0x2B, 0x2C, 0x1F01})
_SUPPLEMENT_STRINGS, _SUPPLEMENT_REFERENCES, _TYPE_SIGNATURE = (0x1D, 0x1F21), (0x1C, 0x24, 0x1F20), 0x20
_IN_OTHER_FILE = frozenset({*_SUPPLEMENT_STRINGS, *_SUPPLEMENT_REFERENCES, _TYPE_SIGNATURE})


class _InSupplement(int):
    """The offset of an entry in the file that `dwz -m` moved it to."""


class Encoding:
    """Reads attribute values, whose sizes depend on the unit."""

    def __init__(self, sections: Sections, offset_size: int, address_size: int = 8) -> None:
        self.sections = sections
        self.offset_size = offset_size
        self.sizes = {**_FIXED, **dict.fromkeys(_OFFSET_SIZED, offset_size), _ADDRESS: address_size}

    def read(self, cursor: Cursor, form: int) -> Value:
        size = self.sizes.get(form)
        if size is not None:
            value = cursor.byte() if size == 1 else cursor.fixed(size) if size else 1
            if form in (_STRP, _LINE_STRP):
                return string_at(self.sections(".debug_str" if form == _STRP else ".debug_line_str"), value, AS_PATH)
            return value
        if form in _BLOCKS:
            return cursor.take(cursor.fixed(_BLOCKS[form]) if _BLOCKS[form] else cursor.uleb())
        if form == _STRING:
            return cursor.string(AS_PATH)
        if form == _INDIRECT:
            return self.read(cursor, cursor.uleb())
        return cursor.sleb() if form == _SDATA else cursor.uleb()


def read_length(cursor: Cursor) -> tuple[int, int]:
    """The end of the unit that starts here, and the size of its offsets."""
    length, offset_size = cursor.fixed(4), 4
    if length == 0xFFFFFFFF:
        length, offset_size = cursor.fixed(8), 8
    return cursor.at + length, offset_size


class _Abbreviation(NamedTuple):
    tag: int
    has_children: bool
    attributes: tuple[tuple[int, int, int], ...]  # Name, form, implicit value.
    skips: tuple[int, ...]  # Runs of fixed-size values as their size; any other value as its form, negated.
    has_code: bool
    location_form: int | None


class Entry(NamedTuple):
    unit: "CompileUnit"
    offset: int
    tag: int
    values: dict[int, Value]

    def number(self, attribute: int) -> int | None:
        value = self.values.get(attribute)
        return value if isinstance(value, int) else None

    def text(self, attribute: int) -> str:
        value = self.values.get(attribute)
        return value if isinstance(value, str) else ""

    def follow(self, *attributes: int) -> "Entry | None":
        """The entry that the first of these refers to."""
        unit = self.unit
        for attribute in attributes:
            if isinstance(offset := self.values.get(attribute), _InSupplement):
                other = unit.file.supplement
                return other.unit_holding(offset).entry(offset) if other and offset else None
            if isinstance(offset, int) and offset:
                return (unit if unit.start <= offset < unit.end else unit.file.unit_holding(offset)).entry(offset)
        return None


class Tree(NamedTuple):
    parents: dict[int, int]
    children: dict[int, list[int]]
    tags: dict[int, int]
    with_code: list[int]
    settled: set[int]  # Those with one location.
    moving: set[int]  # Those with a list of locations.


class DebugFile:
    """The units of one file. Those of split DWARF have a skeleton, in the file with the code."""

    def __init__(
        self, sections: Sections, supplement: "DebugFile | None" = None, skeleton: "CompileUnit | None" = None
    ) -> None:
        self.sections = sections
        self.supplement = supplement
        self.skeleton = skeleton

    @cached_property
    def units(self) -> "list[CompileUnit]":
        units, at = [], 0
        while at + 11 < len(self.sections(".debug_info")):
            units.append(CompileUnit(self, at))
            at = units[-1].end
        return units

    def unit_holding(self, offset: int) -> "CompileUnit":
        return self.units[bisect_right(self.units, offset, key=lambda unit: unit.start) - 1]


class CompileUnit:
    def __init__(self, file: DebugFile, start: int) -> None:
        self.file = file
        self.sections = sections = file.sections
        self.start = start
        self._data = sections(".debug_info")
        cursor = Cursor(self._data, start)
        self.end, offset_size = read_length(cursor)
        self.version = cursor.fixed(2)
        self._split_id: int | None = None
        if self.version >= 5:
            kind, self._address_size, self._abbreviations_at = cursor.byte(), cursor.byte(), cursor.fixed(offset_size)
            self._split_id = cursor.fixed(8) if kind in (4, 5) else None
            cursor.at += 8 + offset_size if kind in (2, 6) else 0
        else:
            self._abbreviations_at, self._address_size = cursor.fixed(offset_size), cursor.byte()
        self._first = cursor.at
        self._entries: dict[int, Entry] = {}

    @cached_property
    def _encoding(self) -> Encoding:
        _, offset_size = read_length(Cursor(self._data, self.start))
        return Encoding(self.sections, offset_size, self._address_size)

    @cached_property
    def _abbreviations(self) -> dict[int, _Abbreviation]:
        cursor, table = Cursor(self.sections(".debug_abbrev"), self._abbreviations_at), {}
        sizes = self._encoding.sizes
        while code := cursor.uleb():
            tag, has_children = cursor.uleb(), bool(cursor.byte())
            attributes, skips = [], [0]
            while (pair := (cursor.uleb(), cursor.uleb())) != (0, 0):
                name, form = pair
                attributes.append((name, form, cursor.sleb() if form == _IMPLICIT else 0))
                if form in sizes:
                    skips[-1] += sizes[form]
                else:
                    skips += [-form, 0]
            has_code = any(name in (LOW_PC, RANGES) for name, _, _ in attributes)
            located = next((form for name, form, _ in attributes if name == LOCATION), None)
            runs = tuple(filter(None, skips))
            table[code] = _Abbreviation(tag, has_children, tuple(attributes), runs, has_code, located)
        return table

    @cached_property
    def tree(self) -> Tree:
        """The shape of the whole unit, found without decoding any value."""
        parents, children, tags, with_code, settled, moving = tree = Tree({}, {-1: []}, {}, [], set(), set())
        cursor, abbreviations, read = Cursor(self._data, self._first), self._abbreviations, self._encoding.read
        parent, siblings, uleb = -1, children[-1], cursor.uleb
        while (offset := cursor.at) < self.end:
            if not (code := uleb()):
                if parent < 0:
                    break
                parent = parents[parent]
                siblings = children[parent]
                continue
            tags[offset], has_children, _, skips, has_code, location_form = abbreviations[code]
            for skip in skips:
                if skip > 0:
                    cursor.at += skip
                else:
                    read(cursor, -skip)
            parents[offset] = parent
            siblings.append(offset)
            if has_code:
                with_code.append(offset)
            if location_form is not None:
                (settled if location_form in _BLOCKS else moving).add(offset)
            if has_children:
                parent = offset
                siblings = children[offset] = []
        return tree

    def _raw(self, offset: int) -> tuple[int, list[tuple[int, int, Value]]]:
        cursor = Cursor(self._data, offset)
        abbreviation = self._abbreviations[cursor.uleb()]
        return abbreviation.tag, [
            (name, form, implicit if form == _IMPLICIT else self._encoding.read(cursor, form))
            for name, form, implicit in abbreviation.attributes
        ]

    @cached_property
    def _bases(self) -> dict[int, int]:
        if skeleton := self.file.skeleton:
            # Its tables start right after their headers, which DWARF 4 does not have.
            size = self._encoding.offset_size
            lists = 12 if size == 4 else 20
            strings = 2 * size if self.version >= 5 else 0
            return skeleton._bases | {_STR_OFFSETS_BASE: strings, _RNGLISTS_BASE: lists, _LOCLISTS_BASE: lists}
        bases = {name: value for name, _, value in self._raw(self._first)[1] if isinstance(value, int)}
        return {_ADDR_BASE: bases[_GNU_ADDR_BASE], **bases} if _GNU_ADDR_BASE in bases else bases

    @property
    def split_id(self) -> int | None:
        """What a skeleton and its split unit have in common."""
        return self._split_id if self.version >= 5 else self.root.number(_GNU_DWO_ID)

    def _indexed(self, section: str, base: int, index: int, size: int) -> int:
        return Cursor(self.sections(section), self._bases[base] + index * size).fixed(size)

    def address(self, index: int) -> int:
        return self._indexed(".debug_addr", _ADDR_BASE, index, self._address_size)

    @property
    def root(self) -> Entry:
        return self.entry(self._first)

    def entry(self, offset: int) -> Entry:
        """References become offsets in the section, indices are looked up, and `HIGH_PC` becomes an address."""
        if offset in self._entries:
            return self._entries[offset]
        tag, raw = self._raw(offset)
        values: dict[int, Value] = {}
        size = self._encoding.offset_size
        for name, form, value in raw:
            if form in _IN_OTHER_FILE:
                values[name] = self._in_other_file(form, int(value))
                continue
            if isinstance(value, int):
                if form in _LOCAL_REFERENCES:
                    value += self.start
                elif form in _ADDRESS_INDICES:
                    value = self.address(value)
                elif form in _LISTS:
                    value = self._bases[_LISTS[form][1]] + self._indexed(*_LISTS[form], value, size)
                elif name == HIGH_PC and form != _ADDRESS and isinstance(low := values.get(LOW_PC), int):
                    value += low
                elif form in _STRING_INDICES:
                    at = self._indexed(".debug_str_offsets", _STR_OFFSETS_BASE, value, size)
                    value = string_at(self.sections(".debug_str"), at, AS_PATH)
            values[name] = value
        self._entries[offset] = Entry(self, offset, tag, values)
        return self._entries[offset]

    def _in_other_file(self, form: int, offset: int) -> Value:
        if form == _TYPE_SIGNATURE or not (supplement := self.file.supplement):
            return b""  # It is there, though it cannot be read.
        if form in _SUPPLEMENT_STRINGS:
            return string_at(supplement.sections(".debug_str"), offset, AS_PATH)
        return _InSupplement(offset)

    def children(self, entry: Entry) -> Iterator[Entry]:
        return map(self.entry, self.tree.children.get(entry.offset, ()))

    def ranges(self, entry: Entry) -> list[range]:
        low, high, listed = entry.number(LOW_PC), entry.number(HIGH_PC), entry.number(RANGES)
        if listed is None:
            return [] if low is None or high is None else [range(low, high)]
        base = (self.file.skeleton or self).root.number(LOW_PC) or 0
        if self.version >= 5:
            return list(self._range_list(listed, base))
        shift = self._bases.get(_GNU_RANGES_BASE, 0) if self.file.skeleton else 0
        return list(self._old_range_list(listed + shift, base))

    def locations(self, entry: Entry) -> Iterator[bytes]:
        """The expressions in the list of a variable that moves about."""
        at, size = entry.number(LOCATION), self._address_size
        if at is None:
            return
        cursor = Cursor(self.sections(".debug_loclists" if self.version >= 5 else ".debug_loc"), at)
        is_split = self.file.skeleton is not None
        while self.version < 5 and not is_split and (pair := (cursor.fixed(size), cursor.fixed(size))) != (0, 0):
            if pair[0] != (1 << 8 * size) - 1:
                yield cursor.take(cursor.fixed(2))
        while self.version < 5 and is_split and (kind := cursor.byte()):
            cursor.uleb()
            if kind != 1:  # After the index of its start, that of its end or else its length.
                cursor.uleb() if kind == 2 else cursor.take(4)
                yield cursor.take(cursor.fixed(2))
        while self.version >= 5 and (kind := cursor.byte()):
            addresses, numbers = _LOCATION_OPERANDS[kind]
            cursor.take(addresses * size)
            for _ in range(numbers):
                cursor.uleb()
            if kind not in (1, 6):
                yield cursor.take(cursor.uleb())

    def _old_range_list(self, at: int, base: int) -> Iterator[range]:
        cursor, size = Cursor(self.sections(".debug_ranges"), at), self._address_size
        while (pair := (cursor.fixed(size), cursor.fixed(size))) != (0, 0):
            if pair[0] == (1 << 8 * size) - 1:
                base = pair[1]
            else:
                yield range(base + pair[0], base + pair[1])

    def _range_list(self, at: int, base: int) -> Iterator[range]:
        cursor, size = Cursor(self.sections(".debug_rnglists"), at), self._address_size
        while kind := cursor.byte():
            if kind == 4:
                yield range(base + cursor.uleb(), base + cursor.uleb())
                continue
            start = self.address(cursor.uleb()) if kind < 4 else cursor.fixed(size)
            if kind in (1, 5):
                base = start
            elif kind in (3, 7):
                yield range(start, start + cursor.uleb())
            else:
                yield range(start, self.address(cursor.uleb()) if kind == 2 else cursor.fixed(size))
