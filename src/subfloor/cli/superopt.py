from functools import partial
from typing import Annotated, NamedTuple

from subfloor.cli.options import Answer, Path
from subfloor.features.confinement.references import files_read
from subfloor.host.outputs import Output
from subfloor.operations.fields import Option
from subfloor.operations.options import BuildOptions
from subfloor.operations.superopt import SuperoptRequest, superopt
from subfloor.views.saved import ASSEMBLY, sealed_assembly
from subfloor.views.superopt import superopt_rows


class Options(NamedTuple):
    path: Path
    build: BuildOptions
    out: Annotated[
        str | None, Option("--out FILE", "write GNU assembly, or NASM if the name ends in .asm or .nasm")
    ] = None


def answer(asked: partial[SuperoptRequest], options: Options) -> Answer:
    out, given = options.out, options.build.input(options.path)
    output = None if out is None else Output(out, "--out", ASSEMBLY, files_read(given))
    if output:
        output.require_free()
    report = superopt(asked(given, syntax="nasm" if out and out.lower().endswith((".asm", ".nasm")) else "att"))
    if output:
        report = report._replace(assembly=sealed_assembly(report.assembly))
        output.write(report.assembly)
    return Answer(report, superopt_rows(report, out))
