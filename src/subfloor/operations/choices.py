"""What there is to choose from here: files, compilers, targets, facts, and what can be profiled."""

import contextlib
import os
import re
from typing import NamedTuple

from subfloor.arch import CPU_ARCHES, gpu_names, is_native, parse_target
from subfloor.formats import elf
from subfloor.formats.profiles import perf_data
from subfloor.host.folders import walk
from subfloor.host.system import portable_path
from subfloor.host.tools import host_family, on_path, system_cuda
from subfloor.loading import is_built
from subfloor.model.errors import SubfloorError
from subfloor.operations.drafts import SUFFIXES, Workspace
from subfloor.operations.vocabulary import Definition, vocabulary
from subfloor.toolchains import bundled_clang, language_of
from subfloor.version import __version__

_CPUS = (*(name for arch in CPU_ARCHES for name in arch.examples), "native")
_NVIDIA, _AMD = (tuple(name for name in gpu_names() if name.startswith(prefix)) for prefix in ("sm_", "gfx"))
_TARGETS = {"cuda": _NVIDIA, "ptx": _NVIDIA, "hip": _AMD, "triton": _NVIDIA + _AMD, "nasm": ()}
_TARGETS["go"] = tuple(name for arch in CPU_ARCHES for name in sorted({arch.name, *arch.examples}) if arch.name in name)
_LIBRARY = re.compile(r".*\.so(\.\d+)*")


class Language(NamedTuple):
    name: str
    compilers: list[str]
    targets: tuple[str, ...]


class Choices(NamedTuple):
    version: str
    folder: str
    named: str | None
    is_named_built: bool
    processor: str
    languages: list[Language]
    facts: list[Definition]
    families: dict[str, str]  # The instruction set of each target.


class File(NamedTuple):
    path: str
    size: int
    language: str | None  # None for a built file.


class Listed(NamedTuple):
    files: list[File]
    is_complete: bool


class Profilable(NamedTuple):
    programs: list[str]
    recordings: list[str]


def _compilers(language: str) -> list[str]:
    if language in ("cuda", "ptx"):
        return ["nvcc"] * bool(system_cuda("nvcc")) + ["bundled"]
    if language in ("rust", "nasm", "triton", "fortran", "go", "numba"):
        return []
    versions = [f"{name}-{number}" for name in ("gcc", "clang") for number in range(9, 30)]
    names = ["hipcc"] if language == "hip" else ["gcc", "clang", *versions]
    return [*filter(on_path, names), *["bundled"] * bool(bundled_clang.find())]


def _targets(language: str) -> tuple[str, ...]:
    if language in ("numba", "cython"):  # They build for the Python that is installed.
        return tuple(name for name in _CPUS if name == "native" or is_native(parse_target(name).arch))
    return _TARGETS.get(language, _CPUS)


def choices(workspace: Workspace) -> Choices:
    languages = [Language(name, _compilers(name), _targets(name)) for name in SUFFIXES]
    named = workspace.named
    is_named_built = bool(named and is_built(workspace.file(named)))
    targets = {target for language in languages for target in language.targets} - {"native"}
    families, facts = {name: str(parse_target(name).arch) for name in targets}, vocabulary().facts
    return Choices(__version__, workspace.folder, named, is_named_built, host_family(), languages, facts, families)


def files_in(workspace: Workspace) -> Listed:
    """Source and built files, the nearest first."""
    files, found = [], walk(folder := workspace.folder)
    for entry in found.files:
        with contextlib.suppress(OSError, SubfloorError):
            if (language := language_of(entry.name)) or is_built(entry.path):
                files.append(File(portable_path(os.path.relpath(entry.path, folder)), entry.stat().st_size, language))
    return Listed(files, found.is_complete)


def profilable_in(workspace: Workspace) -> Profilable:
    found = Profilable([], [])
    for entry in walk(workspace.folder).files:
        with contextlib.suppress(OSError), open(entry.path, "rb") as file:
            head, name = file.read(16), portable_path(os.path.relpath(entry.path, workspace.folder))
            is_program = head.startswith((elf.MAGIC, b"#!")) and not _LIBRARY.fullmatch(entry.name)
            if perf_data.is_perf_data(head):
                found.recordings.append(name)
            elif is_program and os.access(entry.path, os.X_OK):
                found.programs.append(name)
    return found
