"""The object that a project has already built from a file, where it is what building the file now would give."""

import os
import re
from itertools import pairwise

from subfloor.model.errors import SubfloorError
from subfloor.toolchains import build_cache, cc
from subfloor.toolchains.job import Built, Job, without

_LINE_TABLES = re.compile(r"-g(gdb)?[23]?|-gdwarf(-\d)?")
_HIDES_SOMETHING = re.compile(r"-g0|-g1|-gsplit-dwarf.*|-flto.*|-f(debug|file)-prefix-map=.*|@.*")


def existing(job: Job) -> Built | None:
    """None unless it has debug information, and is newer than the compiler and every file that it is made from."""
    flags = job.project_flags or ()
    named = [value for flag, value in pairwise(flags) if flag == "-o"]
    if job.target or job.flags or job.language not in ("c", "c++") or len(named) != 1:
        return None
    if not any(map(_LINE_TABLES.fullmatch, flags)) or any(map(_HIDES_SOMETHING.fullmatch, flags)):
        return None
    path, flags = os.path.join(job.folder, named[0]), without(flags, cc.OWN_OUTPUT, r"-o|-M[FTQJ]")
    try:
        built_at = os.stat(path).st_mtime_ns
        compiler = cc.find(job.cc, job.language)
        if not build_cache.is_older([job.source, job.database], built_at):
            return None
        found = build_cache.inputs(job, [*compiler.command, *flags])
        if not found or not build_cache.is_older([*found.read, *found.tools], built_at):
            return None
        with open(path, "rb") as file:
            data = file.read()
    except (OSError, SubfloorError):
        return None
    return cc.described(job, compiler, flags, (), found._replace(data=data, tools=(*found.tools, path)))
