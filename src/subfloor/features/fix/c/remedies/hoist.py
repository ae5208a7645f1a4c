"""Read a bound, pointer or value once, before the loop.

No store of the loop reaches it. It is read early only where that cannot fault, or behind the loop's own test.
"""

import re
from collections.abc import Iterator

from subfloor.analysis.source.c.accesses import START, Access
from subfloor.analysis.source.c.scalars import Role
from subfloor.analysis.source.c.tree import Kind, Node, Sort
from subfloor.analysis.source.c.variables import assigned_in
from subfloor.features.fix.c.site import Site
from subfloor.features.fix.draft import MARK, Change, Edit
from subfloor.model.wording import listed


def declaration(node: Node, name: str, is_const: bool = True) -> str:
    spelling = node.type.spelling
    if "(" in spelling or "[" in spelling:
        spelling = f"__typeof__({spelling})"
    if node.type.sort is Sort.POINTER and spelling.endswith("*"):
        return f"{spelling}{name}"
    return f"{'const ' * (is_const and node.type.is_number)}{spelling} {name}"


def name_for(site: Site, node: Node, suffix: str, taken: list[str]) -> str:
    named = next((part for part in node.walk() if part.variable or part.kind in (Kind.MEMBER, Kind.CALL)), node)
    if named.name == "data()":
        return name_for(site, named.parts[0], "data", taken)
    word = (
        named.variable.name if named.variable else re.sub(r"\W", "", named.name.replace("strlen", "length")) or "value"
    )
    choices = [word] * (named is node and not named.variable) + [f"{word}_{suffix}"]
    choices += [f"{word}_{suffix}{number}" for number in range(2, len(taken) + 3)]
    return site.fresh(*(choice for choice in choices if choice not in taken))


def entry_test(site: Site) -> str | None:
    """True if the loop makes a trip."""
    counter = site.loop.counter
    if not counter or not counter.start or not site.is_plain(counter.start) or not counter.start.is_written:
        return None
    if site.loop.variables.is_live_after(counter.variable, site.node):  # Behind the test, it would not be set.
        return None
    start = site.source(counter.start)
    is_exact = (
        counter.start.bare.type.canonical == counter.variable.type.canonical or (counter.start.bare.value or -1) >= 0
    )
    is_exact |= counter.start.bare.value == 0
    first = (
        start if is_exact and counter.start.bare.kind is Kind.NUMBER else f"({counter.variable.type.spelling})({start})"
    )
    edits = site.renamed(site.node.parts[1], {counter.variable: first})
    is_pure = site.is_pure(counter.bound) and site.node.parts[1].is_written
    return site.copy(site.node.parts[1].extent, edits) if edits and is_pure else None


def _cannot_fault(site: Site, access: Access) -> bool:
    node, test = access.node, site.node.parts[1]
    head = [other for other in site.loop.touched if other.node.is_in(test) and not other.is_conditional]
    while node.kind is Kind.MEMBER and not node.parts[0].type.target:
        node = node.parts[0]
    if access in head or node.kind is Kind.NAME:
        return True
    is_this = node.kind is Kind.MEMBER and node.parts[0].variable is site.function.this is not None
    is_member = node.kind is Kind.MEMBER and any(
        other.address[0] == access.address[0] and other.address.steps[:1] == access.address.steps[:1] for other in head
    )
    return is_this or is_member


def _candidates(site: Site) -> list[Access]:
    loop, found = site.loop, list[Access]()
    for access in sorted(loop.touched, key=lambda access: -len(list(access.node.walk()))):
        node = access.node
        is_whole = node.is_written and node.type.is_scalar and not any(node.is_in(other.node) for other in found)
        is_whole &= not node.is_bit_field
        is_made = _cannot_fault(site, access) or not access.is_conditional
        if is_whole and is_made and not access.is_store and site.is_outside(node) and loop.is_fixed(node):
            found.append(access)
    return sorted(found, key=lambda access: access.order)


def changes(site: Site) -> Iterator[Change]:
    loop = site.loop
    # Under a reduction pragma, gcc loads a pointer for each lane.
    may_help = any(access.is_store for access in loop.touched) or loop.having(Role.REDUCTION)
    if not (site.is_editable and loop.is_understood and may_help):
        return
    if any(not site.is_plain(part) for n in site.node.parts[0].find(Kind.ASSIGN) for part in n.parts):
        return
    if any(access.is_store and access.statement == START for access in loop.accesses.found):
        return
    chosen, guard = _candidates(site), None
    if not all(_cannot_fault(site, access) for access in chosen) and not (guard := entry_test(site)):
        chosen = [access for access in chosen if _cannot_fault(site, access)]
    set_first = assigned_in(site.node.parts[:1])
    chosen = [access for access in chosen if not any(n.variable in set_first for n in access.node.find(Kind.NAME))]
    names: dict[Node, str] = {}
    lines, edits = [], []
    for node in (access.node for access in chosen):
        if not (name := next((name for other, name in names.items() if other.is_like(node)), None)):
            name = names[node] = name_for(site, node, "once", list(names.values()))
            is_container = node.name == "data()" and node.extent == node.parts[0].extent
            value = f"{site.source(node)}.data()" if is_container else site.source(node)
            lines.append(f"{f'auto *{name}' if node.name == 'data()' else declaration(node, name)} = {value};")
        edits.append(Edit(*node.extent, name))
    if names:
        statements = [*lines, MARK + site.copy(site.span, edits)]
        is_needed = guard and not (loop.trip.length and loop.holds(loop.trip.length - 1))
        patch = site.replaced([site.braced(f"if ({guard})", statements)] if is_needed else statements)
        is_apart = loop.rules.no_overlap or not any(access.is_store for access in loop.touched)
        is_general = bool(site.function.instance) and is_apart
        summary = f"Read {listed(map(site.quoted, names))} once, before the loop"
        yield Change("hoist", summary, patch, is_general=is_general)
