"""The Compare view."""

from typing import Literal, NamedTuple

from subfloor.operations.diff import DiffReport, DiffRequest, diff
from subfloor.operations.drafts import Draft, Workspace
from subfloor.operations.following import Followed, followed
from subfloor.toolchains.job import CompileError
from subfloor.web.routes import Job

_MAX_LISTED = 60


class CompareAsk(NamedTuple):
    left: Draft
    right: Draft
    functions: tuple[str, ...] = ()
    syntax: Literal["intel", "att"] = "intel"


class Compared(NamedTuple):
    report: DiffReport | None
    failure: str | None  # What a compiler said, if it refused.
    followed: Followed


def compared(ask: CompareAsk, workspace: Workspace) -> Compared:
    left, right = workspace.input(ask.left), workspace.input(ask.right)
    before = followed(workspace, left, right)
    try:
        request = DiffRequest(left, right, ask.functions, listing_limit=_MAX_LISTED, syntax=ask.syntax)
        return Compared(diff(request), None, before)
    except CompileError as error:
        return Compared(None, str(error), before)


ROUTES = [Job("/api/compare", compared, command="diff")]
