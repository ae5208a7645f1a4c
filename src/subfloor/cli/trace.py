from functools import partial
from typing import Annotated, NamedTuple

from subfloor.cli import run
from subfloor.cli.options import Answer
from subfloor.operations.fields import Bounds, Option
from subfloor.operations.run import RunRequest, trace
from subfloor.views.run import rows


class Options(NamedTuple):
    program: run.Options
    steps: Annotated[int, Option("--steps N", "how many to record", bounds=Bounds(1, most=1_000_000))] = 10_000


def answer(asked: partial[RunRequest], options: Options) -> Answer:
    report = trace(options.program.request(asked), options.steps)
    run.end_line(report, not options.program.json)
    return Answer(report, rows(report))
