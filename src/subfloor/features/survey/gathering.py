"""The sites of a program's functions, found side by side and remembered."""

from collections.abc import Sequence
from functools import partial

from subfloor.facts.scope import Scope
from subfloor.facts.selection import Selector
from subfloor.facts.sweep import seconds_for
from subfloor.facts.sweep.memoization import Topic, afresh, memoized, require_no_address
from subfloor.facts.sweep.places import Move, Moved
from subfloor.features.inspect.summary import not_decoded
from subfloor.features.survey.choice import is_carried, library_of
from subfloor.features.survey.copies import Copy, Depth, Found
from subfloor.features.survey.parts import Part
from subfloor.features.survey.set_up import only_at_load
from subfloor.features.survey.sites import COLD, Surveyed, survey_function
from subfloor.model.grouping import grouped
from subfloor.model.program import Function, Program

_SECONDS_TO_REDO = 2


def _moved(surveyed: Surveyed, scope: Scope, move: Move) -> Surveyed:
    if surveyed.unread:
        raise Moved
    require_no_address(*(name for site in surveyed.sites for name in site.called))
    require_no_address(*(loss.summary for site in surveyed.sites for loss in site.losses))
    return surveyed


def copies_in(part: Part, program: Program, functions: Sequence[Function], depth: Depth) -> Found:
    selector, build = Selector(program), program.build and program.build._replace(remarks=(), warnings=())
    topic = Topic(f"survey {depth}", partial(survey_function, selector, depth), _moved)
    found = Found([], list(program.unread), len(functions))
    # A project's file is remembered as a whole, and an edit changes the lines of all its functions.
    if part.command:
        answers = afresh(selector, functions, [topic])
    else:
        is_slow = sum(map(seconds_for, functions)) > _SECONDS_TO_REDO
        answers = memoized(selector, functions, [topic], outlives_edits=is_slow)
    by_function = {function: surveyed for function, (surveyed,) in zip(functions, answers, strict=True)}
    losing = grouped((f.unit, f) for f, surveyed in by_function.items() if any(site.losses for site in surveyed.sites))
    once = {function for unit, own in losing.items() for function in only_at_load(unit, own)}
    for function, surveyed in by_function.items():
        if surveyed.unread:
            found.unread.append(not_decoded(function, surveyed.unread))
        if surveyed.sites:
            unit = function.unit
            about = function.symbol, function.size, surveyed.written_in, unit.target.name, unit.target.is_gpu
            home = unit.origin, library_of(unit), is_carried(unit, program), part, build
            sites = (site._replace(cycles=site.cycles * COLD) if function in once else site for site in surveyed.sites)
            found.copies.extend(Copy(site, *about, *home) for site in sites)
    return found
