"""Which code runs only after a look at the CPU.

What the CPU answers is followed through registers, results, arguments and global variables. Code is guarded when a
branch on such a value decides whether it runs; any other branch guards nothing.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from subfloor.analysis.graph import Block, post_dominators
from subfloor.analysis.jump_tables import load_behind
from subfloor.analysis.values import ENTRY, Symbol, Value, only_symbol
from subfloor.audit.calls import Library, Routine, is_probe
from subfloor.model.instruction import Flow

_ASKS_THE_SYSTEM = re.compile(
    r"_*(getauxval|elf_aux_info|sysctl(byname)?|IsProcessorFeaturePresent|x86_get_cpu(id_leaf|_features)\w*|sigsetjmp)"
)
_SYSTEM_ANSWERS = re.compile(
    r"_*(cpu_model|cpu_features2?|rtld_global_ro|isa_available|aarch64_(have_lse_atomics|" r"cpu_features))"
)
_RECORD_BYTES = 512
_MAX_ROUNDS = 6


class Reading(NamedTuple):
    unguarded: Sequence[int]  # Instructions, in the order of execution.
    informs: bool  # What it returns or stores depends on the CPU.
    informed_calls: frozenset[int]  # Calls that pass on something that does.


class Guards:
    """`routines` come callees first."""

    def __init__(self, routines: Iterable[Routine]) -> None:
        self._routines = [routine for routine in routines if routine.census]
        self._informing: set[Routine] = set()
        self._globals: dict[Library, set[int]] = {}
        self._readings: dict[tuple[Routine, bool], Reading] = {}
        self._inputs: dict[Routine, int] = {}
        for _ in range(_MAX_ROUNDS):
            if not [routine for routine in self._routines if self._learn(routine)]:
                break

    def _learn(self, routine: Routine) -> bool:
        """Read a function again if more is known of what it uses than the last time."""
        known = self._known(routine.library)
        inputs = len(self._informing.intersection(routine.callees)) + (
            sum(self.knows(routine.library, at) for at in routine.data_addresses) if known else 0
        )
        if self._inputs.get(routine) == inputs or not self._may_know(routine):
            return False
        self._inputs[routine] = inputs
        self._readings.pop((routine, False), None)
        if self.reading(routine, False).informs:
            self._informing.add(routine)
        return True

    def _may_know(self, routine: Routine) -> bool:
        """A quick test that spares most functions the full analysis."""
        if routine.has_probe or not self._informing.isdisjoint(routine.callees):
            return True
        asks = any(map(_ASKS_THE_SYSTEM.fullmatch, routine.called_names))
        return asks or (
            bool(self._known(routine.library))
            and any(self.knows(routine.library, address) for address in routine.data_addresses)
        )

    def _known(self, library: Library) -> set[int]:
        """Each byte of the globals that depend on the CPU. At first, those that the system's runtimes fill in."""
        if library not in self._globals:
            slots = {at for at, name in library.unit.image.slots.items() if _SYSTEM_ANSWERS.fullmatch(name)}
            own = (symbol for symbol in library.variables if _SYSTEM_ANSWERS.fullmatch(symbol.name))
            self._globals[library] = slots.union(
                *(range(symbol.address, symbol.address + symbol.size) for symbol in own)
            )
        return self._globals[library]

    def reading(self, routine: Routine, is_informed: bool) -> Reading:
        """`is_informed` says that its arguments depend on the CPU."""
        if not (is_informed or routine.function.is_resolver or self._may_know(routine)):
            graph = routine.control.graph
            blocks = graph.reachable[: min((root.order for root in graph.roots if root.order > 0), default=None)]
            return Reading([index for block in blocks for index in block.indices], False, frozenset())
        if (routine, is_informed) not in self._readings:
            self._readings[routine, is_informed] = _Flow(self, routine, is_informed).reading()
        return self._readings[routine, is_informed]

    def knows(self, library: Library, address: int) -> bool:
        known = self._known(library)
        return address in known or library.unit.image.pointers.get(address) in known

    def informs(self, routine: Routine) -> bool:
        return routine in self._informing

    def record(self, library: Library, address: int, size: int) -> None:
        segment = library.unit.image.segment_at(address)
        if address > 0xFFF and (segment is None or segment.writable):
            self._known(library).update(range(address, address + size))


