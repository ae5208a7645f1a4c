from functools import partial
from typing import Annotated, NamedTuple

from subfloor.cli.options import MEGABYTES, Answer, Html, Json
from subfloor.formats.profiles import gpu_export
from subfloor.formats.profiles.perf_data import RECORD
from subfloor.host.files import map_file
from subfloor.host.outputs import Output
from subfloor.model.errors import SubfloorError
from subfloor.model.program import Input
from subfloor.operations.fields import Option
from subfloor.operations.options import DURATION, Functions
from subfloor.operations.perf_file import is_perf_file, profile_from
from subfloor.operations.profile import LIMITS, ProfileRequest, profile
from subfloor.views.profile import rows
from subfloor.views.saved import PAGE, sealed_page

_SHOWN = 5


class Options(NamedTuple):
    program: Annotated[tuple[str, ...], Option("PROGRAM", "an executable, as it is; this runs it")] = ()
    timeout: Annotated[float, Option("--timeout SECONDS", "stop it after this long", bounds=DURATION)] = LIMITS.seconds
    memory: Annotated[int | None, Option("--memory MIB", "its limit (default: none)", bounds=MEGABYTES)] = None
    verbose: Annotated[bool, Option("-v --verbose", "show every hot loop, whole")] = False
    recording: Annotated[
        str | None, Option("--from FILE", "read a perf.data, or a CSV of Nsight Compute or rocprof")
    ] = None
    html: Html = None
    functions: Functions = ()
    target: Annotated[
        str | None, Option("--target TARGET", "with a GPU export: what to compile for, or pick in a built file")
    ] = None
    cc: Annotated[str | None, Option("--cc COMPILER", "with a GPU export: nvcc, hipcc, a path, or bundled")] = None
    flags: Annotated[tuple[str, ...], Option("--", "goes to the program, or with a GPU export to the compiler")] = ()
    json: Json = False


def _gpu_answer(export: str, options: Options) -> Answer:
    from subfloor.operations.gpu_profile import GpuProfileRequest, gpu_profile
    from subfloor.views.gpu_profile import rows

    if not export.lower().endswith((".csv", ".ncu-rep")) and not gpu_export.table(export):
        map_file(export)  # It says why, if the file cannot be read at all.
        raise SubfloorError(
            f"{export} is no perf.data file, and no CSV export of Nsight Compute or rocprof. Record with `{RECORD}`."
        )
    if options.html:
        raise SubfloorError("--html is for profiles of a CPU. Leave it out, or use --json.")
    if len(options.program) > 1:
        raise SubfloorError("Name one source or built file beside the export, and put compiler flags after --.")
    if not options.program and (options.target or options.cc or options.flags):
        raise SubfloorError("--target, --cc and compiler flags need the source or built file that was profiled.")
    inputs = [Input(path, options.cc, options.target, options.flags) for path in options.program]
    report = gpu_profile(GpuProfileRequest(export, inputs[0] if inputs else None, options.functions))
    return Answer(report, rows(report))


def answer(asked: partial[ProfileRequest], options: Options) -> Answer:
    command, recording = (*options.program, *options.flags), options.recording
    inputs = (recording or "", *command, *(word.partition("=")[2] for word in command))
    output = None if options.html is None else Output(options.html, "--html", PAGE, inputs)
    if output:
        output.require_free()
    if recording is not None and not is_perf_file(recording):
        return _gpu_answer(recording, options)
    if options.functions or options.target or options.cc:
        raise SubfloorError("-f, --target and --cc go with a GPU profiler's export only. Leave them out.")
    if recording is not None and command:
        raise SubfloorError(f"{recording} names its own programs. Leave out {command[0]}, or leave out --from.")
    if recording is not None:
        report = profile_from(recording)
    elif command:
        limits = LIMITS._replace(seconds=options.timeout, memory=(options.memory or 0) << 20 or LIMITS.memory)
        report = profile(asked(command, stdin=None, echo=not options.json, limits=limits))
    else:
        raise SubfloorError("Name the program to profile: subfloor profile PROGRAM [-- ARGUMENTS], or --from FILE.")
    if output:
        from subfloor.views.profile_html import profile_page

        output.write(sealed_page(profile_page(report)))
    return Answer(report, rows(report, None if options.verbose else _SHOWN))
