"""Expectations held against the code that they are about."""

import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from subfloor.facts.evidence import cite, compiled, shown_path
from subfloor.facts.expression import Expectation, Outcome
from subfloor.facts.registry import Observed
from subfloor.facts.scope import Scope
from subfloor.facts.selection import Selector
from subfloor.facts.sweep import is_large, sweep
from subfloor.features.check.results import CheckReport, Evidence, Result, at
from subfloor.host.progress import counted
from subfloor.model.debug import Location
from subfloor.model.errors import SubfloorError
from subfloor.model.program import Function, Input, Unread

if TYPE_CHECKING:
    from subfloor.features.check.notes import Note

_Written = tuple[str, "Note"]
_ABSENT_REMEDY = "Add a [[check]] for a file or flags that build it, or delete the expectation."


class Demand(NamedTuple):
    """Expectations, and the code that they are about."""

    expectations: Sequence[Expectation]
    functions: Sequence[Function]
    line: str | None
    is_open: bool  # Code that was not read might have been selected too.
    where: str = ""
    is_narrowed: bool = False  # The user's -f may have left out every function that has this loop.


def demand(selector: Selector, expectations: Sequence[Expectation], names: Sequence[str], line: str | None) -> Demand:
    functions = selector.wholes(names)
    return Demand(expectations, functions, line, selector.is_open(names, functions))


def is_line(asked: str | None, line: str | None) -> bool:
    """A header may be named by the end of its path."""
    return asked in (None, line) or f"{line}".endswith(f"{os.sep}{asked}") or line == os.path.realpath(asked or "")


