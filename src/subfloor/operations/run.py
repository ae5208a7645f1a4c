"""Assemble, link and run a program, at full speed or step by step. Both run the user's code, in a child process."""

import signal
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Literal, NamedTuple

from subfloor.facts.evidence import Compiled, compiled, shown_path
from subfloor.features.lab import crash
from subfloor.features.lab.causes import signal_name
from subfloor.features.lab.elements import ELEMENTS, Element, shown
from subfloor.features.lab.executable import Executable
from subfloor.features.lab.linking import link
from subfloor.features.lab.session import Session, start
from subfloor.features.lab.steps import Lanes, Place, Recorder, Step, differing
from subfloor.host.confined import Console
from subfloor.host.files import scratch_folder
from subfloor.model.errors import SubfloorError
from subfloor.model.instruction import Flow
from subfloor.model.limits import Limits
from subfloor.model.program import Input
from subfloor.operations.fields import Option
from subfloor.operations.options import Stdin

_WATCHED_STEPS = 2_000  # `run` steps this far, to tell where a wild jump came from and which system calls failed.
_STACK = range(-16 << 20, 1 << 17)  # Around the first stack pointer.
_CLOCKS = ("rdtsc", "rdtscp", "mrs")
_COMPARED_BYTES, _KEPT_BYTES, _SHOWN_ELEMENTS = 16 << 20, 256, 16


class RunRequest(NamedTuple):
    inputs: Annotated[tuple[Input, ...], Option("", "the files of one program", offered=True)]
    arguments: Annotated[tuple[str, ...], Option("--arg ARG", "for the program", offered=True, is_verbatim=True)] = ()
    stdin: Stdin = b""  # None is subfloor's own.
    echo: bool = False  # Pass the program's output through as it comes.
    limits: Limits = Limits()
    types: Annotated[
        tuple[str, ...], Option("--as NAME=TYPE", "read a variable or vector as, say, uint8 or float32")
    ] = ()


class Ending(NamedTuple):
    kind: Literal["exit", "end", "crash", "time", "output"]
    message: str
    signal: str | None = None
    place: Place | None = None
    address: str | None = None  # The memory that a crash reached for.


class Variable(NamedTuple):
    name: str
    address: str
    size: int
    type: str
    initial: str  # Its first 256 bytes, in hexadecimal.
    changed_at: int | None  # The first element that changed; `before` and `after` start there.
    before: str | None
    after: str | None
    final: str = ""  # As `initial`. Empty if it could no longer be read.


class RunReport(NamedTuple):
    target: str
    stdout: str
    stderr: str
    exit_code: int | None  # 128 plus the signal after a crash; None if it was stopped at a limit.
    ending: Ending
    initial: dict[str, str]
    registers: dict[str, str]  # Empty if it ended inside a library.
    changed: list[str]  # Those that differ from the start, without what only a library left behind.
    flags: dict[str, bool]
    lanes: dict[str, Lanes]
    data: list[Variable]
    names: dict[str, str]  # For each value in a register that is an address, what is there.
    notes: list[str]
    builds: list[Compiled]
    steps: list[Step] | None = None
    truncated: bool = False  # It ran on after the last step.
    initial_flags: Mapping[str, bool] = {}

    @property
    def status(self) -> int:
        return 0 if self.exit_code == 0 else 1


def run(request: RunRequest) -> RunReport:
    """Run assembly or C, a whole program or a fragment, and show the registers and data that it changed."""
    return _run(request, _WATCHED_STEPS, _CLOCKS)._replace(steps=None, truncated=False)


def trace(request: RunRequest, limit: int) -> RunReport:
    """Run assembly step by step, and show what each instruction changed."""
    return _run(request, limit, ())


def _type(given: str) -> tuple[str, Element]:
    name, _, kind = given.partition("=")
    if kind not in ELEMENTS:
        raise SubfloorError(f"--as takes NAME=TYPE, not '{given:.40}'. The types are {', '.join(ELEMENTS)}.")
    return name, ELEMENTS[kind]


def _require_known(executable: Executable, recorder: Recorder) -> None:
    known = [*(variable.name for variable in executable.variables), *recorder.vector_names()]
    if unknown := [name for name in executable.chosen if name not in known]:
        raise SubfloorError(f"--as names {unknown[0]:.40}, which is no variable, nor a vector that the code writes.")


