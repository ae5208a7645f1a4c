"""Source that a grammar alone misreads. Each loop has a mark on its first line, and the same on its last."""

import random
import re

import pytest

from subfloor.analysis.source.cpp import CppOutline
from subfloor.analysis.source.go import GoOutline
from subfloor.analysis.source.rust import RustOutline

C_LOOPS = {
    "two heads": "#if A\nfor (a;;) { // @1\n#else\nwhile (b) { // @2\n#endif\nx();\n} // @1 @2",
    "split condition": "while ( // @1\n#if A\nf(a,\n#else\ng(b,\n#endif\nc))\nx(); // @1",
    "two ends": "for (;;) { // @1\n#if A\n}\n#else\nx(); } // @1\n#endif",
    "macro after if": "while (a) // @1\nif unlikely(b) x();\nelse y(); // @1",
    "types as arguments": "for (T i = CAST(unsigned int, 0); OP(<, i, n);) // @1\nADD(+=, struct s *); // @1",
    "macro with a block": "for (;;) // @1\nEACH(x, list) {\ny();\n} // @1\nz();",
    "macro without a semicolon": "if (a) {\nfor (;;) // @1\nSTEP(i)\n} // @1\nelse { y(); }",
    "macro that ends a body": "for (;;) STEP(i) // @1\ny();\nwhile (a) // @2\n\tif (b) STEP(i) // @2\nz();",
    "any such macro": "for (;;) step(i) // @1\nfor (;;) STEP // @2\ny();\nfor (;;) x = (int) // @3\ny; // @3",
    "macro that heads a statement": "for (;;) EACH(x) // @1\n  y(); // @1\nz();",
    "macro that ends an arm": "for (;;) if (a) STEP(i) // @1\nelse y(); // @1\nz();",
    "macro before a loop": 'UNROLL _Pragma("x") for (;;) // @1\nUNROLL(4) again: while (a) // @2\nx(); // @1 @2',
    "macro after do": "do { // @1\nx();\n} UNTIL(a); // @1",
    "in a macro's arguments": "TIMED(for (;;) { // @1\nx(); }, // @1\n3);",
    "an else of the if around it": "if (a) while (b) x(); // @1\nelse while (c) { // @2\n} // @2",
    "braces before else": "for (;;) // @1\nif (a) return {1, 2};\nelse x(); // @1",
    "while after a loop": "for (;;) {} // @1\nwhile (a); // @2\ndo x(); // @3\nwhile (b); // @3",
    "launch": "for (;;) // @1\nkernel<<<a, b>>>(c); // @1",
    "words of C++ in C": "for (int new = 0;;) // @1\nclass = template + new; // @1",
    "prose": "#if 0\nit's (not code\n#endif\nfor (;;) // @1\nx('ab', '{', u8R\"(\"})\"); // @1",
}
RUST_LOOPS = {
    "patterns": "for P { x, y } in a { // @1\n} // @1\nwhile let Q { z } = unsafe { b() } { // @2\n} // @2",
    "quoted": "m! { for P { x } in a { // @1\n} // @1\nimpl A for B {} }",
    "no loops": "impl A for B {}\nlet f: &dyn for<'a> Fn(&'a u8) = &|_| {};",
    "rules": "macro_rules! m { ($($n:expr),*) => { $(loop { // @1\n$n; })* // @1\n} }",
    "unknown syntax": "loop { // @1\nlet f = #[inline] |x: u8| {\nwhile a {} // @2\n};\n} // @1",
}


def marked(text):
    lines = {}
    for number, line in enumerate(text.split("\n"), 1):
        for mark in re.findall(r"@(\d)", line):
            lines.setdefault(mark, []).append(number)
    return sorted((found[0], found[-1]) for found in lines.values())


@pytest.mark.parametrize("kind", [*C_LOOPS, *RUST_LOOPS])
def test_loops_that_are_hard_to_parse(kind):
    read, head = (CppOutline, "void f()") if kind in C_LOOPS else (RustOutline, "fn f()")
    text = f"{head} {{\n{(C_LOOPS | RUST_LOOPS)[kind]}\n}}"
    outline = read(text)
    assert [(loop.line, loop.span.end[0]) for loop in outline.loops] == marked(text)
    assert [span.lines for span in outline.functions] == [range(1, text.count("\n") + 2)]
    assert list(outline.names) == ["f"] and not outline.unread


HEADS = [
    "template <class T> _GLIBCXX20_CONSTEXPR inline T NAME(T* RESTRICT a) _GLIBCXX_NOEXCEPT_IF(x)",
    "__global__ void __launch_bounds__(256) NAME(float* __restrict__ a)",
    "static always_inline struct item *NAME(void)",
    "template <> STRONG_INLINE void NAME<float>(float* a)",
    "NAME::NAME(int a) : b{a}, c(a), d{}",
    "pub::impl::type impl::NAME()",
    "DEFINE_OTHER(x) auto NAME() const -> std::pair<int, int>",
    "\n#if A\nint NAME(int a)\n#else\nlong NAME(long a)\n#endif\n",
]
SCOPES = [
    "namespace std _GLIBCXX_VISIBILITY(default) {",
    'extern "C" {',
    "class API_EXPORT alignas(16) A final : public B<int> { public:",
    "template <int N> struct A<N, enable_if_t<ok<N> && N >= 2>> {",
    "template <class T> struct A<T, void_t<decltype(T::x)>> : B<sizeof(T)> {",
]


