"""The outline of Rust.

What a macro is given is quoted: the grammar makes nothing of it but tokens in brackets. A file with syntax that the
grammar does not know is read so as a whole, since after an error it may pair brackets wrongly.
"""

import re
from collections.abc import Iterator
from itertools import chain, takewhile

import tree_sitter_rust
from tree_sitter import Language, Node, Parser, Query

from subfloor.analysis.source.outline import Declaration, SourceLoop
from subfloor.analysis.source.spans import Span
from subfloor.analysis.source.syntax import extent, next_visible, spelling, walk
from subfloor.analysis.source.trees import Routine, TreeOutline

_GRAMMAR = Language(tree_sitter_rust.language())
_QUERY = Query(
    _GRAMMAR,
    """[(line_comment) (block_comment)] @comment (ERROR) @error
    ["for" "while" "loop"] @loop
    "fn" @function (macro_definition) @macro (closure_expression body: (block) @closure) (token_tree "{" @brace)
    [(function_signature_item) (macro_invocation)] @declaration""",
)
_QUOTE = b"m!{"
_QUOTED = ("token_tree", "token_repetition")
_CLOSURE_HEAD = re.compile(rb"\|\s*(->[^{|]*)?$")
_LONGEST_TYPE = 80
_BRACE = re.compile(rb"[{}]")


def _is_braced(node: Node) -> bool:
    return node.child_count > 0 and spelling(node.child(0)) == "{"


def _siblings(node: Node, side: str) -> Iterator[Node]:
    while sibling := getattr(node, side):
        yield (node := sibling)


def _body(keyword: Node) -> Node | None:
    """None for `impl A for B`, `for<'a>` and a function's type."""
    if keyword.parent and keyword.parent.type not in _QUOTED:
        body = keyword.parent.child_by_field_name("body")
        return body if body and body.type == "block" else None
    lacks_in = keyword.type == "for"
    for node in takewhile(lambda node: node.type != ";", _siblings(keyword, "next_sibling")):
        lacks_in &= spelling(node) != "in"
        if _is_braced(node) and spelling(node.next_sibling) not in ("in", "="):  # Those follow a pattern.
            return None if lacks_in else node
    return None


def _item_start(keyword: Node) -> int:
    """With its attributes."""
    if keyword.parent and keyword.parent.type not in _QUOTED:
        item, earlier = keyword.parent, _siblings(keyword.parent, "prev_sibling")
        own = takewhile(lambda node: node.is_extra or node.type == "attribute_item", earlier)
    else:
        item, earlier = keyword, _siblings(keyword, "prev_sibling")
        own = takewhile(lambda node: node.type not in (";", "{", "(", "[") and not _is_braced(node), earlier)
    return min(node.start_byte for node in (item, *own) if not node.is_extra)


class RustOutline(TreeOutline):
    def __init__(self, text: str) -> None:
        data, start = text.encode(errors="replace"), 0
        if (root := Parser(_GRAMMAR).parse(data).root_node).has_error:
            data, start = _QUOTE + data, len(_QUOTE)
            root = Parser(_GRAMMAR).parse(data + b"\n}").root_node
        super().__init__(data, root, _QUERY, start)
        for keyword in self._found("loop"):
            if body := _body(keyword):
                self._add_loop(keyword, body)
        for routine in sorted(self._all_routines(), key=lambda routine: routine.start):
            if routine.body.type != "macro_definition" or not self.function_at(self._position(routine.start)):
                self._add_routine(routine)
        for node in self._found("declaration"):
            if node.start_byte >= start and not self.function_at((span := self._span(extent(node))).start):
                self.declarations.append(Declaration(span, spelling(node.child_by_field_name("name"))))

    def _all_routines(self) -> Iterator[Routine]:
        yield from (Routine(node.start_byte, node) for node in [*self._found("closure"), *self._found("macro")])
        for keyword in self._found("function"):
            if not (name := spelling(keyword.next_sibling)).startswith("(") and (body := _body(keyword)):
                yield Routine(_item_start(keyword), body, name)
        for brace in self._found("brace"):
            at = brace.start_byte
            if _CLOSURE_HEAD.search(self._data, max(at - _LONGEST_TYPE, 0), at) and brace.parent:
                yield Routine(at, brace.parent)

    def former_last_line(self, loop: SourceLoop) -> int:
        start, end = map(self._offset, loop.span)
        depth = 0
        for node in walk(self._root.descendant_for_byte_range(start, end) or self._root):
            if node.start_byte > start:
                depth += (node.type in ("(", "[")) - (node.type in (")", "]"))
                if node.type == "{" and node.parent and not depth:
                    return self._position(node.parent.end_byte - 1)[0]
        return loop.span.end[0]

    def makes_calls(self, function: Span) -> bool:
        return any(node.type in ("call_expression", "token_tree") for node in walk(self._named[function].body))

    def statement_at(self, line: int) -> range:
        start = next_visible(self._code, self._offset((line, 1)))
        node = self._root.descendant_for_byte_range(start, start + 1) or self._root
        while node.parent and node.parent.parent and not _is_braced(node.parent):
            node = node.parent
        ends = (part.end_byte for part in chain([node], _siblings(node, "next_sibling")))
        end = next((end for end in ends if self._code[end - 1 : end] == b";"), start + 1)
        is_plain = self._position(start)[0] == line and not _BRACE.search(self._code, start, end)
        return range(line, (self._position(end - 1)[0] if is_plain else line) + 1)
