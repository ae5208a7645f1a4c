"""The loops, functions and comments of a source file in a language with braces. It reads shape, not meaning."""

import re
from bisect import bisect_right
from typing import NamedTuple

Position = tuple[int, int]
"""Line and column, from 1."""

_TOKEN = re.compile(
    r"""(?P<comment>//(?:\\\n|[^\n])*|/\*.*?(?:\*/|\Z))
    |(?P<skip>^[ \t]*\#[ \t]*[a-z](?:\\\n|/\*.*?\*/|[^\n])*
        |(?:u8|[uUL])?R"(?P<fence>[^\s()\\]{0,16})\(.*?\)(?P=fence)"|b?r(?P<hashes>\#{0,16})".*?"(?P=hashes)
        |"(?:\\.|[^"\\])*"|'(?:\\[^\n][^'\n]{0,8}|[^'\\\n])'|\d[\w.']*)
    |(?P<token>[A-Za-z_]\w*|[(){}\[\];=])""",
    re.DOTALL | re.MULTILINE | re.VERBOSE,
)
_SCOPES = frozenset({"namespace", "class", "struct", "union", "extern", "impl", "mod", "trait"})
_CONSTANT_BOUND = re.compile(r"(<=?|!=|\.\.=?)\s*(\d\w*|[A-Z][A-Z\d_]*|k[A-Z]\w*)\s*[;){]")
_CLOSERS = {")": "(", "]": "[", "}": "{"}


class Span(NamedTuple):
    start: Position
    end: Position

    def holds(self, line: int, column: int = 0) -> bool:
        """Column 0 stands for anywhere on the line."""
        return self.start[0] <= line <= self.end[0] and (not column or self.start <= (line, column) <= self.end)


class SourceLoop(NamedTuple):
    span: Span
    control: Span  # Where its condition and step are written.
    is_counted: bool  # Its bound looks like a constant, so it may well be unrolled in full.

    @property
    def line(self) -> int:
        return self.span.start[0]


class Comment(NamedTuple):
    line: int
    text: str
    before: Position | None  # The code that follows it.
    trails: bool  # Code precedes it on its line.


