"""Whether each fact is better or worse than the lock has it."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Literal

from subfloor.arch import parse_target
from subfloor.features.lock.cost import (
    MARGIN,
    Difference,
    Facts,
    changes_in_cost,
    growth,
    number,
    of_callee,
    of_slow_kinds,
)
from subfloor.features.lock.records import Held, Holds, LockedFunction, LockedLoop, Recipe, Slack, parts_of, rule_of
from subfloor.model.errors import SubfloorError

_GAINS = ("vectorized", "vector_bits", "load_bits", "tensor_cores")
FOLLOWS = {"vector_bits": "vectorized", "spill_bytes": "spills", "calls": "callees", "launch_occupancy": "occupancy"}
WIDTHS = ("vectorized", "vector_bits")
# These move with register allocation and layout, and cost little by themselves.
INCIDENTAL = frozenset(
    {"branches", "callees", "calls", "instructions", "registers", "shared_bytes", "stack_bytes", "vector_loads"}
)
_INCIDENTAL_ON_A_CPU = INCIDENTAL | {"spills", "spill_bytes", "spilling_loops", "undecided", "vector_loops"}
# Code with none of these is the remains of a scalar loop, which are judged with the code around them.
_WORTH_KNOWING = (*_GAINS, "cost", "instructions", "abi_ok", "registers", "shared_bytes", "stack_bytes")
_ROUNDING = 1e-9
_EACH_IMPLIES_THOSE_BEFORE = ("sse3", "ssse3", "sse4.1", "sse4.2", "avx", "avx2", "avx512f")

Heat = Literal["in a loop", "likely"] | None
"""Whether a function is as good as the body of a loop."""


def _promised(recipe: Recipe, target: str) -> frozenset[str]:
    """The features that the input was built or picked for, which its code may take up freely."""
    features = {flag.removeprefix("-m") for flag in recipe.flags if flag.startswith("-m")}
    features.update(
        *(_EACH_IMPLIES_THOSE_BEFORE[:n] for n, name in enumerate(_EACH_IMPLIES_THOSE_BEFORE) if name in features)
    )
    for name in filter(None, (target, recipe.target)):
        with suppress(SubfloorError, KeyError):
            features |= parse_target(name).features
    return frozenset(features)


def _has_gained(locked: Facts, now: Facts) -> bool:
    pairs = ((locked[fact], now.get(fact)) for fact in _GAINS if fact in locked)
    return any(isinstance(a, int) and isinstance(b, int) and b > a for a, b in pairs)


def _widths(function: LockedFunction) -> float:
    return sum(number(loop.facts, "vector_bits") for loop in function.loops)


def _value(now: Facts, fact: str) -> Held:
    """A new launch bound changes the block size that occupancy is given for."""
    name = parts_of(fact)[0]
    others = (now[other] for other in now if name == "occupancy" and other.startswith(name))
    return now[fact] if fact in now else next(others, None)


def _cannot_get_worse(difference: Difference) -> bool:
    rule = rule_of(difference.fact)
    return not difference.before if rule.worse == "lower" else rule.kind is bool and bool(difference.before)


class Thresholds:
    """What the code of one input, for one target, is held to."""

    def __init__(self, slack: Mapping[str, Slack], recipe: Recipe, target: str, holds: Holds) -> None:
        self.holds = holds
        self._slack = slack
        self._promised = _promised(recipe, target)

    def of_function(self, locked: LockedFunction, now: LockedFunction, heat: Heat = None) -> list[Difference]:
        if not locked.facts:
            return []
        # A loop that is newly vectorized brings set-up code with it, even where another already was.
        is_wider = bool(locked.loops) and _widths(now) > _widths(locked)
        facts = {**now.sight.sizes, **now.facts}
        found = self._differences(locked.facts, facts, None if is_wider or _has_gained(locked.facts, facts) else 1)
        size = number(locked.facts, "instructions")
        is_longer = not locked.loops and number(facts, "instructions") > size + MARGIN.of(size)
        found = self._weighed(found, locked.facts, () if is_longer else WIDTHS)
        if not heat or self.holds == "counts":
            return found
        of_cost = list(of_slow_kinds(locked.facts, facts, None, self._slack))
        if heat == "in a loop" and not of_cost and not _has_gained(locked.facts, facts):
            of_cost += of_callee(locked.facts, facts, self._slack.get("cost", MARGIN))
        told = {d.fact for d in of_cost}
        return [*(d for d in found if d.fact not in told), *of_cost]

    def of_loop(self, locked: LockedLoop, now: LockedLoop) -> list[Difference]:
        facts = {**now.sight.sizes, **now.facts}
        scale: float | None = None
        if not _has_gained(locked.facts, facts) and (now.mix or facts.get("calls") is None):
            before, copies = number(locked.facts, "unroll"), number(facts, "unroll")
            scale = max(copies / before, 1) if before else 1
        found = self._differences(locked.facts, facts, scale)
        if self.holds == "counts":
            return found
        # Width is only a means, so the estimate has the last word on it.
        times = growth(locked.facts, facts) if locked.is_innermost and now.is_innermost else None
        found = self._weighed(found, locked.facts, ("vector_bits",) if times and times <= 1 else ())
        of_cost = changes_in_cost(locked, now, self._slack)
        if any(d.fact == "cost" and d.kind == "worse" for d in of_cost):
            found = [d for d in found if d.kind != "better" or d.fact not in WIDTHS]
        if any(d.kind == "worse" and d.fact in _GAINS for d in found):
            of_cost = [d for d in of_cost if d.fact != "cost"]
        if any(d.kind == "worse" and d.fact != "cost" for d in of_cost):
            of_cost = [d for d in of_cost if d.fact != "cost"]
        told = {d.fact for d in of_cost}
        return [*of_cost, *(d for d in found if d.fact not in told)]

    def of_totals(self, locked: Facts, now: Facts) -> list[Difference]:
        found = self._weighed(self._differences(locked, now, 1), locked, ())
        is_murkier = any(d.fact == "undecided" and d.kind == "worse" for d in found)
        # A loop that is missing from a count may be one of those that can no longer be judged.
        return [
            d._replace(kind="unknown")
            if is_murkier and d.kind == "worse" and d.fact.startswith(("undecided", "vector_loops"))
            else d
            for d in found
        ]

    def _weighed(self, found: list[Difference], locked: Facts, also_incidental: tuple[str, ...]) -> list[Difference]:
        if self.holds != "cost":
            return found
        is_gpu = "tensor_cores" in locked
        incidental = {*(INCIDENTAL if is_gpu else _INCIDENTAL_ON_A_CPU), *also_incidental}

        def weighed(difference: Difference) -> Difference:
            fact, kind = parts_of(difference.fact)[0], difference.kind
            # A kernel's first stack is in slow memory. Unknown calls mean that the code itself was not read.
            matters = (is_gpu and fact == "stack_bytes" and not difference.before) or (fact, kind) == (
                "calls",
                "unknown",
            )
            is_idle = kind == "unknown" and (_cannot_get_worse(difference) or not any(map(locked.get, _WORTH_KNOWING)))
            is_wider = kind == "better" and fact in WIDTHS
            is_light = (fact in incidental and not matters and not is_wider) or is_idle
            return difference._replace(kind="incidental") if is_light else difference

        return list(map(weighed, found))

    def _differences(self, locked: Facts, now: Facts, scale: float | None) -> list[Difference]:
        """Sizes may grow by the scale; without one they cannot be compared."""
        found = list(self._each(locked, now, scale))
        # One cause is reported once.
        kinds = {parts_of(d.fact)[0]: d.kind for d in found}
        is_narrower = any(kinds.get(fact) == "worse" for fact in _GAINS)
        return [
            d
            for d in found
            if kinds.get(FOLLOWS.get(d.fact, "")) != d.kind and not (is_narrower and rule_of(d.fact).is_size)
        ]

    def _each(self, locked: Facts, now: Facts, scale: float | None) -> Iterator[Difference]:
        for fact, before in locked.items():
            rule = rule_of(fact)
            if before is None or rule.worse is None or rule.is_cost or (rule.is_size and scale is None):
                continue
            value = _value(now, fact)
            if isinstance(before, frozenset):
                allowed = before | self._promised if fact == "needs" else before
                if not isinstance(value, frozenset):
                    yield Difference(fact, "unknown", before, None, allowed)
                elif not value <= allowed or value < before:
                    yield Difference(fact, "better" if value < before else "worse", before, value, allowed)
                continue
            sign = 1 if rule.worse == "higher" else -1
            limit = self._limit(fact, before * (scale or 1) if rule.is_size else before, sign)
            if not isinstance(value, int | float):
                yield Difference(fact, "unknown", before, None, limit)
            elif sign * (value - limit) > _ROUNDING:
                yield Difference(fact, "worse", before, value, limit)
            elif sign * (value - before) < -_ROUNDING:
                yield Difference(fact, "better", before, value, limit)

    def _limit(self, fact: str, value: float, sign: int) -> bool | int | float:
        kind, slack = rule_of(fact).kind, self._slack.get(parts_of(fact)[0])
        if kind is bool:
            return bool(value)
        limit = max(value + sign * (slack.of(value) if slack else 0), 0)
        return round(limit, 4) if kind is float else int(sign * ((sign * limit + _ROUNDING) // 1))
