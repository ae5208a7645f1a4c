"""Separate passes over data, among loops that have one source position, as those of a macro do."""

from collections.abc import Sequence

from subfloor.analysis.flow.graph import Loop
from subfloor.analysis.loops.repetition import has_fixed_count
from subfloor.analysis.values.graph import Values
from subfloor.analysis.values.induction import Induction, first_trip
from subfloor.analysis.values.nodes import Node
from subfloor.model.grouping import grouped
from subfloor.model.instruction import Work


def _starts(values: Values, loop: Loop) -> set[Node]:
    """What the addresses that it walks along are made of, on its first trip."""
    induction = Induction(values, loop)
    addresses = (values.settled(address) for index in loop.own_indices for address in values.addresses.get(index, ()))
    walked = (address for address in addresses if address.changes_in(loop) and induction.stride(address))
    return {node for address in walked for node in values.settled(first_trip(values, loop, address)).nodes}


def _starts_afresh(values: Values, loop: Loop, earlier: Loop) -> bool:
    """A remainder starts at a place that is worked out from how far the loop before it went."""
    starts, theirs = _starts(values, loop), _starts(values, earlier)

    def is_given(node: Node) -> bool:
        if node.at is not None:
            return node.at in values.addresses and values.code[node.at].form.work is Work.MOVE
        return node.is_entry or any(node.is_carried_by(outer) for outer in loop.ancestors())

    if not starts or (starts <= theirs and has_fixed_count(values, earlier)):
        return False
    return all(map(is_given, starts - theirs))


def passes(values: Values, loops: Sequence[Loop]) -> list[list[Loop]]:
    """Each with its remainders and fallbacks. What cannot be told apart stays together."""
    numbers: dict[Loop, int] = {}
    for loop in sorted(loops, key=lambda loop: loop.header.order):
        if outer := next((outer for outer in loop.ancestors() if outer in numbers), None):
            numbers[loop] = numbers[outer]
            continue
        is_on_paths = values.graph.on_paths_of(loop)
        before = [other for other in numbers if other.parent is loop.parent and is_on_paths(other.header)]
        latest = max((numbers[other] for other in before), default=0)
        is_new = before and all(_starts_afresh(values, loop, other) for other in before if numbers[other] == latest)
        numbers[loop] = latest + bool(is_new)
    return list(grouped((number, loop) for loop, number in numbers.items()).values())
