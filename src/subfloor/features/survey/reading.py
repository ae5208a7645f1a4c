"""Each part of a project built and read, side by side. One that has not changed is not built again."""

import contextlib
import os
import pickle
import re
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from subfloor import toolchains
from subfloor.facts.sweep.cache import analysis_version, pack, unpack
from subfloor.features.survey.choice import Choice, worth_reading
from subfloor.features.survey.copies import Depth, Found
from subfloor.features.survey.parts import Part
from subfloor.features.survey.stamps import Stamps
from subfloor.host import cache
from subfloor.host.parallel import each
from subfloor.loading import load
from subfloor.model.errors import SubfloorError
from subfloor.model.program import Build, Unread
from subfloor.toolchains.build_cache import is_older

_SECONDS_A_FILE, _SECONDS_A_BYTE = 0.3, 2e-5  # They only decide how work is shared out.
_CLOCK_STEP = 20_000_000  # Nanoseconds by which a file's time may lag.


class Read(NamedTuple):
    found: Found
    build: Build | None
    notes: tuple[str, ...] = ()


def _size(part: Part) -> int:
    return os.path.getsize(part.input.path) if os.path.isfile(part.input.path) else 0


def _first_error(message: str) -> str:
    lines = [line.strip() for line in message.splitlines() if line.strip()]
    return next((line for line in lines[1:] if re.search(r"\berror\b", line, re.IGNORECASE)), " ".join(lines[:2]))


def _failed(part: Part, reason: str) -> Read:
    return Read(Found([], [Unread(part.input.path, _size(part), reason)], 0), None)


def _notes(part: Part, build: Build | None) -> list[str]:
    """That a file's flags come from the database goes without saying here."""
    obvious = part.command.note if part.command and not part.command.unity else None
    return [note for note in build.notes if note != obvious] if build else []


def _analysis() -> Callable[..., Found]:
    """It is got ready while a compiler runs, and not at all if nothing has changed."""
    from subfloor.features.survey.gathering import copies_in

    analysis_version()
    return copies_in


def _warm_up(part: Part) -> None:
    """Cargo leaves a core idle at first, and what is imported by then each worker need not import again."""
    _analysis()
    if toolchains.language_of(part.input.path) == "cargo":
        from subfloor.analysis.source import rust  # noqa: F401
        from subfloor.host import worker  # noqa: F401


class _Reader:
    def __init__(self, depth: Depth, is_alone: bool) -> None:
        self._depth, self._is_alone = depth, is_alone
        self._stamps, self._started = Stamps(), time.time_ns()

    def _name(self, part: Part, depth: Depth) -> str:
        return cache.key("survey", analysis_version(), os.getcwd(), repr((part, depth)))

    def _stamp(self, part: Part, build: Build | None) -> str | None:
        if not (build and part.command):
            return None
        return self._stamps.of(build, part.command.folder, part.input.cc or part.command.compiler)

    def remembered(self, part: Part) -> Read | None:
        for depth in dict.fromkeys((self._depth, self._depth._replace(is_brief=False))):
            with contextlib.suppress(pickle.UnpicklingError):
                if part.command and (stored := cache.get(self._name(part, depth))):
                    stamp, read = unpack(stored)
                    if stamp == self._stamp(part, read.build):
                        return Read._make(read)
        return None

    def read(self, part: Part) -> Read:
        if part.problem:
            return _failed(part, part.problem)
        try:
            program = load(part.input, part.command, lines_only=True, meanwhile=lambda: _warm_up(part))
            choice = Choice(program.functions) if self._depth.reads_all else worth_reading(program)
            # A library takes long to read, so it is read once for every kind of report.
            found = _analysis()(part, program, choice.functions, self._depth if program.build else Depth())
        except SubfloorError as error:
            if self._is_alone:
                raise
            return _failed(part, _first_error(str(error)))
        # Only plain records cross to another process or the cache.
        unread = [part._replace(target=None) for part in found.unread]
        build = program.build and program.build._replace(remarks=())
        read = Read(found._replace(unread=unread), build, (*_notes(part, build), *choice.notes))
        is_whole = not any(unit.failure for unit in program.units)
        # A file that was saved meanwhile may not be the one that was compiled.
        is_settled = read.build and is_older(read.build.read, self._started - _CLOCK_STEP)
        if is_whole and is_settled and (stamp := self._stamp(part, read.build)):
            cache.put(self._name(part, self._depth), pack((stamp, read)))
        return read


def read_all(parts: Sequence[Part], depth: Depth) -> list[Read]:
    reader = _Reader(depth, len(parts) == 1)
    known = {part: read for part in parts if (read := reader.remembered(part))}
    missing = sorted((part for part in parts if part not in known), key=_size, reverse=True)
    if len(missing) > 1:  # Once, for all the workers.
        _analysis()
    fresh = each(
        reader.read,
        missing,
        what=f"Building and reading {len(missing):,} of {len(parts):,} files",
        name=lambda part: part.input.path,
        seconds=lambda part: _SECONDS_A_FILE + _SECONDS_A_BYTE * _size(part),
    )
    known.update(zip(missing, fresh, strict=True))
    return [known[part] for part in parts]
