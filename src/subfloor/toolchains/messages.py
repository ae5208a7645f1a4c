"""The errors and warnings in what a compiler or an assembler said."""

import os
import re

from subfloor.host.files import read_text
from subfloor.model.patterns import deferred
from subfloor.model.program import Diagnostic

# gcc, clang, as and nasm; nvcc; ptxas. The source and a caret may follow.
_PLACED = deferred(
    r"^(?:ptxas )?(?P<file>.+?)(?::|\(|, line )(?P<line>\d+)(?::(?P<column>\d+))?[);:]+ *"
    r"(?:fatal |catastrophic )?(?P<level>error|warning|fatal)[^:\n]*: *(?P<message>.*)"
    r"(?=\n.*\n(?: *\| )?(?P<indent>[ ~]*)\^|)",
    re.IGNORECASE | re.MULTILINE,
)
_RUST = deferred(
    r"^(?P<level>error|warning)\S*: (?P<message>.*)\n *--> (?P<file>.+):(?P<line>\d+):(?P<column>\d+)", re.MULTILINE
)
_PYTHON = deferred(r'File "(?P<file>.+)", line (?P<line>\d+)')
_MAX_WARNINGS = 50


def _column(match: re.Match[str], path: str) -> int | None:
    """In characters. gcc counts as a terminal shows the line, so that its column is the caret's; clang counts bytes."""
    if not match["column"] or match.re.pattern == _RUST.pattern:
        return int(match["column"]) if match["column"] else None
    column, number = int(match["column"]), int(match["line"])
    line = "".join((read_text(path) or "").split("\n")[number - 1 : number])
    if match["indent"] is not None and len(match["indent"]) + 1 == column:
        return next((n + 1 for n in range(len(line) + 1) if len(line[:n].expandtabs()) >= column - 1), column)
    return len(line.encode()[: column - 1].decode(errors="ignore")) + 1 if line else column


def _read(match: re.Match[str], folder: str) -> Diagnostic:
    path, level = os.path.join(folder, match["file"]), "warning" if match["level"].lower() == "warning" else "error"
    return Diagnostic(path, int(match["line"]), _column(match, path), level, match["message"])


def _matches(said: str) -> list[re.Match[str]]:
    told = "\n".join(line for line in said.splitlines() if ": remark: " not in line)
    return [*_PLACED.finditer(told), *_RUST.finditer(told)]


def warnings_in(said: str, folder: str) -> tuple[Diagnostic, ...]:
    """Of a build that succeeded, and ran in `folder`."""
    matches = _matches(said)[:_MAX_WARNINGS] if "warning" in said.lower() else []
    return tuple(dict.fromkeys(_read(match, folder) for match in matches))


def diagnostics(said: str, source: str) -> list[Diagnostic]:
    """Those that are about lines of this source."""

    def is_ours(match: re.Match[str]) -> bool:
        return os.path.realpath(match["file"]) == os.path.realpath(source)

    found = [_read(match, "") for match in filter(is_ours, _matches(said))]
    frames = list(filter(is_ours, _PYTHON.finditer(said)))
    found += [Diagnostic(source, int(match["line"]), None, "error", said.splitlines()[-1]) for match in frames[-1:]]
    return list(dict.fromkeys(found))
