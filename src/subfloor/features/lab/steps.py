"""What each instruction changed."""

import codecs
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from subfloor.features.lab import syscalls
from subfloor.features.lab.elements import BYTES, Element, numbers, shown
from subfloor.features.lab.machines.base import Registers
from subfloor.features.lab.session import Session
from subfloor.features.lab.syscalls import SystemCall
from subfloor.formats.image import merged
from subfloor.model.bits import round_up
from subfloor.model.instruction import Flow, Instruction, Work

_VECTOR = re.compile(r"(zmm|k|v)\d+")
_WATCHED_BYTES, _KEPT_BYTES, _MAX_CHANGES = 1 << 16, 256, 8
_MOST_NAMED = 4  # An instruction that writes more vectors works on them all, and says nothing of their lanes.
_RED_ZONE, _STACK_REACH = 128, 8 << 20


class Place(NamedTuple):
    address: str
    instruction: str
    file: str | None
    line: int | None
    source: str | None


class Lanes(NamedTuple):
    type: str
    values: list[str]  # The lowest first. They are text, since JSON has no NaN and rounds large integers.


class Write(NamedTuple):
    address: str
    size: int
    place: str  # Such as "total", "buffer+8", or "rsp+16" by the stack pointer after the step.
    on_stack: bool
    before: str  # Bytes in hexadecimal, the first 256 at most.
    after: str
    value: str


class Step(NamedTuple):
    address: str
    instruction: str
    file: str | None
    line: int | None
    source: str | None
    changed: dict[str, str]
    flags: dict[str, bool]  # Those that changed.
    lanes: dict[str, Lanes]
    memory: list[Write]
    syscall: SystemCall | None
    library: bool  # The step is a whole call into a library.
    taken: bool | None  # For a conditional branch.
    printed: str = ""  # To standard output, then standard error. It is left out where output is passed through.


