"""How a request's fields are described, once, for the command line, its help and completion, and models' tools."""

from collections.abc import Iterator
from types import NoneType, UnionType
from typing import Annotated, Any, NamedTuple, Union, get_args, get_origin


class Bounds(NamedTuple):
    least: int | None = None
    above: int | None = None
    most: int | None = None
    below: int | None = None

    def admits(self, number: float) -> bool:
        return (
            (self.least is None or number >= self.least)
            and (self.above is None or number > self.above)
            and (self.most is None or number <= self.most)
            and (self.below is None or number < self.below)
        )

    def __str__(self) -> str:
        words = ("at least", "above", "at most", "below")
        return " and ".join(f"{word} {limit:,}" for word, limit in zip(words, self, strict=True) if limit is not None)


class Option(NamedTuple):
    """The field's type says the rest: a bool is a switch, a tuple may be repeated, and a Literal lists the choices."""

    usage: str  # "-f --function NAME"; "FILE" without a flag; "--" for all that follows that; "" for JSON alone.
    help: str
    offered: bool = False  # A model may set it. So a new field that names a file is not exposed by accident.
    bounds: Bounds | None = None
    is_verbatim: bool = False  # Its value may start with a dash.
    is_list: bool = False  # Repeating it is the same as a list with commas.


class Field(NamedTuple):
    name: str
    hint: Any
    option: Option | None
    is_required: bool
    default: Any


def fields_of(record: Any) -> Iterator[Field]:
    for name, hint in record.__annotations__.items():
        plain, option = get_args(hint) if get_origin(hint) is Annotated else (hint, None)
        yield Field(name, plain, option, name not in record._field_defaults, record._field_defaults.get(name))


def is_record(hint: Any) -> bool:
    return hasattr(hint, "_fields")


def without_none(hint: Any) -> Any:
    return next(a for a in get_args(hint) if a is not NoneType) if get_origin(hint) in (Union, UnionType) else hint
