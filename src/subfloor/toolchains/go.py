"""Go, for a file's package or a whole module. Only the linker makes machine code, so a program is linked around it."""

import json
import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from subfloor.arch import is_native
from subfloor.host import process
from subfloor.host.files import read_text, save
from subfloor.host.tools import on_path
from subfloor.model.errors import SubfloorError
from subfloor.model.names import dotted
from subfloor.model.program import Build, Naming
from subfloor.model.target import Target
from subfloor.model.wording import listed
from subfloor.toolchains.job import (
    Built,
    CompileError,
    Job,
    checked,
    require_cpu,
    require_utf8,
    version_number,
    version_of,
    written,
)

INSTALL = "apt install golang-go (or dnf install golang, brew install go)"
MANIFEST = "go.mod"
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_NO_CODE = re.compile(r"""//[^\n]*|/\*.*?\*/|`[^`]*`|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])+'""", re.DOTALL)
# A generic function, or a method of a generic type, has code only where it is used.
_FUNCTION = re.compile(r"^func\s*(?:\(\s*(?:\w+\b\s*)?(\*?)\s*\b(\w+)\s*\)\s*)?\b(\w+)\s*\(", re.MULTILINE)
_LAST_FILE, _ADDED = "zzz_subfloor.go", "subfloorlink"


class _Package(NamedTuple):
    path: str
    name: str
    folder: str
    files: tuple[str, ...]

    @property
    def prefix(self) -> str:
        """Of its symbols."""
        head, slash, last = self.path.rpartition("/")
        return "main." if self.name == "main" else f"{head}{slash}{last.replace('.', '%2e')}."


def find(cc: str | None = None) -> str | None:
    return on_path(cc or "go") or (None if cc else on_path("/usr/local/go/bin/go"))


def version(go: str | None) -> str | None:
    return go and version_number(version_of([go], "version"))


def _variables(target: Target | None) -> dict[str, str]:
    if target is None:
        return {}
    arch = target.arch
    variables = {"GOARCH": _ARCHITECTURES.get(arch.machine, arch.machine)} | (
        {} if is_native(arch) else {"GOOS": "linux"}
    )
    if level := re.fullmatch(r"x86-64(?:-(v\d))?", target.name):
        return variables | {"GOAMD64": level[1] or "v1"}
    if target.name not in (arch.name, arch.machine) and target.features != arch.cpus().baseline:
        raise SubfloorError(f"Go builds for a family's baseline and the levels of x86-64, not for {target}.")
    return variables


def _is_in_module(folder: str) -> bool:
    parent = os.path.dirname(folder)
    return os.path.isfile(os.path.join(folder, MANIFEST)) or (parent != folder and _is_in_module(parent))


class _Workspace:
    """The user's folder, with files that Go is told to see there. Nothing is written in it."""

    def __init__(self, job: Job, go: str, folder: str) -> None:
        self._job, self._go, self.folder = job, go, folder
        self.overlay: dict[str, str] = {}
        self.hidden: set[str] = set()  # Symbols that are no function of the source.

    def add(self, path: str, text: str) -> None:
        self.overlay[path] = save(self._job.scratch, f"overlay{len(self.overlay)}", text)

    def run(self, verb: str, *words: str) -> str:
        job = self._job
        overlay = save(job.scratch, "overlay.json", json.dumps({"Replace": self.overlay}))
        variables = {"TMPDIR": job.scratch, "PWD": self.folder, **_variables(job.target)}
        command = [self._go, verb, f"-overlay={overlay}", *job.flags, *words]
        finished = process.run(command, folder=self.folder, variables=variables, meanwhile=job.meanwhile)
        checked(job, finished, "go")
        return finished.output

    def packages(self, pattern: str) -> list[_Package]:
        found = json.loads("[" + self.run("list", "-json", pattern).replace("\n}\n{", "\n},{") + "]")
        return [
            _Package(p["ImportPath"], p["Name"], p["Dir"], tuple(os.path.join(p["Dir"], name) for name in names))
            for p in found
            if (names := [*p.get("GoFiles", ()), *p.get("CgoFiles", ())])
        ]

    def keep_functions(self, package: _Package) -> None:
        """The linker would drop those that nothing calls, or that were inlined everywhere."""
        texts = (_NO_CODE.sub(" ", read_text(self.overlay.get(path, path)) or "") for path in package.files)
        declared = [found.groups() for text in texts for found in _FUNCTION.finditer(text)]
        initialisers = sum(name == "init" and not receiver for _, receiver, name in declared)
        kept = [
            f"({star}{receiver}).{name}" if receiver else name
            for star, receiver, name in declared
            if name != "_" and (receiver or name != "init")
        ]
        wrappers = (f"(*{receiver}).{name}" for star, receiver, name in declared if receiver and not star)
        self.hidden.update(dotted(package.prefix + name) for name in (f"init.{initialisers}", *wrappers))
        keeping = f"var {_ADDED} []interface{{}}\nfunc init() {{ {_ADDED} = []interface{{}}{{{', '.join(kept)}}} }}"
        self.add(os.path.join(package.folder, _LAST_FILE), f"package {package.name}\n{keeping}\n")

    def _importable(self, package: _Package, number: int) -> _Package:
        """An internal package is reached through one that is added beside its `internal` folder."""
        while outer := re.fullmatch(r"(.*)/internal(/.*)?", package.path):
            upwards = [os.pardir] * package.path[outer.end(1) :].count("/")
            folder = os.path.normpath(os.path.join(package.folder, *upwards))
            name = f"{_ADDED}{number}"
            self.add(os.path.join(folder, name, _LAST_FILE), f'package {name}\nimport _ "{package.path}"\n')
            package = _Package(f"{outer[1]}/{name}", name, os.path.join(folder, name), ())
        return package

    def link(self, packages: Sequence[_Package]) -> bytes:
        program = packages[0].path
        if packages[0].name != "main":
            reached = (self._importable(package, number) for number, package in enumerate(packages))
            imports = "".join(f'import _ "{package.path}"\n' for package in reached)
            self.add(os.path.join(self.folder, _ADDED, _LAST_FILE), f"package main\n{imports}func main() {{}}\n")
            program = f"./{_ADDED}"
        self.run("build", "-buildvcs=false", "-o", self._job.scratch_file("out"), program)
        return written(self._job)


