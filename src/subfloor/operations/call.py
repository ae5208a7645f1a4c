"""Call one function."""

import random
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NamedTuple

from subfloor import loading, toolchains
from subfloor.facts.evidence import Compiled, compiled
from subfloor.features.lab.calls.caller import Caller
from subfloor.features.lab.calls.faults import Problem
from subfloor.features.lab.calls.image import Subject, read_prototype
from subfloor.features.lab.calls.inputs import OneOf, Span, arguments, combinations, domain_of
from subfloor.features.lab.calls.probes import probe
from subfloor.features.lab.prototypes.values import Value, bind, by_name, implied_lengths, plain
from subfloor.model.errors import SubfloorError
from subfloor.model.limits import Limits
from subfloor.model.program import Input
from subfloor.model.wording import listed
from subfloor.operations.fields import Option
from subfloor.operations.options import Link, Seed

_MOST_CALLS = 256


class CallRequest(NamedTuple):
    subject: Subject
    prototype: Annotated[
        str,
        Option("PROTOTYPE", "such as 'float sum(const float a[n], size_t n)', or a C function's name", offered=True),
    ]
    positional: tuple[Any, ...] = ()  # JSON values.
    named: Annotated[
        Mapping[str, Any],
        Option(
            "",
            'arguments by name, or {"set": [4, 8]} or {"range": [1, 9]} for a call with each; '
            "a length that an array shows, or a bounded output, may be left out",
            offered=True,
        ),
    ] = {}
    limits: Limits = Limits()
    link: Link = ()
    align: Annotated[int, Option("--align BYTES", "of every array (default: its type's)")] = 1
    seed: Seed = 0
    once: Annotated[bool, Option("--once", "leave out the checks that call it again")] = False


class CallReport(NamedTuple):
    function: str
    prototype: str
    returned: bool
    result: Any
    changed: dict[str, Any]  # The arrays that differ afterwards, and the output buffers.
    problems: tuple[Problem, ...]
    unchecked: str | None  # A sentence on the further checks that could not be made.
    stdout: str
    stderr: str
    emulated: bool
    build: Compiled | None
    status: int


class OneCall(NamedTuple):
    arguments: dict[str, Any]  # Those that had a set or a range.
    call: CallReport


class CallsReport(NamedTuple):
    calls: tuple[OneCall, ...]
    status: int


def _misaligned_calls(subject: Subject, symbol: str) -> tuple[Problem, ...]:
    """Read from assembly, since running it shows this only if the callee happens to crash."""
    code = subject.code
    if not isinstance(code, Input) or toolchains.language_of(code.path) in ("c", "c++", "rust"):
        return ()
    from subfloor.facts.abi import misaligned_call
    from subfloor.facts.selection import Selector

    program = loading.load(code)
    functions = (f for unit in program.units for f in (*unit.functions, *unit.labels) if symbol in f.symbols)
    found = next((misaligned_call(Selector(program).scope(function)) for function in functions), None)
    return (Problem("abi", f"{found.summary} {found.advice}"),) if found else ()


def _prepared(request: CallRequest) -> tuple[Caller, dict[str, Any]]:
    prototype = read_prototype(request.prototype, [request.subject], request.link)
    given = by_name(prototype, request.positional, request.named)
    caller = Caller(
        [request.subject], prototype, request.limits, link=request.link, align=request.align, seed=request.seed
    )
    return caller, given


def call(request: CallRequest) -> CallReport:
    """Call one function with the given arguments, and check that it keeps the ABI and stays inside its arrays."""
    caller, given = _prepared(request)
    return _called(request, caller, bind(caller.prototype, given), given)


def call_each(request: CallRequest) -> CallsReport:
    """Once for each combination of the scalars' sets and ranges. An array with one gets random elements from it."""
    caller, given = _prepared(request)
    prototype, calls = caller.prototype, []
    domain = domain_of(prototype, given)
    varied = [p for p in prototype.parameters if p.name in given and p.name not in domain.fixed]
    for p in varied:
        if p.is_pointer and p.name in domain.sets:
            raise SubfloorError(f"{p.name} is an array. Write its elements in brackets, as '[1, 2]', or give a range.")
        if isinstance(span := given[p.name], Span) and not p.is_pointer:
            ends = sorted({*span}) if p.is_float else range(int(span.low), int(span.high) + 1)[: _MOST_CALLS + 1]
            given[p.name] = OneOf(ends)
    left_out = [p for p in prototype.parameters if p.name not in given]
    if missing := [
        p.name for p in left_out if p.is_const or p.is_open or not (p.bounds or p.name in prototype.lengths)
    ]:
        raise SubfloorError(f"{prototype} needs a value for {listed(missing)}.")
    given |= {p.name: {"out": None} for p in left_out if p.bounds}
    if unknown := prototype.lengths - {*given, *implied_lengths(prototype, domain.fixed)}:
        raise SubfloorError(f"{prototype} needs a value for {listed(sorted(unknown))}.")
    if not (turns := combinations(prototype, domain_of(prototype, given), _MOST_CALLS)):
        raise SubfloorError(f"That makes more than {_MOST_CALLS} calls. Give fewer values; `bench` draws from a range.")
    if unsized := [p.name for p in varied if p.is_open]:
        raise SubfloorError(f"To draw the elements of {unsized[0]}, give it a bound, as in {unsized[0]}[n].")
    for turn in turns:
        values = arguments(prototype, 0, random.Random(request.seed), turn, is_harsh=False)
        shown = {p.name: plain(p, v) for p, v in zip(prototype.parameters, values, strict=True) if p in varied}
        calls.append(OneCall(shown, _called(request, caller, values, given)))
    return CallsReport(tuple(calls), max(each.call.status for each in calls))


def _called(request: CallRequest, caller: Caller, values: Sequence[Value], given: Mapping[str, Any]) -> CallReport:
    prototype = caller.prototype
    try:
        outcome = caller.call(values)
        output, errors = (data.decode(errors="replace") for data in caller.close())
        problems, unchecked = outcome.problems, None
        if not request.once and all(problem.kind in ("abi", "bounds") for problem in problems):
            more, unchecked = probe(caller, values, outcome)
            # The guard page names the instruction, where changed filler could only name the byte.
            located = {problem.argument for problem in more if problem.site and problem.argument}
            problems = tuple(dict.fromkeys((*(p for p in problems if p.argument not in located), *more)))
    finally:
        caller.close()
    changed = {
        p.name: plain(p, outcome.arrays[p.name])
        for p, before in zip(prototype.parameters, values, strict=True)
        if p.name in outcome.arrays and (outcome.arrays[p.name] != before or isinstance(given.get(p.name, {}), dict))
    }
    changed |= outcome.pointers
    entry = caller.image.entries[0]
    if outcome.has_returned and caller.image.has_libc and not entry.library:
        problems += _misaligned_calls(request.subject, entry.symbol)
    return CallReport(
        entry.label,
        str(prototype),
        outcome.has_returned,
        plain(prototype.result, outcome.result) if outcome.has_returned else None,
        changed,
        problems,
        unchecked,
        output,
        errors,
        caller.image.is_emulated,
        compiled(entry.build),
        int(bool(problems)),
    )
