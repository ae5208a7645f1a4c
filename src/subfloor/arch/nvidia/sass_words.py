"""Many kernels from a listing of only their distinct words, which are a third of all or fewer.

nvdisasm prints a bare word as it does in a cubin, but for relocations, the targets of indirect branches, and labels.
"""

import re
from collections.abc import Collection, Iterable

from subfloor.arch.nvidia.sass import WORD_BYTES, Listing, read_listing

BASE = 1 << 28
"""Where the words are said to start, so that no branch among them leads below 0."""

_WORD = re.compile(b"." * WORD_BYTES, re.DOTALL)
# The stall count and the barriers are not printed. See sass_schedule.
_PRINTED_BITS = {13: 0b0010_0001, 14: 0, 15: 0b1111_1100}
_MASKS = {at: bytes(byte & bits for byte in range(256)) for at, bits in _PRINTED_BITS.items()}
_RELATIVE = re.compile(r"((?:@\S+ +)?(?:BRA|BSSY|WARPSYNC\S*COLLECTIVE|CALL\.REL|RET\.REL)\b.* )(0x[0-9a-f]+) *")
_OF_THE_FILE = re.compile(r"(@\S+ +)?(BR[AX]|JM[PX]|CALL|RET(?!\.ABS)|BSSY|U?LEPC|WARPSYNC\S*COLLECTIVE)")


def _keys(code: bytes | memoryview) -> list[bytes]:
    masked = bytearray(code)
    for at, mask in _MASKS.items():
        masked[at::WORD_BYTES] = masked[at::WORD_BYTES].translate(mask)
    return _WORD.findall(bytes(masked))


class Words:
    def __init__(self, sections: Iterable[memoryview]) -> None:
        joined = b"".join(sections)
        distinct = dict(zip(_keys(joined), _WORD.findall(joined), strict=True))
        self.code = b"".join(distinct.values())
        self._keys = list(distinct)
        self._texts: dict[bytes, str] = {}
        self._branches: dict[bytes, tuple[str, int]] = {}  # The text before the target, and the distance to that.

    def learn(self, listing: str) -> None:
        """From what nvdisasm printed of `code`."""
        texts = read_listing(listing).texts
        if len(texts) != len(self._keys):
            return
        for number, (key, text) in enumerate(zip(self._keys, texts, strict=True)):
            if not _OF_THE_FILE.match(text):
                self._texts[key] = text
            elif found := _RELATIVE.fullmatch(text):
                self._branches[key] = found[1], int(found[2], 16) - BASE - number * WORD_BYTES

    def listing(self, section: memoryview, routines: Collection[int]) -> Listing | None:
        """Of one with no relocation, whose routines start at these offsets. None if that takes the whole cubin."""
        keys = _keys(section)
        listing = Listing([self._texts.get(key, "") for key in keys], {})
        for number in [number for number, text in enumerate(listing.texts) if not text]:
            head, distance = self._branches.get(keys[number], ("", 0))
            target = number * WORD_BYTES + distance
            if not head or target not in range(0, len(section), WORD_BYTES):
                return None
            label = f"routine_{target}" if target in routines or not target else f".L_{target}"
            listing.texts[number], listing.labels[label] = f"{head}`({label})", target
        return listing