def test_functions_among_macros_and_scopes():
    rng = random.Random(0)
    for _ in range(100):
        heads, scopes = rng.sample(HEADS, 3), rng.sample(SCOPES, rng.randrange(3))
        functions = [head.replace("NAME", f"f{number}") + " { for (;;) {} }" for number, head in enumerate(heads)]
        text = "\n".join([*scopes, *functions, "};" * len(scopes)])
        outline = CppOutline(text)
        assert [outline.name(outline.function_at(loop.span.start)) for loop in outline.loops] == ["f0", "f1", "f2"], (
            text
        )


def test_a_body_starts_after_initializers_and_in_the_first_arm():
    outline = CppOutline("A::A() : b{1},\nc{2}\n#if D\n{ for (;;) {} }\n#else\n{ g(); }\n#endif")
    assert [outline.body(function).lines for function in outline.functions] == [range(4, 7)]


@pytest.mark.parametrize(
    ("statement", "is_routine"),
    [
        ("run(a, b, [n](int i) { @ });", True),
        ("auto g = [=] __device__ (int i) { @ };", True),
        ("auto g = [a = A{}](auto i) ALWAYS_INLINE { @ };", True),
        ("Entry table[] = {{1, [&] { @ }}};", True),
        ("struct A { const char *name() const noexcept { @ } };", True),
        ("EACH(x, list) { @ }", False),
        ("IF(a) {} else if (b) { @ }", False),
        ("int table[] = {[A] = { @ }, [B] = {2}};", False),
    ],
)
def test_routines_inside_a_function(statement, is_routine):
    outline = CppOutline(f"void f() {{\n{statement}\n}}")
    assert (outline.routine_at(2, statement.index("@") + 1) not in outline.functions) == is_routine


@pytest.mark.parametrize("read", [CppOutline, RustOutline, GoOutline])
def test_broken_source_has_an_outline_inside_it(read):
    words = ["for ", "while ", "loop ", "do ", "fn f", "func f", "else ", "é", "\n", "#if 0\n", "//", *'(){};|!"']
    rng = random.Random(0)
    for _ in range(300):
        text = "".join(rng.choices(words, k=rng.randrange(14)))
        outline, last = read(text), text.count("\n") + 1
        for span in [*outline.functions, *(loop.span for loop in outline.loops)]:
            assert (1, 1) <= span.start <= span.end and span.end[0] <= last, text
        assert all(outline.statement_at(line).start == line for line in range(1, last + 2)), text
        assert outline.unread | {comment.line for comment in outline.comments} <= {*range(1, last + 1)}, text
        assert outline.routine_at(last + 1, 1) is None and outline.names.total() == len(outline.functions), text


@pytest.mark.parametrize(
    ("read", "text", "last"),
    [
        (CppOutline, "for (;;)\nif (a) return {1};\nelse x();", 2),
        (CppOutline, "for (int x : {1})\nif (a) {}\nelse {\n}", 4),
        (CppOutline, "do {\n}\nwhile (a);", 3),
        (RustOutline, "fn f() { for P { x } in a {\n} }", 1),
        (RustOutline, "fn f() { for (P { x }, y) in a {\n} }", 2),
    ],
)
def test_where_the_first_locks_ended_a_loop(read, text, last):
    outline = read(text)
    assert outline.former_last_line(outline.loops[0]) == last


def test_deep_nests_and_long_chains():
    assert len(CppOutline("void f() {" + "for (;;) {" * 2000 + "}" * 2001).loops) == 2000
    assert len(CppOutline("void f() {" + "for (;;) " * 2000 + "; }").loops) == 2000
    assert len(CppOutline("void f() { if (a) {}" + "else if (b) while (c) {}" * 2000 + "}").loops) == 2000


def test_a_loop_that_cannot_be_parsed_gets_no_verdict(cli, write):
    write(
        "a.c",
        """
        #define FOREVER (1)
        static inline void fill(int *a, int n) { for (int i = 0; i < n; i++) a[i] = i; }
        void f(int *a, int n) {
            do if (a[n]) fill(a, n); while FOREVER;
        }
        """,
    )
    outcome = cli("check", "a.c", "-f", "f", "--line", "4", "-e", "vectorized", "--", "-O3")
    assert outcome.status and "the loop on line 4 of a.c could not be parsed" in outcome.out


@pytest.mark.parametrize(
    "left_out",
    ["#if 0\nif (n) {\n#endif", "#if 0\n}\n#endif", "#if 1\n;\n#else\nif (n) { {\n#endif", "#if 0\ng(\n#else\n#endif"],
)
def test_a_bracket_that_is_never_compiled_pairs_with_nothing(left_out):
    outline = CppOutline(f"void f(int n) {{\n{left_out}\nfor (;;) n++;\n}}\nvoid g(void) {{ for (;;) h(); }}\n")
    last = left_out.count("\n") + 5
    functions = [outline.function_at(loop.span.start) for loop in outline.loops]
    assert [(span.start[0], span.end[0]) for span in functions] == [(1, last - 1), (last, last)]


def test_a_try_ends_with_its_last_handler():
    text = "void f() try {\nfor (;;)\ntry { g(); }\ncatch (int e) {}\ncatch (...) {}\ng();\n}\ncatch (...) {}\n"
    outline = CppOutline(text)
    (loop,) = outline.loops
    assert (loop.span.end[0], outline.function_at(loop.span.start).end[0]) == (5, 8)
