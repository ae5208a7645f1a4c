"""Kernels are mended as wholes, and judged by their machine code. Where there is a GPU, they are run too."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from subfloor.facts.finding import ask
from subfloor.facts.launch import launch_of, occupancy_as_launched
from subfloor.facts.scope import Scope
from subfloor.facts.traffic import judged
from subfloor.features.fix.draft import Change, Draft
from subfloor.features.fix.gpu import promises, registers
from subfloor.features.fix.gpu.arguments import arguments
from subfloor.features.fix.gpu.layout import Array, arrays_in, layouts
from subfloor.features.fix.gpu.running import Runner
from subfloor.features.fix.gpu.text import Definition, Text
from subfloor.features.fix.mender import Comparison, Mender
from subfloor.features.fix.workshop import Judgement
from subfloor.host.files import read_text
from subfloor.model.errors import SubfloorError, Unknown
from subfloor.model.names import is_toolchain_file, split_name
from subfloor.model.semantics import Space

_OF_REGISTERS = frozenset({"spills", "spill_bytes", "stack_bytes", "registers", "occupancy", "launchable"})
_OF_POINTERS = frozenset({"scalar_loads", "vector_loads", "load_bits", "store_bits", "coalesced", "count", "uses"})


class _Limit(NamedTuple):
    change: Change
    registers: int
    spill_bytes: int
    occupancy: float

    def __str__(self) -> str:
        return f"{self.registers} registers, {self.spill_bytes:,} bytes spilled, {self.occupancy:.0%} occupancy"


class KernelMender(Mender):
    expectation = "not spills and bank_conflicts == 1"
    is_about_loops = False

    def _scope(self, draft: Draft) -> Scope:
        selector = self.shop.build(draft.text, draft.flags)
        return selector.scope(selector.wholes(self.goal.symbols)[0])

    def _failing(self, scope: Scope) -> set[str]:
        return {question.fact.name for question, _ in self.goal.expectation.evaluate(scope).deciding}

    def _lines(self, scope: Scope, indices: Iterable[int]) -> list[int]:
        """Of the input, in order."""
        frames = (frame for index in indices for frame in scope.body.frames(index))
        return list(dict.fromkeys(frame.line for frame in frames if frame.line and self._is_own(scope, frame.file)))

    @staticmethod
    def _is_own(scope: Scope, file: str) -> bool:
        return bool(scope.build and scope.body.sources.real(file) == os.path.realpath(scope.build.source))

    def _kernel(self, scope: Scope, text: Text) -> Definition | None:
        place = scope.body.location
        return text.definition(place.line) if place and self._is_own(scope, place.file) else None

    def _conflicting(self, scope: Scope, text: Text) -> list[Array]:
        """The arrays that are named on a line with a conflict."""
        try:
            accesses = [access.at for access in judged(scope, Space.SHARED) if access.cost.least > 1]
        except Unknown:
            return []
        headers = [read_text(path) or "" for path in self.build.read[1:] if not is_toolchain_file(path)]
        found: dict[int, Array] = {}
        for line in self._lines(scope, accesses):
            function = text.definition(line)
            for array in arrays_in(text, function, headers) if function else ():
                if array.name in text.of(text.line(line)):
                    found[array.sizes[0].start] = array
        return list(found.values())

    def _sweep(self, draft: Draft) -> list[_Limit]:
        scope, text, found = self._scope(draft), Text(draft.text), dict[str, _Limit]()
        kernel, launch, threads = self._kernel(scope, text), launch_of(scope.function), scope.function.unit.threads
        given = None if launch.basis else launch.block.threads
        for change in registers.limits(text, kernel, given, bool(threads.mask)) if kernel and threads else ():
            with suppress(SubfloorError):
                limited = self._scope(draft.after(change))
                count, spilled = (int(ask(limited, name).value or 0) for name in ("registers", "spill_bytes"))
                limit = _Limit(change, count, spilled, occupancy_as_launched(limited).value or 0)
                found.setdefault(str(limit), limit)
        return list(found.values())

    @cached_property
    def _first_sweep(self) -> list[_Limit]:
        return self._sweep(self.start)

    def cause(self, judgement: Judgement) -> str:
        scope, said = self._scope(self.start), [judgement.advice]
        failing = self._failing(scope)
        for array in self._conflicting(scope, Text(self.start.text)) if "bank_conflicts" in failing else ():
            said += [f"The layout of `{array.name}` must stay, since {array.obstacle}."] * bool(array.obstacle)
        if failing & _OF_REGISTERS and self._first_sweep:
            said.append(f"Limits on registers give: {'; '.join(map(str, self._first_sweep))}.")
        return " ".join(filter(None, said))

    def changes(self, draft: Draft, judgement: Judgement) -> Iterator[Change]:
        scope, text, done = self._scope(draft), Text(draft.text), {change.remedy for change in draft.changes}
        failing, kernel = self._failing(scope), self._kernel(scope, text)
        if "bank_conflicts" in failing:
            # One array at a time, and no further from a layout that did not help.
            for array in self._conflicting(scope, text)[:1]:
                yield from (c for c in layouts(text, array) if not array.obstacle and c.remedy not in done)
            return
        if failing & _OF_REGISTERS and registers.REMEDY not in done:
            sweep = self._sweep(draft) if draft.changes else self._first_sweep
            for limit in sorted(sweep, key=lambda limit: (limit.spill_bytes, -limit.occupancy)):
                yield limit.change._replace(summary=f"{limit.change.summary}: {limit}")
        if failing & _OF_POINTERS and kernel:
            yield from promises.about_pointers(text, kernel)
        if "fp64" in failing:
            code = scope.body.code  # Once it is decoded, the evidence is whole.
            doubles = {instruction.address for instruction in ask(scope, "fp64").instructions}
            indices = (index for index, instruction in enumerate(code) if instruction.address in doubles)
            yield from promises.float_constants(text, self._lines(scope, indices))

    def compare(self, draft: Draft, is_foreign: bool) -> Comparison:
        before, after = (ask(self._scope(each), "launchable") for each in (self.start, draft))
        if before.value and not after.value:
            return Comparison(difference=after.summary)
        try:
            return self._runner.compare(self._scope(draft).function, is_foreign, "reorder-floats" in draft.assumes)
        except Unknown as reason:
            return Comparison(note=str(reason))

    @cached_property
    def _runner(self) -> Runner:
        scope, text = self._scope(self.start), Text(self.start.text)
        if not (scope.function.resources and scope.function.resources.is_kernel):
            raise Unknown("it is a device function")
        # A mangled name has the types with templates and aliases resolved.
        if mangled := split_name(scope.function.name).parameters:
            parameters = re.split(r",(?![^<]*>)", mangled[1:-1])
        elif kernel := self._kernel(scope, text):
            parameters = [text.of(part) for part in text.parameters(kernel)]
        else:
            raise Unknown("its parameters are not in this file")
        return Runner(scope.function, arguments(parameters, self.shop.call.numbers), self.shop.call, self.shop.folder)
