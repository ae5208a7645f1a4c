"""Every expectation that was written is judged, on the code that it is about, or is an error that gives its line."""

import random
import re

import pytest
from support import assert_holds, assert_refused, verdicts

from subfloor.analysis.body import Body
from subfloor.facts.selection import Selector
from subfloor.features.check.judge import Judge
from subfloor.features.check.notes import notes_in
from subfloor.host import files
from subfloor.loading import load
from subfloor.model.program import Input
from subfloor.operations.study import StudyRequest, study

# In these sources, `@` starts a line that says what a comment there is about: a function, the loop of one (`f*`),
# or nothing (`!`). Alone it is a comment on lines of its own, and after code it trails.
C_HEADER = """\
@declared
int declared(int x);
@!
int elsewhere(int x);
static inline __attribute__((always_inline)) void step(volatile int *a, int n) {
    @user*
    while (a[n]) n++;
}
@!
static inline int unused(int x) { return x; }
"""
C = """\
#include "part.h"
const char *text = "// subfloor: spills";
@!
#define EACH(n) for (int i = 0; i < n; i++)
@first
int first(volatile int *a) {
    @first*
#pragma GCC unroll 1
    while (*a) a++; @first*
#if 0
    it's "unquoted
    @!
    while (a[1]) a++;
#endif
    @!
    return *a;
}
#if 0
@!
int old(void) { return 1; }
#endif
int
@declared
declared(int x) { @declared
    return x * 7;
}
void user(volatile int *a, int n) { step(a, n); }
@!
"""
GPU_HEADER = """\
__device__ __forceinline__ void step(volatile int *a) {
    @user*
    while (*a) a++;
}
@!
template <class T> __device__ T unused(T x) { return x; }
"""
GPU = """\
#include "part.h"
@first
extern "C" __global__ void first(volatile int *a) { @first
    @first*
    while (*a) a++; @first*
}
extern "C" __global__ void user(volatile int *a) { step(a); }
@!
"""
RUST_MODULE = """\
@other
#[no_mangle]
pub fn other(x: u32) -> u32 { x * 7 }
"""
RUST = """\
mod part;
pub const TEXT: &str = "
// subfloor: spills";
/* /* nested */ " */
@first
#[no_mangle]
@first
pub unsafe fn first(mut a: *const u32) -> u32 {
    @first*
    while a.read_volatile() != 0 { @first*
        a = a.add(1);
    }
    @!
    *a
}
#[cfg(any())]
@!
pub fn old() {}
"""
TRITON = """\
import triton
import triton.language as tl
TEXT = '''
# subfloor: spills
'''
@!
LIMIT = 3
@first
@triton.jit
@first
def first(a,
          n): @first
    @!
    total = 0
    @first*
    for i in range(n): @first*
        total += tl.load(a + total)
    tl.store(a, total)
@!
"""
PTX = """\
.version 7.0
.target sm_80
.address_size 64
@first
.visible
.entry first(.param .u64 p) @first
{
@first
.reg .u32 %r; .reg .pred %p; .reg .u64 %a;
ld.param.u64 %a, [p];
@!
add.u64 %a, %a, 4;
@first*
AGAIN: @first*
@first*
ld.volatile.global.u32 %r, [%a];
setp.ne.u32 %p, %r, 0;
 @%p bra AGAIN;
ret;
}
.visible .entry second() { ret; }
@!
"""
NASM_INCLUDE = """\
%macro begin 1
align 16
global %1
%1:
    push rax
%endmacro
section .text
global included
@included
included:
    ret
"""
NASM = """\
%include "part.inc"
section .data
@!
text: db "; subfloor: spills"
section .text
global bare, under
@declared
begin declared @declared
@declared
    pop rax
    @!
    nop
    ret
@bare
bare
@bare*
.again: @bare*
@bare*
    dec edi
    jnz .again
    ret
under:
@under
    ret
%macro make 1
@made
begin %1
    pop rax
    ret
%endmacro
make made
%if 0
@!
old:
    ret
%endif
@chosen
%if 0
begin rejected
%else
begin chosen
%endif
    pop rax
    ret
@!
"""
GNU_INCLUDE = """\
.macro begin name
.section .text.\\name, "ax"
.p2align 4
.globl \\name
\\name:
.endm
.text
.globl included
@included
included:
    ret
"""
GNU = """\
#include "part.h"
#define ENTRY(name) .globl name; .type name, %function; name:
.data
@!
text: .ascii "/* subfloor: spills */"
.text
@entered
ENTRY(entered) @entered
@entered
    nop
    STEP
    @!
    STEP
    ret
@declared
begin declared
    STEP
@declared*
1: @declared*
@declared*
    STEP
    AGAIN 1b
    ret
.globl under
under:
@under
    ret
.macro make name
@made
begin \\name
    ret
.endm
make made
#if 0
@!
old:
    ret
#endif
.globl last
last:
    ret
@!
"""
X86 = GNU.replace("STEP", "decl %edi").replace("AGAIN", "jnz")
ARM = GNU.replace("STEP", "subs x0, x0, #1").replace("AGAIN", "b.ne")
SLASHES = ("//", "///", "//!", "///<", "/*")
LANGUAGES = {
    "c": (Input("a.c"), {"a.c": C, "part.h": C_HEADER}, SLASHES),
    "c++": (Input("a.cpp", "bundled"), {"a.cpp": C, "part.h": C_HEADER}, SLASHES),
    "cuda": (Input("a.cu", "bundled"), {"a.cu": GPU, "part.h": GPU_HEADER}, SLASHES),
    "hip": (Input("a.hip", "bundled"), {"a.hip": GPU, "part.h": GPU_HEADER}, SLASHES),
    "rust": (Input("a.rs"), {"a.rs": RUST, "part.rs": RUST_MODULE}, ("//", "/*")),
    "triton": (Input("a.py", flags=("--signature=*i32,i32",)), {"a.py": TRITON}, ("#", "##")),
    "ptx": (Input("a.ptx", "bundled"), {"a.ptx": PTX}, ("//", "/*")),
    "nasm": (Input("a.asm"), {"a.asm": NASM, "part.inc": NASM_INCLUDE}, (";", ";;")),
    "gnu": (Input("a.S", "gcc"), {"a.S": X86, "part.h": GNU_INCLUDE}, ("//", "/*", "#")),
    "aarch64": (Input("a.S", "bundled", "aarch64"), {"a.S": ARM, "part.h": GNU_INCLUDE}, ("//", "/*")),
}
MARKS = ("subfloor: ", "subfloor:", "SUBFLOOR : ", "subfloor ", "subfloor; ", "subfloor:: ", "Hot. Subfloor: ")
PROSE = ("subfloor reads this file", "Checked by subfloor: see the manual", "Write `subfloor: calls == 0` there")


