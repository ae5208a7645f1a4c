"""A kernel's launch, and which lanes ask which banks of shared memory, as data to draw."""

from typing import NamedTuple

from subfloor.analysis.gpu.lanes.banks import WORD_BYTES, Passes
from subfloor.facts.evidence import Cited, cite
from subfloor.facts.gpu import group_name
from subfloor.facts.launch import launch_of, occupancy_as_launched
from subfloor.facts.scope import Scope
from subfloor.facts.traffic import judged
from subfloor.model.errors import Unknown
from subfloor.model.grouping import grouped
from subfloor.model.instruction import show_address
from subfloor.model.semantics import Space

_MOST_ACCESSES = 24

Lanes = list[int]
"""Those that one pass serves from one bank."""


class SharedAccess(NamedTuple):
    """It stands for all on its line that are served alike."""

    kind: str  # Such as "32-bit load".
    cited: Cited
    addresses: list[str]
    needed: int  # Passes for a warp.
    fewest: int
    doubt: str  # Why it may need more.
    banks: list[list[Lanes]]  # For each bank, pass by pass, in the worst group. Empty if that is not known.


class KernelPicture(NamedTuple):
    block: str
    is_assumed: bool
    basis: str
    dynamic_shared: int
    occupancy: float | None
    group: str  # "warp" or "wave".
    accesses: list[SharedAccess]  # The costliest first.
    left_out: int
    problem: str  # Why the accesses are not known.


def lanes_by_bank(shown: Passes, size: int) -> list[list[Lanes]]:
    asked = [
        (word, lane)
        for lane, start in shown.addresses
        if lane in shown.lanes
        for word in range(start // WORD_BYTES, (start + size - 1) // WORD_BYTES + 1)
    ]
    banks: list[list[Lanes]] = [[] for _ in shown.depths]
    for word, lanes in grouped(asked).items():
        banks[word % len(banks)].append(lanes)
    return banks


def _accesses(scope: Scope) -> list[SharedAccess]:
    found: dict[str, SharedAccess] = {}
    for access in judged(scope, Space.SHARED):
        if not access.is_reached:
            continue
        transfer, cost, code = access.transfer, access.cost, list(scope.at([access.at]))
        shown = cost.shown if isinstance(cost.shown, Passes) and not cost.doubt else Passes()
        kind, cited = f"{8 * transfer.size}-bit {'store' if transfer.stores else 'load'}", cite(scope.body, code)[0]
        banks = lanes_by_bank(shown, transfer.size)
        first = SharedAccess(kind, cited, [], shown.needed, shown.fewest, cost.doubt, banks)
        alike = repr((kind, cited.file, cited.line, shown.needed, shown.fewest, cost.doubt))
        found.setdefault(alike, first).addresses.append(show_address(code[0].address))
    return list(found.values())


def picture_of(scope: Scope) -> KernelPicture | None:
    """None for what is no kernel in machine code."""
    function = scope.function
    if not (function.resources and function.resources.is_kernel) or function.unit.is_portable or scope.refusal:
        return None
    launch, occupancy = launch_of(function), occupancy_as_launched(scope).value
    try:
        accesses, problem = _accesses(scope), ""
    except Unknown as reason:
        accesses, problem = [], str(reason)
    return KernelPicture(
        str(launch.block),
        launch.is_assumed,
        launch.basis,
        launch.dynamic_shared,
        None if occupancy is None else float(occupancy),
        group_name(scope),
        accesses[:_MOST_ACCESSES],
        max(len(accesses) - _MOST_ACCESSES, 0),
        problem,
    )
