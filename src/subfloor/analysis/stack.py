"""The stack frame: how deep it goes, and which of its slots are spills rather than saved registers or variables."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from subfloor.analysis.values import ENTRY, Slot, Symbol, Value, Values, only_symbol
from subfloor.model.debug import Debug
from subfloor.model.instruction import Flow, Work


class Touch(NamedTuple):
    """One access to a slot."""

    at: int
    slot: Slot
    loads: bool
    stores: bool
    register: str | None


class Spills(NamedTuple):
    certain: list[Touch]
    doubtful: list[Touch]  # These look like spills, but may be a part of a variable.
    doubt: str = ""


class Variable(NamedTuple):
    slot: Slot
    in_memory: bool


class Frame:
    def __init__(self, values: Values, debug: Debug, producer: str) -> None:
        self._values = values
        self._code = values.code
        self._convention = values.convention
        self._debug = debug
        self._producer = debug.producer or producer
        self.touches = [
            Touch(index, slot, access.loads, access.stores, access.register)
            for index in sorted(values.addresses)
            for number, access in enumerate(self._code[index].accesses)
            if (slot := values.slot(index, number))
        ]

    @cached_property
    def grows_at(self) -> int | None:
        """An instruction after which the depth of the stack is known only at run time."""
        for index, pointer in enumerate(self._values.stack_pointers):
            if pointer and (len(pointer[1]) != 1 or not self._values.stack_base(pointer)):
                return max(index - 1, 0)
        return None

    @cached_property
    def deepest(self) -> tuple[int, int | None]:
        """Bytes below the return address, and the instruction that goes that deep."""
        values, depth, culprit = self._values, 0, None
        for index, pointer in enumerate(values.stack_pointers):
            if pointer is None or not (base := values.stack_base(pointer)):
                continue
            lowest = values.bases[base] + pointer[0]
            if -lowest > depth:
                depth, culprit = -lowest, index - 1
            for address in values.addresses.get(index, ()):
                if base := values.stack_base(address):
                    reach = values.bases[base] + address[0]
                    # An index may add anything, so an indexed address counts only inside the red zone.
                    if -reach > depth and (len(address[1]) == 1 or reach >= lowest - self._convention.red_zone):
                        depth, culprit = -reach, index
        return depth, culprit

    @cached_property
    def _escapes(self) -> set[tuple[Symbol, int]]:
        """Places whose address is indexed, stored, passed on or computed with. An object starts at each."""
        values, pointer = self._values, self._convention.stack_pointer
        leaked: list[Value] = []
        for index, instruction in enumerate(self._code):
            addresses = values.addresses.get(index, ())
            leaked += [
                a
                for a, access in zip(addresses, instruction.accesses, strict=False)
                if len(a[1]) > 1 or not access.size
            ]
            if instruction.flow is Flow.CALL:
                leaked += values.arguments.get(index, ())
            elif instruction.flow is Flow.NEXT and instruction.form.work is not Work.COMPARE:
                followed = {name for part in (*instruction.accesses, *instruction.assigns) for name, _ in part.terms}
                followed -= {access.register for access in instruction.accesses if access.stores}
                reads = zip(instruction.reads, values.inputs[index], strict=False)
                leaked += [value for name, value in reads if name not in followed]
        for symbol in values.merges:
            if symbol[1] != pointer and symbol in self._used_merges:
                leaked += [value for _, value in values.merged(symbol)]
        return {(base, value[0]) for value in leaked if value[1] and (base := values.stack_base(value))}

    @cached_property
    def _used_merges(self) -> set[Symbol]:
        values = self._values
        rows = (*values.inputs, *values.arguments.values(), values.loaded.values())
        used = {symbol for row in rows for value in row for symbol, _ in value[1] if symbol[0] < ENTRY}
        pending = list(used)
        while pending:
            for _, value in values.merged(pending.pop()):
                fresh = [symbol for symbol, _ in value[1] if symbol[0] < ENTRY and symbol not in used]
                used.update(fresh)
                pending += fresh
        return used

    @cached_property
    def _variables(self) -> list[Variable]:
        found = []
        for variable in self._debug.variables or ():
            if variable.register is None:
                start: Value | None = (self._convention.return_address_bytes, ((self._values.stack, 1),))
            else:
                start = self._usual_value(dict(self._convention.dwarf_registers).get(variable.register, ""))
            if start and variable.size and (base := self._values.stack_base(start)):
                found.append(Variable(Slot(base, start[0] + variable.offset, variable.size), variable.in_memory))
        return found

    def _usual_value(self, register: str) -> Value | None:
        """What a base register holds between the prologue and the epilogue."""
        seen = Counter(
            self._values.read(index, register)
            for index, instruction in enumerate(self._code)
            if register in instruction.reads and register not in instruction.writes and self._values.inputs[index]
            and instruction.flow is not Flow.RETURN
        )  # fmt: skip
        return next((value for value, _ in seen.most_common() if self._values.stack_base(value)), None)

    def _is_saved_register(self, touch: Touch) -> bool:
        """A store of what a register held at entry, unless that was an argument."""
        if not touch.stores or touch.register is None or touch.register not in self._code[touch.at].reads:
            return False
        value = self._values.read(touch.at, touch.register)
        symbol = only_symbol(value)
        if symbol and symbol[0] == ENTRY:
            return symbol[1] not in self._convention.arguments
        # A function that realigns its stack keeps the old stack pointer.
        return (
            value[1] == ((self._values.stack, 1),)
            and value[0] >= 0
            and self._convention.stack_pointer in self._code[touch.at].writes
        )

    def _is_guard_value(self, touch: Touch) -> bool:
        """The stack protector's canary, which is loaded from the thread's block or a global."""
        if not touch.stores or touch.register not in self._code[touch.at].reads or touch.register is None:
            return False
        symbol = only_symbol(self._values.read(touch.at, touch.register))
        source = self._code[symbol[0]].accesses if symbol and symbol[0] >= 0 else ()
        return bool(source) and source[0].terms == (("fs", 1),) and source[0].offset == 0x28

    def _round_trips(self) -> list[list[Touch]]:
        """Groups of accesses to one slot, which is both written and read back."""
        by_start: dict[tuple[Symbol, int], list[Touch]] = {}
        pointer = self._convention.stack_pointer
        for touch in self.touches:
            if touch.slot.base != self._values.stack or touch.slot.offset < 0:
                by_start.setdefault(touch.slot[:2], []).append(touch)
        groups = []
        for touches in by_start.values():
            if any(map(self._is_guard_value, touches)):
                continue
            stores = [touch for touch in touches if touch.stores and not self._is_saved_register(touch)]
            loads = [touch for touch in touches if not touch.stores and not self._restores(touch)]
            # A push is a spill only when a pop brings it back to be used; other pushes pass arguments or align.
            popped = {
                touch.register for touch in loads if pointer in self._code[touch.at].writes and self._is_used(touch)
            }
            stores = [t for t in stores if not self._is_push(t) or t.register in popped or self._is_reloaded(t, loads)]
            loads = [t for t in loads if not self._is_push(t) or t.register in {store.register for store in stores}]
            # A value that comes back wider, or in pieces, is being assembled or taken apart, not spilled.
            widest = max((touch.slot.size for touch in stores), default=0)
            loads = [touch for touch in loads if touch.slot.size <= widest]
            if any(touch.loads for touch in (*stores, *loads)) and stores and not self._is_transfer(stores, loads):
                groups.append(stores + loads)
        return groups

    def _is_push(self, touch: Touch) -> bool:
        return self._convention.stack_pointer in self._code[touch.at].writes

    def _is_reloaded(self, store: Touch, loads: Sequence[Touch]) -> bool:
        return any(not self._is_push(load) and load.at > store.at for load in loads)

    def _restores(self, touch: Touch) -> bool:
        symbol = only_symbol(self._values.loaded.get(touch.at, (0, ())))
        return bool(symbol and symbol[0] == ENTRY and symbol[1] not in self._convention.arguments)

    def _is_used(self, load: Touch) -> bool:
        for instruction in self._code[load.at + 1 : load.at + 64]:
            if load.register in instruction.reads:
                return True
            if instruction.flow is Flow.CALL:
                return load.register in self._convention.arguments
            if load.register in instruction.writes or instruction.flow is Flow.RETURN:
                return False
        return True

    def _is_transfer(self, stores: Sequence[Touch], loads: Sequence[Touch]) -> bool:
        """Memory is the only way between some kinds of register, and between a vector and its lanes."""
        special = [
            self._code[touch.at].form.work is Work.OTHER and touch.register is None for touch in (*stores, *loads)
        ]
        sizes = {touch.slot.size for touch in (*stores, *loads)}
        if any(special):
            return not (all(special) and sizes == {10})
        if loads and not {touch.slot.size for touch in stores} & {touch.slot.size for touch in loads}:
            return any(
                t.slot != s.slot and t.slot.offset > s.slot.offset and t.slot.overlaps(s.slot)
                for s in stores[:1]
                for t in self.touches
            )
        return False

    @cached_property
    def _registers(self) -> set[str]:
        return {name for instruction in self._code for name in (*instruction.reads, *instruction.writes)}

    @cached_property
    def _has_calls(self) -> bool:
        return any(instruction.flow is Flow.CALL for instruction in self._code)

    def _is_vector(self, group: Sequence[Touch]) -> bool:
        vectors = self._convention.vector_registers
        return any(vectors.intersection((*self._code[t.at].reads, *self._code[t.at].writes)) for t in group)

    def _is_pressed(self, group: Sequence[Touch]) -> bool:
        """Whether registers of the kind that this slot holds could have run out."""
        convention = self._convention
        if self._is_vector(group):
            return self._has_calls or len(self._registers & convention.vector_registers) >= 14
        saved = convention.preserved & convention.general_registers
        return (
            len(saved - self._registers) <= (1 if len(saved) < 16 else len(saved))
            or convention.stack_space.name == "LOCAL"
        )

    @cached_property
    def _is_unoptimised(self) -> bool:
        """Then every variable lives on the stack by rule."""
        options = [word for word in self._producer.split() if word.startswith("-O")]
        if options:
            return options[-1] == "-O0"
        pointer = self._convention.frame_pointer
        saved = self._convention.preserved & self._convention.general_registers - {pointer}
        stored = {(touch.at, touch.slot) for touch in self.touches if touch.stores}
        at_once = any(touch.loads and (touch.at - 1, touch.slot) in stored for touch in self.touches)
        framed = self._usual_value(pointer) is not None
        is_leaf_with_room = not self._has_calls and len(self._registers & self._convention.general_registers) < 10
        return framed and len(self._registers & saved) <= 2 and (at_once or is_leaf_with_room)

    @cached_property
    def spills(self) -> Spills:
        groups = self._round_trips()
        if not groups:
            return Spills([], [])
        described = self._debug.variables is not None
        homes = [
            variable.slot
            for variable in self._variables
            if variable.in_memory or self._is_unoptimised or any(self._inside(e, variable.slot) for e in self._escapes)
        ]
        loose = [escape for escape in self._escapes if not any(self._inside(escape, home, 1) for home in homes)]
        certain: list[Touch] = []
        doubtful: list[Touch] = []
        doubt = ""
        for group in groups:
            slot = group[0].slot
            if any(slot.overlaps(home) for home in homes) or any(self._inside(escape, slot) for escape in loose):
                continue
            below = [offset for base, offset in loose if base == slot.base and offset < slot.offset]
            if below and not any(max(below) < home.offset <= slot.offset for home in homes if home.base == slot.base):
                if self._may_be_spill(group):
                    doubtful += group
                    doubt = "a slot that is stored and reloaded lies just above a variable of unknown size"
            elif described:
                certain += group
            elif self._is_unoptimised:
                if self._has_calls:
                    doubtful += group
                    doubt = "the code looks unoptimised, so its variables live on the stack anyway"
            elif self._has_calls or self._is_pressed(group):
                certain += group
        return Spills(sorted(certain), sorted(doubtful), doubt)

    @staticmethod
    def _inside(place: tuple[Symbol, int], slot: Slot, past_end: int = 0) -> bool:
        return place[0] == slot.base and slot.offset <= place[1] < slot.offset + slot.size + past_end

    def _may_be_spill(self, group: Sequence[Touch]) -> bool:
        """For a slot above an object whose address is taken, and whose end is not known."""
        slot = group[0].slot
        # gcc puts all spill slots below all variables.
        if ("GCC" in self._producer or "GNU C" in self._producer) and not any(
            n in self._producer for n in ("clang", "rustc")
        ):
            return False
        # Nothing reads a spill slot before writing it, or touches it together with its neighbours.
        if any(touch.loads and not self._is_always_written(touch) for touch in group):
            return False
        if any(touch.slot.overlaps(slot) and touch.slot.offset != slot.offset for touch in self.touches):
            return False
        return self._is_pressed(group)

    def _is_always_written(self, load: Touch) -> bool:
        held = self._values.loaded.get(load.at)
        seen: set[Symbol] = set()
        pending = [held] if held else []
        while pending:
            symbol = only_symbol(pending.pop())
            if symbol and symbol[1].startswith("[") and symbol not in seen:
                seen.add(symbol)
                if symbol[0] == ENTRY:
                    return False
                if symbol[0] < ENTRY:
                    pending += [value for _, value in self._values.merged(symbol)]
        return held is not None
