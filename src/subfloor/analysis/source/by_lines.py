"""What the outlines of Fortran and Python share. Their compilers' columns say little, so spans take whole lines."""

from bisect import bisect_left, bisect_right
from functools import cached_property
from typing import NamedTuple

from subfloor.analysis.source.outline import Comment, Outline, SourceLoop
from subfloor.analysis.source.spans import Span

_LAST_COLUMN = 1 << 20


class Statement(NamedTuple):
    first: int
    last: int
    text: str  # Its lines joined, without comments or the contents of strings.


class Remark(NamedTuple):
    line: int
    text: str


def whole_lines(first: int, last: int) -> Span:
    return Span((first, 1), (last, _LAST_COLUMN))


class LineOutline(Outline):
    def __init__(self, statements: list[Statement], remarks: list[Remark]) -> None:
        self._statements, self._remarks = statements, remarks
        self._names: dict[Span, str] = {}

    def _add_function(self, name: str, first: int, head_end: int, last: int) -> None:
        span = whole_lines(first, last)
        self._names[span], self._bodies[span] = name, (head_end, _LAST_COLUMN)

    def _add_loop(self, head: Statement, last: int, is_counted: bool, pragma: int = 0) -> None:
        span, control = whole_lines(head.first, last), whole_lines(head.first, head.last)
        self.loops.append(SourceLoop(span, control, is_counted, pragma))

    def _finish(self) -> None:
        self.loops.sort()
        for span in sorted(self._names, key=lambda span: (span.start, -span.end[0])):
            if not self.functions or self.functions[-1].end < span.start:
                self.functions.append(span)

    @cached_property
    def comments(self) -> list[Comment]:
        found = []
        for line, text in self._remarks:
            number = bisect_right(self._statements, line, key=lambda statement: statement.first)
            around = self._statements[number - 1] if number and self._statements[number - 1].last >= line else None
            subject = around or next(iter(self._statements[number : number + 1]), None)
            found.append(Comment(line, text, (subject.first, 1) if subject else None, False, False))
        return found

    def name(self, function: Span) -> str:
        return self._names[function]

    def definition_at(self, line: int) -> Span | None:
        return self.routine_at(line, 0)

    def statement_at(self, line: int) -> range:
        number = bisect_left(self._statements, line, key=lambda statement: statement.first)
        starting = [statement for statement in self._statements[number : number + 1] if statement.first == line]
        return range(line, (starting[0].last if starting else line) + 1)
