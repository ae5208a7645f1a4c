"""How a run ended, what it left in registers and data, and each step of a trace."""

import os
from collections.abc import Iterator, Sequence

from subfloor.arch import ARCHES
from subfloor.features.lab.ending import Ending
from subfloor.features.lab.machines import MACHINES
from subfloor.features.lab.steps import Lanes, Step
from subfloor.model.bits import signed
from subfloor.model.wording import plural
from subfloor.operations.run import RunReport
from subfloor.views.text import Row, Span, Style, build_rows, note_rows, prose, row

_MAX_NOTES, _MAX_COLUMN = 8, 40


def _number(text: str, names: dict[str, str]) -> str:
    """Decimal, with hexadecimal where that says something more."""
    if text in names:
        return f"{text} ({names[text]})"
    value = int(text, 16)
    if value >> 40 == 0x7F:  # Where Linux puts libraries and the heap.
        return text
    narrow = f", {signed(value, 32)} in 32 bits" if value >> 24 == 0xFF else ""
    return f"{signed(value)} ({text}{narrow})" if value > 9 else str(value)


def _lanes(lanes: Lanes) -> str:
    return f"[{', '.join(lanes.values)}] {lanes.type}"


def _effects(step: Step, report: RunReport) -> Iterator[Span]:
    if step.syscall:
        yield Span(str(step.syscall), "bad" if step.syscall.error else "flow")
    if step.taken is not None:
        yield Span("taken" if step.taken else "not taken", "flow")
    machine, others = MACHINES[ARCHES[report.target]], []
    if step.library or step.syscall:
        others = [name for name in machine.general[1:] if name in step.changed]
        others += [name for name in step.lanes if step.library and name.lstrip("xyzmv") != "0"]
    for name, value in step.changed.items():
        if name in others:
            continue
        if name in step.lanes:
            yield Span(f"{name} = {_lanes(step.lanes[name])}", "packed")
        elif name != machine.flags:
            yield Span(f"{name} = {_number(value, report.names)}")
    for write in step.memory:
        yield Span(f"[{write.place}] = {write.value}", "source")
    if others:
        yield Span(f"also changes {', '.join(others)}", "faint")
    elif step.flags:
        yield Span(" ".join(f"{name}={value:d}" for name, value in step.flags.items()), "faint")


def _step_rows(steps: Sequence[Step], report: RunReport) -> Iterator[Row]:
    is_one_file = len({step.file for step in steps}) == 1
    places = [
        step.address
        if not step.file
        else f"{step.line}"
        if is_one_file
        else f"{os.path.basename(step.file)}:{step.line}"
        for step in steps
    ]
    digits, room = max(len(str(len(steps))), 4), max(4, *map(len, places))
    column = min(max(len("instruction"), *(len(step.instruction) for step in steps)), _MAX_COLUMN)
    yield row(Span(f"{'step':>{digits}}  {'line':>{room}}  {'instruction':<{column}}  what changed", "faint"))
    for number, (step, place) in enumerate(zip(steps, places, strict=True), 1):
        spans = [Span(f"{number:>{digits}}  {place:>{room}}  ", "faint"), Span(f"{step.instruction:<{column}}")]
        yield Row(spans + [Span("  " + effect.text, effect.style) for effect in _effects(step, report)])


def _ending_rows(ending: Ending, is_warned: bool) -> Iterator[Row]:
    if ending.kind in ("exit", "end"):
        is_clean = ending.kind == "end" or ending.message.endswith(" 0.")
        style: Style = "good" if is_clean and not is_warned else "warning"
        yield row(Span(ending.message, style))
        return
    place = ending.place
    where = f"{place.file}:{place.line}  " if place and place.file else ""
    title = f"CRASHED  {ending.signal}" if ending.kind == "crash" else "STOPPED"
    yield row(Span(where, "faint"), Span(title, "bad"), f" at address {ending.address}" if ending.address else "")
    if place and place.source:
        yield row(Span(f"  {place.line:>8} | ", "faint"), Span(place.source, "source"))
    if place:
        yield row(Span(f"  {place.address:>8}   ", "faint"), place.instruction)
    yield prose(2, ending.message, "warning")


def _state_rows(report: RunReport) -> Iterator[Row]:
    values = {
        name: _lanes(report.lanes[name]) if name in report.lanes else _number(report.registers[name], report.names)
        for name in report.changed
    }
    if raised := [name for name, is_set in report.flags.items() if is_set]:
        values["flags"] = " ".join(raised)
    width = max(map(len, (*values, *(variable.name for variable in report.data if variable.after))), default=0)
    for name, text in values.items():
        yield row(Span(f"  {name:<{width}}  ", "title"), text)
    for variable in report.data:
        if variable.after:
            start = f"from element {variable.changed_at}: " if variable.changed_at else ""
            yield row(
                Span(f"  {variable.name:<{width}}  ", "title"),
                start + variable.after,
                Span(f"  was {variable.before}", "faint"),
            )


def rows(report: RunReport) -> Iterator[Row]:
    if report.steps:
        yield from _step_rows(report.steps, report)
        count = plural(len(report.steps), "step")
        cut = f"The trace was cut after {count}, and the program ran on. --steps allows more."
        yield row(Span(cut, "warning") if report.truncated else Span(f"{count}.", "faint"))
    yield from _ending_rows(report.ending, any(build.warnings for build in report.builds))
    yield from _state_rows(report)
    yield from note_rows(report.notes[:_MAX_NOTES])
    yield from build_rows(*report.builds)
