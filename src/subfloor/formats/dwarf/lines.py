"""Line tables."""

import os
import posixpath
import re
from bisect import bisect_left, bisect_right
from itertools import accumulate
from operator import attrgetter
from typing import NamedTuple

from subfloor.formats.binary import Cursor
from subfloor.formats.dwarf.entries import AS_PATH, Encoding, Sections, read_length

# NVIDIA records inlining in the line table itself: the row of the call site, and the inlined function's name.
_NVIDIA_INLINED, _NVIDIA_NAME = 0x90, 0x91
_address = attrgetter("address")


class Row(NamedTuple):
    address: int
    file: int
    line: int
    column: int
    caller: int = 0  # The number of the call site's row in its sequence, from 1.
    name_at: int = 0


class LineTable(NamedTuple):
    files: list[str]
    sequences: list[list[Row]]  # The last row of each marks its end.
    end: int
    names_at: int


class Lines:
    """A table's rows, by address."""

    def __init__(self, files: list[str], sequences: list[list[Row]]) -> None:
        self.files, self._sequences = files, sequences
        # Each inline function of C++ has a sequence. They overlap where a linker folded equal functions.
        self._order = sorted(range(len(sequences)), key=lambda number: sequences[number][0].address)
        self._starts = [sequences[number][0].address for number in self._order]
        self._reach = list(accumulate((sequences[number][-1].address for number in self._order), max))

    def rows_in(self, part: range) -> list[Row]:
        """With the one that is in force at its start."""
        found = []
        for number in sorted(self._order[bisect_right(self._reach, part.start) : bisect_left(self._starts, part.stop)]):
            if part.start < (rows := self._sequences[number])[-1].address:
                first = max(bisect_right(rows, part.start, key=_address) - 1, 0)
                found += rows[first : bisect_left(rows, part.stop, key=_address)]
        return found


def _joined(*parts: str) -> str:
    """A compiler on Windows writes drives and backslashes, whatever it builds for."""
    for start in reversed(range(len(parts))):
        if re.match(r"[A-Za-z]:[\\/]|\\\\", parts[start]):
            return posixpath.join(*(part.replace("\\", "/") for part in parts[start:]))
    return posixpath.join(*parts)


def _old_files(cursor: Cursor, folder: str) -> list[str]:
    folders, files = [folder, *iter(lambda: cursor.string(AS_PATH), "")], [""]
    while name := cursor.string(AS_PATH):
        files.append(_joined(folder, folders[cursor.uleb()], name))
        cursor.uleb()
        cursor.uleb()
    return files


def _described(cursor: Cursor, encoding: Encoding) -> list[tuple[str, int]]:
    layout = [(cursor.uleb(), cursor.uleb()) for _ in range(cursor.byte())]
    count = cursor.uleb()
    if count > len(cursor.data):
        raise ValueError(count)
    rows = [{content: encoding.read(cursor, form) for content, form in layout} for _ in range(count)]
    return [(str(row[1]), int(row.get(2, 0))) for row in rows]


def read_line_table(sections: Sections, at: int, folder: str, name: str = ".debug_line") -> LineTable:
    data = sections(name)
    cursor = Cursor(data, at)
    end, offset_size = read_length(cursor)
    version = cursor.fixed(2)
    cursor.at += 2 * (version >= 5)
    program = cursor.fixed(offset_size) + cursor.at
    step = cursor.byte()
    cursor.at += 1 + (version >= 4)
    line_base, line_range, first_special = cursor.fixed(1, signed=True), cursor.byte(), cursor.byte()
    operand_counts = cursor.take(first_special - 1)
    if version >= 5:
        encoding = Encoding(sections, offset_size)
        folders = [path for path, _ in _described(cursor, encoding)]
        files = [_joined(folder, folders[number], path) for path, number in _described(cursor, encoding)]
    else:
        files = _old_files(cursor, folder)
    names_at = cursor.fixed(4) if cursor.at + 4 == program else 0

    cursor.at = program
    sequences: list[list[Row]] = []
    rows: list[Row] = []
    address, file, line, column, caller, name_at = 0, 1, 1, 0, 0, 0
    # ptxas writes no row for a call that is inlined at a line of the same number, nor counts one.
    unwritten: list[int] = []  # Where such rows were added.
    inlined_at = -1  # How many rows there were at the last change of caller.
    while cursor.at < end:
        opcode = data[cursor.at]
        cursor.at += 1
        if opcode == 4 and inlined_at == len(rows):
            rows.append(Row(address, file, line, column, caller, name_at))
            unwritten.append(len(rows))
        if opcode >= first_special:
            advance, delta = divmod(opcode - first_special, line_range)
            address += advance * step
            line += line_base + delta
            rows.append(Row(address, file, line, column, caller, name_at))
        elif opcode == 5:
            column = cursor.uleb()
        elif opcode == 1:
            rows.append(Row(address, file, line, column, caller, name_at))
        elif opcode == 3:
            line += cursor.sleb()
        elif opcode == 2:
            address += cursor.uleb() * step
        elif opcode == 4:
            file = cursor.uleb()
        elif opcode == 8:
            address += (255 - first_special) // line_range * step
        elif opcode == 9:
            address += cursor.fixed(2)
        elif opcode == 0:
            operation = Cursor(cursor.take(cursor.uleb()))
            kind = operation.byte()
            if kind == 1:
                sequences.append([*rows, Row(address, file, 0, 0)])
                rows, unwritten, inlined_at = [], [], -1
                address, file, line, column, caller, name_at = 0, 1, 1, 0, 0, 0
            elif kind == 2:
                address = operation.fixed(len(operation.data) - 1)
            elif kind == _NVIDIA_INLINED:
                caller, name_at, inlined_at = operation.uleb(), operation.uleb(), len(rows)
                for number in unwritten:
                    caller += number <= caller
            elif kind == _NVIDIA_NAME:
                name_at = operation.uleb()
        else:
            for _ in range(operand_counts[opcode - 1]):
                cursor.uleb()
    return LineTable([os.path.normpath(path) for path in files], sequences, end, names_at)
