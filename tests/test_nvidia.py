"""CUDA, PTX and their containers, beside what NVIDIA's own tools say of them."""

import re
import shutil
import struct

import pytest
from support import ROOT, assert_holds, assert_refused, cuda, facts, tool, verdicts

from subfloor.host.drivers import nvdisasm
from subfloor.loading import load, nvidia
from subfloor.model.program import Input

KERNELS = """\
extern "C" __global__ void copy4(float4 *out, const float4 *in) { out[threadIdx.x] = in[threadIdx.x]; }
extern "C" __global__ void bytes(char *out, const char *in) { out[threadIdx.x] = in[threadIdx.x] + 1; }
extern "C" __global__ void stray(float *a) { a[threadIdx.x] *= 0.1; }
extern "C" __global__ void reverse(float *a) {
    __shared__ float tile[1000];
    tile[threadIdx.x] = a[threadIdx.x];
    __syncthreads();
    a[threadIdx.x] = tile[999 - threadIdx.x];
}
extern "C" __global__ void table(int *a, int n) {
    int counts[64] = {};
#pragma unroll 1
    for (int i = 0; i < n; i++) counts[a[i] & 63]++;
    a[threadIdx.x] = counts[n & 63];
}
extern "C" __global__ void __launch_bounds__(1024, 2) crowded(float *a, int n) {
    float v[48];
#pragma unroll
    for (int k = 0; k < 48; k++) v[k] = a[k * n + threadIdx.x];
#pragma unroll 1
    for (int i = 0; i < n; i++)
#pragma unroll
        for (int k = 0; k < 48; k++) v[k] = v[k] * v[(k + 7) % 48] + 1;
#pragma unroll
    for (int k = 0; k < 48; k++) a[k * n + threadIdx.x] = v[k];
}
"""
NAMES = {"copy4", "bytes", "stray", "reverse", "table", "crowded"}
TARGETS = ("sm_80", "sm_90", "sm_100")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A folder with the kernels as PTX, and for each target a cubin and what ptxas said of it."""
    folder = tmp_path_factory.mktemp("kernels")
    (folder / "k.cu").write_text(KERNELS)
    tool(cuda("nvcc"), "-ptx", "-lineinfo", "-arch=compute_80", "k.cu", cwd=folder)
    for target in TARGETS:
        said = tool(cuda("ptxas"), "-v", "-lineinfo", f"-arch={target}", "k.ptx", "-o", f"{target}.cubin", cwd=folder)
        (folder / f"{target}.log").write_text(said)
    return folder


@pytest.mark.parametrize("target", TARGETS)
def test_resources_are_those_that_ptxas_reports(cli, built, target):
    ours = facts(cli("inspect", built / f"{target}.cubin", "--json"))
    reports = (built / f"{target}.log").read_text().split("Compiling entry function '")[1:]
    assert set(ours) == NAMES and len(reports) == len(NAMES)
    phrases = {
        "registers": "registers",
        "spill_bytes": "bytes spill stores",
        "stack_bytes": "bytes stack frame",
        "shared_bytes": "bytes smem",
    }
    for report in reports:
        name = report.partition("'")[0]
        theirs = {fact: sum(map(int, re.findall(rf"(\d+) {phrase}", report))) for fact, phrase in phrases.items()}
        assert {fact: ours[name][fact] for fact in phrases} == theirs, name
    assert [name for name in ours if ours[name]["spills"]] == ["crowded"]
    assert ours["table"]["stack_bytes"] == 256


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("kernel", "expectation"),
    [
        ("copy4", "load_bits == 128 and vector_loads == 1 and scalar_loads == 0 and loops == 0 and not fp64"),
        ("bytes", 'load_bits == 8 and uses("ldg.e.u8") and not tensor_cores and occupancy(256) == 1'),
        ("stray", "fp64 and calls == 0 and branches == 0"),
        ("reverse", "shared_bytes == 4000 and vector_loads == 1 and occupancy(32) == 0.5"),
        ("table", "loops == 1 and not spills"),
    ],
)
def test_kernel_facts(cli, built, target, kernel, expectation):
    assert_holds(cli("check", built / f"{target}.cubin", "-f", kernel, "-e", expectation))


def test_counts_are_cuobjdumps(cli, built, monkeypatch):
    monkeypatch.setenv("NVDISASM_PATH", cuda("nvdisasm").rpartition("/")[0])
    text = tool(cuda("cuobjdump"), "-sass", "-fun", "crowded", built / "sm_80.cubin")
    expectation = " and ".join(f'count("{op}*") == {len(re.findall(f" {op}", text))}' for op in ("FFMA", "STL", "LDG"))
    assert_holds(cli("check", built / "sm_80.cubin", "-f", "crowded", "-e", expectation, "-e", 'uses("FFMA")'))


def test_line_selects_a_kernels_loop(cli, built):
    outcome = cli("check", built / "sm_80.cubin", "--line", 21, "-e", 'spills and count("FFMA") == 48', "--json")
    assert verdicts(outcome) == [("crowded", "holds")]


def test_cpu_fact_is_unknown_for_a_kernel(cli, built):
    assert cli("check", built / "sm_80.cubin", "-f", "copy4", "-e", "not vectorized").status == 3


@pytest.mark.parametrize(
    ("mode", "flag"), [("none", 0), ("speed", 0x2000), ("size", 0x8000)], ids=["raw", "lz4", "zstd"]
)
def test_fatbin(cli, built, run, tmp_path, mode, flag):
    images = [f"--image3=kind=elf,sm={sm},file={built}/sm_{sm}.cubin" for sm in (80, 90)]
    images.append(f"--image3=kind=ptx,sm=80,file={built}/k.ptx")
    run(
        cuda("fatbinary"),
        "--create=k.fatbin",
        "-64",
        *["--compress-all"] * bool(flag),
        f"--compress-mode={mode}",
        *images,
    )
    assert struct.unpack_from("<Q", (tmp_path / "k.fatbin").read_bytes(), 56)[0] & 0xA000 == flag

    results = cli("check", "k.fatbin", "-f", "stray", "-e", "fp64", "--json").json["results"]
    assert [(r["target"], r["verdict"]) for r in results] == [("sm_80", "holds"), ("sm_90", "holds")]
    alone = facts(cli("inspect", built / "sm_90.cubin", "-f", "reverse", "--json"))
    assert facts(cli("inspect", "k.fatbin", "--target", "sm_90", "-f", "reverse", "--json")) == alone
    assert_holds(cli("check", "k.fatbin", "--target", "compute_80", "-f", "stray", "-e", 'uses("mul.f64")'))
    assert_refused(cli("inspect", "k.fatbin", "--target", "sm_86"), "sm_80, sm_90")


def test_kernels_inside_host_files(cli, built, run):
    run(cuda("nvcc"), "-c", "-arch=sm_90", "-Xcompiler=-fPIC", built / "k.cu", "-o", "k.o")
    run("gcc", "-shared", "-s", "k.o", "-o", "k.so")
    run("ar", "rcs", "k.a", "k.o")
    for name in ("k.o", "k.so", "k.a"):
        assert set(facts(cli("inspect", name, "--target", "sm_90", "--json"))) == NAMES
        # The host function of the same name only launches the kernel.
        assert verdicts(cli("check", name, "-f", "stray", "-e", "fp64", "--json")) == [("stray", "holds")]


def test_ptx_is_read_as_it_stands_for_a_virtual_target(cli, built):
    found = facts(cli("inspect", built / "k.ptx", "--cc", "bundled", "--target", "compute_80", "--json"))
    assert (found["copy4"]["load_bits"], found["stray"]["fp64"], found["crowded"]["loops"]) == (128, True, 1)
    assert (found["crowded"]["registers"], found["crowded"]["spills"]) == (None, None)


def test_listing_ties_ptx_and_sass_to_one_line(cli, built):
    text = cli("inspect", built / "k.ptx", "--cc", "bundled", "-f", "stray", "--asm").out
    assert re.search(r"3 \| .*\*= 0\.1(?s:.*)ptx +mul\.f64(?s:.*)DMUL", text)


def entry(target: str, body: str) -> str:
    return f"""
        .version 8.7
        .target {target}
        .address_size 64
        .visible .entry k(.param .u64 data) {{
            .reg .b64 %p, %a, %b;
            .reg .b32 %r<6>;
            .reg .f32 %f<4>;
            ld.param.u64 %p, [data];
            ld.global.v4.b32 {{%r0, %r1, %r2, %r3}}, [%p];
            ld.global.v2.b32 {{%r4, %r5}}, [%p+16];
            ld.global.v4.f32 {{%f0, %f1, %f2, %f3}}, [%p+32];
            ld.global.v2.b64 {{%a, %b}}, [%p+48];
            {body}
            st.global.v4.f32 [%p], {{%f0, %f1, %f2, %f3}};
            ret;
        }}
    """


SUM = "{%f0, %f1, %f2, %f3}"


@pytest.mark.parametrize(
    ("operation", "target", "emulated"),
    [
        ("m16n8k16.row.col.f32.f16.f16.f32", "sm_89", False),
        ("m16n8k32.row.col.f32.e4m3.e4m3.f32", "sm_89", False),
        ("m16n8k32.row.col.f32.e4m3.e4m3.f32", "sm_90", True),
        ("m16n8k32.row.col.f32.e4m3.e4m3.f32", "sm_120", False),
    ],
)
def test_matrix_operation_is_native_or_emulated(cli, write, operation, target, emulated):
    write("k.ptx", entry("sm_89", f"mma.sync.aligned.{operation} {SUM}, {{%r0, %r1, %r2, %r3}}, {{%r4, %r5}}, {SUM};"))
    found = facts(cli("inspect", "k.ptx", "--cc", "bundled", "--target", target, "--json"))["k"]
    assert (found["tensor_cores"], found["tensor_emulated"], found["tensor_serialized"]) == (True, emulated, False)


@pytest.mark.parametrize("between", ["", "call elsewhere;"], ids=["pipelined", "call in between"])
def test_serialized_exactly_when_ptxas_warns(cli, write, between):
    first, second = (
        f"wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {SUM}, {operands}, 1, 1, 1, 0, 0;"
        for operands in ("%a, %b", "%b, %a")
    )
    finish = "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
    text = entry("sm_90a", f"wgmma.fence.sync.aligned; {first} {between} {second} {finish}")
    path = write("k.ptx", text.replace(".visible", ".extern .func elsewhere(); .visible"))
    warned = "serialized" in tool(cuda("ptxas"), "-v", "-c", "-arch=sm_90a", path, "-o", path.with_suffix(".cubin"))
    assert warned == bool(between)
    assert_holds(cli("check", "k.cubin", "-e", f'count("HGMMA*") == 2 and tensor_serialized == {warned}'))


def test_compile_errors(cli, write):
    assert_refused(cli("inspect", write("k.ptx", entry("sm_80", "nonsense %r0;")), "--cc", "bundled"), "nonsense")
    assert_refused(cli("inspect", write("k.cu", "__global__ void k() { nonsense; }"), "--cc", "bundled"), "nonsense")
    assert_refused(cli("inspect", "k.cu", "--target", "x86-64-v3"), "sm_80")


def test_example_holds_with_nvcc(cli):
    outcome = cli("check", "kernels.cu", "--cc", "bundled", "--json", cwd=ROOT / "examples")
    assert_holds(outcome)
    assert {build["compiler"] for build in outcome.json["builds"]} == {"nvcc (bundled)"}
    assert {result["target"] for result in outcome.json["results"]} == {"sm_80", "sm_90"}


def test_example_holds_with_nvrtc_when_there_is_no_host_compiler(cli, monkeypatch, tmp_path):
    shutil.copy(ROOT / "examples/kernels.cu", tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    outcome = cli("check", "kernels.cu", "--cc", "bundled", "--json")
    assert [verdict for _, verdict in verdicts(outcome)] == ["holds"] * 3
    assert outcome.json["builds"][0]["compiler"] == "nvrtc (bundled)"


TRANSFERS = """\
__device__ __noinline__ float twice(float x) { return x + x; }
extern "C" __global__ void calls(float *a, int n) { for (int i = 0; i < n; i++) a[i] = twice(a[i]) / a[n]; }
extern "C" __global__ void parts(int *a) { if (a[threadIdx.x]) a[0] = __shfl_sync(a[1], a[2], 3); }
extern "C" __global__ void picks(int *a) {
    asm volatile("{ t: .branchtargets L0, L1, L2; brx.idx %0, t; L0: st.u32 [%1], 1; L1: st.u32 [%1+4], 2; L2: }"
                 :: "r"(a[9]), "l"(a));
}
"""


@pytest.mark.parametrize("target", ["sm_75", "sm_90a"])
def test_kernels_are_the_same_from_a_listing_of_their_distinct_words(write, monkeypatch, target):
    request = Input(str(write("k.cu", KERNELS + TRANSFERS)), target=target)
    whole, asked = nvdisasm.disassemble, []

    def decoded():
        (unit,) = (unit for unit in load(request).units if isinstance(unit, nvidia.CubinUnit))
        unit.foresee(unit.functions)
        code = (instruction for function in unit.functions for instruction in unit.decode(function))
        return [(i.address, i.text, i.form, i.flow, i.targets, i.reads, i.writes, i.callee) for i in code]

    expected = decoded()
    monkeypatch.setattr(nvidia, "_WORTH_WORDS", 0)
    monkeypatch.setattr(nvidia, "_LITTLE", 0)
    monkeypatch.setattr(nvdisasm, "disassemble", lambda cubin, symbols: asked.append(symbols) or whole(cubin, symbols))
    assert decoded() == expected
    assert {"BRA", "BRX", "CALL", "RET"} <= {text.split(".")[0] for row in expected for text in [row[2].mnemonic]}
    assert list(map(len, asked)) == [1]  # The one that branches through a table.
