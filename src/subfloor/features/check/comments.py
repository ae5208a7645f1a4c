"""Expectations written in the comments of a source and of the files that it includes, each with its code."""

import ast
import io
import os
import re
import tokenize
import warnings
from collections.abc import Iterator, Sequence
from functools import cached_property, partial

from subfloor import toolchains
from subfloor.analysis.body import Body
from subfloor.analysis.source.cpp import CppOutline
from subfloor.analysis.source.outline import Comment, Declaration, Outline
from subfloor.analysis.source.spans import Span
from subfloor.facts.evidence import shown_path
from subfloor.facts.selection import Selector, without_pieces
from subfloor.features.check.launches import launch_in, without_launch
from subfloor.features.check.notes import NAME, Note, is_mentioned, notes_in
from subfloor.features.check.subjects import ASTRAY, AT_MACRO, Absent, Placed, Subject
from subfloor.host.files import MAX_TEXT_BYTES, map_file, read_text
from subfloor.model.debug import Location
from subfloor.model.errors import SubfloorError
from subfloor.model.grouping import grouped
from subfloor.model.launch import Launch
from subfloor.model.names import Name, bare_name, demangle, split_name, unclone
from subfloor.model.program import Function, Input

_UNUSED = "this build has no code for it: it is unused, inlined away, in another file, or left out by a condition."
_IS_GENERATED = re.compile(r"^[ \t]*\.loc\s+\d", re.MULTILINE)
_PTX_COMMENT = re.compile(r'"(?:[^"\\\n]|\\.)*"|(//[^\n]*|/\*.*?\*/)', re.DOTALL)
_PTX_HEAD = re.compile(r"(?:\.\w+\s+)*?\.(?:entry|func)\s*(?:\([^)]*\)\s*)?([\w$%]+)[^{;]*[{;]")
_PTX_LABEL = re.compile(r"\s*[\w$%]+\s*:(?!:)")


