"""Triton kernels, compiled without a GPU."""

import pytest

import subfloor

SOURCE = """
    import triton
    import triton.language as tl

    @triton.jit
    def square(source, result, SIZE: tl.constexpr):
        at = tl.arange(0, SIZE)[:, None] * SIZE + tl.arange(0, SIZE)[None, :]
        tile = tl.load(source + at)
        tl.store(result + at, tl.dot(tile, tile))

    @triton.autotune([triton.Config({"BLOCK": 512})], key=[])
    @triton.jit
    def double(data, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(data + at, tl.load(data + at) * 2)
"""


@pytest.mark.parametrize("target", ["sm_90", "gfx942"])
def test_a_product_uses_tensor_cores(write, cli, target):
    write("kernels.py", SOURCE)
    outcome = cli(
        "check", "kernels.py", "--target", target, "--signature", ("*fp16:16, *fp32:16, SIZE=64"), "-e", "tensor_cores"
    )
    assert (outcome.status, outcome.err) == (0, "")
    assert "runs its top-level code" in outcome.out


def test_a_promise_of_alignment_widens_the_loads(write):
    source = write("kernels.py", SOURCE)
    widths = [
        subfloor.load(source, flags=[(f"--signature=*fp32{hint}, 512")])["double"].fact("load_bits")
        for hint in ("", ":16")
    ]
    assert widths == [32, 128]


def test_nothing_is_run_without_a_signature(write, cli, tmp_path):
    write("eager.py", "import triton\nopen('ran', 'w')\n")
    outcome = cli("inspect", "eager.py")
    assert (outcome.status, "--signature" in outcome.err, (tmp_path / "ran").exists()) == (2, True, False)


def test_a_signature_that_fits_no_kernel_lists_them(write, cli):
    write("kernels.py", SOURCE)
    outcome = cli("inspect", "kernels.py", "--signature", "i32")
    assert (outcome.status, "square(source, result, SIZE)" in outcome.err) == (2, True)
