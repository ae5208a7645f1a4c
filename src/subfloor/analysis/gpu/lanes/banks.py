"""How many passes the banks of shared memory need for one access."""

from collections import Counter
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from subfloor.analysis.gpu.lanes.rows import SIGN, WORD, Numbers, each
from subfloor.model.gpu import Banks

WORD_BYTES = 4


class Passes(NamedTuple):
    """Of the worst warp."""

    needed: int = 1
    fewest: int = 1
    lanes: tuple[int, ...] = ()  # The worst of the groups that are served together.
    depths: tuple[int, ...] = ()  # For each bank, the different words that those ask of it.
    addresses: tuple[tuple[int, int], ...] = ()  # Each active lane with its own, from the first lane's word.

    @property
    def ratio(self) -> int:
        return -(-self.needed // self.fewest)


@lru_cache(maxsize=1 << 12)
def warps(numbers: Numbers, active: int, lanes: int, period: int) -> tuple[tuple[tuple[int, int], ...], ...]:
    """For each warp, its active lanes with their addresses, from the last multiple of `period` before the first."""
    values, found = tuple(islice(each(numbers), active.bit_length())), []
    for first in range(0, len(values), lanes):
        on, own = active >> first & (1 << lanes) - 1, values[first : first + lanes]
        start = (own[(on & -on).bit_length() - 1] & -period) + SIGN
        found.append(tuple([(lane, (at - start & WORD) - SIGN) for lane, at in enumerate(own) if on >> lane & 1]))
    return tuple(found)


@lru_cache(maxsize=1 << 12)
def _of_warp(pattern: tuple[tuple[int, int], ...], size: int, rule: Banks, shares: bool) -> Passes:
    addresses = dict(pattern)
    groups: list[tuple[tuple[int, ...], Counter[int]]] = []
    for lanes in rule.groups:
        starts = [addresses[lane] for lane in lanes if lane in addresses]
        words = [w for at in starts for w in range(at // WORD_BYTES, (at + size - 1) // WORD_BYTES + 1)]
        if words:
            groups.append((lanes, Counter(word % rule.banks for word in (set(words) if shares else words))))
    if not groups:
        return Passes()
    lanes, worst = max(groups, key=lambda group: max(group[1].values()))
    needed = sum(max(depths.values()) for _, depths in groups)
    return Passes(needed, len(groups), lanes, tuple(worst[bank] for bank in range(rule.banks)), pattern)


@lru_cache(maxsize=1 << 12)
def passes(addresses: Numbers, active: int, lanes: int, size: int, rule: Banks, shares: bool = True) -> Passes:
    """Without `shares`, lanes at one address are taken to want different words of its bank."""
    patterns = dict.fromkeys(warps(addresses, active, lanes, WORD_BYTES))
    found = (_of_warp(pattern, size, rule, shares) for pattern in patterns)
    return max(found, key=lambda each: each.ratio, default=Passes())
