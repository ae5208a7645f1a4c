"""What a grammar of C needs a preprocessor for, done without the build. All arms of an `#if` stay, as do offsets."""

import re
from itertools import zip_longest
from typing import NamedTuple

_NO_CODE = rb'//(?:\\\n|[^\n])*|/\*.*?(?:\*/|\Z)|"(?:\\.|[^"\\\n])*"'
_RAW_STRING = rb'R"(?P<fence>[^\s()\\]{0,16})\(.*?\)(?P=fence)"'
_CHARACTER = rb"'(?:\\[^\n][^'\n]{0,8}|\w+|[^'\\\n])'"
_DIRECTIVE = rb"#[ \t]*(?P<name>[a-z]+)(?:\\\n|%b|[^\n])*" % _NO_CODE
_PIECE = re.compile(rb"\(|\)|\{|\}|" + b"|".join([_NO_CODE, _RAW_STRING, _CHARACTER, _DIRECTIVE]), re.DOTALL)
_IN_DIRECTIVE = re.compile(_NO_CODE, re.DOTALL)
_CONSTANT = re.compile(rb"#\s*(?:el)?if\s*\(?\s*([01])\s*\)?\s*(?://|/\*.*\*/\s*$|$)")
_OPENERS = {b")": b"(", b"}": b"{"}

_Open = dict[bytes, list[set[int]]]
"""By their kind, the brackets that are not closed yet. Those that each arm of an #if opens stand together."""


class _Condition(NamedTuple):
    start: int  # Of its present arm.
    is_dead: bool  # That arm is under `#if 0`, or follows `#if 1`.
    is_settled: bool  # No later arm can be taken.
    before: _Open
    after: _Open  # What the earlier arms left.
    live: _Open  # The same of those that may be taken.


def _copied(brackets: _Open) -> _Open:
    return {kind: list(stack) for kind, stack in brackets.items()}


def _joined(ours: _Open, theirs: _Open) -> _Open:
    """Where each arm opens a brace, as two heads of one loop do, a single brace closes them all."""
    return {k: [a | b for a, b in zip_longest(ours[k], theirs[k], fillvalue=set[int]())] for k in ours}


class Preprocessed:
    def __init__(self, data: bytes) -> None:
        self.comments: list[range] = []
        self.directives: list[range] = []
        self.arms: list[range] = []  # Of each #if.
        self.dead_arms: list[range] = []
        self.closers: dict[int, int] = {}  # Of parentheses and braces.
        self._open: _Open = {b"(": [], b"{": []}
        self._conditions: list[_Condition] = []
        self._strays: set[int] = set()  # Brackets that only an arm which is never taken leaves open.
        code = bytearray(_PIECE.sub(self._read, data))
        for at in self._strays:
            code[at] = ord(";")
        self.code = bytes(code)  # Comments, directives and the insides of literals are blank.

    def _read(self, found: re.Match[bytes]) -> bytes:
        piece = found[0]
        if piece in self._open:
            self._open[piece].append({found.start()})
        elif piece in _OPENERS:
            stack = self._open[_OPENERS[piece]]
            for opener in stack.pop() if stack else ():
                self.closers[opener] = found.start()
        elif piece.startswith((b"/", b"#")):
            inside = _IN_DIRECTIVE.finditer(found.string, *found.span()) if found["name"] else [found]
            self.comments += [range(*part.span()) for part in inside if part[0].startswith(b"/")]
            if found["name"]:
                self._read_directive(found)
            return b" " * len(piece)
        else:
            return b"0" * len(piece) if piece.startswith(b"'") else b'""'.ljust(len(piece))
        return piece

    def _read_directive(self, found: re.Match[bytes]) -> None:
        self.directives.append(range(*found.span()))
        name, at = found["name"], found.start()
        constant = match[1] if (match := _CONSTANT.match(found[0])) else b""
        if name.startswith(b"if"):
            self._conditions.append(_Condition(at, constant == b"0", constant == b"1", _copied(self._open), {}, {}))
        elif name.startswith((b"el", b"endif")) and self._conditions:
            start, is_dead, is_settled, before, after, live = self._conditions.pop()
            self.arms.append(range(start, at + 1))
            self.dead_arms += self.arms[-1:] * is_dead
            live = live if is_dead else _joined(self._open, live) if live else _copied(self._open)
            self._open = _joined(self._open, after) if after and after != self._open else self._open
            if name != b"endif":
                is_dead, is_settled = is_settled or constant == b"0", is_settled or constant == b"1"
                self._conditions.append(_Condition(at, is_dead, is_settled, before, self._open, live))
                self._open = _copied(before)
            elif self._open != (live := live or before):
                self._open = _joined(self._open, live)
                for kind, stack in self._open.items():
                    self._strays.update(*stack[len(live[kind]) :])
                    del stack[len(live[kind]) :]
