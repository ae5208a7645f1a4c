"""What costs too much to find for every loop, and is found for those that are shown: causes and listings."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from subfloor import toolchains
from subfloor.analysis.body import Body
from subfloor.analysis.source.sources import Sources
from subfloor.facts.evidence import readable
from subfloor.facts.source_causes import cause_at, is_patchable
from subfloor.features.survey.copies import Copy, offset_in
from subfloor.features.survey.ranking import Folded
from subfloor.host.files import read_text
from subfloor.host.parallel import each
from subfloor.loading import load
from subfloor.model.debug import Location
from subfloor.model.errors import SubfloorError, Unknown
from subfloor.model.grouping import grouped
from subfloor.model.program import Function

_MAX_LISTED, _MAX_SOURCE = 120, 40
_SECONDS_A_FILE = 0.1


class Excerpt(NamedTuple):
    first_line: int
    source: tuple[str, ...]
    listing: tuple[tuple[int | None, str], ...]  # Each instruction, with its line if that is in this file.


class Details(NamedTuple):
    cause: str = ""
    excerpt: Excerpt | None = None


def _cause(row: Folded) -> str:
    build, site = row.worst.build, row.worst.site
    is_c = toolchains.language_of(row.worst.part.input.path) in ("c", "c++")
    if not (build and build.command and is_c and site.places and is_patchable(build, site.places[0].file)):
        return ""
    is_scalar = any(loss.kind == "scalar" for loss in site.losses)
    return cause_at(build, site.places, row.worst.symbol, site.called) if is_scalar else ""


def _listing(body: Body, spans: Sequence[range], file: str) -> Iterator[tuple[int | None, str]]:
    shown = [i for i in body.code if any(offset_in(body.function, i.address) in span for span in spans)]
    for instruction in shown[:_MAX_LISTED]:
        frames = body.debug.frames(instruction.address)
        line = next((frame.line for frame in frames if frame.line and body.sources.real(frame.file) == file), None)
        yield line, readable(body, instruction)


def _excerpt(place: Location | None, body: Body, spans: Sequence[range]) -> Excerpt:
    listing = tuple(_listing(body, spans, place.file if place else ""))
    text = read_text(place.file) if place else None
    first = place.line if place and text else 0
    last = max((line for line, _ in listing if line and line < first + _MAX_SOURCE), default=first) + 1
    return Excerpt(first, tuple(text.split("\n")[first - 1 : max(last, first + 3)]) if text else (), listing)


def _is_of(copy: Copy, function: Function) -> bool:
    return (function.unit.origin, function.target.name, function.size) == (copy.origin, copy.target, copy.size)


def _excerpts(rows: Sequence[Folded]) -> list[Excerpt | None]:
    """Of rows from one part. Its build is in the cache by now, and no analysis is needed."""
    part, found = rows[0].worst.part, dict[int, Excerpt]()
    with suppress(SubfloorError, Unknown):  # The file has changed since it was read.
        program = load(part.input, part.command, lines_only=True)
        sources = Sources(program.build)
        namesakes = grouped((function.symbol, function) for function in program.functions)
        for number, row in enumerate(rows):
            if same := [f for f in namesakes.get(row.worst.symbol, ()) if _is_of(row.worst, f)]:
                found[number] = _excerpt(row.place, Body(same[0], sources), row.worst.site.main)
    return [found.get(number) for number in range(len(rows))]


def details_of(rows: Sequence[Folded], causes: int, excerpts: int) -> dict[int, Details]:
    """By the position of each row that has a finding. So many of the first get each kind of detail."""
    first = enumerate(rows[: max(causes, excerpts)])
    groups = list(grouped((row.worst.part, number) for number, row in first if row.worst.site.losses).values())

    def of_one_part(numbers: list[int]) -> list[Details]:
        listed = [number for number in numbers if number < excerpts]
        found = dict(zip(listed, _excerpts([rows[n] for n in listed]), strict=True)) if listed else {}
        return [Details(_cause(rows[number]) if number < causes else "", found.get(number)) for number in numbers]

    found = each(
        of_one_part,
        groups,
        what="Reading the source of the first rows",
        name=lambda numbers: os.path.basename(rows[numbers[0]].worst.part.input.path),
        seconds=lambda _: _SECONDS_A_FILE,
    )
    return {n: one for numbers, own in zip(groups, found, strict=True) for n, one in zip(numbers, own, strict=True)}
