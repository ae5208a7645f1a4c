"""Time functions against each other, after checking that they agree."""

import random
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NamedTuple

from subfloor.facts.evidence import Compiled, compiled
from subfloor.features.lab.bench import BLOCKS, MAX_FUNCTIONS, Timings, chained, measure
from subfloor.features.lab.bench_statistics import Estimate, Verdict, compare, estimate
from subfloor.features.lab.calls.caller import Caller
from subfloor.features.lab.calls.faults import Problem
from subfloor.features.lab.calls.image import Subject, read_prototype
from subfloor.features.lab.calls.inputs import Domain, arguments, combinations, domain_of, length_names
from subfloor.features.lab.calls.testing import Tolerance, difference
from subfloor.features.lab.prototypes.types import Prototype
from subfloor.features.lab.prototypes.values import Value, by_name, plain, shaped_like
from subfloor.host import cpu
from subfloor.host.progress import stage
from subfloor.model.errors import SubfloorError
from subfloor.model.limits import Limits
from subfloor.model.wording import listed
from subfloor.operations.fields import Bounds, Option
from subfloor.operations.options import Link, Seed

DEFAULT_SIZE = 1024
_MOST_POINTS = 64
_ALIGNMENT = 64
_AGREEMENT_CASES, _AGREEMENT_ELEMENTS = 16, 1 << 14


class BenchRequest(NamedTuple):
    subjects: Annotated[tuple[Subject, ...], Option("", "the others are compared with the first", offered=True)]
    prototype: Annotated[
        str, Option("", "in C, with array bounds: float sum(const float a[n], size_t n)", offered=True)
    ]
    positional: tuple[Any, ...] = ()  # JSON values.
    named: Annotated[
        Mapping[str, Any],
        Option("", 'arguments by name, {"set": [4, 8]} or {"range": [1, 9]}; others are random', offered=True),
    ] = {}
    sizes: Annotated[tuple[int, ...], Option("", "array lengths to time", offered=True)] = ()
    latency: Annotated[bool, Option("--latency", "make each call wait for the last one's result", offered=True)] = False
    fresh: Annotated[bool, Option("--fresh", "restore writable arrays before every call")] = False
    seconds: Annotated[
        float | None,
        Option(
            "--seconds S",
            "to time each size for (default: 1, or 0.3 in a sweep)",
            offered=True,
            bounds=Bounds(above=0, below=100_000),
        ),
    ] = None
    tolerance: Annotated[
        float | None,
        Option(
            "--tolerance SHARE",
            "the share by which floats may differ, such as 1e-3",
            offered=True,
            bounds=Bounds(least=0, below=1),
        ),
    ] = None
    agree: Annotated[bool, Option("--no-agree", "time them even if their results differ")] = True
    limits: Limits = Limits()
    link: Link = ()
    seed: Seed = 0


class Timed(NamedTuple):
    function: str
    cycles: Estimate
    cycles_per_element: Estimate | None
    nanoseconds: float
    speedup: Estimate | None  # Against the first function.
    verdict: Verdict | None


class Point(NamedTuple):
    size: int | None
    elements: int | None  # Of the longest array.
    scalars: dict[str, Any]
    functions: tuple[Timed, ...]
    empty_call_cycles: float
    gigahertz: float


class Failure(NamedTuple):
    function: str
    size: int | None
    scalars: dict[str, Any]
    problems: tuple[Problem, ...]


class BenchReport(NamedTuple):
    prototype: str
    mode: str
    cpu: str
    points: tuple[Point, ...]
    failure: Failure | None
    agreed_on: int  # Inputs; 0 if nothing was compared.
    notes: tuple[str, ...]
    builds: tuple[Compiled, ...]
    status: int
    varied: tuple[str, ...] = ()  # The scalars whose sets make the points.


def _scalars(prototype: Prototype, values: Sequence[Value]) -> dict[str, Any]:
    return {p.name: plain(p, value) for p, value in zip(prototype.parameters, values, strict=True) if not p.is_pointer}


