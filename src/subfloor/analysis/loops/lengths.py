"""How the number of a loop's trips grows with what the function is given, leaving out constants and rounding."""

from collections.abc import Hashable, Iterable, Mapping
from fractions import Fraction
from itertools import chain, islice, product

from subfloor.analysis.flow.graph import Block, Loop
from subfloor.analysis.values.graph import Values
from subfloor.analysis.values.induction import Induction
from subfloor.analysis.values.nodes import Node, Value
from subfloor.model.semantics import Condition, Expression, Immediate, Op, Operation, Register

Growth = Mapping[Hashable, Fraction | int]
"""A factor for each number, or loop whose trips it counts. One that cancels stays, with a factor of 0."""

_MAX_CHOICES = 12
_MAX_DEPTH = 48
_MAX_ROUNDING = 255
_UNCHANGED = (Op.ZERO_EXTEND, Op.SIGN_EXTEND, Op.TRUNCATE, Op.CLASSIFY)


def _distinct(choices: Iterable[Growth]) -> list[Growth]:
    if len(choices := list(choices)) < 2:
        return choices
    return list(islice({frozenset(choice.items()): choice for choice in choices}.values(), _MAX_CHOICES))


def _sum(*parts: tuple[list[Growth], Fraction | int]) -> list[Growth]:
    """Of every choice for each part, times its factor."""
    if len(parts) == 1 and parts[0][1] == 1:
        return parts[0][0]
    found = []
    for chosen in islice(product(*(choices for choices, _ in parts)), _MAX_CHOICES**2):
        total: dict[Hashable, Fraction | int] = {}
        for growth, (_, times) in zip(chosen, parts, strict=True):
            for number, factor in growth.items():
                total[number] = total.get(number, 0) + factor * times
        found.append(total)
    return _distinct(found)


def _alone(number: Hashable) -> list[Growth]:
    return [{number: 1}]


def growing(growth: Growth) -> Growth:
    return {number: factor for number, factor in growth.items() if factor}


def _either(first: list[Growth], second: list[Growth]) -> list[Growth] | None:
    """Of a number that is kept within a constant limit, or of two that grow alike."""
    if [{}] in (first, second):
        return second if first == [{}] else first
    return [choice for choice in first if growing(choice) in map(growing, second)] or None


