"""Calls with guarded arrays and seeded registers."""

import copy
import mmap
import struct
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from subfloor.features.lab.calls import abi
from subfloor.features.lab.calls.abi import CALLER_BYTES, Garbage
from subfloor.features.lab.calls.faults import Problem, diagnose, stray_access
from subfloor.features.lab.calls.image import Image, Subject
from subfloor.features.lab.calls.layout import Layout, Placement
from subfloor.features.lab.calls.process import (
    AFTER,
    BEFORE,
    CHECKED,
    SIGNAL,
    STACK_BYTES,
    STACK_SLOT,
    TARGET,
    Process,
    SealedProcess,
    Stopped,
    slot_address,
    slot_at,
)
from subfloor.features.lab.prototypes.types import Prototype
from subfloor.features.lab.prototypes.values import Value
from subfloor.model.errors import SubfloorError
from subfloor.model.limits import Limits


class Outcome(NamedTuple):
    result: int | float | str | None  # A pointer is text: the string, its place in an argument, or its address.
    arrays: dict[str, bytes]  # Each writable array, afterwards.
    problems: tuple[Problem, ...] = ()
    has_returned: bool = True
    is_address: bool = False  # The result points outside the arguments, to a place that differs from run to run.
    unchecked: str | None = None  # A sentence on the further checks that could not be made.
    pointers: Mapping[str, str | None] = {}  # The entries of tables that it changed, and where they point.

    @property
    def effects(self) -> object:
        """Equal for two calls that did the same."""
        return self.is_address or repr(self.result), self.arrays, self.pointers, self.has_returned


class Caller:
    """Functions of one prototype, in a child that lasts from call to call and is replaced after a crash."""

    def __init__(
        self,
        subjects: Sequence[Subject],
        prototype: Prototype,
        limits: Limits = Limits(),  # noqa: B008
        *,
        link: Sequence[str] = (),
        align: int = 1,
        seed: int = 0,
        echo: bool = False,
    ) -> None:
        if not 0 < align <= 4096 or align & align - 1:
            raise SubfloorError("The alignment must be a power of two, 4096 at most.")
        self.limits, self.align, self.seed, self.echo = limits.checked(), align, seed, echo
        self.image = Image(subjects, prototype, link)
        self.machine = self.image.machine
        self.prototype = prototype if self.machine.has_signed_char else prototype.with_unsigned_char()
        self.places = abi.places(self.machine, self.prototype)
        self.arrays: dict[int, Layout] = {}
        self._stacked = 8 * sum(not place.register for place in self.places)
        self._process: Process | None = None
        self._start = Process
        self._sealed: Caller | None = None
        self.last_seconds = 0.0

    @property
    def process(self) -> Process:
        if not (self._process and self._process.is_usable):
            self._process = self._start(self.image, self.limits, self.echo)
        return self._process

    @property
    def sealed(self) -> "Caller":
        """The same functions in a child of their own, where a call has no effect on the world."""
        if not self._sealed:
            twin = copy.copy(self)
            twin.echo, twin._process, twin._start = False, None, SealedProcess
            self._sealed = twin
        return self._sealed

    def close(self) -> tuple[bytes, bytes]:
        """End the child. The result is its standard output and error since the last call began."""
        if self._sealed:
            self._sealed.close()
        process, self._process = self._process, None
        if not process:
            return b"", b""
        process.close()
        return bytes(process.child.output), bytes(process.child.errors)

    def lay_out(self, values: Sequence[Value], at_start: bool = False, stagger: int = 0) -> list[bytes]:
        """Put each array against the guard page after it, or the one before it. The result is each argument's word."""
        if sum(len(value) for value in values if isinstance(value, bytes)) > self.limits.memory:
            raise SubfloorError("The arrays are larger than the limit on memory. Raise --memory.")
        words, self.arrays = [], {}
        for slot, (parameter, value) in enumerate(zip(self.prototype.parameters, values, strict=True)):
            if isinstance(value, bytes):
                placement = Placement(at_start, self.align, stagger * len(self.arrays), is_packed=bool(stagger))
                layout = self.arrays[slot] = Layout(parameter, value, slot_address(slot), placement)
                layout.write(self.view(slot))
                value = layout.address
            words.append(abi.word_of(parameter, 0 if value is None else value))
        return words

    def view(self, slot: int) -> mmap.mmap:
        layout = self.arrays[slot]
        return self.process.view(slot, layout.size, layout.is_writable, layout.protections)

    def call(
        self,
        values: Sequence[Value],
        which: int = 0,
        *,
        at_start: bool = False,
        garbage: Sequence[Garbage] = (),
        seconds: float | None = None,
    ) -> Outcome:
        """One call. Narrow arguments are extended, unless `garbage` says otherwise."""
        process, seconds = self.process, seconds or self.limits.seconds
        frame = bytearray(abi.noise(self.machine, self.seed))
        del process.child.output[:], process.child.errors[:]
        try:
            for place, word in zip(self.places, self.lay_out(values, at_start), strict=True):
                frame[place.offset : place.offset + place.size] = word.ljust(place.size, b"\0")
            for part in garbage:
                frame[part.offset : part.offset + len(part.data)] = part.data
            registers, above = abi.split(frame)
            stack = process.view(STACK_SLOT, STACK_BYTES)
            stack[-CALLER_BYTES:] = above
            process.page[BEFORE : BEFORE + len(registers)] = registers
            struct.pack_into("<Q", process.page, TARGET, process.addresses[which])
            started = time.monotonic()
            process.run(process.harness + CHECKED, seconds=seconds)
            self.last_seconds = time.monotonic() - started
            page = process.page[:SIGNAL]
            result = self._result(page)
        except Stopped as stop:
            problem = diagnose(process, stop, self.arrays, self.limits._replace(seconds=seconds))
            return Outcome(None, {}, (problem,), False)
        breaches = abi.breaches(self.machine, frame, page, stack[-CALLER_BYTES:], self._stacked)
        problems, arrays, pointers = [Problem("abi", message) for message in breaches], {}, dict[str, str | None]()
        for slot, layout in self.arrays.items():
            view = self.view(slot)
            if not layout.parameter.is_const:
                arrays[layout.parameter.name] = layout.read(view)
            problems += [stray_access(array, offset, "wrote") for array, offset in layout.strays(view)]
            pointers |= {name: self._place_of(address) for name, address in layout.moved(view)}
        is_address = isinstance(result, str) and result == hex(struct.unpack_from("<Q", page, AFTER)[0])
        return Outcome(result, arrays, tuple(problems), True, is_address, pointers=pointers)

    def _result(self, page: bytes) -> int | float | str | None:
        result = self.prototype.result
        if not result.is_pointer:
            at = AFTER + (abi.offset_of(self.machine, self.machine.vector[0]) if result.is_float else 0)
            return None if result.type.kind == "void" else struct.unpack_from("<" + result.type.code, page, at)[0]
        address = struct.unpack_from("<Q", page, AFTER)[0]
        if address and result.is_text and self.process.read(address, 1):
            return self.process.string(address).decode(errors="backslashreplace")
        return self._place_of(address)

    def _place_of(self, address: int) -> str | None:
        if layout := self.arrays.get(slot_at(address)):
            array = layout.nearest(address)
            index, rest = divmod(address - array.address, array.parameter.type.size)
            return f"&{array.parameter.name}[{index}]" + f" + {rest} bytes" * bool(rest)
        return hex(address) if address else None
