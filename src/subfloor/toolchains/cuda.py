"""NVIDIA's compilers, for CUDA and PTX."""

import os
import re
import sys

from subfloor.arch.nvidia import PTX, SASS
from subfloor.host.drivers import nvrtc
from subfloor.host.files import read_text
from subfloor.host.tools import bundled, bundled_cuda, install_extra, on_path, system_cuda
from subfloor.model.errors import SubfloorError
from subfloor.model.program import Build
from subfloor.model.target import Target
from subfloor.toolchains import nvcc_steps
from subfloor.toolchains.job import (
    Built,
    CompileError,
    Job,
    compile_with,
    optimised,
    version_number,
    version_of,
    without,
)
from subfloor.toolchains.messages import warnings_in

DEFAULT_TARGET = Target(SASS, "sm_80")
_ARCHITECTURE = r"-arch|-gencode|-code|--gpu-architecture|--generate-code|--gpu-code|--gpu-name"
_OWN_OUTPUT = r"-(c|E|MM?|cubin|ptx|fatbin|MM?D|MP|dlto|-compile|-?keep|-?save-temps)|--?keep-dir=.*|-o=.*|-Werror.*"
_OLDEST_IN_CUDA_13 = 75
_NO_SUCH_GPU = re.compile(r"(?i)unsupported gpu architecture|is not defined for option|invalid value for --gpu")
_NEEDS_CUDA_12 = "CUDA 13 builds for sm_75 and later. For an older GPU, give --cc the nvcc of CUDA 12."


def _find(cc: str | None, name: str) -> tuple[str, str]:
    """The path of nvcc or ptxas, and what to call it."""
    system = None
    if cc in (None, "nvcc", "ptxas"):
        system = system_cuda(name)
    elif cc != "bundled":
        if not re.search(r"nvcc|ptxas", os.path.basename(cc)):
            raise SubfloorError(f"{cc} cannot build CUDA or PTX here. Use --cc nvcc or --cc bundled.")
        given = on_path(cc)
        system = given and (given if name in os.path.basename(given) else on_path(f"{os.path.dirname(given)}/{name}"))
    path = system or (bundled_cuda(name) if cc in (None, "bundled") else None)
    if not path:
        raise SubfloorError(
            f"{name} was not found. Install the CUDA toolkit, or {install_extra('cuda')} and use --cc bundled."
        )
    return path, name if system else f"{name} (bundled)"


def _gpu_target(job: Job) -> Target | None:
    if job.target and job.target.arch not in (SASS, PTX):
        raise SubfloorError(
            f"{os.path.basename(job.source)} is NVIDIA GPU code, which cannot be built for {job.target}. "
            "Try --target sm_80."
        )
    return job.target


def _names_architecture(flags: tuple[str, ...]) -> bool:
    return any(re.match(f"({_ARCHITECTURE})(=|$)", flag) for flag in flags)


def build(job: Job) -> Built:
    try:
        return _build(job)
    except CompileError as error:
        if job.target and job.target.capability < _OLDEST_IN_CUDA_13 and _NO_SUCH_GPU.search(str(error)):
            raise CompileError(f"{error}\n{_NEEDS_CUDA_12}") from None
        raise


