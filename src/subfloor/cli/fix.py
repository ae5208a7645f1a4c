import sys
from functools import partial
from typing import Annotated, NamedTuple

from subfloor.cli.options import Answer
from subfloor.features.confinement.references import files_read
from subfloor.host import cache
from subfloor.host.files import decode_text, map_file
from subfloor.host.outputs import Kind, Output
from subfloor.model.errors import SubfloorError
from subfloor.operations.fields import Option
from subfloor.operations.fix import FixRequest, patched
from subfloor.operations.options import KernelOptions
from subfloor.views.fix import rows, summary_rows


def _receipt(text: str) -> str:
    return cache.key("fix wrote", text)


# Source cannot carry a seal, since its lines must stay the user's.
_PATCHED = Kind("an unedited output of fix", lambda text: cache.get(_receipt(text)) is not None)


class Options(NamedTuple):
    path: Annotated[str, Option("INPUT", "source")]
    code: KernelOptions
    patch_file: Annotated[str | None, Option("--try PATCH", "judge this diff; - reads stdin")] = None
    out: Annotated[str | None, Option("--out FILE", "write the patched source there")] = None
    write: Annotated[bool, Option("--write", "patch the input itself, or its header")] = False


def _patch(path: str | None, added_flags: tuple[str, ...]) -> str | None:
    if path is None:
        return "" if added_flags else None
    data = sys.stdin.buffer.read() if path == "-" else bytes(map_file(path))
    return data.decode(errors="surrogateescape")


def answer(asked: partial[FixRequest], options: Options) -> Answer:
    given = options.code.input(options.path)
    if options.write and options.out is not None:
        raise SubfloorError("--write patches the input, and --out writes elsewhere. Give one of them.")
    inputs = (*files_read(given), options.patch_file or "") if options.out else ()
    output = None if options.out is None else Output(options.out, "--out", _PATCHED, inputs)
    if output:
        output.require_free()
    request = asked(given)
    request = request._replace(patch=_patch(options.patch_file, request.added_flags))
    (report, source, data), written = patched(request), None
    if output and (report.fixes or not report.status):
        output.write(data)
        cache.put(_receipt(decode_text(data)), b"")
        written = options.out
    elif options.write and report.patch:
        source.write(data)
        written = source.path
    if sys.stdout.isatty():
        return Answer(report, rows(report, written))
    return Answer(report, summary_rows(report, written), appendix=report.patch)
