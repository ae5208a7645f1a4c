"""The guard between operations and a caller who is not the user, such as a model or a web page.

Pass every path and `Input` of a request through a `Confinement`, and use what comes back.
"""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from subfloor import toolchains
from subfloor.host.files import read_text
from subfloor.loading import is_built
from subfloor.model.errors import SubfloorError
from subfloor.model.program import Input
from subfloor.operations.allowed_flags import allowed_compiler, allowed_flags
from subfloor.operations.references import references

_DRIVERS = {"cuda": "nvcc", "ptx": "nvcc", "rust": "rustc", "nasm": "nasm", "triton": "triton"}
# nvcc and hipcc hand paths to a shell.
_SHELL = re.compile(r"""[$`"'\\;&|<>,\x00-\x1f]""")


def is_within(path: str, folder: str) -> bool:
    """Both are real paths."""
    return os.path.commonpath((path, folder)) == folder


class Confinement(NamedTuple):
    folder: str
    runs_code: bool = False  # Whether a Triton file may be imported, which runs it.
    scratch: str | None = None  # A second folder, for source that came as text.

    def _holds(self, path: str) -> bool:
        real = os.path.realpath(path)
        return any(is_within(real, os.path.realpath(root)) for root in (self.folder, self.scratch) if root)

    def path(self, path: str) -> str:
        """The absolute path, if it is inside once links are followed. It need not exist."""
        if not path or _SHELL.search(path) or len(path) > 1000:
            raise SubfloorError(f"The path {path[:80]!r} is not allowed. Give one without quotes or shell characters.")
        joined = os.path.join(os.path.realpath(self.folder), path)
        if not self._holds(joined):
            raise SubfloorError(f"{path} is outside the working folder. Give a path inside it.")
        # A link keeps its own name, since the ending says what language it is.
        parent, name = os.path.split(joined)
        kept = os.path.normpath(os.path.join(os.path.realpath(parent), name))
        return kept if self._holds(os.path.dirname(kept)) else os.path.realpath(joined)

    def built(self, path: str) -> str:
        """A file or a whole folder to read as it is."""
        found = self.path(path)
        for parent, folders, files in os.walk(found):
            for name in (*folders, *files):
                if os.path.islink(link := os.path.join(parent, name)) and not self._holds(link):
                    raise SubfloorError(f"{path} holds a link, {name}, that leads outside. Name a file in it instead.")
        if os.path.isfile(found):
            with open(found, "rb") as file:
                if file.read(8) == b"!<thin>\n":
                    raise SubfloorError(f"{path} is a thin archive, which can name any file. Give its members instead.")
        return found

    def input(self, given: Input) -> Input:
        """The same input, safe to load. It takes nothing from compile_commands.json, which can name any program."""
        path, cc = self.built(given.path), allowed_compiler(given.cc)
        if given.project:
            raise SubfloorError("compile_commands.json is not read here. Give the flags themselves.")
        safe = Input(path, cc, given.target, given.flags, "", os.path.realpath(self.folder))
        named = toolchains.language_of(path)
        if is_built(path) or not named:
            if given.flags:
                raise SubfloorError(f"{given.path} is not source, so compiler flags cannot apply. Leave them out.")
            return safe
        if named == "triton" and not self.runs_code:
            raise SubfloorError(f"{given.path} would be imported, which runs it, and running code is not allowed.")
        language = toolchains.dialect(named, read_text(path) or "", cc)
        for one in given.for_each_target():  # Each may have a compiler of its own, and the flags must suit them all.
            is_amd = cc == "hipcc" or (one.target or "").strip().lower().startswith("gfx")
            driver = "cc" if is_amd and language == "cuda" else _DRIVERS.get(language, "cc")
            flags = allowed_flags(given.flags, driver, self.path)
        if language != "triton":
            searched = [found[1] for flag in flags if (found := re.match(r"-(?:I|isystem|iquote)(.+)", flag))]
            self._check_source(path, language, [safe.folder, os.path.dirname(path), *searched])
        return safe._replace(flags=flags)

    def _check_source(self, path: str, language: str, searched: Sequence[str]) -> None:
        """Refuse source that asks for a file outside, itself or through what it includes."""
        pending, seen = [path], {os.path.realpath(path)}
        while pending:
            file = pending.pop()
            # Rust looks for a file's modules in a folder of its name.
            folders = (os.path.dirname(file), os.path.splitext(file)[0], *searched)
            for directive, name, is_source in references(read_text(file) or "", language):
                where = f"{os.path.basename(file)} uses {directive}"
                if name is None or "\0" in name:
                    raise SubfloorError(
                        f"{where}, and what that reads cannot be checked. Name a file in the working folder, "
                        "in plain quotes, or leave it out."
                    )
                places = [os.path.join(folder, name) for folder in folders if os.path.isdir(folder)]
                found = [place for place in places if os.path.lexists(place)]
                # What is not found here is looked for among the system's headers, and must not climb out of those.
                can_climb = os.path.isabs(name) or ".." in name.split("/")
                is_anchored = places[0] in found if directive.startswith("#") else bool(found)
                if not all(map(self._holds, found)) or (can_climb and not is_anchored):
                    raise SubfloorError(f"{where} on {name}, which is not in the working folder. Leave it out.")
                for place in found if is_source else ():
                    if (real := os.path.realpath(place)) not in seen:
                        seen.add(real)
                        pending.append(place)
