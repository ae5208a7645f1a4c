"""Hold code to the lock."""

import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from subfloor.analysis.body import Body
from subfloor.facts import Verdict
from subfloor.facts.evidence import Compiled, compiled, shown_path
from subfloor.facts.selection import Selector
from subfloor.features.check.launched import launched
from subfloor.features.check.results import Evidence, Result, at, status_of
from subfloor.features.lock import store
from subfloor.features.lock.accepting import accepted, can_accept
from subfloor.features.lock.causes import Shown, causes
from subfloor.features.lock.checking import Check
from subfloor.features.lock.findings import Finding
from subfloor.features.lock.naming import compilers_of
from subfloor.features.lock.recipes import input_for, is_for, lacks_target
from subfloor.features.lock.records import Lock, LockedInput, Slack
from subfloor.features.lock.wording import gravity
from subfloor.loading import load
from subfloor.model.debug import Location
from subfloor.model.errors import SubfloorError
from subfloor.model.grouping import grouped
from subfloor.model.names import demangle, short_name
from subfloor.model.program import Program
from subfloor.model.wording import listed
from subfloor.operations.lock import LockReport, required_lock, slack_from

_MOVE_ON = "holds the counts of format 1. Run `subfloor lock` to hold cost instead, or add --strict to hold both."


class LockedRequest(NamedTuple):
    input: str | None = None  # None checks every input in the lock.
    slack: tuple[str, ...] = ()  # Each is FACT=AMOUNT, and overrides the lock's own.
    lockfile: str | None = None
    is_strict: bool = False


class Change(NamedTuple):
    """Something that differs from the lock, and does not fail."""

    kind: Literal["improved", "incidental", "new", "gone", "renamed", "corrected", "compiler", "format"]
    input: str
    function: str
    target: str
    file: str | None
    line: int | None
    summary: str


class Cause(NamedTuple):
    """One change in the source, with all that it made worse."""

    place: str  # The source line, or else the function.
    shown: list[int]  # Among the results: all that is wrong with one loop or function, the gravest first.
    others: list[int]  # The gravest for each of the other loops.
    accept: str  # A command.


class LockedReport(NamedTuple):
    lock: str
    results: list[Result]
    causes: list[Cause]
    changes: list[Change]
    builds: list[Compiled]

    @property
    def status(self) -> int:
        return status_of(self.results)


class _Trouble(NamedTuple):
    check: Check
    finding: Finding
    number: int  # Among the results.
    is_new_line: bool

    @property
    def rank(self) -> tuple[bool, bool, int]:
        """Gravest first: failures, and among those the ones in innermost loops."""
        kind, _, _, now, _, _, difference = self.finding
        loop = self.check.records[now.function].loops[now.loop] if now and now.loop is not None else None
        is_hot = loop is not None and loop.is_innermost
        return kind != "fails", not is_hot, gravity(difference.fact if difference else "vectorized")


def _place(check: Check, finding: Finding) -> Location | None:
    if not finding.now:
        return None
    record = check.records[finding.now.function]
    for sight in (record.sight if finding.now.loop is None else record.loops[finding.now.loop].sight, record.sight):
        if sight.line:
            return Location(sight.file, sight.line)
    return Body(check.functions[finding.now.function], check.selector.sources).location if finding.is_trouble else None


def _evidence(finding: Finding, shown: Shown) -> Iterator[Evidence]:
    if not (difference := finding.difference):
        yield from [Evidence("", None, finding.summary, "", ())] if finding.summary else ()
        return
    value = None if isinstance(difference.now, frozenset) else difference.now
    yield from [Evidence("", None, finding.summary, "", ())] if shown.summary else ()
    yield Evidence(difference.fact, value, shown.summary or finding.summary, shown.advice, shown.instructions)


