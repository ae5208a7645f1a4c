"""What a kernel is given when it is run: the user's sizes, and seeded data."""

import random
import re
import struct
from collections.abc import Sequence
from typing import NamedTuple

from subfloor.model.errors import Unknown

# Each type's letter in `struct`. A bfloat16 is the high half of a float, and goes as the bits that it is.
_TYPES = {
    r"float": "f",
    r"double": "d",
    r"(__)?half|_Float16": "e",
    r"__(nv|hip)_bfloat16": "H",
    r"bool": "?",
    r"(un)?signed char|u?char|u?int8_t": "B",
    r"(unsigned )?short( int)?|ushort|u?int16_t": "h",
    r"(unsigned )?int|unsigned|uint|u?int32_t": "i",
    r"(unsigned )?long( long)?( int)?|ulong|u?longlong|u?int64_t|(std::)?size_t|ptrdiff_t": "q",
}
_QUALIFIERS = re.compile(r"\b(const|volatile|(__)?restrict(__)?|__grid_constant__)\b")
_HIP_VECTOR = re.compile(r"HIP_vector_type<(.*), (\d)u>")
_SIZE, _FACTOR, _ELEMENTS = 256, 1.5, 1 << 20
_PATTERN = 4099  # A prime, so that no stride meets the same values again.
_MAX_BYTES = 1 << 30


class Argument(NamedTuple):
    letter: str
    bits: int = 0
    size: int = 0  # Of its buffer, in bytes.

    def pattern(self, seed: int) -> bytes:
        """Integers are small, since they may be indices."""
        chance = random.Random(seed)
        if self.letter == "H":
            return b"".join(struct.pack("<f", chance.uniform(-1, 1))[2:] for _ in range(_PATTERN))
        values = (chance.uniform(-1, 1) if self.letter in "fde" else chance.randrange(64) for _ in range(_PATTERN))
        if self.letter == "?":
            values = (chance.randrange(2) for _ in range(_PATTERN))
        return struct.pack(f"<{_PATTERN}{self.letter}", *values)


def _element(words: str) -> tuple[str, int] | None:
    """Its letter, and how many of those it has."""
    words = _HIP_VECTOR.sub(r"\1\2", words)
    for pattern, letter in _TYPES.items():
        if found := re.fullmatch(f"(?:{pattern})(?P<count>[1-4]?)", words):
            return letter, int(found["count"] or 1)
    return None


def _argument(declared: str, given: str | None) -> Argument:
    head, star, tail = (" ".join(part.split()) for part in _QUALIFIERS.sub("", declared).partition("*"))
    element = _element(head) or (None if star else _element(head.rpartition(" ")[0]))  # Source has the name too.
    if not element or "*" in tail or (not star and (element[1] > 1 or element[0] == "H")):
        raise Unknown(f"no value can be made up for its parameter `{' '.join(declared.split())}`")
    letter, count = element
    try:
        if star:
            size = (_ELEMENTS if given is None else int(given)) * count * struct.calcsize(f"<{letter}")
            if not 0 <= size <= _MAX_BYTES:
                raise ValueError
            return Argument(letter, size=size)
        if letter in "fde":
            packed = struct.pack(f"<{letter}", _FACTOR if given is None else float(given))
        else:
            width = struct.calcsize(f"<{letter}")
            value = (_SIZE if width > 1 else 1) if given is None else int(given)
            packed = value.to_bytes(width, "little", signed=value < 0)
    except (ValueError, OverflowError):
        raise Unknown(f"--args gives {given} for `{' '.join(declared.split())}`, which does not fit it") from None
    return Argument(letter, int.from_bytes(packed, "little"))


def arguments(parameters: Sequence[str], numbers: Sequence[str]) -> list[Argument]:
    """`parameters` are as they are declared or demangled."""
    parameters = [parameter for parameter in parameters if parameter.strip() not in ("", "void")]
    if numbers and len(numbers) != len(parameters):
        raise Unknown(f"it has {len(parameters)} parameters, and --args gives {len(numbers)}")
    return [_argument(declared, numbers[n] if numbers else None) for n, declared in enumerate(parameters)]
