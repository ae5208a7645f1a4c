"""Jump tables that x86 assembly keeps inside a function, where nothing marks them as data."""

import re
from collections.abc import Callable, Iterator
from functools import partial

from subfloor.formats.image import Image, merged

_INDIRECT_JUMP = re.compile(rb"\xff[\xe0-\xe7\x24]")
_LEA = re.compile(rb"\x8d[\x05\x0d\x15\x1d\x25\x2d\x35\x3d](?=(...[\x00\xff]))", re.DOTALL)
_JUMP_BY_INDEX = re.compile(rb"\xff\x24[\xc5\xcd\xd5\xdd\xed\xf5\xfd](?=(....))", re.DOTALL)


def tables_in(image: Image, part: range) -> list[range]:
    """Places that the code names, with two or more entries that all lead back into it, as no instructions would."""
    code = image.read(part.start, len(part))
    if not _INDIRECT_JUMP.search(code):
        return []
    named = {part.start + m.end() + 4 + int.from_bytes(m[1], "little", signed=True) for m in _LEA.finditer(code)}
    named.update(int.from_bytes(m[1], "little") for m in _JUMP_BY_INDEX.finditer(code))
    starts = sorted(at for at in named if part.start < at < part.stop)
    return merged(_tables(image, part, starts))


def _tables(image: Image, part: range, starts: list[int]) -> Iterator[range]:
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


def _offset(image: Image, table: int, at: int) -> int:
    return table + int.from_bytes(image.read(at, 4), "little", signed=True)


def _address(image: Image, at: int) -> int:
    return image.pointers.get(at) or int.from_bytes(image.read(at, 8), "little")
