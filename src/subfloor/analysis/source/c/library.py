"""libclang, and the few of its functions that its Python binding leaves out."""

import atexit
import ctypes
from functools import cache
from typing import Any, NamedTuple

from clang import cindex

from subfloor.model.errors import Unknown

_INTEGER, _FLOAT = 1, 2
_NOT_NUMBERED = ("", ".*", "->*")
BINARY_OPERATORS = (
    *_NOT_NUMBERED, "*", "/", "%", "+", "-", "<<", ">>", "<=>", "<", ">", "<=", ">=", "==", "!=", "&", "^", "|", "&&",
    "||", "=", "*=", "/=", "%=", "+=", "-=", "<<=", ">>=", "&=", "^=", "|=", ",",
)  # fmt: skip
_WITHOUT_BODY = 17  # CXPrintingPolicy_TerseOutput
UNARY_OPERATORS = ("", "x++", "x--", "++", "--", "&", "*", "+", "-", "~", "!", "real", "imag", "extension", "await")


class Place(NamedTuple):
    """For a macro's argument, where that is written; for its body, where the macro is used."""

    file: int | None
    offset: int  # In bytes.


def _leave_memory() -> None:
    """As Python ends, the binding's finalisers would find their own module gone, and complain."""
    for kind in (cindex.TranslationUnit, cindex.Index, cindex.Diagnostic):
        kind.__del__ = lambda _: None


@cache
def library() -> Any:
    try:
        loaded = ctypes.CDLL(cindex.conf.get_filename())
        cindex.conf.lib  # noqa: B018
    except (OSError, cindex.LibclangError) as error:
        raise Unknown(f"libclang did not load ({error}); reinstall it with `pip install libclang`") from None
    atexit.register(_leave_memory)
    pointer, number = ctypes.c_void_p, ctypes.c_int
    for name, result, arguments in (
        ("getCursorBinaryOperatorKind", number, [cindex.Cursor]),
        ("getCursorUnaryOperatorKind", number, [cindex.Cursor]),
        ("Cursor_getVarDeclInitializer", cindex.Cursor, [cindex.Cursor]),
        ("Cursor_isFunctionInlined", number, [cindex.Cursor]),
        ("Cursor_isNull", number, [cindex.Cursor]),
        ("getFunctionTypeCallingConv", number, [cindex.Type]),
        ("isInvalidDeclaration", number, [cindex.Cursor]),
        ("Cursor_Evaluate", pointer, [cindex.Cursor]),
        ("EvalResult_getKind", number, [pointer]),
        ("EvalResult_isUnsignedInt", number, [pointer]),
        ("EvalResult_getAsLongLong", ctypes.c_longlong, [pointer]),
        ("EvalResult_getAsUnsigned", ctypes.c_ulonglong, [pointer]),
        ("EvalResult_getAsDouble", ctypes.c_double, [pointer]),
        ("EvalResult_dispose", None, [pointer]),
        ("Location_isFromMainFile", number, [cindex.SourceLocation]),
        ("getExpansionLocation", None, [cindex.SourceLocation, pointer, pointer, pointer, pointer]),
        ("getCursorPrintingPolicy", pointer, [cindex.Cursor]),
        ("PrintingPolicy_setProperty", None, [pointer, number, number]),
        ("PrintingPolicy_dispose", None, [pointer]),
        ("getCursorPrettyPrinted", cindex._CXString, [cindex.Cursor, pointer]),
        ("getFileLocation", None, [cindex.SourceLocation, pointer, pointer, pointer, pointer]),
    ):
        function = getattr(loaded, f"clang_{name}")
        function.restype, function.argtypes = result, arguments
    return loaded


def place(location: Any) -> Place:
    file, offset = ctypes.c_void_p(), ctypes.c_uint()
    library().clang_getFileLocation(location, ctypes.byref(file), None, None, ctypes.byref(offset))
    return Place(file.value, offset.value)


def file_of(location: Any) -> int | None:
    """As in a `Place`, but a macro's argument too counts where the macro is used."""
    file = ctypes.c_void_p()
    library().clang_getExpansionLocation(location, ctypes.byref(file), None, None, None)
    return file.value


def constant(cursor: Any) -> int | float | None:
    clang = library()
    if not (result := clang.clang_Cursor_Evaluate(cursor)):
        return None
    kind, value = clang.clang_EvalResult_getKind(result), None
    if kind == _FLOAT:
        value = clang.clang_EvalResult_getAsDouble(result)
    elif kind == _INTEGER and clang.clang_EvalResult_isUnsignedInt(result):
        value = clang.clang_EvalResult_getAsUnsigned(result)
    elif kind == _INTEGER:
        value = clang.clang_EvalResult_getAsLongLong(result)
    clang.clang_EvalResult_dispose(result)
    return value


def heading(function: Any) -> str:
    """Its declaration, with the attributes that macros give it."""
    clang = library()
    policy = clang.clang_getCursorPrintingPolicy(function)
    clang.clang_PrintingPolicy_setProperty(policy, _WITHOUT_BODY, 1)
    text = clang.clang_getCursorPrettyPrinted(function, policy)
    clang.clang_PrintingPolicy_dispose(policy)
    return str(cindex._CXString.from_result(text))


def initializer(declaration: Any) -> Any:
    found = library().clang_Cursor_getVarDeclInitializer(declaration)
    found._tu = declaration._tu
    return None if library().clang_Cursor_isNull(found) else found


def kind_of(cursor_or_type: Any) -> str:
    """The binding knows fewer kinds than the library has."""
    try:
        return str(cursor_or_type.kind.name)
    except ValueError:
        return "UNKNOWN"


def namespaces(cursor: Any) -> tuple[str, ...]:
    if (outer := cursor.semantic_parent) is None:
        return ()
    return namespaces(outer) + (outer.spelling,) * (kind_of(outer) == "NAMESPACE" and outer.spelling.isidentifier())


def scoped_name(cursor: Any) -> str:
    names = []
    while cursor is not None and kind_of(cursor) != "TRANSLATION_UNIT":
        if kind_of(cursor) not in ("LINKAGE_SPEC", "UNEXPOSED_DECL") and cursor.spelling.isidentifier():
            names.append(cursor.spelling)
        cursor = cursor.semantic_parent
    return "::".join(reversed(names))
