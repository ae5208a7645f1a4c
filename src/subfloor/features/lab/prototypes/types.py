"""How a function is called: scalars, pointers to them with or without bounds, and tables of such pointers."""

import operator
from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

from subfloor.model.errors import SubfloorError


class Scalar(NamedTuple):
    name: str
    kind: Literal["signed", "unsigned", "bool", "float", "void"]
    size: int

    @property
    def code(self) -> str:
        """For `struct` and `array`."""
        if self.kind == "float":
            return "f" if self.size == 4 else "d"
        letter = {1: "b", 2: "h", 4: "i", 8: "q"}[self.size]
        return letter if self.kind == "signed" else letter.upper()

    @property
    def lowest(self) -> int:
        return -(1 << 8 * self.size - 1) if self.kind == "signed" else 0

    @property
    def highest(self) -> int:
        return 1 if self.kind == "bool" else self.lowest + (1 << 8 * self.size) - 1


def _quotient(left: int, right: int) -> int:
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


OPERATORS: Mapping[str, Callable[[int, int], int]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "/": _quotient,
    "%": lambda left, right: left - right * _quotient(left, right),
    "<<": lambda left, right: left << min(right, 64), ">>": operator.rshift,
    "&": operator.and_, "|": operator.or_, "^": operator.xor,
    "<": operator.lt, ">": operator.gt, "<=": operator.le, ">=": operator.ge, "==": operator.eq, "!=": operator.ne,
}  # fmt: skip
CHOICE = "?:"


class Bound(NamedTuple):
    """A number, a parameter's name, or an operator with its operands."""

    head: int | str
    operands: tuple["Bound", ...] = ()

    @property
    def text(self) -> str:
        parts = [f"({each.text})" if self._needs_brackets(each) else each.text for each in self.operands]
        return "{} ? {} : {}".format(*parts) if self.head == CHOICE else f" {self.head} ".join(parts) or str(self.head)

    def _needs_brackets(self, operand: "Bound") -> bool:
        return bool(operand.operands) and not (operand.head == "*" and self.head in ("+", "-"))

    @property
    def names(self) -> list[str]:
        if self.operands:
            return [name for operand in self.operands for name in operand.names]
        return [self.head] if isinstance(self.head, str) else []

    def value(self, scalars: Mapping[str, int]) -> int:
        if isinstance(self.head, int):
            return self.head
        if not self.operands:
            return scalars[self.head]
        if self.head == CHOICE:
            condition, chosen, other = self.operands
            return (chosen if condition.value(scalars) else other).value(scalars)
        try:
            return int(OPERATORS[self.head](*(operand.value(scalars) for operand in self.operands)))
        except (ZeroDivisionError, ValueError):
            raise SubfloorError(f"The bound [{self.text}] divides by zero, or shifts by a negative count.") from None


class Parameter(NamedTuple):
    name: str
    type: Scalar  # Of the elements, for a pointer.
    is_pointer: bool = False
    is_const: bool = False  # Of the elements.
    bounds: tuple[Bound, ...] = ()  # Of the elements: of one row, where there are tables.
    tables: tuple[Bound | None, ...] = ()  # The length of each level of pointers on the way to a row, outermost first.
    record_bytes: int | None = None  # It points to a structure, as bytes; 0 for something of unknown size.
    is_restrict: bool = False
    is_volatile: bool = False

    @property
    def is_float(self) -> bool:
        """Whether it travels in a vector register."""
        return self.type.kind == "float" and not self.is_pointer

    @property
    def is_integer(self) -> bool:
        return self.type.kind in ("signed", "unsigned") and not self.is_pointer

    @property
    def is_text(self) -> bool:
        return self.is_pointer and self.type.name == "char"

    @property
    def stated_bounds(self) -> list[Bound]:
        return [*filter(None, self.tables), *self.bounds]

    @property
    def is_open(self) -> bool:
        """Whether the prototype leaves a length of it unsaid."""
        return self.is_pointer and (None in self.tables or (not self.bounds and self.record_bytes is None))

    @property
    def row(self) -> "Parameter":
        """One entry of its outermost table."""
        return self._replace(tables=self.tables[1:])

    @property
    def passing(self) -> tuple[object, ...]:
        """The same for two that differ only in how they are named or spelt."""
        return self.type.kind, self.type.size, self.is_pointer, self.is_const, len(self.tables)

    def __str__(self) -> str:
        declarator, qualifier = self.name, "restrict " * self.is_restrict
        levels = [*([table] if table else [] for table in self.tables), *[self.bounds] * self.is_pointer]
        for depth, bounds in enumerate(levels):
            if not bounds:
                declarator = f"*{qualifier}{declarator}"
            else:
                inside = "][".join(bound.text for bound in bounds)
                declarator = f"(*{declarator})[{inside}]" if depth else f"{declarator}[{qualifier}{inside}]"
            qualifier = ""
        return f"{'const ' * self.is_const}{'volatile ' * self.is_volatile}{self.type.name} {declarator}"


class Prototype(NamedTuple):
    result: Parameter  # It has the function's name.
    parameters: tuple[Parameter, ...]

    @property
    def name(self) -> str:
        return self.result.name

    @property
    def lengths(self) -> set[str]:
        """The parameters that bounds name."""
        return {name for parameter in self.parameters for bound in parameter.stated_bounds for name in bound.names}

    def with_unsigned_char(self) -> "Prototype":
        """As on Arm."""
        result, *rest = (
            p._replace(type=p.type._replace(kind="unsigned")) if p.type.name == "char" else p
            for p in (self.result, *self.parameters)
        )
        return Prototype(result, tuple(rest))

    def __str__(self) -> str:
        return f"{self.result}({', '.join(map(str, self.parameters)) or 'void'})"
