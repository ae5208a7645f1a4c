"""Why a program was stopped by a signal, and which of the user's instructions is to blame."""

import signal
from typing import NamedTuple

from subfloor.features.lab import causes
from subfloor.features.lab.machines.base import WORD, Fault, Reached
from subfloor.features.lab.session import Session
from subfloor.formats import elf
from subfloor.model.instruction import Flow, Instruction
from subfloor.model.wording import listed, plural

_NULL_PAGE, _NEAR, _STACK_SEARCH, _DEEP = 1 << 16, 1 << 16, 1 << 14, 1 << 19
_RAN_DATA = "It ran into data, and took the bytes for instructions."


class Cause(NamedTuple):
    instruction: Instruction | None  # The user's, if it can be told.
    text: str
    address: int | None = None  # The memory that it reached for.


def caller_of_library(session: Session) -> tuple[Instruction | None, int | None]:
    """The user's call that led out of their code, and the stack pointer just before it."""
    machine, executable = session.machine, session.executable
    if session.last:
        return session.last, session.before[machine.stack_pointer]
    if machine.link and (call := executable.call_before(session.registers[machine.link])):
        return call, None
    top = session.registers[machine.stack_pointer]
    stack = session.debuggee.read(top, _STACK_SEARCH)
    for at in range(0, len(stack) - 7, 4):
        word = int.from_bytes(stack[at : at + 8], "little")
        if executable.is_own(word - 1) and (call := executable.call_before(word)):
            return call, None if machine.link else top + at + 8
    return None, None


def diagnose(session: Session) -> Cause:
    executable, stop, counter = session.executable, session.stop, session.counter
    if stop.number == signal.SIGTRAP:
        at = session.last or next(
            (i for i in executable.instructions if i.flow is Flow.STOP and counter in (i.end, i.address)), None
        )
        return Cause(at, causes.BREAKPOINT)
    if session.in_data:
        return Cause(session.in_data, _RAN_DATA)
    if executable.is_own(counter):
        return _in_own_code(session, session.next)
    is_wild = stop.address == counter or not session.debuggee.read(counter, 1)
    section = executable.section_at(counter)
    if is_wild or (section and not section.flags & elf.SHF_EXECUTE):
        return _wild_jump(session)
    call, pointer = caller_of_library(session)
    if call and call.flow is Flow.RETURN:
        return _wild_jump(session)
    text = "It crashed inside the library function that this calls."
    if stop.number == signal.SIGABRT:
        text = "The library function that this calls aborted the program."
    elif call and call.flow is Flow.CALL and pointer and pointer % 16 and stop.address is None:
        text = causes.misaligned_call(pointer)
    elif _is_overflow(session, stop.address):
        text = _overflow(session)
    return Cause(call, text if call else "It crashed outside your code.", stop.address)


def _wild_jump(session: Session) -> Cause:
    executable, machine, counter = session.executable, session.machine, session.counter
    top = session.registers[machine.stack_pointer]
    jump = session.last
    if jump is None:
        returned = (session.registers[machine.link] if machine.link else session.word_at(top - 8)) == counter
        called = executable.call_before(session.registers[machine.link] if machine.link else session.word_at(top))
        suspects = [
            i
            for i in executable.instructions
            if (i.flow is Flow.RETURN and returned)
            or counter in i.targets
            or (i.flow is Flow.JUMP and not i.targets and counter in map(session.registers.get, i.reads))
        ]
        jump = suspects[0] if len(suspects) == 1 else None if suspects else called
        if jump is None and suspects:
            lines = listed(str(at.line) for i in suspects if (at := executable.location(i.address)))
            return Cause(None, f"It went to {counter:#x}, where there is no code, from one of lines {lines}.", counter)
    if jump and jump.flow is Flow.RETURN:
        return Cause(jump, _bad_return(session, counter, top - (0 if machine.link else 8)), counter)
    name = executable.name_of(counter)
    place = f"{name}, which is data and cannot be run" if name else f"{counter:#x}, where there is no code"
    return Cause(jump, f"It jumped to {place}.", counter)


