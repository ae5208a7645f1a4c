"""What the outlines of Rust and Go share. With no preprocessor in the way, a grammar reads their files whole."""

import re
from functools import cached_property
from typing import NamedTuple

from tree_sitter import Node, Query, QueryCursor

from subfloor.analysis.source.outline import Comment
from subfloor.analysis.source.spans import Nest, Span
from subfloor.analysis.source.syntax import ParsedOutline, extent

_KEYWORD = re.compile(rb"\b(?:for|while|loop)\b")


class Routine(NamedTuple):
    start: int
    body: Node
    name: str = ""


class TreeOutline(ParsedOutline):
    def __init__(self, data: bytes, root: Node, query: Query, start: int = 0) -> None:
        """The query captures each `@comment` and `@error`."""
        super().__init__(data, start)
        self._root = root
        self._captures = QueryCursor(query).captures(self._root)
        self._named: dict[Span, Routine] = {}
        self._unclosed: list[Node] = []

    def _found(self, capture: str) -> list[Node]:
        return sorted(self._captures.get(capture, ()), key=lambda node: node.start_byte)

    def _add_loop(self, keyword: Node, body: Node) -> None:
        start = keyword.start_byte
        if body.child_count and body.children[-1].is_missing:
            self._unclosed.append(keyword)
        else:
            self.loops.append(self._loop(range(start, body.end_byte), range(start, body.start_byte + 1)))

    def _add_routine(self, routine: Routine) -> None:
        """In order."""
        span = self._span(range(routine.start, routine.body.end_byte))
        self._named[span] = routine
        if not self.functions or self.functions[-1].end < span.start:
            self.functions.append(span)
            self._bodies[span] = self._position(routine.body.start_byte)

    @cached_property
    def _code(self) -> bytes:
        code = bytearray(self._data)
        for node in self._found("comment"):
            code[node.start_byte : node.end_byte] = b" " * len(extent(node))
        return bytes(code)

    @cached_property
    def comments(self) -> list[Comment]:
        return self._comments(map(extent, self._found("comment")), self._code)

    @cached_property
    def _keywords_in_doubt(self) -> list[int]:
        doubtful = map(extent, [*self._found("error"), *self._unclosed])
        return [found.start() for part in doubtful for found in _KEYWORD.finditer(self._code, part.start, part.stop)]

    def name(self, function: Span) -> str:
        return self._named[function].name

    @cached_property
    def _routines(self) -> Nest:
        return Nest(self._named)
