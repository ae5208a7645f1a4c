"""The flags that `agent` and `mcp` share."""

import os
from typing import Annotated, NamedTuple

from subfloor.agent.tool import Native, Rules
from subfloor.loading import is_built
from subfloor.model.errors import SubfloorError
from subfloor.model.program import Input
from subfloor.operations.fields import Bounds, Option
from subfloor.operations.options import DURATION

_USUAL = Rules("")


class Offer(NamedTuple):
    path: str
    prototype: str


class ToolOptions(NamedTuple):
    tools: Annotated[tuple[str, ...], Option("--tools NAMES", "offer only these, such as dot,check, or all")] = ()
    natives: Annotated[
        tuple[Offer, ...], Option("--native FILE PROTOTYPE", "offer a function of yours, which the model may then run")
    ] = ()
    allow_run: Annotated[bool, Option("--allow-run", "offer the tools that run code, which may be the model's own")] = (
        False
    )
    folder: Annotated[str, Option("--folder FOLDER", "where the model's paths must stay")] = os.curdir
    toolchains: Annotated[tuple[str, ...], Option("--toolchain FOLDER", "another that compilers may read")] = ()
    tool_timeout: Annotated[float, Option("--tool-timeout SECONDS", "for a call", bounds=DURATION)] = _USUAL.seconds
    result_size: Annotated[int, Option("--result-size N", "characters a page", bounds=Bounds(least=200))] = _USUAL.page
    flags: Annotated[tuple[str, ...], Option("--", "goes to the compiler of the --native files")] = ()


def rules_of(options: ToolOptions) -> Rules:
    names = tuple(dict.fromkeys(name for text in options.tools for name in text.replace(",", " ").split()))
    if options.tools and not set(names) - {"more"}:
        raise SubfloorError("--tools is empty. Name some, such as dot,check, or leave it out.")
    for folder in (options.folder, *options.toolchains):
        if not os.path.isdir(folder):
            raise SubfloorError(f"{folder} is not a folder. Check the path.")
    if options.flags and not options.natives:
        raise SubfloorError("Compiler flags apply to --native files only; the model chooses its own. Leave them out.")
    natives = []
    for path, prototype in options.natives:
        from subfloor.agent.native import require

        flags = () if is_built(path) else options.flags
        natives.append(Native(Input(os.path.abspath(path), flags=flags, folder=os.getcwd()), prototype))
        require(natives[-1])
    return Rules(
        os.path.realpath(options.folder),
        names,
        tuple(natives),
        options.allow_run,
        options.tool_timeout,
        options.result_size,
        tuple(map(os.path.realpath, options.toolchains)),
    )
