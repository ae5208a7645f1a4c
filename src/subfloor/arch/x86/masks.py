"""How much of a vector a store under a mask may write."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from subfloor.arch.paths import Paths
from subfloor.model.arch import Limit, Limits
from subfloor.model.instruction import Instruction
from subfloor.model.linear import Linear
from subfloor.model.semantics import Immediate, Register, Statement

_MASKS = frozenset(f"k{number}" for number in range(1, 8))
_BITS = {"b": 8, "w": 16, "d": 32}
_MAX_DEPTH = 4


def _limits(paths: Paths, user: int, store: Instruction, depth: int = 0) -> Iterator[Limit]:
    """A mask that is held in a vector sets none."""
    tally, size = int.bit_count if "compress" in store.mnemonic else int.bit_length, store.form.element_bits / 8
    for mask in _MASKS.intersection(paths.code[user].reads):
        for at in paths.writers(user, mask):
            setter = paths.code[at]
            name, is_masked = setter.mnemonic, not _MASKS.isdisjoint(setter.reads)
            if is_masked and depth < _MAX_DEPTH and (name.startswith("kmov") or not name.startswith("k")):
                yield from _limits(paths, at, store, depth + 1)  # A copy of another, or a test of that one's lanes.
                continue
            number = _number(paths, at, mask, store)
            yield Limit(at, number, size, partial(_lanes, tally, _BITS.get(name[-1], 64)), is_mask=True)


def _number(paths: Paths, at: int, mask: str, store: Instruction) -> Linear:
    """What an instruction puts in a mask. Where that is not followed, the mask itself, which is no constant."""
    setter = paths.code[at]
    if setter.mnemonic.startswith("kxnor") and setter.operands[1] == setter.operands[2]:
        return Linear((), -1)
    if not setter.mnemonic.startswith("kmov") or setter.accesses:
        return Linear(((mask, 1),))
    lanes = 8 * store.accesses[0].size // store.form.element_bits
    match [paths.code[writer].statements for writer in paths.writers(at, setter.reads[0])]:
        case [[Statement(Register(_, bits, 0), Immediate(value), None)]] if bits >= lanes:  # Clang sets no more bits.
            return Linear((), value % (1 << lanes))
    return Linear(((setter.reads[0], 1),))


def _lanes(tally: Callable[[int], int], bits: int, mask: int) -> int:
    return tally(mask % (1 << bits))


def store_limits(code: Sequence[Instruction]) -> Limits:
    paths = Paths(code)
    return {
        index: partial(_limits, paths, index, store)
        for index, store in enumerate(code)
        if store.accesses and store.accesses[0].stores and store.form.vector_bits
        if "maskmov" in store.mnemonic or not _MASKS.isdisjoint(store.reads)
    }
