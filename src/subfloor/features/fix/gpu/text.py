"""A kernel's source, read by its brackets."""

import re
from functools import cached_property
from typing import NamedTuple

from subfloor.analysis.source.cpp import CppOutline
from subfloor.analysis.source.spans import Position

_NO_CODE = re.compile(r"""//(?:\\\n|[^\n])*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'""", re.DOTALL)
_PARTNERS = {"(": ")", "[": "]", "{": "}"}


class Definition(NamedTuple):
    """Of a function, as offsets."""

    head: range
    body: range  # With its braces.


class Text:
    def __init__(self, text: str) -> None:
        self.text = text
        self.code = _NO_CODE.sub(lambda found: re.sub(r"[^\n]", " ", found[0]), text)
        self._outline = CppOutline(text)
        self._starts = [0, *(found.end() for found in re.finditer("\n", text))]

    @cached_property
    def partners(self) -> dict[int, int]:
        """Of each bracket that has one, both ways."""
        found, opened = {}, list[int]()
        for bracket in re.finditer(r"[][(){}]", self.code):
            if bracket[0] in _PARTNERS:
                opened.append(bracket.start())
            elif opened and _PARTNERS[self.code[opened[-1]]] == bracket[0]:
                found[bracket.start()] = start = opened.pop()
                found[start] = bracket.start()
        return found

    def _offset(self, position: Position) -> int:
        start = self._starts[position[0] - 1]
        return start + len(
            self.text[start : start + position[1]].encode(errors="replace")[: position[1] - 1].decode(errors="ignore")
        )

    def line(self, number: int) -> range:
        return range(self._starts[number - 1], (*self._starts, len(self.text))[number])

    def of(self, part: range) -> str:
        return self.code[part.start : part.stop]

    def definition(self, line: int) -> Definition | None:
        span = self._outline.function_at((line, 0))
        if not span or (end := self._offset(span.end)) not in self.partners:
            return None
        brace = self.partners[end]
        return Definition(range(self._offset(span.start), brace), range(brace, end + 1))

    def subscripts(self, at: int) -> list[range]:
        """What is between each of the square brackets that follow an offset."""
        found = []
        while (opening := re.compile(r"\s*\[").match(self.code, at)) and opening.end() - 1 in self.partners:
            at = self.partners[opening.end() - 1] + 1
            found.append(range(opening.end(), at - 1))
        return found

    def enclosing(self, at: int) -> int | None:
        """The opening bracket of the innermost pair around an offset."""
        while (at := at - 1) >= 0:
            if self.code[at] in _PARTNERS:
                return at
            if self.code[at] in _PARTNERS.values():
                at = self.partners.get(at, at)
        return None

    def parameters(self, definition: Definition) -> list[range]:
        end = self.code.rfind(")", definition.head.start, definition.head.stop)
        if end not in self.partners:
            return []
        start = self.partners[end]
        commas = [at for at in range(start, end) if self.code[at] == "," and self.enclosing(at) == start]
        return [range(before + 1, after) for before, after in zip([start, *commas], [*commas, end], strict=True)]
