"""The loops of one function, or a kernel, as a survey needs them. Nothing here holds an address."""

import re
import zlib
from collections.abc import Iterable
from functools import cache, cached_property, partial
from typing import NamedTuple

from subfloor.analysis import solver
from subfloor.analysis.flow.graph import Block, Loop
from subfloor.analysis.loops.streams import Streams
from subfloor.facts.common import call_sites, callee_name
from subfloor.facts.cpu import judged
from subfloor.facts.finding import ask
from subfloor.facts.registry import Value
from subfloor.facts.scope import Scope
from subfloor.facts.selection import Selector
from subfloor.features.survey.copies import Depth, Site, offset_in
from subfloor.features.survey.kernel_losses import kernel_losses
from subfloor.features.survey.loop_losses import InnerLoop, allowed_bits
from subfloor.features.survey.losses import INNER_TRIPS, OUTER_TRIPS
from subfloor.model.debug import Location
from subfloor.model.errors import Unknown
from subfloor.model.instruction import Flow, Instruction, Work
from subfloor.model.program import Function

_LOOP_FACTS = ("instructions", "spills", "calls", "bounds_checks")
_KERNEL_FACTS = ("instructions", "registers", "shared_bytes", "spills", "spill_bytes", "tensor_cores", "fp64")
# What the static estimate takes for granted.
_OUTER_LOOPS, _MAX_CYCLES, _CALL_CYCLES, _THREADS = 2, 16, 15, 64
COLD, _SET_UP = 0.01, 0.1
_STANDARD_FILE = re.compile(r"^/rust(c/\w+/library|/deps)/|/include/c\+\+/|/libcxx/include/")
_ONE_OFF = re.compile(
    r"_*(f?open(64)?|f?read|f?write|f?printf|f?puts|v?snprintf|[mc]alloc|realloc|aligned_alloc|posix_memalign|mmap(64)?"
    r"|rand|random|qsort|Zn[wa]m.*|rust_alloc.*|v?f?printf_chk)(@.*)?"
)


class Surveyed(NamedTuple):
    sites: tuple[Site, ...]
    written_in: str = ""  # The function's own file.
    unread: str = ""  # Why its loops cannot be told.


def _spans(function: Function, code: Iterable[Instruction]) -> tuple[range, ...]:
    spans: list[range] = []
    for start, size in sorted((offset_in(function, i.address), i.size) for i in code):
        first = spans.pop().start if spans and spans[-1].stop == start else start
        spans.append(range(first, start + size))
    return tuple(spans)


def _shape(code: Iterable[Instruction]) -> int:
    """A checksum that linking does not change: it may turn a load of an address into a sum, or a call direct."""
    registers = [(i.reads, i.writes) for i in code if i.flow is Flow.NEXT and i.form.work is not Work.PADDING]
    return zlib.crc32(repr(registers).encode())


def _loop_facts(scope: Scope) -> dict[str, Value | None]:
    """The sentences about vectors cost more than the verdict, and are not needed."""
    vectors = judged(scope)[0]
    is_scalable = any(scope.body.vectors.form(index).is_scalable for index in vectors.packed)
    bits = {True: ask(scope, "vector_bits").value if is_scalable else vectors.bits, False: 0, None: None}
    own = {"vectorized": vectors.is_vectorized, "vector_bits": bits[vectors.is_vectorized]}
    return {**own, **{name: ask(scope, name).value for name in _LOOP_FACTS}}


