"""A function's real control flow: jump tables followed, cold parts joined, calls that never return cut off."""

import re
from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from subfloor.analysis.control.jump_tables import Table, find_table, fixed_load, read_table, sources
from subfloor.analysis.flow.graph import Graph, Loop
from subfloor.analysis.values.graph import Values
from subfloor.model.debug import Debug
from subfloor.model.grouping import grouped
from subfloor.model.instruction import Convention, Flow, Instruction, Trait, Work
from subfloor.model.names import DOT
from subfloor.model.no_return import is_known_not_to_return
from subfloor.model.program import Function

_GROWS_STACK = re.compile(f"runtime{DOT}morestack")
_NEXT, _CALL, _JUMP = Flow.NEXT, Flow.CALL, Flow.JUMP
_MAX_ROUNDS = 32
_MAX_DETOUR = 4
_MAX_DISPATCH_EDGES = 512


class Call(NamedTuple):
    at: int
    names: tuple[str, ...]  # Empty when the callee has no name, or is not known.
    is_direct: bool
    is_tail: bool


class Control:
    def __init__(self, function: Function, code: Sequence[Instruction], debug: Debug, convention: Convention) -> None:
        self.function = function
        self.code = code
        self.index_of = {instruction.address: index for index, instruction in enumerate(code)}
        self.transfers = [index for index, instruction in enumerate(code) if instruction.flow is not _NEXT]
        self.calling = [index for index in self.transfers if code[index].flow is _CALL]
        self.tables: dict[int, list[int]] = {}
        self.checked: set[int] = set()  # The jumps through a table whose length the code shows.
        self.doubts: dict[int, str] = {}
        """Jumps whose targets are not known, so that the graph may lack edges, each with the reason."""
        self._unit = function.unit
        self._debug = debug
        self._convention = convention
        self._edges: dict[int, list[int]] = {}
        self._roots = [0]
        self._leaving: set[int] = set()
        self._indirect: list[int] = []
        self._through_thunks: list[int] = []  # Indirect jumps in disguise.
        self._stops: set[int] = set()
        self._read_tables: dict[Table, Sequence[int]] = {}
        self._dispatchers: set[int] = set()
        self._link_direct()
        self._growing = self._cut_stack_growth() if function.name_traits.may_be_go else set()
        self._link_landing_pads()
        self._cut_after_calls()
        self.graph = Graph(code, self._roots, self._edges, self._stops)
        for _ in range(_MAX_ROUNDS):
            if not (self._follow_tables() or self._cut_after_indirect_calls() or self._add_entries()):
                break
            self._rebuild()
        self._judge_indirect_jumps()

    def discard(self) -> None:
        if "values" in vars(self):
            self.values.discard()
            del self.values
        self.graph.discard()

    def _join_dispatch(self) -> None:
        """A threaded interpreter ends each case with a jump to every case. Those jumps go by way of the first, which
        keeps the same paths with a sum of edges in place of a product."""
        alike = grouped((frozenset(targets), index) for index, targets in self.tables.items())
        for cases, (first, *others) in alike.items():
            if len(cases) * len(others) > _MAX_DISPATCH_EDGES:
                self._dispatchers.add(first)
                self._edges.update((index, [first]) for index in others)

    def _rebuild(self) -> None:
        self._join_dispatch()
        self.discard()
        self.graph = Graph(self.code, self._roots, self._edges, self._stops)

    @cached_property
    def values(self) -> Values:
        return Values(self.code, self.graph, self._convention)

    def _link_direct(self) -> None:
        for index in self.transfers:
            instruction = self.code[index]
            inside = []
            for target in instruction.targets:
                if target in self.index_of:
                    inside.append(self.index_of[target])
            if instruction.flow is _CALL:
                self._roots += [target for target in inside if target not in self._roots]
            elif instruction.flow is not _JUMP:
                continue
            elif inside:
                self._edges[index] = inside
            elif not instruction.targets:
                self._indirect.append(index)
            elif not self.function.holds(instruction.targets[0]):
                thunk = "".join(self._unit.names_at(instruction.targets[0]))
                if re.search("indirect_thunk|retpoline", thunk):
                    self._through_thunks.append(index)
                if "return_thunk" not in thunk:
                    self._leaving.add(index)
            elif self.skips_prefix(instruction.targets[0]):
                self._edges[index] = [self.index_of[instruction.targets[0] - 1]]
            else:
                self.doubts[index] = "it jumps into the middle of an instruction"

    def _cut_stack_growth(self) -> set[int]:
        """A Go function has its stack grown, and starts again. That is no call of its own, and no loop."""
        calls = (index for index in self.calling if self.code[index].targets)
        growing = {index for index in calls if any(map(_GROWS_STACK.match, self._callee(index)))}
        for call in growing:
            retry = next((i for i in range(call, len(self.code)) if self.code[i].flow is Flow.JUMP), None)
            if retry is not None and self._edges.get(retry) == [0] and not self.code[retry].conditional:
                del self._edges[retry]
        return growing

    def skips_prefix(self, target: int) -> bool:
        """Single-threaded paths jump over a `lock`, into the very same instruction."""
        index = self.index_of.get(target - 1)
        return index is not None and Trait.ATOMIC in self.code[index].form.traits

    def _link_landing_pads(self) -> None:
        pads = self._unit.landing_pads(self.function)
        for index in self.calling if pads else ():
            caught = (pad for covered, pad in pads if self.code[index].address in covered and pad in self.index_of)
            if (pad := next(caught, None)) is not None:
                self._edges[index] = [self.index_of[pad]]

    def _cut_after_calls(self) -> None:
        entered = set(chain.from_iterable(self._edges.values()))
        fatal: set[int] = set()
        for index in self.calling:
            instruction = self.code[index]
            if not instruction.targets or instruction.targets[0] in self.index_of:
                continue
            after = index + 1
            while after < len(self.code) and self.code[after].form.work is Work.PADDING:
                after += 1
            if after == len(self.code) or self.code[after].address - instruction.end > 64:
                fatal.add(instruction.targets[0])
            # Code that only this call leads to would not be there if the call never returned.
            elif self._is_fatal(self._unit.names_at(instruction.targets[0])) or (
                (after in entered or self._indirect) and self._unit.never_returns(instruction.targets[0])
            ):
                self._stops.add(index)
        self._stops.update(i for i in self.calling if i + 1 in entered and fatal.intersection(self.code[i].targets))

    def _is_fatal(self, names: Sequence[str]) -> bool:
        return any(name in self._debug.never_return or is_known_not_to_return(name) for name in names)

    def _cut_after_indirect_calls(self) -> bool:
        calls = (index for index in self.calling if not self.code[index].targets)
        fatal = {index for index in calls if index not in self._stops and self._is_fatal(self._callee(index))}
        self._stops |= fatal
        return bool(fatal)

    def _follow_tables(self) -> bool:
        changed = False
        for index in self._indirect:
            if self.graph.block_of[index].order < 0 or index in self._dispatchers:
                continue
            targets: list[int] = []
            for source in sources(self.values, index):
                if not source.terms:
                    targets.append(source.constant)
                elif table := find_table(self.values, source):
                    targets += self._read(table)
                    self.checked.update([index] if table.length and table.length > 1 else ())
            known = self.tables.get(index, [])
            found = [self.index_of[target] for target in targets if target in self.index_of]
            if set(found) - set(known):
                self.tables[index] = self._edges[index] = list(dict.fromkeys(known + found))
                changed = True
        return changed

    def _read(self, table: Table) -> Sequence[int]:
        if table not in self._read_tables:
            following = min((at for at in self.constants if at > table.address), default=1 << 64)
            self._read_tables[table] = read_table(self._unit, table, self.index_of, following)
        return self._read_tables[table]

    @cached_property
    def constants(self) -> set[int]:
        """Addresses that the code names. One table ends where the next thing starts."""
        return {
            *(constant for i in self.code for constant in i.constants),
            *(access.offset for i in self.code for access in i.accesses),
        }

    @property
    def stranded(self) -> list[int]:
        """The first instruction of each run of real code that nothing reaches."""
        found = []
        for block in self.graph.unreached:
            real = (i for i in block.indices if self.code[i].form.work is not Work.PADDING)
            first = next(real, None)
            if first is not None and self.code[first].flow is not Flow.STOP and self._edges.get(first) != [first]:
                found.append(first)
        return found

    @cached_property
    def strands_a_cycle(self) -> bool:
        """In assembly without sizes, what nothing reaches is dead; elsewhere it hints at an edge that was missed."""
        if not self.function.bounded or self.function.resources or not self.stranded:
            return False
        return len(self.all_loops) > len(self.graph.loops)

    @cached_property
    def all_loops(self) -> Sequence[Loop]:
        """With those in code that nothing is seen to reach."""
        return Graph(self.code, self._roots + self.stranded, self._edges, self._stops).loops

    @cached_property
    def names_taken(self) -> list[str]:
        """Functions whose address the code takes."""
        return [
            name for at in self.constants if at for name in (*self._unit.names_at(at), *self._unit.names_in_slot(at))
        ]

    def _add_entries(self) -> bool:
        """Code without a symbol or bounds may be several functions, and a kernel's routines are entered by pointer."""
        entries = [self.index_of[at] for at in self._unit.routines(self.function) if at in self.index_of]
        if not self.function.named and not self.function.bounded:
            targets = {target for targets in self._edges.values() for target in targets}
            fresh = [i for i in self.stranded if i not in targets and i - 1 not in self._edges]
            entries += fresh or self.stranded[:1]
        entries = [index for index in entries if self.graph.block_of[index].order < 0]
        self._roots += entries
        return bool(entries)

    def _judge_indirect_jumps(self) -> None:
        """One that is no table is a tail call, if the frame is gone and no code is left for it to reach."""
        if self._through_thunks and self.stranded:
            self.doubts[self._through_thunks[0]] = "it jumps through a retpoline, to an address computed at run time"
        for index in self._indirect:
            if index in self.tables or self.graph.block_of[index].order < 0:
                continue
            balanced = self.values.stack_pointers[index] == self.values.stack.value
            is_offset = any(value.constant or len(value.terms) > 1 for value in sources(self.values, index))
            if self._callee(index) or (balanced and not is_offset and not self.stranded):
                self._leaving.add(index)
            else:
                self.doubts[index] = "it jumps to an address that is computed at run time"

    def _callee(self, index: int) -> tuple[str, ...]:
        instruction = self.code[index]
        if instruction.callee:
            return (instruction.callee,)
        if instruction.targets:
            return self._unit.names_at(instruction.targets[0])
        if instruction.accesses and not instruction.accesses[0].terms:
            return self._unit.names_in_slot(instruction.accesses[0].offset)
        if self.graph.block_of[index].order < 0:
            return ()
        names: list[str] = []
        for source in sources(self.values, index):
            if not source.terms:
                names += self._unit.names_at(source.constant)
            elif (slot := fixed_load(self.values, source)) is not None:
                names += self._unit.names_in_slot(slot)
        return tuple(dict.fromkeys(names))

    def dead_ends(self, loop: Loop) -> list[tuple[int, Call]]:
        """Each branch out of a loop that leads straight to a call that never returns: a panic, throw or abort."""
        calls, found = self.call_at, []
        for block in sorted(loop.blocks, key=lambda block: block.number):
            for successor in block.successors if self.code[block.last].flow is Flow.JUMP else ():
                for _ in range(_MAX_DETOUR):
                    if successor.loop or successor.last in calls or len(successor.successors) != 1:
                        break
                    successor = successor.successors[0]
                fatal = (
                    calls[i]
                    for i in successor.indices
                    if i in calls and (i in self._stops or self._is_fatal(calls[i].names))
                )
                found += [(block.last, call) for call in fatal if successor not in loop.blocks][:1]
        return found

    @cached_property
    def calls(self) -> list[Call]:
        named = [index for index, instruction in enumerate(self.code) if instruction.callee]
        return [
            Call(index, self._callee(index), bool(self.code[index].targets), index in self._leaving)
            for index in sorted({*self.calling, *self._leaving, *named} - self._growing)
        ]

    @cached_property
    def call_at(self) -> dict[int, Call]:
        return {call.at: call for call in self.calls}
