"""What the compiler did."""

import os
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple

from subfloor.facts.evidence import Compiled, compiled, shown_path
from subfloor.facts.expression import Question
from subfloor.facts.finding import Finding
from subfloor.facts.registry import Fact, Value
from subfloor.facts.scope import Scope
from subfloor.facts.selection import Selector
from subfloor.facts.vocabulary import FACTS
from subfloor.features.check.launched import launched
from subfloor.features.inspect.assembly_findings import about_file
from subfloor.features.inspect.findings import about_function, about_loop
from subfloor.features.inspect.listing import Line, explained, listing, with_chains
from subfloor.features.inspect.loop_timing import Timing, Trip, lack_of_costs, simulate, trip_of
from subfloor.features.inspect.summary import Summary, not_decoded, summarise
from subfloor.loading import load
from subfloor.model.errors import Unknown
from subfloor.model.instruction import show_address
from subfloor.model.program import Function, Input, Unread
from subfloor.operations.fields import Option
from subfloor.operations.options import Functions, LoopLine

if TYPE_CHECKING:
    from subfloor.facts.sweep.places import Move

# A larger report is of a whole library: it is shared among the cores and remembered, and goes without llvm-mca.
_MAX_SIMULATED, _MAX_SIMULATED_BYTES = 200, 200_000
_MORE_OF_SOURCE = 10  # Reading a function takes less than compiling it did.


class InspectRequest(NamedTuple):
    input: Input
    functions: Functions = ()
    line: LoopLine = None
    syntax: Annotated[
        Literal["intel", "att"] | None,
        Option("--syntax", "add the annotated listing, for x86 in this syntax", offered=True),
    ] = None
    detail_limit: int | None = None  # More functions than this are summarised instead.
    explain: Annotated[bool, Option("--explain", "say what each instruction of the listing does", offered=True)] = False
    lists_all: bool = False  # A summary has a short entry for each function.


class LoopReport(NamedTuple):
    file: str | None
    line: int | None
    address: str | None
    depth: int
    facts: dict[str, Value | None]
    findings: list[Finding]
    timing: Timing | None = None  # Of an innermost loop on a CPU.


class FunctionReport(NamedTuple):
    name: str
    symbol: str
    target: str
    file: str | None
    line: int | None
    facts: dict[str, Value | None]
    findings: list[Finding]
    loops: list[LoopReport]
    listing: list[Line] | None


class InspectReport(NamedTuple):
    input: str
    build: Compiled | None
    functions: list[FunctionReport]
    summaries: list[Summary]
    unread: list[Unread]
    findings: list[Finding]  # About the whole file.

    @property
    def status(self) -> int:
        return 3 if self.unread else 0


class _Described(NamedTuple):
    report: FunctionReport
    not_decoded: str  # The reason, if any.


@cache
def _plain_facts(processor: str | None = None) -> list[Fact]:
    """Those that take no argument."""
    plain = [fact for fact in FACTS.values() if fact.argument is None]
    return [fact for fact in plain if not processor or fact.processor in (None, processor)]


def _own_facts(scope: Scope) -> dict[str, Value | None]:
    return {fact.name: fact.observe(scope).value for fact in _plain_facts(scope.processor)}


def facts_of(scope: Scope) -> dict[str, Value | None]:
    """With those of the other kind of processor, which are null."""
    return {fact.name: None for fact in _plain_facts()} | _own_facts(scope)


def _loop_report(scope: Scope, trip: Trip | None) -> LoopReport:
    place = scope.line if scope.line and scope.line.line else None
    address = show_address(scope.body.code[scope.main.header.indices[0]].address) if scope.main else None
    facts = _own_facts(scope)
    depth = scope.main.depth if scope.main else 0
    report = LoopReport(
        place and shown_path(place.file), place and place.line, address, depth, facts, about_loop(scope)
    )
    if trip:
        return report._replace(findings=[*report.findings, trip.finding()], timing=trip.timing())
    return report._replace(findings=[*report.findings, *lack_of_costs(scope)])


_Loops = list[tuple[Scope, Trip | None]]


def _loops(selector: Selector, scope: Scope) -> _Loops:
    try:
        loops = [] if scope.refusal else [scope] if scope.line else selector.loop_scopes(scope.body)
    except Unknown:
        loops = []
    return [(loop, trip_of(loop)) for loop in loops]


