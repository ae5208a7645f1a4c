"""The relocations that reading an ELF file needs, by machine. Those left out do not affect control flow."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from subfloor.formats import elf
from subfloor.model.target import X86, Target

Patch = Callable[[bytearray, int, int, int], None]
"""Given the section, the offset in it, the value, and the address of the place."""


class Rule(NamedTuple):
    patch: Patch
    through_slot: bool = False


class Machine(NamedTuple):
    target: Target
    rules: Mapping[int, Rule]
    absolute: int
    relative: int
    resolved: int  # Filled with what a resolver returns.
    slot_kinds: tuple[int, ...]


def _write(data: bytearray, offset: int, size: int, value: int) -> None:
    if offset + size > len(data):
        raise IndexError(offset)
    data[offset : offset + size] = (value & (1 << 8 * size) - 1).to_bytes(size, "little")


def _absolute(size: int) -> Patch:
    return lambda data, offset, value, place: _write(data, offset, size, value)


def _relative(size: int) -> Patch:
    return lambda data, offset, value, place: _write(data, offset, size, value - place)


_X86_RULES = {
    1: Rule(_absolute(8)),
    10: Rule(_absolute(4)),
    11: Rule(_absolute(4)),
    **dict.fromkeys((2, 4), Rule(_relative(4))),  # PC32, PLT32
    15: Rule(_relative(1)),
    24: Rule(_relative(8)),
    **dict.fromkeys((9, 41, 42), Rule(_relative(4), through_slot=True)),  # GOTPCREL and its relaxable kinds
    **dict.fromkeys((19, 20, 22, 34), Rule(_relative(4), through_slot=True)),  # Thread-local variables
}

MACHINES = {
    elf.EM_X86_64: Machine(Target(X86, X86), _X86_RULES, absolute=1, relative=8, resolved=37, slot_kinds=(6, 7)),
}
