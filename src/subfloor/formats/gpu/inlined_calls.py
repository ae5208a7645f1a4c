"""Which inlined call each instruction of a cubin belongs to.

ptxas starts no row of its line table where only the call changes, so one copy of a line takes the code of another. A
second table says which line of PTX each instruction came from, and that puts it right.
"""

import re
from collections.abc import Iterator
from os.path import basename
from typing import NamedTuple

from subfloor.model.debug import Debug, Frames

_BRANCH = re.compile(r"(@\S+\s+)?(bra|brx|ret|exit)\b")


class Restated(NamedTuple):
    debug: Debug
    blurred: frozenset[tuple[str, int]] = frozenset()  # The lines whose copies still cannot be told apart.


def _rows(debug: Debug, ptx_lines: Debug) -> Iterator[tuple[int, Frames, int]]:
    """Each address at which either table starts a row, with what the one says, and the other's line of PTX."""
    for address in sorted({*debug.starts, *ptx_lines.starts}):
        at = ptx_lines.frames(address)
        yield address, debug.frames(address), at[0].line if at else 0


def _with(debug: Debug, rows: dict[int, Frames]) -> Debug:
    return debug._replace(starts=tuple(rows), stacks=tuple(rows.values()))


def from_ptx(debug: Debug, ptx_lines: Debug, locations: Debug) -> Restated:
    """With the PTX at hand, whose `locations` name the calls."""
    rows: dict[int, Frames] = {}
    latest: dict[tuple[str, int], Frames] = {}
    for address, own, line in _rows(debug, ptx_lines):
        theirs = locations.frames(line) if line else ()
        if own and theirs and own[0].line == theirs[0].line and basename(own[0].file) == basename(theirs[0].file):
            latest[own[0][:2]] = (own[0]._replace(function=theirs[0].function), *theirs[1:])
        rows[address] = latest.get(own[0][:2], own) if own else own
    return Restated(_with(debug, rows))


class Stretch(NamedTuple):
    """Lines of PTX with one location."""

    start: int
    call: int  # Where the latest location starts that may be of a call not met before.


_NOWHERE = Stretch(0, 0)  # Of what the assembler adds, such as fetching the stack pointer.


def stretches(text: str) -> dict[int, Stretch]:
    """By line. A cubin's copy of the PTX has a blank for each `.loc`, and a new call takes two or more of those."""
    found: dict[int, Stretch] = {}
    stretch, blanks, last = _NOWHERE, 0, ""
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if not line:
            blanks += 1
            continue
        # The compiler itself leaves one between basic blocks.
        locations = blanks - bool(_BRANCH.match(last) or line.endswith(":"))
        if locations > 0:
            stretch = Stretch(number, number if locations > 1 else stretch.call)
        found[number], blanks, last = _NOWHERE if line == "{" else stretch, 0, line
    return found


def from_blanks(debug: Debug, ptx_lines: Debug, by_line: dict[int, Stretch]) -> Restated:
    """With only the cubin's copy of the PTX. An instruction that starts a row shows the call of its whole stretch."""
    rows, starts = list(_rows(debug, ptx_lines)), set(debug.starts)
    firsts = ((own, by_line.get(line)) for address, own, line in rows if address in starts)
    shown = {(stretch, own[0][:2]): own for own, stretch in firsts if own and stretch}
    calls: dict[tuple[str, int], set[Frames]] = {}
    for (_, place), frames in shown.items():
        calls.setdefault(place, set()).add(frames[1:])
    met = {(stretch.call, place) for stretch, place in shown}
    restated, blurred = dict[int, Frames](), set[tuple[str, int]]()
    for address, own, line in rows:
        restated[address], stretch = own, by_line.get(line)
        if not own[1:] or address in starts or stretch is _NOWHERE:
            continue
        place = own[0][:2]
        if stretch and (stretch, place) in shown:
            restated[address] = shown[stretch, place]
        elif not (stretch and (stretch.call, place) in met and len(calls[place]) == 1):
            blurred.add(place)
    return Restated(_with(debug, restated), frozenset(blurred))
