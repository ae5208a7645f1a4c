"""`subfloor call`: results, guard pages, the ABI and crashes."""

import runpy
import shutil

import pytest
from support import ROOT, assert_refused


@pytest.fixture
def nasm(cli, write):
    """Call a function f whose instructions, parted by semicolons, start on line 2."""

    def nasm(body, prototype, *words):
        write("f.asm", "f:\n" + body.replace(";", "\n") + "\n")
        return cli("call", "f.asm", prototype, *words, "--json")

    return nasm


@pytest.fixture
def arm(cli, write):
    if not shutil.which("qemu-aarch64"):
        pytest.skip("needs qemu-user")

    def arm(body, prototype, *words):
        write("f.s", ".text\nf:\n" + body.replace(";", "\n") + "\n")
        return cli("call", "f.s", prototype, *words, "--target", "aarch64", "--json")

    return arm


def result(outcome):
    assert outcome.status == 0, outcome.out + outcome.err
    return outcome.json["result"]


def problem(outcome):
    assert outcome.status == 1, outcome.out + outcome.err
    (only,) = outcome.json["problems"]
    return only


def test_the_shipped_harness_is_its_source():
    script = runpy.run_path(str(ROOT / "scripts" / "harness.py"))
    for arch in script["MACHINES"]:
        assert (script["FOLDER"] / f"{arch.machine}.hex").read_text() == script["assembled"](arch)


@pytest.mark.parametrize(
    ("kind", "word", "value"),
    [
        ("int8_t", "-128", -128),
        ("uint16_t", "0xffff", 65535),
        ("int", "-5", -5),
        ("uint64_t", str(2**64 - 1), 2**64 - 1),
        ("bool", "true", True),
        ("float", "-1e-1", -0.1),
        ("double", "-inf", "-inf"),
    ],
)
def test_scalars(nasm, kind, word, value):
    assert result(nasm("mov rax, rdi;ret", f"{kind} f({kind} x)", word)) == value


def test_arguments_on_the_stack(cli, write):
    kinds = ["int8_t", "float", "long", "double", "unsigned short"] * 5
    prototype = f"double f({', '.join(f'{kind} a{n}' for n, kind in enumerate(kinds))})"
    write("f.c", f"#include <stdint.h>\n{prototype} {{ return {' + '.join(f'a{n} * {n}.0' for n in range(25))}; }}")
    values = [n if "unsigned" in kind else -n for n, kind in enumerate(kinds)]
    for flags in [["--", "-O0"], ["--cc", "bundled"]] + [["--target", "aarch64"]] * bool(shutil.which("qemu-aarch64")):
        outcome = cli("call", "f.c", prototype, *values, "--json", *flags)
        assert result(outcome) == sum(n * value for n, value in enumerate(values))


def test_outputs_strings_and_pointers(cli, write):
    write(
        "f.c",
        """
        #include <stdio.h>
        int show(char *to, const char *name) { puts("once"); return sprintf(to, "hi %s", name); }
        int *twice(int n, const int *a, int *b) { for (int i = 0; i < n; i++) b[i] = 2 * a[i]; return b + 1; }
        """,
    )
    shown = cli("call", "f.c", "int show(char *to, const char *name)", "out:16", '"é"', "--json")
    assert (result(shown), shown.json["changed"], shown.json["stdout"]) == (5, {"to": "hi é"}, "once\n")
    assert cli("call", "f.c", "int *twice(int n, const int a[n], int b[n])", "a=[1, -2]").out.startswith(
        "&b[1]\nb = [2, -4]\n"
    )
    short = problem(cli("call", "f.c", "int show(char *to, const char *name)", "out:4", '"you"', "--json"))
    assert (short["argument"], short["site"]["line"]) == ("to", 2)


def test_absolute_addresses_and_libc_need_no_compiler(nasm, monkeypatch, tmp_path):
    (tmp_path / "bin").mkdir()
    for name in ("nasm", "ld"):
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    body = 'extern printf;push rbx;mov esi, [table + 4 * rdi];mov edi, text;xor eax, eax;call printf;pop rbx;ret;section .data;text: db "%d!", 0;table: dd 7, 42'  # noqa: E501
    outcome = nasm(body, "int f(size_t i)", 1)
    assert (result(outcome), outcome.json["stdout"]) == (3, "42!")


