"""Jump tables and constants that compilers put among the code without marking them.

They are found by the instructions that read them. To take code for data would hide it, so each find must also look
like what it is said to be; whatever is missed fails to decode, and is reported.
"""

import re
import struct
from bisect import bisect_right
from collections.abc import Iterator, Sequence

from subfloor.formats.image import Image, Segment, merged
from subfloor.formats.patching import address_field
from subfloor.model.bits import signed
from subfloor.model.target import X86

_REACH = 1 << 19  # Between a table, its reader and its targets.
_MAX_ENTRIES = 1 << 14

_OFFSET_LOAD = re.compile(rb"\x8b[\x84\x8c\x94\x9c\xa4\xac\xb4\xbc][\x80-\xbf](?=(....))", re.DOTALL)
_SELECTOR_LOAD = re.compile(rb"\x0f\xb6[\x84\x8c\x94\x9c\xa4\xac\xb4\xbc][\x00-\x3f](?=(....))", re.DOTALL)
_ADDRESS = re.compile(rb"\x8d(?<=[\x48\x4c].)[\x05\x0d\x15\x1d\x25\x2d\x35\x3d](?=(...[\x00\xff]))", re.DOTALL)
_RANGE_CHECK = re.compile(
    rb".*(?:\x83[\xf8-\xff](.)|\x3c(.)|(?:\x3d|\x81[\xf8-\xff])(..)\0\0)(?:\x77|\x0f\x87)", re.DOTALL
)
_CHECKED_JUMP = re.compile(_RANGE_CHECK.pattern + rb".{1,24}\xff[\xe0-\xe7](?:\x66?\x90|\x0f\x1f\0)?", re.DOTALL)

_LITERAL_BYTES = {0x18: 4, 0x58: 8, 0x98: 4, 0x1C: 4, 0x5C: 8, 0x9C: 16}
_LITERAL_OR_ADDRESS = re.compile(rb"[\x18\x58\x98\x1c\x5c\x9c\x10\x30\x50\x70]")
_NOP = 0xD503201F
_BACK_REACH = 1024  # In words.


def unmarked_data(image: Image, base: int, marked: Sequence[range]) -> list[range]:
    """With the marked data. `base` is what offsets in the image count from."""
    known = merged(marked)
    # On Arm, one pool serves all the stretches of a function.
    entries = {entry.start for entry in image.unwind if entry.continues is None or image.target.family == X86}
    entries.update(symbol.address for symbol in image.symbols if symbol.is_function)
    found = []
    for segment in image.segments:
        if segment.executable and not segment.stubs:
            edges = sorted(
                at - segment.address for at in (*entries, segment.end) if segment.address <= at <= segment.end
            )
            parts = _x86_tables(segment, base, edges) if image.target.family == X86 else _aarch64_pools(segment, edges)
            found += [range(segment.address + part.start, segment.address + part.stop) for part in parts]
    # Where the file gives a table's size, that is better than a guess.
    guessed = (
        part
        for part in found
        if not (n := bisect_right(known, part.start, key=_start)) or part.start not in known[n - 1]
    )
    return merged([*known, *guessed])


def _start(part: range) -> int:
    return part.start


def _room(edges: Sequence[int], at: int) -> int:
    """Where the next function starts."""
    return edges[bisect_right(edges, at - 1)]


def _length(check: re.Match[bytes] | None) -> int:
    return int.from_bytes(check[check.lastindex or 0], "little") + 1 if check else _MAX_ENTRIES


def _x86_tables(segment: Segment, base: int, edges: Sequence[int]) -> list[range]:
    data, shift = segment.data, segment.address - base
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
        end, room = table, min(_room(edges, table + (not is_relative)), table + 4 * _length(check))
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
            end, room = table, min(table + _length(check), _room(starts, table + 1))
            while end < room and 4 * data[end] < len(entries):
                end += 1
            found.append(range(table, end))
    return found


def _ends_flow(word: int) -> bool:
    is_branch = word & 0x7C000000 == 0x14000000 or word & 0xFE000000 == 0xD6000000
    return is_branch or word & 0xFFE0001F == 0xD4200000


def _aarch64_pools(segment: Segment, edges: Sequence[int]) -> Iterator[range]:
    words = segment.data[: len(segment.data) & ~3].cast("I")
    is_data = bytearray(len(words))
    # A compiler's pool follows its readers, so it is marked before its own words can be mistaken for readers.
    for found in _LITERAL_OR_ADDRESS.finditer(bytes(segment.data[3::4])):
        at, word = found.start(), words[found.start()]
        if is_data[at]:
            continue
        size = _LITERAL_BYTES.get(word >> 24)
        target = at + signed(word >> 5, 19) if size else at + address_field(word) // 4
        is_near = max(at - _BACK_REACH, 0) < target < len(words) and target != at
        if is_near and _room(edges, 4 * at + 1) == _room(edges, 4 * target + 1):
            room = _room(edges, 4 * target) - 4 * target
            length = -(-min(size or _table_bytes(words, at, target, room), room) // 4)
            is_data[target : target + length] = b"\1" * length
    end = 0
    for pool in re.finditer(b"\1+", is_data):
        start = pool.start()
        while start > end and words[start - 1] in (0, _NOP):
            start -= 1
        if start == end or _ends_flow(words[start - 1]):
            end = pool.end()
            yield range(4 * start, 4 * end)


def _table_bytes(words: Sequence[int], at: int, table: int, room: int) -> int:
    """For `adr table; ldr entry, [table, index]; (adr origin;) add; br` after a range check."""
    after = list(words[at + 1 : at + 7])
    load = next((w for w in after[:2] if w & 0x3F200C00 == 0x38200800 and w >> 5 & 31 == words[at] & 31), None)
    if load is None or not any(word & 0xFFFFFC1F == 0xD61F0000 for word in after):
        return 0
    checks = [word for word in words[max(at - 12, 0) : at] if word & 0x7FC0001F == 0x7100001F]
    return min((checks[-1] >> 10 & 0xFFF) + 1 << (load >> 30), room) if checks else 0
