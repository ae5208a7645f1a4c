"""gfortran, for one file and the modules that it uses."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import islice

from subfloor.arch import is_native, native
from subfloor.host.files import read_text
from subfloor.host.tools import on_path
from subfloor.model import fortran
from subfloor.model.errors import SubfloorError
from subfloor.model.program import Alias, Naming
from subfloor.toolchains import cc, project
from subfloor.toolchains.job import (
    Built,
    CompileError,
    Job,
    checked,
    compile_with,
    optimised,
    require_cpu,
    run_tool,
    version_number,
    version_of,
    without,
)
from subfloor.toolchains.retarget import retarget

INSTALL = "apt install gfortran (or dnf install gcc-gfortran, brew install gcc)"
_START = r"(?:^|;)[ \t]*"
_USES = re.compile(rf"{_START}(?:use\b(?:\s*,\s*non_intrinsic)?[\s:&]*|submodule\s*\([\w\s]+:\s*)(\w+)", re.I | re.M)
_ANCESTOR = re.compile(rf"{_START}submodule\s*\(\s*(\w+)", re.I | re.M)
_DEFINES = re.compile(rf"{_START}(?:module\s+|submodule\s*\([^)]*\)\s*)(\w+)[ \t]*(?:$|[!;])", re.I | re.M)
_PROGRAM = re.compile(rf"{_START}program\s+(\w+)[ \t]*(?:$|[!;])", re.I | re.M)
_INTRINSIC = re.compile(r"iso_(c_binding|fortran_env)|ieee_\w+|omp_lib\w*|openacc\w*")
_FOLDER_FLAGS = ("-I", "-J", "-isystem", "-fintrinsic-modules-path")
_MAX_SEARCHED = 5000


def _find(job: Job) -> cc.Compiler:
    arch = job.target.arch if job.target else native()
    if job.cc not in (None, "gcc") and not re.search(r"fort|f9[05]|f77", os.path.basename(job.cc or "")):
        raise SubfloorError(f"{job.cc} cannot build Fortran, and no Fortran compiler is bundled. Use --cc gfortran.")
    cross = f"{arch.machine}-linux-gnu"
    usual = "gfortran" if is_native(arch) else f"{cross}-gfortran"
    name = usual if job.cc in (None, "gcc", "gfortran") else job.cc or ""
    if not (path := on_path(name)):
        install = INSTALL if is_native(arch) else f"apt install gfortran-{cross.replace('_', '-')}"
        raise SubfloorError(f"{name} was not found. To get it: {install}.")
    banner = version_of([path])
    if "GNU Fortran" not in banner:
        raise SubfloorError(f"{name} is not gfortran. Use --cc gfortran, or give the object that it has built.")
    return cc.Compiler((path,), False, False, version_number(banner))


def _anchored(flags: Sequence[str], folder: str) -> Iterator[str]:
    """The compiler runs in the scratch folder, so that modules are written there, and no stale one comes first."""
    words = iter(flags)
    for word in words:
        if flag := next((flag for flag in _FOLDER_FLAGS if word.startswith(flag)), None):
            yield f"-I{os.path.join(folder, word[len(flag) :].removeprefix('=') or next(words, ''))}"
        else:
            yield f"@{os.path.join(folder, word[1:])}" if word.startswith("@") else word


def _used(path: str) -> list[str]:
    text = read_text(path) or ""
    names = dict.fromkeys(name.lower() for name in (*_ANCESTOR.findall(text), *_USES.findall(text)))
    own = {name.lower() for name in _DEFINES.findall(text)}
    return [name for name in names if name not in own and not _INTRINSIC.fullmatch(name)]


def _nearby(job: Job, folders: Sequence[str]) -> Iterator[str]:
    """Sources that may define a module, the likeliest first."""
    if job.project_flags is not None and (database := job.database or project.database_for(job.source)):
        yield from (source for source, _ in project.commands(database))
    for folder in folders:
        for inside, subfolders, names in islice(os.walk(folder), _MAX_SEARCHED):
            subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
            yield from (os.path.join(inside, name) for name in sorted(names))


class _Modules:
    """The sources of the modules that a file uses, each after those that it uses in turn."""

    def __init__(self, job: Job, flags: Sequence[str]) -> None:
        self._folders = [os.path.dirname(job.source), *(flag[2:] for flag in flags if flag.startswith("-I"))]
        self._homes: dict[str, str] = {}
        self._files = (path for path in _nearby(job, self._folders) if path.lower().endswith(fortran.SUFFIXES))
        self._seen = {job.source}
        self.sources: list[str] = []
        self._add_those_of(job.source)

    def _home(self, module: str) -> str | None:
        while module not in self._homes and (path := next(self._files, None)):
            for name in _DEFINES.findall(read_text(path) or ""):
                self._homes.setdefault(name.lower(), path)
        return self._homes.get(module)

    def _add_those_of(self, path: str) -> None:
        for home in map(self._home, _used(path)):
            if home and home not in self._seen:
                self._seen.add(home)
                self._add_those_of(home)
                self.sources.append(home)


def _namings(source: str) -> tuple[Naming, ...]:
    """A program's code is in MAIN__, unless that was inlined in the `main` that starts the runtime."""
    if not (program := _PROGRAM.search(read_text(source) or "")):
        return ()
    name, file = program[1].lower(), os.path.splitext(os.path.basename(source))[0]
    aliases = {"MAIN__": Alias(name, file), "main": Alias(name, file, wraps=("MAIN__",))}
    return (Naming(aliases, is_own=lambda symbol: symbol != "main"),)


def build(job: Job) -> Built:
    require_cpu(job, "Fortran")
    compiler = _find(job)
    listed, given = (without(flags, cc.OWN_OUTPUT, r"-o|-M[FTQ]") for flags in (job.project_flags or (), job.flags))
    if job.target:
        listed, _ = retarget(listed, job.target, job.folder)
    level, notes = optimised(job, any(re.match(r"-O|@", flag) for flag in job.all_flags), "-O2")
    for_target = job.target.arch.cpus().cc_flags(job.target.name) if job.target else []
    flags = (*listed, *for_target, *level, *given, "-g")
    flags += ("-fno-lto",) * any(flag.startswith("-flto") for flag in flags)
    anchored = [*_anchored(flags, job.folder), f"-I{job.folder}"]
    command, aside = [*compiler.command, *anchored, "-fdiagnostics-color=never"], job._replace(folder=job.scratch)
    modules, failures = _Modules(job, anchored[:-1]).sources, list[str]()
    for source in modules:
        try:
            checked(job._replace(source=source), run_tool(aside, [*command, "-fsyntax-only", source]), "gfortran")
        except CompileError as error:  # It may be under a condition, or the project may have built it otherwise.
            failures.append(str(error))
    action = ["-c", "-o", job.scratch_file("out"), f"-fopt-info-vec-missed={job.scratch_file('remarks')}"]
    try:
        output = compile_with(aside, [*command, *action, job.source])
    except CompileError as error:
        if "Cannot open module file" not in str(error):
            raise
        advice = "Give the folder with that module's source or .mod file after --, as in `-- -Imodules`."
        raise CompileError(f"{error}\n{failures[0] if failures else advice}") from None
    built = cc.described(job, compiler, flags, notes, output._replace(read=(job.source,)))
    return built._replace(namings=_namings(job.source))
