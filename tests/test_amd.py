"""AMD GPUs: HIP source, code objects and bundles. The compiler's own listing is the witness."""

import random
import re
import struct
import zlib

import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_holds, assert_refused, facts, tool, verdicts

from subfloor.arch.amdgpu import decoder
from subfloor.arch.amdgpu.occupancy import COMPUTE_UNITS, occupancy
from subfloor.formats.gpu.offload_bundle import MAGIC, Bundle
from subfloor.host.drivers import amd_disassembler
from subfloor.loading import amd
from subfloor.loading.containers import Blob, Piece
from subfloor.model.errors import SubfloorError
from subfloor.model.instruction import Flow
from subfloor.model.program import Resources
from subfloor.toolchains import bundled_clang

TARGETS = ("gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201")
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=100)

PRELUDE = """
#define KERNEL extern "C" __attribute__((global))
#define DEVICE __attribute__((device, noinline))
#define LANE __builtin_amdgcn_workitem_id_x()
"""
KERNELS = """
struct Many { float v[64]; };
typedef float four __attribute__((ext_vector_type(4)));
__attribute__((constant)) float table[16];
KERNEL void arguments(Many m, float *o, int n) {
    float s = m.v[LANE] + __builtin_amdgcn_workgroup_size_x();
    for (int i = 0; i < n; i++) s += m.v[i] * LANE;
    o[LANE] = s;
}
KERNEL void constant(float *o, int k) { o[LANE] = table[k]; }
KERNEL void wide(const four *x, four *y) { y[LANE] = x[LANE] * 2; }
KERNEL void buffer(float *x, int *y) {
    auto resource = __builtin_amdgcn_make_buffer_rsrc(x, 0, 1024, 0x20000);
    y[LANE] = __builtin_amdgcn_raw_buffer_load_b32(resource, 4 * LANE, 0, 0);
}
KERNEL void array(int *x, int n) {
    int counts[300];
    for (int i = 0; i < n; i++) counts[x[i * LANE]]++;
    x[LANE] = counts[n];
}
DEVICE float precise(float x) { return x * 0.9; }
DEVICE float forward(float x) { return precise(x + 2); }
KERNEL void caller(float *x) { x[LANE] = forward(x[LANE]); }
KERNEL void pointer(float *x, float (*f)(float)) { x[LANE] = f(x[LANE]); }
"""
PRESSED = """
__attribute__((device, always_inline)) inline void sums(const float *x, float *o, int n) {
    float s[210] = {};
#pragma unroll 1
    for (int i = 0; i < n; i++) {
        float v = x[i * 64 + LANE], p = 1;
#pragma unroll
        for (int j = 0; j < 210; j++) s[j] += p *= v;
    }
#pragma unroll
    for (int j = 0; j < 210; j++) o[j * 64 + LANE] = s[j];
}
KERNEL void mixed(const float *x, float *o, int n) {
    float h[2000];
    h[0] = h[1] = h[1999] = 0;
    for (int i = 0; i < n; i++) h[(int)x[i]] += 1;
    sums(x, o, n);
    o[LANE * n] = h[0] + h[1] + h[1999];
}
"""


def clang(source, target, *flags):
    options = ["-x", "hip", "--cuda-device-only", "-nogpuinc", "-nogpulib", f"--offload-arch={target}", "-O2", "-S"]
    return tool(bundled_clang.find(), "clang", *options, *flags, source)


@pytest.fixture(scope="module")
def objects(tmp_path_factory):
    folder = tmp_path_factory.mktemp("amd")
    (folder / "k.hip").write_text(PRELUDE + KERNELS)
    for target in TARGETS:
        clang(folder / "k.hip", target, "-Xclang", "-emit-obj", "-o", folder / f"{target}.o")
        tool(bundled_clang.find(), "ld.lld", "-shared", f"{target}.o", "-o", f"{target}.so", cwd=folder)
    return folder


def bundle(entries: dict[str, bytes], version: int = 0, method: int = 1) -> bytes:
    at = len(MAGIC) + 8 + sum(24 + len(name) for name in entries)
    data = MAGIC + struct.pack("<Q", len(entries))
    for name, content in entries.items():
        data += struct.pack("<QQQ", at, len(content), len(name)) + name.encode()
        at += len(content)
    data += b"".join(entries.values())
    if not version:
        return data
    packed = zstandard.compress(data) if method else zlib.compress(data)
    sizes = {
        1: struct.pack("<I", len(data)),
        2: struct.pack("<II", 24 + len(packed), len(data)),
        3: struct.pack("<QQ", 32 + len(packed), len(data)),
    }
    return b"CCOB" + struct.pack("<HH", version, method) + sizes[version] + bytes(8) + packed


