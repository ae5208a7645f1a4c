from argparse import ArgumentParser, Namespace

from subfloor.cli.arguments import Answer, add_build, input_of, require_writable, save
from subfloor.operations.evidence import Progress
from subfloor.operations.superopt import SECONDS, SuperoptRequest, superopt
from subfloor.views.superopt import superopt_rows

PROGRESS_UNIT = "seconds"


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("input", help="source or a built file")
    parser.add_argument("-f", "--function", metavar="NAME", help="needed if there are several")
    add_build(parser)
    parser.add_argument("--prototype", metavar="C", help="its types, where there is no debug information")
    parser.add_argument("--seconds", type=float, default=SECONDS, help=f"the longest search (default {SECONDS})")
    parser.add_argument("--goal", choices=("length", "latency"), default="length")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", metavar="FILE", help="write GNU assembly, or NASM if the name ends in .asm or .nasm")


def answer(arguments: Namespace, progress: Progress) -> Answer:
    out = arguments.out
    if out is not None:
        require_writable(out, "--out", [arguments.input])
    request = SuperoptRequest(
        input_of(arguments, arguments.input),
        arguments.function,
        arguments.prototype,
        arguments.seconds,
        arguments.goal,
        arguments.seed,
        "nasm" if out and out.lower().endswith((".asm", ".nasm")) else "att",
    )
    report = superopt(request, lambda seconds: progress(int(seconds), max(int(arguments.seconds), 1)))
    if out:
        save(out, "--out", report.assembly)
    return Answer(report, lambda: superopt_rows(report, out))
