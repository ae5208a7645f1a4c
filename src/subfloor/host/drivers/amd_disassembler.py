"""LLVM's disassembler for AMD GPUs: the library that the `amd` extra installs, or else an llvm-objdump."""

import os
import re
import struct
import sys
import zlib
from collections.abc import Iterator, Sequence
from itertools import accumulate

from subfloor.host import cache, process
from subfloor.host.tools import bundled, identity, install_extra, on_path
from subfloor.model.errors import Unknown

_SCRIPT = os.path.join(os.path.dirname(__file__), "llvm_library.py")
_ROW = re.compile(r"^\s+(\S.*?)\s*// ([0-9A-F]+):((?: [0-9A-F]{2,8}\b)+)(.*)$", re.MULTILINE)


def library() -> str | None:
    return bundled("rocm/llvm/librocmllvm.so")


def programs() -> list[str]:
    """ROCm's own comes first, since it knows the newest GPUs."""
    rocm = os.path.join(os.environ.get("ROCM_PATH", "/opt/rocm"), "llvm/bin/llvm-objdump")
    names = [rocm, "llvm-objdump", *(f"llvm-objdump-{version}" for version in range(26, 13, -1))]
    return list({os.path.realpath(path): path for path in filter(None, map(on_path, names))}.values())


def find() -> Iterator[str]:
    yield from filter(None, [library()])
    yield from programs()


def disassemble(processor: str, wave: int, pieces: Sequence[bytes]) -> list[str]:
    """For each piece of code, one line for each instruction: its size in bytes, a space, and its text."""
    features, sizes = f"+wavefrontsize{wave}", [str(len(piece)) for piece in pieces]
    # Without this, LLVM rejects the halves of registers on GPUs for which its own compiler does not use them yet.
    features += ",+real-true16" * processor.startswith(("gfx11", "gfx12"))
    code, tried = b"".join(pieces), False
    for tool in find():
        name = cache.key(identity(tool), identity(_SCRIPT), processor, features, " ".join(sizes), code)
        if stored := cache.get(name):
            return zlib.decompress(stored).decode().split("\0")
        is_library, tried = tool.endswith(".so"), True
        if is_library:
            command = [sys.executable, "-I", "-S", _SCRIPT, tool, processor, features, "code", *sizes]
        else:
            command = [tool, "-dz", f"--mcpu={processor}", f"--mattr={features}", "code"]
        finished = process.run_on(command, "code", code if is_library else _as_object(code))
        if not finished.status and "not a recognized processor" not in finished.errors:
            listings = re.findall(r"((?:.+\n)*)\n", finished.output) if is_library else _cut(finished.output, pieces)
            cache.put(name, zlib.compress("\0".join(listings).encode(), 1))
            return listings
    if library():
        raise Unknown(f"LLVM's disassembler does not know {processor} or gave up on the code; try a newer llvm-objdump")
    found = f"the llvm-objdump here cannot read {processor}" if tried else "no disassembler for AMD GPUs was found"
    raise Unknown(f"{found}; {install_extra('amd')}")


def _as_object(code: bytes) -> bytes:
    """The least ELF file that holds this code. Its flags must name some GPU; --mcpu then picks the real one."""
    body = code + bytes(-len(code) % 8) + b"\0.text\0\0"
    fields = (1, 224, 1, 0, 0, 64 + len(body), 0x2C, 64, 0, 0, 64, 3, 2)
    header = b"\x7fELF\2\1\1\x40\2".ljust(16, b"\0") + struct.pack("<HHIQQQIHHHHHH", *fields)
    section = struct.Struct("<IIQQQQ24x").pack
    return header + body + bytes(64) + section(1, 1, 6, 0, 64, len(code)) + section(0, 3, 0, 0, 56 + len(body), 8)


def _cut(output: str, pieces: Sequence[bytes]) -> list[str]:
    rows = {int(at, 16): (len(words.replace(" ", "")) // 2, text) for text, at, words, _ in _ROW.findall(output)}
    listings, at = [], 0
    for end in accumulate(map(len, pieces)):
        lines = []
        while at < end:
            size, text = rows.get(at, (0, ""))
            if not 0 < size <= end - at:
                size, text = min(4, end - at), "(bad)"
            lines.append(f"{size} {' '.join(text.split())}\n")
            at += size
        listings.append("".join(lines))
    return listings
