"""The instances of templates. libclang lists none, but each use leads to one."""

import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from subfloor.analysis.source.c import library
from subfloor.analysis.source.c.library import kind_of
from subfloor.model.names import demangle, split_name, unclone

FUNCTIONS = ("FUNCTION_DECL", "CXX_METHOD", "CONSTRUCTOR", "DESTRUCTOR", "CONVERSION_FUNCTION", "FUNCTION_TEMPLATE")
_ADDRESSES = ("POINTER", "LVALUEREFERENCE", "MEMBERPOINTER", "INVALID")  # libclang does not give such arguments.
_USES = ("DECL_REF_EXPR", "MEMBER_REF_EXPR", "CALL_EXPR")


def is_template(cursor: Any) -> bool:
    """Or a part of one."""
    while cursor is not None and "TEMPLATE" not in kind_of(cursor):
        cursor = cursor.semantic_parent
    return cursor is not None


def written_name(symbol: str) -> str:
    """By which code in the same file can call it."""
    name = split_name(demangle(unclone(symbol))).qualified.replace("(anonymous namespace)::", "")
    return re.sub(r"(&[\w:]+)\([^()]*\)", r"\1", name)  # A function that is an argument has no parameters.


def uses_of(symbols: Iterable[str]) -> str:
    """Code that uses the instances among these, of which an explicit one may have no other use."""
    names = dict.fromkeys(name for name in map(written_name, symbols) if "<" in name)
    return f"\n\nvoid subfloor_uses() {{ {' '.join(f'(void)&{name};' for name in names)} }}\n" if names else ""


def body_of(function: Any) -> Any:
    return next((child for child in function.get_children() if kind_of(child) == "COMPOUND_STMT"), None)


def constant_function(cursor: Any) -> Any:
    """The function that an expression names through constants and a template's parameters, if any."""
    kind, children = kind_of(cursor), [child for child in cursor.get_children() if child.kind.is_expression()]
    named = cursor.referenced if kind == "DECL_REF_EXPR" else None
    if named is not None and kind_of(named) in FUNCTIONS:
        return named
    if named is not None and kind_of(named) == "VAR_DECL" and named.type.is_const_qualified():
        first = None if named.type.is_volatile_qualified() else library.initializer(named)
        return None if first is None else constant_function(first)
    is_wrapper = kind in ("UNEXPOSED_EXPR", "PAREN_EXPR", "UNARY_OPERATOR", "DECL_REF_EXPR")
    return constant_function(children[0]) if is_wrapper and len(children) == 1 else None


def _is_on(cursor: Any, lines: Collection[int]) -> bool:
    extent = cursor.extent
    return any(extent.start.line <= line <= extent.end.line for line in lines)


def reached(roots: Iterable[Any], lines: Collection[int] = ()) -> Iterator[Any]:
    """The functions outside the system's headers that these use, however indirectly: anywhere, or on these lines."""
    waiting, seen = list(roots), set[str]()
    while waiting:
        cursor = waiting.pop()
        waiting += (child for child in cursor.get_children() if not lines or _is_on(child, lines))
        used = cursor.referenced if kind_of(cursor) in _USES else None
        if used is None or kind_of(used) not in FUNCTIONS or used.location.is_in_system_header:
            continue
        if (key := used.get_usr()) not in seen and (function := used.get_definition()) is not None:
            seen.add(key)
            waiting.append(function)
            yield function


def spellings(template: Any) -> dict[tuple[int, int], str]:
    """By the place of each part, its type as the template writes it. Where that has no name, `auto`."""
    found, waiting = {}, [template]
    while waiting:
        waiting += (cursor := waiting.pop()).get_children()
        if kind_of(cursor).endswith(("_EXPR", "_OPERATOR", "_LITERAL", "VAR_DECL", "PARM_DECL")):
            spelling = cursor.type.spelling.removesuffix("&").strip()
            found[place_of(cursor)] = "auto" if "<dependent" in spelling or "type-parameter" in spelling else spelling
    return found


def place_of(cursor: Any) -> tuple[int, int]:
    return library.place(cursor.extent.start).offset, library.place(cursor.extent.end).offset


def bindings(instance: Any, template: Any) -> Iterator[str]:
    """Declarations that give each parameter of the template, and of the classes around it, its argument."""
    while instance is not None and template is not None:
        parameters = [child for child in template.get_children() if kind_of(child).endswith("_PARAMETER")]
        for number, parameter in enumerate(parameters):
            if kind_of(parameter) == "TEMPLATE_TYPE_PARAMETER" and parameter.spelling:
                yield f"using {parameter.spelling} = {instance.get_template_argument_type(number).spelling};"
            elif parameter.spelling and kind_of(parameter.type.get_canonical()) not in _ADDRESSES:
                own, value = parameter.type.spelling, instance.get_template_argument_value(number)
                yield f"static constexpr {own} {parameter.spelling} = ({own}){value};"
        instance, template = instance.semantic_parent, template.semantic_parent
