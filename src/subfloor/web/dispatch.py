"""Handing requests to warm workers. A newer request in the same lane stops the one before it."""

import asyncio
import threading
from functools import partial
from typing import NamedTuple

from subfloor.host.pool import Pool
from subfloor.host.worker import Outcome, Setup
from subfloor.operations.drafts import Workspace
from subfloor.web.confined import answer, confine, variables
from subfloor.web.routes import Job

_MAX_WORKERS = 4


class _Running(NamedTuple):
    stop: threading.Event
    done: asyncio.Event


class Dispatcher:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        setup = Setup(workspace.folder, variables(workspace), partial(confine, workspace))
        self._stateless, self._stateful = Pool(setup, _MAX_WORKERS), Pool(setup, 1, keeps_state=True)
        self._lanes: dict[str, _Running] = {}

    async def run(self, job: Job, ask: object, is_clicked: bool, lane: str, stop: threading.Event) -> Outcome | None:
        """None if it was stopped or ran out of time."""
        running, before = _Running(stop, asyncio.Event()), self._lanes.get(lane)
        if lane:
            self._lanes[lane] = running
        try:
            if before:
                before.stop.set()
                await before.done.wait()  # Its worker is the warm one.
            work = partial(answer, job, ask, self.workspace._replace(is_clicked=is_clicked), lane)
            pool = self._stateful if job.keeps_state else self._stateless
            return await asyncio.wrap_future(pool.submit(work, job.seconds, stop, topic=job.path))
        finally:
            running.done.set()
            if self._lanes.get(lane) is running:
                del self._lanes[lane]

    def close(self) -> None:
        self._stateless.close()
        self._stateful.close()
