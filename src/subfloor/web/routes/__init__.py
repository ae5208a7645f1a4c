"""One module for each view of the page. It has a list `ROUTES`, and is named in `subfloor.web.app.MODULES`.

    class Ask(NamedTuple):  # The JSON body. Fields may be str, int, float, bool, records, tuples, or None.
        draft: Draft

    def answer(ask: Ask, workspace: Workspace) -> Report:  # It runs in a worker process, in the served folder.
        return operation(Request(workspace.input(ask.draft)))

    ROUTES = [Job("/api/name", answer)]

A job takes either parameter, both or neither, so an operation that reads no path is a job as it is.
Every path that comes from the page goes through `workspace.input`, `workspace.file` or `workspace.guard`. A job may
read the served folder and write `workspace.scratch`. Its result, a record or a dict, is sent as JSON, and a
SubfloorError as `{"error": ...}`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, get_type_hints

from subfloor.commands import COMMANDS
from subfloor.operations.drafts import Workspace


class _Nothing(NamedTuple):
    pass


class Job(NamedTuple):
    path: str
    answer: Callable[..., object]
    seconds: float = 60
    command: str = ""  # The one of `commands.py` whose work it does, if any.
    keeps_state: bool = False  # All such jobs share one worker, and are not stopped for newer ones.
    is_long: bool = False  # It uses every core, and /api/progress tells how far it is.

    @property
    def runs_code(self) -> bool:
        """Then it is refused unless a person asked for it."""
        return bool(self.command) and COMMANDS[self.command].effect == "runs code"

    @property
    def parameters(self) -> list[Any]:
        return [hint for name, hint in get_type_hints(self.answer).items() if name != "return"]

    @property
    def body(self) -> Any:
        return next((hint for hint in self.parameters if hint is not Workspace), _Nothing)
