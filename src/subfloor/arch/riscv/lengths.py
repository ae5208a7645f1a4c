"""A function's code as it works with each length of vectors."""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import partial
from math import ceil, inf

from subfloor.arch.paths import Paths
from subfloor.arch.riscv.forms import LEAST_VECTOR_BITS
from subfloor.arch.riscv.instruction import real_name
from subfloor.arch.riscv.registers import ZERO
from subfloor.arch.riscv.vectors import WHOLE, VectorType, dense_element_bytes, types_at
from subfloor.arch.scalable import lengthened
from subfloor.model.arch import Limit, Limits
from subfloor.model.instruction import Instruction
from subfloor.model.linear import linear
from subfloor.model.semantics import Register

_FACTORS = (1, 2, 4, 8, 16, 32, 512)  # No processor lies between the last two, and the last is the standard's limit.
_MAX_DEPTH = 3
_MOST_REGISTERS = 8
_WIDEST = VectorType(8, Fraction(_MOST_REGISTERS))  # For a type that a register holds.


def _element_bytes(name: str) -> float:
    return 1 / 8 if name == "vsm.v" else dense_element_bytes(name)


def _sets_length(instruction: Instruction) -> bool:
    name = real_name(instruction)
    return name.startswith("vset") and not (name == "vsetvli" and instruction.operands[:2] == (ZERO, ZERO))


def _limits(paths: Paths, setters: set[int], size: float, depth: int = 0) -> Iterator[Limit]:
    code = paths.code
    for at in setters:
        wanted = code[at].operands[1]
        earlier = paths.writers(at, wanted.name) if isinstance(wanted, Register) and depth < _MAX_DEPTH else set()
        if earlier and all(_sets_length(code[index]) for index in earlier):  # It asks for what they granted.
            yield from _limits(paths, earlier, size, depth + 1)
        else:
            is_whole = wanted == ZERO and real_name(code[at]) != "vsetivli"
            yield Limit(at, None if is_whole else linear(wanted), size)


def store_limits(code: Sequence[Instruction]) -> Limits:
    paths = Paths(code)

    def limits(index: int, size: float) -> Iterator[Limit]:
        return _limits(paths, paths.latest(index, _sets_length), size)

    return {
        index: partial(limits, index, size)
        for index, store in enumerate(code)
        if any(access.stores for access in store.accesses) and (size := _element_bytes(real_name(store)))
    }


def at_each_length(code: Sequence[Instruction]) -> Iterator[tuple[int, list[Instruction]]]:
    types = {
        index: [kind if kind.element_bits else _WIDEST for kind in kinds]
        for index, kinds in enumerate(types_at(code))
        if any(access.stores and not access.size for access in code[index].accesses)
    }

    def at(index: int, factor: int) -> Instruction:
        instruction, name = code[index], real_name(code[index])
        if (instruction.accesses and WHOLE.fullmatch(name)) or (name == "addi" and instruction.text.endswith("vlenb")):
            return lengthened(instruction, factor)
        if not types.get(index):
            return instruction
        bits = LEAST_VECTOR_BITS * factor
        elements = max(
            int(min(kind.length or inf, bits * kind.registers // kind.element_bits)) for kind in types[index]
        )
        size = min(ceil(elements * _element_bytes(name)), bits * _MOST_REGISTERS // 8)
        return instruction._replace(accesses=tuple(access._replace(size=size) for access in instruction.accesses))

    before = list(code)
    for factor in _FACTORS:
        if (longer := [at(index, factor) for index in range(len(code))]) != before:
            yield LEAST_VECTOR_BITS * factor, longer
        before = longer
