"""Which calling convention a function keeps to: its platform's, unless it is declared with another."""

import re
from collections.abc import Callable, Iterable

from subfloor.analysis.source.sources import Sources
from subfloor.model.debug import Debug, Location
from subfloor.model.instruction import Convention, Form
from subfloor.model.names import bare_name
from subfloor.model.program import Function

_ATTRIBUTE = re.compile(r"\b(?:__)?(ms|sysv)_abi(?:__)?\b")
_OPTION = re.compile(r"-mabi=(ms|sysv)\b")
_END_OF_HEAD = re.compile(r"[;{]")
_NAMES = {"ms": "windows", "sysv": "sysv"}
_MAX_HEAD_LINES = 5
_MAX_MACROS = 8  # One within another.


def stated_convention(function: Function, debug: Debug, sources: Sources, forms: Callable[[], Iterable[Form]]) -> str:
    """Its name among those of the instruction set; empty for the platform's."""
    if function.name_traits.may_be_go and function.unit.holds_go:
        return "go"
    if function.unit.has_variant_convention(function.entry):
        return "scalable" if any(form.is_scalable for form in forms()) else "vector"
    if debug.convention or not debug.producer.startswith("GNU C"):
        return debug.convention
    # gcc leaves it out of the debug information.
    found = _ATTRIBUTE.findall(_head(function, debug, sources)) or _OPTION.findall(debug.producer)
    return _NAMES[found[-1]] if found else ""


def conventions_by_macros(function: Function, debug: Debug, sources: Sources) -> set[str]:
    """Those that the macros in the head of a definition may state to gcc. An empty name is for stating none."""
    if debug.convention or not debug.producer.startswith("GNU C") or not (place := _place(function, debug)):
        return {""}
    file = place.file

    def stated_by(text: str, within: frozenset[str]) -> set[str]:
        found = {_NAMES[name] for name in _ATTRIBUTE.findall(text)[-1:]} or {""}
        for word in set(re.findall(r"[A-Za-z_]\w*", text)) - within if len(within) < _MAX_MACROS else ():
            names = {name for body in sources.definitions(word, file) for name in stated_by(body, within | {word})}
            found = {outer or inner for outer in found for inner in names or {""}}
        return found

    return stated_by(_head(function, debug, sources), frozenset())


def is_unread(function: Function, debug: Debug, sources: Sources) -> bool:
    """Whether only the source would show its convention, and that is missing."""
    place = debug.producer.startswith("GNU C") and not debug.convention and _place(function, debug)
    return bool(place and sources.lines(place.file) is None)


def _place(function: Function, debug: Debug) -> Location | None:
    """gcc gives no declaration to a function that came out equal to another."""
    return debug.declared or next(reversed(debug.frames(function.entry)), None)


def _head(function: Function, debug: Debug, sources: Sources) -> str:
    """The text of a definition up to its name. What follows may be about a parameter."""
    if not (place := _place(function, debug)):
        return ""
    lines = (sources.line(place.file, number) or "" for number in range(place.line - _MAX_HEAD_LINES, place.line + 1))
    text = re.sub(r"(?s)/\*.*?\*/|//[^\n]*", " ", "\n".join(lines))
    last_line = text.rfind("\n") + 1
    name = re.compile(rf"\b{re.escape(bare_name(function.symbol))}\s*[(),]")
    end = name.search(text, last_line if debug.declared else 0) or _END_OF_HEAD.search(text, last_line)
    return re.split(r"[;{}]|\*/|#(?:\\\n|.)*", text[: end.start()] if end else text)[-1]


def _of_go(usual: Convention) -> Convention:
    """Any register may pass a value, and a call keeps the frame pointer alone."""
    kept = {usual.stack_pointer, usual.frame_pointer}
    passing = tuple(sorted((usual.general_registers | usual.vector_registers) - kept - {usual.link_register}))
    return usual._replace(
        arguments=passing,
        results=passing,
        preserved=usual.preserved & kept,
        clobbered=tuple(sorted({*usual.clobbered, *usual.preserved} - kept)),
        red_zone=0,
        shadow_space=0,
        spills_to_caller=True,
    )


def convention_named(function: Function, name: str) -> Convention:
    """What it calls is taken to change all that either this convention or the platform's lets it."""
    usual = function.unit.convention
    if name == "go":
        return _of_go(usual)
    own = function.target.decoder().conventions.get(name, usual) if name else usual
    if own.preserved == usual.preserved:
        return usual
    return own._replace(clobbered=tuple(sorted({*own.clobbered, *usual.clobbered})))
