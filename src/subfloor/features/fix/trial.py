"""The trial that every patch goes through, whoever wrote it."""

import re
from typing import Literal, NamedTuple

from subfloor.features.fix.draft import Draft
from subfloor.features.fix.mender import Comparison, Mender
from subfloor.features.fix.own_tests import OwnTests
from subfloor.features.fix.workshop import Judgement
from subfloor.host.process import TimedOut
from subfloor.model.errors import SubfloorError
from subfloor.model.wording import plural

SLOWER = 1.0
"""A patch that measures below this is refused."""
SLOWER_AT_ONCE = 0.9
"""The same for an early exit, which at best costs what it did. Merely moving so short a run changes it by a tenth."""

_TARGET = re.compile(r"\b(?:__)?target(?:_clones|_feature)?(?:__)?\s*\(|\bGCC\s+target\b")

Basis = Literal["proved", "tested", "compiled"]


class Tried(NamedTuple):
    draft: Draft
    judgement: Judgement | None  # None if it does not build.
    refusal: str = ""
    comparison: Comparison = Comparison()
    passed_own_tests: bool = False
    is_unsettled: bool = False  # It was refused for want of evidence.
    is_proved: bool = False

    @property
    def basis(self) -> Basis:
        if self.is_proved and self.comparison.calls:
            return "proved"
        return "tested" if self.comparison.calls or self.passed_own_tests else "compiled"


def _first_error(error: SubfloorError) -> str:
    lines = str(error).split("\n")
    return next((line.partition("error")[2].lstrip(": ") for line in lines if "error" in line), lines[0])


def _widens_target(start: Draft, draft: Draft) -> bool:
    is_asked = any(flag.startswith("-m") or "target" in flag for flag in draft.flags)
    return is_asked or len(_TARGET.findall(draft.text)) > len(_TARGET.findall(start.text))


def trial(mender: Mender, draft: Draft, tests: OwnTests | None, is_foreign: bool = False) -> Tried:
    """The cheap questions come first."""
    goal, short = mender.goal, draft if is_foreign else mender.shortened(draft)
    if is_foreign and _widens_target(mender.start, draft):
        return Tried(draft, None, "It changes the target, so it may not run where the original does. Use --target.")
    try:
        judgement = mender.shop.judge(short, goal, one_is_enough=is_foreign)
        if judgement.verdict != "holds":
            said = "fails" if judgement.verdict == "fails" else "is unknown"
            refusal = f"`{goal.expectation.text}` {said} with it. {judgement.summary}"
            return Tried(draft, judgement, refusal, is_unsettled=judgement.verdict == "unknown")
        comparison = mender.compare(draft, is_foreign)
        tried = Tried(draft, judgement, "", comparison, is_proved=mender.proves(draft))
        if comparison.difference:
            return tried._replace(refusal=comparison.difference)
        if comparison.speedup is not None and comparison.speedup < SLOWER:
            return tried._replace(refusal=f"It is slower: {min(comparison.speedup, 0.99):.2f} times the speed.")
        if (early := comparison.early) and early.speedup < SLOWER_AT_ONCE:
            where = f"where the loop ends after {plural(early.trips, 'trip')}"
            return tried._replace(refusal=f"It is slower {where}: {early.speedup:.2f} times the speed.")
        if short.text != draft.text and (whole := mender.shop.judge(draft, goal)).verdict != "holds":
            return Tried(draft, whole, f"`{goal.expectation.text}` does not hold with it in the whole file.")
        if effect := mender.side_effect(draft, bool(comparison.calls)):
            return tried._replace(refusal=effect.difference, comparison=effect)
    except TimedOut:
        return Tried(draft, None, "Its build did not end.", is_unsettled=True)
    except SubfloorError as error:
        return Tried(draft, None, f"It does not compile: {_first_error(error)}")
    if tests and (failure := tests.failure(draft.text, draft.flags)):
        return tried._replace(refusal=f"The project's tests fail with it ({failure}).")
    tried = tried._replace(passed_own_tests=bool(tests and (tests.takes_flags or not draft.flags)))
    if is_foreign and tried.basis == "compiled":
        refusal = f"Nothing shows that it computes the same: it was not run, since {comparison.note}. Add --test."
        return tried._replace(refusal=refusal, is_unsettled=True)
    return tried
