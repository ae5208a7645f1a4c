"""What was locked, and how code compares with the lock."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from subfloor.features.check.results import Result
from subfloor.model.grouping import grouped
from subfloor.model.names import short_name
from subfloor.model.wording import listed, plural
from subfloor.operations.lock import LockReport
from subfloor.operations.locked import Cause, Change, LockedReport
from subfloor.views import check
from subfloor.views.text import Row, Span, Style, build_rows, more, prose, row

if TYPE_CHECKING:
    from subfloor.views.ci import Annotation

_MAX_NAME = 100
_CAUSES = 4
_TITLES: dict[str, tuple[str, Style]] = {
    "corrected": ("Misread by the release that made the lock", "warning"),
    "improved": ("Improved", "good"),
    "incidental": ("Counts that moved, and are not held", "faint"),
    "renamed": ("Renamed", "faint"),
    "new": ("New code in", "faint"),
    "gone": ("Code gone from", "faint"),
}


def recorded_rows(report: LockReport) -> Iterator[Row]:
    for entry in report.recorded:
        counts = f"{plural(entry.functions, 'function')}, {plural(entry.loops, 'loop')}"
        yield row(Span(entry.input, "title"), f"  {counts}{', strict' * entry.is_strict}")
        if entry.has_nameless:
            yield prose(2, "Of functions without a name, only loops are held. Lock before stripping for surer answers.")
        if entry.unknown:
            yield prose(2, f"Unknown, and so not held: {plural(entry.unknown, 'fact')}.", "unknown")
        if entry.unread:
            yield prose(2, f"Not read, and so not held: {listed(entry.unread)}.", "unknown")
        if entry.dropped:
            yield prose(2, f"No longer held: {listed(entry.dropped)}.", "warning")
        yield from build_rows(entry.build)
    for name in report.removed:
        yield row(Span(name, "title"), "  removed")
    for place in report.accepted:
        yield row(Span(place, "title"), "  accepted")
    if report.slack:
        yield prose(0, f"Slack: {', '.join(f'{fact} {amount}' for fact, amount in report.slack.items())}.")
    yield row(Span(f"Wrote {report.lock}." if report.is_changed else f"{report.lock} is up to date.", "good"))


def _change_row(change: Change) -> Row:
    place = f"{change.file}:{change.line}" if change.file else change.input
    if not change.function:
        return Row([Span(f"{place}  ", "faint"), Span(change.summary, "warning")], 2)
    return row(
        Span(f"{place}  ", "faint"),
        Span(change.function[:_MAX_NAME] + "..." * (len(change.function) > _MAX_NAME), "title"),
        Span(f"  {change.target}  ", "faint"),
        Span(change.kind, "good" if change.kind == "improved" else ""),
        f"  {change.summary}",
    )


def _cause_rows(cause: Cause, results: Sequence[Result], is_whole: bool) -> Iterator[Row]:
    first, *also = (results[number] for number in cause.shown)
    for shown in (first, *also) if is_whole else (first,):
        evidence = tuple(item._replace(value=None) for item in shown.evidence)
        yield from check.result_rows(shown._replace(evidence=evidence), True)
    if also and not is_whole:
        yield prose(2, "Also: " + " ".join(result.evidence[0].summary for result in also))
    if cause.others:
        names = listed(dict.fromkeys(short_name(results[number].symbol)[:_MAX_NAME] for number in cause.others), 3)
        yield prose(2, f"The same at {plural(len(cause.others), 'more place')}, in {names}.")
    if "--accept" in cause.accept:
        yield row(Span("  To accept it: ", "faint"), cause.accept)


def _brief_rows(changes: Sequence[Change]) -> Iterator[Row]:
    """One line for each kind."""
    by_kind: dict[str, list[Change]] = grouped((change.kind, change) for change in changes)
    for kind, (title, style) in _TITLES.items():
        if found := by_kind.get(kind):
            names = listed(dict.fromkeys(change.function[:_MAX_NAME] for change in found), 3)
            yield row(Span(f"{title}: ", style), f"{names}.", f" {found[0].summary}" * (len(found) == 1))


def locked_rows(report: LockedReport, limit: int | None) -> Iterator[Row]:
    """With a limit it fits a screen: what holds is only counted, and each kind of change has one line."""
    most = None if limit is None else _CAUSES
    for cause in report.causes[:most]:
        yield from _cause_rows(cause, report.results, limit is None)
    if most and len(report.causes) > most:
        places = listed((cause.place for cause in report.causes[most:]), 4)
        yield more(len(report.causes) - most, "cause", f"At {places}. Show all with -v.")
    changes = [change for change in report.changes if change.function]
    if limit is None:
        shown = {number for cause in report.causes for number in cause.shown}
        yield from check.verdict_rows([r for number, r in enumerate(report.results) if number not in shown], None, "")
    yield from map(_change_row, changes) if limit is None else _brief_rows(changes)
    yield from (_change_row(change) for change in report.changes if not change.function)
    yield from build_rows(*report.builds)
    if report.status or any(change.kind != "incidental" for change in changes):
        yield prose(0, "If all the code is now as it should be, record it with `subfloor lock`.", "faint")
    yield check.tally_row(report.results)


def locked_annotations(report: LockedReport) -> list["Annotation"]:
    from subfloor.views.ci import Annotation

    notices = [
        Annotation(
            "notice",
            f"lock/{change.kind}",
            f"{change.function} on {change.target}: {change.kind}"
            if change.function
            else f"The {change.kind} has changed",
            change.summary,
            *check.location(change.file, change.line, change.input, report.lock),
        )
        for change in sorted(report.changes, key=lambda change: bool(change.function))
        if change.kind != "incidental"
    ]
    shown = [report.results[number] for cause in report.causes for number in cause.shown]
    return [*check.annotations(shown, "lock", report.lock), *notices]
