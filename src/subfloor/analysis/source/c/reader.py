"""One function of libclang's tree as our own."""

import re
from bisect import bisect_left
from collections.abc import Callable
from functools import lru_cache
from itertools import pairwise
from typing import Any

from subfloor.analysis.source.c import library
from subfloor.analysis.source.c.library import BINARY_OPERATORS, UNARY_OPERATORS, kind_of
from subfloor.analysis.source.c.ranges import iterator_parts, range_parts
from subfloor.analysis.source.c.templates import FUNCTIONS, body_of, constant_function, place_of, spellings
from subfloor.analysis.source.c.tree import (
    BY_VALUE,
    PLACES,
    VOID,
    Function,
    Kind,
    Node,
    Sort,
    Span,
    Storage,
    Type,
    Variable,
)
from subfloor.analysis.source.c.types import DATA, REFERENCES, SIZE, SIZE_T, convert, pointer_to, respelled

_LITERALS = ("INTEGER_LITERAL", "FLOATING_LITERAL", "CHARACTER_LITERAL", "CXX_BOOL_LITERAL_EXPR", "CXX_UNARY_EXPR")
_CASTS = ("CSTYLE_CAST_EXPR", "CXX_STATIC_CAST_EXPR", "CXX_FUNCTIONAL_CAST_EXPR", "CXX_REINTERPRET_CAST_EXPR")
_PLAIN = {
    "COMPOUND_STMT": Kind.BLOCK,
    "DECL_STMT": Kind.DECLARATIONS,
    "NULL_STMT": Kind.EMPTY,
    "SWITCH_STMT": Kind.SWITCH,
    "CASE_STMT": Kind.CASE,
    "DEFAULT_STMT": Kind.CASE,
    "BREAK_STMT": Kind.BREAK,
    "CONTINUE_STMT": Kind.CONTINUE,
    "RETURN_STMT": Kind.RETURN,
    "CONDITIONAL_OPERATOR": Kind.CHOICE,
}
_LOOPS = {"FOR_STMT": "for", "WHILE_STMT": "while", "DO_STMT": "do", "CXX_FOR_RANGE_STMT": "range"}
_FOLDED = (Kind.UNARY, Kind.BINARY, Kind.CAST, Kind.CHOICE)
_MARKS = re.compile(r"""//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])'|[][(){},]""", re.DOTALL)
_TEMPLATE = re.compile(r"(::\w+|_cast)<")
_NO_CODE = ("TYPE_REF", "NAMESPACE_REF", "TEMPLATE_REF", "TYPEDEF_DECL", "TYPE_ALIAS_DECL", "STATIC_ASSERT")


@lru_cache(maxsize=8)
def _continuations(text: str) -> list[int]:
    """The offsets of the bytes that start no character."""
    found: list[int] = []
    for letter in () if text.isascii() else re.finditer(r"[^\0-\x7f]", text):
        start = letter.start() + len(found)
        found += range(start + 1, start + len(letter[0].encode(errors="surrogateescape")))
    return found


