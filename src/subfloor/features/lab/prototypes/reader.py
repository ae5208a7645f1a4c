"""Prototypes as libclang reads them: alone, or after a source file that has their typedefs and macros."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from subfloor import toolchains
from subfloor.analysis.source.c import library
from subfloor.analysis.source.c.library import BINARY_OPERATORS, UNARY_OPERATORS, kind_of
from subfloor.analysis.source.c.parser import Dialect, File, dialect_of
from subfloor.analysis.source.c.tree import Sort
from subfloor.analysis.source.c.types import ARRAYS, REFERENCES, convert
from subfloor.arch import parse_target
from subfloor.features.lab.prototypes.types import CHOICE, OPERATORS, Bound, Parameter, Prototype, Scalar
from subfloor.host.files import required_text
from subfloor.model.errors import SubfloorError, Unknown, suggestion
from subfloor.model.program import Input
from subfloor.toolchains.emitting import is_c_source

_STANDARD = {
    **{f"int{bits}_t": f"__INT{bits}_TYPE__" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}_t": f"__UINT{bits}_TYPE__" for bits in (8, 16, 32, 64)},
    **dict.fromkeys(("ssize_t", "ptrdiff_t", "intptr_t", "intmax_t", "off_t"), "long"),
    **dict.fromkeys(("size_t", "uintptr_t", "uintmax_t"), "unsigned long"),
}
_TYPEDEFS = "".join(f"typedef {meaning} {name};" for name, meaning in _STANDARD.items())
_BUILT_IN = ("char", "short", "int", "long", "unsigned", "float", "double", "bool", "void")
_DROPPED = ("static", "extern", "inline", "__inline", "__inline__", "register", "noexcept", "constexpr")
_SCOPE, _QUALIFIED = "subfloor_scope", "subfloor_qualified"
_EXAMPLE = "Write it as in C: 'float dot(const float a[n], const float b[n], size_t n)'."
_MAX_PARAMETERS, _MAX_LENGTH = 32, 4000
_C_CONVENTION = 1


class _Unreadable(SubfloorError):
    """It is no C here, though it may be after a file's definitions."""


def _typedefs(written: Any) -> Iterator[Any]:
    """The declarations that a type's name leads through."""
    while kind_of(written) in ("ELABORATED", "TYPEDEF"):
        if kind_of(declaration := written.get_declaration()) not in ("TYPEDEF_DECL", "TYPE_ALIAS_DECL"):
            return
        if library.library().clang_isInvalidDeclaration(declaration):  # It would pass for an int.
            raise SubfloorError(f"libclang cannot read the typedef {declaration.spelling}. Write out the type.")
        yield declaration
        written = declaration.underlying_typedef_type


def _integer_name(written: Any) -> str:
    """The first standard name on the way, so that the prototype can be read without the file."""
    names = (str(declaration.spelling) for declaration in _typedefs(written))
    return next((name for name in names if name in _STANDARD), convert(written).canonical)


def _scalar(written: Any, name: str) -> Scalar:
    if kind_of(real := written.get_canonical()) == "ENUM":
        return _scalar(real.get_declaration().enum_type, name)
    found = convert(written)
    if found.sort is Sort.VOID:
        return Scalar("void", "void", 1)
    if not (found.is_number and found.size <= 8):
        raise SubfloorError(
            f"{name} has no type that can be passed: {found.spelling}. "
            "Use integers, bool, float, double and pointers, or wrap the function in C."
        )
    if found.sort is Sort.INTEGER:
        return Scalar(_integer_name(written), "signed" if found.is_signed else "unsigned", found.size)
    return Scalar("bool", "bool", 1) if found.sort is Sort.BOOL else Scalar(found.canonical, "float", found.size)


