"""A Python process that stays warm between jobs, and whose job can be stopped with all that it started."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe

from subfloor.host.worker import bare_environment

_GRACE, _TICK = 1.0, 0.01
_MAX_REPLY = 256 << 20


class Stopped(BaseException):
    """Raised in the child. It is no Exception, so it unwinds through everything, which ends any compiler."""


class Resident:
    def __init__(self, module: str, folder: str, variables: dict[str, str], greeting: bytes) -> None:
        """`module` calls `serve`. Of the environment, it gets only what finds toolchains."""
        self._pipe, theirs = Pipe()
        with theirs:
            # -P keeps the folder's own modules from being imported.
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", module, str(theirs.fileno())],
                cwd=folder,
                env=bare_environment() | variables,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self._pipe.send_bytes(greeting)

    @property
    def is_alive(self) -> bool:
        return self._child.poll() is None

    def call(self, job: bytes, seconds: float, stop: threading.Event) -> bytes | None:
        """None if it was stopped, ran out of time or died."""
        deadline = time.monotonic() + seconds
        with contextlib.suppress(OSError, EOFError):
            self._pipe.send_bytes(job)
            while not stop.is_set() and time.monotonic() < deadline:
                if self._pipe.poll(_TICK):
                    return self._pipe.recv_bytes(_MAX_REPLY) or None
            self._child.send_signal(signal.SIGUSR1)
            if self._pipe.poll(_GRACE):
                self._pipe.recv_bytes(_MAX_REPLY)
                return None
        self.close()
        return None

    def close(self) -> None:
        if self.is_alive:
            self._child.terminate()
            try:
                self._child.wait(_GRACE)
            except subprocess.TimeoutExpired:
                os.killpg(self._child.pid, signal.SIGKILL)
                self._child.wait()


def serve(prepare: Callable[[bytes], Callable[[bytes], bytes]]) -> None:
    """The child's loop. `prepare` is given the greeting, and returns what answers each job."""
    pipe, is_busy = Connection(int(sys.argv[1])), False
    os.set_inheritable(pipe.fileno(), False)

    def stop(*_: object) -> None:
        nonlocal is_busy
        if is_busy:
            is_busy = False
            raise Stopped

    signal.signal(signal.SIGUSR1, stop)
    # Only a job has anything to unwind. Elsewhere the exception may land in a finaliser, which would print it.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0) if is_busy else os._exit(0))
    with contextlib.suppress(EOFError, ConnectionError):
        answer = prepare(pipe.recv_bytes())
        while True:
            job = pipe.recv_bytes()
            try:
                is_busy = True
                reply = answer(job)
                is_busy = False
            except Stopped:
                reply = b""
            finally:
                is_busy = False
            pipe.send_bytes(reply)
