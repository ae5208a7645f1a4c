"""Which way the CPU checks go on the baseline CPU."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property

from subfloor.analysis.solver import OverBudget
from subfloor.analysis.values.known_bits import Bits, constant, either
from subfloor.features.audit.calls import Library, Linker, Place, Root, Routine, leading_to
from subfloor.features.audit.dependence import Reading
from subfloor.features.audit.emulation import Emulator, Hit, Hooks
from subfloor.features.audit.guards import Guards, asks
from subfloor.features.audit.outside import HEAP
from subfloor.model.instruction import Form
from subfloor.model.probes import Probes
from subfloor.model.target import Target

_DETECTOR_BYTES = 1024


class _Detector(Hooks):
    def is_followed(self, library: Library, address: int) -> bool:
        return True


class _Alone(Hooks):
    trusts_constants = False

    def __init__(self, is_beyond: Callable[[Form], bool]) -> None:
        self._is_beyond = is_beyond

    def watches(self, form: Form) -> bool:
        return self._is_beyond(form)


class _WholeLoad(_Alone):
    trusts_constants = True

    def __init__(
        self, is_beyond: Callable[[Form], bool], guards: Guards, wanted: set[Routine], withheld: set[Place]
    ) -> None:
        super().__init__(is_beyond)
        self._guards = guards
        self.wanted = wanted
        self._withheld = withheld

    def withheld(self) -> set[Place]:
        return self._withheld

    def enters(self, routine: Routine) -> bool:
        return routine in self.wanted or self._guards.is_informative(routine)

    def is_followed(self, library: Library, address: int) -> bool:
        return self._guards.knows(library, address) or address & ~7 in self._first_time_flags.get(library, ())

    @cached_property
    def _first_time_flags(self) -> dict[Library, set[int]]:
        found: dict[Library, set[int]] = {}
        for routine in self.wanted:
            found.setdefault(routine.library, set()).update(routine.static_guards)
        return found

    def reading(self, routine: Routine, informed: frozenset[str]) -> Reading:
        return self._guards.reading(routine, informed)


class Directions:
    def __init__(self, linker: Linker, floor: Target, is_beyond: Callable[[Form], bool]) -> None:
        self._linker = linker
        self._chips = list(floor.arch.probes()(floor.name, floor.features).chips())
        self._is_beyond = is_beyond
        self._flags: dict[tuple[Library, Probes], dict[int, Bits]] = {}
        self._kept_out: dict[Routine, bool] = {}

    def keeps_out(self, routine: Routine) -> bool:
        """Whether a function's own checks keep the baseline CPU from all that it lacks, whoever calls it."""
        if routine not in self._kept_out:
            self._kept_out[routine] = bool(routine.census) and not any(self._alone(routine, c) for c in self._chips)
        return self._kept_out[routine]

    def _alone(self, routine: Routine, chip: Probes) -> bool:
        """Whether it may reach such code."""
        if routine.control.doubts or routine.library.unit.landing_pads(routine.function):
            return True
        emulator = Emulator(self._linker, routine.library, chip, _Alone(self._is_beyond))
        for address, byte in self._plain_flags(routine.library, chip).items():
            emulator.state.memory[address] = byte
        try:
            emulator.run(Root("", routine))
        except OverBudget:
            return True
        return bool(emulator.hits)

    def _plain_flags(self, library: Library, chip: Probes) -> dict[int, Bits]:
        """The bytes into which a small initialiser copies the CPU's answer, before it has run or after."""
        if (library, chip) not in self._flags:
            emulator = Emulator(self._linker, library, chip, _Detector())
            for root in self._linker.roots(library):
                if root.routine.function.size <= _DETECTOR_BYTES and root.routine.census and asks(root.routine):
                    with suppress(OverBudget):
                        emulator.run(root)
            self._flags[library, chip] = {
                at: either(byte, constant(int.from_bytes(library.image.read(at, 1), "little"), 8))
                for at, byte in emulator.state.memory.items()
                if byte.is_marked and at < HEAP
            }
        return self._flags[library, chip]

    def let_through(
        self, library: Library, earlier: Sequence[Root], guards: Guards, routines: list[Routine], leading: set[Routine]
    ) -> Iterator[Hit]:
        """What the baseline CPU lacks and yet reaches. Of all the `routines` that may run, `leading` lead to such code.

        Much else looks at the CPU, such as an allocator. What it keeps is unknown, and it is emulated only once
        that has been read on a walk that did not keep the CPU out.
        """
        writers = guards.writers()
        followed = guards.loose_writers() | (leading & writers.keys())
        for chip in self._chips:
            while True:
                withheld = {place for writer in writers.keys() - followed for place in writers[writer]}
                hooks = _WholeLoad(self._is_beyond, guards, leading | leading_to(followed, routines), withheld)
                emulator = Emulator(self._linker, library, chip, hooks)
                try:
                    self._load(emulator, earlier, hooks.wanted, leading)
                except OverBudget:
                    # With bytes withheld, what was seen so far may lie on a path that is not taken.
                    yield from () if emulator.missed else emulator.hits.values()
                    yield from self._every_one(library, leading)
                    return
                if not (emulator.hits and emulator.missed):
                    break
                followed.update(writer for writer, places in writers.items() if not places.isdisjoint(emulator.missed))
            yield from emulator.hits.values()

    def _load(self, emulator: Emulator, earlier: Sequence[Root], wanted: set[Routine], leading: set[Routine]) -> None:
        own = list(self._linker.roots(emulator.home))
        while own and own[-1].routine not in leading:
            own.pop()
        for roots in (earlier, own):
            emulator.hits.clear()  # The other libraries have their own findings.
            for root in roots:
                if root.routine in wanted and root.routine.census:
                    emulator.run(root)

    def _every_one(self, library: Library, routines: set[Routine]) -> Iterator[Hit]:
        for routine in sorted((r for r in routines if r.census), key=lambda r: (r.library.path, r.function.entry)):
            for instruction in routine.library.unit.find(routine.function, self._is_beyond, 1):
                yield Hit(routine, instruction, (f"{routine.seen_from(library)}: {instruction.text}",), True)
