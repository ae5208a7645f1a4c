"""One row for each source loop or kernel, best first."""

import os
import re
from collections.abc import Hashable, Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

from subfloor.features.survey.copies import Copy
from subfloor.features.survey.losses import saved
from subfloor.model.debug import Location
from subfloor.model.grouping import grouped
from subfloor.model.names import is_toolchain_file, short_name, unclone

_VENDORED = re.compile(r"(^|/)(third[-_]?party|3rd[-_]?party|vendor(ed)?|extern(al)?s?|_?deps|subprojects|\.cargo)/")
_AUXILIARY = re.compile(r"(^|/)(tests?|testing|examples?|samples?|bench(es|marks?)?|fuzz\w*)/|(^|/)test[-_]")
_STANDARD = re.compile(r"<?(std|core|alloc|__gnu_cxx|hashbrown|gimli|addr2line|miniz_oxide|rustc_demangle)::")


class Owner(IntEnum):
    PROJECT = 0
    TESTS = 1  # Or examples.
    DEPENDENCY = 2


class Folded(NamedTuple):
    worst: Copy
    place: Location | None
    owner: Owner
    copies: int
    affected: int  # The copies that have a finding.
    share: float | None  # Of the samples.
    gain: float  # With a profile, the share of the time that might be saved; else cycles for each call.

    @property
    def is_at_home(self) -> bool:
        """Whether it is written in the very file that was built."""
        return self.place is not None and self.place.file == os.path.realpath(self.worst.part.input.path)


def owner_of(file: str, root: str) -> Owner:
    inside = file.removeprefix(os.path.join(root, "")) if root else file
    is_outside = bool(root) and inside == file
    if is_outside or _VENDORED.search(inside) or (not root and is_toolchain_file(file)):
        return Owner.DEPENDENCY
    return Owner.TESTS if root and _AUXILIARY.search(inside) else Owner.PROJECT


def placed(copy: Copy, root: str) -> tuple[Location | None, Owner]:
    """A loop in a dependency's header is the project's where the project calls it."""
    places = [(place, owner_of(place.file, root)) for place in copy.site.places]
    if copy.is_carried:
        return places[0][0] if places else None, Owner.DEPENDENCY
    if not places:
        return None, Owner.DEPENDENCY if _STANDARD.match(short_name(copy.symbol)) else Owner.PROJECT
    return next((pair for pair in places if pair[1] is not Owner.DEPENDENCY), places[0])


def _key(copy: Copy, place: Location | None, is_timed: bool) -> Hashable:
    name = short_name(unclone(copy.symbol))
    family = name.partition("<")[0] or name
    if copy.is_kernel:
        return family, place
    if not place and not is_timed and copy.site.losses:  # Rows that nothing tells apart would crowd out the rest.
        return family, copy.site.losses[0].kind
    # Without lines, only the same code under the same name is known to be the same loop.
    return place or (name, copy.size, copy.site.spans)


def ranked(copies: Sequence[Copy], root: str, shares: Mapping[int, float] | None) -> list[Folded]:
    """`shares` goes by the position of a copy."""
    places = [placed(copy, root) for copy in copies]

    def static(number: int) -> float:
        return copies[number].site.cycles * saved(copies[number].site.losses)

    def measured(number: int) -> float:
        return (shares or {}).get(number, 0) * saved(copies[number].site.losses)

    rows = []
    for numbers in grouped((_key(copy, places[n][0], shares is not None), n) for n, copy in enumerate(copies)).values():
        # Of a loop that ran, the copies that did not run say nothing.
        telling = [number for number in numbers if shares and shares.get(number)] or numbers
        worst = max(telling, key=lambda number: (measured(number), static(number), -number))
        is_timed = shares is not None and not copies[worst].is_kernel
        share = sum(shares.get(number, 0) for number in numbers) if is_timed and shares is not None else None
        affected = sum(bool(copies[number].site.losses) for number in numbers)
        gain = sum(map(measured, numbers)) if is_timed else static(worst)
        rows.append(Folded(copies[worst], *places[worst], len(numbers), affected, share, gain))

    def order(row: Folded) -> tuple[bool, float, Owner, float, float]:
        site = row.worst.site
        time_saved = 0 if row.share is None else row.gain
        return not site.losses, -time_saved, row.owner, -site.cycles * saved(site.losses), -(row.share or 0)

    return sorted(rows, key=order)
