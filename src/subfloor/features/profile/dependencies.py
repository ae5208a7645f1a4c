"""Loops that wait for their own results: too little instruction-level parallelism, and stalls."""

from collections.abc import Iterator, Sequence

from subfloor.analysis.loops import costs
from subfloor.analysis.loops.chains import Bounds, Chain, obstacle
from subfloor.analysis.loops.reductions import is_reduction
from subfloor.analysis.values.induction import resumes
from subfloor.features.profile.chain_cause import chain_cause
from subfloor.features.profile.hazard import Hazard, Kind, cycles, pace
from subfloor.features.profile.region import Region
from subfloor.model.costs import ATOMIC, DIVIDER, ISSUE
from subfloor.model.instruction import Work
from subfloor.model.wording import listed

_OVERLAPPED_TRIPS = 16  # The CPU runs a loop this short side by side with its next run.
_FEW_PLACES, _HOT = 4, 0.4
_SKID, _FEW = 3, 12


def _is_overlapped(region: Region, chain: Chain) -> bool:
    is_short = region.trips is not None and region.trips < _OVERLAPPED_TRIPS
    return is_short and not (region.loop and resumes(region.values, region.loop, chain.indices))


def _is_sampled(region: Region, indices: Sequence[int]) -> bool:
    """A loop that waits for some instructions has its samples on them, or just after."""
    path, wanted = region.path, set(indices)
    near = {path[(n + k) % len(path)] for n, index in enumerate(path) if index in wanted for k in range(_SKID + 1)}
    has_run = all(region.graph.block_of[index] in region.activity.ran for index in indices)
    return has_run and sum(region.heat[index] for index in near) >= _HOT * len(region.hits)


def is_blind_chase(region: Region) -> bool:
    """A chain of loads takes five cycles each, or five hundred. Only its addresses or its pace tell which."""
    chain = region.bounds and region.bounds.chain
    if not chain or chain.through != "addresses" or region.cycles:
        return False
    loads = [site for site in region.sites if site.at in chain.indices]
    unseen = [site for site in loads if len(region.places(site)) < _FEW]
    return unseen == loads or sum(region.waits[site.at] for site in unseen) >= _HOT * len(region.hits)


def chain_hazards(region: Region) -> Iterator[Hazard]:
    bounds = region.bounds
    if not bounds or not region.does_its_own_work:
        return
    if (chain := bounds.chain) and (
        _is_overlapped(region, chain) or is_blind_chase(region) or not _is_sampled(region, chain.indices)
    ):
        bounds = bounds._replace(chain=None)
    bounds = bounds._replace(blocked=[link for link in bounds.blocked if _is_sampled(region, (link.store, link.load))])
    # A figure that the run beats is wrong for this CPU, as when it renames memory.
    limit = region.cycles * 1.3 if region.cycles else float("inf")
    whole, found = max(bounds.cycles, region.cycles or 0), obstacle(region.code, bounds, limit)
    if found == "store forwarding":
        link, blocked = bounds.blocked[0], min(costs.BLOCKED_CYCLES, limit)
        load, store = [next(a.size for a in region.code[i].accesses) for i in (link.load, link.store)]
        waited = min(
            max(blocked, bounds.latency, region.cycles or 0), 2 * max(blocked * len(bounds.blocked), bounds.latency)
        )
        share = (waited - bounds.throughput) / max(whole, blocked)
        yield _blocked(region, load, store, min(share, 1), (link.load, link.store))
    elif found == "latency":
        latency = min(bounds.latency, limit)
        # The divider and atomic operations are the chain's own cost, so only the rest is needed.
        is_own = bounds.busiest in (DIVIDER, ATOMIC) and bounds.chain and bounds.chain.through != "registers"
        needed = len(bounds.path) / costs.PER_CYCLE[ISSUE] if is_own else bounds.throughput
        yield _chain(region, bounds, (latency - needed) / max(latency, region.cycles or 0))
    elif found == "scheduler" and (region.cycles or region.forks <= 0):
        crowding = min(bounds.crowding, limit)
        yield Hazard(
            "low-ilp",
            (crowding - bounds.throughput) / whole,
            "estimated",
            f"Each trip is one chain of about {bounds.depth} cycles, too long for the CPU to reach the next trip's "
            f"work meanwhile. Its instructions need only {cycles(bounds.throughput)}.{pace(region.cycles)}",
            [index for index, _ in region.blame.most_common(4)],
        )


def _blocked(region: Region, load: int, store: int, share: float, indices: Sequence[int]) -> Hazard:
    return Hazard(
        "stall",
        share,
        "estimated",
        f"A {load}-byte load takes only a part of its bytes from a {store}-byte store just before it. The store cannot "
        f"be forwarded, so the load waits about {costs.BLOCKED_CYCLES} cycles for the cache.{pace(region.cycles)}",
        indices,
    )


def _chain(region: Region, bounds: Bounds, share: float) -> Hazard:
    assert bounds.chain
    chain, instructions = bounds.chain, [region.code[index] for index in bounds.chain.indices]
    names = listed((i.mnemonic for i in instructions if i.form.work is not Work.MOVE or i.accesses), 4)
    evidence = (
        f"Each trip waits about {cycles(chain.cycles)} cycles for the last, through {names}. "
        f"Its instructions need only {cycles(bounds.throughput)}.{pace(region.cycles)}"
    )
    evidence += f" {chain_cause(region.code, chain, bounds.throughput)}"
    is_total = chain.through == "memory" or (chain.through == "registers" and is_reduction(region.code, chain))
    kind: Kind = "low-ilp" if chain.through == "registers" else "stall"
    return Hazard(
        kind,
        share,
        "estimated",
        evidence,
        chain.indices,
        is_total and not any(i.form.vector_bits for i in instructions),
    )


def distant_blocks(region: Region, regions: Sequence[Region]) -> Iterator[Hazard]:
    """A hot load of a few bytes that other code, such as an inner loop or a callee, has just written in pieces."""
    for load in region.sites:
        size, share = region.access(load).size, region.waits[load.at] / len(region.hits)
        places = {(hit.sample.thread, address) for hit, address in region.addresses(load)}
        if not region.access(load).loads or share < _HOT or not 0 < len(places) <= _FEW_PLACES:
            continue
        for other in regions:
            for store in other.sites if other is not region or not region.bounds else ():
                access = other.access(store)
                written = other.addresses(store) if access.stores and access.size < size else []
                inside = sum(
                    any(t == hit.sample.thread and 0 <= at - start < size for t, start in places) for hit, at in written
                )
                if written and inside * 4 * _FEW_PLACES >= len(written) and inside >= 5:
                    yield _blocked(region, size, access.size, share, [load.at])
                    return
