"""A file's real compiler and flags, from compile_commands.json."""

import os
import re
from collections.abc import Iterator
from itertools import dropwhile, pairwise
from typing import Any, NamedTuple

from subfloor.host.files import decode_text, map_file, read_text
from subfloor.host.tools import on_path
from subfloor.model.errors import SubfloorError
from subfloor.model.patterns import deferred

NAME = "compile_commands.json"
_LAUNCHERS = frozenset({"ccache", "sccache", "distcc", "icecc", "buildcache", "env"})
_COMPILERS = deferred(r"([\w.]+-)*(gcc|g\+\+|cc|c\+\+|clang(\+\+)?|icp?x|gfortran|f95|nvcc|hipcc|nasm)(-[\d.]+)?")
# Settings before the compiler that make another one run, or change what it builds in a way that no flag repeats.
_STEERING = deferred(
    r"(PATH|COMPILER_PATH|GCC_EXEC_PREFIX|CCC_OVERRIDE_OPTIONS|NASMENV|(LD|NVCC|HIP|HIPCC|ROCM)_\w+"
    r"|CCACHE_(CC|COMPILER|PATH)|compiler|path)="
)
_UNUSABLE = deferred(r"[\0\ud800-\udc7f\udd00-\udfff]")
_INCLUDE = deferred(r'^[ \t]*#[ \t]*(?:include|import)[ \t]*["<]([^">\n\0]+)[">]', re.MULTILINE)
_UNIT_SUFFIXES = (".c", ".cc", ".cp", ".cpp", ".cxx", ".c++", ".cu", ".hip")
_INCLUDE_VARIABLES = {"CPATH": "-I", "C_INCLUDE_PATH": "-isystem", "CPLUS_INCLUDE_PATH": "-isystem"}


class Command(NamedTuple):
    database: str
    folder: str
    compiler: str
    flags: tuple[str, ...]
    others: int  # Further entries for the same file.
    settings: tuple[str, ...] = ()  # Those before the compiler that steer it.
    unity: str = ""  # The entry's file, if it is one that includes the source.

    @property
    def note(self) -> str:
        which = f", the first of {self.others + 1} entries" if self.others else ""
        unity = (
            f" The project compiles this file inside {os.path.basename(self.unity)}; here it is built alone, "
            "so nothing is inlined from the other files there."
        )
        return f"Flags come from {self.database}{which}.{unity if self.unity else ''}"

    @property
    def words(self) -> list[str]:
        return [*self.settings, self.compiler, *self.flags]

    def compiler_to_run(self) -> str:
        """No unknown program is run on a file's say-so, and another compiler would answer about other code."""
        if self.settings:
            problem = f"under {' '.join(self.settings)}. Set that yourself, and pass --cc {self.compiler}"
        elif not _COMPILERS.fullmatch(os.path.basename(self.compiler)):
            problem = f"which subfloor does not know, and so does not run unasked. To run it, pass --cc {self.compiler}"
        elif not (on_path(self.compiler) or self.compiler in ("nvcc", "hipcc")):  # These have homes of their own.
            problem = "which was not found. Install it, or name another with --cc"
        else:
            return self.compiler
        raise SubfloorError(f"{self.database} builds this file with {self.compiler}, {problem}.")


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


def _malformed(database: str, problem: str) -> SubfloorError:
    return SubfloorError(
        f"{database} is not a compilation database: {problem}. Generate it again, or pass --no-project."
    )


def _is_text(value: object) -> bool:
    """Text that can be a path or an argument."""
    return isinstance(value, str) and not _UNUSABLE.search(value)


def _entries(database: str) -> list[dict[str, Any]]:
    import json

    data = bytes(map_file(database))
    try:
        entries = json.loads(decode_text(data, "surrogateescape"))  # Paths are any bytes.
    except (ValueError, RecursionError) as error:
        raise _malformed(database, f"it is not JSON ({error})") from None
    if not isinstance(entries, list):
        raise _malformed(database, "it is not a list of entries")
    for number, entry in enumerate(entries, 1):
        for field in ("directory", "file"):
            if not (isinstance(entry, dict) and _is_text(entry.get(field))):
                raise _malformed(database, f'entry {number} has no path in "{field}"')
    return entries


def _words(database: str, entry: dict[str, Any]) -> list[str]:
    from subfloor.host.shell_words import as_this_shell

    words, line, which = entry.get("arguments"), entry.get("command"), f"the entry for {entry['file']}"
    if not words and _is_text(line):
        try:
            words = as_this_shell(str(line))
        except ValueError as error:
            raise _malformed(database, f'the "command" of {which} cannot be split ({str(error).lower()})') from None
    if not (words and isinstance(words, list) and all(map(_is_text, words))):
        raise _malformed(database, f'{which} has no "command" that is text, nor "arguments" that are a list of words')
    return words


