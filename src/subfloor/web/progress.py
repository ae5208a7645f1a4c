"""How far a long job is. Its worker notes that in a scratch file, which another worker reads when the page asks."""

import contextlib
import json
import os
import threading
from collections.abc import Iterator
from typing import NamedTuple

from subfloor.host import cache
from subfloor.host.files import read_text, write_atomically
from subfloor.host.progress import stages
from subfloor.operations.drafts import Workspace

_EVERY_SECONDS = 0.3


class ProgressAsk(NamedTuple):
    lane: str


class Progress(NamedTuple):
    what: str = ""  # The outermost stage that knows how far it is.
    share: float | None = None
    within: str = ""  # The innermost, if that is another.


def _file(lane: str, workspace: Workspace) -> str:
    return os.path.join(workspace.scratch, f"progress-{cache.key(lane)[:16]}")


def _now() -> Progress:
    if not (begun := stages()):
        return Progress()
    counted = next((stage for stage in begun if stage.share is not None), begun[-1])
    return Progress(counted.what, counted.share, "" if counted is begun[-1] else begun[-1].what)


@contextlib.contextmanager
def noting_progress(lane: str, workspace: Workspace) -> Iterator[None]:
    path, ended = _file(lane, workspace), threading.Event()

    def note() -> None:
        with contextlib.suppress(OSError):
            while not ended.wait(_EVERY_SECONDS):
                write_atomically(path, json.dumps(_now()).encode(), durable=False)
            os.unlink(path)

    (writer := threading.Thread(target=note, daemon=True)).start()
    try:
        yield
    finally:
        ended.set()
        writer.join()


def progress(ask: ProgressAsk, workspace: Workspace) -> Progress:
    now = Progress(*json.loads(read_text(_file(ask.lane, workspace)) or "[]"))
    home = os.path.join(workspace.folder, "")
    return now._replace(what=now.what.replace(home, ""), within=now.within.replace(home, ""))
