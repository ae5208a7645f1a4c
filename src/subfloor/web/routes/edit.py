"""The Edit view."""

import os
from typing import Literal, NamedTuple

from subfloor.features.fix.draft import Assumption
from subfloor.host.files import decode_text
from subfloor.operations.drafts import Draft, Workspace
from subfloor.operations.explain import explain
from subfloor.operations.following import followed, with_more
from subfloor.operations.study import StudyRequest, study
from subfloor.views.text import Span
from subfloor.web.routes import Job


class StudyAsk(NamedTuple):
    draft: Draft
    functions: tuple[str, ...] = ()
    expectation: str = ""
    syntax: Literal["intel", "att"] = "intel"


def studied(ask: StudyAsk, workspace: Workspace) -> dict[str, object]:
    given = workspace.input(ask.draft)
    before = followed(workspace, given)
    found = study(StudyRequest(given, ask.functions, ask.expectation, ask.syntax))
    read = (os.path.normpath(workspace.original_of(path)) for path in found.included)
    return found._replace(included=())._asdict() | {"followed": with_more(before, read, workspace)}


class FixAsk(NamedTuple):
    draft: Draft
    line: int | None = None  # Of a loop.
    function: str | None = None  # A kernel.
    assume: tuple[Assumption, ...] = ()


class Mended(NamedTuple):
    said: list[Span]
    patch: str
    text: str | None  # The whole source with the patch, if there is one.
    flags: tuple[str, ...]
    needs: list[tuple[Assumption, ...]]  # With any of these, a remedy that was refused passes.


def mended(ask: FixAsk, workspace: Workspace) -> Mended:
    from subfloor.operations.fix import FixRequest, patched
    from subfloor.views.fix import explanation

    functions, line = (ask.function,) if ask.function else (), str(ask.line) if ask.line else None
    report, _, data = patched(FixRequest(workspace.input(ask.draft), functions, line, assume=ask.assume))
    needs = list(dict.fromkeys(refused.needs for refused in report.refused if refused.needs))
    is_own = all(fix.file == report.input for fix in report.fixes)  # A header's text must not replace the editor's.
    text = decode_text(data) if report.fixes and is_own else None
    return Mended(list(explanation(report)), report.patch, text, report.flags, needs)


# Done at the start, so that the imports are over by the time that the link is opened.
WARM_UP_JOB = Job("/api/study", studied)
WARM_UP_ASK = StudyAsk(Draft("void f(float *a, int n) { for (int i = 0; i < n; i++) a[i] *= 3; }"))
ROUTES = [WARM_UP_JOB, Job("/api/explain", explain, command="explain"), Job("/api/fix", mended, 300, command="fix")]