class Reader:
    def __init__(self, text: str, globals_: dict[str, Variable], define: Callable[[Any], Function | None]) -> None:
        self._text = text
        self._continuations = _continuations(text)
        self._globals = globals_  # Shared by the functions of a file.
        self._define = define
        self._locals: dict[int, list[tuple[Any, Variable]]] = {}
        self._types: dict[tuple[int | None, ...], Type] = {}  # By what libclang itself compares.
        self._this: Variable | None = None
        self._file: int | None = None
        self._fault = ""
        self._spellings: dict[tuple[int, int], str] | None = None

    def function(self, cursor: Any, template: Any = None) -> Function | None:
        """An instance of `template` has its own types, but spells them as that does, so that edits suit them all."""
        if (body := body_of(cursor)) is None:
            return None
        self._spellings = None if template is None else spellings(template)
        self._file = library.place(body.extent.start).file
        if kind_of(cursor) != "FUNCTION_DECL" and kind_of(cursor) != "FUNCTION_TEMPLATE":
            owner = convert(cursor.semantic_parent.type)
            self._this = None if cursor.is_static_method() else Variable("this", pointer_to(owner), Storage.PARAMETER)
        declared = [child for child in cursor.get_children() if kind_of(child) == "PARM_DECL"]
        parameters = [self._variable(child) for child in declared]
        listed = Span(self._extent(declared[0]).start, self._extent(declared[-1]).end) if declared else None
        tree = self._node(body)
        _link(tree, self._text)
        name, result = library.scoped_name(cursor), convert(cursor.result_type)
        function = Function(cursor.spelling, name, result, parameters, tree, self._extent(cursor), listed, self._text)
        function.this, function.fault, function.namespaces = self._this, self._fault, library.namespaces(cursor)
        return function

    def offset(self, location: Any) -> int:
        file, offset = library.place(location)
        if self._file not in (None, file):
            self._fault = "a part of the function is in another file"
        return offset - bisect_left(self._continuations, offset)

    def _type(self, cursor: Any) -> Type:
        if (key := tuple(cursor.type.data)) not in self._types:
            self._types[key] = convert(cursor.type)
        own = self._types[key]
        if self._spellings is None:
            return own
        is_implicit = kind_of(cursor) == "UNEXPOSED_EXPR"
        return respelled(own, "auto" if is_implicit else self._spellings.get(place_of(cursor), "auto"))

    def _extent(self, cursor: Any) -> Span:
        extent = cursor.extent
        return Span(self.offset(extent.start), self.offset(extent.end))

    @staticmethod
    def _is_in_argument(cursor: Any) -> bool:
        start = cursor.extent.start
        return bool(library.place(start).offset != start.offset)

    def _variable(self, cursor: Any) -> Variable:
        is_local = kind_of(cursor) == "PARM_DECL" or kind_of(cursor.semantic_parent) in FUNCTIONS
        if not is_local or cursor.storage_class.name == "EXTERN":
            return self._global(cursor)
        known = self._locals.setdefault(cursor.hash, [])
        if found := next((variable for other, variable in known if other == cursor), None):
            return found
        own, storage = self._type(cursor), Storage.STATIC if cursor.storage_class.name == "STATIC" else Storage.LOCAL
        is_reference = kind_of(cursor.type.get_canonical()) in REFERENCES
        if kind_of(cursor) == "PARM_DECL":
            storage = Storage.PARAMETER
            if own.sort is Sort.ARRAY and own.target and not is_reference:
                written = self._text[slice(*self._extent(cursor))]
                own = pointer_to(own.target, "restrict" in written.partition("[")[2].partition("]")[0])
        start = self.offset(cursor.location)
        span = Span(start, start + len(cursor.spelling)) if self._text.startswith(cursor.spelling, start) else None
        known.append((cursor, variable := Variable(cursor.spelling, own, storage, span, is_reference)))
        return variable

    def _global(self, cursor: Any) -> Variable:
        key = cursor.get_usr()
        if key not in self._globals:
            definition = cursor.get_definition()
            # In C, `float a[8];` defines it although libclang does not say so.
            is_elsewhere = definition is None and cursor.storage_class.name == "EXTERN"
            self._globals[key] = Variable(
                cursor.spelling,
                convert((definition or cursor).type),
                Storage.GLOBAL,
                is_reference=kind_of(cursor.type.get_canonical()) in REFERENCES,
                is_internal=cursor.linkage.name != "EXTERNAL",
                symbol=cursor.mangled_name if is_elsewhere else "",
                scoped_name=library.scoped_name(cursor),
            )
        return self._globals[key]

    def _node(self, cursor: Any) -> Node:
        kind = kind_of(cursor)
        children = [child for child in cursor.get_children() if kind_of(child) not in _NO_CODE]
        if kind == "PAREN_EXPR" and children:
            inner, extent = self._node(children[0]), self._extent(cursor)
            is_literal = self._text.startswith("(", extent.start)
            if is_literal or not (inner.is_argument and _is_clear(inner) and _is_whole(inner, self._text)):
                inner.extent, inner.is_argument = extent, self._is_in_argument(cursor)
            return inner
        if kind == "UNEXPOSED_STMT" and len(children) == 1 and kind_of(children[0]) in _LOOPS:
            return self._node(children[0])  # It has a pragma or an attribute.
        is_expression = kind.endswith(("_EXPR", "_OPERATOR", "_LITERAL"))
        node = Node(Kind.OPAQUE, self._extent(cursor), self._type(cursor) if is_expression else VOID)
        node.is_argument = self._is_in_argument(cursor)
        if kind == "UNEXPOSED_EXPR" and len(children) == 1 and self._extent(children[0]) == node.extent:
            return self._converted(node, self._node(children[0]), cursor)
        if kind in _LITERALS:
            node.value = library.constant(cursor)
            node.kind = Kind.OPAQUE if node.value is None else Kind.NUMBER
        elif kind == "DECL_REF_EXPR":
            self._name(node, cursor)
        elif kind == "CXX_THIS_EXPR" and self._this:
            node.kind, node.variable = Kind.NAME, self._this
        elif kind == "VAR_DECL":
            first = library.initializer(cursor)
            node.kind, node.variable = Kind.DECLARE, self._variable(cursor)
            node.type, node.parts = node.variable.type, [] if first is None else [self._node(first)]
        elif kind == "CALL_EXPR":
            self._call(node, cursor, children)
        elif kind == "CXX_FOR_RANGE_STMT" and len(children) == 3:
            self._range(node, *children)
        elif kind == "GOTO_STMT":
            node.kind, node.name = Kind.GOTO, children[0].spelling
        else:
            node.parts = [self._node(child) for child in children]
            self._compound(node, kind, cursor)
        if node.kind in _FOLDED and all(part.value is not None for part in node.parts):
            node.value = library.constant(cursor)
        return node

    @staticmethod
    def _converted(node: Node, inner: Node, cursor: Any) -> Node:
        if not (node.type.is_number and inner.type.is_scalar) or node.type.canonical == inner.type.canonical:
            return inner
        node.kind, node.parts, node.extent, node.is_argument = Kind.CAST, [inner], inner.extent, inner.is_argument
        node.value = None if inner.value is None else library.constant(cursor)
        return node

    def _name(self, node: Node, cursor: Any) -> None:
        declaration = cursor.referenced
        kind = "" if declaration is None else kind_of(declaration)
        if kind == "ENUM_CONSTANT_DECL":
            node.kind, node.value = Kind.NUMBER, declaration.enum_value
        elif self._spellings is not None and kind not in ("VAR_DECL", "PARM_DECL") and node.type.is_number:
            node.value = library.constant(cursor)  # A parameter of the template.
            node.kind = Kind.OPAQUE if node.value is None else Kind.NUMBER
        elif kind in ("VAR_DECL", "PARM_DECL"):
            node.kind, node.variable = Kind.NAME, self._variable(declaration)
            node.type = node.variable.type
            if node.type.is_const and node.type.is_number and not node.type.is_volatile and kind == "VAR_DECL":
                node.value = library.constant(declaration)

    def _compound(self, node: Node, kind: str, cursor: Any) -> None:
        parts = node.parts
        if kind.endswith("ASM_STMT"):
            node.name = "asm"
        elif kind == "StmtExpr" or (kind == "INIT_LIST_EXPR" and node.type.element.is_scalar):
            node.name = BY_VALUE
        elif kind in _PLAIN:
            node.kind = _PLAIN[kind]
        elif kind in _LOOPS:
            self._loop(node, _LOOPS[kind], cursor)
        elif kind == "IF_STMT" and parts[0].type.is_scalar and parts[0].kind is not Kind.DECLARE:
            has_start = ";" in self._text[parts[0].extent.end : parts[1].extent.start]
            node.kind = Kind.OPAQUE if has_start else Kind.IF
        elif kind == "LABEL_STMT":
            node.kind, node.name = Kind.LABEL, cursor.spelling
        elif kind == "ARRAY_SUBSCRIPT_EXPR" and parts[0].type.target:
            node.kind = Kind.INDEX
        elif kind in _CASTS and parts and (node.type.is_scalar or node.type.sort is Sort.VOID):
            node.kind, node.name, node.parts = Kind.CAST, "cast", parts[-1:]
        elif kind in ("BINARY_OPERATOR", "COMPOUND_ASSIGNMENT_OPERATOR"):
            node.name = BINARY_OPERATORS[library.library().clang_getCursorBinaryOperatorKind(cursor)]
            is_assignment = node.name == "=" or kind != "BINARY_OPERATOR"
            node.kind = Kind.ASSIGN if is_assignment else Kind.OPAQUE if node.name in (".*", "->*") else Kind.BINARY
        elif kind == "UNARY_OPERATOR":
            name = UNARY_OPERATORS[library.library().clang_getCursorUnaryOperatorKind(cursor)]
            node.name, node.is_postfix = name.removeprefix("x"), name.startswith("x")
            kinds = {"++": Kind.STEP, "--": Kind.STEP, "&": Kind.ADDRESS, "*": Kind.DEREFERENCE}
            node.kind = kinds.get(node.name, Kind.UNARY if len(node.name) == 1 else Kind.OPAQUE)
            node.name = BY_VALUE if name == "extension" and parts[0].kind not in PLACES else node.name
        elif kind == "MEMBER_REF_EXPR" and cursor.referenced is not None and kind_of(cursor.referenced) == "FIELD_DECL":
            if not parts and self._this:
                parts.append(Node(Kind.NAME, Span(0, 0), self._this.type, variable=self._this, is_written=False))
            if parts and kind_of(cursor.referenced.type.get_canonical()) not in REFERENCES:
                node.kind, node.name = Kind.MEMBER, cursor.spelling

    def _loop(self, node: Node, keyword: str, cursor: Any) -> None:
        *head, body = node.parts[::-1] if keyword == "do" else node.parts
        slots = [Node(Kind.EMPTY, Span(node.extent.start, node.extent.start), is_written=False) for _ in range(3)]
        if keyword in ("while", "do") and len(head) == 1:
            slots[1] = head[0]
        elif keyword == "for" and len(head) == 3 and head[1].kind is not Kind.DECLARE:
            slots = head
        elif keyword == "for" and len(marks := self._semicolons(cursor, body)) == 2 and len(head) < 3:
            for part in head:
                slots[sum(part.extent.start > mark for mark in marks)] = part
        else:
            slots[1] = Node(Kind.OPAQUE, Span(node.extent.start, body.extent.start), parts=head, name=keyword)
        node.kind, node.name, node.parts = Kind.LOOP, keyword, [*slots, body]
        if parts := iterator_parts(node):
            node.name, node.parts = "range", parts

    def _range(self, node: Node, declaration: Any, sequence: Any, body: Any) -> None:
        element, items = self._variable(declaration), self._node(sequence)
        node.kind, node.name = Kind.LOOP, "range"
        node.parts = range_parts(node.extent.start, element, items, self._node(body))

    def _semicolons(self, cursor: Any, body: Node) -> list[int]:
        found = []
        for token in cursor.get_tokens():
            if (offset := self.offset(token.location)) >= body.extent.start:
                break
            found += [offset] * (token.spelling == ";")
        return found

    def _call(self, node: Node, cursor: Any, children: list[Any]) -> None:
        callee = cursor.referenced
        node.kind, node.name = Kind.CALL, cursor.spelling
        node.parts = [self._node(argument) for argument in cursor.get_arguments()]
        for argument, part in zip(cursor.get_arguments(), node.parts, strict=True):
            if part.variable and kind_of(argument) != "UNEXPOSED_EXPR":  # Its value is not read: it is lent.
                part.variable.is_lent = True
        if children and (callee is None or kind_of(callee) not in FUNCTIONS):
            callee = constant_function(children[0])
            node.name = node.name if callee is None else callee.spelling
        if callee is None or kind_of(callee) not in FUNCTIONS:
            node.parts += [self._node(child) for child in children[:1]]
            return
        node.is_library = callee.location.is_in_system_header or node.name.startswith("__builtin_")
        if not callee.is_virtual_method():
            node.definition = lambda: self._define(callee)
        if children and kind_of(children[0]) == "MEMBER_REF_EXPR":
            node.parts[:0] = [self._node(child) for child in children[0].get_children() if child.kind.is_expression()]
        if node.is_library and node.parts and kind_of(callee) == "CXX_METHOD":
            _as_member(node)