def test_libraries_and_overloads(cli, write, run):
    write(
        "f.cpp",
        """
        #include <vector>
        static std::vector<int> table{1, 2, 3};
        namespace m { int f(int i) { return table[i]; } double f(double x) { return -x; } }
        extern "C" __attribute__((visibility("hidden"))) int inner(const int *a) { return a[2]; }
        """,
    )
    run("g++", "-O2", "-g", "-shared", "-fPIC", "f.cpp", "-o", "lib f.so")
    for file in ("f.cpp", "lib f.so"):
        assert result(cli("call", file, "int m::f(int)", 2, "--json")) == 3
    assert result(cli("call", "lib f.so", "double m::f(double)", 2, "--json")) == -2
    assert problem(cli("call", "lib f.so", "int inner(const int *a)", "[1, 2]", "--json"))["site"]["line"] == 4
    assert_refused(cli("call", "lib f.so", "int iner(void)"), "inner")
    assert_refused(cli("call", "lib f.so", "long m::f(long)", 1), "Pick one")


def test_more_files_can_be_linked(nasm, write):
    write("g.c", "int g(void) { return 9; }")
    assert_refused(nasm("extern g;jmp g", "int f(void)"), "Nothing defines g")
    assert result(nasm("extern g;jmp g", "int f(void)", "--link", "g.c")) == 9


@pytest.mark.parametrize(
    ("instruction", "qualifier", "kind", "offset", "verb"),
    [
        ("mov eax, [rdi + 12]", "const", "bounds", 12, "read past the end"),
        ("movups xmm0, [rdi]", "const", "bounds", 12, "read past the end"),
        ("mov eax, [rdi - 4]", "const", "bounds", -4, "read before the start"),
        ("mov dword [rdi - 8], 0", "", "bounds", -8, "wrote before the start"),
        ("mov dword [rdi + 400000], 0", "", "bounds", 400000, "wrote past the end"),
        ("mov dword [rdi + 4], 0", "const", "const", 4, "wrote to a[1]"),
    ],
)
def test_guard_pages(nasm, instruction, qualifier, kind, offset, verb):
    found = problem(nasm(f"nop;{instruction};ret", f"void f({qualifier} int a[3])", "[1, 2, 3]"))
    assert (found["kind"], found["argument"], found["offset"], found["site"]["line"]) == (kind, "a", offset, 3)
    assert verb in found["message"] and found["site"]["source"] == instruction


def test_alignment_is_given_on_request(nasm):
    words = ("movaps xmm0, [rdi];ret", "float f(const float *a)", "[1, 2, 3, 4, 5]")
    assert "--align" in problem(nasm(*words))["message"]
    assert result(nasm(*words, "--align", 16)) == 1


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("xor ebx, ebx", "rbx is callee-saved"),
        ("mov r15d, r15d", "r15 is callee-saved"),
        ("pop rcx;push rcx;push rcx", "rsp came back 8 bytes too low"),
        ("mov [rsp + 8], rdi", "caller's stack, at [rsp+8]"),
        ("std", "direction flag"),
        ("push 0x9fc0;ldmxcsr [rsp];pop rcx", "MXCSR"),
        ("push 0x27f;fldcw [rsp];pop rcx", "x87 control"),
        ("fld1", "x87 stack"),
        ("shr rdi, 1;mov eax, edi", "bits of rdi above 'int x'"),
        ("xor ecx, ecx;test rdi, rdi;cmovs eax, ecx", "bits of rdi above"),
        ("add eax, r10d", "what r10 held"),
        ("lea rcx, [rsp - 8];mov dl, [rcx + rdi]", "bits of rdi above"),
    ],
)
def test_broken_abi(nasm, body, words):
    found = problem(nasm(f"mov eax, edi;{body};ret", "int f(int x)", 2))
    assert found["kind"] == "abi" and words in found["message"]


