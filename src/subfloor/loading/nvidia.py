"""Cubins and PTX as units."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from graphlib import CycleError, TopologicalSorter

from subfloor.arch.nvidia import PTX, memory, ptx, sass, sass_scan, sass_schedule, sass_words, tensor
from subfloor.arch.nvidia.occupancy import occupancy
from subfloor.formats.binary import damaged, parsing
from subfloor.formats.gpu.cubin import Cubin
from subfloor.formats.gpu.inlined_calls import Restated, Stretch, from_blanks, from_ptx, stretches
from subfloor.host.drivers import nvdisasm
from subfloor.host.tools import identity
from subfloor.model.debug import Debug
from subfloor.model.errors import DamagedError, Unknown
from subfloor.model.gpu import Emulation, Issue, Loadable, Warp
from subfloor.model.instruction import MATRIX, SECTION_SHIFT, Flow, Instruction
from subfloor.model.launch import Shape
from subfloor.model.program import Function, Occupancy, Resources, Unit
from subfloor.model.target import Target

_MAX_LISTED, _LITTLE = 2000, 96 << 10
_WORTH_WORDS = 512 << 10  # Less code saves less than a second start of the disassembler may cost.


class PtxUnit(Unit):
    convention = ptx.CONVENTION
    is_portable = True

    def __init__(self, text: str, origin: str) -> None:
        with parsing(origin):
            module = ptx.read_module(text)
        if module is None:
            raise damaged(origin)
        self.module = module
        self.origin = origin
        self.target = Target(PTX, module.target.replace("sm_", "compute_"))
        self._routines = {routine.start: routine for routine in module.routines}
        self.functions = [
            Function(
                self, (r.name,), (range(r.start, r.start + r.body.count(";") + 1),), resources=Resources(r.is_kernel)
            )
            for r in module.routines
        ]

    def decode(self, function: Function, syntax: str = "intel") -> list[Instruction]:
        return ptx.decode(self.module, self._routines[function.entry])[0]

    def debug(self, function: Function) -> Debug:
        code, stacks = ptx.decode(self.module, self._routines[function.entry])
        if not any(stacks):
            return Debug()
        inlined = frozenset(frame.function for frames in stacks for frame in frames if frame.function)
        return Debug(tuple(instruction.address for instruction in code), tuple(stacks), inlined)

    def shared_bytes(self, function: Function) -> int | None:
        return ptx.declared_shared_bytes(self.module, self._routines[function.entry])


class CubinUnit(Unit):
    convention = sass.CONVENTION
    threads = sass.THREADS
    emulates_matrix = tensor.EMULATION_ROUTINE.match

    def __init__(self, cubin: Cubin, origin: str, target: Target, ptx_beside: Callable[[], Iterable[PtxUnit]]) -> None:
        self.cubin = cubin
        self.origin = origin
        self.target = target
        self._ptx_beside = ptx_beside
        self._listings: dict[str, Callable[[], sass.Listing]] = {}
        self._foreseen: Sequence[Function] = ()
        self._code = {code.section.number << SECTION_SHIFT: code for code in cubin.code}
        self.functions = [
            Function(self, (code.name,), (range(base, base + code.section.size),), resources=code.resources)
            for base, code in self._code.items()
        ]

    def identity(self) -> list[str]:
        return [*super().identity(), *map(identity, nvdisasm.find())]

    def foresee(self, functions: Sequence[Function]) -> None:
        self._foreseen = functions

    def is_read_apart(self, function: Function) -> bool:
        tables = self.cubin.elf.relocation_tables.get(self._code[function.entry].section.number, ())
        return any(table.size for table in tables)

    def _unlisted(self, functions: Iterable[Function]) -> list[Function]:
        return [function for function in functions if self._code[function.entry].section.name not in self._listings]

    def _disassemble_words(self, functions: Sequence[Function]) -> None:
        """It leaves out those that it cannot give exactly."""
        codes, content = [self._code[function.entry] for function in functions], self.cubin.elf.content
        words = sass_words.Words(content(code.section) for code in codes)
        with suppress(Unknown):
            words.learn(nvdisasm.disassemble_words(words.code, self.target.name, sass_words.BASE))
            for code in codes:
                if listing := words.listing(content(code.section), code.routines):
                    self._listings[code.section.name] = partial(sass.Listing, *listing)

    def _disassemble(self, functions: Sequence[Function]) -> None:
        # Starting the disassembler costs as much as reading 300 KB of code. A larger rest may be another core's share.
        rest = sum(f.size for f in self.functions) - sum(f.size for f in functions)
        is_most = len(functions) > _MAX_LISTED or rest < _LITTLE
        try:
            listing = nvdisasm.disassemble(
                self.cubin.elf.data, [] if is_most else [self._code[f.entry].symbol_number for f in functions]
            )
        except Unknown as failure:
            self.failure = str(failure)
        else:
            sections = sass.split_sections(listing)
            self._listings.update({name: partial(sass.read_listing, text) for name, text in sections.items()})

    def _list(self, function: Function) -> None:
        """With those that are foreseen."""
        wanted = self._unlisted(dict.fromkeys([*self._foreseen, function]))
        plain = [other for other in wanted if not self.is_read_apart(other) and not other.size % sass.WORD_BYTES]
        if sum(other.size for other in plain) >= _WORTH_WORDS:
            self._disassemble_words(plain)
        if self._unlisted([function]):
            self._disassemble(self._unlisted(wanted))

    def decode(self, function: Function, syntax: str = "intel") -> list[Instruction]:
        code = self._code[function.entry]
        if code.section.name not in self._listings and not self.failure:
            self._list(function)
        if self.failure:
            raise Unknown(self.failure)
        if self.target.capability < 70:
            raise Unknown(f"subfloor reads SASS from sm_70 on, and this is for {self.target}")
        listed = self._listings.get(code.section.name)
        instructions = sass.decode(listed(), function.entry) if listed else []
        if len(instructions) * sass.WORD_BYTES != code.section.size:
            raise Unknown("nvdisasm left out some of its instructions")
        with parsing(self.origin):
            sass.name_imported_calls(instructions, self.cubin.imports)
        return instructions

    def schedule(self, function: Function, code: Sequence[Instruction]) -> Sequence[Issue]:
        return sass_schedule.schedule(code, self.cubin.elf.content(self._code[function.entry].section))

    def scan_for_tensor_instruction(self, function: Function) -> bool | None:
        code = bytes(self.cubin.elf.content(self._code[function.entry].section))
        return sass_scan.has_tensor_instruction(code, self.target.capability) if self.target.capability >= 70 else None

    def debug(self, function: Function) -> Debug:
        return self._restated(function).debug

    def blurred_lines(self, function: Function) -> frozenset[tuple[str, int]]:
        return self._restated(function).blurred

    def _restated(self, function: Function) -> Restated:
        try:
            with parsing(self.origin):
                number = function.entry >> SECTION_SHIFT
                debug = self.cubin.debug.get(number, Debug())
                if not debug.inlined:
                    return Restated(debug)
                if self._ptx_locations.starts and number in self.cubin.ptx_lines:
                    return from_ptx(debug, self.cubin.ptx_lines[number], self._ptx_locations)
                return from_blanks(debug, self.cubin.ptx_lines.get(number, Debug()), self._stretches)
        except DamagedError:
            return Restated(Debug())

    @cached_property
    def _stretches(self) -> dict[int, Stretch]:
        return stretches(self.cubin.embedded_ptx())

    @cached_property
    def _ptx_locations(self) -> Debug:
        """Empty unless the PTX beside it is, line for line, what it was assembled from."""
        beside = self._source_ptx
        ours, theirs = self.cubin.embedded_ptx().split("\n"), beside.module.text.split("\n") if beside else []
        is_same = all(a.split() == b.split() for a, b in zip(ours, theirs, strict=False) if a.endswith(";"))
        return ptx.locations(beside.module) if beside and is_same else Debug()

    def routines(self, function: Function) -> Mapping[int, str]:
        return {function.entry + offset: name for offset, name in self._code[function.entry].routines.items()}

    def stack_bytes(self, function: Function) -> int | None:
        """Some toolkits record the kernel's own frame alone where its routines recurse."""
        starts = sorted(self.routines(function))
        callees: dict[int, set[int]] = {}
        for instruction in self.decode(function) if starts else ():
            if instruction.flow is Flow.CALL:
                called = (bisect_right(starts, target) for target in instruction.targets if target in starts)
                callees.setdefault(bisect_right(starts, instruction.address), set()).update(called)
        try:
            TopologicalSorter(callees).prepare()
        except CycleError:
            return None
        return super().stack_bytes(function)

    def names_at(self, address: int) -> tuple[str, ...]:
        offset = address % (1 << SECTION_SHIFT)
        code = self._code.get(address - offset)
        name = code and (code.routines.get(offset) if offset else code.name)
        return (name,) if name else ()

    def describe(self, address: int) -> str | None:
        return next(iter(self.names_at(address)), None)

    def known_names(self) -> Iterable[str]:
        return (name for code in self._code.values() for name in (code.name, *code.routines.values()))

    @cached_property
    def _source_ptx(self) -> PtxUnit | None:
        # PTX for another generation may come from the other arm of an #if, so it says nothing about this code.
        for unit in self._ptx_beside():
            if unit.target.capability == self.cubin.virtual_capability:
                return unit
        text = self.cubin.embedded_ptx()
        return PtxUnit(text, self.origin) if re.search(r"\.target\s+sm_", text) else None

    def portable(self, function: Function) -> Function | None:
        functions = self._source_ptx.functions if self._source_ptx else ()
        return next((other for other in functions if other.symbol == function.symbol), None)

    def emulation(
        self, function: Function, code: Sequence[Instruction], matrix: Sequence[Instruction]
    ) -> Emulation | None:
        asked = None
        if portable := self.portable(function):
            called = set(self.routines(function).values())
            functions = [portable, *(other for other in portable.unit.functions if other.symbol in called)]
            asked = [i for other in functions for i in portable.unit.decode(other) if i.form.work in MATRIX]
        return tensor.emulation(code, matrix, asked, self.target.capability)

    def loadable(self) -> Loadable:
        return Loadable("cuda", self.cubin.elf.data)

    def warp(self, function: Function, block: Shape) -> Warp:
        return memory.warp(self.target.capability, block)

    def as_sampled(self, text: str) -> str | None:
        return sass.as_sampled(text)

    def occupancy(self, function: Function, resources: Resources, threads: int) -> Occupancy | None:
        return occupancy(self.target.capability, resources, threads)
