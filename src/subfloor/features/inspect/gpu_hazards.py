"""What is likely to hold a kernel up, as far as its code shows. Nothing here is measured."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache, partial
from math import gcd

from subfloor.analysis.flow.graph import Loop
from subfloor.analysis.gpu.lanes.traffic import Judged, Stride
from subfloor.facts.evidence import cite
from subfloor.facts.finding import Finding
from subfloor.facts.gpu import group_name
from subfloor.facts.scope import Scope
from subfloor.facts.traffic import judged, waste_of
from subfloor.features.inspect.gpu_timing import Timing, timing_of
from subfloor.model.errors import Unknown
from subfloor.model.instruction import MATHS
from subfloor.model.semantics import Space
from subfloor.model.wording import plural

_SOON = 24  # Instructions; a trip to memory takes hundreds of cycles.
_FEW_DELAYS = 4
_WORD = 4


def _accesses(scope: Scope) -> list[Judged]:
    try:
        return judged(scope, Space.GLOBAL)
    except Unknown:
        return []


def outside_loops(scope: Scope) -> Iterator[Finding]:
    if timing := timing_of(scope.body):
        accesses, block_of, frames = _accesses(scope), timing.graph.block_of, scope.body.frames
        # The trips that unrolling leaves over are spoken for by their loop.
        said = {frames(each.at) for each in accesses if block_of[each.at].loop} - {()}
        rest = [each for each in accesses if not block_of[each.at].loop and frames(each.at) not in said]
        yield from _addresses(scope, timing, rest)


def in_loop(scope: Scope) -> Iterator[Finding]:
    if scope.main and (timing := timing_of(scope.body)):
        loads = [index for index in timing.loads if timing.graph.block_of[index].loop is scope.main]
        own = [each for each in _accesses(scope) if timing.graph.block_of[each.at].loop is scope.main]
        yield from _addresses(scope, timing, own)
        if not scope.main.children:
            yield from _exposed(scope, timing, scope.main, loads)
            if not loads:  # Beside a trip to memory, a few cycles of arithmetic do not matter.
                yield from _dependent(scope, timing, scope.main)


def _estimate(scope: Scope, topic: str, message: str, advice: str, indices: Sequence[int]) -> Finding:
    return Finding(topic, "warning", message, advice, cite(scope.body, scope.at(indices)), "estimated")


def _steps_alike(one: Stride, other: Stride) -> bool:
    return one.step == other.step and one.is_scaled == other.is_scaled


def _is_piece(timing: Timing, own: Stride) -> bool:
    """Whether a thread reads most of the bytes up to the next thread's address, with any load on any trip."""
    read, period = set[int](), gcd(own.step, own.drift)
    if own.is_scaled or not own.step:
        return False
    for index, other in timing.strides.items():
        if _steps_alike(other, own) and (own.bases & other.bases or not own.bases or not other.bases):
            read.update((other.offset + byte) % period for byte in range(timing.code[index].accesses[0].size))
    return 2 * len(read) > period


def _addresses(scope: Scope, timing: Timing, accesses: Sequence[Judged]) -> Iterator[Finding]:
    wasteful = [each for each in accesses if each.cost.least > 1]
    is_piece = cache(partial(_is_piece, timing))
    strides = timing.strides
    pieces = [each for each in wasteful if each.at in strides and is_piece(strides[each.at]._replace(offset=0))]
    in_pieces = {each.at for each in pieces}
    for kind, stores in (("load", False), ("store", True)):
        if sparse := [each for each in wasteful if each.at not in in_pieces and each.transfer.stores == stores]:
            message = f"{plural(len(sparse), f'{kind} is', f'{kind}s are')} not coalesced. {waste_of(scope, sparse[0])}"
            cited = cite(scope.body, scope.at(each.at for each in sparse))
            yield Finding(f"strided {kind}s", "warning", message, "", cited)
    if pieces:
        message = (
            f"In {plural(len(pieces), 'load')}, each thread reads its own stretch of memory piece by piece. The bytes "
            f"are used, but the cache is asked for up to {pieces[0].cost.least} times as many as if threads took turns."
        )
        yield _estimate(scope, "interleaved loads", message, "", [each.at for each in pieces])._replace(tone="note")
    size = {each.at: each.transfer.size for each in accesses if not each.transfer.stores}
    loads = sorted(size)
    narrow = [i for i in loads if size[i] < _WORD and i in strides and _steps_alike(strides[i], Stride(size[i]))]
    if narrow and 2 * sum(size[index] for index in narrow) > sum(size[index] for index in loads):
        least = min(size[index] for index in narrow)
        message = (
            f"In {plural(len(narrow), 'load')}, each thread takes as little as {plural(least, 'byte')}, so the "
            f"{group_name(scope)} needs {_WORD // least} times the loads that it would with whole words."
        )
        yield _estimate(scope, "sub-word loads", message, "", narrow)


def _from_loads(timing: Timing, loop: Loop, loads: Sequence[int]) -> bool:
    """Whether the address of one of these loads comes from one of them, in this trip or the next."""
    loaded: set[str] = set()
    for index in loop.own_indices * 2:
        instruction = timing.code[index]
        if index in loads and any(name in loaded for name, _ in instruction.accesses[0].terms):
            return True
        if index in loads or not loaded.isdisjoint(instruction.reads):
            loaded.update(instruction.writes)
        else:
            loaded.difference_update(instruction.writes)
    return False


def _exposed(scope: Scope, timing: Timing, loop: Loop, loads: Sequence[int]) -> Iterator[Finding]:
    """Loads that go to memory one at a time, with next to nothing to do meanwhile."""
    inside, distances = set(loop.indices), []
    for load in loads:
        waits, meanwhile = timing.waits.until_done(load)
        waits = [wait for wait in waits if wait.at in inside]
        if not waits or waits[0].distance > _SOON or not meanwhile.isdisjoint(loads):
            return
        distances.append(waits[0].distance)
    stores = any(a.stores and a.space is not Space.LOCAL for index in inside for a in timing.code[index].accesses)
    # One load and a store is the usual streaming loop, which other warps keep busy; a wide load is several in one.
    if not loads or (len(loads) == 1 and (stores or timing.code[loads[0]].accesses[0].size > 2 * _WORD)):
        return
    message = (
        f"A thread has only one load in flight at a time, and the {group_name(scope)} waits for it within "
        f"{plural(max(distances), 'instruction')}. Unless other {group_name(scope)}s fill the gap, each load costs "
        "the whole latency of the cache or memory."
    )
    advice = "An address comes from another load." * _from_loads(timing, loop, loads)
    yield _estimate(scope, "exposed loads", message, advice, loads)


def _dependent(scope: Scope, timing: Timing, loop: Loop) -> Iterator[Finding]:
    held = [i for i in loop.indices if timing.issues[i].delay and timing.code[i].form.work in MATHS]
    lost = sum(timing.issues[index].delay for index in held)
    cycles = sum(timing.issues[index].cycles for index in loop.indices)
    if len(held) >= _FEW_DELAYS and 2 * lost >= cycles:
        chains = 1 + Counter(timing.issues[index].delay for index in held).most_common(1)[0][0]
        message = (
            f"Of about {cycles} cycles that a {group_name(scope)} takes for a trip, {lost} go to "
            f"{plural(len(held), 'instruction')} waiting for a result from just before."
        )
        advice = f"With {chains} {group_name(scope)}s ready on each scheduler, the wait is hidden."
        yield _estimate(scope, "dependent issue", message, advice, held)
