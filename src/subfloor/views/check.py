"""Verdicts: the answer, then the evidence, then what to try."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from subfloor.features.check.results import CheckReport, Result, status_of
from subfloor.model.names import short_name
from subfloor.views.text import Row, Span, Style, build_rows, cited_rows, more, plain, prose, row

if TYPE_CHECKING:
    from subfloor.views.ci import Annotation

_STYLES: dict[str, Style] = {"holds": "good", "fails": "bad", "unknown": "unknown"}


def _name(result: Result) -> str:
    if not result.symbol:
        return result.function
    configuration = re.search(r" \[\w+=.*\]$", result.function)  # One of Triton's.
    return short_name(result.symbol) + (configuration[0] if configuration else "")


def result_rows(result: Result, is_full: bool) -> Iterator[Row]:
    place = f"{result.file}:{result.line}" if result.file else result.input
    verdict = result.verdict if result.verdict == "holds" else result.verdict.upper()
    yield row(
        Span(f"{place}  ", "faint"),
        Span(_name(result), "title"),
        Span(f"  {result.target}  ", "faint"),
        Span(verdict, _STYLES[result.verdict]),
        f"  {result.expectation}",
        Span("  (estimate)" * (result.basis == "estimated"), "warning"),
    )
    # Several facts often rest on one observation, which is shown once.
    for evidence in {evidence.summary: evidence for evidence in result.evidence}.values():
        is_number = evidence.value is not None and not isinstance(evidence.value, bool)
        yield prose(
            2,
            evidence.summary
            + (f" ({evidence.fact} is {round(evidence.value or 0, 4)})" if is_number and is_full else ""),
        )
        if is_full:
            yield from cited_rows(evidence.instructions, 2)
        if evidence.advice and result.verdict != "holds":
            yield prose(2, evidence.advice, "warning")


def verdict_rows(results: Sequence[Result], limit: int | None, how: str) -> Iterator[Row]:
    """With a limit, results that hold are brief, and long runs of one verdict are cut."""
    for verdict in ("holds", "unknown", "fails"):
        alike = [result for result in results if result.verdict == verdict]
        if limit is not None and verdict == "holds" and len(alike) > limit:
            continue
        for result in alike[:limit]:
            yield from result_rows(result, is_full=limit is None or verdict != "holds")
        if limit is not None and len(alike) > limit:
            yield more(len(alike) - limit, "function" if verdict == "fails" else "unknown", how)


def tally(results: Sequence[Result]) -> str:
    counts = Counter[str](result.verdict for result in results)
    words = {"fails": ("fails", "fail"), "unknown": ("unknown", "unknown"), "holds": ("holds", "hold")}
    return ", ".join(
        f"{counts[verdict]:,} {forms[counts[verdict] != 1]}" for verdict, forms in words.items() if counts[verdict]
    )


def tally_row(results: Sequence[Result]) -> Row:
    return row(Span(tally(results), _STYLES[{0: "holds", 1: "fails", 3: "unknown"}[status_of(results)]]))


def rows(report: CheckReport, limit: int | None) -> Iterator[Row]:
    yield from verdict_rows(report.results, limit, "Narrow down with -f, or show all with -v.")
    yield from build_rows(*report.builds)
    yield tally_row(report.results)


def location(file: str | None, line: int | None, given: str, fallback: str | None) -> tuple[str, int | None]:
    """Where CI can show a finding: debug information may name a file that only the build machine had."""
    if file and os.path.isfile(file):
        return file, line or None
    return fallback or given, None


def annotations(results: Sequence[Result], source: str, fallback: str | None = None) -> list["Annotation"]:
    """One for each result that does not hold."""
    from textwrap import dedent

    from subfloor.views.ci import Annotation

    found = []
    for result in results:
        if result.verdict != "holds":
            file, line = location(result.file, result.line, result.input, fallback)
            subject = " on ".join(filter(None, (_name(result), result.target)))
            subject += "" if line or file == result.input else f" in {result.input}"
            found.append(
                Annotation(
                    "error" if result.verdict == "fails" else "warning",
                    f"{source}/{result.verdict}",
                    f"{subject} {'fails' if result.verdict == 'fails' else 'is unknown'}: {result.expectation}",
                    dedent(plain(list(result_rows(result, is_full=True))[1:])),
                    file,
                    line,
                )
            )
    return found
