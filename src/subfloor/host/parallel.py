"""Independent pieces of analysis on every core, with the results of doing them one after another.

Workers are forks, so they share what is loaded, and only results are pickled. They run no code of the user's.
"""

import os
import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from typing import TypeVar

from subfloor.host.progress import stage
from subfloor.model.errors import SubfloorError

Item = TypeVar("Item")
Result = TypeVar("Result")

LEAST_SECONDS = 0.3  # Less work than this is done before workers have paid for themselves.
_BATCH_SECONDS = 0.05
_WORKER_BYTES = 1 << 30
_JOBS = ContextVar("jobs", default=1)


def default_jobs() -> int:
    """One for each core that this process may use, as far as memory allows."""
    if sys.platform != "linux":
        return 1
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return max(min(len(os.sched_getaffinity(0)), memory // _WORKER_BYTES), 1)


@contextmanager
def allowed(jobs: int) -> Iterator[None]:
    """Only the owner of a process knows that it is safe to fork, so the default is one job."""
    token = _JOBS.set(jobs if sys.platform == "linux" else 1)
    try:
        yield
    finally:
        _JOBS.reset(token)


def jobs() -> int:
    return _JOBS.get()


def _batches(costs: Sequence[float]) -> Iterator[range]:
    start, seconds = 0, 0.0
    for stop, cost in enumerate(costs, 1):
        seconds += cost
        if seconds >= _BATCH_SECONDS or stop == len(costs):
            yield range(start, stop)
            start, seconds = stop, 0.0


def _in_workers(
    work: Callable[[int], Result], name: Callable[[int], str], costs: Sequence[float], count: int
) -> Generator[tuple[int, Result], None, None]:
    """Each index with its result, as they come. After work that raises, no more is begun."""
    import mmap
    import pickle

    from subfloor.host.worker import Worker

    begun = mmap.mmap(-1, len(costs))  # Shared, so that the item that killed a worker can be named.

    def perform(batch: range) -> bytes:
        results = []
        with suppress(Exception):  # The parent does the rest, and meets the error itself.
            for index in batch:
                begun[index] = True
                results.append(work(index))
        return pickle.dumps(results)

    # The longest are taken first, so that no core is left with one at the end.
    waiting = sorted(_batches(costs), key=lambda batch: (sum(costs[batch.start : batch.stop]), -batch.start))
    team: list[Worker] = []
    busy: dict[Worker, range] = {}

    def employ(worker: Worker) -> None:
        if waiting:
            busy[worker] = waiting.pop()
            worker.begin(busy[worker])

    try:
        with suppress(OSError):  # Where no more processes are allowed, fewer do.
            while waiting and len(team) < count:
                Worker.fork(perform, team)
                employ(team[-1])
        while busy:
            for worker in Worker.with_replies(list(busy)):
                batch = busy.pop(worker)
                try:
                    if len(results := pickle.loads(worker.reply())) < len(batch):
                        waiting.clear()
                    employ(worker)
                except (EOFError, OSError):
                    last = name(max((index for index in batch if begun[index]), default=batch.start))
                    raise SubfloorError(
                        f"The worker that was reading {last} died ({worker.cause_of_death()}), so there is no answer. "
                        "If memory ran out, use -j 1."
                    ) from None
                yield from zip(batch, results, strict=False)
    finally:
        for worker in team:
            worker.dismiss()
        for worker in team:
            worker.close()


def each(
    work: Callable[[Item], Result],
    items: Sequence[Item],
    *,
    what: str,
    name: Callable[[Item], str],
    seconds: Callable[[Item], float],
) -> list[Result]:
    """The result for each item, in order. What else the work changes may be lost.

    `what` is shown as progress, `name` is for the error if a worker dies, and `seconds` is a rough estimate.
    """
    costs, count = [seconds(item) for item in items], jobs()
    done: dict[int, Result] = {}
    with stage(what, sum(costs)) as progress:
        if count > 1 and len(items) > 1 and progress.total >= LEAST_SECONDS:
            results = _in_workers(lambda index: work(items[index]), lambda index: name(items[index]), costs, count)
            with allowed(1), closing(results):
                for index, result in results:
                    done[index] = result
                    progress.done += costs[index]
        # Work that raised in a fork is among what is left, so the same error is met first as with one job.
        for index, item in enumerate(items):
            if index not in done:
                done[index] = work(item)
                progress.done += costs[index]
    return [done[index] for index in range(len(items))]
