"""What is remembered of a large input never changes an answer, whatever changed in between."""

import json
import pickle
import random
import re

import pytest

from subfloor.analysis.control import recovery
from subfloor.facts import sweep
from subfloor.facts.sweep.cache import unpack
from subfloor.host import parallel
from subfloor.loading.nvidia import CubinUnit
from subfloor.model.program import Function, Input
from subfloor.operations import inspect
from subfloor.operations.check import CheckRequest, check

GCCS = ["gcc", "aarch64-linux-gnu-gcc"]
QUESTIONS = [
    ("check", "-e", "not spills and loops < 2", "-e", 'vectorized or calls_to("sink*")', "-e", "abi_ok", "--json"),
    ("inspect", "--json"),
]
BODIES = [
    "for (int i = 0; i < n; i++) a[i] = a[i] * {k}.5f + b[i];",
    "float s = 0; for (int i = 0; i < n; i++) s += a[i] * {k}; b[0] = s;",
    "for (int i = 0; i < n; i++) {{ if (a[i] > {k}) fail(); b[i] = helper(a[i]); }}",
    "for (int i = 0; i < n; i++) a[i] = sink(b[i] + {k}) + counter++;",
    "switch (n) {{ case 0: a[1] = {k}; break; case 1: sink(2); break; case 2: b[3] = 1; break; case 3: sink(*a); break;"
    " case 4: while (sink(*b++)); break; case 5: a[7] = b[2]; }}",
]


@pytest.fixture(autouse=True)
def analysed(monkeypatch, tmp_path):
    """Every input counts as large. Gives the functions whose control flow was worked out in this process."""
    monkeypatch.setattr(sweep, "LEAST_SECONDS", 0)
    monkeypatch.setattr(inspect, "_MAX_SIMULATED", 0)
    monkeypatch.setenv("SUBFLOOR_CACHE", str(tmp_path / "cache"))
    names, original = [], recovery.Control.__init__

    def noting(self, function, *rest):
        names.append(Function(*function).symbol)  # To ask the function itself would tie its answers to its name.
        original(self, function, *rest)

    monkeypatch.setattr(recovery.Control, "__init__", noting)
    return names


@pytest.fixture
def ask(cli, monkeypatch, analysed):
    def ask(command, *words, path="a.so"):
        """The output, which must be what it is with nothing remembered, and the functions that were analysed."""
        with monkeypatch.context() as patch:
            patch.setattr(sweep, "LEAST_SECONDS", 1e9)
            cold = cli(command, path, "-j", "1", *words)
        analysed.clear()
        warm = cli(command, path, "-j", "1", *words)
        assert (warm.status, warm.out) == (cold.status, cold.out)
        assert warm.status != 2, warm.err
        return warm.out, set(analysed)

    return ask


def library(bodies):
    head = "float sink(float); void abort(void); static int counter;\n"
    head += "__attribute__((noipa)) static void fail(void) { abort(); }\n"
    head += "__attribute__((noipa)) static float helper(float x) { return x * x; }\n"
    return head + "".join(f"void f{n}(float *a, float *b, int n) {{ {body} }}\n" for n, body in enumerate(bodies))


@pytest.mark.parametrize("gcc", GCCS)
def test_only_what_changed_is_analysed_again(ask, write, run, gcc):
    bodies = [BODIES[n % 4].format(k=n) for n in range(8)]

    def build():
        run(gcc, "-O3", "-shared", "-fPIC", "-fno-toplevel-reorder", write("a.c", library(bodies)), "-o", "a.so")

    build()
    assert {"f0", "f7"} <= ask("inspect", "--json")[1]
    assert not ask("inspect", "--json")[1]
    assert not ask("check", "-e", "not spills or not vectorized")[1]
    bodies[1] += "for (int i = 0; i < n; i++) b[i * n] += b[i];"
    build()
    again = {name for name in ask("inspect", "--json")[1] if re.fullmatch(r"f\d", name)}
    assert "f1" in again and len(again) <= 3


