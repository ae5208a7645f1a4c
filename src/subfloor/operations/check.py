"""Verdicts on expectations."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple

from subfloor.facts.evidence import Cited, Compiled, cite, compiled, shown_path
from subfloor.facts.expression import Expectation, Outcome, Verdict
from subfloor.facts.registry import Observed
from subfloor.facts.scope import Scope
from subfloor.facts.selection import Selector
from subfloor.facts.sweep import is_large, sweep
from subfloor.features.check.launched import launched
from subfloor.host.progress import counted
from subfloor.loading import is_built, load
from subfloor.model.debug import Location
from subfloor.model.errors import SubfloorError
from subfloor.model.program import Function, Input, Unread
from subfloor.operations.fields import Option
from subfloor.operations.options import Functions, LoopLine

if TYPE_CHECKING:
    from subfloor.features.check.configuration import Entry
    from subfloor.features.check.notes import Note

_Written = tuple[str, "Note"]
_ABSENT_REMEDY = "Add a [[check]] for a file or flags that build it, or delete the expectation."


class CheckRequest(NamedTuple):
    input: Input | None = None  # None runs every check in the configuration.
    expectations: Annotated[
        tuple[str, ...],
        Option(
            "-e --expect EXPR",
            "such as 'vectorized and vector_bits >= 256', 'not spills', 'calls == 0', 'tensor_cores' or "
            "\"uses('vfmadd*')\" (default: those in the source's comments and the configuration)",
            offered=True,
        ),
    ] = ()
    functions: Functions = ()
    line: LoopLine = None
    configuration: Annotated[
        str | None, Option("--config FILE", "default: the nearest subfloor.toml or pyproject.toml")
    ] = None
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


@contextmanager
def at(where: str) -> Iterator[None]:
    """Say which comment or table an error is about."""
    try:
        yield
    except SubfloorError as error:
        raise SubfloorError(f"{where}: {error}" if where else str(error)) from None


def demand(selector: Selector, expectations: Sequence[Expectation], names: Sequence[str], line: str | None) -> Demand:
    functions = selector.wholes(names)
    return Demand(expectations, functions, line, selector.is_open(names, functions))


def _is_line(asked: str | None, line: str | None) -> bool:
    """A header may be named by the end of its path."""
    return asked in (None, line) or f"{line}".endswith(f"{os.sep}{asked}") or line == os.path.realpath(asked or "")


def _for_input(given: Input, entries: Sequence["Entry"]) -> list["Entry"]:
    """What the command line says overrides the configuration."""
    said = {field: value for field, value in given._asdict().items() if value not in (None, (), "")}
    said |= {"project": ""} if given.project == "" else {}
    own = (entry for entry in entries if os.path.realpath(entry.input.path) == os.path.realpath(given.path))
    return [
        entry._replace(input=entry.input._replace(**said)._replace(launch=given.launch.over(entry.input.launch)))
        for entry in own
    ]


def _by_input(named: Input | None, configured: Sequence["Entry"]) -> dict[Input, list["Entry"]]:
    """Each build to make, with its checks."""
    found: dict[Input, list[Entry]] = {}
    for given in named.for_each_target() if named else [None]:
        entries = _for_input(given, configured) if given else configured
        for entry in entries:
            found.setdefault(entry.input, []).append(entry)
        if given and not entries:
            found[given] = []
    return found


def _judge_entry(judge: "Judge", selector: Selector, entry: "Entry", names: Sequence[str] = ()) -> None:
    with at(entry.where):
        wanted = demand(selector, [Expectation(text) for text in entry.expectations], entry.functions, entry.line)
    if names:
        kept = set(selector.functions(names))
        wanted = wanted._replace(functions=[f for f in wanted.functions if f in kept], is_open=False, is_narrowed=True)
    judge.add(selector, wanted._replace(where=entry.where))


def _judge_input(judge: "Judge", request: CheckRequest, source: Input, entries: Sequence["Entry"]) -> None:
    with at(entries[0].where if entries else ""):
        selector = launched(load(source), source)
    written = judge.add_comments(selector, source, request.functions, request.line)
    for entry in {entry._replace(where=""): entry for entry in entries}.values():
        if not entry.expectations and not written:
            raise SubfloorError(f"{entry.where}: it has no 'expect', and {source.path} has no `subfloor:` comment.")
        if entry.expectations and _is_line(request.line, entry.line):
            _judge_entry(judge, selector, entry, request.functions)


def _settle(judge: "Judge", others: Iterable[Input]) -> None:
    """Refuse the comments that were not judged, but for those whose code another configured build has."""
    for source in dict.fromkeys(others):
        with suppress(SubfloorError):  # That is told when its own turn comes.
            if judge.absent and not is_built(source.path):
                judge.excuse(Selector(load(source)), source)
    if faults := judge.faults():
        raise SubfloorError("\n".join(faults))


def check(request: CheckRequest) -> CheckReport:
    """Test expectations against machine code. Source is compiled first; nothing in the input is run."""
    judge = Judge(request.cite_limit)
    if request.expectations:
        if request.input is None:
            raise SubfloorError("Name the file that the expectation is about: subfloor check FILE -e EXPECTATION.")
        expectations = [Expectation(text) for text in request.expectations]
        for given in request.input.for_each_target():
            selector = launched(load(given), given)
            judge.add(selector, demand(selector, expectations, request.functions, request.line))
    else:
        from subfloor.features.check import configuration

        configured = configuration.entries(request.configuration)
        by_input = _by_input(request.input, configured)
        for source, entries in by_input.items():
            _judge_input(judge, request, source, entries)
        _settle(judge, (entry.input for entry in configured if entry.input not in by_input))
    if not judge.report.results:
        raise SubfloorError(
            "There is nothing to check. Give an expectation with -e, write `// subfloor: vectorized` above a function "
            "or loop, or add a [[check]] to subfloor.toml."
        )
    return judge.report


def check_entry(entry: "Entry", cite_limit: int | None = None) -> CheckReport:
    """One configured check on its own, without its input's comments."""
    judge = Judge(cite_limit)
    with at(entry.where):
        selector = launched(load(entry.input), entry.input)
    _judge_entry(judge, selector, entry)
    return judge.report


