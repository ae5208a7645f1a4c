"""The outline of C, C++, CUDA and HIP, read without their build. What needs meaning is read by libclang, in `c/`."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Container
from functools import cached_property
from typing import NamedTuple

from tree_sitter import Node

from subfloor.analysis.source.outline import Comment, Declaration, SourceLoop
from subfloor.analysis.source.passages import Passage, passages
from subfloor.analysis.source.preprocessor import Preprocessed
from subfloor.analysis.source.spans import Nest, Position, Span
from subfloor.analysis.source.syntax import ParsedOutline, next_visible, spelling, walk
from subfloor.model.patterns import deferred

_LOOPS = ("for_statement", "while_statement", "do_statement")
_SCOPES = ("namespace_definition", "linkage_specification", "class_specifier", "struct_specifier", "union_specifier")
_NAMING_FIELDS = ("name", "declarator", "function")
# These say where to parse, which spares the rest of a file.
_MAY_LOOP = deferred(rb"for(?<![\w$]for)\s*\(|while(?<![\w$]while)\s*\(|do(?<![\w$]do)\b")
_MAY_BE_SCOPE = deferred(rb"\b(?:namespace|extern|class|struct|union)\b")
_IF_CONSTEXPR = deferred(rb"if\s+constexpr\b")
_CONTROL = deferred(rb"\b(?:for|while|do|if|switch)\b")
_SEQUEL = deferred(rb"\s*(?:else|while)\b")
_MAY_CALL = deferred(rb"(?:\b(?!(?:if|else|for|while|do|switch|catch|return|constexpr|new|case)\b)\w+|>)\s*\(")
_MACRO_WITH_CODE = deferred(rb"#\s*define\s+\w+(\(|.*(\\\n|\{|\b(for|while)\b))")
_SHARES_A_LOOP = deferred(rb"#\s*pragma\s+omp\b.*\b(for|taskloop|distribute|loop)\b", re.DOTALL)
_COLLAPSE = deferred(rb"\bcollapse\s*\(\s*(\d+)")


class _Statement(NamedTuple):
    passage: Passage
    node: Node


class _Member(NamedTuple):
    """Of a file, a namespace or a class."""

    passage: Passage
    body: range | None
    scopes: tuple[str, ...]


def _plain_name(node: Node | None) -> str:
    while node and (inner := next(filter(None, map(node.child_by_field_name, _NAMING_FIELDS)), None)):
        node = inner
    return "".join(spelling(node).split())


def _declared_name(passage: Passage) -> str:
    for node in walk(passage.tree()):
        if node.type in ("function_declarator", "call_expression", "macro_type_specifier"):
            return _plain_name(node.children[0])
    return ""


def _body(passage: Passage, blocks: list[range]) -> range:
    """Initializers may come before it, and each arm of an `#if` may have its own."""
    bodies = (node for node in walk(passage.tree()) if node.type == "compound_statement") if blocks[1:] else iter(())
    return range(next((passage.offset(node.start_byte) for node in bodies), blocks[-1].start), blocks[-1].stop)


def _is_routine(node: Node) -> bool:
    """A macro with a block, such as `FOR_EACH(x) {`, has no type before it."""
    if node.type == "function_definition" and node.child_by_field_name("type"):
        is_statement = _CONTROL.search(node.text or b"")  # To the grammar, a stray `else if` is a type and a name.
        return not is_statement and any(part.type == "function_declarator" for part in walk(node))
    return node.type == "lambda_expression"


class CppOutline(ParsedOutline):
    def __init__(self, text: str) -> None:
        super().__init__(text.encode(errors="replace"))
        self._source = Preprocessed(self._data)
        self._code = self._source.code

    def _passage(self, start: int) -> Passage:
        return Passage(self._source, start, len(self._code))

    def _directives(self, pattern: re.Pattern[bytes]) -> list[range]:
        return [line for line in self._source.directives if pattern.match(self._data, line.start, line.stop)]

    @cached_property
    def comments(self) -> list[Comment]:
        macros, found = self._directives(_MACRO_WITH_CODE), self._comments(self._source.comments, self._code)
        for number, (remark, comment) in enumerate(zip(self._source.comments, found, strict=True)):
            reach = remark.start if comment.trails else self._offset(comment.before or (0, 0))
            later = bisect_right(macros, remark.start, key=lambda macro: macro.stop)
            if any(macro.start < reach for macro in macros[later : later + 1]):
                found[number] = comment._replace(is_at_macro=True)
        return found

    def _statements(self, keywords: re.Pattern[bytes], kinds: Container[str]) -> dict[int, _Statement]:
        """By each of their keywords. One is read from its own, unless the passage of an earlier one had it."""
        found: dict[int, _Statement] = {}
        for keyword in keywords.finditer(self._code):
            if keyword.start() not in found:
                passage = self._passage(keyword.start())
                for node in (
                    node for node in walk(passage.control_tree()) if node.type in kinds and not node.has_error
                ):
                    own = (part for part in node.children if part.type in ("for", "while", "do", "if"))
                    found.update((passage.offset(part.start_byte), _Statement(passage, node)) for part in own)
        return found

    @cached_property
    def _loop_statements(self) -> dict[int, _Statement]:
        return self._statements(_MAY_LOOP, _LOOPS)

    @cached_property
    def _keywords_in_doubt(self) -> list[int]:
        return [found.start() for found in _MAY_LOOP.finditer(self._code) if found.start() not in self._loop_statements]

    @cached_property
    def loops(self) -> list[SourceLoop]:
        loops = set()
        for passage, node in self._loop_statements.values():
            whole, body = passage.extent_of(node), node.child_by_field_name("body") or node
            if node.type == "do_statement":
                control = range(passage.extent_of(body).stop - 1, whole.stop)
            else:
                control = range(whole.start, passage.extent_of(body.prev_sibling or node).stop)
            loops.add(self._loop(whole, control))
        return self._with_pragmas(sorted(loops))

    def _with_pragmas(self, loops: list[SourceLoop]) -> list[SourceLoop]:
        for directive in self._directives(_SHARES_A_LOOP):
            start = self._position(next_visible(self._code, directive.stop))
            first = bisect_left(loops, start, key=lambda loop: loop.span.start)
            collapse = _COLLAPSE.search(self._data, directive.start, directive.stop)
            for number, loop in enumerate(loops[first : first + (int(collapse[1]) if collapse else 1)], first):
                if loops[first].span.start == start and loops[first].span.holds(*loop.span.start):
                    loops[number] = loop._replace(pragma=self._position(directive.start)[0])
        return loops

    def _is_block(self, group: range) -> bool:
        return self._code.startswith(b"{", group.start)

    @cached_property
    def _members(self) -> list[_Member]:
        members, pending = [], [(range(len(self._code)), tuple[str, ...]())]
        while pending:
            inside, scopes = pending.pop()
            for passage in passages(self._source, inside):
                blocks = list(filter(self._is_block, passage.groups))
                if blocks and (name := self._scope_name(passage)) is not None:
                    pending.append((blocks[0][1:-1], (*scopes, name)))
                elif passage.groups:
                    members.append(_Member(passage, _body(passage, blocks) if blocks else None, scopes))
        return sorted(members, key=lambda member: member.passage.extent.start)

    @staticmethod
    def _scope_name(passage: Passage) -> str | None:
        if not _MAY_BE_SCOPE.search(passage.text):
            return None
        for node in walk(root := passage.tree()):
            body = node.child_by_field_name("body") if node.type in _SCOPES else None
            if body and body.type.endswith("declaration_list"):
                return _plain_name(node.child_by_field_name("name"))
        return "" if root.has_error and b"(" not in passage.text else None  # Without parameters, it is no function.

    @cached_property
    def _definitions(self) -> dict[Span, _Member]:
        return {self._span(range(m.passage.extent.start, m.body.stop)): m for m in self._members if m.body}

    @cached_property
    def functions(self) -> list[Span]:
        return list(self._definitions)

    @cached_property
    def _bodies(self) -> dict[Span, Position]:
        return {span: self._position(member.body.start) for span, member in self._definitions.items() if member.body}

    @cached_property
    def declarations(self) -> list[Declaration]:
        return [
            Declaration(self._span(passage.extent), "::".join((*filter(None, scopes), _declared_name(passage))))
            for passage, body, scopes in self._members
            if not body
        ]

    def name(self, function: Span) -> str:
        return _declared_name(self._definitions[function].passage)

    def former_last_line(self, loop: SourceLoop) -> int:
        blocks = filter(self._is_block, self._passage(self._offset(loop.span.start)).groups)
        ends = (self._position(block.stop - 1)[0] for block in blocks if not _SEQUEL.match(self._code, block.stop))
        return min([loop.span.end[0], *ends])

    def makes_calls(self, function: Span) -> bool:
        return bool(_MAY_CALL.search(self._code, *map(self._offset, self.body(function))))

    def statement_at(self, line: int) -> range:
        passage = self._passage(next_visible(self._code, self._offset((line, 1))))
        statement, end, _ = passage.text.partition(b";")
        last = passage.offset(len(statement))
        is_plain = end and not _CONTROL.search(statement) and b"}" not in self._code[passage.extent.start : last + 1]
        is_here = self._position(passage.extent.start)[0] == line
        return range(line, (self._position(last)[0] if is_plain and is_here else line) + 1)

    @cached_property
    def _conditional(self) -> Nest:
        arms = list(self._source.arms)
        for passage, node in self._statements(_IF_CONSTEXPR, ["if_statement"]).values():
            if node.children[1].type == "constexpr":
                otherwise = node.child_by_field_name("alternative")
                parts = (node.child_by_field_name("consequence"), otherwise and otherwise.children[-1])
                arms += [passage.extent_of(part) for part in parts if part]
        return Nest(map(self._span, arms))

    @cached_property
    def _dead(self) -> Nest:
        return Nest(map(self._span, self._source.dead_arms))

    @cached_property
    def _routines(self) -> Nest:
        """With lambdas, the methods of local classes, and GNU C's nested functions."""
        routines = list(self.functions)
        pending = [group for member in self._members if member.body for group in member.passage.groups]
        while pending:
            group = pending.pop()
            if self._code.find(b"{", group.start + 1, group.stop) < 0:
                continue
            for passage in passages(self._source, group[1:-1]):
                pending += passage.groups
                if b"{" in passage.text:
                    root = passage.tree() if self._is_block(group) else passage.arguments_tree()
                    routines += [self._span(passage.extent_of(node)) for node in walk(root) if _is_routine(node)]
        return Nest(routines)
