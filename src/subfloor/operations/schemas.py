"""Requests that come as JSON: a record's schema, what is wrong with a value, and the record that a valid one means."""

import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal, get_args, get_origin, get_type_hints

from subfloor.model.errors import suggestion
from subfloor.model.wording import plural
from subfloor.operations.fields import Field, fields_of, is_record, without_none

if TYPE_CHECKING:
    from jsonschema import ValidationError

Schema = dict[str, Any]

_MAX_FAULTS = 5
_LIMITS = ("minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum")  # As in Bounds.
_SCALARS = {str: "string", bytes: "string", int: "integer", float: "number", bool: "boolean"}


def record(properties: dict[str, Schema], *required: str) -> Schema:
    return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}


def described(field: Field, known: Mapping[Any, Schema] = {}) -> Schema:
    """A field's schema, with what its option says."""
    schema, option = schema_of(field.hint, known), field.option
    if not option:
        return schema
    limits = zip(_LIMITS, option.bounds or (), strict=False)
    return {**schema, "description": option.help, **{word: limit for word, limit in limits if limit is not None}}


def schema_of(hint: Any, known: Mapping[Any, Schema] = {}) -> Schema:
    """`known` has the schemas of records that are not given field by field."""
    if hint in known:
        return known[hint]
    if hint is not without_none(hint):
        return {"anyOf": [schema_of(without_none(hint), known), {"type": "null"}]}
    if get_origin(hint) is Literal:
        return {"type": "string", "enum": list(get_args(hint))}
    if get_origin(hint) is tuple:
        return {"type": "array", "items": schema_of(get_args(hint)[0], known)}
    if is_record(hint):
        fields = list(fields_of(hint))
        return record({f.name: described(f, known) for f in fields}, *(f.name for f in fields if f.is_required))
    return {"type": "object" if get_origin(hint) is Mapping else _SCALARS[hint]}


def from_json(hint: Any, value: Any, builders: Mapping[Any, Any] = {}) -> Any:
    """The value must fit the schema. `builders` make the records that are not given field by field."""
    hint = without_none(hint)
    if value is None:
        return None
    if hint in builders:
        return builders[hint](value)
    if get_origin(hint) is tuple:
        return tuple(from_json(get_args(hint)[0], item, builders) for item in value)
    if is_record(hint):
        fields = get_type_hints(hint)
        return hint(**{name: from_json(fields[name], item, builders) for name, item in value.items()})
    return value.encode(errors="replace") if hint is bytes else int(value) if hint is int else value


def faults(schema: Schema, value: Any) -> str:
    """Sentences that say what to mend, or nothing if it fits."""
    from jsonschema import Draft202012Validator

    sentences = _sentences(Draft202012Validator(schema).iter_errors(value))
    return " ".join(dict.fromkeys(islice(sentences, _MAX_FAULTS)))


def _sentences(errors: Iterable["ValidationError"]) -> Iterator[str]:
    for error in errors:
        path, rule, given = error.json_path.lstrip("$."), error.validator_value, error.instance
        name, prefix = path or "The arguments", f"{path}." * bool(path)
        match error.validator:
            case "anyOf":  # A choice of the right type says more than the choices of a wrong one.
                fitting = [inner for inner in error.context if inner.path or inner.validator != "type"]
                yield from _sentences(fitting or error.context[:1])
            case "type":
                yield f"{name} must be a JSON {rule}, not {json.dumps(given):.40}."
            case "enum":
                yield f"{name} must be one of {', '.join(rule)}, not {json.dumps(given):.40}."
            case "required":
                yield " ".join(f"{prefix}{key} is missing." for key in rule if key not in given)
            case "additionalProperties":
                known = error.schema["properties"]
                key = next(key for key in given if key not in known)[:40]
                choices = ", ".join(known) or "none"
                yield f"There is no argument {prefix}{key}.{suggestion(key, known)} There are: {choices}."
            case "minItems" | "maxItems":
                is_fixed = error.schema.get("minItems") == error.schema.get("maxItems")
                wanted = "exactly" if is_fixed else "at least" if len(given) < rule else "at most"
                yield f"{name} has {plural(len(given), 'item')}, and needs {wanted} {rule}."
            case _:
                yield f"{name}: {error.message:.200}."
