"""Where a GPU waits for each load, and how much it gets done until then."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple, TypeVar

from subfloor.analysis import solver
from subfloor.analysis.flow.graph import Graph
from subfloor.model.gpu import Issue, Threads
from subfloor.model.instruction import MATRIX, Flow, Instruction
from subfloor.model.semantics import Register, parts

State = TypeVar("State")

_HORIZON = 400  # Instructions. A wait that is further off than this hides most of a trip to memory.


class Reached(NamedTuple):
    at: int
    distance: int  # In instructions, by the shortest path: 1 is the very next.


def _merged(instruction: Instruction) -> set[str]:
    """A write that may not happen, or fills half a register, only seems to read what was there."""
    both = set(instruction.writes).intersection(instruction.reads)
    if not both or not (instruction.conditional or instruction.accesses):
        return set()
    addresses = {name for access in instruction.accesses for name, _ in access.terms}
    named = [part.name for operand in instruction.operands for part in parts(operand) if isinstance(part, Register)]
    return {name for name in both - addresses if named.count(name) < 2}


class Waits:
    def __init__(self, code: Sequence[Instruction], graph: Graph, issues: Sequence[Issue], threads: Threads) -> None:
        self._code = code
        self._graph = graph
        self._issues = issues
        self._threads = threads

    def _follow(self, start: int, first: State, step: Callable[[int, int, State], State | None]) -> None:
        """Step through the instructions after `start`, each once with its least distance. None ends a path."""
        arrivals = {Reached(index, 1): first for index in self._graph.after(start)}
        seen: set[int] = set()

        def visit(arrival: Reached) -> list[Reached]:
            state, distance, last = arrivals[arrival], arrival.distance, self._graph.block_of[arrival.at].last
            for index in range(arrival.at, last + 1):
                if index in seen or distance > _HORIZON:
                    return []
                seen.add(index)
                if (after := step(index, distance, state)) is None:
                    return []
                state, distance = after, distance + 1
            onward = [Reached(index, distance) for index in self._graph.after(last)]
            for following in onward:
                arrivals.setdefault(following, state)
            return onward

        solver.fixed_point(list(arrivals), visit, lambda arrival: arrival.distance)

    def first_use(self, load: int) -> Reached | None:
        uses: dict[int, Reached | None] = {}  # By distance. None where it is not sure to be one.

        def step(index: int, distance: int, held: frozenset[str]) -> frozenset[str] | None:
            instruction = self._code[index]
            kept = held & _merged(instruction) if not held.isdisjoint(instruction.writes) else frozenset()
            if not (held - kept).isdisjoint(instruction.reads):
                uses.setdefault(distance, Reached(index, distance))
            elif instruction.form.work in MATRIX and not self._threads.fragments(held).isdisjoint(instruction.reads):
                is_waiting = any(name in self._issues[load].counters for name, _ in self._issues[index].waits)
                uses.setdefault(distance, Reached(index, distance) if is_waiting else None)
            if uses and distance >= min(uses):
                return None
            return held.difference(instruction.writes) | kept or None

        self._follow(load, frozenset(self._code[load].writes), step)
        return uses[min(uses)] if uses else None

    def exposed(self, runs: Mapping[int, int], loads: Collection[int]) -> float:
        """How many times one trip of a loop waits out the way to memory, less what it gets done meanwhile.

        `runs` has the trip's instructions in order, with how often each runs. Loads that are under way together cost
        one wait. The trip is taken twice, since a load may be for the next one.
        """
        due: dict[str, list[int]] = {}  # For each counter, when its results are there.
        clock = idle = 0
        for _ in range(2):
            idle = 0
            for index, times in runs.items():
                for name, most in self._issues[index].waits:
                    pending = due.get(name, [])
                    ready = max([clock, *pending[: max(len(pending) - most, 0)]])
                    del pending[: max(len(pending) - most, 0)]
                    clock, idle = ready, idle + (ready - clock) * times
                for name in self._issues[index].counters:
                    due.setdefault(name, []).append(clock + _HORIZON * (index in loads))
                clock += times
        return idle / _HORIZON

    def until_done(self, start: int) -> tuple[list[Reached], set[int]]:
        """The first wait on each path from an instruction, nearest first, and the instructions before those."""
        counters, waits, meanwhile = self._issues[start].counters, list[Reached](), set[int]()

        def step(index: int, distance: int, younger: int) -> int | None:
            issue = self._issues[index]
            # Results come back in order, so those asked for later may stay outstanding.
            if issue.waits and any(name == counters[0] and most <= younger for name, most in issue.waits):
                waits.append(Reached(index, distance))
                return None
            meanwhile.add(index)
            return None if self._code[index].flow is Flow.CALL else younger + (counters[0] in issue.counters)

        if counters:
            self._follow(start, 0, step)
        return sorted(waits, key=lambda wait: wait.distance), meanwhile
