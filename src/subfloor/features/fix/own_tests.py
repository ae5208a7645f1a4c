"""The project's own tests, run in a copy of the working folder so that the user's files stay as they are."""

import os
import shlex
import shutil
from collections.abc import Sequence

from subfloor.features.fix.source_file import SourceFile
from subfloor.host import deadline, process
from subfloor.host.progress import stage
from subfloor.model.errors import SubfloorError

FLAGS_VARIABLE = "SUBFLOOR_FLAGS"
_MAX_BYTES = 2 << 30
_UNBUILDABLE = "#error subfloor checks that the tests build this file (\n"


class OwnTests:
    def __init__(self, command: str, source: SourceFile, scratch: str) -> None:
        self._command, self._source, self._scratch = command, source, scratch
        self._folder = os.path.join(scratch, "project")
        self._name = os.path.relpath(os.path.realpath(source.path), os.path.realpath(os.curdir))
        self._is_ready = False  # The copy is whole, the command is known to test it, and no run of it was cut short.
        if not command.strip():
            raise SubfloorError("--test is empty. Give the command that builds and runs the tests.")
        if self._name.startswith(os.pardir + os.sep):
            raise SubfloorError(f"--test copies the working folder, and {source.path} is not in it. Start above both.")

    @property
    def takes_flags(self) -> bool:
        return FLAGS_VARIABLE in self._command

    def _copy(self) -> None:
        total = 0

        def left_out(folder: str, names: list[str]) -> list[str]:
            nonlocal total
            deadline.seconds_left()
            paths = {name: os.path.join(os.path.realpath(folder), name) for name in names}
            total += sum(os.lstat(path).st_size for path in paths.values())
            if total > _MAX_BYTES:
                raise SubfloorError(
                    f"--test copies the working folder, which is over {_MAX_BYTES >> 30} GiB. Start lower."
                )
            is_odd = {n for n, p in paths.items() if not (os.path.isfile(p) or os.path.isdir(p) or os.path.islink(p))}
            return [name for name, path in paths.items() if name in (".git", *is_odd) or path == self._scratch]

        shutil.rmtree(self._folder, ignore_errors=True)
        shutil.copytree(os.curdir, self._folder, symlinks=True, ignore=left_out)

    def _run(self, text: str, flags: Sequence[str]) -> str:
        """What went wrong, if anything."""
        path = os.path.join(self._folder, self._name)
        os.unlink(path)
        with open(path, "wb") as file:
            file.write(self._source.encoded(text))
        try:
            with stage("Running the tests"):
                variables = {FLAGS_VARIABLE: shlex.join(flags), "PWD": self._folder}
                done = process.run(["sh", "-c", self._command], folder=self._folder, variables=variables)
        except process.TimedOut:
            return f"no end after {process.TIME_LIMIT} s"
        last = (done.output + done.errors).strip().rpartition("\n")[2][:200]
        return f"status {done.status}{last and ': ' + last}" if done.status else ""

    def failure(self, text: str, flags: Sequence[str]) -> str:
        was_ready, self._is_ready = self._is_ready, False
        if not was_ready:
            self._copy()
            if failure := self._run(self._source.text, ()):
                raise SubfloorError(
                    f"The tests fail without any patch, in a copy of this folder ({failure}). Mend --test."
                )
            if not self._run(_UNBUILDABLE + self._source.text, ()):
                raise SubfloorError(
                    f"The tests pass even when the copy of {self._name} cannot compile, so they test no patch. "
                    "Give --test a command that builds it afresh, by relative paths."
                )
        failure = self._run(text, flags)
        self._is_ready = True
        return failure
