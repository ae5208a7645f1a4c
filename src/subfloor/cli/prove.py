from functools import partial
from typing import Annotated, NamedTuple

from subfloor import toolchains
from subfloor.cli.options import Answer, Path
from subfloor.model.errors import SubfloorError
from subfloor.model.program import Input
from subfloor.operations.fields import Option
from subfloor.operations.options import BuildOptions
from subfloor.operations.prove import ProveRequest, prove
from subfloor.views.superopt import prove_rows


class Options(NamedTuple):
    path: Path
    build: BuildOptions
    other: Annotated[str | None, Option("OTHER", "the file of the second function, if it is another")] = None
    functions: Annotated[
        tuple[str, ...], Option("-f --function NAME", "of both, or of the first and then the second")
    ] = ()


def answer(asked: partial[ProveRequest], options: Options) -> Answer:
    names = options.functions or [None]
    if len(names) > 2 or (len(names) < 2 and not options.other):
        raise SubfloorError("Name two functions: FILE -f FIRST -f SECOND, or FILE OTHER -f NAME.")
    paths = options.path, options.other or options.path
    # Compiler flags are for the side that is compiled, where the other is assembly or already built.
    is_compiled = [toolchains.language_of(path) in ("c", "c++", "rust") for path in paths]
    left, right = (
        options.build.input(p) if c or not any(is_compiled) else Input(p)
        for p, c in zip(paths, is_compiled, strict=True)
    )
    report = prove(asked(left, right, names[0], names[-1]))
    return Answer(report, prove_rows(report))
