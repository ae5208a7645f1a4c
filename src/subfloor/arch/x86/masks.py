"""How much of a vector a store under a mask may write."""

from collections.abc import Iterator, Sequence
from functools import partial

from subfloor.arch.paths import Paths
from subfloor.model.arch import Limit, Limits
from subfloor.model.instruction import Instruction
from subfloor.model.linear import Linear

_MASKS = frozenset(f"k{number}" for number in range(1, 8))


def _limits(paths: Paths, index: int) -> Iterator[Limit]:
    """A mask that is held in a vector sets none."""
    store = paths.code[index]
    tally = int.bit_count if "compress" in store.mnemonic else int.bit_length
    for mask in _MASKS.intersection(store.reads):
        for at in paths.writers(index, mask):
            setter = paths.code[at]
            if setter.mnemonic.startswith("kxnor"):
                yield Limit(at, None, 0)
            else:
                is_moved = setter.mnemonic.startswith("kmov") and not setter.accesses
                number = Linear(((setter.reads[0] if is_moved else mask, 1),))
                yield Limit(at, number, store.form.element_bits / 8, tally)


def store_limits(code: Sequence[Instruction]) -> Limits:
    paths = Paths(code)
    return {
        index: partial(_limits, paths, index)
        for index, store in enumerate(code)
        if store.accesses and store.accesses[0].stores and store.form.vector_bits
        if "maskmov" in store.mnemonic or not _MASKS.isdisjoint(store.reads)
    }
