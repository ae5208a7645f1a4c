"""An AMD code object as a unit. Resources come from its records, so they need no disassembler."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

from subfloor.analysis.gpu.pointers import Pointers
from subfloor.analysis.gpu.scratch import Scratch
from subfloor.arch.amdgpu import decoder, memory, schedule
from subfloor.arch.amdgpu.occupancy import MAX_BLOCK, occupancy
from subfloor.formats.binary import parsing
from subfloor.formats.gpu.code_object import CodeObject
from subfloor.formats.image import Symbol
from subfloor.host.drivers import amd_disassembler
from subfloor.host.tools import identity
from subfloor.loading.functions import preferred
from subfloor.model.debug import Debug
from subfloor.model.errors import DamagedError, Unknown
from subfloor.model.gpu import Issue, Loadable, Warp
from subfloor.model.instruction import UNDECODED, Flow, Form, Instruction
from subfloor.model.launch import Shape
from subfloor.model.names import short_name
from subfloor.model.program import Function, Occupancy, Resources, Unit
from subfloor.model.target import Target

if TYPE_CHECKING:
    from subfloor.formats.dwarf.reader import Dwarf


class SpillMarks:
    """The addresses of a function's spills and reloads, found when they are first asked for."""

    def __init__(self, unit: "AmdUnit", entry: int) -> None:
        self._unit = unit
        self._entry = entry

    @cached_property
    def own(self) -> frozenset[int]:
        unit, kernel = self._unit, self._unit.image.kernels.get(self._entry)
        if kernel and 0 in (kernel.spilled_registers, kernel.stack_bytes):
            return frozenset()
        scratch = Scratch(unit.pointers(unit.by_entry[self._entry]), unit.wave(self._entry))
        if kernel and kernel.spilled_registers:
            return scratch.in_kernel(kernel.spilled_registers)
        return scratch.in_function()

    @cached_property
    def _marks(self) -> frozenset[int]:
        function, kernel = self._unit.by_entry[self._entry], self._unit.image.kernels.get(self._entry)
        if not self.own and not (kernel and kernel.stack_bytes == 0):
            for callee in self._unit.callees(function):
                if self._unit.spill_marks[callee.entry].own:
                    raise Unknown(f"it spills nothing itself, but calls {callee.short_name}, which does")
        return self.own

    def __contains__(self, address: object) -> bool:
        return address in self._marks

    def __bool__(self) -> bool:
        """False only when it is sure that there are none."""
        kernel = self._unit.image.kernels.get(self._entry)
        if kernel and kernel.spilled_registers and kernel.stack_bytes != 0 and not kernel.accumulators:
            return True
        try:
            return bool(self._marks)
        except Unknown:
            return True


