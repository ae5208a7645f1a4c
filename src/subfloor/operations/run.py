"""Assemble, link and run a program, at full speed or step by step. Both run the user's code, in a child process."""

from collections.abc import Mapping, Sequence
from typing import Annotated, NamedTuple

from subfloor.facts.evidence import Compiled, compiled, shown_path
from subfloor.features.lab.elements import ELEMENTS, Element
from subfloor.features.lab.ending import Ending, ending_of, notes_on
from subfloor.features.lab.executable import Executable
from subfloor.features.lab.final_state import Variable, changed_registers, is_in_own_code, named_addresses, variables_of
from subfloor.features.lab.linking import link
from subfloor.features.lab.session import Session, start
from subfloor.features.lab.steps import Lanes, Recorder, Step
from subfloor.host.confined import Console
from subfloor.host.files import scratch_folder
from subfloor.model.errors import SubfloorError
from subfloor.model.limits import Limits
from subfloor.model.program import Input
from subfloor.operations.fields import Option
from subfloor.operations.options import Stdin

_WATCHED_STEPS = 2_000  # `run` steps this far, to tell where a wild jump came from and which system calls failed.
_CLOCKS = ("rdtsc", "rdtscp", "mrs")
_COMPARED_BYTES = 16 << 20


class RunRequest(NamedTuple):
    inputs: Annotated[tuple[Input, ...], Option("", "the files of one program", offered=True)]
    arguments: Annotated[tuple[str, ...], Option("--arg ARG", "for the program", offered=True, is_verbatim=True)] = ()
    stdin: Stdin = b""  # None is subfloor's own.
    echo: bool = False  # Pass the program's output through as it comes.
    limits: Limits = Limits()
    types: Annotated[
        tuple[str, ...], Option("--as NAME=TYPE", "read a variable or vector as, say, uint8 or float32")
    ] = ()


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
            is_own = is_there and (session.has_left_main or session.has_run_off or is_in_own_code(session))
            names = (*machine.general, machine.counter, machine.flags)
            initial, registers = ({n: hex(values[n]) for n in names} for values in (session.initial, session.registers))
            initial_flags, flags = (
                {name: bool(values[machine.flags] >> bit & 1) for name, bit in machine.flag_bits.items()}
                for values in (session.initial, session.registers)
            )
            vectors, lanes = recorder.final_vectors() if is_own else ({}, {})
            data = list(variables_of(session, held))
            ending, exit_code = ending_of(session, recorder, request.limits)
        output, errors = (
            bytes(stream).decode(errors="replace") for stream in (program.child.output, program.child.errors)
        )

    paths = {path: shown_path(path) for path in {step.file for step in steps} if path}
    steps = [step._replace(file=paths[step.file]) if step.file else step for step in steps]
    if ending.place and ending.place.file:
        ending = ending._replace(place=ending.place._replace(file=shown_path(ending.place.file)))
    builds = list(filter(None, map(compiled, linked.builds)))
    notes = list(dict.fromkeys(notes_on(session, steps)))
    return RunReport(
        target=machine.arch.name,
        stdout=output,
        stderr=errors,
        exit_code=exit_code,
        ending=ending,
        initial=initial,
        registers=registers | vectors if is_own else {},
        changed=[*changed_registers(session), *vectors] if is_own else [],
        flags=flags if is_own else {},
        lanes=lanes,
        data=data,
        names=named_addresses(session, steps, registers),
        notes=notes,
        builds=builds,
        steps=steps,
        truncated=truncated,
        initial_flags=initial_flags,
    )
