"""Better or worse, by the lock's judgement: by what a loop does, and what each element costs."""

from collections.abc import Sequence
from typing import NamedTuple

from subfloor.facts.scope import Scope
from subfloor.features.diff.changes import Change, Facts, Tone, gravity
from subfloor.features.lock.comparing import INCIDENTAL, WIDTHS, Thresholds
from subfloor.features.lock.cost import MARGIN, growth, longest, number, own_growth
from subfloor.features.lock.readings import Reading
from subfloor.features.lock.records import Recipe
from subfloor.features.lock.wording import summary_of

_TONES: dict[str, Tone] = {"worse": "worse", "better": "better", "unknown": "unknown"}
_OF_SPILLS = ("spills", "spill_bytes")
_OF_KINDS = ("divides", "atomics", "bounds_checks")


class Weighed(NamedTuple):
    changes: list[Change]
    cost: float | None  # For each element, as a multiple of what it was.


def of_loop(found: Sequence[Change], left: Scope, right: Scope) -> Weighed:
    before, now = Reading(left).as_loop(), Reading(right).as_loop()
    differences = Thresholds({}, Recipe(""), right.function.target.name, "cost").of_loop(before, now)
    tones = {d.fact: _TONES[d.kind] for d in differences if d.kind in _TONES}
    times = growth(before.facts, now.facts) if before.is_innermost and now.is_innermost else None
    is_gpu = right.function.target.is_gpu

    def tone(change: Change) -> Tone:
        if change.fact in WIDTHS:
            # Unrolled into the loop around it on both sides, it costs what that loop does.
            is_no_gain = times >= 1 if times else bool(now.facts.get("gathers")) or not (left.main or right.main)
            return "changed" if change.tone == "better" and is_no_gain else tones.get(change.fact, "changed")
        if change.fact in _OF_SPILLS and not is_gpu:
            return "worse" if "spill_stores" in tones else "changed"
        if change.fact in (*INCIDENTAL, *_OF_KINDS):
            return tones.get("callees" if change.fact == "calls" else change.fact, "changed")
        return change.tone

    changes = [change if change.tone == "unknown" else change._replace(tone=tone(change)) for change in found]
    said = {*(change.fact for change in found), "callees", "spill_stores"}
    for difference in differences:
        is_untold = difference.fact in ("cost", "x87", "gathers") or difference.fact not in said
        if is_untold and difference.kind in ("worse", "better") and difference.fact not in (*WIDTHS, *_OF_SPILLS):
            sentence = summary_of(difference).removeprefix("It ").replace(" in the lock", "").rstrip(".")
            changes.append(Change(difference.fact, tones[difference.fact], sentence[0].lower() + sentence[1:]))
    return Weighed(
        sorted(changes, key=gravity), times or (own_growth(before.facts, now.facts) if "cost" in tones else None)
    )


def of_function(found: Sequence[Change], of_loops: Sequence[Change], is_gpu: bool) -> list[Change]:
    """In a function with loops, time goes to them, so its counts are better or worse only where a loop's are."""
    borne_out = {(change.fact, change.tone) for change in of_loops}
    is_costlier = ("cost", "worse") in borne_out

    def stands(change: Change) -> bool:
        if change.fact in WIDTHS:
            return change.tone != "better" or (not is_costlier and any((f, "better") in borne_out for f in WIDTHS))
        is_count = change.fact in (*INCIDENTAL, *_OF_KINDS, *(() if is_gpu else _OF_SPILLS))
        return not is_count or change.tone == "unknown" or (change.fact, change.tone) in borne_out

    return [change if stands(change) else change._replace(tone="changed") for change in found]


def without_loops(found: Sequence[Change], before: Facts, now: Facts) -> list[Change]:
    """A CPU function's counts are better or worse only where its length has moved past the margin, the same way."""
    is_longer = number(now, "instructions") > longest(before, MARGIN)
    is_shorter = number(before, "instructions") > longest(now, MARGIN)
    standing = ("unknown", "worse" if is_longer else "better" if is_shorter else "changed")
    counts = (*INCIDENTAL, *_OF_SPILLS)
    return [c._replace(tone="changed") if c.fact in counts and c.tone not in standing else c for c in found]
