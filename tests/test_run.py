"""`run` and `trace`: programs, fragments, crashes and limits, on the real CPU and under qemu."""

import os
import random
import signal
import struct
import subprocess
import sys
import time

import pytest
from support import ROOT, assert_refused, tool

from subfloor.arch import native
from subfloor.features.lab.elements import Element, declared, numbers
from subfloor.features.lab.machines import MACHINES
from subfloor.features.lab.ptrace import traced
from subfloor.features.lab.steps import differing
from subfloor.host.confined import Console
from subfloor.model.limits import Limits

EXAMPLES = ROOT / "examples" / "assembly"
ARM = ("--target", "aarch64")
PRINTF = "default rel\nextern printf\nsection .data\nform db '%g',10,0\nx dq 1.5\nsection .text\n"
PRINT = "lea rdi, [form]\nmovsd xmm0, [x]\nmov eax, 1\ncall printf\n"


@pytest.fixture
def lab(cli, write):
    def lab(text, *options, command="run", name=None):
        source = write(name or ("p.s" if "aarch64" in options else "p.asm"), text)
        outcome = cli(command, source, "--json", *options)
        assert outcome.status != 2, outcome.err
        assert outcome.status == (outcome.json["exit_code"] != 0)
        return outcome.json

    return lab


def subfloor(*words, **options):
    return subprocess.run([sys.executable, "-m", "subfloor", *map(str, words)], capture_output=True, **options)


def test_examples(cli):
    hello = "Hello from the subfloor.\n"
    assert cli("run", EXAMPLES / "hello.asm", "--json").json["stdout"] == hello
    assert cli("run", EXAMPLES / "hello_arm.s", *ARM, "--json").json["stdout"] == hello
    both = cli("run", EXAMPLES / "gcd_main.c", EXAMPLES / "gcd.asm", "--json", "--", "-O1").json
    assert both["stdout"] == "gcd(1071, 462) = 21\n"
    reader = tool(sys.executable, ROOT / "examples/tensor_reader.py", ROOT / "examples/kernels.cu", "sm_80")
    assert "HMMA.16816.F32" in reader and "dim(float4*, int): none" in reader


def test_input_and_output_pass_through_unchanged():
    data = random.Random(1).randbytes(300_000)
    done = subfloor("run", EXAMPLES / "echo.asm", input=data)
    assert (done.returncode, done.stdout == data) == (0, True)
    assert b"exited with status 0" in done.stderr
    assert subfloor("run", EXAMPLES / "echo.asm", input=b"").stdout == b""


def test_a_fragment_shows_registers_and_data(lab):
    report = lab("section .data\nv dq 3, 4, 5\nw dd 1.5\nsection .text\nmov rax, [v+8]\nmov qword [v+16], -1")
    assert (report["ending"]["kind"], report["registers"]["rax"], report["changed"]) == ("end", "0x4", ["rax"])
    assert [(v["name"], v["type"], v["after"]) for v in report["data"]] == [
        ("v", "int64", "[3, 4, -1]"),
        ("w", "float32", None),
    ]


def test_it_starts_at_a_local_start_and_warns_of_the_missing_exit(lab):
    report = lab("double: lea eax, [rdi+rdi]\nret\n_start: mov edi, 21\ncall double")
    assert report["registers"]["rax"] == "0x2a" and "never exits" in report["notes"][0]


@pytest.mark.parametrize("cc", ["gcc", "bundled"])
def test_gnu_syntax(lab, cc):
    report = lab("movq $6, %rax\nimulq %rax, %rax\n", "--cc", cc, command="trace", name="p.s")
    assert [step["instruction"] for step in report["steps"]] == ["mov $6, %rax", "imul %rax, %rax"]
    assert report["registers"]["rax"] == "0x24"


def test_exit_status_and_arguments(lab):
    report = lab(
        "_start: mov rdi, [rsp]\nmov ecx, 5000\nl: dec ecx\njnz l\nmov eax, 60\nsyscall", "--arg", "a", "--arg=b"
    )
    assert (report["exit_code"], report["registers"]["rax"]) == (3, "0x3c")