def _bound(cursor: Any, name: str) -> Bound:
    kind, clang = kind_of(cursor), library.library()
    if isinstance(number := library.constant(cursor), int):
        return Bound(number)
    if kind == "DECL_REF_EXPR":
        return Bound(cursor.spelling)
    operands = tuple(_bound(child, name) for child in _expressions(cursor))
    is_widening = kind == "CSTYLE_CAST_EXPR" and cursor.type.get_size() >= 4
    if (is_widening or kind in ("UNEXPOSED_EXPR", "PAREN_EXPR")) and len(operands) == 1:
        if convert(cursor.type).sort in (Sort.INTEGER, Sort.BOOL):
            return operands[0]
    elif kind == "CONDITIONAL_OPERATOR":
        return Bound(CHOICE, operands)
    elif kind == "UNARY_OPERATOR" and UNARY_OPERATORS[clang.clang_getCursorUnaryOperatorKind(cursor)] == "-":
        return Bound("-", (Bound(0), *operands))
    elif kind == "BINARY_OPERATOR":
        sign = BINARY_OPERATORS[clang.clang_getCursorBinaryOperatorKind(cursor)]
        if sign in OPERATORS:
            return Bound(sign, operands)
    raise SubfloorError(f"Cannot read a bound of {name}. Use numbers, parameters, macros and integer arithmetic.")


def _expressions(cursor: Any) -> list[Any]:
    return [child for child in cursor.get_children() if re.search("_EXPR|_OPERATOR|_LITERAL", kind_of(child))]


def _bare(written: Any) -> Any:
    """Without the typedefs around it, but with those inside it."""
    for declaration in _typedefs(written):
        written = declaration.underlying_typedef_type
    return written if kind_of(written) == kind_of(written.get_canonical()) else written.get_canonical()


def _parameter(name: str, written: Any, sizes: Iterator[Bound]) -> Parameter:
    """`sizes` are its bounds that vary, outermost first."""
    levels: list[list[Bound | None]] = []  # For each pointer on the way, the bounds of what it points to.
    is_restrict = written.get_canonical().is_restrict_qualified() or "[restrict" in written.spelling
    is_const = is_volatile = False
    while (kind := kind_of(bare := _bare(written))) in ("POINTER", *REFERENCES, *ARRAYS):
        if kind in ARRAYS:
            is_const |= written.get_canonical().is_const_qualified()
            is_volatile |= written.get_canonical().is_volatile_qualified()
            fixed = Bound(bare.get_array_size()) if kind == "CONSTANTARRAY" else None
            levels = levels or [[]]
            levels[-1].append(next(sizes, None) if kind == "VARIABLEARRAY" else fixed)
            written = bare.get_array_element_type()
        else:
            levels.append([])
            written, is_const = bare.get_pointee(), False
    if not levels and not kind.startswith("FUNCTION"):
        return Parameter(name, _scalar(written, name))
    *outer, inner = levels or [[]]
    if (len(inner) > 1 and None in inner) or any(len(level) > 1 for level in outer):
        raise SubfloorError(f"Give every bound of {name}, as in a[n][4]; and a table of pointers just one.")
    element = convert(written)
    found = Parameter(
        name,
        Scalar("void", "void", 1),
        is_pointer=True,
        is_const=is_const or element.is_const,
        bounds=tuple(filter(None, inner)),
        tables=tuple(level[0] if level else None for level in outer),
        is_restrict=is_restrict,
        is_volatile=is_volatile or element.is_volatile,
    )
    if element.sort is Sort.VOID or (element.is_number and element.size <= 8):
        return found._replace(type=_scalar(written, name))
    size = 0 if kind.startswith("FUNCTION") else max(written.get_canonical().get_size(), 0)
    if found.bounds:
        return found._replace(type=Scalar("uint8_t", "unsigned", 1), bounds=(*found.bounds, Bound(size)))
    return found._replace(record_bytes=size)


