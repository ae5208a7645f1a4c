"""The languages that have remedies. To add one, write a subclass of `Mender` and name it here."""

from importlib import import_module

from subfloor.features.fix.mender import Mender

# By the names of `toolchains.LANGUAGES`.
_MENDERS = {
    "cuda": "gpu.mender.KernelMender",
    "hip": "gpu.mender.KernelMender",
    "c": "c.mender.CMender",
    "c++": "c.mender.CMender",
    "cython": "declarations.cython.CythonMender",
    "fortran": "declarations.fortran.FortranMender",
    "numba": "declarations.numba.NumbaMender",
    "cargo": "rust.mender.RustMender",
    "rust": "rust.mender.RustMender",
}


def mender_for(language: str) -> type[Mender]:
    if language not in _MENDERS:
        return Mender
    module, _, name = _MENDERS[language].rpartition(".")
    found: type[Mender] = getattr(import_module(f"subfloor.features.fix.{module}"), name)
    return found
