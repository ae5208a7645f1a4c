"""Seeded random arguments for a prototype."""

import math
import random
import re
from array import array
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

from subfloor.features.lab.prototypes.types import Parameter, Prototype, Scalar
from subfloor.features.lab.prototypes.values import (
    MAX_ARRAY_BYTES,
    MAX_ROWS,
    Value,
    bind,
    by_name,
    implied_lengths,
    number_of,
)
from subfloor.model.errors import SubfloorError

_LENGTH = re.compile(r"n|cnt|(\w+_)?(len|length|count|size|bytes)|n_?(elems|elements|items|bytes)|num(_\w+)?", re.I)
_DISTINCT = 65521  # A longer array repeats, with a period that no branch predictor or vector width matches.


class Domain(NamedTuple):
    """What arguments may be."""

    fixed: Mapping[str, Any] = {}
    ranges: Mapping[str, tuple[float, float]] = {}  # Of a scalar, a length, or an array's elements; ends included.
    is_finite: bool = True
    sets: Mapping[str, Sequence[Any]] = {}  # The only values of a scalar, a length, or an array's elements.


class Span(NamedTuple):
    """An argument that may be any number between two, ends included."""

    low: float
    high: float


class OneOf(NamedTuple):
    """An argument that may be any of these."""

    values: Sequence[Any]


def spread(name: str, value: Any) -> Any:
    """A set or a range as JSON writes it: {"set": [4, 8]} or {"range": [1, 9]}. Any other value stays as it is."""
    if not isinstance(value, dict) or value.keys().isdisjoint(("set", "range")):
        return value
    (kind, numbers), *others = value.items()
    is_list = isinstance(numbers, list) and numbers and all(type(one) in (int, float) for one in numbers)
    if others or not is_list or (kind == "range" and len(numbers) != 2):
        raise SubfloorError(f'Cannot read the values of {name}. Write {{"set": [4, 8, 16]}} or {{"range": [1, 9]}}.')
    return Span(*numbers) if kind == "range" else OneOf(tuple(dict.fromkeys(numbers)))


def has_several(values: Iterable[Any]) -> bool:
    return any(isinstance(value, OneOf | Span) for value in values)


def domain_of(prototype: Prototype, given: Mapping[str, Any]) -> Domain:
    fixed = {name: value for name, value in given.items() if not isinstance(value, Span | OneOf)}
    ranges = {name: value for name, value in given.items() if isinstance(value, Span)}
    sets = {name: value.values for name, value in given.items() if isinstance(value, OneOf)}
    return checked_domain(prototype, Domain(fixed, ranges, sets=sets))


def combinations(prototype: Prototype, domain: Domain, most: int) -> list[Domain]:
    """One for each way to fix the scalars that have a set; none if that makes more than `most`."""
    names = [p.name for p in prototype.parameters if p.name in domain.sets and not p.is_pointer]
    if math.prod(len(domain.sets[name]) for name in names) > most:
        return []
    chosen = (dict(zip(names, values, strict=True)) for values in product(*(domain.sets[name] for name in names)))
    return [domain._replace(fixed={**each, **domain.fixed}) for each in chosen]


def length_names(prototype: Prototype) -> list[str]:
    """The parameters in bounds, and those that by their name or type count the arrays that have none."""
    integers = [p for p in prototype.parameters if p.is_integer]
    names = [p.name for p in integers if p.name in prototype.lengths]
    if not any(p.is_open for p in prototype.parameters):
        return names
    likely = [p.name for p in integers if _LENGTH.fullmatch(p.name)]
    likely = likely or [p.name for p in integers if p.type.name == "size_t"]
    has_array = any(p.is_open and not p.is_text for p in prototype.parameters)
    unnamed = [p.name for p in integers if len(integers) == 1 and has_array and re.fullmatch(r"arg\d+", p.name)]
    return list(dict.fromkeys([*names, *(likely or unnamed)]))


