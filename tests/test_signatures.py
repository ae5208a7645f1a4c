"""Functions as real projects declare them: typedefs, macros, rows, static inline, missing symbols, sets of values."""

import json

import pytest

import subfloor
from subfloor.features.lab.prototypes.reader import parse_prototype
from subfloor.model.program import Input

CODEC = """#include <stddef.h>
#include <stdint.h>
#include <string.h>
#define BLOCK (2 * 4)
#define DEPTH_SUFFIX , int most
#define ALIGNED(x) (((x) + 3) & ~3)
typedef uint8_t pixel;
typedef pixel *Row;
typedef Row *Plane;
typedef short Block[BLOCK];
enum mode { PLAIN, TWICE = 2 };
struct state { long total; char pad[24]; };
extern const int elsewhere[];
void report(const char *);

static inline int clip(int x, int low, int high) { return x < low ? low : x > high ? high : x; }
static inline unsigned low_bit(unsigned x) { return x & ~(x - 1); }
inline int plain_inline(int x) { return x + 1; }
__attribute__((noinline)) static int scaled(int unused, const int *x, int by) { return *x * by; }
int uses_scaled(int x) { return scaled(0, &x, 3); }
int look_up(int i) { return elsewhere[i]; }
int checked(int x) { if (x < 0) report("negative"); return x; }
int block_sum(const Block block, enum mode mode) {
    int total = 0;
    for (int i = 0; i < BLOCK; i++) total += block[i];
    return total * mode;
}
long bump(struct state *s, int by) { return s->total += by; }
void brighten(Plane rows, int h, int w DEPTH_SUFFIX) {
    for (int y = 0; y < h; y++)
        for (int x = 0; x < w; x++) rows[y][x] = clip(rows[y][x] + 1, 0, most);
}
void brighten_fours(Plane rows, int h, int w DEPTH_SUFFIX) { brighten(rows, h, w & ~3, most); }
void scribble(const pixel **rows) { *(pixel *)rows[1] = 1; }
int take(const pixel **at) { return *(*at)++; }
int peek(const pixel **at) { return **at; }
size_t longest(char **words) {
    size_t most = 0;
    for (; *words; words++) most = strlen(*words) > most ? strlen(*words) : most;
    return most;
}
"""
BRIGHTEN = "void brighten(pixel (*rows[h])[w], int h, int w DEPTH_SUFFIX)"


@pytest.fixture
def codec(write):
    return write("codec.c", CODEC)


@pytest.mark.parametrize(
    ("text", "read"),
    [
        ("block_sum", "int block_sum(const short block[8], unsigned int mode)"),
        ("brighten", "void brighten(uint8_t **rows, int h, int w, int most)"),
        (BRIGHTEN, "void brighten(uint8_t (*rows[h])[w], int h, int w, int most)"),
        ("int f(Row rows[BLOCK], Block b[n], int n)", "int f(uint8_t *rows[8], short b[n][8], int n)"),
        ("int f(pixel a[ALIGNED(w) * sizeof(Block)], int w)", "int f(uint8_t a[((w + 3) & -4) * 16], int w)"),
        ("static inline int clip(int x, int, int)", "int clip(int x, int arg2, int arg3)"),
    ],
)
def test_the_file_says_what_its_names_mean(codec, text, read):
    prototype = parse_prototype(text, [Input(str(codec))])
    assert str(prototype) == read
    assert parse_prototype(read) == prototype


@pytest.mark.parametrize(
    ("words", "result", "changed"),
    [
        (["clip", "9", "0", "5"], 5, {}),
        (["plain_inline", "1"], 2, {}),
        (["scaled", "0", "[5]", "7"], 35, {}),
        (["scaled", "0", "[5]", "7", "--cc", "bundled"], 35, {}),
        (["checked", "3"], 3, {}),
        (["checked", "3", "--target", "aarch64"], 3, {}),
        (["block_sum", "[1,1,1,1,1,1,1,1]", "2"], 16, {}),
        (["bump", "out", "2"], 2, {"s": [2, *[0] * 31]}),
        (["longest", '["a", "three", null]'], 5, {}),
        (["take", "[[7, 8]]"], 7, {"at[0]": "&at[0][1]"}),
        ([BRIGHTEN, "[[1, 2], [8, 9]]", "most=9"], None, {"rows": [[2, 3], [9, 9]]}),
    ],
)
def test_calls(cli, codec, words, result, changed):
    report = json.loads(cli("call", codec, *words, "--json").out)
    assert (report["result"], report["changed"], report["problems"]) == (result, changed, [])


