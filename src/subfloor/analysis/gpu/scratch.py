"""Which of a GPU function's scratch accesses are spills, and which belong to arrays, arguments or saved registers."""

from collections import Counter
from typing import NamedTuple

from subfloor.analysis.gpu.pointers import Pointers
from subfloor.analysis.values.induction import before_mask
from subfloor.analysis.values.nodes import Value
from subfloor.model.errors import Unknown
from subfloor.model.gpu import is_lane
from subfloor.model.instruction import Flow, Trait
from subfloor.model.semantics import Immediate, Space

_FEWEST_REGISTERS = 24  # No function is held to fewer.
_EVERY_LANE = Immediate(-1, 32)
_MIXED = "it keeps both arrays and other values in scratch memory, and the code does not show which are spills"


class Touch(NamedTuple):
    at: int
    base: object
    offset: int
    words: int
    stores: bool

    @property
    def places(self) -> set[tuple[object, int]]:
        return {(self.base, self.offset // 4 + n) for n in range(self.words)}


class Scratch:
    def __init__(self, pointers: Pointers, wave: int) -> None:
        self._code, self._values, self._wave = pointers.code, pointers.values, wave
        self._threads, self._convention = pointers.threads, pointers.values.convention
        local = [n for n, i in enumerate(self._code) if i.accesses and i.accesses[0].space is Space.LOCAL]
        touches = [self._fixed(index) for index in local if self._values.graph.block_of[index].order >= 0]
        self._is_indexed = None in touches
        self._touches = [touch for touch in touches if touch]
        read = {place for t in self._touches if Trait.VOLATILE in self._code[t.at].form.traits for place in t.places}
        self._touches = [touch for touch in self._touches if not touch.places & read]

    def _is_frame(self, value: Value) -> bool:
        """The stack pointer plus a constant, perhaps aligned."""
        if value.base and before_mask(self._values, value.base):
            return value.base.place == self._convention.frame_pointer
        return value.base is self._values.stack

    def _fixed(self, index: int) -> Touch | None:
        instruction = self._code[index]
        access, is_buffer = instruction.accesses[0], Trait.DESCRIPTOR in instruction.form.traits
        names = [name for name, _ in access.terms]
        if is_buffer:
            names.remove(next(name for name in names if not self._threads.is_private(name)))
        base, offset = None, access.offset
        for name in names:
            value = self._values.settled(self._values.read(index, name))
            if value.terms and not self._is_frame(value):
                return None
            # A buffer's scalar offset counts the bytes of the whole wave.
            offset += value.constant // (self._wave if is_buffer and not self._threads.is_private(name) else 1)
            base = value.terms or base
        return Touch(index, base, offset, -(-access.size // 4), access.stores)

    @staticmethod
    def _round_trips(touches: list[Touch]) -> list[Touch]:
        stored, loaded = ({p for t in touches if t.stores is kind for p in t.places} for kind in (True, False))
        both = stored & loaded
        return [touch for touch in touches if touch.places & both]

    def _marks(self, touches: list[Touch]) -> frozenset[int]:
        return frozenset(self._code[touch.at].address for touch in touches)

    def in_kernel(self, spilled_words: int) -> frozenset[int]:
        """The compiler counts the words that its spill stores write, and puts their slots above all variables."""
        trips = self._round_trips(self._touches)
        may_be_parked = sum(Trait.PARKS in i.form.traits for i in self._code)
        has_calls = any(instruction.flow is Flow.CALL for instruction in self._code)
        if may_be_parked:
            # The count then includes values that only went to accumulation registers.
            words = sum(touch.words for touch in trips if touch.stores)
            is_plain = not self._is_indexed and (not has_calls or words == spilled_words)
            if 0 <= spilled_words - words <= may_be_parked and (is_plain or not trips):
                return self._marks(trips)
        for touches in (trips,) if may_be_parked else (trips, self._touches):
            written: Counter[int] = Counter()
            for touch in touches:
                written[touch.offset] += touch.words * touch.stores
            total = 0
            for offset in sorted(+written, reverse=True):
                total += written[offset]
                # With some of the count parked, the sum would be made up from the top of an array.
                is_cut = may_be_parked and (offset == min(written) or any(0 < offset - t.offset <= 32 for t in trips))
                if total == spilled_words and not is_cut:
                    return self._marks([touch for touch in touches if touch.offset >= offset])
        if may_be_parked:
            raise Unknown(_MIXED)
        raise Unknown(f"the compiler counts {spilled_words} spilled registers, but their stores were not all found")

    def _saves_register(self, store: Touch) -> bool:
        """It stores what the caller left in a register: one that is no argument, or the lanes that are switched off."""
        instruction = self._code[store.at]
        addressing = {name for name, _ in instruction.accesses[0].terms}
        name = next(
            (name for name in instruction.reads if name not in addressing and self._threads.is_private(name)), None
        )
        node = self._values.origin(self._values.read(store.at, name)).node if name else None
        if not node or not node.is_entry:
            return False
        masks = (i.operands[-1] for i in reversed(self._code[: store.at]) if self._threads.mask in i.writes)
        return node.place not in self._convention.arguments or next(masks, None) == _EVERY_LANE

    def _leaks_frame(self) -> bool:
        """Whether an address in the frame is used for anything but a fixed access."""
        for index, instruction in enumerate(self._code):
            if instruction.accesses or not instruction.writes or any(map(is_lane, instruction.writes)):
                continue
            is_sum = any(result.mask is None for result in instruction.linear.values())
            is_bookkeeping = instruction.form.uniform and (
                is_sum or instruction.writes[0] == self._convention.frame_pointer
            )
            if not is_bookkeeping and any(self._is_frame(value) for value in self._values.inputs(index)):
                return True
        return False

    def in_function(self) -> frozenset[int]:
        """Nothing is recorded about a device function, so only its code can tell."""
        saved = {p for touch in self._touches if touch.stores and self._saves_register(touch) for p in touch.places}
        trips = self._round_trips([touch for touch in self._touches if not touch.places & saved])
        registers = {
            name for instruction in self._code for name in instruction.writes if self._threads.is_private(name)
        }
        has_objects = self._is_indexed or self._leaks_frame()
        if not trips or (has_objects and len(registers) < _FEWEST_REGISTERS):
            return frozenset()
        if has_objects:
            raise Unknown(_MIXED)
        if len(registers) < _FEWEST_REGISTERS:
            raise Unknown("the code looks unoptimised, so its variables live in scratch memory anyway")
        return self._marks(trips)
