"""The instruction sets, one folder and one record each, and how a target's name picks one."""

import copyreg
import re
from functools import cache

from subfloor.arch.aarch64 import AARCH64
from subfloor.arch.amdgpu import AMDGPU
from subfloor.arch.nvidia import PTX, SASS
from subfloor.arch.riscv import RISCV
from subfloor.arch.x86 import X86
from subfloor.host.tools import host_family
from subfloor.model.arch import Arch
from subfloor.model.errors import SubfloorError, suggestion
from subfloor.model.instruction import Form
from subfloor.model.target import Target

ARCHES = {arch.name: arch for arch in (X86, AARCH64, RISCV, PTX, SASS, AMDGPU)}
CPU_ARCHES = [arch for arch in ARCHES.values() if not arch.gpus]


def arch_named(name: str) -> Arch | None:
    return next((arch for arch in ARCHES.values() if name in (arch.name, *arch.spellings)), None)


# Its parts cannot be pickled, and every process has them anyway.
copyreg.pickle(Arch, lambda arch: (arch_named, (arch.name,)))  # type: ignore[arg-type,return-value]


def is_native(arch: Arch) -> bool:
    return arch.name == host_family()


def native() -> Arch:
    """This machine's."""
    if host_family() not in ARCHES:
        raise SubfloorError(f"subfloor does not read code for this machine ({host_family()}). Give a --target.")
    return ARCHES[host_family()]


def cpu_names() -> list[str]:
    return [name for arch in CPU_ARCHES for name in arch.cpus().table]


def gpu_names() -> list[str]:
    """The usual ones."""
    return [example for arch in ARCHES.values() if arch.gpus for example in arch.gpus.examples]


def parse_target(text: str) -> Target:
    name = text.strip().lower()
    if name == "native":
        return Target(native(), name)
    for arch in ARCHES.values():
        spelt = re.sub(r"^(sm|compute)-?(?=\d)", r"\1_", name) if arch.gpus else name.replace(arch.machine, arch.name)
        if arch.gpus and re.fullmatch(arch.gpus.pattern, spelt):
            return Target(arch, spelt)
        if not arch.gpus and (name in arch.spellings or arch.cpus().features_of(spelt)):
            return Target(arch, arch.name if name in arch.spellings else spelt)
    if "," in name:
        raise SubfloorError(f"'{text}' is several targets. Give one here; `check` and `lock` take several.")
    if re.fullmatch(r"\d+\.\d", name):
        raise SubfloorError(
            f"'{text}' is not a known target. For that compute capability, give sm_{name.replace('.', '')}."
        )
    raise SubfloorError(
        f"'{text}' is not a known target.{suggestion(name, [*cpu_names(), 'native', *gpu_names()])} "
        "Give a level such as x86-64-v3, a CPU such as haswell, "
        "or a GPU such as sm_80 (A100), sm_90a (H100) or gfx942 (MI300)."
    )


@cache
def feature_named(text: str) -> str:
    """gcc's name for a CPU feature of any instruction set."""
    known: set[str] = set()
    for arch in CPU_ARCHES:
        known |= arch.cpus().all_features()
        if (name := arch.cpus().feature_name(text)) in known:
            return name
    raise SubfloorError(
        f"'{text}' is not a known CPU feature.{suggestion(text, known)} Features have gcc's names, "
        "such as avx2 or sse4.1."
    )


@cache
def absent_here() -> frozenset[str]:
    from subfloor.host import cpu

    return native().cpus().absent_from(cpu.description())


def lacking(form: Form, arch: Arch) -> list[str]:
    """Which of an instruction's features this machine's CPU lacks. None, for the code of another instruction set."""
    return [name for name in form.features if name in absent_here()] if is_native(arch) else []
