"""The source files that debug information names, read when they are first needed."""

import os
from functools import lru_cache

from subfloor.analysis.source.macros import Macros
from subfloor.analysis.source.outline import Outline
from subfloor.host.files import read_text
from subfloor.model import fortran
from subfloor.model.program import Build

_ASSEMBLY = (".s", ".asm", ".nasm", ".ptx")
_PYTHON = (".py", ".pyx", ".pxd", ".pxi")


@lru_cache(maxsize=64)  # The files of a project share their headers.
def _outline(path: str, text: str) -> Outline:
    ending = os.path.splitext(path)[1].lower()
    if ending in fortran.SUFFIXES:
        from subfloor.analysis.source.fortran import FortranOutline

        return FortranOutline(text, path)
    if ending in _PYTHON:
        from subfloor.analysis.source.python import PythonOutline

        return PythonOutline(text)
    if ending == ".go":
        from subfloor.analysis.source.go import GoOutline

        return GoOutline(text)
    if ending == ".rs":
        from subfloor.analysis.source.rust import RustOutline

        return RustOutline(text)
    from subfloor.analysis.source.cpp import CppOutline

    return CppOutline(text)


def import_outline(path: str) -> None:
    """What would read such a file, for one who has time to spare."""
    if not path.lower().endswith(_ASSEMBLY):
        _outline(path, "")


class Sources:
    """One for each loaded program, so that an edited file is read anew."""

    def __init__(self, build: Build | None = None) -> None:
        self.consulted: set[str] = set()  # So that an answer can be tied to the files that it rests on.
        self._lines: dict[str, list[str] | None] = {}
        self._outlines: dict[str, Outline | None] = {}
        self._macros = Macros(build)
        self._real = {build.copy: os.path.realpath(build.source)} if build and build.copy else {}
        # C, Fortran and assembly all include files of that name.
        source = build.source.lower() if build else ""
        has_braces = source and not source.endswith((*_ASSEMBLY, *_PYTHON, *fortran.SUFFIXES))
        self._without_outline: tuple[str, ...] = _ASSEMBLY if has_braces else (*_ASSEMBLY, ".inc")
        # The loops of a Triton kernel are known by their lines alone.
        self._without_outline += (".py",) * (not build or build.compiler == "triton")

    def lines(self, path: str) -> list[str] | None:
        self.consulted.add(path)
        if path not in self._lines:
            text = read_text(self.real(path))
            self._lines[path] = None if text is None else text.split("\n")
        return self._lines[path]

    def line(self, path: str, number: int) -> str | None:
        lines = self.lines(path)
        return lines[number - 1] if lines and 0 < number <= len(lines) else None

    def outline(self, path: str) -> Outline | None:
        self.consulted.add(path)
        if path not in self._outlines:
            lines = None if path.lower().endswith(self._without_outline) else self.lines(path)
            self._outlines[path] = None if lines is None else _outline(path, "\n".join(lines))
        return self._outlines[path]

    def definitions(self, macro: str, path: str) -> list[str]:
        """Each text that a word may stand for in a file of C."""
        self.consulted.update(self._macros.files(self.real(path)))
        return self._macros.definitions(macro, self.real(path))

    def real(self, path: str) -> str:
        """One spelling for each file."""
        self.consulted.add(path)
        if path not in self._real:
            self._real[path] = os.path.realpath(path.replace("\0", ""))
        return self._real[path]