def _built(job: Job, space: _Workspace, release: str) -> Built:
    is_module = os.path.basename(job.source) == MANIFEST
    packages = space.packages("./..." if is_module else ".")
    libraries, notes = [package for package in packages if package.name != "main"], tuple[str, ...]()
    if len(packages) > 1:  # Every program has the same names, and a copy of the libraries.
        left_out = listed(package.path for package in packages if package not in (libraries or packages[:1]))
        packages = libraries or packages[:1]
        notes = (f"For the programs that were left out, name a file of each: {left_out}.",) * bool(left_out)
    files = tuple(path for package in packages for path in package.files)
    if not (files if is_module else job.source in files):
        raise SubfloorError(
            f"Go builds nothing from {job.source}: it is a test, or a build constraint leaves it out. "
            "Give --target or `-- -tags=NAME`, or name a program that was built from it."
        )
    for package in packages:
        space.keep_functions(package)
    prefixes = tuple(dotted(package.prefix) for package in packages)
    settings = (f"{name}={value}" for name, value in _variables(job.target).items())
    read = files if is_module else (job.source,)
    described = Build(job.source, "go", release, (*settings, *job.flags), notes, read=read, is_package=is_module)
    naming = Naming(is_own=lambda symbol: symbol.startswith(prefixes) and symbol not in space.hidden)
    return Built(space.link(packages), described, job.target, namings=(naming,))


def build(job: Job) -> Built:
    require_cpu(job, "Go")
    if job.cc and not os.path.basename(job.cc).startswith("go"):
        raise SubfloorError(f"{job.cc} cannot build Go. Leave out --cc, or give the path of go.")
    if not (go := find(job.cc)):
        raise SubfloorError(f"{job.cc or 'go'} was not found. To get it: {INSTALL}.")
    require_utf8(job, "Go")
    release, folder = version(go) or "", os.path.dirname(job.source)
    if _is_in_module(folder):
        return _built(job, _Workspace(job, go, folder), release)
    clause = re.search(r"^package\s+(\w+)", _NO_CODE.sub(" ", read_text(job.source) or ""), re.MULTILINE)
    manifest = f"module go.local/{clause[1] if clause else 'main'}\ngo {'.'.join(release.split('.')[:2])}\n"
    alone, together = _Workspace(job, go, folder), _Workspace(job, go, folder)
    for space in (alone, together):
        space.add(os.path.join(folder, MANIFEST), manifest)
    # Outside a module, the files beside it may be programs of their own, or in another language.
    beside = [entry.path for entry in os.scandir(folder) if entry.is_file() and entry.path != job.source]
    alone.overlay.update(dict.fromkeys(beside, ""))
    try:
        return _built(job, alone, release)
    except CompileError as error:
        try:
            return _built(job, together, release)
        except CompileError:
            raise error from None
