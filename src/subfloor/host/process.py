"""Running compilers and disassemblers."""

import os
import subprocess
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from subfloor.host import deadline
from subfloor.host.files import save, scratch_folder
from subfloor.host.system import end_with_children
from subfloor.model.errors import SubfloorError

TIME_LIMIT = 600


class TimedOut(SubfloorError):
    """A tool was stopped at its limit."""


class Finished(NamedTuple):
    status: int
    output: str
    errors: str


def run(
    command: Sequence[str],
    *,
    folder: str | None = None,
    variables: Mapping[str, str] | None = None,
    meanwhile: Callable[[], object] | None = None,
    seconds: int = TIME_LIMIT,
) -> Finished:
    """Run a tool to its end, without a shell. `meanwhile` is work to do while waiting."""
    left = deadline.seconds_left()
    try:
        child = subprocess.Popen(
            command,
            cwd=folder,
            env={**os.environ, "LC_ALL": "C", **(variables or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        raise SubfloorError(f"Cannot start {command[0]}: {error}. `subfloor doctor` shows the tools found.") from None
    try:
        if meanwhile:
            meanwhile()
        output, errors = child.communicate(timeout=min(seconds, deadline.seconds_left()))
    except BaseException as error:
        # A compiler driver has children of its own.
        end_with_children(child.pid)
        with child:  # Its pipes are not read to their end, since what escaped the kill may hold them open.
            pass
        if isinstance(error, subprocess.TimeoutExpired) and left <= seconds:
            raise deadline.OutOfTime from None
        if isinstance(error, subprocess.TimeoutExpired):
            raise TimedOut(f"{command[0]} was stopped after {seconds} s. Give it a smaller input.") from None
        raise
    return Finished(child.returncode, output.decode(errors="replace"), os.fsdecode(errors))  # It names files.


def run_on(command: Sequence[str], name: str, content: str | bytes | memoryview, seconds: int = TIME_LIMIT) -> Finished:
    """Run a tool in a scratch folder that holds one file."""
    with scratch_folder() as folder:
        save(folder, name, content)
        return run(command, folder=folder, seconds=seconds)
