"""Verdicts as plain data."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Literal, NamedTuple

from subfloor.facts import Verdict
from subfloor.facts.evidence import Cited, Compiled
from subfloor.model.errors import SubfloorError


class Evidence(NamedTuple):
    fact: str
    value: bool | int | float | None
    summary: str
    advice: str
    instructions: tuple[Cited, ...]


class Result(NamedTuple):
    function: str
    symbol: str
    target: str
    input: str
    file: str | None
    line: int | None
    expectation: str
    verdict: Verdict
    evidence: tuple[Evidence, ...]
    basis: Literal["observed", "estimated"] = "observed"


class CheckReport(NamedTuple):
    results: list[Result]
    builds: list[Compiled]

    @property
    def status(self) -> int:
        return status_of(self.results)


def status_of(results: Sequence[Result]) -> int:
    verdicts = {result.verdict for result in results}
    return 1 if "fails" in verdicts else 0 if verdicts == {"holds"} else 3


@contextmanager
def at(where: str) -> Iterator[None]:
    """Say which comment or table an error is about."""
    try:
        yield
    except SubfloorError as error:
        raise SubfloorError(f"{where}: {error}" if where else str(error)) from None
