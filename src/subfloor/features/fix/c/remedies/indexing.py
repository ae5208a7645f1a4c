"""Write a loop over a range or iterators with a subscript, for the other remedies. It cannot change the size."""

from collections.abc import Iterator

from subfloor.analysis.source.c.ranges import owner_of, parts_of_range
from subfloor.analysis.source.c.tree import Sort
from subfloor.features.fix.c.site import Site
from subfloor.features.fix.draft import MARK, Change, Edit

_AFTER = ("reduction", "lanes", "recompute", "fission", "fission in blocks", "scalar expansion", "hoist", "accumulate")


def changes(site: Site) -> Iterator[Change]:
    found = parts_of_range(site.node)
    if not found or not site.is_editable or not site.loop.is_understood:
        return
    # A copy of the element is made at the top of the trip, before anything is stored.
    own = [access for access in site.loop.touched if owner_of(access.node) in found.uses]
    is_stale = any(site.loop.dependences_of(access.node) for access in own) and not any(a.is_store for a in own)
    if is_stale or not site.is_outside(found.items) or not all(use.is_written for use in found.uses):
        return
    counter, items = site.fresh("i", "k"), site.source(found.items)
    head = f"for (std::size_t {counter} = 0; {counter} < {found.size or f'{items}.size()'}; {counter}++)"
    before = site.text[found.items.extent.end : site.node.body.extent.start]
    if "/" in before:  # A comment, which may hide where the head ends.
        return
    edits = [Edit(site.span.start, found.items.extent.end + before.rindex(")") + 1, MARK + head)]
    for use in found.uses:
        has_arrow = use.type.sort is not Sort.POINTER and site.text.startswith("->", use.extent.end)
        edits.append(Edit(use.extent.start, use.extent.end + 2 * has_arrow, f"{items}[{counter}]" + "." * has_arrow))
    yield Change("subscript", "Go through the range by subscript", tuple(edits), leads_to=_AFTER)
