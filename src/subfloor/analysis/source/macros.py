"""What the macros of a C file may stand for, from the text of their definitions. Conditions are not followed."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from subfloor.host.files import read_text
from subfloor.model.patterns import deferred
from subfloor.model.program import Build

_INCLUDE = deferred(r'#[ \t]*include[ \t]*["<]([^">\n]+)')
_DEFINE = deferred(r"#[ \t]*define[ \t]+(\w+)((?:\\\n|.)*)")
_COMMENT = deferred(r"/\*.*?\*/|//[^\n]*", re.DOTALL)
_FLAG = deferred(r"(?:^| )-D ?(\w+)=?(.*?)(?= -|$)")
_MAX_HEADERS = 400
_MAX_LEVELS = 4  # Of folders above a file, where its project may keep headers.


class _File(NamedTuple):
    includes: list[str]
    definitions: dict[str, list[str]]


class Macros:
    def __init__(self, build: Build | None) -> None:
        self._build = build
        self._files: dict[str, _File] = {}
        self._visible: dict[str, list[str]] = {}
        self._bodies: dict[tuple[str, str], list[str]] = {}

    def _file(self, path: str) -> _File:
        if path not in self._files:
            text, definitions = read_text(path) or "", dict[str, list[str]]()
            for name, body in _DEFINE.findall(text):
                definitions.setdefault(name, []).append(body)
            self._files[path] = _File([] if self._build else _INCLUDE.findall(text), definitions)
        return self._files[path]

    def files(self, path: str) -> list[str]:
        """Those whose macros it may use: all that the compiler read, or else the headers that are found near it."""
        if self._build:
            return [path, *self._build.read]
        if path not in self._visible:
            found = self._visible[path] = [path]
            for file in found:
                near = (next(filter(os.path.isfile, _places(file, name)), path) for name in self._file(file).includes)
                found += [header for header in dict.fromkeys(near) if header not in found][: _MAX_HEADERS - len(found)]
        return self._visible[path]

    def definitions(self, name: str, path: str) -> list[str]:
        if (name, path) not in self._bodies:
            flags = " ".join(self._build.flags if self._build else ())
            bodies = [body for macro, body in _FLAG.findall(flags) if macro == name]
            bodies += [body for file in self.files(path) for body in self._file(file).definitions.get(name, ())]
            self._bodies[name, path] = [_COMMENT.sub(" ", body) for body in dict.fromkeys(bodies)]
        return self._bodies[name, path]


def _places(file: str, header: str) -> Iterator[str]:
    folder = file
    for _ in range(_MAX_LEVELS):
        folder = os.path.dirname(folder)
        yield from (os.path.normpath(os.path.join(folder, inner, header)) for inner in ("", "include"))
