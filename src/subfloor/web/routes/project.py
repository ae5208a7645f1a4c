"""The Project view."""

import os
import shlex
from typing import NamedTuple

from subfloor.facts.evidence import as_operand
from subfloor.model.errors import SubfloorError
from subfloor.model.names import short_name
from subfloor.operations.choices import profilable_in
from subfloor.operations.drafts import Workspace
from subfloor.operations.projects import Named, project_input, projects_in
from subfloor.operations.survey import Row, SurveyRequest, survey
from subfloor.toolchains import language_of
from subfloor.views.survey import function_of, speedup_of, summary_of
from subfloor.views.survey_map import Tile, family_of, is_timed, map_of
from subfloor.web.routes import Job

_ROWS, _SECONDS, _LABEL = 300, 3600, 48
_BUILT_ALONE = (".c", ".cc", ".cpp", ".cxx", ".cu", ".hip", ".go")


class SurveyAsk(NamedTuple):
    project: Named
    recording: str = ""  # A perf.data to rank by.


class Ranked(NamedTuple):
    row: Row
    rank: int  # As its tile has it.
    name: str  # That selects it.
    label: str
    family: str
    summary: str
    speedup: str
    command: str
    is_editable: bool  # Edit can build its file.


class Surveyed(NamedTuple):
    rows: list[Ranked]  # The first of those with a finding.
    tiles: list[Tile]
    found: int
    total: int
    files: int
    functions: int
    compilers: list[str]
    is_timed: bool
    notes: list[str]
    unread: list[str]


class Offered(NamedTuple):
    projects: list[str]
    recordings: list[str]


def _is_editable(row: Row, command: list[str], workspace: Workspace) -> bool:
    if not (row.file and language_of(row.file) and workspace.guard.holds(row.file) and os.path.isfile(row.file)):
        return False
    return as_operand(row.file) in command or row.file.endswith(_BUILT_ALONE)


def _ranked(rank: int, row: Row, workspace: Workspace) -> Ranked:
    name = short_name(row.symbol)
    # Go's names start with a module's path.
    label = name.rpartition("/")[2] if (row.file or "").endswith(".go") else function_of(row, _LABEL)
    said = name, label, family_of(row), summary_of(row), speedup_of(row)
    command = [word.removeprefix(os.path.join(workspace.folder, "")) for word in row.command]
    return Ranked(row, rank, *said, shlex.join(command), _is_editable(row, command, workspace))


def surveyed(ask: SurveyAsk, workspace: Workspace) -> Surveyed:
    recording = workspace.guard.built(ask.recording) if ask.recording else None
    if recording and not os.path.exists(recording):
        raise SubfloorError(f"There is no file {ask.recording} to rank by. Choose another.")
    report = survey(SurveyRequest(project_input(ask.project, workspace), profile=recording, listings=_ROWS))
    rows = [_ranked(rank, row, workspace) for rank, row in enumerate(report.rows[:_ROWS], 1) if row.findings]
    return Surveyed(
        rows,
        list(map_of(report, _ROWS)),
        sum(report.kinds.values()),
        report.total,
        report.files,
        report.functions,
        report.compilers,
        is_timed(report),
        report.notes,
        [f"{part.where}: {part.reason}" for part in report.unread],
    )


def offered(workspace: Workspace) -> Offered:
    return Offered(projects_in(workspace), profilable_in(workspace).recordings)


ROUTES = [Job("/api/survey", surveyed, _SECONDS, command="survey", is_long=True), Job("/api/survey/choices", offered)]
