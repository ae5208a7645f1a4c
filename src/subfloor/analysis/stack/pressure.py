"""Whether a value that goes through the stack could have stayed in a register, as with a temporary object's parts."""

from collections.abc import Collection, Sequence
from functools import cache
from typing import NamedTuple

from subfloor.analysis.values.graph import Values
from subfloor.analysis.values.nodes import Slot
from subfloor.model.instruction import Flow
from subfloor.model.semantics import Space

_SPARE = 4  # Registers that a function leaves alone, beyond any that its platform or its frame reserves.
_LEAST_VECTORS = 16  # Of a kind that has more, the rest may need an extension.
_MAX_WINDOW = 32

_DIGITS = "0123456789"


class Touch(NamedTuple):
    """One access to a slot."""

    at: int
    slot: Slot
    loads: bool
    stores: bool
    register: str | None


@cache
def _kind(general: frozenset[str], vectors: frozenset[str], register: str | None) -> frozenset[str]:
    """The registers that can stand in for this one."""
    family = (register or "").rstrip(_DIGITS)
    return general if register in general else frozenset(name for name in vectors if name.rstrip(_DIGITS) == family)


class Pressure:
    def __init__(self, values: Values) -> None:
        self._code, self._graph, self._convention = values.code, values.graph, values.convention
        self._used = values.used

    def had_room(self, group: Sequence[Touch]) -> bool:
        """Whether each load follows a store in its block, with no call between, while a register is sure to be free."""
        stores = {touch.at: touch.register for touch in group if touch.stores}
        if self._convention.stack_space is Space.LOCAL or any(self._code[t.at].form.is_scalable for t in group):
            return False
        general, vectors = self._convention.general_registers, self._convention.vector_registers
        kinds = {_kind(general, vectors, touch.register) for touch in group if touch.stores or touch.register}
        loads = [touch.at for touch in group if touch.loads]
        return all(self._is_free(kind, stores, load) for kind in kinds for load in loads)

    def _has_spare(self, kind: frozenset[str]) -> bool:
        used = len(kind.intersection(self._used))
        if kind == self._convention.general_registers:
            # An asm statement's clobbers show in no instruction, except in the saves that they force.
            saves_all = len((kind & self._convention.preserved).difference(self._used)) <= 1
            return not saves_all and len(kind) - used >= max(_SPARE, len(kind) // 3)
        return len(kind) >= _LEAST_VECTORS and _LEAST_VECTORS - used >= _SPARE

    def _is_free(self, kind: frozenset[str], stores: Collection[int], load: int) -> bool:
        """Whether a scratch register holds nothing from the last store in this block until the load."""
        block, convention = self._graph.block_of[load], self._convention
        store = max((at for at in stores if max(block.indices[0], load - _MAX_WINDOW) <= at < load), default=None)
        if store is None or any(instruction.flow is Flow.CALL for instruction in self._code[store:load]):
            return False
        if self._has_spare(kind):
            return True
        free = set(kind.intersection(self._used)) - convention.preserved
        for instruction in self._code[store : load + 1]:
            free.difference_update(instruction.reads, instruction.writes)
        dead = 0
        for instruction in self._code[load + 1 : min(block.last, load + _MAX_WINDOW) + 1]:
            free.difference_update(instruction.reads)
            if instruction.flow is Flow.CALL:
                dead += len(free.difference(convention.arguments, convention.hidden_arguments))
                break
            dead += len(free.intersection(instruction.writes))
            free.difference_update(instruction.writes)
        return dead >= _SPARE
