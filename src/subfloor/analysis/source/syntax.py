"""What the outlines that tree-sitter reads have in common. Offsets count bytes, as compilers' columns do."""

import re
from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property

from tree_sitter import Node

from subfloor.analysis.source.outline import Comment, Outline, SourceLoop
from subfloor.analysis.source.spans import Position, Span

_CONSTANT_BOUND = re.compile(rb"(<=?|!=|\.\.=?)\s*(\d\w*|[A-Z][A-Z\d_]*|k[A-Z]\w*)\s*[;){]")
_VISIBLE = re.compile(rb"\S")


def walk(root: Node) -> Iterator[Node]:
    """In the order of the text."""
    cursor = root.walk()
    while node := cursor.node:
        yield node
        if not cursor.goto_first_child():
            while not cursor.goto_next_sibling():
                if not cursor.goto_parent():
                    return


def extent(node: Node) -> range:
    return range(node.start_byte, node.end_byte)


def spelling(node: Node | None) -> str:
    return (node.text or b"").decode(errors="replace") if node else ""


def next_visible(code: bytes, offset: int) -> int:
    found = _VISIBLE.search(code, offset)
    return found.start() if found else len(code)


class ParsedOutline(Outline):
    def __init__(self, data: bytes, start: int = 0) -> None:
        """What precedes `start` is not of the file."""
        self._data = data
        self._line_starts = [start, *(found.end() for found in re.finditer(b"\n", self._data))]

    def _position(self, offset: int) -> Position:
        line = bisect_right(self._line_starts, offset)
        return line, offset - self._line_starts[line - 1] + 1

    def _offset(self, position: Position) -> int:
        line, column = position
        return self._line_starts[line - 1] + column - 1 if 0 < line <= len(self._line_starts) else len(self._data)

    def _span(self, part: range) -> Span:
        return Span(self._position(part.start), self._position(part.stop - 1))

    def _loop(self, whole: range, control: range) -> SourceLoop:
        is_counted = bool(_CONSTANT_BOUND.search(self._data, control.start, control.stop))
        return SourceLoop(self._span(whole), self._span(control), is_counted)

    @cached_property
    @abstractmethod
    def _keywords_in_doubt(self) -> list[int]:
        """Those that may start a loop that is not among `loops`."""

    @cached_property
    def unread(self) -> set[int]:
        starts = {loop.span.start for loop in self.loops}
        return {line for line, _ in set(map(self._position, self._keywords_in_doubt)) - starts}

    def _comments(self, remarks: Iterable[range], code: bytes) -> list[Comment]:
        """`code` has blanks in their place."""
        found, following = [], -1
        for remark in remarks:
            following = following if following > remark.start else next_visible(code, remark.start)
            line = self._position(remark.start)[0]
            text = self._data[remark.start : remark.stop].decode(errors="replace")
            before = self._position(following) if following < len(code) else None
            trails = bool(_VISIBLE.search(code, self._line_starts[line - 1], remark.start))
            found.append(Comment(line, text, before, trails, False))
        return found
