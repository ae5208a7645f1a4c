"""Native functions as Python callables."""

import contextlib
import ctypes
import math
import os
import struct
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from importlib import import_module
from itertools import combinations
from typing import Any, NamedTuple, Self

from subfloor.features.lab.calls.caller import Caller, Outcome
from subfloor.features.lab.calls.image import MachineCode, Subject, read_prototype
from subfloor.features.lab.calls.inputs import Domain
from subfloor.features.lab.calls.testing import Tolerance, trial
from subfloor.features.lab.prototypes.types import Parameter, Scalar
from subfloor.features.lab.prototypes.values import Rows, Value, bind, by_name, packed, unpacked
from subfloor.host.shell_words import split_words
from subfloor.model.errors import SubfloorError
from subfloor.model.limits import Limits
from subfloor.model.program import Input

__all__ = ["CallError", "NativeFunction", "native"]


class CallError(Exception):
    """The function crashed, did not return in time, strayed from an array or broke the ABI."""


def _is_writable(value: Any) -> bool:
    return (
        value is None
        or isinstance(value, list)
        or not (isinstance(value, dict | str | tuple | range) or memoryview(value).readonly)
    )


def _overlap(one: Any, other: Any) -> bool:
    if isinstance(one, list) or isinstance(other, list):
        return one is other
    with contextlib.suppress(ImportError):
        numpy = import_module("numpy")
        return bool(numpy.shares_memory(numpy.asarray(memoryview(one)), numpy.asarray(memoryview(other))))
    ours, theirs = memoryview(one), memoryview(other)
    if not (ours.c_contiguous and theirs.c_contiguous):
        return ours.obj is theirs.obj
    first, second = (ctypes.addressof(ctypes.c_char.from_buffer(view)) for view in (ours, theirs))
    return first < second + theirs.nbytes and second < first + ours.nbytes


def _store(scalar: Scalar, target: Any, data: bytes) -> None:
    if isinstance(target, list):
        items = iter(unpacked(scalar, data))

        def fill(part: list[Any]) -> list[Any]:
            part[:] = [fill(list(item)) if isinstance(item, list | tuple) else next(items) for item in part]
            return part

        fill(target)
    elif not (view := memoryview(target)).nbytes:
        return
    elif view.c_contiguous:
        view.cast("B")[:] = data
    elif hasattr(target, "dtype"):
        target[...] = import_module("numpy").frombuffer(data, target.dtype).reshape(target.shape)
    else:
        view[:] = memoryview(data).cast(view.format)  # type: ignore[call-overload]


class _Target(NamedTuple):
    """One of the caller's arrays, and what it is to hold."""

    name: str
    type: Scalar
    array: Any
    data: bytes


def _targets(p: Parameter, given: Any, data: Any) -> Iterator[_Target]:
    if not p.tables or hasattr(given, "ndim"):
        yield from [_Target(p.name, p.type, given, _joined(data))] * (data is not None)
    elif data is not None:
        for n, (row, held) in enumerate(zip(given, data.tree() if isinstance(data, Rows) else data, strict=True)):  # type: ignore[arg-type]
            yield from _targets(p.row._replace(name=f"{p.name}[{n}]"), row, held)


def _joined(tree: Any) -> bytes:
    return b"".join(map(_joined, tree)) if isinstance(tree, tuple) else tree or b""


def _is_new(result: object, arguments: Iterable[object]) -> bool:
    """`np.multiply(a, 2, out=a)` returns its argument, and a slice of one is no new array either."""
    owners = {id(x) for item in arguments for x in (item, getattr(item, "base", None)) if x is not None}
    return not owners & {id(result), id(getattr(result, "base", None))}


def _in_c(scalar: Scalar, value: Any) -> Any:
    """A reference's number as C would convert it: integers wrap, and floats round."""
    if scalar.kind == "float":
        try:
            return struct.unpack(scalar.code, struct.pack("<" + scalar.code, float(value)))[0]
        except OverflowError:
            return math.inf if value > 0 else -math.inf
    if scalar.kind == "bool":
        return int(bool(value))
    return (int(value) - scalar.lowest) % (1 << 8 * scalar.size) + scalar.lowest


