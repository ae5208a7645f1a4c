"""Why a program was stopped by a signal, and which of the user's instructions is to blame."""

import re
import signal
from typing import NamedTuple

from subfloor.formats import elf
from subfloor.isa.host_features import lacking
from subfloor.lab.machines import WORD, address_of, signed
from subfloor.lab.session import Session
from subfloor.model.instruction import Flow, Instruction, Work
from subfloor.model.wording import listed, plural

_PRIVILEGED = re.compile(
    r"hlt|cli|sti|in|out|(in|out)s[bwd]|[rw][dr]msr|l[gil]dt|ltr|invd|wbinvd|invlpg|swapgs|m[rs]{2}"
)
_ALIGNED = re.compile(r"v?mov(ap.|dqa\d*|nt.*)|(?!v|movu|movdqu|lddqu|pcmp.str).*")
_NULL_PAGE, _NEAR, _STACK_SEARCH, _DEEP = 1 << 16, 1 << 16, 1 << 14, 1 << 19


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
        return Cause(at, "It reached a breakpoint instruction. Remove it; `subfloor trace` shows every step.")
    if executable.is_own(counter):
        return _in_own_code(session, session.next)
    is_wild = stop.address == counter or not session.debuggee.read(counter, 1)
    section = executable.section_at(counter)
    if is_wild or (section and not section.flags & elf.SHF_EXECUTE):
        return _wild_jump(session)
    call, pointer = caller_of_library(session)
    if call and call.flow is Flow.RETURN:
        return _wild_jump(session)
    text = (
        "It crashed inside the library function that this calls. Check the arguments: "
        "a pointer may be wrong, a string may lack its final 0."
    )
    if stop.number == signal.SIGABRT:
        text = "The library function that this calls aborted the program."
    elif call and call.flow is Flow.CALL and pointer and pointer % 16 and stop.address is None:
        text = (
            f"It crashed inside the library function, and the stack was {pointer % 16} bytes off a 16-byte boundary at "
            f"the call. Lower it by {pointer % 16} before the call, and raise it again after."
        )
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
    advice = " Code belongs in the section .text." if name else " Check the register or table that holds the target."
    return Cause(jump, f"It jumped to {place}.{advice}", counter)


def _bad_return(session: Session, target: int, top: int) -> str:
    machine = session.machine
    if (
        session.executable.linked.shape == "program"
        and top == session.initial[machine.stack_pointer]
        and (not machine.link or not target)
    ):
        return f"Nothing called _start, so there is nowhere to return to. End with {machine.exit_example}."
    if machine.link:
        return (
            f"It returned to {target:#x}, where there is no code. Save {machine.link} at entry, "
            "and restore it from the same place."
        )
    return (
        f"It took {target:#x} from the stack, which is no return address. "
        "Every push needs its pop before ret, and nothing may write over the return address."
    )


def _is_overflow(session: Session, address: int | None) -> bool:
    pointer = session.machine.stack_pointer
    top = session.registers[pointer]
    return address is not None and abs(address - top) < _NEAR and _DEEP < session.initial[pointer] - top < 1 << 40


def _overflow(session: Session) -> str:
    pointer = session.machine.stack_pointer
    depth = (session.initial[pointer] - session.registers[pointer]) / (1 << 20)
    return (
        f"The stack overflowed, {depth:.0f} MiB deep. Look for recursion without an end, "
        "or a loop that pushes more than it pops."
    )


def _in_own_code(session: Session, instruction: Instruction) -> Cause:
    executable, number, name = session.executable, session.stop.number, instruction.mnemonic
    if executable.is_data(instruction.address):
        return Cause(
            instruction,
            "It ran into data, and took the bytes for instructions. Exit or jump before them, or move them to .data.",
        )
    if _PRIVILEGED.fullmatch(name) or re.search(r"\b[cd]r\d\b", instruction.text):
        return Cause(
            instruction, f"Only the kernel may run this instruction. To stop, use {session.machine.exit_example}."
        )
    if name == "int":
        return Cause(
            instruction,
            "This interrupt is for DOS, the BIOS or 32-bit programs. Use `syscall`, with the 64-bit numbers.",
        )
    if number == signal.SIGILL:
        if missing := lacking(instruction.form, session.machine.family):
            return Cause(instruction, f"This CPU lacks {listed(missing)}, which the instruction needs.")
        if instruction.form.work is Work.UNDECODED:
            return Cause(instruction, "These bytes are no instruction. The program may have run into data.")
        is_trap = instruction.flow is Flow.STOP
        return Cause(instruction, "This instruction always traps." if is_trap else "This CPU refuses the instruction.")
    if number == signal.SIGFPE:
        return Cause(instruction, _division(session, instruction))
    if number in (signal.SIGSEGV, signal.SIGBUS):
        return _memory_fault(session, instruction)
    return Cause(session.last or instruction, f"It was sent a signal here: {signal.strsignal(number)}.")


