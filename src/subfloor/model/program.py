"""Programs, the units of code in them, and their functions."""

import os
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from subfloor.model import cython
from subfloor.model.debug import Debug
from subfloor.model.errors import SubfloorError, Unknown
from subfloor.model.instruction import MATRIX, UNDECODED, Convention, Form, Instruction, Unplaced, Work
from subfloor.model.launch import Launch, Shape
from subfloor.model.names import DOT, demangle, short_name
from subfloor.model.target import Target

if TYPE_CHECKING:
    from subfloor.model.gpu import Emulation, Issue, Loadable, Threads, Warp


class Remark(NamedTuple):
    """A compiler's own word on a line. It may explain a fact, and never decides one."""

    file: str
    line: int
    message: str


class Diagnostic(NamedTuple):
    """A compiler's error or warning."""

    file: str
    line: int
    column: int | None
    level: str
    message: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.level}: {self.message}"


class Build(NamedTuple):
    """How source became machine code."""

    source: str
    compiler: str
    version: str
    flags: tuple[str, ...]
    notes: tuple[str, ...] = ()
    remarks: tuple[Remark, ...] = ()
    copy: str = ""  # What debug information calls the source, if the compiler was given a cleaned copy.
    is_estimate: bool = False  # The code that will really run is made later, by a compiler that may differ.
    read: tuple[str, ...] = ()  # The files that the compiler read, where it lists them.
    command: tuple[str, ...] = ()  # gcc or clang with all its flags, but no source and no output.
    folder: str = ""  # Where that runs.
    request: tuple[str, ...] = ()  # The words of a command line that ask for this build.
    tools: tuple[str, ...] = ()  # The programs that ran and their own files, where nothing else was read.
    is_package: bool = False  # `source` is a manifest, and no file of code.
    warnings: tuple[Diagnostic, ...] = ()

    def __str__(self) -> str:
        return " ".join((self.compiler, self.version, *self.flags))


class Alias(NamedTuple):
    """What the source calls a function whose symbol a compiler made up."""

    name: str
    module: str
    wraps: tuple[str, ...] = ()  # It stands for the function only if these symbols were inlined into it.


class Naming(NamedTuple):
    """For a build that also holds a runtime or wrappers, which are not listed."""

    aliases: Mapping[str, Alias] = {}
    is_own: Callable[[str], bool] = lambda symbol: False  # Besides those.


class Unread(NamedTuple):
    """Code that is in the input but was not decoded."""

    where: str
    size: int
    reason: str
    target: Target | None = None  # None when not even that is known.


class Occupancy(NamedTuple):
    resident: int
    slots: int
    limit: str
    blocks: int = 0


class Resources(NamedTuple):
    """What a GPU function asks of its processor, as recorded beside its code. None is unknown."""

    is_kernel: bool
    registers: int | None = None
    scalar_registers: int | None = None
    shared_bytes: int | None = None
    stack_bytes: int | None = None
    max_threads: int | None = None
    barriers: int = 0
    spill_marks: Container[int] | None = None  # Addresses of spills and refills; false when there are none.
    accumulators: int | None = None  # AMD's AGPRs.
    parked_registers: int = 0  # Values that the compiler counts as spilled, to memory or to accumulation registers.
    is_limit_default: bool = False  # `max_threads` is what the compiler records where the source states none.
    required_block: Shape | None = None


class NameTraits(NamedTuple):
    """What a function's names say of its kind. Code that asks only this has one answer for all equal functions."""

    is_start: bool
    may_be_go: bool
    is_cython: bool
    is_in_fortran_module: bool


