"""The files that a result is about, and a stamp that changes when any of them does."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from subfloor.features.confinement.guard import UNCHECKED, is_within
from subfloor.features.confinement.references import files_sought
from subfloor.host import cache
from subfloor.host.files import stamp_of
from subfloor.host.folders import walk
from subfloor.model.errors import SubfloorError
from subfloor.model.program import Input
from subfloor.operations.drafts import Workspace, language_in
from subfloor.toolchains.project import database_for

_NEVER_BUILT_FROM = re.compile(r".*(~|\.(log|tmp|swp|txt|md|csv|html|d))")
_MOST = 2000


class Followed(NamedTuple):
    paths: list[str]
    stamp: str


def _folder_stamp(folder: str) -> str:
    found = []
    for entry in walk(folder).files:
        with contextlib.suppress(OSError):
            found += [] if _NEVER_BUILT_FROM.fullmatch(entry.name) else [entry.path, stamp_of(entry.path)]
    return cache.key(*found)[:16]


def _stamp(path: str, workspace: Workspace) -> str:
    try:
        found = workspace.guard.path(path)
        return _folder_stamp(found) if os.path.isdir(found) else stamp_of(found)
    except (OSError, SubfloorError):
        return ""


def stamps(paths: Iterable[str], workspace: Workspace) -> list[str]:
    """Each is empty for a file that is missing, or outside the folder. A folder's stands for all below it."""
    return [_stamp(path, workspace) for path in paths]


def _sought(given: Input, workspace: Workspace) -> Iterator[str]:
    original = workspace.original_of(given.path)
    if language_in(given.path) in ("triton", *UNCHECKED):
        yield from [os.path.dirname(original)] * os.path.isfile(original)  # Their imports are not scanned.
    else:
        yield from files_sought(given, workspace.guard.holds)
    if given.project and (database := database_for(original)):
        yield database


def followed(workspace: Workspace, *inputs: Input) -> Followed:
    """Take it before the build, so that a save during the build is noticed."""
    sought = (os.path.normpath(workspace.original_of(path)) for given in inputs for path in _sought(given, workspace))
    return with_more(Followed([], ""), sought, workspace)


def with_more(known: Followed, paths: Iterable[str], workspace: Workspace) -> Followed:
    more = [path for path in dict.fromkeys(paths) if is_within(path, workspace.folder) and path not in known.paths]
    more = more[: _MOST - len(known.paths)]
    return Followed([*known.paths, *more], " ".join([known.stamp] * bool(known.paths) + stamps(more, workspace)))
