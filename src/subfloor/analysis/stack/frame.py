"""The stack frame: how deep it goes, and which of its slots are spills rather than saved registers or variables."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import compress, count
from operator import attrgetter, is_not, not_
from typing import NamedTuple

from subfloor.analysis.control.jump_tables import fixed_load, load_behind
from subfloor.analysis.stack.pressure import Pressure, Touch
from subfloor.analysis.values.graph import Values
from subfloor.analysis.values.nodes import ZERO, Node, Place, Slot, Value
from subfloor.model.debug import Debug, StackVariable
from subfloor.model.instruction import Flow, Trait, Work
from subfloor.model.program import Unit
from subfloor.model.semantics import Space

_MAX_BIAS = 64
_NEXT, _JUMP, _COMPARE, _OTHER, _ATOMIC = Flow.NEXT, Flow.JUMP, Work.COMPARE, Work.OTHER, Trait.ATOMIC
_slot = attrgetter("slot")
_new = tuple.__new__  # Quicker than a named tuple's own constructor.


class Spills(NamedTuple):
    certain: list[Touch]
    doubtful: list[Touch]  # These look like spills, but may be a part of a variable.
    doubt: str = ""


class Spot(NamedTuple):
    """An address on the stack."""

    base: Node
    offset: int

    def is_in(self, slot: Slot) -> bool:
        return self.base is slot.base and slot.offset <= self.offset < slot.offset + slot.size


class Variable(NamedTuple):
    slot: Slot
    in_memory: bool


class Frame:
    def __init__(self, values: Values, debug: Debug, unit: Unit) -> None:
        self._values = values
        self._code = values.code
        self._convention = values.convention
        self._debug = debug
        self._producer = debug.producer or unit.producer
        self._unit = unit
        self._usual_values: dict[str, Value | None] = {}
        self.touches = [
            _new(Touch, (index, slot, access.loads, access.stores, access.register))
            for index in sorted(values.slots)
            for slot, access in zip(values.slots[index], self._code[index].accesses)  # noqa: B905
            if slot
        ]

    @cached_property
    def grows_at(self) -> int | None:
        """An instruction after which the depth of the stack is known only at run time."""
        values, name, fixed = self._values, self._convention.stack_pointer, None
        for index, pointer in enumerate(values.stack_pointers):
            if self._code[index].form.is_scalable and name in self._code[index].writes:
                return index
            if pointer is not fixed and pointer:
                if len(pointer.terms) != 1 or not values.stack_base(pointer):
                    return max(index - 1, 0)
                fixed = pointer
        return None

    @cached_property
    def deepest(self) -> tuple[int, int | None]:
        """Bytes below the return address, and the instruction that goes that deep."""
        values, depth, culprit = self._values, 0, None
        pointers = values.stack_pointers
        moved = compress(count(), map(is_not, [None, *pointers], pointers))
        for index in sorted({*moved, *values.on_stack}):
            pointer = pointers[index]
            if pointer is None or not (base := values.stack_base(pointer)):
                continue
            lowest = values.bases[base] + pointer.constant
            if -lowest > depth:
                depth, culprit = -lowest, index - 1
            for address in values.addresses.get(index, ()):
                if base := values.stack_base(address):
                    reach = values.bases[base] + address.constant
                    # An index may add anything, so an indexed address counts only inside the red zone.
                    if -reach > depth and (len(address.terms) == 1 or reach >= lowest - self._convention.red_zone):
                        depth, culprit = -reach, index
        return depth, culprit

    @cached_property
    def _escapes(self) -> set[Spot]:
        """Places whose address is indexed, stored, passed on or computed with. An object starts at each."""
        values = self._values
        indexed = {
            address
            for index, row in values.addresses.items()
            for address, access in zip(row, self._code[index].accesses, strict=False)
            if len(address.terms) > 1 or not access.size
        }
        leaked = [*map(values.at_first, indexed), *self._computed_with(), *self._merged()]
        leaked += [value for index in values.calls for value in self._handed_on(index)]
        # A short string starts with a pointer to its own characters, which follow its length. It is compared with
        # their address before it is freed, which a spilled address that merely lies as far away is not.
        for touch in (touch for touch in self.touches if touch.stores):
            own = self._stored(touch)
            if own == (touch.slot.offset + 16, touch.slot.base.itself.terms) and own in self._compared:
                leaked.append(Value(touch.slot.offset, own.terms))
        places = {
            (Spot(base, value.constant), len(value.terms) > 1) for value in leaked if (base := values.stack_base(value))
        }
        described = (
            [*(self._debug.variables or ()), *self._debug.visitors()]
            if any(is_indexed for _, is_indexed in places)
            else []
        )
        arrays = [variable.slot for variable in self._placed(described) if variable.in_memory]

        def start(spot: Spot) -> Spot:
            """An index that starts above zero lets the constant beside it fall just short of its array."""
            near = (a.offset for a in arrays if a.base is spot.base and 0 < a.offset - spot.offset <= _MAX_BIAS)
            return spot if any(map(spot.is_in, arrays)) else Spot(spot.base, min(near, default=spot.offset))

        return {start(spot) if is_indexed else spot for spot, is_indexed in places} - self._fill_slots

    @cached_property
    def _pointer_places(self) -> set[Place]:
        return {node.place for node in self._values.pointers}

    @cached_property
    def _pointer_arguments(self) -> list[str]:
        return [name for name in self._convention.arguments if name in self._pointer_places]

    def _handed_on(self, call: int) -> list[Value]:
        reached = self._pointer_arguments if self._values.graph.block_of[call].order >= 0 else ()
        return [self._values.before(call, name).value for name in reached]

    def _computed_with(self) -> Iterator[Value]:
        """Addresses on the stack that an instruction does more with than access, compare or add to."""
        pointers, values = self._values.pointers, self._values
        for index in compress(count(), map(not_, map(pointers.isdisjoint, values.operands))):
            instruction, operands = self._code[index], values.operands[index]
            if instruction.flow is not _NEXT or instruction.form.work is _COMPARE:
                continue
            if len(operands) == 1 and index in values.slots and not instruction.accesses[0].stores:
                continue  # It only loads through it.
            followed: dict[Place, int] = {}
            for result in instruction.linear.values():
                followed.update(result.terms)
            for access in instruction.accesses:
                followed.update(access.terms)
            for access in instruction.accesses:
                if access.stores and access.register:
                    followed.pop(access.register, None)
            for node in operands:
                if node.place not in followed and node in pointers:
                    yield node.value

    def _merged(self) -> list[Value]:
        """What paths bring to the phis that are used, where an address on the stack may be among it."""
        values, places = self._values, self._pointer_places - {self._convention.stack_pointer}
        lasts = (block.last for block in values.graph.reachable if self._code[block.last].flow is _JUMP)
        transfers = (*values.calls, *lasts) if places else ()
        handed_on = [value for at in transfers if not self._code[at].conditional for value in self._handed_on(at)]
        used = (node for node in {*values.live_phis, *values.behind(handed_on)} if node.place in places)
        brought = (values.merged(node) for node in used if node.is_phi and node.value is node.itself)
        return [value for merged in brought if any(map(values.stack_base, merged)) for value in merged]

    @cached_property
    def _fill_slots(self) -> set[Spot]:
        """gcc moves a scalable variable under a predicate, and only a spill without one. It puts the address in any
        free register, where it may look like an argument."""
        scalable = [touch for touch in self.touches if self._code[touch.at].form.is_scalable]
        if not scalable or not self._is_by_gcc:
            return set()

        def is_whole(touch: Touch) -> bool:
            instruction = self._code[touch.at]
            others = set(instruction.reads) - {touch.register} - self._convention.general_registers
            is_vector = touch.register in self._convention.vector_registers
            return instruction.form.is_scalable and is_vector and others <= {self._convention.stack_pointer}

        return {_start(t.slot) for t in scalable} - {_start(t.slot) for t in self.touches if not is_whole(t)}

    def _holds_a_number(self, slot: Slot) -> bool:
        """A named variable that would fit a register is no temporary."""
        named = self._placed([*(self._debug.variables or ()), *self._debug.visitors()])
        return any(not variable.in_memory and variable.slot == slot for variable in named)

    @cached_property
    def _pressure(self) -> Pressure:
        return Pressure(self._values)

    @cached_property
    def _compared(self) -> set[Value]:
        values = self._values
        tests = (index for index, i in enumerate(self._code) if i.form.work is Work.COMPARE or i.conditional)
        return {values.settled(value) for index in tests for value in values.inputs(index)}

    def _placed(self, variables: Iterable[StackVariable]) -> Iterator[Variable]:
        names = dict(self._convention.dwarf_registers)
        before_call = Value(self._convention.return_address_bytes, self._values.stack.value.terms)
        for variable in variables:
            name = None if variable.register is None else names.get(variable.register, "")
            start = before_call if name is None else self._usual_value(name)
            if start and variable.size and (base := self._values.stack_base(start)):
                yield Variable(Slot(base, start.constant + variable.offset, variable.size), variable.in_memory)

    @cached_property
    def _homes(self) -> list[Slot]:
        """The slots of variables that are in memory by their nature, or because their address is taken."""
        homes = [
            variable.slot
            for variable in self._placed(self._debug.variables or ())
            if variable.in_memory or self.is_unoptimised or any(e.is_in(variable.slot) for e in self._escapes)
        ]
        visitors = self._placed(self._debug.visitors())
        return homes + [
            visitor.slot for visitor in visitors if visitor.in_memory or _start(visitor.slot) in self._escapes
        ]

    def _usual_value(self, register: str) -> Value | None:
        """What a base register holds between the prologue and the epilogue."""
        if register not in self._usual_values:
            self._usual_values[register] = self._find_usual_value(register)
        return self._usual_values[register]

    def _find_usual_value(self, register: str) -> Value | None:
        seen = Counter(
            self._values.read(index, register)
            for index, instruction in enumerate(self._code)
            if register in instruction.reads and register not in instruction.writes and self._values.operands[index]
            and instruction.flow is not Flow.RETURN
        )  # fmt: skip
        return next((value for value, _ in seen.most_common() if self._values.stack_base(value)), None)

    def _stored(self, touch: Touch) -> Value:
        """What a plain store of a register writes; nothing for any other access."""
        is_plain = touch.stores and touch.register in self._code[touch.at].reads
        return self._values.read(touch.at, touch.register) if is_plain and touch.register else ZERO

    def _is_saved_register(self, touch: Touch) -> bool:
        """A store of what a register held at entry, unless that was an argument."""
        value = self._values.origin(self._stored(touch))
        if value.node and value.node.is_entry:
            return value.node.place not in self._convention.arguments
        # A function that realigns its stack keeps the old stack pointer.
        return value.base is self._values.stack and value.constant >= 0 and self._is_push(touch)

    def _is_guard_value(self, touch: Touch) -> bool:
        """The stack protector's canary, which comes from the thread's block or from a global."""
        load = load_behind(self._values, self._stored(touch))
        if load is None:
            return False
        if (load.access.terms, load.access.offset) == self._convention.canary:
            return True
        slot = fixed_load(self._values, load.address)
        names = self._unit.names_at(load.address.constant) if slot is None else self._unit.names_in_slot(slot)
        return any(name.endswith(("__stack_chk_guard", "__security_cookie")) for name in names)

    def _round_trips(self) -> list[list[Touch]]:
        """Groups of accesses to one slot, which is both written and read back."""
        by_start: dict[Spot, list[Touch]] = {}
        pointer = self._convention.stack_pointer
        for touch in self.touches:
            if _ATOMIC in self._code[touch.at].form.traits:  # A fence, or an update of a variable.
                continue
            if touch.slot.base is not self._values.stack or touch.slot.offset < 0 or self._is_in_room(touch):
                by_start.setdefault(_start(touch.slot), []).append(touch)
        groups = []
        for touches in by_start.values():
            stores = [touch for touch in touches if touch.stores and not self._is_saved_register(touch)]
            if not stores or any(map(self._is_guard_value, stores)):
                continue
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

    def _is_in_room(self, touch: Touch) -> bool:
        """In the caller's room for an argument, but not just while the stack is grown, when there is no frame yet."""
        values = self._values
        return self._convention.spills_to_caller and not (
            values.stack_pointers[touch.at] == values.stack.value
            and any(self._code[index].flow is Flow.CALL for index in values.graph.block_of[touch.at].indices)
        )

    def _is_push(self, touch: Touch) -> bool:
        """Or a pop; but not the other end of one that moves between two places in memory."""
        return self._convention.stack_pointer in self._code[touch.at].writes and (touch.stores or bool(touch.register))

    def _is_reloaded(self, store: Touch, loads: Sequence[Touch]) -> bool:
        return any(not self._is_push(load) and load.at > store.at for load in loads)

    def _restores(self, touch: Touch) -> bool:
        node = self._values.origin(self._values.loaded.get(touch.at, ZERO)).node
        return bool(node and node.is_entry and node.place not in self._convention.arguments)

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
        """Memory is the only way into some registers, such as the x87 stack, whose own spills are 10 bytes wide."""
        special = [touch.register is None and self._code[touch.at].form.work is _OTHER for touch in (*stores, *loads)]
        sizes = {touch.slot.size for touch in (*stores, *loads)}
        return any(special) and not (all(special) and sizes == {10})

    def _is_vector(self, group: Sequence[Touch]) -> bool:
        vectors = self._convention.vector_registers
        return any(vectors.intersection((*self._code[t.at].reads, *self._code[t.at].writes)) for t in group)

    def _is_pressed(self, group: Sequence[Touch]) -> bool:
        """Whether registers of the kind that this slot holds could have run out."""
        convention = self._convention
        if self._is_vector(group):
            return bool(self._values.calls) or len(self._values.used & convention.vector_registers) >= 14
        saved = convention.preserved & convention.general_registers
        return (
            len(saved - self._values.used) <= (1 if len(saved) < 16 else len(saved))
            or convention.stack_space is Space.LOCAL
        )

    @cached_property
    def is_unoptimised(self) -> bool:
        """Then every variable lives on the stack by rule."""
        if self._convention.spills_to_caller:
            return "-N" in self._producer.split()
        options = [word for word in self._producer.split() if word.startswith("-O")]
        if options:
            return options[-1] == "-O0"
        pointer = self._convention.frame_pointer
        saved = self._convention.preserved & self._convention.general_registers - {pointer}
        if len(self._values.used & saved) > 2 or self._usual_value(pointer) is None:
            return False
        stored = {(touch.at, touch.slot) for touch in self.touches if touch.stores}
        at_once = any(touch.loads and (touch.at - 1, touch.slot) in stored for touch in self.touches)
        is_leaf_with_room = not self._values.calls and len(self._values.used & self._convention.general_registers) < 10
        return at_once or is_leaf_with_room

    @cached_property
    def spills(self) -> Spills:
        groups = self._round_trips()
        if not groups:
            return Spills([], [])
        verdicts = [(group, self._is_spill(group)) for group in groups]
        certain = sorted(touch for group, verdict in verdicts if verdict for touch in group)
        doubtful = sorted(touch for group, verdict in verdicts if verdict is None for touch in group)
        if self.is_unoptimised:
            return Spills(certain, doubtful, "the code looks unoptimised, so its variables live on the stack anyway")
        return Spills(certain, doubtful, "a slot that is stored and reloaded may be a part of an object on the stack")

    @cached_property
    def _loose(self) -> list[Spot]:
        """The escapes that no known variable accounts for."""
        return [escape for escape in self._escapes if not any(map(escape.is_in, self._homes))]

    @cached_property
    def _loose_starts(self) -> list[Spot]:
        """In order. The address just past a variable may only mark its end."""
        return sorted(set(self._loose) - {Spot(home.base, home.offset + home.size) for home in self._homes})

    @cached_property
    def _by_slot(self) -> tuple[list[Touch], int]:
        """The touches in the order of their slots, and the size of the largest."""
        return sorted(self.touches, key=_slot), max(touch.slot.size for touch in self.touches)

    def _overlapping(self, slot: Slot) -> list[Touch]:
        touches, reach = self._by_slot
        first, last = (bisect_left(touches, (slot.base, slot.offset + by), key=_slot) for by in (1 - reach, slot.size))
        return [touch for touch in touches[first:last] if touch.slot.overlaps(slot)]

    def _is_spill(self, group: Sequence[Touch]) -> bool | None:
        """None when the code would be the same for a spill and for a part of a variable."""
        slot, homes, described = group[0].slot, self._homes, self._debug.variables is not None
        loose = self._loose
        if any(slot.overlaps(home) for home in homes):
            return False
        nearest = bisect_left(self._loose_starts, _start(slot))
        if any(escape.is_in(slot) for escape in self._loose_starts[nearest : nearest + 1]):
            return None if any(map(self._leaves_its_address, group)) else False
        if _start(slot) in self._fill_slots:
            return True
        if not self.is_unoptimised and self._pressure.had_room(group) and not self._holds_a_number(slot):
            return False
        # A constant is made anew, never spilled.
        stores = [touch for touch in group if touch.stores]
        is_constant = not stores[0].register and not stores[0].loads
        if is_constant and len({(self._code[touch.at].form, self._code[touch.at].operands) for touch in stores}) == 1:
            return False
        widest = max(touch.slot for touch in group)
        across = [touch for touch in self._overlapping(widest) if touch.slot.offset != slot.offset]
        # AArch64 may make the frame with the very store that puts a wide number there to be taken apart.
        across = [t for t in across if not self._is_push(t) or (t.slot.size >= 16 and t.slot.size > slot.size)]
        if across:  # Only the lanes of a spilled vector are ever reached on their own.
            is_lane = all(t.slot.offset > slot.offset and not t.stores for t in across)
            is_reloaded = any(touch.loads and touch.slot.size == slot.size >= 16 for touch in group)
            return None if is_lane and is_reloaded and self._is_pressed(group) else False

        below = [offset for base, offset in self._escapes if base == slot.base and offset <= slot.offset]
        if below:
            is_plausible = self._is_pressed(group) and all(self._is_always_written(t) for t in group if t.loads)
            starts = [home.offset for home in homes if home.base == slot.base and home.offset <= slot.offset]
            is_bounded = not any(
                base == slot.base and max(starts, default=offset - 1) < offset <= slot.offset for base, offset in loose
            )
            if self._is_by_gcc:  # It puts spill slots below all variables, or now and then in the padding between them.
                return None if is_bounded and is_plausible else False
            return (True if is_plausible else None) if is_bounded else (None if is_plausible else False)
        if described:
            return True
        if self.is_unoptimised:
            return None if self._values.calls else False
        return bool(self._values.calls) or self._is_pressed(group)

    def _leaves_its_address(self, touch: Touch) -> bool:
        """A copy of a whole scalable vector may need its address in a register, which a call then seems to take."""
        instruction = self._code[touch.at]
        bases = (name for name, _ in instruction.accesses[0].terms)
        is_whole = instruction.form.is_scalable and bool(instruction.statements)
        return is_whole and touch.stores and any(name in self._convention.arguments for name in bases)

    @cached_property
    def _is_by_gcc(self) -> bool:
        return bool(re.search("GCC|GNU [CF]", self._producer)) and not re.search("clang|rustc", self._producer)

    def _is_always_written(self, load: Touch) -> bool:
        held = self._values.loaded.get(load.at)
        seen: set[Node] = set()
        pending = [held] if held else []
        while pending:
            node = pending.pop().node
            if node and isinstance(node.place, Slot) and node not in seen:
                seen.add(node)
                if node.is_entry:
                    return False
                pending += self._values.merged(node) if node.is_phi else ()
        return held is not None


def _start(slot: Slot) -> Spot:
    return _new(Spot, slot[:2])
