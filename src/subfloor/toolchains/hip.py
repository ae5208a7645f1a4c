"""HIP's device code, by hipcc or by any clang that knows the GPU."""

import os
import re
from typing import NamedTuple

from subfloor.arch import native
from subfloor.arch.amdgpu import AMDGPU
from subfloor.host import process
from subfloor.host.files import read_text
from subfloor.host.tools import install_extra, on_path
from subfloor.model.errors import SubfloorError
from subfloor.model.program import Build
from subfloor.model.target import Target
from subfloor.toolchains import bundled_clang, shell
from subfloor.toolchains.job import (
    Built,
    CompileError,
    Job,
    compile_with,
    optimised,
    version_number,
    without,
)
from subfloor.toolchains.messages import warnings_in

DEFAULT_TARGET = Target(AMDGPU, "gfx942")
HEADERS = os.path.join(os.path.dirname(__file__), "hip_include")
_ARCHITECTURE = r"--(offload-arch|amdgpu-target|cuda-gpu-arch)=.*"
_OWN_OUTPUT = r"-[cSE]|-M[MDPG]*|-M[FTQ].+|-o.+|-save-temps.*|-gsplit-dwarf.*|-Werror|--genco|-x.+|--hip-link"
_LATE_CODE = r"-fgpu-rdc|-f(offload-)?lto.*"
_INSTALL = "Install ROCm's hipcc (the package hipcc or rocm-hip-sdk)"
_STAND_IN = (
    "ROCm's headers were not used: subfloor's own small hip/hip_runtime.h stood in for them. "
    "Code built with hipcc may differ."
)
_FOR_AMD = {"HIP_PLATFORM": "amd"}  # Without an AMD GPU in the machine, hipcc hands its work to any nvcc that it finds.
_NO_SUCH_GPU = re.compile(r"invalid target ID|unsupported HIP gpu architecture|cannot find ROCm device library for")
_TOO_OLD = "The hipcc that is installed does not know this GPU, so the bundled clang took its place."
_LACKING = re.compile(
    r"file not found|undeclared identifier|unknown type name|no (matching|member|template)|__host__ f"
)


class Compiler(NamedTuple):
    command: tuple[str, ...]
    name: str
    has_rocm: bool


def _rocm_home() -> str:
    return os.environ.get("ROCM_PATH", "/opt/rocm")


def find_hipcc() -> str | None:
    return on_path("hipcc") or on_path(os.path.join(_rocm_home(), "bin/hipcc"))


def _knows(clang: str, target: Target) -> bool:
    probe = ["--target=amdgcn-amd-amdhsa", f"-mcpu={target}", "-nogpulib", "-E", "-x", "c", os.devnull]
    return not process.run([clang, *probe]).status


def _finds_rocm(clang: str, target: Target, flags: tuple[str, ...]) -> bool:
    """Its headers and its device library, which have to be of this clang's version."""
    places = [flag for flag in flags if re.match(r"--(rocm|hip)-[\w-]+=|-nogpulib", flag)]
    probe = [*places, f"--offload-arch={target}", "--cuda-device-only", "-###", "-c", "-x", "hip", os.devnull]
    return "error: " not in process.run([clang, *probe]).errors


def _find(cc: str | None, target: Target, flags: tuple[str, ...]) -> Compiler:
    if cc not in (None, "bundled") and not re.search("hipcc|clang", os.path.basename(cc or "")):
        raise SubfloorError(f"{cc} cannot build HIP. Use --cc hipcc, --cc clang or --cc bundled.")
    if cc != "bundled":
        path = find_hipcc() if cc in (None, "hipcc") else on_path(cc or "")
        if path and "hipcc" in os.path.basename(path):
            return Compiler((path,), "hipcc", True)
        path = path if cc else on_path("clang")
        if path and (cc or _knows(path, target)):
            return Compiler((path,), os.path.basename(path), _finds_rocm(path, target, flags))
        if cc:
            raise SubfloorError(f"The compiler {cc} was not found. {_INSTALL}, give its path, or use --cc bundled.")
    if zig := bundled_clang.find():
        return Compiler((zig, "clang"), "clang (bundled)", False)
    raise SubfloorError(f"No compiler for {target} was found. {_INSTALL}, or {install_extra('amd')}.")


def _without_rocm(compiler: Compiler, text: str, flags: tuple[str, ...]) -> list[str]:
    # The driver would go on to link, with a program that may not be there; an object reads just as well.
    plumbing = ["-nogpuinc", "-nogpulib", "-S", "-Xclang", "-emit-obj", "-idirafter", HEADERS]
    if len(compiler.command) > 1:
        machine = native().machine
        plumbing += [f"--target={machine}-linux-gnu"]
        plumbing += bundled_clang.header_flags(compiler.command[0], machine, True, False)
    # hipcc and nvcc define these words before the first line.
    defines = re.search(r"define\s+__(global|device)__", text) or any("__global__" in flag for flag in flags)
    if re.search(r"\b__(global|device)__\b", text) and not defines:
        plumbing += ["-include", os.path.join(HEADERS, "hip/hip_runtime.h")]
    return plumbing


