"""What the page can choose from: files, compilers and targets."""

from typing import NamedTuple

from subfloor.host.files import stamp_of
from subfloor.operations.choices import choices, files_in
from subfloor.operations.drafts import Workspace, language_in
from subfloor.operations.following import stamps
from subfloor.web.progress import progress
from subfloor.web.routes import Job


class FileAsk(NamedTuple):
    path: str
    seen: str = ""  # The stamp that the page has already.


class SavedFile(NamedTuple):
    stamp: str
    language: str | None
    text: str | None  # Both are None while the stamp is the same.


class StampsAsk(NamedTuple):
    paths: tuple[str, ...]


class Stamps(NamedTuple):
    stamps: list[str]


def stamped(ask: StampsAsk, workspace: Workspace) -> Stamps:
    return Stamps(stamps(ask.paths, workspace))


def file(ask: FileAsk, workspace: Workspace) -> SavedFile:
    stamp = stamp_of(found := workspace.file(ask.path))
    if stamp == ask.seen:
        return SavedFile(stamp, None, None)
    return SavedFile(stamp, language_in(found), workspace.text(ask.path))


ROUTES = [
    Job("/api/start", choices),
    Job("/api/files", files_in),
    Job("/api/file", file),
    Job("/api/stamps", stamped),
    Job("/api/progress", progress),
]
