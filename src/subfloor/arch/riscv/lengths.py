"""A function's code as it works with each length of vectors."""

from collections.abc import Callable, Iterator, Sequence
from math import inf

from subfloor.arch.riscv.forms import LEAST_VECTOR_BITS
from subfloor.arch.riscv.instruction import real_name
from subfloor.arch.riscv.registers import SAVED
from subfloor.arch.riscv.vectors import WHOLE, VectorType, dense_element_bytes, types_at
from subfloor.arch.scalable import lengthened
from subfloor.model.grouping import grouped
from subfloor.model.instruction import Flow, Instruction

_FACTORS = (1, 2, 4, 8, 16, 32, 512)  # No processor lies between the last two, and the last is the standard's limit.
_FRAME_REGISTERS = (("sp",), ("s0",))


def _reaching(code: Sequence[Instruction], start: int, is_wanted: Callable[[Instruction], bool]) -> set[int]:
    """The last wanted instruction on each path to this one. Empty if some path has none."""
    jumps = grouped((to, n) for n, jump in enumerate(code) if jump.flow is Flow.JUMP for to in jump.targets)
    found, seen, pending = set[int](), {start}, [start]
    while pending:
        index = pending.pop()
        before = set(jumps.get(code[index].address, ()))
        if index and (code[index - 1].conditional or code[index - 1].flow in (Flow.NEXT, Flow.CALL)):
            before.add(index - 1)
        if not index or not before:
            return set()
        found |= {earlier for earlier in before if is_wanted(code[earlier])}
        pending += before - found - seen
        seen |= before
    return found


def _sets_length(instruction: Instruction) -> bool:
    return real_name(instruction).startswith("vset") and bool(instruction.reads or instruction.writes)


def _constant(code: Sequence[Instruction], index: int, register: str) -> float:
    """The most that a register holds there, if every path brings a constant."""
    writers = _reaching(code, index, lambda i: register in i.writes or (i.flow is Flow.CALL and register not in SAVED))
    return max((code[n].constants[0] % 2**64 if code[n].constants else inf for n in writers), default=inf)


def _requested(code: Sequence[Instruction], store: int) -> float:
    """The most elements that were asked for."""
    setters = _reaching(code, store, _sets_length)
    return max((_constant(code, n, code[n].reads[0]) if code[n].reads else inf for n in setters), default=inf)


def _advances(code: Sequence[Instruction], store: Instruction) -> bool:
    """Whether a loop moves its address along. Then it fills an array, whose length does not depend on the vectors'."""
    loops = [range(to, i.end) for i in code if i.flow is Flow.JUMP for to in i.targets if to <= store.address < i.end]
    bases = {base for access in store.accesses for base, _ in access.terms}
    moves = (i for i in code if not bases.isdisjoint(i.writes) and i.reads not in _FRAME_REGISTERS)
    return any(move.address in loop for move in moves for loop in loops)


def _most_elements(code: Sequence[Instruction], store: int, kind: VectorType) -> float:
    """What a store may write if that many fit; 0 where that is left open."""
    if kind.is_full or kind.length:
        return kind.length or inf
    return 0 if _advances(code, code[store]) else _requested(code, store)


def at_each_length(code: Sequence[Instruction]) -> Iterator[tuple[int, list[Instruction]]]:
    limits = {
        index: [(kind, _most_elements(code, index, kind)) for kind in kinds if kind.element_bits]
        for index, kinds in enumerate(types_at(code))
        if any(access.stores and not access.size for access in code[index].accesses)
    }

    def at(index: int, factor: int) -> Instruction:
        instruction, name = code[index], real_name(code[index])
        if (instruction.accesses and WHOLE.fullmatch(name)) or (name == "addi" and instruction.text.endswith("vlenb")):
            return lengthened(instruction, factor)
        if not limits.get(index):
            return instruction
        bits = LEAST_VECTOR_BITS * factor
        elements = max(int(min(most, bits * kind.registers // kind.element_bits)) for kind, most in limits[index])
        size = elements * dense_element_bytes(name)
        return instruction._replace(accesses=tuple(access._replace(size=size) for access in instruction.accesses))

    before = list(code)
    for factor in _FACTORS:
        if (longer := [at(index, factor) for index in range(len(code))]) != before:
            yield LEAST_VECTOR_BITS * factor, longer
        before = longer
