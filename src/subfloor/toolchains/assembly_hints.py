"""Mistakes that show in the text of assembly: the wrong syntax, the wrong CPU, or pasted typography."""

import re
import unicodedata
from collections.abc import Container, Iterator
from typing import NamedTuple

from subfloor.arch import CPU_ARCHES
from subfloor.arch.x86 import X86
from subfloor.host.files import read_text
from subfloor.model.arch import Assembly
from subfloor.model.wording import listed
from subfloor.toolchains.operand_hints import operand_hint

_REGISTER = r"(?:[re]?(?:[abcd]x|[sd]i|[sb]p)|[abcd]l|rip|r(?:[89]|1[0-5])[dwb]?|[xyz]mm\d\d?)"
_ATT = re.compile(rf"%{_REGISTER}\b|(?:^|,)\s*\$-?\d+\s*,", re.IGNORECASE)
_INTEL = re.compile(rf"(?:^|[,\[])\s*{_REGISTER}\s*(?:$|[,\]+*-])|\b[a-z]*(?:word|byte) ptr\b", re.IGNORECASE)
_STATEMENT = re.compile(r"\s*(?:[\w.$]+:\s*)*([a-zA-Z.][\w.]*)\s*(.*)")
_LOOKALIKE = re.compile(r"[\u00a0\u2000-\u200d\u2010-\u2015\u2018\u2019\u201c\u201d\u202f\u2212\u3000\uff0c]")
_MISSING_FILE = re.compile(r"unable to open include|incbin': unable|No such file|file not found|not find inc")
_FAMILIES = {
    "32-bit Arm": r"^\s*(?:\w+:\s*)?(?:bx\s+lr|(?:push|pop)\s*\{|\w+\s+r[0-7]\s*,\s*(?:r[0-7]\b|#|=|\[))",
    "MIPS": r"^\s*(?:\w+:\s*)?(?:li|la|addiu?|lw|sw)\s+\$[atsv]\d\s*,",
    "32-bit x86": r"^\s*(?:\w+:\s*)?(?:(?:push|pop)l?\s+%?e(?:[abcd]x|[sd]i|bp)\b|pusha[dl]?\b)",
}


class MixedSyntax(NamedTuple):
    line: int
    text: str
    message: str
    advice: str


def bare(text: str, is_nasm: bool, dialect: Assembly = X86.assembly) -> str:
    """Without comments and strings."""
    comments = r";.*" if is_nasm else r"/\*(?s:.*?)\*/|//.*" + "|#.*" * dialect.hash_comments
    return re.sub(r"\"[^\"\n]*\"|'[^'\n]*'|" + comments, lambda found: "\n" * found[0].count("\n"), text)


def _statements(text: str, is_nasm: bool) -> Iterator[tuple[int, str, str]]:
    """Each with its line, its first word and the rest."""
    for number, line in enumerate(bare(text, is_nasm).split("\n"), 1):
        for found in filter(None, map(_STATEMENT.fullmatch, line.rstrip().split(";"))):
            yield number, found[1].lower(), found[2].strip()


def mixed_syntax(text: str, is_nasm: bool, is_intel: bool = False) -> list[MixedSyntax]:
    """x86 operands in the other syntax. GNU's assembler accepts some, with another meaning than was meant."""
    found, lines, is_bare = [], text.split("\n"), True
    is_intel |= is_nasm
    own = set(re.findall(r"(?m)^\s*(?:(?:#\s*define|\.set|\.equ)\s+(\w+)|(\w+)\s*[=:])", text))
    defined = {name.lower() for pair in own for name in pair}
    for number, word, operands in _statements(text, is_nasm):
        if word in (".intel_syntax", ".att_syntax"):
            is_intel = word == ".intel_syntax"
            is_bare = operands == "noprefix"
        elif word.startswith("."):
            continue
        elif is_intel and is_bare and _ATT.search(operands):
            advice = "That has no % or $, puts the destination first, and writes memory as [base + offset]."
            message = f"has AT&T operands, but {'NASM reads' if is_nasm else 'this part is in'} Intel syntax"
            found.append(MixedSyntax(number, lines[number - 1].strip(), message, advice))
        elif not is_intel and (seen := _INTEL.search(operands)) and seen[0].strip(" ,[]+-*").lower() not in defined:
            advice = "That has %register and $number, with the destination last, until `.intel_syntax noprefix`."
            message = "has Intel operands, but this part is in AT&T syntax"
            found.append(MixedSyntax(number, lines[number - 1].strip(), message, advice))
    return found


def advice_on(error: str, source: str, is_nasm: bool, dialect: Assembly = X86.assembly, is_intel: bool = False) -> str:
    """A line to add to an assembler's error, or nothing."""
    if _MISSING_FILE.search(error):
        return "\nA file that it includes was not found. Check the name, or give its folder, as in `-- -Iinclude`."
    rejected = {int(number) for number in re.findall(rf"{re.escape(source)}:(\d+):", error)}
    return hint(read_text(source) or "", rejected, is_nasm, dialect, is_intel) if rejected else ""


def hint(
    text: str, rejected: Container[int], is_nasm: bool, dialect: Assembly = X86.assembly, is_intel: bool = False
) -> str:
    """Only a line that the assembler rejected is blamed."""

    def suspects(bare: str) -> list[tuple[int, str]]:
        return [(number, line) for number, line in enumerate(bare.split("\n"), 1) if number in rejected]

    for number, line in suspects(bare(text, is_nasm, dialect)):
        if found := _LOOKALIKE.search(line):
            name = unicodedata.name(found[0]).lower()
            return f"\nLine {number} has a character that is not ASCII ({name}), as pasted text may."
    for family, signs in _FAMILIES.items():
        if any(re.search(signs, line, re.IGNORECASE) for _, line in suspects(text)):
            return f"\nThis looks like code for the {family} CPU family. subfloor reads {listed(map(str, CPU_ARCHES))}."
    slips = (
        [slip for slip in mixed_syntax(text, is_nasm, is_intel) if slip.line in rejected]
        if dialect.has_intel_syntax
        else []
    )
    for number, line in suspects(bare(text, True)) if is_nasm and not slips else ():
        if advice := operand_hint(line):
            return f"\nLine {number} {advice}."
    return f"\nLine {slips[0].line} {slips[0].message}. {slips[0].advice}" if slips else ""