def test_equal_functions_are_analysed_once_unless_their_names_matter(ask, write, run):
    def functions(names, body):
        return "".join(f".globl {n}; .type {n}, @function; {n}: {body}; .size {n}, .-{n}\n" for n in names)

    sound = functions(["a", "b", "_start", "c"], "1: dec %edi; jnz 1b; ret")
    broken = functions(["d", "OUTLINED_1", "e"], "xor %ebx, %ebx; ret")
    run("gcc", "-shared", "-nostdlib", write("a.s", sound + broken), "-o", "a.so")
    out, analysed = ask("inspect", "--json")
    verdicts = {function["name"]: function["facts"]["abi_ok"] for function in json.loads(out)["functions"]}
    assert verdicts == {"a": True, "b": True, "_start": False, "c": True, "d": False, "OUTLINED_1": None, "e": False}
    assert len(analysed & {"a", "b", "c"}) == 1


@pytest.mark.parametrize("seed", range(4))
def test_seeded_edits_give_the_answers_of_a_first_run(ask, write, run, seed):
    rng = random.Random(seed)
    flags = [GCCS[seed % 2], rng.choice(["-O1", "-O2", "-O3"]), *rng.choice([[], ["-g"], ["-s"]])]
    bodies = [body.format(k=rng.randrange(9)) for body in BODIES]
    for _ in range(3):
        run(*flags, "-shared", "-fPIC", write("a.c", library(bodies)), "-o", "a.so")
        for question in rng.sample(QUESTIONS, 2):
            ask(*question)
        bodies[rng.randrange(len(bodies))] = rng.choice(BODIES).format(k=rng.randrange(9))


ASSEMBLY = """
.intel_syntax noprefix
.text
{padding}
.globl f; .type f, @function
f:  push rbx
    test edi, edi
    jz 2f
1:  call {callee}
2:  jmp 1b
.size f, .-f
.type local, @function
local: {local}
.size local, .-local
.globl g; .type g, @function
g:  and edi, 1
    lea rdx, [rip + table]
    movsxd rax, dword ptr [rdx + 4 * rdi]
    add rax, rdx
    jmp rax
.Lback: dec esi
    jnz .Lback
.Lout: ret
.size g, .-g
.section .rodata
table: .long .Lout - table, {entry} - table
.section .note.GNU-stack, "", @progbits
"""


@pytest.mark.parametrize("padding", ["", ".type h, @function; h: .fill 47, 1, 0x90; ret; .size h, .-h"])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"callee": "puts@PLT"}, {"callee": "abort@PLT"}),
        ({"local": "ret; nop"}, {"local": "ud2"}),
        ({"entry": ".Lback"}, {"entry": ".Lout"}),
    ],
    ids=["relocation", "callee", "table"],
)
def test_equal_bytes_are_no_key(ask, write, run, before, after, padding):
    plain, holding = {"padding": "", "callee": "local", "local": "ret; nop", "entry": ".Lback"}, []
    for changes in (before, {**after, "padding": padding}):
        run("gcc", "-shared", "-nostdlib", write("a.s", ASSEMBLY.format(**plain | changes)), "-o", "a.so")
        results = json.loads(ask("check", "-f", "[fg]", "-e", "loops == 1", "--json")[0])["results"]
        holding.append(sum(result["verdict"] == "holds" for result in results))
    assert holding == [2, 1]


def test_debug_information_and_source_are_part_of_the_key(ask, write, run):
    text, outputs = library([BODIES[1].format(k=3)]), []
    for flags, source in (([], text), (["-g"], text), (["-g"], "\n\n" + text)):
        run("gcc", "-O2", "-shared", "-fPIC", *flags, write("a.c", source), "-o", "a.so")
        outputs.append(ask("inspect", "--json")[0])
    source = write("a.c", "\n\n" + text.replace("for (", "while ("))
    outputs.append(ask("inspect", "--json")[0])
    source.unlink()
    outputs.append(ask("inspect", "--json")[0])
    assert len(set(outputs)) == len(outputs)


