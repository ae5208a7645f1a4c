"""For a loop that can end early: test a block of trips at once, and do their work only if none of them would end it.

The first trips are left to the loop as it was, so that an exit among them costs what it did, and a later one hardly
more. So are the block in which it ends, and the rest. The test reads nothing that the loop changes and cannot overflow,
so it can be made early. It does read past the trip that ends the loop: that is within an array of known size, or else
needs the user's word.
"""

from collections.abc import Iterator

from subfloor.analysis.source.c.accesses import Access
from subfloor.analysis.source.c.polynomial import Polynomial
from subfloor.analysis.source.c.tree import JUMPS, PLACES, Kind, Node, Sort, Storage
from subfloor.analysis.source.c.variables import assigned_in
from subfloor.features.fix.c.remedies.maths_flags import reads_status_flags
from subfloor.features.fix.c.site import Site
from subfloor.features.fix.c.text import operand, statement_span, term
from subfloor.features.fix.draft import MARK, Assumption, Change, Edit
from subfloor.model.no_return import is_known_not_to_return

_BLOCK, _FIRST = 32, 256
_FLAGS = {1: "char", 2: "short", 8: "long long"}  # As wide as what is tested, so that lanes need no packing.


def _ends(site: Site, statement: Node) -> bool:
    if statement.kind is not Kind.IF or len(statement.parts) != 2 or not statement.body.statements:
        return False
    last = statement.body.statements[-1]
    stays = any(jump not in site.loop.exits for jump in statement.find(*JUMPS)) or statement.find(Kind.LABEL)
    is_fatal = last.kind is Kind.CALL and last.is_library and is_known_not_to_return(last.name)
    return not stays and (last in site.loop.exits or is_fatal)


def _is_harmless(node: Node) -> bool:
    """On any values. Subscripts are judged apart."""
    if node.value is not None or node.kind in PLACES:
        return True
    is_integer = node.type.sort is Sort.INTEGER
    may_fail = node.name in ("/", "%", "<<", ">>") or (node.type.is_signed and node.name in ("+", "-", "*"))
    may_fail |= node.kind is Kind.CALL or (node.kind is Kind.CAST and node.parts[0].type.sort is Sort.FLOAT)
    return not (is_integer and may_fail) and node.type.is_number and all(map(_is_harmless, node.parts))


def _is_within(site: Site, load: Access) -> bool:
    array, (first, *steps) = load.address.base.variable, load.address.steps
    if not array or array.storage not in (Storage.GLOBAL, Storage.STATIC) or first != Polynomial():
        return False
    own = array.type
    for step in steps:
        if not (isinstance(step, Polynomial) and own.count and own.target):
            return False
        if not site.loop.holds(step) or not site.loop.holds(step * -1 + own.count - 1):
            return False
        own = own.target
    return True


def changes(site: Site) -> Iterator[Change]:
    loop, counter = site.loop, site.loop.counter
    ending = [statement for statement in loop.statements if _ends(site, statement)]
    if len(ending) != 1 or not (counter and counter.start and site.is_copyable) or reads_status_flags(site):
        return
    (test, arm), rest = ending[0].parts, [statement for statement in loop.statements if statement is not ending[0]]
    variable, start, bound = counter.variable, counter.start, counter.bound
    low = loop.accesses.ranges[loop.trip.symbol].low
    is_known = all(node.is_in(arm) for node in loop.accesses.unknown) and not loop.reloads
    is_counted = (counter.step, counter.comparison) == (1, "<") and low is not None and loop.holds(low)
    is_counted &= site.is_plain(bound) and site.is_outside(bound) and variable in loop.trip.steps
    is_counted &= bound.type.canonical == variable.type.canonical
    if not (is_known and is_counted) or any(statement.find(*JUMPS) for statement in rest):
        return
    changed = assigned_in(rest).keys()
    loads = [access for access in loop.touched if access.node.is_in(test)]
    is_steady = changed.isdisjoint(name.variable for name in test.find(Kind.NAME)) and all(
        d.first.node.is_in(arm) or d.second.node.is_in(arm) for d in loop.dependences_of(test)
    )
    strides = [(loop.stride(load), load.is_conditional) for load in loads]
    is_regular = all(stride is not None and stride.constant is not None and not is_rare for stride, is_rare in strides)
    is_written = all(node.is_written for node in (start, bound, test, *site.node.parts[1:3], *rest))
    if not (loads and is_steady and is_regular and is_written and site.is_pure(test) and _is_harmless(test)):
        return
    name, own, end = variable.name, variable.type.spelling, term(site.source(bound), bound)
    block, found = site.fresh("block", f"{name}_block"), site.fresh("ends")
    each = f"for ({own} {name} = {block}; {name} < {block} + {_BLOCK}; {name}++)"
    is_truth = test.bare.name in ("<", "<=", ">", ">=", "==", "!=", "!", "&&", "||")
    tested = site.source(test) if is_truth else f"{operand(site.source(test), test)} != 0"
    lines = [
        f"{_FLAGS.get(max(load.node.type.size for load in loads), 'int')} {found} = 0;",
        f"{MARK}{each}\n{site.margin}{site.step}{found} |= {tested};",
        f"if ({found}) break;",
    ]
    work = [site.text[slice(*statement_span(site.text, statement))] for statement in rest]
    lines += [MARK + site.braced(each, work)] if work else []
    blocks = site.braced(f"for (; {block} < {end} && {end} - {block} >= {_BLOCK}; {block} += {_BLOCK})", lines)
    tail = site.copy(site.span, [Edit(*start.extent, block)], keeps_marks=False)
    first, head = site.fresh("first_end"), site.node.parts
    heads = [Edit(*start.extent, block), Edit(*head[1].extent, f"{name} < {first}")]
    opening = [
        f"{own} {block} = {site.source(start)};",
        f"const {own} {first} = {block} < {end} && {end} - {block} > {_FIRST} ? {block} + {_FIRST} : {end};",
        site.copy(site.span, [*heads, Edit(*head[2].extent, f"{block} = ++{name}")], keeps_marks=False),
    ]
    breaks = any(jump.kind is Kind.BREAK for jump in loop.exits)
    later = [site.braced(f"if ({block} >= {first})", [blocks, tail])] if breaks else [blocks, tail]
    patch = site.replaced([*opening, *later])
    moving = (load for load, (stride, _) in zip(loads, strides, strict=True) if stride != Polynomial())
    assumes = frozenset[Assumption]([] if all(_is_within(site, load) for load in moving) else ["readable"])
    summary = f"After the first {_FIRST} trips, test {_BLOCK} at once for the end"
    yield Change("look ahead", summary, patch, assumes=assumes)
