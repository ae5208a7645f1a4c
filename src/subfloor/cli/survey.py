import os
from functools import partial
from typing import Annotated, Literal, NamedTuple

from subfloor.cli.formats import FORMAT_HELP, formatted
from subfloor.cli.options import Answer, Html, Jobs, Json
from subfloor.host.outputs import Output
from subfloor.operations.fields import Option
from subfloor.operations.options import KernelOptions
from subfloor.operations.survey import SHOWN, SurveyRequest, survey
from subfloor.views.saved import PAGE, sealed_page
from subfloor.views.survey import annotations, heading, rows, table

_LISTINGS = 200


class Options(NamedTuple):
    code: KernelOptions
    path: Annotated[
        str,
        Option(
            "PATH",
            "a project's folder, compile_commands.json, Cargo.toml (its build scripts run), a library or a wheel",
        ),
    ] = os.curdir
    html: Html = None
    format: Annotated[Literal["text", "github", "sarif", "markdown", "csv"], Option("--format", FORMAT_HELP)] = "text"
    jobs: Jobs = None
    json: Json = False


def answer(asked: partial[SurveyRequest], options: Options) -> Answer:
    request = asked(options.code.input(options.path), listings=0 if options.html is None else _LISTINGS)
    inputs = (options.path, request.profile or "")
    page = None if options.html is None else Output(options.html, "--html", PAGE, inputs)
    if page:
        page.require_free()
    formatted(options, "", list, str)  # A clash of formats is refused before the work.
    is_whole = page or options.json or options.format == "csv"
    top = request.top if request.top is not None else None if is_whole else SHOWN
    report = survey(request._replace(top=top, facts=bool(page or options.json)))
    if page:
        from subfloor.views.survey_html import survey_page

        page.write(sealed_page(survey_page(report)))
    shown = request.top or SHOWN
    text = formatted(options, heading(report), lambda: annotations(report, shown), lambda: table(report))
    return Answer(report, rows(report, shown), text)
