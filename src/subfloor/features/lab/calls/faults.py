"""Why and where a call did not come back."""

import os
import re
import signal
import struct
from collections.abc import Sequence
from typing import NamedTuple

from subfloor import loading
from subfloor.features.lab import causes
from subfloor.features.lab.calls.abi import STACK_POINTER
from subfloor.features.lab.calls.image import END, SUFFIX
from subfloor.features.lab.calls.layout import Array, Layout
from subfloor.features.lab.calls.process import (
    EMPTY,
    STACK_SLOT,
    Process,
    SealedProcess,
    Stopped,
    slot_address,
    slot_at,
)
from subfloor.features.lab.machines.base import Fault
from subfloor.host.files import read_text
from subfloor.loading.native import NativeUnit
from subfloor.model.instruction import Flow, Instruction
from subfloor.model.limits import Limits
from subfloor.model.names import short_name
from subfloor.model.program import Input
from subfloor.model.wording import plural

_NO_ADDRESS, _FETCH, _CONTEXT = 0x80, 16, 32


class Site(NamedTuple):
    function: str
    address: str
    instruction: str
    file: str | None
    line: int | None
    source: str | None


class Problem(NamedTuple):
    kind: str  # abi, bounds, const, crash, timeout, output or exit.
    message: str
    argument: str | None = None
    offset: int | None = None  # In bytes from the start of the argument.
    site: Site | None = None

    def __str__(self) -> str:
        if not (site := self.site):
            return self.message
        line = f", {os.path.basename(site.file)}:{site.line}" if site.file else ""
        return f"{self.message} At `{site.instruction}` in {site.function}{line}."


OUTSIDE = Problem("crash", "It tried to act outside its sealed process.")


def stray_access(array: Array, offset: int, verb: str) -> Problem:
    name, width = array.parameter.name, array.parameter.type.size
    if 0 <= offset < array.size:
        return Problem("const", f"It wrote to {name}[{offset // width}], but {name} is const.", name, offset)
    side = "before the start" if offset < 0 else "past the end"
    message = f"It {verb} {side} of {name}, at byte {offset:,}: {name}[{offset // width}]"
    return Problem("bounds", f"{message} of {plural(array.size // width, 'element')}.", name, offset)


class _Code:
    """The user's own code, by address in the child."""

    def __init__(self, process: Process) -> None:
        self._process = process
        self._units = [
            (unit, base)
            for path, base in {process.image.path: 0, **process.bases}.items()
            for unit in loading.load(Input(path)).units
            if isinstance(unit, NativeUnit)
        ]

    def at(self, address: int, is_return: bool = False) -> tuple[Instruction, Site] | None:
        """With `is_return`, the instruction that ends there."""
        if 0 <= address - self._process.harness <= EMPTY:
            return None
        for unit, base in self._units:
            at = address - base - is_return
            function = next((f for f in unit.functions if f.holds(at)), None) if unit.image.is_code(at) else None
            if not function:
                continue
            found = [i for i in unit.decode(function) if i.end == at + 1] if is_return else []
            for instruction in found if is_return else unit.decoder.decode(unit.image.read(at, _FETCH), at)[:1]:
                frames = [frame for frame in unit.debug(function).frames(instruction.address) if frame.line]
                frame = next((frame for frame in frames if frame.file == frames[-1].file), None)
                builds = [entry.build for entry in self._process.image.entries if entry.build]
                file = frame and next((b.source for b in builds if b.copy == frame.file), frame.file)
                lines = (read_text(file) or "").split("\n")[frame.line - 1 : frame.line] if frame and file else []
                # In assembly a function need not be global, and may follow another with no size between them.
                inside = (symbol for symbol in unit.image.symbols if function.entry < symbol.address <= at)
                labels = ((symbol.address, SUFFIX.sub("", symbol.name)) for symbol in inside)
                named = [(start, label) for start, label in labels if not re.search(r"[.$]", label)]
                _, label = max(named, default=(function.entry, SUFFIX.sub("", function.symbol)))
                name = short_name(label)
                text = instruction.text
                for target in instruction.targets:
                    text = text.replace(hex(target), SUFFIX.sub("", unit.describe(target) or hex(target)))
                source = "".join(lines).strip() or None
                return instruction, Site(name, hex(instruction.address), text, file, frame and frame.line, source)
        return None

    def caller(self, addresses: Sequence[int]) -> tuple[int, Site] | None:
        """The first of them that follows a call of the user's, by its position, and that call."""
        found = ((position, self.at(address, is_return=True)) for position, address in enumerate(addresses))
        return next(((position, call[1]) for position, call in found if call and call[0].flow is Flow.CALL), None)


def _mapped_name(maps: str, address: int) -> str:
    for start, end, name in re.findall(r"^(\w+)-(\w+) ..x. \S+ \S+ \S+ +(.*)", maps, re.MULTILINE):
        if int(start, 16) <= address < int(end, 16):
            return os.path.basename(str(name))
    return ""


