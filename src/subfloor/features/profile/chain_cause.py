"""What a chain is made of, where a profile has shown it to bound a loop."""

from collections.abc import Sequence
from math import ceil

from subfloor.analysis.loops.chains import Chain
from subfloor.analysis.loops.reductions import is_reduction
from subfloor.model.instruction import Instruction, Trait, Work

_MAX_WAYS = 8
_BY_WAY = {
    "divider": "A division or root is a part of the chain.",
    "memory": "The value is stored, and loaded again on the next trip.",
    "addresses": "Each load gives the next one's address.",
}


def chain_cause(code: Sequence[Instruction], chain: Chain, throughput: float) -> str:
    instructions = [code[index] for index in chain.indices]
    if any(Trait.ATOMIC in instruction.form.traits for instruction in instructions):
        return "Each trip makes an atomic update."
    if chain.through != "registers":
        return _BY_WAY[chain.through]
    ways = max(min(ceil(chain.ways * chain.cycles / throughput), _MAX_WAYS), 2 * chain.ways)
    room = f"The CPU has room for about {ways} such chains, and the loop has {chain.ways}."
    if not is_reduction(code, chain):
        return room
    is_float = next(i for i in instructions if i.form.work is not Work.MOVE).form.floating
    return f"It is a total{' of floats, which the compiler may not reorder' * is_float}. {room}"
