"""Work that gives every thread of a warp or wave the same result, yet is done in each thread's own registers.

A register differs between threads if it comes from a thread's index or its own memory, from another register that
differs, or from a stretch of code that only some threads ran. This is advice, and no fact rests on it: flow that
is neither nested nor in order can make a value look the same when it is not.
"""

from collections.abc import Collection, Iterator
from functools import cached_property
from typing import NamedTuple

from subfloor.analysis import solver
from subfloor.analysis.flow.dominators import post_dominators
from subfloor.analysis.flow.graph import Block, Loop, postorder
from subfloor.analysis.gpu.definitions import Definitions
from subfloor.analysis.values.nodes import Node
from subfloor.model.gpu import Threads
from subfloor.model.grouping import grouped
from subfloor.model.instruction import MATHS, Flow, Instruction, Work
from subfloor.model.semantics import Space

_PURE = MATHS | {Work.MOVE, Work.CONSTANT, Work.LOGIC, Work.CONVERT, Work.COMPARE}
_FLOAT_WORK, _COSTLY = MATHS | {Work.CONVERT}, frozenset({Work.MULTIPLY, Work.DIVIDE, Work.CONVERT})
_JUMP, _CALL = Flow.JUMP, Flow.CALL


def is_pure(instruction: Instruction, threads: Threads) -> bool:
    """Whether threads that give it equal operands get equal results."""
    return (
        instruction.form.work in _PURE
        and not threads.differs(instruction)
        and not (instruction.accesses and any(access.space is Space.LOCAL for access in instruction.accesses))
    )


def _position(node: Node) -> int:
    assert node.block
    return node.block.indices[0] if node.at is None else node.at


class _Stretch(NamedTuple):
    """Code that only some threads may run. What it writes differs once they have met again."""

    indices: Collection[int]
    branch: int | None  # Threads part ways if its condition differs. None where they are masked.


_Cause = Node | int
"""A phi, or an instruction by its index."""


class Uniformity:
    """It searches back from what is asked, and stops at the first thing that differs, which is seldom far."""

    def __init__(self, ssa: Definitions) -> None:
        self._ssa, self._code, self._graph, self._threads = ssa, ssa.code, ssa.graph, ssa.threads
        self._varies: dict[_Cause | None, bool] = {None: True}  # None stands for what differs by its nature.

    def is_uniform(self, index: int) -> bool:
        if index not in self._varies and self._graph.block_of[index].order >= 0:
            instruction = self._code[index]
            for node in () if instruction.form.uniform else self._ssa.operands[index][: len(instruction.reads)]:
                if node.at is not None and self._varies.get(node.at):  # As in most maths, so no search is needed.
                    self._varies[index] = True
                    return False
            self._search(index)
        return not self._varies.get(index, True)

    def _search(self, start: _Cause) -> None:
        varies, effects = self._varies, dict[_Cause, _Cause | None]({start: None})

        def visit(key: _Cause) -> list[_Cause]:
            fresh = []
            for cause in () if start in varies else self._causes(key):
                if varies.get(cause):
                    effect: _Cause | None = key
                    while effect is not None:
                        varies[effect], effect = True, effects[effect]
                    return []
                if cause is not None and cause not in effects and cause not in varies:
                    effects[cause] = key
                    fresh.append(cause)
            return fresh

        if first := visit(start):
            solver.fixed_point(first, visit, lambda key: -len(effects))
        if start not in varies:
            varies.update(dict.fromkeys(effects, False))

    def _causes(self, key: _Cause) -> Iterator[_Cause | None]:
        """It differs between threads if one of these does."""
        is_private = self._threads.is_private
        if isinstance(key, Node):
            reader, nodes = _position(key), [node for _, node in self._ssa.incoming(key)]
        else:
            instruction = self._code[key]
            is_open = instruction.form.uniform or instruction.flow is _JUMP or is_pure(instruction, self._threads)
            if instruction.flow is _CALL or not is_open:
                yield None
            # A scalar instruction may handle a mask with a bit for each thread, which differs as its source does.
            if instruction.form.uniform and any(map(is_private, instruction.reads)):
                return
            reader, nodes = key, list(self._ssa.operands[key][: len(instruction.reads)])
        yield from [node if node.at is None else node.at for node in nodes if node.block]
        for node in nodes:
            if not is_private(str(node.place)):
                continue
            if not node.block:
                yield None
                continue
            for indices, branch in self._around.get(node.block, ()):
                if reader not in indices and _position(node) in indices:
                    yield branch

    @cached_property
    def _around(self) -> dict[Block, list[_Stretch]]:
        block_of = self._graph.block_of
        return grouped((block, each) for each in self._stretches() for block in {block_of[i] for i in each.indices})

    def _stretches(self) -> Iterator[_Stretch]:
        meetings = post_dominators([block for block in self._graph.reachable if not block.successors])
        for block in self._graph.reachable:
            for index in block.indices if self._threads.mask else ():
                if self._threads.rejoins(self._code[index]):
                    yield _Stretch(self._masked_before(index), None)
            branch, meeting = self._code[block.last], meetings.get(block)
            if meeting and branch.flow is Flow.JUMP and not branch.form.uniform and len(block.successors) > 1:
                seen = {meeting}
                ways = [postorder(first, lambda other: other.successors, seen) for first in block.successors]
                yield _Stretch({index for way in ways for other in way for index in other.indices}, block.last)

    def _masked_before(self, index: int) -> range:
        """From where the mask that this instruction brings back was put aside."""
        rejoin = self._code[index]
        saved = set(rejoin.reads) - set(rejoin.writes) or set(rejoin.reads[:1])
        for earlier in range(index - 1, -1, -1):
            instruction = self._code[earlier]
            if saved.intersection(instruction.writes) - set(instruction.reads):
                return range(earlier + 1, index)
        return range(index)

    def repeated(self, loop: Loop) -> list[int]:
        """The loads and maths in a loop, not in those inside it, that every thread repeats for the same result.

        Copies, counters and address sums are left out: they are how scalar values reach vector instructions at all.
        """
        found, is_private = [], self._threads.is_private
        for index in loop.own_indices:
            instruction, form = self._code[index], self._code[index].form
            is_load = instruction.accesses and any(a.loads and a.space is Space.GLOBAL for a in instruction.accesses)
            is_maths = form.work in (_FLOAT_WORK if form.floating else _COSTLY)
            is_work = not form.uniform and (is_load or (is_maths and instruction.reads))
            if is_work and self.is_uniform(index) and any(map(is_private, instruction.writes)):
                found.append(index)
        return found

    def unchanging(self, loop: Loop) -> set[int]:
        """The instructions whose operands are the same on every trip."""
        found = set[int]()
        for index in loop.own_indices:
            nodes = self._ssa.operands[index][: len(self._code[index].reads)]
            if all(node.at in found or node.block not in loop.blocks for node in nodes):
                found.add(index)
        return found
