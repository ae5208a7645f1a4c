"""What one trip of a kernel's main loop is made of, and which part of that is likely to bound it."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from subfloor.analysis.flow.graph import Loop
from subfloor.analysis.gpu.lanes.banks import Passes
from subfloor.analysis.gpu.lanes.sectors import Sectors
from subfloor.analysis.gpu.lanes.traffic import Traffic
from subfloor.facts.evidence import own_frame
from subfloor.facts.finding import Finding
from subfloor.facts.gpu import group_name
from subfloor.facts.launch import launch_of
from subfloor.facts.scope import Scope
from subfloor.model.errors import Unknown
from subfloor.model.instruction import MATHS, MATRIX, Form, Trait, Work
from subfloor.model.semantics import Space
from subfloor.model.wording import listed, plural

_ASSUMED_TRIPS = 8
_BANK_ROW = 128


class Mix(NamedTuple):
    """For one warp and one trip, with the loops inside it as often as they run."""

    line: int | None
    instructions: int
    maths: int  # On floats.
    matrix: int
    global_accesses: int
    global_bytes: int  # In the sectors that are touched.
    wasted_bytes: int  # Of those, for want of coalescing.
    shared_accesses: int
    shared_passes: int
    conflict_passes: int  # Of those, for bank conflicts.
    barriers: int
    spills: int
    cycles: dict[str, float]  # That each part of a multiprocessor needs for it, as an estimate.
    bound: str | None  # None where a part cannot be timed.
    runs: Mapping[int, int]  # How often each instruction does, in the order of execution.


def _main_loop(scope: Scope, traffic: Traffic) -> Loop | None:
    """The heaviest, or while that runs a fixed number of times, the one around it."""
    code = scope.body.code

    def weight(loop: Loop) -> int:
        work = sum(1 + 8 * (code[index].form.work in MATRIX) for index in loop.own_indices)
        return int(work * _ASSUMED_TRIPS**loop.depth)

    loops = scope.body.sure_control.graph.loops
    loop = loops[0] if len(loops) == 1 else max(loops, key=weight, default=None)
    while loop and loop.parent and traffic.trips(loop):
        loop = loop.parent
    return loop


def _runs(loop: Loop, traffic: Traffic) -> dict[int, int]:
    """How often each instruction runs in a trip, if all sides of a branch do. A loop of unknown length runs once."""
    blocks = sorted(loop.blocks, key=lambda block: block.order)
    runs = {index: 1 for block in blocks for index in block.indices}
    for child in loop.children:
        trips = traffic.trips(child) or 1
        runs |= {index: count * trips for index, count in _runs(child, traffic).items()}
    return runs


def mix_of(scope: Scope) -> Mix | None:
    try:
        return _mix(scope)
    except Unknown:
        return None


def _mix(scope: Scope) -> Mix | None:
    body, block = scope.body, launch_of(scope.function).block
    if not scope.function.unit.threads or not body.sure_control.graph.loops:
        return None
    traffic, warp = body.traffic(block), body.unit.warp(scope.function, block)
    if not (loop := scope.main or _main_loop(scope, traffic)):
        return None
    runs, counts = _runs(loop, traffic), Counter[str]()
    forms: dict[Form, int] = defaultdict(int)
    for index, times in runs.items():
        forms[body.code[index].form] += times
    for form, times in forms.items():
        counts["instructions"] += times * (form.work is not Work.PADDING)
        counts["barriers"] += times * (Trait.BARRIER in form.traits)
        counts["matrix"] += times * (form.work in MATRIX)
        if form.work in MATHS and form.floating:
            counts["doubles" if form.element_bits == 64 else "floats"] += times
    for access in traffic.accesses:
        transfer, shown, times = access.transfer, access.cost.shown, runs.get(access.at, 0) * access.is_reached
        dense = (transfer.lanes or warp.lanes) * transfer.size
        if transfer.space is Space.GLOBAL:
            touched = shown.touched * warp.sector if isinstance(shown, Sectors) else dense
            wasted = touched - shown.needed * warp.sector if isinstance(shown, Sectors) and access.cost.least > 1 else 0
            counts.update({"global": times, "bytes": times * touched, "wasted": times * wasted})
        elif not transfer.is_generic:
            fewest = -(-dense // _BANK_ROW)
            passes = shown if isinstance(shown, Passes) else Passes(fewest, fewest)
            extra = passes.needed - passes.fewest
            counts.update({"shared": times, "passes": times * passes.needed, "conflicts": times * extra})
    rates = warp.rates
    cycles = {
        "maths": warp.lanes * (counts["floats"] / rates.floats + counts["doubles"] / rates.doubles),
        "global memory": counts["bytes"] / rates.global_bytes,
        "shared memory": float(counts["passes"]),
        "issuing instructions": counts["instructions"] / rates.instructions,
    }
    is_timed = not counts["matrix"] and not any(a.cost.doubt and a.at in runs for a in traffic.accesses)
    origin = next(group.origin for group in body.groups if loop in group.loops)
    frame = own_frame(body, body.frames(loop.header.last))
    return Mix(
        line=origin.line if origin else frame and frame.line,
        instructions=counts["instructions"],
        maths=counts["floats"] + counts["doubles"],
        matrix=counts["matrix"],
        global_accesses=counts["global"],
        global_bytes=counts["bytes"],
        wasted_bytes=counts["wasted"],
        shared_accesses=counts["shared"],
        shared_passes=counts["passes"],
        conflict_passes=counts["conflicts"],
        barriers=counts["barriers"],
        spills=sum(runs.get(touch.at, 0) for touch in body.spills.certain),
        cycles={part: round(count, 2) for part, count in cycles.items()},
        bound=max(cycles, key=cycles.__getitem__) if is_timed else None,
        runs=runs,
    )


def about_mix(scope: Scope, mix: Mix) -> Finding:
    passes = plural(mix.shared_passes, "pass", "passes")
    parts = {
        f"{mix.matrix:,} on tensor cores": mix.matrix,
        f"{mix.maths:,} on floats": mix.maths,
        f"{mix.global_accesses:,} on global memory ({mix.global_bytes:,} bytes)": mix.global_accesses,
        f"{mix.shared_accesses:,} on shared memory ({passes})": mix.shared_accesses,
        plural(mix.barriers, "barrier"): mix.barriers,
        plural(mix.spills, "spill or reload", "spills or reloads"): mix.spills,
    }
    where = f" of the loop on line {mix.line}" if mix.line else ""
    among = listed((part for part, count in parts.items() if count), len(parts))
    message = f"A trip{where} takes a {group_name(scope)} {plural(mix.instructions, 'instruction')}"
    message += f": {among}." if among else "."
    if mix.bound:
        ranked = sorted(mix.cycles.items(), key=lambda pair: -pair[1])
        times = ", ".join(f"{part} {count:,.0f}" for part, count in ranked if count >= 0.5)
        message += f" It is bound by {mix.bound}. In cycles of a multiprocessor: {times}."
    return Finding("main loop", "note", message, basis="estimated")