@pytest.mark.parametrize(
    "body",
    [
        "push rbx;mov ebx, 1;mov [rsp - 128], rbx;pop rbx;xor eax, eax",
        "xorps xmm0, xmm0;divss xmm0, xmm0;mov eax, 1",
        "rdtsc",
        "rdtsc;shr eax, 9;and eax, 1",
        "xor dword [state], 1;mov eax, [state];ret;section .data;state: dd 0;section .text",
    ],
)
def test_no_false_alarm(nasm, body):
    assert nasm(f"{body};ret", "int f(int x)", 2).json["problems"] == []


@pytest.mark.parametrize(
    ("body", "line", "words"),
    [
        ("xor eax, eax;mov eax, [rax]", 3, "null pointer"),
        ("push rbx;ret", 3, "8 bytes too low"),
        ("push 0;ret", None, "where there is no code"),
        ("xor ecx, ecx;div ecx", 3, "divides by zero"),
        ("mov edx, 9;mov ecx, 3;div ecx", 4, "edx is the upper half of the dividend, and is not zero"),
        ("push 0;div qword [rsp]", 3, "divides by zero"),
        ("mov byte [f], 1", 2, "read-only"),
        ("movaps xmm0, [rsp]", 2, "multiple of 16"),
        ("nop;hlt", 3, "Only the kernel"),
        ("inc eax;int3;ret", 3, "breakpoint"),
        ("extern printf;mov edi, m;mov eax, 1;call printf;ret;m: db '%f', 0", 5, "8 bytes off a 16-byte"),
        ("call f", 2, "stack overflowed"),
        ("nop;ud2", 3, "always traps"),
        ("nop;jmp $", 3, "endless loop"),
        ("mov eax, 1;nop", 3, "with no ret"),
        ("extern abort;push rax;call abort", 4, "SIGABRT"),
        ("mov eax, 60;mov edi, 7;syscall", None, "status 7"),
    ],
)
def test_crashes_are_located(nasm, body, line, words):
    found = problem(nasm(body, "void f(void)", "--timeout", 0.2 if "$" in body else 10))
    assert words in found["message"]
    assert (found["site"] or {}).get("line") == line


def test_a_crash_names_a_function_that_is_not_global(nasm):
    assert problem(nasm("ret;g: nop;.more: ud2", "void g(void)"))["site"]["function"] == "g"


def test_bad_requests(nasm, cli, write):
    assert_refused(nasm("ret", "void f(const char *s)", "hello"), "not JSON")
    assert_refused(nasm("ret", "void f(double x)", "1e999"), "too large")
    assert_refused(nasm("ret", "void f(int x)", "y=1"), "no parameter y")
    assert_refused(cli("call", write("notes.txt", "words"), "void f(void)"), "cannot be called")


def test_aarch64(arm):
    assert result(arm("ldr s1, [x0, 4];fadd s0, s0, s1;ret", "float f(const float *a, float b)", "[1, 2]", 0.5)) == 2.5
    stray = problem(arm("str wzr, [x0, 8];ret", "void f(int *a)", "[1, 2]"))
    assert (stray["offset"], stray["site"]["line"]) == (8, 3) and "wrote past" in stray["message"]
    for body, words in {
        "mov x19, 0": "x19 is callee-saved",
        "fmov d9, xzr": "d9 is callee-saved",
        "sub sp, sp, 16": "sp came back 16 bytes too low",
        "lsr w0, w0, 1": "bits of x0 above",
        "mov x1, 0x400000;msr fpcr, x1": "fpcr",
    }.items():
        assert words in problem(arm(f"{body};ret", "char f(char c)", 200))["message"]
    assert problem(arm("nop;b .", "void f(void)", "--timeout", 0.3))["site"]["line"] == 4


def test_an_unsaved_link_register_is_named(arm):
    assert "overwrites x30" in problem(arm("bl g;ret;g: ret", "void f(void)", "--timeout", 0.3))["message"]
