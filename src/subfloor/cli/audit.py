from typing import Annotated, NamedTuple

from subfloor.cli.formats import Format, formatted
from subfloor.cli.options import Answer, Jobs, Json
from subfloor.model.errors import SubfloorError
from subfloor.operations.audit import AuditRequest, audit
from subfloor.operations.fields import Option
from subfloor.views.audit import annotations, rows, summary


class Options(NamedTuple):
    verbose: Annotated[bool, Option("-v --verbose", "show every finding in full")] = False
    format: Format = "text"
    jobs: Jobs = None
    json: Json = False


def _names(given: tuple[str, ...], flag: str) -> tuple[str, ...]:
    names = tuple(name for text in given for name in text.replace(",", " ").replace(";", " ").split())
    if given and not names:  # An unset variable in a CI script must not turn the check off.
        raise SubfloorError(f"{flag} is empty. Name a target, or leave it out.")
    return names


def answer(request: AuditRequest, options: Options) -> Answer:
    baselines, gpus = _names(request.baselines, "--baseline"), _names(request.gpus, "--gpu")
    report = audit(request._replace(baselines=baselines, gpus=gpus))
    text = formatted(options, summary(report), lambda: annotations(report))
    return Answer(report, rows(report, options.verbose), text)
