"""A function's code as it works with each length of SVE's vectors."""

import re
from collections.abc import Iterator, Sequence

from subfloor.arch.aarch64.forms import LEAST_SCALABLE_BITS
from subfloor.arch.scalable import lengthened
from subfloor.model.instruction import Instruction

_FACTORS = (2, 4, 8, 16)
_COUNTS_IN_VECTORS = re.compile(r"addvl|rdvl|(cnt|inc|dec)[bhwd]|ldr|str")
_ALL_TRUE = re.compile(r"ptrues? p\d+\.\w(, all)?")


def at_each_length(code: Sequence[Instruction]) -> Iterator[tuple[int, list[Instruction]]]:
    """A store under a predicate that may leave lanes out keeps its least size."""
    all_true = {name for i in code if _ALL_TRUE.fullmatch(i.text) for name in i.writes}
    all_true -= {name for i in code if not _ALL_TRUE.fullmatch(i.text) and i.mnemonic != "ldr" for name in i.writes}

    def at(instruction: Instruction, factor: int) -> Instruction:
        if not instruction.form.is_scalable:
            return instruction
        if _COUNTS_IN_VECTORS.fullmatch(instruction.mnemonic):
            return lengthened(instruction, factor)
        if not any(access.stores for access in instruction.accesses):
            return instruction
        longer = lengthened(instruction, factor)
        if not all_true.isdisjoint(instruction.reads):
            return longer
        pairs = zip(longer.accesses, instruction.accesses, strict=True)
        return longer._replace(accesses=tuple(access._replace(size=least.size) for access, least in pairs))

    for factor in _FACTORS:
        yield LEAST_SCALABLE_BITS * factor, [at(instruction, factor) for instruction in code]
