"""Whether a kernel can be launched, and how much of a multiprocessor it then fills."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from typing import NamedTuple

from subfloor.facts.gpu import allocated, group_name
from subfloor.facts.registry import Argument, Observed, fact
from subfloor.facts.scope import Scope
from subfloor.model.errors import SubfloorError, Unknown
from subfloor.model.launch import USUAL_BLOCK, Launch, Shape
from subfloor.model.program import Function, Occupancy, Resources
from subfloor.model.wording import plural

_ASSUMED = "assumed; --block sets it"


class Launched(NamedTuple):
    block: Shape
    dynamic_shared: int
    basis: str  # Where the block comes from, unless the user gave it.

    @property
    def is_assumed(self) -> bool:
        return self.basis == _ASSUMED

    @property
    def blocks(self) -> str:
        return f"blocks of {self.block} threads" + (f" ({self.basis})" if self.basis else "")


def launch_of(function: Function) -> Launched:
    """The user's word comes first, then what was recorded with the kernel."""
    unit, resources = function.unit, function.resources or Resources(False)
    asked = unit.launch.over(unit.launches.get(function.symbol, Launch()))
    dynamic = asked.over(unit.recorded_launch).dynamic_shared or 0
    if asked.block:
        return Launched(asked.block, dynamic, "")
    if unit.recorded_launch.block:
        return Launched(unit.recorded_launch.block, dynamic, "Triton's launch")
    if resources.required_block:
        return Launched(resources.required_block, dynamic, "as it requires")
    if resources.max_threads and not resources.is_limit_default:
        return Launched(Shape(resources.max_threads), dynamic, "its launch bounds")
    return Launched(USUAL_BLOCK, dynamic, _ASSUMED)


def _of_kernel(scope: Scope) -> Resources:
    resources = allocated(scope)
    if not resources.is_kernel:
        raise Unknown("it is a device function, which runs as a part of whichever kernel calls it")
    return resources


def _fit(scope: Scope, resources: Resources, threads: int, dynamic: int) -> Occupancy:
    if resources.shared_bytes is not None:
        resources = resources._replace(shared_bytes=resources.shared_bytes + dynamic)
    found = scope.function.unit.occupancy(scope.function, resources, threads)
    if found is None:
        raise Unknown(f"subfloor has no table of limits for {scope.function.target}")
    return found


def _least_cut(amount: int, helps: Callable[[int], bool]) -> int | None:
    return bisect_left(range(amount), True, key=helps) if helps(amount) and not helps(0) else None


def _steps_up(scope: Scope, resources: Resources, threads: int, dynamic: int) -> Iterator[str]:
    """The least that must be given up, all of it together, for one more block to fit."""
    now = _fit(scope, resources, threads, dynamic).resident
    registers, shared = resources.registers or 0, (resources.shared_bytes or 0) + dynamic

    def helps(fewer_registers: int, fewer_bytes: int) -> bool:
        lean = resources._replace(registers=registers - fewer_registers, shared_bytes=shared - fewer_bytes)
        return _fit(scope, lean, threads, 0).resident > now

    if cut := _least_cut(registers, lambda cut: helps(cut, shared)):
        yield plural(cut, "fewer register")
    if cut := _least_cut(shared, lambda cut: helps(registers, cut)):
        yield f"{plural(cut, 'byte')} less shared memory"


def _with_dynamic(dynamic: int) -> str:
    return f" with {dynamic:,} bytes of dynamic shared memory" if dynamic else ""


def _out_of_bounds(resources: Resources, threads: int) -> str:
    if resources.required_block and threads != resources.required_block.threads:
        return f"it requires blocks of {resources.required_block} threads"
    if resources.max_threads and threads > resources.max_threads:
        return f"its launch bounds allow at most {resources.max_threads} threads in a block"
    return ""


def _filled(scope: Scope, threads: int, dynamic: int, blocks: str) -> Observed:
    resources = _of_kernel(scope)
    if reason := _out_of_bounds(resources, threads):
        return Observed(0.0, f"It cannot launch in {blocks}: {reason}.")
    found, group = _fit(scope, resources, threads, dynamic), group_name(scope)
    share, steps = found.resident / found.slots, " and ".join(_steps_up(scope, resources, threads, dynamic))
    if not found.resident:
        fitting = f" It fits with {steps}." if steps else ""
        return Observed(
            0.0, f"It cannot launch in {blocks}{_with_dynamic(dynamic)}, because of {found.limit}.{fitting}"
        )
    limit = f", limited by {found.limit}" if share < 1 else ""
    step = f" With {steps}, more than {plural(found.blocks, 'block')} would fit." if steps else ""
    slots = f"{found.resident} of {found.slots} {group} slots ({share:.0%})"
    return Observed(share, f"B{blocks[1:]}{_with_dynamic(dynamic)} fill {slots}{limit}.{step}")


def occupancy_as_launched(scope: Scope) -> Observed:
    launch = launch_of(scope.function)
    try:
        return _filled(scope, launch.block.threads, launch.dynamic_shared, launch.blocks)
    except Unknown as reason:
        return Observed(None, f"Not known, because {reason}.")


def _block_size(threads: int, dynamic: int = 0) -> None:
    if threads < 1:
        raise SubfloorError("occupancy takes a block size of at least 1 thread, such as occupancy(256).")


@fact(float, on="GPU", worse="lower", argument=Argument(256, _block_size, optional=1))
def occupancy(scope: Scope, threads: int, dynamic: int | None = None) -> Observed:
    """The share, 0 to 1, of a multiprocessor's warp slots (AMD: a compute unit's wave slots) filled at that block
    size, in theory, with the largest shared-memory carve-out and the launch's dynamic shared memory;
    `occupancy(256, 49152)` states those bytes. 0 if it cannot launch."""
    dynamic = launch_of(scope.function).dynamic_shared if dynamic is None else dynamic
    return _filled(scope, threads, dynamic, f"blocks of {threads} threads")


@fact(bool, on="GPU", worse="lower")
def launchable(scope: Scope) -> Observed:
    """The launch fits the target's limits on threads, registers and shared memory (with opt-in), and the kernel's
    launch bounds."""
    resources, launch, threads = _of_kernel(scope), launch_of(scope.function), scope.function.unit.threads
    if resources.required_block not in (None, launch.block):
        reason = f"it requires blocks of {resources.required_block} threads"
    elif threads and launch.block.z > threads.max_depth:
        reason = f"a block is at most {threads.max_depth} threads deep"
    else:
        seen = _filled(scope, launch.block.threads, launch.dynamic_shared, launch.blocks)
        fits = f"It can launch in {launch.blocks}{_with_dynamic(launch.dynamic_shared)}."
        return Observed(bool(seen.value), fits if seen.value else seen.summary)
    return Observed(False, f"It cannot launch in {launch.blocks}: {reason}.")
