import contextlib
import os
import sys
from typing import Annotated, NamedTuple

from subfloor.agent.agent import Agent
from subfloor.agent.chat import Chat, Endpoint
from subfloor.agent.toolbox import Reply, Toolbox
from subfloor.cli import terminal
from subfloor.cli.options import Answer, Colour
from subfloor.cli.toolbox import ToolOptions, rules_of
from subfloor.host.files import scratch_folder
from subfloor.model.errors import SubfloorError
from subfloor.operations.fields import Bounds, Option
from subfloor.operations.options import DURATION
from subfloor.views.text import Row, Span, more, prose, row

_SHOWN_LINES, _SHOWN_WIDTH = 8, 300


class _Shown:
    """Each call as it happens, on standard error."""

    def __init__(self, colour: str) -> None:
        self._colour = terminal.wants_colour(colour, sys.stderr)

    def draw(self, *rows: Row) -> None:
        terminal.draw(rows, self._colour, sys.stderr)
        sys.stderr.flush()

    def calling(self, name: str, arguments: str) -> None:
        self.draw(row(Span(f"> {name[:64]} ", "title"), _short(" ".join(arguments.split()))))

    def replied(self, reply: Reply) -> None:
        lines = ("error: " * reply.is_error + reply.text).split("\n")
        shown = [row(Span(f"  {_short(line)}", "bad" if reply.is_error else "")) for line in lines[:_SHOWN_LINES]]
        self.draw(*shown, *[more(len(lines) - len(shown), "line", "--json has them.")] * (len(lines) > len(shown)))

    def note(self, text: str) -> None:
        self.draw(prose(0, text, "warning"))


def _short(text: str) -> str:
    return text if len(text) <= _SHOWN_WIDTH else f"{text[:_SHOWN_WIDTH]}..."


class Options(NamedTuple):
    question: Annotated[str, Option("QUESTION", "in quotes")]
    toolbox: ToolOptions
    base_url: Annotated[
        str, Option("--base-url URL", "default: OPENAI_BASE_URL; a key, if one is needed, is OPENAI_API_KEY")
    ] = ""
    model: Annotated[str, Option("--model NAME", "default: OPENAI_MODEL")] = ""
    max_turns: Annotated[int, Option("--max-turns N", "replies from the model", bounds=Bounds(least=1))] = 10
    max_tokens: Annotated[int, Option("--max-tokens N", "in one reply", bounds=Bounds(least=1))] = 2048
    timeout: Annotated[float, Option("--timeout SECONDS", "for everything", bounds=DURATION)] = 300
    color: Colour = "auto"


def _endpoint(options: Options) -> Endpoint:
    url = options.base_url or os.environ.get("OPENAI_BASE_URL") or os.environ.get("OPENAI_API_BASE")
    if not url:
        # Source code goes to the server, so none is chosen for the user.
        raise SubfloorError(
            "Name the server with --base-url or OPENAI_BASE_URL, such as http://127.0.0.1:11434/v1 for Ollama."
        )
    if not (model := options.model or os.environ.get("OPENAI_MODEL")):
        raise SubfloorError("Name the model with --model or OPENAI_MODEL.")
    return Endpoint(url.strip(), os.environ.get("OPENAI_API_KEY", "").strip(), model)


def answer(options: Options) -> Answer:
    if not options.question.strip():
        raise SubfloorError("The question is empty. Give it in quotes.")
    endpoint, shown = _endpoint(options), _Shown(options.color)
    with contextlib.closing(Chat(endpoint, options.max_tokens)) as chat, scratch_folder() as scratch:
        secrets = endpoint.secrets()
        agent = Agent(chat, Toolbox(rules_of(options.toolbox), scratch, secrets), secrets, shown)
        report = agent.answer(options.question, options.max_turns, options.timeout)
    if report.error:
        shown.draw(row(f"subfloor: {report.error}"))
    return Answer(report, map(row, (report.answer or "").splitlines()), is_aside=not report.answer)