class Comments:
    """Those of one build."""

    def __init__(self, selector: Selector, given: Input) -> None:
        self._selector = selector
        self._sources = selector.sources
        self._given = given
        self.source = os.path.realpath(given.path)

    def placed(self) -> Iterator[tuple[str, Placed]]:
        """The expectations, with the file that each is in."""
        for file, (note, find) in self._notes():
            if (rest := without_launch(note.expectation)) or not note.expectation:
                yield file, (note._replace(expectation=rest), find)

    def launches(self) -> Iterator[tuple[Function, Launch]]:
        for file, (note, find) in self._notes():
            if note.is_disabled or without_launch(note.expectation) == note.expectation:
                continue
            try:
                launch, subject = launch_in(note.expectation), find()
            except Absent:
                continue
            except SubfloorError as error:
                raise SubfloorError(f"{shown_path(file)}:{note.line}: {error}") from None
            yield from ((scope.function, launch) for scope in subject.scopes)

    def _notes(self) -> Iterator[tuple[str, Placed]]:
        build = self._selector.program.build
        if not (build and build.source):
            return
        text = "\n".join(self._sources.lines(self.source) or ())
        language = toolchains.dialect(toolchains.language_of(self._given.path) or "c", text, self._given.cc)
        others = {*map(self._sources.real, build.read)}
        # Not every compiler lists what it read. But the lines in a compiler's own output are of other sources.
        others |= set() if _IS_GENERATED.search(text) else self._users.keys()
        files = [self.source, *sorted(others - {self.source})]
        if language.startswith(("nasm", "assembler")):
            yield from self._in_assembly(language, files)
            return
        read = {"ptx": self._in_ptx, "triton": self._in_python}.get(language, self._in_outline)
        for file in files:
            if (content := read_text(file)) is None:
                yield from _out_of_reach(file, f"its file is larger than the limit, {MAX_TEXT_BYTES >> 20} MiB.")
            elif is_mentioned(content):
                yield from ((file, placed) for placed in read(file, content))

    def _in_assembly(self, language: str, files: Sequence[str]) -> Iterator[tuple[str, Placed]]:
        from subfloor.features.check.assembly_comments import AssemblyComments

        assembly = AssemblyComments(self._selector, self._given, language)
        for file in dict.fromkeys([*assembly.listings, *files]):
            if file in assembly.listings:
                yield from ((file, placed) for placed in assembly.placed(file))
            else:
                yield from _out_of_reach(file, "its file is too large, or is not included by its plain name.")

    @cached_property
    def _bodies(self) -> list[Body]:
        return list(map(self._selector.body, self._selector.program.functions))

    @cached_property
    def _users(self) -> dict[str, dict[int, list[Function]]]:
        """By file and line, the functions that have code from there."""
        found: dict[str, dict[int, list[Function]]] = {}
        for body in self._bodies:
            places = {body.debug.declared, *(frame for frames in body.debug.stacks for frame in frames)}
            for file, line in {(place.file, place.line) for place in places if place}:
                found.setdefault(self._sources.real(file), {}).setdefault(line, []).append(body.function)
        return found

    @cached_property
    def _written(self) -> dict[tuple[str, int], list[Function]]:
        """What each line defines: every instance of a template, every clone."""
        places = ((body.location, body.function) for body in self._bodies if not body.function.is_resolver)
        return grouped(((self._sources.real(at.file), at.line), function) for at, function in places if at)

    @cached_property
    def _named(self) -> dict[str, list[Function]]:
        found: dict[str, list[Function]] = {}
        for function in self._selector.program.functions:
            for name in {_plain_name(symbol).untemplated for symbol in function.symbols if not function.is_resolver}:
                found.setdefault(name.replace("(anonymous namespace)::", ""), []).append(function)
        return found

    @cached_property
    def _order(self) -> dict[Function, int]:
        return {function: number for number, function in enumerate(self._selector.program.functions)}

    def _using(self, file: str, lines: range) -> list[Function]:
        users = self._users.get(file, {})
        return sorted({user for line in lines for user in users.get(line, ())}, key=self._order.__getitem__)

    def _whole(self, functions: Sequence[Function], file: str, lines: range) -> Subject:
        if not functions and self._using(file, lines):
            raise SubfloorError(
                "this function has no code of its own: it was inlined. Put the expectation on its caller or its loop."
            )
        if not functions:
            raise Absent(_UNUSED)
        return Subject([self._selector.scope(function) for function in without_pieces(functions)])

    def _defined(self, file: str, lines: range) -> list[Function]:
        found = (function for line in lines for function in self._written.get((file, line), ()))
        return sorted(found, key=self._order.__getitem__)

    def _without_lines(self, name: str) -> list[Function]:
        """Such as the loop that Numba makes around a function of one element."""
        return [b.function for b in self._bodies if not b.location and bare_name(b.function.symbol) == name]

    def _loop(self, file: str, line: int, users: Sequence[Function], may_miss: bool) -> Subject:
        """`may_miss` says that a loop is written there, and so the comment is rightly placed."""
        is_own = file == self.source
        found = self._selector.scopes(users, str(line) if is_own else f"{file}:{line}", may_miss)
        if not (scopes := [scope for scopes in found for scope in scopes]):
            raise Absent(_UNUSED, users)
        return Subject(scopes, line, None if is_own else Location(file, line))

    def _in_outline(self, file: str, text: str) -> Iterator[Placed]:
        outline = self._sources.outline(file) or CppOutline(text)
        for note in notes_in((comment.line, comment.text) for comment in outline.comments):
            yield note, partial(self._below_comment, file, outline, outline.comments[note.comment])

    def _below_comment(self, file: str, outline: Outline, comment: Comment) -> Subject:
        if comment.is_at_macro:
            raise SubfloorError(AT_MACRO)
        line = comment.line if comment.trails else comment.before[0] if comment.before else 0
        loop, function = outline.loop_on(line), outline.definition_at(line)
        if function:
            lines, head = _lines(function), outline.head(function)
            if head.holds(line) and not (loop and comment.before == loop.span.start):
                defined = self._defined(file, self._definition(file, _lines(head), lines, line))
                return self._whole(defined or self._without_lines(outline.name(function)), file, lines)
        if loop or function:
            users = self._using(file, _lines(function or (loop and loop.span)))
            # One that was merged with an equal function has only its name left.
            users = users or (self._named.get(outline.name(function), []) if function else [])
            return self._loop(file, line, users, bool(loop))
        declaration = next((found for found in outline.declarations if found.span.holds(line)), None)
        if not declaration:
            raise SubfloorError(ASTRAY)
        lines = _lines(declaration.span)
        return self._whole(self._defined(file, lines) or self._declared(outline, declaration), file, lines)

    def _definition(self, file: str, head: range, whole: range, line: int) -> range:
        """A macro that defines a function, and has no semicolon, looks like a part of the next function's head."""
        starts = [start for start in head if (file, start) in self._written]
        first = next((start for start in starts[:-1] if start >= line), None)
        return range(first, first + 1) if first else range(starts[-1] if starts else whole.start, whole.stop)

    def _declared(self, outline: Outline, declaration: Declaration) -> list[Function]:
        bare = declaration.name.rpartition("::")[2]
        found = self._named.get(declaration.name) or [f for f in self._named.get(bare, ()) if bare in f.symbols]
        names = [_plain_name(function.symbol) for function in found]
        has_twin = sum(other.name == declaration.name for other in outline.declarations) > 1
        overloads = {name.parameters for name in names if name.qualified == name.untemplated}
        if len(overloads) > 1 or (has_twin and any(overloads)):
            raise SubfloorError(f"{declaration.name} is overloaded. Put the expectation above the definition.")
        return found

    def _in_python(self, file: str, text: str) -> Iterator[Placed]:
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(text)
            tokens = list(tokenize.generate_tokens(io.StringIO(text).readline))
        except (SyntaxError, tokenize.TokenError):  # It is for a later Python than this.
            yield from (placed for _, placed in _out_of_reach(file, "this Python cannot parse its file."))
            return
        comments = [(token.start[0], token.string) for token in tokens if token.type == tokenize.COMMENT]
        statements = sorted((node for node in ast.walk(tree) if isinstance(node, ast.stmt)), key=_head)
        for note in notes_in(comments):
            line = comments[note.comment][0]
            node = next((node for node in statements if _head(node)[1] >= line), None)
            yield note, partial(self._python_statement, file, node)

    def _python_statement(self, file: str, node: ast.stmt | None) -> Subject:
        if not isinstance(node, ast.FunctionDef | ast.For | ast.While):
            raise SubfloorError(ASTRAY)
        lines = range(node.lineno, (node.end_lineno or node.lineno) + 1)
        if isinstance(node, ast.FunctionDef):
            return self._whole(self._named.get(node.name, ()), file, lines)
        if not (users := self._using(file, lines)):
            raise Absent(_UNUSED)
        return self._loop(file, node.lineno, users, may_miss=False)

    def _in_ptx(self, file: str, text: str) -> Iterator[Placed]:
        comments = [found for found in _PTX_COMMENT.finditer(text) if found[1]]
        code = _PTX_COMMENT.sub(lambda found: re.sub(".", " ", found[0]), text)
        line, at, numbered = 1, 0, []
        for comment in comments:
            line, at = line + text.count("\n", at, comment.start()), comment.start()
            numbered.append((line, comment[0]))
        heads = list(_PTX_HEAD.finditer(code))
        for note in notes_in(numbered):
            yield note, partial(self._ptx_statement, file, code, heads, comments[note.comment].start())

    def _ptx_statement(self, file: str, code: str, heads: Sequence[re.Match[str]], at: int) -> Subject:
        """A comment is on, above or just under a function's head or a label."""
        line_start, previous = code.rfind("\n", 0, at) + 1, len(code[:at].rstrip())
        following = previous - 1 if previous > line_start else len(code) - len(code[at:].lstrip())
        for place in (following, previous - 1):
            if head := next((head for head in heads if head.start() <= place < head.end()), None):
                return self._whole(
                    [f for f in self._selector.program.functions if head[1] in f.symbols], file, range(0)
                )
            if _PTX_LABEL.match(code, code.rfind("\n", 0, place) + 1):
                line = code.count("\n", 0, place) + 1
                return self._loop(file, line, self._selector.program.functions, may_miss=False)
        raise SubfloorError(ASTRAY)


