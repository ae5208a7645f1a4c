import sys
from functools import partial
from typing import Annotated, NamedTuple

from subfloor.cli.options import Answer, Json, LimitOptions
from subfloor.model.program import Input
from subfloor.operations.fields import Option
from subfloor.operations.run import RunReport, RunRequest, run
from subfloor.views.run import rows


class Options(NamedTuple):
    paths: Annotated[
        tuple[str, ...],
        Option("FILE", "NASM, GNU assembly, C, C++ or an object; it runs with limits, but in no sandbox"),
    ]
    limits: LimitOptions
    cc: Annotated[str | None, Option("--cc COMPILER", "gcc, clang, nasm, a path, or bundled")] = None
    target: Annotated[
        str | None, Option("--target TARGET", "aarch64 for Arm code, which runs under qemu on other CPUs")
    ] = None
    flags: Annotated[tuple[str, ...], Option("--", "goes to the compiler")] = ()
    json: Json = False

    def request(self, asked: partial[RunRequest]) -> RunRequest:
        inputs = tuple(Input(path, self.cc, self.target, self.flags, project="") for path in self.paths)
        return asked(inputs, stdin=None, echo=not self.json, limits=self.limits.limits)


def end_line(report: RunReport, stream_is_shared: bool) -> None:
    """The report starts on a line of its own."""
    if stream_is_shared and report.stdout and not report.stdout.endswith("\n"):
        print(flush=True)


def answer(asked: partial[RunRequest], options: Options) -> Answer:
    report = run(options.request(asked))
    end_line(report, sys.stdout.isatty() and not options.json)
    # Standard output is the program's, so that it can stand in a pipeline. A silent fragment has no use for it.
    return Answer(report, rows(report), is_aside=bool(report.stdout) or report.ending.kind == "exit")
