"""Facts of any processor."""

import re
from functools import cache

from subfloor.analysis.control.recovery import Call
from subfloor.facts.joining import undisputed
from subfloor.facts.registry import GLOB, Observed, fact
from subfloor.facts.scope import Scope
from subfloor.model.errors import Unknown, suggestion
from subfloor.model.instruction import Flow, Work
from subfloor.model.names import THROUGH_POINTER, Pattern, short_name
from subfloor.model.wording import listed, plural

_PADDING, _GO_ON = Work.PADDING, (Flow.NEXT, Flow.CALL)


@fact(int, worse="higher", is_tally=True)
def instructions(scope: Scope) -> Observed:
    """Machine instructions, with `ret`, without padding."""
    total, _ = scope.having(lambda form: form.work is not _PADDING)
    return Observed(total, f"{scope.subject} has {plural(total, 'instruction')}.")


@fact(int)
def loops(scope: Scope) -> Observed:
    """Reachable cycles in the control flow. With `--line`, how many that source loop became: 0 if it was removed,
    fully unrolled or replaced by a call."""
    graph = scope.body.sure_control.graph
    # Only lines tell apart two loops that share a header, and a function's count must not depend on those.
    found = scope.loops if scope.line else list({loop.header: loop for loop in graph.loops}.values())
    if not scope.line and scope.body.control.strands_a_cycle:
        raise Unknown("it holds a cycle that no path from its entry is seen to reach")
    latches = scope.at(loop.latches[-1].last for loop in found)
    if not scope.line:
        return Observed(len(found), f"{scope.subject} has {plural(len(found), 'loop')}.", latches)
    if found:
        return Observed(len(found), f"The source loop became {plural(len(found), 'machine loop')}.", latches)
    return Observed(0, fate(scope), scope.instructions)


def fate(scope: Scope) -> str:
    """What became of a source loop that left no machine loop."""
    callees = [callee_name(scope, call) for call in call_sites(scope)]
    if any(re.search(r"mem(set|cpy|move|chr|cmp)|strlen|bzero", name) for name in callees):
        return f"The loop was replaced by a call to {listed(callees)}."
    left = sum(instruction.form.work is not Work.PADDING for instruction in scope.instructions)
    if not left:
        return "The loop was removed: no instruction comes from its lines."
    return f"No loop remains: it was fully unrolled or replaced by a formula, in {plural(left, 'instruction')}."


@fact(int, worse="higher")
def branches(scope: Scope) -> Observed:
    """Conditional branches. A conditional move is not one; a predicated `EXIT` is."""
    found = [i for i in scope.instructions if i.conditional and i.flow not in _GO_ON]
    return Observed(
        len(found), f"{scope.subject} has {plural(len(found), 'conditional branch', 'conditional branches')}.", found
    )


def call_sites(scope: Scope) -> list[Call]:
    control = scope.body.control
    return (
        [control.call_at[at] for at in sorted(control.call_at.keys() & scope.indices)]
        if scope.line
        else [*control.calls]
    )


def callee_name(scope: Scope, call: Call) -> str:
    if call.names:
        return short_name(call.names[0])
    targets = scope.body.code[call.at].targets
    return (scope.function.unit.describe(targets[0]) or hex(targets[0])) if targets else THROUGH_POINTER


@fact(int, worse="higher")
def calls(scope: Scope) -> Observed:
    """Call sites, with tail calls and calls to the compiler's own routines. A jump table is none."""
    scope.body.sure_control  # noqa: B018  (A jump that was not followed may be a tail call.)
    sites = call_sites(scope)
    callees = listed(callee_name(scope, call) for call in sites)
    summary = (
        f"{scope.subject} makes {plural(len(sites), 'call')}, to {callees}."
        if sites
        else f"{scope.subject} calls nothing."
    )
    return Observed(len(sites), summary, scope.at(call.at for call in sites))


@fact(bool, argument=GLOB)
def calls_to(scope: Scope, name: str) -> Observed:
    """A call or tail call to that function remains, through the PLT or GOT too. The name may be mangled or not.
    For a loop, that includes a panic, throw or abort that it branches to. A call through a pointer makes it unknown
    where it would be false."""
    seen = _seen_calls_to(scope, name)
    blind = [call.at for call in call_sites(scope) if not call.is_direct and not call.names]
    if blind and not seen.value:
        advice = "Hold the number of calls with `calls`, or check the function that the pointer leads to."
        return Observed(None, f"Not known, because a call through a pointer may reach {name}.", scope.at(blind), advice)
    return seen


