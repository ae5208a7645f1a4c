"""Verdicts on expectations."""

from collections.abc import Callable
from functools import cache
from typing import Annotated, NamedTuple

from subfloor.features.check.results import CheckReport
from subfloor.loading import load
from subfloor.model.errors import SubfloorError
from subfloor.model.program import Input, Program
from subfloor.operations.fields import Option
from subfloor.operations.options import Functions, LoopLine


class CheckRequest(NamedTuple):
    input: Input | None = None  # None runs every check in the configuration.
    expectations: Annotated[
        tuple[str, ...],
        Option(
            "-e --expect EXPR",
            "such as 'vectorized and vector_bits >= 256', 'not spills', 'calls == 0', 'tensor_cores' or "
            "\"uses('vfmadd*')\" (default: those in the source's comments and the configuration)",
            offered=True,
        ),
    ] = ()
    functions: Functions = ()
    line: LoopLine = None
    configuration: Annotated[
        str | None, Option("--config FILE", "default: the nearest subfloor.toml or pyproject.toml")
    ] = None
    cite_limit: int | None = None  # Instructions are cited for this many results of each verdict; None for all.


def _judging(request: CheckRequest) -> Callable[[Program, Input], CheckReport]:
    """What adds a program's verdicts to the report."""
    from subfloor.facts.expression import Expectation
    from subfloor.features.check.judge import Judge, demand
    from subfloor.features.check.launched import launched

    judge, expectations = Judge(request.cite_limit), [Expectation(text) for text in request.expectations]

    def add(program: Program, given: Input) -> CheckReport:
        selector = launched(program, given)
        judge.add(selector, demand(selector, expectations, request.functions, request.line))
        return judge.report

    return add


def _check_stated(request: CheckRequest) -> CheckReport:
    """The analyses take as long to import as a small file takes to compile, so the two overlap."""
    if request.input is None:
        raise SubfloorError("Name the file that the expectation is about: subfloor check FILE -e EXPECTATION.")
    judging = cache(lambda: _judging(request))
    for given in request.input.for_each_target():
        program = load(given, meanwhile=judging)
        report = judging()(program, given)
    return report


def _check_written(request: CheckRequest) -> CheckReport:
    from subfloor.features.check import configuration
    from subfloor.features.check.configured import check_all

    configured = configuration.entries(request.configuration)
    return check_all(request.input, configured, request.functions, request.line, request.cite_limit)


def check(request: CheckRequest) -> CheckReport:
    """Test expectations against machine code. Source is compiled first; nothing in the input is run."""
    report = _check_stated(request) if request.expectations else _check_written(request)
    if not report.results:
        raise SubfloorError(
            "There is nothing to check. Give an expectation with -e, write `// subfloor: vectorized` above a function "
            "or loop, or add a [[check]] to subfloor.toml."
        )
    return report
