"""A file's real compiler and flags, from compile_commands.json."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from subfloor.host.files import required_text
from subfloor.model.errors import SubfloorError

NAME = "compile_commands.json"
_LAUNCHERS = frozenset({"ccache", "sccache", "distcc", "icecc", "env"})
_COMPILERS = re.compile(r"([\w.]+-)*(gcc|g\+\+|cc|c\+\+|clang(\+\+)?|icp?x|nvcc|hipcc|nasm)(-[\d.]+)?")


class Command(NamedTuple):
    database: str
    folder: str
    compiler: str | None  # None when it is not one that subfloor knows; no other program is run on a file's say-so.
    flags: tuple[str, ...]
    others: int  # Further entries for the same file.


def _databases_near(source: str) -> Iterator[str]:
    """Beside the file or above it, and in the build folders there, up to the root of its repository."""
    folder = os.path.dirname(source)
    while True:
        try:
            builds = sorted(name for name in os.listdir(folder) if re.match(r"_?build|cmake-build|out$", name))
        except OSError:
            builds = []
        yield from filter(os.path.isfile, (os.path.join(folder, name, NAME) for name in ("", *builds)))
        if os.path.exists(os.path.join(folder, ".git")) or folder == os.path.dirname(folder):
            return
        folder = os.path.dirname(folder)


def find_command(source: str, project: str | None) -> Command | None:
    if project is None:
        return next(filter(None, (_look_up(database, source) for database in _databases_near(source))), None)
    if not project:
        return None
    database = os.path.join(project, NAME) if os.path.isdir(project) else project
    command = _look_up(database, source)
    if command is None:
        raise SubfloorError(f"{database} has no entry for {source}. Name a file that the project compiles.")
    return command


def _look_up(database: str, source: str) -> Command | None:
    import json
    import shlex

    real, home = os.path.realpath(source), os.path.dirname(os.path.abspath(database))

    def is_source(folder: str, path: str) -> bool:
        return (
            os.path.basename(path) == os.path.basename(source) and os.path.realpath(os.path.join(folder, path)) == real
        )

    try:
        entries = json.loads(required_text(database))
        found = [entry for entry in entries if is_source(os.path.join(home, entry["directory"]), entry["file"])]
        if not found:
            return None
        folder = os.path.join(home, found[0]["directory"])
        words = list(found[0].get("arguments") or shlex.split(found[0]["command"]))
        while os.path.basename(words[0]) in _LAUNCHERS or re.match(r"\w+=", words[0]):
            del words[0]
        flags = tuple(word for word in words[1:] if word != "--" and not is_source(folder, word))
    except (ValueError, KeyError, TypeError, IndexError, AttributeError, RecursionError) as error:
        raise SubfloorError(
            f"{database} is not a compilation database ({error}). Generate it again, or pass --no-project."
        ) from None
    if not os.path.isdir(folder):
        raise SubfloorError(
            f"{database} builds in {folder}, which is not there. Generate it again, or pass --no-project."
        )
    compiler = os.path.join(folder, words[0]) if os.sep in words[0] else words[0]
    return Command(
        database, folder, compiler if _COMPILERS.fullmatch(os.path.basename(compiler)) else None, flags, len(found) - 1
    )
