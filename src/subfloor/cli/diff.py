from functools import partial
from typing import Annotated, NamedTuple

from subfloor.cli.options import Answer, Jobs, Json
from subfloor.host.shell_words import split_words
from subfloor.loading import is_built
from subfloor.model.errors import SubfloorError
from subfloor.model.launch import parse_launch
from subfloor.model.program import Input
from subfloor.operations.diff import DiffRequest, diff
from subfloor.operations.fields import Option
from subfloor.operations.options import KernelOptions
from subfloor.views.diff import rows

_SIDES = ("left", "right")
_LISTED, _LISTED_WHEN_NAMED = 12, 40
_ANALYSED_BYTES = 400_000


class Options(NamedTuple):
    first: Annotated[str, Option("A", "source or a built file")]
    code: KernelOptions
    second: Annotated[str | None, Option("B", "what to compare it with (default: A, built another way)")] = None
    left_flags: Annotated[
        tuple[str, ...],
        Option("--left FLAGS", "compiler flags for the left alone, after the shared ones", is_verbatim=True),
    ] = ()
    left_cc: Annotated[str | None, Option("--left-cc COMPILER", "in place of --cc, for the left")] = None
    left_target: Annotated[str | None, Option("--left-target TARGET", "in place of --target, for the left")] = None
    left_block: Annotated[str | None, Option("--left-block X[,Y[,Z]]", "in place of --block, for the left")] = None
    right_flags: Annotated[
        tuple[str, ...],
        Option("--right FLAGS", "compiler flags for the right alone, after the shared ones", is_verbatim=True),
    ] = ()
    right_cc: Annotated[str | None, Option("--right-cc COMPILER", "in place of --cc, for the right")] = None
    right_target: Annotated[str | None, Option("--right-target TARGET", "in place of --target, for the right")] = None
    right_block: Annotated[str | None, Option("--right-block X[,Y[,Z]]", "in place of --block, for the right")] = None
    verbose: Annotated[bool, Option("-v --verbose", "show every function, fact and instruction")] = False
    summary: Annotated[bool, Option("--summary", "leave out the listings")] = False
    jobs: Jobs = None
    json: Json = False


def _input(options: Options, side: str, path: str, other: str) -> Input:
    shared = options.code.input(path)
    if is_built(path) and not is_built(other):  # The shared flags are for the side that is compiled.
        shared = shared._replace(cc=None, flags=())
    flags = [flag for text in getattr(options, f"{side}_flags") for flag in split_words(text, f"--{side}")]
    cc, target = getattr(options, f"{side}_cc"), getattr(options, f"{side}_target")
    shared = shared._replace(launch=parse_launch(getattr(options, f"{side}_block")).over(shared.launch))
    return shared._replace(cc=cc or shared.cc, target=target or shared.target, flags=(*shared.flags, *flags))


def answer(asked: partial[DiffRequest], options: Options) -> Answer:
    paths = options.first, options.second or options.first
    request = asked(_input(options, "left", *paths), _input(options, "right", *reversed(paths)))
    differs = any(getattr(options, s + end) for s in _SIDES for end in ("_flags", "_cc", "_target"))
    if not (options.second or request.right_function or differs):
        raise SubfloorError(
            "There is nothing to compare it with. Give a second file, or say how the two builds differ: "
            "--left=-O2 --right=-O3, --right-cc clang, or --right-target x86-64-v3."
        )
    if request.right_line and not request.line:
        raise SubfloorError("--right-line says where a loop has moved to. Give its old line with --line.")
    limit = None if options.verbose else _LISTED_WHEN_NAMED if request.functions else _LISTED
    is_whole = options.verbose or options.json or request.functions
    listing_limit, facts_limit = 0 if options.summary else limit, None if is_whole else _ANALYSED_BYTES
    report = diff(request._replace(listing_limit=listing_limit, facts_limit=facts_limit))
    return Answer(report, rows(report, options.verbose))