class _CpuFunction:
    def __init__(self, scope: Scope, depth: Depth) -> None:
        self._scope, self._body = scope, scope.body
        self._control = scope.body.sure_control
        self._allowed_bits = cache(partial(allowed_bits, scope))
        self._is_brief = depth.is_brief

    @cached_property
    def _returning(self) -> set[Block]:
        """The blocks from which it can end as it should."""
        code, tails = self._body.code, {call.at for call in self._control.calls if call.is_tail}
        ends = [b for b in self._control.graph.reachable if code[b.last].flow is Flow.RETURN or b.last in tails]
        return solver.closure(ends, lambda block: block.predecessors)

    @cached_property
    def _does_one_off_work(self) -> bool:
        """It allocates, prints or draws random numbers, other than on its way to a failure."""
        block_of = self._control.graph.block_of
        calls = (call for call in call_sites(self._scope) if block_of[call.at] in self._returning)
        return any(_ONE_OFF.fullmatch(name) for call in calls for name in call.names)

    def _likelihood(self, loop: Loop) -> float:
        function, entry = self._scope.function, self._body.code[loop.header.indices[0]].address
        is_doomed = self._returning and loop.header not in self._returning
        if entry not in function.parts[0] or ".cold" in function.symbol or is_doomed:
            return COLD
        return _SET_UP if self._does_one_off_work and loop.depth < 2 else 1

    def _cycles(self, scope: Scope, loop: Loop, inner: InnerLoop | None) -> float:
        if inner and inner.trip and inner.trip.bound:
            trip = inner.trip.bounds.cycles
        else:
            trip = len(loop.own_indices) / 4 + _CALL_CYCLES * bool(call_sites(scope))
        usual = INNER_TRIPS if inner and not inner.is_integer_product else OUTER_TRIPS
        trips = min((inner and inner.streams.trips) or usual, INNER_TRIPS)
        for outer in list(loop.ancestors())[:_OUTER_LOOPS]:  # Only a loop with a finding is ranked by this.
            trips *= min((inner and Streams(self._control.values, outer).trips) or OUTER_TRIPS, OUTER_TRIPS)
        return min(trip, _MAX_CYCLES) * trips * self._likelihood(loop)

    def _places(self, loop: Loop) -> tuple[Location, ...]:
        origin, real = self._body.origins.of.get(loop), self._body.sources.real
        if not origin:
            return ()
        return Location(origin.file, origin.line), *(Location(real(c.file), c.line) for c in origin.callers if c.line)

    def site(self, scope: Scope, loop: Loop) -> Site:
        inner = None if loop.children else InnerLoop(scope, loop, self._allowed_bits)
        losses = tuple(inner.losses()) if inner else ()
        is_scalar = any(loss.kind == "scalar" for loss in losses)
        copy = next(group for group in self._body.groups if loop in group.loops)
        code = scope.at(index for each in copy.loops for index in each.own_indices)
        return Site(
            self._places(loop),
            _spans(scope.function, code),
            {} if self._is_brief else _loop_facts(scope),
            losses,
            round(self._cycles(scope, loop, inner if losses else None), 2),
            _spans(scope.function, scope.instructions) if losses else (),
            tuple(sorted({callee_name(scope, call) for call in call_sites(scope)})) if is_scalar else (),
            () if self._is_brief else tuple(_shape(scope.at(each.own_indices)) for each in copy.loops),
        )


def _kernel(scope: Scope) -> Site:
    body, losses = scope.body, tuple(kernel_losses(scope))
    loops = body.sure_control.graph.loops
    heaviest = max(loops, key=lambda loop: len(loop.own_indices) * OUTER_TRIPS**loop.depth, default=None)
    work = len(heaviest.indices) * INNER_TRIPS if heaviest else len(body.code)
    place = body.location and Location(body.sources.real(body.location.file), body.location.line)
    return Site(
        (place,) if place else (),
        (),
        {name: ask(scope, name).value for name in _KERNEL_FACTS},
        losses,
        min(work / 4, _MAX_CYCLES * INNER_TRIPS) * _THREADS,
        _spans(scope.function, scope.at(heaviest.indices) if heaviest else body.code) if losses else (),
    )


def _can_loop(scope: Scope) -> bool:
    jumps = (i for i in scope.body.code if i.flow is Flow.JUMP)
    is_split = len(scope.function.parts) > 1
    return any(is_split or not i.targets or scope.function.entry <= i.targets[0] <= i.address for i in jumps)


def _is_standard(scope: Scope) -> bool:
    """All of it comes from its language's own library, as most of the code in a Rust or C++ object does."""
    files = scope.function.unit.source_files(scope.function)
    return bool(files) and all(map(_STANDARD_FILE.search, files))


def survey_function(selector: Selector, depth: Depth, scope: Scope) -> Surveyed:
    try:
        if resources := scope.function.resources:
            sites = [_kernel(scope)] if resources.is_kernel else []
        elif (depth.reads_all or not _is_standard(scope)) and _can_loop(scope) and scope.body.sure_control.graph.loops:
            function = _CpuFunction(scope, depth)
            sites = [function.site(loop, loop.main) for loop in selector.machine_loops(scope.body) if loop.main]
        else:
            sites = []
    except Unknown as reason:
        return Surveyed((), unread=str(reason))
    place = scope.body.location if sites else None
    return Surveyed(tuple(sites), scope.body.sources.real(place.file) if place else "")
