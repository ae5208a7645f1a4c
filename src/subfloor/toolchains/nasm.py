"""The Netwide Assembler."""

import os
import re

from subfloor.host.files import read_text
from subfloor.host.tools import on_path
from subfloor.model.errors import SubfloorError
from subfloor.model.program import Build
from subfloor.model.target import X86
from subfloor.toolchains.assembly_hints import hint
from subfloor.toolchains.job import Built, CompileError, Job, compile_with, version_number, version_of, without

INSTALL = "apt install nasm (or dnf, brew or conda install nasm)"


def build(job: Job) -> Built:
    if job.target and job.target.family != X86:
        raise SubfloorError(f"NASM source is for x86-64, not for {job.target}. Leave out --target.")
    if re.search(r"\b[xw]\d\d?, *(\[|#|[xw]\d)", read_text(job.source) or ""):
        raise SubfloorError(
            "This is code for the aarch64 CPU family, which NASM does not assemble. Name it .s, "
            "and use --target aarch64."
        )
    if job.cc and "asm" not in os.path.basename(job.cc):
        raise SubfloorError(f"{job.cc} does not read NASM syntax. Leave out --cc, or use --cc nasm.")
    nasm = on_path(job.cc or "nasm")
    if not nasm:
        raise SubfloorError(f"{job.cc or 'nasm'} was not found. To get it: {INSTALL}.")
    flags = ("-f", "elf64", "-g", "-F", "dwarf", *without(job.all_flags, r"-[fFo].+|-g", r"-[fFo]|-M[DFT]"))
    include = f"-I{os.path.dirname(job.source)}/"
    try:
        output = compile_with(job, [nasm, *flags, include, "-o", job.scratch_file("out"), job.source])
    except CompileError as error:
        raise CompileError(f"{error}{hint(read_text(job.source) or '', is_nasm=True)}") from None
    return Built(
        output.data, Build(job.source, os.path.basename(nasm), version_number(version_of([nasm], "-v")), flags)
    )
