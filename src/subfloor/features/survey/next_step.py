"""The command that mends a row, or else shows more of it."""

import os

from subfloor import toolchains
from subfloor.facts.evidence import as_operand
from subfloor.facts.source_causes import fix_command, is_patchable
from subfloor.features.survey.ranking import Folded
from subfloor.model.launch import Launch
from subfloor.model.names import demangle, short_name

_MAX_SELECTOR = 70


def _selector(symbol: str) -> str:
    """A name that fits on a line. A glob may take in a sibling too."""
    name = min(short_name(symbol), symbol, key=len) if "<" in demangle(symbol) else short_name(symbol)
    return name if len(name) <= _MAX_SELECTOR else f"{symbol[: _MAX_SELECTOR - 21]}*{symbol[-20:]}"


def _for_kernel(row: Folded) -> list[str]:
    copy, given = row.worst, row.worst.part.input
    is_source = toolchains.language_of(given.path) in ("cuda", "hip") and row.is_at_home
    verb = "fix" if is_source and any(loss.kind == "bank-conflicts" for loss in copy.site.losses) else "inspect"
    words = given._replace(target=given.target or copy.target).words()
    return ["subfloor", verb, as_operand(given.path), "-f", _selector(copy.symbol), *words]


def command_for(row: Folded) -> list[str]:
    copy, place, given = row.worst, row.place, row.worst.part.input
    if copy.is_kernel:
        return _for_kernel(row)
    language, kinds = toolchains.language_of(given.path), {loss.kind for loss in copy.site.losses}
    if copy.build and place and is_patchable(copy.build, place.file):
        if language in ("c", "c++") and "scalar" in kinds:
            return fix_command(copy.build, place)
        if language in ("rust", "cargo") and "bounds-check" in kinds:
            return fix_command(copy.build, place, "-e", "bounds_checks == 0")
    words = ["subfloor", "inspect", as_operand(given.path)]
    if not (place and language) or (row.copies > 1 and not row.is_at_home):
        words += ["-f", _selector(copy.symbol)]
    if place:
        words += ["--line", str(place.line) if row.is_at_home else f"{os.path.basename(place.file)}:{place.line}"]
    return [*words, *given._replace(launch=Launch()).words()]
