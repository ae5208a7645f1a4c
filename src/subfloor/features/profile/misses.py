"""Loads that wait for memory: cache misses and late prefetch."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from statistics import median, median_low
from typing import NamedTuple

from subfloor.analysis.loops.chains import Site
from subfloor.analysis.values.induction import chases, first_trip, from_inside, ingredients, stride, unmasked
from subfloor.analysis.values.nodes import Value
from subfloor.features.profile.hazard import LINE, Basis, Hazard, pace, size
from subfloor.features.profile.region import Region, neighbours
from subfloor.model.instruction import Flow, Trait
from subfloor.model.wording import plural

_FEW = 12
_PAGE_SHIFT, _MAPPED_PAGES = 12, 4096  # About what a core's address translation holds.
_FOLLOWED_STRIDE = 2 * LINE  # Hardware prefetch keeps up with no more than this.
_SHORT_RUN = 1024  # Bytes. A run this short is over before the hardware has noticed it.
_STREAM_BYTES_PER_NS, _STREAM_TRIPS = 40, 32
_LEAST_SHARE, _WIDE = 0.2, 8
_MEMORY_CYCLES = 400
_REACH = 4  # In an unrolled loop, each copy of an access shows in only some of the samples.
_UNSEEN_SHARE, _LEAST_PART = 0.4, 0.04
# More than the second-level cache costs a load: where nothing hides it or a branch may be mispredicted, and elsewhere.
_EXPOSED_CYCLES, _OVERLAPPED_CYCLES = 30, 8
_LEAST_CHASE_CYCLES, _LEAST_WAIT_CYCLES = 12, 5
_SHADOW_CYCLES = 2  # The work around a load whose samples it takes even when it hits.


class Scatter(NamedTuple):
    """An access that the caches do not serve."""

    footprint: int
    stride: int | None


def footprint(addresses: Sequence[int], least_shift: int = 6) -> int:
    """The memory that a sample of addresses was drawn from, by how often it meets the same piece twice (Chao's
    estimate). Pieces grow from a line until that happens often enough to count on."""
    for shift in range(least_shift, 48, 2):
        pieces = Counter(address >> shift for address in addresses)
        repeats = Counter(pieces.values())
        if repeats[1] <= 0.8 * len(addresses):
            return (len(pieces) + repeats[1] * (repeats[1] - 1) // (2 * repeats[2] + 2)) << shift
    return 0


def is_large(region: Region, addresses: Sequence[int]) -> bool:
    return footprint(addresses) > 2 * region.recording.cache_bytes or (
        footprint(addresses, _PAGE_SHIFT) >> _PAGE_SHIFT > _MAPPED_PAGES
    )


def _is_orderly(region: Region, site: Site) -> bool:
    """Whether, from sample to sample, it stays in one neighbourhood or moves on as a stream does."""
    pairs = list(neighbours(region.addresses(site), _REACH))
    moves = [(after - before, later.sample.time - earlier.sample.time) for (earlier, before), (later, after) in pairs]
    if len(moves) < _FEW:
        return False
    forward = sum(move > 0 for move, _ in moves) / len(moves)
    speed = median(abs(move) / max(time, 1) for move, time in moves)
    is_near = sorted(abs(move) for move, _ in moves)[len(moves) * 3 // 4] < region.recording.cache_bytes
    return is_near or (not 0.15 < forward < 0.85 and speed < _STREAM_BYTES_PER_NS) or _is_steady(moves)


def _is_steady(moves: Sequence[tuple[int, int]]) -> bool:
    """A stream that often starts over still goes at one speed in between. Of random jumps, a tenth or so agree."""
    for sign in (1, -1):
        speeds = [sign * move / max(time, 1) for move, time in moves if sign * move > 0]
        if len(speeds) >= _FEW and (usual := median(speeds)) < _STREAM_BYTES_PER_NS:
            agreeing = sum(abs(speed - usual) < usual / 4 for speed in speeds)
            if agreeing >= max(_FEW, 0.35 * len(moves)):
                return True
    return False


def _traced_scatter(region: Region, site: Site) -> Scatter | None:
    """For an access whose addresses the samples do not show."""
    runs = region.traced(site)
    addresses = [address for run in runs for address in run]
    jumps = [abs(later - earlier) for run in runs for earlier, later in pairwise(run)]
    is_jumpy = len(jumps) >= _FEW and median(jumps) > _SHORT_RUN and region.stride(site) is None
    return Scatter(footprint(addresses), None) if is_jumpy and is_large(region, addresses) else None


def _scatter(region: Region, site: Site) -> Scatter | None:
    addresses = [address for _, address in region.addresses(site)]
    if len(addresses) < _FEW:
        return _traced_scatter(region, site)
    if not is_large(region, addresses):
        return None
    step, trips, loop = region.stride(site), region.trips, region.loop
    if step is not None and abs(step) > _FOLLOWED_STRIDE:
        # A tile's few lines stay in the cache until the walk comes back for their neighbours.
        held = 64 if step % 4096 == 0 else 512
        return Scatter(max(addresses) - min(addresses), step) if trips is None or trips > held else None
    if step is None and loop:
        # From sample to sample, long steps that wrap around can look like a slow stream.
        wrapping = region.typical(stride(region.values, loop, unmasked(region.values, region.address(site))))
        if wrapping and _FOLLOWED_STRIDE < abs(wrapping) < footprint(addresses) // 8:
            return Scatter(footprint(addresses), wrapping)
    if step is not None and loop:
        start = first_trip(region.values, loop, region.address(site))
        is_picked = not loop.parent or stride(region.values, loop.parent, start) is None
        if not (is_picked and trips and trips * abs(step) <= _SHORT_RUN):
            return None
        # Short copies through a buffer that is filled again and again look scattered from afar.
        spans = [max(run) - min(run) for run in region.traced(site) if len(run) > trips + _FEW]
        spread = median(spans) * _WIDE if spans else footprint(addresses)
        if spread < _WIDE * region.recording.cache_bytes:
            return None
    # Samples lie far apart in time, and may take jumps for a stream. A trace shows each move.
    return _traced_scatter(region, site) if _is_orderly(region, site) else Scatter(footprint(addresses), None)


def _waits_for(region: Region, made: Sequence[Value], missing: set[int]) -> bool:
    """Whether an address comes from a load that misses, or from branches that such a load decides."""
    values, loop = region.values, region.loop
    made_of = ingredients(values, made)
    made_at = {node.at for node in made_of}
    seen = {site.at for site in region.sites if len(region.places(site)) >= _FEW}
    # A chase whose own addresses did not show is taken to go where the addresses that it yields go.
    if any(at in missing or (at not in seen and chases(values, at)) for at in made_at if at is not None):
        return True
    if not loop:
        return False
    merges = (node for node in made_of if node.is_phi and node.block in loop.blocks)
    if not any(len(from_inside(values, loop, s)) > 1 for s in merges):
        return False
    tested = [value for index in region.indices if region.code[index].conditional for value in values.inputs(index)]
    return any(node.at in missing for node in ingredients(values, tested))


def _caller_waits(region: Region, addresses: Sequence[Value], regions: Sequence[Region]) -> bool | None:
    """Whether the arguments behind these addresses come from a chase or a miss. None if no hot code passes them."""
    entry, found = region.body.function.parts[0].start, []
    arguments = {str(node.place) for node in ingredients(region.values, addresses) if node.is_entry}
    for caller in (other for other in regions if other.body.unit is region.body.unit):
        for index in caller.indices:
            if caller.code[index].flow is Flow.CALL and entry in caller.code[index].targets:
                missing = {index} | {site.at for site in caller.sites if _scatter(caller, site)}
                passed = [caller.values.read(index, name) for name in arguments]
                found.append(caller.body is region.body or _waits_for(caller, passed, missing))
    return any(found) if found else None


def _is_far_flung(region: Region, site: Site) -> bool:
    """For an access of which only a few addresses showed."""
    pages = sorted({address >> _PAGE_SHIFT for _, address in region.addresses(site)})
    gaps = [later - earlier for earlier, later in pairwise(pages)]
    return len(gaps) >= 2 and median_low(gaps) * len(pages) > _MAPPED_PAGES // 2


def _likely_missing(region: Region, slow: Collection[Site]) -> Iterator[int]:
    """Misses overlap, so the earlier loads of a chain get few samples. One that reads the same table misses as well."""

    def tables(site: Site) -> set[str]:
        return {name for name, factor in region.access(site).terms if factor == 1 and name not in changing}

    changing = {name for index in region.indices for name in region.code[index].writes}
    large = {name for site in slow for name in tables(site)}
    for site in region.sites:
        if len(region.places(site)) < _FEW and region.stride(site) is None:
            is_slow = region.waits[site.at] > _LEAST_PART * len(region.hits)
            if is_slow or tables(site) & large or _is_far_flung(region, site):
                yield site.at


def _unseen(region: Region) -> list[Site]:
    """Loads that overwrite their own address register, which is gone by the time of a sample, and that are too slow
    for any cache of the core's own."""
    bounds, total = region.bounds, len(region.hits)
    loads = [site for site in region.sites if region.access(site).loads and len(region.places(site)) < _FEW]
    loads = [site for site in loads if region.waits[site.at] >= max(_LEAST_PART * total, _FEW)]
    share = sum(region.waits[index] for index, _ in loads) / total
    if share < _UNSEEN_SHARE or not region.hits[0].sample.registers:
        return []
    if any(_is_far_flung(region, site) for site in loads):
        return loads
    if not bounds or bounds.unknown or not region.does_its_own_work:
        return []
    is_exposed = region.forks > 0 or any(chases(region.values, index) for index, _ in loads)
    least = len(loads) * (_EXPOSED_CYCLES if is_exposed else _OVERLAPPED_CYCLES)
    return loads if _waited(region, share, len(loads)) >= least else []