class AmdUnit(Unit):
    convention = decoder.CONVENTION
    threads = decoder.THREADS

    describes_callees = False

    def __init__(self, image: CodeObject, origin: str) -> None:
        self.image = image
        self.origin = origin
        self.target = image.target
        self.producer = image.producer
        self.spill_marks: dict[int, SpillMarks] = {}
        self.functions = sorted(self._functions(), key=lambda function: function.entry)
        self.by_entry = {function.entry: function for function in self.functions}
        self._listings: dict[int, str] = {}
        self._foreseen: Sequence[Function] = ()

    @property
    def built_for(self) -> Target:
        """The runtime refuses code that was built for the other setting of a mode, as in gfx90a:xnack-."""
        if self.image.elf.data[8] < 2:  # Before version 4 the flags mean other things.
            return self.target
        settings = ((mode, self.image.elf.flags >> bit & 3) for mode, bit in (("sramecc", 10), ("xnack", 8)))
        modes = "".join(f":{mode}{'-+'[setting & 1]}" for mode, setting in settings if setting > 1)
        return self.target._replace(name=self.target.name + modes)

    def _functions(self) -> Iterator[Function]:
        named: dict[int, list[Symbol]] = {entry: [] for entry in self.image.kernels}
        for symbol in self.image.symbols:
            if symbol.is_function:
                named.setdefault(symbol.address, []).append(symbol)
        for segment in (segment for segment in self.image.segments if segment.executable):
            starts = sorted(address for address in named if segment.address <= address < segment.end)
            at = segment.address
            for start, following in zip([*starts, segment.end], [*starts, segment.end, 0][1:], strict=True):
                # Stripping leaves the kernels' names, and takes those of the functions that they call.
                if gap := self._without_filler(at, start):
                    yield self._function([], gap, bounded=False)
                if start < segment.end:
                    size = max((symbol.size for symbol in named[start]), default=0)
                    part = range(start, start + size) if size else self._without_filler(start, following)
                    yield self._function(named[start], range(start, max(part.stop, start)), bounded=bool(size))
                    at = max(at, part.stop)

    def _without_filler(self, start: int, stop: int) -> range:
        data = self.image.read(start, max(stop - start, 0))
        real = [at for at in range(0, len(data), 4) if data[at : at + 4] not in decoder.FILLERS]
        return range(start + real[0], start + min(real[-1] + 4, len(data))) if real else range(0)

    def _function(self, symbols: list[Symbol], part: range, bounded: bool) -> Function:
        marks = self.spill_marks[part.start] = SpillMarks(self, part.start)
        resources = Resources(False, spill_marks=marks)
        if kernel := self.image.kernels.get(part.start):
            resources = Resources(
                True,
                kernel.registers,
                kernel.scalar_registers,
                kernel.shared_bytes,
                kernel.stack_bytes,
                kernel.max_threads,
                spill_marks=marks,
                accumulators=kernel.accumulators,
                is_limit_default=kernel.max_threads == MAX_BLOCK,
                parked_registers=kernel.spilled_registers or 0,
                required_block=kernel.required_block,
            )
        names = preferred(symbols) if symbols else (f"sub_{part.start % (1 << 48):x}",)
        return Function(self, names, (part,), named=bool(symbols), bounded=bounded, resources=resources)

    def wave(self, entry: int) -> int:
        """A device function has the wave size of the kernels that call it."""
        kernel = self.image.kernels.get(entry) or next(iter(self.image.kernels.values()), None)
        return kernel.wave if kernel else decoder.usual_wave(self.target)

    def identity(self) -> list[str]:
        return [*super().identity(), *map(identity, amd_disassembler.find())]

    def foresee(self, functions: Sequence[Function]) -> None:
        self._foreseen = functions

    def schedule(self, function: Function, code: Sequence[Instruction]) -> Sequence[Issue]:
        return schedule.schedule(code, self.target)

    def loadable(self) -> Loadable:
        return Loadable("hip", self.image.elf.data)

    def warp(self, function: Function, block: Shape) -> Warp:
        if not (kernel := self.image.kernels.get(function.entry)):
            return memory.in_function(self.target.chip, self.wave(function.entry))
        pointers = kernel.packet_pointer, kernel.argument_pointer
        return memory.in_kernel(self.target.chip, kernel.wave, block, kernel.axes, *pointers, kernel.hidden_arguments)

    def as_sampled(self, text: str) -> str | None:
        return decoder.as_sampled(text)

    def has_tensor_instruction(self, function: Function) -> bool:
        may_have = decoder.may_have_matrix_instruction(self.image.read(function.entry, function.size))
        return may_have and super().has_tensor_instruction(function)

    def _listing(self, function: Function) -> str:
        if function.entry not in self._listings and not self.failure:
            wave = self.wave(function.entry)
            # Starting the disassembler costs as much as reading 30 KB of code.
            others = self.functions if sum(f.size for f in self.functions) < 32 << 10 else self._foreseen
            wanted = {f.entry: f.size for f in (function, *others) if self.wave(f.entry) == wave}
            pieces = {at: self.image.read(at, size) for at, size in sorted(wanted.items()) if at not in self._listings}
            try:
                listings = amd_disassembler.disassemble(self.target.name, wave, list(pieces.values()))
                self._listings.update(zip(pieces, listings, strict=True))
            except Unknown as failure:
                self.failure = str(failure)
        if function.entry not in self._listings:
            raise Unknown(self.failure)
        segment = self.image.segment_at(function.entry)
        if not segment or function.parts[0].stop > segment.end:
            raise Unknown("its symbol reaches past the end of its section")
        return self._listings[function.entry]

    def pointers(self, function: Function) -> Pointers:
        if UNDECODED in self.census(function) or not function.size:
            raise Unknown("some of its bytes are no instruction that subfloor can decode")
        pointers = _pointers(self, function.entry)
        if not function.bounded and pointers.values.graph.unreached:
            raise Unknown("it was stripped of its symbols, and may be several functions in a row")
        return pointers

    def follow_pointers(self, entry: int) -> Pointers:
        function = self.by_entry[entry]
        kernel = self.image.kernels.get(function.entry)
        if kernel:
            given = decoder.kernel_pointers(kernel.launch_pointers, kernel.scratch_descriptor is not None)
        else:
            given = decoder.function_pointers(self.target)
        code = decoder.decode(self._listing(function), function.entry)
        return Pointers(code, self.convention, decoder.THREADS, given, self.image.pointers)

    def decode(self, function: Function, syntax: str = "intel") -> list[Instruction]:
        if UNDECODED in self.census(function) or not function.size:
            return decoder.decode(self._listing(function), function.entry)
        return _pointers(self, function.entry).code

    def census(self, function: Function) -> Mapping[Form, int]:
        return decoder.census(self._listing(function))

    def unplaced_loads(self, function: Function) -> Collection[int]:
        return self.pointers(function).unplaced

    @cached_property
    def _has_callees(self) -> bool:
        return bool(self.image.externals) or any(
            function.entry not in self.image.kernels for function in self.functions
        )

    def _called(self, function: Function, sites: Iterable[Instruction] | None) -> Iterator[Function]:
        if sites is None:
            census = self.census(function)
            may_call = UNDECODED in census or any(map(decoder.may_leave, census))
            sites = self.pointers(function).code if may_call else ()
        for site in sites:
            if site.flow not in (Flow.CALL, Flow.JUMP) or any(map(function.holds, site.targets)):
                continue
            if not site.targets:
                raise Unknown(f"{function.short_name} calls through a pointer, so not all that it runs was read")
            callee = next((other for other in self.functions if other.holds(site.targets[0])), None)
            if callee is None:
                name = short_name(self.describe(site.targets[0]) or "a function")
                raise Unknown(f"{function.short_name} calls {name}, whose code is not in this file")
            yield callee

    def callees(self, function: Function, sites: Iterable[Instruction] | None = None) -> Sequence[Function]:
        kernel = self.image.kernels.get(function.entry)
        if kernel and kernel.stack_bytes is not None and not self._has_callees:
            return ()
        found = list(dict.fromkeys(self._called(function, sites)))
        for callee in found:
            found += [other for other in dict.fromkeys(self._called(callee, None)) if other not in found]
        return found

    @cached_property
    def _dwarf(self) -> "Dwarf":
        from subfloor.formats.dwarf.reader import Dwarf

        return Dwarf(self.image.debug_section, self.image.is_discarded)

    def debug(self, function: Function) -> Debug:
        try:
            with parsing(self.origin):
                return self._dwarf.describe(function.parts)
        except DamagedError:
            return Debug()

    def names_at(self, address: int) -> tuple[str, ...]:
        if address in self.image.externals:
            return (self.image.externals[address],)
        function = self.by_entry.get(address)
        return function.symbols if function and function.named else ()

    def names_in_slot(self, address: int) -> tuple[str, ...]:
        return self.names_at(self.image.pointers[address]) if address in self.image.pointers else ()

    def describe(self, address: int) -> str | None:
        return self.by_entry[address].symbol if address in self.by_entry else self.image.externals.get(address)

    def known_names(self) -> Iterable[str]:
        return (*super().known_names(), *self.image.externals.values())

    def occupancy(self, function: Function, resources: Resources, threads: int) -> Occupancy | None:
        kernel = self.image.kernels[function.entry]
        return occupancy(self.target.name, resources, kernel.wave, kernel.uses_both_units, threads)


# Several facts ask about one function in a row, and a library's worth of these would not fit in memory.
_pointers = lru_cache(maxsize=4)(AmdUnit.follow_pointers)
