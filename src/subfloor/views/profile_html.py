"""A profile as one page: a picture of where the time goes, then each hot loop with its hazards and its listing."""

import os
import shlex
from collections.abc import Iterator

from subfloor.model.names import short_name
from subfloor.model.wording import plural
from subfloor.operations.profile import HotLoop, ProfileReport
from subfloor.views.html import page, text
from subfloor.views.profile import hot_lines, place_of

_CHARTED, _OPEN, _FUNCTIONS = 12, 5, 20
_PARTS = {
    "cache-miss": "#ee7f35",
    "late-prefetch": "#f0c648",
    "misaligned": "#d68ab4",
    "false-sharing": "#a99cf0",
    "low-ilp": "#62b8ea",
    "stall": "#c9a27c",
    "no hazard": "#6cc7a5",
    "not judged": "#b7bec8",
}
_TONES = {"healthy": "good", "bound": "warning", "unknown": "unknown", "hazards": ""}
_STYLE = """
.chart { display: grid; grid-template-columns: minmax(7rem, 17rem) 3.6rem 1fr; gap: .45rem .75rem; align-items: center }
.chart small { display: block; line-height: 1.2 } .number { text-align: right; font-variant-numeric: tabular-nums }
.bar { display: flex; height: 1.8rem; border-radius: 4px; overflow: hidden; background: var(--panel) }
.bar span { min-width: 1px; color: #14171c; font-size: 12px; line-height: 1.8rem; white-space: nowrap; overflow: hidden;
  text-align: center; container-type: inline-size }
.bar b { display: none; font-weight: 400 } @container (min-width: 7.5rem) { .bar b { display: inline } }
.legend { display: flex; flex-wrap: wrap; gap: .2rem 1.2rem; margin: .9rem 0 .4rem; font-size: 13px }
.key { display: inline-block; width: .75em; height: .75em; margin-right: .4em; border-radius: 2px }
.note, .hazard { margin: .7rem 0; padding: .45rem .9rem; border-left: 4px solid var(--warning);
  background: var(--panel) }
section { margin-top: 2.25rem; border-top: 1px solid var(--rule) } section h2 { margin-top: 1.25rem }
h2 small { font-weight: 400; margin-left: .5em } summary { cursor: pointer; color: var(--faint); margin: .5rem 0 }
.scroll { overflow-x: auto; border: 1px solid var(--rule); border-radius: 6px; padding: .4rem 0 }
table { border-collapse: collapse; width: 100% } td { padding: 1px .6rem } .mono td { white-space: pre }
.mono td:last-child { width: 100% } .heat div { width: 7rem } .heat i { display: block; height: .8rem;
  background: var(--heat); border-radius: 2px } tr.cited { background: var(--panel) }
.functions td { border-bottom: 1px solid var(--rule); padding: .2rem .6rem } .functions .number { width: 4.5rem }
"""


def breakdown(loop: HotLoop) -> dict[str, float]:
    """Shares of the loop's time, which add up to 1."""
    parts: dict[str, float] = {}
    scale = max(sum(hazard.share for hazard in loop.hazards), 1)
    for hazard in loop.hazards:
        parts[hazard.kind] = parts.get(hazard.kind, 0) + hazard.share / scale
    return {**parts, "not judged" if loop.verdict == "unknown" else "no hazard": max(1 - sum(parts.values()), 0)}


def _key(kind: str) -> str:
    return f'<span class="key" style="background:{_PARTS[kind]}"></span>{kind}'


def _bar(name: str, detail: str, share: float, parts: dict[str, float]) -> str:
    """`parts` are shares of all samples, so that every bar has the same scale."""
    spans = "".join(
        f'<span style="width:{part:.2%};background:{_PARTS[kind]}" title="{kind}: {part:.1%} of all samples">'
        f"<b>{kind} {part:.0%}</b></span>"
        for kind, part in parts.items()
        if part >= 0.0005
    )
    label = text(", ".join(f"{kind} {part:.0%}" for kind, part in parts.items()))
    return (
        f'<div>{name}<small class="faint">{text(detail)}</small></div><div class="number">{share:.1%}</div>'
        f'<div class="bar" role="img" aria-label="{label}">{spans}</div>'
    )


