"""Values as the calling convention sees them: what a register held at entry, a stack address, or something else."""

from collections.abc import Callable, Sequence
from enum import IntEnum, auto
from typing import Any, NamedTuple

from subfloor.analysis.control.jump_tables import Table
from subfloor.model.bits import signed

_MAX_OPTIONS = 32
_ALWAYS = 1 << 12  # Alignment beyond this is not followed.


class Kind(IntEnum):
    NUMBER = auto()  # Named ADDRESS when the code took it from a label.
    CHOICE = auto()  # One of several addresses of code, or an entry of a table: a set of those, or of such tables.
    FRESH = auto()  # Some result, named by where it arose.
    GIVEN = auto()  # What a scratch register held at entry.
    KEPT = auto()  # What must be handed back: a callee-saved register, or the return address.
    STACK = auto()  # Named "" when it is a fixed distance from the stack pointer at entry.
    BYTES = auto()  # Parts of other values, each a value and the number of a byte in it, or None.
    MIXED = auto()  # Computed from kept values: their names, and each step with its Change.
    FLAGS = auto()  # The flags register; the offset is its direction flag.


class Value(NamedTuple):
    """A base, which is a multiple of `align`, plus an offset."""

    kind: Kind
    name: Any = ""
    offset: int = 0
    align: int = 1
    free: bool = False  # The caller can make the base any such multiple.

    @property
    def base(self) -> tuple[Kind, Any]:
        return self.kind, self.name


class Test(NamedTuple):
    """What the flags say: how two values compare, or with `only_zero` just whether they are equal."""

    left: Any
    right: Any = None
    bits: int = 64
    only_zero: bool = False


class Moved(NamedTuple):
    """Names a stack address that is no fixed distance from the one at entry."""

    at: Any
    before: Value | None = None
    amount: "Term" = (None, 0)


ADDRESS = "address"
LEFT_BY_CALL = "call"  # Ends the name of a FRESH value.
Byte = tuple[Value, int] | None
Term = tuple[Value | None, int]
"""A value and its factor."""


def number(value: int, name: str = "") -> Value:
    return Value(Kind.NUMBER, name, signed(value), _ALWAYS)


def plus(value: Value, offset: int) -> Value:
    kind, name, old, align, free = value
    return tuple.__new__(Value, (kind, name, old + offset, align, free))


def options(value: Value | None) -> frozenset[int | Table]:
    """The addresses that a value may be, and the tables that it may be from. Empty if those are not known."""
    if value and value.kind is Kind.CHOICE:
        return frozenset(_scaled(value, 1).name)
    return frozenset([value.offset] if value and value.base == (Kind.NUMBER, ADDRESS) else ())


def _scaled(choice: Value, factor: int) -> Value:
    def scaled(option: int | Table) -> int | Table:
        if isinstance(option, int):
            return (option + choice.offset) * factor
        return option._replace(origin=(option.origin + choice.offset) * factor, scale=option.scale * factor)

    return Value(Kind.CHOICE, frozenset(map(scaled, choice.name))) if choice.offset or factor != 1 else choice


def either(first: Value | None, second: Value | None, is_code: Callable[[int], bool]) -> Value | None:
    """A choice between two values, where both may be places to jump to."""
    if not (first and second) or max(first.kind, second.kind) > Kind.CHOICE:
        return None
    old, new = options(first), options(second)
    if not (old and new) or len(old | new) > _MAX_OPTIONS:
        return None
    if new <= old:
        return first
    is_worth = all(isinstance(option, Table) or is_code(option) for option in old | new)
    return Value(Kind.CHOICE, old | new) if is_worth else None


def _extended_entry(choice: Value, bits: int, is_signed: bool) -> Value | None:
    """Only an entry as it was loaded is sure to fit."""
    tables = [
        t for t in choice.name if isinstance(t, Table) and 8 * t.entry_bytes <= bits and (t.origin, t.scale) == (0, 1)
    ]
    if choice.offset or len(tables) < len(choice.name):
        return None
    if not is_signed and any(table.is_signed and 8 * table.entry_bytes < bits for table in tables):
        return None
    extended = (t._replace(is_signed=is_signed) if 8 * t.entry_bytes == bits else t for t in tables)
    return Value(Kind.CHOICE, frozenset(extended))


def _lowest_bit(value: int) -> int:
    return min(value & -value or _ALWAYS, _ALWAYS)


def split(value: Value | None) -> list[Byte]:
    if value is None:
        return [None] * 8
    return list(value.name) if value.kind is Kind.BYTES else [(value, n) for n in range(8)]


def joined(parts: Sequence[Byte]) -> Value | None:
    first = parts[0]
    telling = parts[:2] if first and first[0].kind is Kind.FLAGS else parts
    if first and all(part == (first[0], n) for n, part in enumerate(telling)):
        return first[0]
    if all(part and part[0].base == (Kind.NUMBER, "") for part in parts):
        return number(sum((part[0].offset >> 8 * part[1] & 0xFF) << 8 * n for n, part in enumerate(parts) if part))
    return Value(Kind.BYTES, tuple(parts)) if any(part and part[0].kind >= Kind.KEPT for part in parts) else None


def narrowed(value: Value | None, start: int, size: int) -> Value | None:
    """Some bytes of a value, extended with zeros."""
    if value is None or size >= 8:
        return value
    if value.kind is Kind.NUMBER:
        return number(value.offset >> 8 * start & (1 << 8 * size) - 1, value.name)
    if value.kind is Kind.CHOICE:
        return None if start else _extended_entry(value, 8 * size, is_signed=False)
    if value.kind is Kind.FLAGS and not start and size > 1:
        return value
    if value.kind < Kind.KEPT:
        return None if start else Value(Kind.FRESH, (value, size), value.offset % value.align, value.align, value.free)
    return joined(split(value)[start : start + size] + [None] * (8 - size))


