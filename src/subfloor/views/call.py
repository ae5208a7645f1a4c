"""What a call returned, changed and broke."""

import json
from collections.abc import Iterable, Iterator

from subfloor.facts.evidence import shown_path
from subfloor.features.lab.calls.faults import Problem
from subfloor.operations.call import CallReport, CallsReport
from subfloor.views.text import Row, Span, build_rows, prose, row

_SHOWN = 64


def _text(value: object) -> str:
    if isinstance(value, list):
        rest = [f"... {len(value) - _SHOWN:,} more, which --json shows"] * (len(value) > _SHOWN)
        return f"[{', '.join([*(item if isinstance(item, str) else _text(item) for item in value[:_SHOWN]), *rest])}]"
    return json.dumps(value, ensure_ascii=False)


def problem_rows(problems: Iterable[Problem]) -> Iterator[Row]:
    for problem in problems:
        yield Row([Span(f"{'ABI' if problem.kind == 'abi' else problem.kind}: ", "bad"), Span(problem.message)], 2)
        if site := problem.site:
            where = f"{shown_path(site.file)}:{site.line}" if site.file else site.address
            yield row(Span(f"  in {site.function}, {where}", "faint"))
            if site.source:
                yield row(Span(f"  {site.line:>4} | ", "faint"), Span(site.source, "source"))
            yield row(" " * 9, site.instruction)


def _outcome_rows(report: CallReport) -> Iterator[Row]:
    for line in (*report.stdout.splitlines(), *report.stderr.splitlines()):
        yield row(line)
    head = report.prototype.partition("(")[0]
    if report.returned and (not head.startswith("void ") or "*" in head):
        is_bare = isinstance(report.result, str) and "char *" not in head
        yield row(Span(report.result if is_bare else _text(report.result), "title"))
    for name, value in report.changed.items():
        yield Row([Span(f"{name} = ", "label"), Span(value if "[" in name and value else _text(value))], 2)
    yield from problem_rows(report.problems)


def _closing_rows(report: CallReport) -> Iterator[Row]:
    if not report.problems:
        extent = " as far as this call shows" * bool(report.unchecked) + ", under qemu" * report.emulated
        yield prose(0, f"{report.function} kept the ABI{extent}.", "faint")
    if report.unchecked:
        yield prose(0, report.unchecked, "warning")
    yield from build_rows(report.build)


def rows(report: CallReport) -> Iterator[Row]:
    yield from _outcome_rows(report)
    yield from _closing_rows(report)


def rows_of_each(report: CallsReport) -> Iterator[Row]:
    for each in report.calls:
        given = ", ".join(f"{name} = {_text(value)}" for name, value in each.arguments.items())
        yield prose(0, f"With {given}:", "faint")
        yield from _outcome_rows(each.call)
    yield from _closing_rows(max((each.call for each in report.calls), key=lambda c: (c.status, bool(c.unchecked))))