class _Flow:
    """One function's values that depend on the CPU, and the blocks that they control."""

    def __init__(self, guards: Guards, routine: Routine, is_informed: bool) -> None:
        self._guards = guards
        self._routine = routine
        self._control = routine.control
        self._values = routine.control.values
        self._calls = {call.at: call for call in routine.control.calls}
        self._is_informed = is_informed or routine.function.is_resolver
        self._tainted: set[int] = set()
        self._merges: set[Symbol] = set()
        self._stack_is_tainted = False
        self._guarded: set[Block] = set()
        self._branches: set[Block] = set()
        self._joins = post_dominators(routine.control.graph)
        while self._spread():
            pass

    def _depends(self, value: Value) -> bool:
        return any(
            symbol[0] in self._tainted
            or symbol in self._merges
            or (self._is_informed and symbol[0] == ENTRY and symbol[1] in self._values.convention.arguments)
            for symbol, _ in value[1]
        )

    def _fixed_address(self, value: Value) -> int | None:
        """Where a global starts, if this is an address in one."""
        value = self._values.settled(value)
        for symbol, factor in value[1]:
            load = load_behind(self._values, symbol) if factor == 1 else None
            if load and not load[1][1] and load[1][0] in self._routine.library.unit.image.slots:
                return self._routine.library.unit.image.pointers.get(load[1][0], load[1][0]) + value[0]
        return None if self._values.stack_base(value) else value[0]

    def _is_source(self, index: int) -> bool:
        instruction, values, library = self._control.code[index], self._values, self._routine.library
        if index in self._calls:
            call = self._calls[index]
            asks = any(map(_ASKS_THE_SYSTEM.fullmatch, call.names))
            return asks or any(map(self._guards.informs, self._routine.reached_by(call))) or self._passes_on(index)
        if is_probe(instruction) or any(map(self._depends, values.inputs[index])):
            return True
        if index in values.loaded and self._depends(values.loaded[index]):
            return True
        for access, address in zip(instruction.accesses, values.addresses.get(index, ()), strict=False):
            fixed = self._fixed_address(address) if access.loads else 0
            if self._stack_is_tainted if fixed is None else fixed and self._guards.knows(library, fixed):
                return True
        return False

    def _passes_on(self, index: int) -> bool:
        """Registers that merely still hold something are not arguments: only those set since the last call count."""
        arguments = self._values.arguments.get(index, ())
        fresh = (
            v
            for v in arguments
            if not any(s[0] in self._calls and s[1] not in self._values.convention.results for s, _ in v[1])
        )
        library = self._routine.library
        return any(self._depends(value) or (not value[1] and self._guards.knows(library, value[0])) for value in fresh)

    def _spread(self) -> bool:
        graph, values = self._control.graph, self._values
        before = len(self._tainted), len(self._merges), len(self._guarded)
        for block in graph.reachable:
            for index in block.indices:
                if index not in self._tainted and self._is_source(index):
                    self._tainted.add(index)
                    self._stack_is_tainted |= index in self._calls and any(
                        map(values.stack_base, values.arguments.get(index, ()))
                    )
            is_choice = self._control.code[block.last].flow is Flow.JUMP and (
                len(block.successors) > 1 or block.last in self._calls
            )
            if is_choice and block not in self._branches and any(map(self._depends, values.inputs[block.last])):
                self._branches.add(block)
                self._guarded.update(self._up_to_join(block))
        for symbol in values.merges if self._tainted or self._is_informed else ():
            if symbol not in self._merges:
                arriving = list(values.merged(symbol))
                # A value that a guarded path chose depends on the CPU, even if it is a constant.
                chosen = any(source in self._guarded or source in self._branches for source, _ in arriving)
                if any(self._depends(value) for _, value in arriving) or (
                    chosen
                    and symbol[1] != values.convention.stack_pointer
                    and graph.blocks[-2 - symbol[0]] not in self._guarded
                ):
                    self._merges.add(symbol)
        return before != (len(self._tainted), len(self._merges), len(self._guarded))

    def _up_to_join(self, branch: Block) -> set[Block]:
        join, found, pending = self._joins.get(branch), set[Block](), list(branch.successors)
        while pending:
            block = pending.pop()
            if block is not join and block not in found:
                found.add(block)
                pending += block.successors
        return found

    def _unguarded(self) -> Iterator[Block]:
        seen, pending = set(), [self._control.graph.roots[0]]
        while pending:
            block = pending.pop()
            if block not in seen:
                seen.add(block)
                yield block
                pending += filter(None, [self._joins.get(block)]) if block in self._branches else block.successors

    def _record_globals(self) -> bool:
        """Note the globals that now depend on the CPU. The result says whether a caller's memory does too."""
        values, library, leaks = self._values, self._routine.library, False
        for block in self._control.graph.reachable:
            for index in block.indices:
                if index not in self._tainted and block not in self._guarded:
                    continue
                instruction = self._control.code[index]
                for access, address in zip(instruction.accesses, values.addresses.get(index, ()), strict=False):
                    if access.stores and (fixed := self._fixed_address(address)) is not None:
                        self._guards.record(
                            library,
                            fixed,
                            _RECORD_BYTES
                            if address[1] and fixed > 0xFFF and not only_symbol((0, address[1]))
                            else access.size,
                        )
                        leaks |= any(symbol[0] == ENTRY for symbol, _ in address[1])
                call = self._calls.get(index)
                if call and any(callee.has_probe for callee in self._routine.reached_by(call)):
                    for value in values.arguments.get(index, ()):
                        self._guards.record(library, self._fixed_address(value) or 0, _RECORD_BYTES)
        return leaks

    def reading(self) -> Reading:
        code, values, informs = self._control.code, self._values, self._record_globals()
        for block in self._control.graph.reachable:
            last = code[block.last]
            if last.flow is Flow.RETURN or (block.last in self._calls and last.flow is Flow.JUMP):
                results = (values.at_end(block, name) for name in values.convention.results[:1])
                informs |= block in self._guarded or block.last in self._tainted or any(map(self._depends, results))
        informed = frozenset(
            index for index in self._calls if self._control.graph.block_of[index].order >= 0 and self._passes_on(index)
        )
        # A conditional tail call on such a value is guarded, though its block is not.
        tests = {block.last for block in self._branches if code[block.last].conditional}
        blocks = sorted(self._unguarded(), key=lambda block: block.order)
        return Reading([index for block in blocks for index in block.indices if index not in tests], informs, informed)
