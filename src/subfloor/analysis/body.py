"""One function with all its analyses, each run when it is first asked for."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

from subfloor.analysis.control.cold import cold_blocks
from subfloor.analysis.control.conventions import convention_named, stated_convention
from subfloor.analysis.control.recovery import Control
from subfloor.analysis.flow.graph import Block, Loop
from subfloor.analysis.loops.fission import scalar_parts
from subfloor.analysis.loops.lanes import Lanes
from subfloor.analysis.loops.origins import Lines, Origin, Origins
from subfloor.analysis.loops.vectors import VectorJudge, Vectors
from subfloor.analysis.loops.versions import Versions
from subfloor.analysis.source.sources import Sources
from subfloor.analysis.stack.frame import Frame, Spills
from subfloor.analysis.stack.pressure import Touch
from subfloor.analysis.values.nodes import Node, Slot
from subfloor.model.debug import Debug, Frames, Location
from subfloor.model.errors import Unknown
from subfloor.model.grouping import grouped
from subfloor.model.instruction import UNDECODED, Convention, Form, Instruction, Trait, Work, show_address
from subfloor.model.launch import Shape
from subfloor.model.program import Function

if TYPE_CHECKING:
    from subfloor.analysis.gpu.definitions import Definitions
    from subfloor.analysis.gpu.lanes.traffic import Traffic
    from subfloor.analysis.loops.unroll import Unrolling


Found = TypeVar("Found")

_form, _UNDECODED = attrgetter("form"), Work.UNDECODED


class LoopGroup(NamedTuple):
    """The machine loops that one source loop became, at one place where it was inlined."""

    origin: Origin | None
    loops: Sequence[Loop]
    main: Loop


class Body:
    """Every analysis raises Unknown when some of the function could not be read."""

    def __init__(self, function: Function, sources: Sources) -> None:
        self.function = function
        self.unit = function.unit
        self.sources = sources
        self._traffic: dict[Shape, Traffic] = {}
        self.notebook: dict[Hashable, Any] = {}  # What the analyses above this one found. It goes with the body.
        self.dependents: list[object] = []  # They are of no use without it.
        self._weights: dict[Loop, tuple[bool, int, int]] = {}

    def discard(self) -> None:
        """Frees all that was found, which must not be used again. It is full of cycles, and Python's collector takes
        five times as long over them."""
        for part in (*self._traffic.values(), vars(self).get("definitions"), vars(self).get("control")):
            if part:
                part.discard()
        for holder in (*self.dependents, self):
            vars(holder).clear()

    def noted(self, find: "Callable[[Body], Found]") -> Found:
        """What an analysis above this one finds, worked out once."""
        if find not in self.notebook:
            self.notebook[find] = find(self)
        found: Found = self.notebook[find]
        return found

    def _refuse_undecoded(self) -> None:
        first = self.unit.undecoded(self.function)[0]
        raise Unknown(f"the bytes at {show_address(first.address)} are no instruction that subfloor can decode")

    @cached_property
    def census(self) -> Mapping[Form, int]:
        census = Counter(map(_form, self.code)) if self.is_decoded else self.unit.census(self.function)
        if UNDECODED in census:
            self._refuse_undecoded()
        if not census:
            raise Unknown("it has no instructions")
        return census

    @cached_property
    def widest_vector(self) -> int:
        return max([form.vector_bits for form in self.census])

    @cached_property
    def code(self) -> list[Instruction]:
        code = self.unit.decode(self.function)
        if any(form.work is _UNDECODED for form in set(map(_form, code))):
            self._refuse_undecoded()
        if not code:
            raise Unknown("it has no instructions")
        return code

    def with_code(self, code: list[Instruction]) -> "Body":
        """As if its instructions did something else."""
        twin = Body(self.function, self.sources)
        twin.code, twin.debug = code, self.debug
        return twin

    @property
    def is_decoded(self) -> bool:
        return "code" in self.__dict__

    @cached_property
    def debug(self) -> Debug:
        return self.unit.debug(self.function)

    def frames(self, index: int) -> Frames:
        return self.debug.frames(self.code[index].address)

    @cached_property
    def location(self) -> Location | None:
        """Where the function is written."""
        if self.debug.declared:
            return self.debug.declared
        at_entry = self.debug.frames(self.function.entry)
        first = next((frames[-1] for frames in (at_entry, *self.debug.stacks) if frames and frames[-1].line), None)
        if not (first and self.is_python):
            return first
        # Triton states no line for a kernel, and may start it with the code of any statement.
        definition = re.compile(rf"\s*def\s+{re.escape(self.function.symbol)}\b")
        above = (n for n in range(first.line, 0, -1) if definition.match(self.sources.line(first.file, n) or ""))
        return Location(first.file, next(above, first.line))

    @cached_property
    def is_python(self) -> bool:
        """On a GPU, that means Triton."""
        return any(frame.file.endswith(".py") for frames in self.debug.stacks for frame in frames[:1])

    @cached_property
    def language(self) -> Literal["", "cython", "fortran", "go", "numba"]:
        """Of those whose users need advice in other terms than C's."""
        if self.function.name_traits.is_cython:
            return "cython"
        if self.function.target.is_gpu:
            return ""
        if self.stated_convention == "go":
            return "go"
        if "Numba" in self.debug.producer:
            return "numba"
        return "fortran" if "Fortran" in self.debug.producer or self.function.name_traits.is_in_fortran_module else ""

    @cached_property
    def stated_convention(self) -> str:
        if self.function.target.is_gpu:
            return ""
        return stated_convention(self.function, self.debug, self.sources, lambda: self.census)

    @cached_property
    def convention(self) -> Convention:
        return convention_named(self.function, self.stated_convention)

    @cached_property
    def control(self) -> Control:
        return Control(self.function, self.code, self.debug, self.convention)

    @cached_property
    def sure_control(self) -> Control:
        """The control flow, provided that no edge can be missing."""
        for index, doubt in self.control.doubts.items():
            raise Unknown(f"{doubt} ({self.code[index].text} at {show_address(self.code[index].address)})")
        self._lines.separate(self.control.graph, self.code)
        return self.control

    @cached_property
    def _cold(self) -> set[Block]:
        return set() if self.function.target.is_gpu else cold_blocks(self.sure_control)

    def is_cold(self, index: int) -> bool:
        return self.control.graph.block_of[index] in self._cold

    @cached_property
    def _lines(self) -> Lines:
        return Lines(self.code, self.debug, self.sources)

    @cached_property
    def frame(self) -> Frame:
        calls = (self.code[index] for index in self.control.calling)
        for call in (call for call in calls if Trait.PRIVATE_CALL in call.form.traits):
            raise Unknown(f"a routine with a convention of its own may use its frame ({call.text})")
        return Frame(self.sure_control.values, self.debug, self.unit)

    @cached_property
    def spills(self) -> Spills:
        if self.function.target.is_virtual:
            raise Unknown("PTX has no real registers yet; ask about a machine target such as sm_90")
        marks = self.function.resources.spill_marks if self.function.resources else None
        if marks is None:
            return self.frame.spills
        marked = [(index, i) for index, i in enumerate(self.code) if i.address in marks] if marks else []
        space, base = self.unit.convention.stack_space, Node(0, self.unit.convention.stack_pointer)
        touches = [
            Touch(index, Slot(base, access.offset, access.size), access.loads, access.stores, access.register)
            for index, instruction in marked
            for access in instruction.accesses
            if access.space is space or len(instruction.accesses) == 1
        ]
        return Spills(touches, [])

    def traffic(self, block: Shape) -> "Traffic":
        from subfloor.analysis.gpu.lanes.traffic import Traffic

        if block not in self._traffic:
            warp = self.unit.warp(self.function, block)
            self._traffic[block] = Traffic(self.definitions, warp, block)
        return self._traffic[block]

    @cached_property
    def definitions(self) -> "Definitions":
        from subfloor.analysis.gpu.definitions import Definitions

        assert self.unit.threads
        return Definitions(self.code, self.sure_control.graph, self.unit.threads)

    @cached_property
    def _spilled(self) -> set[int]:
        return {touch.at for touch in (*self.spills.certain, *self.spills.doubtful) if touch.register}

    @cached_property
    def vectors(self) -> VectorJudge:
        values = self.sure_control.values
        lanes = Lanes(values, self.unit, self.debug.signature)
        return VectorJudge(self.control, lanes, lambda loop: self.versions.is_minor(loop))

    @cached_property
    def versions(self) -> Versions:
        return Versions(self.sure_control.values, self.origins.of, lambda loop: self.vectors.loop(loop).is_vectorized)

    @cached_property
    def origins(self) -> Origins:
        return Origins(self.sure_control.values, self._lines)

    @cached_property
    def groups(self) -> list[LoopGroup]:
        """Without line information, each machine loop is a group of its own."""
        origins = self.origins.of if self.debug.starts else {}
        by_origin = grouped((origins.get(loop, loop), loop) for loop in self.sure_control.graph.loops)
        return [
            LoopGroup(None if isinstance(key, Loop) else key, loops, self.main_loop(loops))
            for key, loops in by_origin.items()
        ]

    @cached_property
    def loops_by_source(self) -> dict[Hashable, list[Loop]]:
        """By the file, line and loop of their origin, wherever that was inlined."""
        found: dict[Hashable, list[Loop]] = {}
        for group in self.groups:
            if group.origin:
                found.setdefault(group.origin.written, []).extend(group.loops)
        return found

    def main_loop(self, loops: Sequence[Loop]) -> Loop:
        """Of those for the general case, vector bodies beat scalar ones, and long bodies their remainders."""
        outermost = [loop for loop in loops if not any(outer in loops for outer in loop.ancestors())]
        if len(outermost) == 1:
            return outermost[0]
        general = [loop for loop in outermost if not (self.function.target.is_gpu or self.versions.special(loop))]
        ranked = sorted(self.scalar_parts(general) or general or outermost, key=self.weight, reverse=True)
        if len(general) > 2 and not any(loop.children or self.weight(loop)[0] for loop in ranked):
            # Scalar code may be interleaved as vectors are, and then its remainder be unrolled further still.
            is_on_paths = self.control.graph.on_paths_of(ranked[0])
            rivals = (
                loop for loop in ranked[1:] if is_on_paths(loop.header) and self.weight(loop) > self.weight(ranked[-1])
            )
            return next((loop for loop in rivals if loop.header.order < ranked[0].header.order), ranked[0])
        return ranked[0]

    def scalar_parts(self, loops: Sequence[Loop]) -> list[Loop]:
        """Where one source loop was split by statement, a part that stayed scalar takes the most trips."""
        origins = {self.origins.of.get(loop) for loop in loops}
        origin = origins.pop() if len(origins) == 1 else None
        if not origin or not origin.loop:
            return []
        return scalar_parts(loops, self.control.values, self.vectors, self.frames, len(origin.callers))

    @cached_property
    def _by_origin(self) -> dict[tuple[Origin, Loop | None], list[int]]:
        """The instructions of each source loop, by the machine loop that they are in."""
        blocks = sorted(self.control.graph.reachable, key=lambda block: block.number)
        places = ((block.loop, index) for block in blocks for index in block.indices)
        return grouped(((origin, loop), at) for loop, at in places for origin, _ in self.origins.around(at)[:1])

    def flattened(self, loop: Loop) -> Vectors | None:
        """The vector code of a source loop that was unrolled fully, when this scalar loop is only its fallback."""
        origin, graph = self.origins.of.get(loop), self.control.graph
        if not origin or not origin.loop or any(self.vectors.loop(o).packed for o in self.versions.siblings(loop)):
            return None
        beside = self._by_origin.get((origin, loop.parent), []) if self.widest_vector else []
        if not any(self.code[index].form.vector_bits for index in beside):
            return None
        is_on_paths = graph.on_paths_of(loop)
        blocks = {graph.block_of[index] for index in beside}
        blocks = {block for block in blocks if not is_on_paths(block) and self.versions.serves_alike(block, loop)}
        vectors = self.vectors.straight([index for index in beside if graph.block_of[index] in blocks])
        return vectors if vectors.is_vectorized else None

    def weight(self, loop: Loop) -> tuple[bool, int, int]:
        if loop not in self._weights:
            self._weights[loop] = self._weight(loop)
        return self._weights[loop]

    def _weight(self, loop: Loop) -> tuple[bool, int, int]:
        real = len(loop.indices) - [self.code[index].form.work for index in loop.indices].count(Work.PADDING)
        if self.function.target.is_gpu:
            return False, 0, real
        vectors = self.vectors.loop(loop)
        return bool(vectors.is_vectorized), sum(self.code[index].form.vector_bits for index in vectors.packed), real

    def unroll(self, loop: Loop) -> int:
        if self.stated_convention == "go" or self.frame.is_unoptimised:  # Go's compiler unrolls nothing.
            return 1
        if not self.function.target.is_gpu and self.flattened(loop):
            raise Unknown("its vector code was unrolled fully, and only a scalar fallback is still a loop")
        return self._unrolling.copies(loop)

    def iterations(self, loop: Loop) -> int:
        """How many of the source's one trip does."""
        if not self.vectors.loop(loop).packed:
            return self.unroll(loop)
        if not (found := self._unrolling.iterations(loop)):
            raise Unknown("no scalar loop beside it shows how many elements its vectors stand for")
        return found

    @cached_property
    def _unrolling(self) -> "Unrolling":
        from subfloor.analysis.loops.unroll import Unrolling

        values = self.sure_control.values
        return Unrolling(values, self.debug, self.sources, self.origins, self.vectors, self.versions, self._spilled)
