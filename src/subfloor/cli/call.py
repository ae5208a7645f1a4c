import json
import math
import re
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any, NamedTuple

from subfloor.cli.options import Answer, LimitOptions
from subfloor.features.lab.calls.image import Subject
from subfloor.features.lab.calls.inputs import OneOf, Span, has_several
from subfloor.host.files import required_text
from subfloor.model.errors import SubfloorError
from subfloor.operations.call import CallRequest, call, call_each
from subfloor.operations.fields import Option
from subfloor.operations.options import BuildOptions
from subfloor.views.call import rows, rows_of_each

_NUMBER = r"-?(?:0x[\da-fA-F]+|0b[01]+|\d+(?:\.\d+)?(?:[eE][-+]?\d+)?)"


def _finite(text: str) -> float:
    if math.isinf(number := float(text)):
        raise SubfloorError(f"{text} is too large for a double. For infinity, give inf.")
    return number


def _value(word: str) -> Any:
    word = word.strip()
    if found := re.fullmatch(r"out(?::(\d{1,18}))?", word):
        return {"out": found[1] and int(found[1])}
    if re.fullmatch(rf"{_NUMBER}(,{_NUMBER})+", word):
        return OneOf(tuple(dict.fromkeys(map(_value, word.split(",")))))
    if found := re.fullmatch(rf"({_NUMBER})\.\.({_NUMBER})(?::([1-9]\d{{0,17}}))?", word):
        low, high = _value(found[1]), _value(found[2])
        if not found[3]:
            return Span(low, high)
        if not (isinstance(low, int) and isinstance(high, int) and 0 <= (high - low) // int(found[3]) < 1 << 32):
            raise SubfloorError(f"Cannot step through {word}. Give integers, the lower first, as in 4..64:4.")
        return OneOf(range(low, high + 1, int(found[3])))
    if re.fullmatch(r"-?0(x[\da-fA-F]+|b[01]+)", word):
        return int(word, 0)
    if word in ("nan", "inf", "-inf"):
        return float(word)
    try:
        return json.loads(required_text(word[1:]) if word.startswith("@") else word, parse_float=_finite)
    except (ValueError, RecursionError):
        raise SubfloorError(
            f"The argument {word:.60} is not JSON. Write 0.5, '[1, 2]' or '\"text\"', with the shell's quotes."
        ) from None


def values_of(words: Sequence[str]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    positional, named = list[Any](), dict[str, Any]()
    for word in words:
        if found := re.fullmatch(r"(\w+)=(.*)", word, re.DOTALL):
            if found[1] in named:
                raise SubfloorError(f"{found[1]} is given twice.")
            named[found[1]] = _value(found[2])
        else:
            positional.append(_value(word))
    return tuple(positional), named


class Options(NamedTuple):
    path: Annotated[str, Option("FILE", "assembly, C, C++, an object or a shared library")]
    build: BuildOptions
    limits: LimitOptions
    values: Annotated[
        tuple[str, ...],
        Option("ARG", "JSON, NAME=JSON or @FILE; out or out:N; a set 4,8,16 or a range 0..9", is_verbatim=True),
    ] = ()
    function: Annotated[str, Option("-f --function NAME", "in place of the prototype's name")] = ""


def answer(options: Options, asked: partial[CallRequest]) -> Answer:
    subject, (positional, named) = (
        Subject(options.build.input(options.path), options.function),
        values_of(options.values),
    )
    request = asked(subject, positional=positional, named=named, limits=options.limits.limits)
    if has_several((*request.positional, *request.named.values())):
        several = call_each(request)
        return Answer(several, rows_of_each(several))
    report = call(request)
    return Answer(report, rows(report))