def _waited(region: Region, share: float, loads: int) -> float:
    """At least how many cycles of a trip go to loads with this share of the samples."""
    bounds = region.bounds
    if not bounds:
        return 0
    if region.cycles:
        return min(region.cycles - bounds.cycles, region.cycles * share)
    # Without a measured pace, the samples on the other instructions serve as the clock.
    return (bounds.throughput - loads * _SHADOW_CYCLES) * share / max(1 - share, 0.05)


def _prefetches(region: Region) -> bool:
    return any(Trait.PREFETCHES in region.code[index].form.traits for index in region.indices)


def misses(region: Region, regions: Sequence[Region]) -> Iterator[Hazard]:
    bounds, measured, total = region.bounds, region.cycles, len(region.hits)
    if bounds and measured and not bounds.unknown and measured < 1.5 * bounds.cycles:
        return
    slow: dict[Site, Scatter | None] = {site: found for site in region.sites if (found := _scatter(region, site))}
    slow.update(dict.fromkeys(_unseen(region)))
    if not slow:
        return
    missing = {index for index, _ in slow} | set(_likely_missing(region, slow))
    # What picks an inner loop's data is loaded in the loops around it.
    around = [other for other in regions if other.body is region.body and other is not region]
    missing |= {site.at for other in around for site in other.sites if _scatter(other, site)}
    chained = [site for site in slow if _waits_for(region, [region.address(site)], missing)]
    free = [region.address(site) for site in slow if site not in chained]
    by_caller = _caller_waits(region, free, regions) if free else False
    if by_caller or (by_caller is None and not region.loop):
        chained = list(slow)
    for sites in (chained, [site for site in slow if site not in chained]):
        indices = sorted({index for index, _ in sites}, key=lambda index: -region.waits[index])
        share = sum(region.waits[index] for index in indices) / total
        # Every instruction of a loop has its part of the samples, even when none of them waits.
        if share < _LEAST_SHARE:
            continue
        # A few lines that lie far apart pass for a large footprint, but they are as quick as any hit.
        if measured and measured * share < (_LEAST_CHASE_CYCLES if sites is chained else _LEAST_WAIT_CYCLES):
            continue
        worst = slow[next(site for site in sites if site.at == indices[0])]
        evidence = f"{share:.0%} of the samples wait for {_described(worst)}."
        basis: Basis = "observed" if worst and region.loop else "estimated"
        if sites is not chained:
            # Data that was fetched in time may still be a level or two away.
            if bounds and _prefetches(region) and _waited(region, share, len(indices)) < _EXPOSED_CYCLES:
                continue
            evidence += f" Its address waits for no other miss.{pace(measured)} {_lead(region)}"
            yield Hazard("late-prefetch", share, basis, evidence, indices)
        elif region.loop or by_caller is not None:
            evidence += f" {_dependence(region, sites, missing)}{pace(measured)}"
            yield Hazard("cache-miss", share, basis, evidence, indices)
        else:
            evidence += " The address is the caller's, so whether it was known early does not show here."
            yield Hazard("cache-miss", share, basis, evidence, indices)


