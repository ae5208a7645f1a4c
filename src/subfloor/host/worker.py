"""A Python process that does one job after another, and can be stopped with all that it started.

One that is spawned sees no secrets and may be confined. One that is forked shares all that is loaded.
"""

import contextlib
import gc
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, Pipe, wait
from typing import IO, Any, NamedTuple, NoReturn

from subfloor.host.environment import bare_environment
from subfloor.host.system import IS_WINDOWS, end_with_children, limit_own_memory, signals_named
from subfloor.model.errors import SubfloorError

Job = Callable[[], str]  # It is pickled: a module's function, or a `partial` of one.

_GRACE, _TICK = 2.0, 0.01  # Seconds.
_MAX_MEMORY = 16 << 30
_MAX_REPLY = 256 << 20
_QUOTED_BYTES = 2000


class Setup(NamedTuple):
    folder: str
    variables: dict[str, str]
    prepare: Callable[[], None] | None = None  # Runs in the worker, before any job.


class Outcome(NamedTuple):
    """It is text, and never a pickle, since a worker reads hostile files and may run hostile code."""

    text: str  # What the job returned, or else a message for the user.
    failure: str = ""  # The class name of a SubfloorError or an OSError, or "MemoryError" or "internal".


class Stopped(BaseException):
    """Raised in the job, which it unwinds, ending any compiler. It is no Exception, so nothing catches it."""


def _handing_over(handle: int) -> dict[str, Any]:
    """What makes Popen pass on one end of a pipe."""
    if sys.platform == "win32":
        os.set_handle_inheritable(handle, True)
        return {"startupinfo": subprocess.STARTUPINFO(lpAttributeList={"handle_list": [handle]})}
    return {"pass_fds": [handle]}


def _taken_over(handle: int) -> Connection:
    if sys.platform == "win32":
        from multiprocessing.connection import PipeConnection

        os.set_handle_inheritable(handle, False)
        return PipeConnection(handle)
    os.set_inheritable(handle, False)
    return Connection(handle)


