"""How the main loops of two kernels differ, for the same amount of maths."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from subfloor.facts.gpu import group_name
from subfloor.facts.scope import Scope
from subfloor.features.diff.changes import Change, Tone
from subfloor.features.inspect.gpu_mix import Mix, mix_of
from subfloor.features.inspect.gpu_timing import timing_of
from subfloor.model.instruction import Trait
from subfloor.model.wording import plural

_NOTICEABLE, _NOTICEABLE_WAITS = 1.05, 1.25
_LEAST_WAIT = 0.25  # In a trip.
_SHARE = 100


class _Measure(NamedTuple):
    field: str
    noun: str
    part: str = ""  # Whose cycles it takes.
    details: Mapping[str, str] = {}


_MEASURES = (
    _Measure("global_bytes", "bytes of global memory", "global memory", {"wasted_bytes": "for want of coalescing"}),
    _Measure("shared_passes", "passes of shared memory", "shared memory", {"conflict_passes": "for bank conflicts"}),
    _Measure(
        "instructions",
        "instructions",
        "issuing instructions",
        {"global_accesses": "on global memory", "shared_accesses": "on shared memory"},
    ),
    _Measure("spills", "spills and reloads"),
    _Measure("barriers", "barriers"),
)


def _amount(value: float) -> str:
    return f"{value:,.0f}" if value >= 20 or value == int(value) else f"{value:.2g}"


def _differs(old: float, new: float, factor: float = _NOTICEABLE) -> bool:
    return max(old, new) > factor * min(old, new)


def _changes(old: Mix, new: Mix, scales: tuple[float, float]) -> Iterator[tuple[float, Change]]:
    """Each with the cycles that it moves."""

    def both(field: str) -> tuple[float, float]:
        return getattr(old, field) * scales[0], getattr(new, field) * scales[1]

    def said(field: str, noun: str) -> str:
        before, after = both(field)
        return f"{_amount(after)} {noun}, was {_amount(before)}" if _differs(before, after) else ""

    for field, noun, part, details in _MEASURES:
        before, after = both(field)
        if _differs(before, after):
            why = "; ".join(filter(None, (said(*detail) for detail in details.items())))
            tone: Tone = "better" if after < before else "worse"
            moved = abs(old.cycles.get(part, 0) * scales[0] - new.cycles.get(part, 0) * scales[1])
            yield moved, Change(field, tone, said(field, noun) + (f" ({why})" if why else ""))


def _waits(scope: Scope, mix: Mix) -> float | None:
    """For global memory. Copies that pass by the registers are waited for in other ways."""
    timing = timing_of(scope.body)
    if not timing or any(Trait.FILLS_SHARED in timing.code[index].form.traits for index in mix.runs):
        return None
    return timing.waits.exposed(mix.runs, set(timing.loads))


def _latency(left: Scope, right: Scope, old: Mix, new: Mix, scales: tuple[float, float]) -> Iterator[Change]:
    before, after = _waits(left, old), _waits(right, new)
    if before is None or after is None or max(before, after) < _LEAST_WAIT:
        return
    before, after = before * scales[0], after * scales[1]
    if _differs(before, after, _NOTICEABLE_WAITS):
        said = f"{_amount(after)} waits for global memory, was {_amount(before)}"
        if old.maths and _differs(old.maths, new.maths):
            said += f" (a trip has {plural(new.maths, 'float instruction')}, was {old.maths:,})"
        yield Change("waits", "better" if after < before else "worse", said)


def mix_changes(left: Scope, right: Scope) -> list[Change]:
    """A heading, and then what moves the most cycles first. Waits move none, as other warps may fill them."""
    old, new = mix_of(left), mix_of(right)
    if not old or not new:
        return []
    if old.matrix and new.matrix:
        unit, scales = f"{_SHARE} tensor instructions", (_SHARE / old.matrix, _SHARE / new.matrix)
    elif old.maths and new.maths and not (old.matrix or new.matrix):
        unit, scales = f"{_SHARE} float instructions", (_SHARE / old.maths, _SHARE / new.maths)
    else:
        unit, scales = "trip", (1.0, 1.0)
    weighed = [*((0.0, change) for change in _latency(left, right, old, new, scales)), *_changes(old, new, scales)]
    found = [change for _, change in sorted(weighed, key=lambda pair: -pair[0])]
    heading = f"for each {unit} of a {group_name(right)}"
    if old.bound and new.bound:
        before, after = old.cycles[old.bound] * scales[0], new.cycles[new.bound] * scales[1]
        heading += f", {_amount(after)} cycles bound by {new.bound}, was {_amount(before)} bound by {old.bound}"
    return [Change("main_loop", "changed", heading), *found] if found else []