def comment(chance, leaders, number, trails):
    """Its lines, and which of them has the mark."""
    leader, mark = chance.choice(leaders), chance.choice(MARKS)
    mark = f"NOLINT {'//' if leader == '/*' else leader} subfloor: " if chance.random() < 0.2 else mark
    texts = chance.choice(
        [["calls >= 0 and calls != {}"], ["calls >= 0", "and calls != {}"], ["calls >= 0 and", "calls != {}"]]
    )
    first, *rest = (text.format(number) for text in ([" ".join(texts)] if trails else texts))
    before, after = ([] if trails else chance.sample(PROSE, chance.randrange(2)) for _ in range(2))
    lines = [*before, mark + first, *rest, *after]
    if leader != "/*":
        return [f"{leader} {line}" for line in lines], len(before)
    return ("/* " + chance.choice(["\n * ", "\n   "]).join(lines) + " */").split("\n"), len(before)


def commented(chance, name, template, leaders, written):
    lines = []
    for line in template.splitlines():
        slot = re.fullmatch(r"(.*)@(!|\w+\*?)", line)
        code = slot[1] if slot else line
        if slot and chance.random() < 0.8:
            number = 100 + len(written)
            texts, offset = comment(chance, leaders, number, trails=bool(code.strip()))
            written[number] = (f"{name}:{len(lines) + offset + 1}", slot[2])
            lines += [code + text for text in texts]
        else:
            lines.append(code)
    return chance.choice(["\n", "\r\n"]).join([*lines, ""])


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("language", LANGUAGES)
def test_verdicts_and_errors_add_up_to_what_was_written(tmp_path, monkeypatch, language, seed):
    given, templates, leaders = LANGUAGES[language]
    chance, written = random.Random(f"{language}{seed}"), {}
    monkeypatch.chdir(tmp_path)
    for name, template in templates.items():
        (tmp_path / name).write_bytes(commented(chance, name, template, leaders, written).encode())
    judge = Judge()
    judge.add_comments(Selector(load(given)), given)
    refused = [":".join(fault.split(":")[:2]) for fault in judge.faults()]
    judged = [(result.expectation, result.function.partition("(")[0]) for result in judge.report.results]
    assert sorted(refused) == sorted(where for where, about in written.values() if about == "!"), judge.faults()
    assert sorted(judged) == [
        (f"calls >= 0 and calls != {number}", about.rstrip("*"))
        for number, (_, about) in written.items()
        if about != "!"
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("// subfloor calls this a spill", []),
        ("// This is what subfloor calls\n// a spill", []),
        ("// subfloor check a.c -e 'calls == 0'", []),
        ("// See https://example.org/subfloor: vectorized", []),
        ("// uses subfloor::spills", []),
        ("// subfloor: spills\n// and that is why it is slow", ["spills"]),
        ("// subfloor: spills\n// calls ext() twice", ["spills"]),
        ("// subfloor: spills // NOLINT", ["spills"]),
        ("// subfloor: spills // subfloor: vectorized", ["spills", "vectorized"]),
        ("// subfloor: spills\n//\n//   or vectorized", ["spills or vectorized"]),
        ("// subfloor: (spills or\n// vectorized)\n// calls == 0", ["(spills or vectorized)", "calls == 0"]),
        ("// subfloor: calls\n//  <= 2", ["calls <= 2"]),
        ("// subfloor: spills\n// && cals == 0", ["spills && cals == 0"]),
        ("/* subfloor:\n * spills\n */", ["spills"]),
        ('// subfloor: calls_to("a//b")', ['calls_to("a//b")']),
        ("// subfloor vectorised", ["vectorised"]),
        ("// subflor: spills", ["spills"]),
        ("// subfloor\uff1a spills", ["spills"]),
        ("// subfloor = !spills", ["!spills"]),
        ("/** @subfloor spills */", ["spills"]),
    ],
)
def test_expectations_are_told_from_prose(text, expected):
    assert [note.expectation for note in notes_in([(1, text)])] == expected


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("a.c", "#define EACH(n) /* subfloor: spills */ \\\n  while (n--)\nint f(void) { return 1; }", "macro"),
        ("a.c", "// // subfloor: calls == 0\n// void old(void) { g(); }\nvoid f(void) {}", "commented out"),
        ("a.cpp", "void f(int); // subfloor: calls == 0\nvoid f(float);\nvoid f(float) {}", "overloaded"),
        ("a.asm", "global g ; subfloor: abi_ok\nglobal f\nf: ret\ng: mov ebx, 1\nret", "code of g"),
        ("a.S", "/* subfloor: abi_ok */\n#define F(n) n: movl $1, %ebx; ret\n.globl g\ng: ret\nF(f)", "macro"),
    ],
)
def test_a_comment_is_not_judged_on_other_code(cli, write, name, text, said):
    assert_refused(cli("check", write(name, text + "\n")), f"{name}:1:", said)


