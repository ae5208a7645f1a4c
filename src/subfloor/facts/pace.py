"""What one trip of a loop does and is estimated to cost, in terms that two builds can be compared in."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from subfloor.analysis.body import Body
from subfloor.analysis.flow.graph import Block, Loop
from subfloor.analysis.loops import chains, costs
from subfloor.analysis.loops.streams import Streams
from subfloor.analysis.stack.pressure import Touch
from subfloor.facts.elements import LONG_DOUBLE_BITS
from subfloor.facts.scope import Scope
from subfloor.model.costs import ISSUE
from subfloor.model.errors import Unknown
from subfloor.model.instruction import Flow, Form, Instruction, Trait, Work

SLOW: Mapping[str, Callable[[Form], bool]] = {
    "atomics": lambda form: not form.traits.isdisjoint((Trait.ATOMIC, Trait.SYNCHRONISES)),
    "divides": lambda form: form.work is Work.DIVIDE,
    "gathers": lambda form: form.work is Work.GATHER,
    "x87": lambda form: form.element_bits == LONG_DOUBLE_BITS,
}
"""The kinds of instruction of which one can cost more than all the rest of a loop."""

_INNER_TRIPS = 8  # About what compilers assume of a loop whose count they cannot see.
_CALLEE_INSTRUCTIONS = 50


def kinds_of(instruction: Instruction) -> list[str]:
    """What it does, whatever its registers and addresses."""
    form = instruction.form
    kinds = [word for a in instruction.accesses for word in ["load"] * a.loads + ["store"] * a.stores]
    if instruction.flow is not Flow.NEXT:
        return kinds + (["call"] if instruction.flow is Flow.CALL else ["branch"] * instruction.conditional)
    if form.work in (Work.PADDING, Work.MOVE, Work.CONSTANT):
        return kinds
    return [*kinds, "packed-" * bool(form.vector_bits) + "float-" * form.floating + form.work.name.lower()]


def mix_of(instructions: Iterable[Instruction]) -> Counter[str]:
    return Counter(kind for instruction in instructions for kind in kinds_of(instruction))


def on_every_way(body: Body) -> list[Block]:
    """Of a function without loops: the blocks that no way out of it passes by, but for those that end in an abort."""
    found, reach = [], 0
    for block in (block for block in body.sure_control.graph.reachable if not body.is_cold(block.last)):
        if block.order >= reach:
            found.append(block)
        last = body.code[block.last]
        if not block.successors or (last.conditional and len(block.successors) == 1):
            break
        reach = max([reach, *(after.order for after in block.successors if not body.is_cold(after.last))])
    return found


class Pace:
    """Of an innermost loop."""

    def __init__(self, scope: Scope, loop: Loop) -> None:
        self._body, self._loop = scope.body, loop
        self._values = scope.body.sure_control.values

    @cached_property
    def path(self) -> Sequence[int]:
        return chains.likeliest_trip(self._values, self._loop)

    @cached_property
    def bounds(self) -> chains.Bounds:
        if not 0 < len(self.path) <= chains.MAX_INSTRUCTIONS:
            raise Unknown("one trip is too long to estimate")
        links = chains.links(self._values, self._loop, self.path)
        return chains.bounds(self._body.function.target.arch, self._body.code, self.path, links)

    @property
    def cost(self) -> float:
        """Cycles for one trip. Without a model of the processor, its instructions stand in."""
        if not self._body.function.target.arch.costs:
            return float(len(self.path))
        for index in self.bounds.unknown:
            raise Unknown(f"there is no estimate for {self._body.code[index].text}")
        return round(float(self.bounds.cycles), 2)

    @property
    def waited_for(self) -> Sequence[int]:
        """The instructions that bound it, where those are a few."""
        if not self._body.function.target.arch.costs:
            return ()
        bounds = self.bounds
        if bounds.unknown or bounds.blocked:
            return bounds.unknown or [index for link in bounds.blocked for index in (link.load, link.store)]
        return bounds.chain.indices if bounds.chain and bounds.throughput < bounds.latency >= bounds.cycles else ()

    @property
    def elements(self) -> int:
        """The source's iterations in one trip."""
        return self._body.iterations(self._loop)

    @cached_property
    def steps(self) -> Sequence[int]:
        """The bytes by which it moves along each array that it takes whole."""
        streams = Streams(self._values, self._loop).all
        return sorted(abs(stream.step.constant) for stream in streams if stream.step and stream.is_dense)

    @cached_property
    def spills(self) -> Sequence[Touch]:
        path = set(self.path)
        return [touch for touch in self._body.spills.certain if touch.at in path]


class _Way(NamedTuple):
    length: int
    blocks: tuple[Block, ...]


class OuterPace(Pace):
    """Of a loop with others inside it. Its quickest way round is what every trip costs at least."""

    def __init__(self, scope: Scope, cycles: Collection[Loop]) -> None:
        """A compiler may make the ways round one source loop into cycles within each other."""
        self._cycles, self._code = cycles, scope.body.code
        self._ways = {loop: self._quickest(loop) for loop in cycles}
        super().__init__(scope, min(cycles, key=lambda loop: self._ways[loop].length))

    def _length(self, block: Block) -> int:
        return len(block.indices) + _CALLEE_INSTRUCTIONS * (self._code[block.last].flow is Flow.CALL)

    def _quickest(self, loop: Loop) -> _Way:
        best = {loop.header: _Way(self._length(loop.header), (loop.header,))}
        for block in sorted(loop.blocks - {loop.header}, key=lambda block: block.order):
            if ways := [best[earlier] for earlier in block.predecessors if earlier in best]:
                way = min(ways, key=lambda way: way.length)
                trips = 1 if block.loop in self._cycles else _INNER_TRIPS
                best[block] = _Way(way.length + trips * self._length(block), (*way.blocks, block))
        return min((best[latch] for latch in loop.latches if latch in best), key=lambda way: way.length)

    @cached_property
    def path(self) -> Sequence[int]:
        indices = (index for block in self._ways[self._loop].blocks for index in block.indices)
        return [index for index in indices if self._code[index].form.work is not Work.PADDING]

    def _average_length(self, loop: Loop) -> float:
        """The instructions of a trip, if each branch that stays in the loop goes either way as often."""
        inner = {block: child for child in loop.children for block in child.blocks}
        shares, total = defaultdict[Block, float](float, {loop.header: 1}), 0.0
        for block in sorted(loop.blocks, key=lambda block: block.order):
            child = inner.get(block)
            if child and block is not child.header:
                continue
            trips = 1 if child in self._cycles else _INNER_TRIPS
            total += shares[block] * (trips * self._average_length(child) if child else self._length(block))
            left = child.blocks if child else {block}
            onward = {after for each in left for after in each.successors if after in loop.blocks}
            onward = {inner[after].header if after in inner else after for after in onward if after not in left}
            for after in onward - {loop.header}:
                shares[after] += shares[block] / len(onward)
        return total

    @property
    def rest(self) -> float:
        """A guess at what its inner loops and its slower ways add to an average trip."""
        more = max(self._average_length(self._loop) - len(self.path), 0)
        return round(more / (costs.PER_CYCLE[ISSUE] if self._body.function.target.arch.costs else 1), 2)
