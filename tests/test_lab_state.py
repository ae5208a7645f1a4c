"""`run` and `trace` show what the machine holds, read as the source declares it."""

import platform
import random

import pytest
from support import assert_refused

from subfloor.features.lab.elements import declared
from subfloor.model.program import Input
from subfloor.operations.run import RunRequest, run, trace
from subfloor.operations.study import StudyRequest, study

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the programs are for x86-64")


@pytest.fixture
def asked(write):
    return lambda text, name="p.asm", **more: RunRequest((Input(str(write(name, text)), **more),))


def test_vectors_show_what_they_hold_whatever_wrote_them(asked):
    source = """section .data
        ones: times 8 dd 1.0
        five: dq 5
        section .text
        vmovups ymm1, [ones]
        vaddps ymm1, ymm1, ymm1
        addps xmm1, xmm1
        vzeroupper
        vmovq xmm2, [five]
        vpbroadcastd ymm2, xmm2
        vpbroadcastw xmm3, [five]
        vzeroall
    """
    steps = trace(asked(source), 1000).steps
    assert steps[2].lanes == {"ymm1": ("float32", ["4.0"] * 4 + ["2.0"] * 4)}
    assert steps[3].lanes == {"ymm1": ("float32", ["4.0"] * 4 + ["0.0"] * 4)}
    assert steps[5].lanes == {"ymm2": ("int32", ["5"] * 8)}
    assert steps[6].lanes == {"xmm3": ("int16", ["5"] * 8)}
    assert {name: set(map(float, lanes.values)) for name, lanes in steps[7].lanes.items()} == {
        "ymm1": {0}, "ymm2": {0}, "xmm3": {0},
    }  # fmt: skip


def test_padding_is_no_part_of_a_variable(asked, cli, write):
    source = "section .data\nflag db -1\nalign 4\nbyte_ db 200\ncount dq 1000\nsection .text\ninc qword [count]\n"
    source += "dec byte [flag]\ninc byte [byte_]\n"
    found = [(v.name, v.size, v.type, v.after) for v in run(asked(source)).data]
    assert found == [("flag", 1, "int8", "-2"), ("byte_", 1, "uint8", "201"), ("count", 8, "int64", "1001")]
    path = write("p.asm", source + "pcmpeqd xmm0, xmm0\n")
    chosen = cli("run", path, "--json", "--as", "count=uint32", "--as", "xmm0=uint64").json
    assert chosen["data"][2]["after"] == "[1001, 0]"
    assert chosen["lanes"]["xmm0"]["values"] == [str(2**64 - 1)] * 2
    assert_refused(cli("run", path, "--as", "count=long"), "The types are")
    assert_refused(cli("run", path, "--as", "cuont=int8"), "no variable")


def test_declared_sizes_are_the_assemblers(asked):
    rng = random.Random(5)

    def data():
        values = rng.choices(["1", "-2", "3 + 4", "'a;b'", '"x, y"'], k=rng.randint(1, 4))
        return f"{rng.choice(['', 'times 3 '])}{rng.choice(['db', 'dw', 'dd', 'dq'])} {', '.join(values)} ; note\n"

    bodies = ["".join(data() for _ in range(rng.randint(1, 3))) for _ in range(40)]
    packed = "".join(f"v{n}: {body}" for n, body in enumerate(bodies))
    sizes = [variable.size for variable in run(asked(f"nop\nsection .data\n{packed}")).data]
    assert [declared(f"v: {body}align 64\n")["v"].size for body in bodies] == sizes


@pytest.mark.parametrize("cc", ["gcc", "bundled"])
def test_c_variables_have_their_declared_types(asked, cc):
    source = """typedef unsigned short count;
        int letters[2] = {65, 66}, grid[2][3] = {1}; double ratio = 1; count counts[4] = {1}; char name[4] = "abc";
        struct { float x, y; } point = {1, 2}; signed char small = -1;
        int main(void) { letters[0]++; return 0; }"""
    data = {variable.name: variable for variable in run(asked(source, "p.c", cc=cc)).data}
    assert {name: variable.type for name, variable in data.items()} == {
        "letters": "int32", "grid": "int32", "ratio": "float64", "counts": "uint16", "name": "text",
        "point": "float32", "small": "int8",
    }  # fmt: skip
    assert data["letters"].after == "[66, 66]"


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("p.asm", "f: nop\nsycall\n", "label alone on a line"),
        ("p.s", "f: nop\nmovb $300, %al\n", "shortened"),
        ("p.c", "int main(void) {\n\treturn (int)(1 << 40) * 0; }\n", "shift count"),
    ],
)
def test_warnings_are_shown_on_their_lines(cli, write, name, text, words):
    path = write(name, text)
    for command in ("run", "inspect"):
        outcome = cli(command, path)
        assert f"{name}:2: warning: " in outcome.out + outcome.err
    (said,) = study(StudyRequest(Input(str(path)))).diagnostics
    assert (said.line, said.level, words in said.message) == (2, "warning", True)


@pytest.mark.parametrize("cc", ["gcc", "bundled"])
def test_columns_count_characters(write, cc):
    line = '\t\treturn *"é" +\tmissing;'
    found = study(StudyRequest(Input(str(write("p.c", f"int f(void) {{\n{line}\n}}\n")), cc)))
    assert found.diagnostics[0].column == line.index("missing") + 1
