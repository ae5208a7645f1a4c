"""A file of C or C++, parsed by libclang with the headers and macros of the compiler that builds it."""

import os
import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple

from clang import cindex

from subfloor.analysis.source.c import library, templates
from subfloor.analysis.source.c.library import kind_of
from subfloor.analysis.source.c.reader import Reader
from subfloor.analysis.source.c.templates import FUNCTIONS, body_of, is_template
from subfloor.analysis.source.c.tree import Function, Node, Span, Variable
from subfloor.arch import CPU_ARCHES
from subfloor.host import process
from subfloor.model.errors import Unknown
from subfloor.model.names import unclone
from subfloor.model.program import Build

_KEEP_GOING = 0x200
_ANYWHERE = 0
_NO_INSTANCE = "it is a template, and no instance of it was found"
_SCOPES = (
    "NAMESPACE",
    "LINKAGE_SPEC",
    "UNEXPOSED_DECL",
    "CLASS_DECL",
    "STRUCT_DECL",
    "CLASS_TEMPLATE",
    "CLASS_TEMPLATE_PARTIAL_SPECIALIZATION",
)
_WITH_VALUE = ("-D", "-U", "-include", "-imacros", "-x")
_KEPT = re.compile(
    r"-[DU].+|-std=.*|-ansi|-O[0-3sz]?|-f(no-)?((un)?signed-char|short-enums|ms-extensions|fast-math|exceptions)|-pthread"
)
_SEARCHED = re.compile(r'#include "\.\.\." search starts here:\n(.*?)#include <[^\n]*\n(.*?)End of search', re.DOTALL)
_COLD = re.compile(r"\(\(cold\)\)|gnu::cold\]")
_EXTENSION = re.compile(r"^#define (__(?:AVX|SS+E|FMA|F16C|BMI|POPCNT|LZCNT|ARM_FEATURE|ARM_NEON)\w*) (\d+)$", re.M)


class Dialect(NamedTuple):
    """What libclang must be told, to read a file as its compiler does."""

    arguments: tuple[str, ...]

    @property
    def is_cpp(self) -> bool:
        return "c++" in self.arguments


class Definition(NamedTuple):
    """A function with a body, in the file itself."""

    name: str
    extent: Span
    body: Span
    is_free: bool  # A plain function, whose body a semicolon can replace.
    is_exported: bool  # It has code of its own, whoever calls it.
    cursor: Any


@cache
def _dialect(command: tuple[str, ...], folder: str) -> Dialect:
    said = process.run([*command, "-E", "-dM", "-v", os.devnull], folder=folder, seconds=60)
    if not (searched := _SEARCHED.search(said.errors)):
        raise Unknown(f"{os.path.basename(command[0])} did not say where it looks for headers")
    arguments, words = ["-nostdinc", "-w", "-ferror-limit=0", f"-working-directory={folder}"], iter(command[1:])
    for word in words:
        arguments += [word, next(words, "")] if word in _WITH_VALUE else [word] * bool(_KEPT.fullmatch(word))
    named = {os.path.normpath(word.removeprefix("-I")) for word in command if word.startswith("-I")}
    arguments += [f"-iquote{line.strip()}" for line in searched[1].splitlines()]
    for line in map(str.strip, searched[2].splitlines()):
        arguments.append(f"-I{line}" if os.path.normpath(line) in named else f"-isystem{line}")
    arguments += [f"--target={a.machine}-linux-gnu" for a in CPU_ARCHES if f"#define {a.macro} 1\n" in said.output]
    # Only the macros: libclang may be older than the compiler, and know fewer CPUs.
    arguments += [f"-D{name}={value}" for name, value in _EXTENSION.findall(said.output)]
    return Dialect(tuple(word.replace("++26", "++2c").replace("=c23", "=c2x") for word in arguments))


def dialect_of(build: Build) -> Dialect:
    if not build.command:
        raise Unknown("it was not built from C or C++ here")
    return _dialect(build.command, build.folder)


@cache
def _index() -> Any:
    library.library()
    return cindex.Index.create()


_Instances = dict[library.Place, list[Any]]
"""Of templates, by where their bodies are written."""


class Includer(NamedTuple):
    """The file that is compiled, where another is the one of interest."""

    path: str
    text: str
    unit: Any = None  # As libclang parsed it, if that was with the same text of the other file.


