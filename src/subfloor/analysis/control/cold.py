"""The code that runs only when something goes wrong, or that the compiler set aside as unlikely."""

from subfloor.analysis.control.recovery import Control
from subfloor.analysis.flow.graph import Block, postorder
from subfloor.model.instruction import Flow

_ENDS = frozenset({Flow.CALL, Flow.STOP})


def cold_blocks(control: Control) -> set[Block]:
    """A `.cold` part, landing pads, and the last stretch before an abort or throw. No loop is part of that stretch."""
    graph, code, parts = control.graph, control.code, control.function.parts
    if len(parts) == 1 and _ENDS.isdisjoint([code[block.last].flow for block in graph.reachable]):
        return set()

    def usual_successors(block: Block) -> list[Block]:
        may_throw = code[block.last].flow is Flow.CALL
        onward = (later for later in block.successors if not may_throw or later.indices[0] == block.last + 1)
        return [later for later in onward if code[later.indices[0]].address in parts[0]]

    entered: set[Block] = set()
    for root in graph.roots:
        postorder(root, usual_successors, entered)
    tail_calls = {call.at for call in control.calls if call.is_tail}
    ends = [block for block in entered if code[block.last].flow is Flow.RETURN or block.last in tail_calls]
    if not ends:
        return set()
    useful: set[Block] = set()
    for block in (*ends, *(block for block in entered if block.loop)):
        postorder(block, lambda later: later.predecessors, useful)
    return set(graph.reachable) - (entered & useful)
