"""What each SASS instruction moves to and from memory, and how a multiprocessor serves that."""

import re
from functools import cache, lru_cache

from subfloor.arch.nvidia.lifter import split
from subfloor.arch.nvidia.operands import ADDRESS, PREDICATES, address_of, operand
from subfloor.model.gpu import Banks, Rates, Transfer, Warp
from subfloor.model.instruction import Instruction
from subfloor.model.launch import Shape
from subfloor.model.semantics import Space

_LANES, _BANKS, _SECTOR = 32, 32, 32
_MATRIX_ROW, _MATRIX_ROWS = 16, 8
_DOUBLES = {70: 32, 80: 32, 90: 64, 100: 64}
_SPACES = {
    **dict.fromkeys(("LDG", "STG", "LDGMC"), (Space.GLOBAL,)),
    **dict.fromkeys(("LDS", "STS", "ATOMS", "LDSM", "STSM"), (Space.SHARED,)),
    **dict.fromkeys(("LD", "ST"), (Space.GLOBAL, Space.SHARED)),
    "ATOM": (Space.SHARED,),
    "LDGSTS": (Space.SHARED, Space.GLOBAL),
}
_IMAGES = frozenset({"TEX", "TLD", "TLD4", "TXD", "SULD", "SUST"})


@cache
def width(mnemonic: str) -> int:
    """Bytes that a load or store moves for each thread."""
    found = re.search(r"\.[US]?(8|16|64|128|256)(?=\.|$)", mnemonic)
    return int(found[1]) // 8 if found else 4


@cache
def _moves(mnemonic: str) -> bool:
    opcode = mnemonic.partition(".")[0]
    return opcode in _SPACES or opcode in _IMAGES


def transfers(instruction: Instruction) -> tuple[Transfer, ...]:
    return _transfers(instruction.text) if _moves(instruction.form.mnemonic) else ()


def matrices(mnemonic: str) -> int:
    """How many of 8 by 8 words `ldmatrix` or `stmatrix` moves."""
    last = mnemonic.rpartition(".")[2]
    return (int(last) if last in ("2", "4") else 1) * (2 if "1616" in mnemonic else 1)


@lru_cache(maxsize=1 << 12)
def _transfers(text: str) -> tuple[Transfer, ...]:
    guard, mnemonic, operands = split(text)
    opcode = mnemonic.partition(".")[0]
    stores, size = opcode.startswith(("ST", "SUST", "ATOM")), width(mnemonic)
    addresses = [address_of(place) for place in ADDRESS.findall(", ".join(operands))]
    if guard in ("!PT", "!UPT"):
        return ()
    if opcode in _IMAGES or not addresses:
        return (Transfer(_SPACES.get(opcode, (Space.GLOBAL,))[0], None, size, stores),)
    if opcode == "LDGSTS":  # Where its last operand is false, it fills in zeros.
        when = operand(operands[-1]) if operands[-1] in PREDICATES else None
        read = Transfer(Space.GLOBAL, addresses[-1], size, False, when=when)
        return read, Transfer(Space.SHARED, addresses[0], size, True)
    if opcode in ("LDSM", "STSM"):
        return (Transfer(Space.SHARED, addresses[-1], _MATRIX_ROW, stores, _MATRIX_ROWS * matrices(mnemonic)),)
    is_generic = opcode in ("LD", "ST", "ATOM")
    return tuple(Transfer(space, addresses[-1], size, stores, is_generic=is_generic) for space in _SPACES[opcode])


def _banks(transfer: Transfer) -> list[Banks]:
    together = min(_LANES, 4 * _BANKS // transfer.size)
    starts = range(0, transfer.lanes or _LANES, together)
    return [Banks(_BANKS, tuple(tuple(range(first, first + together)) for first in starts))]


def warp(capability: int, block: Shape) -> Warp:
    start = 0x360 if capability >= 100 else 0  # Of the block's shape, in constant bank 0.
    shape = b"".join(size.to_bytes(4, "little") for size in block)
    rates = Rates(64 if capability <= 80 else 128, _DOUBLES.get(capability, 2), instructions=4, global_bytes=32)
    return Warp(_LANES, _SECTOR, _banks, rates, dict(enumerate(shape, start)))
