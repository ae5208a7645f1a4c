"""subfloor.kernels against the fastest of NumPy, numkong, faiss and ml_dtypes, on one thread.

pip install faiss-cpu ml_dtypes numkong
"""

import argparse
import os
import sys
import timeit

# Libraries read these as they load. A forced OpenBLAS core would slow NumPy down.
for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(variable, None)
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

import faiss  # noqa: E402
import ml_dtypes  # noqa: E402
import numkong  # noqa: E402
import numpy as np  # noqa: E402
from harness import machine  # noqa: E402

from subfloor import kernels  # noqa: E402

RANDOM = np.random.default_rng(0)
OURS = "subfloor"


def floats(*shape: int) -> np.ndarray:
    return RANDOM.standard_normal(shape, dtype=np.float32)


def race(statements: dict[str, str], names: dict, seconds: float) -> dict[str, float]:
    """Seconds a call, the least of many runs. The entrants take turns, so that a busy moment slows them all."""
    # Wall time, so it needs a free core. In a virtual machine, the CPU time of a short run is now and then near zero.
    timers = {name: timeit.Timer(code, globals={**globals(), **names}) for name, code in statements.items()}
    once = {name: min(timer.repeat(3, 1)) for name, timer in timers.items()}
    calls = {name: max(1, int(2e-4 / once[name])) for name in timers}
    # One that is far behind keeps its time, and leaves the turns to the close ones.
    close = [name for name in timers if name == OURS or once[name] < max(1e-3, 5 * once[OURS])]
    least, end = dict(once), timeit.default_timer() + seconds
    while timeit.default_timer() < end:
        for name in close:
            least[name] = min(least[name], *(run / calls[name] for run in timers[name].repeat(2, calls[name])))
    return least


def span(seconds: float) -> str:
    return f"{seconds * 1e9:.0f} ns" if seconds < 1e-5 else f"{seconds * 1e3:.3f} ms"


def judge(work: str, times: dict[str, float], target: float | None) -> bool:
    peers = sorted((name for name in times if name != OURS), key=times.get)
    ratio = times[peers[0]] / times[OURS]
    verdict = "" if target is None else f"at least {target:<5g}{'met' if ratio >= target else 'MISSED'}"
    print(f"{work:<40}{span(times[OURS]):>11}{ratio:>7.2f} times   {verdict}")
    print("    " + ", ".join(f"{name} {span(times[name])}" for name in peers), flush=True)
    return target is None or ratio >= target


def small(seconds: float) -> list[bool]:
    a, b, c = floats(768), floats(768), floats(4096)
    names = {"a": a, "b": b, "c": c, "pa": faiss.swig_ptr(a), "pb": faiss.swig_ptr(b)}
    assert np.allclose([kernels.dot(a, b), numkong.dot(a, b)], a @ b, atol=1e-3)
    assert np.allclose([kernels.sum(c), numkong.sum(c)], c.sum(), atol=1e-3)
    dot = {
        OURS: "kernels.dot(a, b)",
        "NumPy": "a.dot(b)",
        "numkong": "numkong.dot(a, b)",
        "faiss, given pointers": "faiss.fvec_inner_product(pa, pb, 768)",
    }
    total = {OURS: "kernels.sum(c)", "NumPy": "np.add.reduce(c)", "numkong": "numkong.sum(c)"}
    return [
        judge("dot, 768 floats", race(dot, names, seconds), 1.2),
        judge("sum, 4,096 floats", race(total, names, seconds), 2),
    ]


def best(scores: np.ndarray) -> np.ndarray:
    picked = np.argpartition(scores, -10)[-10:]
    return picked[np.argsort(-scores[picked])]