def _for_python(p: Parameter, value: Any, scalars: Mapping[str, Any]) -> Any:
    if isinstance(value, Rows | tuple):
        rows: Any = value.tree() if isinstance(value, Rows) else value
        return [_for_python(p.row, row, scalars) for row in rows]
    if not isinstance(value, bytes):
        return value
    if p.is_text:
        return (value if p.bounds else value.removesuffix(b"\0")) if p.is_const else bytearray(value)
    with contextlib.suppress(ImportError):
        array = import_module("numpy").frombuffer(bytearray(value), p.type.code)
        return array.reshape([bound.value(scalars) for bound in p.bounds] or len(array))
    return unpacked(p.type, value)


def _domain(fixed: Mapping[str, Any], ranges: Mapping[str, Any], is_finite: bool) -> Domain:
    sets = {name: v if isinstance(v, range) else sorted(v) for name, v in ranges.items() if isinstance(v, Set | range)}
    return Domain(fixed, {name: ends for name, ends in ranges.items() if name not in sets}, is_finite, sets)


def _from_python(p: Parameter, array: Any) -> bytes:
    if p.tables:
        return b"".join(_from_python(p.row, row) for row in array if row is not None)
    return packed(p.type, [_in_c(p.type, x) for x in array]) if isinstance(array, list) else bytes(array)


