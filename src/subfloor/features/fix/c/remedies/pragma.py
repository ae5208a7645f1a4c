"""A pragma that tells the compiler what analysis has shown: no trip depends on another through memory."""

from collections.abc import Iterator

from subfloor.analysis.source.c.scalars import Role
from subfloor.features.fix.c.site import Site
from subfloor.features.fix.draft import Change, Edit


def above(site: Site, pragma: str) -> Edit:
    start = site.span.start
    is_first = site.text[:start].endswith(f"\n{site.margin}")
    return Edit(start, start, f"{'' if is_first else chr(10) + site.margin}#pragma {pragma}\n{site.margin}")


def is_independent(site: Site) -> bool:
    loop = site.loop
    return site.is_editable and loop.is_understood and not (loop.carried or loop.exits or loop.having(Role.CARRIED))


def changes(site: Site) -> Iterator[Change]:
    loop = site.loop
    # clang takes its pragma as leave to reorder floats too.
    if is_independent(site) and not loop.float_totals and any(access.is_store for access in loop.touched):
        pragma = "clang loop vectorize(assume_safety)" if site.settings.is_clang else "GCC ivdep"
        summary = "Tell the compiler that the trips are independent"
        yield Change("pragma", summary, (above(site, pragma),), is_hint=True, is_proved=True)
