"""The language in which a lifter says what an instruction does. Its leaves are the instruction's typed operands.

Every expression has a width in bits, and arithmetic wraps around at it. The statements of an instruction all read the
state before it. A write to a part of a register leaves the rest as it was. What an instruction writes with no
statement is something unknown, made from what it reads.
"""

from collections.abc import Iterator
from enum import Enum, IntEnum, auto
from typing import NamedTuple, Union

from subfloor.model.bits import signed


class Space(IntEnum):
    """Which memory an access reaches. A CPU has only `GLOBAL`."""

    GLOBAL = auto()
    LOCAL = auto()
    SHARED = auto()
    ARGUMENT = auto()


class Register(NamedTuple):
    """Some bits of a register, which goes by the name of its widest form: `ah` is 8 bits of `rax`, from bit 8."""

    name: str
    bits: int
    offset: int = 0
    is_vector: bool = False  # Or a float or a mask: in any case, not where integers and addresses are worked on.


class Immediate(NamedTuple):
    value: int
    bits: int


class Label(NamedTuple):
    """An address in the program, which moves when the program does."""

    address: int

    @property
    def bits(self) -> int:
        return 64


class Memory(NamedTuple):
    address: "Expression"
    bits: int
    space: Space = Space.GLOBAL


class Special(NamedTuple):
    """An operand that is in no register or memory that is followed: a thread's index, a system register, a mode."""

    name: str
    bits: int = 0


class Op(Enum):
    __hash__ = object.__hash__  # Enum's own is written in Python.

    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    AND = auto()
    OR = auto()
    XOR = auto()
    SHIFT_LEFT = auto()  # A lifter masks the count as its processor does.
    SHIFT_RIGHT = auto()
    SHIFT_RIGHT_SIGNED = auto()
    ZERO_EXTEND = auto()
    SIGN_EXTEND = auto()
    TRUNCATE = auto()
    SELECT = auto()  # The second operand if the first is not 0, else the third.
    FROM_LANE = auto()  # On a GPU: what the first operand is in the lane that the second names.
    COMPARE = auto()  # Flags that say how two operands relate.
    CLASSIFY = auto()  # Flags that say only whether one operand is zero, or negative.
    BORROW = auto()  # Flags that say only "below", if the operand is not 0, or its opposite.
    FLAGS_FROM = auto()  # Flags as a constant states them: negative, zero, no borrow and overflow, from bit 3 down.


class Operation(NamedTuple):
    op: Op
    bits: int
    operands: tuple["Expression", ...]


class Relation(IntEnum):
    """What flags can be asked, each beside its opposite. Less and greater take the sign; below and above do not."""

    EQUAL, NOT_EQUAL = 0, 1
    LESS, GREATER_OR_EQUAL = 2, 3
    LESS_OR_EQUAL, GREATER = 4, 5
    BELOW, ABOVE_OR_EQUAL = 6, 7
    BELOW_OR_EQUAL, ABOVE = 8, 9
    NEGATIVE, NOT_NEGATIVE = 10, 11
    OVERFLOW, NO_OVERFLOW = 12, 13
    EVEN_PARITY, ODD_PARITY = 14, 15

    @property
    def opposite(self) -> "Relation":
        return Relation(self ^ 1)


class Condition(NamedTuple):
    """1 or 0. `flags` is the register, or the comparison itself where an instruction makes its own."""

    relation: Relation
    flags: "Expression"

    @property
    def bits(self) -> int:
        return 1


Expression = Union[Register, Immediate, Label, Memory, Special, Operation, Condition]  # noqa: UP007

FLAGS = Register("flags", 64)
PC = Register("pc", 64)
"""Read, it is the address of the next instruction. A jump, call or return writes it."""


class Statement(NamedTuple):
    to: Register | Memory
    value: Expression
    when: Expression | None = None  # It happens only if this is not 0.


def number(value: int, bits: int) -> Immediate:
    return Immediate(signed(value, bits), bits)


def apply(op: Op, first: Expression, second: Expression | int) -> Operation:
    """An operation that is as wide as its first operand."""
    bits = first.bits
    return Operation(op, bits, (first, number(second, bits) if isinstance(second, int) else second))


def plus(value: Expression, offset: int) -> Expression:
    return apply(Op.ADD, value, offset) if offset else value


def extended(value: Expression, bits: int, op: Op = Op.ZERO_EXTEND) -> Expression:
    return value if value.bits == bits else Operation(op, bits, (value,))


def truncated(value: Expression, bits: int) -> Expression:
    if isinstance(value, Immediate):
        return number(value.value, bits)
    if isinstance(value, Register | Memory):
        return value._replace(bits=bits)
    return extended(value, bits, Op.TRUNCATE)


def select(condition: Expression, first: Expression, second: Expression) -> Operation:
    return Operation(Op.SELECT, first.bits, (condition, first, second))


def compare(first: Expression, second: Expression | int) -> Operation:
    return Operation(Op.COMPARE, FLAGS.bits, (first, number(second, first.bits) if isinstance(second, int) else second))


def classify(result: Expression) -> Operation:
    return Operation(Op.CLASSIFY, FLAGS.bits, (result,))


def parts(expression: Expression) -> Iterator[Expression]:
    """The expression, and all that it is made of."""
    yield expression
    if isinstance(expression, Operation):
        for operand in expression.operands:
            yield from parts(operand)
    elif isinstance(expression, Memory):
        yield from parts(expression.address)
    elif isinstance(expression, Condition):
        yield from parts(expression.flags)
