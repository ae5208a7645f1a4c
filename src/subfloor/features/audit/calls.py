"""The functions that loading a set of libraries can reach, across the libraries."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from subfloor.analysis import solver
from subfloor.analysis.control.jump_tables import fixed_load, sources
from subfloor.analysis.control.recovery import Call, Control
from subfloor.analysis.flow.graph import postorder
from subfloor.analysis.values.nodes import Value
from subfloor.features.audit.indirect import is_virtual, likely_targets
from subfloor.formats.image import UNPLACED, Symbol
from subfloor.loading.native import NativeUnit
from subfloor.model.debug import Debug
from subfloor.model.errors import Unknown
from subfloor.model.instruction import Flow, Form, Instruction, Trait, show_address
from subfloor.model.parts import Parts
from subfloor.model.program import Function
from subfloor.model.semantics import Op, Operation, Register, parts

_MODULE_SET_UP = ("PyInit_", "PyInitU_", "JNI_OnLoad", "napi_register_module_v")
# These call the function that they are given at once, on this thread.
_CALLS_BACK = ("pthread_once", "call_once", "InitOnceExecuteOnce", "dispatch_once_f", "CRYPTO_THREAD_run_once")
_SLOTS_IN_DEFINITION, _SLOT_BYTES, _MAX_SLOTS = 72, 16, 16
_LARGE_BYTES = 1024
_WRAPPER_BYTES = 100
_MAX_SELECTS = 6


class Library:
    def __init__(self, path: str, unit: NativeUnit) -> None:
        self.path = path
        self.unit = unit
        self.image = unit.image
        self.where = unit.origin
        self.names = {os.path.basename(name).lower() for name in (path, unit.image.soname or path)}

    @cached_property
    def exports(self) -> dict[str, int]:
        image = self.unit.image
        return {
            symbol.name: symbol.address
            for symbol in image.symbols
            if symbol.is_global and image.is_code(symbol.address)
        }

    @cached_property
    def variables(self) -> list[Symbol]:
        return [symbol for symbol in self.unit.image.symbols if symbol.is_data]

    @cached_property
    def exported_variables(self) -> dict[str, int]:
        return {symbol.name: symbol.address for symbol in self.variables if symbol.is_global}

    @cached_property
    def _parts(self) -> Parts:
        return Parts(self.unit.functions)

    def fixed_pointer(self, slot: int) -> int | None:
        """One that the loader sets and nothing changes. Dispatch is by one that can change."""
        segment = self.image.segment_at(slot)
        return self.image.pointers.get(slot) if segment and not segment.writable else None

    def function_holding(self, address: int) -> Function | None:
        part = self._parts.at_or_before(address)
        return part.function if part and address < part.stop else None


class Place(NamedTuple):
    library: Library
    address: int


class Root(NamedTuple):
    label: str
    routine: "Routine"

    @property
    def is_resolver(self) -> bool:
        return self.label.startswith("IFUNC")


class Destination(NamedTuple):
    """Of a call, before it is bound to a library."""

    address: int | None
    names: tuple[str, ...]


class Exits(NamedTuple):
    destinations: list[Destination]
    unfollowed: list[str]  # Calls and jumps whose targets are known only at run time.


class _Outline(NamedTuple):
    """The calls and jumps out of a function, as far as each shows its target by itself."""

    destinations: list[Destination]
    names: set[str]
    indirect: dict[Instruction, int]  # With where the run of instructions starts that falls through to each.


class Routine:
    """A function as it is entered at one address."""

    def __init__(self, linker: "Linker", library: Library, address: int, function: Function) -> None:
        self._linker = linker
        self.address = address
        self.library = library
        self.function = function

    @cached_property
    def census(self) -> Mapping[Form, int] | None:
        try:
            return self.library.unit.census(self.function) if self.function.parts else None
        except Unknown:
            return None

    @cached_property
    def control(self) -> Control:
        return Control(self.function, self.library.unit.decode(self.function), Debug(), self.library.unit.convention)

    @cached_property
    def parameters(self) -> set[str]:
        """The argument registers that it reads, or may hand on."""
        if not self.census:
            return set()
        values = self.control.values
        read = values.behind(node.value for row in values.operands for node in row)
        handed_on = values.convention.arguments[:2] if self.control.calls else ()
        return {str(node.place) for node in read if node.is_entry}.union(handed_on)

    @cached_property
    def outline(self) -> _Outline:
        unit, function = self.library.unit, self.function
        outline, targets = _Outline([], set(), {}), dict[int, None]()
        for part in function.parts if self.census else ():
            start = part.start
            for t in unit.decoder.transfers(unit.image.read(part.start, len(part)), part.start):
                if t.targets:
                    targets[t.targets[0]] = None
                elif t.accesses and not t.accesses[0].terms and (names := unit.names_in_slot(t.accesses[0].offset)):
                    outline.destinations.append(Destination(None, names))
                elif t.flow in (Flow.CALL, Flow.JUMP):
                    outline.indirect[t] = start
                start = start if t.conditional else t.end
        outside = (Destination(at, unit.names_at(at)) for at in targets if not function.holds(at))
        outline.destinations[:] = dict.fromkeys([*outside, *outline.destinations])
        outline.names.update(name for destination in outline.destinations for name in destination.names)
        return outline

    @cached_property
    def called_names(self) -> set[str]:
        return self.outline.names

    @cached_property
    def _hands_over(self) -> bool:
        """Whether it may give a function to one that calls it back. Unoptimised code does so through a wrapper."""
        wrappers = (c for c in self._behind(self.outline.destinations) if c.function.size < _WRAPPER_BYTES)
        return any(not routine.called_names.isdisjoint(_CALLS_BACK) for routine in (self, *wrappers))

    def _quick_exits(self) -> Exits | None:
        """None where they take the function's values. A large one's calls through pointers are found by a scan,
        which only says what else to read: any finding rests on the values of the functions on its path."""
        unit, outline = self.library.unit, self.outline
        runs = ((t, unit.image.read(start, t.end - start), start) for t, start in outline.indirect.items() if t.reads)
        unsettled = [t for t, code, start in runs if not is_virtual(unit.decoder.decode(code, start), unit.convention)]
        if not (unsettled or self._hands_over):
            return Exits(outline.destinations, self._listed(outline.indirect))
        if self._hands_over or self.function.size < _LARGE_BYTES or any(t.flow is Flow.JUMP for t in unsettled):
            return None
        calls = likely_targets(unit.decode(self.function), unit.convention, self._in_slot)
        found = {call.address: at for call, at in calls if at and (at in unit.image.slots or unit.function_at(at))}
        reached = (
            Destination(None, unit.names_in_slot(at)) if at in unit.image.slots else Destination(at, ())
            for at in found.values()
        )
        blind = (transfer for transfer in outline.indirect if transfer.address not in found)
        return Exits(list(dict.fromkeys([*outline.destinations, *reached])), self._listed(blind))

    def _in_slot(self, slot: int) -> int | None:
        """An import has no address, so its slot stands for it."""
        return self.library.fixed_pointer(slot) or (slot if slot in self.library.image.slots else None)

    def _behind(self, destinations: Iterable[Destination]) -> list["Routine"]:
        found: list[Routine | None] = []
        for destination in destinations:
            resolver = self._linker.resolver(self.library, *destination)
            found += resolver.implementations if resolver else [self._linker.behind(self.library, *destination)]
        return list(dict.fromkeys(filter(None, found)))

    @cached_property
    def exits(self) -> Exits:
        """It keeps no control flow that it had to recover: that of all the load-time code would not fit in memory."""
        if quick := self._quick_exits():
            return quick
        had_control, control = "control" in self.__dict__, self.control
        reached = {call: self._destinations(call) for call in control.calls}
        blind = [call.at for call, found in reached.items() if not (call.is_direct or call.names or found)]
        if not had_control:
            del self.control
        destinations = dict.fromkeys(destination for found in reached.values() for destination in found)
        return Exits(list(destinations), self._listed(control.code[index] for index in (*blind, *control.doubts)))

    @staticmethod
    def _listed(instructions: Iterable[Instruction]) -> list[str]:
        return [f"{show_address(instruction.address)}  {instruction.text}" for instruction in instructions]

    @cached_property
    def callees(self) -> list["Routine"]:
        """All that it may call."""
        return self._behind(self.exits.destinations)

    def has(self, trait: Trait) -> bool:
        return any(trait in form.traits for form in self.census or ())

    def seen_from(self, home: Library) -> str:
        return self.function.short_name + ("" if self.library is home else f" in {self.library.path}")

    @cached_property
    def data_addresses(self) -> set[int]:
        """The fixed addresses that it names, each perhaps as a page and an offset in it."""
        found, pages = set(), dict[str, int]()
        for instruction in self.library.unit.decode(self.function):
            sums = instruction.linear
            for terms, offset in (*(a[:2] for a in instruction.accesses), *(result[:2] for result in sums.values())):
                found.add(offset + (pages.get(terms[0][0], 0) if terms else 0))
            pages.update((name, result.constant) for name, result in sums.items() if not result.terms)
        return {address for address in found if address > 0xFFF}

    @cached_property
    def static_guards(self) -> set[int]:
        """The flags that say whether its C++ statics have been constructed."""
        calls = self.control.calls if "__cxa_guard_acquire" in self.called_names else ()
        found = set()
        for call in (call for call in calls if "__cxa_guard_acquire" in call.names):
            for value in list(self.control.values.arguments(call.at).values())[:1]:
                found.add(self._pointer(self.control.values.settled(value)) or 0)
        return found

    def reached_by(self, call: Call) -> list["Routine"]:
        return self._behind(self._destinations(call))

    def _destinations(self, call: Call) -> list[Destination]:
        control, library = self.control, self.library
        instruction = control.code[call.at]
        if self._is_std_call_once(call):
            addresses: Sequence[int | None] = self._functions_named(depth=2)
        elif any(name in _CALLS_BACK for name in call.names):
            addresses = [self._pointer(control.values.settled(v)) for v in control.values.arguments(call.at).values()]
        elif not self.is_computed(call):
            return [Destination(next(iter(instruction.targets), None), call.names)]
        elif control.graph.block_of[call.at].order >= 0:
            addresses = [self._pointer(value) for source in self._sources(call) for value in self._selected(source)]
        else:
            return []
        found = [Destination(address, ()) for address in addresses if address and library.unit.function_at(address)]
        return found + [Destination(None, (name,)) for name in call.names if self.is_computed(call)]

    def is_computed(self, call: Call) -> bool:
        """Whether it goes through a register, or through memory that names no function."""
        instruction = self.control.code[call.at]
        return not instruction.targets and bool((instruction.reads and not instruction.accesses) or not call.names)

    def _sources(self, call: Call) -> list[Value]:
        """Unoptimised code calls through the stack slot in which it keeps a pointer."""
        values = self.control.values
        kept = [values.settled(value) for held in values.reloaded(call.at) for value in values.choices(held.value)]
        return kept or sources(values, call.at)

    def _selected(self, value: Value, depth: int = _MAX_SELECTS) -> list[Value]:
        """The values among which conditional moves choose."""
        values, node = self.control.values, value.node
        statements = self.control.code[node.at].statements if node and node.at is not None and depth else ()
        for part in (part for statement in statements for part in parts(statement.value)):
            if node and node.at is not None and isinstance(part, Operation) and part.op is Op.SELECT:
                sides = (values.read(node.at, side.name) for side in part.operands[1:] if isinstance(side, Register))
                return [v for side in sides for c in values.choices(side) for v in self._selected(c, depth - 1)]
        return [value]

    def resolver_of(self, call: Call) -> "Routine | None":
        """For a call to an IFUNC."""
        return self._linker.resolver(self.library, next(iter(self.control.code[call.at].targets), None), call.names)

    @cached_property
    def implementations(self) -> list["Routine"]:
        """Of a resolver: the functions that it names."""
        unit = self.library.unit
        addresses = (unit.image.pointers.get(at, at) for at in sorted(self.data_addresses)) if self.census else ()
        functions = filter(None, map(unit.function_at, addresses))
        return [self._linker.at(self.library, f.entry) for f in functions if f.entry != self.function.entry]

    def calls_back(self, call: Call) -> bool:
        """Whether it runs a function that it is given, the first time."""
        return any(name in _CALLS_BACK for name in call.names) or self._is_std_call_once(call)

    def _direct(self, call: Call) -> "Routine | None":
        target = next(iter(self.control.code[call.at].targets), None)
        return self._linker.behind(self.library, target, call.names)

    def _is_std_call_once(self, call: Call) -> bool:
        if not self._hands_over:
            return False
        callee = self._direct(call)
        if callee.called_names.isdisjoint(_CALLS_BACK) if callee else set(call.names).isdisjoint(_CALLS_BACK):
            return False
        slots, values = self.library.unit.image.slots, self.control.values
        given = list(values.arguments(call.at).values())[:2]
        return any(slots.get(fixed_load(values, value) or 0) == "__once_proxy" for value in given)

    def _functions_named(self, depth: int) -> list[int]:
        """std::call_once hands its function over in a thread's variable, which unoptimised code sets two calls down."""
        if not self.census:
            return []
        found = [self.library.unit.image.pointers.get(address, address) for address in sorted(self.data_addresses)]
        for callee in self._behind(self.outline.destinations) if depth else ():
            found += callee._functions_named(depth - 1) if callee.library is self.library else ()
        return found

    def _pointer(self, value: Value) -> int | None:
        if not value.terms:
            return value.constant
        slot = fixed_load(self.control.values, value)
        return self.library.fixed_pointer(slot) if slot else None


