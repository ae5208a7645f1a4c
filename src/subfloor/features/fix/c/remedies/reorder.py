"""Put the statements in an order in which no dependence runs upwards. Those within a trip keep their direction."""

from collections.abc import Iterator

from subfloor.features.fix.c.groups import circles, is_divisible, links, loop_of
from subfloor.features.fix.c.site import Site
from subfloor.features.fix.draft import MARK, Change, Edit


def changes(site: Site) -> Iterator[Change]:
    if not is_divisible(site) or not site.counter:
        return
    found = links(site)
    if any(link.is_recurrence for link in found):  # A vector load across two fresh stores stalls. Fission does not.
        return
    groups = circles(site, found)
    order = [number for group in groups for number in group.statements]
    if order != sorted(order) and all(group.is_parallel for group in groups):
        edit = Edit(*site.span, MARK + loop_of(site, order))
        yield Change("reorder", "Reorder the statements, so that no dependence runs upwards", (edit,), is_proved=True)
