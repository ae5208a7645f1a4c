"""What a fact is about: a function, or one source loop in it."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from copy import copy
from functools import cached_property, wraps
from typing import Any, TypeVar

from subfloor.analysis.body import Body
from subfloor.analysis.flow.graph import Loop
from subfloor.model.debug import Location
from subfloor.model.instruction import Form, Instruction
from subfloor.model.program import Build

Found = TypeVar("Found")

_MAX_EVIDENCE = 64


class Scope:
    def __init__(
        self,
        body: Body,
        build: Build | None,
        *,
        line: Location | None = None,
        loops: Sequence[Loop] = (),
        main: Loop | None = None,
        remains: Sequence[int] = (),
        refusal: str = "",
    ) -> None:
        self.body = body
        body.dependents.append(self)
        self.build = build
        self.function = body.function
        self.processor = "GPU" if body.function.target.is_gpu else "CPU"
        self.line = line  # None for the whole function.
        self.loops = loops  # Every machine loop that the source loop became in this function.
        self.main = main
        self.refusal = refusal  # Why no fact can be known.
        self.observed: dict[tuple[str | int, ...], Any] = {}  # Each fact is worked out once.
        self._remains = remains  # The code from a source loop's lines, when no machine loop is left.

    @cached_property
    def indices(self) -> Sequence[int]:
        return self.main.indices if self.main else self._remains if self.line else range(len(self.body.code))

    @cached_property
    def members(self) -> Container[int]:
        """The same, for asking of many instructions whether they are in it."""
        return frozenset(self.indices)

    def __contains__(self, index: int) -> bool:
        return self.line is None or index in self.members

    @cached_property
    def instructions(self) -> list[Instruction]:
        return self.at(self.indices) if self.line else self.body.code

    @cached_property
    def pieces(self) -> "Sequence[Scope]":
        """The code that the compiler moved into functions of its own. It is still this function's."""
        moved = () if self.line else self.function.unit.pieces(self.function)
        return [Scope(Body(piece, self.body.sources), self.build).alone for piece in moved]

    @cached_property
    def alone(self) -> "Scope":
        """Without its pieces."""
        scope = copy(self)
        scope.pieces, scope.observed = (), {}
        return scope

    @cached_property
    def continued(self) -> "Scope | None":
        """With the code that assembly runs on into, past the next symbol."""
        return self._with_following(past_calls=False)

    @cached_property
    def continued_past_calls(self) -> "Scope | None":
        """The same, if a call at its end returns, which the code may not show."""
        return self._with_following(past_calls=True)

    def _with_following(self, past_calls: bool) -> "Scope | None":
        whole = None if self.line else self.function.unit.continued(self.function, past_calls)
        return whole and Scope(Body(whole, self.body.sources), self.build)

    def at(self, indices: Iterable[int]) -> list[Instruction]:
        return list(map(self.body.code.__getitem__, indices))

    @cached_property
    def census(self) -> Mapping[Form, int]:
        return Counter([instruction.form for instruction in self.instructions]) if self.line else self.body.census

    def having(self, wanted: Callable[[Form], bool]) -> tuple[int, Callable[[], Sequence[Instruction]]]:
        """How many instructions have such a form, and a way to fetch the first of them."""
        total = sum([count for form, count in self.census.items() if wanted(form)])

        def fetch() -> Sequence[Instruction]:
            if self.line or self.body.is_decoded:
                return [instruction for instruction in self.instructions if wanted(instruction.form)]
            return self.function.unit.find(self.function, wanted, _MAX_EVIDENCE)

        return total, fetch if total else tuple

    @property
    def subject(self) -> str:
        """How a sentence starts that is about this code."""
        if self.line:
            return "The main loop" if self.main else "What is left of the loop"
        return "The kernel" if self.function.resources and self.function.resources.is_kernel else "The function"


def once(compute: Callable[[Scope], Found]) -> Callable[[Scope], Found]:
    """For what several facts of a scope share."""

    @wraps(compute)
    def recalled(scope: Scope) -> Found:
        if (key := (compute, scope)) not in scope.body.notebook:
            scope.body.notebook[key] = compute(scope)
        found: Found = scope.body.notebook[key]
        return found

    return recalled
