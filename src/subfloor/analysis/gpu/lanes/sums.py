"""What a register holds in every thread: known numbers, plus multiples of what is known only at run time.

Arithmetic wraps around at 32 bits. Like a compiler, this takes an index not to overflow.
"""

import operator
from collections.abc import Callable, Hashable, Iterable
from enum import IntEnum, auto
from typing import NamedTuple

from subfloor.analysis.gpu.lanes.rows import SIGN, WORD, Numbers, Row, bits_of, combine, is_flat, lowest, signed
from subfloor.model.semantics import Op

_MAX_TERMS, _MAX_PRODUCTS = 12, 36
_MAX_INDEX_FACTOR, _MAX_INDEX_OFFSET = 1 << 16, 1 << 24  # Larger ones are of hashes, which do overflow.
NO_TRIPS: frozenset[Hashable] = frozenset()

EXACTLY: dict[Op, Callable[[int, int], int]] = {
    Op.ADD: operator.add,
    Op.SUBTRACT: operator.sub,
    Op.MULTIPLY: operator.mul,
    Op.AND: operator.and_,
    Op.OR: operator.or_,
    Op.XOR: operator.xor,
    Op.SHIFT_LEFT: lambda value, count: value << min(count, 64),
    Op.SHIFT_RIGHT: operator.rshift,
    Op.SHIFT_RIGHT_SIGNED: lambda value, count: signed(value) >> count,
}


class Spread(IntEnum):
    """How far the lanes of one warp may disagree on something."""

    UNIFORM = auto()
    EDGE = auto()  # Only in a warp that a bound, such as the end of an array, runs through.
    LOOSE = auto()  # By any other condition on their indices, as when they leave a loop at different times.
    VARIED = auto()  # It is made from their indices and from run-time values.
    UNREAD = auto()  # It is made by an instruction that no lifter states.
    LOADED = auto()


_UNIFORM, _LOOSE = Spread.UNIFORM, Spread.LOOSE
_ADD, _SUBTRACT, _MULTIPLY, _BITWISE = Op.ADD, Op.SUBTRACT, Op.MULTIPLY, (Op.AND, Op.OR, Op.XOR)


class Symbol:
    """A number that is known only at run time."""

    __slots__ = ("bits", "formula", "itself", "number", "spread", "trips")

    def __init__(self, number: int, spread: Spread, bits: int, trips: frozenset[Hashable]) -> None:
        self.number = number
        self.spread = spread
        self.bits = bits  # Those that may be 1.
        self.trips = trips  # The loops with whose trips it changes.
        self.formula: tuple[Op, Sum, Sum] | None = None  # Where knowing some bits of its parts would settle it.
        self.itself = _new(Sum, (0, 0, ((self, 1),)))

    def __lt__(self, other: "Symbol") -> bool:
        return self.number < other.number


_Terms = tuple[tuple[Symbol, Numbers], ...]
_number = operator.attrgetter("number")


class Sum(NamedTuple):
    constant: int
    row: Numbers = 0  # 0 in the first thread.
    terms: _Terms = ()

    @property
    def known(self) -> Numbers:
        return combine(operator.add, self.row, self.constant) if self.constant else self.row

    @property
    def is_constant(self) -> bool:
        return not self.terms and not self.row

    @property
    def spread(self) -> Spread:
        """Of its symbols."""
        worst = _UNIFORM
        for symbol, _ in self.terms:
            worst = symbol.spread if symbol.spread > worst else worst
        return worst

    @property
    def is_flat(self) -> bool:
        """The same in all lanes of a warp, as far as its symbols are."""
        for symbol, factor in self.terms:
            if symbol.spread > _LOOSE or not (type(factor) is int or is_flat(factor)):
                return False
        return is_flat(self.row)

    @property
    def trips(self) -> frozenset[Hashable]:
        found = NO_TRIPS
        for symbol, _ in self.terms:
            found = found | symbol.trips if found else symbol.trips
        return found

    @property
    def alignment(self) -> int:
        """Of its symbols' part."""
        least = 1 << 64 if self.terms else 1 << 32
        for symbol, factor in self.terms:
            own = lowest(symbol.bits) * lowest(factor if isinstance(factor, int) else factor.bits)
            least = own if own < least else least
        return least

    @property
    def bits(self) -> int:
        """Those that may be 1."""
        union = most = bits_of(self.known)
        is_index = union < _MAX_INDEX_OFFSET
        for symbol, factor in self.terms:
            scale = bits_of(factor)
            part = symbol.bits * scale
            if scale & scale - 1:
                part = _from_to(lowest(symbol.bits) * lowest(scale), part)
            union, most = union | part, most + part
            is_index = is_index and symbol.bits < SIGN and scale <= _MAX_INDEX_FACTOR
        found = union if union == most else _from_to(lowest(union), most)
        return found & (SIGN - 1 if is_index else WORD)


