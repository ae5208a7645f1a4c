"""From `-f` and `--line` to scopes. A selector that matches nothing is an error."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property

from subfloor.analysis.body import Body
from subfloor.analysis.source.sources import Sources
from subfloor.facts.evidence import shown_path
from subfloor.facts.identical_code import IdenticalCode
from subfloor.facts.scope import Scope
from subfloor.facts.source_loops import SourceLoops
from subfloor.loading import is_package
from subfloor.model.errors import SubfloorError, Unknown, nearest
from subfloor.model.names import Pattern, is_split_off, short_name, unclone
from subfloor.model.program import Function, Program, Unit
from subfloor.model.wording import listed, one_line

_SMALL = 200
_HEADERS = ("", ".h", ".hh", ".hpp", ".hxx", ".cuh", ".inc", ".inl", ".ipp", ".tcc")


class _NoLines(Unknown):
    """Nothing shows whether a function has code from a line."""


class Selector:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.sources = Sources(program.build)
        self._identical = IdenticalCode(program)
        self._resolvers: set[Function] = set()
        self._latest: Body | None = None  # Questions about one function tend to come together.
        self._kept: dict[Function, Body] = {}
        self._latest_loops: SourceLoops | None = None

    def functions(self, names: Sequence[str]) -> list[Function]:
        """With the pieces that were split off them, for those who read each on its own."""
        return _with_pieces(self._matching(names)) if names else self._matching(names)

    def wholes(self, names: Sequence[str]) -> list[Function]:
        """For those who ask facts, which cover a function's pieces."""
        return without_pieces(self._matching(names))

    def _matching(self, names: Sequence[str]) -> list[Function]:
        everything = self.program.functions
        if not everything and not self.program.unread:
            hint = (
                " Static, inline and template functions are compiled only where they are used."
                " For a header, name a file that uses it."
                if self.program.build
                else ""
            )
            raise SubfloorError(f"{self.program.path} has no functions, so there is nothing to read.{hint}")
        if not names:
            return everything
        return list(dict.fromkeys(function for name in names for function in self._named(name, everything)))

    def _with_copies(self, functions: Sequence[Function]) -> list[Function]:
        """All that may hold a loop of these: their clones too."""
        clones = (clone for f in functions for clone in self._clones.get((f.unit, f.symbol), ()))
        return _with_pieces([*functions, *clones])

    @cached_property
    def _clones(self) -> dict[tuple[Unit, str], list[Function]]:
        found: dict[tuple[Unit, str], list[Function]] = {}
        for function in self.program.functions:
            if "." in function.symbol and not function.is_resolver:
                found.setdefault((function.unit, unclone(function.symbol)), []).append(function)
        return found

    def _named(self, name: str, everything: list[Function]) -> list[Function]:
        pattern = Pattern(name)
        found = (
            _best(pattern, everything)
            or [f for f in _best(Pattern(name, is_fortran=True), everything) if f.unit.is_fortran(f)]
            or _best(pattern, [label for unit in self.program.units for label in unit.labels])
        )
        if not found and everything:
            raise SubfloorError(self._nothing_matches(pattern, everything))
        # A host function with a kernel's name only launches it.
        kernels = {function.symbol for function in found if function.target.is_gpu}
        found = [
            f
            for f in found
            if f.target.is_gpu or not (f.symbol in kernels or (kernels and "__device_stub__" in f.symbol))
        ]
        if not pattern.is_glob:
            self._resolvers.update(function for function in found if function.is_resolver)
        return found

    def _nothing_matches(self, pattern: Pattern, everything: list[Function]) -> str:
        message = f"No function in {self.program.path} matches '{pattern.text}'."
        if len(everything) <= _SMALL:
            hosts = [
                f.short_name
                for f in everything
                if pattern.matches(f.unit.debug(f).inlined or ()) or pattern.matches(f.unit.routines(f).values())
            ]
            if hosts:
                return f"{message} It has no code of its own: it is a part of {listed(hosts)}. Select that instead."
        names = [short_name(symbol) for function in everything if function.named for symbol in function.symbols]
        overloads = (
            [f.name for f in _best(Pattern(pattern.text.partition("(")[0].split(" ")[-1]), everything)]
            if "(" in pattern.text
            else []
        )
        close = overloads[:5] or nearest(pattern.text, names, 5)
        said = one_line(", ".join(close))
        message += f" Nearest: {said}." if close else f" It has {listed(names)}." if names else ""
        if any(not function.named for function in everything[len(everything) // 2 :][:20]):
            message += " The file is stripped; a function without a name goes by its address, as in sub_1a40."
        return " ".join([message, *(f"Not read: {part.where}: {part.reason}." for part in self.program.unread[:3])])

    def is_open(self, names: Sequence[str], found: Sequence[Function]) -> bool:
        """Whether code that was not read might have been selected too."""
        # Code for another target may hold the same function under the same name.
        targets = {function.target for function in found}
        elsewhere = any(part.target and part.target not in targets for part in self.program.unread)
        # So may another file of a wheel or folder.
        elsewhere |= bool(self.program.unread) and is_package(self.program.path)
        return not found or not names or elsewhere or any(Pattern(name).is_glob for name in names)

    @staticmethod
    def foresee(functions: Sequence[Function]) -> None:
        by_unit: dict[Unit, list[Function]] = {}
        for function in functions:
            by_unit.setdefault(function.unit, []).append(function)
        for unit, members in by_unit.items():
            unit.foresee(members)

    def scopes(self, functions: Sequence[Function], line: str | None, may_miss: bool = False) -> Iterator[list[Scope]]:
        """Lazily, so that one function's analyses are gone before the next is read."""
        self.foresee(functions)
        if not line:
            yield from ([self.scope(function)] for function in functions)
            return
        file, number = _parse_line(line)
        found = has_lines = False
        blind: list[Scope] = []
        for group in self._by_preference(self._with_copies(functions), file):
            for function in () if found else group:
                try:
                    scopes = self._at_line(function, file, number)
                except _NoLines as reason:
                    blind.append(self._refused(function, reason))
                    continue
                found, has_lines = found or bool(scopes), True
                yield scopes
        # A line of a source file is compiled with the rest of that file, but any code may have included a header.
        matters = not found or (file and _is_header(file))
        unsettled = [scope for scope in blind if matters and not (has_lines and _is_start_up(scope.function))]
        yield from ([scope] for scope in unsettled)
        if functions and not (found or unsettled or may_miss):
            raise SubfloorError(self._no_loop(functions, file, number))

    def in_one(self, function: Function, line: str) -> list[Scope]:
        """The copies of a loop in this code alone, without its pieces and clones."""
        try:
            return self._at_line(function, *_parse_line(line))
        except _NoLines as reason:
            return [self._refused(function, reason)]

    def _refused(self, function: Function, reason: Unknown) -> Scope:
        return Scope(self.scope(function).body, self.program.build, refusal=f"Not known, because {reason}.")

    def _by_preference(self, functions: Sequence[Function], file: str) -> list[Sequence[Function]]:
        """In a built file, a bare number is the line of a header only if no source file has a loop there."""
        if file or self.program.build:
            return [functions, []]
        places = {function: Body(function, self.sources).location for function in functions}
        in_headers = {function for function, place in places.items() if place and _is_header(place.file)}
        return [[f for f in functions if f not in in_headers], [f for f in functions if f in in_headers]]

    def _no_loop(self, functions: Sequence[Function], name: str, number: int) -> str:
        where, lines = listed((function.short_name for function in functions), 3), set[int]()
        called: list[str] = []
        is_all = len(_with_pieces(functions)) >= len(self.program.functions)
        in_sources, in_headers = self._by_preference(self._with_copies(functions), name)
        for function in (in_sources or in_headers)[:_SMALL]:
            loops = self._loops_of(self.scope(function).body)
            for file in self._files(loops, name):
                outline = self.sources.outline(file)
                written = outline and outline.loop_on(number)
                if outline and written and (is_all or outline.function_at(written.span.start) in loops.routines(file)):
                    why = "its function is not used" if is_all else "its code is in another function"
                    return (
                        f"No loop has its keyword on line {number} in {where} as it was built: "
                        f"that line is left out by a condition, or {why}."
                    )
                with suppress(Unknown):
                    called += loops.called_from(file, number)
                with suppress(Unknown):
                    lines.update(g.origin.line for g in loops.body.groups if g.origin and g.origin.file == file)
        near = sorted(sorted(lines, key=lambda line: abs(line - number))[:12])
        others = f" Loops are on {'line' if len(near) == 1 else 'lines'} {listed(map(str, near), 12)}." if near else ""
        if called:
            others += f" That line calls {listed(dict.fromkeys(called), 3)}: select a callee's loop with -f."
        elif not name:
            others += " For a loop in a header, give FILE:NUMBER."
        return f"No loop has its keyword on line {number} in {where}.{others}"

    def keep(self, functions: Iterable[Function]) -> None:
        """These few will be come back to, so their analyses stay."""
        self._kept = {function: self.body(function) for function in functions}

    def body(self, function: Function) -> Body:
        return self._kept.get(function) or Body(function, self.sources)

    @contextmanager
    def passing(self, function: Function) -> Iterator[Scope]:
        """A fresh scope, whose analyses are freed at the end. Only plain answers may be kept."""
        self._latest, self._latest_loops = Body(function, self.sources), None
        scope = self.scope(function)
        yield scope
        self._latest = self._latest_loops = None
        scope.body.discard()

    def is_refused(self, function: Function) -> bool:
        return function in self._resolvers

    def scope(self, function: Function) -> Scope:
        if not self._latest or self._latest.function is not function:
            self._latest = self.body(function)
        body = self._latest
        if function not in self._resolvers:
            return Scope(body, self.program.build)
        try:
            choices = [f.short_name for f in function.unit.functions if f.entry in body.control.constants]
        except Unknown:
            choices = []
        refusal = (
            f"{function.short_name} is chosen when the library loads, "
            "and the code under that name only does the choosing."
            + (f" Select one of {listed(choices)}." if choices else " Select the version that you mean.")
        )
        return Scope(body, self.program.build, refusal=refusal)

    def loop_scopes(self, body: Body) -> list[Scope]:
        """One for each copy of each source loop of a function, those that left no machine loop included."""
        return self._loops_of(body).all()

    def machine_loops(self, body: Body) -> list[Scope]:
        """The same, but only those that are still loops."""
        return [self._loops_of(body).scope([group]) for group in body.groups]

    def _loops_of(self, body: Body) -> SourceLoops:
        if not self._latest_loops or self._latest_loops.body is not body:
            self._latest_loops = SourceLoops(body, self.program.build)
        return self._latest_loops

    def _files(self, loops: SourceLoops, name: str) -> list[str]:
        if not name:
            return [loops.home] if loops.home else []
        path = os.path.realpath(name)
        files = sorted(file for file in loops.positions if file == path or file.endswith(os.sep + name))
        # A linker may have merged it with a function of that file.
        return files or [path] * (len(loops.body.function.symbols) > 1 and os.path.isfile(path))

    def _at_line(self, function: Function, name: str, number: int) -> list[Scope]:
        scope = self.scope(function)
        try:
            return [scope] if scope.refusal else self._copies(self._loops_of(scope.body), name, number)
        except _NoLines:
            raise
        except Unknown as reason:
            return [self._refused(function, reason)]

    def _copies(self, loops: SourceLoops, name: str, number: int) -> list[Scope]:
        if not loops.body.debug.starts:
            if self.program.build and self.program.build.source:  # A helper of the compiler's own.
                return []
            raise _NoLines("there is no line information to find a source loop by; build with -g or -lineinfo")
        scopes = []
        for file in self._files(loops, name):
            outline = self.sources.outline(file)
            if outline and number in outline.unread and file in loops.positions:
                raise Unknown(f"the loop on line {number} of {shown_path(file)} could not be parsed")
            if outline and (written := outline.outermost_on(number)):
                for loop in written:
                    scopes += self._identical.copies(loops, file, outline, loop) or loops.copies(file, outline, loop)
            elif file in loops.positions:
                made = loops.made_for(file, number)
                if not made and self.sources.lines(file) is None:
                    doubt = Unknown if any(line == number for line, _ in loops.positions[file]) else _NoLines
                    raise doubt(
                        f"no machine loop is tied to that line, and {file} is not here to show whether it has one"
                    )
                scopes += made
        return scopes


def without_pieces(functions: Sequence[Function]) -> list[Function]:
    """A piece is judged with the function whose name it has, if that is among them."""
    bases = {unclone(function.symbol) for function in functions if is_split_off(function.symbol)}
    owners = [f for f in functions if unclone(f.symbol) in bases and not is_split_off(f.symbol)] if bases else []
    pieces = {piece for owner in owners for piece in owner.unit.pieces(owner)}
    return [function for function in functions if function not in pieces]


def _with_pieces(functions: Sequence[Function]) -> list[Function]:
    return list(dict.fromkeys(part for f in functions for part in (f, *f.unit.pieces(f))))


def _is_header(file: str) -> bool:
    return os.path.splitext(file)[1] in _HEADERS


def _is_start_up(function: Function) -> bool:
    """The C library's and the compiler's own routines, which every linked file has."""
    return function.symbol in ("_start", "_dl_relocate_static_pie") or (not function.bounded and function.size < 128)


def _best(pattern: Pattern, functions: Iterable[Function]) -> list[Function]:
    """Those that match most directly. A glob takes clones too, and so does a name that only picks among clones."""
    ranked: dict[int, list[Function]] = {}
    for function in functions:
        ranks = [rank for rank in map(pattern.rank, function.symbols) if rank is not None]
        if ranks:
            ranked.setdefault(min(ranks), []).append(function)
    if 1 in ranked and pattern.is_glob:
        return ranked.get(0, []) + ranked[1]
    if 1 in ranked and all(function.is_resolver for function in ranked.get(0, ())):
        return [function for function in ranked[1] if not function.symbol.endswith(".resolver")] or ranked[1]
    return ranked[min(ranked)] if ranked else []


def _parse_line(line: str) -> tuple[str, int]:
    file, _, number = line.strip().rpartition(":")
    if not number.isdecimal() or len(number) > 9 or not int(number):
        raise SubfloorError(f"'{line}' is not a line. Give its number, from 1, or FILE:NUMBER.")
    return file, int(number)
