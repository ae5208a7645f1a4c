"""The tools that were found, and the list of facts."""

from collections.abc import Iterator

from subfloor.operations.doctor import DoctorReport
from subfloor.operations.vocabulary import Vocabulary
from subfloor.views.text import Row, Span, prose, row


def doctor_rows(report: DoctorReport) -> Iterator[Row]:
    yield row(Span(f"subfloor {report.version}", "title"), Span(f"   cache in {report.cache}", "faint"))
    for tool in report.tools:
        state = Span(f"{tool.version or 'found':<10}", "good") if tool.path else Span(f"{'missing':<10}", "warning")
        yield row(
            f"  {tool.name:<18}",
            state,
            f"{tool.purpose:<30}",
            Span(tool.path or f"To get it: {tool.install}", "faint" if tool.path else ""),
        )


def vocabulary_rows(vocabulary: Vocabulary) -> Iterator[Row]:
    for fact in vocabulary.facts:
        yield row(Span(fact.usage, "title"), Span(f"   {fact.type}, {fact.processor or 'any processor'}", "faint"))
        yield prose(4, fact.meaning)