def _division(session: Session, instruction: Instruction) -> str:
    if instruction.mnemonic not in ("div", "idiv"):
        return "A floating-point exception that was unmasked occurred."
    operand = instruction.text.split()[-1].lstrip("%")
    if instruction.accesses:
        size = instruction.accesses[0].size
        data = session.debuggee.read(address_of(instruction, instruction.accesses[0], session.registers) or 0, size)
        divisor = int.from_bytes(data, "little")
    else:
        size = (
            1
            if re.search(r"[lh]$|\db$", operand)
            else 4
            if re.search(r"^e|\dd$", operand)
            else 8
            if re.fullmatch(r"r(\d+|\D\D)", operand)
            else 2
        )
        stem = re.sub(r"^[re]?([a-d])[xlh]$", r"\1x", re.sub(r"^[re]|(?<=\d)[bwd]$|(?<=[ip])l$", "", operand))
        divisor = session.registers[f"r{stem}"] >> 8 * operand.endswith("h") & (1 << 8 * size) - 1
    if not divisor:
        return "It divides by zero."
    upper = {1: "ah", 2: "dx", 4: "edx", 8: "rdx"}[size]
    fix = (
        f"Zero {upper} first."
        if instruction.mnemonic == "div"
        else f"Extend the sign first, with {({1: 'cbw', 2: 'cwd', 4: 'cdq', 8: 'cqo'})[size]}."
    )
    lower = signed(session.registers["rax"], 8 * size)
    if instruction.mnemonic == "idiv" and signed(divisor, 8 * size) == -1 and lower == -(1 << 8 * size - 1):
        return "The quotient does not fit: the most negative number is divided by -1."
    return f"The quotient does not fit, since {upper} is the upper half of the dividend. {fix}"


def _memory_fault(session: Session, instruction: Instruction) -> Cause:
    registers, reported = session.registers, session.stop.address
    pointer = session.machine.stack_pointer
    reached = [(a, at) for a in instruction.accesses if (at := address_of(instruction, a, registers)) is not None]
    if reported is None:
        if instruction.flow is Flow.RETURN:  # The CPU refuses an address with wild upper bits before it goes there.
            target = session.word_at(registers[pointer])
            return Cause(instruction, _bad_return(session, target, registers[pointer]), target)
        if instruction.flow is not Flow.NEXT and not any(not session.debuggee.read(at, 1) for _, at in reached):
            return Cause(instruction, "It jumps to something that is no address. Check what holds the target.")
        for access, at in reached:
            is_strict = _ALIGNED.fullmatch(instruction.mnemonic) and not session.machine.link
            if is_strict and access.size >= 16 and at % access.size and session.debuggee.read(at, 1):
                return Cause(
                    instruction,
                    f"It needs an address that is a multiple of {access.size}, and {at:#x} is {at % access.size} past "
                    "one. Align the data, or load it with an unaligned move such as movups.",
                    at,
                )
            if session.stop.number == signal.SIGBUS and session.machine.link:
                what = (
                    "the stack pointer has to be a multiple of 16"
                    if access.terms[:1] == ((pointer, 1),)
                    else "this access has to be aligned"
                )
                return Cause(instruction, f"{at:#x} is misaligned: {what}.", at)
    if reported is not None and reached:
        reached.sort(key=lambda pair: (reported - pair[1]) & WORD)
    else:
        reached.sort(
            key=lambda pair: (
                len(session.debuggee.read(pair[1], pair[0].size or 1)) == (pair[0].size or 1),
                not pair[0].stores,
            )
        )
    faulty, address = reached[0] if reached else (None, reported)
    if _is_overflow(session, address):
        return Cause(instruction, _overflow(session), address)
    if address is None:
        return Cause(instruction, "It reached memory that it may not use.")
    verb = "writes" if (faulty.stores if faulty else instruction.flow is Flow.CALL) else "reads"
    held = listed(f"{name} is {registers[name]:#x}" for name, _ in (faulty.terms if faulty else ()))
    return Cause(instruction, f"It {verb} {_place(session, address, verb)}{f' Here {held}.' if held else ''}", address)


def _place(session: Session, address: int, verb: str) -> str:
    executable = session.executable
    section, label = executable.section_at(address), executable.label_before(address)
    if section and not section.flags & elf.SHF_WRITE and verb == "writes":
        name = executable.name_of(address) or hex(address)
        return f"{name}, which is in the read-only section {section.name}. Put what changes in .data or .bss."
    if address < _NULL_PAGE:
        return f"address {address:#x}, where there is no memory. A pointer is null, or a number is used as an address."
    if label and 0 <= (past := address - label.address - label.size) < 16 * _NEAR:
        return (
            f"{address:#x}, {plural(past, 'byte')} past the end of {label.name}. Check the index, "
            "and where the loop ends."
        )
    if 0 <= address - session.initial[session.machine.stack_pointer] < 16 * _NEAR:
        return f"{address:#x}, above the top of the stack. It may pop more than it pushed."
    return (
        f"{address:#x}, where it has no memory. A value may be used in place of its address, "
        "or a pointer was cut to 32 bits."
    )