def differing(before: bytes, after: bytes) -> range:
    """From the first byte that differs to the last."""
    size = min(len(before), len(after))
    bits = int.from_bytes(before[:size], "little") ^ int.from_bytes(after[:size], "little")
    return range(((bits & -bits).bit_length() - 1) // 8, (bits.bit_length() + 7) // 8) if bits else range(0)


def _order(name: str) -> tuple[bool, int, str]:
    return name[0] == "k", len(name), name


class _View(NamedTuple):
    """A vector register as an instruction writes it."""

    size: int
    element: Element


_UNTOLD = _View(16, Element("int", 4))


class Recorder:
    def __init__(self, session: Session) -> None:
        self._session, self._executable, self._machine = session, session.executable, session.machine
        self._read = session.debuggee.read
        self._places: dict[int, Place] = {}
        self._written: dict[int, list[str]] = {}
        self._views: dict[str, _View] = {}  # How each vector register was last used.
        used = {name for instruction in self._executable.instructions for name in self._vectors_written(instruction)}
        self._initial = {name: session.debuggee.vector(name) for name in sorted(used, key=_order)}
        self._vectors = dict(self._initial)
        self._heard = [0, 0]
        self._decoders = [codecs.getincrementaldecoder("utf-8")("replace") for _ in self._heard]

    def printed(self) -> str:
        """What the program wrote since this was last asked."""
        child, text = self._session.debuggee.child, ""
        child.catch_up()
        for n, stream in enumerate((child.output, child.errors)):
            data = bytes(stream[self._heard[n] :])
            self._heard[n] += len(data)
            text += self._decoders[n].decode(data)
        return text

    def place(self, instruction: Instruction) -> Place:
        if instruction.address not in self._places:
            location = self._executable.location(instruction.address)
            source = location and self._executable.source(location)
            self._places[instruction.address] = Place(
                hex(instruction.address),
                self._executable.text_of(instruction),
                location and location.file,
                location and location.line,
                source.strip() if source else None,
            )
        return self._places[instruction.address]

    def _vectors_written(self, instruction: Instruction) -> list[str]:
        if instruction.address not in self._written:
            written = (
                self._executable.unit.convention.results[2:3] if self._calls_out(instruction) else instruction.writes
            )
            names = [name for name in written if _VECTOR.fullmatch(name)]
            self._written[instruction.address] = names if len(names) <= _MOST_NAMED else []
        return self._written[instruction.address]

    def _calls_out(self, instruction: Instruction) -> bool:
        return instruction.flow is Flow.CALL and not any(map(self._executable.is_own, instruction.targets))

    def step(self) -> Step:
        session, machine = self._session, self._machine
        instruction, before = session.next, session.registers
        abi = session.syscall_abi(instruction)
        exact, watched = self._stores(instruction, before)
        held = [self._read(part.start, len(part)) for part in (*exact, *watched)]
        session.advance()
        # The registers of a library in which the program ended say nothing about this instruction.
        has_returned = session.stop.kind == "paused"
        after = session.registers if has_returned else before
        changed = {name: hex(after[name]) for name in machine.general if after[name] != before[name]}
        toggled = after[machine.flags] ^ before[machine.flags]
        bits = machine.flag_bits.items() if toggled else ()
        flags = {name: bool(after[machine.flags] >> bit & 1) for name, bit in bits if toggled >> bit & 1}
        if flags:
            changed[machine.flags] = hex(after[machine.flags])
        lanes: dict[str, Lanes] = {}
        if has_returned and (self._vectors or self._vectors_written(instruction)):
            self._read_vectors(instruction, before, changed, lanes)
        memory = list(self._writes(instruction, exact, watched, held))[:_MAX_CHANGES] if held and has_returned else []
        call = syscalls.describe(abi, before, after if has_returned else None, self._read) if abi else None
        taken = session.counter != instruction.end if instruction.conditional and has_returned else None
        return Step(*self.place(instruction), changed, flags, lanes, memory, call, session.went_outside, taken)

    def _read_vectors(
        self, instruction: Instruction, before: Registers, changed: dict[str, str], lanes: dict[str, Lanes]
    ) -> None:
        """All that the program uses are read, since some instructions and any library change more than they name."""
        session, written = self._session, self._vectors_written(instruction)
        self._views |= {name: self._view(name, instruction, before) for name in written}
        if session.debuggee.is_emulated and not (written or session.went_outside):
            return  # Each costs a question to qemu.
        for name in dict.fromkeys([*written, *self._vectors]):
            old, self._vectors[name] = self._vectors.get(name, b""), session.debuggee.vector(name)
            if self._vectors[name] != old:
                self._show_vector(name, old, changed, lanes)

    def _view(self, name: str, instruction: Instruction, registers: Registers | None) -> _View:
        if name.startswith("k"):
            return _View(8, BYTES)
        element = self._machine.produced(instruction)
        # `movups` moves integers as well, so what it moves decides.
        if registers and instruction.form.work in (Work.MOVE, Work.SHUFFLE, Work.LOGIC):
            addresses = (self._machine.address_of(instruction, access, registers) for access in instruction.accesses)
            labels = filter(None, (self._executable.label_at(address) for address in addresses if address))
            sources = [*map(self._executable.element_of, labels)]
            sources += [self._views[other].element for other in instruction.reads if other in self._views]
            if element and self._machine.sets_lanes(instruction):
                sources = [source for source in sources if source.size == element.size]
            element = sources[0] if sources and (element is None or sources[0].kind != "text") else element
        element = element or Element("float", 8) if self._calls_out(instruction) else element or _UNTOLD.element
        return _View(self._machine.vector_size(name, instruction, self._executable.syntax), element)

    def _show_vector(self, name: str, old: bytes, values: dict[str, str], lanes: dict[str, Lanes]) -> None:
        """As wide as it was written, or wider where the rest holds something or has changed."""
        (size, element), data = self._views.get(name, _UNTOLD), self._vectors[name]
        if name.startswith("k"):
            values[name] = hex(int.from_bytes(data, "little"))
            return
        while size < max(len(data.rstrip(b"\0")), differing(old, data).stop):
            size *= 2
        self._views[name] = _View(size, element)
        spelling = self._machine.vector_name(name, size)
        element = next(filter(None, map(self._executable.chosen.get, self._spellings(name))), element)
        values[spelling] = hex(int.from_bytes(data[:size], "little"))
        lanes[spelling] = Lanes(str(element).replace("text", "uint8"), numbers(data[:size], element))

    def _spellings(self, name: str) -> list[str]:
        return [self._machine.vector_name(name, size) for size in (16, 32, 64)]

    def vector_names(self) -> list[str]:
        """All that the user may call those that the code writes."""
        return [spelling for name in self._initial if name[0] != "k" for spelling in self._spellings(name)]

    def final_vectors(self) -> tuple[dict[str, str], dict[str, Lanes]]:
        """Those that the user's code writes, and that have changed since the start."""
        values, lanes = dict[str, str](), dict[str, Lanes]()
        writers = {name: i for i in self._executable.instructions for name in self._vectors_written(i)}
        for name in sorted(writers, key=_order):
            seen, self._vectors[name] = self._vectors[name], self._session.debuggee.vector(name)
            if name not in self._views or seen[:16] != self._vectors[name][:16]:
                self._views[name] = self._view(name, writers[name], None)
            if self._initial[name] != seen or self._initial[name] != self._vectors[name]:
                self._show_vector(name, self._initial[name], values, lanes)
        return values, lanes

    def _stores(self, instruction: Instruction, registers: Registers) -> tuple[list[range], list[range]]:
        """What it is known to write, and what to watch where that is not known."""
        machine, abi = self._machine, self._session.syscall_abi(instruction)
        stores = [access for access in instruction.accesses if access.stores]
        if not (stores or abi or instruction.flow is Flow.CALL):
            return [], []
        top, exact = registers[machine.stack_pointer], list[range]()
        if instruction.flow is Flow.CALL and not self._calls_out(instruction):
            return ([] if machine.link else [range(top - 8, top)]), []
        for access in stores:
            if access.size and (address := machine.address_of(instruction, access, registers)) is not None:
                exact.append(range(address, address + access.size))
        filled = machine.filled(instruction, registers, _WATCHED_BYTES)
        if stores and len(exact) == len(stores) and filled is None:
            return exact, []
        watched = syscalls.buffers(abi, registers) if abi else [] if filled is None else [filled]
        watched += [range(v.address, v.address + min(v.size, _WATCHED_BYTES)) for v in self._executable.variables]
        lowest = top - (0 if instruction.flow is Flow.CALL else _RED_ZONE)
        watched.append(range(lowest, min(self._session.initial[machine.stack_pointer], top + _WATCHED_BYTES)))
        return [], merged(watched)

    def _writes(
        self, instruction: Instruction, exact: Sequence[range], watched: Sequence[range], held: Sequence[bytes]
    ) -> Iterator[Write]:
        for part, old in zip((*exact, *watched), held, strict=True):
            new = self._read(part.start, len(part))
            if exact:
                yield self._write(instruction, part.start, old, new)
                continue
            edges = {e for v in self._executable.variables for e in (v.address, v.address + v.size) if e in part}
            cuts = sorted({0, len(part), *(edge - part.start for edge in edges)}) if old != new else []
            for start, end in zip(cuts, cuts[1:], strict=False):  # noqa: RUF007
                if span := differing(old[start:end], new[start:end]):
                    label = self._executable.label_at(part.start + start)
                    size = self._executable.element_of(label).size if label else 1
                    cut = slice(start + span.start // size * size, start + round_up(span.stop, size))
                    yield self._write(None, part.start + cut.start, old[cut], new[cut])

    def _write(self, instruction: Instruction | None, address: int, old: bytes, new: bytes) -> Write:
        label, pointer = self._executable.label_at(address), self._machine.stack_pointer
        distance = address - self._session.registers[pointer]
        on_stack = not label and abs(distance) < _STACK_REACH
        element = self._executable.element_of(label) if label else BYTES
        if instruction and not (label and label.name in self._executable.chosen):
            stored = [self._views[name].element for name in instruction.reads if name in self._views]
            if stored and len(new) >= stored[0].size:
                element = stored[0]
            elif len(new) in (2, 4, 8) and len(new) != element.size:
                element = Element("int", len(new))
        value = shown(new, element)
        if element == Element("int", 8) and len(new) == 8 and abs(int(value)) >= 1 << 20:
            number = int.from_bytes(new, "little")
            value = f"{number:#x}" + (f" ({name})" if (name := self._executable.name_of(number)) else "")
        place = f"{pointer}{distance:+}".removesuffix("+0") if on_stack else self._executable.name_of(address)
        return Write(
            hex(address),
            len(new),
            place or hex(address),
            on_stack,
            old[:_KEPT_BYTES].hex(),
            new[:_KEPT_BYTES].hex(),
            value,
        )
