"""Whether a function keeps its calling convention on every path.

First all paths are followed together, keeping what is true wherever they meet; that proves nearly all sound code.
Only if it fails are paths followed one by one, to find one that breaks a rule or to show that no such path can run.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, NamedTuple

from subfloor.analysis import solver
from subfloor.analysis.abi.branches import Decided, probed_to, ways
from subfloor.analysis.abi.execution import execute
from subfloor.analysis.abi.rules import Breach
from subfloor.analysis.abi.state import State
from subfloor.analysis.abi.values import Kind, Value
from subfloor.analysis.abi.walk import Event, Point, Step, Walk
from subfloor.analysis.body import Body
from subfloor.model.errors import Unknown
from subfloor.model.instruction import Flow, Instruction

_MAX_VISITS = 100_000  # Of blocks, with all paths together.
_MAX_PATH_STEPS = 20_000  # Instructions, with paths one by one.
_EXACT_TRIPS = 3

Judge = Callable[[Event], Breach | None]


class Turn(NamedTuple):
    """A transfer on a path, and where it led."""

    at: Instruction
    to: int
    earlier: "Turn | None"


class Fault(NamedTuple):
    breaches: list[Breach]
    at: Instruction
    path: list[Turn]


@dataclass(eq=False)
class _Path:
    point: Point
    state: State
    decided: Decided = field(default_factory=dict)
    visits: dict[Point, tuple[int, State]] = field(default_factory=dict)
    turn: Turn | None = None
    doubt: str = ""


class _Unproved(Exception):
    pass


class _Stretch(NamedTuple):
    """From an instruction to the next transfer, or the end of its block."""

    body: Body
    last: int
    code: Sequence[Instruction]
    order: int
    ahead: tuple[int, ...]  # The addresses that it leads to, if it only goes on or jumps within its function.


def _stretch_at(walk: Walk, address: int) -> _Stretch | None:
    if not (found := walk.code.locate(address)):
        return None
    body, first = found
    control = body.control
    block, later = control.graph.block_of[first], bisect_left(control.transfers, first)
    index = min([block.last, *control.transfers[later : later + 1]])
    last, ahead = body.code[index], tuple[int, ...]()
    if last.flow is Flow.JUMP:
        ahead = (last.end,) * last.conditional + last.targets[:1] if last.targets and not last.writes else ()
    elif last.flow is Flow.NEXT and not last.conditional:
        ahead = (last.end,)
    is_within = all(map(control.index_of.__contains__, ahead))
    return _Stretch(body, index, body.code[first : index + 1], block.order, ahead if is_within else ())


def _together(walk: Walk, stretch: _Stretch, point: Point, state: State) -> list[tuple[Point, State]]:
    *before, last = stretch.code
    is_plain = last.flow is Flow.NEXT
    if not walk.execute_all(stretch.code if is_plain else before, point, state):
        return []
    limits = probed_to(last, before, state) if last.conditional else {}
    if stretch.ahead and not limits:
        return [(Point(address, point.frames), state) for address in stretch.ahead]
    if last.conditional and last.writes:
        execute(last, state)
    steps: list[Step] = []
    for taken, following in ((False, state.copy()), (True, state)) if last.conditional else ((not is_plain, state),):
        following.put(walk.convention.stack_pointer, limits.get(taken, following.stack))
        steps += (walk.transfer if taken else walk.onward)(stretch.body, stretch.last, point, following)
    return [(step.point, step.state) for step in steps]


def _is_proved(walk: Walk, judge: Judge) -> bool:
    known = walk.root.notebook.get((Event, walk.convention))  # Several facts judge the same events.
    if known is not None and not any(map(judge, known)):
        return True
    stretch_at, events = cache(partial(_stretch_at, walk)), list[Event]()

    def transfer(point: Point, state: State) -> list[tuple[Point, State]]:
        if not (stretch := stretch_at(point.address)):
            raise _Unproved
        walk.events.clear()
        steps = _together(walk, stretch, point, state.copy())
        if walk.events and any(map(judge, walk.events)):
            raise _Unproved
        events.extend(walk.events)
        return steps

    def rank(point: Point) -> int:
        stretch = None if point.frames else stretch_at(point.address)
        return stretch.order if stretch else -1

    start = walk.at_entry(exact=False)
    with suppress(_Unproved, solver.OverBudget):
        entry = {Point(walk.root.function.entry): start}
        solver.flow(entry, transfer, lambda point, old, new: old.join(new, point), rank, _MAX_VISITS)
        if not start.strays:
            walk.root.notebook[Event, walk.convention] = events
            return True
    return False


def _arises_at(item: Any, addresses: range) -> bool:
    """Whether a value or test names a result of these instructions, which another trip makes anew."""
    if isinstance(item, Value):
        return item.kind is Kind.FRESH and (
            item.name in addresses if isinstance(item.name, int) else _arises_at(item.name, addresses)
        )
    if isinstance(item, tuple) and item:
        return item[0] in addresses if type(item[0]) is int else any(_arises_at(part, addresses) for part in item)
    return False


def _again(path: _Path, trips: int, before: State, addresses: range) -> None:
    """A later trip of a loop. After a few, what changes on each is dropped, unless the stack moves with it."""
    state, stack = path.state, path.state.convention.stack_pointer
    widens = trips >= _EXACT_TRIPS and state.stack == before.stack
    for name, value in list(state.registers.items()):
        is_stale = _arises_at(value, addresses)
        if name != stack and (
            is_stale or (widens and value != before.registers.get(name) and value.kind <= Kind.STACK)
        ):
            del state.registers[name]
    for cell, held in list(state.memory.items()):
        if _arises_at(held[1], addresses) or (widens and held != before.memory.get(cell) and held[1].kind < Kind.KEPT):
            del state.memory[cell]
    path.decided = {key: left for key, left in path.decided.items() if not _arises_at(key, addresses)}
    state.test = None if _arises_at(state.test, addresses) else state.test


def _alone(walk: Walk, stretch: _Stretch, path: _Path) -> Iterator[_Path]:
    point, state, doubt = path.point, path.state, path.doubt
    for last in stretch.code:
        reason = walk.execute(last, point, state) if last.flow is Flow.NEXT else ""
        if reason is None:
            return
        doubt = doubt or reason
    options = ways(last, state, path.decided) if last.conditional else {last.flow is not Flow.NEXT: path.decided}
    if last.conditional and last.writes:
        execute(last, state)
    for taken, decided in options.items():
        for step in (walk.transfer if taken else walk.onward)(stretch.body, stretch.last, point, state.copy()):
            is_turn = last.flow is not Flow.NEXT and (last.conditional or step.point.address != last.end)
            turn = Turn(last, step.point.address, path.turn) if is_turn else path.turn
            yield _Path(step.point, step.state, decided, path.visits, turn, doubt or step.doubt)
    if doubt:
        walk.events[:] = [event.doubted(doubt) for event in walk.events]


def _key(path: _Path, trips: int, is_rough: bool) -> object:
    state, least = path.state, Kind.KEPT if is_rough else Kind.NUMBER
    return (
        path.point,
        frozenset(item for item in state.registers.items() if item[1].kind >= least),
        frozenset(item for item in state.memory.items() if item[1][1].kind >= least),
        bool(state.upper),
        bool(path.doubt),
        min(trips, _EXACT_TRIPS + 1) if is_rough else (state.test, frozenset(path.decided.items())),
    )


class _Search:
    """Finds the shortest path to a sure breach, or else to a doubt.

    A rough search follows only one of the paths that differ in nothing that the convention is about.
    """

    def __init__(self, walk: Walk, judge: Judge, is_rough: bool) -> None:
        self._walk, self._judge, self._is_rough = walk, judge, is_rough
        self._seen: set[object] = set()
        self._steps = 0
        self.fault: Fault | None = None
        self.is_complete = True
        start = _Path(Point(walk.root.function.entry), walk.at_entry(exact=True))
        solver.fixed_point([start], self._visit, rank=lambda path: 0)

    def _visit(self, path: _Path) -> list[_Path]:
        if self._steps >= _MAX_PATH_STEPS or (self.fault and self.fault.breaches[0].is_sure):
            self.is_complete = False
            return []
        stretch = _stretch_at(self._walk, path.point.address)
        if stretch is None:
            raise Unknown("it goes on in code that could not be read")
        trips, before = path.visits.get(path.point, (0, None))
        if before:
            _again(path, trips, before, range(path.point.address, stretch.code[-1].end))
        if (key := _key(path, trips, self._is_rough)) in self._seen:
            return []
        self._seen.add(key)
        self._steps += len(stretch.code) + 4
        self._walk.events.clear()
        path.visits = path.visits | {path.point: (trips + 1, path.state.copy())}
        following = list(_alone(self._walk, stretch, path))
        self._judge_events(path)
        return following

    def _judge_events(self, path: _Path) -> None:
        judged = [(event.at, breach) for event in self._walk.events if (breach := self._judge(event))]
        if sure := [(at, breach) for at, breach in judged if breach.is_sure]:
            first = sure[0][0]
            self.fault = Fault([breach for at, breach in sure if at == first], first, _turns(path.turn))
        elif judged and not self.fault:
            at, breach = judged[0]
            self.fault = Fault([breach], at, _turns(path.turn))


def _turns(last: Turn | None) -> list[Turn]:
    turns = []
    while last:
        turns.append(last)
        last = last.earlier
    return turns[::-1]


def find_fault(walk: Walk, judge: Judge) -> Fault | None:
    """None if no path breaks a rule. A fault whose breaches are not sure is why that is not known."""
    if _is_proved(walk, judge):
        return None
    fault = _Search(walk, judge, is_rough=True).fault
    if fault and (fault.breaches[0].is_sure or not walk.is_written(walk.root)):
        return fault
    search = _Search(walk, judge, is_rough=False)
    if not search.fault and not search.is_complete:
        raise Unknown("its paths differ in what they do to the stack or registers, and are too many to follow singly")
    return search.fault
