"""Building a draft with the user's compiler and flags, and reading the verdict from its machine code."""

import os
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from subfloor.facts import Verdict
from subfloor.facts.common import callee_name
from subfloor.facts.expression import Expectation, Outcome
from subfloor.facts.scope import Scope
from subfloor.facts.selection import Selector
from subfloor.features.fix.draft import Draft
from subfloor.features.fix.overlay import Overlay
from subfloor.features.fix.source_file import SourceFile
from subfloor.host.files import map_file, save
from subfloor.loading import load
from subfloor.model.errors import SubfloorError, Unknown
from subfloor.model.launch import Call
from subfloor.model.names import is_toolchain_file
from subfloor.model.program import Input
from subfloor.toolchains.mirror import mirrored

_BUILDS_KEPT = 16


class Goal(NamedTuple):
    expectation: Expectation
    function: str  # As it is shown.
    symbols: tuple[str, ...]  # Of the functions that hold the code.
    line: int | None  # Of the loop to work on, in the user's file as it was.
    is_whole: bool = False  # The expectation is about the function, and not about that loop.
    runs_here: bool = False  # It is code for this kind of processor.
    is_innermost: bool = False  # In the machine code, where the loops that the source has inside it may be unrolled.


class Judgement(NamedTuple):
    verdict: Verdict
    summary: str
    advice: str = ""
    failing: tuple[int, ...] = ()  # Of the draft's marks.
    called: frozenset[str] = frozenset()  # By the loops that fail.


def judgement(scopes: Sequence[Scope], expectation: Expectation) -> Judgement:
    outcomes: list[Outcome] = [expectation.evaluate(scope) for scope in scopes]
    if not outcomes:
        return Judgement("unknown", "No code was found for it.")
    worst = min(outcomes, key=lambda outcome: ("fails", "unknown", "holds").index(outcome.verdict))
    seen = [observed for _, observed in worst.deciding]
    summary, advice = (
        " ".join(dict.fromkeys(filter(None, said))) for said in zip(*((s.summary, s.advice) for s in seen), strict=True)
    )
    return Judgement(worst.verdict, summary, advice, called=frozenset(name for s in scopes for name in _called(s)))


def _called(scope: Scope) -> list[str]:
    try:
        return [callee_name(scope, call) for call in scope.body.control.calls if call.at in scope]
    except Unknown:
        return []


class Copy(NamedTuple):
    """Of what a draft is built from."""

    input: str
    patched: str  # The same, unless a header is patched.
    mirror: str = ""  # Then, the root of the copies of all the project's files that are read.


class Version(NamedTuple):
    selector: Selector
    path: str  # Of the patched file, as its code names it.


class Workshop:
    def __init__(self, given: Input, path: str, original: Selector, scratch: str, call: Call) -> None:
        """`path` is the file to patch: the input, or one of its headers."""
        program = original.program
        self._launches = {symbol: launch for unit in program.units for symbol, launch in unit.launches.items()}
        self._read = program.build.read if program.build else ()
        self._built: dict[tuple[Input, str, tuple[str, ...]], Version] = {}
        self.given, self.path = given, path
        self.is_header = os.path.realpath(path) != os.path.realpath(given.path)
        self.scratch, self.call = scratch, call
        self.overlay: Overlay | None = None
        self._count = 0

    def folder(self) -> str:
        """A new one."""
        self._count += 1
        os.mkdir(path := os.path.join(self.scratch, str(self._count)))
        return path

    @cached_property
    def input_text(self) -> str:
        return SourceFile(self.given.path).text

    def copy(self, text: str, head: str = "", tail: str = "") -> Copy:
        """With `text` for the patched file, and the input between `head` and `tail`."""
        if self.overlay:
            self._built = {}  # They would read their lines from the new text.
            self.overlay.put(text)
            return Copy(self.overlay.input, self.overlay.patched)
        root, whole = self.folder(), head + (self.input_text if self.is_header else text) + tail
        if not self.is_header:
            path = save(root, os.path.basename(self.given.path), whole.encode(errors="surrogateescape"))
            return Copy(path, path)
        texts = {os.path.realpath(self.given.path): whole, os.path.realpath(self.path): text}
        patched = []
        for path in dict.fromkeys(map(os.path.abspath, (self.given.path, *self._read))):
            if (real := os.path.realpath(path)) in texts or not is_toolchain_file(path):
                folder, name = os.path.split(mirrored(root, path))
                os.makedirs(folder, exist_ok=True)
                data = texts[real].encode(errors="surrogateescape") if real in texts else bytes(map_file(path))
                patched += [save(folder, name, data)][: real == os.path.realpath(self.path)]
        return Copy(mirrored(root, self.given.path), patched[0], root)

    def version(self, text: str, flags: Sequence[str]) -> Version:
        if (key := (self.given, text, tuple(flags))) not in self._built:
            copy = self.copy(text)
            program = load(self.given._replace(flags=(*self.given.flags, *flags)), None, copy.input, copy.mirror)
            if copy.mirror and program.build and copy.patched not in map(os.path.abspath, program.build.read):
                raise SubfloorError(f"{self.path} is included in a way that no copy can stand in for")
            for unit in program.units:
                unit.launches = self._launches
            version = Version(Selector(program), os.path.realpath(copy.patched))
            self._built = dict([*self._built.items(), (key, version)][-_BUILDS_KEPT:])
        return self._built[key]

    def build(self, text: str, flags: Sequence[str]) -> Selector:
        return self.version(text, flags).selector

    def judge(self, draft: Draft, goal: Goal, one_is_enough: bool = False) -> Judgement:
        """Of all the marked loops, unless one is enough. It raises CompileError for a draft that does not build."""
        selector, path = self.version(draft.text, draft.flags)
        try:
            functions = selector.wholes(goal.symbols)
        except SubfloorError:  # It is now inlined, or cloned under another name.
            if goal.is_whole:
                return Judgement("unknown", f"{goal.function} no longer has code of its own.")
            functions = selector.wholes(())
        if goal.is_whole:
            scopes = [selector.scope(function) for function in functions]
            return judgement(scopes, goal.expectation)._replace(failing=draft.marks)
        found = {}
        for mark in draft.marks:
            line = f"{path}:" * self.is_header + str(draft.line_of(mark))
            scopes = [scope for copies in selector.scopes(functions, line, may_miss=True) for scope in copies]
            if not scopes and draft.changes:  # What was inlined now has code of its own.
                scopes = [one for copies in selector.scopes(selector.wholes(()), line, may_miss=True) for one in copies]
            found[mark] = judgement(scopes, goal.expectation)
        # A part that became memset or memcpy is no loop any more, and as fast as a loop gets.
        failing = {m: j for m, j in found.items() if j.verdict != "holds" and not j.called & {"memset", "memcpy"}}
        if (one_is_enough or not failing) and (held := next((j for j in found.values() if j.verdict == "holds"), None)):
            return held
        failing = failing or found
        return next(iter(failing.values()), Judgement("unknown", "No loop is left."))._replace(failing=tuple(failing))
