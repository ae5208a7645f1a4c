"""Source to a real object, one module for each compiler."""

import codecs
import os
import re
from collections.abc import Callable
from importlib import import_module

from subfloor.arch.amdgpu import AMDGPU
from subfloor.host.files import MAX_TEXT_BYTES, decode_text, map_file
from subfloor.model import fortran as fortran_files
from subfloor.model.errors import SubfloorError
from subfloor.model.patterns import deferred
from subfloor.model.program import Input
from subfloor.model.target import Target
from subfloor.toolchains.job import Built, CompileError, Job
from subfloor.toolchains.mirror import redirected
from subfloor.toolchains.project import Command, find_command
from subfloor.toolchains.shell import plain_scratch

LANGUAGES = {
    **dict.fromkeys((".c", ".h", ".i"), "c"),
    **dict.fromkeys((".C", ".cc", ".cp", ".cpp", ".cxx", ".c++", ".ii", ".hh", ".hpp", ".hxx"), "c++"),
    **dict.fromkeys((".cu", ".cuh"), "cuda"),
    **dict.fromkeys((".asm", ".nasm"), "nasm"),
    **dict.fromkeys((".S", ".sx"), "assembler-with-cpp"),
    ".s": "assembler",
    ".ptx": "ptx",
    ".hip": "hip",
    ".rs": "rust",
    **dict.fromkeys(fortran_files.SUFFIXES, "fortran"),
    ".go": "go",
    ".pyx": "cython",
    ".py": "triton",
}
_TOOLCHAINS = {
    "cuda": "cuda",
    "ptx": "cuda",
    "nasm": "nasm",
    "hip": "hip",
    "rust": "rust",
    "cargo": "cargo",
    "fortran": "fortran",
    "go": "go",
    "cython": "cython",
    "numba": "numba",
    "triton": "triton",
}
MANIFESTS = {"Cargo.toml": "cargo", "go.mod": "go"}
_READ_IN_PLACE = ("cargo", "go")  # Their tools find the files of a package for themselves.
_ASSEMBLY = ("nasm", "assembler", "assembler-with-cpp")
_GNU_DIRECTIVE = deferred(r"^\s*\.(text|globa?l|section|intel_syntax|att_syntax|type)\b(?!:)", re.I | re.M)
_NASM_DIRECTIVE = deferred(r"^\s*\[?(section|segment|global|bits|default|%define|%macro)\s+[^\s:=]", re.I | re.M)
_IMPORTS_TRITON = deferred(r"^\s*(?:import|from)\s+triton\b", re.M)
_MISSING_HEADER = deferred(r"fatal error: .*(No such file|file not found)")
_NO_PROJECT = (
    "No compile_commands.json lists this file. Give its include folders after --, as in `-- -Iinclude`, or have the "
    "project write one: CMake does with -DCMAKE_EXPORT_COMPILE_COMMANDS=ON."
)


def language_of(path: str) -> str | None:
    if manifest := MANIFESTS.get(os.path.basename(path)):
        return manifest
    suffix = os.path.splitext(path)[1]
    return LANGUAGES.get(suffix) or LANGUAGES.get(suffix.lower())


def dialect(language: str, text: str, cc: str | None) -> str:
    """People name assembly files as they please, so the directives decide. So do a Python file's imports."""
    if language == "triton" and re.search(r"\bnumba\b", text) and not _IMPORTS_TRITON.search(text):
        return "numba"
    if language not in _ASSEMBLY:
        return language
    if os.path.basename(cc or "") == "nasm" or (_NASM_DIRECTIVE.search(text) and not _GNU_DIRECTIVE.search(text)):
        return "nasm"
    return "assembler" if language == "nasm" and _GNU_DIRECTIVE.search(text) else language


