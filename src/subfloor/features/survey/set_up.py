"""The functions of a library that run only while it is loaded."""

from collections.abc import Collection, Iterable

from subfloor.analysis import solver
from subfloor.features.audit.calls import Library, Linker, Routine
from subfloor.loading.native import NativeUnit
from subfloor.model.errors import Unknown
from subfloor.model.program import Function, Unit


def _named(routines: Iterable[Routine]) -> set[int]:
    return {address for routine in routines if routine.census for address in routine.data_addresses}


def _only_at_load(unit: NativeUnit, wanted: Collection[Function]) -> set[Function]:
    library = Library(unit.origin, unit)
    linker = Linker([library])

    def callees(routine: Routine) -> Iterable[Routine]:
        return filter(None, (linker.behind(library, *each) for each in routine.outline.destinations))

    roots = {root.routine for root in linker.roots(library)}
    early = solver.closure(roots, callees)
    found = {function for function in wanted if linker.at(library, function.entry) in early}
    if not found:
        return found
    # It is set-up code that hands out callbacks. To look for addresses in the rest would mean decoding it all.
    handed_out = {*library.exports.values(), *unit.image.pointers.values(), *_named(early)}
    every = (linker.at(library, function.entry) for function in unit.functions)
    lasting = [r for r in every if r not in early or (r.address in handed_out and r not in roots)]
    later = solver.closure(lasting, callees)
    return {function for function in found if linker.at(library, function.entry) not in later}


def only_at_load(unit: Unit, wanted: Collection[Function]) -> set[Function]:
    """Those that constructors or a module's set-up call, and nothing else is seen to."""
    try:
        return _only_at_load(unit, wanted) if isinstance(unit, NativeUnit) else set()
    except Unknown:
        return set()
