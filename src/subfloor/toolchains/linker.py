"""Objects to something that runs."""

import os
import re
from collections.abc import Sequence

from subfloor.arch import is_native
from subfloor.host import process
from subfloor.host.tools import install_extra, on_path
from subfloor.model.arch import Arch
from subfloor.model.errors import SubfloorError
from subfloor.model.names import demangle
from subfloor.toolchains import bundled_clang
from subfloor.toolchains.job import CompileError

_MAX_MESSAGE_LINES = 12


class UndefinedError(CompileError):
    def __init__(self, symbols: Sequence[str]) -> None:
        names = ", ".join(map(demangle, symbols[:_MAX_MESSAGE_LINES])) + ", ..." * (len(symbols) > _MAX_MESSAGE_LINES)
        super().__init__(
            f"Nothing defines {names}. Only global symbols count, of the files and libraries that were given."
        )
        self.symbols = symbols


def _prefix(arch: Arch) -> str:
    return "" if is_native(arch) else f"{arch.machine}-linux-gnu-"


def _link(command: Sequence[str], output: str) -> None:
    finished = process.run([*command, "-o", output])
    if finished.status:
        said = (finished.errors + finished.output).replace(os.path.dirname(output) + os.sep, "")
        missing = dict.fromkeys(
            re.findall(r"undefined (?:reference to [`']|(?:hidden |protected )?symbol: )([^'\n]+)", said)
        )
        if missing:
            raise UndefinedError(list(missing))
        lines = ["It does not link. The linker said:", *said.splitlines()[:_MAX_MESSAGE_LINES]]
        if re.search(r"R_AARCH64_(LDST\d+_ABS_LO12|LD_PREL_LO19)", said):
            lines.append("A load or store by name needs aligned data. Only `.balign` aligns it.")
        raise CompileError("\n".join(lines))


def link_alone(objects: Sequence[str], output: str, arch: Arch, flags: Sequence[str] = ()) -> None:
    """With the linker itself, and no C library. `flags` are the linker's."""
    system, zig = on_path(_prefix(arch) + "ld") or on_path("ld.lld"), bundled_clang.find()
    if not (system or zig):
        raise SubfloorError(f"No linker for {arch} was found. Install binutils, or {install_extra('clang')}.")
    _link(
        [*([system] if system else [zig or "", "ld.lld"]), "-z", "noexecstack", "--no-demangle", *flags, *objects],
        output,
    )


def link_with_libc(objects: Sequence[str], output: str, arch: Arch, flags: Sequence[str] = ()) -> None:
    """Through a compiler, which knows where the C library is. `flags` are the compiler's, and follow the objects."""
    names = [_prefix(arch) + "gcc", *(["clang", "cc"] if is_native(arch) else [])]
    system, zig = next(filter(None, map(on_path, names)), None), bundled_clang.find()
    if system:
        command = [system, "-Wl,--no-demangle", *([] if is_native(arch) else ["-static"])]
    elif zig:
        # `zig cc` is unfit for compiling here, but it alone can make a C library. Another CPU's has to be static.
        command = [zig, "cc", "-target", f"{arch.machine}-linux-{'gnu' if is_native(arch) else 'musl'}"]
    else:
        raise SubfloorError(f"Linking with the C library needs a compiler. Install gcc, or {install_extra('clang')}.")
    _link([*command, "-Wl,-z,noexecstack", *objects, *flags, "-lm"], output)