def _prototype(name: str, declaration: Any, function: Any) -> Prototype:
    if kind_of(function) == "FUNCTIONPROTO" and function.is_function_variadic():
        raise SubfloorError("In place of ..., write the types of this call's arguments, with double for a float.")
    if library.library().clang_getFunctionTypeCallingConv(function) != _C_CONVENTION:
        raise SubfloorError(f"{name} has a calling convention of its own. Wrap it in a plain C function.")
    declared = [child for child in declaration.get_children() if kind_of(child) == "PARM_DECL"]
    if len(declared) != (len(function.argument_types()) if kind_of(function) == "FUNCTIONPROTO" else 0):
        raise SubfloorError(f"The parameters of {name} are behind a typedef. {_EXAMPLE}")
    if len(declared) > _MAX_PARAMETERS:
        raise SubfloorError(f"A function may have {_MAX_PARAMETERS} parameters at most.")
    parameters = []
    for number, cursor in enumerate(declared, 1):
        own = cursor.spelling or f"arg{number}"
        # libclang gives the innermost bound first.
        varying = [child for child in reversed(_expressions(cursor)) if library.constant(child) is None]
        parameters.append(_parameter(own, cursor.type, (_bound(child, own) for child in varying)))
    result = _parameter(name, function.get_result(), iter(()))
    result = result._replace(bounds=(), is_restrict=False)
    if result.tables or result.record_bytes is not None:
        result = Parameter(name, Scalar("void", "void", 1), is_pointer=True)
    prototype, names = Prototype(result, tuple(parameters)), [parameter.name for parameter in parameters]
    if twice := [each for each in names if names.count(each) > 1]:
        raise SubfloorError(f"Two parameters are named {twice[0]}. Rename one.")
    if strays := prototype.lengths - {parameter.name for parameter in parameters if parameter.is_integer}:
        raise SubfloorError(f"The bound {min(strays)} is no integer parameter. Name one, or write a number.")
    return prototype


def _explained(text: str, said: str) -> _Unreadable:
    if found := re.match(r"unknown type name '(\w+)'", said):
        hint = suggestion(found[1], (*_BUILT_IN, *_STANDARD))
        return _Unreadable(
            f"'{text}' has no type that can be passed: nothing defines {found[1]}.{hint} "
            "A typedef or macro is looked up in the C and C++ files that are given."
        )
    if found := re.match(r"use of undeclared identifier '(\w+)'", said):
        return _Unreadable(f"The bound {found[1]} is no integer parameter or macro. Name one, or write a number.")
    if found := re.match(r"redefinition of parameter '(\w+)'", said):
        return _Unreadable(f"Two parameters are named {found[1]}. Rename one.")
    if "type specifier" in said:
        return _Unreadable(f"The prototype needs a result type, a name and a type for each parameter. {_EXAMPLE}")
    return _Unreadable(f"'{text}' is not a prototype that can be called: {said}. {_EXAMPLE}")


def _one_line(text: str) -> str:
    """With nothing that would reach beyond one declaration, since a model or a page may have written it."""
    line = " ".join(re.sub(r'/\*.*?\*/|//[^\n]*|extern\s*"C"', " ", text, flags=re.DOTALL).split()).rstrip("; ")
    if len(line) > _MAX_LENGTH or not line.isprintable() or re.search(r"[#;{}\\]|%[:>]|<%|\?\?|/\*|_Pragma", line):
        raise SubfloorError(f"'{text:.200}' is not a prototype that can be called. {_EXAMPLE}")
    return line


def _parsed(path: str, source: str, dialect: Dialect) -> File:
    try:
        return File(path, source, dialect)
    except Unknown as error:
        raise SubfloorError(f"The prototype cannot be read: {error}.") from None