class Linker:
    """Binds the libraries of one processor family to each other, as the loader would."""

    def __init__(self, libraries: Sequence[Library]) -> None:
        self.libraries = libraries
        self._routines: dict[tuple[Library, int], Routine] = {}
        self._roots: dict[Library, list[Root]] = {}
        self._bound: dict[tuple[Library, int | None, tuple[str, ...]], Routine | None] = {}
        self._needs: dict[Library, list[Library]] = {}

    def needs(self, library: Library) -> list[Library]:
        """Those in the input that are loaded with a library, directly or not."""
        if library not in self._needs:
            found = [library]
            for loaded in found:
                names = {os.path.basename(name).lower() for name in loaded.unit.image.needed}
                found += [other for other in self.libraries if other.names & names and other not in found]
            self._needs[library] = found[1:]
        return self._needs[library]

    def at(self, library: Library, address: int) -> Routine:
        if (library, address) not in self._routines:
            function = library.unit.function_at(address)
            function = function if function and function.entry == address else library.function_holding(address)
            if not function or function.entry != address:
                # What runs at an address in no function has no parts, and so cannot be read.
                rest = tuple(range(address, p.stop) for p in function.parts if address in p) if function else ()
                name = "unknown code" if address == UNPLACED else f"sub_{address:x}"
                function = (function or Function(library.unit, (), ()))._replace(
                    symbols=(name,), parts=rest, named=False
                )
            whole = library.unit.continued(function) if function.parts else None
            self._routines[library, address] = Routine(self, library, address, whole or function)
        return self._routines[library, address]

    def resolver(self, library: Library, address: int | None, names: tuple[str, ...]) -> Routine | None:
        """If the loader asks one where a call is to go."""
        if address is not None and (resolved := library.image.resolved):
            slot = library.unit.stub_slot(address)
            if slot is not None and slot in resolved:
                return self.at(library, resolved[slot])
        callee = self.behind(library, address, names) if names else None
        return callee if callee and callee.function.is_resolver and callee.function.entry != address else None

    def behind(self, library: Library, address: int | None, names: tuple[str, ...]) -> Routine | None:
        """What a call reaches, through stubs and into other libraries."""
        if (key := (library, address, names)) not in self._bound:
            self._bound[key] = self._bind(*key)
        return self._bound[key]

    def _bind(self, library: Library, address: int | None, names: Sequence[str]) -> Routine | None:
        function = None if address is None else library.unit.function_at(address)
        is_stub = function is not None and function.size <= 16 and bool(names) and names[0] not in function.symbols
        if function and not is_stub:
            return self.at(library, function.entry)
        for owner in (library, *self.needs(library)):
            for name in names:
                if name in owner.exports:
                    return self.at(owner, owner.exports[name])
        if address is None:
            return None
        # A label inside a function has a name too. A stub leads elsewhere, as one for an IFUNC does without a name.
        segment = library.unit.image.segment_at(address)
        is_outside = address in library.unit.image.externals or library.unit.is_stub(address)
        return self.at(library, address) if segment and not is_outside else None

    def roots(self, library: Library) -> list[Root]:
        """In the order in which they run. The loader calls resolvers while it relocates, before any initialiser."""
        if library not in self._roots:
            self._roots[library] = sorted(self._find_roots(library), key=lambda root: not root.is_resolver)
        return self._roots[library]

    def _find_roots(self, library: Library) -> Iterator[Root]:
        for address, label in library.unit.image.initialisers:
            yield Root(label, self.at(library, address))
        for name, address in library.exports.items():
            if name.startswith(_MODULE_SET_UP):
                routine = self.at(library, address)
                yield Root("module set-up", routine)
                yield from (Root(f"a slot of {name}", later) for later in self._slots(routine))

    def _slots(self, init: Routine) -> Iterator[Routine]:
        """A Python module may only hand over its definition, whose slots name the functions that set it up."""
        for routine in [init, *init.callees[:4]] if init.census else ():
            for call in routine.control.calls if routine.census and routine.library is init.library else ():
                given = routine.control.values.arguments(call.at) if "PyModuleDef_Init" in call.names else {}
                definition = next(iter(given.values()), None)
                if definition and not definition.terms:
                    yield from (self.at(init.library, at) for at in _in_slots(init.library.unit, definition.constant))


def callees_first(roots: Iterable[Root]) -> list[Routine]:
    seen: set[Routine] = set()
    return [routine for root in roots for routine in postorder(root.routine, lambda caller: caller.callees, seen)]


def leading_to(goals: Iterable[Routine], reached: Sequence[Routine]) -> set[Routine]:
    callers: dict[Routine, list[Routine]] = {}
    for routine in reached:
        for callee in routine.callees:
            callers.setdefault(callee, []).append(routine)
    return solver.closure(goals, lambda callee: callers.get(callee, ()))


def _in_slots(unit: NativeUnit, definition: int) -> Iterator[int]:
    slots = unit.read_pointer(definition + _SLOTS_IN_DEFINITION)
    for at in range(slots, slots + _SLOT_BYTES * _MAX_SLOTS, _SLOT_BYTES) if slots else ():
        if not any(unit.image.read(at, 4)):
            return
        if (address := unit.read_pointer(at + 8)) and unit.image.is_code(address):
            yield address
