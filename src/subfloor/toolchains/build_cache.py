"""The cache of builds. Nothing guesses where a compiler looks: its driver and preprocessor are asked every time."""

import functools
import marshal
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from subfloor.host import cache
from subfloor.host.tools import identity, on_path
from subfloor.toolchains import shell
from subfloor.toolchains.job import Job, Output, compile_with, dependencies, run_tool

# These make a step read files that its command does not name.
_READS_MORE = re.compile(r"@|-load$|-(?!fno-)[^=/]*(plugin|profile|probabilities|module(?!_id)|pch|options-file|optf)")
_JOINED_STRINGS = re.compile(rb'"(?:\s|(?<=\n)#.*\n)*"')
_READS_LATER = re.compile(rb"\.(?i:include|incbin)\b")
_PRECOMPILED = b"#pragma GCC pch_preprocess"
_LOADER_VARIABLES = ("LD_LIBRARY_PATH", "LD_PRELOAD")


class Entry(NamedTuple):
    output: Output
    contents: str = ""  # A digest of the files that were read.
    fingerprint: str = ""


def lookup(name: str) -> Entry | None:
    if not (stored := cache.get(name)):
        return None
    contents, fingerprint, *output = marshal.loads(stored)
    return Entry(Output(*output), contents, fingerprint)


def store(name: str, entry: Entry) -> None:
    cache.put(name, marshal.dumps((entry.contents, entry.fingerprint, *entry.output)))


def _is_binary(program: str | None) -> bool:
    """A script may do anything."""
    try:
        with open(program or "", "rb") as file:
            return file.read(4) == b"\x7fELF"
    except OSError:
        return False


class Steps(NamedTuple):
    key: str
    files: tuple[str, ...]


def steps_of(job: Job, steps: Iterable[Sequence[str]], variables: Mapping[str, str]) -> Steps | None:
    """The programs that a driver runs, their arguments and the files that those name. None if there may be more."""
    parts, files = [job.folder, *(variables.get(name, "") for name in _LOADER_VARIABLES)], list[str]()
    # The names of temporary files, and clang's hash of them, differ in every run.
    passing = re.compile(rf"({re.escape(job.scratch)}|^tmpxft_|^-cuid=).*")
    for program, *arguments in steps:
        path = on_path(os.path.join(job.folder, program) if os.sep in program else program, variables)
        if not path or not _is_binary(path) or any(map(_READS_MORE.match, arguments)):
            return None
        lasting = [passing.sub("", word) for word in arguments]
        named = (os.path.join(job.folder, piece) for word in lasting for piece in {word, *re.split("[=,]", word)})
        files += [path, *sorted(file for file in named if file != job.source and os.path.isfile(file))]
        parts += lasting
    return Steps(cache.key(*parts, *map(identity, files)), tuple(files))


def _contents(paths: Iterable[str]) -> str:
    """Preprocessed text has lost the columns, which debug information keeps."""
    parts: list[str | bytes] = []
    try:
        for path in paths:
            with open(path, "rb") as file:
                parts += [path, file.read()]
    except OSError:
        return ""
    return cache.key(*parts)


def _fingerprint(job: Job, command: Sequence[str], action: Sequence[str]) -> Steps | None:
    """Of what gcc or clang would now run and read. None if that cannot be told."""
    listing, text = job.scratch_file("read"), job.scratch_file("preprocessed")
    preprocess = ["-E", "-fpch-preprocess", "-o", text, "-MD", "-MF", listing, "-MT", "out"]
    failed = run_tool(job, [*command, *preprocess, job.source]).status
    plan = run_tool(job._replace(meanwhile=None), [*command, *action, "-###", job.source])
    try:
        steps = [shell.words(line) for line in plan.errors.split("\n") if re.match(r" [^ (]", line)]
        with open(listing, "rb") as names, open(text, "rb") as file:
            read, source = names.read(), file.read()
    except (OSError, ValueError):
        return None
    if failed or plan.status or _PRECOMPILED in source or _READS_LATER.search(_JOINED_STRINGS.sub(b"", source)):
        return None
    tools = steps_of(job, steps, os.environ) if steps else None
    return tools and Steps(cache.key(tools.key, read, source), (command[0], *tools.files))


def inputs(job: Job, command: Sequence[str]) -> Output | None:
    """All that a compile would read and run, without making it. None if that cannot be told."""
    steps = _is_binary(command[0]) and _fingerprint(job, command, ["-c", "-o", job.scratch_file("out")])
    return Output(b"", "", dependencies(job, "read"), steps.files) if steps else None


def is_older(paths: Iterable[str], moment: int) -> bool:
    try:
        return all(os.stat(path).st_ctime_ns < moment for path in paths)
    except OSError:
        return False


def compile_cached(job: Job, command: Sequence[str], action: Sequence[str]) -> Output:
    """For gcc and clang. `action` is the flags that ask for an object, and its list of `deps`."""
    whole = [*command, *action, job.source]
    if not _is_binary(command[0]) or job.source.startswith(job.scratch) or job.is_passing:
        return compile_with(job, whole)
    name = cache.key("build", job.folder, *(word.replace(job.scratch, "") for word in whole))
    fingerprint = functools.cache(lambda: _fingerprint(job, command, action))
    entry = lookup(name)
    is_unedited = entry and entry.contents == _contents(entry.output.read)
    if entry and is_unedited and (now := fingerprint()) and entry.fingerprint == now.key:
        return entry.output
    started = os.stat(job.scratch).st_mtime_ns
    output = compile_with(job._replace(meanwhile=fingerprint), whole)
    # A file that was saved meanwhile may not be the one that was compiled.
    contents, now = _contents(output.read), fingerprint()
    if now and contents and output.read and is_older(output.read, started):
        output = output._replace(tools=now.files)
        store(name, Entry(output, contents, now.key))
    return output
