"""Cut-off and corrupt files get an answer or a refusal, never a crash. SUBFLOOR_FUZZ=N runs N times as many."""

import os
import random
import shutil
import zipfile

import pytest
from platforms import link
from support import assert_holds, assert_refused, cuda, tool

from subfloor.formats.elf import Elf
from subfloor.host.drivers import nvdisasm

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


def patched(path, at, data):
    whole = bytearray(path.read_bytes())
    whole[at : at + len(data)] = data
    return bytes(whole)


@pytest.fixture(scope="module")
def marked(tmp_path_factory):
    """Files with a function that uses sfence, and a sound one elsewhere that would pass by itself."""
    folder = tmp_path_factory.mktemp("marked")
    (folder / "m.c").write_text('void marked(void) { __asm__("sfence"); }\n')
    (folder / "o.c").write_text('__attribute__((section("apart"))) int other(int x) { return x + 2; }\n')
    (folder / "both.c").write_text('#include "o.c"\n#include "m.c"\n')
    for command in (
        ["gcc", "-O2", "-fPIC", "-c", "m.c", "o.c", "both.c"],
        ["gcc", "-shared", "both.o", "-o", "both.so"],
        ["gcc", "-O2", "-shared", "-s", "-fvisibility=hidden", "both.c", "-o", "hidden.so"],
        ["ar", "rcsD", "both.a", "o.o", "m.o"],
    ):
        tool(*command, cwd=folder)
    return folder


UNMARKED = ("-e", 'not uses("sfence")')
SPOILT_FIELDS = {
    "header zeroed": (0, bytes(64)),
    "no kind": (4, bytes(4)),
    "no content": (4, b"\x08"),
    "not executable": (8, b"\x02"),
    "not loaded": (8, b"\x04"),
    "no size": (32, bytes(8)),
}


@pytest.mark.parametrize("name", ["both.o", "both.so", "hidden.so"])
@pytest.mark.parametrize("field", SPOILT_FIELDS)
def test_code_that_its_section_has_lost_never_passes(cli, marked, tmp_path, name, field):
    data, (at, value) = (marked / name).read_bytes(), SPOILT_FIELDS[field]
    at += int.from_bytes(data[0x28:0x30], "little") + 64 * Elf(memoryview(data), name).section(".text").number
    (tmp_path / name).write_bytes(patched(marked / name, at, value))
    assert cli("check", marked / name, *UNMARKED).status == 1
    if name.endswith(".so"):  # The loader's own tables still show the code.
        assert cli("check", name, *UNMARKED).status == 1
        return
    for words in (("check", name, *UNMARKED), ("lock", name), ("diff", marked / name, name)):
        assert_refused(cli(*words), "cut off or corrupt")


def test_a_section_that_points_away_from_what_is_loaded_is_ignored(cli, marked, tmp_path):
    data = (marked / "both.so").read_bytes()
    at = int.from_bytes(data[0x28:0x30], "little") + 64 * Elf(memoryview(data), "").section(".text").number
    (tmp_path / "a.so").write_bytes(patched(marked / "both.so", at + 24, (0x800).to_bytes(8, "little")))
    assert cli("check", "a.so", *UNMARKED).status == 1


def test_an_object_with_a_blank_section_header_is_refused_without_its_symbols(cli, marked, run, tmp_path):
    run("strip", marked / "both.o", "-o", "bare.o")
    data = (tmp_path / "bare.o").read_bytes()
    at = int.from_bytes(data[0x28:0x30], "little") + 64 * Elf(memoryview(data), "").section(".text").number
    (tmp_path / "a.o").write_bytes(patched(tmp_path / "bare.o", at, bytes(64)))
    assert_refused(cli("check", "a.o", *UNMARKED), "cut off or corrupt")


def test_a_mach_o_section_that_disagrees_with_its_segment_or_symbols_is_refused(cli, marked, tmp_path):
    link(tmp_path, "x86_64-macos", "-shared", marked / "m.c", "-o", "sound.dylib")
    assert cli("check", "sound.dylib", *UNMARKED).status == 1
    header = (tmp_path / "sound.dylib").read_bytes().index(b"__text\0")
    for name, field, value in (("moved", 48, b"\1"), ("zeroed", 64, b"\1"), ("elsewhere", 32, bytes(8))):
        (tmp_path / name).write_bytes(patched(tmp_path / "sound.dylib", header + field, value))
        assert_refused(cli("check", name, *UNMARKED), "cut off or corrupt")


