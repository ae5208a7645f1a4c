"""Symbol names: demangling, and the forms by which a user may name a function."""

import re
from collections.abc import Iterable
from fnmatch import translate
from functools import lru_cache
from typing import NamedTuple

from subfloor.model import cython, fortran
from subfloor.model.patterns import deferred

DOT = "\N{MIDDLE DOT}"
"""Parts the name of a Go or Python function, as in Go's assembly. In a symbol, a real dot starts a clone's suffix."""

# What compilers append to a copy or part of a function: foo.constprop.0, foo.llvm.123, foo.avx2.
_CLONE = deferred(r"(?<=[\w>)\]])(?:\.[A-Za-z_]\w*|[.$]\d+)+$")
_SPLIT_OFF = deferred(r"\.(part\.\d|_omp_(cpy)?fn|_loopfn|parfor\.\d|omp[_.])")
_DOTTED = deferred(rf"[^{DOT}]*{DOT}|\w+\[")  # Or it ends in the types of one instance.
_MANGLED = ("_Z", "_R", "?", "__Z", "__R")
_NVCC_STATIC = deferred(r"__nv_static_(\d{1,4})_")  # With the length of what names the file.
_NVCC_NAMESPACE = deferred(r"\b_INTERNAL_[0-9a-f]{8}_\w+::")
_RUST_METHOD = deferred(r"<(.+?)(?: as .+)?>(::[^<>]+(?:<.*>)?)")  # <Type as Trait>::name
_OPERATOR = deferred(r"\boperator\s*(?:\(\)|\[\]|<=>|<<=?|>>=?|->\*?|[<>]=?)")
_TOOLCHAIN_FILE = deferred(
    r"^/rustc/|^/usr/(lib|include|local/cuda)|/site-packages/(ziglang|nvidia|triton)/|/lib/(gcc|clang)/|/hip_include/"
    r"|/include/python3|/cython/[0-9a-f]{16}/"
)
THROUGH_POINTER = "a function pointer"  # In place of the name of a callee.


@lru_cache(maxsize=1 << 16)
def demangle(symbol: str) -> str:
    """As the source has it: without the prefix or namespace by which nvcc keeps one file's statics from another's."""
    if DOT in symbol:
        return symbol.replace(DOT, ".")
    if procedure := fortran.IN_MODULE.fullmatch(symbol):
        return f"{procedure[1]}::{procedure[2]}{procedure[3]}"
    if static := _NVCC_STATIC.match(symbol):
        symbol = symbol[static.end() + int(static[1]) + 1 :] or symbol
    return _NVCC_NAMESPACE.sub("", demangle_exactly(symbol))


def dotted(name: str) -> str:
    return name.replace(".", DOT)


def demangle_exactly(symbol: str) -> str:
    if not symbol.startswith(_MANGLED):
        return symbol
    import pydemumble

    return str(pydemumble.demangle(symbol)) or symbol


def unclone(symbol: str) -> str:
    """The symbol of the source function that a clone was made from."""
    is_plain = ("." not in symbol and "$" not in symbol) or (symbol.startswith("_ZN") and ".." in symbol)
    return symbol if is_plain else _CLONE.sub("", symbol)


class Name(NamedTuple):
    """A demangled name in parts."""

    qualified: str  # stats::total<int>
    parameters: str  # (std::vector<int> const&)

    @property
    def untemplated(self) -> str:
        hidden = _hide_operators(self.qualified)
        kept, depth = [], 0
        for shown, char in zip(self.qualified, hidden, strict=True):
            depth += char == "<"
            if not depth:
                kept.append(shown)
            depth -= char == ">" and depth > 0
        return "".join(kept).removesuffix("::")


def _hide_operators(text: str) -> str:
    """Mask the brackets in `operator<` and the like, keeping every position."""
    text = _OPERATOR.sub(lambda found: "o" * len(found[0]), text)
    text = re.sub(r"\boperator ", "operator_", text)
    return text.replace("(anonymous namespace)", "a" * 21).replace("->", "--")


@lru_cache(maxsize=1 << 16)
def split_name(demangled: str) -> Name:
    """Drop the return type, and part the name from its parameters."""
    if "(" not in demangled:
        return Name(demangled, "")
    demangled = re.sub(r" \(\.[\w.]+\)$|\[abi:\w+\]", "", demangled)
    hidden = _hide_operators(demangled)
    depth, start, opening, name_start = 0, 0, len(hidden), 0
    for found in re.finditer(r"[<>(){} ]", hidden):
        char = found[0]
        if char in "<({":
            if char == "(" and not depth:
                opening, name_start = found.start(), start
            depth += 1
        elif char != " ":
            depth = max(depth - 1, 0)
        elif not depth and not re.match(r"const\b|volatile\b|&", hidden[found.end() :]):
            start = found.end()
    return Name(demangled[name_start:opening].lstrip("*&"), demangled[opening:])


def short_name(symbol: str) -> str:
    """The demangled name without return type and parameters, which is how reports call a function."""
    if _DOTTED.match(symbol):
        return demangle(symbol)
    base = unclone(symbol)
    return split_name(demangle(base)).qualified + symbol[len(base) :]


@lru_cache(maxsize=1 << 12)
def bare_name(symbol: str) -> str:
    """The word that names a function where it is defined."""
    if _DOTTED.match(symbol):
        return _without_types(unclone(symbol)).rpartition(DOT)[2]
    name = split_name(demangle(unclone(symbol))).untemplated
    return re.sub(r"::h[0-9a-f]{16}$", "", name).rpartition("::")[2]


