"""Telling expectations from prose in the text of comments, whatever the language."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from subfloor.facts.vocabulary import FACTS

NAME = r"sub[-_ ]?fl?o+r"
"""With the slips that people make in typing it."""

_MARK = re.compile(rf"(?<![\w./-]){NAME}(?![\w/])(?P<colon>\s*:(?!:))?[\s:;\uff1a,.=>-]*", re.IGNORECASE)
_DECORATION = " \t\u00a0/*!<#;@-"
_LEADER = re.compile(r"(//[/!<]*|/\*[*!<]*|[#;]|![!<>]*)\s*$")
_STRING = r""""[^"]*"|'[^' ]*'"""
_END = re.compile(rf"{_STRING}|(?P<end>//|/\*|\*+/|\s[#;])")
_COMPARISON = r"[=!<>]=|[<>=\u2264\u2265]"
_JOINT = rf"(?:and|or)\b|&&|\|\||{_COMPARISON}"
_LAUNCH = re.compile(r"(?i)((?:--)?(block|dynamic[-_]shared)[\s=]+\d[\dkibx, ]*)+")
_UNFINISHED = re.compile(rf"(?:\b(?:and|or|not)|&&|\|\||{_COMPARISON})$", re.IGNORECASE)


class _Line(NamedTuple):
    line: int
    text: str
    comment: int


class Note(NamedTuple):
    expectation: str
    line: int
    comment: int  # The number of its comment, for the caller to find its place by.
    is_disabled: bool = False  # It was commented out, most likely together with its code.


def is_mentioned(text: str) -> bool:
    return bool(re.search(NAME, text.lower()))


def _is_like_a_fact(word: str) -> bool:
    from difflib import get_close_matches

    return word in FACTS or bool(get_close_matches(word, FACTS, 1, 0.85))


def _is_like_an_expectation(text: str) -> bool:
    """It need not be a right one: a mistake in it has to be told, and not taken for prose."""
    text = re.sub(_STRING, "0", text.lower()).strip(" .\\")
    start = re.match(rf"(not\b|[\s(!])*(\w+)(\s*(?:{_COMPARISON})\s*\d+(?:\.\d+)?(?![\w;])|\(\d)?", text)
    if start and start[2] in FACTS:
        if start[3]:
            return True
        if text == start[2]:  # "What subfloor calls" may be the end of a line of prose.
            return FACTS[text].kind is bool
    operands = [part.strip() for part in re.split(rf"\b(?:and|or|not)\b|{_COMPARISON}|[&|!(),]", text)]
    return all(re.fullmatch(r"[\w.]*", part) for part in operands) and any(map(_is_like_a_fact, filter(None, operands)))


def _up_to_next_comment(text: str) -> str:
    end = next((found.start() for found in _END.finditer(text) if found["end"]), len(text))
    return text[:end].strip().rstrip(";#,\\ \t")


def _marked(remark: _Line) -> Iterator[Note]:
    marks = [mark for mark in _MARK.finditer(remark.text) if not _is_quoted(remark.text[: mark.start()])]
    for mark, following in zip(marks, [*marks[1:], None], strict=False):
        before = remark.text[: mark.start()]
        text = _up_to_next_comment(remark.text[mark.end() : following and following.start()])
        opens = not before.strip(_DECORATION) or bool(_LEADER.search(before))
        if (opens and mark["colon"]) or ((opens or mark["colon"]) and _is_like_an_expectation(text)):
            yield Note(text, remark.line, remark.comment, bool(re.fullmatch(r"\s*//+\s+/[/*]\s*", before)))


def _is_quoted(before: str) -> bool:
    return any(before.count(quote) % 2 for quote in '`"')


def _continues(note: Note, text: str) -> bool:
    so_far = re.sub(_STRING, "", note.expectation)
    if not note.expectation or _UNFINISHED.search(so_far) or so_far.count("(") > so_far.count(")"):
        return True
    if re.fullmatch(rf"(?:{_COMPARISON})\s*\d.*", text):
        return True
    joint = re.match(_JOINT, text, re.IGNORECASE)
    return bool(joint and (_is_like_an_expectation(text[joint.end() :]) or _UNFINISHED.fullmatch(text)))


def notes_in(comments: Iterable[tuple[int, str]]) -> list[Note]:
    """From each comment's first line and text. An expectation may run on below its mark, or others follow there."""
    remarks = (
        # A byte that was no UTF-8, such as a no-break space of Latin-1, must not hide an expectation.
        _Line(line + offset, part.replace("\N{REPLACEMENT CHARACTER}", " "), number)
        for number, (line, text) in enumerate(comments)
        for offset, part in enumerate(text.split("\n"))
    )
    notes: list[Note] = []
    open_at = None  # The line on which the comment that has the last note has got to.
    for remark in remarks:
        marked = list(_marked(remark))
        notes += marked
        if not marked and (open_at is None or remark.line > open_at + 1):
            continue
        open_at = remark.line
        text = _up_to_next_comment(remark.text.lstrip(_DECORATION.replace("<", "")).removeprefix("< "))
        if marked or not text:
            continue
        if _continues(notes[-1], text):
            notes[-1] = notes[-1]._replace(expectation=f"{notes[-1].expectation} {text}".strip())
        elif _is_like_an_expectation(text) or _LAUNCH.fullmatch(text):
            notes.append(notes[-1]._replace(expectation=text, line=remark.line))
        else:
            open_at = None
    return notes
