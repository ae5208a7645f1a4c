"""Workers that start as they are needed, and share a queue of jobs."""

import threading
from concurrent.futures import Future, ThreadPoolExecutor

from subfloor.host.worker import Job, Outcome, Setup, Worker


class Pool:
    def __init__(self, setup: Setup, size: int, keeps_state: bool = False) -> None:
        """If its jobs keep state in their worker, one that has begun is stopped only by its time limit."""
        self._setup, self._keeps_state = setup, keeps_state
        self._threads = ThreadPoolExecutor(size)
        self._lock = threading.Lock()
        self._topics: dict[Worker, set[str]] = {}
        self._idle: list[Worker] = []

    def submit(self, job: Job, seconds: float, stop: threading.Event, topic: str = "") -> Future[Outcome | None]:
        """As `Worker.run`. A worker that has had the topic before is preferred, since it has the imports for it."""
        return self._threads.submit(self._run, job, seconds, stop, topic)

    def _run(self, job: Job, seconds: float, stop: threading.Event, topic: str) -> Outcome | None:
        if stop.is_set():
            return None
        worker = self._take(topic)
        outcome = worker.run(job, seconds, threading.Event() if self._keeps_state else stop)
        if outcome is None and self._keeps_state:
            worker.close()  # What it keeps may be half made.
        with self._lock:
            self._idle.append(worker)
        return outcome

    def _take(self, topic: str) -> Worker:
        with self._lock:
            self._topics = {worker: topics for worker, topics in self._topics.items() if worker.is_alive}
            self._idle = [worker for worker in self._idle if worker in self._topics]
            self._idle.sort(key=lambda worker: topic in self._topics[worker])
            worker = self._idle.pop() if self._idle else Worker.spawn(self._setup)
            self._topics.setdefault(worker, set()).add(topic)
            return worker

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        with self._lock:
            for worker in self._topics:
                worker.close()
