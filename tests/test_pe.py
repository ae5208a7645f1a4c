"""Windows libraries, executables and objects."""

import struct
import sys

import pytest
from platforms import (
    SOURCE,
    assert_accounted_for,
    assert_cut_off_never_passes,
    assert_facts,
    assert_survives_damage,
    compile_object,
    entry_of,
    unit_of,
)
from support import assert_holds, cuda, tool

from subfloor.loading import contents

PROCESSORS = ("x86_64", "aarch64")
MACHINES = {"x86_64": "i386:x86-64", "aarch64": "arm64"}
FILES = [f"{cpu}{kind}" for cpu in PROCESSORS for kind in (".dll", "-delayed.dll", "-dwarf.dll", ".exe", ".obj")]
# Stands in for the C runtime, which takes the bundled toolchain a minute to build.
RUNTIME = """
int start(void) { return 1; }
void *__delayLoadHelper2(void) { return 0; }
int _fltused;
static void on_thread(void) { _fltused++; }
static void (*const callbacks[])(void) = {on_thread, 0};
const void *const _tls_used[5] = {0, 0, &_fltused, callbacks};
"""
# As MSVC lays out a sparse switch: offsets from the image's base, then the bytes that pick one, after the code.
SWITCH = """
.intel_syntax noprefix
.globl sparse, after
sparse:
    cmp ecx, 6
    ja .Lnone
    lea rdx, [rip + __ImageBase]
    movsxd rax, ecx
    .byte 0x0f, 0xb6, 0x84, 0x02  # movzx eax, byte ptr [rdx + rax + picks]
    .rva .Lpicks
    .byte 0x8b, 0x8c, 0x82  # mov ecx, [rdx + 4 * rax + cases]
    .rva .Lcases
    add rcx, rdx
    jmp rcx
.Lnone: xor eax, eax
    ret
.Lone: mov eax, 1
    ret
.Lspin: dec r8d
    jnz .Lspin
    ret
.p2align 2
.Lcases: .rva .Lone, .Lspin, .Lnone
.Lpicks: .byte 0, 2, 2, 1, 2, 2, 0
.p2align 4, 0xcc
after: mov eax, 2
    ret
"""
ARM_SWITCH = """
.globl sparse, after
sparse:
    cmp w0, #2
    b.hi .Lnone
    adr x9, .Lcases
    ldrsw x8, [x9, w0, uxtw #2]
    adr x9, .Lone
    add x8, x9, x8, lsl #2
    br x8
.Lnone: ldr w0, .Lnumber
    ret
.Lone: mov w0, #1
    ret
.Lspin: subs w1, w1, #1
    b.ne .Lspin
    ret
.Lcases: .word 0, (.Lspin - .Lone) / 4, (.Lnone - .Lone) / 4
.Lnumber: .word 0xffffffff
after: mov w0, #2
    ret
"""
CHAINED = """
.intel_syntax noprefix
.globl split
split: push rbx
    jrcxz .Llast
    nop
.Lmiddle: dec ecx
    jnz .Lmiddle
.Llast: pop rbx
    ret
.Lend:
.section .xdata, "dr"
.Lfirst_info: .byte 1, 1, 1, 0, 1, 0x30, 0, 0
.Llater_info: .byte 0x21, 0, 0, 0
    .rva split, .Lmiddle, .Lfirst_info
.section .pdata, "dr"
    .rva split, .Lmiddle, .Lfirst_info, .Lmiddle, .Llast, .Llater_info, .Llast, .Lend, .Llater_info
"""


def zig(folder, *arguments):
    tool(sys.executable, "-m", "ziglang", *arguments, cwd=folder)


def library(folder, cpu, source, *exports):
    compile_object(folder, f"{cpu}-windows-msvc", source, "-o", "a.obj")
    zig(folder, "lld-link", "-dll", "-noentry", "a.obj", "-out:a.dll", *(f"-export:{name}" for name in exports))


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pe")
    (folder / "a.c").write_text(SOURCE)
    (folder / "runtime.c").write_text(RUNTIME)
    (folder / "crt.def").write_text("LIBRARY crt.dll\nEXPORTS\nputs\nabort\n")
    for cpu in PROCESSORS:
        compile_object(folder, f"{cpu}-windows-gnu", "-gdwarf", "a.c", "-o", f"{cpu}.obj")
        compile_object(folder, f"{cpu}-windows-gnu", "runtime.c", "-o", "runtime.obj")
        zig(folder, "dlltool", "-m", MACHINES[cpu], "-d", "crt.def", "-l", f"{cpu}.lib")
        common = ("lld-link", "-lldmingw", f"{cpu}.obj", "runtime.obj", f"{cpu}.lib", "-entry:start")
        zig(folder, *common, "-dll", f"-out:{cpu}.dll", "-implib:out.lib")
        zig(folder, *common, "-dll", "-delayload:crt.dll", f"-out:{cpu}-delayed.dll", "-implib:out.lib")
        zig(folder, *common, "-dll", "-debug:dwarf", f"-out:{cpu}-dwarf.dll", "-implib:out.lib")
        zig(folder, *common, "-subsystem:console", f"-out:{cpu}.exe", "-implib:out.lib")
    return folder


