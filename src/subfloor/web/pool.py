"""Warm workers. A newer job in the same lane stops the one before it."""

import asyncio
import pickle
import threading

from subfloor.host import cache
from subfloor.host.resident import Resident
from subfloor.operations.drafts import Workspace
from subfloor.web.routes import Job

_MAX_WORKERS = 4


class Stale(Exception):
    """A newer request took this one's place."""


class Unfinished(Exception):
    """The job ran out of time, or its worker died."""


class Pool:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self._done: dict[Resident, set[str]] = {}  # Each worker, and the jobs that it has the imports for.
        # Under True, the one worker for jobs that keep state.
        self._idle: dict[bool, list[Resident]] = {False: [], True: []}
        self._room = {False: asyncio.Semaphore(_MAX_WORKERS), True: asyncio.Semaphore(1)}
        self._lanes: dict[str, tuple[threading.Event, asyncio.Event]] = {}

    def _take(self, job: Job) -> Resident:
        idle = self._idle[job.keeps_state]
        idle.sort(key=lambda worker: job.path in self._done[worker])
        while idle:
            if (worker := idle.pop()).is_alive:
                return worker
            del self._done[worker]
        variables = {"TMPDIR": self.workspace.scratch, "SUBFLOOR_CACHE": cache.folder()}
        worker = Resident("subfloor.web.worker", self.workspace.folder, variables, pickle.dumps(self.workspace))
        self._done[worker] = set()
        return worker

    async def run(self, job: Job, ask: object, is_clicked: bool, lane: str, stop: threading.Event) -> bytes:
        done, before = asyncio.Event(), self._lanes.get(lane)
        if lane:
            self._lanes[lane] = stop, done
        try:
            if before:
                before[0].set()
                await before[1].wait()  # Its worker is the warm one.
            async with self._room[job.keeps_state]:
                if stop.is_set():
                    raise Stale
                worker = self._take(job)
                self._done[worker].add(job.path)
                sent = pickle.dumps((job.answer, ask, self.workspace._replace(is_clicked=is_clicked)))
                heeded = threading.Event() if job.keeps_state else stop
                reply = await asyncio.to_thread(worker.call, sent, job.seconds, heeded)
                if reply is None and job.keeps_state:
                    worker.close()  # What it keeps may be half made.
                self._idle[job.keeps_state].append(worker)
        finally:
            done.set()
            if self._lanes.get(lane) == (stop, done):
                del self._lanes[lane]
        if reply is None:
            raise Stale if stop.is_set() else Unfinished
        return reply

    def close(self) -> None:
        for worker in self._done:
            worker.close()
