"""Verdicts: the answer, then the evidence, then what to try."""

from collections import Counter
from collections.abc import Iterator

from subfloor.model.names import short_name
from subfloor.operations.check import CheckReport, Result
from subfloor.views.text import Row, Span, Style, build_rows, cited_rows, more, prose, row

_STYLES: dict[str, Style] = {"holds": "good", "fails": "bad", "unknown": "unknown"}


def result_rows(result: Result, is_full: bool) -> Iterator[Row]:
    place = f"{result.file}:{result.line}" if result.file else result.input
    verdict = result.verdict if result.verdict == "holds" else result.verdict.upper()
    name = short_name(result.symbol) if result.symbol else result.function
    yield row(
        Span(f"{place}  ", "faint"),
        Span(name, "title"),
        Span(f"  {result.target}  ", "faint"),
        Span(verdict, _STYLES[result.verdict]),
        f"  {result.expectation}",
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


def rows(report: CheckReport, limit: int | None) -> Iterator[Row]:
    """With a limit, results that hold are brief, and long runs of one verdict are cut."""
    tally = Counter[str](result.verdict for result in report.results)
    for verdict in ("holds", "unknown", "fails"):
        results = [result for result in report.results if result.verdict == verdict]
        if limit is not None and verdict == "holds" and len(results) > limit:
            continue
        for result in results[:limit]:
            yield from result_rows(result, is_full=limit is None or verdict != "holds")
        if limit is not None and len(results) > limit:
            yield more(
                len(results) - limit,
                "function" if verdict == "fails" else "unknown",
                "Narrow down with -f, or show all with -v.",
            )
    for build in report.builds:
        yield from build_rows(build)
    words = {"fails": ("fails", "fail"), "unknown": ("unknown", "unknown"), "holds": ("holds", "hold")}
    counts = ", ".join(
        f"{tally[verdict]:,} {forms[tally[verdict] != 1]}" for verdict, forms in words.items() if tally[verdict]
    )
    yield row(Span(counts, {0: _STYLES["holds"], 1: _STYLES["fails"], 3: _STYLES["unknown"]}[report.status]))
