"""Roll up a loop that was unrolled by hand. The same statements run on the same elements, in the same order."""

from collections.abc import Iterator

from subfloor.analysis.source.c.polynomial import Polynomial
from subfloor.analysis.source.c.tree import Kind, Node, Variable
from subfloor.features.fix.c.site import Site
from subfloor.features.fix.c.text import operand, statement_span
from subfloor.features.fix.draft import MARK, Change, Edit


def _is_later(site: Site, first: Node, later: Node, counter: Variable, by: int) -> bool:
    """Whether one is the other with the counter that much larger."""
    is_near = first.name in ("+", "-") and first.parts[0].variable is counter and first.parts[-1].value is not None
    if first.variable is counter or is_near:
        old, new = (site.loop.accesses.values.get(node) for node in (first, later))
        return isinstance(old, Polynomial) and new == old + by and later.type.canonical == first.type.canonical
    if not first.uses(counter):
        return first.is_like(later)
    one, other = ((node.kind, node.name, node.type.canonical, len(node.parts)) for node in (first, later))
    return one == other and all(
        _is_later(site, *pair, counter, by) for pair in zip(first.parts, later.parts, strict=True)
    )


def changes(site: Site) -> Iterator[Change]:
    counter, statements = site.counter, site.loop.statements
    if not counter or not counter.start or counter.comparison != "<" or not 1 < counter.step == len(statements):
        return
    variable, bound, first, times = counter.variable, counter.bound, statements[0], counter.step
    if counter.start.value != 0 or bound.type.canonical != variable.type.canonical or first.kind is not Kind.ASSIGN:
        return
    if not all(
        _is_later(site, first, one, variable, by) and site.is_pure(one.parts[1]) for by, one in enumerate(statements)
    ):
        return
    if not all(statement.is_written and site.is_pure(statement.parts[0]) for statement in statements):
        return
    end, limit = site.fresh(f"{variable.name}_end"), operand(site.source(bound), bound)
    gone = statement_span(site.text, first).end, statement_span(site.text, statements[-1]).end
    edits = [
        Edit(*site.node.parts[1].extent, f"{variable.name} < {end}"),
        Edit(*site.node.parts[2].extent, f"{variable.name}++"),
        Edit(*gone, ""),
    ]
    if "//" not in site.text[slice(*gone)] and "/*" not in site.text[slice(*gone)]:
        whole = f"const {variable.type.spelling} {end} = {limit} > 0 ? (({limit} - 1) / {times} + 1) * {times} : 0;"
        patch = site.replaced([whole, MARK + site.copy(site.span, edits, keeps_marks=False)])
        yield Change("reroll", f"Roll the {times} copies of the statement up into one", patch)
