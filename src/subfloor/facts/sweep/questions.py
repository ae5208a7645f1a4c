"""Facts of whole functions, as topics to remember."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

from subfloor.analysis.body import Body
from subfloor.facts.expression import Question
from subfloor.facts.registry import Observed, Value
from subfloor.facts.scope import Scope
from subfloor.facts.selection import Selector
from subfloor.facts.sweep.memoization import Topic, afresh, memoized, require_no_address
from subfloor.facts.sweep.places import Move
from subfloor.model.instruction import Instruction
from subfloor.model.program import Function


class Kept(NamedTuple):
    """What was observed, without the instructions themselves."""

    value: Value | None
    summary: str
    advice: str
    possible: tuple[Value, ...]
    evidence: tuple[int, ...] | None  # Addresses. None where it is found again, if it is ever shown.
    is_glance: bool = False


_Fields = tuple[Any, ...]
"""Those of a Kept. A plain tuple is packed five times as fast, and there is one for each fact of each function."""


def _own(body: Body) -> set[int]:
    return set(map(id, body.code))


def _kept(question: Question, scope: Scope) -> _Fields:
    if question.fact.glance and (glanced := question.fact.glance(scope)):
        return tuple(Kept(glanced.value, glanced.summary, "", (), None, is_glance=True))
    seen = question.fact.observe(scope, *question.arguments)
    addresses = None
    if not callable(seen.evidence):
        is_own = not seen.evidence or (
            scope.body.is_decoded and scope.body.noted(_own).issuperset(map(id, seen.evidence))
        )
        addresses = tuple([instruction.address for instruction in seen.evidence]) if is_own else None
    return tuple(Kept(seen.value, seen.summary, seen.advice, seen.possible, addresses))


def _moved(fields: _Fields, scope: Scope, move: Move) -> _Fields:
    kept = Kept(*fields)
    require_no_address(kept.summary, kept.advice)
    return tuple(kept._replace(evidence=tuple(map(move, kept.evidence)))) if kept.evidence else fields


def topics_for(questions: Iterable[Question]) -> list[Topic[_Fields]]:
    return [Topic(repr((q.fact.name, q.arguments)), partial(_kept, q), _moved) for q in questions]


def _evidence(question: Question, kept: Kept, scope: Scope) -> Sequence[Instruction]:
    if kept.evidence is None:
        return question.fact.observe(scope, *question.arguments).instructions
    by_address = {instruction.address: instruction for instruction in scope.body.code} if kept.evidence else {}
    return [by_address[address] for address in kept.evidence]


class Answers:
    """The answers to some questions for each of many functions, found all at once."""

    def __init__(self, selector: Selector, functions: Sequence[Function], questions: Sequence[Question]) -> None:
        self._selector, self._questions = selector, questions
        if all(question.fact.is_tally for question in questions) and not any(f.target.is_gpu for f in functions):
            found = afresh(selector, functions, topics_for(questions), is_light=True)
        else:
            found = memoized(selector, functions, topics_for(questions))
        self._kept = dict(zip(functions, found, strict=True))

    def scope(self, function: Function, is_cited: bool = False) -> Scope:
        """One that knows them already, but for those that have more to say once the code is decoded to be cited."""
        scope = self._selector.scope(function)
        plain = Scope(scope.body, scope.build)
        for question, kept in zip(self._questions, map(Kept._make, self._kept[function]), strict=True):
            if is_cited and kept.is_glance:
                scope.observed.pop((question.fact.name, *question.arguments), None)
                continue
            evidence = partial(_evidence, question, kept, plain)
            seen = Observed(kept.value, kept.summary, evidence, kept.advice, kept.possible)
            scope.observed[question.fact.name, *question.arguments] = seen
        return scope
