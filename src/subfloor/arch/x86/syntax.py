"""Addresses and registers in x86-64 code."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from subfloor.model.instruction import Instruction, Work
from subfloor.model.patterns import deferred
from subfloor.model.syntax import HOLE, NUMBER, Mention, Operand, Syntax, with_hole

_REGISTERS: dict[str, tuple[str, int]] = {
    **{
        spelling: (f"r{stem}", bits)
        for stem in ("ax", "bx", "cx", "dx", "si", "di", "bp")
        for spelling, bits in ((f"r{stem}", 64), (f"e{stem}", 32), (stem, 16), (stem.removesuffix("x") + "l", 8))
    },
    **{f"r{n}{end}": (f"r{n}", bits) for n in range(8, 16) for end, bits in (("", 64), ("d", 32), ("w", 16))},
    **{f"r{n}{end}": (f"r{n}", 8) for n in range(8, 16) for end in "bl"},
    **{f"{kind}mm{n}": (f"zmm{n}", bits) for n in range(32) for kind, bits in (("x", 128), ("y", 256), ("z", 512))},
    **{f"k{n}": (f"k{n}", 1) for n in range(8)},
}
_WORD = deferred(r"\b[a-z]\w+")
_ALONE = deferred(r"(?<![fg]s:)\[(0x[0-9a-f]+|\d+)\]")
_LEA = deferred(rb"[\x48\x4c]\x8d[\x05\x0d\x15\x1d\x25\x2d\x35\x3d](?=(....))", re.DOTALL)
# At a fixed address: `mov edi, table` and `[table+rax*4]`.
_SCALED = re.escape(bytes(range(0x45, 0x100, 8)))
_MOV = deferred(rb"(?:[\xb8-\xbf]|[\x04\x0c\x14\x1c\x24\x2c\x34\x3c][%s])(?=(...\0))" % _SCALED, re.DOTALL)
# The decoder takes these for whole writes, though they keep the rest of the register.
_MERGES = deferred(r"mov[lh]+p[sd]|pinsr.|insertps|bs[fr]")
# These name a register that no other can stand in for.
_FIXED = deferred(r"movs[bwdq]?|stos.?|lods.?|scas.?|cmps[bwq]?|in|out|xlat.?|fnstsw")


def _implied(instruction: Instruction, text: str) -> list[Operand]:
    """Whatever the instruction reads without naming it must not have been renamed, even if it is named as well."""
    name, operands = instruction.mnemonic, []
    if re.fullmatch(r"i?(mul|div)|mulx|cmpxchg.*", name) and not (name == "imul" and "," in text):
        operands += [Operand((r,)) for r in ("rax", "rdx") if r in instruction.reads]
    if re.match(r"(r[oc][lr]|s[ah][lr]d?) .*, cl$", text):
        operands.append(Operand(("rcx",), 8))
    if re.fullmatch(r"p?blendv.*|sha256rnds2|pcmp.str.", name):
        operands.append(Operand(("zmm0",), 128))
    operands += [Operand((f"r{letter}x",), 16) for letter in re.findall(r"\b([a-d])h\b", text.replace("lahf", "ah"))]
    if _FIXED.fullmatch(name) and "xmm" not in text:
        operands += [Operand((r,)) for r in instruction.reads]
    return operands


class X86Syntax(Syntax):
    filler = "int3"  # On Windows, and from lld.
    absolute_relocations = (1, 10, 11, 25, 27, 31)
    module_relocation = 16

    def text(self, instruction: Instruction) -> str:
        """One text may have two encodings, of which only one needs AVX-512."""
        text = instruction.text
        is_evex = text[0] == "v" and "avx512vl" in instruction.form.features
        return "{evex} " + text if is_evex and not re.search(r"\{|mm(1[6-9]|[23]\d)", text) else text

    def shape(self, text: str) -> str:
        return _WORD.sub(lambda word: f"%{_REGISTERS[word[0]][1]}" if word[0] in _REGISTERS else word[0], text)

    def operands(self, instruction: Instruction, text: str) -> list[Operand]:
        name = instruction.mnemonic
        found = [word for word in _WORD.finditer(text) if word[0] in _REGISTERS]
        first_ends = (text + ",").index(",")
        is_masked, is_idiom = "{k" in text and "{z}" not in text, instruction.form.work is Work.CONSTANT
        operands = []
        for word in found:
            register, bits = _REGISTERS[word[0]]
            is_first = word is found[0] and word.start() < first_ends and "[" not in text[:first_ends]
            if is_idiom and not is_first and not is_masked and bits > 1:
                continue
            # `lea eax, [rax+1]` reads its result's register, but through another operand.
            is_read = register in instruction.reads and not (
                (name in ("lea", "mov", "movzx", "movsx", "movsxd") or re.match(r"v(?!f|pdp|pmadd52|psh.dv|4)", name))
                and sum(_REGISTERS[other[0]][0] == register for other in found) > 1
                and not re.match(r"vpternlog|vperm[it]2|vdp|vsha|vsm|v\w*gather", name)
            )
            replaced = (
                is_first and register in instruction.writes and not (is_read or is_masked or _MERGES.fullmatch(name))
            )
            is_legacy = bits == 128 and not name.startswith("v")
            is_partial = bits in (8, 16) or is_legacy or (bits > 64 and not replaced)
            operands.append(Operand((register,), bits if is_partial else 0, replaced))
        return operands + _implied(instruction, text)

    def addresses(self, code: Sequence[Instruction], texts: Mapping[int, str]) -> Iterator[Mention]:
        for index, text in texts.items():
            if targets := code[index].targets:
                yield Mention(index, f"{text.rpartition(' ')[0]} {HOLE}", targets[0])
            elif "[" in text and (found := _ALONE.search(text)):
                size = next((access.size for access in code[index].accesses if not access.terms), 0)
                yield Mention(index, with_hole(text, found, 1), int(found[1], 0), size)

    def absolute(self, text: str) -> Iterable[re.Match[str]]:
        return NUMBER.finditer(text)

    def taken(self, code: bytes | memoryview, address: int, is_fixed: bool) -> Iterator[int]:
        for found in _LEA.finditer(code):
            yield address + found.end() + 4 + int.from_bytes(found[1], "little", signed=True)
        for found in _MOV.finditer(code) if is_fixed else ():
            yield int.from_bytes(found[1], "little")
