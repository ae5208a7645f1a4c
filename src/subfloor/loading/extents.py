"""Which bytes of a range are instructions, as against the filler after them and the data among them."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence

from subfloor.formats.image import Image, merged
from subfloor.isa import Decoder
from subfloor.loading.text_tables import tables_in
from subfloor.model.instruction import Flow, Instruction, Work
from subfloor.model.target import X86

_LONGEST_FILLER = 16  # Of one instruction.
_TAIL_BYTES = 96


class Extents:
    def __init__(self, image: Image, decoder: Decoder) -> None:
        self._image = image
        self._decoder = decoder
        self._data = image.data_in_code

    def mark_labelled_data(self, runs: Sequence[range]) -> None:
        """Of runs from one label to the next, those that hand-written code reads, and never jumps to, are data."""
        code = [i for run in runs for i in self._decoder.decode(self._image.read(run.start, len(run)), run.start)]
        entered = {target for instruction in code for target in instruction.targets}
        read = {
            access.offset
            for instruction in code
            for access in instruction.accesses
            if access.loads and not access.terms
        }
        taken = {a.constant for i in code if i.form.work is Work.ADD for a in i.assigns if not a.terms}
        found = [
            run
            for run in runs
            if run.start not in entered and (run.start in read or (run.start in taken and not self.last_transfer(run)))
        ]
        self._data = merged([*self._data, *found])

    def data_in(self, part: range) -> list[range]:
        first = bisect_right(self._data, part.start, key=lambda data: data.stop)
        return list(self._data[first : bisect_left(self._data, part.stop, key=lambda data: data.start)])

    def is_data(self, address: int) -> bool:
        return bool(self._data and self.data_in(range(address, address + 1)))

    def is_filler(self, part: range) -> bool:
        return bool(self._decoder.padding.fullmatch(self._image.read(part.start, len(part))))

    def last_transfer(self, part: range) -> Instruction | None:
        """The jump, call or return that only filler follows."""
        code, padding = self._image.read(part.start, len(part)), self._decoder.padding

        def reaches_filler(at: int) -> bool:
            return any(padding.fullmatch(code, near) for near in range(at, min(at + _LONGEST_FILLER, len(code) + 1)))

        # Decoding falls into step within a few instructions. If it did not, the cut would fail to decode later.
        tail = bisect_left(range(len(code)), True, key=reaches_filler) - _TAIL_BYTES & ~3
        for start in (tail, 0) if tail > 0 else (0,):
            for transfer in self._decoder.transfers(code[start:], part.start + start):
                if padding.fullmatch(code, transfer.end - part.start):
                    return transfer
        return None

    def _loads_from(self, part: range, data: range) -> bool:
        code = self._decoder.decode(self._image.read(part.start, len(part)), part.start)
        return any(access.loads and not access.terms and access.offset in data for i in code for access in i.accesses)

    def code_runs(self, part: range) -> Iterator[range]:
        """The runs of one function, without the tables that only its own code shows."""
        return self.runs(part, tables_in(self._image, part) if self._image.target.family == X86 else ())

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
            elif data is marked[-1] and data.stop >= part.stop and self._loads_from(before, data):
                yield before  # A literal pool, after the system call that ends a program.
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