def _lines(span: Span | None) -> range:
    return range(span.start[0], span.end[0] + 1) if span else range(0)


def _plain_name(symbol: str) -> Name:
    return split_name(demangle(unclone(symbol)))


def _head(node: ast.stmt) -> tuple[int, int]:
    """The first and last line of a Python statement, without the statements in it."""
    parts = (
        part for child in ast.iter_child_nodes(node) if not isinstance(child, ast.stmt) for part in ast.walk(child)
    )
    return node.lineno, max([node.lineno, *(getattr(part, "end_lineno", 0) for part in parts)])


def _out_of_reach(file: str, why: str) -> Iterator[tuple[str, Placed]]:
    """An error for each expectation in a file whose code cannot be followed."""

    def refuse() -> Subject:
        raise SubfloorError(f"this expectation cannot be judged: {why} Move it, or use -f with -e.")

    data = map_file(file) if os.path.isfile(file) and os.path.getsize(file) else memoryview(b"")
    line, at = 1, 0
    for found in re.finditer(rf"(?i){NAME}.{{0,200}}".encode(), data):
        line, at = line + bytes(data[at : found.start()]).count(b"\n"), found.start()
        for note in notes_in([(line, found[0].decode(errors="replace"))]):
            yield file, (Note(note.expectation, line, 0), refuse)