class _Reporter:
    def __init__(self, path: str) -> None:
        self.report = LockedReport(os.path.relpath(path), [], [], [], [])
        self._path = path
        self._troubles: list[_Trouble] = []
        self._places_of_lost: dict[str, str] = {}  # A loop that is gone has no line, so the first that it left serves.

    def check(self, entry: LockedInput, slack: Mapping[str, Slack]) -> None:
        report, done = self.report, len(self.report.results)
        given = input_for(entry.recipe, store.folder_of(self._path))
        # A file that has lost the locked target is a failure, where elsewhere it is a wrong request.
        program = Program(given.path, ()) if lacks_target(given) else load(given)
        if (build := compiled(program.build)) and build not in report.builds:
            report.builds.append(build)
        check = Check(entry, Selector(program) if entry.holds == "counts" else launched(program, given), slack)
        findings = list(check.findings())
        shown = causes(check, [finding for finding in findings if finding.is_trouble])
        for finding in findings:
            self._add(check, finding, shown.get(finding, Shown()))
        if len(report.results) == done:
            raise SubfloorError("nothing that it holds is left to check. Lock it again.")
        if entry.compilers != compilers_of(program) and program.units:
            was, has = (
                listed(names) or "a compiler that left no name" for names in (entry.compilers, compilers_of(program))
            )
            self._say_once(
                "compiler", program.path, f"The compiler has changed: the lock was made with {was}, and this is {has}."
            )
        if entry.holds == "counts":
            self._say_once("format", report.lock, f"This lock {_MOVE_ON}")

    def _say_once(self, kind: Literal["compiler", "format"], where: str, summary: str) -> None:
        if not any(change.summary == summary for change in self.report.changes):
            self.report.changes.append(Change(kind, where, "", "", None, None, summary))

    def _add(self, check: Check, finding: Finding, shown: Shown) -> None:
        kind, key, path = finding.kind, finding.key, check.selector.program.path
        symbol = check.functions[finding.now.function].symbol if finding.now else key.name
        place = _place(check, finding)
        file, line = (shown_path(check.selector.sources.real(place.file)), place.line) if place else (None, None)
        where = f"{path}({key.member})" if key.member else path
        if kind != "holds" and kind != "fails" and kind != "unknown":
            self.report.changes.append(Change(kind, where, short_name(symbol), key.target, file, line, finding.summary))
            return
        if finding.is_trouble:
            self._troubles.append(_Trouble(check, finding, len(self.report.results), shown.is_new_line))
        name, evidence = demangle(symbol) or "all functions", tuple(_evidence(finding, shown))
        verdict: Verdict = kind
        self.report.results.append(
            Result(name, symbol, key.target, where, file, line, finding.expectation, verdict, evidence)
        )

    def _cause_of(self, trouble: _Trouble) -> tuple[str, str, str]:
        result, difference = self.report.results[trouble.number], trouble.finding.difference
        cited = next((i for evidence in result.evidence for i in evidence.instructions), None)
        is_one_instruction = trouble.is_new_line or (difference and gravity(difference.fact) < gravity("vectorized"))
        file, line = (
            (cited.file, cited.line) if cited and cited.line and is_one_instruction else (result.file, result.line)
        )
        place = f"{file}:{line}" if file else short_name(result.symbol) or result.input
        held, now = trouble.finding.held, trouble.finding.now
        loop = trouble.check.entry.functions[held.function].loops[held.loop] if held and held.loop is not None else None
        if loop and loop.has_source and not (now and now.loop is not None):
            place = self._places_of_lost.setdefault(loop.label, place)
        return place, result.verdict, difference.fact if difference else result.expectation

    def by_cause(self) -> dict[tuple[str, str, str], list[list[_Trouble]]]:
        """The troubles of each loop or function stay together, under the cause of the gravest."""
        ranked = sorted(self._troubles, key=lambda trouble: trouble.rank)
        alike = grouped(((t.check, t.finding.held or t.number, t.finding.now), t) for t in ranked)
        return grouped((self._cause_of(troubles[0]), troubles) for troubles in alike.values())

    def finished(self, lockfile: str | None) -> LockedReport:
        if not self.report.results:
            raise SubfloorError(f"{self.report.lock} holds nothing to check. Add an input with `subfloor lock INPUT`.")
        command = ["subfloor", "lock", *(["--lockfile", lockfile] if lockfile else [])]
        for (place, _, _), (first, *others) in self.by_cause().items():
            is_alone = all(can_accept(t.check, t.finding) for troubles in (first, *others) for t in troubles)
            accept = shlex.join([*command, *([f"--accept={place}"] if is_alone else [])])
            self.report.causes.append(Cause(place, [t.number for t in first], [ts[0].number for ts in others], accept))
        return self.report


def _checked(path: str, entries: Sequence[LockedInput], slack: Mapping[str, Slack]) -> _Reporter:
    reporter = _Reporter(path)
    for entry in entries:
        with at(f"{reporter.report.lock}, input {entry.recipe}"):
            reporter.check(entry, slack)
    return reporter


def check_entries(
    path: str, entries: Sequence[LockedInput], slack: Mapping[str, Slack], lockfile: str | None = None
) -> LockedReport:
    return _checked(path, entries, slack).finished(lockfile)


def _strictly(entry: LockedInput) -> LockedInput:
    return entry._replace(holds="both") if entry.holds == "cost" else entry


def check_locked(request: LockedRequest) -> LockedReport:
    """Fail when code costs more than subfloor.lock has it. Source is compiled first; nothing in the input is run."""
    slack = slack_from(request.slack)
    path, lock = required_lock(request.lockfile)
    root = store.folder_of(path)
    entries = [entry for entry in lock.inputs if request.input is None or is_for(entry.recipe, request.input, root)]
    if request.input is not None and not entries:
        raise SubfloorError(f"{request.input} is not in {os.path.relpath(path)}. Add it with `subfloor lock`.")
    entries = list(map(_strictly, entries)) if request.is_strict else entries
    report = check_entries(path, entries, {**lock.slack, **slack}, request.lockfile)
    return report._replace(causes=[_for_one_run(cause) for cause in report.causes]) if request.is_strict else report


def _for_one_run(cause: Cause) -> Cause:
    return cause._replace(accept=cause.accept + " --strict" * ("--accept=" in cause.accept))


def accept(places: Sequence[str], lockfile: str | None, is_strict: bool) -> LockReport:
    """Record the failures that `check --locked` gives for these places, and nothing else."""
    path, lock = required_lock(lockfile)
    asked = list(map(_strictly, lock.inputs)) if is_strict else lock.inputs
    by_place = grouped(
        (place, trouble)
        for (place, _, _), groups in _checked(path, asked, lock.slack).by_cause().items()
        for troubles in groups
        for trouble in troubles
        if can_accept(trouble.check, trouble.finding)
    )
    for place in (place for place in places if place not in by_place):
        others = f"These can: {listed(by_place, 12)}." if by_place else "Refresh it whole with `subfloor lock`."
        raise SubfloorError(f"Nothing at {place} can be accepted by itself. {others}")
    chosen = grouped((trouble.check, trouble.finding) for place in places for trouble in by_place[place])
    entries = {check.entry.recipe: accepted(check, findings) for check, findings in chosen.items()}

    def change(now: Lock) -> Lock:
        changed = (e._replace(functions=entries[e.recipe].functions) if e.recipe in entries else e for e in now.inputs)
        return now._replace(inputs=tuple(entry for entry in changed if entry.holds_something))

    return LockReport(os.path.relpath(path), store.update(path, change), [], [], {}, list(places))
