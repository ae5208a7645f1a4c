"""What the commands' modules share. Each has an `answer`, whose parameters' records are its command line, in order.

A parameter `partial[Request]` has the request's own options filled in, and is called with the fields that are left.
"""

from collections.abc import Iterable
from typing import Annotated, Literal, NamedTuple, Protocol

from subfloor.model.limits import Limits
from subfloor.operations.fields import Bounds, Option
from subfloor.operations.options import DURATION
from subfloor.views.text import Row


class Report(Protocol):
    @property
    def status(self) -> int: ...


class Answer(NamedTuple):
    report: Report
    rows: Iterable[Row]  # A generator, so that they are made only if they are shown.
    text: str | None = None  # Printed as it is in place of the rows: a format for another program.
    is_aside: bool = False  # The rows go to standard error.
    appendix: str = ""  # Follows the rows byte for byte, for a program that passes over them.


Json = Annotated[bool, Option("--json", "print JSON alone")]
Colour = Annotated[Literal["auto", "always", "never"], Option("--color", "auto is on a terminal")]
Jobs = Annotated[int | None, Option("-j --jobs N", "cores for large inputs (default: all)", bounds=Bounds(1, most=256))]
Path = Annotated[str, Option("INPUT", "source or a built file")]
Html = Annotated[str | None, Option("--html FILE", "also write the report as one self-contained page")]
MEGABYTES = Bounds(least=1)


class Display(NamedTuple):
    """Every command has these."""

    json: Json = False
    color: Colour = "auto"


class LimitOptions(NamedTuple):
    timeout: Annotated[float, Option("--timeout SECONDS", "stop it after this long", bounds=DURATION)] = (
        Limits().seconds
    )
    memory: Annotated[int, Option("--memory MIB", "its limit", bounds=MEGABYTES)] = Limits().memory >> 20

    @property
    def limits(self) -> Limits:
        return Limits(self.timeout, self.memory << 20)
