"""Running kernels before and after a patch. The driver is a mock: nothing here has met a real GPU."""

import struct

import pytest
from support import ROOT, assert_refused, tool

from subfloor.features.fix.gpu.arguments import Argument, arguments
from subfloor.features.fix.gpu.running import Runner
from subfloor.loading import load
from subfloor.model.errors import Unknown
from subfloor.model.launch import Call, Shape
from subfloor.model.program import Input

KERNEL = """
    // subfloor: block 32,8
    extern "C" __global__ void turn(const float *__restrict__ x, float *y, int n, float a) {
        __shared__ float tile[32][32];
        tile[threadIdx.y][threadIdx.x] = x[threadIdx.y * n + threadIdx.x];
        __syncthreads();
        y[threadIdx.y * n + threadIdx.x] = a * tile[threadIdx.x][threadIdx.y];
    }
"""
PARAMETERS = ["float const*", "float*", "int", "float"]
REAL = Call(Shape(4, 2), ("1000", "1000", "1000", "0.5"))


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder, source = tmp_path_factory.mktemp("gpu"), ROOT / "tests/sources/mock_gpu.c"
    tool("gcc", "-shared", "-fPIC", source, "-o", folder / "libcuda.so.1")
    tool("gcc", "-shared", "-fPIC", "-DHIP", source, "-o", folder / "libamdhip64.so")
    (folder / "k.ptx").write_text(
        ".version 8.0\n.target sm_80\n.address_size 64\n.visible .global .u32 mock_XXXXXXX;\n"
        ".visible .entry k() { ret; }"
    )
    (folder / "k.cubin").write_bytes(load(Input(str(folder / "k.ptx"), "bundled")).units[0].loadable().data)
    return folder


@pytest.fixture
def log(built, tmp_path, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(built))
    monkeypatch.setenv("MOCK_LOG", str(tmp_path / "log"))
    return tmp_path / "log"


@pytest.fixture
def compared(built, log, tmp_path_factory):
    def kernel(word):
        path = tmp_path_factory.mktemp("code") / "k.cubin"
        path.write_bytes((built / "k.cubin").read_bytes().replace(b"XXXXXXX", word.ljust(7, "_").encode()))
        return load(Input(str(path))).functions[0]

    def compared(before, after, call=REAL, is_foreign=False, may_round=False):
        runner = Runner(
            kernel(before), arguments(PARAMETERS, call.numbers), call, lambda: str(tmp_path_factory.mktemp("run"))
        )
        return runner.compare(kernel(after), is_foreign, may_round)

    return compared


def test_both_are_timed_as_they_are_launched(compared, log):
    assert compared("", "fast")[:3] == (1, 4, "")
    assert set(log.read_text().splitlines()) == {"4,2,1 256,1,1 0 n=1000 a=0.5"}


@pytest.mark.parametrize(
    ("word", "said"),
    [("differs", "other values in argument 2"), ("faults", "error 700"), ("races", "run to run"), ("rounds", "rounds")],
)
def test_a_patch_that_behaves_otherwise_is_refused(compared, word, said):
    found = compared("", word)
    assert (found.calls, said in found.difference, bool(found.excuse)) == (0, True, word == "rounds")


def test_rounding_passes_once_it_is_allowed(compared):
    assert compared("", "rounds", may_round=True).calls and compared("", "differs", may_round=True).difference


@pytest.mark.parametrize(
    ("word", "said"),
    [("idles", "writes nothing"), ("races", "run to run"), ("faults", "original fails"), ("foreign", "error 209")],
)
def test_a_run_that_shows_nothing_is_no_test(compared, word, said):
    with pytest.raises(Unknown, match=said):
        compared(word, word)


def test_one_block_does_not_vouch_for_a_foreign_patch(compared):
    with pytest.raises(Unknown, match="--grid and --args"):
        compared("", "", Call(), is_foreign=True)


def test_fix_runs_one_block_unless_it_is_told_the_launch(cli, write, log):
    asked = "fix", write("k.hip", KERNEL), "--cc", "bundled", "--json"
    [fix] = cli(*asked).json["fixes"]
    assert (fix["basis"], fix["speedup"], "--grid" in fix["note"]) == ("tested", None, True)
    [fix] = cli(*asked, "--grid", "8", "--args", "4096,4096,4096,-2").json["fixes"]
    assert (fix["basis"], fix["speedup"]) == ("tested", 1)
    assert set(log.read_text().splitlines()) == {"1,1,1 32,8,1 0 n=256 a=1.5", "8,1,1 32,8,1 0 n=4096 a=-2"}
    assert_refused(cli(*asked[:-1], "--args", "n=4"), "one for each parameter")


def test_parameters_as_they_are_declared_or_demangled():
    declared = [
        "const float4 *__restrict__ x",
        "HIP_vector_type<double, 2u> const*",
        "unsigned long n",
        "short",
        "__half",
    ]
    half = int.from_bytes(struct.pack("<e", 0.5), "little")
    expected = [("f", 0, 48), ("d", 0, 48), ("q", 1 << 40, 0), ("h", 0xFFFF, 0), ("e", half, 0)]
    assert arguments(declared, ["3", "3", str(1 << 40), "-1", "0.5"]) == [Argument(*each) for each in expected]
    for other in ("Params", "float **rows", "void *p", "float2 v", "Pair *pairs"):
        with pytest.raises(Unknown, match="no value can be made up"):
            arguments([other], [])
    with pytest.raises(Unknown, match="does not fit"):
        arguments(["int n"], ["1.5"])
