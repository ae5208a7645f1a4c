"""A survey as a table of 100 columns, as CSV, and as annotations."""

import csv
import io
import os
import re
import shlex
import textwrap
from collections.abc import Iterator, Sequence

from subfloor.model.names import short_name, unclone
from subfloor.model.wording import listed, plural
from subfloor.operations.survey import SHOWN, SurveyReport
from subfloor.operations.survey import Row as Surveyed
from subfloor.views.ci import Annotation
from subfloor.views.text import Row, Span, harmless, middle_cut, note_rows, prose, row, unread_rows

_COLUMNS, _INDENT = 100, 5
_PLACE, _FUNCTION, _FINDING = 24, 26, 29
_FIELDS = ("rank", "file", "line", "function", "target", "findings", "summary", "speedup", "share", "copies", "command")


def _without_arguments(name: str) -> str:
    while (fewer := re.sub(r"<[^<>]*>", "\0", name)) != name:
        name = fewer
    return re.sub(r"(?<=\w)\0", "<…>", name).replace("\0", "…")


def function_of(found: Surveyed, width: int) -> str:
    """Rust's traits go first, then the outer namespaces, then the arguments of a template."""
    name = short_name(unclone(found.symbol))
    if len(name) > width:
        name = re.sub(r"^<([\w:]+)(?:<.*?>)?(?: as .*?)?>::", r"\1::", name)
    bare = _without_arguments(name)
    for shorter in (name, bare, bare.replace("<…>", "")):
        while len(shorter) > width and (outer := re.match(r"\w+(<…>)?::(?=[\w{])", shorter)):
            shorter = shorter[outer.end() :]
        if len(shorter) <= width:
            break
    return middle_cut(shorter, width)


def place_of(found: Surveyed) -> str:
    return f"{found.file}:{found.line}" if found.file else ""


def home_of(found: Surveyed) -> str:
    """For code without lines."""
    library = (found.library or "").partition(".")[0]
    if found.kind == "loop":
        return library or found.target
    return both if len(both := f"{library} {found.target}".strip()) <= _PLACE else found.target


def _short_place(found: Surveyed) -> str:
    whole = place_of(found) or home_of(found)
    return whole if len(whole) <= _PLACE else middle_cut(os.path.basename(whole), _PLACE)


def summary_of(found: Surveyed) -> str:
    text = "; ".join(loss.summary for loss in found.findings)
    return text + f" ({found.affected} of {found.copies} copies)" * (0 < found.affected < found.copies)


def speedup_of(found: Surveyed) -> str:
    return f"{round(found.findings[0].gain, 1 + (found.findings[0].gain < 1.1)):g}x" if found.findings else ""


def heading(report: SurveyReport) -> str:
    count = plural(report.total, "loop or kernel", "loops and kernels")
    return f"subfloor survey: {sum(report.kinds.values()):,} of {count} may gain"


def basis(report: SurveyReport) -> str:
    if report.samples is None:
        return "Ranked by a static estimate of cycles saved, own code first. --run 'COMMAND' ranks by time."
    return f"Ranked by share of {plural(report.samples, 'sample')}, times the estimated gain."


def _command_rows(command: Sequence[str]) -> Iterator[Row]:
    """Over several lines where it must be, as a shell takes them."""
    lines = [""]
    for word in map(shlex.quote, command):
        if lines[-1] and _INDENT + len(lines[-1]) + len(word) + 3 > _COLUMNS:
            lines[-1] += " \\"
            lines.append(" ")
        lines[-1] += f" {word}" if lines[-1] else word
    return (row(Span(" " * _INDENT + line, "faint")) for line in lines)


def _causes(shown: Sequence[Surveyed]) -> Iterator[str]:
    """A sentence that names nothing is about the flags, and is said once."""
    said: set[str] = set()
    for found in shown:
        sentences = re.split(r"(?<=\.) (?=[A-Z`-])", found.cause)
        yield " ".join(sentence for sentence in sentences if "`" in sentence or sentence not in said)
        said.update(sentences)


