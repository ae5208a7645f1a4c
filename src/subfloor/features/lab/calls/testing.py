"""A function against a reference, on random inputs."""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import cycle
from typing import Any, NamedTuple

from subfloor.features.lab.calls.caller import Caller, Outcome
from subfloor.features.lab.calls.faults import Problem
from subfloor.features.lab.calls.inputs import Domain, arguments, checked_domain, combinations, length_names
from subfloor.features.lab.calls.probes import checked
from subfloor.features.lab.prototypes.types import Parameter, Prototype
from subfloor.features.lab.prototypes.values import Value, element_name, packed, plain, shaped_like, unpacked
from subfloor.model.errors import SubfloorError

Reference = Callable[[Sequence[Value]], Outcome | None]
"""None for arguments outside its domain."""

_LONG = (95, 96, 97, 127, 128, 129, 255, 256, 257, 511, 513, 1000, 1025)
_SHRINKING_CALLS = 400


class Tolerance(NamedTuple):
    """For floats. None is the default: a few rounding errors, of the result and of a sum over the input arrays."""

    relative: float | None = None
    absolute: float | None = None


class Counterexample(NamedTuple):
    arguments: dict[str, Any]
    reason: str


class Trial(NamedTuple):
    cases: int
    counterexample: Counterexample | None
    unchecked: str | None = None  # A sentence on checks that could not be made on some input.


def _magnitudes(prototype: Prototype, values: Sequence[Value]) -> tuple[float, float]:
    """What rounding errors scale with when a sum is reordered: for a result, and for an element of an array."""
    total = element = 0.0
    for p, value in zip(prototype.parameters, values, strict=True):
        if isinstance(value, bytes) and value and p.type.kind == "float":
            sizes = list(filter(math.isfinite, map(abs, unpacked(p.type, value))))
            total += sum(sizes)
            element += math.sqrt(len(sizes)) * max(sizes, default=0)
    return total, element


def _is_close(p: Parameter, got: Any, wanted: Any, scale: float, terms: int, tolerance: Tolerance) -> bool:
    if not (isinstance(got, float) and isinstance(wanted, float)):
        return bool(got == wanted)
    epsilon, least = (2.0**-23, 2.0**-149) if p.type.size == 4 else (2.0**-52, 2.0**-1074)
    relative = epsilon * (16 + 4 * math.sqrt(terms)) if tolerance.relative is None else tolerance.relative
    absolute = 2 * (epsilon * scale + least) * (tolerance.relative is None)
    absolute = absolute if tolerance.absolute is None else tolerance.absolute
    return math.isclose(got, wanted, rel_tol=relative, abs_tol=absolute) or (math.isnan(got) and math.isnan(wanted))


