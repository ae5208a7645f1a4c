"""A function's code as it works with each length of SVE's vectors."""

import re
from collections.abc import Iterator, Sequence
from functools import partial

from subfloor.arch.aarch64.forms import LEAST_SCALABLE_BITS
from subfloor.arch.paths import Paths
from subfloor.arch.scalable import lengthened
from subfloor.model.arch import Limit, Limits
from subfloor.model.instruction import Instruction
from subfloor.model.linear import Linear, linear
from subfloor.model.semantics import Op, Operation

_FACTORS = (2, 4, 8, 16)
_COUNTS_IN_VECTORS = re.compile(r"addvl|rdvl|(cnt|inc|dec)[bhwd]|ldr|str")
_TRUE = re.compile(r"ptrues? p\d+\.(?P<lane>\w)(, (vl(?P<count>\d+)|\S+))?")
_WHILE = re.compile(r"whilel(?P<relation>[otes]) p\d+\.(?P<lane>\w),.*")
_GOVERNED = re.compile(r"(?!sel|ld)\S+ p\d+\.\w, (?P<by>p\d+)/z.*|movs? p\d+\.b, (?P<copied>p\d+)\.b")
_PREDICATED = re.compile(r"st\w+ \{ ?z\d+\.[bhsdq]")
_PREDICATE = re.compile(r"p\d+")
_LANE_BYTES = {"b": 1, "h": 2, "s": 4, "d": 8, "q": 16}
_MAX_DEPTH = 4


def _counted(at: int, number: Linear | None, lane: str, store: Instruction) -> Limit:
    """The predicate's lanes need not be as wide as the store's."""
    own = _LANE_BYTES[store.text.partition(".")[2][0]]
    size = 8 * own * store.accesses[0].size / LEAST_SCALABLE_BITS
    return Limit(at, number, size, lambda count: max((count - 1) * _LANE_BYTES[lane] // own + 1, 0))


def _limits(paths: Paths, user: int, predicate: str, store: Instruction, depth: int = 0) -> Iterator[Limit]:
    for at in paths.writers(user, predicate):
        text = paths.code[at].text
        if found := _TRUE.fullmatch(text):
            yield _counted(at, Linear((), int(found["count"])) if found["count"] else None, found["lane"], store)
        elif found := _WHILE.fullmatch(text):
            _, first, last = paths.code[at].operands
            gap = linear(Operation(Op.SUBTRACT, 64, (last, first)))
            count = gap and gap._replace(constant=gap.constant + (found["relation"] in "es"))
            yield _counted(at, count, found["lane"], store)
        elif (found := _GOVERNED.fullmatch(text)) and depth < _MAX_DEPTH:
            yield from _limits(paths, at, found["by"] or found["copied"], store, depth + 1)
        else:
            yield Limit(at, Linear(((predicate, 1),)), 0, is_mask=True)  # Which is no constant.


def store_limits(code: Sequence[Instruction]) -> Limits:
    paths = Paths(code)
    return {
        index: partial(_limits, paths, index, predicate, store)
        for index, store in enumerate(code)
        if _PREDICATED.match(store.text) and any(access.stores for access in store.accesses)
        for predicate in filter(_PREDICATE.fullmatch, store.reads)
    }


def at_each_length(code: Sequence[Instruction]) -> Iterator[tuple[int, list[Instruction]]]:
    def grows(instruction: Instruction) -> bool:
        is_store = any(access.stores for access in instruction.accesses)
        return instruction.form.is_scalable and bool(is_store or _COUNTS_IN_VECTORS.fullmatch(instruction.mnemonic))

    for factor in _FACTORS:
        yield LEAST_SCALABLE_BITS * factor, [lengthened(i, factor) if grows(i) else i for i in code]