def build(
    given: Input,
    target: Target | None,
    meanwhile: Callable[[], object] | None = None,
    entry: Command | None = None,
    stand_in: str = "",
    mirror: str = "",
    lines_only: bool = False,
) -> Built:
    """`entry` is the file's own in a database, for one who goes through them all. Its object is used if it is fresh."""
    source, raw = os.path.abspath(given.path), map_file(stand_in or given.path)
    if len(raw) > MAX_TEXT_BYTES:
        raise SubfloorError(f"{given.path} is larger than the limit for source, {MAX_TEXT_BYTES >> 20} MiB.")
    data = bytes(raw)
    text = decode_text(data)
    is_package = language_of(source) in _READ_IN_PLACE
    command = entry or (None if is_package else find_command(source, given.project))
    cc, notes = given.cc or (command.compiler_to_run() if command else None), list[str]()
    language = dialect(language_of(given.path) or "c", text, cc)
    if command:
        driver = os.path.basename(command.compiler)
        language = "cuda" if "nvcc" in driver and language != "ptx" else language
        language = "c++" if "++" in driver and language == "c" else language
        notes.append(command.note)

    with plain_scratch() as scratch:
        flags, folder = given.flags, command.folder if command else given.folder or os.getcwd()
        job = Job(source, language, cc, target, command.flags if command else None, flags, folder, scratch, meanwhile)
        job = job._replace(lines_only=lines_only)
        # Assemblers reject a byte-order mark, and no compiler takes UTF-16.
        marks = (
            codecs.BOM_UTF16_LE,
            codecs.BOM_UTF16_BE,
            *(() if language in ("c", "c++", "cuda", "hip", "rust", "triton", "numba") else (codecs.BOM_UTF8,)),
        )
        beside = () if language in ("ptx", "rust", "cargo", "triton") else (f"-I{os.path.dirname(source)}/",)
        if stand_in:
            beside = (f"-iquote{os.path.dirname(source)}",) if language in ("c", "c++") else beside
            job = job._replace(source=stand_in, flags=(*flags, *beside), is_passing=True)
            if mirror:
                own, more = (tuple(redirected(some or (), folder, mirror)) for some in (job.project_flags, flags))
                job = job._replace(
                    project_flags=own if command else None, flags=(*more, f"-idirafter{os.path.dirname(source)}")
                )
        elif not is_package and (data.startswith(marks) or re.search(rb"\r(?!\n)", data)):
            job = job._replace(source=job.scratch_file(os.path.basename(source)), flags=(*flags, *beside))
            with open(job.source, "w", encoding="utf-8") as copy:
                copy.write(text)
        if language not in ("triton", "numba") and (
            (target and target.arch is AMDGPU) or "hipcc" in os.path.basename(cc or "")
        ):
            job = job._replace(language="hip" if language in ("cuda", "c++") else language)
        if meanwhile and language in ("triton", "numba"):  # They run the user's code, which an error here spares.
            meanwhile()
        toolchain = import_module(f"{__name__}.{_TOOLCHAINS.get(job.language, 'cc')}")
        if job.language in _ASSEMBLY and (target is None or target.arch.assembly.has_intel_syntax):
            from subfloor.toolchains.x86_modes import require_64_bit

            require_64_bit(job, toolchain.build)
        ready = None
        if entry and not given.cc and job.source == source:
            from subfloor.toolchains.prebuilt import existing

            job = job._replace(database=entry.database)
            ready = existing(job)
        try:
            built: Built = ready or toolchain.build(job)
        except CompileError as error:
            if (
                not command
                and given.project is None
                and _MISSING_HEADER.search(str(error))
                and "assembler" not in language
            ):
                raise CompileError(f"{error}\n{_NO_PROJECT}") from None
            if not source.endswith(".C"):
                raise
            built = toolchain.build(job._replace(language="c"))  # gcc takes .C for C++; it may be C in capitals.
    copy_path = job.source if job.source not in (source, stand_in) else ""
    warnings = tuple(
        said._replace(file=stand_in or given.path) if said.file == job.source else said for said in built.build.warnings
    )
    return built._replace(
        build=built.build._replace(
            warnings=warnings,
            source=stand_in or given.path,
            notes=(*notes, *built.build.notes),
            copy=copy_path,
            request=given.words(),
        )
    )