def _dependence(region: Region, sites: Sequence[Site], missing: set[int]) -> str:
    """Only a miss that waits for itself, trip after trip, has an address that cannot be worked out ahead."""
    values, loop = region.values, region.loop
    behind = ingredients(values, [region.address(site) for site in sites])
    is_chase = any(node.at in missing and chases(values, node.at) for node in behind if node.at is not None)
    is_steered = any(loop and node.is_carried_by(loop) and stride(values, loop, node.itself) is None for node in behind)
    if loop and not is_chase and not is_steered and any(node.at in missing for node in behind):
        return "Its address comes from a load that missed, but no trip waits for the one before."
    return "Its address comes from a load that missed, so the two cannot overlap."


def _described(scatter: Scatter | None) -> str:
    if scatter is None:
        return "a load that is too slow to have hit the cache. It overwrites its address, so where it goes is not known"
    how = f"steps by {size(abs(scatter.stride))} through" if scatter.stride else "is scattered over"
    return f"an access that {how} about {size(scatter.footprint)}"


def _lead(region: Region) -> str:
    said = "The loop prefetches, but too late or something else." if _prefetches(region) else "Nothing prefetches it."
    if not region.bounds:
        return said
    trips = max(1, round(_MEMORY_CYCLES / region.bounds.cycles))
    return f"{said} A miss lasts about as long as {plural(trips, 'trip')} without one."


def streamed(region: Region) -> int:
    """The size of what the loop walks through in order, if that is more than the core's own caches hold."""
    sizes = [0]
    for site in region.sites if (region.traced_trips or _STREAM_TRIPS) >= _STREAM_TRIPS else ():
        addresses = [address for _, address in region.addresses(site)]
        if len(addresses) >= _FEW and region.stride(site) and is_large(region, addresses):
            sizes.append(footprint(addresses))
    return max(sizes)
