"""The lessons: each solution passes, each starting point fails, and near misses get the right feedback."""

import platform

import pytest

from subfloor.features.lessons.catalogue import Block, blocks, course, lessons
from subfloor.model.errors import SubfloorError
from subfloor.operations.lesson_checks import Answer, mark

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the exercises run x86-64 code")


def edited(name, *pairs, side="solution"):
    source = getattr(lessons()[name], side)
    for old, new in pairs:
        assert old in source
        source = source.replace(old, new)
    return mark(Answer(name, source))


def failures(marks) -> str:
    assert not marks.passed
    return " ".join(found.message for found in marks.marks if found.verdict == "fails")


@pytest.mark.parametrize("name", lessons())
def test_the_solution_passes_and_the_start_fails(name):
    solved = edited(name)
    assert solved.passed, solved.marks
    assert bool(solved.function and solved.function.listing) == bool(lessons()[name].listed)
    assert failures(edited(name, side="start"))


@pytest.mark.parametrize(
    ("name", "old", "new", "feedback"),
    [
        ("registers", "imul rax, rbx", "mov rax, 40", "`rax` ended as 40, and should be 23"),
        ("registers", "imul rax, rbx", "imul eax, ebx", "should be -77"),
        ("memory", "add rax, rbx", "add eax, ebx", "should be -11"),
        ("memory", "mov [total], rax", "", "`total` did not change"),
        ("memory", "lea rsi, [values]", "mov rsi, 0", "It stopped on line 9"),
        ("jumps", "shr rdi, 1", "nop", "may never end"),
        ("stack", "    pop  rbx\n", "    add rsp, 8\n", "rbx is not restored"),
        ("stack", "    push rbx\n", "    push rbx\npush rbx\n", "odd number of pushes"),
        ("system-calls", "mov rdx, rbx", "mov rdx, 4", "Grace"),
        ("system-calls", "mov rax, 60", "mov rax, 39", "never exits"),
        ("calling-from-c", "cmp  [rdi + rcx*4], edx", "movsxd r8, dword [rdi + rcx*4]\ncmp r8, rdx", "limit"),
        ("simd", "paddusb", "paddb", "It left pixels["),
        ("simd", "cmp    rsi, 16", "cmp    rsi, 15", "past the end"),
        ("compiler-output", "i < size;", "i < size / 16 * 16;", "It left pixels"),
        (
            "hazards",
            "add   rax, r8",
            "mov [rsp-8], r8b\nmov [rsp-7], r9b\nmov r9w, [rsp-8]\nadd rax, r8",
            "more than one",
        ),
        ("ptx-and-sass", "0.9f * p.w", "p.w", "It left pixels[3]"),
        ("fp8", "e == 15 && m == 7", "byte == 0x7f", "`byte = 255`"),
        ("fp8", "? -size", "? 0 - size", "It returned 0.0, not -0.0"),
        ("shorter-sorts", "cmovge", "cmovg", "where the original leaves"),
    ],
)
def test_a_near_miss_is_caught_and_explained(name, old, new, feedback):
    assert feedback in failures(edited(name, (old, new)))


def test_the_assemblers_warnings_come_with_the_marks():
    (said,) = edited("registers", ("imul rax, rbx", "imul rax, rbx\nrte")).warnings
    assert (said.line, "label alone" in said.message) == (9, True)


def test_a_failed_case_can_be_stepped_through():
    (found,) = edited("registers", ("imul rax, rbx", "mov rax, 40")).marks
    assert found.program.source.startswith("mov rdi, 12      ; given\nmov rsi, 11      ; given\n")


def test_the_given_lines_may_be_respaced_but_not_removed():
    assert edited("registers", ("mov rdi, 7", "\tMOV\tRDI,7"), ("\n", "\r\n")).passed
    with pytest.raises(SubfloorError, match="Keep the given line that starts with `mov rsi,`"):
        edited("registers", ("mov rsi, 3", ""))


