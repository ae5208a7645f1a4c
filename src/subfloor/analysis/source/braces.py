"""The outline of C, C++, Rust and their kin.

It goes by brackets and keywords, since it must read any header without its build: a grammar loses loops and whole
functions around macros. What needs meaning is read by libclang, in `c/`.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from itertools import islice

from subfloor.analysis.source.outline import Comment, Declaration, Outline, SourceLoop
from subfloor.analysis.source.spans import Nest, Span
from subfloor.analysis.source.tokens import Language, Tokens

_SPECIAL_MEMBER = re.compile(r"(?:~\w+|\boperator\s*(?:\(\)|[^\w\s(]+))(?=\s*\()")
_ATTRIBUTE = re.compile(r"__\w+|_Pragma|alignas|decltype|explicit|[A-Z][A-Z\d_]+")
_SCOPES = frozenset({"namespace", "class", "struct", "union", "extern", "impl", "mod", "trait"})
_CONSTANT_BOUND = re.compile(r"(<=?|!=|\.\.=?)\s*(\d\w*|[A-Z][A-Z\d_]*|k[A-Z]\w*)\s*[;){]")
_STATEMENTS = frozenset({"if", "else", "for", "while", "do", "switch", "catch", "return", "constexpr", "new", "case"})
_COLLAPSE = re.compile(r"\bcollapse\s*\(\s*(\d+)")
_RUST_CLOSURE = re.compile(r"\|\s*(->[^{|]*)?$")


class BracedOutline(Tokens, Outline):
    def __init__(self, text: str, language: Language = "c") -> None:
        Outline.__init__(self)
        Tokens.__init__(self, text, language)
        self._ends: dict[int, int] = {}
        self._read_top_level()
        self.loops = self._loops()

    @cached_property
    def comments(self) -> list[Comment]:
        return [self._comment(*remark) for remark in self._remarks]

    def _comment(self, offset: int, text: str, following: int) -> Comment:
        line, is_last = self._position(offset)[0], following == len(self._words)
        trails = bool(following) and self._at(following - 1)[0] == line
        reach = offset if trails else len(self._text) if is_last else self._offsets[following]
        later = bisect_right(self._macros, offset, key=lambda macro: macro.stop)
        is_at_macro = any(macro.start < reach for macro in self._macros[later : later + 1])
        return Comment(line, text, None if is_last else self._at(following), trails, is_at_macro)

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
                if word in ("for", "while", "loop") and self.function_at(self._at(number)):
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
        for number in loops.keys() & self._directives.keys():
            line, directive = self._directives[number]
            depth = int(found[1]) if (found := _COLLAPSE.search(directive)) else 1
            later = (other for other in range(number, self._ends[number]) if other in loops)
            loops.update([(other, loops[other]._replace(pragma=line)) for other in islice(later, depth)])
        return sorted(loops.values())

    def _loop(self, first: int, last: int, control_first: int, control_last: int) -> SourceLoop:
        offsets = (self._offsets[min(number, len(self._offsets) - 1)] for number in (control_first, control_last))
        is_counted = bool(_CONSTANT_BOUND.search(self._text[next(offsets) : next(offsets) + 1]))
        control = Span(self._at(control_first), self._at(control_last))
        return SourceLoop(Span(self._at(first), self._at(last)), control, is_counted)

    def _read_top_level(self) -> None:
        scopes: list[str] = []
        start, number = 0, 0
        while number < len(self._words):
            word = self._words[number]
            if word == "{":
                head = self._words[start:number]
                is_scope = bool(_SCOPES.intersection(head)) and (
                    "(" not in head or "impl" in head or self._is_class(head)
                )
                if is_scope and "fn" not in head:
                    scopes.append(self._scope_name(start, number))
                else:
                    body, number = number, self._partners[number]
                    if head:
                        self.functions.append(Span(self._at(start), self._at(number)))
                        self._bodies[self.functions[-1]] = self._at(body)
                start = number + 1
            elif word in (";", "}"):
                self._declare(start, number, scopes)
                scopes, start = scopes[:-1] if word == "}" else scopes, number + 1
            elif word in ("(", "["):
                number = self._partners[number]
            number += 1
        self._declare(start, len(self._words) - 1, scopes)

    def _scope_name(self, start: int, brace: int) -> str:
        head = self._text[self._offsets[start] : self._offsets[brace]]
        found = re.search(r"(\w+(?:::\w+)*)\s*(?:final\s*)?(?::(?!:)[^{]*)?$", re.sub(r"\b\w+\s*:\s*\n", "", head))
        return found[1] if found and found[1] not in _SCOPES else ""

    def _declare(self, start: int, end: int, scopes: list[str]) -> None:
        if names := self._called(start, end):
            name = next((name for name in names if not _ATTRIBUTE.fullmatch(name)), names[-1])
            special = _SPECIAL_MEMBER.search(self._text, self._offsets[start] - 1, self._offsets[end])
            name = "".join(special[0].split()) if special else name
            span = Span(self._at(start), self._at(end))
            self.declarations.append(Declaration(span, "::".join(filter(None, (*scopes, name)))))

    def _called(self, start: int, end: int) -> list[str]:
        """The words before outermost parentheses."""
        names, number = [], start
        while number < end:
            if self._words[number] == "(" and number > start:
                names.append(self._words[number - 1])
            number = self._partners.get(number, number) + 1
        return names

    @staticmethod
    def _is_class(head: list[str]) -> bool:
        """Parentheses before a class's body belong to an attribute; a function's come last."""
        before = head[head.index("(") - 1]
        return head[-1] not in (")", "const", "noexcept", "override", "final") and before.startswith(("__", "alignas"))

    def name(self, function: Span) -> str:
        first, brace = self._number(function.start), self._number(self._bodies[function])
        names = self._called(first, brace)
        return next((name for name in names if not _ATTRIBUTE.fullmatch(name)), names[0] if names else "")

    def makes_calls(self, function: Span) -> bool:
        start, end = (self._offsets[self._number(position)] for position in self.body(function))
        return not _STATEMENTS.issuperset(re.findall(r"(\w+|>)\s*\(", self._text[start:end]))

    def statement_at(self, line: int) -> range:
        first = last = self._number((line, 1))
        while self._word(last) not in (";", "{", "}", "", "for", "while", "do", "if", "switch"):
            last = self._partners.get(last, last) + 1
        is_plain = self._word(last) == ";" and self._at(first)[0] == line and "{" not in self._words[first:last]
        return range(line, self._at(last)[0] + 1 if is_plain else line + 1)

    @cached_property
    def _conditional(self) -> Nest:
        arms = list(self._arms)
        for number in (n for n in self._ends if self._words[n : n + 2] == ["if", "constexpr"]):
            start = self._after_parentheses(number + 1)
            end = self._statement_end(start)
            arms.append(Span(self._at(start), self._at(end)))
            if self._word(end + 1) == "else":
                arms.append(Span(self._at(end + 2), self._at(self._ends[number])))
        return Nest(arms)

    @cached_property
    def _dead(self) -> Nest:
        return Nest(self._dead_arms)

    @cached_property
    def _routines(self) -> Nest:
        return Nest([*self.functions, *self._rust_closures()] if self._is_rust else [*self.functions, *self._lambdas()])

    def _lambdas(self) -> Iterator[Span]:
        """With the methods of local classes, and GNU C's nested functions."""
        for number, word in enumerate(self._words):
            if word not in ("[", "(") or not number:
                continue
            before, brace = self._words[number - 1], self._partners[number] + 1
            if word == "[":
                text = self._text[self._offsets[number - 1] : self._offsets[number]].rstrip()
                if (text[-1].isalnum() or text[-1] in "_)][") and before != "return":
                    continue
                if self._word(number + 1) == "[":  # An attribute.
                    continue
            elif not self._declares(number - 1):
                continue
            while self._word(brace) not in ("{", ";", "=", ")", "]", "}", "", "for", "while", "do", "if", "switch"):
                brace = self._partners.get(brace, brace) + 1
            span = Span(self._at(number - (word == "(")), self._at(self._partners.get(brace, brace)))
            around = self._word(brace) == "{" and self.function_at(span.start)
            if around and self._bodies[around] < span.start:
                yield span

    def _declares(self, number: int) -> bool:
        """Whether a name has a type before it, as neither a call nor a statement has."""
        words = self._words[max(number - 1, 0) : number + 1]
        if len(words) < 2 or not all(word[0].isalpha() for word in words) or not _STATEMENTS.isdisjoint(words):
            return False
        between = self._text[self._offsets[number - 1] + len(words[0]) : self._offsets[number]]
        return not between.strip(" *&>")

    def _rust_closures(self) -> Iterator[Span]:
        """With nested functions."""
        for number, word in enumerate(self._words):
            at, brace = self._offsets[number], number
            if word == "fn" or (word == "{" and _RUST_CLOSURE.search(self._text, max(at - 80, 0), at)):
                while self._word(brace) not in ("{", ";", ""):
                    brace = self._partners.get(brace, brace) + 1
                around = self._word(brace) == "{" and self.function_at(self._at(number))
                if around and self._bodies[around] < self._at(number):
                    yield Span(self._at(number), self._at(self._partners[brace]))