def _read_after(line: str, path: str, source: str, dialect: Dialect) -> Prototype:
    """As a typedef inside a function, where it cannot clash with the file's own declaration."""
    # C lets a bound name only an earlier parameter, so later ones get a stand-in.
    in_bounds = set(re.findall(r"\b[A-Za-z_]\w*", " ".join(re.findall(r"\[[^\[\]]*", line))))
    later = in_bounds & set(re.findall(r"[\s*&](\w+) ?(?=[,)]|[A-Z_]+\b ?[,)])", re.sub(r"\[[^\[\]]*\]", "", line)))
    later -= {*_BUILT_IN, *_STANDARD, "const"}
    qualified = re.search(r"\w+(?:::\w+)+(?= ?\()", line)
    declaration = line.replace(qualified[0], _QUALIFIED, 1) if qualified else line
    lines = [source, *(f"#undef {word}\n#define {word}" for word in _DROPPED)]
    lines += ["#undef restrict\n#define restrict __restrict"]
    lines += [f"void {_SCOPE}(void) {{ {''.join(f'long {name};' for name in sorted(later))} {{"]
    before = "\n".join([*lines, ""])
    file = _parsed(path, f"{before}typedef {declaration};\n}}}}\n", dialect)
    if errors := file.errors_from(before.count("\n")):
        raise _explained(line, errors[0])
    scope = next((found.cursor for found in file.definitions if found.name == _SCOPE), None)
    found = [cursor for cursor in scope.walk_preorder() if kind_of(cursor) == "TYPEDEF_DECL"] if scope else []
    if len(found) != 1 or not kind_of(function := _bare(found[0].underlying_typedef_type)).startswith("FUNCTION"):
        raise _Unreadable(f"'{line}' is not a prototype that can be called. {_EXAMPLE}")
    return _prototype(qualified[0] if qualified else found[0].spelling, found[0], function)


@lru_cache(maxsize=256)
def _read_alone(line: str) -> Prototype:
    common = ("-nostdinc", "--target=x86_64-linux-gnu", "-Wno-everything")
    if re.search(r"::|&(?![^\[]*\])", line):
        known = f"{_TYPEDEFS} namespace std {{ {_TYPEDEFS} }}"
        return _read_after(line, "prototype.cpp", known, Dialect(("-x", "c++", *common)))
    return _read_after(line, "prototype.c", _TYPEDEFS, Dialect(("-x", "c", "-std=c2x", *common)))


def _declared(name: str, file: File) -> Prototype | None:
    found = file.declarations(name)
    if len({cursor.get_usr() for cursor in found}) > 1:
        raise SubfloorError(f"{name} is overloaded. Give the prototype of the one that you mean.")
    if not found:
        return None
    cursor = found[-1].get_definition() or found[-1]
    if fault := file.fault_in_declaration(cursor):
        raise SubfloorError(f"The declaration of {name} cannot be read: {fault}. {_EXAMPLE}")
    if kind_of(cursor.type.get_canonical()) == "FUNCTIONNOPROTO" and not cursor.is_definition():
        raise SubfloorError(f"{name} is declared without its parameters. {_EXAMPLE}")
    return _prototype(name, cursor, _bare(cursor.type))


def _contexts(sources: Iterable[Input]) -> Iterator[tuple[str, str, Dialect]]:
    for given in filter(is_c_source, dict.fromkeys(sources)):
        build = toolchains.build(given, parse_target(given.target) if given.target else None).build
        try:
            yield given.path, re.sub(r"\r\n?", "\n", required_text(given.path)), dialect_of(build)
        except Unknown as error:
            raise SubfloorError(f"The declarations in {given.path} cannot be read: {error}.") from None


def is_name(text: str) -> bool:
    return bool(re.fullmatch(r"[A-Za-z_]\w*(::\w+)*", text, re.ASCII))


def parse_prototype(text: str, sources: Iterable[Input] = ()) -> Prototype:
    """`text` may use what the first fitting one of the C and C++ `sources` defines, or just name a function of it."""
    line = _one_line(text)
    if is_name(line):
        found = (_declared(line, _parsed(*context)) for context in _contexts(sources))
        if prototype := next(filter(None, found), None):
            return prototype
        raise SubfloorError(f"No C or C++ file that was given declares {line}, so give its prototype. {_EXAMPLE}")
    try:
        return _read_alone(line)
    except _Unreadable as error:
        refusal = error
    for path, source, dialect in _contexts(sources):
        try:
            return _read_after(line, path, source, dialect)
        except _Unreadable as error:
            refusal = error
    raise refusal
