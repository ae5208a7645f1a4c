"""The Profile view."""

import os
from typing import NamedTuple

from subfloor.host.shell_words import split_words
from subfloor.model.errors import SubfloorError
from subfloor.operations.choices import profilable_in
from subfloor.operations.drafts import Workspace
from subfloor.operations.perf_file import is_perf_file, profile_from
from subfloor.operations.profile import LIMITS, ProfileReport, ProfileRequest, profile
from subfloor.web.routes import Job

_MAX_SECONDS = 60


class RunAsk(NamedTuple):
    program: str
    arguments: str = ""
    seconds: float = 10


class RecordingAsk(NamedTuple):
    path: str


def ran(ask: RunAsk, workspace: Workspace) -> ProfileReport:
    if not 0 < ask.seconds <= _MAX_SECONDS:
        raise SubfloorError(
            f"The page runs a program for {_MAX_SECONDS} s at most. For longer, use `subfloor profile`."
        )
    arguments = split_words(ask.arguments, "The arguments")
    path = os.path.join(os.curdir, os.path.relpath(workspace.file(ask.program), workspace.folder))
    limits = LIMITS._replace(seconds=ask.seconds, output=1 << 20, has_flag=False)
    return profile(ProfileRequest((path, *arguments), limits=limits))


def opened(ask: RecordingAsk, workspace: Workspace) -> ProfileReport:
    path = workspace.guard.built(ask.path)
    if not is_perf_file(path):
        raise SubfloorError(f"There is no perf.data file at {ask.path}. Choose one that `perf record` wrote.")
    return profile_from(path)._replace(command=[ask.path])


ROUTES = [
    Job("/api/profile/choices", profilable_in),
    Job("/api/profile/run", ran, seconds=_MAX_SECONDS + 120, command="profile"),
    Job("/api/profile/open", opened, seconds=180),
]
