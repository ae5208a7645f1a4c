"""Remedies and their combinations, the smallest patch first, until one passes its trial."""

import heapq
from itertools import count
from typing import NamedTuple

from subfloor.features.fix.draft import Assumption, Draft
from subfloor.features.fix.mender import Mender
from subfloor.features.fix.own_tests import OwnTests
from subfloor.features.fix.source_file import changed_lines
from subfloor.features.fix.trial import Tried, trial
from subfloor.features.fix.workshop import Judgement
from subfloor.host import deadline
from subfloor.host.progress import stage

_MAX_REWRITES = 3
_MAX_TRIALS = 40
_FASTER = 2  # A patch that gains less is kept in reserve, while a few more are tried.
_NOTICEABLE = 1.1
_NOISE = 0.97  # A larger patch must beat a smaller one by more than timing varies.
_SECOND_OPINIONS = 10
_LINES_FOR_ASSUMPTION = 4
_LINES_FOR_FLAG = 2


class Outcome(NamedTuple):
    fix: Tried | None
    refused: list[Tried]
    locked: Tried | None  # It passed, but assumes more than was allowed.
    is_cut_short: bool = False
    stopped: str = ""  # The remedy whose trial had no time to end, so that it neither passed nor was refused.


def _gains_nothing(tried: Tried) -> bool:
    """Such a patch is given only where no assumption would allow a better one."""
    return (tried.comparison.speedup or _FASTER) < _NOTICEABLE


class Search:
    def __init__(self, mender: Mender, allowed: frozenset[Assumption], tests: OwnTests | None) -> None:
        self._mender, self._allowed, self._tests = mender, allowed, tests
        self._waiting: list[tuple[int, int, int, Draft]] = []
        self._seen: set[tuple[str, frozenset[str]]] = set()
        self._order = count()
        self._refused: list[Tried] = []
        self._best: Tried | None = None
        self._on_trial: Draft | None = None

    def _extend(self, draft: Draft, judgement: Judgement) -> None:
        rewrites = sum(not change.is_hint for change in draft.changes)
        may_rewrite = rewrites == len(draft.changes) < _MAX_REWRITES
        wanted = draft.changes[-1].leads_to if draft.changes else ()
        for change in self._mender.changes(draft, judgement):
            deadline.seconds_left()
            if wanted and change.remedy not in wanted:
                continue
            after = draft.after(change)
            key = after.text, frozenset(after.flags)
            if key in self._seen or not (change.is_hint or may_rewrite):
                continue
            self._seen.add(key)
            if change.leads_to:
                self._extend(after, judgement._replace(failing=after.marks))
            else:
                self._queue(after)

    def _follow_up(self, tried: Tried) -> None:
        """What to try after a refusal. Nothing is built on a draft whose results differ."""
        draft, comparison = tried.draft, tried.comparison
        if comparison.excuse:
            last = draft.changes[-1]._replace(assumes=draft.changes[-1].assumes | {comparison.excuse})
            self._queue(draft._replace(changes=(*draft.changes[:-1], last)))
        elif tried.judgement and not comparison.difference:
            self._extend(draft, tried.judgement)

    def _queue(self, draft: Draft) -> None:
        size = (
            changed_lines(self._mender.start.text, draft.text) + len(draft.changes) + _LINES_FOR_FLAG * len(draft.flags)
        )
        size += _LINES_FOR_ASSUMPTION * len(draft.assumes)
        size += _LINES_FOR_FLAG * sum(change.is_second_choice for change in draft.changes)
        heapq.heappush(self._waiting, (len(draft.assumes - self._allowed), size, next(self._order), draft))

    def run(self, judgement: Judgement) -> Outcome:
        """`judgement` is that of the start."""
        try:
            self._extend(self._mender.start, judgement)
            return self._search()
        except deadline.OutOfTime:
            stopped = self._on_trial.remedy if self._on_trial and not self._best else ""
            return Outcome(self._best, self._refused, None, not self._best, stopped)

    def _try(self, draft: Draft, tests: OwnTests | None) -> Tried:
        deadline.seconds_left()
        self._on_trial = draft
        with stage(f"Trying {draft.remedy} on {self._mender.goal.function}, which runs it"):
            tried = trial(self._mender, draft, tests)
        self._on_trial = None
        return tried

    def _search(self) -> Outcome:
        refused, left, lacking = self._refused, _MAX_TRIALS, 0
        while self._waiting:
            (needs, _, _, draft), best = heapq.heappop(self._waiting), self._best
            if best and (needs or not left) and not _gains_nothing(best):
                break
            left, lacking = _MAX_TRIALS // 2 if needs > lacking else left, needs
            if not left:
                continue
            left -= 1
            tried = self._try(draft, None if needs else self._tests)
            if tried.refusal:
                refused.append(tried)
                self._follow_up(tried)
            elif needs and best and _gains_nothing(tried):
                continue
            elif needs:
                refused += [best._replace(refusal="It gains nothing.")] if best else []
                return Outcome(None, refused, tried)
            elif (tried.comparison.speedup or _FASTER) >= _FASTER:
                return Outcome(tried, refused, None)
            elif not best or (tried.comparison.speedup or 0) * _NOISE > (best.comparison.speedup or 0):
                self._best, left = tried, min(left, _SECOND_OPINIONS)
        return Outcome(self._best, refused, None)
