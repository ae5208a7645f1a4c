"""Values for a prototype's parameters. What does not fit is refused, never padded, cut or wrapped."""

import io
import math
import numbers
import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

from subfloor.features.lab.elements import shortest
from subfloor.features.lab.prototypes.types import Parameter, Prototype, Scalar
from subfloor.model.errors import SubfloorError, suggestion
from subfloor.model.wording import listed, plural

Value = int | float | bytes | None
"""A scalar, the memory behind a pointer, or a null pointer."""

Tree = bytes | tuple["Tree", ...] | None
Sizes = int | tuple["Sizes", ...] | None

MAX_ARRAY_BYTES = 1 << 30
MAX_ROWS = 8192  # Each takes two of the child's memory mappings.
_SPECIAL = {"nan": math.nan, "inf": math.inf, "-inf": -math.inf}
_KINDS = {"signed": "bhilqn", "unsigned": "BHILQN", "bool": "?", "float": "fd"}


class Rows(bytes):
    """The elements behind a table of pointers, row after row."""

    sizes: Sizes  # The bytes of each row, nested as the tables are. None is a null pointer.

    def __new__(cls, data: bytes, sizes: Sizes) -> Self:
        made = super().__new__(cls, data)
        made.sizes = sizes
        return made

    def tree(self) -> Tree:
        stream = io.BytesIO(self)

        def cut(sizes: Sizes) -> Tree:
            return tuple(map(cut, sizes)) if isinstance(sizes, tuple) else None if sizes is None else stream.read(sizes)

        return cut(self.sizes)


def _leaves(tree: Tree) -> Iterator[bytes]:
    if isinstance(tree, bytes):
        yield tree
    for branch in tree if isinstance(tree, tuple) else ():
        yield from _leaves(branch)


def _sizes(tree: Tree) -> Sizes:
    return tuple(map(_sizes, tree)) if isinstance(tree, tuple) else None if tree is None else len(tree)


def shaped_like(old: Value, new: Value) -> Value:
    """Other elements in the same rows."""
    return Rows(new, old.sizes) if isinstance(old, Rows) and isinstance(new, bytes) else new


def number_of(scalar: Scalar, value: Any, name: str) -> int | float:
    if scalar.kind == "float":
        value = _SPECIAL.get(value, value) if isinstance(value, str) else value
        if isinstance(value, bool) or not isinstance(value, numbers.Real):
            raise SubfloorError(f"{name} must be a number, not {value!r:.40}.")
        try:
            return float(struct.unpack(scalar.code, struct.pack("<" + scalar.code, float(value)))[0])
        except OverflowError:
            raise SubfloorError(f"{name} is too large for {scalar.name}. For infinity, give inf.") from None
    if scalar.name == "char" and isinstance(value, str) and len(value) == 1 and value.isascii():
        return ord(value)
    if getattr(value, "shape", None) == ():
        value = value.item()
    if isinstance(value, float) and value.is_integer() and abs(value) < 1 << 53:
        value = int(value)
    if not isinstance(value, int) or (isinstance(value, bool) and scalar.kind != "bool"):
        raise SubfloorError(
            f"{name} must be {'true or false' if scalar.kind == 'bool' else 'an integer'}, not {value!r:.40}."
        )
    if not scalar.lowest <= value <= scalar.highest:
        raise SubfloorError(f"{name} is out of range: {scalar.name} holds {scalar.lowest} to {scalar.highest}.")
    return int(value)


def packed(scalar: Scalar, values: Sequence[int | float]) -> bytes:
    return struct.pack(f"<{len(values)}{scalar.code}", *values)


def unpacked(scalar: Scalar, data: bytes) -> list[Any]:
    return list(struct.unpack(f"<{len(data) // scalar.size}{scalar.code}", data))


def _flattened(value: Sequence[Any], rows: Sequence[int], name: str) -> Sequence[Any]:
    if not (rows and value and isinstance(value[0], list | tuple)):
        return value
    if any(not isinstance(row, list | tuple) or len(row) != rows[0] for row in value):
        raise SubfloorError(f"Each row of {name} must have {plural(rows[0], 'element')}.")
    return [item for row in value for item in _flattened(row, rows[1:], name)]


def _from_buffer(parameter: Parameter, value: Any, shape: Sequence[int]) -> bytes:
    scalar, name = parameter.type, parameter.name
    try:
        view = memoryview(value)
    except (TypeError, ValueError):
        text = " or a string" * (scalar.size == 1)
        raise SubfloorError(f"{name} must be an array of {scalar.name}{text}, not {value!r:.40}.") from None
    code = view.format.lstrip("@=<")
    is_bytes = scalar.kind == "void" or (
        (parameter.is_text or isinstance(value, bytes | bytearray)) and scalar.size == 1
    )
    if not (is_bytes and (view.itemsize == 1 or scalar.kind == "void") and "O" not in code) and (
        code not in _KINDS.get(scalar.kind, "") or view.itemsize != scalar.size
    ):
        raise SubfloorError(f"{name} must hold {scalar.name}, not {getattr(value, 'dtype', view.format)}. Convert it.")
    if len(shape) > 1 and view.ndim > 1 and view.shape != tuple(shape):
        raise SubfloorError(f"{name} must have the shape {tuple(shape)}, not {view.shape}.")
    return view.tobytes()


