"""Which tools were found, and how to get the rest."""

from collections.abc import Sequence
from typing import NamedTuple

from subfloor.features.lab.debuggee import INSTALL_QEMU, find_emulator
from subfloor.host import cache
from subfloor.host.drivers import amd_disassembler, llvm_mca, nvdisasm
from subfloor.host.tools import bundled, bundled_cuda, install_extra, on_path, system_cuda
from subfloor.model.errors import SubfloorError
from subfloor.toolchains import bundled_clang, cython, fortran, go, hip, nasm, numba, rust
from subfloor.toolchains.job import version_number, version_of
from subfloor.version import __version__


class Tool(NamedTuple):
    name: str
    purpose: str
    path: str | None
    version: str | None
    install: str


class DoctorReport(NamedTuple):
    version: str
    cache: str
    tools: list[Tool]

    @property
    def status(self) -> int:
        return 0


def _tool(name: str, purpose: str, path: str | None, install: str, words: Sequence[str] = ()) -> Tool:
    try:
        return Tool(name, purpose, path, version_number(version_of([path, *words])) if path else None, install)
    except SubfloorError:
        return Tool(name, purpose, path, "(it does not start)", install)


def _package(name: str, purpose: str, install: str) -> Tool:
    from importlib import metadata

    version = next((found.version for found in metadata.distributions(name=name)), None)
    return Tool(name, purpose, bundled(name) if version else None, version, install)


def doctor() -> DoctorReport:
    """List the compilers and disassemblers that subfloor can use here."""
    mca = llvm_mca.find()
    tools = [
        _tool("gcc", "C and GNU assembly", on_path("gcc"), "apt install gcc (or dnf install gcc)"),
        _tool("g++", "C++; nvcc needs it too", on_path("g++"), "apt install g++ (or dnf install gcc-c++)"),
        _tool("clang", "C, C++ and GNU assembly", on_path("clang"), "apt install clang (or dnf install clang)"),
        _tool("clang (bundled)", "C, C++ and GNU assembly", bundled_clang.find(), install_extra("clang"), ["clang"]),
        _tool("nasm", "NASM assembly", on_path("nasm"), nasm.INSTALL),
        _tool("ld", "linking, for run and call", on_path("ld"), "apt install binutils, or use the bundled clang"),
        _tool("qemu-aarch64", "running AArch64 code", find_emulator("qemu-aarch64"), INSTALL_QEMU),
        Tool("llvm-mca", "a second estimate of cycles", mca and mca.path, mca and mca.version, llvm_mca.INSTALL),
        _tool("rustc", "Rust", on_path("rustc"), rust.INSTALL),
        _tool("cargo", "Cargo packages", on_path("cargo"), rust.INSTALL),
        _tool("gfortran", "Fortran", on_path("gfortran"), fortran.INSTALL),
        Tool("go", "Go", go.find(), go.version(go.find()), go.INSTALL),
        _package("Cython", "Cython", cython.INSTALL),
        _package("numba", "Numba", numba.INSTALL),
        _package("triton", "Triton", "pip install triton"),
        _tool("nvcc", "CUDA and PTX", system_cuda("nvcc"), "NVIDIA's CUDA toolkit, or use the bundled one"),
        _tool("nvcc (bundled)", "CUDA and PTX", bundled_cuda("nvcc"), install_extra("cuda")),
        _tool("hipcc", "HIP, with ROCm's headers", hip.find_hipcc(), "apt install hipcc, or use the bundled clang"),
        Tool(
            "LLVM for AMDGPU", "reading AMD GPU code", next(amd_disassembler.find(), None), None, install_extra("amd")
        ),
        _tool("nvdisasm", "reading SASS", next(iter(nvdisasm.find()), None), nvdisasm.INSTALL),
    ]
    return DoctorReport(__version__, cache.folder(), tools)