class Judge:
    def __init__(self, cite_limit: int | None = None) -> None:
        self.report = CheckReport([], [])
        self.absent: dict[_Written, str] = {}  # Comments that no build so far has had code for.
        self._wrong: dict[_Written, str] = {}
        self._present: set[_Written] = set()
        self._cite_limit = cite_limit
        self._tally: Counter[str] = Counter()

    def faults(self) -> list[str]:
        """One for each expectation in a comment that was not judged."""
        return [fault for _, fault in sorted({**self.absent, **self._wrong}.items())]

    def add_comments(self, selector: Selector, given: Input, names: Sequence[str] = (), line: str | None = None) -> int:
        """Judge those that `-f` and `--line` leave, and say how many were written. Mistakes go to `faults`."""
        from subfloor.features.check.comments import Comments
        from subfloor.features.check.subjects import Absent

        comments, kept = Comments(selector, given), set(selector.functions(names)) if names else None
        placed = list(comments.placed())
        if placed:
            self._add_build(selector)
            selector.foresee(selector.program.functions)
        for file, (note, find) in counted(f"Checking {given.path}", placed):
            is_own, written = file == comments.source, (file, note)
            where = f"{given.path if is_own else shown_path(file)}:{note.line}"
            try:
                if note.is_disabled:
                    raise SubfloorError("this expectation is commented out. Restore it, or delete it.")
                expectation, subject = Expectation(note.expectation), find()
            except Absent as error:
                if written not in self._present and not line and (kept is None or kept.intersection(error.around)):
                    self.absent[written] = f"{where}: {error} {_ABSENT_REMEDY}"
                continue
            except SubfloorError as error:
                self._wrong[written] = f"{where}: {error}"
                continue
            self._found(written)
            loop = subject.loop_line and (str(subject.loop_line) if is_own else f"{file}:{subject.loop_line}")
            scopes = [scope for scope in subject.scopes if kept is None or scope.function in kept]
            try:
                for scope in scopes if is_line(line, loop or None) else ():
                    self.report.results.append(self.judge(selector.program.path, scope, expectation, subject.shown))
            except SubfloorError as error:
                self._wrong[written] = f"{where}: {error}"
        return len(placed)

    def excuse(self, selector: Selector, given: Input) -> None:
        """Leave to another build the comments that it has code for."""
        from subfloor.features.check.comments import Comments

        for file, (note, find) in Comments(selector, given).placed():
            if (file, note) in self.absent:
                with suppress(SubfloorError):
                    find()
                    self._found((file, note))

    def _found(self, written: _Written) -> None:
        self._present.add(written)
        self.absent.pop(written, None)

    def _add_build(self, selector: Selector) -> None:
        build = compiled(selector.program.build)
        if build and build not in self.report.builds:
            self.report.builds.append(build)

    def add(self, selector: Selector, wanted: Demand) -> None:
        program = selector.program
        self._add_build(selector)
        with at(wanted.where):
            if not wanted.line and is_large(wanted.functions):
                self._add_many(selector, wanted)
            else:
                for scopes in selector.scopes(wanted.functions, wanted.line, wanted.is_narrowed):
                    for scope in scopes:
                        self.report.results.extend(self.judge(program.path, scope, e) for e in wanted.expectations)
        for part in program.unread if wanted.is_open else ():
            self.report.results.extend(_not_read(program.path, part, e) for e in wanted.expectations)

    def _add_many(self, selector: Selector, wanted: Demand) -> None:
        """The verdicts come first, since they say which functions must be decoded to be cited."""
        from subfloor.facts.sweep.questions import Answers

        expectations, functions = wanted.expectations, wanted.functions
        answers = Answers(selector, functions, [question for e in expectations for question in e.questions])
        cited, found = dict[Function, list[bool]](), dict[Function, list[Result]]()

        def results(scope: Scope, outcomes: Sequence[Outcome], citing: Sequence[bool]) -> list[Result]:
            asked = zip(expectations, outcomes, citing, strict=True)
            return [_result(selector.program.path, scope, *each) for each in asked]

        def with_evidence(function: Function) -> list[Result]:
            scope = answers.scope(function, is_cited=True)
            return results(scope, [e.evaluate(scope) for e in expectations], cited[function])

        for function in functions:
            scope = answers.scope(function)
            outcomes = [e.evaluate(scope) for e in expectations]
            if any(citing := [self._is_cited(outcome) for outcome in outcomes]):
                cited[function] = citing
            else:
                found[function] = results(scope, outcomes, citing)
        found.update(zip(cited, sweep(with_evidence, list(cited), is_light=True), strict=True))
        self.report.results.extend(result for function in functions for result in found[function])

    def _is_cited(self, outcome: Outcome) -> bool:
        self._tally[outcome.verdict] += 1
        return self._cite_limit is None or self._tally[outcome.verdict] <= self._cite_limit

    def judge(self, path: str, scope: Scope, expectation: Expectation, written: Location | None = None) -> Result:
        outcome = expectation.evaluate(scope)
        return _result(path, scope, expectation, outcome, self._is_cited(outcome), written)


def _advice(scope: Scope, fact: str, seen: Observed) -> str:
    if fact != "vectorized":
        return seen.advice
    from subfloor.facts.source_causes import explained

    return explained(scope, seen).advice


def _result(
    path: str, scope: Scope, expectation: Expectation, outcome: Outcome, is_cited: bool, written: Location | None = None
) -> Result:
    function = scope.function
    header = written.file if written else ""
    evidence = tuple(
        Evidence(
            name,
            seen.value,
            seen.summary,
            _advice(scope, name, seen) if is_cited and outcome.verdict != "holds" else seen.advice,
            cite(scope.body, seen.instructions, header) if is_cited else (),
        )
        for name, seen in {str(question): seen for question, seen in outcome.deciding}.items()
    )
    place = written or scope.line or (scope.body.location if is_cited else None)
    file, line = (shown_path(scope.body.sources.real(place.file)), place.line) if place else (None, None)
    return Result(
        function.name,
        function.symbol,
        function.target.name,
        path,
        file,
        line,
        expectation.text,
        outcome.verdict,
        evidence,
        "estimated" if scope.build and scope.build.is_estimate else "observed",
    )


def _not_read(path: str, part: Unread, expectation: Expectation) -> Result:
    evidence = Evidence("", None, f"{part.where} was not read: {part.reason.rstrip('.')}.", "", ())
    return Result(
        part.where,
        "",
        part.target.name if part.target else "",
        path,
        None,
        None,
        expectation.text,
        "unknown",
        (evidence,),
    )
