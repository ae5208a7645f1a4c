"""Whether a function keeps its calling convention on every path.

First all paths are followed together, keeping what is true wherever they meet; that proves nearly all sound code.
Only if it fails are paths followed one by one, to find one that breaks a rule or to show that no such path can run.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from subfloor.analysis import solver
from subfloor.analysis.abi.branches import Decided, probed_to, ways
from subfloor.analysis.abi.execution import execute
from subfloor.analysis.abi.rules import Breach
from subfloor.analysis.abi.skimming import may_lack_a_number
from subfloor.analysis.abi.state import State
from subfloor.analysis.abi.values import Kind, Value
from subfloor.analysis.abi.walk import Event, Point, Step, Unproved, Walk
from subfloor.analysis.body import Body
from subfloor.model.errors import Unknown
from subfloor.model.instruction import Flow, Instruction

_MAX_VISITS = 100_000  # Of blocks, with all paths together.
_MAX_PATH_STEPS = 20_000  # Instructions, with paths one by one.
_EXACT_TRIPS = 3
_NEXT, _JUMP = Flow.NEXT, Flow.JUMP
_new = tuple.__new__  # Quicker than a named tuple's own constructor.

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


class _Stretch:
    """From an instruction to the next transfer, or the end of its block."""

    __slots__ = ("ahead", "body", "first", "last", "order")

    def __init__(self, body: Body, first: int) -> None:
        control = body.control
        block, transfers, index_of = control.graph.block_of[first], control.transfers, control.index_of
        later, index = bisect_left(transfers, first), block.last
        if later < len(transfers) and transfers[later] < index:
            index = transfers[later]
        self.body, self.first, self.last, self.order = body, first, index, block.order
        # The addresses that it leads to, if it only goes on or jumps within its function.
        self.ahead: tuple[int, ...] = ()
        last = body.code[index]
        flow, end = last.flow, last.address + last.size
        if flow is _JUMP:
            if last.targets and not last.writes and (target := last.targets[0]) in index_of:
                self.ahead = (target,) if not last.conditional else (end, target) if end in index_of else ()
        elif flow is _NEXT and not last.conditional and end in index_of:
            self.ahead = (end,)

    @property
    def code(self) -> Sequence[Instruction]:
        return self.body.code[self.first : self.last + 1]


def _stretch_at(walk: Walk, address: int) -> _Stretch | None:
    found = walk.code.locate(address)
    return found and _Stretch(*found)


def _together(walk: Walk, stretch: _Stretch, point: Point, state: State, skims: bool) -> list[tuple[Point, State]]:
    body, frames = stretch.body, point.frames
    last = body.code[stretch.last]
    is_plain = last.flow is _NEXT
    stop = stretch.last + is_plain
    if not skims:
        if not walk.execute_all(body.code[stretch.first : stop], point, state):
            return []
    elif frames or body is not walk.root:
        raise Unproved
    elif not walk.skim(range(stretch.first, stop), point, state):
        return []
    limits = probed_to(body.code, stretch.first, stretch.last, state) if last.conditional else None
    if stretch.ahead and not limits:
        return [(_new(Point, (address, frames)), state) for address in stretch.ahead]
    is_indirect = last.flow is _JUMP and not last.targets and stretch.last not in body.control.tables
    if skims and is_indirect and may_lack_a_number(body, stretch.last, state):
        raise Unproved
    if last.conditional and last.writes:
        execute(last, state)
    steps: list[Step] = []
    for taken, following in ((False, state.copy()), (True, state)) if last.conditional else ((not is_plain, state),):
        if limits and taken in limits:
            following.put(walk.convention.stack_pointer, limits[taken])
        steps += (walk.transfer if taken else walk.onward)(body, stretch.last, point, following)
    return [(step.point, step.state) for step in steps]


class _Stretches(dict[int, _Stretch]):
    def __init__(self, walk: Walk) -> None:
        self._walk = walk

    def __missing__(self, address: int) -> _Stretch:
        if not (stretch := _stretch_at(self._walk, address)):
            raise Unproved
        self[address] = stretch
        return stretch


def events_of_proof(walk: Walk, judge: Judge, skims: bool) -> list[Event] | None:
    """With all paths together. None if one of them may break a rule."""
    events: list[Event] = []
    latest, stretches = walk.events, _Stretches(walk)

    def transfer(point: Point, state: State) -> list[tuple[Point, State]]:
        steps = _together(walk, stretches[point.address], point, state.copy(), skims)
        if latest:
            if any(map(judge, latest)):
                raise Unproved
            events.extend(latest)
            latest.clear()
        return steps

    start = walk.at_entry(exact=False)
    latest.clear()
    try:
        solver.flow(
            {Point(walk.root.function.entry): start},
            transfer,
            lambda point, old, new: old.join(new, point),
            lambda point: -1 if point.frames else stretches[point.address].order,
            _MAX_VISITS,
        )
    except (Unproved, solver.OverBudget):
        return None
    return None if start.strays else events


def _is_proved(walk: Walk, judge: Judge) -> bool:
    known = walk.root.notebook.get((Event, walk.convention))  # Several facts judge the same events.
    if known is not None and not any(map(judge, known)):
        return True
    for skims in (False,) if walk.is_written(walk.root) else (True, False):
        if (events := events_of_proof(walk, judge, skims)) is not None:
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
            _again(path, trips, before, range(path.point.address, stretch.body.code[stretch.last].end))
        if (key := _key(path, trips, self._is_rough)) in self._seen:
            return []
        self._seen.add(key)
        self._steps += stretch.last - stretch.first + 5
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
