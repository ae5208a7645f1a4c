"""Whether a glob can match a mnemonic. The disassembler has no list to give, so it is shown every opcode."""

import re
import struct
from collections.abc import Iterator, Sequence
from fnmatch import filter as matching
from functools import cache

from subfloor.arch.amdgpu import reference
from subfloor.host.drivers import amd_disassembler
from subfloor.model.errors import Unknown, suggestion

_GENERATIONS = ("gfx950", "gfx1201", "gfx1100", "gfx1030", "gfx942", "gfx90a", "gfx1250")
_ENCODINGS = re.compile(r"_(e32|e64|dpp|sdwa)\b")
_NO_SCALAR_BASE, _NOP = 0x7F0000, 0xBF800000
_SCALED_MATRICES = (  # Each is a pair: one loads the scales.
    *((0xD3AC0000, 0x20100, matrix, 0x4020100) for matrix in (0xD3AD0800, 0xD3AE0800)),
    *((scale, 0x20100, 0xCC330000, 0x4020100) for scale in (0xCC350000, 0xCC3A0000)),
)


def _words() -> Iterator[tuple[int, ...]]:
    """Instructions of each encoding, with operands that nearly all opcodes take."""
    for opcode in range(256):
        yield from ((start | opcode << shift, 0) for start, shift in ((0x7E000000, 9), (0xBE800000, 8)))
        yield from ((start | opcode << 17, 0) for start in (0x7C000000, 0xD8000000, 0xDA000000))
        yield 0xBF000000 | opcode << 16, 0
        yield from ((0xC8000000 | opcode % 16 << 22 | opcode // 16 + half << 17, 0) for half in (0, 16))
        for start in (0xC0000000, 0xDC000000, 0xDC004000, 0xDC008000, 0xDC010000, 0xDC020000, 0xE0000000, 0xE8000000):
            yield from ((start | opcode << 18, second) for second in (0, _NO_SCALAR_BASE))
        yield from ((start | opcode << 18, 0) for start in (0xF0001100, 0xF0000F08, 0xF4000000))
        yield from ((start | opcode << 14, 0) for start in (0xC4000000, 0xD0400000, 0xE4400000))
        yield from ((start | opcode << 14, 0) for start in (0xEC00007C, 0xED00007C, 0xEE00007C))
        yield from (
            (0xF4000000 | opcode << 13, 0),
            (opcode << 23 & 0x7E000000, 0),
            (0x80000000 | opcode % 125 << 23, 0),
        )
        yield from ((0xE8000000 | opcode << 15, 0), (0xCC004000 | opcode << 16, 0x1C020100))
    yield from _SCALED_MATRICES
    for opcode in range(1024):
        for start in (0xCC000000, 0xD0000000, 0xD4000000):
            yield from ((start | opcode << 16, sources) for sources in (0x100, 0x20100, 0x4020100))


@cache
def mnemonics(processor: str) -> frozenset[str]:
    """Without the suffixes that name an encoding."""
    code = b"".join(struct.pack("<6I", *words, *[_NOP] * (6 - len(words))) for words in dict.fromkeys(_words()))
    wave = 64 if re.fullmatch(r"gfx(\w{3}|9-.*)", processor) else 32
    (listing,) = amd_disassembler.disassemble(processor, wave, [code])
    return frozenset(_ENCODINGS.sub("", name) for name in re.findall(r"(?m)(?:^\d+|::) ([a-z]\w+)", listing))


def _of_others() -> Iterator[frozenset[str]]:
    for processor in _GENERATIONS:
        try:
            yield mnemonics(processor)
        except Unknown:  # An older LLVM.
            continue


def _sentence(mnemonic: str) -> str:
    found = reference.meaning(mnemonic, "")
    return found.summary if found else mnemonic


@cache
def _matches(glob: str, processor: str) -> tuple[bool, list[str]]:
    """Whether that processor has any, and else those of another."""

    def among(names: frozenset[str]) -> list[str]:
        marks = [mark for mark in ("_e32", "_e64", "_dpp", "_sdwa") if mark[1:] in glob]
        return matching([*names, *(name + mark for name in names if name[0] == "v" for mark in marks)], glob)

    if among(mnemonics(processor)):
        return True, []
    return False, next(filter(None, map(among, _of_others())), [])


def fault(glob: str, target: str, present: Sequence[str]) -> str:
    is_own, elsewhere = _matches(glob.lower(), target.partition(":")[0])
    if is_own:
        return ""
    if not elsewhere:
        close = suggestion(glob, present) or suggestion(glob, mnemonics(target.partition(":")[0]))
        return f'"{glob}" matches no AMDGPU instruction that subfloor knows.{close}'
    meant = set(map(_sentence, elsewhere))
    respelt = next((name for name in present if _sentence(name) in meant), None)
    return f'"{glob}" is how other GPUs spell it. On {target} it is {respelt}, which is there.' if respelt else ""
