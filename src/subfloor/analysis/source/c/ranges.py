"""`for (element : items)` as the counted loop that it stands for."""

from dataclasses import replace
from typing import NamedTuple

from subfloor.analysis.source.c.tree import VOID, Kind, Node, Sort, Span, Storage, Type, Variable
from subfloor.analysis.source.c.types import DATA, SIZE, SIZE_T, pointer_to


def _copy(node: Node) -> Node:
    return replace(node, parts=list(map(_copy, node.parts)), is_written=False)


def owner_of(place: Node) -> Node:
    """`p` for `p.x[0]`, as far as that lies within it."""
    is_part = place.kind in (Kind.MEMBER, Kind.INDEX) and not place.parts[0].type.is_scalar
    return owner_of(place.parts[0]) if is_part else place


def _may_lend(node: Node, element: Variable) -> bool:
    is_whole = node.kind not in (Kind.MEMBER, Kind.INDEX)
    return is_whole and any(not part.type.is_scalar and owner_of(part).variable is element for part in node.parts)


def range_parts(start: int, element: Variable, items: Node, body: Node) -> list[Node]:
    """Its start, test, step and body. Each use of the element becomes a subscript."""

    def made(kind: Kind, own: Type = VOID, *parts: Node, name: str = "", variable: Variable | None = None) -> Node:
        return Node(kind, Span(start, start), own, list(parts), name, variable, is_written=False)

    def named(variable: Variable) -> Node:
        return made(Kind.NAME, variable.type, variable=variable)

    def number(value: int) -> Node:
        return Node(Kind.NUMBER, Span(start, start), SIZE_T, value=value, is_written=False)

    def declared(variable: Variable, *first: Node) -> Node:
        return made(Kind.DECLARE, variable.type, *first, variable=variable)

    data, uses = items.type.fields.get(DATA), body.uses(element)
    store = data.type if data else items.type if items.type.sort is Sort.ARRAY else None
    # Parents are not set yet. A part of a copy may be changed through any pointer or reference to it.
    targets = (node.parts[0] for node in body.find(Kind.ASSIGN, Kind.STEP))
    is_changed = any(owner_of(target) in uses for target in targets) or bool(body.find(Kind.ADDRESS)) or element.is_lent
    is_changed |= not element.type.is_scalar and any(_may_lend(node, element) for node in body.walk())
    is_place = all(node.kind in (Kind.NAME, Kind.MEMBER) for node in items.walk())
    is_same = store and store.target and store.target.canonical == element.type.canonical
    if not (store and store.target and is_same and is_place) or (is_changed and not element.is_reference):
        return [declared(element), made(Kind.OPAQUE, VOID, items), made(Kind.EMPTY), body]
    begin = Variable(items.variable.name if items.variable else items.name, pointer_to(store.target), Storage.LOCAL)
    count, trip = (Variable(name, SIZE_T, Storage.LOCAL) for name in ("count()", "trip()"))
    first = made(Kind.MEMBER, store, items, name=DATA) if data else items
    size = made(Kind.MEMBER, SIZE_T, _copy(items), name=SIZE) if store.count is None else number(store.count)
    for use in uses:
        use.kind, use.variable, use.parts = Kind.INDEX, None, [named(begin), named(trip)]
    head = made(Kind.BLOCK, VOID, declared(begin, first), declared(count, size), declared(trip, number(0)))
    test = made(Kind.BINARY, SIZE_T, named(trip), named(count), name="<")
    return [head, test, made(Kind.STEP, SIZE_T, named(trip), name="++"), body]


def _is_call(node: Node, *names: str) -> bool:
    return node.kind is Kind.CALL and node.is_library and node.name in names


def iterator_parts(loop: Node) -> list[Node] | None:
    """The same for `for (auto it = items.begin(); it != items.end(); ++it)`, where the body only looks through `it`."""
    match loop.parts:
        case [Node(parts=[Node(kind=Kind.DECLARE, variable=walker, parts=[first])]), test, step, body] if walker:
            pass
        case _:
            return None
    if not (_is_call(first, "begin", "cbegin") and _is_call(test, "operator!=", "operator<") and first.parts):
        return None
    items, end, data = first.parts[0], test.parts[-1], first.parts[0].type.fields.get(DATA)
    is_whole = _is_call(end, "end", "cend") and end.parts and end.parts[0].is_like(items)
    is_walked = _is_call(step, "operator++") and step.parts[0].variable is walker is test.parts[0].variable
    looks = [n for n in body.walk() if _is_call(n, "operator*", "operator->") and len(n.parts) == 1]
    looks = [look for look in looks if look.parts[0].variable is walker]
    is_place = all(node.kind in (Kind.NAME, Kind.MEMBER) for node in items.walk())
    if not (data and data.type.target and is_whole and is_walked and is_place) or len(looks) != len(body.uses(walker)):
        return None
    element = Variable(walker.name, data.type.target, Storage.LOCAL, is_reference=True)
    for look in looks:
        look.extent = look.parts[0].extent if look.name == "operator->" else look.extent
        look.kind, look.name, look.variable, look.type, look.parts = Kind.NAME, "", element, element.type, []
    return range_parts(loop.extent.start, element, items, body)


class Range(NamedTuple):
    items: Node
    size: int | None  # If it is fixed.
    uses: list[Node]  # Of the element.


def parts_of_range(loop: Node) -> Range | None:
    if loop.name != "range" or loop.parts[0].kind is not Kind.BLOCK:
        return None
    begin, count, _ = loop.parts[0].parts
    first, size = begin.parts[0], count.parts[0].value
    uses = [node for node in loop.body.find(Kind.INDEX) if node.parts[0].variable is begin.variable]
    return Range(first.parts[0] if first.name == DATA else first, size if isinstance(size, int) else None, uses)
