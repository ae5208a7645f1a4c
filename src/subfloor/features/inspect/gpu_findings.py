"""What matters about a kernel."""

from collections.abc import Iterator, Sequence

from subfloor.analysis.body import Body
from subfloor.analysis.gpu.uniform import Uniformity
from subfloor.facts.evidence import cite
from subfloor.facts.finding import Finding, ask, finding
from subfloor.facts.gpu import group_name
from subfloor.facts.launch import occupancy_as_launched
from subfloor.facts.scope import Scope
from subfloor.facts.traffic import judged
from subfloor.model.instruction import MATHS, Flow, Instruction, Work
from subfloor.model.semantics import Space
from subfloor.model.wording import listed, plural


def about_kernel(scope: Scope) -> Iterator[Finding]:
    matrix, emulated, serialized = (
        ask(scope, name) for name in ("tensor_cores", "tensor_emulated", "tensor_serialized")
    )
    is_portable = scope.function.unit.is_portable
    if emulated.value:
        yield finding(scope, "tensor emulated", "warning", emulated)
    elif matrix.value:
        yield finding(scope, "tensor cores", "good", matrix)
        if emulated.value is None and not is_portable:
            yield finding(scope, "tensor emulated", "unknown", emulated)
    elif matrix.value is None:
        yield finding(scope, "tensor cores", "unknown", matrix)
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
        neighbours = _neighbouring_loads(_loads_of_data(scope, loads.instructions)) if widest.value < 128 else []
        message = f"{plural(int(loads.value), 'global load')} for each thread; the widest is {widest.value} bits."
        if neighbours:
            message += " Some fetch neighbouring addresses one at a time."
            yield Finding("narrow loads", "warning", message, widest.advice, cite(scope.body, neighbours))
        else:
            yield Finding("loads", "note", message)
    if not is_portable:
        from subfloor.features.inspect.gpu_hazards import outside_loops
        from subfloor.features.inspect.gpu_mix import about_mix, mix_of

        yield from [about_mix(scope, mix)] if (mix := mix_of(scope)) else []
        yield from _traffic(scope)
        yield from outside_loops(scope)
        yield from _uniform(scope)


def _traffic(scope: Scope) -> Iterator[Finding]:
    """Accesses that are not coalesced are told loop by loop."""
    conflicts, coalesced = ask(scope, "bank_conflicts"), ask(scope, "coalesced")
    if conflicts.value != 1:
        yield finding(scope, "bank conflicts", "warning", conflicts)
    elif judged(scope, Space.SHARED):
        yield finding(scope, "no bank conflicts", "good", conflicts)
    if coalesced.value is None or (coalesced.value and judged(scope, Space.GLOBAL)):
        yield finding(scope, "coalesced", "good", coalesced)
    if (copies := ask(scope, "async_copies")).value:
        yield finding(scope, "async copies", "good", copies)


def _resources(scope: Scope) -> Iterator[Finding]:
    resources = scope.function.resources
    registers, shared, stack = (ask(scope, name).value for name in ("registers", "shared_bytes", "stack_bytes"))
    parts = [f"{registers} for each thread" if registers is not None else "Not recorded"]
    if resources and resources.accumulators:
        parts[0] += f", with {plural(resources.accumulators, 'accumulation register')}"
    parts += [f"{shared:,} bytes of shared memory for each block"] if shared else []
    yield Finding("registers", "note", "; ".join(parts) + ".")
    spills = ask(scope, "spills")
    if spills.value is None:
        yield finding(scope, "spills", "unknown", spills)
    if resources and resources.parked_registers and resources.accumulators and spills.value is False:
        message = (
            f"Vector registers ran out, and {plural(resources.parked_registers, 'value')} went to accumulation "
            "registers. The compiler counts them as spills, but they never reach memory."
        )
        yield Finding("register pressure", "warning", message)
    if stack and spills.value is False:
        yield Finding("local memory", "note", f"{stack:,} bytes for each thread hold arrays or arguments, not spills.")
    if resources and resources.is_kernel:
        seen = occupancy_as_launched(scope)
        yield finding(scope, "occupancy", "warning" if (seen.value or 0) < 0.25 else "note", seen)


