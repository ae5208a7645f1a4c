"""Threads that fight over a cache line although they use different bytes of it."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from subfloor.analysis.loops.chains import Site
from subfloor.features.profile.hazard import LINE, Hazard
from subfloor.features.profile.places import Hit
from subfloor.features.profile.region import Region
from subfloor.model.grouping import grouped
from subfloor.model.recording import Mapping

_LEAST_COVER, _TOGETHER, _SURE = 0.2, 0.25, 6
_MAX_USERS = 64


class _Use(NamedTuple):
    thread: int
    offset: int
    size: int
    stores: bool


class Sharing:
    """Who touched which bytes of each line, over all the hot code."""

    def __init__(self, regions: Sequence[Region], shared: Sequence[Mapping]) -> None:
        self._shared = shared
        self._lines: dict[tuple[int, int], Counter[_Use]] = {}
        samples = sorted((hit.sample for region in regions for hit in region.hits), key=lambda sample: sample.time)
        self._times = grouped((sample.thread, (sample.time, sample.cpu)) for sample in samples)
        for region in regions if len(self._times) > 1 else ():
            for site in region.sites:
                for line, use in self._uses(region, site):
                    self._lines.setdefault(line, Counter())[use] += 1
        self._together = cache(self._run_together)

    def _uses(self, region: Region, site: Site) -> Iterator[tuple[tuple[int, int], _Use]]:
        access = region.access(site)
        for hit, address in region.addresses(site):
            space = 0 if any(m.start <= address < m.end for m in self._shared) else hit.sample.process
            yield (space, address // LINE), _Use(hit.sample.thread, address % LINE, access.size, access.stores)

    def _run_together(self, first: int, second: int) -> bool:
        """Whether two threads were often sampled at the same moment on different CPUs."""
        fewer, more = sorted((self._times[first], self._times[second]), key=len)
        if len(fewer) < 2:
            return False
        gap = median(later[0] - earlier[0] for earlier, later in pairwise(more))
        near = 0
        for time, cpu in fewer:
            around = more[bisect_left(more, (time - gap,)) : bisect_right(more, (time + gap,))]
            near += any(other != cpu or cpu < 0 for _, other in around)
        return near >= _TOGETHER * len(fewer)

    def _contest(self, region: Region, site: Site) -> tuple[int, tuple[int, _Use, _Use]] | None:
        """In how many samples an access is on a line that others use apart from it, with the commonest example."""
        mine = Counter(self._uses(region, site))
        contested: Counter[tuple[int, _Use, _Use]] = Counter()
        apart = same = 0
        for (line, use), count in mine.items():
            rivals = [
                (other, times)
                for other, times in self._lines[line].most_common(_MAX_USERS)
                if other.thread != use.thread
                and (use.stores or other.stores)
                and self._together(use.thread, other.thread)
            ]
            overlapping = {o for o, _ in rivals if -use.size < use.offset - o.offset < o.size}
            writers = {o.thread for o in overlapping if o.stores}
            # A thread that reads what this one writes shares it truly, unless it also writes bytes of its own there.
            elsewhere = [
                (o, n)
                for o, n in rivals
                if o not in overlapping and (o.stores or o.thread not in {x.thread for x in overlapping})
            ]
            if writers:
                same += count * sum(times for other, times in rivals if other in overlapping)
            elif elsewhere:
                apart += count * sum(times for _, times in elsewhere)
                contested[line[1], use, max(elsewhere, key=lambda pair: (pair[0].stores, pair[1]))[0]] += count
        # Threads that write anywhere in one array seldom meet on the same bytes, but they do now and then.
        chance = region.access(site).size / LINE
        if apart * chance < _SURE or same > apart * chance / 8 or contested.total() < _LEAST_COVER * mine.total():
            return None
        return contested.total(), contested.most_common(1)[0][0]

    def _takes_turns(self, line: tuple[int, int], use: _Use) -> bool:
        others = (other for other, _ in self._lines[line].most_common(_MAX_USERS) if other.thread != use.thread)
        apart = (other for other in others if not -use.size < use.offset - other.offset < other.size)
        return use.stores and any(not self._together(use.thread, other.thread) for other in apart)

    def untried(self, region: Region) -> set[int]:
        """The stores to lines that other threads use parts of, where they took turns, so that no cost could show."""
        found = set()
        for site in region.sites if self._lines else ():
            uses = Counter(self._uses(region, site))
            if sum(count for use, count in uses.items() if self._takes_turns(*use)) > _LEAST_COVER * uses.total():
                found.add(site.at)
        return found

    def hazards(self, region: Region) -> Iterator[Hazard]:
        found = {site: c for site in region.sites if self._lines and (c := self._contest(region, site))}
        if not found:
            return
        site = max(found, key=lambda site: (region.access(site).stores, region.waits[site.at]))
        count, (line, mine, theirs) = found[site]
        waiting = sum(region.waits[index] for index in {index for index, _ in found}) / len(region.hits)
        uses = sorted((mine, theirs), key=lambda use: use.offset)
        first, second = (_name(region, region.hits[0], line * LINE + use.offset) for use in uses)
        verbs = ["writes" if use.stores else "reads" for use in uses]
        # A store waits unseen, until the queue behind it is full, so its samples land anywhere in the loop.
        yield Hazard(
            "false-sharing",
            max(waiting, 0.6) * count / len(region.addresses(site)),
            "observed",
            f"{first} and {second} share a line at offsets {uses[0].offset} and {uses[1].offset}. One thread "
            f"{verbs[0]} the first while another {verbs[1]} the second, in {count:,} samples.",
            sorted({index for index, _ in found}),
        )


def _name(region: Region, hit: Hit, address: int) -> str:
    name = region.body.unit.describe(address - hit.bias)
    return f"`{name}`" if name and not name.startswith(".") else hex(address)
