from typing import Annotated, NamedTuple

from subfloor.cli.options import Answer, Jobs
from subfloor.model.errors import SubfloorError
from subfloor.operations.fields import Option
from subfloor.operations.lock import LockRequest, lock, unlock
from subfloor.operations.options import KernelOptions
from subfloor.views.lock import recorded_rows


class Options(NamedTuple):
    code: KernelOptions
    path: Annotated[str | None, Option("INPUT", "source or a built file to add; without it, all are refreshed")] = None
    accept: Annotated[
        tuple[str, ...], Option("--accept PLACE", "record only the failure that `check --locked` gives there")
    ] = ()
    remove: Annotated[bool, Option("--remove", "drop the input from the lock")] = False
    jobs: Jobs = None


def answer(request: LockRequest, options: Options) -> Answer:
    given = options.code.input(options.path or "")
    if not options.path and (options.code.is_stated or request.functions or request.line or options.remove):
        raise SubfloorError("-f, --line, --cc, --target, --project, --remove and flags apply to one input. Name it.")
    if options.path == "":
        raise SubfloorError("The input's name is empty. Name a file, or leave it out to refresh every input.")
    if options.accept:
        if options.path or request.slack:
            raise SubfloorError("--accept records one change and nothing else. Give it no input and no --slack.")
        from subfloor.operations.locked import accept

        report = accept(options.accept, request.lockfile, bool(request.is_strict))
    elif not options.remove:
        report = lock(request._replace(input=given if options.path else None))
    elif request.functions or request.slack or given.flags:
        raise SubfloorError("--remove drops a whole entry, picked by its input, --cc, --target and --line alone.")
    else:
        report = unlock(given, request.line, request.lockfile)
    return Answer(report, recorded_rows(report))
