"""What a called function does to the world happens once, and the further checks still work or say that they did not."""

import os
import shutil
import signal
import sys
from array import array

import pytest

import subfloor
from subfloor.features.lab import seccomp

HEADERS = ("stdio", "stdlib", "fcntl", "unistd", "signal", "pthread", "sys/mman")
HEAD = "".join(f"#include <{name}.h>\n" for name in HEADERS)
APPEND = 'FILE *f = fopen("log", "a"); fputs("x", f); fclose(f);'
PROTOTYPE = "int f(int x, const int a[1])"
TARGETS = [
    pytest.param([], id="native"),
    pytest.param(
        ["--target", "aarch64"],
        id="qemu",
        marks=pytest.mark.skipif(not shutil.which("qemu-aarch64"), reason="needs qemu-user"),
    ),
]


@pytest.fixture
def called(cli, write):
    def called(body, *words, before="", x=1):
        write("f.c", f"{HEAD}{before}\n{PROTOTYPE} {{ {body} return x; }}")
        outcome = cli("call", "f.c", PROTOTYPE, x, "[1]", "--json", *words)
        assert outcome.status in (0, 1), outcome.err
        return outcome.json

    return called


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "body",
    [
        APPEND,
        'system("printf x >> log");',
        'int d = open("log", O_RDWR); ftruncate(d, 1); char *p = mmap(0, 1, 3, MAP_SHARED, d, 0); *p += 120;',
    ],
    ids=["file", "child", "mapping"],
)
def test_an_effect_happens_once(called, tmp_path, body, target):
    (tmp_path / "log").touch()
    report = called(body, *target)
    assert (tmp_path / "log").read_text() == "x"
    assert (report["result"], report["problems"]) == (1, []) and "not checked" in report["unchecked"]


def test_a_rotated_file_keeps_its_backup(cli, write, tmp_path):
    write("data", "precious")
    write("f.c", HEAD + 'void rotate(int x) { rename("data", "data.1"); fclose(fopen("data", "w")); }')
    outcome = cli("call", "f.c", "void rotate(int x)", 1)
    assert (tmp_path / "data.1").read_text() == "precious"
    assert outcome.status == 0 and "acts outside its process" in " ".join(outcome.out.split())


def test_a_constructor_runs_once(called, tmp_path):
    report = called("", before=f"__attribute__((constructor)) static void start(void) {{ {APPEND} }}")
    assert (tmp_path / "log").read_text() == "x" and "loading it" in report["unchecked"]


def test_a_signal_is_sent_once(called):
    got = []
    before = signal.signal(signal.SIGUSR1, lambda *_: got.append(1))
    try:
        called("kill(x, SIGUSR1); usleep(20000);", x=os.getpid())
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert got == [1]


@pytest.mark.parametrize("target", TARGETS)
def test_a_pipe_is_read_once(called, tmp_path, target):
    os.mkfifo(tmp_path / "pipe")
    with open(tmp_path / "pipe", "r+b", buffering=0) as pipe:
        pipe.write(b"abcdefghijklmnopqrstuvwxyz")
        report = called('read(open("pipe", O_RDONLY), &x, 1);', *target)
        assert pipe.read(1) == b"b"
    assert (report["result"], report["problems"]) == (ord("a"), []) and report["unchecked"]


@pytest.mark.parametrize("target", TARGETS)
def test_printing_memory_and_threads_leave_the_checks_possible(called, target):
    body = 'pthread_t t; pthread_create(&t, 0, (void *)malloc, (void *)99); pthread_join(t, 0); puts("hi");'
    report = called(body, *target)
    assert (report["stdout"], report["problems"], report["unchecked"]) == ("hi\n", [], None)
    assert called(body + "x += a[-1];", *target)["problems"][0]["offset"] == -4


def test_a_stray_read_before_the_effect_is_found(called, tmp_path):
    assert called("x = ((volatile int *)a)[-1];" + APPEND)["problems"][0]["offset"] == -4
    assert (tmp_path / "log").read_text() == "x"


def test_a_result_that_varies_is_said_to_be_unchecked(called):
    assert "varies" in called("x = getpid();")["unchecked"]


def test_without_seccomp_it_is_called_once(called, monkeypatch, tmp_path):
    def refuse():
        raise OSError

    monkeypatch.setattr(seccomp, "sealer", lambda: refuse)
    assert "no seccomp" in called(APPEND)["unchecked"]
    assert (tmp_path / "log").read_text() == "x"


def test_python_calls_once_for_each_input(write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with subfloor.native(write("f.c", f"{HEAD}int f(int x) {{ {APPEND} return x; }}"), "int f(int x)") as function:
        assert function(3) == 3
        with pytest.warns(RuntimeWarning, match="not checked"):
            assert function.test(lambda x: x, cases=4) == 4
    assert (tmp_path / "log").read_text() == "x" * 5


def test_padding_that_hides_a_read_is_named(called):
    assert "just past the end of a" in called("", "--align", 16)["unchecked"]


@pytest.mark.parametrize(("body", "count"), [("call labs", 1), ("push rax\ncall labs\npop rcx", 0), ("jmp labs", 0)])
def test_a_misaligned_call_is_found_though_it_does_not_crash(cli, write, body, count):
    report = cli("call", write("f.asm", f"extern labs\nf:\n{body}\nret\n"), "long f(long x)", -3, "--json").json
    assert report["result"] == 3
    assert ["16-byte boundary" in problem["message"] for problem in report["problems"]] == [True] * count


@pytest.mark.parametrize("has_numpy", [True, False])
def test_no_write_is_lost_between_overlapping_arrays(write, monkeypatch, has_numpy):
    if not has_numpy:
        monkeypatch.setitem(sys.modules, "numpy", None)
    prototype, data = "void f(int a[2], int b[2])", memoryview(array("i", [0] * 4))
    with subfloor.native(write("f.c", prototype + "{ a[1] = 1; b[1] = 2; }"), prototype) as function:
        with pytest.raises(subfloor.SubfloorError, match="share memory"):
            function(data[:2], data[1:3])
        function(data[:2], data[2:])
    assert data.tolist() == [0, 1, 0, 2]
