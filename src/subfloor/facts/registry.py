"""How a fact is defined, and asked."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple, TypeVar

from subfloor.facts.scope import Scope
from subfloor.model.errors import SubfloorError, Unknown
from subfloor.model.instruction import Instruction

Value = bool | int | float
Evidence = Sequence[Instruction] | Callable[[], Sequence[Instruction]]


class Observed(NamedTuple):
    value: Value | None  # None is unknown, and the summary says why.
    summary: str
    evidence: Evidence = ()  # A function where finding it is costly, since most evidence is never shown.
    advice: str = ""
    possible: tuple[Value, ...] = ()  # For an unknown value that is one of these.

    @property
    def instructions(self) -> Sequence[Instruction]:
        return self.evidence() if callable(self.evidence) else self.evidence


class Share(NamedTuple):
    """A fact of a function's own code, or of one piece that the compiler split off it."""

    scope: Scope
    seen: Observed


Join = Callable[[Sequence[Share]], Observed]
"""The function's own share comes first."""


def first_with(shares: Sequence[Share], *wanted: object) -> Observed:
    return next((seen for value in wanted for _, seen in shares if seen.value is value), shares[0].seen)


def in_any(shares: Sequence[Share]) -> Observed:
    return first_with(shares, True, None)


def total(shares: Sequence[Share]) -> Observed:
    if any(seen.value is None for _, seen in shares):
        return first_with(shares, None)._replace(possible=())
    counted = [seen for _, seen in shares if seen.value] or [shares[0].seen]
    return counted[0]._replace(
        value=sum(seen.value or 0 for seen in counted),
        summary=" ".join(seen.summary for seen in counted),
        evidence=lambda: [instruction for seen in counted for instruction in seen.instructions],
    )


class Argument(NamedTuple):
    example: str | int
    check: Callable[..., object] | None = None  # Raises SubfloorError for a value that can never be right.
    optional: int = 0  # How many more of its type may follow.


def _not_empty(text: str) -> None:
    if not text.strip():
        raise SubfloorError("An empty name matches nothing. Give a name or a glob.")


GLOB = Argument("glob", _not_empty)


class Fact(NamedTuple):
    name: str
    kind: type
    processor: Literal["CPU", "GPU"] | None
    worse: Literal["higher", "lower"] | None
    argument: Argument | None
    meaning: str
    compute: Callable[..., Observed]
    join: Join
    # The same value of a whole function without decoding it, and so without evidence. None where that takes decoding.
    glance: Callable[[Scope], Observed | None] | None = None
    is_tally: bool = False  # It only counts opcodes, which on a CPU is quicker than to remember the count.

    @property
    def usage(self) -> str:
        return self.name if self.argument is None else spell(self.name, self.argument.example)

    def applies_to(self, scope: Scope) -> bool:
        return self.processor is None or self.processor == scope.processor

    def observe(self, scope: Scope, *arguments: str | int) -> Observed:
        seen: Observed | None = scope.observed.get(question := (self.name, *arguments))
        if seen is None:
            seen = scope.observed[question] = self._observe(scope, arguments)
        return seen

    def _observe(self, scope: Scope, arguments: Sequence[str | int]) -> Observed:
        if scope.refusal:
            return Observed(None, scope.refusal)
        if not self.applies_to(scope):
            return Observed(
                None, f"`{self.name}` is a fact of {self.processor} code, and this is {scope.function.target}."
            )
        if scope.line:
            return self._computed(scope, arguments)
        if scope.pieces:
            return self._with_pieces(scope, arguments)
        sure = self._with_continued(scope, arguments)
        further = scope.continued_past_calls
        if sure.value is None or not further:
            return sure
        possible = self._computed(further, arguments)
        if possible.value == sure.value:
            return sure
        summary = f"If its last call returns, it runs on past the next symbol. With that code: {possible.summary}"
        if self.kind is bool or possible.value is None:
            return Observed(None, summary)
        return Observed(None, summary, possible=(sure.value, possible.value))

    def _with_pieces(self, scope: Scope, arguments: Sequence[str | int]) -> Observed:
        shares = [Share(scope, self.observe(scope.alone, *arguments))]
        for piece in scope.pieces:
            seen = self.observe(piece, *arguments)
            summary = f"In its part {piece.function.short_name}: {seen.summary}"
            shares.append(Share(piece, seen._replace(summary=summary)))
        return self.join(shares)

    def _with_continued(self, scope: Scope, arguments: Sequence[str | int]) -> Observed:
        own = self._computed(scope, arguments)
        if own.value is None or not scope.continued:
            return own
        whole = self._computed(scope.continued, arguments)
        if whole.value == own.value:
            return own
        summary = f"It runs on past the next symbol. With that code: {whole.summary}"
        if self.kind is bool or whole.value is None:
            return whole._replace(summary=summary)
        # A count may be meant up to the symbol, or of all that runs.
        return whole._replace(value=None, summary=summary, possible=(own.value, whole.value))

    def _computed(self, scope: Scope, arguments: Sequence[str | int]) -> Observed:
        try:
            return self.compute(scope, *arguments)
        except Unknown as reason:
            return Observed(None, f"Not known, because {reason}.")


REGISTERED: dict[str, Fact] = {}
_Compute = TypeVar("_Compute", bound=Callable[..., Observed])


def fact(
    kind: type,
    *,
    on: Literal["CPU", "GPU"] | None = None,
    worse: Literal["higher", "lower"] | None = None,
    argument: Argument | None = None,
    join: Join | None = None,
    glance: Callable[[Scope], Observed | None] | None = None,
    is_tally: bool = False,
) -> Callable[[_Compute], _Compute]:
    """Register a fact under its function's name. The docstring is its help text and its row in the manual.

    Over the pieces of a function, numbers add up and a truth needs only one, unless `join` says otherwise.
    """

    def register(compute: _Compute) -> _Compute:
        meaning = " ".join((compute.__doc__ or "").split())
        joined = join or (in_any if kind is bool else total)
        REGISTERED[compute.__name__] = Fact(
            compute.__name__, kind, on, worse, argument, meaning, compute, joined, glance, is_tally
        )
        return compute

    return register


@lru_cache(maxsize=256)
def spell(name: str, *arguments: str | int) -> str:
    """A fact as it is written in an expectation."""
    return (
        f"{name}({', '.join(f'{chr(34)}{a}{chr(34)}' if isinstance(a, str) else str(a) for a in arguments)})"
        if arguments
        else name
    )