def test_a_damaged_cache_is_only_a_miss(ask, write, run, tmp_path):
    run("gcc", "-O2", "-shared", "-fPIC", write("a.c", library([BODIES[0].format(k=1)])), "-o", "a.so")
    ask("inspect", "--json")
    for entry in (tmp_path / "cache").iterdir():
        entry.write_bytes(entry.read_bytes()[:-9])
    assert "f0" in ask("inspect", "--json")[1]


def test_the_cache_gives_plain_records_alone():
    with pytest.raises(pickle.UnpicklingError):
        unpack(pickle.dumps(print))


@pytest.mark.parametrize("question", [*QUESTIONS, ("inspect", "--summary"), ("check", "-e", "vectorized")])
def test_every_core_gives_what_one_does(cli, write, run, monkeypatch, tmp_path, question):
    monkeypatch.setattr(parallel, "LEAST_SECONDS", 0)
    bodies = [BODIES[n % 5].format(k=n) for n in range(25)]
    run("gcc", "-O2", "-g", "-shared", "-fPIC", write("a.c", library(bodies)), "-o", "a.so")
    outputs = set()
    for jobs in "13":
        monkeypatch.setenv("SUBFLOOR_CACHE", str(tmp_path / jobs))
        outputs.add(cli(question[0], "a.so", "-j", jobs, *question[1:]).out)
    assert len(outputs) == 1 and re.search(r"\bf\d", outputs.pop())


KERNELS = """#include <mma.h>
using namespace nvcuda::wmma;
__global__ void plain(float *a) { a[threadIdx.x] *= 2; }
__global__ void product(const half *a, float *c) {
    fragment<matrix_a, 16, 16, 16, half, row_major> x; fragment<matrix_b, 16, 16, 16, half, col_major> y;
    fragment<accumulator, 16, 16, 16, float> z;
    fill_fragment(z, 0); load_matrix_sync(x, a, 16); load_matrix_sync(y, a, 16); mma_sync(z, x, y, z);
    store_matrix_sync(c, z, 16, mem_row_major);
}"""


def test_only_kernels_that_are_cited_are_disassembled(write, monkeypatch):
    given, decoded, original = Input(str(write("a.cu", KERNELS))), [], CubinUnit.decode
    monkeypatch.setattr(CubinUnit, "decode", lambda unit, f, *rest: decoded.append(f) or original(unit, f, *rest))
    request = CheckRequest(given, ("tensor_cores and not spills and registers < 99",), cite_limit=0)
    verdicts = {result.function.partition("(")[0]: result.verdict for result in check(request).results}
    assert verdicts == {"plain": "fails", "product": "holds"} and not decoded
    cited = [item for result in check(request._replace(cite_limit=1)).results for item in result.evidence]
    assert any("HMMA" in item.summary and item.instructions for item in cited)


@pytest.mark.parametrize(
    ("flags", "steps", "outside"),
    [
        ("-gsplit-dwarf", [], "a.dwo"),
        ("-gsplit-dwarf -gdwarf-4", ["dwp -e a.so", "rm a.dwo"], "a.so.dwp"),
        ("", ["cp a.so twin.so", "dwz -m shared.debug a.so twin.so"], "shared.debug"),
        ("", ["objcopy --only-keep-debug a.so a.debug", "objcopy -g --add-gnu-debuglink=a.debug a.so"], "a.debug"),
    ],
)
def test_debug_files_that_come_and_go(ask, write, run, flags, steps, outside):
    text = "#include <stdio.h>\nstatic int twice(int x) { return 2 * x; }\nint f(FILE s) { return twice(s._flags); }"
    run("gcc", "-O2", "-g", "-fPIC", *flags.split(), "-c", write("a.c", text))
    for step in ["gcc -shared a.o -o a.so", *steps]:
        run(*step.split())
    question = ("check", "-f", "f", "-e", 'inlined("twice")', "--json")
    assert '"verdict": "holds"' in ask(*question)[0]
    assert ask(*question)[1] == set()
    run("mv", outside, "aside")
    assert '"verdict": "unknown"' in ask(*question)[0]
    run("mv", "aside", outside)
    assert '"verdict": "holds"' in ask(*question)[0]