def test_a_comment_at_the_end_of_a_function_is_not_about_the_next(cli, write):
    text = ".macro end\n.endm\n.globl f, g\nf: movl $1, %ebx\nret\nend # subfloor: abi_ok\ng: ret\n"
    assert_refused(cli("check", write("a.s", text)), "a.s:6:")


@pytest.mark.parametrize("cc", ["gcc", "bundled"])
def test_a_macro_may_put_a_function_in_another_section(cli, write, cc):
    write(
        "m.inc", '.macro make n\n.pushsection .text.x, "ax"\n.globl \\n\n\\n: movl $1, %ebx\nret\n.popsection\n.endm\n'
    )
    write("a.s", '.include "m.inc"\n# subfloor: abi_ok\nmake bad\n.globl good\ngood: ret\n')
    assert verdicts(cli("check", "a.s", "--cc", cc, "--json")) == [("bad", "fails")]


def test_a_label_is_a_function_or_a_loop_as_the_code_has_it(cli, write):
    write(
        "a.asm",
        """
        global f
        ; subfloor: instructions >= 5
        f:
        .top: ; subfloor: instructions == 2
            dec edi
            jnz .top
        again: ; subfloor: instructions == 3
            call helper
            dec esi
            jnz again
            ret
        ; subfloor: instructions == 3 and loops == 1
        helper:
        ; subfloor: instructions == 2
        .spin:
            dec eax
            jnz .spin
            ret
        """,
    )
    assert verdicts(cli("check", "a.asm", "--json")) == [(name, "holds") for name in ("f", "f", "f", "helper", "f")]
    assert len(verdicts(cli("check", "a.asm", "--line", "7", "--json"))) == 1