@pytest.mark.parametrize(
    "text", [f"{PRINTF}{PRINT}", f"{PRINTF}global main\nmain: push rbx\n{PRINT}pop rbx\nxor eax, eax\nret"]
)
def test_the_c_library_is_one_step_and_loses_no_output(lab, text):
    report = lab(text, command="trace")
    assert (report["stdout"], report["exit_code"]) == ("1.5\n", 0)
    assert [(step["instruction"], step["changed"]["rax"]) for step in report["steps"] if step["library"]] == [
        ("call printf", "0x4")
    ]


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("mov eax, [rbx]", 1, "A pointer is null"),
        ("_start: nop\nret", 2, "Nothing called _start"),
        ("call f\ncall g\nf: ret\ng: push 5\nret", 5, "which is no return address"),
        ("mov ecx, 9000\nl: dec ecx\njnz l\npush 7\nret", 5, "which is no return address"),
        ("mov rax, 1 << 60\npush rax\nret", 3, "no return address"),
        ("mov rax, 1 << 60\njmp rax", 2, "no address"),
        ("section .data\nx dd 1\nsection .text\njmp x", 4, "x, which is data"),
        ("mov edx, 9\nmov ecx, 3\ndiv ecx", 3, "edx is the upper half of the dividend, and is not zero"),
        ("mov r9, 1 << 32\nidiv r9d", 2, "divides by zero"),
        ("mov ebx, 1\ndiv bh", 2, "divides by zero"),
        ("mov eax, 1 << 31\ncdq\nmov esi, -1\nidiv esi", 4, "most negative"),
        ("section .rodata\nx dd 1\nsection .text\ninc dword [x]", 4, "read-only section .rodata"),
        ("movaps xmm0, [rsp+4]", 1, "multiple of 16"),
        ("f: call f", 1, "stack overflowed"),
        ("section .bss\nb resq 4\nsection .text\nmov edi, b\nl: stosq\njmp l", 5, "past the end of b"),
        ("nop\nm db 'hello world'", 2, "ran into data"),
        ("nop\nx dd 5\nmov eax, [x]\nhlt", 2, "ran into data"),
        ("op: db 0x90\nmov eax, [0]", 2, "address 0x0"),
        ("nop\nhlt", 2, "Only the kernel"),
        ("int 0x21", 1, "DOS"),
        ("nop\nint3\nnop", 2, "breakpoint"),
        ("ud2", 1, "always traps"),
        ("vprotb xmm0, xmm1, 1", 1, "This CPU lacks xop"),
        (f"{PRINTF}global main\nmain:\n{PRINT}ret", 12, "8 bytes off a 16-byte boundary"),
        ("extern puts\nmov ecx, 9000\nl: dec ecx\njnz l\nmov edi, 9\ncall puts", 6, "inside the library"),
    ],
)
def test_a_crash_is_located_and_explained(lab, text, line, words):
    ending = lab(text)["ending"]
    assert (ending["kind"], ending["place"]["line"]) == ("crash", line) and words in ending["message"]
    assert ending["place"]["source"] == text.split("\n")[line - 1]


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("mov x1, #8\nldr x0, [x1]", 2, "address 0x8"),
        ("_start: nop\nret", 2, "Nothing called _start"),
        ("nop\nbrk #0", 2, "breakpoint"),
        ("f: stp x29, x30, [sp, #-16]!\nbl f", 1, "stack overflowed"),
    ],
)
def test_arm_crashes(lab, text, line, words):
    ending = lab(text, *ARM)["ending"]
    assert (ending["kind"], ending["place"]["line"]) == ("crash", line) and words in ending["message"]


