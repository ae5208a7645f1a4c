"""Which bytes of a range are instructions, as against the filler after them and the data among them."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Container, Iterable, Iterator, Sequence

from subfloor.formats.image import Image, merged, without
from subfloor.model.arch import Decoder
from subfloor.model.instruction import UNDECODED, Flow, Instruction, Trait, Work

_LONGEST_FILLER = 16  # Of one instruction.
_TAIL_BYTES = 96
_INTO_KERNEL = (Trait.SYSTEM_CALL, Trait.INTERRUPT)
_TEXT = re.compile(rb"[\t\n\r -~]{4,}\0*")


def may_not_come_back(instruction: Instruction) -> bool:
    return instruction.flow is Flow.CALL or not instruction.form.traits.isdisjoint(_INTO_KERNEL)


def ends_flow(instruction: Instruction) -> bool:
    return instruction.flow in (Flow.JUMP, Flow.RETURN, Flow.STOP) and not instruction.conditional


class Extents:
    def __init__(self, image: Image, decoder: Decoder) -> None:
        self._image = image
        self._decoder = decoder
        self._data = image.data_in_code

    def decode(self, *runs: range) -> list[Instruction]:
        return [i for run in runs for i in self._decoder.decode(self._image.bytes_in(run), run.start)]

    def labelled_data(self, runs: Sequence[range], labels: Container[int]) -> list[range]:
        """Of runs from one symbol to the next, those at a label that hand-written code reads, and never jumps to."""
        code = self.decode(*runs)
        entered = {target for instruction in code for target in instruction.targets}
        if not (runs := [run for run in runs if run.start in labels and run.start not in entered]):
            return []
        loads = [access for instruction in code for access in instruction.accesses if access.loads]
        read = {access.offset for access in loads if not access.terms}
        fixed = [(i.form.work, constant) for i in code for constant in i.constants]
        taken = {constant for work, constant in fixed if work is Work.ADD}
        through = {i.reads[0] for i in code if i.flow in (Flow.JUMP, Flow.CALL) and i.reads and not i.accesses}
        aimed = {constant for i in code if not through.isdisjoint(i.writes) for constant in i.constants}
        taken -= aimed  # Code that is jumped to through a register may run on into the next label.
        # A plain number may equal an address by chance.
        numbers = {*(constant for _, constant in fixed), *(access.offset for access in loads)}
        return [
            run
            for run in runs
            if run.start in read
            or (run.start in taken and not (self.is_closed_code(run) or self._returns(run)))
            or (run.start in numbers and self._is_no_code(run) and not self._returns(run))
        ]

    def _returns(self, part: range) -> bool:
        """Code that ends so is kept, and reported, even if some of it does not decode."""
        last = self.last_transfer(part)
        return bool(last and last.flow is Flow.RETURN)

    def _is_no_code(self, part: range) -> bool:
        data = self._image.bytes_in(part)
        return bool(_TEXT.fullmatch(data)) or UNDECODED in self._decoder.census(data)

    def mark(self, parts: Iterable[range]) -> None:
        self._data = merged([*self._data, *parts])

    def unmark(self, parts: Sequence[range]) -> None:
        self._data = without(self._data, parts)

    def data_in(self, part: range) -> list[range]:
        first = bisect_right(self._data, part.start, key=lambda data: data.stop)
        return list(self._data[first : bisect_left(self._data, part.stop, key=lambda data: data.start)])

    def is_data(self, address: int) -> bool:
        return bool(self._data and self.data_in(range(address, address + 1)))

    def is_filler(self, part: range) -> bool:
        return bool(self._decoder.padding.fullmatch(self._image.bytes_in(part)))

    def last_transfer(self, part: range) -> Instruction | None:
        """The jump, call or return that only filler follows."""
        code, padding = self._image.bytes_in(part), self._decoder.padding

        def reaches_filler(at: int) -> bool:
            return any(padding.fullmatch(code, near) for near in range(at, min(at + _LONGEST_FILLER, len(code) + 1)))

        # Decoding falls into step within a few instructions. If it did not, the cut would fail to decode later.
        tail = bisect_left(range(len(code)), True, key=reaches_filler) - _TAIL_BYTES & ~3
        for start in (tail, 0) if tail > 0 else (0,):
            for transfer in self._decoder.transfers(code[start:], part.start + start):
                if padding.fullmatch(code, transfer.end - part.start):
                    return transfer
        return None

    def is_closed_code(self, part: range) -> bool:
        """It decodes, up to a last jump, call or return."""
        last = self.last_instruction(part)
        if not last or (last.flow is Flow.NEXT and not may_not_come_back(last)):
            return False
        return UNDECODED not in self._decoder.census(self._image.read(part.start, last.end - part.start))

    def last_instruction(self, part: range) -> Instruction | None:
        """Before the filler."""
        if last := self.last_transfer(part):
            return last
        code = self.decode(part)
        return next((instruction for instruction in reversed(code) if instruction.form.work is not Work.PADDING), None)

    def _ends_in_system_call(self, part: range) -> bool:
        return bool((last := self.last_instruction(part)) and may_not_come_back(last))

    def code_runs(self, part: range) -> Iterator[range]:
        """The runs of one function, without the tables that only its own code shows."""
        return self.runs(part, merged(self._image.target.arch.linking().tables_in(self._image, part)))

    def runs(self, part: range, tables: Sequence[range] = ()) -> Iterator[range]:
        """Assemblers mark `.word` as data even where it spells an instruction, so what code runs into is code."""
        start, marked = part.start, self.data_in(part) if self._data else []
        marked = merged([*marked, *tables]) if tables else marked
        for data in marked:
            before = range(start, max(data.start, start))
            if (start > part.start or not self._image.exact_bounds) and self.is_filler(before):
                start = data.stop
            elif (last := self.last_transfer(before)) and not last.conditional:
                is_final = data is marked[-1] and self.is_filler(range(data.stop, part.stop))
                if last.flow is not Flow.CALL or is_final or not self._image.exact_bounds:
                    yield range(start, last.end)
                    start = data.stop
            elif data is marked[-1] and data.stop >= part.stop and self._ends_in_system_call(before):
                yield before  # Constants, after the end of a program.
                start = data.stop
        if start == part.start or not self.is_filler(range(start, part.stop)):
            yield range(start, part.stop)

    def trimmed(self, part: range) -> range:
        """Without the filler and data after its last instruction."""
        *_, run = range(part.start, part.start), *self.runs(part)
        tail = self._image.read(max(run.stop - _LONGEST_FILLER, run.start), min(_LONGEST_FILLER, len(run)))
        has_filler = any(self._decoder.padding.fullmatch(tail, at) for at in range(len(tail)))
        last = self.last_transfer(run) if has_filler else None
        return range(part.start, last.end if last else run.stop)