def _as_member(call: Node) -> None:
    """Elements and sizes of standard containers, as if they were a pointer and a length."""
    owner = call.parts[0]
    record: Type = owner.type.target if owner.type.sort is Sort.POINTER and owner.type.target else owner.type
    if not (data := record.fields.get(DATA)):
        return
    if call.name == "operator[]":
        call.kind, call.name, call.type = Kind.INDEX, "", data.type.target or call.type
        call.parts[0] = Node(Kind.MEMBER, owner.extent, data.type, [owner], DATA)
    elif call.name == "size" and data.type.count is not None:
        call.kind, call.name, call.value, call.parts = Kind.NUMBER, "", data.type.count, []
    elif call.name in ("size", "length", "data"):
        call.kind, call.name = Kind.MEMBER, DATA if call.name == "data" else SIZE
        call.type = SIZE_T if call.name == SIZE else data.type


def _is_whole(node: Node, text: str) -> bool:
    """An expression that starts or ends in a macro's argument has only a part of the macro's use as its text."""
    if node.type is VOID or node.kind is Kind.DECLARE:
        return True
    depth, words = 0, text[node.extent.start : node.extent.end]
    for mark in _MARKS.findall(words):
        depth += (mark in ("(", "[", "{")) - (mark in (")", "]", "}"))
        if depth < 0 or (mark == "," and not depth and node.name != "," and not _TEMPLATE.search(words)):
            return False
    return not depth


