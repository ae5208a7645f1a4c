"""gcc and clang, for C, C++ and GNU assembly."""

import os
import re
from typing import NamedTuple

from subfloor.arch import CPU_ARCHES, is_native, native
from subfloor.host.files import read_text
from subfloor.host.tools import install_extra, on_path
from subfloor.model.arch import Arch
from subfloor.model.errors import SubfloorError
from subfloor.model.program import Build, Remark
from subfloor.model.target import Target
from subfloor.toolchains import bundled_clang
from subfloor.toolchains.build_cache import compile_cached
from subfloor.toolchains.job import (
    Built,
    CompileError,
    CompilerCrash,
    Job,
    Output,
    compile_with,
    optimised,
    version_number,
    version_of,
    without,
)
from subfloor.toolchains.messages import warnings_in
from subfloor.toolchains.retarget import retarget

_REMARK = re.compile(r"^(.+?):(\d+):\d+: (?:missed|remark): +(.*?)(?: \[-Rpass[^\]]*\])?$", re.MULTILINE)
OWN_OUTPUT = r"-[cSE]|-M[MDPG]*|-M[FTQ].+|-o.+|-save-temps.*|-gsplit-dwarf.*|-gz.*|-Wp,-M.*|-fopt-info.*|-Werror"


class Compiler(NamedTuple):
    command: tuple[str, ...]
    is_clang: bool
    is_bundled: bool
    version: str

    @property
    def name(self) -> str:
        return "clang (bundled)" if self.is_bundled else os.path.basename(self.command[0])


def find(cc: str | None, language: str = "c", arch: Arch | None = None) -> Compiler:
    arch = arch or native()
    # Only a Linux compiler writes ELF, and gcc builds for one processor alone.
    prefix = "" if is_native(arch) else f"{arch.machine}-linux-gnu-"
    gcc = prefix + ("g++" if language == "c++" else "gcc")
    zig = bundled_clang.find() if cc in (None, "bundled") else None
    # The system's clang builds for any processor, but has the C library's headers for its own alone.
    default = ["clang", "cc"] if not prefix else [] if zig else ["clang"]
    names = {None: [gcc, *default], "gcc": [gcc], "bundled": []}.get(cc, [cc or ""])
    path = next(filter(None, map(on_path, names)), None)
    if not path and not zig:
        if cc in (None, "bundled"):
            raise SubfloorError(
                f"No C compiler for {arch} was found. Install gcc or clang, or {install_extra('clang')}."
            )
        raise SubfloorError(f"The compiler {names[0]} was not found. Install it, give its path, or use --cc bundled.")
    command = (path,) if path else (zig or "", "clang")
    banner = version_of(command)
    is_clang = "clang" in banner.lower() or "oneAPI" in banner
    if not is_clang and "Free Software Foundation" not in banner:
        raise SubfloorError(
            f"{cc} is neither gcc nor clang, so it cannot build {language}. Leave out --cc, or name one of those."
        )
    return Compiler(command, is_clang, not path, version_number(banner))


def _target_flags(compiler: Compiler, target: Target | None) -> list[str]:
    arch = target.arch if target else native()
    needs_triple = compiler.is_bundled or (compiler.is_clang and not is_native(arch))
    return [f"--target={arch.machine}-linux-gnu"] * needs_triple + (arch.cpus().cc_flags(target.name) if target else [])


def _built_for(flags: tuple[str, ...], target: Target | None) -> Target | None:
    arch = target.arch if target else native()
    chosen = [flag.partition("=")[2] for flag in flags if flag.startswith(("-march=", "-mcpu="))]
    return Target(arch, chosen[-1]) if chosen and arch.cpus().features_of(chosen[-1]) else target


def _is_intel_without_saying(job: Job) -> bool:
    text = re.sub(r"(#|//|;).*|/\*(?s:.*?)\*/", "", read_text(job.source) or "").lower()
    register = r"\b(?:[re](?:[abcd]x|[sd]i|[sb]p)|[xyz]mm\d+)\b"
    return "_syntax" not in text and not re.search(f"%{register}", text) and bool(re.search(register, text))


def _other_arch(job: Job, arch: Arch) -> str:
    text = read_text(job.source) or ""
    seen = [other for other in CPU_ARCHES if re.search(other.assembly.signs, text, re.IGNORECASE)]
    if len(seen) != 1 or seen == [arch]:
        return ""
    return f"\nThis looks like code for the {seen[0]} CPU family, but it was built for {arch}. Use --target {seen[0]}."


def _is_too_old(message: str, arch: Arch) -> bool:
    """Whether gcc does not know the target, or lacks the header of its intrinsics."""
    missing = re.search(r"fatal error: (\w+\.h): No such file", message)
    return bool(re.search(arch.assembly.signs, missing[1]) if missing else re.search(r"error: .-m(arch|cpu)=", message))


def _assemble(job: Job, command: list[str]) -> Output:
    """It is never cached: an assembler reads files that no preprocessor sees."""
    return compile_with(job, [*command, "-c", "-o", job.scratch_file("out"), job.source])


