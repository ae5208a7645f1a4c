"""The operands of SASS. A wide one is named by its first register, and an address is given by its low word."""

import re
import sys
from functools import lru_cache

from subfloor.arch.words import BITS, ZERO, inverted, product, total
from subfloor.model.gpu import INDICES, LANE
from subfloor.model.semantics import Expression, Immediate, Memory, Op, Register, Space, Special, apply, number, parts

REGISTER = re.compile(r"\b(U?[RP])(\d+)(\.64)?")
ADDRESS = re.compile(r"\[([^\[\]]*)\](?!\[)")
PREDICATES = frozenset(f"{sign}{kind}P{n}" for sign in ("", "!") for kind in ("", "U") for n in (*range(16), "T"))
TRUE = Immediate(1, 1)

_BANK_BYTES = 1 << 16
_BANK = re.compile(r"c\[(0x[0-9a-f]+)\]\[")
_WHOLE = re.compile(r"(U?R\d+)(?:\.U32|\.64)?(?:\.X(\d+))?")
_FIXED: dict[str, Expression] = {
    **dict.fromkeys(("RZ", "URZ", "SRZ", "RZ.U32", "RZ.64"), ZERO),
    **dict.fromkeys(("PT", "UPT"), TRUE),
    **{f"SR_TID.{axis.upper()}": INDICES[f"threadIdx.{axis}"] for axis in "xyz"},
    **{f"SR_CTAID.{axis.upper()}": INDICES[f"blockIdx.{axis}"] for axis in "xyz"},
    "SR_LANEID": LANE,
}


def address_of(text: str) -> Expression:
    """From what is between the brackets."""
    return total(*map(operand, text.split("+")))


@lru_cache(maxsize=1 << 14)
def operand(text: str, floating: bool = False, bits: int = BITS, space: Space = Space.GLOBAL) -> Expression:
    """`bits` and `space` are for an operand in memory."""
    text = text.replace(".reuse", "")
    if text in _FIXED:
        return _FIXED[text]
    if re.fullmatch(r"-?0x[0-9a-f]+", text):
        return number(int(text, 16), BITS)
    if found := _WHOLE.fullmatch(text):
        register = Register(sys.intern(found[1]), BITS)
        return product(register, number(int(found[2]), BITS)) if found[2] else register
    if re.fullmatch(r"U?P\d+", text):
        return Register(sys.intern(text), 1)
    if text.startswith("!"):
        return apply(Op.XOR, operand(text[1:]), TRUE)
    if text.startswith(("-", "~")) and not floating:
        return inverted(operand(text[1:])) if text[0] == "~" else product(operand(text[1:]), number(-1, BITS))
    if text.endswith("]") and text[0] != "-" and (places := ADDRESS.findall(text)):
        if bank := _BANK.match(text):
            start = number(int(bank[1], 16) * _BANK_BYTES, BITS)
            return Memory(total(address_of(places[-1]), start), bits, Space.ARGUMENT)
        return Memory(address_of(places[-1]), bits, space)
    found = REGISTER.search(text)
    return Register(found[1] + found[2], BITS, is_vector=True) if found else Special(text, BITS)


@lru_cache(maxsize=1 << 13)
def is_whole(text: str) -> bool:
    """It has no modifier that picks a part of a register or takes it for a float."""
    return not any(isinstance(part, Register) and part.is_vector for part in parts(operand(text)))
