"""Fast native maths on float32 and int8, with the best instructions that this CPU has.

An input is any buffer (NumPy, `array`, `memoryview`, ctypes), or a list of numbers, which becomes float32. A wrong type
raises TypeError, and a wrong shape or value ValueError. Arrays come back as NumPy's where it is installed, and
otherwise as memoryviews; both have `tolist()`.
"""

from typing import Any, Literal, NamedTuple

from subfloor.kernels import extension
from subfloor.kernels.arrays import Array, Values, as_buffer, as_codes, empty, shape_of, tiles, whole

__all__ = [
    "Error",
    "Matches",
    "Quantized",
    "cosine",
    "dequantize",
    "dot",
    "error",
    "from_fp8",
    "quantize",
    "set_threads",
    "set_tier",
    "sum",
    "threads",
    "tier",
    "tiers",
    "to_fp8",
    "top_k",
]

Fp8Format = Literal["e4m3", "e5m2"]
Format = Literal["int8", "e4m3", "e5m2"]
Block = int | tuple[int, int] | None


class Matches(NamedTuple):
    indices: Array  # int64
    scores: Array  # float32, or int64 for int8 inputs


class Error(NamedTuple):
    largest: float  # Of the absolute differences.
    rms: float
    relative: float  # The norm of the differences over the norm of the original.


class Quantized(NamedTuple):
    data: Array  # Shaped as the input: int8, or uint8 for FP8.
    scales: Array  # float32, one for each block. A value is its code times its block's scale.
    error: Error
    format: Format
    block: Block


def dot(a: Values, b: Values) -> float:
    """The inner product of two vectors of one length and type. For int8 it is an exact int."""
    return _native().dot(as_buffer(a, "a"), as_buffer(b, "b"))  # type: ignore[no-any-return]


def sum(a: Values) -> float:
    """The sum of all elements. For int8 it is an exact int."""
    return _native().sum(as_buffer(a, "a"))  # type: ignore[no-any-return]


def cosine(a: Values, b: Values) -> float:
    """The cosine similarity, -1 to 1, of two vectors of one length and type. It is 0 if either is all zeros."""
    return _native().cosine(as_buffer(a, "a"), as_buffer(b, "b"))  # type: ignore[no-any-return]


def top_k(matrix: Values, query: Values, k: int = 10) -> Matches:
    """The indices and scores of the k rows of a matrix with the largest inner product with a query, best first.

    A matrix of queries gives a row of results for each. With fewer than k rows, all are returned. Ties go to the lower
    index, and NaN comes last.
    """
    matrix, query, k = as_buffer(matrix, "matrix"), as_buffer(query, "query"), whole(k, "k")
    if k < 0:
        raise ValueError(f"k is {k}. Give the number of rows to find, 0 or more.")
    rows, queries = shape_of(matrix, "matrix"), shape_of(query, "query")
    if len(rows) != 2:
        raise ValueError(f"matrix has shape {rows}. Give two dimensions, with one vector in each row.")
    if len(queries) not in (1, 2) or queries[-1] != rows[1]:
        raise ValueError(f"query has shape {queries}, but the rows have length {rows[1]}. Give vectors of that length.")
    k = min(k, rows[0])
    shape = (*queries[:-1], k)
    found = Matches(empty(shape, "q"), empty(shape, "f" if memoryview(matrix).itemsize == 4 else "q"))
    _native().top_k(matrix, query, k, *found)
    return found


def to_fp8(a: Values, saturate: bool = False, *, format: Fp8Format = "e4m3") -> bytes:
    """float32 to FP8, one byte each, rounded to the nearest value with ties to even.

    Overflow is NaN in e4m3 and infinity in e5m2; with `saturate` it is the largest finite value, 448 or 57344.
    """
    if isinstance(saturate, str):
        raise TypeError(f"saturate is {saturate!r}. Give True or False, and name a format as format={saturate!r}.")
    return _native().to_fp8(as_buffer(a, "a"), _code(format, _FP8), bool(saturate))  # type: ignore[no-any-return]


def from_fp8(data: Values, *, format: Fp8Format = "e4m3") -> Array:
    """FP8 bytes to float32, exactly."""
    data = as_codes(data, "B")
    values = empty(shape_of(data, "data"), "f")
    _native().from_fp8(data, _code(format, _FP8), values)
    return values


