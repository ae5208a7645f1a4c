"""Cut-off and corrupt files get an answer or a refusal, never a crash. SUBFLOOR_FUZZ=N runs N times as many."""

import os
import random

import pytest
from support import cuda, tool

from subfloor.formats.elf import Elf

SCALE = int(os.environ.get("SUBFLOOR_FUZZ", "1"))
CPU = """
int risky(int);
struct Guard { ~Guard(); };
static inline int step(int x) { int table[8] = {}; table[x & 7] = risky(x); return table[3]; }
int pick(int *a, int n) {
    Guard guard;
    for (int i = 0; i < n; i++) a[i] *= 3;
    switch (n) {
        case 0: return step(4); case 1: return risky(9) * 2; case 2: return a[3];
        case 3: return risky(a[0]); case 4: return a[1] / a[2]; case 5: return 11;
    }
    return 0;
}
"""
GPU = """
__global__ void scale(float *a, int n) {
    __shared__ float tile[32];
    tile[threadIdx.x] = a[0];
    __syncthreads();
#pragma unroll 1
    for (int i = 0; i < n; i++) a[i] *= tile[i & 31];
}
"""
# Each with its number of trials. A cubin that still parses costs a run of the disassembler.
SAMPLES = {
    "a.o": 150,
    "a.so": 150,
    "bare.so": 100,
    "a.a": 60,
    "k.cubin": 25,
    "lz4.fatbin": 15,
    "zstd.fatbin": 15,
    "ptx.fatbin": 150,
}


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    (folder / "a.cpp").write_text(CPU)
    (folder / "k.cu").write_text(GPU)
    cubin, ptx = "--image3=kind=elf,sm=80,file=k.cubin", "--image3=kind=ptx,sm=80,file=k.ptx"
    for command in (
        ["g++", "-O3", "-g", "-fPIC", "-c", "a.cpp", "-frandom-seed=0", f"-ffile-prefix-map={folder}=."],
        ["g++", "-shared", "-Wl,-z,noseparate-code", "a.o", "-o", "a.so"],
        ["strip", "a.so", "-o", "bare.so"],
        ["ar", "rcsD", "a.a", "a.o"],
        [cuda("nvcc"), "-ptx", "-lineinfo", "-arch=compute_80", "k.cu"],
        [cuda("ptxas"), "-lineinfo", "-arch=sm_80", "k.ptx", "-o", "k.cubin"],
        [cuda("fatbinary"), "--create=lz4.fatbin", "--compress-all", "--compress-mode=speed", cubin],
        [cuda("fatbinary"), "--create=zstd.fatbin", "--compress-all", "--compress-mode=size", cubin],
        [cuda("fatbinary"), "--create=ptx.fatbin", "--compress=false", ptx],
    ):
        tool(*command, cwd=folder)
    return folder


def target_of(name):
    return ["--target", "compute_80"] if name == "ptx.fatbin" else []


@pytest.mark.parametrize("name", SAMPLES)
def test_cut_off_file_never_passes(cli, samples, tmp_path, name):
    data, rng = (samples / name).read_bytes(), random.Random(name)
    check = ("-e", "instructions >= 0", *target_of(name))
    assert cli("check", samples / name, *check).status == 0
    for length in [*range(0, 72, 4), *rng.sample(range(len(data) - 1), 40 * SCALE), len(data) - 2]:
        (tmp_path / name).write_bytes(data[:length])
        assert cli("check", name, *check).status in (2, 3), length


def regions(data):
    """Small tables would seldom be hit if every byte were as likely as any other."""
    found = [range(64), range(min(160, len(data))), range(len(data))]
    if data.startswith(b"\x7fELF"):
        sections = Elf(memoryview(data), "sample").sections
        found += [
            range(s.offset, min(s.offset + s.size, len(data))) for s in sections if s.size and s.offset < len(data)
        ]
        table = int.from_bytes(data[0x28:0x30], "little")
        found += [range(table, table + 64 * len(sections))] * 6
    return found


@pytest.mark.parametrize(("name", "trials"), SAMPLES.items())
def test_corrupt_file_gets_an_answer_or_a_refusal(cli, samples, tmp_path, name, trials):
    data = (samples / name).read_bytes()
    places = regions(data)
    for trial in range(trials * SCALE):
        rng, spoilt = random.Random(f"{name} {trial}"), bytearray(data)
        for at in rng.choices(rng.choice(places), k=rng.choice([1, 1, 2, 8])):
            spoilt[at] = rng.choice([0, 0xFF, 0x80, rng.randrange(256), spoilt[at] ^ 1 << rng.randrange(8)])
        path = tmp_path / f"{trial}-{name}"
        path.write_bytes(spoilt)
        outcome = cli("inspect", path, "--asm", *["--json"] * (trial % 2), *target_of(name))
        assert outcome.status in (0, 2, 3), path
        assert outcome.err if outcome.status == 2 else outcome.out, path
        path.unlink()