def _edges(scalar: Scalar, is_finite: bool, is_element: bool) -> list[float]:
    if scalar.kind != "float":
        half = 1 << 4 * scalar.size
        near = (0, 1, -1, 2, half - 1, half, scalar.lowest, scalar.lowest + 1, scalar.highest, scalar.highest - 1)
        return [n for n in (*near, scalar.highest // 2 + 1) if scalar.lowest <= n <= scalar.highest]
    tiny, huge = (2.0**-149, 2.0**127) if scalar.size == 4 else (2.0**-1074, 2.0**1023)
    # Huge elements would make a sum depend on its order.
    extremes = [] if is_element else [huge, -huge]
    return [0.0, -0.0, 1.0, -1.0, 0.5, tiny, *extremes, *([] if is_finite else [math.inf, -math.inf, math.nan])]


def _draw(p: Parameter, count: int, rng: random.Random, domain: Domain, is_harsh: bool) -> list[Any]:
    if p.name in domain.sets:
        return [number_of(p.type, value, p.name) for value in rng.choices(domain.sets[p.name], k=count)]
    scalar, is_float = p.type, p.type.kind == "float"
    edges = _edges(scalar, domain.is_finite or rng.random() < 0.7, p.is_pointer)
    style = rng.choice(("mild", "small", "wide", "edges", "mixed")) if is_harsh else "mild"
    low: Any
    high: Any
    if p.name in domain.ranges:
        low, high = domain.ranges[p.name]
        edges = [low, high, *(edge for edge in edges if low <= edge <= high)]
    elif p.is_text:
        low, high, edges = 32, 126, [1, 32, 48, 57, 64, 65, 90, 91, 96, 97, 122, 123, 127]
    elif is_float:
        reach = 1000.0 if style == "wide" and not p.is_pointer else 1.0
        low, high = (-reach, reach) if is_harsh else (0.5, 1.5)
    elif style in ("wide", "mixed") or scalar.size == 1:
        low, high = scalar.lowest, scalar.highest
    else:
        reach = 4 if style == "small" else 1000
        low, high = max(scalar.lowest, -reach) if is_harsh or p.is_pointer else 1, reach
    share = {"edges": 1, "mixed": 0.15}.get(style, 0)
    pick = rng.uniform if is_float else rng.randint
    return [rng.choice(edges) if share and rng.random() < share else pick(low, high) for _ in range(count)]


def checked_domain(prototype: Prototype, domain: Domain) -> Domain:
    by_name(prototype, (), domain.fixed)
    by_name(prototype, (), domain.ranges)
    by_name(prototype, (), domain.sets)
    for p in prototype.parameters:
        values = domain.sets.get(p.name, [0])
        if not values:
            raise SubfloorError(f"The set of values for {p.name} is empty.")
        for value in (values[0], values[-1]) if isinstance(values, range) else values:
            number_of(p.type, value, p.name)
        low, high = domain.ranges.get(p.name, (0, 0))
        is_whole = isinstance(low, int) and isinstance(high, int) and p.type.lowest <= low and high <= p.type.highest
        if not (low <= high and (math.isfinite(high - low) if p.type.kind == "float" else is_whole)):
            raise SubfloorError(f"The range of {p.name} must be two finite values of {p.type.name}, the lower first.")
    return domain


def _elements(p: Parameter, count: int, rng: random.Random, domain: Domain, is_harsh: bool) -> bytearray:
    items = array(p.type.code, _draw(p, min(count, _DISTINCT), rng, domain, is_harsh))
    return bytearray((items * (count // _DISTINCT + 1))[:count])


def _rows(p: Parameter, data: bytearray, tables: Sequence[int], is_closed: bool) -> Any:
    """The elements, dealt out in equal rows. `is_closed` gives each the closing zero of a string."""
    if not tables:
        code: Any = "?" if p.type.kind == "bool" else p.type.code
        return memoryview(data + b"\0" if is_closed else data).cast(code)
    step = len(data) // max(tables[0], 1)
    return [_rows(p, data[n * step : (n + 1) * step], tables[1:], is_closed) for n in range(tables[0])]


def arguments(prototype: Prototype, size: int, rng: random.Random, domain: Domain, is_harsh: bool) -> list[Value]:
    """With every free length at `size`. Harsh ones have edge values, and unequal lengths where there are several."""
    given = {**implied_lengths(prototype, domain.fixed), **domain.fixed}
    lengths = length_names(prototype)
    unbounded = [p for p in prototype.parameters if p.is_open and not p.tables]
    for p in unbounded:
        if isinstance(value := given.get(p.name), list | str):
            size = len(value)
    free = [p for p in prototype.parameters if p.name in lengths and p.name not in given]
    for p in prototype.parameters:
        if p in free and p.name not in domain.sets:
            low, high = domain.ranges.get(p.name, (0, p.type.highest))
            wanted = rng.randint(0, size) if is_harsh and p is not free[0] and not unbounded else size
            if p.name in domain.ranges and not low <= wanted <= high:
                wanted = _draw(p, 1, rng, domain, is_harsh)[0]
            if wanted > high and not is_harsh:
                raise SubfloorError(f"'{p}' cannot hold the size {size:,}.")
            given[p.name] = int(min(max(wanted, low), high))
        elif not p.is_pointer and p.name not in given:
            given[p.name] = _draw(p, 1, rng, domain, is_harsh)[0]
    scalars = tuple(p for p in prototype.parameters if not p.is_pointer)
    numbers: Any = bind(Prototype(prototype.result, scalars), given)
    known = {p.name: number for p, number in zip(scalars, numbers, strict=True)}
    for p in prototype.parameters:
        if p.is_pointer and p.name not in given:
            if p.record_bytes is not None and not p.tables:
                # Random bytes would be wild pointers and lengths.
                given[p.name] = bytes(p.record_bytes) or None
                continue
            unsaid = max((known[n] for n in lengths), default=size)
            tables = [max(bound.value(known) if bound else unsaid, 0) for bound in p.tables]
            row = [bound.value(known) for bound in p.bounds] or [p.record_bytes or unsaid]
            count = max(math.prod(row), 0) * math.prod(tables)
            if count * p.type.size > MAX_ARRAY_BYTES or math.prod(tables) > MAX_ROWS:
                raise SubfloorError(
                    f"At the size {size:,}, {p.name} is larger than the limit for an array, 1 GiB or {MAX_ROWS:,} rows."
                )
            data = bytearray(count) if p.record_bytes else _elements(p, count, rng, domain, is_harsh)
            given[p.name] = _rows(p, data, tables, p.is_text and not p.bounds and not lengths)
    return bind(prototype, given)
