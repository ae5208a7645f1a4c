from typing import Annotated, NamedTuple

from subfloor.cli.formats import Format, formatted
from subfloor.cli.options import Answer, Jobs, Json
from subfloor.model.errors import SubfloorError
from subfloor.operations.check import CheckRequest, check
from subfloor.operations.fields import Option
from subfloor.operations.options import KernelOptions, Lockfile
from subfloor.views.check import annotations, rows, tally

_SHOWN = 20


class Options(NamedTuple):
    code: KernelOptions
    path: Annotated[str | None, Option("INPUT", "source or a built file; without it, every configured check runs")] = (
        None
    )
    verbose: Annotated[bool, Option("-v --verbose", "show every result with its instructions")] = False
    locked: Annotated[bool, Option("--locked", "fail when code costs more than subfloor.lock has it")] = False
    lockfile: Lockfile = None
    slack: Annotated[tuple[str, ...], Option("--slack FACT=N", "with --locked: overrides the lock's own slack")] = ()
    strict: Annotated[bool, Option("--strict", "with --locked: hold every count too")] = False
    format: Format = "text"
    jobs: Jobs = None
    json: Json = False


def _locked(options: Options, limit: int | None) -> Answer:
    from subfloor.operations.locked import LockedRequest, check_locked
    from subfloor.views.lock import locked_annotations, locked_rows

    report = check_locked(LockedRequest(options.path, options.slack, options.lockfile, options.strict))
    text = formatted(options, f"subfloor lock: {tally(report.results)}", lambda: locked_annotations(report))
    return Answer(report, locked_rows(report, limit), text)


def answer(request: CheckRequest, options: Options) -> Answer:
    limit = None if options.verbose or options.json or options.format != "text" else _SHOWN
    if options.locked:
        if options.code.is_stated or request != CheckRequest():
            raise SubfloorError(
                "With --locked, the lock says what to build and what to expect. Give nothing else, or only an input."
            )
        return _locked(options, limit)
    if options.lockfile or options.slack or options.strict:
        raise SubfloorError("--lockfile, --slack and --strict are about the lock. Add --locked.")
    if options.path is None and options.code.is_stated:
        raise SubfloorError("--cc, --target, --project, a launch and compiler flags apply to one input. Name it.")
    given = None if options.path is None else options.code.input(options.path)
    report = check(request._replace(input=given, cite_limit=limit))
    text = formatted(options, f"subfloor check: {tally(report.results)}", lambda: annotations(report.results, "check"))
    return Answer(report, rows(report, limit), text)
