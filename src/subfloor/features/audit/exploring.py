"""The callees of all that loading may run, found on every core.

A worker that starts has decoded nothing yet, so each follows calls onward by itself for a while, and few are started.
"""

import mmap
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from subfloor.features.audit.calls import Exits, Linker, Routine
from subfloor.formats.image import UNPLACED
from subfloor.host.parallel import each
from subfloor.model.instruction import Form

_SECONDS_PER_BYTE = 3e-6
_ONWARD_BYTES = 1 << 17  # How much code is read from one start.
_LOAD_TIME_SHARE = 0.02  # About so much of a library's code may run at load.
_CLAIMS = (1 << 22) - 3


class _Survey(NamedTuple):
    library: int
    address: int
    census: Mapping[Form, int] | None
    called_names: set[str]
    exits: Exits


class _Wave:
    def __init__(self, linker: Linker, starts: Sequence[Routine], known: set[Routine]) -> None:
        self._numbers = {library: number for number, library in enumerate(linker.libraries)}
        self._known = known
        # Workers share this. A race costs double work, and what a clash leaves out starts the next wave.
        self._claims = mmap.mmap(-1, _CLAIMS)
        for routine in starts:
            self._claim(routine)

    def _claim(self, routine: Routine) -> bool:
        place = hash((self._numbers[routine.library], routine.address)) % _CLAIMS
        is_free, self._claims[place] = not self._claims[place], 1
        return is_free

    def onward(self, start: Routine) -> list[_Survey]:
        found, pending, room = [], deque([start]), _ONWARD_BYTES
        while pending and room > 0:
            routine = pending.popleft()
            if routine is start or (routine not in self._known and self._claim(routine)):
                place = self._numbers[routine.library], routine.address
                found.append(_Survey(*place, routine.census, routine.called_names, routine.exits))
                pending += routine.callees
                room -= routine.function.size
        return found


def explore(linker: Linker, starts: Iterable[Routine]) -> None:
    wave, known = list(dict.fromkeys(starts)), set[Routine]()
    for library in linker.libraries:  # Each worker would otherwise index the symbols for itself.
        library.unit.names_at(UNPLACED)
    code = sum(len(part.data) for library in linker.libraries for part in library.image.segments if part.executable)
    while wave:
        onward = min(_LOAD_TIME_SHARE * code / len(wave), _ONWARD_BYTES)
        results = each(
            _Wave(linker, wave, known).onward,
            wave,
            what="Following calls at load",
            name=lambda routine: routine.function.short_name,
            seconds=lambda routine: (routine.function.size + onward) * _SECONDS_PER_BYTE,  # noqa: B023
        )
        fresh = []
        for survey in (survey for result in results for survey in result):
            fresh.append(routine := linker.at(linker.libraries[survey.library], survey.address))
            routine.census, routine.called_names, routine.exits = survey.census, survey.called_names, survey.exits
        known.update(fresh)
        wave = list(dict.fromkeys(callee for caller in fresh for callee in caller.callees if callee not in known))