def _bad_return(session: Session, target: int, top: int) -> str:
    machine = session.machine
    if (
        session.executable.linked.shape == "program"
        and top == session.initial[machine.stack_pointer]
        and (not machine.link or not target)
    ):
        return f"Nothing called _start, so there is nowhere to return to. Programs end with {machine.exit_example}."
    if machine.link:
        return f"It returned to {target:#x}, where there is no code: {machine.link} did not hold the return address."
    return f"It took {target:#x} from the stack, which is no return address."


def _is_overflow(session: Session, address: int | None) -> bool:
    pointer = session.machine.stack_pointer
    top = session.registers[pointer]
    return address is not None and abs(address - top) < _NEAR and _DEEP < session.initial[pointer] - top < 1 << 40


def _overflow(session: Session) -> str:
    pointer = session.machine.stack_pointer
    depth = (session.initial[pointer] - session.registers[pointer]) / (1 << 20)
    return f"The stack overflowed, {depth:.0f} MiB deep."


def _in_own_code(session: Session, instruction: Instruction) -> Cause:
    number = session.stop.number
    if session.executable.is_data(instruction.address):
        return Cause(instruction, _RAN_DATA)
    fault = Fault(session.machine, instruction, number, session.registers, session.debuggee.read)
    if number not in (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE):
        return Cause(session.last or instruction, f"It was sent a signal here: {signal.strsignal(number)}.")
    return Cause(instruction, text) if (text := causes.refusal(fault)) else _memory_fault(session, fault)


def _is_readable(session: Session, place: Reached) -> bool:
    size = place.access.size or 1
    return len(session.debuggee.read(place.address, size)) == size


def _memory_fault(session: Session, fault: Fault) -> Cause:
    registers, reported, instruction = session.registers, session.stop.address, fault.instruction
    pointer, reached = session.machine.stack_pointer, fault.reached
    if reported is None:
        if instruction.flow is Flow.RETURN:  # The CPU refuses an address with wild upper bits before it goes there.
            target = session.word_at(registers[pointer])
            return Cause(instruction, _bad_return(session, target, registers[pointer]), target)
        if instruction.flow is not Flow.NEXT and not any(not session.debuggee.read(at, 1) for _, at in reached):
            return Cause(instruction, "It jumps to something that is no address.")
    if (reported is None or fault.signal == signal.SIGBUS) and (found := causes.misalignment(fault)):
        return Cause(instruction, *found)
    if reported is not None and reached:
        reached.sort(key=lambda place: (reported - place.address) & WORD)
    else:
        reached.sort(key=lambda place: (_is_readable(session, place), not place.access.stores))
    faulty, address = reached[0] if reached else (None, reported)
    if _is_overflow(session, address):
        return Cause(instruction, _overflow(session), address)
    if address is None:
        return Cause(instruction, "It reached memory that it may not use.")
    verb = "writes" if (faulty.stores if faulty else instruction.flow is Flow.CALL) else "reads"
    if session.executable.syntax == "att" and faulty and not faulty.terms and address < _NULL_PAGE and verb == "reads":
        said = f"It reads address {address:#x}. In AT&T syntax, the number itself is ${address}."
        return Cause(instruction, said, address)
    held = listed(f"{name} is {registers[name]:#x}" for name, _ in (faulty.terms if faulty else ()))
    return Cause(instruction, f"It {verb} {_place(session, address, verb)}{f' Here {held}.' if held else ''}", address)


def _place(session: Session, address: int, verb: str) -> str:
    executable = session.executable
    section, label = executable.section_at(address), executable.label_before(address)
    if section and not section.flags & elf.SHF_WRITE and verb == "writes":
        name = executable.name_of(address) or hex(address)
        return f"{name}, which is in the read-only section {section.name}."
    if address < _NULL_PAGE:
        return f"address {address:#x}, where there is no memory. A pointer is null, or a number is used as an address."
    if label and 0 <= (past := address - label.address - label.size) < 16 * _NEAR:
        return f"{address:#x}, {plural(past, 'byte')} past the end of {label.name}."
    if 0 <= address - session.initial[session.machine.stack_pointer] < 16 * _NEAR:
        return f"{address:#x}, above the top of the stack."
    return f"{address:#x}, where it has no memory."
