"""What the first release would have said of today's code, where later ones know better.

Format 1 has no digest of the code, only counts. Where those are as they were, and the code shows what misled that
release, a fact that differs was corrected and did not get worse.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress

from subfloor.analysis.flow.graph import Loop
from subfloor.analysis.loops.vectors import Kind, Vectors
from subfloor.facts.abi import keeps_to
from subfloor.facts.scope import Scope
from subfloor.features.lock.readings import FunctionReading, Reading, plain_text
from subfloor.features.lock.records import Held, LockedFunction, LockedLoop, rule_of
from subfloor.model.errors import Unknown
from subfloor.model.grouping import grouped

Facts = Mapping[str, Held]

_COUNTED = ("instructions", "branches", "calls", "vector_loads")  # Their meaning has never changed.
_OF_VECTORS = ("vectorized", "vector_bits", "unroll")
_OF_SPILLS = ("spills", "spill_bytes")


def _has_same_counts(locked: Facts, now: Reading) -> bool:
    return all(locked[fact] == now[fact].value for fact in _COUNTED if locked.get(fact) is not None)


def _passed_for_vectors(scope: Scope) -> int:
    """The width of any packed work in it, also that of a special case, a tail, or one with a call for each lane."""
    body = scope.body

    def bits(vectors: Vectors) -> int:
        counted = vectors.kind not in (Kind.SCALAR, Kind.ORDERED, Kind.UNCLEAR)
        return max((body.vectors.form(index).vector_bits for index in vectors.packed if counted), default=0)

    if not scope.main:
        return bits(body.vectors.straight(scope.indices))
    return max(bits(body.vectors.loop(loop)) for loop in (scope.main, *scope.main.descendants()))


def _shows_vectors(locked: Facts, now: Reading) -> bool:
    bits = locked.get("vector_bits")
    return not locked.get("vectorized") or _passed_for_vectors(now.scope) >= (bits if isinstance(bits, int) else 1)


def _may_differ_in_spills(now: Reading) -> bool:
    """Scalable vectors are spilled through a scratch register, which was missed."""
    return any(form.is_scalable for form in now.scope.census)


def _is_witness(locked: Facts, now: Reading) -> bool:
    if not (_has_same_counts(locked, now) and _shows_vectors(locked, now)):
        return False
    callees = locked.get("callees")
    settled = {*_COUNTED, *_OF_VECTORS, *_OF_SPILLS * _may_differ_in_spills(now), "callees"}
    return (callees is None or callees == now["callees"].value) and not any(
        _has_grown(fact, value, now[fact].value) for fact, value in locked.items() if fact not in settled
    )


def _has_grown(fact: str, before: Held, now: Held) -> bool:
    if not isinstance(before, int):
        return False
    return not isinstance(now, int) or (now > before if fact in _OF_SPILLS else now != before)


class _Witnesses:
    """The machine loops that the locked ones may have been."""

    def __init__(self, now: FunctionReading) -> None:
        self._now = now
        self._by_label = grouped((loop.former_label, loop) for loop in now.known_loops)
        self.labels = self._by_label.keys()
        self._taken: set[Loop] = set()

    def _machine_loops(self, locked: LockedLoop) -> Iterator[Loop]:
        copies = [copy.scope for copy in self._by_label.get(locked.label, ())]
        yield from (scope.main for scope in copies if scope.main)
        yield from (loop for scope in copies for loop in scope.loops)
        # A cycle through a dispatch was taken for one of the loops that it passes through.
        if "instructions" not in locked.facts:
            yield from (outer for s in copies if s.main and not s.main.children for outer in s.main.ancestors())
        if not copies and self._is_still_written(locked):
            yield from self._now.scope.body.sure_control.graph.loops

    def _is_still_written(self, locked: LockedLoop) -> bool:
        body = self._now.scope.body
        lines = body.sources.lines(body.location.file) if body.location else None
        return locked.label.partition(" ... ")[0] in plain_text(lines or ())

    def find(self, locked: LockedLoop) -> bool:
        scope, is_innermost = self._now.scope, "instructions" in locked.facts
        for loop in dict.fromkeys(self._machine_loops(locked)):
            if loop in self._taken or is_innermost == bool(loop.children):
                continue
            line = self._now.known_loops[0].scope.line
            if _is_witness(locked.facts, Reading(Scope(scope.body, scope.build, line=line, loops=[loop], main=loop))):
                self._taken.update([loop] * is_innermost)
                return True
        if is_innermost:
            return False
        # It had left no machine loop. Which instructions count as its remains has changed.
        copies = self._by_label.get(locked.label, ())
        if not copies:
            return not any(locked.facts.get(fact) for fact in ("vectorized", "tensor_cores"))
        flat = [copy for copy in copies if not copy.scope.main]
        return any(copy.scope.refusal or _shows_vectors(locked.facts, copy) for copy in flat)

    def explain_the_rest(self, locked: Sequence[LockedLoop]) -> bool:
        """Copies from one line were taken for one loop. Any other that has appeared is new."""
        for label, before in grouped((loop.label, loop) for loop in locked if loop.has_source).items():
            origins = self._now.scope.body.origins.of
            copies = (origins.get(copy.scope.main) for copy in self._by_label.get(label, ()) if copy.scope.main)
            if len({origin and tuple(call[:3] for call in origin.callers) for origin in copies}) > len(before):
                return False
        return True


def _has_same_loops(locked: LockedFunction, now: FunctionReading) -> bool:
    if isinstance(now.loops, Unknown):
        return False
    witnesses = _Witnesses(now)
    if not locked.facts and not {loop.label for loop in locked.loops if loop.facts} <= witnesses.labels:
        return False
    held = sorted((loop for loop in locked.loops if loop.facts), key=lambda loop: not loop.facts.get("vectorized"))
    return all(witnesses.find(loop) for loop in held) and witnesses.explain_the_rest(locked.loops)


def _broke_no_rule_of_then(now: FunctionReading) -> bool:
    """It knew one convention for each kind of file, and did not follow stores along the stack."""
    scope = now.scope
    if now["abi_ok"].value is None:
        return True
    usual, plainest = scope.function.unit.convention, next(iter(scope.function.target.decoder().conventions.values()))
    if any(other != scope.body.convention and keeps_to(scope, other) for other in (usual, plainest)):
        return True
    values, evidence = scope.body.control.values, now["abi_ok"].evidence
    is_reloaded = not callable(evidence) and any(access.loads for cause in evidence[:1] for access in cause.accesses)
    return is_reloaded and any(
        access.stores and values.stack_base(address) and not (access.size and values.slot(index, number))
        for index, addresses in values.addresses.items()
        for number, (access, address) in enumerate(zip(scope.body.code[index].accesses, addresses, strict=False))
    )


def _corrected_facts(locked: LockedFunction, now: FunctionReading) -> Iterator[str]:
    if locked.loops or _shows_vectors(locked.facts, now):
        yield from _OF_VECTORS
    if all(locked.facts.get(fact) == now[fact].value for fact in ("registers", "shared_bytes")):
        yield from (fact for fact in locked.facts if fact.startswith("occupancy"))  # It left out dynamic shared memory.
    if _may_differ_in_spills(now):
        yield from (*_OF_SPILLS, "stack_bytes")
    if locked.facts.get("abi_ok") and not now["abi_ok"].value and _broke_no_rule_of_then(now):
        yield "abi_ok"


def _formerly(loop: LockedLoop) -> LockedLoop:
    facts = {fact: value for fact, value in loop.facts.items() if not rule_of(fact).is_cost}
    return loop._replace(label=loop.sight.former_label, facts=facts, data="")


def as_first_counted(record: LockedFunction, read: Callable[[], FunctionReading]) -> LockedFunction:
    """For totals: with the vectors that the first release saw in loops that are packed only in part."""

    def may_differ(loop: LockedLoop) -> bool:
        return loop.is_innermost and loop.facts.get("vectorized") is False and "packed-" in loop.mix

    def counted(loop: LockedLoop, now: Reading) -> LockedLoop:
        bits = _passed_for_vectors(now.scope) if may_differ(loop) else 0
        return loop._replace(facts={**loop.facts, "vectorized": True, "vector_bits": bits}) if bits else loop

    if not any(map(may_differ, record.loops)):
        return record
    return record._replace(loops=tuple(map(counted, record.loops, read().known_loops)))


def formerly(function: LockedFunction) -> LockedFunction:
    """Today's record in the terms of format 1."""
    return function._replace(loops=tuple(map(_formerly, function.loops)))


def corrected(locked: LockedFunction, now: FunctionReading) -> LockedFunction | None:
    """The record as this release would have made it, if the code is as it was. None where it has changed."""
    with suppress(Unknown):
        if _has_same_counts(locked.facts, now) and _has_same_loops(locked, now):
            facts = {fact: now[fact].value for fact in _corrected_facts(locked, now) if fact in locked.facts}
            held = {loop.label for loop in locked.loops if loop.facts}
            loops = (_formerly(loop.as_loop()) for loop in now.known_loops if locked.facts or loop.former_label in held)
            return locked._replace(facts={**locked.facts, **facts}, loops=tuple(loops))
    return None
