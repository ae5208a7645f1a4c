"""The harness as a confined child: one socket to ask, and shared memory for registers, stack and arrays."""

import contextlib
import mmap
import os
import select
import signal
import socket
import struct
import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

from subfloor.features.lab import seccomp, syscalls
from subfloor.features.lab.calls.image import IMPORTS, Entry, Image
from subfloor.features.lab.machines.base import WORD
from subfloor.host.confined import Child, Console, finalize
from subfloor.model.errors import SubfloorError
from subfloor.model.limits import Limits
from subfloor.toolchains.linker import UndefinedError

# The shared page, and the routines, as in harness/*.s.
PAGE, PAGE_BYTES = 0x7F000000, 0x40000
RESULT, FLUSH, TARGET, BEFORE, AFTER, STATE, SIGNAL, SCHEDULE = 64, 80, 88, 256, 1280, 2048, 3072, 4096
HANDLER, SYSTEM, CHECKED, TIMED, TICKS, CHAIN, EMPTY = 0x100, 0x180, 0x200, 0x400, 0x480, 0x500, 0x640
SCRATCH, _SIGNAL_STACK = 0x10000, 0x20000

# Each array has a slot of address space to itself, with nothing mapped around it. The last is the stack.
_SLOTS, _SLOT_BYTES, STACK_SLOT, STACK_BYTES = 0x20_0000_0000, 1 << 32, 32, 8 << 20
_CAUGHT = ("SIGSEGV", "SIGBUS", "SIGILL", "SIGFPE", "SIGTRAP", "SIGABRT", "SIGSYS", "SIGALRM")
_ON_STACK_WITH_CONTEXT = 0x0C000004
_START_SECONDS, _GRACE = 30, 2


class Stopped(Exception):
    """The child did not come back from a routine."""

    def __init__(self, context: bytes, exit_code: int, overrun: str, maps: str) -> None:
        self.context = context  # The signal's information and ucontext; empty if the child ended without one.
        self.exit_code, self.overrun, self.maps = exit_code, overrun, maps


class UnsealableError(Exception):
    """A sealed child could not be started. The text is a clause that says why."""


class _Mapped(NamedTuple):
    size: int
    is_writable: bool
    protections: Sequence[tuple[range, int]] = ()


def slot_address(slot: int) -> int:
    return _SLOTS + slot * _SLOT_BYTES + _SLOT_BYTES // 2


def slot_at(address: int) -> int:
    return (address - _SLOTS) // _SLOT_BYTES


