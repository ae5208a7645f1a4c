"""How values move from one trip of a loop to the next, and what they are made from."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from subfloor.analysis.flow.graph import Loop
from subfloor.analysis.values.graph import Values
from subfloor.analysis.values.nodes import ZERO, Node, Value, add, difference

_MAX_SLICE = 2000


class Induction:
    """A loop's induction variables: the registers and slots to which each trip adds the same."""

    def __init__(self, values: Values, loop: Loop) -> None:
        self._loop = loop
        is_known = loop in values.steps
        self.steps = values.steps.setdefault(loop, {})
        for phi in () if is_known else values.merges_at(loop.header):
            brought = from_inside(values, loop, phi)
            if len(brought) == 1 and (only := next(iter(brought))).constant and only.terms == phi.itself.terms:
                self.steps[phi] = Value(only.constant)
                continue
            if any((node := end.node) and node.at is not None and node.block in loop.blocks for end in brought):
                continue
            ends = set(map(values.settled, brought))
            step = difference(ends.pop(), values.settled(phi.itself))
            if not ends and not step.changes_in(loop):
                self.steps[phi] = step

    def stride(self, value: Value) -> Value | None:
        """What each trip adds to a value; None when it does not grow steadily."""
        parts = []
        for node, factor in value.terms:
            if node in self.steps:
                parts.append((self.steps[node], factor))
            elif node.block in self._loop.blocks:
                return None
        return add(0, parts) if parts else ZERO


def from_inside(values: Values, loop: Loop, phi: Node) -> set[Value]:
    """What the loop's own paths bring to a phi."""
    return {node.value for source, node in values.incoming(phi) if source in loop.blocks}


def next_trip(values: Values, loop: Loop, value: Value) -> Value | None:
    """The same value one trip later, by this trip's nodes. None if it takes something that is not here yet."""
    parts = []
    for node, factor in value.terms:
        later = from_inside(values, loop, node) if node.is_carried_by(loop) else {node.itself}
        if len(later) != 1 or (node.block in loop.blocks and not node.is_carried_by(loop)):
            return None
        parts.append((later.pop(), factor))
    return add(value.constant, parts)


def stride(values: Values, loop: Loop, value: Value) -> Value | None:
    """As `Induction.stride`, for one value, whose parts need not grow steadily each by itself."""
    later = next_trip(values, loop, value)
    step = later and difference(later, value)
    return step if step and not step.changes_in(loop) else None


class Masked(NamedTuple):
    value: Value
    mask: int


def before_mask(values: Values, node: Node | None) -> Masked | None:
    """If a node is a sum that was masked."""
    result = values.code[node.at].linear.get(str(node.place)) if node and node.at is not None else None
    if node is None or node.at is None or result is None or result.mask is None:
        return None
    return Masked(values.total(node.at, result.terms, result.constant), result.mask)


def unmasked(values: Values, value: Value, depth: int = 3) -> Value:
    """The value without the masks that make it wrap around, as in `table[i * step % size]`."""
    parts = []
    for node, factor in value.terms:
        masked = before_mask(values, node) if depth else None
        parts.append((unmasked(values, masked.value, depth - 1) if masked else node.itself, factor))
    return add(value.constant, parts)


def first_trip(values: Values, loop: Loop, value: Value) -> Value:
    """The value as this loop starts, in terms of the loops around it."""
    own = Value(0, tuple((node, factor) for node, factor in value.terms if node.is_carried_by(loop)))
    return add(0, [(value, 1), (own, -1), (values.at_first(own), 1)])


def ingredients(values: Values, made: Iterable[Value]) -> set[Node]:
    """Every node that these values are computed from, as far back as the loads and calls among them."""
    found: set[Node] = set()
    pending = list(made)
    while pending and len(found) < _MAX_SLICE:
        for node in pending.pop().nodes:
            if node in found:
                continue
            found.add(node)
            if node.is_phi:
                pending += values.merged(node)
            elif node.at is not None:
                instruction = values.code[node.at]
                pointers = {name for access in instruction.accesses for name, _ in access.terms}
                pending += [operand.value for operand in values.operands[node.at] if operand.place not in pointers]
                pending += [values.loaded[node.at]] if node.at in values.loaded else []
    return found


def chases(values: Values, index: int) -> bool:
    """Whether a load's address is made from what the same load gave earlier, as in a walk along a list."""
    return any(node.at == index for node in ingredients(values, values.addresses.get(index, ())))


def resumes(values: Values, loop: Loop, chain: Collection[int]) -> bool:
    """Whether a loop's chain starts from where its last run ended."""
    carried = {node for i in chain for value in values.inputs(i) for node in value.nodes if node.is_carried_by(loop)}
    for phi in carried:
        starts = {node.value for source, node in values.incoming(phi) if source not in loop.blocks}
        ends = from_inside(values, loop, phi)
        if all(any(node.at in chain for node in ingredients(values, side)) for side in (starts, ends)):
            return True
    return False