def describe(selector: Selector, scope: Scope, syntax: str | None = None, explain: bool = False) -> FunctionReport:
    loops = _loops(selector, scope)
    simulate([trip for _, trip in loops if trip])
    return _named(_function_report(scope, loops, syntax, explain), scope.function)


def describe_quickly(selector: Selector, scope: Scope, syntax: str) -> FunctionReport:
    """With an explained listing, and without llvm-mca, which takes longer to start than a small file to compile."""
    return _named(_function_report(scope, _loops(selector, scope), syntax, True), scope.function)


def _named(report: FunctionReport, function: Function) -> FunctionReport:
    return report._replace(name=function.name, symbol=function.symbol)


def _function_report(scope: Scope, loops: _Loops, syntax: str | None, explain: bool) -> FunctionReport:
    """Without its names, so that it serves every function of the same code."""
    body, function = scope.body, scope.function
    findings = [] if scope.line else about_function(scope, [loop.main for loop, _ in loops if loop.main])
    reports = [_loop_report(*loop) for loop in loops]
    place = body.location
    lines = with_chains(list(listing(scope, syntax)), [r.timing for r in reports if r.timing]) if syntax else None
    return FunctionReport(
        "",
        "",
        function.target.name,
        place and shown_path(body.sources.real(place.file)),
        place and place.line,
        facts_of(scope),
        findings,
        reports,
        explained(lines, scope) if lines and explain else lines,
    )


def _described(scope: Scope, loops: _Loops, request: InspectRequest) -> _Described:
    size = FACTS["instructions"].observe(scope)
    reason = size.summary.removeprefix("Not known, because ") if size.value is None and not size.possible else ""
    return _Described(_function_report(scope, loops, request.syntax, request.explain), reason)


def _moved(described: _Described, scope: Scope, move: "Move") -> _Described:
    from subfloor.features.inspect.rebasing import Mover

    report, mover = described.report, Mover(scope, move)
    if report.listing or described.not_decoded:
        mover.refuse()
    loops = [
        loop._replace(
            address=loop.address and mover.address(loop.address),
            findings=mover.findings(loop.findings),
            timing=loop.timing and mover.timing(loop.timing),
        )
        for loop in report.loops
    ]
    return _Described(report._replace(findings=mover.findings(report.findings), loops=loops), "")


def _memoized(selector: Selector, functions: Sequence[Function], request: InspectRequest) -> list[_Described]:
    from subfloor.facts.sweep.memoization import Topic, memoized
    from subfloor.facts.sweep.questions import topics_for

    name = repr(("inspect", request.syntax, request.explain, os.path.realpath(os.curdir)))
    topic = Topic(name, lambda scope: _described(scope, _loops(selector, scope), request), _moved)
    kinds = {"GPU" if unit.target.is_gpu else "CPU" for unit in selector.program.units}
    facts = topics_for(Question(fact, ()) for fact in _plain_facts(kinds.pop() if len(kinds) == 1 else None))
    return [described for (described,) in memoized(selector, functions, [topic], facts)]


def _is_whole_library(functions: Sequence[Function]) -> bool:
    size = sum(function.size for function in functions)
    return len(functions) > _MAX_SIMULATED or (len(functions) > 1 and size > _MAX_SIMULATED_BYTES)


def inspect(request: InspectRequest) -> InspectReport:
    """Say what the compiler did to each function and loop. Source is compiled first; nothing in the input is run."""
    selector = launched(load(request.input), request.input)
    program, functions = selector.program, selector.functions(request.functions)
    unread = list(program.unread) if selector.is_open(request.functions, functions) else []
    report = InspectReport(program.path, compiled(program.build), [], [], unread, about_file(program, selector.sources))
    limit = request.detail_limit
    if limit is not None and len(functions) > limit * (_MORE_OF_SOURCE if program.build else 1) and not request.line:
        return report._replace(summaries=summarise(functions, unread.append, request.lists_all))
    if request.line or not _is_whole_library(functions):
        found = [scope for scopes in selector.scopes(functions, request.line) for scope in scopes]
        studied = [(scope, _loops(selector, scope)) for scope in found]
        simulate([trip for _, loops in studied for _, trip in loops if trip])  # One process serves all the loops.
        read = [scope.function for scope in found]
        described = [_described(scope, loops, request) for scope, loops in studied]
    else:
        read, described = functions, _memoized(selector, functions, request)
    unread += [not_decoded(f, reason) for f, (_, reason) in zip(read, described, strict=True) if reason]
    return report._replace(functions=[_named(found.report, f) for f, found in zip(read, described, strict=True)])
