"""Why a loop of C or C++ stayed scalar, in its own names. It parses the source, so it is for what will be shown."""

import os
import shlex
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING

from subfloor.facts.advice import lack_of_vectors
from subfloor.facts.common import callee_name
from subfloor.facts.cpu import judged, special_case
from subfloor.facts.evidence import as_operand
from subfloor.facts.registry import Observed
from subfloor.facts.scope import Scope
from subfloor.host import cache
from subfloor.host.files import is_scratch, stamp_of
from subfloor.model.errors import SubfloorError, Unknown
from subfloor.model.program import Build

if TYPE_CHECKING:
    from subfloor.analysis.source.c.parser import File


@lru_cache(maxsize=1)
def _parsed(build: Build, text: str, stamps: tuple[str, ...]) -> "File":
    from subfloor.analysis.source.c.parser import File, dialect_of

    return File(build.source, text, dialect_of(build))


def cause_at(build: Build, text: str, line: int, called: Sequence[str]) -> str:
    """Of the loop on a line of the file that was built, whose machine code calls these. Empty if nothing shows one."""
    headers = (path for path in build.read[1:] if os.path.exists(path))
    stamps = tuple(map(stamp_of, headers))

    def found() -> bytes:
        from subfloor.analysis.source.c.causes import explanation
        from subfloor.analysis.source.c.settings import settings_of

        with suppress(Unknown, SubfloorError, RecursionError):
            if place := _parsed(build, text, stamps).loop_on(line):
                return explanation(*place, settings_of(build), called).encode(errors="replace")
        return b""

    return cache.remembered(cache.key("cause", text, str(line), *build.command, *stamps, *called), found).decode()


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
    if (
        not (loop and origin and origin.loop)
        or origin.file != body.sources.real(build.source)
        or lack_of_vectors(scope)
    ):
        return seen
    called = sorted({callee_name(scope, call) for call in body.control.calls if call.at in loop.indices})
    text = "\n".join(body.sources.lines(origin.file) or ())
    cause = " ".join(filter(None, (special_case(scope, loop), cause_at(build, text, origin.line, called))))
    command = offer(build, origin.line)
    if command and " may overlap " in cause:
        cause += " If it never does, fix can be told with --assume no-overlap."
    return seen._replace(advice=f"{cause or seen.advice} {command}".strip())


def fix_command(build: Build, line: int, *more: str) -> list[str]:
    """For a loop of the file that was built."""
    return ["subfloor", "fix", as_operand(build.source), "--line", str(line), *more, *build.request]


def offer(build: Build, line: int, *more: str) -> str:
    return "" if is_scratch(build.source) else f"To try remedies: {shlex.join(fix_command(build, line, *more))}"