class File:
    """`text` stands for what is at `path`, and has plain newlines. `symbols` are known to have been built from it."""

    def __init__(
        self, path: str, text: str, dialect: Dialect, includer: Includer | None = None, symbols: Sequence[str] = ()
    ) -> None:
        self.path, self.text, self.dialect = os.path.abspath(path), text, dialect
        self._globals: dict[str, Variable] = {}
        self._functions: dict[tuple[str, int, bool], Function | None] = {}
        self._used: dict[Hashable, _Instances] = {}
        self._main, uses = os.path.abspath(includer.path if includer else path), templates.uses_of(symbols)
        texts = {self.path: text, self._main: (includer.text if includer else text) + uses}
        content = [(name, one.encode(errors="surrogateescape")) for name, one in texts.items()]
        arguments = [*dialect.arguments, *["-fno-access-control"] * bool(uses)]
        try:
            self.unit = (includer and includer.unit) or _index().parse(self._main, arguments, content, _KEEP_GOING)
        except (cindex.TranslationUnitLoadError, UnicodeError):
            raise Unknown(f"libclang could not parse {os.path.basename(path)}") from None

    def header(self, path: str, text: str, symbols: Sequence[str]) -> "File":
        """One that this file includes. If its bytes are plain text, nothing is parsed again."""
        try:
            unit = self.unit if self._text_of(path) == text else None
        except OSError:
            unit = None
        return File(path, text, self.dialect, Includer(self.path, self.text, unit), symbols)

    @cached_property
    def _file(self) -> int | None:
        return library.place(self.unit.get_location(self.path, 0)).file

    def _is_own(self, cursor: Any) -> bool:
        return library.place(cursor.location).file == self._file

    def _written(self, scope: Any) -> Iterator[Any]:
        """The declarations outside the system's headers."""
        for cursor in scope.get_children():
            if self._is_own(cursor) or not cursor.location.is_in_system_header:
                yield from self._written(cursor) if kind_of(cursor) in _SCOPES else [cursor]

    @cached_property
    def _declared(self) -> list[Any]:
        return list(self._written(self.unit.cursor))

    @cached_property
    def definitions(self) -> list[Definition]:
        found, reader = [], Reader(self.text, {}, self.define)
        for cursor in filter(self._is_own, self._declared):
            if cursor.spelling == "subfloor_uses":
                continue
            if kind_of(cursor) in FUNCTIONS and cursor.is_definition() and (children := list(cursor.get_children())):
                spans = [
                    Span(reader.offset(c.extent.start), reader.offset(c.extent.end)) for c in (cursor, children[-1])
                ]
                is_free = kind_of(cursor) == "FUNCTION_DECL" and self.text[spans[1].start] == "{"
                found.append(Definition(cursor.spelling, spans[0], spans[1], is_free, _is_exported(cursor), cursor))
        return found

    def declarations(self, name: str) -> list[Any]:
        """Of the free functions with this plain or scoped name, in the headers too."""

        def inside(scope: Any) -> Iterator[Any]:
            for cursor in scope.get_children():
                if kind_of(cursor) in _SCOPES:
                    yield from inside(cursor)
                elif kind_of(cursor) == "FUNCTION_DECL" and cursor.spelling == name.rpartition("::")[2]:
                    yield cursor

        named = list(inside(self.unit.cursor))
        return [cursor for cursor in named if library.scoped_name(cursor) == name] or named * ("::" not in name)

    def cold_among(self, symbols: Sequence[str]) -> str:
        """The name of one of these functions that has the attribute."""
        wanted = set(map(unclone, symbols))
        holders = (d for d in self.definitions if not is_template(d.cursor) and d.cursor.mangled_name in wanted)
        return next((d.name for d in holders if _COLD.search(library.heading(d.cursor))), "")

    def fault_in_declaration(self, cursor: Any) -> str:
        """libclang takes a type that it cannot read for int."""
        parts = [cursor, *cursor.get_arguments()]
        return "libclang does not take it" * any(map(library.library().clang_isInvalidDeclaration, parts))

    def errors_from(self, line: int) -> list[str]:
        """Those in the file itself, from this line on."""
        return [said.spelling for said in self._errors.get(self._file, ()) if said.location.line >= line]

    @cached_property
    def _instances(self) -> _Instances:
        """Of all templates. Finding them takes a walk through every function."""
        roots = (cursor for cursor in self._declared if not is_template(cursor))
        return _by_body(templates.reached(c for c in roots if self._is_own(c) or not _is_inline(c)))

    def _instances_in(self, symbols: Sequence[str], calls: Sequence[int]) -> _Instances:
        """Those that these are, or use."""
        wanted = frozenset(map(unclone, symbols))

        def named(cursors: Iterable[Any]) -> list[Any]:
            return [cursor for cursor in cursors if cursor.is_definition() and cursor.mangled_name in wanted]

        if (key := (wanted, tuple(calls))) not in self._used:
            roots = named(c for c in self._declared if kind_of(c) in FUNCTIONS and not is_template(c))
            if len({cursor.mangled_name for cursor in roots}) < len(wanted):
                roots += named(cursor for cursors in self._instances.values() for cursor in cursors)
            self._used[key] = _by_body((*roots, *templates.reached(roots, calls)))
        return self._used[key]

    def _versions(self, definition: Definition, symbols: Sequence[str], calls: Sequence[int]) -> list[Function | None]:
        template, body = definition.cursor, body_of(definition.cursor)
        if not (is_template(template) and body):
            return [self.define(template)]
        place = library.place(body.extent.start)
        narrowed = (self._instances_in(symbols, lines).get(place) for lines in (calls, ()) if symbols)
        instances = next(filter(None, narrowed), None) or self._instances.get(place, [])
        return [self.define(cursor, template) for cursor in instances] or [self.define(template)]

    def functions_at(self, offset: int, symbols: Sequence[str] = (), calls: Sequence[int] = ()) -> list[Function]:
        """One for each time that a header is included, and each instance of a template: all, or those of `symbols`."""
        found = []
        for inclusion, definition in enumerate(d for d in self.definitions if d.extent.start <= offset < d.extent.end):
            for function in filter(None, self._versions(definition, symbols, calls)):
                function.inclusion = inclusion
                found.append(function)
        return found

    def loops_on(self, line: int, symbols: Sequence[str], calls: Sequence[int] = ()) -> dict[Function, Node]:
        """The outermost that starts there, in each instance of its function that these symbols use. `calls` are the
        lines that it was inlined through, which may tell one instance from the rest."""
        start = sum(len(text) + 1 for text in self.text.split("\n")[: line - 1])
        end = start + len(self.text[start:].partition("\n")[0])
        around = (d.extent.start for d in self.definitions if d.extent.start <= end and start < d.extent.end)
        functions = (function for at in around for function in self.functions_at(at, symbols, calls))
        loops = ((function, loop) for function in functions for loop in function.loops)
        there = [(function, loop) for function, loop in loops if start <= loop.extent.start <= end]
        return {function: loop for function, loop in there if loop.extent == there[0][1].extent}

    def define(self, declaration: Any, template: Any = None) -> Function | None:
        """The function that a cursor declares, if its body is in this file or a header."""
        cursor = declaration.get_definition()
        if cursor is None or cursor.location.file is None:
            return None
        path = self.path if self._is_own(cursor) else cursor.location.file.name
        key = cursor.get_usr(), cursor.location.offset, template is None
        if key not in self._functions:
            try:
                function = Reader(self._text_of(path), self._globals, self.define).function(cursor, template)
            except (RecursionError, OSError):
                function = None
            if function:
                function.key, function.is_exported = cursor.get_usr(), _is_exported(cursor)
                function.fault = _NO_INSTANCE * is_template(cursor) or self._error_in(cursor) or function.fault
            if function and template is not None:
                function.instance = templates.written_name(cursor.mangled_name)
                function.bindings = tuple(templates.bindings(cursor, template))
            self._functions[key] = function
        return self._functions[key]

    def _text_of(self, path: str) -> str:
        if path == self.path:
            return self.text
        folder = next((word.partition("=")[2] for word in self.dialect.arguments if word.startswith("-working")), "")
        with open(os.path.join(folder, path), encoding="utf-8", errors="surrogateescape", newline="") as file:
            return file.read()

    @cached_property
    def _errors(self) -> dict[int | None, list[Any]]:
        """By their file; a fatal one spoils every file. Another compiler's intrinsics give thousands."""
        found: dict[int | None, list[Any]] = {}
        for said in self.unit.diagnostics:
            if (severity := said.severity) >= cindex.Diagnostic.Error:
                found.setdefault(library.file_of(said.location), []).append(said)
            if severity == cindex.Diagnostic.Fatal:
                found.setdefault(_ANYWHERE, []).append(said)
        return found

    def _error_in(self, cursor: Any) -> str:
        start, end = cursor.extent.start, cursor.extent.end
        beside = self._errors.get(library.file_of(start), ())
        inside = [error for error in beside if start.line <= error.location.line <= end.line]
        for error in inside or self._errors.get(_ANYWHERE, []):
            return f"libclang does not take line {error.location.line}: {error.spelling}"
        return "libclang does not take its declaration" * bool(library.library().clang_isInvalidDeclaration(cursor))


def _by_body(functions: Iterable[Any]) -> _Instances:
    found: _Instances = {}
    for _, cursor in sorted({cursor.get_usr(): cursor for cursor in functions}.items()):
        if not is_template(cursor) and (body := body_of(cursor)) is not None:
            found.setdefault(library.place(body.extent.start), []).append(cursor)
    return found


def _is_inline(cursor: Any) -> bool:
    return kind_of(cursor) in FUNCTIONS and bool(library.library().clang_Cursor_isFunctionInlined(cursor))


def _is_exported(cursor: Any) -> bool:
    return cursor.linkage.name == "EXTERNAL" and not _is_inline(cursor) and not is_template(cursor)
