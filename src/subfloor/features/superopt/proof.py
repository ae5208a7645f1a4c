"""Whether two functions agree on every input."""

import random
import time
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import combinations
from operator import or_
from typing import Literal, NamedTuple

from subfloor.features.superopt.contract import Footprint, Signature, may_overlap, outputs, overlapped, random_input
from subfloor.features.superopt.lifting import Routine, lift
from subfloor.features.superopt.machine import Cell, Machine, Step, first_byte
from subfloor.features.superopt.solver import refute
from subfloor.features.superopt.terms import Term, const, evaluator, in_order, make, variables

_PROBES, _OVERLAPS, _DIRECT_SECONDS = 64, 300, 3.0

Runner = Callable[[str, Sequence[Cell]], Machine]
"""A function's final state, given a name for its leftovers and the cells that may overlap."""


class Comparison(NamedTuple):
    verdict: Literal["proved", "differs", "unknown"]
    given: dict[str, int] = {}  # noqa: RUF012
    left: Sequence[int] = ()  # The outputs for that input.
    right: Sequence[int] = ()
    overlaps: bool = False  # It takes pointers whose memory overlaps.


def of_routine(signature: Signature, code: Routine, is_extended: bool = True) -> Runner:
    return lambda owner, cells: lift(code, signature.machine(owner, is_extended, cells)).machine


def of_steps(signature: Signature, steps: Sequence[Step]) -> Runner:
    def run(owner: str, cells: Sequence[Cell]) -> Machine:
        machine = signature.machine(owner, False, cells)
        for number, step in enumerate(steps):
            machine.run(step, number)
        return machine

    return run


def constants_in(terms: Sequence[Term]) -> list[int]:
    return sorted({term.value for term in in_order(terms) if term.kind == "const"})


class _Case(NamedTuple):
    differs: Term
    left: list[Term]  # The outputs of each side.
    right: list[Term]


class Question:
    """Undefined results, and all that a function finds in registers that hold no argument, may be anything."""

    def __init__(self, signature: Signature, memory: Footprint, left: Runner, right: Runner) -> None:
        self._signature, self._memory = signature, memory
        self._cases = [self._case(left, right, ())]
        if may_overlap(signature, memory):
            self._cases.append(self._case(left, right, memory.cells))

    def _case(self, left: Runner, right: Runner, cells: Sequence[Cell]) -> _Case:
        first, second = left("left ", cells), right("right ", cells)
        ours, theirs = (outputs(self._signature, self._memory, machine) for machine in (first, second))
        # Traces of accesses may differ in length, and then so do their counts wherever the longer one is used.
        differs = reduce(or_, (~a.test("eq", b) for a, b in zip(ours, theirs, strict=False)), const(0, 1))
        for one, other in combinations(cells, 2):
            if one.base != other.base:
                differs &= ~first.coincide(one, other) | first_byte(one).test("eq", first_byte(other))
        return _Case(differs, ours, theirs)

    def _differing(self, case: int, given: dict[str, int]) -> Comparison:
        left, right = evaluator(self._cases[case].left), evaluator(self._cases[case].right)
        return Comparison("differs", given, left(given), right(given), overlaps=case > 0)

    def _inputs(self, claim: Term, count: int, seed: int, overlaps: bool) -> Iterator[dict[str, int]]:
        rng, names, constants = random.Random(seed), [term.name for term in variables([claim])], constants_in([claim])
        for _ in range(count):
            leftovers = {name: rng.getrandbits(64) for name in names}
            given = leftovers | random_input(rng, self._signature, self._memory, constants)
            yield overlapped(rng, self._signature, self._memory, given) if overlaps else given

    def test(self, count: int, seed: int) -> Comparison:
        """On `count` inputs, and on some more where pointers may overlap."""
        for case, claim in enumerate(each.differs for each in self._cases):
            differs = evaluator([claim])
            for given in self._inputs(claim, min(count // 2, _OVERLAPS) if case else count, seed, case > 0):
                if differs(given)[0]:
                    return self._differing(case, given)
        return Comparison("unknown")

    def _swept(self, claim: Term, seconds: float, overlaps: bool) -> Term:
        """The same claim, with the inner values that the two sides share made one. Small proofs replace a large one."""
        terms, deadline = in_order([claim]), time.monotonic() + seconds
        columns = zip(*map(evaluator(terms), self._inputs(claim, _PROBES, 0, overlaps)), strict=True)
        first: dict[tuple[int, ...], Term] = {}
        same: dict[Term, Term] = {}
        # Bytes that overlaps may have changed are many and look alike. Mostly the words settle it.
        least = 16 if overlaps and any(bits > 8 for _, bits in self._memory.words) else 8
        for term, column in zip(terms, columns, strict=True):
            new = make(term.kind, term.width, *(same[operand] for operand in term.operands)) if term.operands else term
            old = first.setdefault((term.width, *column), new)
            is_likely = old is not new and term.width >= least and len(set(column)) > 2 and time.monotonic() < deadline
            same[term] = old if is_likely and refute(~new.test("eq", old), seconds / 3) == "never" else new
        return same[claim]

    def prove(self, seconds: float) -> Comparison:
        deadline = time.monotonic() + seconds
        for case, claim in enumerate(each.differs for each in self._cases):
            answer = "unknown" if case else refute(claim, min(seconds / 4, _DIRECT_SECONDS))
            if answer == "unknown":
                claim = self._swept(claim, 0.7 * (deadline - time.monotonic()), case > 0)
                answer = refute(claim, deadline - time.monotonic())
            if answer == "unknown":
                return Comparison("unknown")
            if answer != "never":
                return self._differing(case, answer)
        return Comparison("proved")

    def settle(self, seconds: float, tests: int = 300, seed: int = 0) -> Comparison:
        """Tests first, since they find most differences sooner."""
        outcome = self.test(tests, seed)
        return self.prove(seconds) if outcome.verdict == "unknown" else outcome