def test_an_answer_that_does_not_build_is_an_error_on_its_own_line():
    with pytest.raises(SubfloorError, match=r"^(?s:[^/]*)answer\.asm:8: error"):
        edited("registers", ("imul rax, rbx", "imul rax, rbx, rcx"))
    with pytest.raises(SubfloorError, match="There is no lesson"):
        mark(Answer("../on_cpu", ""))


def test_an_answer_cannot_include_a_file_from_elsewhere(write):
    other = write("other.inc", "nop\n")
    with pytest.raises(SubfloorError, match="not in the working folder"):
        edited("registers", ("imul rax, rbx", f'%include "{other}"'))


def test_text_becomes_blocks():
    assert blocks("One\ntwo.\n\n## Head\n\n```\na\n\n  b\n```\n\n- x\n- y\n\n| | B |\n| 1 | 2 |\n") == [
        Block("paragraph", "One two."),
        Block("heading", "Head"),
        Block("code", "a\n\n  b"),
        Block("list", rows=(("x", "y"),)),
        Block("table", rows=(("", "B"), ("1", "2"))),
    ]


def test_every_text_is_well_formed():
    found = course()
    assert len(found.lessons) == 14
    for block in (*found.cheat_sheet, *(block for lesson in found.lessons for block in lesson.text)):
        assert len({len(row) for row in block.rows}) <= 1, block
        for text in (block.text, *(cell for row in block.rows for cell in row)):
            assert block.kind == "code" or text.count("`") % 2 == text.count("**") % 2 == 0, text


@pytest.mark.parametrize(
    ("name", "old", "new"), [("jumps", "shr rdi, 1", "nop"), ("simd", "paddusb", "jmp $\npaddusb")]
)
def test_an_endless_answer_is_offered_no_flag(name, old, new):
    said = failures(edited(name, (old, new)))
    assert "after 3 s" in said and "--timeout" not in said


STORE = "wmma::store_matrix_sync(c, sum, 16, wmma::mem_row_major);"
BODY = "movdqu xmm0, [rdi]\n    paddusb xmm0, xmm1\n    movdqu [rdi], xmm0\n    add    rdi, 16\n    sub    rsi, 16"
FIRST = "__builtin_amdgcn_readfirstlane"
GAIN = "stages.gains[k]"
WRONG = [
    ("jumps", "test rdi, 1", "test rdi, 3", "may never end"),
    ("stack", "    ret\n", "", "has to end with `ret`"),
    ("stack", "    mov  rax, rbx\n    pop  rbx\n    ret\n", "    pop  rbx\n", "has to end with `ret`"),
    ("calling-from-c", "jle  .skip", "jl .skip", "It returned"),
    ("compiler-output", "i < size;", "i < image->size;", "one element at a time"),
    ("compiler-output", "255 - pixels[i]", "256 - pixels[i]", "It left pixels"),
    ("hazards", "shl   r9d, 8", "shl   r9d, 7", "It returned"),
    ("ptx-and-sass", "0.9f * p.x", "0.9 * p.x", "double-precision"),
    ("shorter-sorts", "    ret", "inc r8d\nret", "instructions"),
    ("simd", BODY, BODY.replace("movdqu", "movq").replace("16", "8"), "changed 8 at a time"),
    ("simd", BODY, "paddusb xmm0, xmm1\njmp .tail", "changed 1 at a time"),
    ("simd", BODY, "movdqu xmm0, [rdi]\npaddusb xmm0, xmm1\ndec r8b\njz .tail", "0 of 271 bytes"),
    ("tensor-cores", STORE, f"if (threadIdx.x == 0) {STORE}", "Only some threads"),
    ("tensor-cores", "(left, a, 16)", "(left, a + threadIdx.x / 16 * 16, 16)", "different addresses"),
    ("tensor-cores", STORE, "for (int i = 0; i < sum.num_elements; i++) c[i] = sum.x[i];", "It left c["),
    ("scalar-registers", GAIN, f"{FIRST}({GAIN})", "It left samples["),
    ("scalar-registers", "int i = threadIdx.x", f"int i = {FIRST}(threadIdx.x)", "It left samples["),
]
SHARED = """__shared__ __align__(32) float tile[256];
    wmma::store_matrix_sync(tile, sum, 16, wmma::mem_col_major);
    __syncthreads();
    for (int i = threadIdx.x; i < 256; i += 32) c[i] = tile[i % 16 * 16 + i / 16];"""
