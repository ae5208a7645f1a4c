"""C and C++ as their grammar is given them: a statement or a few at a time, with the insides of brackets left out.

Macros are not expanded, and after one that it cannot read, tree-sitter may misread all the rest of what it was given.
"""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import cache
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from itertools import accumulate

from tree_sitter import Language, Node, Parser

from subfloor.analysis.source.preprocessor import Preprocessed
from subfloor.analysis.source.syntax import next_visible
from subfloor.model.patterns import deferred

_EDGE = deferred(rb"[({};]|if(?<!\wif)\b|do(?<!\wdo)\b|try(?<!\wtry)\b|catch(?<!\wcatch)\b")
_SEQUELS = {b"if": b"else", b"do": b"while", b"try": b"catch", b"catch": b"catch"}
_FOR = deferred(rb"\bfor\s*\($")
_NEXT_WORD = deferred(rb"\s*(\w*)")
_IN_EXPRESSION = deferred(rb"\}\s*(?:[,;{.\]<>=?|]|&&|:(?!:))")
_MACRO = rb"\b(?:_*[A-Z][A-Z\d_]++|__\w+__|_Pragma|__declspec|__attribute|alignas)\b(?:\s*\(_?\))?+"
_ATTRIBUTES = deferred(
    rb"%b(?=\s*[\w~\[])|\b(?:public|protected|private)\s*:"
    rb"|(?P<kept>[)\]]|\bconst|\bnamespace\s+[\w:]+)(?:\s*%b)+(?=\s*(?:[{;:=(]|->))" % (_MACRO, _MACRO)
)
_ALL_BUT_CONTROL = deferred(
    rb"(?P<kept>\b(?:for|while|if|switch)(?:\s+constexpr)?\s*\([_;]*\)|\b(?:do|else)\b|[{};])|\w+|\S"
)
_IF_WITH_MACRO = deferred(rb"\bif\s+(?!constexpr\b)\w\w+")
_LOOP = deferred(rb"(?:for|while)\b")
_NAME = rb"\b(?!(?:for|while|if|constexpr|switch|do|else|try|catch|return|sizeof|_Pragma|__attribute__)\b)[A-Za-z_]\w*+"
_CALLED, _BARE = deferred(_NAME + rb"\s*$"), deferred(rb"\s*" + _NAME)
_LATER_LINE = deferred(rb"\s*\n([ \t]*)\w")
_INDENT = deferred(rb"[ \t]*")
_MARGIN = b"   "  # Room for what makes a list an expression.


@cache
def _grammar() -> Language:
    """Its package is passed over: what that imports, for its queries, takes a twentieth of a small file's check."""
    package = find_spec("tree_sitter_cpp")
    binding = package and PathFinder.find_spec("tree_sitter_cpp._binding", package.submodule_search_locations)
    return Language((module_from_spec(binding) if binding else import_module("tree_sitter_cpp")).language())


def _without(pattern: re.Pattern[bytes], text: bytes) -> bytes:
    return pattern.sub(lambda found: (found["kept"] or b"").ljust(len(found[0])), text)


def _sound_tree(readings: Iterable[bytes]) -> Node | None:
    trees = (Parser(_grammar()).parse(text).root_node for text in readings)
    return next((root for root in trees if not root.has_error), None)


def _any_tree(text: bytes) -> Node:
    return Parser(_grammar()).parse(text + b";").root_node


def _end_of_macro(code: bytes, start: int, group: range) -> int | None:
    """A macro that is a loop's body may bring its own semicolon, or head a statement. Only the layout tells which."""
    if not _LOOP.match(code, start):
        return None
    is_called, bare = _CALLED.search(code, start, group.start), _BARE.match(code, group.stop)
    end = group.stop if is_called else bare and bare.end()
    if not end or not (later := _LATER_LINE.match(code, end)):
        return None
    indent = _INDENT.match(code, code.rfind(b"\n", 0, start) + 1)
    return end if indent and len(later[1].expandtabs()) <= len(indent[0].expandtabs()) else None


def _reach(source: Preprocessed, start: int, limit: int) -> tuple[int, list[range]]:
    """Up to a semicolon or a closing brace that only a new statement can follow; and the outermost brackets."""
    code, at, groups, awaited = source.code, start, [], list[bytes]()
    while edge := _EDGE.search(code, at, limit):
        at = edge.end()
        if edge[0] in (b"(", b"{"):
            at = source.closers.get(edge.start(), len(code) - 1) + 1
            groups.append(range(edge.start(), at))
        if edge[0] in _SEQUELS:
            awaited.append(_SEQUELS[edge[0]])
        elif edge[0] == b"}":
            return at, groups
        elif edge[0] == b"(" and not (end := _end_of_macro(code, start, groups[-1])):
            continue
        elif edge[0] == b"(" or not _IN_EXPRESSION.match(code, at - 1, limit):
            at = end if edge[0] == b"(" and end else at
            if not (awaited and (word := _NEXT_WORD.match(code, at, limit)) and word[1] in awaited):
                return at, groups
            awaited.remove(word[1])
    return max(at, limit), groups


class Passage:
    def __init__(self, source: Preprocessed, start: int, limit: int) -> None:
        stop, self.groups = _reach(source, start, limit)
        parts, self._origins = [_MARGIN], [start]  # Where each part starts in the source.
        for group in self.groups:
            part = source.code[self._origins[-1] : group.start + 1]
            if part.endswith(b"(") and len(group) > 2:
                part += b";;" if _FOR.search(part) else b"_"
            parts.append(part)
            self._origins.append(group.stop - 1)
        last = source.code[self._origins[-1] : stop].rstrip()
        self.extent = range(start, self._origins[-1] + len(last))
        if last.endswith(b"}") and not (self.groups and self.groups[-1].stop == stop):
            last = last[:-1] + b";"  # A macro may bring its own semicolon, and be the last of a block.
        self._starts = list(accumulate(map(len, parts)))
        self.text = b"".join([*parts, last])

    def offset(self, at: int) -> int:
        """In the source."""
        number = max(bisect_right(self._starts, at) - 1, 0)
        return min(self._origins[number] + at - self._starts[number], self.extent.stop - 1)

    def extent_of(self, node: Node) -> range:
        return range(self.offset(node.start_byte), self.offset(node.end_byte - 1) + 1)

    def tree(self) -> Node:
        """Without the macros that stand where attributes do. It may be a list of initializers."""
        text = _without(_ATTRIBUTES, self.text)
        return _sound_tree([text, text + b";", b"_={%b};" % text[len(_MARGIN) :]]) or _any_tree(text)

    def arguments_tree(self) -> Node:
        """Of what is between parentheses."""
        return _sound_tree([b"_( %b);" % _without(_ATTRIBUTES, self.text)[len(_MARGIN) :]]) or self.tree()

    def control_tree(self) -> Node:
        """Of its loops and conditions alone, if the grammar cannot read the rest. A macro may end a `do`."""
        if root := _sound_tree([self.text + b";"]):
            return root
        text = _IF_WITH_MACRO.sub(lambda found: b"if(_)".ljust(len(found[0])), self.text)
        text = _without(_ALL_BUT_CONTROL, text)
        return _sound_tree([text + b";", text + b"while(_);"]) or _any_tree(text)


def passages(source: Preprocessed, inside: range) -> Iterator[Passage]:
    at = inside.start
    while (at := next_visible(source.code, at)) < inside.stop:
        yield (passage := Passage(source, at, inside.stop))
        at = passage.extent.stop
