"""Record facts in the lock."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, NamedTuple

from subfloor.facts.evidence import Compiled, compiled
from subfloor.facts.selection import Selector
from subfloor.features.check import configuration
from subfloor.features.check.launched import launched
from subfloor.features.check.results import at
from subfloor.features.lock import store
from subfloor.features.lock.recipes import input_for, is_for, lacks_target, recipe_for
from subfloor.features.lock.recording import followed, record
from subfloor.features.lock.records import NAMELESS, UNNAMED, Lock, LockedInput, Recipe, Slack, parse_slack
from subfloor.loading import load
from subfloor.model.errors import SubfloorError
from subfloor.model.grouping import grouped
from subfloor.model.names import short_name
from subfloor.model.program import Input
from subfloor.operations.fields import Option
from subfloor.operations.options import Functions, Lockfile, LoopLine


class LockRequest(NamedTuple):
    input: Input | None = None  # None refreshes every input, unless slack is given.
    functions: Functions = ()
    line: LoopLine = None
    slack: Annotated[
        tuple[str, ...],
        Option("--slack FACT=N", "how much worse a count may get, such as registers=4 or cost=50%; 0 removes it"),
    ] = ()
    lockfile: Lockfile = None
    configuration: Annotated[str | None, Option("--config FILE", "where a first lock takes its inputs from")] = None
    is_strict: Annotated[
        bool | None,
        Option("--strict", "hold every count too, for constant-time and hand-tuned code (default: as it was)"),
    ] = None


class Recorded(NamedTuple):
    input: str
    functions: int
    loops: int
    unknown: int  # Facts that are not known, and so are not held.
    has_nameless: bool
    unread: list[str]
    dropped: list[str]  # Functions that the entry held before.
    build: Compiled | None
    is_strict: bool


class LockReport(NamedTuple):
    lock: str
    is_changed: bool
    recorded: list[Recorded]
    removed: list[str]
    slack: dict[str, str]
    accepted: Sequence[str] = ()

    @property
    def status(self) -> int:
        return 0


def slack_from(settings: Iterable[str]) -> dict[str, Slack]:
    return dict(parse_slack(*setting.partition("=")[::2]) for setting in settings)


def _path(request: LockRequest) -> str:
    if found := request.lockfile or store.find():
        return os.path.abspath(found)
    beside = request.configuration or configuration.find()
    return os.path.abspath(os.path.join(os.path.dirname(beside or ""), store.NAME))


def _configured(request: LockRequest, root: str) -> list[Recipe]:
    selections = grouped((entry.input, entry.functions) for entry in configuration.entries(request.configuration))
    if not selections:
        raise SubfloorError("There is nothing to lock yet. Name an input, or add a [[check]] to subfloor.toml.")
    return [
        recipe_for(given, [name for names in each for name in names] if all(each) else (), None, root)
        for given, each in selections.items()
    ]


def _summary(entry: LockedInput, replaced: Sequence[LockedInput], selector: Selector) -> Recorded:
    named = [function for function in entry.functions if function.key.name not in (NAMELESS, UNNAMED)]
    dropped = {f.key for old in replaced for f in old.functions} - {function.key for function in entry.functions}
    return Recorded(
        str(entry.recipe),
        len(named),
        sum(bool(loop.facts) for function in entry.functions for loop in function.loops),
        sum(value is None for function in entry.functions for value in function.values),
        len(named) < len(entry.functions),
        [" ".join(filter(None, part)) or entry.recipe.path for part in entry.unread],
        sorted(f"{short_name(key.name)} on {key.target}" for key in dropped if key.name != UNNAMED),
        compiled(selector.program.build),
        entry.holds == "both",
    )


def _spelled(slack: Mapping[str, Slack]) -> dict[str, str]:
    return {fact: str(amount) for fact, amount in sorted(slack.items()) if amount.amount}


def lock(request: LockRequest) -> LockReport:
    """Record the facts of one input, or of all, in subfloor.lock. Source is compiled first; nothing in it is run."""
    path, slack = _path(request), slack_from(request.slack)
    root, before = store.folder_of(path), store.load(path) or Lock({}, ())
    if not os.path.isdir(root):
        raise SubfloorError(f"There is no folder {root} to keep the lock in. Make it first.")
    work: list[tuple[Recipe, LockedInput | None]]
    if request.input:
        each = request.input.for_each_target()
        work = [(recipe_for(given, request.functions, request.line, root), None) for given in each]
    elif not before.inputs:
        work = [(recipe, None) for recipe in _configured(request, root)]
    else:  # Setting slack must not accept, in passing, whatever the code has become.
        work = [] if slack and request.is_strict is None else [(entry.recipe, entry) for entry in before.inputs]
    added, refreshed, summaries = list[LockedInput](), dict[Recipe, LockedInput](), []
    for recipe, old in work:
        replaced = [old] if old else [other for other in before.inputs if other.recipe.identity == recipe.identity]
        is_strict = any(other.holds == "both" for other in replaced) if request.is_strict is None else request.is_strict
        with at("" if request.input else str(recipe)):
            given = input_for(recipe, root)
            selector = launched(load(given), given)
            if given.target and lacks_target(given):
                raise SubfloorError(
                    f"{given.path} has only PTX for {given.target}, and an estimate cannot be locked. "
                    "Lock the PTX itself, with a target such as compute_80."
                )
            entry = record(selector, followed(selector, old) if old else recipe, root, "both" if is_strict else "cost")
        if old:
            refreshed[recipe] = entry
        else:
            added.append(entry)
        summaries.append(_summary(entry, replaced, selector))

    def change(current: Lock) -> Lock:
        identities = {entry.recipe.identity for entry in added}
        kept = [refreshed.get(e.recipe, e) for e in current.inputs if e.recipe.identity not in identities]
        merged = {fact: amount for fact, amount in {**current.slack, **slack}.items() if amount.amount}
        return Lock(merged, tuple({entry.recipe: entry for entry in (*kept, *added)}.values()))

    is_changed = store.update(path, change)
    return LockReport(os.path.relpath(path), is_changed, summaries, [], _spelled({**before.slack, **slack}))


def unlock(given: Input, line: str | None, lockfile: str | None) -> LockReport:
    """Drop an input from subfloor.lock: every entry for it, or those with the given compiler, target and line."""
    path, before = required_lock(lockfile)
    root = store.folder_of(path)
    asked = recipe_for(given, (), line, root).identity[1:]
    unwanted = [
        entry.recipe
        for entry in before.inputs
        if is_for(entry.recipe, given.path, root)
        and all(part in ("", own) for part, own in zip(asked, entry.recipe.identity[1:], strict=True))
    ]
    if not unwanted:
        held = ", ".join(str(entry.recipe) for entry in before.inputs) or "nothing"
        raise SubfloorError(f"The lock has no such entry for {given.path}. It holds {held}.")
    store.update(path, lambda now: now._replace(inputs=tuple(e for e in now.inputs if e.recipe not in unwanted)))
    return LockReport(os.path.relpath(path), True, [], list(map(str, unwanted)), _spelled(before.slack))


def required_lock(lockfile: str | None) -> tuple[str, Lock]:
    path = lockfile or store.find()
    found = store.load(path) if path else None
    if not path or not found:
        missing = lockfile or f"{store.NAME} here or above"
        raise SubfloorError(f"There is no {missing}. Make one with `subfloor lock INPUT`, and commit it.")
    return os.path.abspath(path), found
