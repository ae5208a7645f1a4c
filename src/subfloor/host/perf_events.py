"""Linux's sampling of a program that this thread is about to start. It needs no privileges."""

import contextlib
import ctypes
import errno
import mmap
import os
import struct
import sys
from collections.abc import Iterator
from typing import NamedTuple, Self

from subfloor.host.tools import host_family
from subfloor.model.errors import SubfloorError

_SYSTEM_CALLS = {"x86-64": 298, "aarch64": 241}
_CLOSE_ON_EXEC = 8
_ATTRIBUTES = struct.Struct("<IIQQQQQIIQQQQ8x")
_DISABLED, _INHERIT, _NO_KERNEL, _NO_HYPERVISOR, _FREQUENCY, _FROM_EXEC = 1, 2, 1 << 5, 1 << 6, 1 << 10, 1 << 12
# Mappings of code and of data in their long form, programs started, forks, and a time on each of those.
_TRACKING = 1 << 8 | 1 << 17 | 1 << 23 | 1 << 9 | 1 << 24 | 1 << 13 | 1 << 18
_HEAD_AT, _TAIL_AT = 1024, 1032


class Event(NamedTuple):
    kind: int
    number: int
    per_second: int
    fields: int
    register_mask: int = 0
    tracks: bool = False  # It also records mappings and forks.
    pages: int = 8


def _setting(name: str) -> int | None:
    with contextlib.suppress(OSError, ValueError), open(f"/proc/sys/kernel/{name}", "rb") as file:
        return int(file.read())
    return None


def _refusal(error: OSError) -> SubfloorError:
    if error.errno not in (errno.EACCES, errno.EPERM):
        return SubfloorError(
            f"This kernel cannot sample a program: {error.strerror}. Record one elsewhere with perf, and use --from."
        )
    level = _setting("perf_event_paranoid")
    return SubfloorError(
        f"The kernel forbids sampling. kernel.perf_event_paranoid is {level}, and has to be 2 or less: "
        "`sudo sysctl kernel.perf_event_paranoid=2`. In a container, also allow perf_event_open, as with "
        "--cap-add=PERFMON, and raise `ulimit -l`."
    )


class Stream:
    """One event on every CPU. It is inherited, and comes on when a child starts its program."""

    def __init__(self, event: Event) -> None:
        """Raises OSError where the event does not exist, unless it `tracks`: that one is needed."""
        if sys.platform != "linux" or host_family() not in _SYSTEM_CALLS:
            raise SubfloorError(
                "Sampling needs Linux on x86-64 or AArch64. Record elsewhere with perf, and use --from."
            )
        self._rings: list[tuple[int, mmap.mmap]] = []
        flags = _DISABLED | _INHERIT | _NO_KERNEL | _NO_HYPERVISOR | _FREQUENCY | _FROM_EXEC | _TRACKING * event.tracks
        rate = min(event.per_second, _setting("perf_event_max_sample_rate") or event.per_second)
        packed = _ATTRIBUTES.pack(
            event.kind, _ATTRIBUTES.size, event.number, rate, event.fields, 0, flags, 0, 0, 0, 0, 0, event.register_mask
        )
        try:
            for cpu in range(os.cpu_count() or 1):
                self._open(packed, cpu, event.pages)
        except OSError as error:
            self.__exit__()
            raise _refusal(error) if event.tracks else error from None

    def _open(self, attributes: bytes, cpu: int, pages: int) -> None:
        numbers = map(ctypes.c_long, (0, cpu, -1, _CLOSE_ON_EXEC))
        call = ctypes.CDLL(None, use_errno=True).syscall
        descriptor = call(
            ctypes.c_long(_SYSTEM_CALLS[host_family()]), ctypes.create_string_buffer(attributes), *numbers
        )
        if descriptor < 0:
            if ctypes.get_errno() == errno.ENODEV and cpu:  # It is offline.
                return
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        size = max(pages * 4096, mmap.PAGESIZE)
        try:
            self._rings.append((descriptor, mmap.mmap(descriptor, mmap.PAGESIZE + size)))
        except OSError:
            os.close(descriptor)
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for descriptor, ring in self._rings:
            ring.close()
            os.close(descriptor)

    def drain(self) -> Iterator[bytes]:
        """The records since the last time, CPU by CPU."""
        for _, ring in self._rings:
            with memoryview(ring) as view, view[_HEAD_AT : _TAIL_AT + 8].cast("Q") as ends:
                head, tail, size = ends[0], ends[1], len(ring) - mmap.PAGESIZE
                start = mmap.PAGESIZE + tail % size
                data = ring[start : start + head - tail]
                data += ring[mmap.PAGESIZE : mmap.PAGESIZE + head - tail - len(data)]
                ends[1] = head
            if data:
                yield data
