"""The same work for each of many functions, side by side."""

import gc
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import groupby
from typing import NamedTuple, TypeVar

from subfloor.host.parallel import LEAST_SECONDS, each, jobs
from subfloor.model.program import Function, Unit
from subfloor.model.wording import plural

Result = TypeVar("Result")

# Rough rates, which only decide how work is shared out.
_SECONDS_A_FUNCTION, _SECONDS_A_BYTE, _SECONDS_A_GPU_BYTE = 1e-3, 8e-6, 3e-6
_LIGHT = 0.03
_LEAST_TWIN_BYTES = 256
_TAIL = 4  # One kernel in so many is left for any core.
_LEAST_GROUP_BYTES, _MAX_GROUP_BYTES = 1 << 17, 2 << 20


def seconds_for(function: Function) -> float:
    """To analyse it."""
    return _SECONDS_A_FUNCTION + function.size * (_SECONDS_A_GPU_BYTE if function.target.is_gpu else _SECONDS_A_BYTE)


def is_large(functions: Sequence[Function]) -> bool:
    return sum(map(seconds_for, functions)) >= LEAST_SECONDS


def _groups(functions: Sequence[Function]) -> Iterator[list[Function]]:
    """A GPU's disassembler is slow to start, so each start serves several kernels, but not so many that cores idle."""
    total = sum(function.size for function in functions if function.target.is_gpu)
    wanted = min(max(total // jobs(), _LEAST_GROUP_BYTES), _MAX_GROUP_BYTES)
    for unit, members in groupby(functions, lambda function: function.unit):
        group, size = list[Function](), 0
        for function in sorted(members, key=unit.is_read_apart, reverse=True) if unit.target.is_gpu else members:
            group.append(function)
            size += function.size
            if not unit.target.is_gpu or size >= wanted:
                yield group
                group, size = [], 0
        if group:
            yield group


class _Share(NamedTuple):
    functions: Sequence[Function]
    group: Sequence[Function]  # They are disassembled with these.


def _shares(groups: Sequence[Sequence[Function]]) -> Iterator[_Share]:
    """With one group for each core, a core that is done takes over another's last kernels, whose listing is cached."""
    tails = []
    for group in groups:
        kept = len(group) - len(group) // _TAIL if 1 < len(groups) <= jobs() else len(group)
        yield _Share(group[:kept], group)
        tails += [_Share([function], group) for function in group[kept:]]
    yield from tails


def _with_twins(shares: Sequence[_Share], limit: float) -> list[_Share]:
    """CPU functions of one size are often the same code, which a worker analyses once if it has them all."""
    joined: dict[tuple[Unit, int], list[Function]] = {}
    found = []
    for share in shares:
        function = share.functions[0]
        if function.target.is_gpu or function.size < _LEAST_TWIN_BYTES:
            found.append(share)
        elif (twins := joined.get((function.unit, function.size))) and len(twins) * seconds_for(function) < limit:
            twins.append(function)
        else:
            twins = joined[function.unit, function.size] = [function]
            found.append(_Share(twins, twins))
    return found


def _name(share: _Share) -> str:
    first, *others = share.functions
    return first.short_name + (f" and {plural(len(others), 'other')}" if others else "")


@contextmanager
def _collecting_seldom() -> Iterator[None]:
    """A sweep frees its analyses itself, so the collector would only go over the ones in use."""
    usual = gc.get_threshold()
    gc.set_threshold(5 * usual[0])
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def sweep(work: Callable[[Function], Result], functions: Sequence[Function], is_light: bool = False) -> list[Result]:
    """Light work only counts instructions."""

    def together(share: _Share) -> list[Result]:
        share.group[0].unit.foresee(share.group)
        return [work(function) for function in share.functions]

    def seconds(share: _Share) -> float:
        return sum(map(seconds_for, share.functions)) * (_LIGHT if is_light and not share.group[0].target.is_gpu else 1)

    what = f"Analysing {os.path.basename(functions[0].unit.origin)}" if functions else ""
    shares, found = list(_shares(list(_groups(functions)))), dict[Function, Result]()
    if jobs() > 1 and not is_light:
        shares = _with_twins(shares, sum(map(seconds, shares)) / (16 * jobs()))
    with _collecting_seldom() if jobs() > 1 else nullcontext():  # With one, the process may be another program's.
        for share, results in zip(shares, each(together, shares, what=what, name=_name, seconds=seconds), strict=True):
            found.update(zip(share.functions, results, strict=True))
    return [found[function] for function in functions]
