"""nvcc would run its steps through a shell. So it only lists them, and they are run from here without one."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from subfloor.host import cache
from subfloor.host.tools import identity, on_path
from subfloor.model.debug import escaped, restored
from subfloor.model.errors import SubfloorError
from subfloor.toolchains import build_cache, shell
from subfloor.toolchains.job import CompileError, Job, Output, checked, run_tool, written

_LINE_MARK = re.compile(rb'\n(# \d+ ")((?:[^"\\\n]|\\.)*)')
_FILE_MARK = re.compile(rb'(\n\s*\.file\s+\d+\s+")((?:[^"\\\n]|\\.)*)')


class Plan(NamedTuple):
    steps: list[list[str]]
    variables: dict[str, str]


def _plan(job: Job, command: Sequence[str]) -> Plan:
    if any("\n" in word for word in command):
        raise SubfloorError("nvcc cannot take a flag with a line break in it. Write the flag on one line.")
    named = job.source
    if not (shell.is_plain(named) and shell.is_plain(os.path.realpath(named))):
        # nvcc splits or rejects some names, and makes those of temporary files from them.
        named = job.scratch_file("stand-in.cu")
        open(named, "wb").close()
    listing = run_tool(job._replace(meanwhile=None), [*command, "--dryrun", named])
    plan = Plan([], {})
    captured = rf" > {re.escape(job.scratch)}/tmpxft_\w+-\w+_stdout 2>.*"  # Under --threads.
    for line in re.findall(r"(?m)^#\$ (?!--)(.+)", checked(job, listing, "nvcc")):
        if setting := re.fullmatch(r"(\w+)=(.*)", line):
            plan.variables[setting[1]] = setting[2]
            continue
        try:
            program, *arguments = shell.words(re.sub(captured, "", line))
        except ValueError:
            raise CompileError("A flag has a quote that is not closed. Put a backslash before it.") from None
        program = program.replace("$CICC_PATH", plan.variables.get("CICC_PATH", ""))
        plan.steps.append([program, *(word.replace(named, job.source) for word in arguments)])
    return plan


def _respell(path: str) -> tuple[bytes, set[str]]:
    """Write the names in preprocessed text so that they survive as far as the line table. Gives the text and names."""
    names = set()

    def respelt(mark: re.Match[bytes]) -> bytes:
        name = _unquoted(mark[2])
        names.add(name)
        return b"\n" + mark[1] + escaped(name).encode()

    with open(path, "rb") as file:
        text = _LINE_MARK.sub(respelt, b"\n" + file.read())[1:]
    with open(path, "wb") as rewritten:
        rewritten.write(text)
    return text, names


def with_sound_names(ptx: bytes) -> bytes:
    """The same for NVRTC, which has no preprocessed text."""

    def respelt(mark: re.Match[bytes]) -> bytes:
        name = escaped(_unquoted(mark[2])).encode()
        return mark[1] + re.sub(rb"[\x80-\xff]", lambda byte: b"\\%o" % ord(byte[0]), name)

    return _FILE_MARK.sub(respelt, ptx)


def _unquoted(literal: bytes) -> str:
    """A path from the inside of a C string."""
    return os.fsdecode(literal.decode("unicode_escape").encode("latin-1"))


def compile_cached(job: Job, command: Sequence[str]) -> Output:
    """The preprocessor always runs, and the later steps read nothing of the user's but what it writes."""
    steps, variables = _plan(job, command)

    def run(step: Sequence[str]) -> str:
        finished = run_tool(job, step, variables)
        return checked(job, finished._replace(errors=restored(finished.errors)), "nvcc")

    early = [step for step in steps if "-E" in step]
    late = [step for step in steps if step not in early]
    texts, names = [], set[str]()
    for step in early:
        run(step)
        if step[-2] == "-o" and step[-1].startswith(job.scratch) and os.path.isfile(step[-1]):
            text, found = _respell(step[-1])
            texts.append(text)
            names |= found
    tools = build_cache.steps_of(job, late, {**os.environ, **variables})
    library = os.path.join(variables.get("NVVMIR_LIBRARY_DIR", ""), "libdevice.10.bc")
    name = None
    if tools and texts and os.path.isfile(library):
        name = cache.key("nvcc", tools.key, identity(library), *texts)
    if name and (entry := build_cache.lookup(name)):
        return entry.output
    messages = "".join(map(run, late))
    read = sorted(filter(os.path.isfile, (os.path.join(job.folder, name) for name in names)))
    output = Output(written(job), messages, tuple(read))
    if name and tools:
        preprocessors = filter(None, (on_path(step[0], {**os.environ, **variables}) for step in early))
        output = output._replace(tools=(command[0], *preprocessors, *tools.files, library))
        build_cache.store(name, build_cache.Entry(output))
    return output
