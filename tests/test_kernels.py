"""The kernels from Python, against NumPy and ml_dtypes."""

import ctypes
import inspect
import math
import sys
import threading
from array import array

import ml_dtypes
import numpy as np
import pytest
from support import tool

from subfloor import kernels

FP8 = {"e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2}
TOP = {"int8": 127, "e4m3": 448, "e5m2": 57344}
both_types = pytest.mark.parametrize("dtype", [np.float32, np.int8])


def pytest_generate_tests(metafunc):
    if "tier" in metafunc.fixturenames:
        metafunc.parametrize("tier", kernels.tiers(), indirect=True)


@pytest.fixture(autouse=True)
def _settings():
    tier, threads = kernels.tier(), kernels.threads()
    yield
    kernels.set_tier(tier)
    kernels.set_threads(threads)


@pytest.fixture
def tier(request):
    kernels.set_tier(request.param)


def random(dtype, *shape, seed=0):
    """Whole numbers, so that float32 adds them exactly in any order."""
    most = 128 if dtype == np.int8 else 4
    return np.random.default_rng([seed, *shape]).integers(-most, most, shape).astype(dtype)


def expected_top(matrix, query, k):
    scores = matrix.astype(np.float64) @ query.astype(np.float64)
    order = np.argsort(-scores, kind="stable")[:k]
    return order.tolist(), scores[order].tolist()


def as_lists(matches):
    return matches.indices.tolist(), matches.scores.tolist()


@both_types
@pytest.mark.parametrize("n", [0, 1, 7, 768, 65_535, 65_536, 65_537, 4_200_001])
def test_sums_and_products(tier, dtype, n):
    a, b = random(dtype, n), random(dtype, n, seed=1)
    x, y = a.astype(np.float64), b.astype(np.float64)
    for _ in range(2):  # The second call knows the dtype, and takes the short way.
        assert kernels.dot(a, b) == x @ y and kernels.sum(a) == x.sum()
        assert kernels.cosine(a, b) == pytest.approx(x @ y / (math.sqrt((x @ x) * (y @ y)) or 1))
    assert type(kernels.dot(a, b)) is type(kernels.sum(a)) is (int if dtype == np.int8 else float)


def test_long_totals_neither_wrap_nor_stall(tier):
    lowest = np.full(300_000, -128, np.int8)
    assert kernels.dot(lowest, lowest) == 300_000 * 128 * 128
    assert kernels.top_k(lowest[None], lowest).scores.tolist() == [300_000 * 128 * 128]
    assert kernels.sum(np.full(5_000_000, 0.1, np.float32)) == pytest.approx(500_000, rel=2e-5)


@pytest.mark.parametrize("size", [1e-44, 1e-30, 1, 1e25, 5e37])
def test_cosine_at_any_magnitude(tier, size):
    a, b = np.float32([3, 4]) * np.float32(size), np.float32([4, 3])
    assert kernels.cosine(a, b) == pytest.approx(0.96) and kernels.cosine(a, -a) == -1


def test_cosine_of_zeros_and_nan(tier):
    assert kernels.cosine([0, 0], [1, 2]) == 0
    assert math.isnan(kernels.cosine([0, 0], [1, math.nan])) and math.isnan(kernels.cosine([1, 1], [1, math.inf]))


def test_every_kind_of_buffer():
    values = [1.0, 2.0, 3.0, 4.0]
    plain = np.float32(values)
    packed = np.zeros(4, [("pad", "u1"), ("value", "f4")])
    packed["value"] = values
    kinds = [
        plain, values, tuple(values), array("f", values), memoryview(plain), (ctypes.c_float * 4)(*values),
        np.frombuffer(b"?" + plain.tobytes(), np.float32, offset=1), np.repeat(plain, 2)[::2], plain[::-1].copy()[::-1],
        packed["value"],
    ]  # fmt: skip
    for kind in kinds * 2:
        assert (kernels.dot(kind, plain), kernels.dot(plain, b=kind), kernels.sum(kind)) == (30, 30, 10)
        assert kernels.to_fp8(kind) == b"\x38\x40\x44\x48"
        assert as_lists(kernels.top_k([[1, 0, 0, 0], [0, 0, 1, 0]], kind)) == ([1, 0], [3, 1])
    assert kernels.dot(np.broadcast_to(np.float32(2), 4), plain) == 20
    cube = random(np.float32, 3, 4, 5)
    for view in (cube, cube.T, cube[:, ::2], cube[0, 0, 0]):
        assert kernels.sum(view) == view.sum()
    assert list(inspect.signature(kernels.dot).parameters) == ["a", "b"] and "inner product" in kernels.dot.__doc__


@pytest.mark.parametrize("dtype", ["f8", "f2", "i4", "u1", "?", ">f4", "c8", "O", "S4", "M8[s]", FP8["e4m3"]])
def test_other_types_are_refused(dtype):
    good, bad = np.ones(4, np.float32), np.ones(4, dtype)
    assert kernels.dot(good, good) == 4
    for call in (
        lambda: kernels.dot(bad, bad), lambda: kernels.dot(good, bad), lambda: kernels.cosine(bad, good),
        lambda: kernels.sum(bad), lambda: kernels.top_k(bad[None], good), lambda: kernels.to_fp8(bad),
        lambda: kernels.quantize(bad), lambda: kernels.error(good, bad),
    ):  # fmt: skip
        with pytest.raises(TypeError, match=r"Convert it|Give an array"):
            call()


F, B = np.ones(4, np.float32), np.ones(4, np.int8)


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda: kernels.dot(F, F[:3]), ValueError, "length 4 and b has length 3"),
        (lambda: kernels.dot(F, B), TypeError, "float32 and int8"),
        (lambda: kernels.dot(F.reshape(2, 2), F.reshape(2, 2)), ValueError, "2 dimensions"),
        (lambda: kernels.dot(F), TypeError, "'b'"),
        (lambda: kernels.sum(None), TypeError, "no buffer"),
        (lambda: kernels.sum(b"abcd"), TypeError, "uint8"),
        (lambda: kernels.sum(["1"]), TypeError, "list of numbers"),
        (lambda: kernels.sum([[1, 2], [3]]), ValueError, "Row 1"),
        (lambda: kernels.sum([1e39]), ValueError, "out of range"),
        (lambda: kernels.top_k(F, F), ValueError, "two dimensions"),
        (lambda: kernels.top_k(F[None], F[:3]), ValueError, "rows have length 4"),
        (lambda: kernels.top_k(F[None], B), TypeError, "same type"),
        (lambda: kernels.top_k(F[None], F, -1), ValueError, "0 or more"),
        (lambda: kernels.to_fp8(F, format="int8"), ValueError, "e4m3, e5m2"),
        (lambda: kernels.to_fp8(F, "e5m2"), TypeError, "format='e5m2'"),
        (lambda: kernels.from_fp8(F), TypeError, "uint8"),
        (lambda: kernels.from_fp8([256]), ValueError, "out of range"),
        (lambda: kernels.quantize([1, math.nan]), ValueError, "NaN or infinity"),
        (lambda: kernels.quantize([1, -math.inf], "e4m3", 1), ValueError, "NaN or infinity"),
        (lambda: kernels.quantize(F, block=0), ValueError, "block is 0"),
        (lambda: kernels.quantize(F, block=(2, 2)), ValueError, "needs a matrix"),
        (lambda: kernels.dequantize(kernels.quantize(F)._replace(block=2)), ValueError, "scales has shape"),
        (lambda: kernels.error(F, F[:3]), ValueError, "as many"),
        (lambda: kernels.set_tier("mmx"), ValueError, "reference"),
        (lambda: kernels.set_threads(0), ValueError, "1 or more"),
    ],
)
def test_refusals(call, kind, words):
    assert kernels.dot(F, F) == kernels.dot(B, B) == 4
    references = sys.getrefcount(F)
    with pytest.raises(kind, match=words):
        call()
    assert sys.getrefcount(F) == references


