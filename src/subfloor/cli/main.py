"""The entry point. A command with flags is one module here; only the one asked for is imported."""

import atexit
import gc
import io
import os
import sys
from argparse import RawDescriptionHelpFormatter
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from itertools import takewhile
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, get_args, get_origin

from subfloor.cli.parser import Parser, filled
from subfloor.commands import COMMANDS, function
from subfloor.host.signals import Endings
from subfloor.model.errors import SubfloorError, suggestion
from subfloor.operations.fields import is_record
from subfloor.version import __version__

if TYPE_CHECKING:
    from subfloor.cli.options import Answer

_STATUSES = "Exit status: 0 all holds, 1 something fails, 2 the request is wrong, 3 something is unknown."
_INTERRUPTED, _PIPE_CLOSED = 130, 141


class Refusal(NamedTuple):
    error: str


def _overview() -> Parser:
    listing = "\n".join(f"  {name:<12}{command.summary}" for name, command in COMMANDS.items())
    parser = Parser(
        "subfloor",
        usage="subfloor COMMAND INPUT [options] [-- COMPILER FLAGS]",
        description=f"Did the compiler do what I assumed?\n\ncommands:\n{listing}",
        epilog=_STATUSES,
        formatter_class=RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"subfloor {__version__}")
    return parser


def _module(name: str) -> ModuleType | None:
    return import_module(f"subfloor.cli.{name}") if COMMANDS[name].has_flags else None


def _parameters(module: ModuleType | None) -> list[Any]:
    """The types of those of its `answer`."""
    return [hint for name, hint in module.answer.__annotations__.items() if name != "return"] if module else []


def _record(hint: Any) -> Any:
    return get_args(hint)[0] if get_origin(hint) is partial else hint


def parser_for(name: str) -> Parser:
    from subfloor.cli.options import Display

    module = _module(name)
    records = [*map(_record, _parameters(module)), Display]
    return Parser(f"subfloor {name}", records, description=COMMANDS[name].summary, usage=getattr(module, "USAGE", None))


def _answer(name: str, values: dict[str, Any]) -> "Answer":
    from subfloor.cli.options import Answer
    from subfloor.cli.terminal import showing_progress
    from subfloor.host import parallel

    if not (module := _module(name)):
        report = function("operations", COMMANDS[name].operation)()
        return Answer(report, function("views", COMMANDS[name].view)(report))
    given = (
        filled(hint, values)() if is_record(hint) else filled(_record(hint), values) for hint in _parameters(module)
    )
    with showing_progress(), parallel.allowed(values.get("jobs", 1) or parallel.default_jobs()):
        answer: Answer = module.answer(*given)
        return answer


def _append(text: str) -> None:
    if text and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.flush()
        sys.stdout.buffer.write(text.encode(errors="surrogateescape"))
    else:
        sys.stdout.write(text)


def _run(words: list[str]) -> int:
    if not words or words[0].startswith("-"):
        overview = _overview()
        overview.read(words)
        overview.print_help(sys.stderr)
        return 2
    name = words[0]
    if name not in COMMANDS:
        raise SubfloorError(
            f"There is no command '{name}'.{suggestion(name, COMMANDS)} The commands are {', '.join(COMMANDS)}."
        )
    from subfloor.cli import terminal

    values = parser_for(name).read(words[1:])
    answer = _answer(name, values)
    if values["json"]:
        from subfloor.views.document import as_json

        print(as_json(answer.report))
    elif answer.text is not None:
        print(answer.text)
    else:
        stream = sys.stderr if answer.is_aside else sys.stdout
        terminal.draw(answer.rows, terminal.wants_colour(values["color"], stream), stream)
        _append(answer.appendix)
    sys.stdout.flush()
    return int(answer.report.status)


def _refuse(message: str, as_document: bool) -> int:
    from subfloor.views.document import as_json
    from subfloor.views.text import harmless_lines

    # Only the first line starts at the margin, so a name with a newline in it cannot pass for a message.
    print("subfloor: " + harmless_lines(message).replace("\n", "\n  "), file=sys.stderr)
    if as_document:
        print(as_json(Refusal(message)))
    return 2


def main(argv: Sequence[str]) -> int:
    words = list(argv)
    wants_json = "--json" in takewhile(lambda word: word != "--", words)
    try:
        return _run(words)
    except SubfloorError as error:
        return _refuse(str(error), wants_json)
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except OSError as error:
        return _refuse(f"{error}. Check that the disk has room, and that the folder may be written.", False)
    except MemoryError:
        return _refuse("Out of memory. Narrow down with -f or --target.", False)
    except Exception as error:
        if isinstance(error.__cause__ or error.__context__, KeyboardInterrupt):  # An import may wrap it.
            return _INTERRUPTED
        # Python's own status for a crash is 1, which here would read as a verdict.
        if os.environ.get("SUBFLOOR_TRACEBACK"):
            raise
        return _refuse(
            f"Internal error: {error!r}. Please report it, with the output of a run under SUBFLOOR_TRACEBACK=1.",
            wants_json,
        )


def _with_room(arguments: list[str]) -> int:
    """CPython maps and unmaps a piece of stack whenever recursion crosses its edge. A large frame gets a wide one."""
    return main(arguments)


_with_room.__code__ = _with_room.__code__.replace(co_stacksize=1 << 17)


def run() -> NoReturn:
    # Decoding makes millions of small objects. A higher limit would leave gigabytes of opened cubins uncollected.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)  # Python would search all that is left for cycles as it leaves.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    endings = Endings()
    try:
        status = _with_room(sys.argv[1:])
    except KeyboardInterrupt:
        status = _INTERRUPTED
    except OSError:  # Not even the refusal could be written.
        status = 2
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:  # Python would try again as it leaves, and change the status.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    # An interrupt inside generated code, such as a named tuple's, makes Python end by SIGINT although it was handled.
    # Running other generated code clears that.
    exec("")
    gc.freeze()  # Taking apart what was read of a large library would take seconds.
    sys.exit(128 + endings.received if endings.received else status)
