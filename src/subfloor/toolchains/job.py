"""What every toolchain is given, and how its command is run."""

import contextlib
import os
import re
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from subfloor.host import cache, process
from subfloor.host.tools import on_path
from subfloor.model.errors import SubfloorError
from subfloor.model.launch import Launch
from subfloor.model.program import Build, Naming, Unread
from subfloor.model.target import Target

_MAX_MESSAGE_LINES = 40
_CRASH = re.compile(r"^\S+ error: .*command failed (due to signal|with exit code)|: internal compiler error: ", re.M)


class CompileError(SubfloorError):
    """The compiler rejected the source or the flags."""


class CompilerCrash(CompileError):
    """The compiler itself broke, which says nothing of the source."""


class Job(NamedTuple):
    source: str  # An absolute path.
    language: str
    cc: str | None
    target: Target | None
    project_flags: tuple[str, ...] | None  # From compile_commands.json.
    flags: tuple[str, ...]
    folder: str  # Where the compiler runs.
    scratch: str
    meanwhile: Callable[[], object] | None = None
    database: str = ""  # The compile_commands.json whose files are all being built.
    lines_only: bool = False  # Debug information may leave out variables, where they slow a build much.
    is_passing: bool = False  # The source will not be seen again, so its build is not worth keeping.

    @property
    def all_flags(self) -> tuple[str, ...]:
        return (*(self.project_flags or ()), *self.flags)

    def scratch_file(self, name: str) -> str:
        return os.path.join(self.scratch, name)


class Built(NamedTuple):
    data: bytes
    build: Build
    target: Target | None = None
    ptx: bytes = b""
    triton_ir: bytes = b""
    others: tuple[bytes, ...] = ()  # Further built files of a package.
    launch: Launch = Launch()
    configuration: str = ""  # Which of Triton's this is, where there are several.
    variants: tuple["Built", ...] = ()  # The other configurations.
    unbuilt: tuple[Unread, ...] = ()  # Those that do not compile.
    namings: tuple[Naming, ...] = ()  # One for each file, or none.


class Output(NamedTuple):
    data: bytes
    messages: str
    read: tuple[str, ...]  # The source and its headers, where the compiler lists them.
    tools: tuple[str, ...] = ()  # As in `Build`.


def version_of(command: Sequence[str], flag: str = "--version") -> str:
    finished = process.run([*command, flag])
    return finished.output + finished.errors


def version_number(banner: str) -> str:
    found = re.search(r"\bV(\d+\.[\d.]+)|version (\d+\.[\d.]+)|\) (\d+\.[\d.]+)|(\d+\.[\d.]+)", banner)
    return next(filter(None, found.groups())) if found else "(unknown version)"


def optimised(job: Job, is_given: bool, *default: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The flags to add, and the note to show, when none says how far to optimise."""
    if is_given:
        return (), ()
    if job.project_flags is not None:
        return (), ("The project builds this file without optimisation, so it was built that way here.",)
    return default, (f"No optimisation flag was given, so it was built with {' '.join(default)}.",)


def require_cpu(job: Job, what: str) -> None:
    if job.target and job.target.is_gpu:
        raise SubfloorError(f"{what} is built for CPUs here, not for {job.target}. Leave out --target.")


def python_with(job: Job, package: str) -> str:
    """The Python that is to import the source."""
    python = sys.executable if job.cc in (None, "bundled", package.lower()) else on_path(job.cc or "")
    if not python or "python" not in os.path.basename(python):
        raise SubfloorError(f"For {package}, --cc names the Python that has {package} installed; {job.cc} is not one.")
    require_utf8(job, package)
    return python


def require_utf8(job: Job, tool: str) -> None:
    if re.search(r"[\udc80-\udcff]", job.source):
        raise SubfloorError(
            f"The path {job.source} is not UTF-8, and {tool} takes no other. Rename the file or folder."
        )


def kept_folder(tool: str, subject: str, how_many: int) -> str:
    """In the cache, which keeps a tool's latest few, so that it builds only what changed."""
    home = os.path.join(os.path.abspath(cache.folder()), tool)
    folder = os.path.join(home, cache.key(subject)[:16])
    os.makedirs(folder, mode=0o700, exist_ok=True)
    os.utime(folder)
    with contextlib.suppress(OSError):
        for old in sorted(os.scandir(home), key=lambda entry: -entry.stat().st_mtime)[how_many:]:
            shutil.rmtree(old.path)
    return folder


def run_tool(job: Job, command: Sequence[str], variables: Mapping[str, str] | None = None) -> process.Finished:
    # ccache's own cache does not see a new header that hides an old one.
    settings = {"TMPDIR": job.scratch, "CCACHE_DISABLE": "1", **(variables or {})}
    return process.run(command, folder=job.folder, variables=settings, meanwhile=job.meanwhile)


def checked(job: Job, finished: process.Finished, tool: str) -> str:
    """The messages of a tool that succeeded."""
    if finished.status:
        lines = [line for line in (finished.errors + finished.output).splitlines() if ": remark: " not in line]
        shown = lines[:_MAX_MESSAGE_LINES] + ["..."] * (len(lines) > _MAX_MESSAGE_LINES)
        name = os.path.basename(job.source)
        if finished.status < 0 or _CRASH.search(finished.errors):
            raise CompilerCrash("\n".join([f"{tool} crashed on {name}. Name another compiler with --cc.", *shown]))
        raise CompileError("\n".join([f"{name} does not compile. {tool} said:", *shown]))
    return finished.errors


def written(job: Job) -> bytes:
    try:
        with open(job.scratch_file("out"), "rb") as file:
            return file.read()
    except OSError:
        raise CompileError(
            "The compiler wrote no object. Remove flags that stop it early or move its output."
        ) from None


def compile_with(job: Job, command: Sequence[str], variables: Mapping[str, str] | None = None) -> Output:
    """Run a command that writes `out` in the scratch folder, and perhaps `remarks`, and `deps` in make's syntax."""
    tool = os.path.basename(command[0]).replace("zig", "clang")
    messages = checked(job, run_tool(job, command, variables), job.language if tool.startswith("python") else tool)
    return Output(written(job), messages + _with_paths(job.scratch_file("remarks")), dependencies(job))


def _with_paths(path: str) -> str:
    """A file that names others, whose bytes need not be text."""
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""


def dependencies(job: Job, name: str = "deps") -> tuple[str, ...]:
    rule = _with_paths(job.scratch_file(name)).replace("\\\n", " ").partition("\n")[0].partition(": ")[2]
    words = re.findall(r"(?:\\[ \t]|\S)+", rule, re.ASCII)
    return tuple(os.path.join(job.folder, re.sub(r"\\([ \t#])", r"\1", word).replace("$$", "$")) for word in words)


def without(flags: Sequence[str], alone: str, with_value: str) -> tuple[str, ...]:
    """Drop the flags that match `alone`, and those that match `with_value` together with the word after them."""
    kept, words = [], iter(flags)
    for word in words:
        if re.fullmatch(with_value, word):
            next(words, None)
        elif not re.fullmatch(alone, word):
            kept.append(word)
    return tuple(kept)