@both_types
@pytest.mark.parametrize(("rows", "length"), [(0, 3), (3, 0), (1, 1), (7, 5), (9001, 3), (700, 385), (5, 65_540)])
def test_top_k(tier, dtype, rows, length):
    matrix, batch = random(dtype, rows, length), random(dtype, 7, length, seed=1)
    for k in (0, 1, 10, rows + 1):
        wanted = [expected_top(matrix, query, k) for query in batch]
        assert as_lists(kernels.top_k(matrix, batch[0], k)) == wanted[0]
        assert list(zip(*as_lists(kernels.top_k(matrix, batch, k)), strict=True)) == wanted


@both_types
def test_top_k_of_views(dtype):
    whole = random(dtype, 60, 40)
    for matrix in (whole[::3], whole[::-1], whole[:, 5:], whole[:, ::2], whole.T, np.broadcast_to(whole[0], (9, 40))):
        found = zip(*as_lists(kernels.top_k(matrix, matrix[1:4], 5)), strict=True)
        assert list(found) == [expected_top(matrix, query, 5) for query in matrix[1:4]]


def test_nan_ranks_last(tier):
    matrix = np.float32([[np.nan], [-np.inf], [1], [np.nan], [np.inf], [1]])
    for k in range(7):
        assert kernels.top_k(matrix, [1], k).indices.tolist() == [4, 2, 5, 1, 0, 3][:k]


