"""Expectations kept in subfloor.toml, or under [tool.subfloor] in pyproject.toml."""

import glob
import os
import re
import shlex
import tomllib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from subfloor.host.files import read_text, required_text
from subfloor.model.errors import SubfloorError, suggestion
from subfloor.model.program import Input

_SHARED_KEYS = ("cc", "target", "flags", "project")
_CHECK_KEYS = ("input", "function", "line", "expect", *_SHARED_KEYS)


class Entry(NamedTuple):
    """One table, for one of its inputs and targets."""

    input: Input
    functions: tuple[str, ...]
    line: str | None
    expectations: tuple[str, ...]  # When there are none, the input's comments hold them.
    where: str


def find() -> str | None:
    """The nearest configuration at or above the working folder, up to the root of its repository."""
    folder = os.getcwd()
    while True:
        own, project = (os.path.join(folder, name) for name in ("subfloor.toml", "pyproject.toml"))
        if os.path.isfile(own):
            return own
        if is_configured(project):
            return project
        if os.path.exists(os.path.join(folder, ".git")) or folder == os.path.dirname(folder):
            return None
        folder = os.path.dirname(folder)


def is_configured(project: str) -> bool:
    """Whether a pyproject.toml has a [tool.subfloor]."""
    return "subfloor" in (read_text(project) or "") and bool(_table(project))


def _culprit(text: str, error: Exception) -> str:
    """The line, or a character in it that only looks like a space or a quote."""
    from unicodedata import name

    if not (place := re.search(r"at line (\d+), column (\d+)", str(error))):
        return ""
    line = text.split("\n")[int(place[1]) - 1]
    found = line[int(place[2]) - 1 : int(place[2])]
    if not found.isascii():
        return f" That is a {name(found, 'special character').lower()} (U+{ord(found):04X}); retype it in plain ASCII."
    return f" The line is {line.strip()[:100]!r}."


def _table(path: str) -> dict[str, Any]:
    text = required_text(path)
    try:
        document = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise SubfloorError(f"{os.path.relpath(path)} is not valid TOML: {error}.{_culprit(text, error)}") from None
    tool = document.get("tool")
    table = tool.get("subfloor", {}) if isinstance(tool, dict) else {} if path.endswith("pyproject.toml") else document
    if not isinstance(table, dict):
        raise SubfloorError(f"{path}: tool.subfloor must be a table.")
    return table


def _known(table: object, keys: tuple[str, ...], where: str) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise SubfloorError(f"{where} must be a table.")
    lowered = {key.lower(): value for key, value in table.items()}
    if len(lowered) != len(table):
        raise SubfloorError(f"{where} gives a key twice, in different letter case. Keep one.")
    for key in lowered:
        if key not in keys:
            raise SubfloorError(f"{where}: unknown key '{key}'.{suggestion(key, keys)} The keys are {', '.join(keys)}.")
    return lowered


def _strings(table: Mapping[str, Any], key: str, where: str) -> tuple[str, ...]:
    value = table.get(key, [])
    values = [value] if isinstance(value, str) else value
    if not isinstance(values, list) or not all(isinstance(item, str) for item in values):
        raise SubfloorError(f"{where}: '{key}' must be a string or a list of strings.")
    if key in table and not values and key != "flags":
        raise SubfloorError(f"{where}: '{key}' is empty. Fill it in, or leave it out.")
    return tuple(value.strip() for value in values)


def _flags(table: Mapping[str, Any], where: str) -> tuple[str, ...]:
    words = _strings(table, "flags", where)
    try:
        return tuple(shlex.split(words[0])) if isinstance(table.get("flags"), str) else words
    except ValueError as error:
        raise SubfloorError(f"{where}: 'flags' cannot be split into words ({error}). Write it as a list.") from None


def _paths(folder: str, pattern: str) -> list[str]:
    path = os.path.relpath(os.path.join(folder, pattern.replace("\\", "/")))
    # A pattern that matches nothing stays, to be reported as a missing file when its turn comes.
    return [path] if os.path.exists(path) else sorted(glob.glob(path, recursive=True)) or [path]


def read(path: str) -> list[Entry]:
    top = _known(_table(path), ("check", *_SHARED_KEYS), path)
    checks = top.pop("check", [])
    tables = checks if isinstance(checks, list) else [checks]
    folder = os.path.dirname(os.path.abspath(path))
    return [
        entry
        for number, table in enumerate(tables, 1)
        for entry in _entries(top, table, folder, f"{os.path.relpath(path)}, check {number}")
    ]


def _entries(shared: Mapping[str, Any], own: object, folder: str, where: str) -> Iterator[Entry]:
    table = {**shared, **_known(own, _CHECK_KEYS, where)}
    if "input" not in table:
        raise SubfloorError(f"{where} has no 'input'. Name the source or built file to read.")
    line, project = table.get("line"), table.get("project")
    if line is not None and (isinstance(line, bool) or not isinstance(line, int | str)):
        raise SubfloorError(f"{where}: 'line' must be a number, or \"FILE:NUMBER\".")
    if project is not None and project is not False and not isinstance(project, str):
        raise SubfloorError(f"{where}: 'project' must be a path, or false.")
    functions, expectations = _strings(table, "function", where), _strings(table, "expect", where)
    if not expectations and (functions or line is not None):
        raise SubfloorError(f"{where} selects code but has no 'expect'. Add one, such as expect = \"vectorized\".")
    project = "" if project is False else project and os.path.join(folder, project)
    for pattern in _strings(table, "input", where):
        for path in _paths(folder, pattern):
            for cc in _strings(table, "cc", where) or [None]:
                for target in _strings(table, "target", where) or [None]:
                    compiler = os.path.join(folder, cc) if cc and os.sep in cc else cc
                    given = Input(path, compiler, target, _flags(table, where), project, folder)
                    yield Entry(given, functions, None if line is None else str(line), expectations, where)
