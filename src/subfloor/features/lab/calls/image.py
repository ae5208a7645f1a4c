"""Functions from source, objects, libraries or raw bytes, linked with the harness into one program."""

import contextlib
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from subfloor import loading, toolchains
from subfloor.arch import is_native, parse_target
from subfloor.arch.x86 import X86
from subfloor.features.lab import debuggee
from subfloor.features.lab.machines import machine_of
from subfloor.features.lab.objects import end_marker, is_defined, object_of, set_apart
from subfloor.features.lab.prototypes.reader import is_name, parse_prototype
from subfloor.features.lab.prototypes.types import Prototype
from subfloor.formats import elf
from subfloor.formats.binary import parsing
from subfloor.formats.elf import Elf, ElfSymbol
from subfloor.host.confined import finalize
from subfloor.host.files import map_file, required_text, save
from subfloor.host.system import require_linux
from subfloor.host.tools import on_path
from subfloor.model.arch import Arch
from subfloor.model.errors import SubfloorError, suggestion
from subfloor.model.names import demangle, short_name, split_name
from subfloor.model.program import Build, Input
from subfloor.model.wording import listed
from subfloor.toolchains import linker
from subfloor.toolchains.emitting import emitting, is_c_source
from subfloor.toolchains.job import CompileError

IMPORTS = ("dlopen", "dlsym", "dlerror", "fflush")
SUFFIX = re.compile(r"\.subfloor\d+")
END = "subfloor_end"
_PT_INTERP = 3
# Nothing is mapped here. Each symbol that nothing defines gets a share, so that only code that uses it fails.
_NOWHERE = range(0x6000_0000, 0x7E00_0000)


class MachineCode(NamedTuple):
    """An ELF object in memory, or the bare instructions of one function."""

    data: bytes
    arch: Arch = X86  # Of bare instructions.


class Subject(NamedTuple):
    """A function to call."""

    code: Input | MachineCode
    name: str = ""  # By default the prototype's.
    label: str = ""


class Entry(NamedTuple):
    label: str
    symbol: str
    address: int  # In the program, or from the base of the library.
    library: str = ""
    is_exported: bool = False
    build: Build | None = None


class _Module(NamedTuple):
    file: Elf
    library: str = ""
    build: Build | None = None


class _Needs(NamedTuple):
    symbols: set[str]
    folders: list[str]  # Of shared libraries.
    has_setup: bool


def _module(code: Input | MachineCode, name: str, stand_in: str = "") -> _Module:
    if isinstance(code, MachineCode):
        data = code.data if code.data.startswith(elf.MAGIC) else object_of(code.data, name, code.arch)
        return _Module(Elf(memoryview(data), "the machine code"))
    build, content = None, map_file(code.path)
    if not loading.is_built(code.path) and toolchains.language_of(code.path):
        target = parse_target(code.target) if code.target else None
        if (target and target.is_gpu) or toolchains.language_of(code.path) in ("cuda", "hip", "ptx", "triton"):
            raise SubfloorError("Only CPU functions can be called. `subfloor inspect` reads GPU code.")
        built = toolchains.build(code, target, stand_in=stand_in)
        build, content = built.build, memoryview(built.data)
    elif code.flags or code.cc:
        raise SubfloorError(f"{code.path} is no source, so --cc and compiler flags cannot apply. Leave them out.")
    file = Elf(content, code.path) if content[:4] == elf.MAGIC else None
    if not file or file.kind not in (elf.RELOCATABLE, 3) or not machine_of(file):
        raise SubfloorError(f"{code.path} cannot be called. Give source, or a Linux object or shared library.")
    return _Module(file, "" if file.kind == elf.RELOCATABLE else os.path.abspath(code.path), build)


def _is_named(symbol: str, name: str) -> bool:
    return name == symbol or ("." not in symbol and name in (short_name(symbol), demangle(symbol)))


def _module_with(code: Input | MachineCode, names: Sequence[str]) -> _Module:
    """Built again if one of these functions is static or inline."""
    module = _module(code, names[0])
    if isinstance(code, MachineCode) or not (module.build and is_c_source(code)):
        return module
    symbols = [s for s in module.file.symbols_of_kind(elf.SHT_SYMTAB) if s.section > 0]
    private = [name for name in names if not any(s.is_global and _is_named(s.name, name) for s in symbols)]
    if private := [name for name in dict.fromkeys(private) if is_name(name)]:
        with contextlib.suppress(CompileError), emitting(code, private) as stand_in:
            return _module(code, "", stand_in)._replace(build=module.build)
    return module


def read_prototype(text: str, subjects: Sequence[Subject], link: Sequence[str] = ()) -> Prototype:
    """With the typedefs, macros and declarations of the sources among these."""
    require_linux("Running code")
    sources = [subject.code for subject in subjects if isinstance(subject.code, Input)]
    return parse_prototype(text, [*sources, *(_linked(item, subjects, None) for item in link)])


