"""Give statements loops of their own. Those in a circle of dependences stay together, and the rest keep their order.

In blocks, the same is done for a few trips at a time, so that the CPU can overlap the parts.
"""

from collections.abc import Iterator, Sequence

from subfloor.analysis.source.c.tree import Kind
from subfloor.features.fix.c.groups import circles, fused, is_divisible, is_worthwhile, links, loop_of
from subfloor.features.fix.c.remedies.interchange import would_help
from subfloor.features.fix.c.site import Rising, Site
from subfloor.features.fix.draft import MARK, Change

_BLOCK = 32


def block_names(site: Site, rising: Rising) -> tuple[str, str]:
    return site.fresh("block", f"{rising.name}_block"), site.fresh("block_end", f"{rising.name}_block_end")


def in_blocks(site: Site, rising: Rising, size: int, statements: Sequence[str]) -> str:
    start, end = block_names(site, rising)
    may_overflow = rising.variable.type.is_signed and not site.loop.holds(rising.low)
    left = f"(long long)({rising.end}) - {start}" if may_overflow else f"{rising.end} - {start}"
    head = f"for ({rising.type} {start} = {rising.start}, {end}; {start} < {rising.end}; {start} = {end})"
    return site.braced(head, [f"{end} = {left} > {size} ? {start} + {size} : {rising.end};", *statements])


def _of_outer(site: Site) -> Iterator[Change]:
    """So that the loop has an outer one to itself, with which it can be interchanged."""
    outer = site.outer
    if not outer or not outer.counter or not is_divisible(outer) or not would_help(site, outer):
        return
    own = next(number for number, statement in enumerate(outer.loop.statements) if site.node.is_in(statement))
    groups = [group.statements for group in circles(outer, links(outer))]
    at = next(position for position, group in enumerate(groups) if own in group)
    parts = [[number for group in some for number in group] for some in (groups[:at], [groups[at]], groups[at + 1 :])]
    if len(groups) > 1 and sum(len(outer.loop.statements[n].find(Kind.LOOP)) for n in groups[at]) == 1:
        patch = outer.replaced([loop_of(outer, part) for part in parts if part])
        yield Change("fission", "Split the outer loop, so that this one has it to itself", patch, is_proved=True)


def changes(site: Site) -> Iterator[Change]:
    yield from _of_outer(site)
    if not site.counter or not is_divisible(site):
        return
    found = links(site)
    loops = fused(circles(site, found), found)
    if not is_worthwhile(site, loops):
        return
    texts = [MARK * group.is_parallel + loop_of(site, group.statements) for group in loops]
    yield Change("fission", f"Split the loop into {len(loops)}", site.replaced(texts), is_proved=True)
    # A recurrence through memory would be loaded again in each block, which makes its chain longer.
    is_reloaded = any(d.is_backward and d.source.is_store and not d.sink.is_store for d in site.loop.carried)
    if (rising := site.rising) and not is_reloaded and not all(group.is_parallel for group in loops):
        head = rising.head(*block_names(site, rising))
        texts = [MARK * group.is_parallel + loop_of(site, group.statements, head) for group in loops]
        summary = f"Split the loop into {len(loops)}, which take turns for {_BLOCK} trips"
        yield Change("fission in blocks", summary, site.replaced([in_blocks(site, rising, _BLOCK, texts)]))
