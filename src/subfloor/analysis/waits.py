"""Where a GPU waits for each load, and how much it gets done until then."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from subfloor.analysis.graph import Graph
from subfloor.model.gpu_schedule import Issue
from subfloor.model.instruction import Flow, Instruction

_HORIZON = 400  # Instructions. A wait that is further off than this hides most of a trip to memory.


class Reached(NamedTuple):
    at: int
    distance: int  # In instructions, by the shortest path: 1 is the very next.


class Waits:
    def __init__(self, code: Sequence[Instruction], graph: Graph, issues: Sequence[Issue]) -> None:
        self._code = code
        self._graph = graph
        self._issues = issues

    def _after(self, index: int) -> list[int]:
        block = self._graph.block_of[index]
        return [index + 1] if index != block.last else [successor.indices[0] for successor in block.successors]

    def first_use(self, load: int) -> Reached | None:
        seen: set[int] = set()
        queue = deque((index, 1, frozenset(self._code[load].writes)) for index in self._after(load))
        while queue:
            index, distance, held = queue.popleft()
            if index in seen or distance > _HORIZON:
                continue
            seen.add(index)
            instruction = self._code[index]
            # A write that may not happen, or covers half a register, only seems to read what was there.
            merges = instruction.conditional or bool(instruction.accesses)
            addresses = {name for access in instruction.accesses for name, _ in access.terms}
            kept = {n for n in instruction.writes if merges and n not in addresses and instruction.text.count(n) < 2}
            if not held.isdisjoint(set(instruction.reads) - kept):
                return Reached(index, distance)
            if held := held - (set(instruction.writes) - (kept & set(instruction.reads))):
                queue.extend((following, distance + 1, held) for following in self._after(index))
        return None

    def _in_flight(self, start: int) -> Iterator[tuple[Reached, bool]]:
        """What runs while a result is on its way, nearest first, and whether that is where it is waited for."""
        counter = self._issues[start].counters[0]
        seen: set[int] = set()
        queue = deque((index, 1, 0) for index in self._after(start))
        while queue:
            index, distance, younger = queue.popleft()
            if index in seen or distance > _HORIZON:
                continue
            seen.add(index)
            issue = self._issues[index]
            # Results come back in order, so those asked for later may stay outstanding.
            is_wait = any(name == counter and most <= younger for name, most in issue.waits)
            yield Reached(index, distance), is_wait
            if not is_wait and self._code[index].flow is not Flow.CALL:
                younger += counter in issue.counters
                queue.extend((following, distance + 1, younger) for following in self._after(index))

    def until_done(self, start: int) -> tuple[list[Reached], set[int]]:
        """The first wait on each path from an instruction, nearest first, and the instructions before those."""
        steps = list(self._in_flight(start)) if self._issues[start].counters else []
        return [step for step, is_wait in steps if is_wait], {step.at for step, is_wait in steps if not is_wait}