def _linked(path: str, subjects: Sequence[Subject], arch: Arch | None) -> Input:
    """A source to link with is built as the subject in its language is, since they share headers."""
    codes = (subject.code for subject in subjects if isinstance(subject.code, Input))
    alike = next((c for c in codes if toolchains.language_of(c.path) == toolchains.language_of(path)), Input(path))
    return alike._replace(path=path, target=alike.target or (arch.name if arch else None))


def _is_overload(symbol: str, prototype: Prototype) -> bool:
    with contextlib.suppress(SubfloorError):
        theirs = parse_prototype("void f" + split_name(demangle(symbol)).parameters)
        return [p.passing for p in prototype.parameters] == [p.passing for p in theirs.parameters]
    return False


def _symbol(module: _Module, name: str, prototype: Prototype) -> ElfSymbol:
    file = module.file
    with parsing(file.where):
        defined = [s for kind in (elf.SHT_SYMTAB, elf.SHT_DYNSYM) for s in file.symbols_of_kind(kind) if s.section > 0]
        code = {
            s.name: s
            for s in defined
            if s.kind in (elf.STT_FUNC, elf.STT_IFUNC, elf.STT_NOTYPE)
            and file.sections[s.section].flags & elf.SHF_EXECUTE
        }
    if name in code:
        return code[name]
    found = [symbol for symbol in code if _is_named(symbol, name)]
    found = found if len(found) < 2 else [symbol for symbol in found if _is_overload(symbol, prototype)] or found
    if len(found) > 1:
        raise SubfloorError(f"{name} could be {listed(f'{demangle(s)} ({s})' for s in found)}. Pick one with -f.")
    if found:
        return code[found[0]]
    if any(symbol.name == name for symbol in defined):
        raise SubfloorError(f"{name} is data, not code: it lies in a section that cannot be run.")
    hint = suggestion(name, map(short_name, code)) or " A template or an overloaded inline function needs a wrapper."
    raise SubfloorError(f"{file.where} has no function {name}.{hint}")


def defined_in(code: Input, name: str) -> bool:
    file = _module_with(code, [name]).file
    symbols = (s.name for kind in (elf.SHT_SYMTAB, elf.SHT_DYNSYM) for s in file.symbols_of_kind(kind) if s.section > 0)
    return any(name in (symbol, short_name(symbol), demangle(symbol)) for symbol in symbols)


def _own_libc() -> list[str]:
    """Linker flags for the C library that Python runs on, which is there even where no compiler is."""
    with open("/proc/self/maps") as maps:
        libc = re.search(r"/.*/(libc[.-][^/\n]*|ld-musl[^/\n]*)$", maps.read(), re.MULTILINE)
    python = Elf(map_file(os.path.realpath(sys.executable)), sys.executable)
    loader = next((p for p in python.programs if p.kind == _PT_INTERP), None)
    if not (libc and loader):
        raise SubfloorError("The C library was not found. Install gcc, which knows where it is.")
    others = (os.path.join(os.path.dirname(libc[0]), n) for n in ("libm.so.6", "libdl.so.2", "libgcc_s.so.1"))
    path = bytes(python.data[loader.offset : loader.offset + loader.file_size - 1]).decode()
    return ["--dynamic-linker", path, libc[0], *filter(os.path.exists, others)]


