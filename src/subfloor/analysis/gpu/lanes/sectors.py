"""How many sectors of global memory one access touches, given aligned pointers and rows."""

from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import NamedTuple

from subfloor.analysis.gpu.lanes.banks import warps
from subfloor.analysis.gpu.lanes.rows import Numbers, Row
from subfloor.model.grouping import grouped


class Sectors(NamedTuple):
    """Of the worst warp."""

    touched: int = 1
    needed: int = 1
    is_coalesced: bool = True
    used: tuple[tuple[bool, ...], ...] = ()  # Of each sector, by eighths.
    is_strided: bool = False  # Lanes lie a run-time stride apart, which is taken to be large.

    @property
    def ratio(self) -> int:
        return 1 if self.is_coalesced else max(2, self.touched // self.needed)


def _runs(starts: Iterable[int], size: int) -> list[range]:
    runs: list[range] = []
    for start in sorted(set(starts)):
        if runs and start <= runs[-1].stop:
            runs[-1] = range(runs[-1].start, start + size)
        else:
            runs.append(range(start, start + size))
    return runs


def _counted(starts: Collection[int], size: int, sector: int) -> Sectors:
    """A dense run may start off a boundary."""
    runs = _runs(starts, size)
    touched = sorted({number for run in runs for number in range(run.start // sector, (run.stop - 1) // sector + 1)})
    needed = -(-sum(map(len, runs)) // sector)
    is_coalesced = len(runs) == 1 or len(touched) <= needed or all(len(run) >= sector for run in runs)
    eighths = {8 * at // sector for run in runs for at in run} if not is_coalesced else set()
    used = tuple(tuple(8 * number + part in eighths for part in range(8)) for number in touched)
    return Sectors(len(touched), needed, is_coalesced, used)


def _by_rows(rows: Collection[list[int]], size: int, sector: int) -> bool:
    """A row must be long enough to fill a sector, but for those that the warp's ends cut short."""
    is_long = [len(row) * size >= sector for row in rows]
    return any(is_long) and all(is_long[1:-1]) and all(_counted(row, size, sector).is_coalesced for row in rows)


@lru_cache(maxsize=1 << 12)
def sectors(
    addresses: Numbers, strides: tuple[Row, ...], active: int, lanes: int, size: int, sector: int, width: int
) -> Sectors:
    """`strides` are each lane's multiples of run-time values, and `width` is the threads in a row of the block."""
    worst, seen = Sectors(), set[object]()
    for number, pattern in enumerate(warps(addresses, active, lanes, sector)):
        first = number * lanes
        apart = tuple([tuple([n - s.values[first] for n in s.values[first : first + lanes]]) for s in strides])
        if pattern and (key := (pattern, apart, min(width - first % width, lanes))) not in seen:
            seen.add(key)
            worst = max(worst, _of_warp(*key, size, sector, width), key=lambda each: (each.ratio, each.touched))
    return worst


@lru_cache(maxsize=1 << 12)
def _of_warp(
    pattern: tuple[tuple[int, int], ...],
    strides: tuple[tuple[int, ...], ...],
    left: int,
    size: int,
    sector: int,
    width: int,
) -> Sectors:
    """`left` lanes are in the row of the block that it starts in."""
    far: dict[tuple[int, ...], int] = {}
    rows = []
    for lane, at in pattern:
        # Lanes that lie a run-time stride apart are put far from each other.
        away = far.setdefault(tuple([stride[lane] for stride in strides]), len(far) << 40)
        rows.append((((lane - left) // width, away), at + away))
    found = _counted([at for _, at in rows], size, sector)
    found = found._replace(is_strided=len(far) > 1)
    return found._replace(is_coalesced=found.is_coalesced or _by_rows(grouped(rows).values(), size, sector))