def _run(request: RunRequest, limit: int, unwatched: Sequence[str]) -> RunReport:
    with scratch_folder() as folder:
        executable = Executable(link(request.inputs, folder), dict(map(_type, request.types)))
        linked, machine = executable.linked, executable.machine
        console = Console(request.stdin, request.echo)
        with start([linked.path, *request.arguments], machine, request.limits.checked(), console) as program:
            session = Session(executable, program)
            recorder, steps = Recorder(session), list[Step]()
            _require_known(executable, recorder)
            held = [program.read(v.address, min(v.size, _COMPARED_BYTES)) for v in executable.variables]
            while not session.is_over and len(steps) < limit and session.next.mnemonic not in unwatched:
                step = recorder.step()
                may_print = (step.syscall or step.library) and not request.echo
                steps.append(step._replace(printed=recorder.printed()) if may_print else step)
            truncated = not session.is_over
            session.run_freely()

            is_there = session.stop.kind not in ("exited", "killed")
            is_own = is_there and (session.has_left_main or session.has_run_off or _is_in_own_code(session))
            names = (*machine.general, machine.counter, machine.flags)
            initial, registers = ({n: hex(values[n]) for n in names} for values in (session.initial, session.registers))
            initial_flags, flags = (
                {name: bool(values[machine.flags] >> bit & 1) for name, bit in machine.flag_bits.items()}
                for values in (session.initial, session.registers)
            )
            vectors, lanes = recorder.final_vectors() if is_own else ({}, {})
            data = list(_data(session, held))
            ending, exit_code = _ending(session, recorder, request.limits)
        output, errors = (
            bytes(stream).decode(errors="replace") for stream in (program.child.output, program.child.errors)
        )

    paths = {path: shown_path(path) for path in {step.file for step in steps} if path}
    steps = [step._replace(file=paths[step.file]) if step.file else step for step in steps]
    if ending.place and ending.place.file:
        ending = ending._replace(place=ending.place._replace(file=shown_path(ending.place.file)))
    state = (registers | vectors, [*_changed(session), *vectors], flags) if is_own else ({}, [], {})
    builds = list(filter(None, map(compiled, linked.builds)))
    notes = list(dict.fromkeys(_notes(session, steps)))
    return RunReport(
        machine.arch.name,
        output,
        errors,
        exit_code,
        ending,
        initial,
        *state,
        lanes,
        data,
        _names(session, steps, registers),
        notes,
        builds,
        steps,
        truncated,
        initial_flags,
    )


def _has_returned(session: Session) -> bool:
    return session.has_run_off and bool(session.last and session.last.flow is Flow.RETURN)


def _changed(session: Session) -> list[str]:
    convention, machine = session.executable.unit.convention, session.machine
    own = {name for instruction in session.executable.instructions for name in instruction.writes}
    own |= {convention.results[0], machine.stack_pointer}
    own -= {machine.stack_pointer} if session.has_left_main or _has_returned(session) else set()
    return [name for name in machine.general if name in own and session.registers[name] != session.initial[name]]


def _names(session: Session, steps: Sequence[Step], registers: dict[str, str]) -> dict[str, str]:
    names, top = {}, session.initial[session.machine.stack_pointer]
    for text in sorted(
        {value for values in (registers, *(step.changed for step in steps)) for value in values.values()}
    ):
        value = int(text, 16)
        if label := session.executable.label_at(value):
            names[text] = label.name_of(value)
        elif value - top in _STACK:
            names[text] = f"stack{value - top:+}".removesuffix("+0")
    return names


def _is_in_own_code(session: Session) -> bool:
    if session.stop.kind == "signal" and not session.debuggee.read(session.counter, 1):
        return True  # After a wild jump, the registers are still the user's.
    return session.executable.is_own(session.counter) or session.counter in session.executable.ends


def _data(session: Session, held: Sequence[bytes]) -> Iterator[Variable]:
    for variable, old in zip(session.executable.variables, held, strict=True):
        new, element = session.debuggee.read(variable.address, len(old)), session.executable.element_of(variable)
        same = Variable(
            variable.name, hex(variable.address), variable.size, str(element), old[:_KEPT_BYTES].hex(), None, None, None
        )._replace(final=new[:_KEPT_BYTES].hex())
        if not (span := differing(old, new)):
            yield same
            continue
        first = 0 if span.stop <= _SHOWN_ELEMENTS * element.size else span.start // element.size
        before, after = (shown(data[first * element.size :], element, _SHOWN_ELEMENTS) for data in (old, new))
        yield same._replace(changed_at=first, before=before, after=after)


def _ending(session: Session, recorder: Recorder, limits: Limits) -> tuple[Ending, int | None]:
    if session.has_run_off:
        how = "returned" if _has_returned(session) else "ran off the end of its code"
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
        check = "Check its condition, and what changes it." if jump.conditional else "Check the way out of it."
        message += f" It was in the loop{lines}, which may never end. {check}"
    elif waiting:
        message += " It was waiting in this system call."
    elif at.flow is Flow.RETURN and session.machine.link:
        message += f" It may be returning to the same place for ever: a call overwrites {session.machine.link}."
    return Ending(kind, message, place=recorder.place(waiting or at))


def _notes(session: Session, steps: Sequence[Step]) -> Iterator[str]:
    executable = session.executable
    for label in executable.labels:
        if label.name == "main" and executable.linked.shape == "fragment" and label.address != executable.linked.start:
            yield "main is not global, so it began at the first instruction. Add `global main` (GNU: `.globl main`)."
    pointer = session.machine.stack_pointer
    top = session.initial[pointer]
    for step in steps:
        accesses = executable.instruction_at(int(step.address, 16)).accesses
        if session.debuggee.is_emulated and top % 16 and any(a.terms[:1] == ((pointer, 1),) for a in accesses):
            yield f"Line {step.line} uses sp while it is no multiple of 16. qemu allows that, but an Arm CPU crashes."
        top = int(step.changed[pointer], 16) if pointer in step.changed else top
        if (data := executable.data_in_code.get(int(step.address, 16))) and session.stop.kind != "signal":
            yield f"It ran {data.name}, which is declared as data, as instructions. Data belongs in the section .data."
        if step.syscall and step.syscall.error:
            yield f"The system call on line {step.line} failed: {step.syscall}."
        if step.syscall and step.instruction.startswith("int"):
            yield "`int 0x80` is the 32-bit way into the kernel, and cuts pointers to 32 bits. Use `syscall`."
    if session.has_run_off and session.executable.linked.shape == "program":
        yield f"On its own it would crash there, since it never exits. End it with {session.machine.exit_example}."
    elif session.has_run_off and session.executable.linked.shape == "main":
        yield "On its own it would crash there. End main with `ret`."
