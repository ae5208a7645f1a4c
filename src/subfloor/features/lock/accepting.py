"""An entry with some of its failures accepted, and all else held as before."""

from collections.abc import Iterable, Sequence

from subfloor.features.lock.checking import Check
from subfloor.features.lock.comparing import FOLLOWS, WIDTHS
from subfloor.features.lock.cost import Difference, Facts
from subfloor.features.lock.findings import Finding, Spot
from subfloor.features.lock.records import NAMELESS, RULES, LockedFunction, LockedInput, LockedLoop, parts_of


def can_accept(check: Check, finding: Finding) -> bool:
    """What could not be paired, and the counts of format 1, take a whole refresh."""
    is_settled = finding.kind == "fails" or finding.difference is not None
    return finding.held is not None and is_settled and check.entry.holds != "counts"


def _with_followers(facts: Sequence[str], function: LockedFunction, now: Facts) -> Facts:
    """Today's values of these facts, and of those that went unreported because they follow from them."""
    names = {parts_of(fact)[0] for fact in facts}
    every = (*facts, *(fact for fact, leader in FOLLOWS.items() if leader in names))
    return {fact: now[fact] for fact in every if fact in function.facts and fact in now}


def _along_with_its_loop(
    function: LockedFunction, now: LockedFunction, difference: Difference | None
) -> LockedFunction:
    """What a function shows because of one loop was reported at that loop alone, and so is accepted there."""
    facts = [difference.fact] if difference and now.facts.get(difference.fact) == difference.now else []
    facts += WIDTHS if not difference or difference.fact in WIDTHS else ()
    own = [fact for fact in facts if fact in RULES and not RULES[fact].is_cost]
    return function._replace(facts={**function.facts, **_with_followers(own, function, now.facts)})


def accepted(check: Check, findings: Iterable[Finding]) -> LockedInput:
    functions: dict[int, LockedFunction] = dict(enumerate(check.entry.functions))
    loops: dict[Spot, LockedLoop | None] = {}
    for _, key, held, now, _, _, difference in findings:
        if held is None or held.function not in functions:
            continue
        if held.loop is not None:
            loops[held] = check.records[now.function].loops[now.loop] if now and now.loop is not None else None
            if now and check.records[now.function].key == functions[held.function].key:
                today = check.records[now.function]
                functions[held.function] = _along_with_its_loop(functions[held.function], today, difference)
        elif difference:
            function = functions[held.function]
            followers = _with_followers([difference.fact], function, check.records[now.function].facts) if now else {}
            facts = {**function.facts, **followers}
            functions[held.function] = function._replace(facts={**facts, difference.fact: difference.now})
        elif key.name != NAMELESS:
            del functions[held.function]
    kept = (
        function._replace(
            loops=tuple(filter(None, (loops.get(Spot(i, n), loop) for n, loop in enumerate(function.loops))))
        )
        for i, function in functions.items()
    )
    return check.entry._replace(functions=tuple(f for f in kept if f.facts or any(loop.facts for loop in f.loops)))
