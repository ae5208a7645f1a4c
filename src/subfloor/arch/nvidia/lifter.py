"""What SASS's integer instructions do. Of a 64-bit sum only the low word is stated, and no carry is."""

import re
import struct
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial, reduce
from itertools import permutations
from itertools import product as combinations

from subfloor.arch.nvidia.operands import PREDICATES, TRUE, is_whole, operand
from subfloor.arch.words import BITS, ZERO, commuted, funnel, high_word, holds, inverted, least, product, shifted, total
from subfloor.model.instruction import Access, Encoding, Form, Instruction, Work
from subfloor.model.semantics import (
    Condition,
    Expression,
    Immediate,
    Op,
    Register,
    Relation,
    Space,
    Statement,
    apply,
    compare,
    number,
    select,
    truncated,
)

_INTEGER = re.compile(
    r"U?(MOV|C?S2U?R|R2UR|LDCU?|IADD3?|VIADD|IMAD|IMUL|LEA|SHF|P?LOP3|SEL"
    r"|ISETP|V?IMNMX|VIADDMNMX|IABS|SGXT|PRMT|SHFL|P2R)"
)
_HALVES = re.compile(r"HFMA2\S* R\d+, -RZ, RZ, ([-+\d.e]+) ?, ([-+\d.e]+)$")
_LOGIC: dict[Op, Callable[[int, int], int]] = {Op.AND: int.__and__, Op.OR: int.__or__, Op.XOR: int.__xor__}
_NO_SUMS = (Work.COMPARE, Work.SHUFFLE)
_COLUMNS = (0xF0, 0xCC, 0xAA)  # A truth table is the result for these operands.


def split(text: str) -> tuple[str, str, list[str]]:
    """The guard, the mnemonic and the operands."""
    guard, _, text = text[1:].partition(" ") if text[:1] == "@" else ("", "", text)
    mnemonic, _, rest = text.partition(" ")
    return guard, mnemonic, [*filter(None, map(str.strip, rest.partition(' (*"')[0].split(",")))]


@cache
def _opcode(mnemonic: str) -> tuple[str, list[str], re.Match[str] | None]:
    opcode, *modifiers = mnemonic.split(".")
    return opcode, modifiers, _INTEGER.fullmatch(opcode)


class SassEncoding(Encoding):
    __slots__ = ("_access", "_form")

    def __init__(self, text: str, form: Form, access: Access | None) -> None:
        super().__init__(text)
        self._form = form
        self._access = access
        if form.work in _NO_SUMS:  # It is never a sum, so the value graph need not lift it.
            self.linear = {}

    def operands(self) -> tuple[Expression, ...]:
        return self._typed(split(self._text)[2])

    def _typed(self, words: Sequence[str]) -> tuple[Expression, ...]:
        bits, space = (8 * self._access.size, self._access.space) if self._access else (BITS, Space.GLOBAL)
        return tuple([operand(word, self._form.floating, bits, space) for word in words])

    def lift(self, instruction: Instruction) -> tuple[Statement, ...]:
        opcode, modifiers, found = _opcode(instruction.form.mnemonic)
        halves = opcode == "HFMA2" and _HALVES.search(self._text)
        if not instruction.writes or not (found or halves):
            return ()
        guard, _, words = split(self._text)
        operands = self._typed(words)
        results: list[tuple[Expression, Expression | None]] = []
        if halves:  # A constant, written as two halves so that another unit can do the move.
            bits = int.from_bytes(struct.pack(">ee", *map(float, halves.groups())), "big")
            results = [(operands[0], number(bits, BITS))]
        elif found and all(map(is_whole, words)):
            results = _results(found[1], modifiers, operands)
        when = operand(guard) if instruction.conditional else TRUE
        stated = ((to, value) for to, value in results if isinstance(to, Register) and to.name in instruction.writes)
        return tuple(Statement(to, value, None if when == TRUE else when) for to, value in stated if value)


