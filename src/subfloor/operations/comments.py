"""Expectations written in source comments, above the function or loop that they are about."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from subfloor.analysis.outline import Outline, Span
from subfloor.analysis.sources import Sources
from subfloor.model.errors import SubfloorError
from subfloor.model.program import Function, Program

_MARK = re.compile(r"(?:^\s*(?://[/!]*|/\*[*!]*|\*|#+|;+)\s*)subfloor\s*:(.*?)(?:\*/.*)?$", re.IGNORECASE)
_WORD = re.compile(r"subfloor\s*:", re.IGNORECASE)
_PLAIN_COMMENT = re.compile(r"(?://|/\*|#|;)\s*subfloor\s*:.*", re.IGNORECASE)
_DEFINITION = re.compile(r"\s*(?:([\w.$]+)\s*:|.*\.(?:entry|func)\s+(?:\([^)]*\)\s*)?([\w$]+)|def\s+(\w+))")


class Note(NamedTuple):
    expectation: str
    where: str
    loop_line: int | None = None
    span: Span | None = None  # Of the function.
    name: str | None = None  # Where functions go by their labels.


class Header(NamedTuple):
    """Another file that code was compiled from."""

    path: str
    outline: Outline | None
    lines: dict[Function, set[int]]  # Those of it that each function has code from.

    def users(self, note: Note) -> list[Function]:
        """The functions with code from the one that the comment is in or above."""
        around = note.span or (self.outline and self.outline.function_at((note.loop_line or 0, 0)))
        return [user for user, lines in self.lines.items() if not around or any(map(around.holds, lines))]


def headers(program: Program, sources: Sources) -> Iterator[Header]:
    """Those that may have an expectation."""
    if not (program.build and program.build.source):
        return
    used: dict[str, dict[Function, set[int]]] = {}
    for function in program.functions:
        debug = function.unit.debug(function)
        for place in filter(None, {debug.declared, *(frame for frames in debug.stacks for frame in frames)}):
            used.setdefault(sources.real(place.file), {}).setdefault(function, set()).add(place.line)
    for path in sorted(used.keys() - {sources.real(program.build.source)}):
        if _WORD.search("\n".join(sources.lines(path) or ())):
            yield Header(path, sources.outline(path), used[path])


def read(path: str, sources: Sources) -> list[Note]:
    real = os.path.abspath(path)
    outline = sources.outline(real)
    return list(_in_braces(path, outline) if outline else _in_plain_lines(path, sources.lines(real) or []))


def _astray(where: str) -> SubfloorError:
    return SubfloorError(f"{where}: this expectation is not above a function or a loop. Move it there.")


def _in_braces(path: str, outline: Outline) -> Iterator[Note]:
    for comment in outline.comments:
        for offset, text in enumerate(comment.text.split("\n")):
            found = _MARK.match(text) or (offset and _MARK.match(f"*{text}"))
            if not found:
                continue
            note = Note(found[1], f"{path}:{comment.line + offset}")
            line = comment.line if comment.trails else comment.before[0] if comment.before else 0
            loop = next((loop for loop in outline.loops if loop.line == line), None)
            function = next((span for span in outline.functions if span.start[0] == line), None)
            if function and not (loop and comment.before == loop.span.start):
                yield note._replace(span=function)
            elif loop or outline.function_at((line, 0)):
                yield note._replace(loop_line=line)
            else:
                raise _astray(note.where)


def _in_plain_lines(path: str, lines: list[str]) -> Iterator[Note]:
    for number, text in enumerate(lines, 1):
        comment = _PLAIN_COMMENT.search(text)
        found = comment and _MARK.match(comment[0])
        if not found:
            continue
        note = Note(found[1], f"{path}:{number}")
        for line, following in enumerate(lines[number - 1 : number + 20], number):
            if re.match(r"\s*(for|while)\b.*:", following):
                yield note._replace(loop_line=line)
            elif definition := _DEFINITION.match(following):
                name = next(filter(None, definition.groups()))
                yield note._replace(loop_line=line) if name[0] == "." or name.isdigit() else note._replace(name=name)
            else:
                continue
            break
        else:
            raise _astray(note.where)
