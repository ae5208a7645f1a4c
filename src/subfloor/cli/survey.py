import os
from argparse import ArgumentParser, Namespace

from subfloor.cli.arguments import Answer, Once, add_build, add_jobs, add_launch, input_of
from subfloor.cli.formats import add_format, formatted
from subfloor.host.outputs import Output
from subfloor.operations.survey import SHOWN, SurveyRequest, survey
from subfloor.views.saved import PAGE, sealed_page
from subfloor.views.survey import annotations, heading, rows, table

_LISTINGS = 200


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "input",
        nargs="?",
        default=os.curdir,
        metavar="PATH",
        help="a project's folder, compile_commands.json, Cargo.toml (its build scripts run), a library or a wheel",
    )
    add_build(parser)
    add_launch(parser)
    parser.add_argument("--run", action=Once, metavar="COMMAND", help="run this shell command, and rank by its time")
    parser.add_argument("--profile", action=Once, metavar="FILE", help="rank by a perf.data, or a saved profile")
    parser.add_argument("--top", type=int, metavar="N", help=f"rows to show (default: {SHOWN}; all in JSON and CSV)")
    parser.add_argument("--all", action="store_true", help="leave nothing of a large wheel or GPU library out")
    parser.add_argument("--html", metavar="FILE", help="also write the report as one self-contained page")
    add_format(parser, "csv")
    add_jobs(parser)


def answer(arguments: Namespace) -> Answer:
    inputs = (arguments.input, arguments.profile or "")
    page = None if arguments.html is None else Output(arguments.html, "--html", PAGE, inputs)
    if page:
        page.require_free()
    formatted(arguments, "", list, str)  # A clash of formats is refused before the work.
    is_whole = page or arguments.json or arguments.format == "csv"
    top = arguments.top if arguments.top is not None else None if is_whole else SHOWN
    given, listings = input_of(arguments, arguments.input), _LISTINGS if page else 0
    report = survey(SurveyRequest(given, top, arguments.run, arguments.profile, listings, arguments.all))
    if page:
        from subfloor.views.survey_html import survey_page

        page.write(sealed_page(survey_page(report)))
    shown = arguments.top or SHOWN
    text = formatted(arguments, heading(report), lambda: annotations(report, shown), lambda: table(report))
    return Answer(report, rows(report, shown), text)
