"""The guard between operations and a caller who is not the user, such as a model or a web page.

Pass every path and `Input` of a request through a `Confinement`, and use what comes back.
"""

import os
import re
from typing import NamedTuple

from subfloor import toolchains
from subfloor.features.confinement.allowed_flags import allowed_compiler, allowed_flags
from subfloor.features.confinement.references import Use, searched_folders, uses_from
from subfloor.host.files import read_text
from subfloor.host.system import portable_path
from subfloor.loading import is_built
from subfloor.loading.folders import walk
from subfloor.model.errors import SubfloorError
from subfloor.model.program import Input

_DRIVERS = {"cuda": "nvcc", "ptx": "nvcc", "rust": "rustc", "fortran": "gfortran"} | {
    name: name for name in ("nasm", "triton", "numba", "cython", "go", "cargo")
}
# No reading of the source tells what building these will do.
UNCHECKED = {
    "numba": "Numba can run any Python",
    "cargo": "Cargo can run any program",
    "go": "Go can fetch any module, and run cgo's compilers on any file",
    "cython": "Cython can read any file, and evaluate any constant",
    "fortran": "gfortran can read any file or module",
}
# nvcc and hipcc hand paths to a shell.
_SHELL = re.compile(r"""[$`"'\\;&|<>,\x00-\x1f]""")


def is_within(path: str, folder: str) -> bool:
    """Both are real paths."""
    return os.path.normcase(os.path.join(path, "")).startswith(os.path.normcase(os.path.join(folder, "")))


class Source(NamedTuple):
    """How an input is compiled."""

    language: str
    driver: str  # As `allowed_flags` names them.
    searched: list[str]  # The folders in which it finds other files.


class Confinement(NamedTuple):
    folder: str
    runs_code: bool = False  # Whether a Triton file may be imported, which runs it.
    scratch: str | None = None  # A second folder, for source that came as text.
    builds_unchecked: bool = False  # Whether the languages of UNCHECKED are built. Only a person can agree to that.

    @property
    def roots(self) -> tuple[str, ...]:
        return tuple(os.path.realpath(root) for root in (self.folder, self.scratch) if root)

    def holds(self, path: str) -> bool:
        real = os.path.realpath(path)
        return any(is_within(real, root) for root in self.roots)

    def path(self, path: str) -> str:
        """The absolute path, if it is inside once links are followed. It need not exist."""
        if not path or _SHELL.search(portable_path(path)) or len(path) > 1000:
            raise SubfloorError(f"The path {path[:80]!r} is not allowed. Give one without quotes or shell characters.")
        joined = os.path.join(os.path.realpath(self.folder), path)
        if not self.holds(joined):
            raise SubfloorError(f"{path} is outside the working folder. Give a path inside it.")
        # A link keeps its own name, since the ending says what language it is.
        parent, name = os.path.split(joined)
        kept = os.path.normpath(os.path.join(os.path.realpath(parent), name))
        return kept if self.holds(os.path.dirname(kept)) else os.path.realpath(joined)

    def built(self, path: str) -> str:
        """A file or a whole folder to read as it is."""
        found = self.path(path)
        for link in filter(os.path.islink, (entry.path for entry in walk(found))):
            if not self.holds(link):
                name = os.path.basename(link)
                raise SubfloorError(f"{path} holds a link, {name}, that leads outside. Name a file in it instead.")
        if os.path.isfile(found):
            with open(found, "rb") as file:
                if file.read(8) == b"!<thin>\n":
                    raise SubfloorError(f"{path} is a thin archive, which can name any file. Give its members instead.")
        return found

    def input(self, given: Input) -> Input:
        """The same input, safe to load. It takes nothing from compile_commands.json, which can name any program."""
        safe, source = self.request(given)
        if source and source.language not in ("triton", *UNCHECKED):
            for use in uses_from(safe.path, source.language, source.searched, self.holds):
                self.require_inside(use)
        return safe

    def request(self, given: Input) -> tuple[Input, Source | None]:
        """Its path, compiler and flags made safe. What source asks for in turn is not looked at."""
        path, cc = self.built(given.path), allowed_compiler(given.cc)
        if given.project:
            raise SubfloorError("compile_commands.json is not read here. Give the flags themselves.")
        safe = Input(path, cc, given.target, given.flags, "", os.path.realpath(self.folder), given.launch)
        named = toolchains.language_of(path)
        if is_built(path) or not named:
            if given.flags:
                raise SubfloorError(f"{given.path} is not source, so compiler flags cannot apply. Leave them out.")
            return safe, None
        if named == "triton" and not self.runs_code:
            raise SubfloorError(f"{given.path} would be imported, which runs it, and running code is not allowed.")
        language = toolchains.dialect(named, read_text(path) or "", cc)
        if language in UNCHECKED and not self.builds_unchecked:
            raise SubfloorError(f"{UNCHECKED[language]} that {given.path} names. Give what it has built instead.")
        for one in given.for_each_target():  # Each may have a compiler of its own, and the flags must suit them all.
            is_amd = cc == "hipcc" or (one.target or "").strip().lower().startswith("gfx")
            driver = "cc" if is_amd and language == "cuda" else _DRIVERS.get(language, "cc")
            flags = allowed_flags(given.flags, driver, self.path)
        searched = [safe.folder, os.path.dirname(path), *searched_folders(flags)]
        return safe._replace(flags=flags), Source(language, driver, searched)

    def require_inside(self, use: Use) -> None:
        directive, name, _ = use.reference
        if name is None or "\0" in name:
            raise SubfloorError(
                f"{use.where}, and what that reads cannot be checked. Name a file in the working folder, "
                "in plain quotes, or leave it out."
            )
        # What is not found here is looked for among the system's headers, and must not climb out of those.
        can_climb = os.path.isabs(name) or ".." in name.split("/")
        is_anchored = use.places[0] in use.found if directive.startswith("#") else bool(use.found)
        if not all(map(self.holds, use.found)) or (can_climb and not is_anchored):
            raise SubfloorError(f"{use.where} on {name}, which is not in the working folder. Leave it out.")
