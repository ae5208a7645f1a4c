"""What one call cannot show: reads before an array, and reliance on bits that the caller need not set.

These checks call the function again, in a sealed child, so what it does to the world still happens once.
"""

from collections.abc import Sequence
from typing import NamedTuple

from subfloor.features.lab.calls import abi
from subfloor.features.lab.calls.abi import Garbage
from subfloor.features.lab.calls.caller import Caller, Outcome
from subfloor.features.lab.calls.faults import OUTSIDE, Problem
from subfloor.features.lab.calls.process import UnsealableError
from subfloor.features.lab.prototypes.values import Value
from subfloor.model.wording import listed

_CONFIRMATIONS = 10
_ARRAYS, _REGISTERS = "reads before an array", "reliance on unset registers or bits"
_VARIES = "its result varies, or depends on a file or an earlier call"


class Probed(NamedTuple):
    problems: tuple[Problem, ...] = ()
    unchecked: str | None = None  # A sentence on the checks that could not be made.


def _unchecked(checks: Sequence[str], reason: str) -> Probed:
    return Probed(unchecked=f"It was not checked for {', or for '.join(checks)}: {reason}.")


def _why_not_returned(outcome: Outcome) -> str:
    if OUTSIDE in outcome.problems:
        return "that takes another call, and it acts outside its process"
    return "it did not return when it was called again with no access to files"


def _strays(outcome: Outcome) -> tuple[Problem, ...]:
    return tuple(problem for problem in outcome.problems if problem.kind == "bounds")


class _Probe:
    """Whatever looks wrong is confirmed in fresh processes, since the function may keep state."""

    def __init__(self, caller: Caller, values: Sequence[Value], first: Outcome, which: int) -> None:
        self._sealed, self._values, self._first, self._which = caller.sealed, values, first, which
        self._seconds = min(caller.limits.seconds, 1 + 20 * caller.last_seconds)

    def _again(self, garbage: Sequence[Garbage] = (), at_start: bool = False) -> Outcome:
        return self._sealed.call(self._values, self._which, at_start=at_start, garbage=garbage, seconds=self._seconds)

    def _afresh(self, garbage: Sequence[Garbage] = (), at_start: bool = False) -> Outcome:
        self._sealed.close()
        return self._again(garbage, at_start)

    def run(self, checks: Sequence[str]) -> Probed:
        if _ARRAYS in checks:
            moved = self._again(at_start=True)
            moved = self._afresh(at_start=True) if _strays(moved) else moved
            if _strays(moved):
                return Probed(_strays(moved))
            if not moved.has_returned:
                return _unchecked(checks, _why_not_returned(moved))
        above, others = abi.garbage(self._sealed.machine, self._sealed.prototype, self._sealed.seed)
        probed = Probed()
        for group in (*([part] for part in above), others):
            if self._again(group).effects == self._first.effects:
                continue
            clean = self._afresh()
            if not clean.has_returned:
                return _unchecked([_REGISTERS], _why_not_returned(clean))
            if self._afresh().effects != clean.effects:
                return _unchecked([_REGISTERS], _VARIES)
            if found := self._reliance(group, clean):
                return found
            if clean.effects != self._first.effects:  # The sealed calls took another path than the real one.
                probed = _unchecked(checks, _VARIES)
        return probed

    def _reliance(self, group: Sequence[Garbage], clean: Outcome) -> Probed | None:
        for part in group if len(group) == 1 or self._afresh(group).effects != clean.effects else ():
            if (dirty := self._afresh([part])).effects == clean.effects:
                continue
            for _ in range(_CONFIRMATIONS if dirty.has_returned else 1):
                if self._afresh().effects != clean.effects or self._afresh([part]).effects == clean.effects:
                    return _unchecked([_REGISTERS], _VARIES)
            site = next((problem.site for problem in dirty.problems), None)
            return Probed((Problem("abi", f"It relies on {part.description}.", site=site),))
        return None


def probe(caller: Caller, values: Sequence[Value], first: Outcome, which: int = 0) -> Probed:
    """`first` is the outcome of the caller's last call, which had these values."""
    if not first.has_returned:
        return Probed()
    checks = [_ARRAYS] * bool(caller.arrays) + [_REGISTERS]
    padded = [
        layout.parameter.name
        for layout in caller.arrays.values()
        if any(array.size % caller.align for array in layout.arrays)
    ]
    try:
        probed = _Probe(caller, values, first, which).run(checks)
    except UnsealableError as error:
        probed = _unchecked(checks, f"that takes another call, and {error}")
    if padded:
        padding = _unchecked([f"reads just past the end of {listed(padded)}"], "the alignment leaves padding there")
        return probed._replace(unchecked=" ".join(filter(None, (probed.unchecked, padding.unchecked))))
    return probed


def checked(caller: Caller, values: Sequence[Value], which: int = 0) -> Outcome:
    """A call with its probes."""
    outcome = caller.call(values, which)
    if outcome.problems:
        return outcome
    probed = probe(caller, values, outcome, which)
    return outcome._replace(problems=probed.problems, unchecked=probed.unchecked)
