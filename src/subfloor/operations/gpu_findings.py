"""What matters about a kernel."""

from collections.abc import Iterator, Sequence

from subfloor.facts.scope import Scope
from subfloor.model.instruction import Flow, Instruction
from subfloor.model.target import PTX
from subfloor.model.wording import plural
from subfloor.operations.evidence import cite
from subfloor.operations.finding import Finding, ask, finding

_USUAL_BLOCK = 256


def about_kernel(scope: Scope) -> Iterator[Finding]:
    matrix, emulated, serialized = (
        ask(scope, name) for name in ("tensor_cores", "tensor_emulated", "tensor_serialized")
    )
    is_portable = scope.function.target.family == PTX
    if emulated.value:
        yield finding(scope, "tensor emulated", "warning", emulated)
    elif matrix.value:
        yield finding(scope, "tensor cores", "good", matrix)
        if emulated.value is None and not is_portable:
            yield finding(scope, "tensor emulated", "unknown", emulated)
    else:
        yield Finding("no tensor cores", "note", matrix.summary)
    if serialized.value:
        yield finding(scope, "tensor serialized", "warning", serialized)
    if not is_portable:
        yield from _resources(scope)
    if (double := ask(scope, "fp64")).value:
        yield finding(scope, "double precision", "warning", double)
    loads, widest = ask(scope, "vector_loads"), ask(scope, "load_bits")
    if loads.value and widest.value:
        neighbours = _neighbouring_loads(loads.instructions) if widest.value < 128 else []
        message = f"{plural(int(loads.value), 'global load')} for each thread; the widest is {widest.value} bits."
        if neighbours:
            message += " Some fetch neighbouring addresses one at a time."
            yield Finding("narrow loads", "warning", message, widest.advice, cite(scope.body, neighbours))
        else:
            yield Finding("loads", "note", message)
    if not is_portable:
        yield from _uniform(scope)


def _resources(scope: Scope) -> Iterator[Finding]:
    resources = scope.function.resources
    registers, shared, stack = (ask(scope, name).value for name in ("registers", "shared_bytes", "stack_bytes"))
    parts = [f"{registers} for each thread" if registers is not None else "Not recorded"]
    parts += [f"{shared:,} bytes of shared memory for each block"] if shared else []
    yield Finding("registers", "note", "; ".join(parts) + ".")
    if stack and ask(scope, "spills").value is False:
        yield Finding("local memory", "note", f"{stack:,} bytes for each thread hold arrays or arguments, not spills.")
    if resources and resources.is_kernel:
        seen = ask(scope, "occupancy", min(_USUAL_BLOCK, resources.max_threads or _USUAL_BLOCK))
        yield finding(scope, "occupancy", "warning" if (seen.value or 0) < 0.25 else "note", seen)


def _neighbouring_loads(loads: Sequence[Instruction]) -> list[Instruction]:
    """Loads from one base register at touching offsets, which one wider load could fetch."""
    places = {(load.accesses[0].terms, load.accesses[0].offset): load for load in loads if load.accesses[0].terms}
    pairs = ((load, places.get((terms, offset + load.accesses[0].size))) for (terms, offset), load in places.items())
    return list(
        dict.fromkeys(
            load for pair in pairs if pair[1] and abs(pair[1].address - pair[0].address) < 1024 for load in pair if load
        )
    )


def _uniform(scope: Scope) -> Iterator[Finding]:
    shared = [i for i in scope.instructions if i.form.uniform and i.flow is Flow.NEXT and i.writes]
    if shared:
        registers = plural(int(ask(scope, "scalar_registers").value or 0), "scalar register")
        yield Finding(
            "uniform work",
            "note",
            f"The compiler does {plural(len(shared), 'instruction')} once for the whole warp, in {registers}.",
        )
