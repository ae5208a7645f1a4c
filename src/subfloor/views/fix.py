"""For each loop: the answer, the cause, the remedy with its evidence, and what was refused. Then the patch."""

from collections.abc import Iterator

from subfloor.model.wording import plural
from subfloor.operations.fix import Attempt, Fix, FixReport, Refused
from subfloor.views.text import Row, Span, Style, build_rows, more, prose, row

_REFUSALS = 4
_VERDICTS = {"holds": Span("holds", "good"), "fails": Span("FAILS", "bad"), "unknown": Span("UNKNOWN", "unknown")}
_SIGNS: dict[str, Style] = {"+": "good", "-": "bad", "@": "faint"}
_MEANINGS = {
    "no-overlap": "distinct pointers here never lead to the same memory",
    "in-bounds": "no index in that function is out of range",
    "contiguous": "callers pass contiguous arrays alone",
    "reorder-floats": "floats may round differently",
    "aligned": "the kernel's pointers are multiples of 16, as those from cudaMalloc are",
    "no-interposition": "no other library replaces this file's exported functions when it is loaded",
    "readable": "what that loop tests can be read up to its bound, wherever it ends",
    "contract-floats": "the file's other products may be fused with sums, or cease to be",
    "known-instances": "no other file uses that template with other arguments",
    "no-errno": "nothing reads the errno of this file's maths",
}


def _evidence(fix: Fix) -> str:
    said = ["It keeps every dependence."] * (fix.basis == "proved")
    said += [f"Same results on {plural(fix.calls, 'seeded input')}."] * bool(fix.calls)
    said += ["The project's tests pass."] * fix.passed_own_tests
    if fix.speedup:
        said.append(f"{fix.speedup:.2f} times the speed.")
    if fix.early:
        said.append(f"At worst {fix.early.speedup:.2f} where it ends early, after {plural(fix.early.trips, 'trip')}.")
    if fix.note:
        said.append(f"Not {'timed' if fix.calls else 'run in the harness'}, since {fix.note}.")
    return " ".join([f"Basis: {fix.basis}.", *said])


def _fix_rows(fix: Fix) -> Iterator[Row]:
    yield from (prose(2, f"{step}.", "title") for step in fix.steps)
    yield prose(2, f"Now: {fix.result}", "good")
    yield prose(2, _evidence(fix), "warning" if fix.basis == "compiled" else "good")
    yield from (prose(2, f"Assumes {what}: {_MEANINGS[what]}.", "warning") for what in fix.assumes)


def _refusal_rows(refused: list[Refused]) -> Iterator[Row]:
    """Those that came nearest are the last."""
    telling = sorted(dict.fromkeys(refused), key=lambda one: (bool(one.needs), not one.reason.startswith("`")))
    for one in telling[-_REFUSALS:]:
        yield prose(2, f"Refused {one.remedy}: {one.reason}", "warning" if one.needs else "faint")
    if len(telling) > _REFUSALS:
        yield row("  ", *more(len(telling) - _REFUSALS, "refusal", "--json lists them all.").spans)


def _attempt_rows(report: FixReport, attempt: Attempt) -> Iterator[Row]:
    def is_own(one: Fix | Refused) -> bool:
        return one.function == attempt.function and attempt.line in (None, one.line)

    place = f"{attempt.file}:{attempt.line}" if attempt.line else attempt.file
    verdict = Span("FIXED", "good") if attempt.is_fixed else _VERDICTS[attempt.verdict]
    yield row(Span(f"{place}  ", "faint"), Span(attempt.function, "title"), "  ", verdict, f"  {report.expectation}")
    yield prose(2, " ".join(filter(None, (attempt.summary, attempt.cause))))
    for fix in filter(is_own, report.fixes):
        yield from _fix_rows(fix)
    if attempt.verdict != "holds":
        refused = list(filter(is_own, report.refused))
        yield from _refusal_rows(refused)
        if attempt.is_cut_short:
            when = f"during the trial of {attempt.stopped}" if attempt.stopped else "before every remedy was tried"
            yield prose(2, f"The {report.seconds:g} s ran out {when}. Raise --seconds.", "warning")
        elif not refused and attempt.was_tried:
            yield prose(2, "No remedy applies. `fix --try PATCH` judges one of your own.", "faint")


def explanation(report: FixReport) -> Iterator[Span]:
    """The sentences alone, for a page that has buttons in place of options."""
    for attempt in report.attempts:
        yield Span(" ".join(filter(None, (attempt.summary, attempt.cause))))
    for fix in report.fixes:
        yield from (Span(f"{step}.", "title") for step in fix.steps)
        yield Span(f"Now: {fix.result}", "good")
        yield Span(_evidence(fix), "warning" if fix.basis == "compiled" else "good")
    if report.flags:
        yield Span(f"It needs the flags {' '.join(report.flags)}, which reach the file's other code too.", "warning")
    if not report.fixes:
        yield from (Span(f"Refused {one.remedy}: {one.reason}", "faint") for one in report.refused[-_REFUSALS:])
        is_cut_short = any(attempt.is_cut_short for attempt in report.attempts)
        yield Span("The time ran out before every remedy was tried." if is_cut_short else "No remedy passed.")
    assumed = [what for fix in report.fixes for what in fix.assumes]
    needed = [] if report.fixes else [what for one in report.refused for what in one.needs]
    yield from (Span(f"Assumes {what}: {_MEANINGS[what]}.", "warning") for what in dict.fromkeys(assumed))
    yield from (Span(f"One passes if {_MEANINGS[what]} ({what}).", "warning") for what in dict.fromkeys(needed))


def summary_rows(report: FixReport, written: str | None = None) -> Iterator[Row]:
    for attempt in report.attempts:
        yield from _attempt_rows(report, attempt)
    if report.flags:
        is_input = all(fix.file == report.input for fix in report.fixes)
        yield prose(0, f"Add to {'this file' if is_input else report.input}'s flags: {' '.join(report.flags)}", "title")
        if set(report.flags) != {"-fopenmp-simd"}:
            yield prose(0, "Flags reach the file's other code too, which was not run.", "faint")
    if written:
        yield prose(0, f"Wrote {written}.")
    yield from build_rows(report.build)
    if any(fix.calls for fix in report.fixes):
        yield prose(0, f"Your code was run, in a child process. Budget: {report.seconds:g} s for each loop.", "faint")


def rows(report: FixReport, written: str | None = None) -> Iterator[Row]:
    yield from summary_rows(report, written)
    for line in report.patch.replace("\r\n", "\n").split("\n")[:-1]:
        yield row(Span(line.expandtabs(4), _SIGNS.get(line[:1], "")))
