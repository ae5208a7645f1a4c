"""From the user's selectors to the loops or functions that are to be mended, and the one file that is patched."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from subfloor.arch import is_native
from subfloor.facts.expression import Expectation
from subfloor.facts.scope import Scope
from subfloor.facts.selection import Selector
from subfloor.features.fix.workshop import Goal, Judgement, judgement
from subfloor.model.debug import Location
from subfloor.model.errors import SubfloorError, Unknown
from subfloor.model.program import Function


class Subject(NamedTuple):
    """What one verdict is about. To mend any of its goals mends it."""

    function: str
    line: int | None
    judgement: Judgement
    goals: list[Goal]
    file: str  # That holds its goals.


class Finder:
    def __init__(
        self, selector: Selector, names: Sequence[str], expectation: Expectation, files: Sequence[str]
    ) -> None:
        """`files` may be patched: the input, and then its headers."""
        self._selector, self._expectation, self._files = selector, expectation, files
        self._functions = selector.wholes(names)

    def _written(self, scope: Scope) -> Location | None:
        """Where the loop's keyword is, if that can be patched. Else where the input leads to it."""
        origin = scope.body.origins.of.get(scope.main) if scope.main else None
        is_header = origin and origin.loop and origin.file in self._files[1:]
        return Location(origin.file, origin.line) if origin and is_header else scope.line

    def _inner_loops(self, functions: Sequence[Function]) -> dict[str, dict[int, list[Scope]]]:
        """By file and line: the input first, and the heaviest machine loops first."""
        found: dict[str, dict[int, list[Scope]]] = {self._files[0]: {}}
        for function in (part for whole in functions for part in (whole, *whole.unit.pieces(whole))):
            body = self._selector.scope(function).body
            with suppress(Unknown):
                inner = {
                    scope: body.weight(scope.main)
                    for scope in self._selector.loop_scopes(body)
                    if scope.main and not scope.main.children
                }
                for scope in sorted(inner, key=inner.__getitem__, reverse=True):
                    if (place := self._written(scope)) and place.file in self._files:
                        found.setdefault(place.file, {}).setdefault(place.line, []).append(scope)
        return {file: loops for file, loops in found.items() if loops}

    def _goal(self, scopes: Sequence[Scope], line: int | None, is_whole: bool = False) -> Goal:
        function, symbols = scopes[0].function, tuple(dict.fromkeys(scope.function.symbol for scope in scopes))
        goal = Goal(self._expectation, function.short_name, symbols, line, is_whole, is_native(function.target.arch))
        with suppress(Unknown):
            goal = goal._replace(is_innermost=is_whole or all(s.main and not s.main.children for s in scopes))
        return goal

    def _subject(self, scopes: Sequence[Scope], file: str, line: int) -> Subject:
        goal = self._goal(scopes, line)
        return Subject(goal.function, line, judgement(scopes, self._expectation), [goal], file)

    def of_line(self, line: str) -> Subject:
        scopes = [scope for copies in self._selector.scopes(self._functions, line) for scope in copies]
        name, _, number = line.strip().rpartition(":")
        named = [file for file in self._files if file == os.path.realpath(name) or file.endswith(os.sep + name)]
        places = {self._written(scope) for scope in scopes}
        if not name and len(places) == 1 and (place := places.pop()) and place.file in self._files[1:]:
            outline = self._selector.sources.outline(self._files[0])
            if not (outline and outline.loop_on(int(number))):  # The line only calls it.
                return self._subject(scopes, place.file, place.line)
        subject = self._subject(scopes, named[0] if name and named else self._files[0], int(number))
        if name and len(named) != 1 and subject.judgement.verdict != "holds":
            if named:
                raise SubfloorError(f"{name} may be {named[0]} or {named[1]}. Give more of its path.")
            raise SubfloorError(f"That loop is in {name}, which fix does not patch. Name a loop of your own code.")
        return subject

    def of_loops(self) -> list[Subject]:
        """Those of the input. Where none of them needs mending, those of its headers that do."""
        loops = self._inner_loops(self._functions)
        found = [self._subject(s, file, line) for file in loops for line, s in sorted(loops[file].items())]
        own = [subject for subject in found if subject.file == self._files[0]]
        if any(subject.judgement.verdict != "holds" for subject in own):
            return own
        failing = [subject for subject in found if subject.judgement.verdict != "holds"]
        return own + failing or found or list(self.of_functions())

    def of_functions(self) -> Iterator[Subject]:
        for function in self._functions:
            scopes = [self._selector.scope(function)]
            verdict = judgement(scopes, self._expectation)
            loops = {} if verdict.verdict == "holds" or function.target.is_gpu else self._inner_loops([function])
            file = next(iter(loops), self._files[0])
            goals = [self._goal(scopes, line, True) for line in loops.get(file, [None])]
            yield Subject(function.short_name, None, verdict, goals, file)
