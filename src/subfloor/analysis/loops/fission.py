"""A source loop whose statements were dealt out to several loops, which all run in full."""

from collections.abc import Callable, Sequence

from subfloor.analysis.flow.graph import Loop
from subfloor.analysis.loops.vectors import VectorJudge
from subfloor.analysis.values.graph import Values
from subfloor.model.debug import Frames


def scalar_parts(
    loops: Sequence[Loop], values: Values, vectors: VectorJudge, frames: Callable[[int], Frames], callers: int
) -> list[Loop]:
    """The scalar loops that do other statements than the vector loops before or after them, as no remainder does.

    The source loop was inlined through so many `callers`.
    """
    wide = [loop for loop in loops if vectors.loop(loop).is_vectorized]
    narrow = [loop for loop in loops if vectors.loop(loop).is_vectorized is False]
    if not wide or not narrow or any(loop.children for loop in loops):
        return []

    def lines(loop: Loop) -> set[int]:
        work = vectors.loop(loop)
        accesses = (index for index in loop.indices if index in values.addresses and not values.slot(index, 0))
        stores = (index for index in accesses if any(access.stores for access in values.code[index].accesses))
        stacks = map(frames, (*stores, *work.packed, *work.scalar))
        return {stack[-callers - 1].line for stack in stacks if len(stack) > callers} - {0}

    done = {loop: lines(loop) for loop in loops}
    return [
        loop
        for loop in narrow
        if done[loop]
        and all(done[other] and done[other].isdisjoint(done[loop]) for other in wide)
        and any(map(values.graph.on_paths_of(loop), (other.header for other in wide)))
    ]
