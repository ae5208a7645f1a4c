"""What a loop does to each plain variable that it changes."""

from enum import Enum, auto
from typing import NamedTuple

from subfloor.analysis.source.c.calls import plain_name
from subfloor.analysis.source.c.counters import MIRRORED
from subfloor.analysis.source.c.tree import Kind, Node, Sort, Variable

_FOLDS = {"+": "+", "-": "+", "*": "*", "&": "&", "|": "|", "^": "^"}
_NUMBERS = (Sort.INTEGER, Sort.FLOAT)
_PICKS = {"max": ">", "fmax": ">", "min": "<", "fmin": "<"}
_EXTREMES = {"<": "min", "<=": "min", ">": "max", ">=": "max"}


class Role(Enum):
    PRIVATE = auto()  # Each trip sets it before it reads it.
    INDUCTION = auto()  # It changes by the same amount on each trip.
    REDUCTION = auto()  # A total that nothing else in the loop reads.
    CARRIED = auto()


class Scalar(NamedTuple):
    variable: Variable
    role: Role
    assignments: list[Node]
    operator: str = ""  # Of a reduction, as OpenMP writes it.


class Extreme(NamedTuple):
    """`if (candidate comparison best) best = candidate`, however it is written."""

    candidate: Node
    comparison: str
    own: list[Node]  # The uses of the variable that belong to it.
    test: Node


def _folded(node: Node, variable: Variable, operator: str) -> Node | None:
    """The variable, where it is one term of a chain of that operator."""
    if node.variable is variable:
        return node
    if node.kind is Kind.CAST and node.type.sort is node.parts[0].type.sort and node.type.size >= variable.type.size:
        return _folded(node.parts[0], variable, operator)
    if node.kind is not Kind.BINARY or _FOLDS.get(node.name) != operator:
        return None
    terms = node.parts[:1] if node.name == "-" else node.parts
    return next(filter(None, (_folded(term, variable, operator) for term in terms)), None)


def _by_call(place: Node, call: Node, variable: Variable) -> Extreme | None:
    """`std::max(best, x)` keeps `best` unless `x` is larger. So does `fmax`, in either order, if `best` is a number."""
    name = plain_name(call).rstrip("fl") if call.kind is Kind.CALL and call.is_library and len(call.parts) == 2 else ""
    is_either_way = name.startswith("f") or variable.type.sort is Sort.INTEGER
    for own, candidate in (call.parts, call.parts[::-1])[: 1 + is_either_way] if name in _PICKS else ():
        if own.variable is variable and not candidate.uses(variable):
            return Extreme(candidate, _PICKS[name], [place, own], call)
    return None


def extreme_of(assignment: Node, variable: Variable) -> Extreme | None:
    if assignment.kind is not Kind.ASSIGN or assignment.name != "=":
        return None
    place, value = assignment.parts[0], assignment.parts[1].bare
    guard = (
        assignment.parent.parent if assignment.parent and assignment.parent.kind is Kind.BLOCK else assignment.parent
    )
    if found := _by_call(place, assignment.parts[1], variable):
        return found
    if value.kind is Kind.CHOICE and value.parts[2].bare.variable is variable:
        test, candidate, own = value.parts[0].bare, value.parts[1], [place, value.parts[2].bare]
    elif guard and guard.kind is Kind.IF and len(guard.parts) == 2:
        test, candidate, own = guard.parts[0].bare, value, [place]
    else:
        return None
    if test.kind is not Kind.BINARY or test.name not in _EXTREMES:
        return None
    for (left, right), comparison in ((test.parts, test.name), (test.parts[::-1], MIRRORED[test.name])):
        # Compared in a wider type, the candidate must still fit the variable.
        fits = variable.type.size < right.type.size and candidate.bare.type.canonical == variable.type.canonical
        is_same_type = right.variable is variable or fits
        if right.bare.variable is variable and is_same_type and left.bare.is_like(candidate.bare):
            return Extreme(candidate, comparison, [*own, right.bare], test)
    return None


def _is_discarded(node: Node) -> bool:
    """Nothing uses its value."""
    parent = node.parent
    if parent and parent.kind in (Kind.IF, Kind.SWITCH):
        return node is not parent.parts[0]
    if parent and parent.kind is Kind.LOOP:
        return node is not parent.parts[1]
    return bool(parent and parent.kind in (Kind.BLOCK, Kind.CASE, Kind.LABEL))


def _update(assignment: Node, variable: Variable) -> tuple[str, list[Node]]:
    """Its operator, and the uses of the variable that it accounts for."""
    if assignment.kind is Kind.DECLARE or not assignment.parent or not _is_discarded(assignment):
        return "", []
    place, value = assignment.parts[0], assignment.parts[-1].bare
    if assignment.name != "=":
        is_one_sort = assignment.parts[-1].type.sort is variable.type.sort
        return _FOLDS.get(assignment.name[:-1], "") * is_one_sort, [place]
    if extreme := extreme_of(assignment, variable):
        is_alone = not (assignment.parent.kind is Kind.BLOCK and len(assignment.parent.parts) > 1)
        is_alone |= extreme.test.is_in(assignment)  # Otherwise the test decides more than the best.
        return _EXTREMES[extreme.comparison] * is_alone, extreme.own
    if value.kind is Kind.CALL and value.is_library:
        name = plain_name(value).removeprefix("f").rstrip("fl")
        own = [part.bare for part in value.parts if part.bare.variable is variable]
        fits = variable.type.sort is Sort.FLOAT or value.type.canonical == variable.type.canonical
        return name * (name in ("min", "max") and fits), [place, *own[:1]]
    operator = _FOLDS.get(value.name, "") * (value.kind is Kind.BINARY)
    term = _folded(assignment.parts[1], variable, operator)
    return (operator, [place, term]) if term else ("", [])


def reduction_of(variable: Variable, assignments: list[Node], loop: Node) -> str:
    updates = [_update(assignment, variable) for assignment in assignments]
    operators, accounted = {operator for operator, _ in updates}, {use for _, uses in updates for use in uses}
    uses = {use for part in loop.parts[1:] for use in part.uses(variable)}
    return operators.pop() if len(operators) == 1 and uses == accounted and variable.type.sort in _NUMBERS else ""