class Process:
    _prepare: Callable[[], None] | None = None

    def __init__(self, image: Image, limits: Limits, echo: bool = False) -> None:
        self.image, self._limits = image, limits
        self.harness = image.addresses["main"]
        self.bases: dict[str, int] = {}
        self._views: dict[int, mmap.mmap] = {}
        self._mapped: dict[int, _Mapped] = {}
        self._owner = os.getpid(), threading.current_thread()
        stack = contextlib.ExitStack()
        self.close = finalize(self, stack.close)
        self._memory = os.memfd_create("subfloor")
        stack.callback(os.close, self._memory)
        os.ftruncate(self._memory, (STACK_SLOT + 2) * _SLOT_BYTES)
        self.page = mmap.mmap(self._memory, PAGE_BYTES)
        self._socket, theirs = socket.socketpair()
        stack.enter_context(self._socket)
        self._poll = select.poll()
        self._poll.register(self._socket, select.POLLIN)
        with theirs:
            shared = self._memory, theirs.fileno()
            # Time is limited for each routine, not for the child's life.
            endless, console = limits._replace(seconds=1e9), Console(struct.pack("<ii", *shared), echo)
            self.child = Child(
                image.command, endless, console, interrupt=signal.SIGALRM, prepare=self._prepare, descriptors=shared
            )
        stack.enter_context(self.child)
        try:
            self._await(_START_SECONDS if image.is_emulated else max(limits.seconds, _GRACE))
            self._catch_signals()
            imports = self.read(image.addresses["subfloor_imports"], 8 * len(IMPORTS)) if image.has_libc else bytes(32)
            self._imports = dict(zip(IMPORTS, struct.unpack("<4Q", imports), strict=True))
            struct.pack_into("<Q", self.page, FLUSH, self._imports["fflush"])
            self.addresses = [self._resolve(entry) for entry in image.entries]
        except Stopped:
            if image.absent:
                raise SubfloorError(f"The code failed while it was loaded. {UndefinedError(image.absent)}") from None
            said = self.child.errors.decode(errors="replace").strip()[:500]
            raise SubfloorError(f"The code failed while it was loaded, before any call. {said}".strip()) from None

    @property
    def is_usable(self) -> bool:
        """The kernel ends a child with the thread that started it, and a fork must not share one."""
        return self.close.alive and self._owner[0] == os.getpid() and self._owner[1].is_alive()

    def _catch_signals(self) -> None:
        self._scratch(struct.pack("<QQQ", PAGE + _SIGNAL_STACK, 0, PAGE_BYTES - _SIGNAL_STACK))
        self.system("sigaltstack", PAGE + SCRATCH, 0)
        self._scratch(struct.pack("<4Q", self.harness + HANDLER, _ON_STACK_WITH_CONTEXT, self.harness + EMPTY, WORD))
        for name in _CAUGHT:
            self.system("rt_sigaction", getattr(signal, name), PAGE + SCRATCH, 0, 8)

    def _scratch(self, data: bytes) -> int:
        self.page[SCRATCH : SCRATCH + len(data)] = data
        return PAGE + SCRATCH

    def _resolve(self, entry: Entry) -> int:
        if not entry.library:
            return entry.address
        handle = self.run(self._imports["dlopen"], self._scratch(os.fsencode(entry.library) + b"\0"), os.RTLD_NOW)
        if not handle:
            reason = self.string(self.run(self._imports["dlerror"])).decode(errors="replace")
            raise SubfloorError(f"The library does not load: {reason}. Give what it needs with --link.")
        base = self.bases[entry.library] = int.from_bytes(self.read(handle, 8), "little")
        name = self._scratch(entry.symbol.encode()[: SCRATCH - 1] + b"\0")
        return (entry.is_exported and self.run(self._imports["dlsym"], handle, name)) or base + entry.address

    def _await(self, seconds: float) -> None:
        is_late = not self._poll.poll(1000 * seconds)
        if is_late:
            os.kill(self.child.pid, signal.SIGALRM)
        answer = b""
        with contextlib.suppress(OSError):
            answer = self._socket.recv(1) if not is_late or self._poll.poll(1000 * _GRACE) else b""
        if answer == b"\0" and not is_late:
            return
        maps = ""
        with contextlib.suppress(OSError), open(f"/proc/{self.child.pid}/maps", errors="replace") as file:
            maps = file.read()
        context = self.page[SIGNAL : SIGNAL + 544] if answer.strip(b"\0") else b""
        # A process that is already leaving keeps its own status.
        with contextlib.suppress(OSError):
            os.kill(self.child.pid, signal.SIGKILL)
        code = self.child.wait()
        self.close()
        raise Stopped(context, code, "time" if is_late else self.child.overrun, maps)

    def run(self, routine: int, *arguments: int, seconds: float | None = None) -> int:
        struct.pack_into(f"<{1 + len(arguments)}Q", self.page, 0, routine, *arguments)
        try:
            with contextlib.suppress(OSError):
                self._socket.send(b"\0", socket.MSG_NOSIGNAL)
            self._await(seconds or max(self._limits.seconds, _GRACE))
        except KeyboardInterrupt:
            self.close()
            raise
        return int(struct.unpack_from("<Q", self.page, RESULT)[0])

    def system(self, name: str, *arguments: int, may_fail: bool = False) -> int:
        struct.pack_into("<Q", self.page, 56, syscalls.numbers(self.image.machine.syscall_abis[0])[name])
        result = self.run(self.harness + SYSTEM, *arguments)
        if result > WORD - 4096 and not may_fail:
            raise SubfloorError(f"The child's {name} failed: {os.strerror(WORD + 1 - result)}. Try a higher --memory.")
        return 0 if result > WORD - 4096 else result

    def read(self, address: int, size: int) -> bytes:
        """Empty where nothing is mapped."""
        count = self.system("pwrite64", self._memory, address, size, SCRATCH, may_fail=True)
        return self.page[SCRATCH : SCRATCH + count]

    def string(self, address: int) -> bytes:
        """Up to a zero, unmapped memory or the limit on output."""
        text = bytearray()
        while len(text) < self._limits.output and (more := self.read(address, 4096 - address % 4096)):
            text += more.partition(b"\0")[0]
            if b"\0" in more:
                break
            address += len(more)
        return bytes(text)

    def view(
        self, slot: int, size: int, is_writable: bool = True, protections: Sequence[tuple[range, int]] = ()
    ) -> mmap.mmap:
        """Our side of a slot, after the child's is made `size` bytes long: a whole number of pages."""
        offset, before = (slot + 1) * _SLOT_BYTES, self._mapped.get(slot, _Mapped(0, False))
        if before != (size, is_writable, protections):
            if before.size > size:
                self.system("munmap", slot_address(slot), before.size)
            if size:
                self.system("mmap", slot_address(slot), size, 3 if is_writable else 1, 0x11, self._memory, offset)
            for pages, protection in protections:
                self.system("mprotect", pages.start, len(pages), protection)
            self._mapped[slot] = _Mapped(size, is_writable, protections)
        if slot not in self._views or len(self._views[slot]) < size:
            self._views[slot] = mmap.mmap(self._memory, size or mmap.PAGESIZE, offset=offset)
        return self._views[slot]

    def own_side(self, slot: int) -> mmap.mmap:
        """Of a slot that was viewed before, however it is mapped in the child."""
        return self._views[slot]

    def kept(self, address: int, size: int = 0x10000) -> bytes:
        """A part of the stack or of an argument. They outlive the child."""
        slot = slot_at(address)
        at = address - slot_address(slot)
        return self._views[slot][at : at + size] if slot in self._views and at >= 0 else b""

    def install(self, address: int, code: bytes) -> None:
        """In fresh private pages, for which the kernel keeps Arm's instruction cache right."""
        self.system("mmap", address, len(code), 3, 0x32, WORD, 0)
        self.system("pread64", self._memory, address, len(code), self._scratch(code) - PAGE)
        self.system("mprotect", address, len(code), 5)


class SealedProcess(Process):
    """It is stopped by SIGSYS where it would act on anything but itself."""

    def __init__(self, image: Image, limits: Limits, echo: bool = False) -> None:
        self._prepare = seccomp.sealer()
        try:
            super().__init__(image, limits, echo)
            seccomp.forbid_opening(self.child.pid)
        except (SubfloorError, OSError):
            self.close()
            has_started = hasattr(self, "child")
            reason = "loading it acts outside its process" if has_started else "this system has no seccomp to hold one"
            raise UnsealableError(reason) from None
