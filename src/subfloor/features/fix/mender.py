"""What the search needs to know of a language. Only `changes` has to be written."""

from collections.abc import Iterable
from typing import NamedTuple

from subfloor.features.fix.draft import Assumption, Change, Draft
from subfloor.features.fix.workshop import Goal, Judgement, Workshop
from subfloor.model.program import Build


class EarlyExit(NamedTuple):
    trips: int
    speedup: float


class Comparison(NamedTuple):
    """Of a draft with the original, by running both."""

    calls: int = 0  # On which they agreed. With none, `note` says why they were not run.
    speedup: float | None = None
    difference: str = ""  # What the draft did otherwise.
    note: str = ""
    excuse: Assumption | None = None  # With this assumed, the difference would be none.
    early: EarlyExit | None = None  # The worst that was timed, of a loop that can end before its bound.


class Mender:
    """One for each goal. `Workshop.judge` reads the verdict, and the search does the rest of the trial."""

    expectation = "vectorized"  # Where the user gives none.
    is_about_loops = True  # Otherwise the goals are whole functions, as for kernels.

    @staticmethod
    def other_files(build: Build) -> Iterable[str]:
        """Those that may be patched beside the input."""
        return ()

    @staticmethod
    def needs_overlay(build: Build, text: str) -> bool:
        """Whether a copy of the input, with this text, would not find the files that it names."""
        return False

    def __init__(self, shop: Workshop, goal: Goal, start: Draft, build: Build) -> None:
        """`start` is marked at the first character of the goal's loop, if it has one."""
        self.shop, self.goal, self.start, self.build = shop, goal, start, build

    def cause(self, judgement: Judgement) -> str:
        """Why the expectation does not hold at the start."""
        return judgement.advice

    def changes(self, draft: Draft, judgement: Judgement) -> Iterable[Change]:
        """The next steps from a draft that is not yet good enough, whatever they assume."""
        return ()

    def shortened(self, draft: Draft) -> Draft:
        """One that builds faster to the same code, with the same lines. What passes is built again in full."""
        return draft

    def proves(self, draft: Draft) -> bool:
        """Whether analysis alone shows that it computes the same, on every input and with nothing assumed."""
        return False

    def side_effect(self, draft: Draft, was_run: bool) -> Comparison | None:
        """What it changes in code that `compare` does not run."""
        return None

    def is_touched_by(self, change: Change) -> bool:
        """Whether someone else's patch seems meant for this goal."""
        return False

    def adopted(self, draft: Draft) -> Draft:
        """Someone else's patch, marked at the loops that have taken the place of the goal's."""
        return draft

    def compare(self, draft: Draft, is_foreign: bool) -> Comparison:
        """A foreign draft may have changed anything, and no analysis vouches for it."""
        return Comparison(note="this language has no harness")
