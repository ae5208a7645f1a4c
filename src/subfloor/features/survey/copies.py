"""What a survey keeps of each loop or kernel. These records need no analysis to be imported."""

from typing import NamedTuple

from subfloor.facts.registry import Value
from subfloor.features.survey.losses import Loss
from subfloor.features.survey.parts import Part
from subfloor.model.debug import Location
from subfloor.model.program import Build, Function, Unread


class Depth(NamedTuple):
    reads_all: bool = True  # Standard libraries too.
    is_brief: bool = False  # Loops get no facts and no shapes, which take a third of the time.


class Site(NamedTuple):
    """One copy of a source loop, or one kernel."""

    places: tuple[Location, ...]  # Where it is written, and then each call that it was inlined through.
    spans: tuple[range, ...]  # Of its own code, as offsets in the function.
    facts: dict[str, Value | None]
    losses: tuple[Loss, ...]
    cycles: float  # For one call of the function, by the static estimate.
    main: tuple[range, ...] = ()  # The spans of its main loop, if it has a finding.
    called: tuple[str, ...] = ()  # By that loop, if it is scalar.
    shapes: tuple[int, ...] = ()  # Of each of its machine loops.


class Copy(NamedTuple):
    """A site, with the function that it is in."""

    site: Site
    symbol: str
    size: int  # Of the function.
    written_in: str
    target: str
    is_kernel: bool
    origin: str  # Of its unit.
    library: str
    is_carried: bool  # Its library is another project's.
    part: Part
    build: Build | None


class Found(NamedTuple):
    copies: list[Copy]
    unread: list[Unread]
    functions: int


def offset_in(function: Function, address: int) -> int:
    """With its parts laid end to end, which a linker does not change."""
    before = 0
    for part in function.parts:
        if address in part:
            break
        before += len(part)
    return before + address - part.start
