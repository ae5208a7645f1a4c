"""What an ELF file says about being loaded, and the data that it marks among its code."""

import pytest
from platforms import compile_object, entry_of, unit_of
from support import assert_holds

SOURCE = """
volatile int seen;
__attribute__((constructor)) static void set_up(void) { seen = 1; }
static int plain(void) { return 1; }
static void *choose(void) { return plain; }
int chosen(void) __attribute__((ifunc("choose")));
int main(void) { return chosen(); }
"""


@pytest.mark.parametrize("flags", ["-c", "-shared -fPIC", "-no-pie", "-pie -fPIE -Wl,-z,pack-relative-relocs"])
def test_initialisers(write, run, tmp_path, flags):
    run("gcc", "-O1", *flags.split(), write("a.c", SOURCE), "-o", "a")
    unit = unit_of(tmp_path / "a")
    labels = dict(unit.image.initialisers)
    assert labels[entry_of(unit, "set_up")].startswith(".init_array[")
    assert "resolver of chosen" in labels[entry_of(unit, "choose")]
    assert unit.image.executable_stack is False


def test_stack_and_names(write, run, tmp_path):
    run("gcc", "-c", write("a.s", "f: ret\n"))
    assert unit_of(tmp_path / "a.o").image.executable_stack
    run("gcc", "-shared", "a.o", "-Wl,-z,execstack,-soname,liba.so.1,--no-as-needed", "-lm", "-o", "a.so")
    image = unit_of(tmp_path / "a.so").image
    assert (image.executable_stack, image.soname, image.needed[0]) == (True, "liba.so.1", "libm.so.6")


def test_words_are_data_unless_code_runs_into_them(cli, write, tmp_path):
    source = """
        .globl pool, spelt
        pool: ldr w0, 1f
            b 2f
        1:  .word 0xffffffff
        2:  ret
        spelt: mov w0, #1
            .word 0x4e829420  // sdot
            ret
    """
    compile_object(tmp_path, "aarch64-linux-gnu", write("a.s", source))
    assert_holds(cli("check", "a.o", "-f", "pool", "-e", "instructions == 3 and loops == 0"))
    assert_holds(cli("check", "a.o", "-f", "spelt", "-e", "instructions == 3 and uses('sdot')"))


def test_intel_gpu_code_is_named(cli, write, run):
    source = '.globl f\nf: ret\n.section "__CLANG_OFFLOAD_BUNDLE__sycl-spir64", "a"\n.long 0x07230203, 0\n'
    run("gcc", "-c", write("a.s", source))
    outcome = cli("check", "a.o", "-e", "calls == 0")
    assert (outcome.status, "Intel GPU" in outcome.out) == (3, True)
    assert_holds(cli("check", "a.o", "--target", "x86-64", "-e", "calls == 0"))