def quantize(a: Values, format: Format = "int8", block: Block = None) -> Quantized:
    """Finite float32 to int8 or FP8 with scales, and the error that this makes.

    Each block's largest magnitude becomes the format's largest value. With no `block` there is one scale; 128 gives one
    to every 128 elements of a row, and (128, 128) to every such tile, as DeepSeek-V3 does for activations and weights.
    """
    a, code = as_buffer(a, "a"), _code(format, _FORMATS)
    shape = shape_of(a, "a")
    tiling, scales_shape = tiles(shape, block)
    data, scales = empty(shape, "b" if format == "int8" else "B"), empty(scales_shape, "f")
    return Quantized(data, scales, Error(*_native().quantize(a, code, *tiling, data, scales)), format, block)


def dequantize(quantized: Quantized) -> Array:
    """The float32 values that a result of `quantize` stands for."""
    if not isinstance(quantized, Quantized):
        raise TypeError(f"Give what quantize returned, not {type(quantized).__name__}. For plain FP8, use from_fp8.")
    code = _code(quantized.format, _FORMATS)
    data = as_codes(quantized.data, "b" if quantized.format == "int8" else "B")
    scales, shape = as_buffer(quantized.scales, "scales"), shape_of(data, "data")
    tiling, scales_shape = tiles(shape, quantized.block)
    if 0 not in shape and (given := shape_of(scales, "scales")) != scales_shape:
        raise ValueError(f"scales has shape {given}, but this data and block need {scales_shape}.")
    values = empty(shape, "f")
    _native().dequantize(data, code, *tiling, scales, values)
    return values


def error(original: Values, restored: Values) -> Error:
    """How far float32 values are from their originals, as after `from_fp8(to_fp8(a))`. NaN if any is not finite."""
    original, restored = as_buffer(original, "original"), as_buffer(restored, "restored")
    shapes = shape_of(original, "original"), shape_of(restored, "restored")
    # One may be flat, since FP8 bytes have no shape.
    if shapes[0] != shapes[1] and min(map(len, shapes)) > 1:
        raise ValueError(
            f"original has shape {shapes[0]} and restored has shape {shapes[1]}. Give arrays of one shape."
        )
    return Error(*_native().error(original, restored))


def tiers() -> tuple[str, ...]:
    """The tiers that this CPU can run, from "reference" to the fastest."""
    return _native().tiers()  # type: ignore[no-any-return]


def tier() -> str:
    """The tier in use. At first it is the fastest."""
    return _native().tier()  # type: ignore[no-any-return]


def set_tier(name: str) -> None:
    """Use another of `tiers()`, in the whole process."""
    if name not in tiers():
        raise ValueError(f"This CPU has no tier {name!r}. Choose from {', '.join(tiers())}.")
    _native().set_tier(tiers().index(name))


def threads() -> int:
    """The most threads that one call uses. At first it is OMP_NUM_THREADS, or else the usable cores, up to 8."""
    return _native().threads()  # type: ignore[no-any-return]


def set_threads(count: int) -> None:
    """Limit the threads of one call, in the whole process. Results do not depend on it."""
    if whole(count, "count") < 1:
        raise ValueError(f"count is {count}. Give 1 or more threads.")
    _native().set_threads(min(count, extension.MAX_THREADS))


_FORMATS = ("e4m3", "e5m2", "int8")  # In the order of `Format` in c/tier.h.
_FP8 = _FORMATS[:2]
_module: Any = None


def _code(format: str, known: tuple[str, ...]) -> int:
    if format not in known:
        raise ValueError(f"There is no format {format!r} here. Choose from {', '.join(known)}.")
    return known.index(format)


def _native() -> Any:
    if _module is None:
        _adopt(extension.built_now())
    return _module


def _adopt(module: Any) -> None:
    """A Python frame costs as much as a short dot, so C takes these calls first, and passes on all but buffers."""
    global _module
    _module = module
    for name, function in _PLAIN.items():
        signature = ", ".join(function.__code__.co_varnames[: function.__code__.co_argcount])
        globals()[name] = module.shortcut(name, function, f"{name}({signature})\n--\n\n{function.__doc__}")


_PLAIN: dict[str, Any] = {"dot": dot, "sum": sum, "cosine": cosine}
if _ready := extension.already_built():
    _adopt(_ready)
