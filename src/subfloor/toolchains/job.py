"""What every toolchain is given, and how its command is run and remembered."""

import hashlib
import marshal
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from subfloor.host import cache, process
from subfloor.host.files import read_text
from subfloor.host.tools import identity
from subfloor.model.errors import SubfloorError
from subfloor.model.program import Build
from subfloor.model.target import Target

_SEARCH_VARIABLES = (
    "CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "GCC_EXEC_PREFIX", "COMPILER_PATH", "CCC_OVERRIDE_OPTIONS",
    "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN", "PATH",
)  # fmt: skip
_MAX_MESSAGE_LINES = 40


class CompileError(SubfloorError):
    """The compiler rejected the source or the flags."""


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


class Output(NamedTuple):
    data: bytes
    messages: str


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


def compile_with(
    job: Job, command: Sequence[str], *, tools: Sequence[str] = (), variables: Mapping[str, str] | None = None
) -> Output:
    """Run a command that writes `out` in the scratch folder, and perhaps `remarks`.

    If it also writes `deps`, the files that it read in make's syntax, the result is kept until one of them changes.
    """
    words = [word.replace(job.scratch, "") for word in command]
    name = cache.key(
        job.folder, *map(identity, (command[0], *tools)), *words, *(os.environ.get(v, "") for v in _SEARCH_VARIABLES)
    )
    if stored := cache.get(name):
        read, fingerprint, data, messages = marshal.loads(stored)
        if fingerprint == _fingerprint(job, read):
            return Output(data, messages)
    started = os.stat(job.scratch).st_mtime_ns
    finished = process.run(
        command, folder=job.folder, variables={"TMPDIR": job.scratch, **(variables or {})}, meanwhile=job.meanwhile
    )
    if finished.status:
        lines = [line for line in (finished.errors + finished.output).splitlines() if ": remark: " not in line]
        shown = lines[:_MAX_MESSAGE_LINES] + ["..."] * (len(lines) > _MAX_MESSAGE_LINES)
        tool = os.path.basename(command[0]).replace("zig", "clang")
        tool = job.language if tool.startswith("python") else tool
        raise CompileError("\n".join([f"{os.path.basename(job.source)} does not compile. {tool} said:", *shown]))
    try:
        with open(job.scratch_file("out"), "rb") as file:
            output = Output(file.read(), finished.errors + (read_text(job.scratch_file("remarks")) or ""))
    except OSError:
        raise CompileError(
            "The compiler wrote no object. Remove flags that stop it early or move its output."
        ) from None
    read = _dependencies(job)
    if read and _is_repeatable(job) and all(os.stat(path).st_mtime_ns < started for path in read):
        cache.put(name, marshal.dumps((read, _fingerprint(job, read), *output)))
    return output


def _dependencies(job: Job) -> list[str]:
    rule = (read_text(job.scratch_file("deps")) or "").replace("\\\n", " ").partition(": ")[2]
    words = (re.sub(r"\\([ #])", r"\1", word).replace("$$", "$") for word in re.findall(r"(?:\\ |\S)+", rule))
    paths = [os.path.join(job.folder, word) for word in words]
    return paths if all(map(os.path.isfile, paths)) else []


def _is_repeatable(job: Job) -> bool:
    """Some builds depend on files or a CPU that the list of headers does not mention."""
    hidden = re.compile(r"^@|native|profile|plugin|specs|options-file|-optf|list=|^-B|--config|pch|module")
    text = read_text(job.source) or ""
    return not any(map(hidden.search, job.all_flags)) and ".inc" not in text and not job.source.startswith(job.scratch)


def _fingerprint(job: Job, read: Sequence[str]) -> str:
    """Of every file read, and of the folders in which a new header would be found first."""
    digest = hashlib.sha256()
    searched = [re.sub(r"^-(I|isystem=?|iquote|idirafter)", "", flag) for flag in job.all_flags]
    folders = {os.path.dirname(job.source), *(os.path.join(job.folder, flag) for flag in searched)}
    try:
        for folder in sorted(filter(os.path.isdir, folders)):
            digest.update(repr(sorted(os.listdir(folder))).encode(errors="replace"))
        for path in read:
            with open(path, "rb") as file:
                digest.update(hashlib.sha256(file.read()).digest())
    except OSError:
        return ""
    return digest.hexdigest()


def without(flags: Sequence[str], alone: str, with_value: str) -> tuple[str, ...]:
    """Drop the flags that match `alone`, and those that match `with_value` together with the word after them."""
    kept, words = [], iter(flags)
    for word in words:
        if re.fullmatch(with_value, word):
            next(words, None)
        elif not re.fullmatch(alone, word):
            kept.append(word)
    return tuple(kept)
