"""The lock on disk."""

import os
import re
from collections.abc import Callable

from subfloor.features.lock.reader import read
from subfloor.features.lock.records import Lock
from subfloor.features.lock.writer import write
from subfloor.host.file_lock import exclusively
from subfloor.host.files import required_text
from subfloor.host.folders import folders_upward
from subfloor.host.outputs import Kind, Output
from subfloor.model.errors import SubfloorError

NAME = "subfloor.lock"
_KIND = Kind("a lock", lambda text: bool(re.search(r"^\s*format\s+\d", text, re.IGNORECASE | re.MULTILINE)))
# A lock is written in ASCII. Format 1 reads a byte that an editor added, and that is no UTF-8, as Latin-1.
_STRAY_BYTES = {0xDC00 + byte: byte for byte in range(0x80, 0x100)}


def find() -> str | None:
    """The nearest lock at or above the working folder, up to the root of its repository."""
    return next(filter(os.path.lexists, (os.path.join(folder, NAME) for folder in folders_upward())), None)


def folder_of(path: str) -> str:
    return os.path.realpath(os.path.dirname(path))


def load(path: str) -> Lock | None:
    if os.path.isdir(path):
        raise SubfloorError(f"{path} is a folder, where a lock should be.")
    if not os.path.lexists(path):
        return None
    text, name = required_text(path, "surrogateescape").translate(_STRAY_BYTES), os.path.relpath(path)
    # The advice for a damaged lock is to delete it, which must not be given for a file named by mistake.
    if os.path.basename(path) != NAME and text and not _KIND.holds(text):
        raise SubfloorError(f"{name} is not a lock. Give --lockfile another name.")
    return read(text, name)


def update(path: str, change: Callable[[Lock], Lock]) -> bool:
    """Apply a change to what the file holds now, which another run may have added to. Says whether it differs."""
    with exclusively(path):
        before = load(path)
        text = write(change(before or Lock({}, ())))
        if before and text == write(before):
            return False
        Output(path, "--lockfile", _KIND).write(text)
        return True
