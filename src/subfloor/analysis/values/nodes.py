"""The nodes of the value graph, and sums of them."""

from collections.abc import Iterable
from typing import NamedTuple

from subfloor.analysis.flow.graph import Block, Loop


class Node:
    """One definition in SSA form: what an instruction writes, a phi where paths meet, or what a place holds at entry.

    What it is exactly, its instruction's statements say. `value` is the same as a sum of nodes, as far as it is one.
    """

    __slots__ = ("at", "block", "itself", "number", "place", "value")

    def __init__(self, number: int, place: "Place", block: Block | None = None, at: int | None = None) -> None:
        self.number = number
        self.place = place
        self.block = block
        self.at = at  # The index of its instruction.
        self.value = self.itself = _new(Value, (0, ((self, 1),)))

    def __lt__(self, other: "Node") -> bool:
        """The phis of one block share a number, as do the results of a call."""
        return self.number < other.number if self.number != other.number else self.place < other.place  # type: ignore[operator]

    def __repr__(self) -> str:
        return f"{self.place}#{self.number}"

    @property
    def is_entry(self) -> bool:
        return self.block is None

    @property
    def is_phi(self) -> bool:
        return self.at is None and self.block is not None

    def is_carried_by(self, loop: Loop) -> bool:
        """Whether it is a phi at the loop's header: what one trip hands to the next."""
        return self.at is None and self.block is loop.header


class Slot(NamedTuple):
    """A fixed place on the stack."""

    base: Node
    offset: int
    size: int

    def overlaps(self, other: "Slot") -> bool:
        return self.base is other.base and -self.size < self.offset - other.offset < other.size


Place = str | Slot
"""A register's name, or a stack slot."""


class Value(NamedTuple):
    """A constant, plus nodes that are no such sum themselves, each with a factor."""

    constant: int
    terms: tuple[tuple[Node, int], ...] = ()

    @property
    def node(self) -> Node | None:
        """The node that it is, with nothing added."""
        constant, terms = self
        return terms[0][0] if not constant and len(terms) == 1 and terms[0][1] == 1 else None

    @property
    def base(self) -> Node | None:
        """The node that it is, apart from a constant."""
        terms = self.terms
        return terms[0][0] if len(terms) == 1 and terms[0][1] == 1 else None

    @property
    def nodes(self) -> list[Node]:
        return [node for node, _ in self.terms]

    def changes_in(self, loop: Loop) -> bool:
        for node, _ in self.terms:  # noqa: SIM110  (A generator takes twice as long.)
            if node.block in loop.blocks:
                return True
        return False

    def plus(self, constant: int) -> "Value":
        return _new(Value, (self.constant + constant, self.terms)) if constant else self


_new = tuple.__new__  # Quicker than a named tuple's own constructor, and these are made by the million.
ZERO = Value(0)


def add(constant: int, parts: Iterable[tuple[Value, int]]) -> Value:
    """The constant, plus each value times its factor."""
    terms: tuple[tuple[Node, int], ...] = ()
    factors: dict[Node, int] | None = None
    for (offset, more), scale in parts:
        constant += offset * scale
        if not more:
            continue
        if factors is None:
            if scale == 1 and not terms:
                terms = more
                continue
            if scale and len(more) == 1 and (not terms or terms[-1][0].number < more[0][0].number):
                terms += ((more[0][0], more[0][1] * scale),)
                continue
            if scale and len(more) == 1 and more[0][0].number < terms[0][0].number:
                terms = ((more[0][0], more[0][1] * scale), *terms)
                continue
        factors = dict(terms) if factors is None else factors
        for node, factor in more:
            factors[node] = factors.get(node, 0) + factor * scale
    if factors is not None:
        terms = tuple(sorted([term for term in factors.items() if term[1]]))
    return _new(Value, (constant, terms))


def difference(first: Value, second: Value) -> Value:
    if first.terms == second.terms:
        return _new(Value, (first.constant - second.constant, ()))
    return add(0, [(first, 1), (second, -1)])
