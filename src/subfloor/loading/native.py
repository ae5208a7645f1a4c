"""An image of native code, joined with its decoder and its debug information."""

import os
import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING

from subfloor.formats import go
from subfloor.formats.binary import parsing
from subfloor.formats.eh_frame import read_landing_pads
from subfloor.formats.image import Image, Symbol
from subfloor.host.tools import identity
from subfloor.loading.extents import Extents, ends_flow, may_not_come_back
from subfloor.loading.functions import Layout, preferred
from subfloor.loading.outlined import Outlined
from subfloor.loading.own_functions import divide, qualified, renamed
from subfloor.model.debug import Debug
from subfloor.model.errors import DamagedError, Unknown
from subfloor.model.grouping import grouped
from subfloor.model.instruction import Flow, Form, Instruction, Unplaced, Work
from subfloor.model.linking import Unwind
from subfloor.model.names import dotted
from subfloor.model.no_return import is_known_not_to_return
from subfloor.model.program import Alias, Function, Naming, Unit
from subfloor.model.target import Target

if TYPE_CHECKING:
    from subfloor.formats.dwarf.reader import Dwarf

_STUB_BYTES = 32
_TEXT_BYTES = 400
_MAX_HANDLER_BYTES = 1 << 20
_MAX_TAIL_CALLS = 64
_ALIGNMENT = 64  # The most that an instruction asks of its data.


