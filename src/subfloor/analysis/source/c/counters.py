"""The head of a counted loop."""

from collections.abc import Iterator
from typing import NamedTuple

from subfloor.analysis.source.c.tree import Kind, Node, Sort, Variable
from subfloor.analysis.source.c.variables import Variables, assigned_in

MIRRORED = {"<": ">", ">": "<", "<=": ">=", ">=": "<=", "!=": "!=", "==": "=="}


class Counter(NamedTuple):
    """`for (variable = start; variable comparison bound; variable += step)`, with no other change to the variable."""

    variable: Variable
    start: Node | None  # None if the head sets something else, or nothing.
    comparison: str
    bound: Node
    step: int
    is_declared: bool  # In the head.


def _step(node: Node) -> int | None:
    if node.kind is Kind.STEP:
        return 1 if node.name == "++" else -1
    if node.kind is not Kind.ASSIGN:
        return None
    name, amount = node.name[0], node.parts[1].bare
    if node.name == "=" and amount.kind is Kind.BINARY and amount.parts[0].bare.is_like(node.parts[0]):
        name, amount = amount.name, amount.parts[1]
    return amount.value * (1 if name == "+" else -1) if name in "+-" and isinstance(amount.value, int) else None


def counters_in(loop: Node, variables: Variables) -> Iterator[Counter]:
    """Also where the head steps other variables beside it, as in `i++, p += 4`. Those steps may change it again."""
    waiting = [loop.parts[2]]
    while waiting:
        if (last := waiting.pop()).kind is Kind.BINARY and last.name == ",":
            waiting += last.parts
        elif counter := _stepped_by(last, loop, variables):
            yield counter


def counter_of(loop: Node, variables: Variables) -> Counter | None:
    return _stepped_by(loop.parts[2], loop, variables)


def _stepped_by(last: Node, loop: Node, variables: Variables) -> Counter | None:
    first, test, _, body = loop.parts
    step = _step(last)
    variable = last.parts[0].variable if step else None
    if not step or not variable or variable.type.sort is not Sort.INTEGER or not variables.is_plain(variable):
        return None
    if test.kind is not Kind.BINARY or test.name not in MIRRORED or variable in assigned_in([test, body]):
        return None
    comparison, (own, bound) = test.name, test.parts
    if own.bare.variable is not variable:
        comparison, own, bound = MIRRORED[comparison], bound, own
    if own.bare.variable is not variable or bound.uses(variable) or bound.type.sort is not Sort.INTEGER:
        return None
    match first:
        case Node(kind=Kind.DECLARATIONS, parts=[Node(variable=named, parts=[start])]) if named is variable:
            return Counter(variable, start, comparison, bound, step, True)
        case Node(kind=Kind.ASSIGN, name="=", parts=[Node(variable=named), start]) if named is variable:
            return Counter(variable, start, comparison, bound, step, False)
    return Counter(variable, None, comparison, bound, step, False)
