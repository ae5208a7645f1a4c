"""How one function differs between two builds."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from subfloor.analysis.body import Body
from subfloor.facts.evidence import own_frame, shown_path
from subfloor.facts.registry import Value
from subfloor.facts.scope import Scope
from subfloor.facts.selection import Selector
from subfloor.facts.vocabulary import FACTS
from subfloor.features.diff import weighing
from subfloor.features.diff.alignment import Mark, align
from subfloor.features.diff.changes import Change, changes, differing, facts_of, gravity, other_changes
from subfloor.features.diff.kinds import Kind
from subfloor.features.diff.loops import pair_loops
from subfloor.features.diff.matching import Match
from subfloor.features.diff.normal import Normal, resources_of
from subfloor.model.errors import Unknown
from subfloor.model.instruction import show_address
from subfloor.model.wording import listed

Status = Literal["same", "renamed", "changed", "unknown", "added", "removed"]
Changed = dict[str, tuple[Value | None, Value | None]]

_OF_THE_FUNCTION = ("registers", "scalar_registers", "shared_bytes", "stack_bytes", "launchable")


class Cell(NamedTuple):
    address: str
    text: str
    label: str | None
    line: int | None


class ListingRow(NamedTuple):
    mark: Mark
    left: Cell | None
    right: Cell | None


class LoopDiff(NamedTuple):
    file: str | None
    lines: tuple[int | None, int | None]
    addresses: tuple[str | None, str | None]
    changed: Changed
    changes: list[Change]
    cost: float | None = None  # Estimated for each element, as a multiple of what it was.


class FunctionDiff(NamedTuple):
    name: str
    symbol: str
    status: Status
    target: str
    right_symbol: str | None
    right_target: str | None
    origin: str  # The file that holds it, where an input has several.
    changed: Changed
    changes: list[Change]
    loops: list[LoopDiff]
    listing: list[ListingRow] | None = None
    new_name: str | None = None  # On the right, if the function was paired by its code.
    main_loop: Sequence[Change] = ()  # Of a kernel: a heading, then what differs for the same amount of maths.
    kind: Kind | None = None  # Of a change.
    cost: float | None = None  # That of its loop which fared worst.


def _badness(found: Iterable[Change], cost: float | None) -> tuple[int, float, int]:
    """By how much it got worse, where that can be estimated, and then by how grave the change tends to be."""
    tone, order = min(map(gravity, found), default=(99, 0))
    return tone, -max(cost or 1, 1) if not tone else 0, order


def worst(function: FunctionDiff) -> tuple[int, float, int]:
    return _badness((*function.changes, *(change for loop in function.loops for change in loop.changes)), function.cost)


def _loop(left: Scope | None, right: Scope | None) -> LoopDiff:
    def line(scope: Scope | None) -> int | None:
        return (scope.line.line or None) if scope and scope.line else None

    def address(scope: Scope | None) -> str | None:
        return show_address(scope.body.code[scope.main.header.indices[0]].address) if scope and scope.main else None

    place = next((scope.line for scope in (right, left) if scope and scope.line and scope.line.line), None)
    changed: Changed = {}
    cost = None
    if left and right:
        before, after = facts_of(left), facts_of(right)
        if not (left.main and right.main):  # What is left of a loop has no trips to count anything by.
            before = {name: before[name] for name in before if name in ("loops", "vectorized", "vector_bits", "calls")}
        before = {name: value for name, value in before.items() if name not in _OF_THE_FUNCTION}
        changed, (found, cost) = differing(before, after), weighing.of_loop(changes(before, after), left, right)
    else:
        found = [Change("loops", "changed", "this loop is new" if right else "this loop is gone")]
    file = shown_path(place.file) if place else None
    return LoopDiff(
        file, (line(left), line(right)), (address(left), address(right)), changed, found, cost and round(cost, 2)
    )


def _main_loop(left: Scope, right: Scope) -> list[Change]:
    if not (left.function.target.is_gpu and right.function.target.is_gpu):
        return []
    from subfloor.features.diff.mixes import mix_changes

    return mix_changes(left, right)


def with_facts(report: FunctionDiff, scopes: Sequence[Scope], selectors: Sequence[Selector]) -> FunctionDiff:
    left, right = scopes
    before, after = facts_of(left), facts_of(right)
    found = changes(before, after)
    if parts := sorted({piece.function.short_name for scope in scopes for piece in scope.pieces}):
        found.append(Change("code", "changed", f"this counts what was split off it: {listed(parts)}"))
    ours, theirs = resources_of(left.function), resources_of(right.function)
    for name in ours.keys() & theirs.keys() - before.keys():
        if ours[name] != theirs[name]:
            old, new = (str(side[name]).lower() for side in (ours, theirs))
            found.append(Change(name, "changed", f"{name.replace('_', ' ')}: {new}, was {old}"))
    try:
        pairs = (
            [] if left.line else pair_loops(selectors[0].loop_scopes(left.body), selectors[1].loop_scopes(right.body))
        )
    except Unknown:
        pairs = []
    # Without source lines, a machine loop with no partner is already told by the count of loops.
    loops = [_loop(a, b) for a, b in pairs if (a and b) or any(s and s.line and s.line.line for s in (a, b))]
    cost = max((loop.cost for loop in loops if loop.cost), default=None)
    if left.line:
        found, cost = weighing.of_loop(found, left, right)
    elif pairs:
        of_loops = [change for loop in loops for change in loop.changes]
        found = weighing.of_function(found, of_loops, right.function.target.is_gpu)
    elif not right.function.target.is_gpu:
        found = weighing.without_loops(found, before, after)
    return report._replace(
        changed=differing(before, after),
        main_loop=_main_loop(left, right),
        changes=sorted([*found, *other_changes(left, right)], key=gravity),
        loops=sorted((loop for loop in loops if loop.changes), key=lambda loop: _badness(loop.changes, loop.cost)),
        cost=cost and round(cost, 2),
    )


def with_size(report: FunctionDiff, scopes: Sequence[Scope]) -> FunctionDiff:
    """The one fact that costs nothing."""
    before, after = ({"instructions": FACTS["instructions"].observe(scope).value} for scope in scopes)
    return report._replace(changed=differing(before, after), changes=changes(before, after))


def _cell(normal: Normal, number: int | None) -> Cell | None:
    if number is None:
        return None
    body: Body = normal.body
    at = normal.lines[number].at
    frame = own_frame(body, body.frames(at))
    address = show_address(body.code[at].address)
    return Cell(address, normal.shown(number), normal.label_names.get(number), frame.line if frame else None)


def _causes(left: Normal, right: Normal, rows: Sequence[ListingRow], match: Match) -> Iterator[Change]:
    """What differs, where no fact says it."""
    different = [row for row in rows if row.mark not in ("same", "registers")]
    names = left.traits.keys() | right.traits.keys()
    hidden = sorted(
        n for n in names - resources_of(left.body.function).keys() if left.traits.get(n) != right.traits.get(n)
    )
    for name in hidden if left.shapes == right.shapes else ():
        yield Change("code", "changed", f"differs in its {name}")
    if left.shape == right.shape and match.same_links(left.links, right.links) and different:
        yield Change("code", "changed", "the same instructions, but other values flow through their registers")
    elif left.shapes == right.shapes and any(r.left and r.right and r.left.text == r.right.text for r in different):
        yield Change("code", "changed", "the same instructions, but what they refer to differs")


def with_listing(report: FunctionDiff, left: Normal, right: Normal, match: Match) -> FunctionDiff:
    rows = [ListingRow(mark, _cell(left, a), _cell(right, b)) for a, b, mark in align(left, right, match.same_links)]
    return report._replace(listing=rows, changes=[*report.changes, *_causes(left, right, rows, match)])