def _elements(prototype: Prototype, values: Sequence[Value]) -> int:
    pairs = zip(prototype.parameters, values, strict=True)
    return max((len(value) // p.type.size for p, value in pairs if isinstance(value, bytes)), default=0)


def _knows_length(prototype: Prototype) -> bool:
    """Without a length, a bound or a closing zero, nothing says how many elements a function works on."""
    return bool(length_names(prototype)) or any(p.stated_bounds or p.is_text for p in prototype.parameters)


def _failure(caller: Caller, values: Sequence[Value], size: int | None, request: BenchRequest) -> Failure | None:
    entries, first = caller.image.entries, None
    for which, entry in enumerate(entries):
        outcome = caller.call(values, which)
        problems, first = outcome.problems, first or outcome
        tolerance = Tolerance(request.tolerance)
        if (
            not problems
            and request.agree
            and (reason := difference(caller.prototype, values, outcome, first, tolerance))
        ):
            advice = "Allow rounding with --tolerance, or time them all the same with --no-agree."
            problems = (Problem("differs", f"It disagrees with {entries[0].label}: {reason}. {advice}"),)
        if problems:
            return Failure(entry.label, size, _scalars(caller.prototype, values), problems)
    return None


def _reread(caller: Caller, values: Sequence[Value]) -> list[str]:
    """The arrays that a function changes, if it does something else when it is called on its own output."""
    for which in range(len(caller.image.entries)):
        once = caller.call(values, which)
        after = [once.arrays.get(p.name, value) for p, value in zip(caller.prototype.parameters, values, strict=True)]
        changed = [p.name for p, a, b in zip(caller.prototype.parameters, values, after, strict=True) if a != b]
        pairs = zip(caller.prototype.parameters, values, strict=True)
        # A sort gives the same again, so the test is whether what it wrote depended on what was there.
        blank = [shaped_like(v, bytes(len(v))) if p.name in changed and isinstance(v, bytes) else v for p, v in pairs]
        if changed and caller.call(blank, which, seconds=min(caller.limits.seconds, 2)).arrays != once.arrays:
            return changed
    return []


def _point(caller: Caller, size: int | None, values: Sequence[Value], timings: Timings) -> Point:
    elements, timed = _elements(caller.prototype, values) * _knows_length(caller.prototype), list[Timed]()
    for entry, blocks in zip(caller.image.entries, timings.cycles, strict=True):
        cycles = estimate(blocks)
        speedup, verdict = compare(timings.cycles[0], blocks) if timed else (None, None)
        each = cycles.scaled(1 / elements) if elements else None
        nanoseconds = cycles.scaled(1e9 / timings.hertz).value
        timed.append(Timed(entry.label, cycles.scaled(1), each, nanoseconds, speedup and speedup.scaled(1), verdict))
    scalars = _scalars(caller.prototype, values)
    return Point(size, elements or None, scalars, tuple(timed), round(timings.floor, 2), round(timings.hertz / 1e9, 2))


def _sizes(prototype: Prototype, domain: Domain, request: BenchRequest) -> Sequence[int | None]:
    lengths = length_names(prototype)
    free = [p for p in prototype.parameters if p.is_pointer and p.name not in domain.fixed]
    is_sized = any(p.is_open and not lengths for p in free) or (
        bool(free) and any(name not in (*domain.fixed, *domain.sets, *domain.ranges) for name in lengths)
    )
    if request.sizes and not is_sized:
        raise SubfloorError(
            "No array's length is left open, so sizes cannot apply. Write one as a[n], and leave n out."
        )
    if any(size < 0 for size in request.sizes):
        raise SubfloorError("A size cannot be negative.")
    is_deep = any(p.tables or sum(len(bound.names) for bound in p.bounds) > 1 for p in free)
    return request.sizes or [(32 if is_deep else DEFAULT_SIZE) if is_sized else None]


def _at_the_ends(prototype: Prototype, domain: Domain) -> list[Domain]:
    """Each scalar that has a range, at each end of it."""
    names = [p.name for p in prototype.parameters if p.name in domain.ranges and not p.is_pointer]
    return [domain._replace(fixed={**domain.fixed, name: end}) for name in names for end in domain.ranges[name]]


def bench(request: BenchRequest) -> BenchReport:
    """Check that functions of one prototype agree, and time them against each other, with error bars."""
    prototype = read_prototype(request.prototype, request.subjects, request.link)
    domain = domain_of(prototype, by_name(prototype, request.positional, request.named))
    if not (turns := combinations(prototype, domain, _MOST_POINTS)):
        raise SubfloorError(
            f"The sets make more than {_MOST_POINTS} rows to time. Give fewer values, or a range: 0..15."
        )
    runs = [(size, turn) for turn in turns for size in _sizes(prototype, domain, request)]
    seconds = (1 if len(runs) == 1 else 0.3) if request.seconds is None else request.seconds
    if not 0 < len(request.subjects) <= MAX_FUNCTIONS:
        raise SubfloorError(f"Give from 1 to {MAX_FUNCTIONS} functions to time.")
    caller = Caller(request.subjects, prototype, request.limits, link=request.link, align=_ALIGNMENT, seed=request.seed)
    if caller.image.is_emulated:
        raise SubfloorError(f"This is {caller.image.arch} code, and an emulator's speed says nothing. Time it there.")
    prototype, points, notes, failure, agreed = caller.prototype, list[Point](), list[str](), None, 0
    if any(p.is_pointer for p in prototype.parameters) and not _knows_length(prototype):
        notes.append("No parameter is a length, so there is no time per element. Write an array as a[8] or a[n].")
    warned = len(notes)
    if request.latency:
        chained(prototype, [place.register for place in caller.places])
    is_comparing = request.agree and len(request.subjects) > 1
    try:
        for number, (size, turn) in enumerate(runs):
            rng = random.Random(request.seed)
            values = arguments(prototype, size or 0, rng, turn, is_harsh=False)
            is_quick = _elements(prototype, values) <= _AGREEMENT_ELEMENTS and len(turn.fixed) < len(values)
            is_first = size == runs[0][0]
            others = _at_the_ends(prototype, turn) + [turn] * (_AGREEMENT_CASES - 1) * is_quick
            for case in [None, *others * (is_comparing and is_first)]:
                trial = arguments(prototype, size or 0, rng, case, is_harsh=False) if case else values
                if failure := _failure(caller, trial, size, request):
                    break
                agreed += is_comparing
            if failure:
                break
            if not (notes[warned:] or request.fresh) and (changed := _reread(caller, values)):
                notes.append(
                    f"Later calls get {listed(changed)} as earlier ones left it. --fresh restores it each time."
                )
            with stage(f"Timing ({number + 1} of {len(runs)})", BLOCKS):
                timings = measure(
                    caller, values, seconds, is_latency=request.latency, is_fresh=request.fresh, seed=request.seed
                )
            points.append(_point(caller, size, values, timings))
    finally:
        caller.close()
    return BenchReport(
        str(prototype),
        "latency" if request.latency else "throughput",
        cpu.description().get("model name", caller.image.arch.name),
        tuple(points),
        failure,
        agreed,
        tuple(notes),
        tuple(dict.fromkeys(filter(None, (compiled(entry.build) for entry in caller.image.entries)))),
        int(bool(failure)),
        tuple(name for name in turns[0].fixed if name not in domain.fixed),
    )