class NativeFunction:
    """A function that runs in a child process. Get one from `native`."""

    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self._lock = threading.RLock()

    def __repr__(self) -> str:
        return f"<subfloor.NativeFunction {self._caller.prototype}>"

    @property
    def prototype(self) -> str:
        """With no typedefs or macros left, so that it serves for a twin in assembly too."""
        return str(self._caller.prototype)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """End the child. A later call starts another."""
        with self._lock:
            self._caller.close()

    def __call__(self, /, *positional: Any, **named: Any) -> Any:
        """Arrays that are not const are updated in place."""
        prototype = self._caller.prototype
        given = by_name(prototype, positional, named)
        values = bind(prototype, given)
        writable = [p for p in prototype.parameters if p.is_pointer and not p.is_const]
        if missing := [p.name for p in writable if isinstance(given.get(p.name, {}), dict)]:
            raise SubfloorError(f"Give an array for {missing[0]}, to receive what is written to it.")
        with self._lock:
            outcome = self._caller.call(values)
        if outcome.problems:
            raise CallError(f"{prototype.name}: {' '.join(map(str, outcome.problems))}")
        pairs = zip(prototype.parameters, values, strict=True)
        changed = [p for p, before in pairs if p.name in outcome.arrays and outcome.arrays[p.name] != before]
        if outcome.pointers:
            name, place = next(iter(outcome.pointers.items()))
            warnings.warn(f"{prototype.name} set {name} to {place}, which is not copied back.", RuntimeWarning, 2)
        targets = [target for p in changed for target in _targets(p, given[p.name], outcome.arrays[p.name])]
        for target in targets:
            if not _is_writable(target.array):
                raise SubfloorError(
                    f"{prototype.name} changed {target.name}. Give a writable array, list or bytearray."
                )
        for one, other in combinations(targets, 2):
            if _overlap(one.array, other.array):
                raise SubfloorError(
                    f"{prototype.name} changed both {one.name} and {other.name}, which share memory. "
                    "It works on copies, so one change would be lost. Give separate arrays."
                )
        for target in targets:
            _store(target.type, target.array, target.data)
        is_bool = prototype.result.type.kind == "bool" and not prototype.result.is_pointer
        return bool(outcome.result) if is_bool else outcome.result

    def _expected(self, reference: Callable[..., Any], values: Sequence[Value]) -> Outcome | None:
        if isinstance(reference, NativeFunction):
            with reference._lock:
                outcome = reference._caller.call(values)
            if outcome.has_returned and outcome.problems:
                raise CallError(f"The reference itself fails. {outcome.problems[0]}")
            return outcome if outcome.has_returned else None
        prototype = self._caller.prototype
        scalars = {p.name: value for p, value in zip(prototype.parameters, values, strict=True)}
        given = {p.name: _for_python(p, scalars[p.name], scalars) for p in prototype.parameters}
        try:
            with contextlib.ExitStack() as stack:
                with contextlib.suppress(ImportError):
                    stack.enter_context(import_module("numpy").errstate(all="ignore"))
                result = reference(*given.values())
        except (ArithmeticError, ValueError):
            return None
        arrays = {}
        for p in prototype.parameters:
            if p.is_pointer and not p.is_const and (array := given[p.name]) is not None:
                arrays[p.name] = _from_python(p, array)
        if prototype.result.is_pointer:
            return Outcome(result.decode(errors="backslashreplace") if isinstance(result, bytes) else result, arrays)
        if prototype.result.type.kind == "void":
            is_untouched = all(data == scalars[name] for name, data in arrays.items())
            if arrays and is_untouched and result is not None and _is_new(result, given.values()):
                raise SubfloorError(
                    f"The reference returned a value, but {prototype.name} is void. "
                    f"Change {next(iter(arrays))} in place, as in {next(iter(arrays))}[:] = ..., and return nothing."
                )
            return Outcome(None, arrays)
        if result is None:
            raise SubfloorError(
                f"The reference returned None, but {prototype.name} returns {prototype.result.type.name}."
            )
        return Outcome(_in_c(prototype.result.type, result), arrays)

    def test(
        self,
        reference: Callable[..., Any],
        *,
        cases: int = 400,
        longest: int = 1025,
        ranges: Mapping[str, tuple[float, float] | Set[float] | range] | None = None,
        fixed: Mapping[str, Any] | None = None,
        finite: bool = False,
        rtol: float | None = None,
        atol: float | None = None,
        seed: int = 0,
    ) -> int:
        """Raise AssertionError, with a small counterexample, unless it does as the reference does on random inputs.

        The result is the number of inputs that were compared.
        """
        __tracebackhide__ = True
        if isinstance(reference, NativeFunction):
            ours, theirs = (f._caller.prototype for f in (self, reference))
            wanted, given = ([(p.name, p.passing) for p in each.parameters] for each in (ours, theirs))
            if wanted != given or ours.result.passing != theirs.result.passing:
                raise SubfloorError(f"The reference must have the same parameters and result as {ours}.")
        with self._lock:
            found = trial(
                self._caller,
                lambda values: self._expected(reference, values),
                _domain(fixed or {}, ranges or {}, finite),
                Tolerance(rtol, atol),
                cases=cases,
                longest=longest,
                seed=seed,
            )
        if example := found.counterexample:
            shown = ", ".join(f"{name}={value!r}" for name, value in example.arguments.items())
            raise AssertionError(f"{self._caller.prototype.name}({shown})\n{example.reason}")
        if found.unchecked:
            warnings.warn(f"{self._caller.prototype.name}: {found.unchecked}", RuntimeWarning, stacklevel=2)
        return found.cases


def native(
    code: str | os.PathLike[str] | bytes,
    prototype: str,
    *,
    flags: str | Sequence[str] = (),
    target: str | None = None,
    cc: str | None = None,
    link: Sequence[str | os.PathLike[str]] = (),
    align: int = 1,
    timeout: float = Limits().seconds,
) -> NativeFunction:
    """A function in assembly, C, C++, an object or a shared library; or, given bytes, those x86-64 instructions."""
    words = split_words(flags, "flags") if isinstance(flags, str) else tuple(flags)
    source = MachineCode(code) if isinstance(code, bytes) else Input(os.fspath(code), cc, target, words)
    more = [os.fspath(item) for item in link]
    parsed = read_prototype(prototype, [Subject(source)], more)
    limits = Limits(timeout, has_flag=False)
    return NativeFunction(Caller([Subject(source)], parsed, limits, link=more, align=align, echo=True))
