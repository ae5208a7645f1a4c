"""Source files and objects to an executable, whether they make a whole program or a bare fragment."""

import os
import struct
from collections.abc import Sequence
from typing import Literal, NamedTuple

from subfloor import toolchains
from subfloor.arch import parse_target
from subfloor.features.lab.machines import machine_of
from subfloor.features.lab.machines.base import Machine
from subfloor.features.lab.objects import end_marker, is_defined, renamed
from subfloor.formats import elf
from subfloor.formats.elf import Elf, ElfSymbol
from subfloor.host.files import map_file, save
from subfloor.host.system import require_linux
from subfloor.loading import is_built
from subfloor.model.errors import SubfloorError
from subfloor.model.program import Build, Input
from subfloor.toolchains.linker import link_alone, link_with_libc

Shape = Literal["program", "main", "fragment"]

OWN = ".subfloor"  # Sets the user's _start apart from that of the C library.
_END = "__subfloor_end"
_ENTRY_AT = 24
# Output in the C library's buffer would be lost at a crash or a bare exit, and would come late in a trace.
_UNBUFFER_SOURCE = """#include <stdio.h>
__attribute__((constructor)) static void __subfloor_unbuffer(void) { setvbuf(stdout, 0, _IONBF, 0); }
__attribute__((weak)) int main(void) { return 0; }
"""


class Linked(NamedTuple):
    path: str
    machine: Machine
    shape: Shape
    start: int
    ready: int  # Where the C library has been set up; `start` without one.
    texts: list[range]  # Each file's .text. An undefined instruction follows it, to catch code that runs off the end.
    names: dict[str, int]  # What the user's files define, and how far it is from the end of its section there.
    builds: list[Build]


def _object(given: Input) -> tuple[Elf, Build | None]:
    target = parse_target(given.target) if given.target else None
    language = toolchains.language_of(given.path)
    if (target and target.is_gpu) or language in ("cuda", "hip", "ptx", "triton", "rust", "go", "cython"):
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


def link(inputs: Sequence[Input], folder: str) -> Linked:
    require_linux("Running code")
    inputs, flags = _inputs(inputs)
    files, builds = zip(*map(_object, inputs), strict=True)
    machine = machine_of(files[0])
    if machine is None or any(file.machine != files[0].machine for file in files):
        raise SubfloorError("The files have to be all for x86-64, or all for AArch64.")
    symbols = [s for file in files for s in file.symbols_of_kind(elf.SHT_SYMTAB) if s.name and s.kind != elf.STT_FILE]
    defined = {symbol.name: symbol for symbol in symbols if is_defined(symbol)}
    has_main = "main" in defined and defined["main"].is_global
    shape: Shape = "program" if "_start" in defined else "main" if has_main else "fragment"
    sizes = [section.size if (section := file.section(".text")) else 0 for file in files]
    if shape == "fragment" and not sizes[0]:
        raise SubfloorError(
            f"{inputs[0].path} has no instructions in .text, and no _start or main. "
            "Code starts at `section .text` (GNU: `.text`)."
        )

    path, objects = os.path.join(folder, "program"), []
    for number, (given, file) in enumerate(zip(inputs, files, strict=True)):
        data = renamed(file, OWN, lambda symbol: symbol.name == "_start")
        objects.append(save(folder, f"{os.path.basename(given.path)}.{number}.o", data))
        objects.append(save(folder, f"end{number}.o", end_marker(f"{_END}{number}", machine.arch)))
    is_compiled = any(toolchains.language_of(given.path) in ("c", "c++") for given in inputs)
    if shape == "fragment" and is_compiled:
        raise SubfloorError("There is no main. `subfloor call` runs one function.")
    has_libc = shape == "main" or bool(flags) or any(_is_imported(symbol, defined) for symbol in symbols)
    if has_libc:
        objects.append(save(folder, "unbuffer.c", _UNBUFFER_SOURCE))
        link_with_libc(objects, path, machine.arch, ["-no-pie", "-Wl,--no-gc-sections", *flags])
    else:
        link_alone(objects, path, machine.arch, ["-e", f"{_END}0"])

    table = Elf(map_file(path), path).symbols_of_kind(elf.SHT_SYMTAB)
    placed = {s.name: s.value for s in table if s.section > 0 and (s.is_global or s.name != "main")}
    texts = [range(placed[f"{_END}{n}"] - size, placed[f"{_END}{n}"]) for n, size in enumerate(sizes)]
    start = texts[0].start if shape == "fragment" else placed[f"_start{OWN}" if shape == "program" else "main"]
    if not has_libc:  # The linker would only take a global symbol.
        with open(path, "r+b") as executable:
            os.pwrite(executable.fileno(), struct.pack("<Q", start), _ENTRY_AT)
    names = dict[str, int]()
    for file in files:
        for symbol in file.symbols_of_kind(elf.SHT_SYMTAB):
            if symbol.name in defined and is_defined(symbol):
                name, is_placed = symbol.name + OWN * (symbol.name == "_start"), 0 < symbol.section < len(file.sections)
                room = file.sections[symbol.section].size - symbol.value if is_placed else symbol.size
                names[name] = max(room, names.get(name, 0))
    ready = placed["main"] if has_libc else start
    return Linked(path, machine, shape, start, ready, texts, names, list(filter(None, builds)))


def _is_imported(symbol: ElfSymbol, defined: dict[str, ElfSymbol]) -> bool:
    return not symbol.section and symbol.name not in defined and symbol.name != "_GLOBAL_OFFSET_TABLE_"