def _array(parameter: Parameter, value: Any, scalars: Mapping[str, int]) -> bytes | None:
    scalar, name = parameter.type, parameter.name
    shape = [bound.value(scalars) for bound in parameter.bounds]
    count = math.prod(shape) if shape else None
    if any(size < 0 for size in shape):
        raise SubfloorError(f"A bound of '{parameter}' is negative.")
    if value is None and not count:
        return None
    if isinstance(value, dict) and list(value) == ["out"] and not parameter.is_const:
        size = (parameter.record_bytes or count) if value["out"] is None else value["out"]
        if type(size) is not int or not 0 <= size * scalar.size <= MAX_ARRAY_BYTES:
            raise SubfloorError(f'Give {name} a length of 1 GiB at most: out:16, or in JSON {{"out": 16}}.')
        data = bytes(size * scalar.size)
    elif isinstance(value, str) and scalar.size == 1 and scalar.kind != "bool":
        try:
            data = value.encode(errors="surrogateescape")
        except UnicodeError:
            raise SubfloorError(f"{name} is not valid Unicode. Give its bytes as an array.") from None
        data += b"\0" * (count != len(data))
    elif isinstance(value, list | tuple | range):
        items = _flattened(value, shape[1:], name)
        data = packed(scalar, [number_of(scalar, item, f"{name}[{at}]") for at, item in enumerate(items)])
    else:
        data = _from_buffer(parameter, value, shape)
        # As ctypes and C's literals do, so that b"text" is a string.
        data += b"\0" * (isinstance(value, bytes) and parameter.is_text and count is None)
    if count is not None and len(data) != count * scalar.size:
        raise SubfloorError(f"'{parameter}' needs {plural(count, 'element')}, and got {len(data) // scalar.size:,}.")
    if len(data) < (parameter.record_bytes or 0):
        raise SubfloorError(f"{name} points to {parameter.record_bytes:,} bytes, and got {len(data):,}.")
    if len(data) > MAX_ARRAY_BYTES:
        raise SubfloorError(f"{name} is larger than the limit for an array, 1 GiB.")
    return data


def _tree(parameter: Parameter, value: Any, scalars: Mapping[str, int]) -> Tree:
    if not parameter.tables:
        return _array(parameter, value, scalars)
    name, count = parameter.name, bound.value(scalars) if (bound := parameter.tables[0]) else None
    if value is None and not count:
        return None
    if isinstance(value, dict) and value == {"out": None}:
        if count is None or count > MAX_ROWS:
            raise SubfloorError(f"Give {name} as an array of {MAX_ROWS:,} rows at most, or bound it: (*{name}[h])[w].")
        value = [value] * count
    if not (isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 1):
        raise SubfloorError(f"{name} is a table of pointers. Give an array of rows, such as [[1, 2], [3, 4]].")
    if count not in (None, len(value)):
        raise SubfloorError(f"'{parameter}' needs {plural(count or 0, 'row')}, and got {len(value):,}.")
    return tuple(_tree(parameter.row._replace(name=f"{name}[{n}]"), row, scalars) for n, row in enumerate(value))


def _memory(parameter: Parameter, value: Any, scalars: Mapping[str, int]) -> bytes | None:
    tree = _tree(parameter, value, scalars)
    if not isinstance(tree, tuple):
        return tree
    rows = list(_leaves(tree))
    if len(rows) > MAX_ROWS or sum(map(len, rows)) > MAX_ARRAY_BYTES:
        raise SubfloorError(f"{parameter.name} is larger than the limit: {MAX_ROWS:,} rows, and 1 GiB in all.")
    return Rows(b"".join(rows), _sizes(tree))


def by_name(prototype: Prototype, positional: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any]:
    names = [parameter.name for parameter in prototype.parameters]
    if len(positional) > len(names):
        raise SubfloorError(f"{prototype.name} takes {plural(len(names), 'argument')}, and got {len(positional)}.")
    for name in named:
        if name not in names:
            raise SubfloorError(f"{prototype.name} has no parameter {name}.{suggestion(name, names)}")
        if name in names[: len(positional)]:
            raise SubfloorError(f"{name} is given twice, by position and by name.")
    return {**dict(zip(names, positional, strict=False)), **named}


def _measures(parameter: Parameter) -> str | None:
    """The parameter that is this array's whole bound."""
    bounds = parameter.tables[:1] or parameter.bounds
    return bounds[0].text if len(bounds) == 1 and bounds[0] and bounds[0].names == [bounds[0].text] else None


