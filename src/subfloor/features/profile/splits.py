"""Accesses that straddle two cache lines."""

from collections import Counter
from collections.abc import Iterator

from subfloor.analysis.loops.chains import Site
from subfloor.analysis.values.induction import first_trip, stride
from subfloor.features.profile.hazard import LINE, Hazard
from subfloor.features.profile.region import Region
from subfloor.model.instruction import Trait
from subfloor.model.wording import plural

_PAGE = 4096
_LOAD_CYCLES, _STORE_CYCLES, _PAGE_CYCLES, _ATOMIC_CYCLES = 0.7, 2, 8, 1000  # What a split adds; estimates.
_FEW, _LEAST_RATE, _SETTLED = 5, 0.08, 0.8
_UNDERRATED = 2  # A run may be this much slower than the estimate for no fault of its code.


def _cause(region: Region, site: Site) -> str:
    """What decides an access's place in its line. Aligning moves every access alike."""
    width, loop = region.access(site).size, region.loop

    def offsets(other: Site) -> Counter[int]:
        return Counter(address % width for address in region.places(other))

    usual, count = offsets(site).most_common(1)[0]
    if count >= _SETTLED * offsets(site).total():
        siblings = (
            other
            for other in region.sites
            if region.access(other).size == width and region.address(other).terms == region.address(site).terms
        )
        if any((region.address(other).constant - region.address(site).constant) % width for other in siblings):
            return " The same data is read at other offsets too, so no alignment suits them all."
        return f" It is always {plural(usual, 'byte')} off a {width}-byte boundary."
    step = region.stride(site)
    if loop and loop.parent and step is not None and step % width == 0:
        start = first_trip(region.values, loop, region.address(site))
        step = region.typical(stride(region.values, loop.parent, start))
    if step and step % width and abs(step) > width:
        return f" Its items lie {abs(step):,} bytes apart, which is no multiple of {width}."
    return " Its offset changes with the data or the caller, so aligning the buffer would not cure it."


def splits(region: Region) -> Iterator[Hazard]:
    extra: dict[int, float] = {}
    worst, example, rate = -1.0, "", 0.0
    trips = region.activity.runs[region.loop.header.indices[0]] if region.loop else 0
    for site in region.sites:
        access, addresses = region.access(site), region.places(site)
        split = [address for address in addresses if address % LINE + access.size > LINE]
        if len(split) < _FEW or access.size > LINE:
            continue
        is_atomic = Trait.ATOMIC in region.code[site.at].form.traits
        if len(split) < _LEAST_RATE * len(addresses) and not is_atomic:
            continue
        each = _ATOMIC_CYCLES if is_atomic else _LOAD_CYCLES * access.loads + _STORE_CYCLES * access.stores
        pages = sum(address % _PAGE + access.size > _PAGE for address in split)
        cost = (each * len(split) + _PAGE_CYCLES * pages) / len(addresses)
        cost *= min(region.activity.runs[site.at] / trips, 1) if trips >= _FEW else 1
        extra[site.at] = extra.get(site.at, 0) + cost
        if cost > worst:
            worst, culprit, width, rate = cost, site, access.size, len(split) / len(addresses)
            offset = Counter(address % LINE for address in split).most_common(1)[0][0]
            example = (
                f"In {len(split):,} of {len(addresses):,} samples, a {width}-byte access crosses a cache line; "
                f"most often it starts {offset} bytes into one."
            )
    if not example:
        return
    added, bounds = sum(extra.values()), region.bounds
    # Splits cost throughput, which a loop that waits for a chain has to spare.
    floor = bounds.throughput if bounds else len(region.indices) / 3
    on_chain = bool(
        bounds and bounds.chain and set(bounds.chain.indices) & extra.keys() and bounds.chain.through != "registers"
    )
    share = added / max(floor + added, bounds.cycles if bounds and not on_chain else 0)
    if bounds and floor + added <= bounds.latency and not on_chain:
        return
    if on_chain:
        # A split access takes about twice as long, and on a chain nothing hides that.
        share = max(share, 0.5 * rate)
    elif region.cycles:
        share = min(share, _UNDERRATED * added / region.cycles)
    # Splits cannot cost more than the time of the blocks that they are in.
    blocks = {region.graph.block_of[index] for index in extra}
    share *= sum(region.blame[index] for block in blocks for index in block.indices) / len(region.hits)
    yield Hazard(
        "misaligned",
        share,
        "observed",
        example + _cause(region, culprit),
        sorted(extra, key=lambda index: -extra[index]),
    )
