"""SSA form of a thread's registers, which all that is asked about lanes shares."""

from collections.abc import Sequence
from itertools import count

from subfloor.analysis.flow.graph import Graph
from subfloor.analysis.values.ssa import Ssa
from subfloor.model.gpu import Threads
from subfloor.model.instruction import Flow, Instruction

_CALL = Flow.CALL


def _written_by_calls(code: Sequence[Instruction], graph: Graph, threads: Threads) -> dict[int, tuple[str, ...]]:
    """For each call, all that its callee may write, which on a GPU no convention lays down."""
    calls = [index for index, instruction in enumerate(code) if instruction.flow is _CALL]
    if not calls:
        return {}
    private = tuple(filter(threads.is_private, dict.fromkeys(name for i in code for name in (*i.reads, *i.writes))))
    # The routines inside a kernel, such as division's slow path, follow its own code.
    routines = code[min((root.indices[0] for root in graph.roots if root.indices[0]), default=len(code)) :]
    inside = {instruction.address for instruction in routines}
    is_closed = all(i.targets and i.targets[0] in inside for i in routines if i.flow is Flow.CALL)
    touched = tuple(dict.fromkeys(name for instruction in routines for name in instruction.writes))
    return {index: touched if is_closed and inside.intersection(code[index].targets) else private for index in calls}


class Definitions(Ssa):
    """Unlike the value graph, it works nothing out, and has what an instruction writes without naming it."""

    def __init__(self, code: Sequence[Instruction], graph: Graph, threads: Threads) -> None:
        self.code, self.graph, self.threads = code, graph, threads
        writes = list(map(threads.overwritten, code))
        for index, written in _written_by_calls(code, graph, threads).items():
            writes[index] = written or writes[index]
        self.reads = [instruction.reads for instruction in code]
        if threads.mask:  # A thread that is switched off keeps what it had.
            self.reads = [(*i.reads, threads.mask, *own) for i, own in zip(code, writes, strict=True)]
        super().__init__(graph, self.reads, writes, count())