STAGED = """__shared__ __align__(32) half tile[256];
    ((uint4 *)tile)[threadIdx.x] = ((const uint4 *)a)[threadIdx.x];
    __syncwarp();
    wmma::load_matrix_sync(left, tile, 16);"""
RIGHT = [
    ("registers", "imul rax, rbx", "mul rbx"),
    ("memory", "total:  dq 0", "tmp: dd 0\ntotal: dq 0"),
    ("jumps", "lea rdi, [rdi + rdi*2 + 1]", "imul rdi, 3\ninc rdi"),
    ("stack", "    sub  rbx, rax\n    mov  rax, rbx", "neg rax\nadd rax, rbx"),
    ("system-calls", "mov rax, 60", "mov eax, 231"),
    ("calling-from-c", "jle  .skip\n    inc  rax", "setg r8b\nmovzx r8d, r8b\nadd rax, r8"),
    ("simd", BODY, "movups xmm2, [rdi + rsi - 16]\npaddusb xmm2, xmm1\nmovups [rdi + rsi - 16], xmm2\nsub rsi, 16"),
    ("compiler-output", "255 - pixels[i]", "~pixels[i]"),
    ("hazards", "or    r8d, r9d", "add rax, r9"),
    ("ptx-and-sass", "wide[i];", "__ldg(wide + i);"),
    ("tensor-cores", STORE, SHARED),
    ("tensor-cores", "wmma::load_matrix_sync(left, a, 16);", STAGED),
    ("scalar-registers", "= *given;", f"= *given; n = {FIRST}(n);"),
    ("fp8", "m / 512.0f", "m * 0x1p-9f"),
    ("shorter-sorts", "cmovge", "cmovnl"),
    ("registers", "add rax, rsi", "lea rax, [rdi + rsi]"),
    ("memory", "mov [total], rax", "push rax\npop qword [total]"),
    ("jumps", "test rdi, 1\n    jnz odd", "bt rdi, 0\njc odd"),
    ("stack", "rbx", "r12"),
    ("system-calls", "mov rbx, rax", "push rax\npop rbx"),
    ("calling-from-c", "cmp  [rdi + rcx*4], edx\n    jle", "cmp edx, [rdi + rcx*4]\njge"),
    ("simd", "paddusb xmm0, xmm1", "movdqa xmm2, xmm1\npaddusb xmm2, xmm0\nmovdqa xmm0, xmm2"),
    ("compiler-output", "pixels[i] = 255 - pixels[i]", "*pixels++ ^= 255"),
    ("hazards", "shl   r9d, 8", "imul r9d, r9d, 256"),
    ("ptx-and-sass", "if (i < n) {", "if (i >= n) return;\n{"),
    ("scalar-registers", "Stages stages = *given;", "Stages stages; __builtin_memcpy(&stages, given, 64);"),
    ("fp8", "e == 15 && m == 7", "(byte | 128) == 255"),
    ("shorter-sorts", "esi", "r8d"),
]


@pytest.mark.parametrize(("name", "old", "new", "feedback"), WRONG, ids=[case[0] for case in WRONG])
def test_an_answer_that_only_looks_right_fails(name, old, new, feedback):
    assert feedback in failures(edited(name, (old, new)))


@pytest.mark.parametrize(("name", "old", "new"), RIGHT, ids=[case[0] for case in RIGHT])
def test_another_right_answer_passes(name, old, new):
    marks = edited(name, (old, new))
    assert marks.passed, marks.marks


def test_what_the_cpu_cannot_model_gets_no_verdict():
    last = edited("tensor-cores", (STORE, f"{STORE} c[0] += __ballot_sync(~0u, 0);")).marks[-1]
    assert (last.verdict, "does not model" in last.message) == ("unknown", True)
