"""What matters about a function, in plain words. Every finding is read from the facts."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from subfloor.analysis.control.recovery import Call
from subfloor.analysis.flow.graph import Loop
from subfloor.facts.common import call_sites, callee_name
from subfloor.facts.cpu import features_needed
from subfloor.facts.evidence import cite, own_frame
from subfloor.facts.finding import COLD, Finding, Tone, ask, finding
from subfloor.facts.idioms import about_checks, about_interpreter, into_interpreter
from subfloor.facts.scope import Scope
from subfloor.facts.source_causes import explained, is_patchable, offer
from subfloor.features.inspect.assembly_findings import about_convention
from subfloor.features.inspect.gpu_findings import about_kernel
from subfloor.model.names import is_toolchain_file, short_name
from subfloor.model.wording import listed, plural


def about_loop(scope: Scope) -> list[Finding]:
    if scope.main is None:
        found = [finding(scope, "no loop", "note", ask(scope, "loops")._replace(evidence=()))]
        packed = ask(scope, "vectorized")
        return found + ([finding(scope, "vectorized", "good", packed)] if packed.value else [])
    others = f"It is the main one of {len(scope.loops)} machine loops from this source." if len(scope.loops) > 1 else ""
    size = plural(int(ask(scope, "instructions").value or 0), "instruction")
    if scope.function.target.is_gpu:
        from subfloor.features.inspect.gpu_hazards import in_loop

        loads, matrix = ask(scope, "vector_loads").value, ask(scope, "tensor_cores")
        message = (
            f"Each trip has {size}, "
            f"with {plural(int(loads or 0), 'global load')}{' and tensor work' * bool(matrix.value)}."
        )
        found = [Finding("loop", "note", f"{message} {others}".strip()), *in_loop(scope)]
    elif scope.main.children:
        inside = plural(len(scope.main.children), "loop")
        found = [Finding("outer loop", "note", f"It has {size}, and {inside} inside. {others}".strip())]
    else:
        seen = explained(scope, ask(scope, "vectorized"))
        topic = "partly packed" if seen.value is None else "vectorized" if seen.value else "not vectorized"
        found = [finding(scope, topic, "good" if seen.value else "warning", seen, others)]
    if not scope.main.children:
        found += [*_spills(scope), *_calls(scope, "warning"), *_checks(scope, scope.main)]
    if scope.body.is_cold(scope.main.header.indices[0]):
        found.append(Finding(COLD, "note", "It runs only after an exception, or on a path set aside as unlikely."))
    return found


def about_function(scope: Scope, loops: Sequence[Loop]) -> list[Finding]:
    """`loops` are those that have findings of their own."""
    readable = ask(scope, "loops")
    if readable.value is None:
        return [Finding("not read", "unknown", readable.summary)]
    if scope.function.target.is_gpu:
        found = list(about_kernel(scope))
    else:
        packed = ask(scope, "vectorized")
        found = [finding(scope, "vectorized", "good", packed)] if not loops and packed.value else []
        found += [*_intrinsics(scope), *_needs(scope), *about_convention(scope)]
    frames = {frame for stack in scope.body.debug.stacks for frame in stack if frame.function}
    frames = {frame for frame in frames if "__numba_parfor" not in frame.function}
    inlined = sorted({short_name(frame.function) for frame in frames if not is_toolchain_file(frame.file)})
    # Triton gives all that it inlines the kernel's own name.
    if inlined and not (scope.body.is_python and inlined == [scope.function.symbol]):
        found.append(Finding("inlined", "good", f"{listed(inlined)}."))
    return [*found, *_spills(scope), *_calls(scope, "note", [loop for loop in loops if not loop.children])]


def _spills(scope: Scope) -> Iterator[Finding]:
    seen = ask(scope, "spills")
    if seen.value and scope.line:
        yield finding(scope, "spills", "warning", seen)
    elif seen.value:
        frames = (own_frame(scope.body, scope.body.debug.frames(i.address)) for i in seen.instructions)
        lines = Counter(frame.line for frame in frames if frame)
        where = listed((f"{count} on line {line}" for line, count in lines.most_common()), 4)
        is_cold = bool(touches := scope.body.spills.certain) and all(scope.body.is_cold(t.at) for t in touches)
        topic = f"{COLD} spills" if is_cold else "spills"
        extra = f"Of those instructions, {where}." if lines else ""
        yield finding(scope, topic, "warning", seen, f"{extra} {_by_depth(scope)}".strip())


def _by_depth(scope: Scope) -> str:
    """On a GPU, whose loops are not timed one by one. The deepest come first."""
    if not scope.function.target.is_gpu:
        return ""
    block_of = scope.body.control.graph.block_of
    depths = Counter(loop.depth + 1 for touch in scope.body.spills.certain if (loop := block_of[touch.at].loop))
    counts = listed(f"{depths[depth]} at depth {depth}" for depth in sorted(depths, reverse=True))
    return f"In loops: {counts}." if depths else "None is in a loop."


def _callees(scope: Scope, sites: Sequence[Call]) -> str:
    counts = Counter(callee_name(scope, call) for call in sites)
    return listed(name + f" ({count} places)" * (count > 1) for name, count in counts.items()) + "."


def _calls(scope: Scope, tone: Tone, reported: Sequence[Loop] = ()) -> Iterator[Finding]:
    sites = call_sites(scope) if ask(scope, "calls").value else []
    block_of = scope.body.control.graph.block_of
    others = [call for call in sites if block_of[call.at].loop not in reported]
    usual = [call for call in others if not scope.body.is_cold(call.at)]
    if scope.line and (slow := into_interpreter(scope, usual)):
        cited = cite(scope.body, scope.at(call.at for call in slow))
        yield Finding("interpreter", tone, about_interpreter(scope, slow), "", cited)
        usual = [call for call in usual if call not in slow]
    if usual:
        yield Finding("calls" if len(others) == len(sites) else "other calls", tone, _callees(scope, usual))
    if cold := [call for call in others if scope.body.is_cold(call.at)]:
        yield Finding(f"{COLD} calls", "note", _callees(scope, cold))


def _checks(scope: Scope, loop: Loop) -> Iterator[Finding]:
    ends = scope.body.control.dead_ends(loop)
    if scope.body.language and (checks := ask(scope, "bounds_checks")).value:
        yield finding(scope, "bounds checks", "warning", checks._replace(advice=about_checks(scope)))
    elif ends:
        names = [callee_name(scope, call) for _, call in ends]
        is_bounds = any(re.search(r"bounds|out_of_range|index", name) for name in names)
        message = f"Each trip makes {plural(len(ends), 'check')} that can end in {listed(names, 3)}."
        topic = "bounds checks" if is_bounds else "panics"
        build, place, advice = scope.build, scope.line, ""
        if is_bounds and build and place and place.file.endswith(".rs") and is_patchable(build, place.file):
            advice = offer(build, place, "-e", "bounds_checks == 0")
        yield Finding(topic, "warning", message, advice, cite(scope.body, scope.at(at for at, _ in ends)))


def _intrinsics(scope: Scope) -> Iterator[Finding]:
    sites = [call for call in call_sites(scope) if re.search(r"core_arch::|^_mm\d*_", callee_name(scope, call))]
    if sites:
        names = listed(callee_name(scope, call).rpartition("::")[2] for call in sites)
        message = f"{names} stayed a call, because this function is not compiled with the CPU feature for it."
        cited = cite(scope.body, scope.at(call.at for call in sites))
        yield Finding("intrinsic not inlined", "warning", message, "", cited)


def _needs(scope: Scope) -> Iterator[Finding]:
    cpus = scope.function.target.arch.cpus()
    beyond = features_needed(scope) - cpus.baseline
    if beyond:
        oldest = cpus.oldest_with(beyond)
        yield Finding("needs", "note", f"{listed(sorted(beyond))}{f', as on {oldest}' if oldest else ''}.")