@lru_cache(maxsize=1 << 12)
def condition(text: str) -> Expression:
    """When an instruction runs, or a branch is taken. The lanes of a warp are taken not to have drifted apart."""
    guard, mnemonic, operands = split(text)
    tests = [guard] if guard else []
    if mnemonic.startswith(("BR", "JM", "EXIT", "RET", "KILL", "CALL")) and operands and operands[0] in PREDICATES:
        tests.append(operands[0])
    if ".DIV" in mnemonic:
        return inverted(TRUE)
    return reduce(partial(apply, Op.AND), map(operand, tests)) if tests else TRUE


def _following(register: Expression) -> Expression | None:
    """The high word of a pair."""
    if not isinstance(register, Register):
        return ZERO if register == ZERO else None
    kind = register.name.rstrip("0123456789")
    return register._replace(name=f"{kind}{int(register.name[len(kind) :]) + 1}")


def _results(
    opcode: str, modifiers: list[str], operands: Sequence[Expression]
) -> list[tuple[Expression, Expression | None]]:
    first, last = operands[0], operands[-1]
    if opcode == "ISETP":
        return _tests(modifiers, operands)
    if opcode == "PLOP3":
        return [(first, _logic(operands[5].value & 0xFF, operands[2:5]))] if isinstance(operands[5], Immediate) else []
    result, *sources = [word for word in operands if word.bits >= BITS] or [ZERO]
    value = _value(opcode, modifiers, sources, last)
    results = [(result, value)]
    if opcode == "LOP3" and first.bits == 1 and value and last == operand("!PT"):
        results.append((first, holds("ne", value, ZERO, False)))
    elif opcode == "IMAD" and "WIDE" in modifiers and value and sources[-1] == ZERO:
        results.append((_following(result) or ZERO, high_word(sources[0], sources[1], "U32" not in modifiers)))
    elif opcode == "CS2R" and sources == [ZERO] and "32" not in modifiers:
        results.append((_following(result) or ZERO, ZERO))
    return results


def _tests(modifiers: list[str], operands: Sequence[Expression]) -> list[tuple[Expression, Expression | None]]:
    """The second result has the opposite of the comparison. With EX it is of high words, after that of the low ones."""
    first, second, a, b, other, *low = operands
    test = holds(modifiers[0], a, b, "U32" not in modifiers)
    joint = next((Op[name] for name in modifiers if name in ("AND", "OR", "XOR")), None)
    if not test or not joint or any("64" in modifier for modifier in modifiers):
        return []
    if low:
        test = select(Condition(Relation.EQUAL, compare(a, b)), low[0], test)
    if other == TRUE and joint is Op.AND:
        return [(first, test), (second, inverted(test))]
    return [(first, apply(joint, test, other)), (second, apply(joint, inverted(test), other))]


def _bytes(low: Expression, selector: int, high: Expression) -> Expression:
    """Each digit of the selector picks one of eight bytes, or with its top bit that byte's sign."""
    pieces = []
    for position in range(4):
        digit = selector >> 4 * position & 15
        word, start = high if digit & 4 else low, 8 * (digit & 3)
        if word != ZERO:
            sign = apply(Op.SHIFT_RIGHT_SIGNED, apply(Op.SHIFT_LEFT, word, 24 - start), 31)
            byte = apply(Op.AND, sign if digit & 8 else apply(Op.SHIFT_RIGHT, word, start), 0xFF)
            pieces.append(apply(Op.SHIFT_LEFT, byte, 8 * position))
    return total(*pieces)


