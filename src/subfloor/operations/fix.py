"""Patches that were built, read, run and timed before they are shown."""

import os
import re
import time
from collections.abc import Iterable, Sequence
from typing import Annotated, NamedTuple

from subfloor import toolchains
from subfloor.facts import Verdict
from subfloor.facts.evidence import Compiled, compiled
from subfloor.facts.expression import Expectation
from subfloor.facts.selection import Selector
from subfloor.features.check.launched import launched
from subfloor.features.fix import goals, patches
from subfloor.features.fix.draft import Assumption, Change, Draft
from subfloor.features.fix.mender import EarlyExit, Mender
from subfloor.features.fix.menders import mender_for
from subfloor.features.fix.overlay import Overlay
from subfloor.features.fix.own_tests import OwnTests
from subfloor.features.fix.search import Outcome, Search
from subfloor.features.fix.source_file import SourceFile, edits_between
from subfloor.features.fix.trial import Basis, Tried, trial
from subfloor.features.fix.workshop import Goal, Judgement, Workshop
from subfloor.host import deadline
from subfloor.host.files import scratch_folder
from subfloor.host.progress import counted, stage
from subfloor.loading import is_built, load
from subfloor.model.errors import SubfloorError
from subfloor.model.launch import parse_call
from subfloor.model.names import is_toolchain_file
from subfloor.model.program import Build, Input
from subfloor.operations.fields import Option
from subfloor.operations.options import DURATION, Functions, LoopLine

SECONDS = 120
_REWRITTEN = "A fix above rewrote it. Apply that, and ask again."


class FixRequest(NamedTuple):
    input: Input
    functions: Functions = ()
    line: LoopLine = None
    expectations: Annotated[
        tuple[str, ...],
        Option(
            "-e --expect EXPR",
            "what must hold (default: loops are 'vectorized'; kernels have no spill or conflict)",
            offered=True,
        ),
    ] = ()
    assume: Annotated[
        tuple[Assumption, ...],
        Option("--assume", "what the code cannot show, and the user has agreed to", offered=True),
    ] = ()
    patch: Annotated[
        str | None, Option("", "your own unified diff of the file, to judge in place of a search", offered=True)
    ] = None
    added_flags: Annotated[
        tuple[str, ...], Option("--try-flag FLAG", "judge this flag, with the diff or alone", is_verbatim=True)
    ] = ()
    test: Annotated[
        str | None, Option("--test COMMAND", "builds and runs your tests, in a patched copy of this folder")
    ] = None
    grid: Annotated[str | None, Option("--grid X[,Y[,Z]]", "blocks to launch, for timing a kernel on a GPU")] = None
    args: Annotated[
        str | None, Option("--args N,...", "its parameters; for a pointer, how many elements", is_verbatim=True)
    ] = None
    seconds: Annotated[float, Option("--seconds S", "the budget for a loop", offered=True, bounds=DURATION)] = SECONDS


class Fix(NamedTuple):
    file: str
    function: str
    line: int | None
    remedy: str
    steps: tuple[str, ...]
    patch: str  # On top of the fixes before it.
    flags: tuple[str, ...]
    assumes: tuple[Assumption, ...]
    basis: Basis
    speedup: float | None
    early: EarlyExit | None
    calls: int  # On which both versions agreed.
    passed_own_tests: bool
    note: str  # Why it was not run or timed.
    result: str  # What the machine code now shows.
    seconds: float


class Refused(NamedTuple):
    function: str
    line: int | None
    remedy: str
    reason: str
    needs: tuple[Assumption, ...] = ()  # With these, it passes.


class Attempt(NamedTuple):
    function: str
    line: int | None
    verdict: Verdict  # With the fix, if there is one.
    is_fixed: bool
    summary: str  # Of the code as it was.
    cause: str
    file: str
    is_cut_short: bool = False
    was_tried: bool = True
    stopped: str = ""  # The remedy that was on trial when the time ran out.


class FixReport(NamedTuple):
    input: str
    expectation: str
    attempts: list[Attempt]
    fixes: list[Fix]
    refused: list[Refused]
    patch: str  # All the fixes as one.
    flags: tuple[str, ...]
    seconds: float
    build: Compiled | None

    @property
    def status(self) -> int:
        verdicts = {attempt.verdict for attempt in self.attempts}
        return 1 if "fails" in verdicts else 0 if verdicts == {"holds"} else 3


class Patched(NamedTuple):
    report: FixReport
    source: SourceFile
    data: bytes


def fix(request: FixRequest) -> FixReport:
    """Find a patch that makes a loop meet an expectation, by default `vectorized`, or judge a patch of your own. Each
    is built, checked in the machine code, compared with the original on seeded inputs, and timed. It writes no file."""
    return patched(request).report