def _seen_calls_to(scope: Scope, name: str) -> Observed:
    unit, sites = scope.function.unit, call_sites(scope)
    sites += [call for _, call in scope.body.control.dead_ends(scope.main)] if scope.main else []
    # Only then is it worth reading the debug information.
    is_spelt_otherwise = any(
        _pattern(name, True).matches(c.names) and not _pattern(name, False).matches(c.names) for c in sites
    )
    pattern = _pattern(name, is_spelt_otherwise and unit.is_fortran(scope.function))
    found = [
        call
        for call in dict.fromkeys(sites)
        if pattern.matches(call.names or (callee_name(scope, call),) * call.is_direct)
    ]
    if found:
        callees = listed(callee_name(scope, call) for call in found)
        return Observed(
            True, f"{scope.subject} calls {callees} at {plural(len(found), 'place')}.", scope.at(c.at for c in found)
        )
    scope.body.sure_control  # noqa: B018
    nameless = [call for call in sites if not call.names]
    if any(call.is_direct for call in nameless) and (pattern.is_glob or not pattern.matches(unit.known_names())):
        raise Unknown("it calls functions whose names were stripped, and one of those may be it")
    if any(not call.is_direct for call in nameless) and pattern.matches(scope.body.control.names_taken):
        raise Unknown("it takes that function's address, and calls through a pointer")
    others = f" It calls {listed(callee_name(scope, call) for call in sites)}." if sites else ""
    return Observed(False, f"{scope.subject} has no call to {name}.{others}")


@cache
def _pattern(name: str, is_fortran: bool) -> Pattern:
    return Pattern(name, is_fortran)


@fact(bool, argument=GLOB, join=undisputed)
def inlined(scope: Scope, name: str) -> Observed:
    """That function's code was inlined here, and no call to it remains. It needs debug information."""
    called, body = _seen_calls_to(scope, name), scope.body
    pattern = _pattern(name, body.language == "fortran")
    if called.value:
        flags = scope.build.flags if scope.build and body.debug.producer.startswith("GNU") else ()
        may_be_replaced = "-fPIC" in flags and "-fno-semantic-interposition" not in flags
        advice = "With -fPIC, gcc does not inline a function that is exported." * may_be_replaced
        return Observed(False, f"It was not inlined. {called.summary}", called.evidence, advice)
    if body.debug.inlined is None:
        raise Unknown("no call remains, but there is no debug information to show inlining; build with -g or -lineinfo")
    names = {inline for inline in body.debug.inlined if pattern.matches((inline,))}
    code = scope.at(i for i in scope.indices if any(frame.function in names for frame in body.frames(i)))
    if code or (names and not scope.line):
        return Observed(True, f"{listed(map(short_name, sorted(names)))} was inlined, and no call to it remains.", code)
    is_known = names or pattern.matches(scope.function.unit.known_names())
    if is_known and not pattern.is_glob and not _mentions(scope, name):
        return Observed(False, f"{scope.subject} neither calls {name} nor holds code from it.")
    hint = "" if is_known else suggestion(name, map(short_name, body.debug.inlined)).rstrip("?")
    raise Unknown(
        f"there is no call to {name} and no trace of its code: it is misspelt, "
        f"unused or optimised away{hint and '.' + hint}"
    )


def _mentions(scope: Scope, name: str) -> bool:
    """Whether the source might call a function. One that was inlined to nothing leaves no debug information."""
    word = max(re.findall(r"[A-Za-z_]\w*", short_name(name).partition("(")[0].rpartition("::")[2]), key=len, default="")
    sources = scope.body.sources
    for file, line in {frame[:2] for frames in scope.body.debug.stacks for frame in frames if frame.line}:
        outline, lines = sources.outline(file), sources.lines(file)
        span = outline and outline.function_at((line, 0))
        if not lines or (span and any(word in text for text in lines[span.start[0] - 1 : span.end[0]])):
            return True
    return False