def build(job: Job) -> Built:
    try:
        return _build(job)
    except CompileError as error:
        if not (find_hipcc() and job.cc in (None, "hipcc") and _NO_SUCH_GPU.search(str(error))):
            raise
        if job.cc or not bundled_clang.find():
            raise CompileError(f"{error}\nIf the GPU is newer than this ROCm, install a later one.") from None
    try:
        built = _build(job._replace(cc="bundled"))
    except CompileError as error:
        raise CompileError(f"{error}\n{_TOO_OLD}") from None
    return built._replace(build=built.build._replace(notes=(_TOO_OLD, *built.build.notes)))


def _build(job: Job) -> Built:
    if job.target and job.target.arch is not AMDGPU:
        raise SubfloorError(
            f"{os.path.basename(job.source)} is built as HIP, for AMD GPUs, and not for {job.target}. "
            f"Try --target {DEFAULT_TARGET}."
        )
    project, given = (without(f, _OWN_OUTPUT, r"-o|-M[FTQJ]|-x") for f in (job.project_flags or (), job.flags))
    if job.target or any(re.fullmatch(_ARCHITECTURE, flag) for flag in given):
        project = without(project, _ARCHITECTURE, "")
    named = [flag.partition("=")[2] for flag in (*project, *given) if re.fullmatch(_ARCHITECTURE, flag)]
    targets = list(dict.fromkeys(",".join(named).split(","))) if named else [(job.target or DEFAULT_TARGET).name]
    compiler = _find(job.cc, Target(AMDGPU, targets[0]), job.all_flags)
    is_hipcc = compiler.name == "hipcc"
    is_given = any(re.match(r"-O|@", flag) for flag in job.all_flags)
    level, notes = optimised(job, is_given, "-O2")
    if is_hipcc and not is_given:
        level, notes = optimised(job._replace(project_flags=None), False, "-O3")  # Its own default, in any project.
    if len(targets) > 1 and not compiler.has_rocm:
        notes += (f"It was built for {targets[0]} alone. Pick another GPU with --target.",)
        targets = targets[:1]
    if any(re.fullmatch(_LATE_CODE, flag) for flag in job.all_flags):
        notes += ("Code generation at link time was turned off, since it leaves no code to read.",)
    project, given = (without(flags, f"{_ARCHITECTURE}|{_LATE_CODE}", "") for flags in (project, given))
    flags = (*project, *(f"--offload-arch={name}" for name in targets), *level, *given)
    # On AMD GPUs, full debug information changes scheduling and spills. Line tables alone do not.
    if not any(re.fullmatch(r"-g(gdb)?[1-3]?|-gdwarf.*", flag) for flag in flags) or "-g0" in flags:
        flags += ("-gline-tables-only",)
    flags += ("-fdebug-info-for-profiling",)

    text = read_text(job.source) or ""
    plumbing = ["--cuda-device-only", "-o", job.scratch_file("out"), "-fdiagnostics-color=never", "-Qunused-arguments"]
    # hipcc adds its own flags only if it sees a source after `-x hip`. It takes `out` for one.
    plumbing += ["-x", "hip", "-MD", "-MF", job.scratch_file("deps"), "-MT", "out"]
    plumbing += ["-Xclang", "-dependency-file", "-Xclang", job.scratch_file("deps")]  # -MF is for host code alone.
    plumbing += ["-c"] if compiler.has_rocm else _without_rocm(compiler, text, flags)
    arguments = [*flags, *plumbing, job.source]
    try:
        words = shell.shielded(arguments, job.scratch) if is_hipcc else arguments
        output = compile_with(job, [*compiler.command, *words], _FOR_AMD)
    except CompileError as error:
        if compiler.has_rocm or not _LACKING.search(str(error)):
            raise
        remedy = "use --cc hipcc, for a GPU that it knows" if find_hipcc() else f"{_INSTALL}, and use --cc hipcc"
        raise CompileError(
            f"{error}\nIt was built without ROCm, with a small stand-in for hip/hip_runtime.h and no maths library. "
            f"If what is missing is a part of HIP: {remedy}."
        ) from None
    if not compiler.has_rocm and ("-include" in plumbing or HEADERS.encode() in output.data):
        notes += (_STAND_IN,)
    # Told no GPU, hipcc searches the machine for one.
    asked = [*compiler.command, "--version", *[f"--offload-arch={targets[0].partition(':')[0]}"] * is_hipcc]
    banner = process.run(asked, variables=_FOR_AMD).output.replace("HIP version:", "HIP version")
    described = Build(job.source, compiler.name, version_number(banner), flags, notes, read=output.read)
    return Built(output.data, described._replace(warnings=warnings_in(output.messages, job.folder)))
