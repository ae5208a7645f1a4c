"""What one access costs for any values of its address's symbols, as far as that can be told."""

import operator
from collections.abc import Iterator
from typing import NamedTuple

from subfloor.analysis.gpu.lanes.banks import WORD_BYTES, Passes, passes, warps
from subfloor.analysis.gpu.lanes.rows import WORD, Row, bits_of, combine, is_flat, lowest
from subfloor.analysis.gpu.lanes.sectors import Sectors, sectors
from subfloor.analysis.gpu.lanes.sums import Spread, Sum, Sums, Symbol, plus
from subfloor.analysis.gpu.lanes.truths import Truth
from subfloor.model.errors import Unknown
from subfloor.model.gpu import Transfer, Warp
from subfloor.model.launch import Shape
from subfloor.model.semantics import Space

WORST = 32
_MAX_BITS, _CHOICE_BITS, _MAX_CASES = 8, 3, 3000
_LOOSE = Spread.LOOSE
_RUN_TIME = "the distance between lanes depends on a value that is known only at run time"
_REASONS = {
    Spread.EDGE: _RUN_TIME,
    Spread.LOOSE: _RUN_TIME,
    Spread.VARIED: _RUN_TIME,
    Spread.UNREAD: "its address goes through an instruction that subfloor does not follow",
    Spread.LOADED: "the distance between lanes depends on loaded data",
}


class Cost(NamedTuple):
    """In multiples of the least that an access of its width can cost."""

    least: int = 1
    most: int = 1
    shown: Passes | Sectors | None = None  # Where it costs the least.
    doubt: str = ""


def _to_split(address: Sum) -> Symbol | None:
    """A symbol with few bits that moves lanes apart, or the one whose lowest bit most hides a formula's result."""
    for symbol, _ in address.terms:
        if symbol.spread > _LOOSE:
            if not symbol.formula:
                raise Unknown(_REASONS[symbol.spread])
            _, *parts = symbol.formula
            inner = next((found for part in parts if part.spread > _LOOSE and (found := _to_split(part))), None)
            terms = (term for part in parts for term in part.terms)
            return inner or min(terms, key=lambda term: lowest(term[0].bits) * lowest(bits_of(term[1])))[0]
    return next((s for s, factor in address.terms if not is_flat(factor) and s.bits.bit_count() <= _CHOICE_BITS), None)


class Costs:
    def __init__(self, sums: Sums, warp: Warp, block: Shape) -> None:
        self._sums, self._warp, self._block = sums, warp, block
        self._known: dict[tuple[object, ...], Cost] = {}
        self._splits: dict[tuple[object, ...], tuple[list[Sum], str]] = {}
        self._cases = 0

    def of(self, transfer: Transfer, address: Sum, active: Truth) -> Cost:
        most = self._with(transfer, address, active.may)
        least = self._with(transfer, address, active.sure) if most.least > 1 else most
        if least.least < most.least:
            return Cost(least.least, most.most, least.shown, "the code does not show which lanes take part")
        return most

    def _with(self, transfer: Transfer, address: Sum, threads: int) -> Cost:
        period = self._warp.sector if transfer.space is Space.GLOBAL else WORD_BYTES
        address = Sum(address.constant % period, address.row, address.terms)
        key = (transfer.space, transfer.size, transfer.stores, transfer.lanes, address, threads)
        if key not in self._known:
            try:
                cases = self._cases_of(transfer.space, address)
                found = [self._of_case(transfer, case, threads) for case in cases]
                best, most = min(found, key=lambda cost: cost.least), max(cost.most for cost in found)
                doubt = "" if best.least == most else best.doubt or _RUN_TIME
                self._known[key] = best._replace(most=most, doubt=doubt)
            except Unknown as reason:
                is_alone = all(len(own) <= 1 for own in warps(0, threads, self._warp.lanes, 1))
                self._known[key] = Cost() if is_alone else Cost(1, WORST, None, str(reason))
        return self._known[key]

    def _cases_of(self, space: Space, address: Sum) -> Iterator[Sum]:
        """The accesses of an unrolled loop differ only in what is known, so their symbols are split once."""
        if (key := (space, address.terms)) not in self._splits:
            cases, doubt = list[Sum](), ""
            try:
                cases += self._split(space, Sum(0, 0, address.terms), _MAX_BITS)
            except Unknown as reason:
                doubt = str(reason)
            self._splits[key] = cases, doubt
        cases, doubt = self._splits[key]
        yield from (plus(Sum(address.constant, address.row), case) for case in cases)
        if doubt:
            raise Unknown(doubt)

    def _split(self, space: Space, address: Sum, depth: int) -> Iterator[Sum]:
        if address.spread > Spread.VARIED:
            raise Unknown(_REASONS[address.spread])
        if (symbol := _to_split(address)) is None:
            yield address
            return
        self._cases += 1
        tolerated = Spread.EDGE if space is Space.GLOBAL else Spread.UNIFORM
        if not depth or symbol.spread > tolerated or self._cases > _MAX_CASES:
            raise Unknown(_RUN_TIME)
        for half in self._sums.halves(symbol):
            yield from self._split(space, self._sums.given(address, symbol, half), depth - 1)

    def _of_case(self, transfer: Transfer, address: Sum, threads: int) -> Cost:
        strides = tuple(factor for _, factor in address.terms if isinstance(factor, Row) and not factor.is_flat)
        if transfer.space is Space.SHARED:
            if strides:
                raise Unknown("lanes lie a run-time stride apart")
            return self._in_banks(transfer, address, threads)
        # A full warp is on one side of a bound. And lanes that walk an array in a loop keep their places in it.
        if address.spread is Spread.LOOSE and not any(s.trips for s, _ in address.terms):
            raise Unknown(_RUN_TIME)
        warp = self._warp
        found = sectors(address.known, strides, threads, warp.lanes, transfer.size, warp.sector, self._block.x)
        return Cost(found.ratio, found.ratio, found)

    def _in_banks(self, transfer: Transfer, address: Sum, threads: int) -> Cost:
        rules, lanes = self._warp.banks(transfer), self._warp.lanes
        ragged = Sum(0, 0, tuple(term for term in address.terms if term[0].spread > Spread.UNIFORM))
        if any(ragged.alignment < WORD_BYTES * rule.banks for rule in rules):
            raise Unknown(_RUN_TIME)
        # Where in a word an address starts decides which narrow lanes share one.
        starts = range(0, WORD_BYTES, max(address.alignment, transfer.size))
        known = address.known if transfer.size < WORD_BYTES else address.row
        known = combine(operator.and_, known, WORD & -min(transfer.size, WORD_BYTES)) if len(starts) > 1 else known
        found = [
            passes(combine(operator.add, known, start), threads, lanes, transfer.size, rule, shares)
            for rule in rules
            for start in starts
            for shares in (True, False)[: 1 + bool(ragged.terms)]
        ]
        best, most = min(found, key=lambda each: each.ratio), max(each.ratio for each in found)
        doubt = "its vendor does not say which lanes this GPU serves together" if len(rules) > 1 else _RUN_TIME
        return Cost(best.ratio, most, best, "" if best.ratio == most else doubt)
