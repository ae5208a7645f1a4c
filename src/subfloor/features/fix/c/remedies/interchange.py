"""Swap a loop with the one around it, so that the inner one runs along memory or has independent trips.

No dependence may go forwards in one loop and backwards in the other. What stands between the two moves inside.
"""

from collections.abc import Iterator

from subfloor.analysis.source.c.dependence import Dependence
from subfloor.analysis.source.c.scalars import Role
from subfloor.analysis.source.c.tree import Kind, Node, Span
from subfloor.analysis.source.c.variables import named_in
from subfloor.features.fix.c.site import Rising, Site
from subfloor.features.fix.c.text import operand
from subfloor.features.fix.draft import MARK, Change, Edit
from subfloor.features.fix.layout import deeper, plus, shallower


def would_help(site: Site, outer: Site) -> bool:
    def scattered(trip: int) -> int:
        strides = (outer.loop.stride(access, trip) for access in outer.loop.touched if access.node.is_in(site.node))
        return sum(stride is None or stride.constant not in (-1, 0, 1) for stride in strides)

    along, across = scattered(outer.loop.accesses.trips[site.node].symbol), scattered(outer.loop.trip.symbol)
    return across < along or (across == along and bool(site.loop.carried))


def _may_cross(dependence: Dependence) -> bool:
    outer, inner = dependence.distances
    return outer != 0 and inner != 0 and (outer is None or inner is None or outer * inner < 0)


def _between(site: Site, outer: Site) -> list[Node] | None:
    """The tests and declarations on the way in. None if there is anything else."""
    found, node = [], site.node
    while (parent := node.parent) and parent is not outer.node:
        if parent.kind is Kind.IF and len(parent.parts) == 2:
            found.append(parent.parts[0])
        elif (
            parent.kind is Kind.BLOCK
            and parent.body is node
            and all(p.kind is Kind.DECLARATIONS for p in parent.parts[:-1])
        ):
            found += parent.parts[:-1]
        else:
            return None
        node = parent
    return found


def _are_scalars_free(site: Site, outer: Site, counters: set[object]) -> bool:
    loop = outer.loop
    for variable, scalar in loop.scalars.items():
        inner = site.loop.scalars.get(variable)
        is_private = scalar.role is Role.PRIVATE and (not inner or inner.role is Role.PRIVATE)
        is_total = scalar.role is Role.REDUCTION and scalar not in loop.float_totals
        is_free = is_total or (is_private and not loop.variables.is_live_after(variable, outer.node))
        if variable not in counters and not is_free:
            return False
    return not loop.maths


def _wrapping_totals(outer: Site) -> list[Edit] | None:
    """In another order a signed total may overflow on its way, so it is taken modulo its size, which ends the same."""
    edits = []
    for scalar in () if outer.loop.rules.signed_wraps else outer.loop.having(Role.REDUCTION):
        own, steps = scalar.variable.type, {node.name for node in scalar.assignments}
        if not own.is_signed or scalar.operator not in ("+", "*") or steps in ({"++"}, {"--"}):
            continue
        for node in scalar.assignments:
            term = node.parts[-1]
            if node.name not in ("+=", "-=", "*=") or not term.is_written or max(own.size, term.type.size) > 8:
                return None
            unsigned = "unsigned" if max(own.size, term.type.size) <= 4 else "unsigned long long"
            edits.append(Edit(*term.extent, f"({unsigned}){operand(outer.source(term), term)}"))
    return edits


def _ranges(site: Site, outer: Site, own: Rising, around: Rising) -> tuple[list[Edit], list[Edit]] | None:
    """The edits of the two heads: none for a rectangle, and new bounds for a triangle."""
    assert site.counter and site.counter.start
    start, bound = site.counter.start, site.counter.bound
    is_start_fixed, is_bound_fixed = (outer.is_outside(node) and outer.loop.is_fixed(node) for node in (start, bound))
    if not (site.is_plain(bound) or bound.bare.kind is Kind.NAME or _is_read_anyway(bound, outer)):
        return None
    if is_start_fixed and is_bound_fixed:
        return [], []
    if own.variable.type.canonical != around.variable.type.canonical or not (own.is_one_type and around.is_one_type):
        return None
    if is_bound_fixed and start.variable is around.variable:
        stop = f"({own.name} < {around.end} ? {own.name} + 1 : {around.end})"
        return own.head(start=around.start), around.head(end=f"{own.name} + 1" if own.end == around.end else stop)
    if is_start_fixed and bound.variable is around.variable:
        first = plus(own.name, site.counter.comparison == "<")
        return own.head(end=around.end), around.head(start=f"{first} > {around.start} ? {first} : {around.start}")
    return None


def _is_read_anyway(bound: Node, outer: Site) -> bool:
    """A member beside one that the outer test reads."""
    node, members = bound.bare, outer.node.parts[1].find(Kind.MEMBER)
    return node.kind is Kind.MEMBER and any(node.parts[0].is_like(other.parts[0]) for other in members)


def _head(site: Site) -> Span:
    return Span(site.span.start, site.text.index(")", site.node.parts[2].extent.end) + 1)


def _unwrapped(site: Site, edits: list[Edit]) -> str:
    """The body, to stand where the loop stood."""
    body, parent = site.node.body, site.node.parent
    text = site.copy(Span(body.extent.start, site.span.end), edits, False)
    if body.kind is not Kind.BLOCK:
        return shallower(text, site.step)
    needs_braces = body.find(Kind.DECLARE) or "//" in text or not parent or parent.kind is not Kind.BLOCK
    return text if needs_braces else shallower(text[1:-1].strip(), site.step)


def changes(site: Site) -> Iterator[Change]:
    outer = site.outer
    if not (outer and (own := site.rising) and (around := outer.rising)) or not would_help(site, outer):
        return
    between, nest = _between(site, outer), outer.loop
    if between is None or any(not site.is_pure(node) or nest.dependences_of(node) for node in between):
        return
    named = {one.name for node in (*between, *outer.node.parts[:3]) for one in named_in(node)}
    captures = own.name in named or any(
        one.name == around.name and one is not around.variable for one in named_in(site.node)
    )
    if captures or not _are_scalars_free(site, outer, {own.variable, around.variable}):
        return
    if nest.variables.is_live_after(own.variable, outer.node) or not (ranges := _ranges(site, outer, own, around)):
        return
    if any(map(_may_cross, nest.tester.dependences([nest.trip.symbol, nest.accesses.trips[site.node].symbol]))):
        return
    if (totals := _wrapping_totals(outer)) is None:
        return
    new_outer, new_inner = site.copy(_head(site), ranges[0], False), MARK + outer.copy(_head(outer), ranges[1], False)
    edits: tuple[Edit, ...] = (Edit(*_head(outer), new_outer), Edit(*_head(site), new_inner), *totals)
    if between:
        inside = Edit(*site.span, _unwrapped(site, totals))
        nested = outer.copy(outer.span, [Edit(*_head(outer), new_inner), inside], False)
        edits = (Edit(*outer.span, f"{new_outer}\n{outer.margin}{outer.step}{deeper(nested, outer.step)}"),)
    summary = f"Swap the loops over `{around.name}` and `{own.name}`"
    yield Change("interchange", summary, edits, is_proved=not (totals or any(ranges)))