class Lengths:
    """Where paths join, each way is a choice of its own."""

    def __init__(self, values: Values) -> None:
        self._values = values
        self._nodes: dict[Node, list[Growth]] = {}
        self._trips: dict[Loop, list[Growth]] = {}
        self._steps: dict[Loop, dict[Node, Value]] = {}
        self._depth = 0

    def trips(self, loop: Loop) -> list[Growth]:
        """Empty unless a counter decides its one way out."""
        if loop not in self._trips:
            self._trips[loop] = []
            exits = [block.last for block in loop.blocks if not loop.blocks.issuperset(block.successors)]
            transfer = self._values.code[exits[0]].transfer if len(exits) == 1 else None
            gaps = self._expression(exits[0], transfer.when) if transfer and transfer.when else None
            solved = (found for gap in gaps or () if gap.get(loop) for found in self._solved(loop, gap))
            self._trips[loop] = _distinct(solved)
        return self._trips[loop]

    def _solved(self, loop: Loop, gap: Growth) -> list[Growth]:
        rest = {number: Fraction(-factor, gap[loop]) for number, factor in gap.items() if number is not loop}
        return self._ended(loop.header, [rest])

    def _ended(self, block: Block, choices: list[Growth]) -> list[Growth]:
        """With the trips of each loop that is over by that block."""

        def final(number: Hashable) -> list[Growth]:
            return (isinstance(number, Loop) and block not in number.blocks and self.trips(number)) or _alone(number)

        sums = (_sum(*((final(number), factor) for number, factor in choice.items())) for choice in choices)
        return _distinct(chain.from_iterable(sums))

    def _value(self, value: Value) -> list[Growth]:
        return _sum(*((self._node(node), factor) for node, factor in self._values.settled(value).terms))

    def _node(self, node: Node) -> list[Growth]:
        if node not in self._nodes:
            self._nodes[node] = _alone(node)
            if self._depth < _MAX_DEPTH:
                self._depth += 1
                self._nodes[node] = (self._phi(node) if node.is_phi else self._made(node)) or _alone(node)
                self._depth -= 1
        return self._nodes[node]

    def _phi(self, node: Node) -> list[Growth] | None:
        values, loop = self._values, node.block and node.block.loop
        if not loop or not node.is_carried_by(loop):
            return _distinct(choice for value in values.merged(node) for choice in self._value(value))
        if loop not in self._steps:
            self._steps[loop] = Induction(values, loop).steps
        step = self._steps[loop].get(node)
        if step is None or step.terms:
            return None
        starts = (start.value for source, start in values.incoming(node) if source not in loop.blocks)
        first = _distinct(choice for start in starts for choice in self._value(start))
        return _sum((first, 1), (_alone(loop), step.constant))

    def _made(self, node: Node) -> list[Growth] | None:
        if node.at is None:
            return None
        for to, value, when in self._values.code[node.at].statements:
            if isinstance(to, Register) and to.name == node.place and not to.is_vector and not when:
                return self._expression(node.at, value)
        return None

    def _expression(self, index: int, expression: Expression) -> list[Growth] | None:
        if isinstance(expression, Immediate):
            return [{}]
        if isinstance(expression, Register):
            return self._value(self._values.read(index, expression.name))
        if isinstance(expression, Condition):
            return self._expression(index, expression.flags)
        if isinstance(expression, Operation):
            return self._operation(index, expression)
        if index in self._values.loaded:
            return self._value(self._values.loaded[index])
        return _alone(self._values.addresses[index][0]) if self._values.addresses.get(index) else None

    def _operation(self, index: int, operation: Operation) -> list[Growth] | None:
        operands = operation.operands[1:] if operation.op is Op.SELECT else operation.operands
        parts = [part for operand in operands if (part := self._expression(index, operand))]
        if not parts or len(parts) < len(operands):
            return None
        if operation.op in _UNCHANGED:
            return parts[0]
        if operation.op is Op.SELECT:
            return _either(*(self._ended(self._values.graph.block_of[index], part) for part in parts))
        if operation.op in (Op.ADD, Op.SUBTRACT, Op.COMPARE):
            return _sum((parts[0], 1), *((part, 1 if operation.op is Op.ADD else -1) for part in parts[1:]))
        if operation.op is Op.AND and self._constant(index, operands[0]) is not None:
            operands, parts = operands[::-1], parts[::-1]
        constant = self._constant(index, operands[-1])
        factor = None if constant is None else _factor(operation.op, constant, operation.bits)
        return None if factor is None else _sum((parts[0], factor))

    def _constant(self, index: int, expression: Expression) -> int | None:
        if isinstance(expression, Register):
            value = self._values.read(index, expression.name)
            return None if value.terms else value.constant
        return expression.value if isinstance(expression, Immediate) else None


def _factor(op: Op, constant: int, bits: int) -> Fraction | int | None:
    """What an operation with a constant multiplies by, roughly."""
    if op is Op.AND:
        mask = constant % (1 << bits)
        is_high = mask.bit_length() > 24 and mask & -mask <= _MAX_ROUNDING + 1
        return 0 if mask <= _MAX_ROUNDING else 1 if is_high else None
    if op in (Op.SHIFT_RIGHT, Op.SHIFT_RIGHT_SIGNED) and 0 <= constant <= _MAX_ROUNDING.bit_length():
        return Fraction(1, 1 << constant)
    if op in (Op.SHIFT_RIGHT, Op.SHIFT_RIGHT_SIGNED) and bits - _MAX_ROUNDING.bit_length() <= constant < bits:
        return 0  # The sign, with which a signed quotient or remainder is rounded.
    if op is Op.SHIFT_LEFT and 0 <= constant < bits:
        return 1 << constant
    if op is Op.XOR and constant % (1 << bits) == (1 << bits) - 1:
        return -1
    return constant if op is Op.MULTIPLY else 1 if op is Op.OR and 0 <= constant <= _MAX_ROUNDING else None
