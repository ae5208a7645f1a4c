"""A program's hot loops, and why each is slow. It runs the program, in a child process."""

import os
import shlex
import signal
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Annotated, NamedTuple

from subfloor.analysis.body import Body
from subfloor.facts.evidence import Cited, as_operand, cite, own_frame, shown_path
from subfloor.facts.scope import Scope
from subfloor.features.inspect.listing import Line, listing
from subfloor.features.profile.diagnosis import ENOUGH, Diagnosis, Spot, study
from subfloor.features.profile.hazard import Basis, Kind
from subfloor.features.profile.record import Run, record
from subfloor.features.profile.region import Region
from subfloor.features.profile.verdicts import Verdict
from subfloor.host.confined import Console
from subfloor.host.tools import on_path
from subfloor.model.debug import Location
from subfloor.model.errors import SubfloorError, Unknown
from subfloor.model.instruction import show_address
from subfloor.model.limits import Limits
from subfloor.model.recording import Recording
from subfloor.model.wording import plural
from subfloor.operations.fields import Bounds, Option
from subfloor.operations.options import Stdin

RATE = 2000
LIMITS = Limits(seconds=3600, memory=1 << 46, file=1 << 46, stops_at_output=False)
_MAX_FUNCTIONS, _LEAST_NOTED = 100, 0.005

_MENDED = (".c", ".cc", ".cpp", ".cxx")


class ProfileRequest(NamedTuple):
    command: Annotated[
        tuple[str, ...], Option("", "an executable in the working folder, then its arguments", offered=True)
    ]
    rate: Annotated[int, Option("--rate N", "samples a second of each thread", bounds=Bounds(10, most=20_000))] = RATE
    stdin: Stdin = b""  # None is subfloor's own.
    echo: bool = False
    limits: Limits = LIMITS
    traces: Annotated[bool, Option("--no-trace", "only sample: never stop it to trace its branches")] = True


class HazardReport(NamedTuple):
    kind: Kind
    share: float  # Of the loop's time; an estimate.
    basis: Basis
    evidence: str
    remedy: str  # The command that tries some, if there is one.
    instructions: tuple[Cited, ...]


class BranchReport(NamedTuple):
    instruction: Cited
    rate: float | None  # The share of its outcomes that are mispredicted. Counters do not give it.
    share: float  # Of the loop's time; an estimate.
    basis: Basis


class HotLoop(NamedTuple):
    function: str
    symbol: str
    module: str
    file: str | None
    line: int | None
    address: str
    is_loop: bool  # False for the part of a function that is in no loop.
    share: float
    samples: int
    verdict: Verdict
    summary: str
    hazards: list[HazardReport]
    cycles: float | None  # For each trip, where that could be measured.
    counters: dict[str, int]
    listing: list[Line]
    heat: dict[str, int]  # Samples by address, each moved back to the instruction that it waited for.
    mispredicted: list[BranchReport]  # The costliest first.


class HotFunction(NamedTuple):
    name: str
    symbol: str | None
    module: str
    share: float
    samples: int


class ProfileReport(NamedTuple):
    command: list[str]  # Or the file that was read.
    samples: int
    threads: int
    loops: list[HotLoop]
    functions: list[HotFunction]
    notes: list[str]
    stdout: str | None = None
    stderr: str | None = None
    exit_code: int | None = None  # 128 plus the signal, if one ended it.
    seconds: float | None = None

    @property
    def status(self) -> int:
        return 1 if self.exit_code else 0


def _location(region: Region) -> Location | None:
    body: Body = region.body
    try:
        origin = body.origins.of.get(region.loop) if region.loop else None
    except Unknown:
        origin = None
    if origin:
        return Location(origin.file, origin.line)
    return own_frame(body, body.frames(region.blame.most_common(1)[0][0])) if region.loop else body.location


def _offer(place: Location) -> str:
    if not (place.file.endswith(_MENDED) and os.path.isfile(place.file)):
        return ""
    command = shlex.join(["subfloor", "fix", as_operand(shown_path(place.file)), "--line", str(place.line)])
    return f"To try remedies, with the flags of its build: {command}"


def _hot_loop(diagnosis: Diagnosis, total: int) -> HotLoop:
    region = diagnosis.region
    body, place = region.body, _location(region)
    own = Scope(body, None, line=Location("", 0), remains=sorted(region.indices))
    offer = _offer(place) if place and region.loop else ""
    hazards = [
        HazardReport(h.kind, round(h.share, 4), h.basis, h.evidence, offer * h.is_total, cite(body, own.at(h.indices)))
        for h in diagnosis.hazards
    ]
    return HotLoop(
        body.function.name,
        body.function.symbol,
        body.unit.origin,
        place and shown_path(place.file),
        place and place.line,
        show_address(body.code[region.indices[0]].address),
        region.loop is not None,
        round(len(region.hits) / total, 4),
        len(region.hits),
        diagnosis.verdict,
        diagnosis.summary,
        hazards,
        region.cycles and round(region.cycles, 2),
        region.counts,
        list(listing(own, "intel")),
        {show_address(body.code[index].address): count for index, count in sorted(region.blame.items())},
        [
            BranchReport(cite(body, own.at([b.at]))[0], b.rate and round(b.rate, 2), round(b.share, 4), b.basis)
            for b in diagnosis.branches
        ],
    )


