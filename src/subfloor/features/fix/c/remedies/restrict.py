"""`restrict` on the parameters that may overlap. It states the assumption `no-overlap`, and no more."""

from collections.abc import Iterator

from subfloor.analysis.source.c.accesses import Access
from subfloor.analysis.source.c.dependence import Doubt
from subfloor.analysis.source.c.tree import Sort, Storage, Variable
from subfloor.features.fix.c.site import Site
from subfloor.features.fix.draft import Change, Edit
from subfloor.model.wording import listed


def _parameter(site: Site, access: Access) -> Variable | None:
    """The one that the pointer comes from, if its declaration has room for the word."""
    given = [
        root
        for root in access.address.base.roots
        if not isinstance(root, Variable) or root.storage is not Storage.LOCAL
    ]
    if len(given) != 1 or not isinstance(found := given[0], Variable) or not found.span:
        return None
    is_pointer = found.storage is Storage.PARAMETER and found.type.sort is Sort.POINTER and not found.is_reference
    return found if is_pointer and not site.text[found.span.end :].lstrip().startswith("[") else None


def changes(site: Site) -> Iterator[Change]:
    chosen: dict[Variable, None] = {}
    for found in (found for found in site.loop.carried if found.doubt is Doubt.OVERLAP):
        sides = sorted((found.first, found.second), key=lambda access: not access.is_store)
        if not (parameter := _parameter(site, sides[0]) or _parameter(site, sides[1])):
            return
        chosen[parameter] = None
    if chosen and not site.is_hopeless:
        is_c99 = not site.is_cpp and not site.settings.last("-std=", "-ansi").endswith(("89", "90", "ansi"))
        word = "restrict " if is_c99 else "__restrict "
        edits = tuple(Edit(one.span.start, one.span.start, word) for one in chosen if one.span)
        summary = f"Declare {listed(f'`{one.name}`' for one in chosen)} restrict"
        yield Change("restrict", summary, edits, assumes=frozenset({"no-overlap"}), is_hint=True, is_general=True)
