"""One profiled kernel: its stall reasons in plain words, and where in its code they arise."""

from typing import NamedTuple

from subfloor.facts.evidence import Cited, cite
from subfloor.facts.finding import Finding
from subfloor.facts.scope import Scope
from subfloor.facts.selection import Selector
from subfloor.features.inspect.gpu_hazards import in_loop, outside_loops
from subfloor.features.inspect.gpu_timing import timing_of
from subfloor.features.profile.gpu_matching import Matcher, positions
from subfloor.features.profile.gpu_stalls import REASONS, UNKNOWN_REASON
from subfloor.formats.profiles.gpu_export import Launch, Sampled
from subfloor.model.errors import Unknown
from subfloor.model.names import demangle

_MAX_HOT = 8
_LEAST_SHARE = 0.02
_FEW_SAMPLES = 100
_WASTEFUL = 1.5
_LOAD_WAITS = ("long_scoreboard", "waitcnt", "wait_any")
_WASTES = (
    ("overfetch", "uncoalesced accesses", "sectors of global memory"),
    ("conflicts", "bank conflicts", "passes over shared memory"),
)


class Stall(NamedTuple):
    reason: str
    share: float  # Of all the time of all the kernel's warps or waves.
    meaning: str
    is_lost: bool
    basis: str = "observed"


class Hot(NamedTuple):
    address: str | None  # None where several instructions fit an AMD sample.
    text: str
    share: float
    stalls: dict[str, float]  # Samples by reason, most first.
    file: str | None
    line: int | None
    source: str | None
    waits_for: tuple[Cited, ...]  # Global loads, by the code's barriers or wait counts.


class KernelReport(NamedTuple):
    name: str | None
    symbol: str | None  # In the input, if it was found there.
    target: str | None
    launches: int
    nanoseconds: float | None
    share: float | None  # Of the export's time, or else of its samples.
    samples: int
    percentages: dict[str, float]
    stalls: list[Stall]
    hot: list[Hot]
    findings: list[Finding]
    notes: list[str]


def _hot(sampled: Sampled, total: float, scope: Scope | None, index: int | None) -> Hot:
    stalls = dict(sorted(sampled.stalls.items(), key=lambda pair: (-pair[1], pair[0])))
    address = None if sampled.offset is None else hex(sampled.offset)
    hot = Hot(address, sampled.text, sampled.samples / total, stalls, sampled.file, sampled.line, None, ())
    if scope is None:
        return hot
    body = scope.body
    if index is None:
        own = body.location and body.sources.real(body.location.file)
        if own and sampled.file and sampled.line and own.rpartition("/")[2] == sampled.file.rpartition("/")[2]:
            hot = hot._replace(source=(body.sources.line(own, sampled.line) or "").strip() or None)
        return hot
    [cited] = cite(body, [body.code[index]])
    timing = timing_of(body)
    loads = timing.awaited.get(index, []) if timing and (not stalls or stalls.keys() & _LOAD_WAITS) else []
    hot = hot._replace(address=cited.address, text=cited.text, waits_for=cite(body, scope.at(loads)))
    return hot._replace(file=cited.file, line=cited.line, source=cited.source) if cited.line else hot


def _waste(launch: Launch, scope: Scope | None, places: list[int | None]) -> list[Finding]:
    found = []
    for field, topic, what in _WASTES:
        ratios = {n: ratio for n, s in enumerate(launch.code) if (ratio := getattr(s, field) or 0) >= _WASTEFUL}
        if not ratios:
            continue
        message = f"These take up to {max(ratios.values()):.3g} times the {what} that their data needs."
        worst = sorted(ratios, key=lambda n: -ratios[n])
        if scope:
            cited = cite(scope.body, scope.at(index for n in worst if (index := places[n]) is not None))
        else:
            code = [launch.code[n] for n in worst[:4]]
            cited = tuple(Cited(hex(s.offset or 0), s.text, 1, s.file, s.line, None) for s in code)
        found.append(Finding(topic, "warning", message, "", cited))
    return found


def _from_code(launch: Launch, selector: Selector, scope: Scope) -> list[Finding]:
    timing = timing_of(scope.body)
    if timing is None:
        return []
    found = [*outside_loops(scope), *(f for loop in selector.loop_scopes(scope.body) for f in in_loop(loop))]
    if not launch.code and timing.awaited and any(launch.stalls.get(reason, 0) >= 0.1 for reason in _LOAD_WAITS):

        def depth(index: int) -> int:
            loop = timing.graph.block_of[index].loop
            return loop.depth + 1 if loop else 0

        deepest = max(map(depth, timing.awaited))
        loads = sorted({load for wait, loads in timing.awaited.items() if depth(wait) == deepest for load in loads})
        message = f"The export does not say where. The code waits for these{' in its innermost loops' * bool(deepest)}."
        found.insert(0, Finding("awaited loads", "note", message, "", cite(scope.body, scope.at(loads)), "estimated"))
    return found


def kernel_report(launch: Launch, launches: int, share: float | None, matcher: Matcher | None) -> KernelReport:
    scope, notes, estimates = None, [], []
    places: list[int | None] = [None] * len(launch.code)
    if matcher:
        try:
            found = matcher.selector.scope(matcher.function(launch))
            places, estimates = positions(found.body, launch.code), _from_code(launch, matcher.selector, found)
            scope = found
        except Unknown as reason:
            notes.append(f"Not tied to a listing, because {reason}.")
    total = sum(sampled.samples for sampled in launch.code)
    if launch.code and total < _FEW_SAMPLES:
        notes.append(f"With only {total:.0f} samples the shares are rough. Run it for longer, or sample more often.")
    ranked = sorted(zip(launch.code, places, strict=True), key=lambda pair: -pair[0].samples)[:_MAX_HOT]
    return KernelReport(
        launch.kernel and demangle(launch.kernel),
        scope.function.symbol if scope else None,
        scope.function.target.name if scope else launch.target,
        launches,
        launch.nanoseconds,
        share,
        int(total),
        dict(launch.metrics),
        [
            Stall(reason, part, *REASONS.get(reason, UNKNOWN_REASON))
            for reason, part in sorted(launch.stalls.items(), key=lambda pair: (-pair[1], pair[0]))
        ],
        [_hot(s, total, scope, index) for s, index in ranked if total and s.samples >= _LEAST_SHARE * total],
        [*_waste(launch, scope, places), *estimates],
        notes,
    )
