"""Everything that DWARF says about one function."""

import posixpath
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from math import prod
from typing import Literal, NamedTuple

from subfloor.formats.binary import Cursor, parsing, unpack_zdebug
from subfloor.formats.dwarf import entries
from subfloor.formats.dwarf.companions import Companions
from subfloor.formats.dwarf.entries import LOCATION, CompileUnit, DebugFile, Entry, Sections, read_length
from subfloor.formats.dwarf.lines import Lines, LineTable, Row, read_line_table
from subfloor.model.debug import Debug, Frames, Location, StackVariable
from subfloor.model.errors import DamagedError

_ARRAY, _CLASS, _PARAMETER, _BLOCK, _STRUCTURE, _UNION, _INLINED = 0x01, 0x02, 0x05, 0x0B, 0x13, 0x17, 0x1D
_BASE_TYPE, _SUBPROGRAM, _VARIABLE, _VOLATILE, _NAMESPACE = 0x24, 0x2E, 0x34, 0x35, 0x39
_MEMBER_POINTER, _PARTIAL_UNIT, _IMPORTED_UNIT = 0x1F, 0x3C, 0x3D
_POINTERS = (0x0F, 0x10, _MEMBER_POINTER, 0x42)
_AGGREGATES = (_ARRAY, _CLASS, _STRUCTURE, _UNION)
_BYTE_SIZE, _UPPER_BOUND, _ORIGIN, _COUNT, _FRAME_BASE = 0x0B, 0x2F, 0x31, 0x37, 0x40
_SPECIFICATION, _TYPE, _CALL_COLUMN, _CALL_FILE, _CALL_LINE, _NORETURN = 0x47, 0x49, 0x57, 0x58, 0x59, 0x87
_MEMBERS, _ENCODING, _COMPLEX = (0x0D, 0x1C), 0x3E, 3
_DECL_FILE, _DECL_LINE = 0x3A, 0x3B
_LINKAGE_NAMES = (0x6E, 0x2007)
_CALL_SITES, _CALL_ORIGIN, _VECTOR = (0x48, 0x4109), 0x7F, 0x2107
_OP_REG, _OP_BREG, _OP_FBREG, _OP_CFA = 0x50, 0x70, 0x91, 0x9C
_RESTRICT, _BOOLEAN, _FLOAT, _SIGNED = 0x37, 2, 4, (5, 6)
_CONVENTION, _NORMAL = 0x36, 1
_CONVENTIONS = {
    0xC1: "windows", 0xC2: "sysv", 0xC8: "swiftcall", 0xC9: "preserve_most", 0xCA: "preserve_all", 0xCB: "regcall",
    0xCD: "preserve_none", 0xCF: "swiftasynccall",
}  # fmt: skip
_MAX_HOPS = 32


class _Span(NamedTuple):
    """Of code."""

    start: int
    stop: int
    unit: int  # Its offset.


class _Inline(NamedTuple):
    entry: Entry
    name: str
    callers: Frames


class _Inside(NamedTuple):
    """A function's entries, at any depth."""

    inlines: list[_Inline]  # Outer before inner.
    others: list[int]  # As offsets, since few of them need decoding.


