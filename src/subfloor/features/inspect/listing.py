"""A function's instructions with their source, labels and loops, ready for any front end to draw."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from subfloor.analysis.body import Body
from subfloor.facts.evidence import own_frame, readable, shown_path
from subfloor.facts.scope import Scope
from subfloor.features.inspect.loop_timing import Timing, cycles_text
from subfloor.model.debug import Location
from subfloor.model.errors import Unknown
from subfloor.model.instruction import Flow, Instruction, Work, show_address
from subfloor.model.names import short_name

if TYPE_CHECKING:
    from subfloor.features.inspect.gpu_timing import Estimate


class Line(NamedTuple):
    address: str
    text: str
    work: str
    is_packed: bool
    label: str | None
    loops: tuple[int, ...]  # The numbers of the loops that it is in, outermost first.
    comment: str | None
    file: str | None
    line: int | None
    source: str | None
    inlined: str | None
    ptx: tuple[str, ...]  # The PTX from the same source line, where that line first appears.
    explanation: str | None = None
    estimate: "Estimate | None" = None  # On a GPU: what it waits for, and how it loads.
    chain: int | None = None  # The number of the carried chain that it is a step of, within this listing.


class _Marks(NamedTuple):
    labels: dict[int, str]
    loops: dict[int, tuple[int, ...]]
    comments: dict[int, list[str]]
    packed: set[int]


def _marks(body: Body, code: list[Instruction]) -> _Marks:
    inside = {instruction.address for instruction in code}
    targets = {target for i in code if i.flow is Flow.JUMP for target in i.targets if target in inside}
    marks = _Marks({}, {}, {}, set())
    try:
        targets.update(code[index].address for table in body.control.tables.values() for index in table)
        _mark_analyses(body, marks)
    except Unknown:
        pass  # The listing is still worth showing; the findings say what is missing.
    marks.labels.update((address, f".L{number}") for number, address in enumerate(sorted(targets), 1))
    marks.labels.update((part.start, f"{body.function.short_name}.cold") for part in body.function.parts[1:])
    marks.labels.update((address, short_name(name)) for address, name in body.unit.routines(body.function).items())
    return marks


def _mark_analyses(body: Body, marks: _Marks) -> None:
    def comment(index: int, text: str) -> None:
        marks.comments.setdefault(index, []).append(text)

    for index, table in body.control.tables.items():
        comment(index, f"jump table, {len(table)} targets")
    for call in body.control.calls:
        if call.is_tail or (call.names and not call.is_direct):
            callees = [] if call.is_direct else [f"to {short_name(name)}" for name in call.names[:1]]
            comment(call.at, " ".join(["tail call", *callees] if call.is_tail else callees))
    loops = body.sure_control.graph.loops
    for number, loop in sorted(enumerate(loops, 1), key=lambda pair: pair[1].depth):
        marks.loops.update((index, (*marks.loops.get(index, ()), number)) for index in loop.indices)
        if not body.function.target.is_gpu:
            marks.packed.update(body.vectors.loop(loop).packed)
    for group in body.groups:
        for loop in group.loops:
            name = f"loop at line {group.origin.line}" if group.origin else "loop"
            role = "" if len(group.loops) == 1 else ", main" if loop is group.main else ", remainder or fallback"
            comment(loop.header.indices[0], name + role)
    for index, stores in dict.fromkeys((touch.at, touch.stores) for touch in body.spills.certain):
        comment(index, "spill" if stores else "reload")


def _portable_lines(body: Body) -> dict[Location, list[str]]:
    portable = body.unit.portable(body.function)
    lines: dict[Location, list[str]] = {}
    if portable:
        other = Body(portable, body.sources)
        for instruction in portable.unit.decode(portable):
            if frame := own_frame(other, other.debug.frames(instruction.address)):
                lines.setdefault(Location(frame.file, frame.line), []).append(instruction.text)
    return lines


def _estimates(body: Body) -> "dict[int, Estimate]":
    if not body.unit.threads:
        return {}
    from subfloor.features.inspect.gpu_timing import timing_of

    timing = timing_of(body)
    return timing.estimates() if timing else {}


def listing(scope: Scope, syntax: str) -> Iterator[Line]:
    body = scope.body
    try:
        code = body.unit.decode(body.function, syntax)
    except Unknown:
        return
    marks, ptx = _marks(body, code), _portable_lines(body)
    estimates = _estimates(body)
    wanted = {index for loop in scope.loops for index in loop.indices} or set(scope.indices) if scope.line else None
    outer = min((loop.depth for loop in scope.loops), default=0)
    last = max((index for index, i in enumerate(code) if i.form.work is not Work.PADDING), default=0)
    for index, instruction in enumerate(code[: last + 1]):
        if wanted is not None and index not in wanted:
            continue
        text = readable(body, instruction)
        if instruction.flow is Flow.JUMP and instruction.targets and instruction.targets[0] in marks.labels:
            shown = show_address(instruction.targets[0])
            before, found, after = text.rpartition(shown if shown in text or len(shown) > 3 else shown[2:])
            text = before + marks.labels[instruction.targets[0]] + after if found else text
        frames = body.debug.frames(instruction.address)
        frame = own_frame(body, frames)
        source = body.sources.line(frame.file, frame.line) if frame else None
        yield Line(
            show_address(instruction.address),
            text,
            instruction.form.work.name.lower(),
            index in marks.packed,
            marks.labels.get(instruction.address),
            marks.loops.get(index, ())[outer:],
            "; ".join(marks.comments.get(index, ())) or None,
            shown_path(frame.file) if frame else None,
            frame.line if frame else None,
            source.strip() if source else None,
            short_name(frame.function) if frame and frame.function else None,
            tuple(ptx.pop(Location(frame.file, frame.line), ())) if frame else (),
            estimate=estimates.get(index),
        )


def with_chains(lines: list[Line], timings: Sequence[Timing]) -> list[Line]:
    """The same lines, with each loop's carried chain marked. One of a single cycle is a counter, and limits nothing."""
    marked, position = list(lines), {line.address: n for n, line in enumerate(lines)}
    for number, timing in enumerate((timing for timing in timings if timing.latency > 1), 1):
        for address in filter(position.__contains__, timing.chain):
            line = lines[position[address]]
            note = f"chain: ~{cycles_text(timing.latency)} a trip" if address == timing.chain[-1] else None
            comment = "; ".join(filter(None, (line.comment, note))) or None
            marked[position[address]] = line._replace(chain=number, comment=comment)
    return marked


def explained(lines: list[Line], scope: Scope) -> list[Line]:
    """The same lines, each with a sentence on what its instruction does."""
    from subfloor.features.explain import sentence

    arch = scope.function.target.arch
    # The body's own code has Intel's names, whatever syntax the lines are in.
    decoded = scope.body.code if scope.body.is_decoded else scope.function.unit.decode(scope.function)
    code = {show_address(instruction.address): instruction for instruction in decoded}
    return [
        line._replace(explanation=sentence(arch, code[line.address].mnemonic, code[line.address].text))
        for line in lines
    ]
