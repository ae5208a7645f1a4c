"""Search for a smallest or largest element in many lanes at once, each of which remembers where it found its best.

The earliest of the best lanes is the trip on which the original last took its branch, with NaN and both zeros too.
That one trip is then run as it was written, so whatever else the branch records is right.
"""

from collections.abc import Iterator

from subfloor.analysis.source.c.scalars import Extreme, extreme_of
from subfloor.analysis.source.c.tree import Kind, Variable
from subfloor.analysis.source.c.variables import declared_in
from subfloor.features.fix.c.site import Rising, Site
from subfloor.features.fix.draft import MARK, Assumption, Change
from subfloor.features.fix.layout import shallower

_LANES = 32


def _search(site: Site, rising: Rising) -> tuple[Variable, Extreme] | None:
    """A body that does nothing but keep the best, and copy down fixed values and the counter when it does."""
    loop = site.loop
    if not loop.statements or any(access.is_store for access in loop.touched) or loop.maths:
        return None
    *declarations, statement = loop.statements
    if not all(node.kind is Kind.DECLARATIONS and node.is_written and site.is_pure(node) for node in declarations):
        return None
    inner = {rising.variable}.union(*map(declared_in, declarations))
    settings = statement.parts[1].statements if statement.kind is Kind.IF and len(statement.parts) == 2 else [statement]
    if not all(node.kind is Kind.ASSIGN and node.name == "=" and node.parts[0].variable for node in settings):
        return None
    if any(node.parts[0].variable in inner for node in settings):
        return None
    for node in settings:
        best = node.parts[0].variable
        found = best and extreme_of(node, best)
        if not (best and found) or found.comparison not in ("<", ">") or len(loop.scalars[best].assignments) > 1:
            continue
        if statement.kind is Kind.IF and found.test is not statement.parts[0].bare:  # Another test comes first.
            continue
        others = [*declarations, found.candidate, *(other.parts[1] for other in settings if other is not node)]
        names = (name for value in others for name in value.find(Kind.NAME))
        is_own = all(site.is_outside(name) or name.variable in inner for name in names)
        is_exact = found.candidate.bare.type.canonical == best.type.canonical and found.candidate.is_written
        if is_own and is_exact and best.type.is_number and all(map(site.is_pure, others)):
            return best, found
    return None


def changes(site: Site) -> Iterator[Change]:
    rising = site.rising
    if not rising or not site.loop.holds(rising.low) or not (search := _search(site, rising)):
        return
    (variable, found), counter, index = search, rising.name, rising.type
    name, own, beats = variable.name, variable.type.spelling, found.comparison
    best, at, rest = (site.fresh(word, f"{name}_{word}") for word in ("lanes", "found_at", "rest"))
    lane, winner, value = site.fresh("lane"), site.fresh("winner"), site.fresh("candidate")
    each, is_better = f"for (int {lane} = 0; {lane} < {_LANES}; {lane}++)", f"{value} {beats} {best}[{lane}]"
    trip = [
        f"const {index} {counter} = {rest} + {lane};",
        *map(site.source, site.loop.statements[:-1]),
        f"const {own} {value} = {site.source(found.candidate)};",
        f"{at}[{lane}] = {is_better} ? {counter} : {at}[{lane}];",
        f"{best}[{lane}] = {is_better} ? {value} : {best}[{lane}];",
    ]
    is_earlier = f"{best}[{lane}] == {best}[{winner}] && {at}[{lane}] < {at}[{winner}]"
    statement = site.loop.statements[0]
    original = shallower(
        site.text[
            statement.extent.start : site.span.end if statement is site.node.body else site.node.body.extent.end - 1
        ].rstrip(),
        site.step,
    )
    lanes = [
        f"{own} {best}[{_LANES}];",
        f"{index} {at}[{_LANES}];",
        f"int {winner} = 0;",
        site.braced(each, [f"{best}[{lane}] = {name};", f"{at}[{lane}] = {rest};"]),
        site.braced(f"for (; {rising.end} - {rest} >= {_LANES}; {rest} += {_LANES})", [MARK + site.braced(each, trip)]),
        site.braced(
            each,
            [
                f"if ({best}[{lane}] {beats} {best}[{winner}]) {winner} = {lane};",
                f"if ({is_earlier}) {winner} = {lane};",
            ],
        ),
        f"const {index} {counter} = {at}[{winner}];",
        original,
    ]
    drops_nan = found.test.kind is Kind.CALL and "fm" in found.test.name
    test = f"if ({rest} < {rising.end} && {rising.end} - {rest} >= {4 * _LANES}{f' && {name} == {name}' * drops_nan})"
    tail = site.copy(site.span, rising.head(start=rest), keeps_marks=False)
    patch = site.replaced([f"{index} {rest} = {rising.start};", site.braced(test, lanes), tail])
    summary = f"Search for `{name}` in {_LANES} lanes at once, and take the earliest of their best"
    # Which of two zeros `fmax` returns is the library's choice.
    yield Change("lanes", summary, patch, assumes=frozenset[Assumption](["reorder-floats"] if drops_nan else []))
