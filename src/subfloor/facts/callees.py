"""On AMD GPUs the functions that a kernel calls lie outside it, though it runs them."""

from collections.abc import Callable

from subfloor.facts.scope import Scope
from subfloor.model.errors import Unknown
from subfloor.model.instruction import UNDECODED, Form
from subfloor.model.program import Function


def callees(scope: Scope) -> list[Function]:
    return list(scope.function.unit.callees(scope.function, scope.instructions if scope.line else None))


def require_none_in_callees(scope: Scope, wanted: Callable[[Form], bool], what: str) -> None:
    """Before saying that there is no such instruction."""
    for callee in callees(scope):
        census = callee.unit.census(callee)
        if UNDECODED in census:
            raise Unknown(f"it calls {callee.short_name}, which could not be decoded")
        if any(map(wanted, census)):
            raise Unknown(f"it has no {what} of its own, but calls {callee.short_name}, which has; select that too")
