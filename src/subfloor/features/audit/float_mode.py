"""A library that turns on flush-to-zero while it loads changes the arithmetic of the whole process."""

from collections.abc import Iterable, Iterator

from subfloor.analysis.solver import OverBudget
from subfloor.features.audit.calls import Library, Linker, Root, Routine, callees_first, leading_to
from subfloor.features.audit.emulation import Emulator, Hooks
from subfloor.features.audit.finding import AuditFinding
from subfloor.features.audit.machine import MODE, State
from subfloor.model.instruction import Form, Trait
from subfloor.model.probes import Probes

_ORIGIN = "Compilers add such start-up code to what is linked with -ffast-math, -Ofast or -mdaz-ftz."


class _ToSetters(Hooks):
    def __init__(self, wanted: set[Routine]) -> None:
        self._wanted = wanted

    def watches(self, form: Form) -> bool:
        return Trait.SETS_FLOAT_MODE in form.traits

    def enters(self, routine: Routine) -> bool:
        return routine in self._wanted or routine.has(Trait.READS_FLOAT_MODE)


def float_mode(linker: Linker, library: Library) -> Iterator[AuditFinding]:
    roots = linker.roots(library)
    reached = callees_first(roots)
    setters = [routine for routine in reached if routine.has(Trait.SETS_FLOAT_MODE)]
    # It holds for any CPU, so no answer of one is known.
    chip, kind = Probes(), library.unit.target.arch.probes()
    chip.default_mode, chip.flush_bits = kind.default_mode, kind.flush_bits

    def after(run: Iterable[Root], wanted: set[Routine]) -> State | None:
        emulator = Emulator(linker, library, chip, _ToSetters(wanted))
        try:
            for root in run:
                emulator.run(root)
        except OverBudget:
            return None
        return emulator.state

    def is_unchanged(state: State | None) -> bool:
        return state is not None and not state.get(MODE).highest(64) & chip.flush_bits

    # Most put the mode back themselves.
    if not (setters := [setter for setter in setters if not is_unchanged(after([Root("", setter)], set()))]):
        return
    wanted = leading_to(setters, reached)
    state = after((root for root in roots if root.routine in wanted), wanted)
    if state and state.flushed_by:
        message = "Loading it turns on flush-to-zero, so subnormal numbers become 0 in all the code of that thread."
        yield AuditFinding("float-mode", "fails", library.path, message, _ORIGIN, state.flushed_by)
    elif not is_unchanged(state):
        message = "Loading it sets the floating-point mode, and whether that turns on flush-to-zero is not known."
        yield AuditFinding("float-mode", "unknown", library.path, message, chain=(setters[0].seen_from(library),))
