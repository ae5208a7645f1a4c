"""Remedies that rest on the user's word: about pointers, and about rounding."""

import re
from collections.abc import Iterable, Iterator

from subfloor.features.fix.draft import Change, Edit
from subfloor.features.fix.gpu.text import Definition, Text

_POINTER = re.compile(r"[^*()\[\]&]*\*\s*(?P<qualifiers>(?:(?:const|__restrict(?:__)?)\s+)*)(?P<name>\w+)\s*")
_DOUBLE = re.compile(r"(?<![\w.])(?:(?:\d+\.\d*|\.\d+)(?:[eE][-+]?\d+)?|\d+[eE][-+]?\d+)(?![\w.])")
_STORED = re.compile(r"\breturn\b|\b(?P<name>\w+)\s*(?:\[(?:[^][]|\[[^][]*\])*\]\s*)*(?:\.[xyzw]\s*)?[-+*/]?=(?!=)")
_DECIDING = re.compile(r"(?<!-)>|[<?!=]|&&|\|\|")
_TO_INTEGER = re.compile(
    r"\b(?:int|unsigned|long|short|char|bool|size_t|u?int\d+_t|floor|ceil|trunc|l*round|l*rint|fmod|sizeof)f?\b|2u?(?:int|ll)"
    r"|\[[^]]*$"
)


def _pointers(text: Text, kernel: Definition) -> list[re.Match[str]]:
    return [
        found for part in text.parameters(kernel) if (found := _POINTER.fullmatch(text.code, part.start, part.stop))
    ]


def about_pointers(text: Text, kernel: Definition) -> Iterator[Change]:
    pointers = _pointers(text, kernel)
    plain = [found.start("name") for found in pointers if "restrict" not in found["qualifiers"]]
    if plain and pointers[1:]:
        edits = tuple(Edit(at, at, "__restrict__ ") for at in plain)
        yield Change("restrict", "Mark the pointers __restrict__", edits, assumes=frozenset({"no-overlap"}))
    names = [found["name"] for found in pointers if "const" not in found["qualifiers"]]
    if names and "__builtin_assume_aligned" not in text.of(kernel.body):
        indent = re.search(r"\n([ \t]*)\S", text.of(kernel.body))
        lead, at = "\n" + (indent[1] if indent else "    "), kernel.body.start + 1
        lines = "".join(f"{lead}{name} = (decltype({name}))__builtin_assume_aligned({name}, 16);" for name in names)
        summary = "Say that the pointers are aligned to 16 bytes"
        yield Change("alignment", summary, (Edit(at, at, lines),), assumes=frozenset({"aligned"}))


def _only_rounds(text: Text, function: Definition, at: int) -> bool:
    """Whether a constant goes, by arithmetic alone, into a float. In a comparison or an integer it decides more."""
    code = text.code
    start = max(code.rfind(mark, 0, at) for mark in ";{}") + 1
    before, after = code[start:at], code[at : code.find(";", at)]
    stored = _STORED.search(before)
    if not stored or _DECIDING.search(before[stored.end() :].rpartition("?")[2] + after.partition(":")[0]):
        return False
    if _TO_INTEGER.search(before[stored.end() :]):
        return False
    name = stored["name"] or r"\w+(?=\s*\()"
    scope = text.of(function.head) + text.of(function.body) * bool(stored["name"])
    types = re.findall(rf"\b(\w+)\b(?<!const)(?<!restrict__)(?:[\s*&]|\bconst\b|__restrict__)+{name}\b", scope)
    return bool(types) and bool(re.fullmatch(r"float[234]?", types[0]))


def float_constants(text: Text, lines: Iterable[int]) -> Iterator[Change]:
    """On the lines with double arithmetic, in functions that name no double."""
    found = []
    for line in sorted(set(lines)):
        function = text.definition(line)
        if function and not re.search(r"\bdouble", text.of(function.head) + text.of(function.body)):
            constants = _DOUBLE.finditer(text.code, text.line(line).start, text.line(line).stop)
            fitting = (
                constant for constant in constants if not float(constant[0]) or 1e-37 < float(constant[0]) < 1e38
            )
            found += [constant for constant in fitting if _only_rounds(text, function, constant.start())]
    if found:
        edits = tuple(Edit(constant.end(), constant.end(), "f") for constant in found)
        yield Change("float constants", "Write the constants as floats", edits, assumes=frozenset({"reorder-floats"}))
