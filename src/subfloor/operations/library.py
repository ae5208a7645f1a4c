"""A built file held open to be browsed. Facts are worked out a slice at a time, so that every answer is quick."""

import os
import re
import time
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from subfloor.facts.expression import Expectation
from subfloor.facts.registry import Value
from subfloor.facts.selection import Selector
from subfloor.features.inspect.kernel_picture import KernelPicture, picture_of
from subfloor.host.files import stamp_of
from subfloor.loading import is_built, load
from subfloor.model.errors import SubfloorError
from subfloor.model.launch import Launch
from subfloor.model.program import Function, Input, Program, Unread
from subfloor.operations.inspect import FunctionReport, describe_quickly

_SLICE_SECONDS = 0.25


class Catalogue(NamedTuple):
    """In columns, which for a large library is a fraction of the size."""

    stamp: str
    names: list[str]
    symbols: list[str]  # Empty where it is the name.
    sizes: list[int]
    units: list[int]  # Each function's place in `origins` and `targets`.
    origins: list[str]
    files: list[str]  # The library or object of each origin, by its last name.
    targets: list[str]
    counts: dict[str, int]  # Functions for each target.
    gpus: list[str]
    unread: Sequence[Unread]


class Values(NamedTuple):
    values: list[Value | None]  # For the first functions that were asked about: at least one, and not always all.


class Detail(NamedTuple):
    function: FunctionReport
    kernel: KernelPicture | None


class Held(NamedTuple):
    """A file as it was when it was catalogued."""

    path: str
    stamp: str
    launch: Launch = Launch()


@lru_cache(maxsize=1)
def _loaded(path: str, stamp: str) -> Program:
    if not is_built(path):
        raise SubfloorError(f"{os.path.basename(path)} is not a built file. Open a library, wheel or GPU binary.")
    return load(Input(path))


@lru_cache(maxsize=1)
def _opened(held: Held) -> tuple[Selector, list[Function]]:
    program = _loaded(held.path, held.stamp)
    for unit in program.units:
        unit.launch = held.launch
    return Selector(program), program.functions


def _chosen(held: Held, numbers: Sequence[int]) -> tuple[Selector, list[Function]]:
    name = os.path.basename(held.path)
    if held.stamp != stamp_of(held.path):
        raise SubfloorError(f"{name} has changed since it was opened. Reload the page.")
    selector, functions = _opened(held)
    if not all(0 <= number < len(functions) for number in numbers):
        raise SubfloorError(f"{name} has only {len(functions)} functions.")
    return selector, [functions[number] for number in numbers]


def _place(origin: str, path: str) -> str:
    """A wheel's own name is long, and would crowd out its member's."""
    within = origin.removeprefix(path)
    return within[1:].replace(")", "", 1) if within.startswith("(") else os.path.basename(path) + within


def catalogue(path: str) -> Catalogue:
    """List the functions of a built file, for every target, without decoding any."""
    stamp = stamp_of(path)
    selector, functions = _opened(Held(path, stamp))
    units = {unit: number for number, unit in enumerate(selector.program.units)}
    names = [function.name for function in functions]
    counts = Counter(function.target for function in functions)
    origins = [_place(unit.origin, path) for unit in units]
    return Catalogue(
        stamp,
        names,
        ["" if function.symbol == name else function.symbol for function, name in zip(functions, names, strict=True)],
        [function.size for function in functions],
        [units[function.unit] for function in functions],
        origins,
        [os.path.basename(re.split(r"[(\[#]| \+?0x", origin)[0].strip()) for origin in origins],
        [unit.target.name for unit in units],
        {target.name: counts[target] for target in sorted(counts, key=lambda t: (t.arch, len(t.name), t.name))},
        [target.name for target in counts if target.is_gpu],
        selector.program.unread,
    )


def measure(held: Held, numbers: Sequence[int], fact: str) -> Values:
    """A fact, or any expression of facts, of functions given by their places in the catalogue."""
    expression = Expectation(fact)
    selector, functions = _chosen(held, numbers)
    selector.foresee(functions)
    values, deadline = [], time.monotonic() + _SLICE_SECONDS
    for function in functions:
        values.append(expression.evaluate(selector.scope(function)).value)
        if time.monotonic() > deadline:
            break
    return Values(values)


def one_function(held: Held, number: int) -> Detail:
    selector, functions = _chosen(held, [number])
    selector.foresee(functions)
    scope = selector.scope(functions[0])
    return Detail(describe_quickly(selector, scope, "intel"), picture_of(scope))