@pytest.mark.parametrize(("words", "symbol"), [(["look_up", "2"], "elsewhere"), (["checked", "-1"], "report")])
def test_only_the_symbol_that_is_used_is_missed(cli, codec, words, symbol):
    said = cli("call", codec, *words)
    assert said.status == 2 and f"Nothing defines {symbol}." in said.err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["brighten", "[[1, 2], [3], [4, 5]]", "3", "2", "9"], "past the end of rows[1], at byte 1"),
        (["brighten", "[[1], [2]]", "3", "1", "9"], "past the end of rows, at byte 16"),
        (["scribble", "[[1], [2]]"], "rows[1] is const"),
    ],
)
def test_each_row_is_guarded(cli, codec, words, message):
    assert message in json.loads(cli("call", codec, *words, "--json").out)["problems"][0]["message"]


def test_a_typedef_that_libclang_cannot_read_is_no_int(cli, write):
    path = write("wide.c", "typedef _Float64 real; real half(real x) { return x / 2; }")
    for prototype in ("half", "real half(real x)"):
        said = cli("call", path, prototype, "3", "--cc", "gcc")
        assert said.status == 2 and "libclang" in said.err


def test_call_takes_each_value_of_a_set(cli, codec):
    calls = json.loads(cli("call", codec, "clip", "-1,9", "0", "4..5", "--json").out)["calls"]
    assert [(*each["arguments"].values(), each["call"]["result"]) for each in calls] == [
        (-1, 4, 0), (-1, 5, 0), (9, 4, 4), (9, 5, 5)
    ]  # fmt: skip


def test_bench_keeps_to_the_values_given(cli, codec):
    both = [codec, BRIGHTEN, "-f", "brighten", "-f", "brighten_fours", "h=2..3", "most=255", "--seconds", "0.01"]
    report = json.loads(cli("bench", *both, "w=4..8:4", "--fresh", "--json").out)
    assert [point["scalars"]["w"] for point in report["points"]] == [4, 8] and report["status"] == 0
    failure = json.loads(cli("bench", *both, "w=6,8", "--json").out)["failure"]
    assert "it left rows[0][4]" in failure["problems"][0]["message"]


def test_a_twin_is_tested_on_a_set(codec):
    whole = subfloor.native(codec, BRIGHTEN)
    fours = subfloor.native(codec, whole.prototype.replace("brighten", "brighten_fours"))
    assert fours.test(whole, cases=12, longest=5, ranges={"w": {4, 8, 16}}) == 12
    with pytest.raises(AssertionError, match="w=6"):
        fours.test(whole, cases=12, longest=5, ranges={"w": range(4, 8, 2), "most": (200, 255)})
    rows = [[1, 2], bytearray(b"\3\4")]
    whole(rows, most=255)
    assert rows == [[2, 3], b"\4\5"]

    def in_python(rows, h, w, most):
        for row in rows:
            row[:] = [min(int(value) + 1, most) for value in row]

    assert whole.test(in_python, cases=8, longest=5, fixed={"most": 100}) == 8


def test_a_pointer_that_moves_is_compared(codec):
    take, peek = (subfloor.native(codec, f"int {name}(const pixel (*at[1])[2])") for name in ("take", "peek"))
    with pytest.raises(AssertionError, match=r"pointer at\[0\]"):
        take.test(peek, cases=2)


def test_superopt_takes_a_static_inline_function(cli, codec):
    report = json.loads(cli("superopt", codec, "-f", "low_bit", "--seconds", "0.2", "--json").out)
    assert report["prototype"] == "uint32_t low_bit(uint32_t x)" and report["after"] <= report["before"] == 3
