"""What matters about a function, in plain words. Every finding is read from the facts."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from subfloor.facts import FACTS
from subfloor.facts.common import call_sites, callee_name
from subfloor.facts.cpu import features_needed
from subfloor.facts.registry import Observed
from subfloor.facts.scope import Scope
from subfloor.model.instruction import Flow, Instruction
from subfloor.model.names import short_name
from subfloor.model.target import CPUS, PTX
from subfloor.model.wording import listed, plural
from subfloor.operations.evidence import Cited, cite, own_frame

Tone = Literal["good", "note", "warning", "unknown"]
_USUAL_BLOCK = 256


class Finding(NamedTuple):
    topic: str
    tone: Tone
    message: str
    advice: str = ""
    instructions: tuple[Cited, ...] = ()
    basis: Literal["observed", "estimated"] = "observed"


def _ask(scope: Scope, name: str, *arguments: str | int) -> Observed:
    return FACTS[name].observe(scope, *arguments)


def _finding(scope: Scope, topic: str, tone: Tone, seen: Observed, extra: str = "") -> Finding:
    tone = "unknown" if seen.value is None else tone
    message = f"{seen.summary} {extra}".strip()
    return Finding(topic, tone, message, seen.advice, cite(scope.body, seen.instructions))


def about_loop(scope: Scope) -> list[Finding]:
    if scope.main is None:
        found = [_finding(scope, "no loop", "note", _ask(scope, "loops")._replace(evidence=()))]
        packed = _ask(scope, "vectorized")
        return found + ([_finding(scope, "vectorized", "good", packed)] if packed.value else [])
    others = f"It is the main one of {len(scope.loops)} machine loops from this source." if len(scope.loops) > 1 else ""
    size = plural(int(_ask(scope, "instructions").value or 0), "instruction")
    if scope.function.target.is_gpu:
        loads, matrix = _ask(scope, "vector_loads").value, _ask(scope, "tensor_cores")
        message = f"Each trip has {size}, with {plural(int(loads or 0), 'global load')}{' and tensor work' * bool(matrix.value)}."
        found = [Finding("loop", "note", f"{message} {others}".strip())]
    elif scope.main.children:
        found = [
            Finding(
                "outer loop",
                "note",
                f"It has {size}, and {plural(len(scope.main.children), 'loop')} inside. {others}".strip(),
            )
        ]
    else:
        seen = _ask(scope, "vectorized")
        topic = {True: "vectorized", False: "not vectorized", None: "partly packed"}[
            None if seen.value is None else bool(seen.value)
        ]
        found = [_finding(scope, topic, "good" if seen.value else "warning", seen, others)]
    if not scope.main.children:
        found += [*_spills(scope), *_calls(scope, "warning")]
    return found


def about_function(scope: Scope, has_loops: bool) -> list[Finding]:
    readable = _ask(scope, "loops")
    if readable.value is None:
        return [Finding("not read", "unknown", readable.summary)]
    if scope.function.target.is_gpu:
        found = list(_kernel(scope))
    else:
        packed = _ask(scope, "vectorized")
        found = [_finding(scope, "vectorized", "good", packed)] if not has_loops and packed.value else []
        found += _needs(scope)
    inlined = sorted({short_name(name) for name in scope.body.debug.inlined or () if not _is_builtin(name)})
    if inlined:
        found.append(Finding("inlined", "good", f"{listed(inlined)}."))
    return [*found, *_spills(scope), *_calls(scope, "note")]


def _is_builtin(name: str) -> bool:
    return bool(re.match(r"_mm\d*_|__|\(unnamed", short_name(name)))


def _spills(scope: Scope) -> Iterator[Finding]:
    seen = _ask(scope, "spills")
    if seen.value and scope.line:
        yield _finding(scope, "spills", "warning", seen._replace(advice=""))
    elif seen.value:
        frames = (own_frame(scope.body, scope.body.debug.frames(i.address)) for i in seen.instructions)
        lines = Counter(frame.line for frame in frames if frame)
        where = listed((f"{count} on line {line}" for line, count in lines.most_common()), 4)
        yield _finding(scope, "spills", "warning", seen, f"Of those instructions, {where}." if lines else "")


def _calls(scope: Scope, tone: Tone) -> Iterator[Finding]:
    sites = call_sites(scope) if _ask(scope, "calls").value else []
    counts = Counter(callee_name(scope, call) for call in sites)
    if counts:
        yield Finding(
            "calls", tone, listed(name + f" ({count} places)" * (count > 1) for name, count in counts.items()) + "."
        )


def _needs(scope: Scope) -> Iterator[Finding]:
    cpus = CPUS[scope.function.target.family]
    beyond = features_needed(scope) - next(iter(cpus.values()))
    if beyond:
        oldest = next((name for name, has in cpus.items() if beyond <= has), None)
        yield Finding("needs", "note", f"{listed(sorted(beyond))}{f', as on {oldest}' if oldest else ''}.")


def _kernel(scope: Scope) -> Iterator[Finding]:
    matrix, emulated, serialized = (
        _ask(scope, name) for name in ("tensor_cores", "tensor_emulated", "tensor_serialized")
    )
    is_portable = scope.function.target.family == PTX
    if emulated.value:
        yield _finding(scope, "tensor emulated", "warning", emulated)
    elif matrix.value:
        yield _finding(scope, "tensor cores", "good", matrix)
        if emulated.value is None and not is_portable:
            yield _finding(scope, "tensor emulated", "unknown", emulated)
    else:
        yield _finding(scope, "no tensor cores", "note", matrix._replace(evidence=()))
    if serialized.value:
        yield _finding(scope, "tensor serialized", "warning", serialized)
    if not is_portable:
        yield from _resources(scope)
    if (double := _ask(scope, "fp64")).value:
        yield _finding(scope, "double precision", "warning", double)
    loads, widest = _ask(scope, "vector_loads"), _ask(scope, "load_bits")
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
    registers, shared, stack = (_ask(scope, name).value for name in ("registers", "shared_bytes", "stack_bytes"))
    parts = [f"{registers} for each thread" if registers is not None else "Not recorded"]
    parts += [f"{shared:,} bytes of shared memory for each block"] if shared else []
    yield Finding("registers", "note", "; ".join(parts) + ".")
    if stack and _ask(scope, "spills").value is False:
        yield Finding("local memory", "note", f"{stack:,} bytes for each thread hold arrays or arguments, not spills.")
    if resources and resources.is_kernel:
        seen = _ask(scope, "occupancy", min(_USUAL_BLOCK, resources.max_threads or _USUAL_BLOCK))
        yield _finding(scope, "occupancy", "warning" if (seen.value or 0) < 0.25 else "note", seen)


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
        registers = plural(int(_ask(scope, "scalar_registers").value or 0), "scalar register")
        yield Finding(
            "uniform work",
            "note",
            f"The compiler does {plural(len(shared), 'instruction')} once for the whole warp, in {registers}.",
        )
