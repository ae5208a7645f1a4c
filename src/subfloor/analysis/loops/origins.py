"""Which source loop each machine loop came from."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Sequence
from functools import cache
from itertools import takewhile
from typing import NamedTuple

from subfloor.analysis.flow.graph import Block, Graph, Loop, cycle_through
from subfloor.analysis.source.outline import SourceLoop
from subfloor.analysis.source.sources import Sources
from subfloor.analysis.values.graph import Values
from subfloor.model.debug import Debug, Frames
from subfloor.model.instruction import Flow, Instruction, Work


class Origin(NamedTuple):
    file: str
    line: int
    loop: SourceLoop | None  # None when no keyword is in sight: a macro, a recursion, a file that is not here.
    callers: Frames  # Tells apart the places where one loop was inlined.

    @property
    def written(self) -> Hashable:
        """The same for each place where it was inlined."""
        return self.file, self.line, self.loop


class Lines:
    """The source loops that each instruction is written in."""

    def __init__(self, code: Sequence[Instruction], debug: Debug, sources: Sources) -> None:
        self.are_given = bool(debug.starts)
        self.frames: Callable[[int], Frames] = lambda index: ()
        if self.are_given:
            self.frames = cache(lambda index: debug.frames(code[index].address))
        self.sources = sources
        self._written: dict[int, list[Hashable]] = {}
        self._around: dict[Frames, list[tuple[Origin, bool]]] = {(): []}
        self._chains: dict[Hashable, list[tuple[Origin, bool]]] = {}
        self._at: dict[int, list[tuple[Origin, bool]]] = {}

    def around(self, index: int) -> list[tuple[Origin, bool]]:
        """Innermost first, and whether it is in their control."""
        if index not in self._at:
            frames = self.frames(index)
            found = self._around_frames(frames)
            # OpenMP gives the control of a loop the line of its directive.
            outline = self.sources.outline(frames[0].file) if frames and frames[0].line else None
            if outline and (shared := outline.shared_loops.get(frames[0].line)):
                own = Origin(self.sources.real(frames[0].file), shared.line, shared, frames[1:])
                found = [(own, True), *((origin, is_control or origin == own) for origin, is_control in found)]
            self._at[index] = found
        return self._at[index]

    def _around_frames(self, frames: Frames) -> list[tuple[Origin, bool]]:
        """Places in the same loops share one list."""
        if (found := self._around.get(frames)) is None:
            (file, line, column, *_), callers = frames[0], frames[1:]
            found = self._around_frames(callers)
            if (outline := self.sources.outline(file) if line else None) and (
                loops := outline.loops_around(line, column)
            ):
                controls = tuple([loop.control.holds(line, column) for loop in loops])
                if (key := (file, loops[0].span, controls, callers)) not in self._chains:
                    origins = (Origin(self.sources.real(file), loop.line, loop, callers) for loop in loops)
                    self._chains[key] = [*zip(origins, controls, strict=True), *found]
                found = self._chains[key]
            self._around[frames] = found
        return found

    def votes(self, indices: Sequence[int]) -> Counter[Origin]:
        """How many of these each source loop holds. An origin is slow to hash, and most instructions share theirs."""
        chains = {id(chain): chain for chain in map(self.around, indices)}
        votes: Counter[Origin] = Counter()
        for key, count in Counter(map(id, map(self.around, indices))).items():
            for origin in dict(chains[key]):
                votes[origin] += count
        return votes

    def is_inside(self, index: int, origin: Origin) -> bool:
        if index not in self._written:
            self._written[index] = [other.written for other, _ in self.around(index)]
        return origin.written in self._written[index]

    def is_outside(self, index: int, origin: Origin) -> bool:
        """Code with no line in that file is neither: a loop's body may be included from another."""
        frames = () if self.is_inside(index, origin) else self.frames(index)
        return any(
            frame.line and self.sources.real(frame.file) == origin.file
            for frame in frames[: len(frames) - len(origin.callers)]
        )

    def is_mostly_outside(self, indices: Sequence[int], origin: Origin) -> bool:
        others = [index for index in indices if not self.is_inside(index, origin)]
        inside = len(indices) - len(others)
        return len(others) > inside and sum(self.is_outside(index, origin) for index in others) > inside

    def separate(self, graph: Graph, code: Sequence[Instruction]) -> None:
        """A loop that comes first in the body of an endless one shares its header."""
        if not self.are_given:
            return
        for loop in [loop for loop in graph.loops if len(loop.blocks) > 2 and len(loop.header.successors) > 1]:
            around = self.around(loop.header.last)
            if len(around) < 2 or not around[0][1]:
                continue
            origin = around[0][0]
            inside = {block for block in loop.blocks if _only_passes_on(block, code) or not self._strays(block, origin)}
            cycle = cycle_through(loop.header, inside)
            rest = [index for block in loop.own_blocks if block not in cycle for index in block.indices]
            is_whole = all(child.blocks <= cycle or child.blocks.isdisjoint(cycle) for child in loop.children)
            if cycle and is_whole and self.is_mostly_outside(rest, origin):
                graph.nest(loop, cycle)

    def _strays(self, block: Block, origin: Origin) -> bool:
        is_foreign_branch = len(block.successors) > 1 and not self.is_inside(block.last, origin)
        # A switch that follows a loop's test may be merged with it, and take its line.
        is_switch = len(block.successors) > 2 and (origin, True) in self.around(block.last)
        return is_foreign_branch or is_switch or self.is_mostly_outside(block.indices, origin)


