"""A function's value graph: SSA over its registers and stack slots, with each node as a sum of others where it is one.

Stack offsets, loop strides and jump tables are read from the sums. Lattices go by the nodes and their statements.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, count
from operator import attrgetter

from subfloor.analysis.flow.graph import Block, Graph, Loop
from subfloor.analysis.values.copies import Copies
from subfloor.analysis.values.nodes import Node, Place, Slot, Value, add
from subfloor.analysis.values.ssa import Ssa
from subfloor.model.grouping import grouped
from subfloor.model.instruction import Access, Convention, Flow, Instruction, Work
from subfloor.model.linear import Terms, memory_step, patched, shift_count
from subfloor.model.semantics import FLAGS, Op

_PAGE_BYTES = 4096
_MAX_TERMS = 6
_MAX_PHIS = 512
_WRAP = 1 << 64
_CALL, _MOVE, _ARITHMETIC = Flow.CALL, Work.MOVE, Work.ARITHMETIC
_ONLY_FLAGS = (FLAGS.name,)
_reads, _writes, _value = attrgetter("reads"), attrgetter("writes"), attrgetter("value")
_in_order = attrgetter("number", "place")
_new = tuple.__new__  # Quicker than a named tuple's own constructor.


class Values:
    def __init__(self, code: Sequence[Instruction], graph: Graph, convention: Convention) -> None:
        self.code = code
        self.graph = graph
        self.convention = convention
        numbers = count()
        self.calls = [index for index, instruction in enumerate(code) if instruction.flow is _CALL]
        reads = list(map(_reads, code))
        self.used = set(chain.from_iterable({*reads, *map(_writes, code)}))
        """The registers that its instructions name."""
        self._registers = self._registers_in_ssa(reads, numbers)
        self.operands = self._registers.operands
        """For each instruction, the node of each register that it reads."""
        self.results = self._registers.results
        self.stack = self.entry(convention.stack_pointer)
        self._slots: Ssa | None = None
        self._touched: dict[int, list[Slot | None]] = {}  # The slots that are in SSA form.
        self._unbalanced: set[Block] = set()
        self._probes: set[int] = set()  # Calls that keep every register.
        self._copies = Copies(self.merged)
        self._settled: dict[tuple[tuple[Node, int], ...], Value] = {}
        self.steps: dict[Loop, dict[Node, Value]] = {}  # Each loop's induction variables, once they are asked for.
        self._registers.on_phi = self._meet
        self._evaluate()
        # That found the slots, and the loops that move the stack pointer. Pushes and pops alone are not worth more.
        self._touched = self.slots
        if self._unbalanced or not all(code[index].linear for index in self._touched):
            self._slots = self._slots_in_ssa(numbers)
            self._slots.on_phi = self._meet
            self._evaluate()

    def discard(self) -> None:
        for ssa in filter(None, (self._registers, self._slots)):
            ssa.discard()
        vars(self).clear()

    def entry(self, register: str) -> Node:
        return self._registers.entry[register]

    def operand(self, index: int, register: str) -> Node:
        """What is in a register just before an instruction, whether or not that reads it."""
        try:
            return self.operands[index][self.code[index].reads.index(register)]
        except ValueError:
            return self._registers.before(index, register)

    def read(self, index: int, register: str) -> Value:
        return self.operand(index, register).value

    def result(self, index: int, register: str) -> Node | None:
        is_written = self.results[index] and register in self._registers.writes[index]
        return self._registers.result(index, register) if is_written else None

    def inputs(self, index: int) -> list[Value]:
        """The operands, as sums."""
        return list(map(_value, self.operands[index]))

    def arguments(self, index: int) -> dict[str, Value]:
        """What a call or jump hands on."""
        reached = self.convention.arguments if self.graph.block_of[index].order >= 0 else ()
        return {name: self.read(index, name) for name in reached}

    def reloaded(self, index: int) -> Sequence[Node]:
        """The stack slots that an instruction loads."""
        return self._slots.operands[index] if self._slots else ()

    def stored(self, index: int) -> Sequence[Node]:
        """The stack slots that an instruction changes, wholly or in part."""
        return self._slots.results[index] if self._slots else ()

    def before(self, index: int, place: Place) -> Node:
        return self._ssa(place).before(index, place)

    def at_end(self, block: Block, place: Place) -> Node:
        return self._ssa(place).at_end(block, place)

    def phis_at(self, block: Block) -> list[Node]:
        return [phi for ssa in (self._registers, self._slots) if ssa for phi in ssa.phis_at(block)]

    def incoming(self, phi: Node) -> list[tuple[Block | None, Node]]:
        """What each path brings to a phi, and the block that it comes from: None for the function's entry."""
        return self._ssa(phi.place).incoming(phi)

    @property
    def live_phis(self) -> list[Node]:
        """Those that an instruction reads, and those that lead to them."""
        return self._registers.live + self._slots.live if self._slots else self._registers.live

    def live_at(self, block: Block) -> Sequence[Node]:
        return self._live_by_block.get(block, ())

    @cached_property
    def _live_by_block(self) -> dict[Block | None, list[Node]]:
        return grouped([(phi.block, phi) for phi in sorted(self.live_phis, key=_in_order)])

    def merges_at(self, block: Block) -> list[Node]:
        """The live phis whose paths may bring different sums."""
        return [phi for phi in self.live_at(block) if phi.value is phi.itself]

    def merged(self, phi: Node) -> list[Value]:
        ssa, block = self._ssa(phi.place), phi.block
        if block in ssa.carried or block in self.graph.roots:
            return [node.value for _, node in ssa.incoming(phi)]
        return list(map(_value, ssa.arriving[phi]))

    @cached_property
    def users(self) -> dict[Node, list[int]]:
        """The instructions that read each node, or a sum that has it."""
        users: dict[Node, list[int]] = {}
        for index, row in enumerate(self.operands):
            for operand in row:
                for node, _ in operand.value.terms:
                    if (found := users.get(node)) is None:
                        users[node] = [index]
                    elif found[-1] != index:
                        found.append(index)
        return users

    def behind(self, values: Iterable[Value]) -> set[Node]:
        """The nodes in these sums, and those that paths bring to the phis among them."""
        found = {node for value in values for node, _ in value.terms}
        pending = [node for node in found if node.is_phi]
        while pending:
            fresh = {node for value in self.merged(pending.pop()) for node, _ in value.terms} - found
            found |= fresh
            pending += [node for node in fresh if node.is_phi]
        return found

    def choices(self, value: Value) -> Iterator[Value]:
        """The values that paths may bring, through any phis."""
        seen, pending = {value}, [value]
        while pending:
            value = pending.pop()
            if (node := value.node) and node.is_phi and len(seen) < _MAX_PHIS:
                fresh = [other for other in dict.fromkeys(self.merged(node)) if other not in seen]
                seen.update(fresh)
                pending += fresh
            else:
                yield value

    def origin(self, value: Value) -> Value:
        """The value itself, or the one value that every path brings to it."""
        return self._copies.original(value)

    def settled(self, value: Value) -> Value:
        for node, _ in value.terms:
            if node.at is None and node.block:
                break
        else:
            return value
        if (found := self._settled.get(value.terms)) is None:
            found = self._settled[value.terms] = add(0, [(self.origin(n.itself), factor) for n, factor in value.terms])
        return found.plus(value.constant)

    def at_first(self, value: Value) -> Value:
        """The value on the first trip of the loops whose counters it holds."""
        parts = []
        for node, factor in value.terms:
            loop = node.block.loop if node.block and node.is_phi else None
            arrivals = self.incoming(node) if loop and loop.header is node.block else ()
            starts = {start.value for source, start in arrivals if loop and source not in loop.blocks}
            parts.append((starts.pop() if len(starts) == 1 else node.itself, factor))
        return add(value.constant, parts)

    def slot(self, index: int, number: int) -> Slot | None:
        """The stack slot that an instruction's access reaches, if it is a fixed one."""
        row = self.slots.get(index)
        return row[number] if row else None

    def stack_base(self, value: Value) -> Node | None:
        """The stack pointer that a value is an address from."""
        for node, factor in value.terms:
            if factor == 1 and node in self.bases:
                return node
        return None

    @cached_property
    def pointers(self) -> set[Node]:
        """Those that hold an address on the stack, of the nodes that instructions write or read."""
        written = [row for row in self.results if type(row) is list]  # What a call leaves is no sum.
        nodes = chain(chain.from_iterable(written), chain.from_iterable(map(self.stored, self.slots)), self.live_phis)
        sums, bases = [node for node in nodes if node.value is not node.itself], self.bases
        kept = (node for index in self._probes for node in self.results[index])
        return {*bases, *[n for n in (*sums, *kept) for base, factor in n.value.terms if base in bases and factor == 1]}

    @cached_property
    def indexed_from(self) -> list[int]:
        """The constant in each address that is not all constant, in order."""
        addresses = (at for row in self.addresses.values() for at in row if at.terms and at.constant > 0)
        return sorted({self.settled(address).constant for address in addresses})

    def total(self, index: int, terms: Terms, constant: int) -> Value:
        """A sum of registers, as they are just before an instruction."""
        parts = []
        for name, factor in terms:
            for node in self.operands[index]:
                if node.place == name:
                    break
            else:
                node = self._registers.before(index, name)
            value = node.value
            if factor == 1 and len(terms) == 1:
                return _new(Value, (value.constant + constant, value.terms)) if constant else value
            parts.append((value, factor))
        return add(constant, parts)

    def _ssa(self, place: Place) -> Ssa:
        return self._slots if self._slots and isinstance(place, Slot) else self._registers

    def _registers_in_ssa(self, reads: Sequence[Sequence[str]], numbers: Iterator[int]) -> Ssa:
        convention = self.convention
        named = {*convention.arguments, *convention.results, *self.used}
        clobbered = [name for name in convention.clobbered if name in named]
        written = list(map(_writes, self.code))
        for index in self.calls:
            written[index] = clobbered
        return Ssa(self.graph, reads, written, numbers, clobbered)

    def _slots_in_ssa(self, numbers: Iterator[int]) -> Ssa:
        overlaps = _overlaps({slot for row in self._touched.values() for slot in row if slot})
        reads: list[tuple[Slot, ...]] = [()] * len(self.code)
        writes = list(reads)
        for index, row in self._touched.items():
            for slot, access in zip(row, self.code[index].accesses):  # noqa: B905  (A keyword doubles the cost.)
                if slot and access.loads:
                    reads[index] += (slot,)
                if slot and access.stores:
                    writes[index] += overlaps[slot]
        return Ssa(self.graph, reads, writes, numbers)

    def _evaluate(self) -> None:
        self.addresses: dict[int, list[Value]] = {}
        self.on_stack: list[int] = []  # The instructions with an address that is made from a stack pointer.
        self.slots: dict[int, list[Slot | None]] = {}  # Of those that reach a fixed one, for each access.
        self.loaded: dict[int, Value] = {}  # What a load found in a stack slot.
        self.stack_pointers: list[Value | None] = [None] * len(self.code)
        self.bases: dict[Node, int] = {self.stack: 0}  # Each with its lowest possible offset from the first.
        name, code, pointers, registers = self.convention.stack_pointer, self.code, self.stack_pointers, self._registers
        headers = {}
        for block in self.graph.reachable:
            if len(block.predecessors) != 1 or block in registers.carried or block in self.graph.roots:
                for phi in (*registers.made_at(block), *(self._slots.made_at(block) if self._slots else ())):
                    self._meet(phi)
                pointer = registers.at_start(block, name)
                if block in registers.carried:
                    headers[block] = pointer.value
            else:
                pointer = registers.at_end(block.predecessors[0], name)
            for index in block.indices:
                pointers[index] = pointer.value
                instruction = code[index]
                if instruction.accesses:
                    self._access(index, instruction)
                if writes := instruction.writes:
                    if writes != _ONLY_FLAGS:
                        self._define(index, instruction)
                        if name in writes:
                            pointer = self.result(index, name) or pointer
                elif instruction.flow is _CALL:
                    self._define(index, instruction)
            if pointer.block is block and block in block.successors and (limit := self._probed_to(block)):
                pointer.value = limit
                del headers[block]
        for block, start in headers.items():
            if any(p.order >= block.order and self.at_end(p, name).value != start for p in block.predecessors):
                self._unbalanced.add(block)

    def _meet(self, phi: Node) -> None:
        """A loop is taken to leave the stack pointer as it found it, until it is seen not to."""
        place, block = phi.place, phi.block
        ssa, is_pointer = self._ssa(place), place == self.convention.stack_pointer
        phi.value = phi.itself
        if block in self._unbalanced if is_pointer else block in ssa.carried and place in ssa.carried[block]:
            return
        arriving = list(map(_value, ssa.arriving[phi]))
        if arriving.count(arriving[0]) == len(arriving):
            phi.value = arriving[0]
        elif is_pointer and self._has_landing_pads and len({depth.terms for depth in arriving}) == 1:
            # The unwinder drops arguments that were pushed for a call, which no instruction shows.
            phi.value = max(arriving)

    @cached_property
    def _has_landing_pads(self) -> bool:
        return any(
            self.code[block.last].flow is Flow.CALL and any(s.indices[0] != block.last + 1 for s in block.successors)
            for block in self.graph.reachable
        )

    def _access(self, index: int, instruction: Instruction) -> None:
        row = self.addresses[index] = []
        is_on_stack, bases = False, self.bases
        for access in instruction.accesses:
            row.append(address := self.total(index, access.terms, access.offset))
            for node, _ in address.terms:
                if node in bases:
                    is_on_stack = True
        if is_on_stack:
            self.on_stack.append(index)
            slots = list(map(self._slot, row, instruction.accesses))
            if any(slots):
                self.slots[index] = slots
        if index in self._touched:
            self._touch_slots(index)

    def _slot(self, address: Value, access: Access) -> Slot | None:
        base = address.base
        if base in self.bases and access.size and access.space is self.convention.stack_space:
            return _new(Slot, (base, address.constant, access.size))
        return None

    def _define(self, index: int, instruction: Instruction) -> None:
        sums = instruction.encoding.linear
        if sums := instruction.linear if sums is None else sums:
            for node in self.results[index]:
                if result := sums.get(node.place):  # type: ignore[arg-type]
                    terms, constant, mask = result
                    value = self.total(index, terms, constant)
                    if mask is not None:
                        value = self._masked(node, value, mask)
                    elif len(value.terms) > _MAX_TERMS or not -_WRAP < value.constant < _WRAP:
                        value = node.itself
                    node.value = value
        elif instruction.form.vector_bits:
            return
        elif instruction.flow is _CALL:
            if self._probes_stack(index):
                self._probes.add(index)
            for node in self.results[index] if index in self._probes else ():
                node.value = self._registers.before(index, node.place).value
        elif instruction.form.work is _ARITHMETIC and (word := self._shifted_back(index)):
            self.results[index][0].value = word
        elif instruction.reads == instruction.writes and instruction.form.work is _MOVE and instruction.reads:
            old, node = self.operands[index][0].value, self.results[index][0]
            built = None if old.terms else patched(instruction.statements, old.constant)
            node.value = node.itself if built is None else Value(built)

    def _shifted_back(self, index: int) -> Value | None:
        """Where no one instruction extends 32 bits, they are shifted to the top and down again, and maybe scaled."""
        down = shift_count(self.code[index].statements, Op.SHIFT_RIGHT)
        maker = self.operands[index][0].at if down else None
        if maker is None or down > 32 or shift_count(self.code[maker].statements, Op.SHIFT_LEFT) != 32:
            return None
        return add(0, [(self.operands[maker][0].value, 1 << 32 - down)])

    def _masked(self, node: Node, value: Value, mask: int) -> Value:
        convention = self.convention
        if not value.terms:
            return Value(value.constant & mask)
        if mask < 0 and value.base and value.base in self.bases:
            # Aligning lowers an address by up to this much, given how the stack is aligned at entry.
            known = (value.constant - convention.return_address_bytes) % convention.stack_alignment
            slack = max(-mask - convention.stack_alignment, 0) + known % -mask
            self.bases[node] = self.bases[value.base] + value.constant - slack
        return node.itself

    def _touch_slots(self, index: int) -> None:
        instruction, reloaded = self.code[index], iter(self.reloaded(index))
        for slot, access in zip(self._touched[index], instruction.accesses, strict=True):
            register = None if instruction.conditional else access.register
            old = next(reloaded) if slot and access.loads else None
            held = old.value if old and not old.is_entry else None
            if held:
                self.loaded[index] = held
                if register and (result := self.result(index, register)):
                    result.value = held
            for node in self.stored(index) if slot and access.stores else ():
                if node.place == slot and register:
                    node.value = self.read(index, register)
                elif node.place == slot and held and (step := memory_step(instruction.statements)) is not None:
                    node.value = add(step, [(held, 1)])

    def _probed_to(self, block: Block) -> Value | None:
        """Where the stack pointer ends up after a loop that lowers it a page at a time, to a fixed place."""
        name = self.convention.stack_pointer
        for index in block.indices if any(name in self.code[index].writes for index in block.indices) else ():
            instruction = self.code[index]
            if name in instruction.reads and (instruction.form.work is Work.COMPARE or instruction.conditional):
                limits = [node.value for node in self.operands[index] if node.value.base in self.bases]
                if len(limits) == 2:
                    return min(limits)
        return None

    def _probes_stack(self, index: int) -> bool:
        """Before a large frame, Windows code hands its size to a routine that touches the pages and keeps every
        register; the very next instruction takes that size off the stack pointer."""
        pointer = self.convention.stack_pointer
        after = self.code[index + 1].linear.get(pointer) if index + 1 < len(self.code) else None
        if not after or len(after.terms) != 2:
            return False
        sizes = [self.total(index, ((name, -factor),), 0) for name, factor in after.terms if name != pointer]
        return len(sizes) == 1 and not sizes[0].terms and sizes[0].constant >= _PAGE_BYTES


def _overlaps(touched: Iterable[Slot]) -> dict[Slot, tuple[Slot, ...]]:
    slots = sorted(touched)
    found: dict[Slot, tuple[Slot, ...]] = {slot: (slot,) for slot in slots}
    for position, slot in enumerate(slots):
        for later in range(position + 1, len(slots)):
            if not slot.overlaps(slots[later]):
                break
            found[slot] += (slots[later],)
            found[slots[later]] += (slot,)
    return found
