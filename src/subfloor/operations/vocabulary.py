"""The facts that an expectation can name."""

from typing import NamedTuple

from subfloor.facts.vocabulary import FACTS


class Definition(NamedTuple):
    name: str
    usage: str
    type: str
    processor: str | None
    meaning: str


class Vocabulary(NamedTuple):
    facts: list[Definition]

    @property
    def status(self) -> int:
        return 0


def vocabulary() -> Vocabulary:
    """List every fact with its meaning."""
    ordered = sorted(FACTS.values(), key=lambda fact: fact.processor or "")
    return Vocabulary([Definition(f.name, f.usage, f.kind.__name__, f.processor, f.meaning) for f in ordered])
