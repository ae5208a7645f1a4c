"""What every container of native code is read into: one address space, as a loader would lay it out."""

from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Container, Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from subfloor.model.linking import Unwind
from subfloor.model.target import Target

MAX_EXTENT = 1 << 48
"""Past the end of any section. A corrupt size is cut to this, so that its range still has a length."""

UNPLACED = -1
"""The address of code that is known to run, but cannot be found."""


class Segment(NamedTuple):
    name: str
    address: int
    data: memoryview
    executable: bool = False
    writable: bool = False
    stubs: bool = False  # Holds only the linker's jumps to other libraries.

    @property
    def end(self) -> int:
        return self.address + len(self.data)


class Symbol(NamedTuple):
    name: str
    address: int
    size: int = 0
    is_function: bool = False
    is_global: bool = False
    is_data: bool = False
    is_resolver: bool = False
    has_variant_convention: bool = False


class Initialiser(NamedTuple):
    """Code that runs when the file is loaded."""

    address: int
    label: str  # What makes it run, such as ".init_array[2]".


def common_alignment(numbers: Iterable[int]) -> int:
    """The largest power of two that divides them all."""
    return min((number & -number for number in numbers if number), default=MAX_EXTENT)


def external_spacing(symbols: int) -> int:
    """Between made-up addresses: so wide that an offset from one does not reach the next, yet within a call's reach."""
    return max(min((1 << 26) // (symbols + 1), 1 << 20) & ~15, 16)


def merged(parts: Iterable[range]) -> list[range]:
    """In order, with those that touch joined."""
    found: list[range] = []
    for part in sorted(filter(None, parts), key=lambda part: part.start):
        if found and part.start <= found[-1].stop:
            found[-1] = range(found[-1].start, max(found[-1].stop, part.stop))
        else:
            found.append(part)
    return found


def without(parts: Sequence[range], holes: Sequence[range]) -> list[range]:
    """Both are in order and apart."""
    found = []
    for part in parts:
        start, first = part.start, bisect_right(holes, part.start, key=lambda hole: hole.stop)
        for hole in holes[first : bisect_left(holes, part.stop, key=lambda hole: hole.start)]:
            found.append(range(start, hole.start))
            start = hole.stop
        found.append(range(start, part.stop))
    return list(filter(None, found))


class Image(ABC):
    target: Target
    abi: str = "sysv"
    global_pointer: int | None = None
    segments: Sequence[Segment]  # In address order.
    symbols: Sequence[Symbol]
    data_marks: Sequence[int] = ()  # Where data starts, by marks that are not among the symbols.
    externals: Mapping[int, str] = {}  # Made-up addresses of what an object leaves undefined.
    variant_externals: Container[int] = ()  # Those of them that are marked as having another calling convention.
    entry: int | None = None
    producer: str = ""
    debug_paths: Sequence[str] = ()  # Its own, then that of its debug file. More may lie near them.
    exact_bounds: bool = True  # False where an unwind entry or a size may cover filler and data after the code.

    @property
    def initialisers(self) -> Sequence[Initialiser]:
        return ()

    @property
    def executable_stack(self) -> bool | None:
        """Whether loading the file asks for one. None where the format leaves that to something else."""
        return None

    @property
    def levels_needed(self) -> Sequence[str]:
        """The CPU levels that the file says it needs, whatever its code does. The lowest comes first."""
        return ()

    @property
    def largest_page(self) -> int | None:
        """The largest pages with which it can be mapped. None where the file does not settle that."""
        return None

    @property
    def needed(self) -> Sequence[str]:
        """The libraries that are loaded with it, as the file names them."""
        return ()

    @property
    def soname(self) -> str | None:
        """What other files call this library."""
        return None

    @property
    def data_in_code(self) -> Sequence[range]:
        """Parts of executable segments that hold none of the target's instructions, in order and apart."""
        return ()

    @property
    def starts(self) -> Sequence[int] | None:
        """Where a function may start, beside symbols and unwind entries. None where that can be anywhere."""
        return ()

    @cached_property
    def slots(self) -> Mapping[int, str]:
        """Table entries that the loader fills with the address of a named symbol."""
        return {}

    @cached_property
    def pointers(self) -> Mapping[int, int]:
        """Places that the loader fills with an address inside this image."""
        return {}

    @property
    def resolved(self) -> Mapping[int, int]:
        """Table entries that the loader fills by running the resolver at an address."""
        return {}

    @property
    def unwind(self) -> Sequence[Unwind]:
        """In the order of the tables."""
        return ()

    @abstractmethod
    def debug_section(self, name: str) -> bytes:
        """A DWARF section by its ELF name, ready to read; empty when there is none."""

    def is_discarded(self, address: int) -> bool:
        """Whether debug information at this address describes code that the linker dropped."""
        return address == 0

    @cached_property
    def _segment_starts(self) -> list[int]:
        return [segment.address for segment in self.segments]

    def segment_at(self, address: int) -> Segment | None:
        position = bisect_right(self._segment_starts, address)
        segment = self.segments[position - 1] if position else None
        return segment if segment and address < segment.end else None

    def read(self, address: int, size: int) -> bytes:
        """Fewer bytes than asked where the segment ends first."""
        segment = self.segment_at(address)
        if segment is None:
            return b""
        offset = address - segment.address
        return bytes(segment.data[offset : offset + size])

    def bytes_in(self, part: range) -> bytes:
        return self.read(part.start, len(part))

    def is_code(self, address: int) -> bool:
        segment = self.segment_at(address)
        return bool(segment and segment.executable)

    def listed(self, name: str, address: int, size: int) -> list[Initialiser]:
        """The functions in a table of pointers. A file that is loaded at a fixed address has them in place."""
        data = self.read(address, size)
        targets = (
            self.pointers.get(address + at, int.from_bytes(data[at : at + 8], "little") or -1)
            for at in range(0, len(data) - 7, 8)
        )
        return [Initialiser(at, f"{name}[{number}]") for number, at in enumerate(targets) if self.is_code(at)]
