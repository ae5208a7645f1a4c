"""The one vocabulary: what `inspect` prints and `check` tests."""

from typing import Literal

Verdict = Literal["holds", "fails", "unknown"]
