"""Source files and objects to an executable, whether they make a whole program or a bare fragment."""

import os
import struct
from collections.abc import Sequence
from typing import Literal, NamedTuple

from subfloor import toolchains
from subfloor.formats import elf
from subfloor.formats.elf import Elf, ElfSymbol
from subfloor.host.files import map_file
from subfloor.host.tools import host_family
from subfloor.lab.machines import MACHINES, Machine
from subfloor.loading import is_built
from subfloor.model.errors import SubfloorError
from subfloor.model.program import Build, Input
from subfloor.model.target import parse_target
from subfloor.toolchains.linker import link_alone, link_with_libc

Shape = Literal["program", "main", "fragment"]

UNBUFFER = "__subfloor_unbuffer"
_END = "__subfloor_end"
_ENTRY_AT = 24
# Output in the C library's buffer would be lost at a crash or a bare exit, and would come late in a trace.
_UNBUFFER_SOURCE = f"""#include <stdio.h>
__attribute__((constructor)) void {UNBUFFER}(void) {{ setvbuf(stdout, 0, _IONBF, 0); }}
"""


class Linked(NamedTuple):
    path: str
    machine: Machine
    shape: Shape
    start: int
    texts: list[range]  # Each file's .text. An undefined instruction follows it, to catch code that runs off the end.
    names: frozenset[str]  # What the user's files define.
    builds: list[Build]


def _end_marker(machine: Machine, name: str) -> bytes:
    """An object of one undefined instruction. It is written here, since the user's assembler may be any."""
    names = f"\0.text\0.symtab\0.strtab\0{name}\0".encode()
    symbols = bytes(24) + struct.pack("<IBBHQQ", names.index(name.encode()), 0x10, 0, 1, 0, 0)
    body = machine.undefined.ljust(8, b"\0") + symbols + names + bytes(-len(names) % 8)
    sections = (
        (0,) * 10,
        (1, 1, elf.SHF_ALLOC | elf.SHF_EXECUTE, 0, 64, len(machine.undefined), 0, 0, 1, 0),
        (7, elf.SHT_SYMTAB, 0, 0, 72, len(symbols), 3, 1, 8, 24),
        (15, 3, 0, 0, 72 + len(symbols), len(names), 0, 0, 1, 0),
    )
    fields = (elf.RELOCATABLE, machine.elf_machine, 1, 0, 0, 64 + len(body), 0, 64, 0, 0, 64, len(sections), 3)
    header = (elf.MAGIC + b"\x02\x01\x01").ljust(16, b"\0") + struct.pack("<HHIQQQIHHHHHH", *fields)
    return header + body + b"".join(struct.pack("<IIQQQQIIQQ", *section) for section in sections)


def _object(given: Input) -> tuple[Elf, Build | None]:
    target = parse_target(given.target, host_family()) if given.target else None
    language = toolchains.language_of(given.path)
    if (target and target.is_gpu) or language in ("cuda", "hip", "ptx", "triton", "rust"):
        raise SubfloorError("Only assembly, C and C++ for a CPU can be run here. `subfloor inspect` reads the rest.")
    if language and not is_built(given.path):
        built = toolchains.build(given, target)
        return Elf(memoryview(built.data), given.path), built.build
    data = map_file(given.path)
    file = Elf(data, given.path) if data[:4] == elf.MAGIC else None
    if not file or file.kind != elf.RELOCATABLE:
        raise SubfloorError(
            f"{given.path} is neither source (.asm, .s, .c) nor an ELF object. "
            "For one function of a library, use `subfloor call`."
        )
    return file, None


def _inputs(inputs: Sequence[Input]) -> tuple[list[Input], list[str]]:
    """Flags go to the C files if there are any, since an assembler would reject them; -l and -L go to the linker."""
    linking = [flag for flag in inputs[0].flags if flag.startswith(("-l", "-L", "-Wl,"))]
    in_c = [toolchains.language_of(given.path) in ("c", "c++") for given in inputs]
    flags = tuple(flag for flag in inputs[0].flags if flag not in linking)
    linking += ["-lstdc++"] * any(toolchains.language_of(given.path) == "c++" for given in inputs)
    return [
        given._replace(flags=flags) if is_c or not any(in_c) else given._replace(flags=(), cc=None)
        for given, is_c in zip(inputs, in_c, strict=True)
    ], linking


def _save(folder: str, name: str, data: bytes | memoryview) -> str:
    with open(os.path.join(folder, name), "wb") as file:
        file.write(data)
    return file.name


def link(inputs: Sequence[Input], folder: str) -> Linked:
    inputs, flags = _inputs(inputs)
    files, builds = zip(*map(_object, inputs), strict=True)
    machine = next((m for m in MACHINES.values() if all(file.machine == m.elf_machine for file in files)), None)
    if machine is None:
        raise SubfloorError("The files have to be all for x86-64, or all for AArch64.")
    symbols = [s for file in files for s in file.symbols_of_kind(elf.SHT_SYMTAB) if s.name and s.kind != elf.STT_FILE]
    defined = {symbol.name: symbol for symbol in symbols if symbol.section > 0}
    has_main = "main" in defined and defined["main"].is_global
    shape: Shape = "program" if "_start" in defined else "main" if has_main else "fragment"
    sizes = [section.size if (section := file.section(".text")) else 0 for file in files]
    if shape == "fragment" and not sizes[0]:
        raise SubfloorError(f"{inputs[0].path} has no instructions in .text, and no _start or main. Add one of those.")

    path, objects = os.path.join(folder, "program"), []
    for number, (given, file) in enumerate(zip(inputs, files, strict=True)):
        objects.append(_save(folder, f"{os.path.basename(given.path)}.{number}.o", file.data))
        objects.append(_save(folder, f"end{number}.o", _end_marker(machine, f"{_END}{number}")))
    is_compiled = any(toolchains.language_of(given.path) in ("c", "c++") for given in inputs)
    if shape == "fragment" and is_compiled:
        raise SubfloorError("There is no main. Add one, or use `subfloor call` to run one function.")
    if shape == "main" or flags or any(_is_imported(symbol, defined) for symbol in symbols):
        objects.append(_save(folder, "unbuffer.c", _UNBUFFER_SOURCE.encode()))
        own_start = [] if shape == "main" else ["-nostartfiles", f"-Wl,-e,{UNBUFFER}"]
        link_with_libc(objects, path, machine.family, ["-no-pie", "-Wl,--no-gc-sections", *own_start, *flags])
    else:
        link_alone(objects, path, machine.family, ["-e", f"{_END}0"])

    placed = {s.name: s.value for s in Elf(map_file(path), path).symbols_of_kind(elf.SHT_SYMTAB) if s.section > 0}
    texts = [range(placed[f"{_END}{n}"] - size, placed[f"{_END}{n}"]) for n, size in enumerate(sizes)]
    start = placed.get("_start" if shape == "program" else "main", texts[0].start)
    if shape != "main":  # The linker would only take a global symbol.
        with open(path, "r+b") as executable:
            os.pwrite(executable.fileno(), struct.pack("<Q", start), _ENTRY_AT)
    return Linked(path, machine, shape, start, texts, frozenset(defined), list(filter(None, builds)))


def _is_imported(symbol: ElfSymbol, defined: dict[str, ElfSymbol]) -> bool:
    return not symbol.section and symbol.name not in defined and symbol.name != "_GLOBAL_OFFSET_TABLE_"
