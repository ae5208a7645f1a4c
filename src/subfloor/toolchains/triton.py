"""Triton kernels, compiled by the user's own Triton with no GPU. The file is imported, which runs it."""

import inspect
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from subfloor.arch.nvidia import SASS
from subfloor.host.drivers import triton_child
from subfloor.host.files import read_text, scratch_folder
from subfloor.model.errors import SubfloorError
from subfloor.model.launch import Launch, Shape
from subfloor.model.program import Build, Unread
from subfloor.model.target import Target
from subfloor.toolchains.job import Built, CompileError, Job, checked, python_with, run_tool, written

_RUNS = "The file was imported to find its kernels, which runs its top-level code."


def build(job: Job) -> Built:
    name, target = os.path.basename(job.source), job.target or Target(SASS, "sm_80")
    if "triton" not in (read_text(job.source) or ""):
        raise SubfloorError(f"{name} mentions neither Triton nor Numba, which subfloor compiles. It was not run.")
    if not target.is_gpu:
        raise SubfloorError(f"A Triton kernel is for a GPU, not for {target}. Try --target sm_90 or --target gfx942.")
    if not any(flag.startswith("--signature") for flag in job.flags):
        raise SubfloorError(
            f"A Triton kernel needs the types of its arguments and the values of its constants, in order or by name: "
            f"--signature '*fp16:16, *fp32, i32, BLOCK=64' (:16 promises a multiple of 16). {name} is then imported, "
            "which runs it."
        )
    python = python_with(job, "Triton")
    architecture = target.chip.rpartition("_")[2]
    flags = tuple(flag for flag in job.flags if not flag.startswith("-I"))
    command = [python, triton_child.__file__, job.source, job.scratch, architecture, *flags]
    try:
        checked(job, run_tool(job, command, {"TRITON_CACHE_DIR": job.scratch_file("cache")}), job.language)
        about = json.loads(written(job))
    except CompileError as error:
        raise CompileError(f"{error}\n{_RUNS}") from None
    return _all_built(job.scratch, Build(job.source, "triton", about["version"], flags, (_RUNS,)), target, about)


def of_live(kernel: Any, signature: str | None, target: Target | None, flags: Sequence[str]) -> Built:
    """One that a launch or `warmup` returned is read as it is. Any other is compiled for a signature."""
    import triton

    with scratch_folder() as folder:
        if isinstance(kernel, triton.compiler.CompiledKernel):
            if signature or target or flags:
                raise SubfloorError(
                    f"{kernel.name} is already compiled, so a signature, target and flags cannot apply."
                )
            part = triton_child.saved(kernel, folder, 0, "hsaco" in kernel.asm) | {"configuration": ""}
            return _built(folder, Build("", "triton", triton.__version__, ()), None, part)
        target = target or Target(SASS, "sm_80")
        if not (signature and target.is_gpu):
            raise SubfloorError(
                "A Triton kernel needs a GPU as its target, and a signature such as '*fp16:16, i32, BLOCK=64'. "
                "Or load the compiled kernel that its launch returns."
            )
        function, flags = kernel, (f"--signature={signature}", *flags)
        while hasattr(function, "fn"):
            function = function.fn
        source, module = inspect.getfile(function), SimpleNamespace(**{function.__name__: kernel})
        try:
            triton_child.compile_kernel(lambda: module, source, folder, target.chip.rpartition("_")[2], flags)
        except (SystemExit, Exception) as error:
            raise CompileError(f"{function.__name__} does not compile: {error}") from None
        about = json.loads(Path(folder, "out").read_bytes())
        return _all_built(folder, Build(source, "triton", about["version"], flags), target, about)


def _all_built(folder: str, described: Build, target: Target, about: Mapping[str, Any]) -> Built:
    name, described = os.path.basename(described.source), described._replace(notes=(*described.notes, *about["notes"]))
    first, *others = (_built(folder, described, target, kernel) for kernel in about["kernels"])
    unbuilt = tuple(
        Unread(f"{name}({configuration})", 0, f"this configuration does not compile: {reason}", None)
        for configuration, reason in about["failures"].items()
    )
    return first._replace(variants=tuple(others), unbuilt=unbuilt)


def _built(folder: str, described: Build, target: Target | None, kernel: Mapping[str, Any]) -> Built:
    code, ptx, ir = (Path(folder, kernel[part]).read_bytes() for part in ("code", "ptx", "ttir"))
    built = Built(ptx, described, target) if target and target.is_virtual else Built(code, described, None, ptx, ir)
    launch = Launch(Shape(kernel["threads"]), kernel["shared"])
    return built._replace(launch=launch, configuration=kernel["configuration"])
