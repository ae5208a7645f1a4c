"""What a kernel's machine code shows about its waits and addresses, instruction by instruction. All are estimates."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from subfloor.analysis.body import Body
from subfloor.analysis.gpu.lanes.traffic import Stride
from subfloor.analysis.gpu.waits import Reached, Waits
from subfloor.facts.launch import launch_of
from subfloor.model.errors import Unknown
from subfloor.model.gpu import Issue, Threads
from subfloor.model.grouping import grouped
from subfloor.model.instruction import Trait, show_address
from subfloor.model.semantics import Space
from subfloor.model.wording import listed, plural


class Estimate(NamedTuple):
    """For one line of a listing."""

    delay: int  # Cycles that it waits for an earlier arithmetic result.
    waits_for: tuple[str, ...]  # The addresses of global loads.
    first_use: int | None  # Of a global load: how many instructions later.
    stride: int | None  # Of a global load: bytes from one thread's address to the next one's.
    stride_is_scaled: bool  # It is also multiplied by a value known only at run time.

    def __str__(self) -> str:
        parts = [f"waits {plural(self.delay, 'cycle')}"] if self.delay else []
        if self.waits_for:
            loads = "the load" if len(self.waits_for) == 1 else "loads"
            parts.append(f"waits for {loads} at {listed((address[2:] for address in self.waits_for), 3)}")
        if self.stride is not None:
            size = f"n*{self.stride}" if self.stride_is_scaled else self.stride
            parts.append(f"threads {size} B apart" if self.stride else "one address for all threads")
        if self.first_use:
            parts.append(f"used {self.first_use} later")
        return "~" + ", ".join(parts)


class Timing:
    def __init__(self, body: Body, threads: Threads) -> None:
        self.body = body
        self.threads = threads
        self.code = body.code
        self.graph = body.sure_control.graph
        self.loads = [
            index
            for index, instruction in enumerate(self.code)
            if instruction.accesses
            and not instruction.form.uniform
            and self.graph.block_of[index].order >= 0
            and Trait.CONSTANT_CACHE not in instruction.form.traits
            and any(access.loads and access.space is Space.GLOBAL for access in instruction.accesses)
        ]

    @cached_property
    def issues(self) -> Sequence[Issue]:
        return self.body.unit.schedule(self.body.function, self.code)

    @cached_property
    def waits(self) -> Waits:
        return Waits(self.code, self.graph, self.issues, self.threads)

    @cached_property
    def strides(self) -> dict[int, Stride]:
        """Of the global loads that have one."""
        try:
            found = self.body.traffic(launch_of(self.body.function).block).accesses
        except Unknown:
            return {}
        loads = (each for each in found if each.transfer.space is Space.GLOBAL and not each.transfer.stores)
        return {load.at: stride for load in loads if (stride := load.stride)}

    def first_use(self, load: int) -> Reached | None:
        return self.waits.first_use(load) if self.code[load].writes else None

    @cached_property
    def awaited(self) -> dict[int, list[int]]:
        """For each instruction that waits for global loads, those loads."""
        return grouped((wait.at, load) for load in self.loads for wait in self.waits.until_done(load)[0])

    def estimates(self) -> dict[int, Estimate]:
        found, loads = {}, set(self.loads)
        for index, issue in enumerate(self.issues):
            use, stride = self.first_use(index) if index in loads else None, self.strides.get(index)
            awaited = tuple(show_address(self.code[load].address) for load in self.awaited.get(index, ()))
            if issue.delay or awaited or use or stride:
                step, is_scaled = (abs(stride.step), stride.is_scaled) if stride else (None, False)
                found[index] = Estimate(issue.delay, awaited, use.distance if use else None, step, is_scaled)
        return found


def timing_of(body: Body) -> Timing | None:
    """None for anything but a GPU's machine code whose control flow is known."""
    return body.noted(_timing)


def _timing(body: Body) -> Timing | None:
    try:
        return Timing(body, body.unit.threads) if body.unit.threads else None
    except Unknown:
        return None
