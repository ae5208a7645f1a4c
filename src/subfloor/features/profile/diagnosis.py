"""A recording, divided among functions and loops, with the hazards of the hot ones."""

import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import islice
from typing import NamedTuple

from subfloor.analysis.body import Body
from subfloor.analysis.flow.graph import Loop
from subfloor.analysis.source.sources import Sources
from subfloor.features.profile import jit
from subfloor.features.profile.activity import Activity, Step
from subfloor.features.profile.branches import Mispredicted, mispredicted
from subfloor.features.profile.dependencies import chain_hazards, distant_blocks
from subfloor.features.profile.hazard import Hazard
from subfloor.features.profile.misses import misses
from subfloor.features.profile.places import Hit, Module, Places
from subfloor.features.profile.region import Region
from subfloor.features.profile.sharing import Sharing
from subfloor.features.profile.splits import splits
from subfloor.features.profile.verdicts import Verdict, about_branches, without_hazards
from subfloor.model.errors import Unknown
from subfloor.model.instruction import Trait
from subfloor.model.program import Function
from subfloor.model.recording import Recording

ENOUGH = 30  # Samples, to judge a loop by.
_LEAST_SHARE, _LEAST_HAZARD, _MAX_FUNCTIONS = 0.005, 0.15, 30
_TOOK_TURNS = (
    "Its threads use different bytes of one cache line, but seldom ran at the same moment. "
    "Side by side they may suffer false sharing. Profile it again with a free core for each."
)


class Spot(NamedTuple):
    module: Module
    function: Function | None
    made: str = ""  # What a JIT compiler called it.


class Diagnosis(NamedTuple):
    region: Region
    verdict: Verdict
    summary: str
    hazards: list[Hazard]
    branches: Sequence[Mispredicted] = ()


class Study(NamedTuple):
    spots: list[tuple[Spot, int]]  # With their samples, hottest first.
    loops: list[Diagnosis]
    unread: list[tuple[Spot, str]]


def _spots(places: Places, recording: Recording) -> dict[Spot, list[Hit]]:
    spots: dict[Spot, list[Hit]] = {}
    known: dict[tuple[Module, int], list[Hit]] = {}
    for module, hit in places.place(recording.samples):
        if (module, hit.address) not in known:
            known[module, hit.address] = spots.setdefault(Spot(module, module.function_at(hit.address)), [])
        known[module, hit.address].append(hit)
    for spot in [spot for spot in spots if spot.module.is_made_at_run_time]:
        for name, hit in jit.named(spots.pop(spot), recording.started):
            spots.setdefault(spot._replace(made=name), []).append(hit)
    return dict(sorted(spots.items(), key=lambda pair: -len(pair[1])))


def _steps(places: Places, recording: Recording) -> dict[Spot, list[Step]]:
    found: dict[Spot, list[Step]] = {}
    spot_at = cache(lambda module, address: Spot(module, module.function_at(address)))
    placed = places.place([sample for trace in recording.traces for sample in trace])
    for number, trace in enumerate(recording.traces):
        addresses = [sample.address for sample in trace]
        for position, (module, hit) in enumerate(islice(placed, len(trace))):
            found.setdefault(spot_at(module, hit.address), []).append(Step(hit, number, addresses, position))
    return found


def _regions(body: Body, hits: Sequence[Hit], steps: Sequence[Step], recording: Recording) -> Iterator[Region]:
    control, by_loop = body.control, dict[Loop | None, list[Hit]]()
    for hit in hits:
        index = control.index_of.get(hit.address)
        if index is not None and control.graph.block_of[index].order >= 0:
            by_loop.setdefault(control.graph.block_of[index].loop, []).append(hit)
    if 2 * sum(map(len, by_loop.values())) < len(hits):
        raise Unknown("it runs code that its control flow does not lead to")
    activity = Activity(body, hits, steps)
    return (Region(activity, loop, own, recording) for loop, own in by_loop.items())


def _count(places: Places, recording: Recording, regions: Sequence[Region]) -> None:
    owners = {(r.body.unit.origin, r.code[index].address): r for r in regions for index in r.indices}
    for name, samples in recording.counters.items():
        seen: Counter[Region] = Counter()
        for module, hit in places.place(samples):
            if region := owners.get((module.path, hit.address)):
                region.counts[name] = region.counts.get(name, 0) + hit.sample.weight
                seen[region] += 1
                if name == "branch-misses":
                    region.missed[region.body.control.index_of[hit.address]] += hit.sample.weight
        for region in (region for region, count in seen.items() if count < ENOUGH):
            del region.counts[name]