@pytest.mark.parametrize(("text", "options"), [("nop\nl: inc eax\njmp l", ()), ("nop\nl: add x0, x0, 1\nb l", ARM)])
def test_an_endless_loop_is_stopped_and_located(lab, text, options):
    report = lab(text, "--timeout", "0.5", *options)
    assert (report["exit_code"], report["ending"]["kind"]) == (None, "time")
    assert "lines 2 to 3" in report["ending"]["message"]


def test_ctrl_c_ends_a_running_program(write):
    text = "mov ecx, 9000\nl: loop l\nmov eax, 1\nmov edi, 1\nmov rsi, rsp\nmov edx, 1\nsyscall\njmp $"
    command = [sys.executable, "-m", "subfloor", "run", str(write("p.asm", text)), "--timeout", "100"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as running:
        try:
            running.stdout.read(1)
            running.send_signal(signal.SIGINT)
            assert running.wait(30) == 130
        finally:
            running.kill()


@pytest.mark.parametrize("work", ["", "nop\n", "mov x1, #3000\nl: subs x1, x1, #1\nb.ne l\n"])
def test_an_arm_fragment_ends_before_its_literal_pool(lab, work):
    report = lab(f"ldr x0, =0x1122334455667788\n{work}", *ARM)
    assert (report["ending"]["kind"], report["registers"]["x0"]) == ("end", "0x1122334455667788")
    assert report["initial"]["nzcv"] == "0x0"


def test_a_load_from_the_literal_pool_reads_as_it_was_written(lab):
    report = lab(".data\nv: .word 1\n.text\nldr x1, =v\nldr w2, [x1]\n", *ARM, command="trace")
    assert report["steps"][0]["instruction"] == "ldr x1, =v"


def test_a_misaligned_stack_is_pointed_out_under_qemu(lab):
    assert "Line 2 uses sp" in lab("str x0, [sp, #-8]!\nldr x0, [sp], #8\n", *ARM)["notes"][0]
    assert lab("str x0, [sp, #-16]!\nldr x0, [sp], #16\n", *ARM)["notes"] == []


def test_a_missing_dollar_is_named(lab):
    assert "the number itself is $5" in lab("mov 5, %rax\n", name="p.s")["ending"]["message"]


def test_a_crash_in_another_thread_says_so(lab):
    text = """#include <pthread.h>
    void *f(void *p) { return *(void *volatile *)p; }
    int main(void) { pthread_t t; pthread_create(&t, 0, f, 0); return pthread_join(t, 0); }"""
    assert "another thread" in lab(text, name="p.c")["ending"]["message"]


@pytest.mark.parametrize("is_seen", [False, True])
def test_a_program_that_dies_while_paused_keeps_its_registers_and_ends(is_seen):
    for _ in range(20):
        with traced(["/bin/true"], MACHINES[native()], Limits(), Console()) as program:
            before = program.registers()
            os.kill(program.child.pid, signal.SIGKILL)
            if is_seen:
                assert os.WIFSTOPPED(program.child.next_status())
            assert program.registers() == before
        assert program.child.wait() == -signal.SIGKILL


def test_an_arm_loop_is_located_in_a_background_job(lab):
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        report = lab("nop\nl: add x0, x0, 1\nb l", "--timeout", "0.5", *ARM)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert "lines 2 to 3" in report["ending"]["message"]


def test_included_and_common_data_are_shown(lab, write):
    write("table.inc", "section .data\ntable: dd 1.5, 2.5\n")
    report = lab('%include "table.inc"\ncommon total 8:8\nsection .text\nmov dword [table], 0\ninc qword [total]\nret')
    assert {v["name"]: v["after"] for v in report["data"]} == {"table": "[0.0, 2.5]", "total": "1"}
    assert report["changed"] == []


def test_a_wrong_start_is_pointed_out(lab):
    assert "main is not global" in lab("helper: ret\nmain: ret")["notes"][0]
    assert "ran x, which is declared as data" in lab("x db 0x90\nmov eax, 1")["notes"][0]


def test_start_with_the_c_library_needs_only_the_bundled_tools(lab, monkeypatch):
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable))
    data = '.data\nm: .asciz "hi"\n.text\n.globl _start\n'
    report = lab(data + "_start: mov $m, %edi\ncall puts\nmov $3, %edi\ncall exit\n", name="p.s")
    assert (report["stdout"], report["exit_code"], report["initial"]["rdx"]) == ("hi\n", 3, "0x0")


