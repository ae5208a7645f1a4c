"""How a program that was run came to its end, and what its user should know of the way there."""

import signal
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from subfloor.features.lab import crash
from subfloor.features.lab.causes import signal_name
from subfloor.features.lab.session import Session
from subfloor.features.lab.steps import Place, Recorder, Step
from subfloor.model.instruction import Flow
from subfloor.model.limits import Limits


class Ending(NamedTuple):
    kind: Literal["exit", "end", "crash", "time", "output"]
    message: str
    signal: str | None = None
    place: Place | None = None
    address: str | None = None  # The memory that a crash reached for.


def has_returned(session: Session) -> bool:
    return session.has_run_off and bool(session.last and session.last.flow is Flow.RETURN)


def ending_of(session: Session, recorder: Recorder, limits: Limits) -> tuple[Ending, int | None]:
    if session.has_run_off:
        how = "returned" if has_returned(session) else "ran off the end of its code"
        return Ending("end", f"It {how}."), 0
    if session.stop.kind == "overrun":
        return _overrun(session, recorder, limits), None
    if session.stop.kind == "signal":
        cause = crash.diagnose(session)
        place = recorder.place(cause.instruction) if cause.instruction else None
        address = None if cause.address is None else hex(cause.address)
        return Ending("crash", cause.text, signal_name(session.stop.number), place, address), 128 + session.stop.number
    was_in_main, stop = session.has_left_main, session.conclude()
    if overrun := session.debuggee.child.overrun:
        return Ending(overrun, _limit(overrun, limits)), None
    if stop.kind == "exited":
        return Ending("exit", f"It exited with status {stop.number}."), stop.number
    message = f"It was ended by a signal: {signal.strsignal(stop.number)}."
    if stop.number in (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGABRT):
        message += " That was in another thread, or after the program was replaced or began to exit."
    if was_in_main:
        message = "It crashed after main returned. main may not have restored a callee-saved register, or the stack."
    return Ending("crash", message, signal_name(stop.number)), 128 + stop.number


def _limit(overrun: str, limits: Limits) -> str:
    if overrun == "time":
        return limits.out_of_time
    return f"It was stopped after {limits.output / (1 << 20):g} MiB of output."


def _overrun(session: Session, recorder: Recorder, limits: Limits) -> Ending:
    executable, kind = session.executable, session.debuggee.child.overrun or "time"
    at = session.next if executable.is_own(session.counter) else crash.caller_of_library(session)[0]
    message = _limit(kind, limits)
    if at is None:
        return Ending(kind, message)
    ended = (i for i in executable.instructions if i.end == session.counter and session.machine.syscall_abi(i))
    waiting = next(ended, at if session.machine.syscall_abi(at) else None)
    back = [
        i
        for i in executable.instructions
        if i.flow is Flow.JUMP and any(t <= at.address <= i.address for t in i.targets)
    ]
    if back:
        jump = min(back, key=lambda i: i.address - i.targets[0])
        first, last = (executable.location(address) for address in (jump.targets[0], jump.address))
        lines = f" of lines {first.line} to {last.line}" if first and last else ""
        message += f" It was in the loop{lines}, which may never end."
    elif waiting:
        message += " It was waiting in this system call."
    elif at.flow is Flow.RETURN and session.machine.link:
        message += f" It may be returning to the same place for ever: a call overwrites {session.machine.link}."
    return Ending(kind, message, place=recorder.place(waiting or at))


def notes_on(session: Session, steps: Sequence[Step]) -> Iterator[str]:
    executable = session.executable
    for label in executable.labels:
        if label.name == "main" and executable.linked.shape == "fragment" and label.address != executable.linked.start:
            yield "main is not global (`global main`; GNU: `.globl main`), so it began at the first instruction."
    pointer = session.machine.stack_pointer
    top = session.initial[pointer]
    for step in steps:
        accesses = executable.instruction_at(int(step.address, 16)).accesses
        if session.debuggee.is_emulated and top % 16 and any(a.terms[:1] == ((pointer, 1),) for a in accesses):
            yield f"Line {step.line} uses sp while it is no multiple of 16. qemu allows that, but an Arm CPU crashes."
        top = int(step.changed[pointer], 16) if pointer in step.changed else top
        if (data := executable.data_in_code.get(int(step.address, 16))) and session.stop.kind != "signal":
            yield f"It ran {data.name}, which is declared as data, as instructions."
        if step.syscall and step.syscall.error:
            yield f"The system call on line {step.line} failed: {step.syscall}."
        if step.syscall and step.instruction.startswith("int"):
            yield "`int 0x80` is the 32-bit way into the kernel, and cuts pointers to 32 bits. `syscall` does not."
    if session.has_run_off and session.executable.linked.shape == "program":
        yield f"On its own it would crash there, since it never exits ({session.machine.exit_example})."
    elif session.has_run_off and session.executable.linked.shape == "main":
        yield "On its own it would crash there, since main never reaches a `ret`."
