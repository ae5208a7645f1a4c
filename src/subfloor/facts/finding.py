"""One thing worth saying about some code."""

from typing import Literal, NamedTuple

from subfloor.facts.evidence import Cited, cite
from subfloor.facts.registry import Observed
from subfloor.facts.scope import Scope
from subfloor.facts.vocabulary import FACTS

Tone = Literal["good", "note", "warning", "unknown"]

COLD = "cold"
"""How the topic of a finding about cold code starts."""


class Finding(NamedTuple):
    topic: str
    tone: Tone
    message: str
    advice: str = ""
    instructions: tuple[Cited, ...] = ()
    basis: Literal["observed", "estimated"] = "observed"

    @property
    def is_cold(self) -> bool:
        return self.topic.startswith(COLD)


def ask(scope: Scope, name: str, *arguments: str | int) -> Observed:
    return FACTS[name].observe(scope, *arguments)


def finding(scope: Scope, topic: str, tone: Tone, seen: Observed, extra: str = "") -> Finding:
    tone = "unknown" if seen.value is None else tone
    message = f"{seen.summary} {extra}".strip()
    return Finding(topic, tone, message, seen.advice, cite(scope.body, seen.instructions))