def _is_clear(node: Node) -> bool:
    """Whether its parts have places of their own in the text. Those that come out of a macro share one."""
    if (node.kind is Kind.CAST and not node.name) or node.name == DATA or node.kind is Kind.DECLARATIONS:
        return all(map(_is_clear, node.parts)) or not node.is_argument
    placed = sorted(part.extent for part in node.parts if part.is_written)
    return all(left.end <= right.start for left, right in pairwise(placed)) and all(
        node.extent.holds(span) and span != node.extent and span.start < span.end for span in placed
    )


def _link(node: Node, text: str, is_in_place: bool = True) -> None:
    """Set the parents, and find what is written out: in its place, or as an argument of a macro."""
    is_clear = _is_clear(node)
    is_own = node.is_written and _is_whole(node, text) and (is_clear or not node.is_argument)
    is_real = [part.is_written for part in node.parts]
    for part in node.parts:
        part.parent = node
        _link(part, text, is_in_place and is_own and is_clear)
    is_given = node.is_argument and all(part.is_written for part, real in zip(node.parts, is_real, strict=True) if real)
    if node.kind is Kind.NAME and node.variable:
        is_given = text[node.extent.start : node.extent.end].strip("() ") == node.variable.name
    node.is_written = is_own and (is_in_place or is_given)
