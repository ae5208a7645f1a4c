"""Looking back from an instruction, along direct jumps alone."""

from collections.abc import Callable, Sequence
from functools import cached_property

from subfloor.model.grouping import grouped
from subfloor.model.instruction import Flow, Instruction


class Paths:
    def __init__(self, code: Sequence[Instruction]) -> None:
        self.code = code

    @cached_property
    def _jumps(self) -> dict[int, list[int]]:
        return grouped((to, n) for n, jump in enumerate(self.code) if jump.flow is Flow.JUMP for to in jump.targets)

    def latest(self, start: int, is_wanted: Callable[[Instruction], bool]) -> set[int]:
        """The last wanted instruction on each path to this one. Empty if some path has none."""
        code, found, seen, pending = self.code, set[int](), {start}, [start]
        while pending:
            index = pending.pop()
            before = set(self._jumps.get(code[index].address, ()))
            if index and (code[index - 1].conditional or code[index - 1].flow in (Flow.NEXT, Flow.CALL)):
                before.add(index - 1)
            if not index or not before:
                return set()
            found |= {earlier for earlier in before if is_wanted(code[earlier])}
            pending += before - found - seen
            seen |= before
        return found

    def writers(self, start: int, register: str) -> set[int]:
        """A call counts as one."""
        return self.latest(start, lambda instruction: register in instruction.writes or instruction.flow is Flow.CALL)
