"""Which functions of a large built input are read. Most of a wheel is others' code, or one kernel many times over."""

import os
import re
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from subfloor.model.grouping import grouped
from subfloor.model.program import Function, Program, Unit
from subfloor.model.wording import listed, plural

LARGE_BYTES = 8 << 20
_CARRIED = re.compile(r"(\w\.libs|\.dylibs)/")  # Where auditwheel, delvewheel and delocate put what a wheel needs.


class Choice(NamedTuple):
    functions: Sequence[Function]
    notes: tuple[str, ...] = ()  # What was left out.


def is_carried(unit: Unit, program: Program) -> bool:
    return bool(_CARRIED.search(unit.origin.removeprefix(program.path)))


def library_of(unit: Unit) -> str:
    """The name of the innermost file that it is in."""
    return os.path.basename(re.split(r": |\)", unit.origin)[0].rpartition("(")[2])


def _without_carried(program: Program) -> Choice:
    own = [unit for unit in program.units if not is_carried(unit, program)]
    if len(own) in (0, len(program.units)):
        return Choice(program.functions)
    names = dict.fromkeys(library_of(unit) for unit in program.units if unit not in own)
    note = f"Libraries that it only carries were left out (--all reads them): {listed(names, 3)}."
    return Choice([function for unit in own for function in unit.functions], (note,))


def _likeness(function: Function) -> Hashable:
    """What a copy records of its spills is known without reading it."""
    resources = function.resources
    spills = resources and bool(resources.spill_marks or resources.parked_registers)
    return function.symbol, function.target.arch, spills


def _recency(function: Function) -> tuple[int, str, str]:
    return len(function.target.chip), function.target.name, library_of(function.unit)


def _newest_copies(functions: Sequence[Function]) -> Choice:
    older: set[Function] = set()
    for copies in grouped((_likeness(f), f) for f in functions if f.target.is_gpu).values():
        newest = max(map(_recency, copies))
        older.update(copy for copy in copies if _recency(copy) != newest)
    if not older:
        return Choice(functions)
    note = (
        "Each kernel was read for its vendor's newest GPU, and for the newest on which it spills. "
        f"{plural(len(older), 'other copy was', 'other copies were')} left out: --target picks a GPU, --all reads all."
    )
    return Choice([function for function in functions if function not in older], (note,))


def worth_reading(program: Program) -> Choice:
    if program.build or sum(function.size for function in program.functions) <= LARGE_BYTES:
        return Choice(program.functions)
    own = _without_carried(program)
    newest = _newest_copies(own.functions)
    return Choice(newest.functions, own.notes + newest.notes)
