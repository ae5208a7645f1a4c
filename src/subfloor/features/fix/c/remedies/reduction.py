"""`omp simd reduction`, for a sum or product of floats that nothing else in the loop reads.

It reorders that total alone, and claims that the trips are otherwise independent, which analysis has shown.
"""

import re
from collections.abc import Iterator

from subfloor.analysis.source.c.scalars import Role
from subfloor.analysis.source.c.variables import declared_in
from subfloor.features.fix.c.remedies.pragma import above, is_independent
from subfloor.features.fix.c.site import Site
from subfloor.features.fix.draft import Assumption, Change
from subfloor.model.wording import listed

SIMD_PRAGMA = re.compile(r"\bomp\b.*\bsimd\b")


def _clauses(site: Site) -> list[str] | None:
    loop, clauses = site.loop, dict[str, list[str]]()
    for variable, scalar in loop.scalars.items():
        if variable in declared_in(site.node) or (loop.counter and variable is loop.counter.variable):
            continue
        if scalar.role is Role.REDUCTION:
            clause = f"reduction({scalar.operator}:{{}})"
        elif scalar.role is Role.INDUCTION and (step := loop.trip.steps[variable].constant) is not None:
            clause = f"linear({{}}:{step})"
        elif scalar.role is Role.PRIVATE and not loop.variables.is_live_after(variable, site.node):
            clause = "private({})"
        else:
            return None
        clauses.setdefault(clause, []).append(variable.name)
    return [clause.format(", ".join(names)) for clause, names in clauses.items()]


def changes(site: Site) -> Iterator[Change]:
    loop, counter = site.loop, site.loop.counter
    # What one instance of a template needs, each must allow.
    totals = loop.having(Role.REDUCTION) if site.function.instance else loop.float_totals
    # The order of a float maximum decides more than rounding.
    if not totals or any(total.operator not in "+*" for total in totals) or not is_independent(site):
        return
    if not counter or not counter.start or not loop.is_fixed(counter.bound) or not loop.is_fixed(counter.start):
        return
    flags = () if site.settings.has_simd_pragmas else ("-fopenmp-simd",)
    would_wake_others = flags and SIMD_PRAGMA.search(site.text)
    is_live = loop.variables.is_live_after(counter.variable, site.node)
    if not would_wake_others and not is_live and (clauses := _clauses(site)):
        summary = f"Let {listed(f'`{total.variable.name}`' for total in totals)} be accumulated in any order"
        edit = above(site, " ".join(["omp simd", *clauses]))
        is_general = not any(access.is_store for access in loop.touched)
        assumes = frozenset[Assumption](["reorder-floats"])
        yield Change("reduction", summary, (edit,), flags, assumes, is_hint=True, is_general=is_general)