def _only_passes_on(block: Block, code: Sequence[Instruction]) -> bool:
    """Copies between registers, which several paths may share, and which have the line of any or none."""
    own = (code[index] for index in block.indices)
    is_idle = all(not i.accesses and (i.form.work in (Work.MOVE, Work.PADDING) or i.flow is Flow.JUMP) for i in own)
    return is_idle and len(block.successors) == 1


class Origins:
    def __init__(self, values: Values, lines: Lines) -> None:
        self._values = values
        self._lines = lines
        self._frames = lines.frames
        self._sources = lines.sources
        self.around, self.is_outside = lines.around, lines.is_outside
        self.of: dict[Loop, Origin] = {}
        self.unsure: set[object] = set()  # Source loops that a machine loop credited to another may belong to.
        self._by_control: set[Loop] = set()
        for loop in sorted(values.graph.loops, key=lambda loop: loop.depth) if lines.are_given else ():
            if origin := self._find(loop):
                self.of[loop] = origin
        self._lift_outer_loops()

    def _tests(self, loop: Loop) -> list[int]:
        """The branches that end a loop or repeat it, with the comparisons that they act on."""
        values, tests = self._values, []
        blocks = [b for b in loop.own_blocks if any(successor not in loop.blocks for successor in b.successors)]
        blocks = [block for block in blocks if values.code[block.last].conditional] or loop.latches
        for block in sorted(blocks, key=lambda block: (loop.header not in block.successors, -block.order)):
            tests.append(block.last)
            nodes = (value.node for value in values.inputs(block.last))
            tests += [node.at for node in nodes if node and node.at is not None and node.block in loop.blocks]
        return tests

    def _controls(self, loop: Loop) -> list[Origin]:
        return [origin for index in self._tests(loop) for origin, is_control in self.around(index)[:1] if is_control]

    def _passes_through(self, loop: Loop, origin: Origin) -> bool:
        """Whether a cycle only passes through a source loop, as an interpreter's does through that of a handler."""
        lines = self._lines
        forks = [block for block in loop.own_blocks if len(block.successors) > 1]
        if any(len(block.successors) > 2 and lines.is_outside(block.last, origin) for block in loop.blocks):
            return True
        if any(lines.is_mostly_outside(inner.indices, origin) for inner in loop.descendants() if not inner.children):
            return True
        return any(
            lines.is_outside(block.last, origin)
            or (len(block.successors) > 2 and not lines.is_inside(block.last, origin))
            for block in forks
        ) and any(other.written == origin.written for inner in loop.descendants() for other in self._controls(inner))

    def _find(self, loop: Loop) -> Origin | None:
        tests = self._tests(loop)
        located = [i for i in loop.indices if self._values.code[i].form.work is not Work.PADDING and self._has_line(i)]
        votes = self._lines.votes(located)
        controls = self._controls(loop)
        # gcc may give the steps of a total the line that first set it, but the tests stay in the loop's own lines.
        voted = [origin for origin, count in votes.items() if count >= 0.7 * len(located)]
        if not voted and len(loop.blocks) == 1:
            voted = [origin for origin in votes if all(self._lines.is_inside(test, origin) for test in tests)]
        likely = {*controls, *voted}
        passed = {origin.written for origin in likely if len(loop.blocks) > 1 and self._passes_through(loop, origin)}
        controls = [origin for origin in controls if origin.written not in passed]
        taken = {self.of[outer].written for outer in loop.ancestors() if outer in self._by_control}
        fresh = [origin for origin in controls if origin.written not in taken] or controls
        if fresh:
            self._by_control.add(loop)
            chosen = max(fresh, key=lambda origin: votes[origin])
            # Line tables and inline ranges disagree at the edges, so the call site is settled by vote.
            return max((origin for origin in votes if origin.written == chosen.written), key=votes.__getitem__)
        enclosing = [origin for origin in voted if origin.written not in passed]
        innermost = max(enclosing, key=lambda o: (len(o.callers), o.loop), default=None)
        if innermost and innermost.written not in taken:
            return self._surviving(innermost, loop, located, taken)
        own = [i for i in (*tests, *located) if passed.isdisjoint(origin.written for origin, _ in self.around(i))]
        frames = next((self._frames(index) for index in (*own, *tests, *located) if self._has_line(index)), ())
        frames = tuple(frame for frame in frames if frame.line)
        if not frames:
            return None
        # The test may sit in an inlined helper; the loop is in the deepest function that holds most of its code.
        shared = Counter(self._frames(i)[n:] for i in located for n in range(1, len(self._frames(i)) + 1))
        depth = next((n for n in range(len(frames)) if shared[frames[n + 1 :]] >= 0.7 * len(located)), len(frames) - 1)
        return Origin(self._sources.real(frames[depth].file), frames[depth].line, None, frames[depth + 1 :])

    def _surviving(self, origin: Origin, loop: Loop, located: list[int], taken: Collection[object]) -> Origin:
        """With only the body's lines to go by, one machine loop may be any of the source loops around them."""
        chain = next([o for o, _ in self.around(i)] for i in located if any(o == origin for o, _ in self.around(i)))
        taken = {*taken, *(self.of[outer].written for outer in loop.ancestors() if outer in self.of)}
        free = list(takewhile(lambda other: other.written not in taken, chain[chain.index(origin) :])) or [origin]
        open_ended = [other for other in free if other.loop and not other.loop.is_counted]
        if len(free) > 1 and not open_ended:
            self.unsure.update(other.written for other in free)
        return open_ended[0] if open_ended else origin

    def _has_line(self, index: int) -> bool:
        frames = self._frames(index)
        return bool(frames) and (frames[0].line > 0 or any(frame.line for frame in frames))

    def _lift_outer_loops(self) -> None:
        """A loop with no lines of its own may have been given those of the loop inside it."""
        for loop in sorted(self.of, key=lambda loop: -loop.depth):
            while outer := self._lifted(loop, self.of[loop]):
                self.of[loop] = outer

    def _lifted(self, loop: Loop, origin: Origin) -> Origin | None:
        inner = next((child for child in loop.descendants() if self.of.get(child) == origin), None)
        if not inner or not origin.loop:
            return None
        outline = self._sources.outline(origin.file)
        if outline and outline.shared_loops.get(origin.loop.pragma) == origin.loop:  # It deals out that loop's chunks.
            return origin._replace(line=origin.loop.pragma, loop=None)
        chains = ([outer for outer, _ in self.around(index)] for index in (*self._tests(inner), *inner.indices))
        chain = next((chain for chain in chains if origin in chain), [origin])
        outer = next(iter(chain[chain.index(origin) + 1 :]), None)
        if outer and outer.loop and (loop not in self._by_control or outer.loop.pragma):
            return outer
        if outer and outer.loop and self._stands_for(loop, outer):
            return outer
        if outer and outer.loop and not outer.loop.is_counted:
            self.unsure.add(outer.written)
        return None

    def _stands_for(self, loop: Loop, outer: Origin) -> bool:
        """In a triangular nest, the inner loop's first test may end the outer one. A single source loop that became
        two cycles differs: the inner cycle moves its counter on, so the outer one has none that is steady."""
        if any(self.of[around].written == outer.written for around in loop.ancestors() if around in self.of):
            return False
        from subfloor.analysis.loops.streams import Streams

        streams = Streams(self._values, loop)
        return any(map(streams.is_counted, streams.exits))