def test_output_and_memory_are_limited(lab):
    flood = (
        "section .bss\nb resb 65536\nsection .text\nl: mov eax, 1\nmov edi, 1\nmov esi, b\nmov edx, "
        "65536\nsyscall\njmp l"
    )
    report = lab(flood)
    assert (report["ending"]["kind"], len(report["stdout"])) == ("output", 16 << 20)
    report = lab("mov eax, 9\nmov esi, 1 << 30\nmov edx, 3\nmov r10d, 0x22\nsyscall", "--memory", "64")
    assert "mmap" in report["notes"][0] and "ENOMEM" in report["notes"][0]


def test_a_forked_child_does_not_outlive_the_run(lab):
    report = lab("mov eax, 57\nsyscall\nmov rbx, rax\ntest eax, eax\nl: jz l")
    pid = int(report["registers"]["rbx"], 16)
    for _ in range(500):
        try:
            with open(f"/proc/{pid}/stat") as file:
                if file.read().rpartition(") ")[2].startswith("Z"):
                    return
        except OSError:
            return
        time.sleep(0.01)
    pytest.fail("the child is still running")


def test_a_trace_shows_flags_stack_lanes_and_system_calls(lab):
    steps = lab(
        """
        section .data
        a dd 1, 2, 3, 4, 5, 6, 7, 8
        s db "hi"
        section .bss
        t resb 8
        section .text
        cmp eax, 1
        push 9
        vmovups ymm1, [a]
        vcvtdq2ps ymm2, ymm1
        mov esi, s
        mov edi, t
        mov ecx, 2
        rep movsb
        mov eax, 1
        mov edi, 1
        mov esi, t
        mov edx, 2
        syscall
        pushf
        pop rbx
        """,
        command="trace",
    )["steps"]
    assert len(steps) == 15
    assert steps[0]["flags"] == {"CF": True, "PF": True, "AF": True, "SF": True}
    assert [(w["place"], w["value"], w["on_stack"]) for w in steps[1]["memory"]] == [("rsp", "9", True)]
    assert steps[2]["lanes"]["ymm1"] == {"type": "int32", "values": list("12345678")}
    assert steps[3]["lanes"]["ymm2"] == {"type": "float32", "values": [f"{n}.0" for n in range(1, 9)]}
    assert [(w["place"], w["value"]) for w in steps[7]["memory"]] == [("t", '"hi"')]
    arguments = {"fd": "1", "buffer": '"hi"', "count": "2"}
    assert steps[12]["syscall"] == {"name": "write", "arguments": arguments, "result": "2", "error": None}
    # Stepping sets the trap flag, which the program must not see.
    assert not (int(steps[12]["changed"]["r11"], 16) | int(steps[14]["changed"]["rbx"], 16)) & 0x100


def test_an_arm_trace(lab):
    text = ".data\nv: .float 1, 2, 3, 4\n.text\nldr x3, =v\nldr q0, [x3]\nfmul v0.4s, v0.4s, v0.4s\nstr q0, [x3]\n"
    report = lab(text + "mov x8, 172\nsvc 0\nmov x0, 4\nmov x8, 93\nsvc 0\n", *ARM, command="trace")
    steps = report["steps"]
    assert (len(steps), report["exit_code"], steps[5]["syscall"]["name"]) == (9, 4, "getpid")
    assert steps[2]["lanes"]["v0"]["values"] == ["1.0", "4.0", "9.0", "16.0"]
    assert report["data"][0]["after"] == "[1.0, 4.0, 9.0, 16.0]"