def _name(spot: Spot) -> str:
    if spot.module.is_made_at_run_time:
        return spot.made or "[code made at run time]"
    return spot.function.name if spot.function else f"[{os.path.basename(spot.module.path).strip('[]')}]"


def _about_made_code(spots: Sequence[tuple[Spot, int]], total: int) -> Iterator[str]:
    made = [(spot, count) for spot, count in spots if spot.module.is_made_at_run_time]
    if (share := sum(count for _, count in made) / (total or 1)) >= _LEAST_NOTED:
        unnamed = (" For names, have the runtime write a perf map, as node does with --perf-basic-prof.") * (
            not any(spot.made for spot, _ in made)
        )
        yield f"{share:.0%} of the samples are in code made at run time, which is counted but not read.{unnamed}"


def report_on(recording: Recording, command: list[str]) -> ProfileReport:
    found, total = study(recording), len(recording.samples)
    functions = [
        HotFunction(
            _name(spot), spot.function and spot.function.symbol, spot.module.path, round(count / total, 4), count
        )
        for spot, count in found.spots[:_MAX_FUNCTIONS]
    ]
    notes = [f"{_name(spot)} was not read: {reason}." for spot, reason in found.unread]
    notes += _about_made_code(found.spots, total)
    if total < 3 * ENOUGH:
        notes.append(f"Only {plural(total, 'sample')}: too few to judge by. Give it work for half a second or more.")
    if recording.lost:
        notes.append(
            f"The kernel dropped {plural(recording.lost, 'record')}, so the shares may be off. Lower the rate."
        )
    threads = len(Counter(sample.thread for sample in recording.samples))
    return ProfileReport(command, total, threads, [_hot_loop(loop, total) for loop in found.loops], functions, notes)


def mishaps(run: Run, limits: Limits) -> Iterator[str]:
    if run.overrun:
        yield f"{limits.out_of_time} This is what was collected by then."
    elif run.was_interrupted:
        yield "It was interrupted. This is what was collected by then."
    elif run.code < 0:
        yield f"It crashed or was killed: {signal.strsignal(-run.code)}. This is what was collected by then."
    elif run.code:
        yield f"It exited with status {run.code}."
    if run.left_running:
        yield f"It left {plural(run.left_running, 'process', 'processes')} running, which subfloor ended."


def about_the_run(run: Run, limits: Limits) -> Iterator[str]:
    yield from mishaps(run, limits)
    if forks := sum(bool(fork.parent) and fork.parent != os.getpid() for fork in run.recording.forks):
        yield f"It started {plural(forks, 'process', 'processes')}, whose samples are included."
    if run.traced_seconds > max(0.05, run.seconds / 20):
        yield f"Tracing its branches held it up for {run.traced_seconds:.2f} s. --no-trace leaves that out."
    # Stepping is counted as the program's time in the kernel.
    if (system := run.system_seconds - run.traced_seconds) > max(0.1, run.user_seconds / 4):
        share = system / (system + run.user_seconds)
        yield f"{share:.0%} of its CPU time went to system calls and page faults, which are not sampled."
    if len(run.output) + len(run.errors) >= limits.output:
        yield f"Only the first {limits.output >> 20} MiB of its output are in the JSON."


def sampled(request: ProfileRequest) -> Run:
    name = request.command[0]
    path = on_path(name) if os.sep in name or not os.path.isfile(name) else on_path(os.path.join(os.curdir, name))
    if path is None:
        problem = (
            "is not executable. Build it first, or name its interpreter" if os.path.exists(name) else "was not found"
        )
        raise SubfloorError(f"{name} {problem}. Give a program, with its arguments after --.")
    console = Console(request.stdin, request.echo)
    return record([path, *request.command[1:]], request.rate, request.limits.checked(), console, request.traces)


def profile(request: ProfileRequest) -> ProfileReport:
    """Run a program as it is, rank its machine loops by time, and say why each is slow."""
    run = sampled(request)
    report = report_on(run.recording, list(request.command))
    return report._replace(
        notes=[*about_the_run(run, request.limits), *report.notes],
        stdout=run.output.decode(errors="replace"),
        stderr=run.errors.decode(errors="replace"),
        exit_code=run.exit_code,
        seconds=round(run.seconds, 3),
    )
