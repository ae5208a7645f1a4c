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
_PREDICATE = re.compile(r"p\d+")
_LANE_BYTES = {"b": 1, "h": 2, "s": 4, "d": 8}
_MAX_DEPTH = 4


def _limits(paths: Paths, user: int, predicate: str, share: float, depth: int = 0) -> Iterator[Limit]:
    """The store writes `share` bytes for each byte of a vector."""
    code = paths.code
    for at in paths.writers(user, predicate):
        text = code[at].text
        if found := _TRUE.fullmatch(text):
            count = Linear((), int(found["count"])) if found["count"] else None
            yield Limit(at, count, share * _LANE_BYTES[found["lane"]])
        elif found := _WHILE.fullmatch(text):
            _, first, last = code[at].operands
            gap = linear(Operation(Op.SUBTRACT, 64, (last, first)))
            count = gap and gap._replace(constant=gap.constant + (found["relation"] in "es"))
            yield Limit(at, count, share * _LANE_BYTES[found["lane"]])
        elif (found := _GOVERNED.fullmatch(text)) and depth < _MAX_DEPTH:
            yield from _limits(paths, at, found["by"] or found["copied"], share, depth + 1)
        else:
            yield Limit(at, Linear(((predicate, 1),)), share)  # Which is no constant.


def store_limits(code: Sequence[Instruction]) -> Limits:
    paths = Paths(code)
    return {
        index: partial(_limits, paths, index, predicate, 8 * store.accesses[0].size / LEAST_SCALABLE_BITS)
        for index, store in enumerate(code)
        if store.mnemonic != "str" and any(access.stores for access in store.accesses)
        for predicate in filter(_PREDICATE.fullmatch, store.reads)
    }


def at_each_length(code: Sequence[Instruction]) -> Iterator[tuple[int, list[Instruction]]]:
    def grows(instruction: Instruction) -> bool:
        is_store = any(access.stores for access in instruction.accesses)
        return instruction.form.is_scalable and bool(is_store or _COUNTS_IN_VECTORS.fullmatch(instruction.mnemonic))

    for factor in _FACTORS:
        yield LEAST_SCALABLE_BITS * factor, [lengthened(i, factor) if grows(i) else i for i in code]
