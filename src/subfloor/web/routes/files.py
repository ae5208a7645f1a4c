"""What the page can choose from: files, compilers and targets."""

import os
from typing import NamedTuple

from subfloor.operations.choices import Choices, Listed, choices, files_in
from subfloor.operations.drafts import Workspace
from subfloor.toolchains import language_of
from subfloor.web.routes import Job


class Nothing(NamedTuple):
    pass


class FileAsk(NamedTuple):
    path: str
    seen: str = ""  # The stamp that the page has already.


class SavedFile(NamedTuple):
    stamp: str
    language: str | None
    text: str | None  # None while the stamp is the same.


def start(ask: Nothing, workspace: Workspace) -> Choices:
    return choices(workspace)


def files(ask: Nothing, workspace: Workspace) -> Listed:
    return files_in(workspace.folder)


def file(ask: FileAsk, workspace: Workspace) -> SavedFile:
    status = os.stat(workspace.file(ask.path))
    stamp = f"{status.st_ino}-{status.st_mtime_ns}-{status.st_size}"
    return SavedFile(stamp, language_of(ask.path), None if stamp == ask.seen else workspace.text(ask.path))


ROUTES = [Job("/api/start", start), Job("/api/files", files), Job("/api/file", file)]
