from functools import partial
from typing import Annotated, NamedTuple

from subfloor.cli.options import Answer, Jobs, Json, Path
from subfloor.operations.fields import Option
from subfloor.operations.inspect import InspectRequest, inspect
from subfloor.operations.options import KernelOptions
from subfloor.views.inspect import rows

_DETAILED, _DETAILED_WHEN_NAMED = 40, 200


class Options(NamedTuple):
    path: Path
    code: KernelOptions
    asm: Annotated[bool, Option("--asm", "add the annotated listing")] = False
    verbose: Annotated[bool, Option("-v --verbose", "show every function in full, however many")] = False
    cold: Annotated[bool, Option("--cold", "also report on error paths and other cold code")] = False
    summary: Annotated[bool, Option("--summary", "only summarise, however few")] = False
    jobs: Jobs = None
    json: Json = False


def answer(asked: partial[InspectRequest], options: Options) -> Answer:
    request = asked(options.code.input(options.path), lists_all=not options.summary)
    limit = _DETAILED_WHEN_NAMED if request.functions else _DETAILED
    request = request._replace(
        syntax=request.syntax or ("intel" if options.asm or request.explain else None),
        detail_limit=0 if options.summary else None if options.verbose or options.json else limit,
    )
    report = inspect(request)
    return Answer(report, rows(report, is_full=bool(options.verbose or request.line), has_cold=options.cold))