class Function(NamedTuple):
    unit: "Unit"
    symbols: tuple[str, ...]  # The preferred one first; a made-up one where the file has none.
    parts: tuple[range, ...]  # The entry is at the start of the first.
    named: bool = True
    bounded: bool = True  # False when its end is only where the next function starts.
    is_resolver: bool = False  # It runs at load time to pick the code behind its name.
    resources: Resources | None = None

    @property
    def symbol(self) -> str:
        return self.symbols[0]

    @property
    def name(self) -> str:
        configuration = self.resources and self.unit.configuration
        return demangle(self.symbol) + (f" [{configuration}]" if configuration else "")

    @property
    def short_name(self) -> str:
        return short_name(self.symbol)

    @property
    def name_traits(self) -> NameTraits:
        is_cython = any(map(cython.SYMBOL.search, self.symbols))
        return NameTraits("_start" in self.symbols, DOT in self.symbol, is_cython, "_MOD_" in self.symbol)

    @property
    def target(self) -> Target:
        return self.unit.target

    @property
    def entry(self) -> int:
        return self.parts[0].start

    @property
    def size(self) -> int:
        return sum(map(len, self.parts))

    def holds(self, address: int) -> bool:
        return any(address in part for part in self.parts)


class Unit(ABC):
    """One address space of code for one target: an object, a library, a cubin, a PTX module."""

    target: Target
    origin: str
    convention: Convention
    functions: Sequence[Function]
    # Selected by name, but not listed: places inside functions, and the runtime that a build brought with it.
    labels: Sequence[Function] = ()
    producer: str = ""
    threads: "Threads | None" = None  # For a GPU's machine code.
    describes_callees = True  # A GPU function that is no kernel has resources of its own on record.
    is_portable: bool = False  # Like PTX, it is assembled again before it runs.
    # Whether a routine of this name stands in for a matrix instruction. None where no assembler emulates any.
    emulates_matrix: Callable[[str], object] | None = None
    triton_ir: str = ""  # What Triton compiled it from, where the input has that.
    configuration: str = ""  # Which of its configurations, where Triton tunes among several.
    launch: Launch = Launch()  # As the user gave it, for all kernels.
    launches: Mapping[str, Launch] = {}  # By symbol, from comments.
    recorded_launch: Launch = Launch()  # By Triton.
    failure: str = ""  # Why the disassembler gave no listing, which may be otherwise next time.
    container: Callable[[], str] = staticmethod(lambda: os.urandom(16).hex())  # A digest of the file that it is in.
    sizes_functions: bool = False  # In its format, compilers give each function a size, and assemblers need not.

    @property
    def shows_compiler(self) -> bool:
        """It names one, or has unwind tables, if only the empty one that a compiler's start files bring."""
        return True

    @property
    def built_for(self) -> Target:
        """Its target, with any modes that the code insists on."""
        return self.target

    def c_types(self, function: Function) -> list[tuple[str, str | None]] | None:
        """The name and type of its result, then of each parameter, by its debug information. A structure has none."""
        return None

    @cached_property
    def holds_go(self) -> bool:
        return False

    def is_fortran(self, function: Function) -> bool:
        """Without debug information, whether it may be."""
        return False

    def identity(self) -> list[str]:
        """With the unit's place in its file, this settles every answer that it gives."""
        launches = (self.launch, self.recorded_launch, self.configuration, sorted(self.launches.items()))
        return [self.container(), self.target.name, repr(launches)]

    def notebook(self, owner: type) -> dict[int, Any]:
        """Where an analysis keeps, by address, what it found in other functions. An answer that used it is remembered
        for the very same file alone."""
        return self._notebooks.setdefault(owner, {})

    @cached_property
    def _notebooks(self) -> dict[type, dict[int, Any]]:
        return {}

    def unplaced(self, function: Function) -> Unplaced | None:
        """None where its bytes alone do not settle how it is decoded."""
        return None

    def jumps_by_data(self, function: Function) -> bool:
        """Whether it may go somewhere that its instructions do not name."""
        return True

    @cached_property
    def every_function(self) -> Sequence[Function]:
        """Those that are not listed too."""
        return self.functions

    def adopt(self, naming: Naming) -> None:  # noqa: B027
        """List the source's own functions alone, by their own names."""

    @cached_property
    def _entries(self) -> list[int]:
        return [function.entry for function in self.every_function]

    @cached_property
    def _further_parts(self) -> list[tuple[range, Function]]:
        """Those that the entry before them does not lead to: cold parts, and what surrounds another function."""
        following = [*self._entries[1:], None]
        pairs = zip(self.every_function, following, strict=False)
        found = [(p, f) for f, entry in pairs for p in f.parts if p.start != f.entry or (entry and entry in p)]
        return sorted(found, key=lambda pair: pair[0].start)

    @cached_property
    def _longest_further_part(self) -> int:
        return max((len(part) for part, _ in self._further_parts), default=0)

    def function_holding(self, address: int) -> Function | None:
        position = bisect_right(self._entries, address)
        if position and self.every_function[position - 1].holds(address):
            return self.every_function[position - 1]
        first, last = (
            bisect_right(self._further_parts, start, key=lambda pair: pair[0].start)
            for start in (address - self._longest_further_part, address)
        )
        return next((function for part, function in self._further_parts[first:last] if address in part), None)

    def entry_after(self, address: int) -> int | None:
        position = bisect_right(self._entries, address)
        return self._entries[position] if position < len(self._entries) else None

    @abstractmethod
    def decode(self, function: Function, syntax: str = "intel") -> list[Instruction]:
        """Every byte of the function, part by part. Raises Unknown when no decoder can read it."""

    def is_read_apart(self, function: Function) -> bool:
        """Whether it takes a further run of the disassembler, which all such had best share."""
        return False

    def foresee(self, functions: Sequence[Function]) -> None:  # noqa: B027
        """These functions may be decoded soon; a unit whose decoder is slow to start does them together."""

    def census(self, function: Function) -> Mapping[Form, int]:
        """How often each form occurs. Units override this to avoid making one object per instruction."""
        return Counter(instruction.form for instruction in self.decode(function))

    def find(self, function: Function, wanted: Callable[[Form], bool], limit: int) -> list[Instruction]:
        return [instruction for instruction in self.decode(function) if wanted(instruction.form)][:limit]

    def continued(self, function: Function, past_calls: bool = False) -> Function | None:
        """The function with those that it runs on into, if it does. With `past_calls`, if a last call returns."""
        return None

    def pieces(self, function: Function) -> Sequence[Function]:
        """The functions that the compiler split off this one, as OpenMP does with a parallel loop."""
        return ()

    def scan_for_tensor_instruction(self, function: Function) -> bool | None:
        """Whether it has one, where the bytes show that without a disassembler."""
        return None

    def has_tensor_instruction(self, function: Function) -> bool:
        if (found := self.scan_for_tensor_instruction(function)) is not None:
            return found
        census = self.census(function)
        if UNDECODED in census:
            raise Unknown("some of its bytes are no instruction that subfloor can decode")
        return any(form.work in MATRIX for form in census)

    def undecoded(self, function: Function) -> list[Instruction]:
        return self.find(function, lambda form: form.work is Work.UNDECODED, 8)

    def debug(self, function: Function) -> Debug:
        return Debug()

    def source_files(self, function: Function) -> tuple[str, ...]:
        """Those that its instructions are written in, where that is quicker to tell than all of `debug`."""
        return ()

    def read_constant(self, address: int, size: int) -> bytes | None:
        """Bytes that do not change at run time."""
        return None

    def data_around(self, address: int) -> range:
        """From the symbol that an address belongs to, or from 0 if there is none, to where something else starts."""
        return range(1 << 62)

    def read_text(self, address: int) -> bytes:
        """Enough of the data at an address to hold a message."""
        return b""

    def read_pointer(self, address: int) -> int | None:
        """The address that the loader leaves at this place, if that is fixed."""
        return None

    def names_at(self, address: int) -> tuple[str, ...]:
        """The names of what a call to this address reaches, through any stub."""
        return ()

    def has_variant_convention(self, address: int) -> bool:
        """Whether the symbol here says that it keeps more registers than the platform asks."""
        return False

    def names_in_slot(self, address: int) -> tuple[str, ...]:
        """The names of what the loader puts in this table entry."""
        return ()

    def describe(self, address: int) -> str | None:
        """A symbol, with an offset, for an address in a listing."""
        return None

    def never_returns(self, address: int) -> bool:
        return False

    def landing_pads(self, function: Function) -> Sequence[tuple[range, int]]:
        """Where an exception thrown from each range of addresses lands."""
        return ()

    def blurred_lines(self, function: Function) -> frozenset[tuple[str, int]]:
        """The inlined lines, by file and number, whose code `debug` may give to another call than its own."""
        return frozenset()

    def routines(self, function: Function) -> Mapping[int, str]:
        """Subroutines that lie inside a function, as a kernel's do."""
        return {}

    def callees(self, function: Function, sites: Iterable[Instruction] | None = None) -> Sequence[Function]:
        """The device functions outside a GPU function that it runs, at any depth, from these calls or from all.

        Raises Unknown when one of them cannot be told or is not here.
        """
        return ()

    def unplaced_loads(self, function: Function) -> Collection[int]:
        """The addresses of loads that may read global data or another kind of memory."""
        return ()

    def schedule(self, function: Function, code: Sequence[Instruction]) -> Sequence["Issue"]:
        """What the compiler wrote down about when a GPU may issue each of these instructions."""
        raise Unknown("only a GPU's machine code says when its instructions may issue")

    def warp(self, function: Function, block: Shape) -> "Warp":
        raise Unknown("PTX has no real instructions yet; ask about a machine target such as sm_90")

    def loadable(self) -> "Loadable":
        raise Unknown("it is no machine code of a GPU")

    def known_names(self) -> Iterable[str]:
        return (symbol for function in self.functions for symbol in function.symbols)

    def portable(self, function: Function) -> Function | None:
        """The PTX that this function was assembled from, where the input has it."""
        return None

    def emulation(
        self, function: Function, code: Sequence[Instruction], matrix: Sequence[Instruction]
    ) -> "Emulation | None":
        """What the assembler built from these matrix instructions, for want of the one that was asked for."""
        return None

    def as_sampled(self, text: str) -> str | None:
        """A GPU instruction without what changes once it is loaded, to match a profiler's. None for filler."""
        return text

    def stack_bytes(self, function: Function) -> int | None:
        return function.resources.stack_bytes if function.resources else None

    def shared_bytes(self, function: Function) -> int | None:
        return function.resources.shared_bytes if function.resources else None

    def occupancy(self, function: Function, resources: Resources, threads: int) -> Occupancy | None:
        """If the kernel asked for these resources, with all of its shared memory among them."""
        return None

    def mnemonics(self) -> frozenset[str] | None:
        """Every mnemonic of the instruction set, where the decoder can list them."""
        return None


