"""Calling tools for a model: arguments are checked, time is bounded, and long results come a page at a time."""

import json
import os
import tempfile
import threading
from contextlib import closing
from functools import partial
from itertools import count
from typing import Any, NamedTuple

from subfloor.agent.arguments import parse
from subfloor.agent.catalogue import MORE, is_off, offered
from subfloor.agent.confined import carry_out
from subfloor.agent.kernels import KERNELS
from subfloor.agent.secrets import Secrets
from subfloor.agent.tool import Context, Rules, Tool
from subfloor.host import cache
from subfloor.host.worker import Setup, Worker
from subfloor.model.errors import SubfloorError, suggestion
from subfloor.operations.schemas import faults, record

GUIDANCE = (
    "Use the tools to find out; do not guess what a compiler did, or work out numbers yourself. "
    "If a tool reports an error, correct the call. Once you have the result, answer briefly."
)
_KEPT = 32  # Results whose later pages can still be asked for.
_MAX_RESULT = 1 << 20
_COUNTING = {"type": "integer", "minimum": 1}


class Reply(NamedTuple):
    text: str  # What the model reads.
    value: Any  # The same as JSON, where it is a whole number, array or object.
    is_error: bool = False


def pages(text: str, size: int) -> list[str]:
    """Cut between lines, or else words, so that no number is split."""
    found, start = [], 0
    while len(text) - start > size:
        ends = (text.rfind(gap, start + size // 2, start + size) + 1 for gap in "\n ")
        end = next(filter(None, ends), start + size)
        found.append(text[start:end])
        start = end
    return [*found, text[start:]]


class Toolbox:
    def __init__(self, rules: Rules, scratch: str, secrets: Secrets) -> None:
        """`scratch` is a folder of its own, for as long as it is used."""
        self.rules, self._scratch, self._secrets = rules, scratch, secrets
        self._long: dict[int, list[str]] = {}
        self._numbers = count(1)
        self._lock = threading.Lock()
        schema = record({"result": _COUNTING, "page": _COUNTING}, "result", "page")
        more = Tool(MORE, "Read another page of a long result.", schema, "reads", lambda given, _: self._page(**given))
        self.tools = offered(rules) | {MORE: more}

    @property
    def has_more(self) -> bool:
        return bool(self._long)

    def _page(self, result: int, page: int) -> str:
        if not (found := self._long.get(result)):
            raise SubfloorError(f"There is no result {result}, or it is too old. Call the tool again.")
        if page > len(found):
            raise SubfloorError(f"Result {result} has only {len(found)} pages.")
        following = json.dumps({"result": result, "page": page + 1})
        how = f" For the next, call {MORE} with {following}." * (page < len(found))
        return f"{found[int(page) - 1]}\n[Page {page} of {len(found)}.{how}]"

    def _reply(self, value: Any, is_error: bool = False) -> Reply:
        value = self._secrets.hide(value)
        text = value if isinstance(value, str) else json.dumps(value)
        if len(text) > _MAX_RESULT:
            value = text = f"{text[:_MAX_RESULT]}\n[The rest was dropped. Ask for less.]"
        text = text.encode(errors="replace").decode()  # Half a surrogate pair cannot be sent.
        if len(text) > self.rules.page:
            with self._lock:
                number = next(self._numbers)
                self._long[number] = pages(text, self.rules.page)
                self._long.pop(number - _KEPT, None)
                value = text = self._page(number, 1)
        return Reply(text, value, is_error)

    def _find(self, name: str) -> Tool:
        if name in self.tools:
            return self.tools[name]
        if is_off(name, self.rules):
            cause = f"The tool {name} runs code, which the user has not allowed (--allow-run)."
        else:
            cause = f"There is no tool '{name:.64}'.{suggestion(name[:64], self.tools)}"
        raise SubfloorError(f"{cause} The tools are: {', '.join(self.tools)}.")

    def _in_worker(self, name: str, arguments: Any, seconds: float, stop: threading.Event) -> Any:
        with tempfile.TemporaryDirectory(dir=self._scratch, ignore_cleanup_errors=True) as scratch:
            job = partial(carry_out, name, arguments, Context(self.rules, scratch), self._scratch)
            # The user's cache holds other projects' code, and programs that are run later.
            is_kernel = self.tools[name] is KERNELS.get(name)
            store = os.path.abspath(cache.folder()) if is_kernel else os.path.join(self._scratch, "cache")
            setup = Setup(self.rules.folder, {"TMPDIR": scratch, "SUBFLOOR_CACHE": store})
            with closing(Worker.spawn(setup)) as worker:
                outcome = worker.run(job, seconds, stop)
        if outcome is None:
            raise SubfloorError(f"{name} was stopped after {seconds:.3g} s. Give it less to do.")
        document = json.dumps(outcome.text) if outcome.failure else outcome.text
        for prefix in (os.path.relpath(scratch, self.rules.folder), scratch):
            document = document.replace(json.dumps(prefix + os.sep)[1:-1], "")
        if outcome.failure:
            raise SubfloorError(json.loads(document))
        return json.loads(document)

    def call(self, name: str, text: str, seconds: float = float("inf"), stop: threading.Event | None = None) -> Reply:
        """`text` is the arguments as the model wrote them. Whatever goes wrong is a reply that it can act on."""
        try:
            tool = self._find(name)
            if wrong := faults(tool.schema, arguments := parse(text)):
                raise SubfloorError(f"{wrong} Nothing was run. Correct the arguments and call again.")
            if name == MORE:
                page = tool.act(arguments, Context(self.rules, self._scratch))
                return Reply(page, page)
            seconds = min(seconds, self.rules.seconds)
            return self._reply(self._in_worker(name, arguments, seconds, stop or threading.Event()))
        except SubfloorError as error:
            return self._reply(str(error), is_error=True)
