"""Whether a loop has changed in kind, or costs more for each element. The lock and `diff` both go by this."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from subfloor.features.lock.records import POINTER, Held, LockedLoop, Slack

MARGIN = Slack(25, is_percent=True)
SLOW_KINDS = ("atomics", "divides", "x87", "gathers", "bounds_checks")

_SURE_MARGIN = Slack(10, is_percent=True)
_LEAST_GROWTH = 0.5  # Cycles for each trip, below which the model cannot tell.
_LEAST_OWN_GROWTH = 2  # The same around other loops, whose set-up varies by that much.
_CALL_INSTRUCTIONS = 15  # What a call and the loop around it are taken to cost.
_WORD_TO_BYTES = 4

Facts = Mapping[str, Held]


class Difference(NamedTuple):
    fact: str
    kind: Literal["worse", "unknown", "better", "incidental"]
    before: Held
    now: Held
    limit: Held  # The worst value that would pass.


def number(facts: Facts, fact: str) -> float:
    value = facts.get(fact)
    return value if isinstance(value, int | float) else 0


def members(facts: Facts, fact: str) -> frozenset[str]:
    value = facts.get(fact)
    return value if isinstance(value, frozenset) else frozenset()


def _ratio(before: Facts, now: Facts, fact: str) -> float | None:
    return number(now, fact) / number(before, fact) if before.get(fact) and now.get(fact) else None


class Scale(NamedTuple):
    """How many times as much one trip does now. The two differ where the elements may have changed in size."""

    least: float
    most: float


def scale_of(before: Facts, now: Facts) -> Scale | None:
    if "vector_loads" in before:  # On a GPU, a trip that loads as much is taken to do as much.
        is_same = all(
            before.get(fact) == now.get(fact) for fact in ("vector_loads", "load_bits", "store_bits", "branches")
        )
        return Scale(1, 1) if is_same and before["vector_loads"] else None
    by_count, by_bytes = _ratio(before, now, "elements"), _ratio(before, now, "most_step")
    if by_bytes != _ratio(before, now, "least_step"):
        by_bytes = None
    if not (by_count or by_bytes):
        is_as_wide = all(before.get(fact) == now.get(fact) for fact in ("vectorized", "vector_bits"))
        by_count = _ratio(before, now, "unroll") if is_as_wide else None
    if by_count and by_bytes and before.get("vectorized") and now.get("vectorized"):
        by_bytes = None
    elif by_count and by_bytes and by_bytes * _WORD_TO_BYTES <= by_count:  # It took words, and now takes bytes.
        by_count = None
    found = [ratio for ratio in (by_count, by_bytes) if ratio]
    return Scale(min(found), max(found)) if found else None


def growth(before: Facts, now: Facts) -> float | None:
    """The cost for each element, as a multiple of what it was. Where that is open, the nearest to 1."""
    scale, ratio = scale_of(before, now), _ratio(before, now, "cost")
    return min(max(1, ratio / scale.most), ratio / scale.least) if scale and ratio else None


def _of_cost(before: Facts, now: Facts, margin: Slack) -> Iterator[Difference]:
    was, times = number(before, "cost"), growth(before, now)
    if was and not now.get("cost") and number(now, "calls") <= number(before, "calls"):
        yield Difference("cost", "unknown", was, None, was)
    if times is None:
        return
    cost, limit = round(was * times, 2), round(was + max(margin.of(was), _LEAST_GROWTH), 2)
    # The model foresees every branch, so it cannot weigh a branch against the selection that replaced it.
    per_trip = number(now, "cost") / was / times
    is_selected = number(now, "branches") < number(before, "branches") * per_trip and before.get("branches") != 1
    is_no_longer = number(now, "instructions") <= (number(before, "instructions") * per_trip) * limit / was
    if cost > limit and not (is_selected and is_no_longer):
        yield Difference("cost", "worse", was, cost, limit)
    elif was > cost + max(margin.of(cost), _LEAST_GROWTH * times):
        yield Difference("cost", "better", was, cost, limit)


def own_growth(before: Facts, now: Facts) -> float | None:
    """Around other loops, only what every trip pays counts as added, and it is weighed against the whole trip."""
    if not (before.get("own_cost") and now.get("own_cost")):
        return None
    other = number(before, "other_cost")
    return (number(now, "own_cost") + min(other, number(now, "other_cost"))) / (number(before, "own_cost") + other)


def _of_own_cost(before: Facts, now: Facts, margin: Slack) -> Iterator[Difference]:
    was = round(number(before, "own_cost") + number(before, "other_cost"), 2)
    cost, limit = round(was * (own_growth(before, now) or 1), 2), round(was + max(margin.of(was), _LEAST_OWN_GROWTH), 2)
    if cost > limit:
        yield Difference("cost", "worse", was, cost, limit)


def longest(function: Facts, margin: Slack) -> int:
    """The instructions that a function without loops may grow to, before a call to it costs more than the margin."""
    length = number(function, "instructions")
    return int(length + margin.of(length + _CALL_INSTRUCTIONS))


def of_callee(before: Facts, now: Facts, margin: Slack) -> Iterator[Difference]:
    """A function that a loop calls is a part of each trip. Its length is its cost only where it has one way through."""
    allowed = members(before, "callees")
    is_straight = before.get("branches") == now.get("branches") == 0 and before.get("calls") == now.get("calls")
    if (new := members(now, "always_calls") - allowed) and before.get("callees") is not None:
        yield Difference("callees", "worse", allowed, allowed | new, allowed)
    elif is_straight and number(now, "instructions") > (limit := longest(before, margin)):
        yield Difference("instructions", "worse", before["instructions"], now["instructions"], limit)


def _of_calls(before: LockedLoop, now: LockedLoop) -> Iterator[Difference]:
    """Around other loops, only a call that no trip avoids is likely to matter."""
    allowed = members(before.facts, "callees")
    fact = "callees" if before.is_innermost else "always_calls"
    new = members(now.facts, fact) - allowed
    is_direct_now = POINTER in allowed and number(now.facts, "calls") <= number(before.facts, "calls")
    if new and before.mix and before.facts.get("callees") is not None and not is_direct_now:
        yield Difference("callees", "worse", allowed, allowed | new, allowed)


def of_slow_kinds(before: Facts, now: Facts, scale: Scale | None, slack: Mapping[str, Slack]) -> Iterator[Difference]:
    """Without a scale, only the first of a kind counts: compilers copy code."""
    is_gpu = "tensor_cores" in before  # There, those that are held are listed even when 0.
    for fact in (fact for fact in SLOW_KINDS if fact in before or not is_gpu):
        was, count = int(number(before, fact)), int(number(now, fact))
        limit = int(was * max(scale.most if scale else 1, 1) + (slack[fact].of(was) if fact in slack else 0))
        if count > limit and (scale or not was):
            yield Difference(fact, "worse", was, count, limit)
        elif was and not count:
            yield Difference(fact, "better", was, count, limit)


def added_work(before: LockedLoop, now: LockedLoop) -> Counter[str]:
    """The kinds of work that there is more of, for each element."""
    scale = scale_of(before.facts, now.facts)
    times = scale.most if scale else 1
    return now.work - Counter({kind: int(count * times) for kind, count in before.work.items()})


def _margin(before: LockedLoop, now: LockedLoop) -> Slack:
    """The estimate is at its surest where a trip has one way round, and does all that it did and more.
    On a GPU, further instructions may well buy fewer waits."""
    is_straight = before.facts.get("branches") == now.facts.get("branches") == 1 and "vector_loads" not in before.facts
    is_as_long = scale_of(before.facts, now.facts) == Scale(1, 1)
    return _SURE_MARGIN if is_straight and is_as_long and before.work < now.work else MARGIN


def _of_spills(before: LockedLoop, now: LockedLoop, is_costlier: bool, slack: Slack) -> Iterator[Difference]:
    """Spills come and go with register allocation. The first in an innermost loop counts, and any that cost much."""
    was, stores = int(number(before.facts, "spill_stores")), int(number(now.facts, "spill_stores"))
    limit = int(was + slack.of(was))
    added = added_work(before, now)
    computed = sum(count for kind, count in added.items() if kind not in ("load", "store"))
    is_first = before.is_innermost and now.is_innermost and before.facts.get("spill_bytes") == 0
    # Nothing waits for a lone store whose value is wanted only after the loop.
    is_idle = stores == 1 and not added["load"] and not is_costlier
    if stores > limit and ((is_first and not is_idle) or (is_costlier and stores - was > computed)):
        yield Difference("spill_stores", "worse", was, stores, limit)


def changes_in_cost(before: LockedLoop, now: LockedLoop, slack: Mapping[str, Slack]) -> list[Difference]:
    are_innermost = before.is_innermost and now.is_innermost
    scale = scale_of(before.facts, now.facts) if are_innermost else None
    margin = slack.get("cost") or _margin(before, now)
    of_cost = list((_of_cost if are_innermost else _of_own_cost)(before.facts, now.facts, margin))
    is_costlier = any(difference.kind == "worse" for difference in of_cost)
    return [
        *of_slow_kinds(before.facts, now.facts, scale, slack),
        *_of_calls(before, now),
        *_of_spills(before, now, is_costlier, slack.get("spill_stores", Slack(0, is_percent=False))),
        *of_cost,
    ]
