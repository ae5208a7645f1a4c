"""Copies of a project's files under another root, so that it can be built with another version of a header."""

import os
from collections.abc import Iterator, Sequence

_FOLDERS = ("-I", "-iquote", "-isystem", "-idirafter")
_FILES = ("-include", "-imacros")


def mirrored(root: str, path: str) -> str:
    return os.path.join(root, os.path.splitdrive(os.path.abspath(path))[1].lstrip(os.sep))


def redirected(flags: Sequence[str], folder: str, root: str) -> Iterator[str]:
    """gcc's flags, to look in the copies. What was not copied is still found, after everything else."""
    words = iter(flags)
    for word in words:
        flag = next((flag for flag in (*_FOLDERS, *_FILES) if word.startswith(flag)), None)
        if not flag or word.startswith("-include-"):
            yield word
            continue
        path = word.removeprefix(flag) or next(words, "")
        copy = mirrored(root, os.path.join(folder, path))
        if os.path.exists(copy):
            yield from (flag, copy, *("-idirafter", path) * (flag in _FOLDERS))
        else:
            yield from (flag, path)
