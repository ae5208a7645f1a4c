"""Someone else's unified diff, applied to one file's text."""

import os
import re

from subfloor.model.errors import SubfloorError

_HUNK = re.compile(r"@@(?: -(\d{1,9})(?:,(\d{1,9}))? \+\d+(?:,(\d{1,9}))? @@)?")
_NOT_A_PATCH = "The patch has no hunk that changes anything. Give a unified diff, as `git diff` or `diff -u` writes it."


def names_in(patch: str) -> set[str]:
    """Of the files that it is for, without their folders."""
    return {os.path.basename(name.strip('" ')) for name in re.findall(r"^(?:---|\+\+\+) ([^\t\r\n]+)", patch, re.M)}


def _hunks(patch: str, path: str) -> list[tuple[int, list[str]]]:
    """Each with the line that it names. Counts are not trusted, since models get them wrong."""
    hunks: list[tuple[int, list[str]]] = []
    lines, is_open, names = patch.replace("\r\n", "\n").rstrip("\n").split("\n"), False, set()
    for line, following in zip(lines, [*lines[1:], ""], strict=True):
        if line.startswith("--- ") and following.startswith("+++ "):
            is_open = False
            names.add(tuple(os.path.basename(side[4:].split("\t")[0].strip('" ')) for side in (line, following)))
        elif found := _HUNK.match(line):
            hunks.append((int(found[1] or 1) - (found[2] != "0"), []))
            is_open = True
        elif is_open and line[:1] in " +-" and line != "-- ":
            hunks[-1][1].append(line or " ")
        elif not line.startswith("\\"):
            is_open = False
    if len(names) > 1:
        raise SubfloorError(f"The patch changes several files. Give one that changes only {os.path.basename(path)}.")
    return hunks


def applied(patch: str, text: str, path: str) -> str:
    lines, shift, floor = text.split("\n"), 0, 0
    for number, (stated, hunk) in enumerate(_hunks(patch.replace("\ufeff", ""), path), 1):
        old, new = ([line[1:] for line in hunk if line[0] in (" ", sign)] for sign in "-+")
        places = [at for at in range(floor, len(lines) - len(old) + 1) if lines[at : at + len(old)] == old]
        if not places:
            raise SubfloorError(f"Hunk {number} of the patch does not match {path}. Make it against the file as it is.")
        at = min(places, key=lambda place: abs(place - stated - shift))
        lines[at : at + len(old)] = new
        shift, floor = at - stated + len(new) - len(old), at + len(new)
    if (result := "\n".join(lines)) == text or "\0" in result:
        raise SubfloorError(_NOT_A_PATCH)
    return result
