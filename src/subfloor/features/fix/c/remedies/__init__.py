"""Each remedy is one module: what it matches, why that is safe, and the edit. To add one, name it here.

A remedy sees each loop twice, the second time as if distinct pointers never overlapped. What it proposes only then is
known to assume `no-overlap`.
"""

from collections.abc import Iterator, Sequence

from subfloor.analysis.source.c.loop import Loop
from subfloor.features.fix.c.remedies import (
    accumulate,
    best_value,
    counting,
    effort,
    expansion,
    extreme,
    fission,
    hoist,
    in_place,
    indexing,
    inline,
    interchange,
    look_ahead,
    maths_flags,
    peel,
    pragma,
    preload,
    recompute,
    reduction,
    reorder,
    reroll,
    restrict,
    select,
    split,
    unswitch,
    wider_index,
)
from subfloor.features.fix.c.remedies.effort import flags_alone
from subfloor.features.fix.c.site import Site
from subfloor.features.fix.draft import Change

__all__ = ["flags_alone", "proposals", "shared_proposals"]

# Among patches of one size, the earlier is tried first.
_MODULES = (
    effort, maths_flags, restrict, pragma, reduction, hoist, accumulate, inline, wider_index, select, reorder, preload,
    interchange, in_place, unswitch, peel, split, recompute, fission, expansion, extreme, best_value, counting,
    indexing, reroll, look_ahead,
)  # fmt: skip
_PROMISES = ("restrict", "flatten", "no-trapping-math", *effort.ATTRIBUTES.values())  # They rest on no analysis.


def shared_proposals(sites: Sequence[Site], is_open: bool) -> Iterator[Change]:
    """For one loop in each instance of a template or header: what is safe in all. `is_open` if there may be more."""
    offers = [{(c.remedy, c.edits, c.flags, c.is_general): c for c in reversed([*proposals(site)])} for site in sites]
    for key in dict.fromkeys(key for offer in offers for key in reversed(offer)):
        made = [offer[key] for offer in offers if key in offer]
        change = made[0]._replace(assumes=frozenset().union(*(one.assumes for one in made)))
        if not change.edits or (change.is_general and (len(made) == len(offers) or change.remedy in _PROMISES)):
            yield change
        elif len(made) == len(offers):
            yield change._replace(assumes=change.assumes | {"known-instances"}) if is_open else change


def proposals(site: Site) -> Iterator[Change]:
    loop = site.loop
    safe = [change for module in _MODULES for change in module.changes(site)]
    yield from safe
    apart = Loop(loop.function, loop.node, loop.variables, loop.rules._replace(no_overlap=True))
    hopeful = Site(apart, site.settings, site.marks, site.called, site.is_cpp)
    for change in (change for module in _MODULES for change in module.changes(hopeful)):
        if change not in safe:
            yield change._replace(assumes=change.assumes | {"no-overlap"})
