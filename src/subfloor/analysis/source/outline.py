"""The loops, functions and comments of a source file, in any language. It reads shape, not meaning."""

from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections import Counter
from functools import cached_property
from typing import NamedTuple

from subfloor.analysis.source.spans import Nest, Position, Span


class SourceLoop(NamedTuple):
    span: Span
    control: Span  # Where its condition and step are written.
    is_counted: bool  # Its bound looks like a constant, so it may well be unrolled in full.
    pragma: int = 0  # The line of the OpenMP directive that shares it out. Collapsed loops have the same one.

    @property
    def line(self) -> int:
        return self.span.start[0]


class Comment(NamedTuple):
    line: int
    text: str
    before: Position | None  # The code that follows it.
    trails: bool  # Code precedes it on its line.
    is_at_macro: bool  # It is in or above the definition of a macro that may hold code.


class Declaration(NamedTuple):
    """A statement outside every function that has parentheses and no body: a prototype, or the use of a macro."""

    span: Span
    name: str  # With the namespaces and classes around it.


class Outline(ABC):
    """A language either fills these four at once, or finds each when it is first asked."""

    @cached_property
    def functions(self) -> list[Span]:
        """The outermost, each from the first word of its definition to the last."""
        return []

    @cached_property
    def _bodies(self) -> dict[Span, Position]:
        return {}

    @cached_property
    def declarations(self) -> list[Declaration]:
        return []

    @cached_property
    def loops(self) -> list[SourceLoop]:
        """In order."""
        return []

    @cached_property
    @abstractmethod
    def comments(self) -> list[Comment]: ...

    @abstractmethod
    def name(self, function: Span) -> str:
        """Without its namespace, class and template arguments."""

    @abstractmethod
    def statement_at(self, line: int) -> range:
        """The lines of the plain statement that starts on a line."""

    @cached_property
    def unread(self) -> set[int]:
        """The lines that have the keyword of a loop, where the parser could not tell what it repeats."""
        return set()

    def former_last_line(self, loop: SourceLoop) -> int:
        """Locks of format 1 know a loop by its text up to the first braces, which may be a pattern's or a value's."""
        return loop.span.end[0]

    def makes_calls(self, function: Span) -> bool:
        return True

    def definition_at(self, line: int) -> Span | None:
        """The function that a comment on this line speaks of, or of a part of."""
        return self.function_at((line, 0))

    def function_at(self, position: Position) -> Span | None:
        first = bisect_left(self.functions, position[0], key=lambda span: span.end[0])
        last = bisect_right(self.functions, position[0], key=lambda span: span.start[0])
        return next((span for span in self.functions[first:last] if span.holds(*position)), None)

    def head(self, function: Span) -> Span:
        """Up to where its body opens."""
        return Span(function.start, self._bodies[function])

    @cached_property
    def names(self) -> Counter[str]:
        """How many functions have each."""
        return Counter(map(self.name, self.functions))

    def body(self, routine: Span) -> Span:
        return Span(self._bodies.get(routine, routine.start), routine.end)

    def loops_in(self, lines: range) -> list[SourceLoop]:
        """Those whose keyword is on one of these lines."""
        first, last = (bisect_left(self.loops, edge, key=lambda loop: loop.line) for edge in (lines.start, lines.stop))
        return self.loops[first:last]

    def loop_on(self, line: int) -> SourceLoop | None:
        return next(iter(self.loops_in(range(line, line + 1))), None)

    def outermost_on(self, line: int) -> list[SourceLoop]:
        found: list[SourceLoop] = []
        for loop in self.loops_in(range(line, line + 1)):
            if not found or found[-1].span.end < loop.span.start:
                found.append(loop)
        return found

    @cached_property
    def _loop_nest(self) -> Nest:
        return Nest([loop.span for loop in self.loops])

    def loops_around(self, line: int, column: int) -> list[SourceLoop]:
        """Innermost first."""
        return [self.loops[number] for number in self._loop_nest.around(line, column)]

    @cached_property
    def shared_loops(self) -> dict[int, SourceLoop]:
        """By the line of each OpenMP directive, the loop that follows it."""
        return {loop.pragma: loop for loop in reversed(self.loops) if loop.pragma}

    @cached_property
    def _conditional(self) -> Nest:
        return Nest(())

    @cached_property
    def _dead(self) -> Nest:
        return Nest(())

    def live_loops(self, function: Span) -> list[SourceLoop]:
        """Without those that no build compiles."""
        return [loop for loop in self.loops_in(function.lines) if not self._dead.innermost(*loop.span.start)]

    def arm_at(self, position: Position) -> Span | None:
        """The innermost arm of an `#if` or `if constexpr`: code that may never have been compiled."""
        return self._conditional.innermost(*position)

    @cached_property
    def _routines(self) -> Nest:
        return Nest(self._bodies)

    def routine_at(self, line: int, column: int) -> Span | None:
        """The innermost function, lambda or closure. None where a line without a column may be of two."""
        found = self._routines.innermost(line, column)
        is_shared = found and not column and line in (found.start[0], found.end[0]) and found not in self._bodies
        return None if is_shared else found
