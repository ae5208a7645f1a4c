"""Loads that wait for memory: cache misses and late prefetch."""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import median
from typing import NamedTuple

from subfloor.analysis.chains import Site
from subfloor.analysis.induction import ingredients, stride
from subfloor.analysis.values import ENTRY
from subfloor.profiling.hazard import LINE, Suspicion, cycles, size
from subfloor.profiling.region import Region, neighbours

_FEW = 12
_PAGE_SHIFT, _MAPPED_PAGES = 12, 4096  # About what a core's address translation holds.
_FOLLOWED_STRIDE = 2 * LINE  # Hardware prefetch keeps up with no more than this.
_SHORT_RUN = 1024  # Bytes. A run this short is over before the hardware has noticed it.
_STREAM_BYTES_PER_NS = 40
_LEAST_SHARE = 0.2
_MEMORY_CYCLES = 400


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
    pairs = list(neighbours(region.addresses(site)))
    moves = [(after - before, later.sample.time - earlier.sample.time) for (earlier, before), (later, after) in pairs]
    if len(moves) < _FEW:
        return False
    forward = sum(move > 0 for move, _ in moves) / len(moves)
    speed = median(abs(move) / max(time, 1) for move, time in moves)
    is_near = sorted(abs(move) for move, _ in moves)[len(moves) * 3 // 4] < region.recording.cache_bytes
    return is_near or (not 0.15 < forward < 0.85 and speed < _STREAM_BYTES_PER_NS)


def _scatter(region: Region, site: Site) -> Scatter | None:
    addresses = [address for _, address in region.addresses(site)]
    if len(addresses) < _FEW or not is_large(region, addresses):
        return None
    step, trips, loop = region.stride(site), region.trips, region.loop
    if step is not None and abs(step) > _FOLLOWED_STRIDE:
        # A tile's few lines stay in the cache until the walk comes back for their neighbours.
        held = 64 if step % 4096 == 0 else 512
        return Scatter(max(addresses) - min(addresses), step) if trips is None or trips > held else None
    if step is not None and loop:
        start = region.values.at_first(region.address(site))
        is_picked = not loop.parent or stride(region.values, loop.parent, start) is None
        if not (is_picked and trips and trips * abs(step) <= _SHORT_RUN):
            return None
    return None if _is_orderly(region, site) else Scatter(footprint(addresses), None)


def _waits_for(region: Region, site: Site, missing: set[int]) -> bool:
    """Whether the address comes from a load that misses, or from branches that such a load decides."""
    values, loop = region.values, region.loop
    made_of = ingredients(values, [region.address(site)])
    if any(where in missing for where, _ in made_of):
        return True
    if not loop:
        return False
    merges = (s for s in made_of if s[0] < ENTRY and values.arises_in(s, loop))
    if not any(len({value for source, value in values.merged(s) if source in loop.blocks}) > 1 for s in merges):
        return False
    tested = [value for index in region.indices if region.code[index].conditional for value in values.inputs[index]]
    return any(where in missing for where, _ in ingredients(values, tested))


def misses(region: Region) -> Iterator[Suspicion]:
    bounds, measured, total = region.bounds, region.cycles, len(region.hits)
    if bounds and measured and not bounds.unknown and measured < 1.5 * bounds.cycles:
        return
    scattered = {site: found for site in region.sites if (found := _scatter(region, site))}
    unseen = {
        i for i, n in region.sites if len(region.addresses((i, n))) < _FEW and region.waits[i] > _LEAST_SHARE * total
    }
    missing = {index for index, _ in scattered} | unseen
    chained = [site for site in scattered if _waits_for(region, site, missing) or not region.loop]
    pace = f" A trip takes about {cycles(measured)} cycles." if measured else ""
    for sites in (chained, [site for site in scattered if site not in chained]):
        indices = sorted({index for index, _ in sites}, key=lambda index: -region.waits[index])
        share = sum(region.waits[index] for index in indices) / total
        # Every instruction of a loop has its part of the samples, even when none of them waits.
        if share < _LEAST_SHARE:
            continue
        worst = scattered[next(site for site in sites if site[0] == indices[0])]
        how = f"steps by {size(abs(worst.stride))} through" if worst.stride else "is scattered over"
        evidence = f"{share:.0%} of the samples wait for an access that {how} about {size(worst.footprint)}."
        if sites is not chained:
            yield Suspicion(
                "late-prefetch",
                share,
                "observed",
                f"{evidence} Its address waits for no other miss.{pace}",
                _fetch_ahead(region, worst),
                indices,
            )
        elif region.loop:
            evidence += f" Its address comes from a load that missed, so the misses cannot overlap.{pace}"
            remedy = (
                "Prefetching cannot help. Keep the items in an array, or lay them out in the order of the visits; "
                "make them smaller; or walk several chains in one loop."
            )
            yield Suspicion("cache-miss", share, "observed", evidence, remedy, indices)
        else:
            evidence += " The address is the caller's, so whether it was known early does not show here."
            remedy = "Make the data smaller, or visit it in order. If the caller knows addresses early, prefetch there."
            yield Suspicion("cache-miss", share, "estimated", evidence, remedy, indices)


def _fetch_ahead(region: Region, worst: Scatter) -> str:
    ahead = max(8, min(32, round(_MEMORY_CYCLES / region.bounds.cycles))) if region.bounds else 8
    if any(region.code[index].mnemonic.startswith(("prefetch", "prf")) for index in region.indices):
        return f"The loop prefetches, but too late or something else. Fetch this address about {ahead} items ahead."
    order = "swap or tile the loops so that the inner one walks along memory" if worst.stride else "sort the visits"
    return f"Call __builtin_prefetch on the address that is {ahead} items ahead, or {order}."


def streamed(region: Region) -> int:
    """The size of what the loop walks through in order, if that is more than the core's own caches hold."""
    sizes = [0]
    for site in region.sites:
        addresses = [address for _, address in region.addresses(site)]
        if len(addresses) >= _FEW and region.stride(site) and is_large(region, addresses):
            sizes.append(footprint(addresses))
    return max(sizes)
