"""Jump tables among x86 code, where nothing marks them as data."""

import re
import struct
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from subfloor.model.linking import AddressSpace, next_edge
from subfloor.model.patterns import deferred

_REACH = 1 << 19  # Between a table, its reader and its targets.
_MAX_ENTRIES = 1 << 14

_OFFSET_LOAD = deferred(rb"\x8b[\x84\x8c\x94\x9c\xa4\xac\xb4\xbc][\x80-\xbf](?=(....))", re.DOTALL)
_SELECTOR_LOAD = deferred(rb"\x0f\xb6[\x84\x8c\x94\x9c\xa4\xac\xb4\xbc][\x00-\x3f](?=(....))", re.DOTALL)
_ADDRESS = deferred(rb"\x8d(?<=[\x48\x4c].)[\x05\x0d\x15\x1d\x25\x2d\x35\x3d](?=(...[\x00\xff]))", re.DOTALL)
_RANGE_CHECK = deferred(
    rb".*(?:\x83[\xf8-\xff](.)|\x3c(.)|(?:\x3d|\x81[\xf8-\xff])(..)\0\0)(?:\x77|\x0f\x87)", re.DOTALL
)
_CHECKED_JUMP = deferred(_RANGE_CHECK.pattern + rb".{1,24}\xff[\xe0-\xe7](?:\x66?\x90|\x0f\x1f\0)?", re.DOTALL)
_INDIRECT_JUMP = deferred(rb"\xff[\xe0-\xe7\x24]")
_ANY_ADDRESS = deferred(rb"\x8d[\x05\x0d\x15\x1d\x25\x2d\x35\x3d](?=(...[\x00\xff]))", re.DOTALL)
_JUMP_BY_INDEX = deferred(rb"\xff\x24[\xc5\xcd\xd5\xdd\xed\xf5\xfd](?=(....))", re.DOTALL)


def _length(check: re.Match[bytes] | None) -> int:
    return int.from_bytes(check[check.lastindex or 0], "little") + 1 if check else _MAX_ENTRIES


def compiled_tables(data: memoryview, shift: int, edges: Sequence[int]) -> list[range]:
    # MSVC's entries count from the image's base, and those of gcc and clang from the table.
    readers = [(m.end(), int.from_bytes(m[1], "little") - shift, False) for m in _OFFSET_LOAD.finditer(data)]
    readers += [
        (m.end(), m.end() + 4 + int.from_bytes(m[1], "little", signed=True), True) for m in _ADDRESS.finditer(data)
    ]
    tables: dict[int, range] = {}
    for reader, table, is_relative in readers:
        if table in tables or not reader < table < min(reader + _REACH, len(data)):
            continue
        # MSVC may give a table an unwind entry of its own. gcc puts code right after one, so its length matters.
        check = _CHECKED_JUMP.fullmatch(data, max(table - 48, 0), table) if is_relative else None
        end, room = table, min(next_edge(edges, table + (not is_relative)), table + 4 * _length(check))
        while end + 4 <= room:
            entry = struct.unpack_from("<i", data, end)[0]
            target = table + entry if is_relative else entry - shift
            if not max(reader - _REACH, 0) <= target < (min(table + _REACH, len(data)) if is_relative else table):
                break
            if table <= target < end + 4:
                break
            room = min(room, target) if target > table else room
            end += 4
        # A switch whose cases all came to the same keeps one entry, which leads just past its jump.
        is_lone = not is_relative and 0 < int.from_bytes(data[table:end], "little") - shift - reader < 32
        if end - table >= (12 if is_relative else 8) or is_lone:
            tables[table] = range(table, end)
    if not tables:
        return []
    # MSVC's sparse switch first looks up a byte, which picks the entry. Those bytes follow the entries.
    ends = {part.stop for part in tables.values()}
    selectors = sorted((int.from_bytes(m[1], "little") - shift, m.start()) for m in _SELECTOR_LOAD.finditer(data))
    starts = sorted({*tables, *(table for table, _ in selectors if table in ends), *edges})
    found = list(tables.values())
    for table, reader in selectors:
        following = _OFFSET_LOAD.search(data, reader, reader + 48)
        entries = tables.get(int.from_bytes(following[1], "little") - shift) if following else None
        if entries and entries.start < table < len(data) and table - entries.stop < 4 * _MAX_ENTRIES:
            check = _RANGE_CHECK.match(data, max(reader - 48, 0), reader)
            end, room = table, min(table + _length(check), next_edge(starts, table + 1))
            while end < room and 4 * data[end] < len(entries):
                end += 1
            found.append(range(table, end))
    return found


def written_tables(image: AddressSpace, part: range) -> list[range]:
    """Places that the code names, with two or more entries that all lead back into it, as no instructions would."""
    code = image.read(part.start, len(part))
    if not _INDIRECT_JUMP.search(code):
        return []
    named = {
        part.start + m.end() + 4 + int.from_bytes(m[1], "little", signed=True) for m in _ANY_ADDRESS.finditer(code)
    }
    named.update(int.from_bytes(m[1], "little") for m in _JUMP_BY_INDEX.finditer(code))
    starts = sorted(at for at in named if part.start < at < part.stop)
    return list(_tables(image, part, starts))


def _tables(image: AddressSpace, part: range, starts: list[int]) -> Iterator[range]:
    for start in starts:
        room = next((other for other in starts if other > start), part.stop + 7)
        kinds: tuple[tuple[int, Callable[[int], int]], ...] = (
            (4, partial(_offset, image, start)),
            (8, partial(_address, image)),
        )
        for size, target_of in kinds:
            end, limit = start, room
            while end + size <= limit and (target := target_of(end)) in part and not start <= target < end + size:
                limit = min(limit, target) if target > start else limit
                end += size
            if end - start >= 2 * size:
                yield range(start, end)


def _offset(image: AddressSpace, table: int, at: int) -> int:
    return table + int.from_bytes(image.read(at, 4), "little", signed=True)


def _address(image: AddressSpace, at: int) -> int:
    return image.pointers.get(at) or int.from_bytes(image.read(at, 8), "little")
