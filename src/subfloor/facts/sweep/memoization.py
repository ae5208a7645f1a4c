"""Answers about many functions: remembered where nothing that they rest on has changed, and else worked out."""

import re
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from subfloor.facts.scope import Scope
from subfloor.facts.selection import Selector
from subfloor.facts.sweep import is_large, sweep
from subfloor.facts.sweep.cache import Entry, FactCache, pack, unpack
from subfloor.facts.sweep.places import Move, Moved, Places, fingerprint
from subfloor.facts.sweep.reads import Reads, asked_again, watching
from subfloor.model.program import Function

Answer = TypeVar("Answer")

_ADDRESS = re.compile(r"0x[0-9a-f]|sub_[0-9a-f]")


class Topic(NamedTuple, Generic[Answer]):
    name: str  # It spells out all that the answer depends on, but for the program.
    compute: Callable[[Scope], Answer]  # Named tuples and built-in values alone.
    moved: Callable[[Answer, Scope, Move], Answer]  # For the same code elsewhere. It may raise Moved.


def require_no_address(*sentences: str) -> None:
    if any(map(_ADDRESS.search, sentences)):
        raise Moved


class _Memo:
    def __init__(self, selector: Selector, topics: Sequence[Topic[Any]], outlives_edits: bool) -> None:
        self._selector, self._topics = selector, {topic.name: topic for topic in topics}
        self._outlives_edits = outlives_edits
        self.cache = FactCache(selector.program, selector.sources)

    def is_complete(self, entry: Entry | None) -> bool:
        return entry is not None and self._topics.keys() <= entry.answers.keys()

    def _carried_over(self, function: Function, key: str, places: Places) -> Entry | None:
        for entry in self.cache.of_same_code(key, function.symbol):
            old, before = unpack(entry.grounds)
            move = Move(old, places)
            if (reads := asked_again(before, function, places, move)) is None:
                continue
            answers = dict(entry.answers) if move.is_still else {}
            for name in () if move.is_still else self._topics.keys() & entry.answers.keys():
                try:
                    scope = self._selector.scope(function)
                    answers[name] = pack(self._topics[name].moved(unpack(entry.answers[name]), scope, move))
                except Moved:
                    continue
            return Entry(answers, entry.sources, key, pack((places, reads)), function.symbol)
        return None

    def completed(self, function: Function) -> tuple[Entry, bool]:
        """And whether it may be remembered."""
        key, places = (self._outlives_edits and fingerprint(function)) or ("", None)
        known = self.cache.of_same_file(function) or (places and self._carried_over(function, key, places))
        if known and self.is_complete(known):
            return known, True
        answers = dict(known.answers) if known else {}
        sources = self._selector.sources
        sources.consulted = set(known.sources if known else ())
        with (
            watching(function, places) if places else nullcontext() as watch,
            self._selector.passing(function) as scope,
        ):
            answers |= {name: pack(topic.compute(scope)) for name, topic in self._topics.items() if name not in answers}
        entry = Entry(answers, self.cache.digests(sorted(sources.consulted)))
        if watch and watch.reads is not None and (not known or known.fingerprint):
            reads: Reads = (unpack(known.grounds)[1] if known else {}) | watch.reads
            entry = entry._replace(fingerprint=key, grounds=pack((places, reads)), symbol=function.symbol)
            self.cache.offer(entry)
        return entry, not function.unit.failure


def _computed(selector: Selector, topics: Sequence[Topic[Any]], function: Function) -> list[Any]:
    with selector.passing(function) as scope:
        return [topic.compute(scope) for topic in topics]


def afresh(
    selector: Selector, functions: Sequence[Function], topics: Sequence[Topic[Any]], is_light: bool = False
) -> list[list[Any]]:
    """Each function's answers, with none remembered."""
    return sweep(partial(_computed, selector, topics), functions, is_light)


def memoized(
    selector: Selector,
    functions: Sequence[Function],
    topics: Sequence[Topic[Any]],
    in_passing: Sequence[Topic[Any]] = (),
    outlives_edits: bool = True,
) -> list[list[Any]]:
    """Each function's answers. Those `in_passing` cost little once these are known, and are kept for later.

    For answers to outlive an edit of their file, all that they read must be watched, which costs a sixth more.
    """
    if not is_large(functions):
        return afresh(selector, functions, topics)
    memory = _Memo(selector, [*topics, *in_passing], outlives_edits)
    # What a name stands for can depend on how it was selected.
    entries = {f: memory.cache.of_same_file(f) for f in functions if not selector.is_refused(f)}
    missing = [function for function, entry in entries.items() if not memory.is_complete(entry)]
    fresh = dict(zip(missing, sweep(memory.completed, missing), strict=True))
    if fresh:
        memory.cache.save({function: entry for function, (entry, is_kept) in fresh.items() if is_kept})
    entries |= {function: entry for function, (entry, _) in fresh.items()}
    return [
        [unpack(entry.answers[topic.name]) for topic in topics]
        if (entry := entries.get(function))
        else _computed(selector, topics, function)
        for function in functions
    ]