def patched(request: FixRequest) -> Patched:
    given = request.input
    if is_built(given.path):
        raise SubfloorError(f"{given.path} is already built, and fix patches source. Give the source file.")
    if len(given.for_each_target()) > 1:
        raise SubfloorError("fix tries a patch for one target. Run it once for each.")
    source, selector = SourceFile(given.path), launched(load(given), given)
    kind = mender_for(_language(given, source, selector))
    texts = request.expectations or (kind.expectation,)
    expectation = Expectation(texts[0] if len(texts) == 1 else " and ".join(f"({text})" for text in texts))
    files = _patchable(given, kind.other_files(selector.program.build) if selector.program.build else ())
    files = files if request.patch is None else list(dict.fromkeys([files[0], _named_by(request.patch, files)]))
    finder = goals.Finder(selector, request.functions, expectation, files)
    if request.line:
        subjects = [finder.of_line(request.line)]
    else:
        subjects = finder.of_loops() if kind.is_about_loops and not request.expectations else [*finder.of_functions()]
    file = next((subject for subject in subjects if subject.judgement.verdict != "holds"), subjects[0]).file
    if request.patch is not None:
        file = files[-1]
        if not (subjects := [subject for subject in subjects if subject.file == file]):
            raise SubfloorError(f"The patch is for {_shown(file)}. Name its loop with --line FILE:NUMBER.")
    source = source if file == files[0] else SourceFile(_shown(file))
    with scratch_folder() as scratch:
        session = _Session(request, kind, source, selector, scratch)
        if request.patch is None:
            for subject in counted(f"Mending {given.path}, for up to {request.seconds:g} s a loop", subjects):
                session.mend(subject)
        else:
            session.judge(subjects, request.patch)
    draft, build = session.draft, compiled(selector.program.build)
    whole = source.patch(source.text, draft.text)
    lists = session.attempts, session.fixes, session.refused
    report = FixReport(given.path, expectation.text, *lists, whole, draft.flags, request.seconds, build)
    return Patched(report, source, source.encoded(draft.text))


def _patchable(given: Input, others: Iterable[str]) -> list[str]:
    headers = (path for path in others if not is_toolchain_file(path))
    return list(dict.fromkeys(map(os.path.realpath, (given.path, *headers))))


def _named_by(patch: str, files: Sequence[str]) -> str:
    """The file that a patch is for: the input, unless it names a header."""
    names = patches.names_in(patch)
    return next((file for file in files if os.path.basename(file) in names), files[0])


def _shown(path: str) -> str:
    here = os.path.realpath(os.curdir) + os.sep
    return path.removeprefix(here)


def _language(given: Input, source: SourceFile, selector: Selector) -> str:
    """C++ may be built as CUDA or HIP."""
    language = toolchains.dialect(toolchains.language_of(given.path) or "", source.text, given.cc)
    return "cuda" if language == "c++" and any(unit.target.is_gpu for unit in selector.program.units) else language