@pytest.mark.parametrize("kind", ["o", "so"])
@pytest.mark.parametrize("target", TARGETS)
def test_loads_and_calls(cli, objects, target, kind):
    found = facts(cli("inspect", objects / f"{target}.{kind}", "--json"))
    loads = {name: (f["scalar_loads"], f["vector_loads"], f["load_bits"]) for name, f in found.items()}
    assert loads["arguments"] == (0, 0, 0)
    assert loads["constant"] == (1, 0, 0)
    assert loads["wide"] == (0, 1, 128)
    assert loads["buffer"] == (0, 1, 32)
    assert found["array"]["spills"] is False and found["array"]["stack_bytes"] >= 1200
    assert found["_Z7precisef"]["fp64"] is True and found["wide"]["fp64"] is False
    # What a kernel runs outside itself must not pass unseen.
    assert found["caller"]["fp64"] is None and found["caller"]["tensor_cores"] is False
    assert found["pointer"]["tensor_cores"] is None and found["pointer"]["spills"] is None
    path = objects / f"{target}.{kind}"
    assert_holds(cli("check", path, "-f", "caller", "-e", 'calls == 1 and calls_to("forward")'))
    assert_holds(cli("check", path, "-f", "forward", "-e", 'calls == 1 and calls_to("precise")'))


@pytest.mark.parametrize("target", ["gfx90a", "gfx942", "gfx1201"])
def test_spills_beside_an_array_are_those_that_the_compiler_marks(cli, write, target):
    source = write("pressed.hip", PRELUDE + PRESSED)
    listing = clang(source, target, "-o", "-")
    marked = sum(map(int, re.findall(r"(\d+)-byte Folded Spill", listing)))
    waves = int(re.findall(r"Occupancy: (\d+)", listing)[0]) / (16 if target == "gfx1201" else 8)
    wanted = f"spills and spill_bytes == {marked} and occupancy(1024) == {waves}"
    assert_holds(cli("check", source, "--cc", "bundled", "--target", target, "-e", wanted))


def test_ordinary_hip_is_built_or_names_what_to_install(cli, write):
    text = """
        #include <hip/hip_runtime.h>
        #include <cstdio>
        __device__ float twice(float x) { return 2 * x; }
        __global__ void scale(float *x, int n) {
            __shared__ float tile[64];
            for (int i = threadIdx.x; i < n; i += blockDim.x)
                tile[i] = twice(sqrtf(x[i]));
            __syncthreads();
            atomicAdd(x, tile[n]);
        }
        int main() { scale<<<1, 64>>>(nullptr, 0); printf("done"); }
    """
    source = write("plain.hip", text)
    assert "stood in" in cli("inspect", source, "--cc", "bundled").out
    wanted = 'inlined("twice") and shared_bytes == 256 and vector_loads >= 1'
    assert_holds(cli("check", source, "--cc", "bundled", "-f", "scale", "--line", 6, "-e", wanted))
    assert_refused(cli("inspect", write("sin.hip", text.replace("sqrtf", "sinf")), "--cc", "bundled"), "hipcc")


@pytest.mark.parametrize("target", ["gfx942", "gfx1201"])
def test_matrix_cores(cli, write, target):
    text = """
        template <int N> using floats = float __attribute__((ext_vector_type(N)));
        template <int N> using halves = _Float16 __attribute__((ext_vector_type(N)));
        #ifdef __GFX12__
        KERNEL void tile(halves<8> *a, floats<8> *c) {
            c[LANE] = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(a[LANE], a[LANE], c[LANE]);
        }
        #else
        KERNEL void tile(halves<4> *a, halves<8> *b, floats<4> *c) {
            c[LANE] = __builtin_amdgcn_smfmac_f32_16x16x32_f16(a[LANE], b[LANE], c[LANE], 0, 0, 0);
        }
        #endif
    """
    wanted = "tensor_cores and not tensor_emulated and not fp64"
    assert_holds(cli("check", write("tile.hip", PRELUDE + text), "--cc", "bundled", "--target", target, "-e", wanted))


def test_a_library_with_bundles(cli, run, write, objects, tmp_path):
    entries = {f"hipv4-amdgcn-amd-amdhsa--{t}:xnack-": (objects / f"{t}.so").read_bytes() for t in TARGETS[:2]}
    (tmp_path / "bundle").write_bytes(bundle({"host-x86_64-unknown-linux-": b"", **entries}, 3))
    run("gcc", "-shared", "-o", "lib.so", write("host.s", '.section .hip_fatbin,"a"\n.incbin "bundle"\n'))
    for path in ("bundle", "lib.so"):
        outcome = cli("check", path, "--target", "gfx942", "-f", "wide", "-e", "load_bits == 128", "--json")
        assert [result["target"] for result in outcome.json["results"]] == ["gfx942"]
        assert_holds(outcome)


