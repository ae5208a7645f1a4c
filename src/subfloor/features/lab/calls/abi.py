"""Where arguments go, and what a function has to leave as it found it."""

import random
import struct
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from subfloor.features.lab.calls.process import AFTER, STACK_BYTES, STACK_SLOT, STATE, slot_address
from subfloor.features.lab.machines.base import Machine
from subfloor.features.lab.prototypes.types import Parameter, Prototype

CALLER_BYTES = 512
STACK_POINTER = slot_address(STACK_SLOT) + STACK_BYTES - CALLER_BYTES
"""Before the call."""
_VECTORS, _STACK = 256, 768


def offset_of(machine: Machine, register: str) -> int:
    """In a frame: the general registers, the vector registers, and then the caller's stack."""
    if register in machine.numbered:
        return 8 * machine.numbered.index(register)
    return _VECTORS + 16 * machine.vector.index(register)


class Place(NamedTuple):
    register: str  # Empty on the stack.
    offset: int  # In a frame.
    defined: int  # How many bytes the caller must set.
    size: int


def places(machine: Machine, prototype: Prototype) -> list[Place]:
    integers, vectors = iter(machine.arguments), iter(machine.vector[:8])
    stack, found = iter(range(_STACK, _STACK + CALLER_BYTES, 8)), []
    for p in prototype.parameters:
        register = next(vectors if p.is_float else integers, "")
        defined = 8 if p.is_pointer else max(p.type.size, machine.extended_bytes)
        size = 16 if register and p.is_float else 8
        found.append(Place(register, offset_of(machine, register) if register else next(stack), defined, size))
    return found


def word_of(parameter: Parameter, value: int | float) -> bytes:
    if parameter.is_float:
        return struct.pack("<" + parameter.type.code, value).ljust(8, b"\0")
    return (int(value) % (1 << 64)).to_bytes(8, "little")


@lru_cache(maxsize=8)
def noise(machine: Machine, seed: int) -> bytes:
    """A frame in which no register is a valid address."""
    frame = bytearray(random.Random(seed).randbytes(_STACK + CALLER_BYTES))
    frame[6::8] = bytes(byte | 0x21 for byte in frame[6::8])
    frame[7::8] = bytes(byte & 0x0F | 0x40 for byte in frame[7::8])
    frame[0] = 8  # A variadic function reads al as a bound on the vector registers in use.
    struct.pack_into("<Q", frame, offset_of(machine, machine.stack_pointer), STACK_POINTER)
    return bytes(frame)


def split(frame: bytes | bytearray) -> tuple[bytes | bytearray, bytes | bytearray]:
    """The registers, and the caller's stack."""
    return frame[:_STACK], frame[_STACK:]


class Garbage(NamedTuple):
    """Other bytes for a part of the frame that a function must not rely on."""

    offset: int
    data: bytes
    description: str


@lru_cache(maxsize=8)
def garbage(machine: Machine, prototype: Prototype, seed: int) -> tuple[Sequence[Garbage], Sequence[Garbage]]:
    """For the bits above narrow arguments, of both signs so that no comparison misses them; and for other registers."""
    above, others, taken, source = [], [], places(machine, prototype), noise(machine, seed + 1)
    for p, place in zip(prototype.parameters, taken, strict=True):
        start = place.offset + place.defined
        if data := source[start : place.offset + place.size]:
            text = f"the bits of {place.register or 'its stack slot'} above '{p}', which a caller may leave as garbage"
            above += [Garbage(start, data, text), Garbage(start, bytes(255 - byte for byte in data), text)]
    for register in (*machine.numbered, *machine.vector):
        if register != machine.stack_pointer and all(place.register != register for place in taken):
            text = f"what {register} held before the call, which is no argument in this prototype"
            start = offset_of(machine, register)
            others.append(Garbage(start, source[start : start + (8 if register in machine.numbered else 16)], text))
    return above, others


def breaches(machine: Machine, frame: bytes | bytearray, page: bytes, stack: bytes, stacked: int) -> Iterator[str]:
    """`page` and `stack` are from after the call. The first `stacked` bytes are arguments, which are the callee's."""
    for register in (*machine.preserved, machine.stack_pointer):
        at = offset_of(machine, register)
        if frame[at : at + 8] != page[AFTER + at : AFTER + at + 8]:
            (before,), (after,) = struct.unpack_from("<Q", frame, at), struct.unpack_from("<Q", page, AFTER + at)
            if register == machine.stack_pointer:
                yield f"{register} came back {abs(after - before):,} bytes too {'high' if after > before else 'low'}."
            else:
                yield f"{register} is callee-saved, but went from {before:#x} to {after:#x}."
    if stack[stacked:] != frame[_STACK + stacked :]:
        at = next(at for at in range(stacked, CALLER_BYTES) if stack[at] != frame[_STACK + at])
        where = f"[{machine.stack_pointer}+{at if machine.link else at + 8}]"
        yield f"It overwrote the caller's stack, at {where} on entry. Its own stack lies below that."
    yield from machine.changed_modes(page[STATE:])
