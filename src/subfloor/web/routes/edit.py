"""The Edit view."""

import os
from typing import Literal, NamedTuple

from subfloor.features.confinement.guard import is_within
from subfloor.features.fix.draft import Assumption
from subfloor.host.files import decode_text
from subfloor.operations.drafts import Draft, Workspace
from subfloor.operations.explain import explain
from subfloor.operations.study import Study, StudyRequest, study
from subfloor.views.text import Span
from subfloor.web.routes import Job


class StudyAsk(NamedTuple):
    draft: Draft
    functions: tuple[str, ...] = ()
    expectation: str = ""
    syntax: Literal["intel", "att"] = "intel"


def studied(ask: StudyAsk, workspace: Workspace) -> Study:
    found = study(StudyRequest(workspace.input(ask.draft), ask.functions, ask.expectation, ask.syntax))
    real = map(os.path.realpath, found.included)
    return found._replace(included=[path for path in real if is_within(path, workspace.folder)])


class FixAsk(NamedTuple):
    draft: Draft
    line: int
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

    report, _, data = patched(FixRequest(workspace.input(ask.draft), line=str(ask.line), assume=ask.assume))
    needs = list(dict.fromkeys(refused.needs for refused in report.refused if refused.needs))
    is_own = all(fix.file == report.input for fix in report.fixes)  # A header's text must not replace the editor's.
    text = decode_text(data) if report.fixes and is_own else None
    return Mended(list(explanation(report)), report.patch, text, report.flags, needs)


# Done at the start, so that the imports are over by the time that the link is opened.
WARM_UP_JOB = Job("/api/study", studied)
WARM_UP_ASK = StudyAsk(Draft("void f(float *a, int n) { for (int i = 0; i < n; i++) a[i] *= 3; }"))
ROUTES = [WARM_UP_JOB, Job("/api/explain", explain), Job("/api/fix", mended, seconds=300, runs_code=True)]