class Input(NamedTuple):
    """A file, and for source how to build it."""

    path: str
    cc: str | None = None
    target: str | None = None
    flags: tuple[str, ...] = ()
    project: str | None = None  # A compile_commands.json or its folder. None searches for one; "" uses none.
    folder: str = ""  # What relative paths in the flags start from; by default the working folder.
    launch: Launch = Launch()

    def words(self) -> tuple[str, ...]:
        """How a command line says it, after the path."""
        block, dynamic = self.launch
        named = {"--cc": self.cc, "--target": self.target, "-p": self.project}
        named |= {"--block": ",".join(map(str, block or ())), "--dynamic-shared": str(dynamic or "")}
        said = [word for flag, value in named.items() if value for word in (flag, value)]
        return (*said, *["--no-project"] * (self.project == ""), *["--"] * bool(self.flags), *self.flags)

    def for_each_target(self) -> list["Input"]:
        """A target may be a list with commas."""
        if "," not in (self.target or ""):
            return [self]
        names = dict.fromkeys(name.strip() for name in (self.target or "").split(","))
        if "" in names:  # An unset variable in a script must not turn into the default target.
            raise SubfloorError(f"The list of targets '{self.target}' has an empty item. Fill it in, or leave it out.")
        return [self._replace(target=name) for name in names]


class Program(NamedTuple):
    path: str
    units: tuple[Unit, ...]
    unread: tuple[Unread, ...] = ()
    build: Build | None = None

    @property
    def functions(self) -> list[Function]:
        return [function for unit in self.units for function in unit.functions]