def check_with_comments(entry: "Entry", configured: Sequence["Entry"], cite_limit: int | None = None) -> CheckReport:
    """One of the configured checks, and its input's comments."""
    judge = Judge(cite_limit)
    _judge_input(judge, CheckRequest(), entry.input, [entry])
    _settle(judge, (other.input for other in configured if other.input != entry.input))
    if not judge.report.results:
        raise SubfloorError(f"{entry.where}: it has no 'expect', and none of the comments is about its code.")
    return judge.report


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
                for scope in scopes if _is_line(line, loop or None) else ():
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
        cited = {f: [self._is_cited(e.evaluate(answers.scope(f))) for e in expectations] for f in functions}

        def results(function: Function) -> list[Result]:
            scope = answers.scope(function, any(cited[function]))
            asked = zip(expectations, cited[function], strict=True)
            return [_result(selector.program.path, scope, e, is_cited) for e, is_cited in asked]

        shown = [function for function in functions if any(cited[function])]
        found = dict(zip(shown, sweep(results, shown, is_light=True), strict=True))
        self.report.results.extend(result for f in functions for result in found.get(f) or results(f))

    def _is_cited(self, outcome: Outcome) -> bool:
        self._tally[outcome.verdict] += 1
        return self._cite_limit is None or self._tally[outcome.verdict] <= self._cite_limit

    def judge(self, path: str, scope: Scope, expectation: Expectation, written: Location | None = None) -> Result:
        return _result(path, scope, expectation, self._is_cited(expectation.evaluate(scope)), written)


def _advice(scope: Scope, fact: str, seen: Observed) -> str:
    if fact != "vectorized":
        return seen.advice
    from subfloor.facts.source_causes import explained

    return explained(scope, seen).advice


def _result(
    path: str, scope: Scope, expectation: Expectation, is_cited: bool, written: Location | None = None
) -> Result:
    outcome, function = expectation.evaluate(scope), scope.function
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