def _finding_rows(number: int, found: Surveyed, cause: str, is_timed: bool) -> Iterator[Row]:
    worst, whole = found.findings[0], summary_of(found)
    fits = len(worst.summary) <= _FINDING
    first = worst.summary if fits else worst.kind
    share = "" if not is_timed else f"{found.share:>7.1%}" if found.share is not None else " " * 7
    yield row(
        Span(f"{number:>3}  ", "faint"),
        Span(f"{_short_place(found):<{_PLACE}} ", "source"),
        f"{function_of(found, _FUNCTION):<{_FUNCTION}} ",
        Span(f"{first:<{_FINDING}}", "warning"),
        f"{speedup_of(found):>6}{share}",
    )
    if rest := whole.removeprefix(first * fits).lstrip("; "):
        lead = "also " * (len(found.findings) > 1 and rest != whole)
        yield row(" " * _INDENT, Span(middle_cut(lead + rest, _COLUMNS - _INDENT), "warning"))
    yield from (row(" " * _INDENT, line) for line in textwrap.wrap(cause, _COLUMNS - _INDENT))
    yield from _command_rows(found.command)


def rows(report: SurveyReport, top: int = SHOWN) -> Iterator[Row]:
    shown, is_timed = [found for found in report.rows[:top] if found.findings], report.samples is not None
    if shown:
        titles = f"{'':<{_INDENT}}{'where':<{_PLACE}} {'function':<{_FUNCTION}} {'finding':<{_FINDING}}{'gain':>6}"
        yield row(Span(titles + "  share" * is_timed, "title"))
    for number, (found, cause) in enumerate(zip(shown, _causes(shown), strict=True), 1):
        yield from _finding_rows(number, found, cause, is_timed)
    if shown:
        yield row()
        yield prose(0, basis(report), "faint")
    built = f", built with {listed(report.compilers)}" if report.compilers else ""
    yield prose(0, f"Read {plural(report.functions, 'function')} in {plural(report.files, 'file')}{built}.", "faint")
    yield from note_rows(report.notes)
    yield from unread_rows(report.unread)
    rest, clean = sum(report.kinds.values()) - len(shown), report.total - sum(report.kinds.values())
    more = f"{rest:,} more with a finding (--top N, --html FILE), and " if rest else ""
    yield prose(0, f"{more}{plural(clean, 'loop or kernel', 'loops and kernels')} with none.")


def annotations(report: SurveyReport, top: int) -> list[Annotation]:
    found = [
        Annotation(
            "warning",
            f"survey/{each.findings[0].kind}",
            f"{number}. {short_name(each.symbol)}: {summary_of(each)}",
            f"It might be {speedup_of(each)} as fast, as an estimate."
            + (f" It has {each.share:.1%} of the samples." if each.share else "")
            + (f" {each.cause}" if each.cause else "")
            + f"\n{shlex.join(each.command)}",
            each.file,
            each.line,
        )
        for number, each in enumerate(report.rows[:top], 1)
        if each.findings
    ]
    return found + [Annotation("notice", "survey/unread", f"Not read: {u.where}", u.reason) for u in report.unread]


def _cell(value: object) -> object:
    """A spreadsheet takes text that starts with one of these for a formula."""
    text = harmless(value) if isinstance(value, str) else value
    return f"'{text}" if isinstance(text, str) and text.lstrip().startswith(("=", "+", "-", "@")) else text


def table(report: SurveyReport) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(_FIELDS)
    for number, found in enumerate(report.rows, 1):
        kinds, gain = " ".join(loss.kind for loss in found.findings), found.findings and found.findings[0].gain
        what = found.function, found.target, kinds, summary_of(found), gain or None
        command = shlex.join(found.command)
        writer.writerow(map(_cell, (number, found.file, found.line, *what, found.share, found.copies, command)))
    return text.getvalue().removesuffix("\n")