def _loads_of_data(scope: Scope, loads: Sequence[Instruction]) -> Sequence[Instruction]:
    """Beside a bulk copy, a load of one address for all threads only says what to copy."""
    from subfloor.features.inspect.gpu_timing import timing_of

    accesses = (access for instruction in scope.instructions for access in instruction.accesses)
    if not any(access.loads and access.space is Space.GLOBAL and not access.size for access in accesses):
        return loads
    timing = timing_of(scope.body)
    spread = {timing.code[index].address for index, stride in timing.strides.items() if stride.step} if timing else ()
    return [load for load in loads if load.address in spread]


def _neighbouring_loads(loads: Sequence[Instruction]) -> list[Instruction]:
    """Loads from one base register at touching offsets, which one wider load could fetch."""
    places = {(load.accesses[0].terms, load.accesses[0].offset): load for load in loads if load.accesses[0].terms}
    pairs = ((load, places.get((terms, offset + load.accesses[0].size))) for (terms, offset), load in places.items())
    return list(
        dict.fromkeys(
            load for pair in pairs if pair[1] and abs(pair[1].address - pair[0].address) < 1024 for load in pair if load
        )
    )


_TELLING = MATHS - {Work.ADD, Work.ARITHMETIC}


def _uniform(scope: Scope) -> Iterator[Finding]:
    shared = [i for i in scope.instructions if i.form.uniform and i.flow is Flow.NEXT and i.writes]
    if shared:
        registers, loads = (ask(scope, name).value for name in ("scalar_registers", "scalar_loads"))
        message = f"The compiler does {plural(len(shared), 'instruction')} once for the whole {group_name(scope)}"
        message += f", in {plural(int(registers), 'scalar register')}" if registers else ""
        message += f", with {plural(int(loads), 'load')} of global data" if loads else ""
        # Fetching arguments and juggling masks is uniform in every kernel, and says nothing about this one.
        telling = [i for i in shared if _is_global_load(i) or i.form.work in _TELLING]
        yield Finding("uniform work", "note", f"{message}.", instructions=cite(scope.body, telling))
    yield from _repeated(scope)


def _is_global_load(instruction: Instruction) -> bool:
    return any(access.loads and access.space is Space.GLOBAL for access in instruction.accesses)


def _line(body: Body, index: int) -> tuple[tuple[str, int], ...]:
    return tuple((frame.file, frame.line) for frame in body.frames(index))


def _repeated(scope: Scope) -> Iterator[Finding]:
    """For each source loop, the work that is the same for every thread yet sits in vector registers."""
    body, threads = scope.body, scope.function.unit.threads
    if threads is None or not body.sure_control.graph.loops:
        return
    uniformity = Uniformity(body.definitions)
    for group in body.groups:
        indices = uniformity.repeated(group.main)
        if not indices:
            continue
        code = scope.at(indices)
        registers = {name for instruction in code for name in instruction.writes if threads.is_private(name)}
        loads = sum(map(_is_global_load, code))
        counts = ((loads, "load"), (len(code) - loads, "arithmetic instruction"))
        where = f"the loop on line {group.origin.line}" if group.origin else "a loop"
        message = (
            f"In {where}, every thread of a {threads.group} gets the same result from "
            f"{listed(plural(count, noun) for count, noun in counts if count)}, "
            f"yet keeps it in {plural(len(registers), 'vector register')}."
        )
        unchanging = uniformity.unchanging(group.main)
        # Arithmetic can be moved only with its whole line: a part of a division, say, is the compiler's own.
        varying = {_line(body, index) for index in group.main.own_indices if index not in unchanging}
        fixed = [
            index
            for index in indices
            if index in unchanging and (_is_global_load(body.code[index]) or _line(body, index) not in varying)
        ]
        # Where the target has no scalar form of an instruction, there is nothing to be done about it.
        can_be_scalar = loads and threads.has_scalar_loads
        advice = ""
        if fixed:
            which = "Their operands" if len(fixed) == len(indices) else f"The operands of {len(fixed)} of them"
            advice = f"{which} never change in the loop."
        elif can_be_scalar:
            advice = "A load goes to scalar registers only if no store can reach it."
        shown = cite(body, scope.at(fixed) or code)
        yield Finding("same in every thread", "warning" if advice else "note", message, advice, shown, "estimated")
