"""What kind of chain bounds a loop."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from subfloor.model.instruction import Instruction, Trait, Work
from subfloor.model.semantics import Register

if TYPE_CHECKING:
    from subfloor.analysis.loops.chains import Chain

_BY_WAY = {
    "divider": "Each trip waits for a division of the trip before.",
    "memory": "A value goes to the next trip through memory: it is stored, and loaded again.",
    "addresses": "Each load gives the next one's address.",
}


def accumulates(instruction: Instruction, totals: Collection[str]) -> bool:
    """Whether partial totals can be joined afterwards. They cannot where the total is a factor, as in x = a * x + b."""
    form = instruction.form
    if form.work is Work.MULTIPLY_ADD:
        parts = [part.name if isinstance(part, Register) else "" for part in instruction.operands]
        addend = 0 if Trait.ADDS_TO_RESULT in form.traits else 1 if Trait.ADDS_SECOND in form.traits else -1
        is_total = parts.pop(addend) in totals
        return is_total and not any(factor in totals for factor in parts[-2:])
    sources = instruction.operands[-2:]
    if len(sources) == 2 and all(isinstance(part, Register) and part.name in totals for part in sources):
        return False
    return form.work in (Work.ADD, Work.MULTIPLY) or Trait.REORDERABLE in form.traits


def way_of(instruction: Instruction) -> str:
    """Steps of one way may come in any order."""
    return "sum" if instruction.form.work in (Work.ADD, Work.MULTIPLY_ADD) else instruction.form.opcode


def is_reduction(code: Sequence[Instruction], chain: "Chain") -> bool:
    """Partial totals give the last value alone, so the loop must need none of the others."""
    steps = [code[index] for index in chain.indices]
    maths = [(step, steps[n - 1].writes) for n, step in enumerate(steps) if step.form.work is not Work.MOVE]
    is_one_way = len({way_of(step) for step, _ in maths}) == 1
    return is_one_way and not chain.is_used and all(accumulates(*pair) for pair in maths)


def chain_cause(code: Sequence[Instruction], chain: "Chain") -> str:
    instructions = [code[index] for index in chain.indices]
    if any(Trait.ATOMIC in instruction.form.traits for instruction in instructions):
        return "Each trip waits for an atomic update."
    if chain.through != "registers":
        return _BY_WAY[chain.through]
    length = f"a {round(chain.cycles, 1):g}-cycle chain" + f", of which it has {chain.ways}" * (chain.ways > 1)
    if not is_reduction(code, chain):
        return f"Each trip needs a result of the trip before, through {length}."
    is_float = next(i for i in instructions if i.form.work is not Work.MOVE).form.floating
    return f"Its total is {length}." + " The compiler may not reorder floating-point work by itself." * is_float