def _without_types(name: str) -> str:
    return re.sub(r"\[.*\]", "", name)


def _dotted_forms(name: str) -> list[str]:
    """`a/b.(*T).f[int]` is also `b.T.f`, `T.f` and `f`."""
    plain = _without_types(name)
    wholes = {plain, re.sub(r"\(\*(\w+)\)", r"\1", plain)}
    tails = (whole[found.end() :] for whole in wholes for found in re.finditer(r"^|[./]", whole))
    return [tail + types for tail in tails for types in {"", name[len(plain) :] * name.startswith(plain)}]


def is_split_off(symbol: str) -> bool:
    """Whether the compiler made this function out of a part of another."""
    return bool(_SPLIT_OFF.search(symbol))


def _squeeze(text: str) -> str:
    """One spelling for what people and demanglers write differently."""
    if "(" in text:
        text = re.sub(r"std::(__cxx11|__1)::", "std::", text.replace("(anonymous namespace)::", ""))
        text = re.sub(r", std::(allocator|char_traits)<[^<>]*(<[^<>]*>)?\s*>", "", text).replace(
            "basic_string<char>", "string"
        )
        text = re.sub(
            r"\bconst ((?:(?:unsigned|signed|long|short) )*[\w:]+(?:<[^<>]*(?:<[^<>]*>)?\s*>)?)",
            r"\1 const",
            text,
        )
    return re.sub(r"(?<!\w) | (?!\w)", "", text)


class Pattern:
    """A name or glob as a user types it."""

    def __init__(self, text: str, is_fortran: bool = False) -> None:
        """Fortran knows no letter case, and ends the symbol of a procedure outside a module in an underscore."""
        self.text = text.strip().lower() if is_fortran else text.strip()
        self._is_fortran = is_fortran
        head, bracket, parameters = self.text.partition("(")
        # Between parentheses a star is a pointer, unless it stands for the whole list.
        literal_tail = bool(bracket) and ")" in parameters and not parameters.startswith("*")
        wild = re.sub(r"operator\s*(\*=?|\[\])", "", head if literal_tail else self.text)
        self.is_glob = any(char in wild for char in "*?[") and not self.text.startswith("?")
        typed = split_name(self.text)  # Most symbols do not record a return type, so one that is given is dropped.
        self._squeezed = _squeeze(self.text if self.is_glob or not bracket else typed.qualified + typed.parameters)
        self._glob = re.compile(translate(self._squeezed)) if self.is_glob else None
        words = re.findall(
            r"\w+", re.sub(r"\[[^\]]*\]", " ", head if self.is_glob or not bracket else typed.untemplated)
        )
        self._word = max(words, key=len, default="")

    def rank(self, symbol: str) -> int | None:
        """How well a symbol matches: 0 by its own name, 1 as a clone, 2 without its namespace; None for not at all."""
        if symbol == self.text:
            return 0
        if self._word not in symbol and self._word not in demangle(symbol):
            return None
        symbol = symbol if symbol.startswith("?") else symbol.partition("@")[0]
        base = unclone(symbol)
        if _DOTTED.match(symbol):
            return self._rank_dotted(symbol, base)
        if (self._is_fortran and base.endswith("_") and self._fits([base[:-1]])) or any(
            self._fits(_dotted_forms(name))
            for name in cython.python_names(short_name(base) if "__pyx_" in base else "")
        ):
            return 2
        if self._fits([symbol, short_name(symbol), demangle(symbol) if " " in self.text else ""]):
            return 0
        full = demangle(base)
        name = split_name(full)
        forms = [form.replace("(anonymous namespace)::", "") for form in (name.qualified, name.untemplated)]
        if method := _RUST_METHOD.fullmatch(name.qualified):
            forms[1:] = [method[1] + method[2], Name(method[1] + method[2], "").untemplated]
        inner = [form[found.end() :] for form in forms for found in re.finditer("::", re.split(r"[<(]", form)[0])]
        tails = ["", name.parameters] if "(" in self.text or self._glob else [""]
        if self._fits([base, *(form + tail for form in forms for tail in tails), full if " " in self.text else ""]):
            return 0 if base == symbol else 1
        tails += [name.parameters[: name.parameters.rfind(")") + 1]] * (len(tails) > 1)  # Without a method's const.
        return 2 if self._fits([form + tail for form in (*forms, *inner) for tail in tails]) else None

    def _rank_dotted(self, symbol: str, base: str) -> int | None:
        def fits(*forms: str) -> bool:  # Stars, brackets and parentheses are parts of these names.
            return self.text in forms or (self.is_glob and self._fits(list(forms)))

        name = demangle(base)
        if fits(demangle(symbol)):
            return 0
        if fits(name, _without_types(name)):
            return 0 if base == symbol else 1
        return 2 if fits(*_dotted_forms(name)) else None

    def matches(self, symbols: Iterable[str]) -> bool:
        return any(self.rank(symbol) is not None for symbol in symbols)

    def _fits(self, forms: list[str]) -> bool:
        squeezed = [_squeeze(form) for form in forms if form]
        return self._squeezed in squeezed or bool(self._glob and any(map(self._glob.match, squeezed)))


def is_toolchain_file(path: str) -> bool:
    """Whether it came with a compiler or the system."""
    return bool(_TOOLCHAIN_FILE.search(path))