def _lighter_debug(gcc: Compiler) -> list[str]:
    """To follow variables takes a sixth of its time. Lines, calls and homes on the stack are there without that."""
    has_views = re.match(r"[89]\.|\d\d", gcc.version)
    return ["-fno-var-tracking-assignments", *["-gno-variable-location-views"] * bool(has_views)]


def _compile(job: Job, compiler: Compiler, command: list[str]) -> Output:
    action = ["-c", "-o", job.scratch_file("out"), "-MD", "-MF", job.scratch_file("deps"), "-MT", "out"]
    if compiler.is_clang:
        action.append("-grecord-command-line")
        remarks = ["-Rpass-missed=loop-vectorize", "-Rpass-analysis=loop-vectorize"]
    else:
        action += _lighter_debug(compiler) if job.lines_only else []
        remarks = [f"-fopt-info-vec-missed={job.scratch_file('remarks')}"]
    try:  # Remarks cost time, and nobody reads those of a whole project.
        return compile_cached(job, command, [*action, *(() if job.database else remarks)])
    except CompilerCrash:
        # Asked for its reasons, a vectorizer goes on past the first, into code that it cannot handle (computed goto).
        return compile_cached(job, command, action)


def build(job: Job) -> Built:
    if job.target and job.target.is_gpu:
        raise SubfloorError(
            f"{job.target} is a GPU, but {os.path.basename(job.source)} is CPU code. CUDA files end in .cu."
        )
    arch = job.target.arch if job.target else native()
    compiler = find(job.cc, job.language, arch)
    is_assembly = job.language.startswith("assembler")
    project, given = (without(flags, OWN_OUTPUT, r"-o|-M[FTQJ]") for flags in (job.project_flags or (), job.flags))
    replaced: tuple[str, ...] = ()
    if job.target:
        project, replaced = retarget(project, job.target, job.folder)
    level, notes = optimised(job, is_assembly or any(re.match(r"-O|@", flag) for flag in job.all_flags), "-O2")
    notes += (f"--target replaces the project's {' '.join(replaced)}.",) if replaced else ()
    flags = (*project, *_target_flags(compiler, job.target), *level, *given, "-g")
    if any(flag.startswith("-flto") for flag in flags):
        flags += ("-fno-lto",)
        notes += ("Link-time optimisation was turned off, since it leaves no code to read. Check the linked file too.",)
    if is_assembly and arch.assembly.has_intel_syntax and _is_intel_without_saying(job):
        flags += ("-masm=intel",) if compiler.is_clang else ("-Wa,-msyntax=intel,-mnaked-reg",)
        notes += ("It was read as Intel syntax, though it has no `.intel_syntax noprefix`, which other tools need.",)

    plumbing = ["-fdiagnostics-color=never", *([] if "-x" in flags else ["-x", job.language])]
    if compiler.is_bundled:
        plumbing += bundled_clang.header_flags(
            compiler.command[0], arch.machine, job.language == "c++", is_native(arch)
        )
    if compiler.is_clang:
        plumbing += ["-Qunused-arguments", "-fno-caret-diagnostics"][: 1 if is_assembly else 2]
    command = [*compiler.command, *flags, *plumbing]
    try:
        output = _assemble(job, command) if is_assembly else _compile(job, compiler, command)
    except CompileError as error:
        advice = _other_arch(job, arch)
        if compiler.is_clang and not (compiler.is_bundled or is_native(arch)) and "file not found" in str(error):
            advice = f"\nIf that is a header of the C library: this clang has none for {arch}. Use --cc bundled."
        if not (compiler.is_clang or is_native(arch)) and _is_too_old(str(error), arch) and bundled_clang.find():
            if not job.cc and job.project_flags is None:
                built = build(job._replace(cc="bundled"))
                note = f"{compiler.name} {compiler.version} is too old for this, so the bundled clang built it."
                return built._replace(build=built.build._replace(notes=(*built.build.notes, note)))
            advice = "\nThis gcc may be too old for that. The bundled clang is newer: --cc bundled."
        if is_assembly and not advice:
            from subfloor.toolchains.assembly_hints import advice_on

            advice = advice_on(str(error), job.source, False, arch.assembly, any("=intel" in flag for flag in flags))
        raise CompileError(f"{error}{advice}") from None
    machine = output.data[18] if output.data.startswith(b"\x7fELF") else None
    produced = next((other for other in CPU_ARCHES if other.elf_machine == machine), None)
    if job.target and produced not in (None, arch):
        raise SubfloorError(
            f"{compiler.name} built {produced} code, not {arch}. Name a cross compiler, or use --cc bundled."
        )
    built = described(job, compiler, flags, notes, output)
    return (
        built if is_assembly else built._replace(build=built.build._replace(command=tuple(command), folder=job.folder))
    )


def described(job: Job, compiler: Compiler, flags: tuple[str, ...], notes: tuple[str, ...], output: Output) -> Built:
    remarks = dict.fromkeys(
        Remark(os.path.join(job.folder, file), int(line), message)
        for file, line, message in _REMARK.findall(output.messages)
    )
    made = Build(
        job.source,
        compiler.name,
        compiler.version,
        flags,
        notes,
        tuple(remarks),
        warnings=warnings_in(output.messages, job.folder),
    )
    return Built(output.data, made._replace(read=output.read, tools=output.tools), _built_for(flags, job.target))
