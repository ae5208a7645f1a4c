"""A kernel is held to its launch and to how it uses memory."""

import pytest
from support import assert_holds

FLIP = """
__global__ void flip(float *out, const float *in, int n) {
    __shared__ float tile[32][33];
    int x = threadIdx.x, y = threadIdx.y;
    for (int i = 0; i < n; i++) {
        tile[y][x] = in[i * 1024 + y * 32 + x];
        __syncthreads();
        out[i * 1024 + y * 32 + x] = tile[x][y];
        __syncthreads();
    }
}
__global__ void add(float *sums, const float *in) { sums[threadIdx.x] += in[threadIdx.x]; }
"""


@pytest.fixture
def failures(cli, write, tmp_path):
    (tmp_path / ".git").mkdir()

    def failures(*edits):
        source = FLIP
        for old, new in edits:
            assert old in source
            source = source.replace(old, new)
        write("k.cu", source)
        outcome = cli("check", "--locked", "--json")
        found = {
            (r["function"].partition("(")[0], r["expectation"])
            for r in outcome.json["results"]
            if r["verdict"] != "holds"
        }
        assert outcome.status == bool(found)
        return found

    write("k.cu", FLIP)
    return failures


def test_memory_and_launch_facts_fail(failures, cli, tmp_path):
    assert_holds(cli("lock", "k.cu", "--target", "sm_80", "--block", "32,32"))
    assert_holds(cli("lock"))
    assert "  block 32,32,1\n" in (tmp_path / "subfloor.lock").read_text()
    assert failures(
        ("[33]", "[32]"),
        ("in[i * 1024 + y * 32 + x]", "in[i * 1024 + x * 32 + y]"),
        ("void add", "void __launch_bounds__(256) add"),
        ("sums[threadIdx.x] += in[threadIdx.x]", "atomicAdd(&sums[threadIdx.x], in[threadIdx.x])"),
    ) == {
        ("flip", "bank_conflicts <= 1"),
        ("flip", "coalesced"),
        ("add", "launchable"),
        ("add", "store_bits >= 32"),
        ("add", "occupancy(1024) >= 1"),
        ("add", "no new atomic or fence"),
    }
    causes = cli("check", "--locked", "--json").json["causes"]
    assert_holds(cli("lock", *(f"--accept={cause['place']}" for cause in causes)))
    assert_holds(cli("check", "--locked"))


def test_the_block_decides_what_conflicts(failures, cli):
    assert_holds(cli("lock", "k.cu", "--target", "sm_80", "--block", "1"))
    assert failures(("[33]", "[32]")) == set()
    edit = ("out[i * 1024 + y * 32 + x] = tile[x][y]", "atomicAdd(&out[i * 1024 + y * 32 + x], tile[x][y])")
    assert ("flip", "no new atomic or fence") in failures(edit)


def test_occupancy_counts_dynamic_shared_memory(failures, cli):
    assert_holds(cli("lock", "k.cu", "-f", "flip", "--target", "sm_80", "--block", "32,32", "--dynamic-shared", 70000))
    assert failures(("tile[32]", "tile[128]")) == {("flip", "launch_occupancy >= 1")}
