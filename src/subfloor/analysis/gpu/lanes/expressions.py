"""A lifter's expressions, worked out for all the threads of a block."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache

from subfloor.analysis.gpu.lanes.rows import SIGN, WORD, Row, each, row_of
from subfloor.analysis.gpu.lanes.sums import EXACTLY, ZERO, Spread, Sum, exactly
from subfloor.analysis.gpu.lanes.truths import Truth
from subfloor.analysis.gpu.lanes.values import Algebra, Held
from subfloor.model.bits import signed
from subfloor.model.gpu import INDICES, LANE, Warp
from subfloor.model.launch import Shape
from subfloor.model.semantics import (
    Condition,
    Expression,
    Immediate,
    Memory,
    Op,
    Operation,
    Register,
    Relation,
    Space,
    Special,
)

_ADD, _SELECT, _TRUNCATE, _FROM_LANE = Op.ADD, Op.SELECT, Op.TRUNCATE, Op.FROM_LANE
_LOGIC = (Op.AND, Op.OR, Op.XOR)
_EXTENSIONS = (Op.ZERO_EXTEND, Op.SIGN_EXTEND)


@dataclass(slots=True)
class Place:
    """Where an expression is worked out."""

    read: Callable[[str], Held]
    active: Truth
    fresh: Callable[[Spread], Sum]
    on_masks: bool = False  # Its logic may be on masks with a bit for each lane.
    differs: bool = False  # What it reads outside registers may differ between threads.


class Expressions:
    def __init__(self, algebra: Algebra, warp: Warp, block: Shape) -> None:
        self._algebra, self._sums, self._truths = algebra, algebra.sums, algebra.truths
        self._arguments = warp.arguments
        self._read: dict[tuple[int, int], Sum] = {}  # Arguments, by their place and size.
        self._indices = _indices(block, warp.lanes)

    def number(self, expression: Expression, place: Place) -> Sum:
        held = self.held(expression, place)
        return held if isinstance(held, Sum) else self._algebra.number(held)

    def truth(self, expression: Expression, place: Place) -> Truth:
        return self._algebra.truth(self.held(expression, place))

    def held(self, expression: Expression, place: Place) -> Held:
        if type(expression) is Register:
            held, bits, algebra = place.read(expression.name), expression.bits, self._algebra
            if bits >= 32:
                return held
            return algebra.truth(held) if bits == 1 else algebra.extend(algebra.number(held), bits, False)
        if type(expression) is Immediate:
            if expression.bits == 1:
                return self._truths.always if expression.value else self._truths.never
            return _constant(expression)
        if type(expression) is Operation:
            return self._operation(expression, place)
        if isinstance(expression, Condition):
            return self._condition(expression, place)
        if isinstance(expression, Memory) and expression.space is Space.ARGUMENT:
            return self.argument(self.number(expression.address, place), min(expression.bits // 8, 4))
        if isinstance(expression, Special) and expression in self._indices:
            return self._indices[expression]
        if isinstance(expression, Special) and expression.name in INDICES:
            return self._sums.named(expression, Spread.UNIFORM, bits=SIGN - 1)
        return place.fresh(Spread.UNREAD) if place.differs else self._sums.named(expression, Spread.UNIFORM)

    def argument(self, address: Sum, size: int) -> Sum:
        if not address.is_constant:
            spread = address.spread if address.is_flat else Spread.LOADED
            return self._sums.named(("argument", address, size), spread, address.trips)
        if (key := (address.constant, size)) not in self._read:
            self._read[key] = self._fixed_argument(address, size)
        return self._read[key]

    def _fixed_argument(self, address: Sum, size: int) -> Sum:
        found = [self._arguments.get(address.constant + byte) for byte in range(size)]
        value = sum([(byte or 0) << 8 * number for number, byte in enumerate(found)])
        unknown = sum([0xFF << 8 * number for number, byte in enumerate(found) if byte is None])
        bits = WORD if size < 4 and unknown else unknown  # A narrow load may extend the sign.
        return self._sums.named(("argument", address, size), Spread.UNIFORM, bits=bits)._replace(constant=value)

    def _condition(self, condition: Condition, place: Place) -> Truth:
        assert isinstance(condition.flags, Operation)
        first, second = condition.flags.operands
        a, b = self.held(first, place), self.number(second, place)
        if isinstance(a, Truth) and b == ZERO and condition.relation in (Relation.EQUAL, Relation.NOT_EQUAL):
            found = self._algebra.anywhere(a, place.active)
            return self._truths.opposite(found) if condition.relation is Relation.EQUAL else found
        return self._algebra.compare(condition.relation, self._algebra.number(a), b)

    def _operation(self, operation: Operation, place: Place) -> Held:
        op, bits, operands = operation
        algebra, first = self._algebra, operands[0]
        if op is _ADD:  # The commonest by far.
            return self._sums.apply(op, self.number(first, place), self.number(operands[1], place))
        if op is _SELECT:
            condition = self.truth(first, place)
            if (taken := self._truths.both(condition, place.active)) in (place.active, self._truths.never) and (
                bits > 1 and not place.on_masks
            ):
                return self.held(operands[1 if taken is place.active else 2], place)
            a, b = self.held(operands[1], place), self.held(operands[2], place)
            if bits > 1 and not place.on_masks:
                return algebra.choose(condition, algebra.number(a), algebra.number(b), place.active)
            return self.merge(condition, a, b, place.active)
        if op is _TRUNCATE and first.bits > 32:
            return self._wide(operation, place)
        if op is _TRUNCATE or op in _EXTENSIONS:
            return algebra.extend(self.number(first, place), min(bits, first.bits), op is Op.SIGN_EXTEND)
        a, b = self.held(first, place), self.held(operands[1], place)
        if op in _LOGIC and (bits == 1 or place.on_masks) and (isinstance(a, Truth) or isinstance(b, Truth)):
            return self._logic(op, algebra.truth(a), algebra.truth(b))
        if op is _FROM_LANE:
            return algebra.from_lane(algebra.number(a), algebra.number(b), place.fresh)
        return self._sums.apply(op, algebra.number(a), algebra.number(b))

    def merge(self, condition: Truth, a: Held, b: Held, among: Truth) -> Held:
        """In a register that may hold a mask, no bits and all bits are kept as truths."""
        if a != b and all(isinstance(side, Truth) or side in (ZERO, Sum(WORD)) for side in (a, b)):
            return self._truths.select(condition, self._algebra.truth(a), self._algebra.truth(b))
        return self._algebra.choose(condition, a, b, among)

    def _logic(self, op: Op, a: Truth, b: Truth) -> Truth:
        truths = self._truths
        if op is Op.XOR:
            return truths.select(a, truths.opposite(b), b)
        return truths.both(a, b) if op is Op.AND else truths.either(a, b)

    def _wide(self, operation: Operation, place: Place) -> Sum:
        """Through more than 32 bits, as a division by a constant goes, only known numbers are followed."""
        words = {word: self.number(word, place) for word in _words(operation.operands[0])}
        if any(total.terms for total in words.values()):
            return self._algebra.made_from(operation, list(words.values()))
        known = [total.known for total in words.values()]
        if not any(isinstance(numbers, Row) for numbers in known):
            return Sum(_exact(operation.operands[0], {w: total.constant for w, total in words.items()}) & WORD)
        threads = zip(*map(each, known), strict=False)
        found = (_exact(operation.operands[0], dict(zip(words, own, strict=True))) for own in threads)
        return exactly(row_of(found, self._algebra.lanes))


@lru_cache(maxsize=1 << 12)
def _constant(number: Immediate) -> Sum:
    return Sum(number.value & (1 << min(number.bits, 32)) - 1)


def _words(expression: Expression) -> list[Expression]:
    if isinstance(expression, Operation) and expression.bits > 32:
        return [word for operand in expression.operands for word in _words(operand)]
    return [expression]


def _exact(expression: Expression, words: Mapping[Expression, int]) -> int:
    if not isinstance(expression, Operation) or expression.bits <= 32:
        return words[expression]
    first, *others = (_exact(operand, words) for operand in expression.operands)
    if expression.op in _EXTENSIONS:
        return signed(first, 32) if expression.op is Op.SIGN_EXTEND else first
    return EXACTLY[expression.op](first, others[0])


@lru_cache(maxsize=8)
def _indices(block: Shape, lanes: int) -> dict[Special, Sum]:
    threads = range(block.threads)
    found = {
        INDICES["threadIdx.x"]: (thread % block.x for thread in threads),
        INDICES["threadIdx.y"]: (thread // block.x % block.y for thread in threads),
        INDICES["threadIdx.z"]: (thread // (block.x * block.y) for thread in threads),
        LANE: (thread % lanes for thread in threads),
    }
    return {index: exactly(row_of(numbers, lanes)) for index, numbers in found.items()}
