"""The Library view."""

from typing import NamedTuple

from subfloor.model.launch import parse_launch
from subfloor.operations.audit import AuditReport, AuditRequest, audit
from subfloor.operations.drafts import Workspace
from subfloor.operations.library import Catalogue, Detail, Held, Values, catalogue, measure, one_function
from subfloor.web.routes import Job

_SECONDS = 300


class OpenAsk(NamedTuple):
    path: str


class ValuesAsk(NamedTuple):
    path: str
    stamp: str
    numbers: tuple[int, ...]
    fact: str
    block: str = ""
    dynamic_shared: str = ""


class FunctionAsk(NamedTuple):
    path: str
    stamp: str
    number: int
    block: str = ""
    dynamic_shared: str = ""


def _built(path: str, workspace: Workspace) -> str:
    return workspace.guard.built(workspace.file(path))


def _held(ask: ValuesAsk | FunctionAsk, workspace: Workspace) -> Held:
    launch = parse_launch(ask.block.strip() or None, ask.dynamic_shared.strip() or None)
    return Held(_built(ask.path, workspace), ask.stamp, launch)


def opened(ask: OpenAsk, workspace: Workspace) -> Catalogue:
    return catalogue(_built(ask.path, workspace))


def values(ask: ValuesAsk, workspace: Workspace) -> Values:
    return measure(_held(ask, workspace), ask.numbers, ask.fact)


def function(ask: FunctionAsk, workspace: Workspace) -> Detail:
    return one_function(_held(ask, workspace), ask.number)


def audited(ask: AuditRequest, workspace: Workspace) -> AuditReport:
    return audit(ask._replace(path=_built(ask.path, workspace)))


ROUTES = [
    Job("/api/library", opened, _SECONDS, keeps_state=True),
    Job("/api/library/values", values, _SECONDS, keeps_state=True),
    Job("/api/library/function", function, _SECONDS, keeps_state=True),
    Job("/api/audit", audited, _SECONDS, command="audit", is_long=True),
]