@pytest.mark.parametrize("name", FILES)
def test_facts_and_bounds(cli, built, name):
    assert_facts(cli, built / name)
    unit = unit_of(built / name)
    assert_accounted_for(unit)
    assert unit.image.abi == "windows"


@pytest.mark.parametrize("cpu", PROCESSORS)
def test_what_runs_at_load(built, cpu):
    unit = unit_of(built / f"{cpu}.dll")
    labels = {found.label: found.address for found in unit.image.initialisers}
    assert list(labels) == ["TLS callbacks[0]", "DllMain entry", "__CTOR_LIST__[0]"]
    assert labels["__CTOR_LIST__[0]"] == entry_of(unit, "set_up")
    assert all(map(unit.function_at, labels.values()))
    assert (unit.image.needed, unit.image.soname) == (["crt.dll"], f"{cpu}.dll")
    assert unit_of(built / f"{cpu}-delayed.dll").image.needed == []


@pytest.mark.parametrize("name", [name for name in FILES if "dwarf" in name or name.endswith(".obj")])
def test_lines(cli, built, name):
    assert_holds(cli("check", built / name, "-f", "scale", "--line", "11", "-e", "vectorized"))


def test_a_table_of_one_entry(cli, write, tmp_path):
    source = SWITCH.replace(".Lone, .Lspin, .Lnone", ".Lnone").replace("0, 2, 2, 1, 2, 2, 0", "0, 0, 0, 0, 0, 0, 0")
    source = source[: source.index(".Lone:")] + source[source.index(".p2align 2") :]
    library(tmp_path, "x86_64", write("a.s", source), "sparse")
    assert_holds(cli("check", "a.dll", "-f", "sparse", "-e", "calls == 0 and instructions == 10"))


@pytest.mark.parametrize(("cpu", "source", "count"), [("x86_64", SWITCH, 15), ("aarch64", ARM_SWITCH, 14)])
def test_tables_among_the_code(cli, write, tmp_path, cpu, source, count):
    library(tmp_path, cpu, write("a.s", source), "sparse")
    for name in ("a.obj", "a.dll"):
        assert_holds(cli("check", name, "-f", "sparse", "-e", f"loops == 1 and calls == 0 and instructions == {count}"))
        unit = unit_of(tmp_path / name)
        assert_accounted_for(unit)
        assert len(unit.functions) == 2


def test_chained_entries_are_one_function(cli, write, tmp_path):
    library(tmp_path, "x86_64", write("a.s", CHAINED), "split")
    assert [len(function.parts) for function in unit_of(tmp_path / "a.dll").functions] == [1]
    assert_holds(cli("check", "a.dll", "-e", "loops == 1 and instructions == 6 and calls == 0"))


def test_static_and_import_libraries(cli, built, tmp_path):
    zig(tmp_path, "lib", "-out:both.lib", built / "x86_64.obj", built / "x86_64.lib")
    assert_facts(cli, "both.lib")
    assert contents(str(built / "x86_64.lib")) == []


def test_gpu_code_inside(write, run, tmp_path):
    run(cuda("nvcc"), "-fatbin", "-arch=sm_80", write("k.cu", "__global__ void k(int *p) { *p = 1; }"))
    source = '.globl f\nf: ret\n.section .nv_fatb, "dr"\n.incbin "k.fatbin"\n'
    library(tmp_path, "x86_64", write("a.s", source), "f")
    assert {piece.target.name for piece in contents(str(tmp_path / "a.dll"))} >= {"x86-64", "sm_80"}


def test_32_bit_code_is_named(cli, built, tmp_path):
    data = bytearray((built / "x86_64.dll").read_bytes())
    struct.pack_into("<H", data, data.index(b"PE\0\0") + 4, 0x14C)
    (tmp_path / "old.dll").write_bytes(data)
    outcome = cli("check", "old.dll", "-e", "calls == 0")
    assert outcome.status in (2, 3)
    assert "32-bit x86" in outcome.out + outcome.err


@pytest.mark.parametrize("name", ["x86_64-delayed.dll", "aarch64.dll", "x86_64.obj", "aarch64.obj"])
def test_damage(cli, built, tmp_path, name):
    assert_survives_damage(cli, tmp_path, (built / name).read_bytes(), 40)
    assert_cut_off_never_passes(cli, tmp_path, (built / name).read_bytes())


@pytest.mark.parametrize("cpu", ["x86_64", "aarch64"])
def test_a_probed_frame_has_a_size(cli, write, tmp_path, cpu):
    write("large.c", "void use(char *);\nvoid large(void) { char buffer[70000]; use(buffer); }\n")
    zig(tmp_path, "clang", f"--target={cpu}-windows-msvc", "-O2", "-c", "large.c", "-o", "large.obj")
    assert cli("check", "large.obj", "-e", "stack_bytes >= 70000 and stack_bytes < 70100 and not spills").status == 0
