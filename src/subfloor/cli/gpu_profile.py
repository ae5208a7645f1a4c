"""The part of `profile --from` that takes a GPU profiler's export."""

from argparse import ArgumentParser, Namespace

from subfloor.cli.arguments import Answer, add_functions
from subfloor.model.errors import SubfloorError
from subfloor.model.program import Input


def add_gpu_export(parser: ArgumentParser) -> None:
    add_functions(parser)
    parser.add_argument("--target", help="with a GPU export: what to compile for, or pick in a built file")
    parser.add_argument("--cc", metavar="COMPILER", help="with a GPU export: nvcc, hipcc, a path, or bundled")


def gpu_answer(export: str, arguments: Namespace) -> Answer | None:
    """None unless the file is meant as such an export."""
    from subfloor.operations.gpu_profile import GpuProfileRequest, gpu_profile, is_gpu_export
    from subfloor.views.gpu_profile import rows

    if not export.lower().endswith((".csv", ".ncu-rep")) and not is_gpu_export(export):
        return None
    if getattr(arguments, "html", None):
        raise SubfloorError("--html is for profiles of a CPU. Leave it out, or use --json.")
    if len(arguments.program) > 1:
        raise SubfloorError("Name one source or built file beside the export, and put compiler flags after --.")
    if not arguments.program and (arguments.target or arguments.cc or arguments.flags):
        raise SubfloorError("--target, --cc and compiler flags need the source or built file that was profiled.")
    inputs = [Input(path, arguments.cc, arguments.target, tuple(arguments.flags)) for path in arguments.program]
    report = gpu_profile(GpuProfileRequest(export, inputs[0] if inputs else None, tuple(arguments.function)))
    return Answer(report, lambda: rows(report))