class _Fork:
    """As much of a Popen as a worker needs."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.returncode: int | None = None

    def poll(self) -> int | None:
        if self.returncode is None and (ended := os.waitpid(self.pid, os.WNOHANG))[0]:
            self.returncode = os.waitstatus_to_exitcode(ended[1])
        return self.returncode

    def send_signal(self, number: int) -> None:
        if self.poll() is None:
            os.kill(self.pid, number)


class Worker:
    def __init__(self, child: "subprocess.Popen[bytes] | _Fork", pipe: Connection, errors: IO[bytes] | None) -> None:
        self._child, self._pipe, self._errors = child, pipe, errors

    @staticmethod
    def spawn(setup: Setup) -> "Worker":
        (ours, theirs), errors = Pipe(), tempfile.TemporaryFile()  # noqa: SIM115
        with theirs:
            # -P keeps the folder's own modules from being imported.
            child = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                cwd=setup.folder,
                env=bare_environment() | setup.variables,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=errors,
                start_new_session=True,
                **_handing_over(theirs.fileno()),
            )
        ours.send(setup.prepare)
        return Worker(child, ours, errors)

    @staticmethod
    def fork(perform: Callable[[Any], bytes], team: list["Worker"]) -> None:
        """Add one to the team. It answers each job with `perform`, which need not be picklable."""
        ours, theirs = Pipe()
        endings = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
        # An interrupt must neither unwind the parent's work in the child, nor leave a child unrecorded.
        before = signal.pthread_sigmask(signal.SIG_BLOCK, endings)
        try:
            if not (pid := os.fork()):
                _live_as_fork(theirs, perform, endings, [ours, *(other._pipe for other in team)])
            team.append(Worker(_Fork(pid), ours, None))
        finally:
            theirs.close()
            signal.pthread_sigmask(signal.SIG_SETMASK, before)

    @staticmethod
    def with_replies(workers: Sequence["Worker"]) -> list["Worker"]:
        """Wait until some have one, or have died."""
        ready = wait([worker._pipe for worker in workers])
        return [worker for worker in workers if worker._pipe in ready]

    @property
    def is_alive(self) -> bool:
        return self._child.poll() is None

    def begin(self, job: object, seconds: float | None = None) -> None:
        self._pipe.send((seconds, job))

    def reply(self, limit: int | None = None) -> bytes:
        """It raises EOFError or OSError if the worker has died."""
        return self._pipe.recv_bytes(limit)

    def run(self, job: Job, seconds: float, stop: threading.Event) -> Outcome | None:
        """For one that was spawned. None if it was stopped or ran out of time."""
        deadline = time.monotonic() + seconds
        try:
            self.begin(pickle.dumps(job), seconds)
            while not stop.is_set() and time.monotonic() < deadline:
                if self._pipe.poll(_TICK):
                    failure, _, text = self.reply(_MAX_REPLY).decode(errors="surrogatepass").partition("\n")
                    return Outcome(text, failure)
        except (OSError, EOFError):
            return Outcome(f"The worker died ({self.cause_of_death()}), with no result. {self._said()}", "internal")
        self._interrupt()
        return None

    def _interrupt(self) -> None:
        if IS_WINDOWS:  # No signal can unwind a job there.
            return self.close()
        self._child.send_signal(signal.SIGUSR1)
        with contextlib.suppress(OSError, EOFError):
            if self._pipe.poll(_GRACE):
                self.reply(_MAX_REPLY)
                return
        self.close()

    def cause_of_death(self) -> str:
        self.close()
        status = self._child.returncode or 0
        return (status < 0 and signal.strsignal(-status)) or f"status {status}"

    def _said(self) -> str:
        if not self._errors:
            return ""
        self._errors.seek(max(self._errors.seek(0, os.SEEK_END) - _QUOTED_BYTES, 0))
        return self._errors.read().decode(errors="replace")

    def dismiss(self) -> None:
        """Tell it to end, which ends its tools and removes its scratch folders."""
        if IS_WINDOWS and self.is_alive:
            end_with_children(self._child.pid)
        self._child.send_signal(signal.SIGTERM)

    def close(self) -> None:
        self.dismiss()
        deadline = time.monotonic() + _GRACE
        while self.is_alive:
            if time.monotonic() > deadline:
                end_with_children(self._child.pid)
                self._child.send_signal(getattr(signal, "SIGKILL", signal.SIGTERM))
            time.sleep(_TICK / 10)

    def __del__(self) -> None:
        if self._errors:
            self._errors.close()


def _outcome(pickled_job: bytes) -> Outcome:
    try:
        return Outcome(pickle.loads(pickled_job)())
    except SubfloorError as error:
        return Outcome(str(error), type(error).__name__)
    except OSError as error:
        return Outcome(f"{error}.", type(error).__name__)
    except MemoryError:
        return Outcome("Out of memory. Ask about fewer functions, or one target.", "MemoryError")
    except Exception as error:
        return Outcome(f"Internal error in subfloor: {error!r}. Please report it.", "internal")


def _as_text(pickled_job: bytes) -> bytes:
    outcome = _outcome(pickled_job)
    return f"{outcome.failure}\n{outcome.text}".encode(errors="surrogatepass")


def _serve(pipe: Connection, perform: Callable[[Any], bytes]) -> None:
    is_busy = False

    def stop(*_: object) -> None:
        nonlocal is_busy
        if is_busy:
            is_busy = False
            raise Stopped

    def end(*_: object) -> None:
        # Only a job has anything to unwind. Elsewhere the exception may land in a finaliser, which would print it.
        if not is_busy:
            os._exit(0)
        signal.signal(signal.SIGTERM, lambda *_: None)
        sys.exit(1)

    for number in signals_named("SIGUSR1"):
        signal.signal(number, stop)
    for number in signals_named("SIGTERM", "SIGALRM"):
        signal.signal(number, end)
    alarm = getattr(signal, "alarm", lambda seconds: 0)
    while True:
        seconds, job = pipe.recv()
        alarm(0 if seconds is None else int(seconds + 2 * _GRACE))  # In case the parent is killed.
        try:
            is_busy = True
            reply = perform(job)
            is_busy = False
        except Stopped:
            reply = b""
        alarm(0)
        pipe.send_bytes(reply)


def _live_as_fork(
    pipe: Connection, perform: Callable[[Any], bytes], blocked: set[signal.Signals], inherited: list[Connection]
) -> NoReturn:
    try:
        for other in inherited:  # So that each sees the end of its pipe, if the parent is killed.
            other.close()
        for number in blocked:  # A terminal signals the parent too, which then dismisses it.
            signal.signal(number, signal.SIG_DFL if number == signal.SIGTERM else signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, blocked)
        gc.freeze()  # A collection would copy every page that is shared with the parent.
        _serve(pipe, perform)
    finally:
        os._exit(1)


def _live_as_spawned(pipe: Connection) -> None:
    gc.set_threshold(200_000)
    limit_own_memory(_MAX_MEMORY)
    with contextlib.suppress(EOFError, ConnectionError):
        if prepare := pipe.recv():
            prepare()
        _serve(pipe, _as_text)


if __name__ == "__main__":
    _live_as_spawned(_taken_over(int(sys.argv[1])))