class Outline:
    def __init__(self, text: str, is_rust: bool = False) -> None:
        self._is_rust = is_rust
        self._line_starts = [0, *(found.end() for found in re.finditer("\n", text))]
        self._text = text
        self._words: list[str] = []
        self._offsets: list[int] = []
        remarks = []
        for found in _TOKEN.finditer(text):
            if found["token"]:
                self._words.append(found["token"])
                self._offsets.append(found.start())
            elif found["comment"]:
                remarks.append((found.start(), found["comment"], len(self._words)))
        self._partners = self._pair_brackets()
        self._ends: dict[int, int] = {}
        self.comments = [self._comment(*remark) for remark in remarks if "subfloor" in remark[1].lower()]
        self.functions = self._functions()
        self.loops = self._loops()

    def _comment(self, offset: int, text: str, following: int) -> Comment:
        line = self._position(offset)[0]
        before = self._at(following) if following < len(self._words) else None
        return Comment(line, text, before, bool(following) and self._at(following - 1)[0] == line)

    def _position(self, offset: int) -> Position:
        line = bisect_right(self._line_starts, offset)
        return line, len(self._text[self._line_starts[line - 1] : offset].encode()) + 1

    def _at(self, number: int) -> Position:
        return self._position(self._offsets[min(number, len(self._offsets) - 1)])

    def _word(self, number: int) -> str:
        return self._words[number] if number < len(self._words) else ""

    def _pair_brackets(self) -> dict[int, int]:
        partners = {}
        opened: dict[str, list[int]] = {"(": [], "[": [], "{": []}
        for number, word in enumerate(self._words):
            if word in opened:
                opened[word].append(number)
            elif word in _CLOSERS and opened[_CLOSERS[word]]:
                partners[opened[_CLOSERS[word]].pop()] = number
        # The two arms of an #if may each open a brace.
        return partners | {number: len(self._words) - 1 for left in opened.values() for number in left}

    def _after_parentheses(self, number: int) -> int:
        number += self._word(number) == "constexpr"
        return self._partners[number] + 1 if self._word(number) == "(" else number

    def _statement_end(self, number: int) -> int:
        """The last token of a statement. Later statements are measured first, so this never recurses far."""
        if number in self._ends:
            return self._ends[number]
        word = self._word(number)
        if word in ("for", "while", "switch", "if"):
            end = self._statement_end(self._after_parentheses(number + 1))
            return self._statement_end(end + 2) if word == "if" and self._word(end + 1) == "else" else end
        if word == "do":
            end = self._statement_end(number + 1)
            return self._after_parentheses(end + 2) if self._word(end + 1) == "while" else end
        while self._word(number) not in (";", "{", "}", ""):
            number = self._partners.get(number, number) + 1
            if self._word(number) in ("for", "while", "do") and number in self._ends:  # After a label or _Pragma.
                return self._ends[number]
        return self._partners.get(number, number)

    def _loops(self) -> list[SourceLoop]:
        loops: dict[int, SourceLoop] = {}
        for number in reversed(range(len(self._words))):
            word = self._words[number]
            if self._is_rust:
                if word in ("for", "while", "loop") and any(f.holds(*self._at(number)) for f in self.functions):
                    body = number
                    while self._word(body) not in ("{", ";", ""):
                        body = self._partners.get(body, body) + 1
                    if self._word(body) == "{":
                        loops[number] = self._loop(number, self._partners[body], number, body)
                continue
            if word in ("for", "while", "do", "if", "switch"):
                end = self._ends[number] = self._statement_end(number)
                if word == "do":
                    tail = self._statement_end(number + 1) + 1
                    loops.pop(tail, None)
                    loops[number] = self._loop(number, end, tail - 1, end)
                elif word in ("for", "while") and self._word(number + 1) == "(":
                    loops[number] = self._loop(number, end, number, self._partners[number + 1])
        return sorted(loops.values())

    def _loop(self, first: int, last: int, control_first: int, control_last: int) -> SourceLoop:
        offsets = (self._offsets[min(number, len(self._offsets) - 1)] for number in (control_first, control_last))
        is_counted = bool(_CONSTANT_BOUND.search(self._text[next(offsets) : next(offsets) + 1]))
        control = Span(self._at(control_first), self._at(control_last))
        return SourceLoop(Span(self._at(first), self._at(last)), control, is_counted)

    def _functions(self) -> list[Span]:
        """From the first word of each definition to its closing brace."""
        spans, start, number = [], 0, 0
        while number < len(self._words):
            word = self._words[number]
            if word == "{":
                head = self._words[start:number]
                is_scope = bool(_SCOPES.intersection(head)) and (
                    "(" not in head or "impl" in head or self._is_class(head)
                )
                if not is_scope or "fn" in head:
                    number = self._partners[number]
                    if head:
                        spans.append(Span(self._at(start), self._at(number)))
                start = number + 1
            elif word in (";", "}"):
                start = number + 1
            elif word in ("(", "["):
                number = self._partners[number]
            number += 1
        return spans

    @staticmethod
    def _is_class(head: list[str]) -> bool:
        """Parentheses before a class's body belong to an attribute; a function's come last."""
        before = head[head.index("(") - 1]
        return head[-1] not in (")", "const", "noexcept", "override", "final") and before.startswith(("__", "alignas"))

    def function_at(self, position: Position) -> Span | None:
        return next((span for span in self.functions if span.holds(*position)), None)

    def loops_around(self, line: int, column: int) -> list[SourceLoop]:
        """Innermost first."""
        stop = bisect_right(self.loops, line, key=lambda loop: loop.line)
        return [loop for loop in reversed(self.loops[:stop]) if loop.span.holds(line, column)]
