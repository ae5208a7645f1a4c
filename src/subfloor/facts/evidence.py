"""Instructions as results cite them: a few that stand for the rest, each with its source line."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

from subfloor.model.debug import Debug, Frames, Location
from subfloor.model.instruction import Flow, Instruction, Work, show_address
from subfloor.model.names import short_name
from subfloor.model.program import Build, Diagnostic

if TYPE_CHECKING:
    from subfloor.analysis.body import Body

_MAX_CITED = 4
_NEXT = Flow.NEXT


class Cited(NamedTuple):
    address: str
    text: str
    alike: int  # How many instructions this one stands for, itself included.
    file: str | None
    line: int | None
    source: str | None


class Compiled(NamedTuple):
    source: str
    compiler: str
    version: str
    flags: tuple[str, ...]
    notes: tuple[str, ...]
    basis: Literal["observed", "estimated"] = "observed"
    warnings: tuple[Diagnostic, ...] = ()


def compiled(build: Build | None) -> Compiled | None:
    if build is None:
        return None
    basis: Literal["observed", "estimated"] = "estimated" if build.is_estimate else "observed"
    warnings = tuple(said._replace(file=shown_path(os.path.realpath(said.file))) for said in build.warnings)
    return Compiled(build.source, build.compiler, build.version, build.flags, build.notes, basis, warnings)


def shown_path(path: str) -> str:
    """Relative, if it is under the working folder."""
    return path.removeprefix(os.path.join(os.path.realpath(os.curdir), ""))


def as_operand(path: str) -> str:
    """For a command that is printed, which must not take it for a flag."""
    return os.path.join(os.curdir, path) if path.startswith("-") else path


def own_frame(body: "Body", frames: Frames) -> Location | None:
    """The innermost line in the function's own file, which says more than a line of some library's header."""
    located = [frame for frame in frames if frame.line]
    if not located:
        return None
    frame = next(frame for frame in located if frame.file == located[-1].file)
    return frame._replace(file=body.sources.real(frame.file))


def readable(body: "Body", instruction: Instruction) -> str:
    """The instruction, with names in place of the addresses that have one."""
    text, unit = instruction.text, body.unit
    addresses = [access.offset for access in instruction.accesses if not access.terms]
    if instruction.flow is not Flow.NEXT:
        addresses += [t for t in instruction.targets if instruction.flow is Flow.CALL or not body.function.holds(t)]
    elif instruction.form.work is Work.ADD:  # Taking an address; a plain move of a constant is a number.
        addresses += instruction.constants
    for address in addresses:
        number = show_address(address) if show_address(address) in text else str(address)
        if number in text and (name := unit.describe(address)):
            symbol, plus, rest = name.partition("+" if "+" in name else "@")
            before, _, after = text.rpartition(number)
            text = before + short_name(symbol) + plus + rest + after
    return text


def _debug_at(body: "Body", address: int) -> Debug:
    """Evidence may lie in a callee."""
    holder = None if body.function.holds(address) else body.unit.function_holding(address)
    return body.unit.debug(holder) if holder else body.debug


def cite(body: "Body", instructions: Sequence[Instruction], header: str = "") -> tuple[Cited, ...]:
    """Lines of `header` are preferred to those of the function's own file."""
    groups: dict[str, list[Instruction]] = {}
    for instruction in instructions:
        kind = instruction.form.mnemonic if instruction.flow is _NEXT else instruction.text
        groups.setdefault(kind, []).append(instruction)
    cited = []
    for first, *rest in list(groups.values())[:_MAX_CITED]:
        frames = _debug_at(body, first.address).frames(first.address)
        inner = tuple(frame for frame in frames if header and frame.line and body.sources.real(frame.file) == header)
        frame = own_frame(body, inner or frames)
        source = frame and body.sources.line(frame.file, frame.line)
        file, line = (shown_path(frame.file), frame.line) if frame else (None, None)
        cited.append(
            Cited(
                show_address(first.address),
                readable(body, first),
                1 + len(rest),
                file,
                line,
                source.strip() if source else None,
            )
        )
    return tuple(cited)
