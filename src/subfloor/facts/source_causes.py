"""Why a loop of C or C++ stayed scalar, in its own names. It parses the source, so it is for what will be shown."""

import os
import shlex
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from subfloor.facts.advice import lack_of_vectors
from subfloor.facts.common import callee_name
from subfloor.facts.cpu import judged, special_case
from subfloor.facts.evidence import as_operand
from subfloor.facts.registry import Observed
from subfloor.facts.scope import Scope
from subfloor.host import cache
from subfloor.host.files import is_scratch, read_text, stamp_of
from subfloor.model.debug import Frames, Location
from subfloor.model.errors import SubfloorError, Unknown
from subfloor.model.names import is_toolchain_file, short_name
from subfloor.model.program import Build, Input

if TYPE_CHECKING:
    from subfloor.analysis.source.c.parser import Dialect, File


class _Asked(NamedTuple):
    build: Build
    places: Frames
    symbol: str
    called: tuple[str, ...]


_latest: deque[_Asked] = deque(maxlen=8)


@lru_cache(maxsize=1)
def _parsed(path: str, text: str, dialect: "Dialect", symbols: tuple[str, ...], stamps: tuple[str, ...]) -> "File":
    from subfloor.analysis.source.c.parser import File

    return File(path, text, dialect, None, symbols)


@lru_cache(maxsize=1)
def _header(main: "File", path: str, text: str, symbols: tuple[str, ...]) -> "File":
    return main.header(path, text, symbols)


def _is_input(build: Build, path: str) -> bool:
    return path == os.path.realpath(build.source)


def is_patchable(build: Build, path: str) -> bool:
    """The file that was built, or a header or module of its own project."""
    if build.is_package:
        return path.endswith(".rs") and path.startswith(os.path.dirname(os.path.realpath(build.source)) + os.sep)
    return _is_input(build, path) or (not is_toolchain_file(path) and path in map(os.path.realpath, build.read))


def cause_at(build: Build, places: Frames, symbol: str, called: Sequence[str]) -> str:
    """Of the loop on a line, as it was inlined into that function, where it calls these. Empty if nothing shows one."""
    path, text = places[0].file, read_text(places[0].file) or ""
    line, *calls = (place.line for place in places)
    symbols = (symbol,) if "<" in short_name(symbol) else ()
    main = text if _is_input(build, path) else read_text(build.source) or ""
    stamps = tuple(stamp_of(other) for other in build.read[1:] if os.path.exists(other))

    def found() -> bytes:
        from subfloor.analysis.source.c.causes import explanation
        from subfloor.analysis.source.c.parser import dialect_of
        from subfloor.analysis.source.c.settings import settings_of

        with suppress(Unknown, SubfloorError, RecursionError):
            file = _parsed(build.source, main, dialect_of(build), symbols, stamps)
            file = file if _is_input(build, path) else _header(file, path, text, symbols)
            instances = file.loops_on(line, [symbol], calls)
            said = explanation(instances, settings_of(build), called, file.cold_among([symbol]))
            return said.encode(errors="replace")
        return b""

    from subfloor.facts.sweep.cache import analysis_version

    asked = os.path.abspath(build.source), line, calls, symbol, *called
    key = cache.key("cause", analysis_version(), main, text, repr(asked), *build.command, *stamps)
    return cache.remembered(key, found).decode()


def foresee_causes(given: Input) -> None:
    """While an edit compiles, ask of its text what was asked of the version before. The same questions are likely."""
    path = os.path.realpath(given.path)
    for build, (place, *callers), symbol, called in dict.fromkeys(_latest):
        is_alike = build.request == given.words() and os.path.basename(build.source) == os.path.basename(given.path)
        if is_alike and _is_input(build, place.file):
            cause_at(build._replace(source=given.path), (place._replace(file=path), *callers), symbol, called)
    _latest.clear()


def explained(scope: Scope, seen: Observed) -> Observed:
    """What was seen of `vectorized`, with the cause that the source shows and the command that tries remedies."""
    build, body = scope.build, scope.body
    if seen.value is not False or not build or not build.command or scope.refusal:
        return seen
    try:
        loop = judged(scope)[1]
    except Unknown:
        return seen
    origin = body.origins.of.get(loop) if loop else None
    if not (loop and origin and origin.loop and is_patchable(build, origin.file)) or lack_of_vectors(scope):
        return seen
    called = sorted({callee_name(scope, call) for call in body.control.calls if call.at in loop.indices})
    place = Location(origin.file, origin.line)
    _latest.append(asked := _Asked(build, (place, *origin.callers), scope.function.symbol, tuple(called)))
    in_source = cause_at(*asked)
    cause = " ".join(filter(None, (special_case(scope, loop), in_source)))
    command = offer(build, place)
    if command and " may overlap " in cause:
        cause += " If it never does, fix can be told with --assume no-overlap."
    return seen._replace(advice=f"{cause or seen.advice} {command}".strip())


def fix_command(build: Build, place: Location, *more: str) -> list[str]:
    """For a loop of the file that was built, or of one of its headers."""
    line = f"{os.path.basename(place.file)}:" * (not _is_input(build, place.file)) + str(place.line)
    return ["subfloor", "fix", as_operand(build.source), "--line", line, *more, *build.request]


def offer(build: Build, place: Location, *more: str) -> str:
    return "" if is_scratch(build.source) else f"To try remedies: {shlex.join(fix_command(build, place, *more))}"