def diagnose(process: Process, stop: Stopped, arrays: dict[int, Layout], limits: Limits) -> Problem:
    advice = ", or raise --timeout" if limits.has_flag else ", or too much work"
    overran = {
        "time": Problem("timeout", f"It was still running after {limits.seconds:g} s: an endless loop{advice}."),
        "output": Problem("output", "It was stopped at the limit on output."),
    }.get(stop.overrun)
    if not stop.context:
        how = f"status {stop.exit_code}" if stop.exit_code >= 0 else f"signal {-stop.exit_code}"
        return overran or Problem("exit", f"It ended the process, with {how}, and did not return.")
    number, reason, address = struct.unpack_from("<i4xi4xQ", stop.context)
    if number == signal.SIGSYS and isinstance(process, SealedProcess):
        return OUTSIDE
    if number == signal.SIGSEGV and (absent := process.image.absent_at(address)):
        raise absent
    machine, context = process.image.machine, stop.context[_CONTEXT:]
    saved = struct.unpack_from(f"<{len(machine.saved)}Q", context, machine.saved_at)
    registers = dict(zip(machine.saved, saved, strict=True))
    sp, pc = registers[machine.stack_pointer], registers[machine.counter]
    links = [registers[machine.link]] if machine.link else []
    verb, may_be_fetch = machine.page_fault(context)
    code = _Code(process)
    if any(name.startswith(END) and at == pc for name, at in process.image.addresses.items()):
        last = code.at(pc, is_return=True)
        return Problem("crash", "It ran off the end of its code, with no ret.", site=last and last[1])
    instruction, site = code.at(pc - machine.past_breakpoint * (number == signal.SIGTRAP)) or (None, None)
    if instruction and verb == "reached" and instruction.accesses:
        verb = "wrote" if any(access.stores for access in instruction.accesses) else "read"
    inside = "" if site else _mapped_name(stop.maps, pc)
    at_call = 0  # The stack pointer at the user's call into a library.
    words = () if site else struct.iter_unpack("<Q", process.kept(sp - sp % 8))
    if not site and (call := code.caller([*links, *(word for (word,) in words)])):
        at_call, site = 0 if links else sp - sp % 8 + 8 * call[0] + 8, call[1]
    suffix = f" This was inside {inside}." if inside else ""
    is_fault = number in (signal.SIGSEGV, signal.SIGBUS)
    is_return = bool(instruction and instruction.flow is Flow.RETURN)
    fault = instruction and Fault(machine, instruction, number, registers, process.kept)
    has_no_address = is_fault and (reason == _NO_ADDRESS or number == signal.SIGBUS)
    if overran:
        problem = overran
        if is_return and links and links[0] <= pc and code.caller(links):
            advice = f" It may be returning to the same place for ever: a call overwrites {machine.link}."
            problem = problem._replace(message=problem.message + advice)
    elif fault and (text := causes.refusal(fault)):
        problem = Problem("crash", text)
    elif fault and has_no_address and (found := causes.misalignment(fault)):
        problem = Problem("crash", found[0] + " For aligned arguments, use --align." * (slot_at(found[1]) in arrays))
    elif is_fault and reason == _NO_ADDRESS and inside and at_call % 16:
        problem = Problem("crash", causes.misaligned_call(at_call))
    elif is_fault and (is_return or (address == pc and may_be_fetch)):
        depth = STACK_POINTER - sp - 8 * is_return
        message = (
            "Its return address was overwritten." if is_return else f"It jumped to {pc:#x}, where there is no code."
        )
        if depth and is_return:
            message = f"It returned with rsp {abs(depth)} bytes too {'low' if depth > 0 else 'high'}."
        problem = Problem("crash", message)
    elif is_fault and reason != _NO_ADDRESS and (layout := arrays.get(slot_at(address))):
        array = layout.nearest(address)
        problem = stray_access(array, address - array.address, verb)
    else:
        problem = Problem("crash", _cause(number, reason, address, verb, instruction))
    return problem._replace(message=problem.message + suffix, site=site)


def _cause(number: int, reason: int, address: int, verb: str, instruction: Instruction | None) -> str:
    if number == signal.SIGTRAP:
        return causes.BREAKPOINT
    if number not in (signal.SIGSEGV, signal.SIGBUS):
        return f"It was stopped by {causes.signal_name(number)}."
    if reason == _NO_ADDRESS or number == signal.SIGBUS:
        if not instruction:
            return "An address was invalid or misaligned."
        if not instruction.accesses:
            return "It ran a privileged instruction, or jumped to an invalid address."
        return "An address was invalid."
    if slot_at(address) == STACK_SLOT:
        is_below = address < slot_address(STACK_SLOT)
        return "The stack overflowed." if is_below else f"It {verb} far above its own stack frame."
    if reason == 2 and verb == "wrote":
        return f"It wrote at the address {address:#x}, which is read-only."
    hint = ", a null pointer or a small number" if address < 0x10000 else ""
    return f"It {verb} at the address {address:#x}{hint}."
