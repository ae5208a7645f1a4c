"""Running a kernel before and after a patch, where there is a GPU."""

import json
import math
import os
import struct
import sys
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

from subfloor.facts.launch import launch_of
from subfloor.features.fix.gpu.arguments import Argument
from subfloor.features.fix.mender import Comparison
from subfloor.host import process
from subfloor.host.drivers import gpu_child
from subfloor.host.files import map_file, save
from subfloor.model.errors import Unknown
from subfloor.model.launch import Call, Shape
from subfloor.model.program import Function

SECONDS = 60
_TOLERANCES = {"e": 1e-2, "f": 1e-4, "d": 1e-10}
_NO_LAUNCH = "--grid and --args do not say how it is launched"


class _Run(NamedTuple):
    folder: str
    obstacle: str = ""
    fault: str = ""
    milliseconds: float = 0
    is_steady: bool = False
    writes: bool = False

    def output(self, number: int) -> bytes:
        return bytes(map_file(os.path.join(self.folder, f"{number}.out")))


def _is_close(letter: str, before: bytes, after: bytes) -> bool:
    """Inputs are of the order of 1, so a sum that nearly cancels is off by that much rounding."""
    if not (tolerance := _TOLERANCES.get(letter)):
        return False
    pairs = zip(struct.iter_unpack(f"<{letter}", before), struct.iter_unpack(f"<{letter}", after), strict=True)
    return all(math.isclose(a, b, rel_tol=tolerance, abs_tol=tolerance) or (a != a and b != b) for (a,), (b,) in pairs)


class Runner:
    """Without the user's launch it runs one block, which cannot race with another, and whose time means nothing."""

    def __init__(
        self, original: Function, arguments: Sequence[Argument], call: Call, folder: Callable[[], str]
    ) -> None:
        self._original, self._arguments, self._call, self._folder = original, arguments, call, folder
        self._is_real = bool(call.grid and (call.numbers or not arguments))

    def _run(self, kernel: Function) -> _Run:
        folder, launch = self._folder(), launch_of(self._original)
        code = kernel.unit.loadable()
        call = {
            "platform": code.platform,
            "symbol": kernel.symbol,
            "grid": self._call.grid or Shape(1),
            "block": launch.block,
            "dynamic_shared": launch.dynamic_shared,
            "arguments": [{"bits": argument.bits, "bytes": argument.size} for argument in self._arguments],
            "is_timed": self._is_real,
        }
        save(folder, "code", code.data)
        save(folder, "call.json", json.dumps(call))
        for number, argument in enumerate(self._arguments):
            save(folder, f"{number}.in", argument.pattern(number) if argument.size else b"")
        try:
            finished = process.run([sys.executable, "-I", gpu_child.__file__], folder=folder, seconds=SECONDS)
        except process.TimedOut:
            return _Run(folder, fault=f"it was stopped after {SECONDS} s")
        if finished.status:
            return _Run(folder, fault=f"its process ended with status {finished.status}")
        return _Run(folder, **json.loads(finished.output.rstrip().rpartition("\n")[2]))

    @cached_property
    def _before(self) -> _Run:
        return self._run(self._original)

    def _require_a_standard(self, is_foreign: bool) -> None:
        before, inputs = self._before, "with these arguments" if self._call.numbers else "with made-up arguments"
        if before.obstacle:
            raise Unknown(before.obstacle)
        if before.fault:
            raise Unknown(f"the original fails {inputs} ({before.fault})")
        if not before.writes or not before.is_steady:
            raise Unknown(f"the original {'differs from run to run' if before.writes else 'writes nothing'} {inputs}")
        if is_foreign and not self._is_real:  # No analysis vouches for it in the other blocks.
            raise Unknown(_NO_LAUNCH)

    def compare(self, patched: Function, is_foreign: bool, may_round: bool) -> Comparison:
        self._require_a_standard(is_foreign)
        before, after = self._before, self._run(patched)
        if after.obstacle or after.fault:
            return Comparison(difference=f"It fails on the GPU: {after.obstacle or after.fault}.")
        if not after.is_steady:
            return Comparison(difference="On the GPU, its results differ from run to run.")
        rounded = ""
        for number, argument in enumerate(self._arguments):
            if argument.size and (old := before.output(number)) != (new := after.output(number)):
                if not _is_close(argument.letter, old, new):
                    return Comparison(difference=f"On the GPU, it leaves other values in argument {number + 1}.")
                rounded = f"On the GPU, it rounds differently in argument {number + 1}."
        if rounded and not may_round:
            return Comparison(difference=rounded, excuse="reorder-floats")
        if not self._is_real or not after.milliseconds:
            return Comparison(1, note="it is too short for the GPU's clock" if self._is_real else _NO_LAUNCH)
        return Comparison(1, before.milliseconds / after.milliseconds)
