from argparse import ArgumentParser, Namespace

from subfloor.cli.arguments import Answer, add_build, add_selection, input_of
from subfloor.model.errors import SubfloorError
from subfloor.operations.check import CheckRequest, check
from subfloor.operations.evidence import Progress
from subfloor.views.check import rows

_SHOWN = 20


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("input", nargs="?", help="source or a built file; without it, every configured check runs")
    parser.add_argument(
        "-e",
        "--expect",
        action="append",
        default=[],
        metavar="EXPR",
        help="such as 'vectorized and not spills'; repeatable",
    )
    add_selection(parser)
    add_build(parser)
    parser.add_argument("--config", metavar="FILE", help="default: the nearest subfloor.toml or pyproject.toml")
    parser.add_argument("-v", "--verbose", action="store_true", help="show every result with its instructions")


def answer(arguments: Namespace, progress: Progress) -> Answer:
    given = input_of(arguments, arguments.input or "")
    if arguments.input is None and (given.cc or given.target or given.flags or given.project is not None):
        raise SubfloorError("--cc, --target, --project and compiler flags apply to one input. Name it.")
    limit = None if arguments.verbose or arguments.json else _SHOWN
    request = CheckRequest(
        None if arguments.input is None else given,
        tuple(arguments.expect),
        tuple(arguments.function),
        arguments.line,
        arguments.config,
        limit,
    )
    report = check(request, progress)
    return Answer(report, lambda: rows(report, limit))
