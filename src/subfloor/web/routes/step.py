"""The Step view."""

from typing import NamedTuple

from subfloor.facts.evidence import shown_path
from subfloor.model.limits import Limits
from subfloor.operations.drafts import Draft, Workspace
from subfloor.operations.following import Followed, followed
from subfloor.operations.run import RunReport, RunRequest, trace
from subfloor.web.routes import Job

_STEPS = 10_000
_LIMITS = Limits(seconds=10, memory=1 << 30, output=1 << 20, file=64 << 20, has_flag=False)


class TraceAsk(NamedTuple):
    draft: Draft
    stdin: str = ""


class Traced(NamedTuple):
    file: str  # As the steps name it. Others are in what it includes.
    trace: RunReport
    followed: Followed | None = None


def traced(ask: TraceAsk, workspace: Workspace) -> Traced:
    given = workspace.input(ask.draft)
    before = followed(workspace, given)
    report = trace(RunRequest((given,), stdin=ask.stdin.encode(errors="replace"), limits=_LIMITS), _STEPS)
    return Traced(shown_path(given.path), report, before)


ROUTES = [Job("/api/trace", traced, command="trace")]
