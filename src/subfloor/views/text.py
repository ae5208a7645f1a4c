"""Styled text."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from subfloor.facts.evidence import Cited, Compiled
from subfloor.model.program import Unread
from subfloor.model.wording import plural

_MAX_WARNINGS = 5
_MAX_UNREAD = 10

Style = Literal["", "title", "good", "bad", "warning", "unknown", "faint", "source", "label", "flow", "packed"]


class Span(NamedTuple):
    text: str
    style: Style = ""


class Row(NamedTuple):
    """One line. With `hanging`, it is prose that may wrap, and go on at that indent."""

    spans: Sequence[Span] = ()
    hanging: int | None = None


_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

# CI runners obey `##[` and its kin anywhere in a log, and GitHub's obeys a line that starts with `::`.
_COMMAND = re.compile(r"(?<=##)(?=(?:vso|teamcity)?\[)", re.IGNORECASE)
_LINE_COMMAND = re.compile(r"\A(\s*:):")


def harmless(text: str) -> str:
    """Users' text with its control characters spelled out, so that it cannot steer a terminal."""
    if text.isprintable():
        return text
    return _CONTROL.sub(lambda found: " " if found[0] == "\t" else ascii(found[0])[1:-1], text)


def middle_cut(text: str, width: int) -> str:
    text = harmless(text)
    tail = (width - 1) // 2
    return text if len(text) <= width else f"{text[: width - 1 - tail]}…{text[-tail:]}"


def no_command(line: str) -> str:
    """A whole line of output, which a CI runner then takes for text."""
    return _LINE_COMMAND.sub(r"\1 :", _COMMAND.sub(" ", line)) if "::" in line or "##" in line else line


def harmless_lines(text: str) -> str:
    return "\n".join(no_command(harmless(line)) for line in text.split("\n"))


def harmless_json(document: str) -> str:
    """The same values. JSON has no control characters of its own, and no line that starts with `::`."""
    return document.replace("##", "#\\u0023")


def row(*spans: Span | str) -> Row:
    return Row([Span(span) if isinstance(span, str) else span for span in spans])


def prose(indent: int, text: str, style: Style = "") -> Row:
    return Row([Span(" " * indent), Span(text, style)], indent)


def unstyled(spans: Iterable[Span]) -> str:
    return harmless("".join([span.text for span in spans]))


def plain(rows: Iterable[Row]) -> str:
    return "\n".join(no_command(unstyled(line.spans).rstrip()) for line in rows)


def cited_rows(instructions: Sequence[Cited], indent: int) -> Iterator[Row]:
    """Each instruction under its source line."""
    shown = None
    for cited in instructions:
        if cited.source and (cited.file, cited.line) != shown:
            shown = cited.file, cited.line
            yield row(Span(f"{' ' * indent}{cited.line:>4} | ", "faint"), Span(cited.source, "source"))
        margin = " " * 7 if cited.source else f"{cited.address:>6} "
        alike = f"     ({cited.alike} of these)" if cited.alike > 1 else ""
        yield row(Span(" " * indent + margin, "faint"), cited.text, Span(alike, "faint"))


def labelled(label: Span, text: str, hanging: int) -> Row:
    return Row([label, Span(text)], hanging)


def note_rows(notes: Iterable[str], style: Style = "warning") -> Iterator[Row]:
    return (prose(0, note, style) for note in notes)


def build_rows(*builds: Compiled | None) -> Iterator[Row]:
    for build in filter(None, builds):
        yield from (row(Span(str(said), "warning")) for said in build.warnings[:_MAX_WARNINGS])
        if len(build.warnings) > _MAX_WARNINGS:
            yield more(len(build.warnings) - _MAX_WARNINGS, "warning", "--json lists them.")
        yield row(Span(" ".join((build.compiler, build.version, *build.flags)), "faint"))
        yield from note_rows(build.notes, "faint")


def unread_rows(parts: Sequence[Unread]) -> Iterator[Row]:
    for part in parts[:_MAX_UNREAD]:
        text = f"{part.where} ({plural(part.size, 'byte')}): {part.reason.rstrip('.')}."
        yield labelled(Span("not read: ", "unknown"), text, 2)
    if len(parts) > _MAX_UNREAD:
        yield more(len(parts) - _MAX_UNREAD, "part", "--json lists them all.")


def more(count: int, noun: str, how: str) -> Row:
    return row(Span(f"... and {plural(count, f'more {noun}')}. {how}", "faint"))