def test_a_prototype_is_found_in_its_class(cli, write):
    write("a.h", "namespace n { struct A : B {\npublic:\n// subfloor: calls == 0\nint f(int) const;\n}; }\n")
    write(
        "a.cpp",
        'struct B { int f(); };\n#include "a.h"\n'
        "int g();\nint n::A::f(int) const { return g(); }\nint B::f() { return 1; }\n",
    )
    assert verdicts(cli("check", "a.cpp", "--json")) == [("n::A::f(int) const", "fails")]


def test_neighbours_with_like_names_or_no_semicolon_are_told_apart(cli, write):
    write(
        "a.cpp",
        """
        #define MAKE(name) int name(int x) { return x * 3; }
        struct S {
            S();
            ~S(); // subfloor: not spills
            int operator()(int); // subfloor: not spills
        };
        S::S() {}
        S::~S() { asm("nop"); }
        int S::operator()(int x) { return x; }
        // subfloor: not spills
        MAKE(made)
        int after(int x) { return x - 4; }
        """,
    )
    assert list(dict(verdicts(cli("check", "a.cpp", "--json")))) == ["S::~S()", "S::operator()(int)", "made(int)"]


def test_c_may_include_an_inc_file(cli, write):
    write("k.inc", "void f(volatile int *a) {\n// subfloor: loops == 0\nwhile (*a) a++;\n}\n")
    assert verdicts(cli("check", write("a.c", '#include "k.inc"\n'), "--json")) == [("f", "fails")]


def test_a_cuda_header_s_loop_may_share_its_line_number_with_the_call(cli, write):
    loop = "__device__ __forceinline__ void w(float *a, int n) {\n// subfloor: fp64\nwhile (n--) a[n] *= 3;\n}\n"
    write("gr\u00f6\u00dfe.cuh", loop)
    write("a.cu", '#include "gr\u00f6\u00dfe.cuh"\n__global__ void k(float *a, int n) {\n    w(a, n);\n}\n')
    results = cli("check", "a.cu", "--cc", "bundled", "--json").json["results"]
    assert [(r["file"], r["line"], r["verdict"]) for r in results] == [("gr\u00f6\u00dfe.cuh", 3, "fails")]


def test_a_header_over_the_size_limit_is_refused_only_for_its_expectations(cli, write, monkeypatch):
    monkeypatch.setattr(files, "MAX_TEXT_BYTES", 200)
    write("a.c", '#include "big.h"\n// subfloor: calls == 0\nint f(void) { return 1; }\n')
    write("big.h", "\n" * 300 + "int g(void);\n")
    assert_holds(cli("check", "a.c"))
    write("big.h", "\n" * 300 + "// subfloor: spills\nint g(void) { return 2; }\n")
    assert_refused(cli("check", "a.c"), "big.h:300:", "limit")


def test_a_comment_needs_code_in_only_one_configured_build(cli, write):
    write("api.h", "// subfloor: calls == 0\nint f(void);\n// subfloor: calls == 1\nint g(void);\n")
    for name in "fg":
        write(f"{name}.c", f'#include "api.h"\nint {name}(void) {{ return 1; }}\n')
    assert_refused(cli("check", "f.c"), "api.h:3:", "[[check]]")
    assert_holds(cli("check", "f.c", "-f", "f"))
    write("subfloor.toml", '[[check]]\ninput = "*.c"')
    assert verdicts(cli("check", "--json")) == [("f", "holds"), ("g", "fails")]
    assert verdicts(cli("check", "f.c", "--json")) == [("f", "holds")]