def _may_be_memory(region: Region, hazard: Hazard) -> bool:
    """Without registers, a chain of loads looks like cache misses, and one of atomics like a shared line."""
    chain = region.bounds and region.bounds.chain
    if hazard.kind != "stall" or not chain or any(hit.sample.registers for hit in region.hits):
        return False
    return chain.through == "addresses" or any(
        Trait.ATOMIC in region.code[index].form.traits for index in chain.indices
    )


def _diagnose(region: Region, regions: Sequence[Region], sharing: Sharing) -> Diagnosis:
    """Waiting for memory hides whatever else is wrong, and so do mispredictions. Later causes share what is left."""
    found = list[Hazard]()

    def take(group: Iterable[Hazard], left: float) -> float:
        room = left
        for hazard in group:
            is_chase = hazard.kind == "stall" and any(earlier.kind in ("cache-miss", "stall") for earlier in found)
            if hazard.share * room >= _LEAST_HAZARD and not is_chase and not _may_be_memory(region, hazard):
                found.append(hazard._replace(share=hazard.share * room))
                left -= hazard.share * room
        return left

    left = take(misses(region, regions), take(sharing.hazards(region), 1))
    branches = mispredicted(region, {index for hazard in found for index in hazard.indices})
    if (lost := sum(branch.share for branch in branches)) > left:
        branches = [branch._replace(share=branch.share * left / lost) for branch in branches if left >= _LEAST_HAZARD]
    # A share of a measured pace has allowed for them already.
    left -= 0 if region.cycles else min(lost, left)
    for group in (splits(region), chain_hazards(region), distant_blocks(region, regions)):
        left = take(group, left)
    if not found:
        return Diagnosis(region, *without_hazards(region, branches), [], branches)
    found.sort(key=lambda hazard: -hazard.share)
    return Diagnosis(region, "hazards", about_branches(region, branches), found, branches)


def _if_threads_took_turns(found: Diagnosis, sharing: Sharing) -> Diagnosis:
    """The moments in which they did meet may be what makes a store slow, so no other cause is given for it."""
    if any(hazard.kind == "false-sharing" for hazard in found.hazards) or not (stores := sharing.untried(found.region)):
        return found
    if others := [hazard for hazard in found.hazards if stores.isdisjoint(hazard.indices)]:
        return found._replace(summary=f"{found.summary} {_TOOK_TURNS}".strip(), hazards=others)
    return Diagnosis(found.region, "unknown", _TOOK_TURNS, [])


def study(recording: Recording) -> Study:
    places, sources = Places(recording), Sources()
    spots, least = _spots(places, recording), _LEAST_SHARE * len(recording.samples)
    steps = _steps(places, recording)
    regions, unread = list[Region](), list[tuple[Spot, str]]()
    for spot, hits in list(spots.items())[:_MAX_FUNCTIONS]:
        if len(hits) >= least and spot.function:
            try:
                regions += _regions(Body(spot.function, sources), hits, steps.get(spot, ()), recording)
            except Unknown as reason:
                unread.append((spot, str(reason)))
        elif spot.module.is_made_at_run_time:
            continue
        elif len(hits) >= least:
            unread.append((spot, spot.module.problem or "it lies outside every function, as a linker's stubs do"))
        elif spot.function and any(r.body.unit is spot.function.unit and not r.loop for r in regions[:1]):
            # It may be what calls the hottest code, and so show where that gets its addresses.
            with contextlib.suppress(Unknown):
                regions += _regions(Body(spot.function, sources), hits, steps.get(spot, ()), recording)
    faint = [region for region in regions if len(region.hits) < least]
    regions = sorted((r for r in regions if len(r.hits) >= least), key=lambda region: -len(region.hits))
    _count(places, recording, regions)
    sharing, loops = Sharing(regions, places.shared), []
    for region in regions:
        if len(region.hits) < ENOUGH:
            loops.append(Diagnosis(region, "unknown", "Too few samples to judge.", []))
        else:
            loops.append(_if_threads_took_turns(_diagnose(region, [*regions, *faint], sharing), sharing))
    return Study([(spot, len(hits)) for spot, hits in spots.items()], loops, unread)
