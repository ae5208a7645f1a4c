"""Findings about the CPUs on which libraries load."""

from collections.abc import Iterator, Sequence

from subfloor.features.audit.baseline import Hazard, LoadAudit, LoadTime
from subfloor.features.audit.calls import Library, Linker
from subfloor.features.audit.demands import stated_level
from subfloor.features.audit.exploring import explore
from subfloor.features.audit.finding import AuditFinding, Level
from subfloor.features.audit.float_mode import float_mode
from subfloor.features.audit.variants import stand_ins
from subfloor.host.progress import counted
from subfloor.model.target import Target
from subfloor.model.wording import listed, plural

_UNCHECKED = (
    "Static objects and inline functions in a file that is built with wider flags run, or are linked in, "
    "whatever the CPU."
)
_CONFIRM = "Loading it on that CPU, or under qemu with -cpu, would show."
_UNFIT = ("isa-note", "load-features", "load-unread", "load-unsettled")


def audit_family(libraries: Sequence[Library], baseline: Target | None) -> Iterator[AuditFinding]:
    """For libraries of one family. With no baseline nothing is promised, and every finding is a note."""
    family = libraries[0].unit.target.arch
    floor = baseline or Target(family, next(iter(family.cpus().table)))
    linker = Linker(libraries)
    audit, variants = LoadAudit(linker, floor), stand_ins(linker)
    explore(linker, (root.routine for library in libraries for root in linker.roots(library)))
    results = {
        library: list(_findings(library, audit.of(library), floor, is_promised=baseline is not None))
        for library in counted("Checking what runs at load", libraries)
        if not _has_plain_sibling(library, variants)
    }
    unfit = {library for library, found in results.items() if any(finding.rule in _UNFIT for finding in found)}
    for library in libraries:
        yield from float_mode(linker, library)
        sibling = next((s for s in variants.get(library, ()) if s not in variants or s not in unfit), None)
        if sibling and (library not in results or library in unfit):
            message = f"It is a variant of {sibling.path} for another CPU, and is judged by that one."
            yield AuditFinding("cpu-variant", "note", library.path, message)
        else:
            yield from results.get(library, ())


def _has_plain_sibling(library: Library, variants: dict[Library, Sequence[Library]]) -> bool:
    return any(sibling not in variants for sibling in variants.get(library, ()))


def _findings(library: Library, result: LoadTime, floor: Target, is_promised: bool) -> Iterator[AuditFinding]:
    leaks = [hazard for hazard in result.hazards if hazard.missing and not hazard.is_doubtful]
    unsettled = [hazard for hazard in result.hazards if hazard.missing and hazard.is_doubtful]
    unread = [hazard for hazard in result.hazards if not hazard.missing]
    yield from stated_level(library, floor, "fails" if is_promised else "note")
    if leaks:
        yield _leak(library, leaks, floor, "fails" if is_promised else "note")
    elif unsettled:
        missing = tuple(sorted(frozenset[str]().union(*(hazard.missing for hazard in unsettled))))
        message = f"Loading it may run {listed(missing)} code: which way a CPU check goes on {floor} is not known."
        level: Level = "unknown" if is_promised else "note"
        yield AuditFinding("load-unsettled", level, library.path, message, _CONFIRM, unsettled[0].chain, missing)
    if unread:
        message = "Loading it reaches code that could not be decoded, so what that needs is not known."
        yield AuditFinding(
            "load-unread", "unknown" if is_promised else "note", library.path, message, chain=unread[0].chain
        )
    # Asking the CPU what it has takes xgetbv, which is not worth a note.
    if names := tuple(sorted(result.guarded - {"xsave"})):
        message = f"While it loads, it uses {listed(names)} only behind a CPU check."
        yield AuditFinding("load-guarded", "note", library.path, message, names=names)
    if result.unfollowed:
        message = (
            f"{plural(len(result.unfollowed), 'indirect call or jump', 'indirect calls and jumps')} in the "
            f"{plural(result.functions, 'function')} that loading can reach could not be followed."
        )
        yield AuditFinding("load-indirect", "note", library.path, message, names=tuple(result.unfollowed))


def _leak(library: Library, leaks: Sequence[Hazard], floor: Target, level: Level) -> AuditFinding:
    missing = tuple(sorted(frozenset[str]().union(*(leak.missing for leak in leaks))))
    enough = next((name for name, has in floor.arch.cpus().table.items() if has.issuperset(missing)), None)
    places = plural(len({leak.routine for leak in leaks}), "function")
    how = "behind a CPU check that lets this CPU through" if leaks[0].is_checked else "with no CPU check before it"
    message = f"Loading it runs {listed(missing)} code {how}, in {places}; {floor} lacks that."
    return AuditFinding(
        "load-features",
        level,
        library.path,
        message + f" {enough} has it." * bool(enough),
        "" if leaks[0].is_checked else _UNCHECKED,
        leaks[0].chain,
        missing,
    )