def test_threads_change_nothing():
    matrix = np.random.default_rng(0).standard_normal((40_000, 128), np.float32)
    matrix[::1000] = matrix[0]
    flat, results = matrix.ravel(), []
    for count in (1, 2, 5):
        kernels.set_threads(count)
        quantized, codes = kernels.quantize(matrix, "e4m3", 128), kernels.to_fp8(matrix)
        sums = kernels.sum(flat), kernels.dot(flat[1:], flat[:-1]), kernels.cosine(flat[1:], flat[:-1]), quantized.error
        arrays = *kernels.top_k(matrix, matrix[:6], 20), kernels.dequantize(quantized), kernels.from_fp8(codes)
        results.append((sums, [hash(result.tobytes()) for result in arrays]))
    assert results[0] == results[1] == results[2]
    assert kernels.top_k(matrix, matrix[0], 20).indices.tolist() == list(range(0, 20_000, 1000))


def test_a_large_call_holds_its_buffer_and_not_the_gil():
    values, stop, was_held = array("f", bytes(1 << 24)), threading.Event(), False

    def work():
        for _ in range(3000):
            if not stop.is_set():
                kernels.sum(values)

    thread = threading.Thread(target=work)
    thread.start()
    while thread.is_alive() and not was_held:
        try:
            values.append(0)  # Refused only while a call has the buffer, and we run then only if it let the GIL go.
        except BufferError:
            was_held = True
    stop.set()
    thread.join()
    assert was_held


@pytest.mark.parametrize("format", FP8)
def test_fp8_equals_ml_dtypes(tier, format):
    highs = np.arange(1 << 16, dtype=np.uint32)[:, None] << 16
    anywhere = np.random.default_rng(0).integers(0, 1 << 32, 500_000, np.uint32)
    a = np.concatenate([(highs | np.uint32([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF])).ravel(), anywhere]).view(np.float32)
    with np.errstate(all="ignore"):
        assert kernels.to_fp8(a, format=format) == a.astype(FP8[format]).tobytes()
        assert kernels.to_fp8(a, True, format=format) == a.clip(-TOP[format], TOP[format]).astype(FP8[format]).tobytes()
    codes = bytes(range(256))
    got, wanted = kernels.from_fp8(codes, format=format), np.frombuffer(codes, FP8[format]).astype(np.float32)
    assert np.array_equal(got, wanted, equal_nan=True) and (np.signbit(got) == np.signbit(wanted)).all()


