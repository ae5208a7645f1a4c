"""Verdicts on expectations."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Literal, NamedTuple

from subfloor.facts.expression import Expectation, Verdict
from subfloor.facts.scope import Scope
from subfloor.facts.selection import Selector
from subfloor.loading import load
from subfloor.model.debug import Location
from subfloor.model.errors import SubfloorError
from subfloor.model.program import Function, Input, Unread
from subfloor.operations.evidence import Cited, Compiled, Progress, cite, compiled, shown_path

if TYPE_CHECKING:
    from subfloor.operations.configuration import Entry


class CheckRequest(NamedTuple):
    input: Input | None = None  # None runs every check in the configuration.
    expectations: tuple[str, ...] = ()  # None given: those in the source's comments and the configuration.
    functions: tuple[str, ...] = ()
    line: str | None = None
    configuration: str | None = None
    cite_limit: int | None = None  # Instructions are cited for this many results of each verdict; None for all.


class Evidence(NamedTuple):
    fact: str
    value: bool | int | float | None
    summary: str
    advice: str
    instructions: tuple[Cited, ...]


class Result(NamedTuple):
    function: str
    symbol: str
    target: str
    input: str
    file: str | None
    line: int | None
    expectation: str
    verdict: Verdict
    evidence: tuple[Evidence, ...]
    basis: Literal["observed", "estimated"] = "observed"


class CheckReport(NamedTuple):
    results: list[Result]
    builds: list[Compiled]

    @property
    def status(self) -> int:
        return status_of(self.results)


def status_of(results: Sequence[Result]) -> int:
    verdicts = {result.verdict for result in results}
    return 1 if "fails" in verdicts else 0 if verdicts == {"holds"} else 3


class Demand(NamedTuple):
    """Expectations, and the code that they are about."""

    expectations: Sequence[Expectation]
    functions: Sequence[Function]
    line: str | None
    is_open: bool  # Code that was not read might have been selected too.
    where: str = ""
    is_narrowed: bool = False  # The user's -f may have left out every function that has this loop.
    written: Location | None = None  # A header's loop, which is reported there and not where it was inlined.


@contextmanager
def at(where: str) -> Iterator[None]:
    """Say which comment or table an error is about."""
    try:
        yield
    except SubfloorError as error:
        raise SubfloorError(f"{where}: {error}" if where else str(error)) from None


def demand(selector: Selector, expectations: Sequence[Expectation], names: Sequence[str], line: str | None) -> Demand:
    functions = selector.functions(names)
    return Demand(expectations, functions, line, selector.is_open(names, functions))


def from_comments(selector: Selector) -> Iterator[Demand]:
    from subfloor.operations import comments

    build = selector.program.build
    for note in comments.read(build.source, selector.sources) if build and build.source else ():
        with at(note.where):
            expectations, line = [Expectation(note.expectation)], str(note.loop_line) if note.loop_line else None
            functions = (
                selector.written_in(note.span) if note.span else selector.functions([note.name] if note.name else [])
            )
            yield Demand(expectations, functions, line, False, note.where)


def from_headers(selector: Selector) -> Iterator[Demand]:
    """A header serves many files, so a comment on code that this one does not use is passed over."""
    from subfloor.operations import comments

    for header in comments.headers(selector.program, selector.sources):
        for note in comments.read(shown_path(header.path), selector.sources):
            if not (users := header.users(note)):
                continue
            with at(note.where):
                if note.span:
                    users = selector.written_in(note.span, header.path)
                elif note.name:
                    users = selector.functions([note.name])
                loop = Location(header.path, note.loop_line) if note.loop_line else None
                line = f"{loop.file}:{loop.line}" if loop else None
                yield Demand([Expectation(note.expectation)], users, line, False, note.where, written=loop)


def _is_line(asked: str | None, line: str | None) -> bool:
    """A header may be named by the end of its path."""
    return asked in (None, line) or f"{line}".endswith(f"{os.sep}{asked}") or line == os.path.realpath(asked or "")


def _configured(request: CheckRequest, entries: list["Entry"]) -> Iterator[tuple[Selector, Demand]]:
    given = request.input
    if given:
        entries = [entry for entry in entries if os.path.realpath(entry.input.path) == os.path.realpath(given.path)]
        # What the command line says overrides the configuration.
        said = {field: value for field, value in given._asdict().items() if value not in (None, (), "")}
        said |= {"project": ""} if given.project == "" else {}
        entries = [entry._replace(input=entry.input._replace(**said)) for entry in entries]
    inputs = list(dict.fromkeys(entry.input for entry in entries)) or ([given] if given else [])
    for source in inputs:
        own = list({entry[:4]: entry for entry in entries if entry.input == source}.values())
        with at(own[0].where if own else ""):
            selector = Selector(load(source))
        reads_comments = given or not all(entry.expectations for entry in own)
        demands = [*from_comments(selector), *from_headers(selector)] if reads_comments else []
        for entry in own:
            with at(entry.where):
                if entry.expectations:
                    expectations = [Expectation(text) for text in entry.expectations]
                    demands.append(
                        demand(selector, expectations, entry.functions, entry.line)._replace(where=entry.where)
                    )
                elif not demands:
                    raise SubfloorError(f"it has no 'expect', and {source.path} has no `subfloor:` comment.")
        if request.functions:
            kept = set(selector.functions(request.functions))
            demands = [
                d._replace(functions=[f for f in d.functions if f in kept], is_open=False, is_narrowed=True)
                for d in demands
            ]
        yield from ((selector, d) for d in demands if _is_line(request.line, d.line))


def check(request: CheckRequest, progress: Progress | None = None) -> CheckReport:
    """Test expectations against machine code. Source is compiled first; nothing in the input is run."""
    judge = Judge(request.cite_limit, progress)
    if request.expectations:
        if request.input is None:
            raise SubfloorError("Name the file that the expectation is about: subfloor check FILE -e EXPECTATION.")
        expectations = [Expectation(text) for text in request.expectations]
        for given in request.input.for_each_target():
            selector = Selector(load(given))
            judge.add(selector, demand(selector, expectations, request.functions, request.line))
    else:
        from subfloor.operations import configuration

        path = request.configuration or configuration.find()
        entries = configuration.read(path) if path else []
        each = [request._replace(input=one) for one in request.input.for_each_target()] if request.input else [request]
        for selector, found in (pair for one in each for pair in _configured(one, entries)):
            judge.add(selector, found)
    if not judge.report.results:
        raise SubfloorError(
            "There is nothing to check. Give an expectation with -e, write `// subfloor: vectorized` above a function "
            "or loop, or add a [[check]] to subfloor.toml."
        )
    return judge.report


def check_entry(entry: "Entry", cite_limit: int | None = None) -> CheckReport:
    """One configured check on its own."""
    judge = Judge(cite_limit)
    for selector, found in _configured(CheckRequest(), [entry]):
        judge.add(selector, found)
    return judge.report


class Judge:
    def __init__(self, cite_limit: int | None = None, progress: Progress | None = None) -> None:
        self.report = CheckReport([], [])
        self._cite_limit = cite_limit
        self._progress = progress
        self._tally: Counter[str] = Counter()

    def add(self, selector: Selector, wanted: Demand) -> None:
        program = selector.program
        build = compiled(program.build)
        if build and build not in self.report.builds:
            self.report.builds.append(build)
        with at(wanted.where):
            for done, scopes in enumerate(selector.scopes(wanted.functions, wanted.line, wanted.is_narrowed)):
                for scope in scopes:
                    self.report.results.extend(
                        self.judge(program.path, scope, e, wanted.written) for e in wanted.expectations
                    )
                if self._progress:
                    self._progress(done + 1, len(wanted.functions))
        for part in program.unread if wanted.is_open else ():
            self.report.results.extend(_not_read(program.path, part, e) for e in wanted.expectations)

    def judge(self, path: str, scope: Scope, expectation: Expectation, written: Location | None = None) -> Result:
        outcome, function = expectation.evaluate(scope), scope.function
        self._tally[outcome.verdict] += 1
        is_cited = self._cite_limit is None or self._tally[outcome.verdict] <= self._cite_limit
        header = written.file if written else ""
        evidence = tuple(
            Evidence(
                name,
                seen.value,
                seen.summary,
                seen.advice,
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
