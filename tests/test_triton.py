"""Triton kernels, compiled without a GPU."""

import random
import sys

import pytest

import subfloor
from subfloor.formats.gpu.triton_ir import products
from subfloor.host.drivers import triton_child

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
    outcome = cli("inspect", "kernels.py", "--signature", "i32, i32, i32, i32")
    assert (outcome.status, "square(source, result, SIZE)" in outcome.err) == (2, True)


PRODUCTS = """
    import triton
    import triton.language as tl

    @triton.jit
    def products(first, second, result):
        at = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
        a, b = tl.load(first + at), tl.load(second + at)
        total = tl.dot(a.to(tl.float16), a.to(tl.float16))
        total += tl.dot(b, b)
        tl.store(result + at, total)
"""


@pytest.mark.parametrize(
    ("target", "element", "emulated"),
    [
        ("gfx90a", "fp8e5", True),
        ("gfx90a", "bf16", False),
        ("gfx942", "fp8e4b8", False),
        ("gfx950", "fp8e4b8", True),
        ("gfx1100", "fp32", True),
        ("sm_80", "fp8e5", True),
        ("sm_89", "fp8e5", False),
        ("sm_89", "fp8e4b15", True),
    ],
)
def test_each_product_is_native_or_emulated_and_written_conversions_do_not_count(write, target, element, emulated):
    flags = [f"--signature=*fp8e5:16, *{element}:16, *fp32:16"]
    kernel = subfloor.load(write("products.py", PRODUCTS), target=target, flags=flags)["products"]
    assert (kernel.fact("tensor_cores"), kernel.fact("tensor_emulated")) == (True, emulated)


def test_a_cache_folder_shows_what_a_lone_binary_cannot(write, run, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "kernels"))
    source, signature = write("products.py", PRODUCTS), "--signature=*fp16, *fp8e5, *fp32"
    run(sys.executable, triton_child.__file__, str(tmp_path / source), str(tmp_path), "gfx90a", signature)
    assert [cli("check", path, "-e", "tensor_emulated").status for path in ("kernels", "code0")] == [0, 3]
    assert "256 threads (Triton's launch)" in cli("check", "kernels", "-e", "not launchable").out
    missed = cli("check", "code0", "-e", 'uses("v_mfam*")', "-e", 'uses("v_mfma")').out
    assert missed.count("matches no AMDGPU instruction") == 2


@pytest.mark.parametrize("seed", range(3))
def test_damaged_ir_is_read_as_far_as_it_goes(seed):
    text = (
        "%w = tt.fp_to_fp %x : tensor<8x8xf8E5M2> -> tensor<8x8xf16> loc(#loc2)\n"
        "%r = tt.dot %w, %w, %c : tensor<8x8xf16> * tensor<8x8xf16> -> tensor<8x8xf32> loc(#loc2)\n"
        '#loc1 = loc("a b.py":7:9)\n#loc2 = loc(callsite(#loc1 at #loc2))\n'
    )
    assert products(text) == products(text.replace("\n", "\r\n")) == [("a b.py", 7, "f8E5M2", True)]
    chance = random.Random(seed)
    for _ in range(300):
        at = chance.randrange(len(text))
        assert len(products(text[:at] + text[at + chance.randrange(20) :])) <= 1


def test_a_triton_that_is_too_old_is_named(cli, write, monkeypatch, tmp_path):
    write("old/triton/__init__.py", '__version__ = "3.2.0"')
    write("old/triton/backends/compiler.py", "GPUTarget = None")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "old"))
    outcome = cli("inspect", write("k.py", SOURCE), "--signature", "*fp32, BLOCK=64")
    assert (outcome.status, "Triton 3.2.0, and subfloor needs 3.3" in outcome.err) == (2, True)


def test_location_and_flags_are_tritons(cli, write):
    text = """
        import triton, triton.language as tl
        @triton.jit
        def centre(x, y, WIDTH: tl.constexpr):
            row = tl.load(x + tl.arange(0, WIDTH))
            tl.store(y + tl.arange(0, WIDTH), row - tl.sum(row))
    """
    source = write("k.py", text)
    shown = cli("inspect", source, "--signature", "*fp32:16, *fp32:16, WIDTH=1024", "--target", "gfx1100").out
    assert "k.py:3 " in shown
    question = ("check", source, "--signature", "*fp32:16, *fp32:16, WIDTH=8192", "-e", "not spills", "--")
    assert "spills: " in cli(*question, "--num-warps", "1").out
    assert cli(*question, "--num-warps", "8").status == 0


TUNED = """
    import triton
    import triton.language as tl

    from ..maths import twice

    @triton.autotune([triton.Config({"BLOCK": size}, num_warps=size // 64) for size in (128, 256, 1024)], key=["n"])
    @triton.heuristics({"EVEN": lambda given: given["n"] % given["BLOCK"] == 0, "HALF": lambda a: a["BLOCK"] // 2})
    @triton.jit
    def tuned(data, n, BLOCK: tl.constexpr, EVEN: tl.constexpr, HALF: tl.constexpr):
        tl.static_assert(BLOCK < 1024, "too large")
        at = tl.arange(0, BLOCK) + HALF
        tl.store(data + at, twice(tl.load(data + at)), None if EVEN else at < n)
"""


def test_each_configuration_of_a_kernel_in_a_package_gets_a_verdict(write, cli):
    write("pack/__init__.py", "import no_such_framework\n")
    write("pack/maths.py", "import triton\n@triton.jit\ndef twice(x):\n    return 2 * x\n")
    path = write("pack/ops/tuned.py", TUNED)
    outcome = cli("check", path, "--signature", "*fp32:16, i32", "-e", "occupancy(64) > 0", "--json")
    found = {result["function"]: result["verdict"] for result in outcome.json["results"]}
    for even in (True, False):
        assert found.pop(f"tuned [BLOCK=128, EVEN={even}, HALF=64, num_warps=2, num_stages=3]") == "holds"
        assert found.pop(f"tuned [BLOCK=256, EVEN={even}, HALF=128, num_warps=4, num_stages=3]") == "fails"
    shown = cli("check", path, "--signature", "*fp32:16, i32", "-e", "occupancy(64) > 0").out
    assert "tuned [BLOCK=256, EVEN=True, HALF=128, num_warps=4, num_stages=3]  sm_80  FAILS" in shown
    assert list(found.values()) == ["unknown"] * 2 and all("BLOCK=1024" in name for name in found)
