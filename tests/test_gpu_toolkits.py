"""The toolkits that people have, beside the bundled ones: ROCm's hipcc, and CUDA 12 for the GPUs that 13 dropped."""

import os
import shutil

import pytest
from support import ROOT, assert_holds, assert_refused, cuda, facts, tool

from subfloor.host.drivers import nvdisasm
from subfloor.host.tools import bundled

KERNEL = """
    extern "C" __global__ void turn(const float *x, OUT *y, int n) {
        __shared__ float tile[32][32];
        for (int j = threadIdx.y; j < 32; j += 8)
            tile[j][threadIdx.x] = x[(blockIdx.y * 32 + j) * n + threadIdx.x];
        __syncthreads();
        y[threadIdx.y * n + threadIdx.x] = MADE(tile[threadIdx.x][threadIdx.y]);
    }
"""
WITH_ROCM = """
    #include <hip/hip_runtime.h>
    #include <hip/hip_fp16.h>
    #define OUT __half
    #define MADE(x) __float2half(erff(x))
"""
PLAIN = "\n    #define OUT float\n    #define MADE"
TRAFFIC = "bank_conflicts == 32 and coalesced and shared_bytes == 4096 and not spills"


def test_hipcc_builds_with_its_own_headers_what_it_would_build_alone(cli, write, run, monkeypatch):
    source = write("my kernel.hip", WITH_ROCM + KERNEL)
    with monkeypatch.context() as patch:
        patch.setenv("HIP_PLATFORM", "amd")
        run("hipcc", "--offload-arch=gfx90a", "-c", write("plain.hip", WITH_ROCM + KERNEL), "-o", "host.o")
    # Beside an nvcc, and with no AMD GPU in sight, hipcc would take it for NVIDIA's.
    monkeypatch.setenv("PATH", os.path.dirname(cuda("nvcc")), prepend=os.pathsep)
    outcome = cli("inspect", source, "--target", "gfx90a", "--block", "32,8", "--json")
    assert "hipcc" in outcome.json["build"]["compiler"] and "stood in" not in outcome.out
    found = facts(outcome)["turn"]
    assert (found["bank_conflicts"], found["coalesced"], found["store_bits"], found["calls"]) == (32, True, 16, 0)
    assert [loop["line"] for loop in outcome.json["functions"][0]["loops"]] == [8]
    assert found == facts(cli("inspect", "host.o", "--target", "gfx90a", "--block", "32,8", "--json"))["turn"]


def test_a_gpu_that_hipcc_does_not_know_goes_to_the_bundled_clang_unless_hipcc_was_named(cli, write, monkeypatch):
    hipcc = write("old/hipcc", "#!/bin/sh\necho \"clang: error: invalid target ID 'gfx942'\" >&2\nexit 1\n")
    hipcc.chmod(0o755)
    monkeypatch.setenv("PATH", str(hipcc.parent), prepend=os.pathsep)
    source = write("k.hip", PLAIN + KERNEL)
    outcome = cli("check", source, "--block", "32,8", "-e", TRAFFIC)
    assert (outcome.status, "does not know this GPU" in outcome.out) == (0, True)
    assert_refused(cli("inspect", source, "--cc", "hipcc"), "newer than this ROCm")


def test_a_clang_that_does_not_find_rocm_takes_the_stand_in(cli, write):
    source = write("k.hip", PLAIN + KERNEL)
    outcome = cli("check", source, "--cc", "clang-15", "--target", "gfx1030", "--block", "32,8", "-e", TRAFFIC)
    assert (outcome.status, "stood in" in outcome.out) == (0, True), outcome.out + outcome.err


@pytest.fixture(scope="module")
def volta(tmp_path_factory):
    """Triton ships the assembler of CUDA 12."""
    folder = tmp_path_factory.mktemp("volta")
    (folder / "k.cu").write_text(PLAIN + KERNEL)
    tool(cuda("nvcc"), "-arch=compute_75", "-ptx", "k.cu", cwd=folder)
    kept = [line for line in (folder / "k.ptx").read_text().split("\n") if not line.startswith((".version", ".target"))]
    (folder / "k.ptx").write_text("\n".join([".version 8.0", ".target sm_70", *kept]))
    tool(bundled("triton/backends/nvidia/bin/ptxas"), "-arch=sm_70", "k.ptx", "-o", "k.cubin", cwd=folder)
    return folder / "k.cubin"


def test_sm_70_is_read_by_an_older_disassembler(cli, volta, monkeypatch):
    older = ROOT / ".venv/cuda12/bin"
    if not older.exists():
        pytest.skip("scripts/test.py installs it" if shutil.which("micromamba") else "there is no micromamba")
    monkeypatch.setenv("PATH", str(older), prepend=os.pathsep)
    assert_holds(cli("check", volta, "--block", "32,8", "-e", f"{TRAFFIC} and loops >= 1 and occupancy(256) == 1"))


def test_without_cuda_12_sm_70_is_unknown_and_says_what_it_needs(cli, volta, monkeypatch):
    monkeypatch.setattr(nvdisasm, "find", lambda: [cuda("nvdisasm")])
    outcome = cli("check", volta, "-e", "not fp64")
    assert (outcome.status, "cuda-nvdisasm=12.9" in outcome.out) == (3, True)
    assert_holds(cli("check", volta, "-e", "shared_bytes == 4096"))
    assert_refused(cli("inspect", volta.with_suffix(".ptx"), "--cc", "bundled", "--target", "sm_70"), "CUDA 12")