def test_a_function_of_an_absurd_size_is_unknown(cli, run, write):
    run("gcc", "-c", write("a.s", ".globl f\n.type f, @function\nf: ret\n.size f, -1\n"))
    assert (cli("check", "a.o", "-e", "loops == 0").status, cli("inspect", "a.o", "--asm").status) in ((3, 0), (3, 3))


def test_an_archive_that_is_cut_between_members_never_passes(cli, marked, tmp_path):
    data = (marked / "both.a").read_bytes()
    (tmp_path / "a.a").write_bytes(data[: data.index(b"m.o/  ")])
    assert_refused(cli("check", "a.a", *UNMARKED), "cut off or corrupt")


def test_no_byte_of_a_wheel_s_directory_can_hide_a_member(cli, marked, tmp_path):
    with zipfile.ZipFile(path := tmp_path / "a.whl", "w", zipfile.ZIP_DEFLATED) as wheel:
        wheel.write(marked / "o.o", "o.o")
        wheel.write(marked / "m.o", "m.o")
    data = path.read_bytes()
    spoilt = [
        patched(path, at, value) for at in range(data.index(b"PK\1\2"), len(data)) for value in (b"\x7f", bytes(12))
    ]
    for number, content in enumerate(spoilt):
        (tmp_path / f"{number}.whl").write_bytes(content[: len(data)])
        assert cli("check", f"{number}.whl", *UNMARKED).status, number


@pytest.mark.parametrize("kept", [0, None])
def test_a_library_whose_start_is_lost_is_unknown_among_sound_ones(cli, marked, tmp_path, kept):
    (folder := tmp_path / "lib").mkdir()
    shutil.copy(marked / "o.o", folder)
    (folder / "script.so").write_text("INPUT(libm.so.6)\n")
    (folder / "._o.o").write_bytes(b"\0\5\x16\7")
    assert_holds(cli("check", folder, *UNMARKED))
    (folder / "libm.so.6").write_bytes(patched(marked / "both.so", 0, bytes(512))[:kept])
    for given in (folder, shutil.make_archive(tmp_path / "lib", "zip", folder)):
        outcome = cli("check", given, *UNMARKED)
        assert (outcome.status, "libm.so.6" in outcome.out) == (3, True)


@pytest.mark.parametrize("lost", [0, 1, 2])
def test_a_fat_binary_whose_header_is_lost_is_unknown(cli, samples, run, write, tmp_path, lost):
    sound = (samples / "ptx.fatbin").read_bytes()
    parts = [bytes(8) + sound[8:] if number == lost else sound for number in range(3)]
    run("gcc", "-c", write("a.s", '.section .nv_fatbin,"a"\n'), "-o", "empty.o")
    for content, status in ((sound + bytes(24) + sound, 0), (b"".join(parts), 3)):
        (tmp_path / "all").write_bytes(content)
        run("objcopy", "--update-section", ".nv_fatbin=all", "empty.o", f"{status}.o")
        assert cli("check", f"{status}.o", "--target", "compute_80", "-e", "not fp64").status == status


@pytest.mark.parametrize("spoil", [b"\0entry", b"\xffentry", b".entr!", b"      "])
def test_a_ptx_kernel_whose_header_is_lost_never_passes(cli, samples, tmp_path, spoil):
    text = (samples / "k.ptx").read_bytes()
    (folder := tmp_path / "kernels").mkdir()
    (folder / "k.ptx").write_bytes(text + b".visible " + spoil + b" lost() { mul.f64 %a, %a, %a; ret; }\n")
    (folder / "sound.ptx").write_bytes(text)
    assert cli("check", folder, "--target", "compute_80", "-e", "not fp64").status == 3


def test_a_kernel_whose_section_has_lost_its_name_never_passes(cli, samples, tmp_path):
    (tmp_path / "k.cubin").write_bytes((samples / "k.cubin").read_bytes().replace(b".text._Z", b".tAxt._Z"))
    assert_refused(cli("check", "k.cubin", "-e", "not fp64"), "cut off or corrupt")


def test_a_disassembler_that_never_ends_leaves_the_code_unknown(cli, samples, write, monkeypatch):
    (stuck := write("nvdisasm", "#!/bin/sh\nsleep 600\n")).chmod(0o755)
    monkeypatch.setattr(nvdisasm, "find", lambda: [str(stuck)])
    monkeypatch.setattr(nvdisasm, "LEAST_SECONDS", 1)
    outcome = cli("check", samples / "k.cubin", "-e", "not fp64")
    assert (outcome.status, "nvdisasm was stopped" in outcome.out) == (3, True)
