"""Inline a callee that the compiler left as a call: its one expression in place, or else by an attribute."""

import re
from collections.abc import Iterator

from subfloor.analysis.source.c.causes import is_called
from subfloor.analysis.source.c.tree import Function, Kind, Node, Storage
from subfloor.analysis.source.c.variables import declared_in, named_in
from subfloor.features.fix.c.site import Site
from subfloor.features.fix.c.text import operand
from subfloor.features.fix.draft import Assumption, Change, Edit, edited

_BOUND = "-fno-semantic-interposition"


def _as(text: str, node: Node, spelling: str, canonical: str) -> str:
    """With the conversion that the call made."""
    return operand(text, node) if node.bare.type.canonical == canonical else f"(({spelling}){operand(text, node)})"


def _in_place(site: Site, call: Node, callee: Function) -> str | None:
    match callee.body.parts:
        case [Node(kind=Kind.RETURN, parts=[value])] if value.is_written and site.is_pure(value) and call.is_written:
            pass
        case _:
            return None
    local = {variable.name for variable in (*declared_in(site.function.body), *site.function.parameters)}
    is_hidden = any(v.storage is Storage.GLOBAL and v.name in local for v in named_in(value))
    is_hidden |= any(inner.name in local for inner in value.find(Kind.CALL))
    is_plain = all(part.is_written and site.is_pure(part) for part in call.parts) and not value.find(Kind.ADDRESS)
    # Constants, types and what `sizeof` names are not in the tree.
    uses = [Edit(*use.extent, "0") for parameter in callee.parameters for use in value.uses(parameter)]
    words = re.findall(r"(?<![\w.])(?<!->)\w+", edited(callee.text, uses, *value.extent))
    is_hidden |= not local.union(parameter.name for parameter in callee.parameters).isdisjoint(words)
    is_plain &= not any(node.bare.is_bit_field for node in (value, *call.parts))
    if is_hidden or not is_plain or callee.this or len(call.parts) != len(callee.parameters):
        return None
    edits = []
    for parameter, argument in zip(callee.parameters, call.parts, strict=True):
        if not parameter.type.is_scalar or not all(use.is_written for use in value.uses(parameter)):
            return None
        text = _as(site.source(argument), argument, parameter.type.spelling, parameter.type.canonical)
        edits += [Edit(*use.extent, text) for use in value.uses(parameter)]
    return _as(edited(callee.text, edits, *value.extent), value, callee.result.spelling, callee.result.canonical)


def changes(site: Site) -> Iterator[Change]:
    for call in site.loop.calls:
        callee = call.definition() if call.definition and is_called(call, site.called) else None
        if not callee or callee.fault or "weak" in callee.text[callee.extent.start : callee.body.extent.start]:
            continue
        is_replaceable = callee.is_exported and site.settings.allows_interposition
        assumes = frozenset[Assumption](["no-interposition"] if is_replaceable else [])
        if site.is_editable and (text := _in_place(site, call, callee)):
            yield Change("inline", f"Write `{call.name}` out in the loop", (Edit(*call.extent, text),), (), assumes)
        if flatten := site.attribute("flatten"):
            summary = f"Have `{call.name}` inlined into `{site.function.name}`"
            yield Change("flatten", summary, flatten, is_hint=True, is_general=True)
        if is_replaceable:
            summary = f"Build with {_BOUND}, so that `{call.name}` may be inlined in a shared library"
            yield Change(_BOUND, summary, (), (_BOUND,), assumes, is_hint=True)
