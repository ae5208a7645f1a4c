"""Where an argument's memory lies in its slot: one array, or tables of pointers and their rows, each between guards."""

import mmap
import struct
from collections.abc import Iterator
from typing import NamedTuple

from subfloor.features.lab.prototypes.types import Parameter, Scalar
from subfloor.features.lab.prototypes.values import Rows, Tree
from subfloor.model.bits import round_up

FILLER = b"\xa5"
_POINTER = Scalar("uintptr_t", "unsigned", 8)


class Array(NamedTuple):
    parameter: Parameter  # A row's has the row's name: rows[2].
    address: int
    size: int
    pages: range  # The addresses that are mapped for it.
    is_table: bool = False


class Placement(NamedTuple):
    at_start: bool  # Each array follows a guard page, and does not end at one.
    align: int
    lead: int = 0  # Of the first array, at the start.
    is_packed: bool = False  # Rows follow each other with no guards, as a real program's do. For timing.


class Layout:
    def __init__(self, parameter: Parameter, value: bytes, base: int, placement: Placement) -> None:
        self.parameter, self.value, self.base, self._placement = parameter, value, base, placement
        self.arrays: list[Array] = []
        self.contents: list[bytes] = []
        self._next = base
        self.address = self._place(parameter, value.tree() if isinstance(value, Rows) else value)
        self.size = round_up(self.arrays[-1].pages.stop - base, mmap.PAGESIZE)

    def _place(self, parameter: Parameter, tree: Tree) -> int:
        if tree is None:
            return 0
        if isinstance(tree, bytes):
            return self._add(parameter, tree, False)
        rows = [self._place(parameter.row._replace(name=f"{parameter.name}[{n}]"), row) for n, row in enumerate(tree)]
        return self._add(Parameter(parameter.name, _POINTER, True), struct.pack(f"<{len(rows)}Q", *rows), True)

    def _add(self, parameter: Parameter, data: bytes, is_table: bool) -> int:
        at_start, align, lead, is_packed = self._placement
        lead = 0 if self.arrays else lead
        size = round_up(lead + len(data), max(align, 8) if is_packed else mmap.PAGESIZE)
        address = self._next + (lead if at_start else (size - len(data)) & -align)
        self.arrays.append(Array(parameter, address, len(data), range(self._next, self._next + size), is_table))
        self.contents.append(data)
        self._next += size + (0 if is_packed else mmap.PAGESIZE)
        return address

    @property
    def is_writable(self) -> bool:
        return any(not array.parameter.is_const for array in self.arrays)

    @property
    def protections(self) -> tuple[tuple[range, int], ...]:
        """Where there are rows: the pages that allow less than the slot as a whole."""
        if self._placement.is_packed or len(self.arrays) == 1:
            return ()
        guards = [(range(a.pages.stop, a.pages.stop + mmap.PAGESIZE), 0) for a in self.arrays[:-1]]
        return (*guards, *((a.pages, mmap.PROT_READ) for a in self.arrays if a.parameter.is_const and a.pages))

    def write(self, view: mmap.mmap) -> None:
        for array, data in zip(self.arrays, self.contents, strict=True):
            before, after = array.address - array.pages.start, array.pages.stop - array.address - array.size
            view[array.pages.start - self.base : array.pages.stop - self.base] = FILLER * before + data + FILLER * after

    def _held(self, view: mmap.mmap, array: Array) -> bytes:
        return view[array.address - self.base : array.address - self.base + array.size]

    def read(self, view: mmap.mmap) -> bytes:
        """The elements as they are now, in the rows that were given."""
        data = b"".join(self._held(view, array) for array in self.arrays if not array.is_table)
        return Rows(data, self.value.sizes) if isinstance(self.value, Rows) else data

    def strays(self, view: mmap.mmap) -> Iterator[tuple[Array, int]]:
        """For each array, the offset from it of a byte of filler that was changed."""
        for array in (array for array in self.arrays if not array.parameter.is_const):
            for part in (range(array.address + array.size, array.pages.stop), range(array.pages.start, array.address)):
                held = view[part.start - self.base : part.stop - self.base]
                if rest := held.lstrip(FILLER):
                    yield array, part.stop - len(rest) - array.address
                    break

    def moved(self, view: mmap.mmap) -> Iterator[tuple[str, int]]:
        """The entries of its tables that were changed, and the address that each holds."""
        for array, data in zip(self.arrays, self.contents, strict=True):
            if array.is_table:
                pairs = zip(*(struct.iter_unpack("<Q", each) for each in (data, self._held(view, array))), strict=True)
                yield from (
                    (f"{array.parameter.name}[{n}]", new[0]) for n, (old, new) in enumerate(pairs) if old != new
                )

    def nearest(self, address: int) -> Array:
        return min(self.arrays, key=lambda a: max(a.address - address, address - a.address - a.size + 0.5, 0))