def _shown_lengths(parameter: Parameter, value: Any) -> Iterator[tuple[str, int]]:
    name = _measures(parameter)
    if value is None or (isinstance(value, dict) and value == {"out": None}):
        return
    if not parameter.tables and name:
        count = len(_array(parameter._replace(bounds=()), value, {}) or b"") // parameter.type.size
        yield name, count - (isinstance(value, str) or (isinstance(value, bytes) and parameter.is_text))
    elif parameter.tables and (isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 1):
        yield from [(name, len(value))] if name else []
        yield from _shown_lengths(parameter.row, value[0]) if len(value) else ()


def implied_lengths(prototype: Prototype, given: Mapping[str, Any]) -> dict[str, int]:
    found: dict[str, int] = {}
    for parameter in prototype.parameters:
        if any(name not in given and name not in found for bound in parameter.stated_bounds for name in bound.names):
            shown = _shown_lengths(parameter, given.get(parameter.name))
            found = {name: count for name, count in shown if name not in given} | found
    return found


def bind(prototype: Prototype, given: Mapping[str, Any]) -> list[Value]:
    """A length that an array shows may be left out, and so may a writable array with a bound, which starts as zeros."""
    bounded = (p for p in prototype.parameters if p.bounds and not p.is_open)
    outputs: dict[str, Any] = {p.name: {"out": None} for p in bounded if not p.is_const}
    sized = {name: value for name, value in given.items() if not (isinstance(value, dict) and value == {"out": None})}
    given = {**outputs, **implied_lengths(prototype, sized), **given}
    if missing := [parameter.name for parameter in prototype.parameters if parameter.name not in given]:
        raise SubfloorError(f"{prototype} needs a value for {listed(missing)}.")
    scalars: dict[str, Any] = {
        p.name: number_of(p.type, given[p.name], p.name) for p in prototype.parameters if not p.is_pointer
    }
    return [_memory(p, given[p.name], scalars) if p.is_pointer else scalars[p.name] for p in prototype.parameters]


def plain(parameter: Parameter, value: Any) -> Any:
    """As JSON can hold it. A float has the fewest digits that name it."""
    scalar = parameter.type
    if isinstance(value, Rows | tuple):
        rows: Any = value.tree() if isinstance(value, Rows) else value
        return [plain(parameter.row, row) for row in rows]
    if isinstance(value, bytes):
        if parameter.is_text:
            return value.rstrip(b"\0").decode(errors="backslashreplace")
        return [plain(parameter._replace(is_pointer=False), item) for item in unpacked(scalar, value)]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if isinstance(value, float) and scalar.size == 4:
        return shortest(value, 4)
    return bool(value) if scalar.kind == "bool" and not parameter.is_pointer else value


def element_name(parameter: Parameter, value: bytes, index: int) -> str:
    """Of the element at this index, counted through all its rows."""
    name, at, tree = parameter.name, index * parameter.type.size, value.tree() if isinstance(value, Rows) else value
    while isinstance(tree, tuple):
        for number, row in enumerate(tree):
            if at < (size := sum(map(len, _leaves(row)))):
                name, tree = f"{name}[{number}]", row
                break
            at -= size
    return f"{name}[{at // parameter.type.size}]"


def _schema(parameter: Parameter) -> dict[str, Any]:
    scalar = parameter.type
    if parameter.tables:
        return {"type": "array", "items": _schema(parameter.row), "description": str(parameter)}
    schema: dict[str, Any] = {"type": {"float": "number", "bool": "boolean"}.get(scalar.kind, "integer")}
    if schema["type"] == "integer":
        schema |= {"minimum": scalar.lowest, "maximum": scalar.highest}
    for bound in parameter.bounds[::-1] or [None] * parameter.is_pointer:
        schema = {"type": "array", "items": schema}
        if bound and not bound.names:
            schema |= dict.fromkeys(("minItems", "maxItems"), bound.value({}))
    schema = {"type": "string"} if parameter.is_text and len(parameter.bounds) < 2 else schema
    if not parameter.is_pointer or parameter.is_const:
        return {**schema, "description": str(parameter)}
    if parameter.bounds:
        return {**schema, "description": f"{parameter}; leave it out if it is only an output"}
    out = {"type": "object", "properties": {"out": {"type": "integer", "minimum": 0}}, "required": ["out"]}
    return {"anyOf": [schema, out], "description": f'{parameter}; {{"out": N}} is an output of N elements'}


def json_schema(prototype: Prototype) -> dict[str, Any]:
    """Of the named arguments that `bind` takes."""
    implied = {_measures(parameter) for parameter in prototype.parameters if parameter.is_const}
    return {
        "type": "object",
        "properties": {parameter.name: _schema(parameter) for parameter in prototype.parameters},
        "required": [
            p.name for p in prototype.parameters if p.name not in implied and (p.is_const or p.is_open or not p.bounds)
        ],
        "additionalProperties": False,
    }