def widened(value: Value | None, bits: int, is_signed: bool) -> Value | None:
    if value and value.kind is Kind.NUMBER:
        return number(signed(value.offset, bits) if is_signed else value.offset % (1 << bits), value.name)
    if value and value.kind is Kind.CHOICE:
        return _extended_entry(value, bits, is_signed)
    low = None if bits % 8 else narrowed(value, 0, bits // 8)
    return low._replace(name=(*low.name, "signed")) if is_signed and low and low.kind is Kind.FRESH else low


def kept_in(value: Value | None) -> frozenset[str]:
    """The kept values that this one was made from."""
    if value is None or value.kind < Kind.KEPT:
        return frozenset()
    if value.kind is Kind.BYTES:
        return frozenset().union(*(kept_in(part[0]) for part in value.name if part))
    return frozenset([value.name] if value.kind is Kind.KEPT else value.name[0] if value.kind is Kind.MIXED else ())


class Change(IntEnum):
    """What an instruction may do to a kept value."""

    ONWARD = auto()  # More of the same leads no way back, as with adding.
    REVERSIBLE = auto()  # It may undo another step, or be undone by one.
    CARRIES = auto()  # The value may pass through unchanged.


def may_be_intact(value: Value | None, name: str) -> bool:
    if value is None or value.kind is not Kind.MIXED or name not in value.name[0]:
        return False
    worst = max(change for _, change in value.name[1])
    return bool(worst is Change.CARRIES or (worst is Change.REVERSIBLE and len(value.name[1]) > 1))


def mixed(inputs: Sequence[Value | None], at: int, change: Change) -> Value | None:
    names = frozenset[str]().union(*map(kept_in, inputs))
    steps = {step for v in inputs if v and v.kind is Kind.MIXED for step in v.name[1]}
    return Value(Kind.MIXED, (names, frozenset({(at, change), *steps}))) if names else None


def total(parts: Sequence[Term], constant: int, at: int) -> Value | None:
    """A sum. Where it is no single base plus an offset, its alignment is all that is left."""
    rest, name = [], ""
    for value, factor in parts:
        if value and value.kind is Kind.NUMBER:
            constant, name = constant + value.offset * factor, name or value.name
        else:
            rest.append((value, factor))
    if not rest:
        return number(constant, name)
    first, factor = rest[0]
    if len(rest) == 1 and first and first.kind is Kind.CHOICE:
        return plus(_scaled(first, factor), constant)
    if len(rest) == 1 and factor == 1 and first and (first.kind <= Kind.STACK or not constant):
        return plus(first, constant)
    align = min(_lowest_bit(factor * (value.align if value else 1)) for value, factor in rest)
    offset = (constant + sum(value.offset * factor for value, factor in rest if value)) % align
    stacks = [value for value, factor in rest if value and value.kind is Kind.STACK]
    if len(stacks) == 2 == len(rest) and stacks[0].name == stacks[1].name and rest[0][1] == -rest[1][1]:
        return number(constant + factor * (stacks[0].offset - stacks[1].offset))
    if len(stacks) == 1 and (stacks[0], 1) in rest:
        others = [part for part in rest if part[0] is not stacks[0]]
        (amount, factor), base = others[0] if len(others) == 1 else (None, 1), stacks[0].name
        if amount and base and base.before and base.amount == (amount, -factor):  # It gives back what was taken.
            return plus(base.before, constant + stacks[0].offset + amount.offset * factor - _start(base))
        moved = Moved(at, None if base else stacks[0], (amount, factor))
        offset = constant + stacks[0].offset + sum(value.offset * factor for value, factor in others if value)
        return Value(Kind.STACK, moved, offset, align, bool(amount and amount.free))
    is_free = len(rest) == 1 and bool(first and first.free)
    return Value(Kind.FRESH, at, offset, align, is_free) if align > 1 else None


def _start(base: Moved) -> int:
    return base.before.offset if base.before else 0


def masked(value: Value | None, mask: int, at: int) -> Value | None:
    if value and value.kind is Kind.NUMBER:
        return number(value.offset & mask, value.name)
    if value and value.kind is Kind.STACK and mask < 0 and mask & -mask == -mask:
        if -mask <= value.align:
            return value._replace(offset=value.offset & mask)
        return Value(Kind.STACK, Moved(at), 0, _lowest_bit(mask))
    if value and value.kind <= Kind.STACK and 0 <= mask < value.align:
        return number(value.offset & mask)
    align = max(_lowest_bit(mask), min(value.align, _lowest_bit(value.offset)) if value else 1)
    return Value(Kind.FRESH, at, 0, align, bool(value and value.free and mask == -align)) if align > 1 else None


def common(old: Value, new: Value | None, where: object) -> Value | None:
    """What is true of both. Given the same `where`, repeating this comes to rest."""
    if new == old:
        return old
    if new is None or (old.kind is Kind.STACK) != (new.kind is Kind.STACK) or max(old.kind, new.kind) > Kind.STACK:
        return None
    align = min(old.align, new.align, _lowest_bit(old.offset - new.offset))
    if old.kind is Kind.STACK:
        return Value(Kind.STACK, Moved(where), old.offset % align, align)
    return Value(Kind.FRESH, where, old.offset % align, min(align, 16)) if align >= 16 else None
