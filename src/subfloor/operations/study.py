"""All that an editor shows beside some source, from one compile."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from subfloor.facts.evidence import Compiled, compiled, shown_path
from subfloor.facts.expression import Expectation
from subfloor.facts.finding import Finding
from subfloor.facts.scope import Scope
from subfloor.facts.selection import Selector
from subfloor.facts.source_causes import foresee_causes
from subfloor.features.check.judge import Judge, demand
from subfloor.features.check.launched import launched
from subfloor.features.check.results import Result
from subfloor.features.inspect.assembly_findings import about_file
from subfloor.features.inspect.kernel_picture import KernelPicture, picture_of
from subfloor.features.inspect.listing import Line, explained, listing
from subfloor.loading import load
from subfloor.model.errors import SubfloorError
from subfloor.model.instruction import Flow, show_address
from subfloor.model.program import Diagnostic, Function, Input, Unread
from subfloor.operations.inspect import FunctionReport, describe_quickly
from subfloor.toolchains.job import CompileError
from subfloor.toolchains.messages import diagnostics

_MAX_FUNCTIONS = 60


class StudyRequest(NamedTuple):
    input: Input
    functions: tuple[str, ...] = ()
    expectation: str = ""  # Beside those in the source's comments.
    syntax: str = "intel"


class Study(NamedTuple):
    file: str  # What findings and listings call the source.
    failure: str | None  # What the compiler said, if it refused.
    diagnostics: Sequence[Diagnostic]
    build: Compiled | None = None
    functions: Sequence[FunctionReport] = ()
    ptx: Sequence[Sequence[Line]] = ()  # For each function; empty where it was not made from PTX.
    left_out: int = 0  # Further functions.
    results: Sequence[Result] = ()
    problems: Sequence[str] = ()  # Expectations that could not be asked.
    findings: Sequence[Finding] = ()
    unread: Sequence[Unread] = ()
    included: Sequence[str] = ()  # The other files that the compiler read.
    kernels: Sequence[KernelPicture | None] = ()  # For each function.
    has_two_syntaxes: bool = True


def portable_listing(selector: Selector, function: Function) -> list[Line]:
    portable = function.unit.portable(function)
    if not portable:
        return []
    scope = selector.scope(portable)
    lines = explained(list(listing(scope, "intel")), scope)
    # A branch in PTX names its label as the compiler wrote it, so the label goes by that name too.
    names = {
        show_address(jump.targets[0]): jump.text.split()[-1]
        for jump in scope.body.code
        if jump.flow is Flow.JUMP and len(jump.targets) == 1
    }
    return [line._replace(label=names.get(line.address, line.label)) for line in lines]


class _View(NamedTuple):
    report: FunctionReport
    kernel: KernelPicture | None
    ptx: list[Line]


def _view(selector: Selector, scope: Scope, syntax: str) -> _View:
    report, kernel = describe_quickly(selector, scope, syntax), picture_of(scope)
    return _View(report, kernel, portable_listing(selector, scope.function))


def _judge(judge: Judge, selector: Selector, request: StudyRequest) -> Iterator[str]:
    """A mistake in an expectation is told, and does not cost the listing."""
    judge.add_comments(selector, request.input)
    yield from judge.faults()
    try:
        if request.expectation.strip():
            judge.add(selector, demand(selector, [Expectation(request.expectation)], request.functions, None))
    except SubfloorError as error:
        yield str(error)


def study(request: StudyRequest) -> Study:
    """Compile source, and give its listing, findings and verdicts, or the compiler's errors by line."""
    path = request.input.path
    file = shown_path(os.path.realpath(path))
    try:
        program = load(request.input, meanwhile=lambda: foresee_causes(request.input))
    except CompileError as error:
        return Study(file, str(error), [said._replace(file=file) for said in diagnostics(str(error), path)])
    try:
        selector, unlaunched = launched(program, request.input), []
    except SubfloorError as error:
        selector, unlaunched = Selector(program), [str(error)]
    judge = Judge()
    functions = selector.functions(request.functions) if program.functions else []
    shown = functions[:_MAX_FUNCTIONS]
    selector.keep(shown)
    views = [_view(selector, scopes[0], request.syntax) for scopes in selector.scopes(shown, None)]
    views.sort(key=lambda view: (view.report.file != file, view.report.line or 0))  # As they are written.
    problems = [*unlaunched, *_judge(judge, selector, request)]
    placed = re.compile(rf"(?:{re.escape(path)}|{re.escape(file)}):(\d+): (.*)", re.DOTALL)
    astray = map(placed.match, problems)
    build = compiled(program.build)
    mistakes = [Diagnostic(file, int(match[1]), None, "error", match[2]) for match in astray if match]
    return Study(
        file,
        None,
        [*mistakes, *(build.warnings if build else ())],
        build,
        [view.report for view in views],
        [view.ptx for view in views],
        len(functions) - len(shown),
        judge.report.results,
        problems,
        about_file(program, selector.sources),
        program.unread,
        [read for read in (program.build.read if program.build else ()) if read != path],
        [view.kernel for view in views],
        all(function.unit.convention.idioms.has_two_syntaxes for function in shown),
    )
