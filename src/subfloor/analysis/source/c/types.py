"""libclang's types as our own."""

import re
from dataclasses import replace
from typing import Any

from subfloor.analysis.source.c.library import kind_of, scoped_name
from subfloor.analysis.source.c.tree import Field, Sort, Type

DATA, SIZE, END = "data()", "size()", "end()"
"""The members that a standard container is given in place of its own."""

SIZE_T = Type(Sort.INTEGER, "std::size_t", "unsigned long", 8)
REFERENCES = ("LVALUEREFERENCE", "RVALUEREFERENCE")
ARRAYS = ("CONSTANTARRAY", "INCOMPLETEARRAY", "VARIABLEARRAY")
_SIGNED = ("CHAR_S", "SCHAR", "SHORT", "INT", "LONG", "LONGLONG", "INT128", "WCHAR")
_UNSIGNED = ("CHAR_U", "UCHAR", "USHORT", "UINT", "ULONG", "ULONGLONG", "UINT128", "CHAR16", "CHAR32")
_SORTS = {
    **dict.fromkeys((*_SIGNED, *_UNSIGNED, "ENUM"), Sort.INTEGER),
    **dict.fromkeys(("FLOAT", "DOUBLE", "LONGDOUBLE"), Sort.FLOAT),
    **dict.fromkeys(ARRAYS, Sort.ARRAY),
    "VOID": Sort.VOID,
    "BOOL": Sort.BOOL,
    "POINTER": Sort.POINTER,
    "RECORD": Sort.RECORD,
}
_QUALIFIERS = r"(?:\b(?:const|volatile|restrict|__restrict)\b\s*)+"
_CONTAINER = re.compile(r"std::(?:__\w+::)?(vector|span|array|basic_string)")


def _unqualified(spelling: str, sort: Sort) -> str:
    return re.sub(f"{_QUALIFIERS}$" if "*" in spelling and sort is Sort.POINTER else f"^{_QUALIFIERS}", "", spelling)


def respelled(own: Type, spelling: str) -> Type:
    return replace(own, spelling=_unqualified(spelling, own.sort))


def pointer_to(target: Type, is_restrict: bool = False) -> Type:
    spelling = f"{'const ' * target.is_const}{target.spelling} *"
    if target.sort is Sort.ARRAY:
        spelling = f"__typeof__({target.spelling}) *"
    return Type(Sort.POINTER, spelling, f"{target.canonical} *", 8, is_restrict=is_restrict, target=target)


def _has_attribute(written: Any) -> bool:
    while kind_of(declaration := written.get_declaration()) in ("TYPEDEF_DECL", "TYPE_ALIAS_DECL"):
        if any(child.kind.is_attribute() for child in declaration.get_children()):
            return True
        written = declaration.underlying_typedef_type
    return False


def convert(written: Any, outer: Any = None) -> Type:
    """A reference stands for what it refers to. `outer` is the array whose qualifiers an element shares."""
    real = written.get_canonical()
    kind = kind_of(real)
    if kind in REFERENCES:
        return convert((written if kind_of(written) in REFERENCES else real).get_pointee())
    sort, plain = _SORTS.get(kind, Sort.OTHER), written if kind_of(written) == kind else real
    qualified = [real] if outer is None else [real, outer]
    found = Type(
        sort,
        _unqualified(written.spelling, sort),
        _unqualified(real.spelling, sort),
        max(real.get_size(), 0) if sort not in (Sort.OTHER, Sort.VOID) else 0,
        is_signed=kind in _SIGNED,
        is_const=any(one.is_const_qualified() for one in qualified),
        is_volatile=kind == "ATOMIC" or any(one.is_volatile_qualified() for one in qualified),
        is_restrict=real.is_restrict_qualified(),
        may_alias=kind_of(written) != kind and _has_attribute(written),
    )
    if sort is Sort.POINTER:
        found.target = convert(plain.get_pointee())
    elif sort is Sort.ARRAY:
        found.target = convert(plain.get_array_element_type(), real)
        found.count = real.get_array_size() if kind == "CONSTANTARRAY" else None
    elif sort is Sort.RECORD:
        found.is_union = kind_of(real.get_declaration()) == "UNION_DECL"
        found.read_fields = lambda: _container_fields(real, found.size) or _fields(real)
    return found


def _fields(record: Any) -> list[Field]:
    return [
        Field(member.spelling, None if member.is_bitfield() else member.get_field_offsetof() // 8, convert(member.type))
        for member in record.get_fields()
    ]


def _container_fields(record: Any, size: int) -> list[Field]:
    """libstdc++ and libc++ agree on these layouts, but for the string, which is the former's."""
    found = _CONTAINER.fullmatch(scoped_name(record.get_declaration()))
    if not found or (element := convert(record.get_template_argument_type(0))).sort is Sort.BOOL or not element.size:
        return []
    if found[1] == "array":
        count = size // element.size
        spelling = f"{element.spelling}[{count}]"
        return [Field(DATA, 0, Type(Sort.ARRAY, spelling, spelling, size, count=count, target=element))]
    data = Field(DATA, 0, pointer_to(element))
    if found[1] == "vector" and size == 24:
        return [data, Field(END, 8, data.type), Field(SIZE, None, SIZE_T)]
    return [data, Field(SIZE, 8, SIZE_T)] if (found[1], size) in (("span", 16), ("basic_string", 32)) else []