class _Session:
    """Each fix is found and tried on top of those before it."""

    def __init__(
        self, request: FixRequest, kind: type[Mender], source: SourceFile, selector: Selector, scratch: str
    ) -> None:
        self._request, self._kind, self._source, self._selector = request, kind, source, selector
        self._shop = Workshop(request.input, source.path, selector, scratch, parse_call(request.grid, request.args))
        if (build := selector.program.build) and kind.needs_overlay(build, self._shop.input_text):
            self._shop.overlay = Overlay(self._shop.folder(), request.input.path, source.path)
        self._tests = None if request.test is None else OwnTests(request.test, source, scratch)
        self.draft = Draft(source.text)
        self.attempts: list[Attempt] = []
        self.fixes: list[Fix] = []
        self.refused: list[Refused] = []

    def _mender(self, goal: Goal) -> Mender:
        given, flags = self._request.input, self.draft.flags
        self._shop.given = given._replace(flags=(*given.flags, *flags))
        build = self._selector.program.build or Build(given.path, "", "", ())
        build = build._replace(flags=(*build.flags, *flags), command=(*build.command, *flags))
        return self._kind(self._shop, goal, Draft(self.draft.text, self._marks(goal)), build)

    def _marks(self, goal: Goal) -> tuple[int, ...]:
        """Where its loop is now. Nowhere, if an earlier fix rewrote that line."""
        text = self._source.text
        first = goal.line and re.match(rf"(?:.*\n){{{goal.line - 1}}}[ \t]*", text)
        since = Change("", "", edits_between(text, self.draft.text))
        return Draft(text, (first.end(),)).after(since).marks if first else ()

    def _file(self, subject: goals.Subject) -> str:
        given = self._request.input.path
        return given if subject.file == os.path.realpath(given) else _shown(subject.file)

    def mend(self, subject: goals.Subject) -> None:
        verdict = subject.judgement
        attempt = Attempt(
            subject.function, subject.line, verdict.verdict, False, verdict.summary, "", self._file(subject)
        )
        is_here = attempt.file == self._source.path
        if not is_here and verdict.verdict != "holds":
            again = f"--line {attempt.file}:{subject.goals[0].line}" if subject.goals[0].line else "-f"
            attempt = attempt._replace(
                cause=f"One run patches one file. Ask for this one with {again}.", was_tried=False
            )
        for goal in subject.goals if is_here and verdict.verdict != "holds" else ():
            try:
                with deadline.within(self._request.seconds):
                    attempt = self._mend(goal, attempt, verdict)
            except deadline.OutOfTime:
                attempt = attempt._replace(is_cut_short=True)
            if attempt.verdict == "holds" or attempt.cause == _REWRITTEN:
                break
        self.attempts.append(attempt)

    def _mend(self, goal: Goal, attempt: Attempt, verdict: Judgement) -> Attempt:
        started, mender = time.monotonic(), self._mender(goal)
        if self.fixes and goal.line and not mender.start.marks:
            return attempt._replace(verdict="unknown", cause=_REWRITTEN)
        if self.fixes and (verdict := self._shop.judge(mender.shortened(mender.start), goal)).verdict == "holds":
            return attempt._replace(verdict="holds", summary=f"With the fixes above: {verdict.summary}")
        verdict = verdict._replace(failing=mender.start.marks)
        cause = mender.cause(verdict)
        outcome = Search(mender, frozenset(self._request.assume), self._tests).run(verdict)
        self._record(goal, outcome, started)
        if outcome.fix:
            return attempt._replace(verdict="holds", is_fixed=True, cause=cause, is_cut_short=False, stopped="")
        if outcome.is_cut_short:
            attempt = attempt._replace(is_cut_short=True, stopped=outcome.stopped)
        return attempt._replace(cause=attempt.cause or cause)

    def judge(self, subjects: Sequence[goals.Subject], patch: str) -> None:
        started, text = time.monotonic(), self._source.text
        is_flags_alone = not patch.strip() and self._request.added_flags
        edits = () if is_flags_alone else edits_between(text, patches.applied(patch, text, self._source.path))
        change = Change("the given patch", "", edits, self._request.added_flags, frozenset(self._request.assume))
        choices = [(subject, self._mender(goal)) for subject in subjects for goal in subject.goals]
        touched = [(subject, mender) for subject, mender in choices if mender.is_touched_by(change)]
        failing = [pair for pair in touched or choices if pair[0].judgement.verdict != "holds"] or touched or choices
        if len({mender.goal.function if subject.line is None else subject.line for subject, mender in failing}) > 1:
            raise SubfloorError("The patch may be meant for several loops. Name one with -f or --line.")
        subject, mender = failing[0]
        cause = "" if subject.judgement.verdict == "holds" else mender.cause(subject.judgement)
        summary = subject.judgement.summary
        attempt = Attempt(subject.function, subject.line, "unknown", False, summary, cause, self._source.path)
        try:
            with deadline.within(self._request.seconds), stage("Trying the patch, which runs it"):
                tried = trial(mender, mender.adopted(mender.start.after(change)), self._tests, is_foreign=True)
        except deadline.OutOfTime:
            self.attempts.append(attempt._replace(is_cut_short=True, stopped=change.remedy))
            return
        verdict: Verdict = "unknown" if tried.is_unsettled else "fails" if tried.refusal else "holds"
        self.attempts.append(attempt._replace(verdict=verdict, is_fixed=not tried.refusal))
        self._record(mender.goal, Outcome(None, [tried], None) if tried.refusal else Outcome(tried, [], None), started)

    def _record(self, goal: Goal, outcome: Outcome, started: float) -> None:
        self.refused += [Refused(goal.function, goal.line, one.draft.remedy, one.refusal) for one in outcome.refused]
        if locked := outcome.locked:
            needs = tuple(sorted(locked.draft.assumes - set(self._request.assume)))
            speedup = locked.comparison.speedup
            gain = f"passes, at {speedup:.2f} times the speed" if speedup else "meets the expectation"
            reason = f"It needs {' '.join(f'--assume {what}' for what in needs)}. With that it {gain}."
            self.refused.append(Refused(goal.function, goal.line, locked.draft.remedy, reason, needs))
        if outcome.fix:
            self.fixes.append(self._fix(goal, outcome.fix, time.monotonic() - started))
            self.draft = Draft(outcome.fix.draft.text, (), (*self.draft.changes, *outcome.fix.draft.changes))

    def _fix(self, goal: Goal, tried: Tried, seconds: float) -> Fix:
        draft, comparison = tried.draft, tried.comparison
        return Fix(
            self._source.path,
            goal.function,
            goal.line,
            draft.remedy,
            tuple(change.summary for change in draft.changes if change.summary),
            self._source.patch(self.draft.text, draft.text),
            draft.flags,
            tuple(sorted(draft.assumes)),
            tried.basis,
            comparison.speedup and round(comparison.speedup, 3),
            comparison.early and comparison.early._replace(speedup=round(comparison.early.speedup, 3)),
            comparison.calls,
            tried.passed_own_tests,
            comparison.note,
            tried.judgement.summary if tried.judgement else "",
            round(seconds, 2),
        )
