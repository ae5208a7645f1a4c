"""Counts of what is slow in a hot loop, and easy to overlook in its source."""

import re

from subfloor.facts.common import call_sites, callee_name
from subfloor.facts.registry import Observed, fact
from subfloor.facts.scope import Scope
from subfloor.model.instruction import Flow, Trait, Work
from subfloor.model.wording import listed, plural

_DIVIDE = Work.DIVIDE
_ORDERING = frozenset({Trait.ATOMIC, Trait.SYNCHRONISES})
_ATOMIC_ROUTINES = re.compile(r"_+(aarch64_(cas|swp|ld)|sync_|atomic_(exchange|compare|fetch|\w+_fetch|test))\w*")


@fact(int, on="CPU", worse="higher")
def divides(scope: Scope) -> Observed:
    """Divide and remainder instructions, of integers and floats. A call to a routine that divides is none."""
    total, found = scope.having(lambda form: form.work is _DIVIDE)
    return Observed(total, f"{scope.subject} has {plural(total, 'divide instruction')}.", found)


@fact(int, on="CPU", worse="higher")
def atomics(scope: Scope) -> Observed:
    """Atomic read-modify-writes and fences. x86's `xchg` with memory is one, and so is a pair of an exclusive load
    and store. Unknown where the compiler's own routine does one."""
    found = [i for i in scope.instructions if i.form.traits and not i.form.traits.isdisjoint(_ORDERING)]
    summary = f"{scope.subject} has {plural(len(found), 'atomic operation or fence', 'atomic operations or fences')}"
    calls = [call for call in call_sites(scope) if any(map(_ATOMIC_ROUTINES.match, call.names))]
    if not calls:
        return Observed(len(found), f"{summary}.", found)
    summary += f" of its own, and leaves {len(calls):,} to {listed(callee_name(scope, call) for call in calls)}."
    evidence = found + scope.at(call.at for call in calls)
    return Observed(None, summary, evidence, possible=(len(found), len(found) + len(calls)))


@fact(int, on="CPU", worse="higher")
def bounds_checks(scope: Scope) -> Observed:
    """Conditional branches with a side that leads only to an index or slice failure: in Rust, Go, Cython, Numba,
    Fortran, `at()` and checked C++ containers. A check for division by zero is none. Unknown where a test of a limit
    leads to a trap or an abort that gives no reason."""
    checks = []
    if any(instruction.conditional and instruction.flow is Flow.JUMP for instruction in scope.instructions):
        from subfloor.analysis.bounds import checks_in

        checks = [check for check in checks_in(scope.body) if check.at in scope]
    sure = scope.at(check.at for check in checks if check.is_sure)
    summary = f"{scope.subject} has {plural(len(sure), 'bounds check')}"
    if len(sure) == len(checks):
        return Observed(len(sure), f"{summary}.", sure)
    doubtful = scope.at(check.at for check in checks if not check.is_sure)
    summary += f", and {plural(len(doubtful), 'test')} of a limit whose failure does not say what went wrong."
    return Observed(None, summary, doubtful + sure, possible=tuple(range(len(sure), len(checks) + 1)))
