"""What code is compiled for."""

import re
from typing import NamedTuple

from subfloor.model.arm_cpus import ARM_CPUS, EXTENSIONS
from subfloor.model.errors import SubfloorError, suggestion
from subfloor.model.x86_cpus import X86_CPUS

X86 = "x86-64"
AARCH64 = "aarch64"
AMDGPU = "amdgpu"
SASS = "sass"
PTX = "ptx"

_GPU_FAMILIES = frozenset({SASS, PTX, AMDGPU})
_GPU_NAMES = {
    SASS: r"sm_\d{2,3}[af]?",
    PTX: r"compute_\d{2,3}[af]?",
    AMDGPU: r"gfx[\da-f]{3,4}(:\w+[+-])*|gfx[\d-]+-generic",
}
_SPELLINGS = {"x86_64": X86, "amd64": X86, "x64": X86, "x86-64-v1": X86, "arm64": AARCH64}

MACHINES = {X86: "x86_64", AARCH64: "aarch64"}
"""What compilers call each family."""

CPUS: dict[str, dict[str, frozenset[str]]] = {X86: X86_CPUS, AARCH64: ARM_CPUS}
"""Family, then CPU or level, then its features."""


class Target(NamedTuple):
    family: str
    name: str

    def __str__(self) -> str:
        return self.name

    @property
    def is_gpu(self) -> bool:
        return self.family in _GPU_FAMILIES

    @property
    def capability(self) -> int:
        """90 for sm_90a and compute_90."""
        return int(self.name.partition("_")[2].rstrip("af"))

    @property
    def features(self) -> frozenset[str]:
        """Of a named CPU or level, with any extensions: armv8.2-a+dotprod."""
        name, *extensions = self.name.split("+")
        features = CPUS[self.family][name]
        for extension in extensions:
            named = EXTENSIONS.get(extension.removeprefix("no"), (extension.removeprefix("no"),))
            features = features.difference(named[:1]) if extension.startswith("no") else features.union(named)
        return features


def parse_target(text: str, host_family: str = X86) -> Target:
    name = text.strip().lower()
    name = _SPELLINGS.get(name, name.replace("x86_64", X86))
    name = re.sub(r"^(sm|compute)-?(?=\d)", r"\1_", name)
    if name == "native":
        return Target(host_family, name)
    for family, pattern in _GPU_NAMES.items():
        if re.fullmatch(pattern, name):
            return Target(family, name)
    for family, cpus in CPUS.items():
        if name in cpus or (
            family == AARCH64 and re.fullmatch(r"[\w.-]+(\+[\w-]+)+", name) and name.split("+")[0] in cpus
        ):
            return Target(family, name)
    if "," in name:
        raise SubfloorError(f"'{text}' is several targets. Give one here; `check` and `lock` take several.")
    if re.fullmatch(r"\d+\.\d", name):
        raise SubfloorError(
            f"'{text}' is not a known target. For that compute capability, give sm_{name.replace('.', '')}."
        )
    known = [*(cpu for cpus in CPUS.values() for cpu in cpus), "native", "sm_80", "sm_90a", "compute_90", "gfx942"]
    raise SubfloorError(
        f"'{text}' is not a known target.{suggestion(name, known)} "
        "Give a level such as x86-64-v3, a CPU such as haswell, "
        "or a GPU such as sm_80 (A100), sm_90a (H100) or gfx942 (MI300)."
    )