@pytest.mark.parametrize(
    ("text", "options", "register"),
    [
        ("mov ecx, 50\nl: add ebx, ecx\ndec ecx\njnz l\nmov eax, 60\nsyscall", (), "rbx"),
        ("mov x1, 50\nl: add x2, x2, x1\nsubs x1, x1, 1\nb.ne l\nmov x8, 93\nsvc 0", ARM, "x2"),
    ],
)
def test_a_long_trace_is_cut_and_the_program_runs_on(lab, text, options, register):
    report = lab(text, "--steps", "7", *options, command="trace")
    assert (len(report["steps"]), report["truncated"], report["registers"][register]) == (7, True, hex(1275))


def test_steps_agree_with_arithmetic_and_replay_to_the_end(lab):
    rng, names = random.Random(5), ["rax", "rbx", "rcx", "rdx", "r8", "r15"]
    operations = {"add": int.__add__, "sub": int.__sub__, "xor": int.__xor__, "imul": int.__mul__}
    expected = {name: rng.getrandbits(64) for name in names}
    lines = [f"mov {name}, {value}" for name, value in expected.items()]
    for _ in range(300):
        name, (left, right) = rng.choice(list(operations)), rng.sample(names, 2)
        lines.append(f"{name} {left}, {right}")
        expected[left] = operations[name](expected[left], expected[right]) % 2**64
    report = lab("\n".join(lines), command="trace")
    replayed = report["initial"]
    for step in report["steps"]:
        replayed |= step["changed"]
    assert [step["line"] for step in report["steps"]] == list(range(1, len(lines) + 1))
    assert {n: int(replayed[n], 16) for n in names} == {n: int(report["registers"][n], 16) for n in names} == expected


def test_differences_and_floats_read_back():
    rng = random.Random(2)
    for _ in range(300):
        old, new = (bytes(rng.choices(b"\0\0\0\0\0\x80", k=12)) for _ in range(2))
        at = [n for n in range(12) if old[n] != new[n]]
        assert differing(old, new) == (range(at[0], at[-1] + 1) if at else range(0))
        data = rng.randbytes(4)
        (text,) = numbers(data, Element("float", 4))
        assert text == "nan" or struct.pack("<f", float(text)) == data


def test_directives_give_types():
    found = declared("a: DD 1.0\nb times 4 dw 0\nc:\n\t.double 1\nd db 1, 2\ne db 'x'\nf: mov eax, 1")
    assert {name: str(each.element) for name, each in found.items()} == {
        "a": "float32", "b": "int16", "c": "float64", "d": "uint8", "e": "text",
    }  # fmt: skip


@pytest.mark.parametrize(
    "encode", [lambda t: t.replace("\n", "\r\n").encode("utf-8-sig"), lambda t: t.upper().encode("utf-16")]
)
def test_files_as_people_save_them(cli, tmp_path, encode):
    path = tmp_path / "my lesson 1.ASM"
    path.write_bytes(encode("\tmov ebx, 3\n\tmov eax, [rbx]\n"))
    report = cli("run", path, "--json").json
    assert report["registers"]["rbx"] == "0x3"
    assert (report["ending"]["place"]["file"], report["ending"]["place"]["line"]) == (path.name, 2)


def test_refusals(cli, write):
    assert_refused(cli("run", write("a.asm", "extern missing\ncall missing")), "Nothing defines missing")
    assert_refused(cli("run", write("b.asm", "section .data\nmov eax, 1")), "no instructions in .text")
    assert_refused(cli("run", write("c.c", "int f(void) { return 1; }")), "There is no main")
    assert_refused(cli("run", sys.executable), "subfloor call")
    assert_refused(cli("run", write("d.asm", "nop"), "--timeout", "0"), "--timeout must be above 0")
    assert_refused(cli("trace", "d.asm", "--steps", "0"), "--steps")
    assert_refused(
        cli("run", write("e.asm", "section .bss\nresb 1 << 30\nsection .text\nnop"), "--memory", "8"), "--memory"
    )