def _chart(report: ProfileReport) -> Iterator[str]:
    parts = [{kind: part * loop.share for kind, part in breakdown(loop).items()} for loop in report.loops]
    whole = {kind: sum(own.get(kind, 0) for own in parts) for kind in _PARTS}
    whole["not judged"] += max(1 - sum(whole.values()), 0)
    whole = {kind: part for kind, part in whole.items() if part >= 0.0005}
    yield '<h2>Where the time goes</h2><div class="chart">'
    yield _bar("<b>All samples</b>", "", 1, whole)
    for number, (loop, own) in enumerate(zip(report.loops[:_CHARTED], parts, strict=False), 1):
        yield _bar(
            f'<a href="#loop{number}">{text(short_name(loop.symbol))}</a>', place_of(loop, True), loop.share, own
        )
    keys = "".join(f"<span>{_key(kind)} {part:.1%}</span>" for kind, part in whole.items())
    yield f'</div><div class="legend">{keys}</div>'
    yield '<p class="faint">A loop\'s share is counted from samples. Its split among hazards is an estimate.</p>'


def _listing(loop: HotLoop, wanted: set[int]) -> Iterator[str]:
    cited = {c.address: hazard.kind for hazard in reversed(loop.hazards) for c in hazard.instructions}
    source = None
    yield '<div class="scroll"><table class="mono">'
    for number, line in enumerate(loop.listing):
        if number not in wanted:
            if not number or number - 1 in wanted:
                yield '<tr><td colspan="3"></td><td class="faint" colspan="2">...</td></tr>'
            continue
        if line.source and (line.file, line.line) != source:
            source = line.file, line.line
            yield (
                f'<tr><td colspan="2"></td><td class="number source" title="{text(line.file or "")}">{line.line}</td>'
                f'<td class="source" colspan="2">{text(line.source)}</td></tr>'
            )
        share, kind = loop.heat.get(line.address, 0) / loop.samples, cited.get(line.address)
        yield (
            f'<tr class="{"cited" * bool(kind)}"><td class="number">{f"{share:.0%}" * (share >= 0.005)}</td>'
            f'<td class="heat"><div><i style="width:{share:.1%}"></i></div></td>'
            f'<td class="number faint">{line.address[2:]}</td><td>  {text(line.text)}</td>'
            f"<td>{_key(kind) if kind else ''}</td></tr>"
        )
    yield "</table></div>"


def _section(number: int, loop: HotLoop) -> Iterator[str]:
    yield (
        f'<section id="loop{number}"><h2 title="{text(loop.function)}">{loop.share:.1%} {text(short_name(loop.symbol))}'
        f'<small class="faint">{text(place_of(loop))}</small></h2>'
    )
    if loop.summary:
        yield f'<p class="{_TONES[loop.verdict]}">{text(loop.summary)}</p>'
    for hazard in loop.hazards:
        remedy = f"<p>{text(hazard.remedy)}</p>" if hazard.remedy else ""
        yield (
            f'<div class="hazard" style="border-color:{_PARTS[hazard.kind]}"><p><b>{hazard.kind}</b>: about '
            f'{hazard.share:.0%} of its time <span class="faint">({hazard.basis})</span></p>'
            f"<p>{text(hazard.evidence)}</p>{remedy}</div>"
        )
    counts = [plural(loop.samples, "sample"), *(f"{count:,} {name}" for name, count in loop.counters.items())]
    yield f'<p class="faint">{text(", ".join(counts))}</p>'
    hot, every = hot_lines(loop) if number <= _OPEN else set(), set(range(len(loop.listing)))
    if hot:
        yield from _listing(loop, hot)
    if hot != every:
        yield f"<details><summary>All {plural(len(every), 'instruction')}</summary>"
        yield from _listing(loop, every)
        yield "</details>"
    yield "</section>"


def _parts(report: ProfileReport, title: str) -> Iterator[str]:
    time = f" in {report.seconds:.2f} s" if report.seconds else ""
    yield f"<h1>{text(title)}</h1>"
    if report.command[1:]:
        yield f'<p class="mono">{text(shlex.join(report.command))}</p>'
    yield f'<p class="faint">{plural(report.samples, "sample")} of {plural(report.threads, "thread")}{time}</p>'
    yield from (f'<p class="note">{text(note)}</p>' for note in report.notes)
    if report.samples:
        yield from _chart(report)
    for number, loop in enumerate(report.loops, 1):
        yield from _section(number, loop)
    if report.functions:
        yield '<section><h2>Functions</h2><table class="functions">'
        for function in report.functions[:_FUNCTIONS]:
            name = short_name(function.symbol) if function.symbol else function.name
            yield (
                f'<tr><td class="number">{function.share:.1%}</td><td title="{text(function.name)}">{text(name)}</td>'
                f'<td class="faint">{text(os.path.basename(function.module))}</td></tr>'
            )
        yield "</table></section>"


def profile_page(report: ProfileReport) -> str:
    title = f"Profile of {report.command[0]}"
    return page(title, _parts(report, title), _STYLE)
