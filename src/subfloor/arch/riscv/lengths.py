"""A function's code as it works with each length of vectors."""

from collections.abc import Iterator, Sequence

from subfloor.arch.riscv.forms import LEAST_VECTOR_BITS
from subfloor.arch.riscv.instruction import real_name
from subfloor.arch.riscv.vectors import WHOLE, bytes_at_most, types_at
from subfloor.arch.scalable import lengthened
from subfloor.model.instruction import Instruction

_FACTORS = (1, 2, 4, 8, 16, 32, 512)  # No processor lies between the last two, and the last is the standard's limit.


def at_each_length(code: Sequence[Instruction]) -> Iterator[tuple[int, list[Instruction]]]:
    """Only here does a store of as many elements as fit have a size."""
    scaled: dict[int, Instruction] = {}
    for index, (instruction, kinds) in enumerate(zip(code, types_at(code), strict=True)):
        name = real_name(instruction)
        if (instruction.accesses and WHOLE.fullmatch(name)) or (name == "addi" and instruction.text.endswith("vlenb")):
            scaled[index] = instruction
        elif name.startswith("vs") and (size := max((bytes_at_most(name, kind) for kind in kinds), default=0)):
            scaled[index] = instruction._replace(accesses=tuple(a._replace(size=size) for a in instruction.accesses))
    for factor in _FACTORS if scaled else ():
        longer = [lengthened(scaled[index], factor) if index in scaled else i for index, i in enumerate(code)]
        yield LEAST_VECTOR_BITS * factor, longer
