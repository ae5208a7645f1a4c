"""The Library view."""

from typing import NamedTuple

from subfloor.operations.audit import AuditReport, AuditRequest, audit
from subfloor.operations.drafts import Workspace
from subfloor.operations.inspect import FunctionReport
from subfloor.operations.library import Catalogue, Values, catalogue, measure, one_function
from subfloor.web.routes import Job

_SECONDS = 300


class OpenAsk(NamedTuple):
    path: str


class ValuesAsk(NamedTuple):
    path: str
    stamp: str
    numbers: tuple[int, ...]
    fact: str


class FunctionAsk(NamedTuple):
    path: str
    stamp: str
    number: int


def _built(path: str, workspace: Workspace) -> str:
    return workspace.guard.built(workspace.file(path))


def opened(ask: OpenAsk, workspace: Workspace) -> Catalogue:
    return catalogue(_built(ask.path, workspace))


def values(ask: ValuesAsk, workspace: Workspace) -> Values:
    return measure(_built(ask.path, workspace), ask.stamp, ask.numbers, ask.fact)


def function(ask: FunctionAsk, workspace: Workspace) -> FunctionReport:
    return one_function(_built(ask.path, workspace), ask.stamp, ask.number)


def audited(ask: AuditRequest, workspace: Workspace) -> AuditReport:
    return audit(ask._replace(path=_built(ask.path, workspace)))


ROUTES = [
    Job("/api/library", opened, _SECONDS, keeps_state=True),
    Job("/api/library/values", values, _SECONDS, keeps_state=True),
    Job("/api/library/function", function, _SECONDS, keeps_state=True),
    Job("/api/audit", audited, _SECONDS),
]
