"""A survey as one page: a map of the project, and rows that sort and open."""

import os
import shlex
import textwrap
from collections.abc import Iterator

from subfloor.features.survey.details import Excerpt
from subfloor.model.names import short_name
from subfloor.model.wording import listed, plural
from subfloor.operations.survey import Row, SurveyReport
from subfloor.views.html import page, text
from subfloor.views.survey import basis, function_of, home_of, place_of, speedup_of, summary_of
from subfloor.views.survey_map import FAMILIES, Tile, family_of, is_timed, map_of
from subfloor.views.text import middle_cut

_MAX_ROWS = 2000
_STYLE = """
body { max-width: 76rem }
.vectors { --kind: #d1543f } .registers { --kind: #8f63d2 } .work { --kind: #d29a1e } .waiting { --kind: #2f8fce }
.none { --kind: var(--rule) }
.map { position: relative; aspect-ratio: 1100 / 340; margin: 1rem 0 .5rem; overflow: hidden }
.map > * { position: absolute; border: 1px solid var(--page); background: var(--kind) }
.map a { padding: 0 4px; color: #fff; font-size: 12px } .map a:hover { filter: brightness(1.25) }
.map .file { border-width: 2px; background: none; pointer-events: none; overflow: hidden; white-space: nowrap }
.file span { display: block; padding: 0 3px; font-size: 11px; line-height: 14px; background: var(--panel) }
.key { display: inline-block; width: .7em; height: .7em; margin-right: .35em; border-radius: 2px;
  background: var(--kind) }
.legend > span { margin-right: 1.1em; white-space: nowrap }
.cells { display: grid; grid-template-columns: 2.6rem 3fr 3.4fr 3.4fr 3.6rem 4rem; gap: .7rem; padding: .3rem .4rem }
.cells > :nth-child(n+5), .cells > :first-child { text-align: right }
.head { margin-top: 1.2rem; border-bottom: 1px solid var(--rule) }
.head button { padding: 0; border: 0; background: none; color: var(--faint); font: inherit; text-align: left;
  cursor: pointer }
details { border-bottom: 1px solid var(--rule) } summary { cursor: pointer }
summary:hover, details[open] > summary { background: var(--panel) }
.inside { padding: .3rem .4rem .8rem 3.7rem }
.beside { display: grid; grid-template-columns: 3fr 2fr; gap: .7rem }
pre { margin: .3rem 0; padding: .5rem; max-height: 24rem; overflow: auto; background: var(--panel); tab-size: 4 }
pre i { display: inline-block; width: 4.2em; color: var(--faint); font-style: normal; user-select: none }
"""
_SCRIPT = """
const rows = document.getElementById("rows");
document.querySelectorAll(".head button").forEach((button, column) => button.addEventListener("click", () => {
  const sign = button.dataset.sign = -(button.dataset.sign || (column > 3 ? 1 : -1));
  const cell = row => row.firstElementChild.children[column].textContent;
  const order = (a, b) => column > 3 ? (parseFloat(a) || 0) - (parseFloat(b) || 0)
    : a.localeCompare(b, "en", {numeric: true});
  rows.append(...[...rows.children].sort((a, b) => sign * order(cell(a), cell(b))));
}));
const open = () => document.getElementById(location.hash.slice(1))?.setAttribute("open", "");
addEventListener("hashchange", open);
open();
"""


def _tile(tile: Tile, report: SurveyReport) -> str:
    style = 'style="left:{:.3%};top:{:.3%};width:{:.3%};height:{:.3%}"'.format(*tile.box)
    if not tile.rank:
        return f'<div class="{tile.family}" {style}>{f"<span>{text(tile.label)}</span>" * bool(tile.label)}</div>'
    row = report.rows[tile.rank - 1]
    title = text(f"{tile.rank}. {short_name(row.symbol)} {place_of(row)}: {summary_of(row)}")
    return f'<a class="{tile.family}" href="#row{tile.rank}" title="{title}" {style}>{tile.label}</a>'


