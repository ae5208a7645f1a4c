"""Writing addresses into code and data, for the formats that keep a relocation's addend in the place itself."""

import struct

from subfloor.model.bits import signed


def stored(data: bytearray, offset: int, size: int) -> int:
    if offset + size > len(data):
        raise IndexError(offset)
    return int.from_bytes(data[offset : offset + size], "little", signed=True)


def add_to(data: bytearray, offset: int, size: int, value: int) -> int:
    total = stored(data, offset, size) + value & (1 << 8 * size) - 1
    data[offset : offset + size] = total.to_bytes(size, "little")
    return total


def address_field(word: int) -> int:
    """The number in an AArch64 `adr` or `adrp`."""
    return signed((word >> 5 & 0x7FFFF) << 2 | word >> 29 & 3, 21)


def set_address_field(data: bytearray, offset: int, value: int) -> None:
    word = stored(data, offset, 4) & 0x9F00001F
    struct.pack_into("<I", data, offset, word | (value & 3) << 29 | (value >> 2 & 0x7FFFF) << 5)


def add_to_field(data: bytearray, offset: int, shift: int, bits: int, value: int) -> None:
    word, mask = stored(data, offset, 4) & 0xFFFFFFFF, (1 << bits) - 1
    struct.pack_into("<I", data, offset, word & ~(mask << shift) | ((word >> shift) + value & mask) << shift)


def add_page_offset(data: bytearray, offset: int, address: int) -> None:
    """To an AArch64 `add`, or to a load or store, which counts in units of its own size."""
    word, scale = stored(data, offset, 4) & 0xFFFFFFFF, 0
    if word & 0x3B000000 == 0x39000000:
        scale = 4 if word & 0x04800000 == 0x04800000 else word >> 30
    add_to_field(data, offset, 10, 12 - scale, (address & 0xFFF) >> scale)