def test_a_loop_that_was_not_compiled_passes_nothing(cli, write):
    loop = "#ifdef WIDE\n// subfloor: calls == 0\nwhile (*a) a++;\n#endif\n"
    write("a.c", f"// subfloor: not spills\nint f(volatile int *a) {{\n{loop}return *a;\n}}\n")
    assert_refused(cli("check", "a.c", "-f", "f"), "a.c:4:")
    assert_refused(cli("check", "a.c", "--line", "5", "-e", "calls == 0"), "line 5")
    write("subfloor.toml", '[[check]]\ninput = "a.c"\n[[check]]\ninput = "a.c"\nflags = "-DWIDE"')
    assert verdicts(cli("check", "--json")) == [("f", "holds")] * 3


def test_the_page_goes_on_after_a_mistake_and_reads_headers(write):
    write("a.h", "// subfloor: calls == 1\nint g(void);\n")
    source = write(
        "a.c",
        '#include "a.h"\n// subfloor: spils\nint f(void) { return 1; }\n'
        "// subfloor: not spills\nint g(void) { return 2; }\n",
    )
    seen = study(StudyRequest(Input(str(source))))
    assert [result.verdict for result in seen.results] == ["holds", "fails"]
    assert [diagnostic.line for diagnostic in seen.diagnostics] == [2]


def test_work_grows_with_the_comments_and_not_with_their_square(cli, write, monkeypatch):
    made, make = [], Body.__init__
    monkeypatch.setattr(Body, "__init__", lambda *arguments: made.append(make(*arguments)))
    each = "// subfloor: loops == 1\nvoid f{0}(volatile int *a) {{\n// subfloor: calls == 0\nwhile (a[{0}]) a++;\n}}\n"
    assert len(verdicts(cli("check", write("a.c", "".join(map(each.format, range(30)))), "--json"))) == 60
    assert len(made) <= 4 * 30


TWO = "void sink(void);\n// subfloor: calls == 0\nvoid bad(void) { sink(); }\nvoid good(void) {}\n"
CHECK = '[[{}]]\ninput = "a.c"\nfunction = "{}"\nexpect = "not spills"\n'


def test_an_entry_s_expect_does_not_hide_comments(cli, write):
    write("a.c", TWO)
    write("subfloor.toml", CHECK.format("check", "good"))
    assert verdicts(cli("check", "--json")) == [("bad", "fails"), ("good", "holds")]


@pytest.mark.parametrize("second", ["subfloor.toml", "pyproject.toml"])
def test_both_spellings_of_a_check_count(cli, write, tmp_path, second):
    write("a.c", TWO.replace("subfloor", ""))
    write("subfloor.toml", CHECK.format("check", "bad"))
    with (tmp_path / second).open("a") as file:
        file.write(CHECK.format("tool.subfloor.check", "good"))
    assert verdicts(cli("check", "--json")) == [("bad", "holds"), ("good", "holds")]


@pytest.mark.parametrize(
    ("name", "table"),
    [
        *(
            ("pyproject.toml", table)
            for table in ("check", "subfloor.check", "tool.subflor.check", "tool.Subfloor.check")
        ),
        *(
            ("subfloor.toml", table)
            for table in ("subfloor.check", "tools.subfloor.check", "tool.check", "tool.x.check")
        ),
    ],
)
def test_a_check_under_a_wrong_name_is_refused(cli, write, name, table):
    write("a.c", TWO)
    write(name, CHECK.format("tool.subfloor.check", "good") + CHECK.format(table, "bad"))
    assert_refused(cli("check"), f"{name}:5:", f"[[{table}]]")


def test_another_tool_s_checks_are_left_alone(cli, write):
    write("pyproject.toml", CHECK.format("tool.subtitles.check", "bad"))
    assert verdicts(cli("check", write("a.c", TWO), "--json")) == [("bad", "fails")]