def search(seconds: float) -> list[bool]:
    matrix, query, batch = floats(200_000, 384), floats(384), floats(32, 384)
    small_matrix, small_query = kernels.quantize(matrix).data, kernels.quantize(query).data
    flat = faiss.IndexFlatIP(384)
    flat.add(matrix)
    direct = faiss.IndexScalarQuantizer(384, faiss.ScalarQuantizer.QT_8bit_direct_signed, faiss.METRIC_INNER_PRODUCT)
    direct.add(small_matrix.astype(np.float32))
    wide_query = small_query.astype(np.float32)[None]
    assert (kernels.top_k(matrix, query).indices == flat.search(query[None], 10)[1][0]).all()
    assert (kernels.top_k(small_matrix, small_query).scores == direct.search(wide_query, 10)[0][0]).all()
    names = locals()
    in_float = {
        OURS: "kernels.top_k(matrix, query, 10)",
        "NumPy": "best(matrix @ query)",
        "numkong": "best(np.asarray(numkong.cdist(query[None], matrix, metric='dot', threads=1))[0])",
        "faiss": "flat.search(query[None], 10)",
    }
    in_int8 = {
        OURS: "kernels.top_k(small_matrix, small_query, 10)",
        "NumPy": "best(np.einsum('ij,j->i', small_matrix, small_query, dtype=np.int32))",
        "numkong": "best(np.asarray(numkong.cdist(small_query[None], small_matrix, metric='dot', threads=1))[0])",
        "numkong by rows": "best(np.asarray(numkong.dot(small_matrix, small_query)))",
        "faiss": "direct.search(wide_query, 10)",
    }
    batched = {
        OURS: "kernels.top_k(matrix, batch, 10)",
        "NumPy": "[best(scores) for scores in batch @ matrix.T]",
        "faiss": "flat.search(batch, 10)",
    }
    return [
        judge("top 10 of 200k by 384, float32", race(in_float, names, seconds), 0.9),
        judge("top 10 of 200k by 384, int8", race(in_int8, names, seconds), 1.05),
        judge("the same for 32 float32 queries", race(batched, names, seconds), None),
    ]


def cast(seconds: float) -> list[bool]:
    statements = {
        OURS: "kernels.to_fp8(a)",
        "numkong": "tensor.astype('e4m3')",
        "ml_dtypes": "a.astype(ml_dtypes.float8_e4m3fn)",
    }
    a = floats(1 << 20)
    return [judge("float32 to e4m3, 1M", race(statements, {"a": a, "tensor": numkong.Tensor(a)}, seconds), 2.5)]


def reading(seconds: float) -> list[bool]:
    """Plain read speed is that of the quickest pass that NumPy makes over the same 307 MB."""
    matrix = floats(200_000, 384)
    flat, codes = matrix.ravel(), matrix.view(np.int8).reshape(-1, 384)
    names = {"matrix": matrix, "flat": flat, "codes": codes, "words": flat.view(np.uint32)}
    names["a"], names["b"] = np.split(flat, 2)
    plain = {"max": "words.max()", "or": "np.bitwise_or.reduce(words)", "BLAS": "a.dot(b)"}
    works = {
        "sum": "kernels.sum(flat)",
        "dot": "kernels.dot(a, b)",
        "cosine": "kernels.cosine(a, b)",
        "sum, int8": "kernels.sum(codes)",
        "dot, int8": "kernels.dot(a.view(np.int8), b.view(np.int8))",
        "cosine, int8": "kernels.cosine(a.view(np.int8), b.view(np.int8))",
        "top 10, float32": "kernels.top_k(matrix, matrix[0])",
        "top 10, int8": "kernels.top_k(codes, codes[0])",
    }
    return [
        judge(f"{work}, against a plain read", race({OURS: statement, **plain}, names, seconds), 0.85)
        for work, statement in works.items()
    ]


def exhaustive() -> list[bool]:
    """Every float32 bit pattern, in both formats. Saturation must differ only where a number overflowed."""
    step, results = 1 << 20, []
    for name, dtype, top in (("e4m3", ml_dtypes.float8_e4m3fn, 0x7E), ("e5m2", ml_dtypes.float8_e5m2, 0x7B)):
        wrong = 0
        for start in range(0, 1 << 32, step):
            a = (np.arange(step, dtype=np.uint32) + np.uint32(start)).view(np.float32)
            with np.errstate(all="ignore"):
                plain = a.astype(dtype).view(np.uint8)
            overflowed = ((plain & 0x7F) > top) & ~np.isnan(a)
            for saturate, expected in ((False, plain), (True, np.where(overflowed, plain & 0x80 | top, plain))):
                wrong += np.count_nonzero(np.frombuffer(kernels.to_fp8(a, saturate, format=name), np.uint8) != expected)
        print(f"{name}: {wrong} of 2^32 inputs differ from ml_dtypes, with and without saturation", flush=True)
        results.append(not wrong)
    return results


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=3, help="for each comparison")
    parser.add_argument("--tier", choices=kernels.tiers(), default=kernels.tier())
    parser.add_argument("--exhaustive", action="store_true", help="compare the FP8 cast on all 2^32 inputs instead")
    options = parser.parse_args()
    kernels.set_tier(options.tier)
    peers = ", ".join(f"{module.__name__} {module.__version__}" for module in (np, numkong, faiss, ml_dtypes))
    print(f"{machine()}\ntier {kernels.tier()}; {peers}\n")
    if options.exhaustive:
        return not all(exhaustive())
    results = [met for part in (small, cast, search, reading) for met in part(options.seconds)]
    return not all(results)


if __name__ == "__main__":
    sys.exit(main())