def difference(
    prototype: Prototype, values: Sequence[Value], got: Outcome, wanted: Outcome, tolerance: Tolerance
) -> str | None:
    if got.effects == wanted.effects:
        return None
    total, element = _magnitudes(prototype, values)
    pairs = list(zip(prototype.parameters, values, strict=True))
    terms = max((len(value) // p.type.size for p, value in pairs if isinstance(value, bytes)), default=0)
    result = prototype.result
    if not (got.is_address and wanted.is_address) and not _is_close(
        result, got.result, wanted.result, total, terms, tolerance
    ):
        return f"it returned {plain(result, got.result)!r}, not {plain(result, wanted.result)!r}"
    for p in prototype.parameters:
        if p.name in got.arrays and got.arrays[p.name] != wanted.arrays[p.name]:
            ours, theirs = (unpacked(p.type, outcome.arrays[p.name]) for outcome in (got, wanted))
            for at, (a, b) in enumerate(zip(ours, theirs, strict=True)):
                if a != b and not _is_close(p, a, b, element, terms, tolerance):
                    return f"it left {element_name(p, got.arrays[p.name], at)} as {plain(p, a)!r}, not {plain(p, b)!r}"
    for name in {**got.pointers, **wanted.pointers}:
        here, there = (outcome.pointers.get(name, "it was") or "null" for outcome in (got, wanted))
        if here != there:
            return f"it left the pointer {name} as {here}, not as {there}"
    return None


def _sizes(prototype: Prototype, cases: int, longest: int) -> list[int]:
    """Rising, so that the first failure is a short one."""
    depth = max((sum(len(b.names) for b in p.stated_bounds) for p in prototype.parameters), default=1)
    longest = longest if depth < 2 else min(longest, math.ceil((4 * longest) ** (1 / depth)))
    sizes = [size for size in (*range(67), *_LONG) if size < longest] + [longest]
    if not length_names(prototype) and any(p.is_open and not p.is_text for p in prototype.parameters):
        raise SubfloorError("The prototype does not say how long its arrays are. Add bounds, as in a[8] or a[n].")
    return sorted(sizes[n * len(sizes) // cases] for n in range(cases - 1)) + [longest]  # noqa: RUF005


def _simpler(p: Parameter, value: Value, domain: Domain) -> Iterator[Callable[[Any], Value]]:
    """Edits that each make a value plainer."""
    low, high = domain.ranges.get(p.name, (-math.inf, math.inf))
    plainest = [n for n in ((97,) if p.is_text else (0, 1)) if low <= n <= high and n in domain.sets.get(p.name, [n])]
    if isinstance(value, int | float):
        for n in plainest:
            yield lambda old, n=n: old if old in plainest else type(old)(n)  # type: ignore[misc]
        for _ in range(64 if isinstance(value, int) and p.name not in domain.sets else 0):
            yield lambda old: half if low <= (half := old // 2 + (old < 0)) <= high and abs(old) > 2 else old
    elif value and not (p.tables and p.is_text):  # Each of such rows has a closing zero to keep.
        size = p.type.size
        count = step = len(value) // size - (p.is_text and value.endswith(b"\0"))

        def filled(old: bytes, start: int, stop: int, n: int) -> bytes:
            items = [x if x == plainest[0] else n for x in unpacked(p.type, old[start * size : stop * size])]
            return old[: start * size] + packed(p.type, items) + old[stop * size :]

        while step:
            for start in range(0, count, step):
                for n in plainest:
                    yield partial(filled, start=start, stop=min(start + step, count), n=n)
            step //= 2


def trial(
    caller: Caller,
    reference: Reference,
    domain: Domain = Domain(),  # noqa: B008
    tolerance: Tolerance = Tolerance(),  # noqa: B008
    *,
    which: int = 0,
    cases: int = 400,
    longest: int = 1025,
    seed: int = 0,
) -> Trial:
    prototype, rng = caller.prototype, random.Random(seed)
    checked_domain(prototype, domain)
    if cases < 1 or longest < 0:
        raise SubfloorError("A test needs one case or more, and a longest length that is not negative.")

    unchecked = None

    def problems(values: Sequence[Value]) -> Sequence[Problem] | None:
        """None outside the domain."""
        nonlocal unchecked
        if not (wanted := reference(values)):
            return None
        got = checked(caller, values, which)
        unchecked = unchecked or got.unchecked
        if not got.problems and (reason := difference(prototype, values, got, wanted, tolerance)):
            return [Problem("differs", f"{reason[0].upper()}{reason[1:]}.")]
        return got.problems

    done = 0
    turns = combinations(prototype, domain, cases) or [domain]  # Too many to take in turn are drawn.
    for size, chosen in zip(_sizes(prototype, cases, longest), cycle(turns)):
        values = arguments(prototype, size, rng, chosen, is_harsh=True)
        found = problems(values)
        done += found is not None
        if not found:
            continue
        # Each crash costs a new process, and each endless loop the whole time limit.
        calls = {"differs": _SHRINKING_CALLS, "crash": 12, "bounds": 12}.get(found[0].kind, 0)
        for at, p in enumerate(prototype.parameters):
            for edit in () if p.name in (*domain.fixed, *length_names(prototype)) else _simpler(p, values[at], domain):
                if calls and repr(changed := shaped_like(values[at], edit(values[at]))) != repr(values[at]):
                    calls -= 1
                    candidate = [*values[:at], changed, *values[at + 1 :]]
                    if (again := problems(candidate)) and again[0].kind == found[0].kind:
                        values, found = candidate, again
        shown = {p.name: plain(p, value) for p, value in zip(prototype.parameters, values, strict=True)}
        return Trial(done, Counterexample(shown, " ".join(map(str, found))))
    if not done:
        raise SubfloorError("The reference refused every input, so nothing was tested. Narrow them with ranges.")
    return Trial(done, None, unchecked)
