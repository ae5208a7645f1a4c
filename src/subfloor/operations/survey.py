"""Where a whole project loses speed, best first."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple

from subfloor.arch import parse_target
from subfloor.facts.evidence import shown_path
from subfloor.facts.registry import Value
from subfloor.features.survey.copies import Copy, Depth
from subfloor.features.survey.details import Details, Excerpt, details_of
from subfloor.features.survey.losses import Loss
from subfloor.features.survey.next_step import command_for
from subfloor.features.survey.parts import discover
from subfloor.features.survey.ranking import Folded, Owner, ranked
from subfloor.features.survey.reading import Read, read_all
from subfloor.model.errors import SubfloorError
from subfloor.model.names import demangle
from subfloor.model.program import Input, Unread
from subfloor.model.wording import listed, plural
from subfloor.operations.fields import Bounds, Option

if TYPE_CHECKING:
    from subfloor.features.survey.samples import Samples

SHOWN = 20
_LEAST_SAMPLES, _LEAST_NOTED = 300, 0.05


class SurveyRequest(NamedTuple):
    input: Input
    top: Annotated[
        int | None,
        Option("--top N", f"rows to show (default: {SHOWN}; all in JSON and CSV)", bounds=Bounds(least=1)),
    ] = None
    run: Annotated[str | None, Option("--run COMMAND", "run this shell command, and rank by its time")] = None
    profile: Annotated[str | None, Option("--profile FILE", "rank by a perf.data, or a saved profile")] = None
    listings: int = 0  # How many of the first rows get their source and machine code.
    facts: bool = True  # Whether each loop's are wanted.
    all: Annotated[bool, Option("--all", "also read standard libraries, and all of a large wheel")] = False


class Row(NamedTuple):
    function: str
    symbol: str
    file: str | None
    line: int | None
    target: str
    kind: Literal["loop", "kernel"]
    facts: dict[str, Value | None]  # Of its worst copy.
    findings: tuple[Loss, ...]
    share: float | None  # Of a profile's samples.
    gain: float  # With a share: of the time that might be saved. Else the cycles, in one call of the function.
    copies: int
    affected: int  # The copies that have a finding.
    owner: Literal["project", "tests", "dependency"]
    command: tuple[str, ...]
    library: str | None = None  # Where the input is built.
    cause: str = ""  # What the source shows to be in the way. Only the first rows have it.
    excerpt: Excerpt | None = None


class SurveyReport(NamedTuple):
    input: str
    rows: list[Row]
    total: int  # Rows, before `top` cut them.
    kinds: dict[str, int]  # How many of those have each kind of finding first.
    files: int
    functions: int
    samples: int | None
    compilers: list[str]
    notes: list[str]
    unread: list[Unread]
    stdout: str | None = None
    exit_code: int | None = None

    @property
    def status(self) -> int:
        return 1 if self.exit_code else 3 if self.unread else 0


def _row(row: Folded, details: Details) -> Row:
    copy, site = row.worst, row.worst.site
    owners: dict[Owner, Literal["project", "tests", "dependency"]] = {
        Owner.PROJECT: "project",
        Owner.TESTS: "tests",
        Owner.DEPENDENCY: "dependency",
    }
    return Row(
        demangle(copy.symbol),
        copy.symbol,
        row.place and shown_path(row.place.file),
        row.place and row.place.line,
        copy.target,
        "kernel" if copy.is_kernel else "loop",
        site.facts,
        site.losses,
        row.share and round(row.share, 4),
        round(row.gain, 4),
        row.copies,
        row.affected,
        owners[row.owner],
        tuple(command_for(row)),
        None if copy.build else copy.library,
        *details,
    )


def _notes(reads: Sequence[Read], copies: Sequence[Copy]) -> Iterator[str]:
    said = Counter(note for read in reads for note in read.notes)
    for note, count in said.items():
        yield note if len(reads) == 1 else f"{plural(count, 'file')}: {note}"
    if copies and not any(copy.site.places for copy in copies):
        yield "It has no line tables, so rows go by function. A build with -g or -lineinfo has them."


class _Measured(NamedTuple):
    samples: "Samples"
    notes: list[str]
    stdout: str | None = None
    exit_code: int | None = None


def _measure(request: SurveyRequest) -> _Measured | None:
    if request.run is not None and request.profile is not None:
        raise SubfloorError("--run and --profile each give the samples. Keep one.")
    if request.run is None and request.profile is None:
        return None
    from subfloor.features.survey.samples import of_recording, of_report
    from subfloor.operations.perf_file import is_perf_file, recording_in
    from subfloor.operations.profile import ProfileRequest, mishaps, sampled

    if request.profile is not None and is_perf_file(request.profile):
        recorded = recording_in(request.profile)
        return _Measured(of_recording(recorded.recording), recorded.notes)
    if request.profile is not None:
        return _Measured(of_report(request.profile), [])
    if not request.run or request.run.isspace():
        raise SubfloorError("--run needs a command, such as --run './bench 1000'.")
    asked = ProfileRequest(("/bin/sh", "-c", request.run), traces=False)
    run = sampled(asked)
    if run.code in (126, 127):
        raise SubfloorError(f"--run could not start its command: {run.errors.decode(errors='replace').strip()[:200]}")
    notes = [f"--run: {note}" for note in mishaps(run, asked.limits)]
    return _Measured(of_recording(run.recording), notes, run.output.decode(errors="replace"), run.exit_code)


def _heat_notes(samples: "Samples", further: Sequence[Copy], inside: float) -> Iterator[str]:
    count = samples.total
    for path, problem in samples.problems.items():
        if os.path.isabs(path) and samples.modules[path] >= _LEAST_NOTED * count:
            yield f"{path} ran, but was not read: {problem}."
    if bare := dict.fromkeys(copy.library for copy in further if copy.site.losses and not copy.site.places):
        yield f"Some rows have no line, since {listed(bare, 3)} ran other code, without debug information."
    if count < _LEAST_SAMPLES:
        yield f"Only {plural(count, 'sample')}: too few to rank by. Give it a second of work or more."
    elif inside < 0.5:
        modules = [(path, n / count) for path, n in samples.modules.most_common(3) if n >= 0.01 * count]
        where = listed(f"{os.path.basename(path)} ({share:.0%})" for path, share in modules)
        yield f"Only {inside:.0%} of the samples are in these loops. The time went to {where}."


def survey(request: SurveyRequest) -> SurveyReport:
    """Rank every loop and kernel of a library, wheel, build folder or source file by the speed that it loses."""
    given = request.input
    if given.target:  # Once, and not for each file.
        parse_target(given.target)
    project, measured = discover(given), _measure(request)
    reads = read_all(project.parts, Depth(request.all, is_brief=not (request.facts or measured)))
    unread = [part for read in reads for part in read.found.unread]
    if not any(read.found.functions for read in reads):
        why = f" {unread[0].where}: {unread[0].reason}" if unread else ""
        raise SubfloorError(f"No function of {given.path} could be read.{why}")
    copies = [copy for read in reads for copy in read.found.copies]
    shares = None
    if measured:
        from subfloor.features.survey.heat import heat_of

        heat = heat_of(measured.samples, copies, project.root, is_retargeted=bool(given.target))
        shares = {number: count / measured.samples.total for number, count in heat.counts.items()}
        measured.notes.extend(_heat_notes(measured.samples, heat.copies[len(copies) :], sum(shares.values())))
        copies = heat.copies
    folded = ranked(copies, project.root, shares)
    details = details_of(folded[: request.top], request.top or SHOWN, request.listings)
    rows = [_row(row, details.get(number, Details())) for number, row in enumerate(folded[: request.top])]
    return SurveyReport(
        given.path,
        rows,
        len(folded),
        dict(Counter(row.worst.site.losses[0].kind for row in folded if row.worst.site.losses).most_common()),
        len(project.parts),
        sum(read.found.functions for read in reads),
        measured.samples.total if measured else None,
        sorted({f"{read.build.compiler} {read.build.version}" for read in reads if read.build}),
        [*project.notes, *_notes(reads, copies), *(measured.notes if measured else ())],
        unread,
        measured and measured.stdout,
        measured and measured.exit_code,
    )
