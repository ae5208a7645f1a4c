"""Following load-time code as one CPU would run it, with nothing run.

A branch whose condition is known goes one way. Any other goes both, and the paths are merged where they meet.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from subfloor.analysis import solver
from subfloor.analysis.control.recovery import Call
from subfloor.analysis.flow.graph import Block, Loop
from subfloor.analysis.values.known_bits import UNKNOWN, Bits, constant
from subfloor.features.audit.calls import Library, Linker, Place, Root, Routine
from subfloor.features.audit.dependence import Reading
from subfloor.features.audit.machine import MODE, State
from subfloor.features.audit.outside import HEAP, STACK, THREAD, Outside
from subfloor.model.instruction import Flow, Form, Instruction, Trait, show_address
from subfloor.model.probes import Probes

_LIBRARY_SHIFT = 44
_MAX_STEPS = 500_000
_MAX_TRIPS = 200
_MAX_DEPTH = 40
_HELPER_BYTES, _HELPER_DEPTH = 256, 4


class Hooks:
    """What an emulator looks for, and what it is told. As it stands, it stays within one function."""

    trusts_constants = True  # False where only the CPU's answer may rule a path out.

    def watches(self, form: Form) -> bool:
        return False

    def enters(self, routine: Routine) -> bool:
        return False

    def is_followed(self, library: Library, address: int) -> bool:
        """Whether every store to a variable is emulated, so that it holds its first value until one is met."""
        return False

    def withheld(self) -> Iterable[Place]:
        """The bytes in which code that is not emulated may keep something that depends on the CPU."""
        return ()

    def reading(self, routine: Routine, informed: frozenset[str]) -> Reading:
        return Reading((), {})


class Hit(NamedTuple):
    routine: Routine
    instruction: Instruction
    chain: tuple[str, ...]
    is_doubtful: bool


class Emulator:
    """Raises `solver.OverBudget` when there is too much to follow."""

    def __init__(self, linker: Linker, home: Library, chip: Probes, hooks: Hooks) -> None:
        self.linker = linker
        self.home = home
        self.chip = chip
        self.hooks = hooks
        self.outside = Outside(chip)
        self.steps = 0
        self.hits: dict[tuple[Routine, int, bool], Hit] = {}
        self.open: list[Routine] = []
        self.label = ""
        self._libraries = [home, *linker.needs(home)]
        self._untouched: dict[int, Bits] = {}
        self._withheld = {self.base(place.library) + place.address: place for place in hooks.withheld()}
        self.missed: set[Place] = set()  # Those of them that were read.
        self.state = State(self._first_value, self._withheld)
        self.state.registers[MODE] = constant(chip.default_mode, 64, True)

    def base(self, library: Library) -> int:
        if library not in self._libraries:
            self._libraries.append(library)
        return self._libraries.index(library) << _LIBRARY_SHIFT

    def _located(self, address: int) -> tuple[Library | None, int]:
        number, offset = divmod(address, 1 << _LIBRARY_SHIFT)
        return self._libraries[number] if number < len(self._libraries) else None, offset

    def routine_at(self, address: int | None) -> Routine | None:
        library, offset = self._located(address or HEAP)
        return self.linker.behind(library, offset, ()) if library and library.unit.function_at(offset) else None

    def _first_value(self, address: int) -> Bits:
        if address >= HEAP:
            return UNKNOWN
        if address in self._withheld:
            self.missed.add(self._withheld[address])
            return UNKNOWN._replace(is_marked=True)
        if address not in self._untouched:
            library, offset = self._located(address)
            self._untouched[address] = self._in_file(library, offset) if library else UNKNOWN
        return self._untouched[address]

    def _in_file(self, library: Library, address: int) -> Bits:
        image, word = library.image, address & ~7
        segment = image.segment_at(address)
        is_table = word in image.slots or (segment is None and word in image.pointers)
        is_fixed = segment is not None and (not segment.writable or segment.name.startswith(".got"))
        if not (is_table or is_fixed or self.hooks.is_followed(library, address)) or word in image.resolved:
            return UNKNOWN
        if word in image.pointers:
            return constant(self.base(library) + image.pointers[word]).field(8 * (address - word), 8)
        if is_table:
            owners = (other for other in self._libraries if image.slots[word] in other.exported_variables)
            found = (self.base(other) + other.exported_variables[image.slots[word]] for other in owners)
            return next(map(constant, found), UNKNOWN).field(8 * (address - word), 8)
        return constant(int.from_bytes(image.read(address, 1), "little"), 8)

    def run(self, root: Root) -> None:
        """It goes on from the memory that earlier roots left. One that cannot return leaves that as it was."""
        state, convention = self.state.copy(), root.routine.library.unit.convention
        state.registers = dict.fromkeys(convention.thread_pointers, constant(THREAD)) | {MODE: state.get(MODE)}
        state.registers[convention.stack_pointer] = constant(STACK - convention.return_address_bytes)
        if root.is_resolver:
            self._give_capabilities(state, convention.arguments)
        self.label = root.label
        self.state = self.enter(root.routine, state, frozenset(), _HELPER_DEPTH) or self.state

    def choice_of(self, resolver: Routine, state: State) -> Routine | None:
        if not resolver.census or resolver in self.open:
            return None
        convention, state = resolver.library.unit.convention, state.copy()
        self._give_capabilities(state, convention.arguments)
        after = self.enter(resolver, state, frozenset(), _HELPER_DEPTH)
        return self.routine_at(after.get(convention.results[0]).exact()) if after else None

    def _give_capabilities(self, state: State, arguments: Sequence[str]) -> None:
        first, second = self.chip.auxiliary(16), self.chip.auxiliary(26)
        if first is not None:
            state.registers[arguments[0]] = constant(first | 1 << 62, 64, True)
        if first is not None and second is not None:
            state.registers[arguments[1]] = constant(STACK + 64)
            state.store(STACK + 64, 24, constant(24 | first << 64 | second << 128, 192, True))

    def enter(self, routine: Routine, state: State, informed: frozenset[str], helpers: int) -> State | None:
        """The state in which it returns, if it can. `helpers` is how deep calls of no interest are still followed."""
        convention = routine.library.unit.convention
        kept = {name: state.get(name) for name in (*convention.preserved, convention.stack_pointer)}
        self.open.append(routine)
        try:
            after = _Visit(self, routine, informed, helpers).walk(state)
        finally:
            self.open.pop()
        if after:
            after.registers.update(kept)
            if top := kept[convention.stack_pointer].exact():
                after.memory.drop(STACK - HEAP // 2, top)
        return after

    def chain(self, instruction: Instruction) -> tuple[str, ...]:
        places = (routine.seen_from(self.home) for routine in self.open)
        return self.label, *places, f"{show_address(instruction.address)}  {instruction.text}"


class _Visit:
    """One call of one function."""

    def __init__(self, emulator: Emulator, routine: Routine, informed: frozenset[str], helpers: int) -> None:
        self.emulator = emulator
        self.routine = routine
        self.helpers = helpers
        self.control = routine.control
        self.convention = routine.library.unit.convention
        self.base = emulator.base(routine.library)
        self.calls = {call.at: call for call in self.control.calls}
        self.reading = emulator.hooks.reading(routine, informed)
        self.unguarded = set(self.reading.unguarded)
        self.waiting: dict[Block, State] = {}
        self.at_headers: dict[Block, State] = {}
        self.trips = Counter[Block]()
        self.endless: set[Loop] = set()  # Those whose end is not known, so that their trips are merged.
        self.returned: State | None = None
        self.was_doubtful = False

    def walk(self, state: State) -> State | None:
        self.was_doubtful = state.is_doubtful
        self.waiting[self.control.graph.roots[0]] = state
        solver.fixed_point(list(self.waiting), self._visit, self._rank)
        if self.returned and not self.reading.stops:
            self.returned.is_doubtful = self.was_doubtful
        return self.returned

    def _rank(self, block: Block) -> int:
        """A loop is seen to its end before what follows it."""
        return block.order - (block.loop.depth + 1 if block.loop else 0) * len(self.control.code)

    def _visit(self, block: Block) -> Iterator[Block]:
        state = self._arriving(block, self.waiting.pop(block))
        for index in block.indices:
            state = state and self._step(index, state)
        for following, onward in self._ways_on(block, state) if state else ():
            if following in self.waiting:
                self.waiting[following].absorb(onward)
            else:
                self.waiting[following] = onward
            yield following

    def _arriving(self, block: Block, state: State) -> State | None:
        if block.indices[0] in self.unguarded:
            state.is_doubtful = self.was_doubtful
        if block.loop and block.loop.header is block:
            self.trips[block] += 1
            if block in self.at_headers:
                return self.at_headers[block].copy() if self.at_headers[block].absorb(state, widens=True) else None
            if block.loop in self.endless or self.trips[block] > _MAX_TRIPS:
                self.at_headers[block] = state.copy()
        return state

    def _step(self, index: int, state: State) -> State | None:
        emulator, instruction = self.emulator, self.control.code[index]
        emulator.steps += 1
        if emulator.steps > _MAX_STEPS:
            raise solver.OverBudget
        if emulator.hooks.watches(instruction.form):
            hit = Hit(self.routine, instruction, emulator.chain(instruction), state.is_doubtful)
            emulator.hits.setdefault((self.routine, index, state.is_doubtful), hit)
        if instruction.flow is Flow.CALL and index in self.calls:
            return self._call(self.calls[index], state)
        if instruction.flow is Flow.NEXT:
            state.step(instruction, self.base, emulator.chip)
        if Trait.SETS_FLOAT_MODE in instruction.form.traits:
            mode, flush = state.get(MODE), emulator.chip.flush_bits
            if mode.value & flush:
                state.flushed_by = state.flushed_by or emulator.chain(instruction)
            elif mode.known & flush == flush:
                state.flushed_by = ()
        return state

    def _ways_on(self, block: Block, state: State) -> Iterator[tuple[Block, State]]:
        """Exceptions are not followed."""
        instruction = self.control.code[block.last]
        straight = [following for following in block.successors if following.indices[0] == block.last + 1]
        if instruction.flow is Flow.RETURN:
            self._return(state)
        if instruction.flow is not Flow.JUMP:
            yield from ((following, state) for following in straight)
            return
        transfer, taken, deciding = instruction.transfer, block.successors, UNKNOWN
        jumps: bool | None = None if instruction.conditional else True
        if instruction.conditional:
            taken = [following for following in taken if following not in straight] or straight
            taken = [] if block.last in self.calls else taken
            if transfer and transfer.when is not None:
                deciding = state.evaluate(transfer.when, self.base)
                jumps = deciding.truth(transfer.when.bits) if self._trusts(deciding) else None
        elif transfer and len(taken) > 1:
            deciding = state.evaluate(transfer.value, self.base)
            index = self.control.index_of.get((deciding.exact() or 0) - self.base) if self._trusts(deciding) else None
            taken = [following for following in taken if following.indices[0] == index] or taken
        if instruction.conditional:
            state.step(instruction, self.base, self.emulator.chip)
        ways = [*(taken if jumps is not False else ()), *(straight if not jumps else ())]
        if jumps is None or len(ways) > 1:
            state.is_doubtful |= deciding.is_marked or block.last in self.reading.checks
            loops = [block.loop, *block.loop.ancestors()] if block.loop else []
            self.endless.update(loop for loop in loops if not loop.blocks.issuperset(ways))
        if jumps is not False and block.last in self.calls:
            self._return(self._call(self.calls[block.last], state.copy() if ways else state))
        elif jumps and not ways:
            self._return(state)
        yield from [(following, state.copy() if number else state) for number, following in enumerate(ways)]

    def _trusts(self, value: Bits) -> bool:
        return value.is_marked or self.emulator.hooks.trusts_constants

    def _return(self, state: State | None) -> None:
        self.returned = _merged(self.returned, state)

    def _call(self, call: Call, state: State) -> State | None:
        emulator, convention, instruction = self.emulator, self.convention, self.control.code[call.at]
        arguments = [state.get(name) for name in convention.arguments if name in convention.general_registers]
        callees, is_doubtful = self.routine.reached_by(call), state.is_doubtful
        if self.routine.calls_back(call):
            return self._once(arguments[0].exact(), callees, state)
        if resolver := self.routine.resolver_of(call):
            known = emulator.choice_of(resolver, state)
            callees = [known] if known else callees
            state.is_doubtful |= not known
        elif self.routine.is_computed(call) and instruction.transfer:
            known = emulator.routine_at(state.evaluate(instruction.transfer.value, self.base).exact())
            callees = [known] if known else callees
            state.is_doubtful |= not known and len(callees) > 1 and call.at not in self.unguarded
        if len(callees) == 1:
            return self._into(callees[0], call, state, arguments)
        merged = None if callees else self._into(None, call, state, arguments)
        for callee in callees:
            merged = _merged(merged, self._into(callee, call, state.copy(), arguments))
        if merged:
            merged.is_doubtful = is_doubtful
        return merged

    def _once(self, flag: int | None, callees: Sequence[Routine], state: State) -> State:
        if state.load(flag, 1).exact(8) != 0xFF:
            state.store(flag, 1, constant(0xFF))
            for callee in callees:
                if self._can_enter(callee) and self.emulator.hooks.enters(callee):
                    state = self._entered(callee, state.copy(), frozenset(), self.helpers, False) or state
        self._clobber(state, constant(0))
        return state

    def _can_enter(self, callee: Routine) -> bool:
        return bool(callee.census) and callee not in self.emulator.open and len(self.emulator.open) < _MAX_DEPTH

    def _into(self, callee: Routine | None, call: Call, state: State, arguments: Sequence[Bits]) -> State | None:
        informed, hooks = self.reading.informed_calls.get(call.at, frozenset()), self.emulator.hooks
        if callee and self._can_enter(callee):
            if informed or hooks.enters(callee):
                return self._entered(callee, state, informed, _HELPER_DEPTH, call.is_tail)
            # An accessor or a setter, above all in unoptimised code; or a leaf, across which gcc keeps any register.
            is_lent = any(given.is_marked or (given.exact() or 0) >= HEAP for given in arguments[:2])
            is_helper = is_lent or not callee.outline.destinations
            if is_helper and self.helpers and hooks.trusts_constants and callee.function.size <= _HELPER_BYTES:
                return self._entered(callee, state, informed, self.helpers - 1, call.is_tail)
        self._clobber(state, self.emulator.outside.call(state, call.names, arguments))
        return state

    def _entered(
        self, callee: Routine, state: State, informed: frozenset[str], helpers: int, is_tail: bool
    ) -> State | None:
        name = self.convention.stack_pointer
        pointer = state.get(name)
        if not is_tail and (top := pointer.exact()):
            state.registers[name] = constant(top - self.convention.return_address_bytes)
        if after := self.emulator.enter(callee, state, informed, helpers):
            after.registers[name] = pointer
        return after

    def _clobber(self, state: State, result: Bits) -> None:
        for name in self.convention.clobbered:
            state.registers.pop(name, None)
        state.registers[self.convention.results[0]] = result


def _merged(one: State | None, other: State | None) -> State | None:
    if one and other:
        one.absorb(other)
    return one or other