_new = tuple.__new__  # Quicker than a named tuple's own constructor.
ZERO, ONE, ALL_ONES = Sum(0), Sum(1), Sum(WORD)


def _from_to(alignment: int, most: int) -> int:
    return (1 << most.bit_length()) - 1 & -alignment


def exactly(numbers: Numbers) -> Sum:
    if isinstance(numbers, int):
        return _new(Sum, (numbers & WORD, 0, ()))
    first = numbers.values[0]
    return Sum(first, combine(operator.sub, numbers, first) if first else numbers)


def _merged(first: _Terms, second: _Terms) -> _Terms:
    factors = dict(first)
    for symbol, factor in second:
        factors[symbol] = combine(operator.add, factors[symbol], factor) if symbol in factors else factor
    return tuple([(symbol, factors[symbol]) for symbol in sorted(factors, key=_number) if factors[symbol]])


def plus(a: Sum, b: Sum) -> Sum:
    row = combine(operator.add, a.row, b.row) if a.row and b.row else a.row or b.row
    terms = a.terms or b.terms
    if a.terms and b.terms:
        terms = a.terms + b.terms if a.terms[-1][0].number < b.terms[0][0].number else _merged(a.terms, b.terms)
    return _new(Sum, (a.constant + b.constant & WORD, row, terms))


def times(a: Sum, by: Numbers) -> Sum:
    if by == 1:
        return a
    if not a.terms and not a.row and isinstance(by, int):
        return _new(Sum, (a.constant * by & WORD, 0, ()))
    terms = []
    for symbol, factor in a.terms:
        scaled = combine(operator.mul, factor, by)
        bits = scaled if isinstance(scaled, int) else scaled.bits
        if symbol.bits * (bits & -bits) & WORD:  # Otherwise all of it is shifted out.
            terms.append((symbol, scaled))
    if isinstance(by, Row):
        return exactly(combine(operator.mul, a.known, by))._replace(terms=tuple(terms))
    return _new(Sum, (a.constant * by & WORD, a.row and combine(operator.mul, a.row, by), tuple(terms)))


def minus(a: Sum, b: Sum) -> Sum:
    return plus(a, times(b, WORD))