def _value(opcode: str, modifiers: list[str], sources: list[Expression], last: Expression) -> Expression | None:
    if "X" in modifiers or any("x" in modifier for modifier in modifiers):  # With a carry, or packed.
        return None
    is_signed, is_plain = "U32" not in modifiers, set(modifiers) <= {"U32", "S32"}
    is_high = "HI" in modifiers
    match opcode, sources:
        case (("MOV" | "S2R" | "S2UR" | "CS2R" | "R2UR" | "LDC" | "LDCU"), [value, *_]):
            return truncated(value, BITS)
        case (("IADD3" | "IADD" | "VIADD"), [_, *_]):
            return total(*sources)
        case (("IMAD" | "IMUL"), [a, b, *added]) if not is_high:
            return total(product(a, b), *added)
        case "IMAD", [a, b, added] if above := _following(added):
            return high_word(a, b, is_signed, [] if added == ZERO else [added, above])
        case "LEA", [low, b, Immediate(start)] if "SX32" in modifiers and 0 < start < BITS:
            return total(apply(Op.SHIFT_RIGHT_SIGNED, low, BITS - start), b)
        case "LEA", [a, b, count] if not is_high:
            return total(shifted(Op.SHIFT_LEFT, a, count), b)
        case "LEA", [low, b, high, Immediate(start)] if word := funnel(low, high, BITS - start):
            return total(word, b)
        case "SHF", [low, count, high]:
            return _shift(modifiers, low, count, high)
        case "LOP3", [a, b, c, Immediate(table)]:
            return _logic(table & 0xFF, (a, b, c))
        case "SEL", [a, b] if last.bits == 1:
            return select(last, a, b)
        case (("IMNMX" | "VIMNMX"), [a, b]) if is_plain and last in (TRUE, operand("!PT")):
            return least(a, b, is_signed, last != TRUE)
        case "VIADDMNMX", [a, b, c] if is_plain and last in (TRUE, operand("!PT")):
            return least(total(a, b), c, is_signed, last != TRUE)
        case "P2R", [_, rest, Immediate(mask)] if rest == ZERO and not modifiers:
            return total(*(select(Register(f"P{n}", 1), number(1 << n, BITS), ZERO) for n in range(7) if mask >> n & 1))
        case "IABS", [a]:
            return select(Condition(Relation.LESS, compare(a, 0)), product(a, number(-1, BITS)), a)
        case "SGXT", [a, Immediate(kept)] if is_plain and 0 < kept < BITS:
            op = Op.SHIFT_RIGHT_SIGNED if is_signed else Op.SHIFT_RIGHT
            return apply(op, apply(Op.SHIFT_LEFT, a, BITS - kept), BITS - kept)
        case "PRMT", [low, Immediate(selector), high] if not modifiers:
            return _bytes(low, selector, high)
        case "SHFL", [a, lane, Immediate(31)] if modifiers == ["IDX"]:
            return apply(Op.FROM_LANE, a, lane)
    return None


def _shift(modifiers: list[str], low: Expression, count: Expression, high: Expression) -> Expression | None:
    """A pair of words is shifted, and one of them is taken."""
    is_left = "L" in modifiers
    if is_left == ("HI" in modifiers):  # The word that takes bits from the other.
        if not isinstance(count, Immediate):
            return None
        return funnel(low, high, BITS - count.value if is_left else count.value)
    is_signed = "S32" in modifiers or "S64" in modifiers
    op = Op.SHIFT_LEFT if is_left else Op.SHIFT_RIGHT_SIGNED if is_signed else Op.SHIFT_RIGHT
    word, bits = low if is_left else high, 64 if "U64" in modifiers or "S64" in modifiers else BITS
    return shifted(op, word, count, bits) if "W" in modifiers else apply(op, word, count)


@cache
def _chain(table: int) -> list[tuple[Op, int, bool]] | None:
    """The shortest run of operations that has this truth table: each with its operand, and whether that is inverted."""
    for length in (1, 2, 3):
        for flips in sorted(combinations((False, True), repeat=length), key=sum):
            for order, ops in combinations(permutations(range(3), length), combinations(_LOGIC, repeat=length - 1)):
                steps, result = list(zip((Op.OR, *ops), order, flips, strict=True)), 0
                for op, position, is_inverted in steps:
                    result = _LOGIC[op](result, _COLUMNS[position] ^ 0xFF * is_inverted)
                if result == table:
                    return steps
    return None


def _logic(table: int, words: Sequence[Expression]) -> Expression:
    def joined(steps: Sequence[tuple[Op, int, bool]]) -> Expression:
        first, *others = [inverted(words[at]) if is_inverted else words[at] for _, at, is_inverted in steps]
        for (op, _, _), other in zip(steps[1:], others, strict=True):
            first = commuted(op, first, other)
        return first

    if chain := _chain(table):
        return joined(chain)
    rows = (row for row in range(8) if table >> row & 1)
    terms = [joined([(Op.AND, at, not column >> row & 1) for at, column in enumerate(_COLUMNS)]) for row in rows]
    return reduce(lambda left, right: apply(Op.OR, left, right), terms or [Immediate(0, words[0].bits)])
