"""Work that is the same for every thread, on both vendors."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT, assert_holds, facts

from subfloor.analysis.flow.graph import Graph
from subfloor.analysis.gpu.definitions import Definitions
from subfloor.analysis.gpu.uniform import Uniformity
from subfloor.arch.amdgpu import decoder

SOURCE = """
    extern "C" __global__ void same(float *y, const float *gain, int n) {
    #pragma unroll 1
        for (int r = 0; r < n; r++)
            y[r * 64 + threadIdx.x] *= *gain;
    }
    extern "C" __global__ void own(float *y, const float *gain, int n) {
    #pragma unroll 1
        for (int r = 0; r < n; r++)
            y[r * 64 + threadIdx.x] *= gain[threadIdx.x];
    }
    extern "C" __global__ void after_parting(float *y, const float *gain, int n) {
        int k = 0;
    #pragma unroll 1
        while (y[k * 64 + threadIdx.x] > 0) k++;
    #pragma unroll 1
        for (int r = 0; r < n; r++)
            y[r * 64 + threadIdx.x] *= gain[k];
    }
"""


def repeated(outcome) -> dict[str, list[dict]]:
    return {
        function["symbol"]: [found for found in function["findings"] if found["topic"] == "same in every thread"]
        for function in outcome.json["functions"]
    }


@pytest.mark.parametrize("target", ["sm_80", "sm_120", "gfx90a", "gfx942", "gfx1201"])
def test_only_what_every_thread_repeats_is_pointed_at(cli, write, target):
    found = repeated(cli("inspect", write("gain.cu", SOURCE), "--cc", "bundled", "--target", target, "--json"))
    assert not found["own"] and not found["after_parting"]
    [finding] = found["same"]
    assert "never change in the loop" in finding["advice"] and finding["instructions"][0]["line"] == 4


@pytest.mark.parametrize("target", ["gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201"])
def test_hoisting_one_line_of_the_example_frees_registers(cli, target):
    arguments = (ROOT / "examples/hoist.hip", "--cc", "bundled", "--target", target)
    outcome = cli("inspect", *arguments, "--json")
    before, after = facts(outcome).values()
    assert before["registers"] - after["registers"] >= 14
    assert [len(found) for found in repeated(outcome).values()] == [1, 0]
    assert_holds(cli("check", *arguments))


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(st.lists(st.tuples(st.sampled_from("+=m"), *[st.integers(0, 3)] * 3), max_size=12))
def test_what_is_called_uniform_is_equal_in_every_lane(steps):
    """Runs sums, copies and masked copies on two lanes, of which the mask lets one through."""
    lanes = [[10 * number + lane for number in range(4)] for lane in (1, 2)]
    rows, equal = [], {}
    for kind, result, left, right in steps:
        if kind == "m":
            rows += ["s_and_saveexec_b64 s[2:3], vcc", f"v_mov_b32_e32 v{result}, 7", "s_or_b64 exec, exec, s[2:3]"]
            lanes[0][result] = 7
            continue
        rows.append(f"v_add_u32_e32 v{result}, v{left}, v{right}" if kind == "+" else f"v_mov_b32_e32 v{result}, s0")
        for lane in lanes:
            lane[result] = lane[left] + lane[right] if kind == "+" else 5
        equal[len(rows) - 1] = lanes[0][result] == lanes[1][result]
    code = decoder.decode("".join(f"4 {row}\n" for row in [*rows, "s_endpgm"]), 0)
    uniformity = Uniformity(Definitions(code, Graph(code, [0], {}, ()), decoder.THREADS))
    assert all(is_equal for index, is_equal in equal.items() if uniformity.is_uniform(index))
