"""A project as a page names it, turned into an input that is safe to survey."""

import os
from typing import NamedTuple

from subfloor.facts.evidence import shown_path
from subfloor.features.survey.parts import Project, discover
from subfloor.host.folders import walk
from subfloor.host.shell_words import split_words
from subfloor.host.system import portable_path
from subfloor.loading import is_built
from subfloor.model.errors import SubfloorError
from subfloor.model.launch import parse_launch
from subfloor.model.program import Input
from subfloor.model.wording import plural
from subfloor.operations.drafts import Draft, Workspace, risks_of
from subfloor.toolchains import MANIFESTS, language_of
from subfloor.toolchains.project import NAME


class Named(NamedTuple):
    path: str  # A folder, a database, a manifest, a built file or a source file.
    target: str = ""
    flags: str = ""
    block: str = ""
    is_typed: bool = False  # As for a draft.


def projects_in(workspace: Workspace) -> list[str]:
    """The files that each describe a whole build."""
    found = (entry.path for entry in walk(workspace.folder).files if entry.name in (NAME, *MANIFESTS))
    return [portable_path(os.path.relpath(path, workspace.folder)) for path in found]


def _doubts(project: Project) -> list[str]:
    files = plural(len(project.parts), "file")
    if database := next((part.command.database for part in project.parts if part.command), None):
        return [f"This builds {files} with the compilers and flags that {shown_path(database)} names."]
    risks = dict.fromkeys(risk for part in project.parts for risk in risks_of(part.input.path))
    return [*risks] or [f"This builds {files}. Where a {NAME} lists one, its compiler and flags are used."]


def project_input(named: Named, workspace: Workspace) -> Input:
    """Nothing of a project is built before a click, since its files choose the compilers and their flags."""
    path = workspace.guard.path(named.path)
    is_whole = os.path.isdir(path) or os.path.basename(path) == NAME
    if not is_whole:
        asked = Draft(path=named.path, target=named.target, flags=named.flags, block=named.block)
        return workspace.input(asked._replace(is_typed=named.is_typed))
    if not os.path.exists(path):
        raise SubfloorError(f"There is no {named.path} in {workspace.folder}. Choose another.")
    flags, launch = split_words(named.flags, "The flags"), parse_launch(named.block.strip() or None)
    given = Input(shown_path(path) if path != workspace.folder else os.curdir, None, named.target or None, flags)
    project = discover(given)
    paths = [part.input.path for part in project.parts]
    if outside := next((path for path in paths if not workspace.guard.holds(path)), None):
        raise SubfloorError(f"The project builds {outside}, which is outside the served folder. Serve one above both.")
    sources = [path for path in paths if language_of(path) and os.path.isfile(path) and not is_built(path)]
    if not sources:
        return workspace.guard.input(given._replace(launch=launch))._replace(project=None)
    workspace.require_click([*_doubts(project), *[f"It adds the flags {named.flags}"] * bool(flags)])
    for source in {language_of(path): path for path in sources}.values() if flags else ():
        flags = workspace.guard_for_builds.request(given._replace(path=source))[0].flags
    return given._replace(flags=flags, launch=launch)
