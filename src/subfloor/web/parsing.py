"""A request's JSON as the record that a route declares."""

from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from subfloor.model.errors import SubfloorError

fields_of = cache(get_type_hints)
_NAMES = {str: "text", int: "a whole number", float: "a number", bool: "true or false"}


def parsed(kind: Any, value: Any, where: str = "The request") -> Any:
    origin, choices = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return None if value is None and NoneType in choices else parsed(choices[0], value, where)
    if origin is Literal:
        if value not in choices:
            raise SubfloorError(f"{where} must be one of {', '.join(map(str, choices))}.")
        return value
    if origin in (tuple, list):
        if not isinstance(value, list):
            raise SubfloorError(f"{where} must be a list.")
        return origin(parsed(choices[0], item, where) for item in value)
    if hasattr(kind, "_fields"):
        if not isinstance(value, dict):
            raise SubfloorError(f"{where} must be an object.")
        fields = fields_of(kind)
        if strange := sorted(value.keys() - fields.keys()):
            raise SubfloorError(f"{where} has no field '{strange[0]:.40}'. It has: {', '.join(fields)}.")
        if missing := sorted(fields.keys() - value.keys() - kind._field_defaults.keys()):
            raise SubfloorError(f"{where} needs the field '{missing[0]}'.")
        return kind(**{name: parsed(fields[name], item, f"'{name}'") for name, item in value.items()})
    if kind is not Any and type(value) is not kind and (kind, type(value)) != (float, int):
        raise SubfloorError(f"{where} must be {_NAMES[kind]}.")
    return value
