"""Telling functions apart by their jumps, where neither sizes nor unwind entries do."""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterator
from itertools import pairwise

from subfloor.analysis.jump_tables import table_targets
from subfloor.formats.image import Image
from subfloor.isa import Decoder
from subfloor.loading.extents import Extents
from subfloor.model.instruction import Flow, Instruction
from subfloor.model.program import Unit

_PROLOGUE_BYTES = 32
_MAX_SWITCH_BYTES = 1 << 16


class Divider:
    def __init__(self, unit: Unit, image: Image, decoder: Decoder, extents: Extents) -> None:
        self._unit = unit
        self._image = image
        self._decoder = decoder
        self._extents = extents

    def divide(self, region: range, allowed: Collection[int] | None) -> Iterator[range]:
        """A new function starts at an allowed place that no code falls into, and no branch reaches or crosses."""
        jumps: list[Instruction] = []
        cuts, after_trap = [region.start], set()
        for run in self._extents.runs(region):
            code = self._image.read(run.start, len(run))
            cuts.append(self._past_filler(code, run, run.start))
            for transfer in self._decoder.transfers(code, run.start):
                if transfer.flow is Flow.JUMP:
                    jumps.append(transfer)
                # A function that is known to start after a call shows that the call never returns.
                ends = not transfer.conditional and (transfer.flow is not Flow.CALL or allowed is not None)
                if ends and transfer.address >= cuts[-1]:
                    cuts.append(self._past_filler(code, run, transfer.end))
                    if self._is_trap(transfer.end, cuts[-1]):
                        after_trap.add(cuts[-1])
        cuts = sorted({at for at in cuts if at < region.stop and (allowed is None or at in allowed)} | {region.start})
        cuts.append(region.stop)

        def piece(address: int) -> int:
            return bisect_right(cuts, address) - 1

        starts = [0]
        reach = 0  # The last piece that the current function is known to have.
        for number, (start, stop) in enumerate(pairwise(cuts)):
            if number > reach:
                starts.append(number)
            reach = max(reach, number)
            own = jumps[bisect_left(jumps, start, key=_address) : bisect_left(jumps, stop, key=_address)]
            for target in self._inner_targets(own, cuts[starts[-1]], region, cuts, after_trap):
                reach = max(reach, piece(target))
                while starts[-1] > piece(target):
                    starts.pop()
        edges = [*(cuts[number] for number in starts), region.stop]
        return (self._extents.trimmed(range(start, stop)) for start, stop in pairwise(edges))

    def _past_filler(self, code: bytes, run: range, address: int) -> int:
        filler = self._decoder.padding.match(code, address - run.start)
        return run.start + filler.end() if filler else address

    def _is_trap(self, start: int, stop: int) -> bool:
        """Linkers fill between functions with traps; within one, compilers fill with instructions that do nothing."""
        first = self._decoder.decode(self._image.read(start, min(stop - start, 4)), start)
        return bool(first) and first[0].flow is Flow.STOP

    def _inner_targets(
        self, jumps: list[Instruction], entry: int, region: range, cuts: list[int], apart: set[int]
    ) -> Iterator[int]:
        """Those of the jumps' targets that are in the same function as the jumps."""
        for jump in jumps:
            if not jump.targets:
                is_fixed = jump.accesses and not jump.accesses[0].terms
                if not is_fixed and jump.end - entry < _MAX_SWITCH_BYTES:
                    runs = self._extents.runs(range(entry, jump.end))
                    code = [
                        i
                        for run in runs
                        for i in self._decoder.decode(self._image.read(run.start, len(run)), run.start)
                    ]
                    yield from table_targets(self._unit, code, range(entry, region.stop))
            elif (target := jump.targets[0]) in region:
                if cuts[bisect_left(cuts, target)] != target:
                    yield target
                elif target not in apart:  # It starts a piece, so the jump may be a tail call.
                    is_forward = target > jump.address
                    if (jump.conditional and (is_forward or entry not in apart)) or (
                        is_forward and self._has_frame(entry, jump)
                    ):
                        yield target

    def _has_frame(self, entry: int, jump: Instruction) -> bool:
        """Code with a frame and no unwind entry was written by hand, where a jump is seldom a tail call."""
        code = self._decoder.decode(self._image.read(entry, min(_PROLOGUE_BYTES, jump.address - entry)), entry)
        return any(self._unit.convention.stack_pointer in instruction.writes for instruction in code)


def _address(instruction: Instruction) -> int:
    return instruction.address