class NativeUnit(Unit):
    def __init__(self, image: Image, origin: str, target: Target | None = None) -> None:
        self.image = image
        self.origin = origin
        self.target = target or image.target
        self.producer = image.producer
        self.decoder = image.target.decoder()
        self.convention = self.decoder.conventions[image.abi]
        self.sizes_functions = image.exact_bounds
        self._callees: dict[int, tuple[str, ...]] = {}
        self._stubs: dict[int, int | None] = {}
        self._fatal: dict[int, bool] = {}
        self._aliases_by_symbol: Mapping[str, Alias] = {}
        if self.holds_go:
            image.symbols = go.symbols(image)
        self._extents = Extents(image, self.decoder)
        self._outlined = Outlined(self, self._transfers, self.function_at)
        layout = Layout(self, image, self.decoder, self._extents)
        self.functions = layout.functions()
        self.labels = layout.labels()

    @property
    def shows_compiler(self) -> bool:
        has_table = any(segment.name == ".eh_frame" for segment in self.image.segments)
        return bool(self.image.producer or self.image.unwind) or has_table or self.holds_go

    @cached_property
    def holds_go(self) -> bool:
        return go.is_go(self.image)

    def is_fortran(self, function: Function) -> bool:
        producer = self.debug(function).producer
        return bool(re.search("Fortran|flang", producer)) if producer else self._links_fortran

    @cached_property
    def _links_fortran(self) -> bool:
        return any(name.startswith("_gfortran_") or "_MOD_" in name for name in self.known_names())

    def adopt(self, naming: Naming) -> None:
        own, others = divide(self.functions, naming)
        self._aliases_by_symbol = naming.aliases
        self.every_function = sorted([*own, *others], key=lambda function: function.entry)
        self.functions, self.labels = own, [*self.labels, *others]
        self.__dict__.pop("_by_entry", None)
        self._callees.clear()

    def _source_name(self, symbol: str) -> str:
        return dotted(symbol) if self.holds_go else qualified(symbol, self._aliases_by_symbol)

    def _parts(self, function: Function) -> Iterator[tuple[bytes, int]]:
        for part in chain.from_iterable(map(self._extents.code_runs, function.parts)):
            code = self.image.read(part.start, part.stop - part.start)
            if len(code) != part.stop - part.start:
                raise Unknown("its symbol reaches past the end of its section")
            yield code, part.start

    def decode(self, function: Function, syntax: str = "intel") -> list[Instruction]:
        found = [i for code, address in self._parts(function) for i in self.decoder.decode(code, address, syntax)]
        return self.target.arch.linking().in_file(found, self.names_at, self.image.global_pointer)

    def census(self, function: Function) -> Mapping[Form, int]:
        counts = [self.decoder.census(code) for code, _ in self._parts(function)]
        return counts[0] if len(counts) == 1 else sum(map(Counter, counts), Counter[Form]())

    def find(self, function: Function, wanted: Callable[[Form], bool], limit: int) -> list[Instruction]:
        return [i for code, address in self._parts(function) for i in self.decoder.find(code, address, wanted, limit)][
            :limit
        ]

    def unplaced(self, function: Function) -> Unplaced | None:
        load = self.target.arch.unplaced
        try:
            runs = list(self._parts(function))
        except Unknown:
            return None
        found = [load()(code, address) if load else Unplaced(code, ()) for code, address in runs]
        references = tuple(address for run in found for address in run.references)
        layout = (
            self.image.abi,
            None if load else function.parts,
            [len(code) for code, _ in runs],
            [address % _ALIGNMENT for address in references if not self.image.is_code(address)],
        )
        starts = tuple(address for _, address in runs)
        return Unplaced(b"".join([repr(layout).encode(), *(run.code for run in found)]), starts + references)

    def jumps_by_data(self, function: Function) -> bool:
        return any(i.flow in (Flow.JUMP, Flow.CALL) and not i.targets and i.reads for i in self._transfers(function))

    def _transfers(self, function: Function) -> Iterator[Instruction]:
        return (i for code, address in self._parts(function) for i in self.decoder.transfers(code, address))

    def pieces(self, function: Function) -> Sequence[Function]:
        return self._outlined.of(function)

    @cached_property
    def _may_be_compiled(self) -> bool:
        return bool(self.image.producer or self.image.needed or self.image.soname or not self.image.exact_bounds)

    def continued(self, function: Function, past_calls: bool = False) -> Function | None:
        """A compiler gives sizes, and its function runs off the end only where that is never reached."""
        parts, last = list(function.parts), function
        while not (last.bounded and self._may_be_compiled):
            is_open = past_calls and not last.bounded and not self._may_be_compiled
            if not (following := self._run_into(last.parts[0], is_open)):
                break
            parts += [part for part in following.parts if part not in parts]
            last = following
        return function._replace(parts=tuple(parts)) if last is not function else None

    def _run_into(self, part: range, past_calls: bool) -> Function | None:
        position = bisect_left(self.functions, part.stop, key=lambda function: function.entry)
        if not part or position == len(self.functions) or self._extents.is_data(part.stop - 1):
            return None
        following = self.functions[position]
        gap = range(part.stop, following.entry)
        if self.image.segment_at(part.start) is not self.image.segment_at(following.entry):
            return None
        *_, run = part, *self._extents.code_runs(part)
        last = self._extents.last_instruction(run)
        if run.stop < part.stop or (last and self._stops_at(last, past_calls)):
            return None
        return following if self._extents.is_filler(gap) else None

    def _stops_at(self, last: Instruction, past_calls: bool) -> bool:
        if past_calls and last.flow is Flow.CALL:
            return any(map(self.never_returns, last.targets))
        return ends_flow(last) or may_not_come_back(last)

    def mnemonics(self) -> frozenset[str] | None:
        return self.decoder.mnemonics()

    @cached_property
    def _dwarf(self) -> "Dwarf":
        from subfloor.formats.dwarf.reader import Dwarf

        return Dwarf(self.image.debug_section, self.image.is_discarded, self.image.debug_paths)

    def identity(self) -> list[str]:
        outside = list(self.image.debug_paths[1:])
        try:
            with parsing(self.origin):
                outside += self._dwarf.other_files()
        except DamagedError:  # There is no telling what else is read, so nothing is remembered.
            return [os.urandom(16).hex()]
        return [*super().identity(), *map(identity, outside)]

    def debug(self, function: Function) -> Debug:
        try:
            with parsing(self.origin):
                debug = self._dwarf.describe(function.parts)
                is_renamed = self._aliases_by_symbol or debug.producer.startswith("Go ")
                return renamed(debug, self._source_name) if is_renamed else debug
        except DamagedError:  # The code is still there to read; facts that need lines say that there are none.
            return Debug()

    def source_files(self, function: Function) -> tuple[str, ...]:
        try:
            with parsing(self.origin):
                return tuple(sorted(self._dwarf.files(function.parts)))
        except DamagedError:
            return ()

    def c_types(self, function: Function) -> list[tuple[str, str | None]] | None:
        with parsing(self.origin):
            return self._dwarf.c_types(function.entry)

    def read_constant(self, address: int, size: int) -> bytes | None:
        segment, data = self.image.segment_at(address), self.image.read(address, size)
        return data if segment and not segment.writable and len(data) == size else None

    def data_around(self, address: int) -> range:
        position, segment = bisect_right(self._addresses, address), self.image.segment_at(address)
        stop = min(self._addresses[position : position + 1], default=1 << 62)
        if segment is None:
            return range(min(stop, address + 1))
        stop, start = min(stop, segment.end), self._addresses[position - 1] if position else -1
        if start < segment.address:
            return range(stop)
        size = max(symbol.size for symbol in self._symbols[start])
        # NASM gives a label the size of one element.
        if size <= 8:
            return range(start, stop)
        return range(start, min(start + size, stop)) if address < start + size else range(stop)

    def read_text(self, address: int) -> bytes:
        return self.image.read(address, _TEXT_BYTES)

    def read_pointer(self, address: int) -> int | None:
        if address in self.image.pointers:
            return self.image.pointers[address]
        data = self.image.read(address, 8)
        return int.from_bytes(data, "little") if len(data) == 8 and any(data) else None

    @cached_property
    def _symbols(self) -> dict[int, list[Symbol]]:
        return grouped((symbol.address, symbol) for symbol in self.image.symbols if not symbol.name.startswith("$"))

    @cached_property
    def _by_entry(self) -> dict[int, Function]:
        return {function.entry: function for function in self.every_function}

    def function_at(self, address: int) -> Function | None:
        """The function that a call to this address reaches, through any stub."""
        slot = None if address in self._by_entry else self.stub_slot(address)
        return self._by_entry.get(address if slot is None else self.image.pointers.get(slot, -1))

    def is_stub(self, address: int) -> bool:
        return self.stub_slot(address) is not None

    def stub_slot(self, address: int) -> int | None:
        if address not in self._stubs:
            self._stubs[address] = self._read_stub(address)
        return self._stubs[address]

    def _read_stub(self, address: int) -> int | None:
        """The table entry that the code at this address does nothing but jump through."""
        from subfloor.analysis.control.jump_tables import slot_behind_stub

        segment = self.image.segment_at(address)
        if not segment or not segment.executable:
            return None
        code = self.decoder.decode(self.image.read(address, _STUB_BYTES), address)
        end = next((n for n, instruction in enumerate(code) if instruction.flow is not Flow.NEXT), None)
        if end is None:
            return None
        # Windows keeps its stubs among the functions. On Arm they build the address in the register that they jump by.
        register = code[end].reads[:1]
        is_thunk = not self.image.exact_bounds and end == 2 and all(i.writes == register for i in code[:end])
        if not (segment.stubs or is_thunk or all(i.form.work is Work.CONTROL for i in code[:end])):
            return None
        return slot_behind_stub(code[: end + 1], self.convention)

    def names_at(self, address: int) -> tuple[str, ...]:
        if address not in self._callees:
            names: tuple[str, ...] = ()
            if address in self.image.externals:
                names = (self.image.externals[address],)
            elif address in self._symbols:
                names = preferred(self._symbols[address])
            elif (slot := self.stub_slot(address)) is not None:
                names = self.names_in_slot(slot)
            if self._aliases_by_symbol:
                names = tuple(dict.fromkeys((*map(self._source_name, names), *names)))
            self._callees[address] = names
        return self._callees[address]

    def has_variant_convention(self, address: int) -> bool:
        is_marked = any(symbol.has_variant_convention for symbol in self._symbols.get(address, ()))
        return is_marked or address in self.image.variant_externals

    def names_in_slot(self, address: int) -> tuple[str, ...]:
        image = self.image
        if address in image.slots:
            return tuple(dict.fromkeys((image.slots[address], *self._aliases(image.pointers.get(address)))))
        if address in image.resolved:
            return self._aliases(image.resolved[address])
        segment = image.segment_at(address)
        is_fixed = segment is not None and (not segment.writable or segment.name.startswith(".got"))
        return self._aliases(self.read_pointer(address)) if is_fixed else ()

    def _aliases(self, address: int | None) -> tuple[str, ...]:
        return preferred(self._symbols[address]) if address is not None and address in self._symbols else ()

    @cached_property
    def _addresses(self) -> list[int]:
        return sorted(self._symbols)

    def describe(self, address: int) -> str | None:
        if address in self.image.slots:
            return f"{self.image.slots[address]}@GOT"
        if names := self.names_at(address):
            return names[0]
        if address in self._by_entry:
            return self._by_entry[address].symbol
        position, segment = bisect_right(self._addresses, address), self.image.segment_at(address)
        symbol = self._symbols[self._addresses[position - 1]][0] if position else None
        if symbol and address < symbol.address + symbol.size:
            return f"{symbol.name}+{address - symbol.address:#x}"
        return (
            f"{segment.name}+{address - segment.address:#x}".removesuffix("+0x0") if segment and segment.name else None
        )

    def never_returns(self, address: int, depth: int = 0) -> bool:
        if address not in self._fatal:
            self._fatal[address] = False  # What a cycle of tail calls sees.
            function = self.function_at(address)
            self._fatal[address] = any(map(is_known_not_to_return, self.names_at(address))) or bool(
                function and function.bounded and depth < _MAX_TAIL_CALLS and self._has_no_way_out(function, depth)
            )
        return self._fatal[address]

    def _has_no_way_out(self, function: Function, depth: int) -> bool:
        last = None
        for part in (run for whole in reversed(function.parts) for run in self._extents.runs(whole)):
            for last in self.decoder.transfers(self.image.bytes_in(part), part.start):
                if last.flow is Flow.RETURN or (last.flow is Flow.JUMP and not last.targets):
                    return False
                leaves = last.flow is Flow.JUMP and not function.holds(last.targets[0])
                if leaves and not self.never_returns(last.targets[0], depth + 1):
                    return False
        # Assembly may run on into the next function.
        rest = (
            self.image.read(last.end, function.parts[0].stop - last.end)
            if last and last.end in range(function.entry, function.parts[0].stop + 1)
            else b""
        )
        return bool(last and not last.conditional and self.decoder.padding.fullmatch(rest))

    @cached_property
    def _with_handlers(self) -> dict[int, Unwind]:
        return {entry.start: entry for entry in self.image.unwind if entry.handlers}

    def landing_pads(self, function: Function) -> Sequence[tuple[range, int]]:
        entries = filter(None, (self._with_handlers.get(part.start) for part in function.parts))
        try:
            with parsing(self.origin):
                tables = (
                    (self.image.read(e.handlers, min(64 + 16 * (e.end - e.start), _MAX_HANDLER_BYTES)), e)
                    for e in entries
                )
                return [pad for data, entry in tables for pad in read_landing_pads(data, entry)]
        except DamagedError:
            return ()

    def known_names(self) -> Iterable[str]:
        return chain(
            (symbol.name for symbol in self.image.symbols),
            self.image.externals.values(),
            self.image.slots.values(),
            (function.symbol for function in (self.functions if self._aliases_by_symbol else ())),
        )
