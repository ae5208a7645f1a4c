"""rustc, for one file and the modules that it names."""

import os
import re

from subfloor.arch import is_native
from subfloor.host.files import read_text
from subfloor.host.tools import on_path
from subfloor.model.errors import SubfloorError
from subfloor.model.program import Build, Remark
from subfloor.model.target import Target
from subfloor.toolchains.job import (
    Built,
    Job,
    compile_with,
    optimised,
    require_cpu,
    require_utf8,
    version_number,
    version_of,
)

INSTALL = "https://rustup.rs, or apt install rustc"
KEEP_SMALL_FUNCTIONS = "-Zcross-crate-inline-threshold=never"
_REMARK = re.compile(r"^note: (.+?):(\d+):\d+ loop-vectorize \((?:missed|analysis)\): (.*)$", re.MULTILINE)


def target_flags(target: Target | None) -> list[str]:
    if target is None:
        return []
    arch, cpus = target.arch, target.arch.cpus()
    cross = [] if is_native(arch) else [f"--target={cpus.rust_machine(arch.machine)}-unknown-linux-gnu"]
    return cross + cpus.rust_flags(target.name)


def build(job: Job) -> Built:
    require_cpu(job, "Rust")
    if job.cc and "rustc" not in os.path.basename(job.cc):
        raise SubfloorError(f"{job.cc} cannot build Rust, and no Rust compiler is bundled. Use --cc rustc.")
    rustc = on_path(job.cc or "rustc") or (None if job.cc else on_path(os.path.expanduser("~/.cargo/bin/rustc")))
    if not rustc:
        raise SubfloorError(f"{job.cc or 'rustc'} was not found. To get it: {INSTALL}.")
    require_utf8(job, "rustc")
    given = " ".join(job.flags)
    level, notes = optimised(job, "-O" in job.flags or "opt-level" in given or "opt_level" in given, "-O")
    is_program = re.search(r"^\s*(pub\s+)?fn\s+main\s*\(", read_text(job.source) or "", re.MULTILINE)
    defaults = {"--edition": "2021", "--crate-type": "bin" if is_program else "lib"}
    flags = (
        *(f"{flag}={value}" for flag, value in defaults.items() if flag not in given),
        *target_flags(job.target),
        *level,
        *job.flags,
        "-Ccodegen-units=1",
        "-Cdebuginfo=2",
    )
    crate = re.sub(r"\W", "_", os.path.splitext(os.path.basename(job.source))[0], flags=re.ASCII)
    plumbing = [f"--emit=obj={job.scratch_file('out')}", f"--out-dir={job.scratch}", "--color=never", "-Awarnings"]
    plumbing += [f"--emit=dep-info={job.scratch_file('deps')}"]
    plumbing += ["-Cremark=loop-vectorize", *([] if "--crate-name" in given else [f"--crate-name={crate}"])]
    version, variables = version_number(version_of([rustc])), {}
    if tuple(map(int, re.findall(r"\d+", version))) >= (1, 76):
        # Otherwise a small public function gets no code until some other crate calls it.
        plumbing.append(KEEP_SMALL_FUNCTIONS)
        variables["RUSTC_BOOTSTRAP"] = "1"
    output = compile_with(job, [rustc, *flags, *plumbing, job.source], variables)
    remarks = (
        Remark(os.path.join(job.folder, file), int(line), text) for file, line, text in _REMARK.findall(output.messages)
    )
    modules = tuple(path for path in output.read if path.endswith(".rs"))
    described = Build(job.source, "rustc", version, flags, notes, tuple(remarks), read=modules)
    return Built(output.data, described, job.target)
