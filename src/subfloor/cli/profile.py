from argparse import ArgumentParser, Namespace

from subfloor.cli.arguments import Answer
from subfloor.cli.gpu_profile import add_gpu_export, gpu_answer
from subfloor.model.errors import SubfloorError
from subfloor.operations.evidence import Progress
from subfloor.operations.profile import LIMITS, RATE, ProfileRequest, profile
from subfloor.views.profile import rows

_SHOWN = 5


def configure(parser: ArgumentParser) -> None:
    parser.epilog = "This runs the program. Its arguments go after --."
    parser.set_defaults(takes_flags=True)
    parser.add_argument("program", nargs="*", metavar="PROGRAM", help="an executable, as it is")
    parser.add_argument("--rate", type=int, default=RATE, metavar="N", help=f"samples a second (default {RATE})")
    parser.add_argument("--timeout", type=float, default=LIMITS.seconds, metavar="SECONDS", help="default: an hour")
    parser.add_argument("--memory", type=int, default=LIMITS.memory >> 20, metavar="MIB", help="default: no limit")
    parser.add_argument("-v", "--verbose", action="store_true", help="show every hot loop, whole")
    parser.add_argument("--from", dest="recording", metavar="FILE", help="read a CSV of Nsight Compute or rocprof")
    add_gpu_export(parser)


def answer(arguments: Namespace, progress: Progress) -> Answer:
    if arguments.recording:
        if found := gpu_answer(arguments.recording, arguments):
            return found
        raise SubfloorError(f"{arguments.recording} is no CSV export of Nsight Compute or rocprof.")
    command = (*arguments.program, *arguments.flags)
    if not command:
        raise SubfloorError("Name the program to profile: subfloor profile PROGRAM [-- ARGUMENTS].")
    limits = LIMITS._replace(seconds=arguments.timeout, memory=arguments.memory << 20)
    report = profile(ProfileRequest(command, arguments.rate, None, not arguments.json, limits))
    return Answer(report, lambda: rows(report, None if arguments.verbose else _SHOWN))
