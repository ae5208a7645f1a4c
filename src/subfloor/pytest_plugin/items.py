"""Configured expectations and locked inputs as pytest's tests. Collecting them compiles nothing."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from subfloor.features.check import configuration
from subfloor.features.check.configured import check_entry, check_with_comments
from subfloor.features.check.results import CheckReport
from subfloor.features.lock import store
from subfloor.features.lock.records import Lock, LockedInput
from subfloor.model.errors import SubfloorError
from subfloor.operations.locked import check_entries
from subfloor.views import check, lock
from subfloor.views.text import Row, harmless, harmless_lines, no_command, plain

_SHOWN = 20


class _Result(NamedTuple):
    status: int
    rows: Iterable[Row]


_Test = Callable[[], _Result]


class _Case(NamedTuple):
    input: str
    details: list[str | None]  # What tells it from that input's others.
    test: _Test


class Verdicts(pytest.Item):
    def __init__(self, *, test: _Test, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._test = test
        self.add_marker("subfloor")

    def runtest(self) -> None:
        with contextlib.chdir(self.path.parent):
            try:
                status, rows = self._test()
                text = plain(rows)
            except SubfloorError as error:
                status, text = 2, harmless_lines(str(error))
        if status:  # Unknown fails too.
            pytest.fail(text, pytrace=False)
        self.add_report_section("call", "subfloor", text)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


class _File(pytest.File):
    def tests(self) -> Iterator[_Case]:
        raise NotImplementedError

    def collect(self) -> Iterator[pytest.Item]:
        try:
            with contextlib.chdir(self.path.parent):
                tests = list(self.tests())
        except SubfloorError as error:
            raise self.CollectError(harmless_lines(str(error))) from None
        seen = Counter[str]()
        for path, words, test in tests:
            details = ", ".join(filter(None, words))
            seen[path + details] += 1
            details += f", {seen[path + details]}" if seen[path + details] > 1 else ""
            yield Verdicts.from_parent(self, name=no_command(harmless(f"{path}[{details}]")), test=test)


def _configured(run: Callable[[int], CheckReport]) -> _Result:
    report = run(_SHOWN)
    return _Result(report.status, check.rows(report, _SHOWN))


class ConfigurationFile(_File):
    def tests(self) -> Iterator[_Case]:
        entries = configuration.read(str(self.path))
        # Only a build shows whether an input's headers have comments, so they go with its first test.
        covered = {entry.input for entry in entries if not entry.expectations}
        for entry in entries:
            given, line = entry.input, entry.line and f"line {entry.line}"
            words = [" ".join(entry.functions), line, given.cc and Path(given.cc).name, given.target]
            for text in entry.expectations:
                alone = entry._replace(expectations=(text,))
                run = partial(check_entry, alone) if given in covered else partial(check_with_comments, alone, entries)
                covered.add(given)
                yield _Case(given.path, [*words, " ".join(text.split())], partial(_configured, run))
            if not entry.expectations:
                run = partial(check_with_comments, entry, entries)
                yield _Case(given.path, [*words, "comments"], partial(_configured, run))


def _locked(path: str, entry: LockedInput, held: Lock) -> _Result:
    report = check_entries(path, [entry], held.slack)
    return _Result(report.status, lock.locked_rows(report, _SHOWN))


class LockFile(_File):
    def tests(self) -> Iterator[_Case]:
        held = store.load(str(self.path)) or Lock({}, ())
        if not held.inputs:
            raise SubfloorError(f"{self.path.name} holds nothing to check. Add an input to it, or delete it.")
        for entry in held.inputs:
            recipe = entry.recipe
            words = [recipe.line and f"line {recipe.line}", recipe.cc and Path(recipe.cc).name, recipe.target, "locked"]
            yield _Case(recipe.path, words, partial(_locked, str(self.path), entry, held))