def _map(report: SurveyReport) -> Iterator[str]:
    yield '<div class="map">'
    yield from (_tile(tile, report) for tile in map_of(report, _MAX_ROWS))
    yield '</div><p class="legend faint">'
    for family, kinds in FAMILIES.items():
        if counts := [f"{kind} {report.kinds[kind]:,}" for kind in kinds if kind in report.kinds]:
            yield f'<span><span class="key {family}"></span>{", ".join(counts)}</span>'
    area = "share of the samples" if is_timed(report) else "instructions, with the first rows enlarged"
    yield f'<span><span class="key none"></span>no finding</span> <span>Area: {area}.</span></p>'


def _beside(excerpt: Excerpt) -> Iterator[str]:
    lines = textwrap.dedent("\n".join(excerpt.source).expandtabs(4)).split("\n") if excerpt.source else []
    source = [f"<i>{number}</i>{text(line)}" for number, line in enumerate(lines, excerpt.first_line)]
    listing = [f"<i>{line or ''}</i>{text(instruction)}" for line, instruction in excerpt.listing]
    yield '<div class="beside">'
    yield from ('<pre class="mono">' + "\n".join(lines) + "</pre>" for lines in (source, listing) if lines)
    yield "</div>"


def _row(number: int, row: Row) -> Iterator[str]:
    place = place_of(row)
    facts = ", ".join(f"{name} {str(value).lower()}" for name, value in row.facts.items() if value is not None)
    yield f'<details id="row{number}"><summary class="cells"><span class="faint">{number}</span>'
    yield f'<span class="source" title="{text(place)}">{text(os.path.basename(place) or home_of(row))}</span>'
    yield f'<span class="mono">{text(function_of(row, 40))}</span>'
    yield f'<span><span class="key {family_of(row)}"></span>{text(summary_of(row))}</span>'
    yield f"<span>{speedup_of(row)}</span><span>{'' if row.share is None else f'{row.share:.1%}'}</span></summary>"
    about = f"{middle_cut(row.function, 300)} on {row.target}: {facts}"
    yield f'<div class="inside"><p class="faint">{text(about)}</p>'
    yield f"<p>{text(row.cause)}</p>" * bool(row.cause)
    yield f'<p class="mono">{text(shlex.join(row.command))}</p>'
    yield from _beside(row.excerpt) if row.excerpt else ()
    yield "</div></details>"


def _parts(report: SurveyReport, title: str) -> Iterator[str]:
    found, built = sum(report.kinds.values()), f", built with {listed(report.compilers)}" * bool(report.compilers)
    yield f"<h1>{text(title)}</h1>"
    yield f"<p>{found:,} of {plural(report.total, 'loop or kernel', 'loops and kernels')} may gain. "
    read = f"Read {plural(report.functions, 'function')}{built}. {basis(report)}"
    yield f'<span class="faint">{text(read)}</span></p>'
    yield from (f'<p class="warning">{text(note)}</p>' for note in report.notes)
    yield from _map(report) if report.rows else ()
    titles = ("rank", "where", "function", "finding", "gain", "share" * (report.samples is not None))
    yield '<div class="cells head">' + "".join(f"<button>{name}</button>" for name in titles) + '</div><div id="rows">'
    shown = [row for row in report.rows[:_MAX_ROWS] if row.findings]
    for number, row in enumerate(shown, 1):
        yield from _row(number, row)
    yield "</div>"
    if found > len(shown):
        yield f'<p class="faint">{found - len(shown):,} more have a finding. --format csv lists them all.</p>'
    yield from ["<h2>Not read</h2>"] * bool(report.unread)
    yield from (f'<p class="unknown">{text(part.where)}: {text(part.reason)}</p>' for part in report.unread[:_MAX_ROWS])


def survey_page(report: SurveyReport) -> str:
    title = f"Survey of {os.path.basename(os.path.abspath(report.input))}"
    return page(title, _parts(report, title), _STYLE, _SCRIPT)