def _after_launchers(words: list[str]) -> tuple[list[str], list[str]]:
    """The settings that come before the compiler, and the words from the compiler on."""
    settings, rest, launcher = [], list(words), ""
    while rest:
        if re.match(r"\w+=", rest[0]):
            settings.append(rest[0])
        elif os.path.basename(rest[0]) in _LAUNCHERS:
            launcher = os.path.basename(rest[0])
        elif launcher == "env" and rest[0] in ("-u", "--unset"):
            del rest[0]
        elif not (launcher == "env" and re.fullmatch(r"-i?|--(ignore-environment|unset=.*)?|-u.+", rest[0])):
            break
        del rest[:1]
    # distcc and icecc take `cc` for granted.
    return settings, ["cc", *rest] if launcher in ("distcc", "icecc") and rest and rest[0].startswith("-") else rest


def _include_flags(settings: list[str], compiler: str, source: str) -> Iterator[str]:
    """The flags that do what these settings do."""
    unused = "C_INCLUDE_PATH" if "++" in compiler or not source.endswith(".c") else "CPLUS_INCLUDE_PATH"
    for name, _, folders in (setting.partition("=") for setting in settings):
        for folder in folders.split(os.pathsep) if folders and name in _INCLUDE_VARIABLES and name != unused else ():
            yield from (_INCLUDE_VARIABLES[name], folder or os.curdir)


def _is_file(source: str, folder: str, path: str) -> bool:
    if os.path.basename(path) != os.path.basename(source):
        return False
    return os.path.realpath(os.path.join(folder, path)) == os.path.realpath(source)


def _includes(database: str, entry: dict[str, Any], folder: str, source: str) -> bool:
    """Whether the entry's file is a unity file, generated or written, with the source in it."""
    path, name = os.path.join(folder, entry["file"]), os.path.basename(source)
    text = read_text(path) or ""
    if name not in text:
        return False
    words = _words(database, entry)
    searched = [word[2:] for word in words if word.startswith("-I")]
    searched += [value for flag, value in pairwise(words) if flag in ("-I", "-iquote", "-isystem")]
    folders = [os.path.dirname(path), *(os.path.join(folder, each) for each in searched if each)]
    for included in _INCLUDE.findall(text):
        first = next((each for each in folders if os.path.isfile(os.path.join(each, included))), None)
        if first and _is_file(source, first, included):
            return True
    return False


def _look_up(database: str, source: str) -> Command | None:
    home = os.path.dirname(os.path.abspath(database))
    entries = [(entry, os.path.join(home, entry["directory"])) for entry in _entries(database)]
    found = [entry for entry, folder in entries if _is_file(source, folder, entry["file"])]
    is_unity = not found and source.lower().endswith(_UNIT_SUFFIXES)
    if is_unity:
        found = [entry for entry, folder in entries if _includes(database, entry, folder, source)]
    if not found:
        return None
    command = _command(database, found[0], source)
    compiled = os.path.join(command.folder, found[0]["file"])
    return command._replace(others=len(found) - 1, unity=compiled if is_unity else "")


def database_in(folder: str) -> str | None:
    """In the folder itself, or in a build folder there."""
    home = os.path.join(os.path.abspath(folder), "")
    return next((found for found in _databases_near(os.path.join(home, NAME)) if found.startswith(home)), None)


def database_for(source: str) -> str | None:
    """The one that is looked at first for a file."""
    return next(map(os.path.realpath, _databases_near(os.path.abspath(source))), None)


def commands(database: str) -> Iterator[tuple[str, Command | SubfloorError]]:
    """Each entry's file, with how it is built or why that cannot be told."""
    for entry in _entries(database):
        folder = os.path.join(os.path.dirname(os.path.abspath(database)), entry["directory"])
        source = os.path.normpath(os.path.join(os.path.realpath(folder), entry["file"]))
        try:
            yield source, _command(database, entry, source)
        except SubfloorError as error:
            yield source, error


def _command(database: str, entry: dict[str, Any], source: str) -> Command:
    folder = os.path.join(os.path.dirname(os.path.abspath(database)), entry["directory"])
    settings, words = _after_launchers(_words(database, entry))
    if not words or words[0].startswith("-") or not words[0]:
        raise _malformed(database, f"the entry for {entry['file']} names no compiler")
    if not os.path.isdir(folder):
        raise SubfloorError(
            f"{database} builds in {folder}, which is not there. Generate it again, or pass --no-project."
        )
    # Words before the first flag belong to the program, as in `zig cc` and `nice gcc`.
    flags = dropwhile(lambda word: not word.startswith(("-", "@")), words[1:])
    compiled = os.path.join(folder, entry["file"])
    return Command(
        database,
        folder,
        os.path.join(folder, words[0]) if os.sep in words[0] else words[0],
        (
            *(word for word in flags if word != "--" and not _is_file(compiled, folder, word)),
            *_include_flags(settings, os.path.basename(words[0]), source),
        ),
        0,
        tuple(filter(_STEERING.match, settings)),
    )
