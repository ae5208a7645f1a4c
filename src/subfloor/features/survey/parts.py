"""What a project is made of: the files that are each built and read on their own."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from subfloor import toolchains
from subfloor.facts.evidence import shown_path
from subfloor.host.files import read_text
from subfloor.loading import built_files, is_built
from subfloor.loading.folders import walk
from subfloor.model.errors import SubfloorError
from subfloor.model.program import Input
from subfloor.toolchains import project
from subfloor.toolchains.job import without
from subfloor.toolchains.project import Command

_HEADERS = (".h", ".hh", ".hpp", ".hxx", ".cuh", ".i", ".ii")
# Other files need more than their name, or would be run.
_BUILT_UNASKED = ("c", "c++", "cuda", "hip", "fortran", "cython")


class Part(NamedTuple):
    input: Input
    command: Command | None = None
    problem: str = ""  # Why it cannot be built.


class Project(NamedTuple):
    parts: list[Part]
    root: str  # The folder with its own code; empty for a library or a wheel.
    notes: tuple[str, ...] = ()


def _listed(given: Input, database: str) -> Iterator[Part]:
    seen, real = set(), os.path.realpath(database)
    for source, command in project.commands(database):
        named = None if project.database_for(source) == real else shown_path(os.path.dirname(real)) or os.curdir
        is_usual = os.path.basename(real) == project.NAME
        own = given._replace(path=shown_path(source), project=named if is_usual else shown_path(real))
        if isinstance(command, SubfloorError):
            yield Part(own, problem=str(command))
        elif not toolchains.language_of(source):
            yield Part(own, problem="subfloor has no toolchain for files with this ending")
        # A file that is listed for two libraries alike is read once.
        elif (key := (source, command.compiler, without(command.flags, r"-o.+", r"-o|-M[FTQ]"))) not in seen:
            seen.add(key)
            yield Part(own, command)


def _from_database(given: Input, database: str, named: str) -> Project:
    parts = list(_listed(given, database))
    if not parts:
        raise SubfloorError(f"{database} lists no file. Generate it again.")
    return Project(parts, _root(os.path.dirname(os.path.realpath(database)), named, parts))


def _root(home: str, named: str, parts: Sequence[Part]) -> str:
    """`home` has the database, and may be a build folder. `named` is the folder that was asked about, if one was."""
    if named and named != home and home.startswith(os.path.join(named, "")):
        return named
    stated = re.search(r"^CMAKE_HOME_DIRECTORY:\w+=(.+)", read_text(os.path.join(home, "CMakeCache.txt")) or "", re.M)
    if stated:
        return os.path.realpath(stated[1])
    folders = [os.path.join(os.path.dirname(os.path.realpath(part.input.path)), "") for part in parts]
    outside = [folder for folder in folders if not folder.startswith(os.path.join(home, ""))]
    if 2 * len(outside) < len(folders):
        return home
    common, above = os.path.commonpath(outside), os.path.dirname(home)
    return above if common.startswith(os.path.join(above, "")) and above != os.path.dirname(above) else common


def _sources(given: Input) -> list[Part]:
    paths = sorted(entry.path for entry in walk(given.path))
    wanted = (p for p in paths if toolchains.language_of(p) in _BUILT_UNASKED and not p.lower().endswith(_HEADERS))
    return [Part(given._replace(path=shown_path(os.path.realpath(path)))) for path in wanted]


def discover(given: Input) -> Project:
    """With `project` empty, neither a database nor Cargo is asked."""
    path, real = given.path, os.path.realpath(given.path)
    if not os.path.isdir(path):
        if path.lower().endswith(".json") and given.project != "":
            return _from_database(given, path, "")
        return Project([Part(given)], "" if is_built(path) else os.path.dirname(real))
    if given.project:
        inside = os.path.join(given.project, project.NAME)
        return _from_database(given, inside if os.path.isdir(given.project) else given.project, real)
    if given.project is None and (database := project.database_in(path)):
        return _from_database(given, database, real)
    manifests = (os.path.normpath(os.path.join(path, name)) for name in toolchains.MANIFESTS)
    if given.project is None and (manifest := next(filter(os.path.isfile, manifests), None)):
        return Project([Part(given._replace(path=manifest))], real)
    if not (given.flags or given.cc) and built_files(path):
        note = f"It has no {project.NAME}, so its built files were read, and not its source."
        return Project([Part(given)], "", notes=(note,) if given.project is None and _sources(given) else ())
    if given.project is None and (parts := _sources(given)):
        return Project(parts, real)
    raise SubfloorError(
        f"{path} holds no {project.NAME}, {', '.join(toolchains.MANIFESTS)}, built file, "
        "or C, C++, Fortran, Cython, CUDA or HIP source that can be used. "
        "CMake writes the first with -DCMAKE_EXPORT_COMPILE_COMMANDS=ON."
    )