class Sums:
    """The operations that may need a new symbol. The same operation on the same values gives the same one."""

    def __init__(self) -> None:
        self._symbols: list[Symbol] = []
        self._named: dict[Hashable, Sum] = {}
        self._applied: dict[tuple[Op, Sum, Sum], Sum] = {}

    def discard(self) -> None:
        """Each symbol refers to itself."""
        for symbol in self._symbols:
            del symbol.itself

    def fresh(self, spread: Spread, trips: frozenset[Hashable], bits: int = WORD) -> Sum:
        self._symbols.append(symbol := Symbol(len(self._symbols) + 1, spread, bits, trips))
        return symbol.itself if bits else ZERO

    def named(self, name: Hashable, spread: Spread, trips: frozenset[Hashable] = NO_TRIPS, bits: int = WORD) -> Sum:
        if not (found := self._named.get(name)):
            found = self._named[name] = self.fresh(spread, trips, bits)
        return found

    def apply(self, op: Op, a: Sum, b: Sum) -> Sum:
        if op is _ADD or op is _SUBTRACT:
            return self._short(plus(a, b) if op is _ADD else minus(a, b))
        if not (found := self._applied.get(key := (op, a, b))):
            found = self._applied[key] = self._apply(op, a, b)
        return found

    def _apply(self, op: Op, a: Sum, b: Sum) -> Sum:
        if op is _MULTIPLY:
            return self._product(a, b)
        if not a.terms and not b.terms:
            return exactly(combine(EXACTLY[op], a.known, b.known))
        if op is Op.SHIFT_LEFT:
            return self._product(a, self._opaque(op, ONE, b, WORD) if b.terms else self.apply(op, ONE, b))
        if found := self._both_ways(op, a, b):
            return found
        return self._bitwise(op, a, b) if op in _BITWISE else self._right(op, a, b)

    def _short(self, total: Sum) -> Sum:
        if len(total.terms) <= _MAX_TERMS:
            return total
        alike = tuple([term for term in total.terms if term[0].spread is Spread.UNIFORM and isinstance(term[1], int)])
        shared = Sum(0, 0, alike)
        return plus(minus(total, shared), self.named(shared, Spread.UNIFORM, shared.trips, shared.bits))

    def _opaque(self, op: Op, a: Sum, b: Sum, bits: int) -> Sum:
        spread = max(a.spread, b.spread, Spread.UNIFORM if a.is_flat and b.is_flat else Spread.VARIED)
        found = self.named((op, a, b), spread, a.trips | b.trips, bits & WORD)
        if spread is Spread.VARIED and found.terms:
            found.terms[0][0].formula = op, a, b
        return found

    def _product(self, a: Sum, b: Sum) -> Sum:
        if not a.terms or not b.terms:
            return times(a, b.known) if a.terms else times(b, a.known)
        if len(a.terms) * len(b.terms) > _MAX_PRODUCTS:  # Squaring again and again would double the terms each time.
            return self._opaque(Op.MULTIPLY, a, b, WORD)
        total = plus(times(a, b.known), times(Sum(0, 0, b.terms), a.known))
        for one, first in a.terms:
            for other, second in b.terms:
                bits = _from_to(lowest(one.bits) * lowest(other.bits), one.bits * other.bits)
                bits &= SIGN - 1 if one.bits | other.bits < SIGN else WORD
                both = self._opaque(Op.MULTIPLY, min(one, other).itself, max(one, other).itself, bits)
                total = plus(total, times(both, combine(operator.mul, first, second)))
        return self._short(total)

    def _both_ways(self, op: Op, a: Sum, b: Sum) -> Sum | None:
        """Exactly, where all that is not known is one choice between two."""
        symbols = {symbol for symbol, _ in a.terms + b.terms}
        choice = symbols.pop()
        if symbols or choice.bits != 1 or choice.spread > Spread.LOOSE:
            return None
        off, on = (self.apply(op, self.given(a, choice, bit), self.given(b, choice, bit)) for bit in (ZERO, ONE))
        return plus(off, times(choice.itself, minus(on, off).known))

    def _bitwise(self, op: Op, a: Sum, b: Sum) -> Sum:
        a, b = (a, b) if a.terms else (b, a)
        ours, theirs = a.bits, b.bits
        if not ours & theirs:
            return ZERO if op is Op.AND else self._short(plus(a, b))
        if op is Op.AND and b.is_constant and not ours & ~theirs:
            return a
        if op is Op.XOR and b == ALL_ONES:
            return minus(b, a)
        # Below the symbols' alignment all is known, and nothing carries from there into the rest.
        below = min(a.alignment, b.alignment) - 1 & WORD
        low_a, low_b = (exactly(combine(operator.and_, side.known, below)) for side in (a, b))
        if low_a != ZERO or low_b != ZERO:
            return plus(self.apply(op, low_a, low_b), self.apply(op, minus(a, low_a), minus(b, low_b)))
        return self._opaque(op, a, b, ours & theirs if op is Op.AND else ours | theirs)

    def _right(self, op: Op, a: Sum, count: Sum) -> Sum:
        bits = a.bits
        op = op if bits & SIGN else Op.SHIFT_RIGHT
        if not count.is_constant:
            return self._opaque(op, a, count, _from_to(1, bits))
        by, left = count.constant, EXACTLY[op](bits, count.constant) & WORD
        if not by or not left:
            return ZERO if by else a
        if by == 31 and a.spread <= Spread.LOOSE:
            spread = max(a.spread, Spread.UNIFORM if a.is_flat else Spread.EDGE)
            return times(self.named(("sign", a), spread, a.trips, 1), 1 if op is Op.SHIFT_RIGHT else WORD)
        alignment = a.alignment
        low = exactly(combine(operator.and_, a.known, alignment - 1 & WORD))
        if low != ZERO:
            return plus(self.apply(Op.SHIFT_RIGHT, low, count), self._right(op, minus(a, low), count))
        if alignment >> by and not a.is_flat and all(lowest(bits_of(factor)) >> by for _, factor in a.terms):
            return self._divided(a, by)
        if alignment >> by and not a.is_flat and (shared := Sum(0, 0, a.terms)).is_flat:
            return plus(self._right(op, shared, count), self._divided(a._replace(terms=()), by))
        return self._opaque(op, a, count, left)

    @staticmethod
    def _divided(a: Sum, by: int) -> Sum:
        shift = EXACTLY[Op.SHIFT_RIGHT_SIGNED]
        terms = tuple([(symbol, combine(shift, factor, by)) for symbol, factor in a.terms])
        return exactly(combine(shift, a.known, by))._replace(terms=terms)

    def given(self, total: Sum, symbol: Symbol, value: Sum) -> Sum:
        return self.replaced(total, {symbol: value})

    def replaced(self, total: Sum, values: dict[Symbol, Sum]) -> Sum:
        """What is made of these symbols is worked out again, and added to `values`."""
        if not total.terms:
            return total
        result = _new(Sum, (total.constant, total.row, ()))
        for symbol, factor in total.terms:
            if symbol not in values and symbol.formula:
                op, a, b = symbol.formula
                values[symbol] = self.apply(op, self.replaced(a, values), self.replaced(b, values))
            result = plus(result, times(values.get(symbol, symbol.itself), factor))
        return result

    def halves(self, symbol: Symbol) -> Iterable[Sum]:
        """The symbol with its lowest bit set, and with it clear."""
        bit = lowest(symbol.bits)
        rest = self.named(("rest", symbol), symbol.spread, symbol.trips, symbol.bits ^ bit)
        return plus(rest, Sum(bit)), rest