@pytest.mark.parametrize("format", TOP)
@pytest.mark.parametrize(("block", "rows", "columns"), [(None, 130, 300), (128, 1, 128), ((128, 128), 128, 128)])
def test_quantize_as_deepseek_does(tier, format, block, rows, columns):
    generator = np.random.default_rng(0)
    a = (generator.standard_normal((130, 300)) * 10 ** generator.uniform(-3, 3, (130, 1))).astype(np.float32)
    quantized, wanted = kernels.quantize(a, format, block), np.empty_like(a)
    for number, (down, across) in enumerate(np.ndindex(-(-130 // rows), -(-300 // columns))):
        tile = np.s_[down * rows : (down + 1) * rows, across * columns : (across + 1) * columns]
        scale = np.abs(a[tile]).max() / np.float32(TOP[format])
        codes = np.rint(a[tile] / scale).astype(np.int8) if format == "int8" else (a[tile] / scale).astype(FP8[format])
        assert quantized.scales.flat[number] == scale and quantized.data[tile].tobytes() == codes.tobytes()
        wanted[tile] = codes.astype(np.float32) * scale
    assert (kernels.dequantize(quantized) == wanted).all()
    off = a.astype(np.float64) - wanted
    error = np.abs(off).max(), np.sqrt(np.mean(off**2)), np.linalg.norm(off) / np.linalg.norm(a.astype(np.float64))
    assert quantized.error == pytest.approx(error, rel=1e-5) == kernels.error(a, wanted)


@pytest.mark.parametrize("format", TOP)
@pytest.mark.parametrize("size", [0, 1e-44, 1e-37, 1e-20, 1e30, np.finfo(np.float32).max])
def test_quantize_at_any_magnitude(tier, format, size):
    a = np.float32([1, -0.3, 0]) * np.float32(size)
    quantized = kernels.quantize(a, format)
    off = a.astype(np.float64) - kernels.dequantize(quantized)
    assert np.abs(off).max() <= max(size / 20, 1e-38)
    assert quantized.error[:2] == pytest.approx((np.abs(off).max(), np.sqrt(np.mean(off**2))), rel=1e-5, abs=0)


def test_empty_and_overflowed():
    for shape, block in (((0,), None), ((0, 4), 2), ((4, 0), (2, 2))):
        quantized = kernels.quantize(np.empty(shape, np.float32), block=block)
        assert quantized.error == (0, 0, 0) and kernels.dequantize(quantized).shape == shape
    assert all(map(math.isnan, kernels.error([500], kernels.from_fp8(kernels.to_fp8([500])))))


def test_without_numpy():
    code = """if True:
        import sys
        sys.modules["numpy"] = None
        from subfloor import kernels
        matrix = kernels.quantize([[1, 0], [0, 1], [-1, 0]])
        indices, scores = kernels.top_k(matrix.data, kernels.quantize([0, 1]).data, k=2)
        print(type(indices).__name__, indices.tolist(), scores.tolist(), kernels.dequantize(matrix).tolist()[2])
        print(kernels.from_fp8(kernels.to_fp8([1.5, 448])).tolist(), kernels.top_k([[1]], [1], 0).indices.tolist())
    """
    assert tool(sys.executable, "-c", code) == "memoryview [1, 0] [16129, 0] [-1.0, 0.0]\n[1.5, 448.0] []\n"


def test_mistakes_that_numpy_users_make_are_named():
    matrix = np.arange(12, dtype=np.float32).reshape(4, 3)
    with pytest.raises(ValueError, match="one shape"):
        kernels.error(matrix, matrix.T)
    assert kernels.error(matrix, matrix.ravel()).largest == 0
    with pytest.raises(TypeError, match=r"numpy\.stack"):
        kernels.top_k(list(matrix), matrix[0])
    with pytest.raises(TypeError, match=r"k is 2\.0"):
        kernels.top_k(matrix, matrix[0], 2.0)
