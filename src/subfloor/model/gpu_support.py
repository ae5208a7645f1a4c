"""Which GPU code runs on which GPU."""

from subfloor.model.target import AMDGPU, PTX, Target

_EMBEDDED = frozenset({53, 62, 72, 87})  # These run only their own machine code.
_AMD_GENERIC = {
    "gfx9-generic": "gfx900 gfx902 gfx904 gfx906 gfx909 gfx90c",
    "gfx9-4-generic": "gfx942 gfx950",
    "gfx10-1-generic": "gfx1010 gfx1011 gfx1012 gfx1013",
    "gfx10-3-generic": "gfx1030 gfx1031 gfx1032 gfx1033 gfx1034 gfx1035 gfx1036",
    "gfx11-generic": "gfx1100 gfx1101 gfx1102 gfx1103 gfx1150 gfx1151 gfx1152 gfx1153",
    "gfx12-generic": "gfx1200 gfx1201",
}


def same_vendor(code: Target, gpu: Target) -> bool:
    return code.is_gpu and (code.family == AMDGPU) == (gpu.family == AMDGPU)


def runs_on(code: Target, gpu: Target) -> bool:
    """Machine code as it is, or PTX once the driver has compiled it."""
    if not same_vendor(code, gpu):
        return False
    if code.family == AMDGPU:
        (name, *modes), (wanted, *wanted_modes) = code.name.split(":"), gpu.name.split(":")
        # Code that names no setting for a mode runs with either.
        settings = {mode[:-1]: mode for mode in modes}
        fits = all(settings.get(mode[:-1], mode) == mode for mode in wanted_modes)
        return fits and wanted in (name, *_AMD_GENERIC.get(name, "").split())
    built, has = code.capability, gpu.capability
    if built == has or code.name.endswith("a"):
        return built == has
    if code.family == PTX and not code.name.endswith("f"):
        return built < has
    return built // 10 == has // 10 and built < has and not _EMBEDDED.intersection((built, has))
