"""The checks that are written down: in the configuration, and in the comments of what it names."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress

from subfloor.facts.expression import Expectation
from subfloor.facts.selection import Selector
from subfloor.features.check.configuration import Entry
from subfloor.features.check.judge import Judge, demand, is_line
from subfloor.features.check.launched import launched
from subfloor.features.check.results import CheckReport, at
from subfloor.loading import is_built, load
from subfloor.model.errors import SubfloorError
from subfloor.model.program import Input


def _for_input(given: Input, entries: Sequence[Entry]) -> list[Entry]:
    """What the command line says overrides the configuration."""
    said = {field: value for field, value in given._asdict().items() if value not in (None, (), "")}
    said |= {"project": ""} if given.project == "" else {}
    own = (entry for entry in entries if os.path.realpath(entry.input.path) == os.path.realpath(given.path))
    return [
        entry._replace(input=entry.input._replace(**said)._replace(launch=given.launch.over(entry.input.launch)))
        for entry in own
    ]


def _by_input(named: Input | None, configured: Sequence[Entry]) -> dict[Input, list[Entry]]:
    """Each build to make, with its checks."""
    found: dict[Input, list[Entry]] = {}
    for given in named.for_each_target() if named else [None]:
        entries = _for_input(given, configured) if given else configured
        for entry in entries:
            found.setdefault(entry.input, []).append(entry)
        if given and not entries:
            found[given] = []
    return found


def _judge_entry(judge: Judge, selector: Selector, entry: Entry, names: Sequence[str] = ()) -> None:
    with at(entry.where):
        wanted = demand(selector, [Expectation(text) for text in entry.expectations], entry.functions, entry.line)
    if names:
        kept = set(selector.functions(names))
        wanted = wanted._replace(functions=[f for f in wanted.functions if f in kept], is_open=False, is_narrowed=True)
    judge.add(selector, wanted._replace(where=entry.where))


def _judge_input(
    judge: Judge, source: Input, entries: Sequence[Entry], names: Sequence[str] = (), line: str | None = None
) -> None:
    with at(entries[0].where if entries else ""):
        selector = launched(load(source), source)
    written = judge.add_comments(selector, source, names, line)
    for entry in {entry._replace(where=""): entry for entry in entries}.values():
        if not entry.expectations and not written:
            raise SubfloorError(f"{entry.where}: it has no 'expect', and {source.path} has no `subfloor:` comment.")
        if entry.expectations and is_line(line, entry.line):
            _judge_entry(judge, selector, entry, names)


def _settle(judge: Judge, others: Iterable[Input]) -> None:
    """Refuse the comments that were not judged, but for those whose code another configured build has."""
    for source in dict.fromkeys(others):
        with suppress(SubfloorError):  # That is told when its own turn comes.
            if judge.absent and not is_built(source.path):
                judge.excuse(Selector(load(source)), source)
    if faults := judge.faults():
        raise SubfloorError("\n".join(faults))


def check_all(
    named: Input | None, configured: Sequence[Entry], names: Sequence[str], line: str | None, cite_limit: int | None
) -> CheckReport:
    """The comments and configured checks of one input, or else of every input that is configured."""
    judge, by_input = Judge(cite_limit), _by_input(named, configured)
    for source, entries in by_input.items():
        _judge_input(judge, source, entries, names, line)
    _settle(judge, (entry.input for entry in configured if entry.input not in by_input))
    return judge.report


def check_entry(entry: Entry, cite_limit: int | None = None) -> CheckReport:
    """One configured check on its own, without its input's comments."""
    judge = Judge(cite_limit)
    with at(entry.where):
        selector = launched(load(entry.input), entry.input)
    _judge_entry(judge, selector, entry)
    return judge.report


def check_with_comments(entry: Entry, configured: Sequence[Entry], cite_limit: int | None = None) -> CheckReport:
    """One of the configured checks, and its input's comments."""
    judge = Judge(cite_limit)
    _judge_input(judge, entry.input, [entry])
    _settle(judge, (other.input for other in configured if other.input != entry.input))
    if not judge.report.results:
        raise SubfloorError(f"{entry.where}: it has no 'expect', and none of the comments is about its code.")
    return judge.report