class Image:
    """The program. Its files last as long as this object."""

    def __init__(self, subjects: Sequence[Subject], prototype: Prototype, link: Sequence[str] = ()) -> None:
        """`link` names more sources, objects and libraries, or is -lNAME."""
        require_linux("Running code")
        names = [subject.name or prototype.name for subject in subjects]
        keys = [(s.code, n if isinstance(s.code, MachineCode) else "") for s, n in zip(subjects, names, strict=True)]
        modules = {
            key: _module_with(key[0], [name for other, name in zip(keys, names, strict=True) if other == key])
            for key in dict.fromkeys(keys)
        }
        symbols = [_symbol(modules[key], name, prototype) for key, name in zip(keys, names, strict=True)]
        families = {machine for module in modules.values() if (machine := machine_of(module.file))}
        if len(families) != 1:
            raise SubfloorError("These functions are for different CPU families, so they cannot run together.")
        self.machine = families.pop()
        self.arch = self.machine.arch
        self.is_emulated = not is_native(self.arch)
        if self.is_emulated and any(module.library for module in modules.values()):
            raise SubfloorError(f"A library for {self.arch} can only be called on such a CPU. Give its source.")
        emulator = debuggee.emulator(self.machine)
        self._folder = tempfile.mkdtemp(prefix="subfloor-")
        finalize(self, partial(shutil.rmtree, self._folder, ignore_errors=True))
        self.path = os.path.join(self._folder, "program")
        self.command = [*([emulator] if emulator else []), self.path]
        self.absent: list[str] = []
        self._link(list(modules.values()), link, subjects)
        linked = Elf(map_file(self.path), self.path)
        self.addresses = {symbol.name: symbol.value for symbol in linked.symbols_of_kind(elf.SHT_SYMTAB)}
        self.entries = []
        for subject, key, name, symbol in zip(subjects, keys, names, symbols, strict=True):
            module = modules[key]
            renamed = f"{symbol.name}.subfloor{list(modules).index(key)}"
            if not module.library and (symbol.kind == elf.STT_IFUNC or renamed not in self.addresses):
                raise SubfloorError(f"{name} has no fixed address. Name one of its versions, or build a library.")
            address = symbol.value if module.library else self.addresses[renamed]
            is_exported = symbol in module.file.symbols_of_kind(elf.SHT_DYNSYM)
            self.entries.append(
                Entry(subject.label or name, symbol.name, address, module.library, is_exported, module.build)
            )

    def _share(self) -> int:
        return len(_NOWHERE) // len(self.absent) & -0x1000

    def absent_at(self, address: int) -> SubfloorError | None:
        """The error for code that reached a symbol that nothing defines."""
        if not (self.absent and address in _NOWHERE):
            return None
        symbol = self.absent[min((address - _NOWHERE.start) // self._share(), len(self.absent) - 1)]
        return SubfloorError(f"{linker.UndefinedError([symbol])} The function uses it; --link takes that file.")

    def _link(self, modules: Sequence[_Module], link: Sequence[str], subjects: Sequence[Subject]) -> None:
        files = [module.file for module in modules if not module.library]
        objects = []
        for number, module in enumerate(modules):
            if not module.library:
                objects.append(save(self._folder, f"{number}.o", set_apart(module.file, f".subfloor{number}")))
                objects.append(save(self._folder, f"end{number}.o", end_marker(f"{END}{number}", self.arch)))
        for number, item in enumerate(link):
            if item.startswith(("-l", "-L")):
                objects.append(item)
            elif loading.is_built(item):
                objects += [os.path.abspath(item)]
            else:
                files.append(_module(_linked(item, subjects, self.arch), "").file)
                objects.append(save(self._folder, f"more{number}.o", files[-1].data))
        symbols = (symbol for file in files for symbol in file.symbols_of_kind(elf.SHT_SYMTAB))
        missing = {s.name for s in symbols if s.name and not (s.section or is_defined(s))}
        has_library = any(module.library for module in modules)
        has_setup = any(s.name.startswith((".init_array", ".tdata", ".tbss")) for f in files for s in f.sections)
        self.has_libc = bool(missing or link or has_library or has_setup)
        imports = [name if has_library else "fflush" for name in IMPORTS] if self.has_libc else []
        text = required_text(os.path.join(os.path.dirname(__file__), "harness", f"{self.arch.machine}.hex"))
        harness = object_of(bytes.fromhex(text), "main", self.arch, {"subfloor_imports": imports})
        objects.insert(0, save(self._folder, "harness.o", harness))
        folders = [os.path.dirname(path) for path in objects if ".so" in os.path.basename(path)]
        folders += [os.path.abspath(item[2:]) for item in link if item.startswith("-L")]
        needs = _Needs(missing, folders, has_setup)
        while True:  # A linker may stop after the first few.
            fixed = {
                name: _NOWHERE.start + self._share() * n + self._share() // 2 for n, name in enumerate(self.absent)
            }
            nowhere = save(self._folder, "nowhere.o", object_of(b"", "subfloor_nowhere", self.arch, fixed=fixed))
            try:
                return self._run_linker([*objects, nowhere], needs)
            except linker.UndefinedError as error:
                # zig's linker demangles whatever it is told.
                said = [name for name in missing if {name, demangle(name)} & set(error.symbols)] or error.symbols
                if not (more := sorted(set(said) - set(self.absent))):
                    raise
                self.absent += more

    def _run_linker(self, objects: Sequence[str], needs: _Needs) -> None:
        if not self.has_libc:
            linker.link_alone(objects, self.path, self.arch, ["-e", "main"])
        elif self.is_emulated or any(map(on_path, ("gcc", "clang", "cc"))):
            is_cpp = any(name.startswith(("_Z", "__cxa", "__gxx")) for name in needs.symbols)
            flags = ["-no-pie", "-ldl", *["-lstdc++"] * is_cpp, *(f"-Wl,-rpath,{folder}" for folder in needs.folders)]
            flags += ["-fopenmp"] * any(name.startswith(("GOMP_", "__kmpc_")) for name in needs.symbols)
            linker.link_with_libc(objects, self.path, self.arch, flags)
        else:
            flags = ["-e", "main", *(f"-rpath={folder}" for folder in needs.folders)]
            linker.link_alone([*objects, *_own_libc()], self.path, self.arch, flags)
            if needs.has_setup:
                raise SubfloorError("This code has constructors or thread-local data. To link it, install gcc.")