class Dwarf:
    """`beside` are the paths of the files that it came from, near which the rest of it may lie."""

    def __init__(self, sections: Sections, is_discarded: Callable[[int], bool], beside: Sequence[str] = ()) -> None:
        self._sections = cache(lambda name: sections(name) or unpack_zdebug(sections(f".z{name[1:]}"), name))
        self._is_discarded = is_discarded
        self._companions = Companions(self._sections, beside)
        self._file = DebugFile(self._sections, self._companions.supplement)
        self._unit_at = cache(lambda offset: self._companions.completed(self._file.unit_holding(offset)))
        self._tables: dict[CompileUnit, Lines] = {}
        self._names: dict[tuple[CompileUnit, int], str] = {}
        self._is_typed = cache(self._has_types)
        self._subprograms: dict[CompileUnit, dict[int, Entry]] = {}

    def other_files(self) -> list[str]:
        return self._companions.files(self._file)

    @cached_property
    def _spans(self) -> list[_Span]:
        """In address order."""
        cursor, spans = Cursor(self._sections(".debug_aranges")), []
        while cursor.at + 16 <= len(cursor.data):
            start = cursor.at
            end, offset_size = read_length(cursor)
            cursor.at += 2
            unit = cursor.fixed(offset_size)
            cursor.at += 2 + -(cursor.at + 2 - start) % 16
            while cursor.at + 16 <= end:
                address, size = cursor.fixed(8), cursor.fixed(8)
                spans.append(_Span(address, address + size, unit))
            cursor.at = end
        listed = {span.unit for span in spans}
        for other in self._file.units:
            if other.start not in listed:
                spans += [_Span(part.start, part.stop, other.start) for part in other.ranges(other.root)]
        return sorted(span for span in spans if span[0] < span[1] and not self._is_discarded(span[0]))

    def _has_types(self, unit: CompileUnit) -> bool:
        """With line tables only, no entry has a type, and silence about variables means nothing."""
        tags = unit.tree.tags.values()
        return (_BASE_TYPE in tags or _IMPORTED_UNIT in tags) and not self._companions.is_supplement_missing

    def _lineage(self, entry: Entry) -> list[Entry]:
        """An entry and the declarations that it takes its attributes from."""
        lineage = [entry]
        while len(lineage) < _MAX_HOPS and (origin := lineage[-1].follow(_ORIGIN, _SPECIFICATION)):
            lineage.append(origin)
        return lineage

    def _inlined_name(self, entry: Entry) -> str:
        """One function is inlined in many places."""
        if entries.NAME in entry.values or not (origin := entry.follow(_ORIGIN)):
            return self._name(entry)
        if (key := (origin.unit, origin.offset)) not in self._names:
            self._names[key] = self._name(origin)
        return self._names[key]

    def _name(self, entry: Entry) -> str:
        lineage = self._lineage(entry)
        linkage = next(filter(None, (e.text(attribute) for e in lineage for attribute in _LINKAGE_NAMES)), "")
        if linkage:
            return linkage
        declared = lineage[-1]
        names = [next(filter(None, (e.text(entries.NAME) for e in lineage)), "")]
        tree, offset = declared.unit.tree, declared.offset
        while tree.tags.get(offset := tree.parents.get(offset, -1)) in (_NAMESPACE, _CLASS, _STRUCTURE, _UNION):
            names.append(declared.unit.entry(offset).text(entries.NAME))
        return "::".join(filter(None, reversed(names))) or "(unnamed)"

    def _line_table(self, unit: CompileUnit) -> Lines:
        unit = unit.file.skeleton or unit
        if unit not in self._tables:
            at = unit.root.number(entries.STMT_LIST)
            folder = unit.root.text(entries.COMP_DIR)
            if unit.root.text(entries.PRODUCER).startswith("NASM"):
                # NASM gives the source's folder here, but its paths start from the one that it ran in.
                below = posixpath.dirname(posixpath.normpath(unit.root.text(entries.NAME)))
                folder = folder.rstrip("/").removesuffix(f"/{below}")
            table = LineTable([], [], 0, 0) if at is None else read_line_table(unit.sections, at, folder)
            kept = [rows for rows in table.sequences if not self._is_discarded(rows[0].address)]
            self._tables[unit] = Lines(table.files, kept)
        return self._tables[unit]

    def _subprogram(self, unit: CompileUnit, address: int) -> Entry | None:
        if unit not in self._subprograms:
            found = (unit.entry(at) for at in unit.tree.with_code if unit.tree.tags[at] == _SUBPROGRAM)
            self._subprograms[unit] = {part.start: entry for entry in found for part in unit.ranges(entry)}
        return self._subprograms[unit].get(address)

    def _unit_holding(self, address: int) -> CompileUnit | None:
        position = bisect_right(self._spans, address, key=lambda span: span.start)
        return (
            self._unit_at(self._spans[position - 1].unit)
            if position and address < self._spans[position - 1].stop
            else None
        )

    def files(self, parts: Sequence[range]) -> set[str]:
        """Those that the line table names for some code. It is much quicker than `describe`."""
        if (unit := self._unit_holding(parts[0].start)) is None:
            return set()
        table = self._line_table(unit)
        return {table.files[row.file] for part in parts for row in table.rows_in(part) if row.line}

    def describe(self, parts: Sequence[range]) -> Debug:
        if (unit := self._unit_holding(parts[0].start)) is None:
            return Debug()
        table = self._line_table(unit)
        rows = {max(row.address, part.start): row for part in parts for row in table.rows_in(part)}
        if min(rows, default=parts[0].stop) > parts[0].start and unit.root.text(entries.PRODUCER).startswith("NASM"):
            rows[parts[0].start] = Row(parts[0].start, 1, 1, 0)  # It writes no row for code on its first line.
        subprogram = self._subprogram(unit, parts[0].start)
        inlines, others = self._inside(subprogram, table) if subprogram else _Inside([], [])
        spans = [(part, name, callers) for entry, name, callers in inlines for part in unit.ranges(entry)]

        starts = sorted({*rows, *(edge for part, _, _ in spans for edge in (part.start, part.stop))})
        contexts: list[tuple[str, Frames]] = [("", ())] * len(starts)
        for part, name, callers in spans:  # Outer before inner, so the innermost is what stays.
            first, last = bisect_left(starts, part.start), bisect_left(starts, part.stop)
            contexts[first:last] = [(name, callers)] * (last - first)
        stacks, row = [], None
        for start, (name, callers) in zip(starts, contexts, strict=True):
            row = rows.get(start, row)
            stacks.append((Location(table.files[row.file], row.line, row.column, name), *callers) if row else callers)

        debug = Debug(tuple(starts), tuple(stacks), producer=unit.root.text(entries.PRODUCER))
        if subprogram is None:
            return debug
        typed, tree = self._is_typed(unit), unit.tree
        frame_base = subprogram.values.get(_FRAME_BASE)
        named = [offset for offset in others if tree.tags[offset] in (_VARIABLE, _PARAMETER)]
        settled = (unit.entry(offset) for offset in named if offset in tree.settled)
        variables = (self._stack_variable(entry, entry.values[LOCATION], frame_base) for entry in settled)
        callees = (unit.entry(at).follow(_CALL_ORIGIN, _ORIGIN) for at in others if tree.tags[at] in _CALL_SITES)
        signature = [subprogram, *(child for child in unit.children(subprogram) if child.tag == _PARAMETER)]
        stated = next(filter(None, (entry.number(_CONVENTION) for entry in self._lineage(subprogram))), _NORMAL)
        return debug._replace(
            convention=_CONVENTIONS.get(stated, ""),
            declared=self._declared(subprogram),
            inlined=None if self._companions.is_supplement_missing else frozenset(each.name for each in inlines),
            variables=tuple(filter(None, variables)) if typed else None,
            visitors=cache(lambda: self._visitors(unit, named, frame_base)),
            signature=self._widest(signature) if typed else None,
            never_return=frozenset(self._name(e) for e in callees if e and _NORETURN in self._lineage(e)[-1].values),
        )

    def _declared(self, subprogram: Entry) -> Location | None:
        lineage = [
            e for e in self._lineage(subprogram) if e.unit is subprogram.unit or e.unit.root.tag == _PARTIAL_UNIT
        ]
        line = next((n for e in lineage if (n := e.number(_DECL_LINE)) is not None), 0)
        filed = next((e for e in lineage if _DECL_FILE in e.values), subprogram)
        files, number = self._line_table(filed.unit).files, filed.number(_DECL_FILE) or 0
        return Location(files[number], line) if line and number < len(files) else None

    def _inside(self, root: Entry, table: Lines) -> _Inside:
        unit, found = root.unit, _Inside([], [])
        pending: list[tuple[int, str, Frames]] = [(root.offset, "", ())]
        calls: dict[Frames, int] = {}
        children, tags = unit.tree.children, unit.tree.tags
        while pending:
            parent, name, callers = pending.pop()
            for offset in children.get(parent, ()):
                if tags[offset] == _INLINED:
                    entry = unit.entry(offset)
                    file = table.files[entry.number(_CALL_FILE) or 0]
                    site = Location(file, entry.number(_CALL_LINE) or 0, entry.number(_CALL_COLUMN) or 0, name)
                    frames = site, *callers
                    earlier = calls.get(frames, 0)
                    calls[frames] = earlier + 1
                    frames = (site._replace(call=earlier), *callers) if earlier else frames
                    found.inlines.append(inline := _Inline(entry, self._inlined_name(entry), frames))
                    pending.append((offset, inline.name, frames))
                elif tags[offset] == _BLOCK:
                    pending.append((offset, name, callers))
                else:
                    found.others.append(offset)
        return found

    def _types(self, entry: Entry) -> list[Entry]:
        """The type of an entry through its typedefs and qualifiers, which come first."""
        found = next(filter(None, (e.follow(_TYPE) for e in self._lineage(entry))), None)
        types: list[Entry] = []
        while found and len(types) < _MAX_HOPS:
            types.append(found)
            if found.tag in _POINTERS or found.tag in _AGGREGATES:
                break
            found = found.follow(_TYPE)
        return types

    def _widest(self, entries: list[Entry]) -> Literal["numbers", "structures", "vectors"]:
        is_structure, seen = False, set[tuple[CompileUnit, int]]()
        for entry in entries:
            for kind in self._types(entry)[-1:]:
                if _VECTOR in kind.values:
                    return "vectors"
                is_structure |= kind.tag in _AGGREGATES or (
                    kind.tag == _BASE_TYPE and kind.number(_ENCODING) == _COMPLEX
                )
                # Two registers hold each of these as well.
                is_wide = kind.tag == _BASE_TYPE and kind.number(_ENCODING) != _FLOAT and kind.number(_BYTE_SIZE) == 16
                is_structure |= is_wide or kind.tag == _MEMBER_POINTER
                if kind.tag in _AGGREGATES and (kind.unit, kind.offset) not in seen:
                    seen.add((kind.unit, kind.offset))
                    entries += (
                        [kind] if kind.tag == _ARRAY else [e for e in kind.unit.children(kind) if e.tag in _MEMBERS]
                    )
        return "structures" if is_structure else "numbers"

    def _c_type(self, entry: Entry) -> str | None:
        kinds = self._types(entry)
        if not kinds:
            return None if any(_TYPE in each.values for each in self._lineage(entry)) else "void"
        if kinds[-1].tag == _MEMBER_POINTER:  # One to a method takes two registers.
            return None
        if kinds[-1].tag in _POINTERS:
            return "void *" + "restrict " * any(kind.tag == _RESTRICT for kind in kinds)
        encoding, size = kinds[-1].number(_ENCODING), kinds[-1].number(_BYTE_SIZE) or 0
        if kinds[-1].tag != _BASE_TYPE or size > 8:
            return None
        integer = f"{'u' * (encoding not in _SIGNED)}int{8 * size}_t"
        return {_BOOLEAN: "bool", _FLOAT: "float" if size == 4 else "double", _COMPLEX: None}.get(
            encoding or 0, integer
        )

    def c_types(self, address: int) -> list[tuple[str, str | None]] | None:
        """The name and type of a function's result, then of each parameter. A structure's type is None."""
        position = bisect_right(self._spans, address, key=lambda span: span.start)
        unit = self._unit_at(self._spans[position - 1].unit) if position else None
        subprogram = self._subprogram(unit, address) if unit and self._is_typed(unit) else None
        if not (unit and subprogram):
            return None
        # Clang marks a function whose arguments it has changed, or that has a convention of its own.
        if any(entry.number(_CONVENTION) not in (None, _NORMAL) for entry in self._lineage(subprogram)):
            return None
        parameters = [child for child in unit.children(subprogram) if child.tag == _PARAMETER]
        return [(self._name(entry), self._c_type(entry)) for entry in (subprogram, *parameters)]

    def _size(self, entry: Entry) -> int:
        for kind in self._types(entry):
            if size := kind.number(_BYTE_SIZE):
                return size
            if kind.tag in _POINTERS:
                return 8
            if kind.tag == _ARRAY:
                bounds = list(kind.unit.children(kind))
                lengths = [
                    b.number(_COUNT) or (b.number(_UPPER_BOUND) or 0) + (_UPPER_BOUND in b.values) for b in bounds
                ]
                return prod(lengths) * self._size(kind)
        return 0

    def _visitors(self, unit: CompileUnit, named: Sequence[int], frame_base: object) -> list[StackVariable]:
        try:
            with parsing("debug information"):
                moving = (unit.entry(offset) for offset in named if offset in unit.tree.moving)
                places = ((entry, place) for entry in moving for place in set(unit.locations(entry)))
                return list(filter(None, (self._stack_variable(entry, place, frame_base) for entry, place in places)))
        except DamagedError:
            return []

    def _stack_variable(self, entry: Entry, location: object, frame_base: object) -> StackVariable | None:
        if not isinstance(location, bytes) or not location:
            return None
        register: int | None
        if _OP_BREG <= location[0] < _OP_BREG + 32:
            register = location[0] - _OP_BREG
        elif location[0] != _OP_FBREG or not isinstance(frame_base, bytes) or len(frame_base) != 1:
            return None
        else:
            register = None if frame_base[0] == _OP_CFA else frame_base[0] - _OP_REG
        cursor = Cursor(location, 1)
        offset = cursor.sleb()
        if cursor.at != len(location):
            return None
        types = self._types(entry)
        size = self._size(entry)
        # A small structure lives in a register like any number.
        in_memory = any(
            kind.tag == _VOLATILE
            or (kind.tag in _AGGREGATES and _VECTOR not in kind.values and (kind.tag == _ARRAY or size > 8))
            for kind in types
        )
        return StackVariable(self._name(entry), register, offset, size, in_memory)