def test_resources_need_no_disassembler(cli, objects, monkeypatch):
    monkeypatch.setattr(amd_disassembler, "find", lambda: iter(()))
    monkeypatch.setattr(amd_disassembler, "library", lambda: None)
    asked = ("-e", "registers < 16 and not spills and occupancy(256) == 1", "-e", "not fp64")
    outcome = cli("check", objects / "gfx942.so", "-f", "wide", *asked, "--json")
    assert [verdict for _, verdict in verdicts(outcome)] == ["holds", "unknown"]
    assert "[amd]" in outcome.out


def test_llvm_objdump_reads_the_same(cli, objects, monkeypatch):
    if not amd_disassembler.programs():
        pytest.skip("no llvm-objdump")
    expected = facts(cli("inspect", objects / "gfx90a.so", "--json"))
    monkeypatch.setattr(amd_disassembler, "library", lambda: None)
    assert facts(cli("inspect", objects / "gfx90a.so", "--json")) == expected


def test_unused_operands_may_hold_the_constant_zero():
    old, new = (
        amd_disassembler.disassemble("gfx1100", 32, [bytes.fromhex(f"02001fd7c100{end}")]) for end in ("0100", "0102")
    )
    assert old == new == ["8 v_mbcnt_lo_u32_b32 v2, -1, 0\n"]


@seeded
@given(st.integers(-(1 << 20), 1 << 20), st.sampled_from([4, 30]))
def test_a_long_branch_is_a_jump(words, register):
    low, high, pair = f"s{register}", f"s{register + 1}", f"s[{register}:{register + 1}]"
    listing = f"4 s_getpc_b64 {pair}\n8 s_add_u32 {low}, {low}, {4 * words % (1 << 32):#x}\n"
    listing += f"8 s_addc_u32 {high}, {high}, 0\n4 s_setpc_b64 {pair}\n"
    last = decoder.decode(listing, 1 << 24)[-1]
    assert (last.flow, last.targets) == (Flow.JUMP, ((1 << 24) + 4 + 4 * words,))


@pytest.mark.parametrize("target", TARGETS)
def test_any_bytes_are_accounted_for(target):
    pieces = [random.Random(seed).randbytes(64 + seed) for seed in range(200)]
    for piece, listing in zip(pieces, amd_disassembler.disassemble(target, 64, pieces), strict=True):
        code = decoder.decode(listing, 0)
        assert code[-1].end == len(piece) and sum(decoder.census(listing).values()) == len(code)


@seeded
@given(st.lists(st.binary(max_size=40), min_size=1, max_size=4), st.integers(0, 3), st.integers(0, 1))
def test_bundles_give_back_what_was_put_in(contents, version, method):
    entries = {f"hipv4-amdgcn-amd-amdhsa--gfx90{n}": content for n, content in enumerate(contents)}
    read = Bundle(memoryview(bundle(entries, version, method) + bytes(9)), "test")
    assert {entry.name: bytes(read.content(entry)) for entry in read.entries} == entries


@seeded
@given(st.data())
def test_damage_is_reported_and_never_a_crash(objects, data):
    content = (objects / f"gfx942.{data.draw(st.sampled_from(['o', 'so']))}").read_bytes()
    damaged = bytearray(bundle({"hipv4-amdgcn-amd-amdhsa--gfx942": content}, data.draw(st.sampled_from([0, 0, 3]))))
    for _ in range(4):
        damaged[data.draw(st.integers(0, len(damaged) - 1))] = data.draw(st.integers(0, 255))
    found = list(amd.embedded(Blob(memoryview(b""), "test"), memoryview(bytes(damaged)), must_be_sound=True))
    for piece in found:
        try:
            assert not isinstance(piece, Piece) or piece.open(piece.target).functions is not None
        except SubfloorError as error:
            assert "test" in str(error)


@seeded
@given(st.sampled_from(sorted(COMPUTE_UNITS)), st.integers(1, 255), st.integers(0, 65536), st.integers(1, 1024))
def test_more_resources_never_raise_occupancy(processor, registers, shared, threads):
    less, more = (
        occupancy(processor, Resources(True, registers + extra, 20, shared + 512 * extra), 64, True, threads)
        for extra in (0, 1)
    )
    assert 0 <= more.resident <= less.resident <= less.slots