def _build(job: Job) -> Built:
    if job.language == "ptx":
        return _assemble(job, job.source)
    target = _gpu_target(job)
    nvcc, name = _find(job.cc, "nvcc")
    if "bundled" in name and not on_path("g++") and not any("ccbin" in flag for flag in job.all_flags):
        return _build_without_host_compiler(job)
    project, given = (
        without(f, _OWN_OUTPUT, r"-o|-M[FT]|-x|-Werror|--?keep-dir") for f in (job.project_flags or (), job.flags)
    )
    project, given = (tuple("-rdc=true" if flag == "-dc" else flag for flag in flags) for flags in (project, given))
    if target or _names_architecture(given):
        project = without(project, f"({_ARCHITECTURE})=.*", _ARCHITECTURE)
    architecture: tuple[str, ...] = ()
    if not _names_architecture((*project, *given)):
        target = target or DEFAULT_TARGET
        virtual = target.name.replace("sm_", "compute_")
        # The PTX is kept beside the machine code, to compare what was asked for with what was built.
        architecture = ("-gencode", f"arch={virtual},code=[{','.join(dict.fromkeys((target.name, virtual)))}]")
    is_given = job.project_flags is not None or any(re.match(r"-O|-G$|--device-debug", flag) for flag in given)
    level, notes = optimised(job, is_given, "-O3")
    flags = (*project, *architecture, *level, *given)
    flags += () if {"-G", "--device-debug", "-lineinfo"}.intersection(flags) else ("-lineinfo",)
    output = nvcc_steps.compile_cached(job, [nvcc, *flags, "-fatbin", "-o", job.scratch_file("out"), "-x", "cu"])
    notes += _losses(output.messages)
    described = Build(
        job.source, name, version_number(version_of([nvcc])), flags, notes, read=output.read, tools=output.tools
    )
    described = described._replace(warnings=warnings_in(output.messages, job.folder))
    return Built(output.data, described, target if architecture or (target and target.is_virtual) else None)


def _losses(messages: str) -> tuple[str, ...]:
    return tuple(f"ptxas: {text}" for text in re.findall(r"Potential Performance Loss: (.*)", messages))


def _assemble(job: Job, path: str) -> Built:
    text = read_text(path) or ""
    written_for = re.search(r"^\s*\.target\s+(sm_\d+[af]?)", text, re.MULTILINE)
    own = Target(SASS, written_for[1]) if written_for else DEFAULT_TARGET
    target = _gpu_target(job) or (own if own.capability >= DEFAULT_TARGET.capability else DEFAULT_TARGET)
    if target.is_virtual:
        return Built(text.encode(), Build(job.source, "PTX", "as written", ()), target)
    ptxas, name = _find(job.cc, "ptxas")
    given = without(job.all_flags, "-Xptxas", "-o")
    flags = (*(() if _names_architecture(given) else (f"-arch={target}",)), *given, "-lineinfo")
    output = compile_with(job, [ptxas, *flags, "-o", job.scratch_file("out"), path])
    described = Build(job.source, name, version_number(version_of([ptxas])), flags, _losses(output.messages))
    described = described._replace(warnings=warnings_in(output.messages, job.folder))
    return Built(output.data, described, None if _names_architecture(given) else target, text.encode())


def _build_without_host_compiler(job: Job) -> Built:
    """nvcc needs g++ even for device code; NVRTC does not, but takes no host code or host headers."""
    library = bundled("nvidia/cu13/lib/libnvrtc.so.13")
    if not library:
        raise SubfloorError(f"nvcc needs g++, which was not found. Install g++, or {install_extra('cuda')}.")
    target = job.target or DEFAULT_TARGET
    include = os.path.join(os.path.dirname(os.path.dirname(library)), "include")
    given = without(job.all_flags, r"-O\d", "-o")
    flags = (f"-arch={target.name.replace('sm_', 'compute_')}", *given, "-lineinfo")
    headers = [f"-I{folder}" for folder in (os.path.dirname(job.source), include, f"{include}/cccl")]
    output = compile_with(
        job, [sys.executable, "-I", nvrtc.__file__, library, job.source, job.scratch_file("out"), *flags, *headers]
    )
    with open(job.scratch_file("kernel.ptx"), "wb") as file:
        file.write(nvcc_steps.with_sound_names(output.data))
    limits = tuple(flag for flag in given if "maxrregcount" in flag)
    built = _assemble(
        job._replace(cc="bundled", target=target, project_flags=None, flags=limits), job.scratch_file("kernel.ptx")
    )
    note = "There is no g++ for nvcc to use, so NVRTC built it. NVRTC takes device code only."
    version = version_number(output.messages.rpartition("NVRTC")[2])
    return built._replace(build=Build(job.source, "nvrtc (bundled)", version, flags, (note, *built.build.notes)))
