"""A seccomp filter under which a process can change nothing outside itself. It guards against effects, not attacks."""

import ctypes
import os
import struct
from collections.abc import Callable, Iterator
from functools import cache

from subfloor.arch import native
from subfloor.features.lab.machines import MACHINES
from subfloor.features.lab.syscalls import numbers

# No descriptor that leads outside can be had, so whatever takes one is harmless.
_HARMLESS = """
    read readv pread64 write writev pwrite64 lseek close close_range poll ppoll getdents64 eventfd2
    stat lstat fstat newfstatat statx statfs fstatfs access faccessat faccessat2 readlink readlinkat getcwd
    brk mmap munmap mremap mprotect madvise mincore msync get_mempolicy set_mempolicy
    rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack restart_syscall execve exit exit_group
    arch_prctl prctl set_tid_address set_robust_list rseq futex membarrier sched_yield sched_getaffinity getcpu
    getpid getppid gettid getuid geteuid getgid getegid getrlimit getrusage uname sysinfo getrandom
    time times gettimeofday clock_gettime clock_getres nanosleep clock_nanosleep
"""
_ALL, _WRITING, _CLONE_THREAD, _TCGETS = 0xFFFFFFFF, os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC, 0x10000, 0x5401
# Harmless if this argument, masked, has this value.
_HARMLESS_IF = {
    "open": (1, _WRITING, 0),
    "openat": (2, _WRITING, 0),
    "clone": (0, _CLONE_THREAD, _CLONE_THREAD),
    "ioctl": (1, _ALL, _TCGETS),
    "fcntl": (1, _ALL - 3, 0),
    "prlimit64": (2, _ALL, 0),
}
_LOAD, _AND, _IF_EQUAL, _RETURN = 0x20, 0x54, 0x15, 0x06
_NUMBER_AT, _ARCHITECTURE_AT, _ARGUMENTS_AT, _LITTLE_64_BIT = 0, 4, 16, 0xC0000000
_ALLOW, _SIGSYS, _ENOSYS = 0x7FFF0000, 0x30000, 0x50000 | 38
_PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS, _FILTER = 22, 38, 2
_STATEMENT = struct.Struct("<HBBI")


def _statements() -> Iterator[tuple[int, int, int, int]]:
    """Each has an operation, how many to skip if a test holds and if it fails, and a constant."""
    machine = MACHINES[native()]
    known = numbers(machine.syscall_abis[0])
    yield _LOAD, 0, 0, _ARCHITECTURE_AT
    yield _IF_EQUAL, 1, 0, _LITTLE_64_BIT | machine.arch.elf_machine
    yield _RETURN, 0, 0, _SIGSYS
    yield _LOAD, 0, 0, _NUMBER_AT
    # A filter cannot see the flags of clone3. Without it, the C library starts its threads with clone.
    for name, action in {**dict.fromkeys(_HARMLESS.split(), _ALLOW), "clone3": _ENOSYS}.items():
        if name in known:
            yield _IF_EQUAL, 0, 1, known[name]
            yield _RETURN, 0, 0, action
    for name, (argument, mask, value) in _HARMLESS_IF.items():
        if name in known:
            yield _IF_EQUAL, 0, 5, known[name]
            yield _LOAD, 0, 0, _ARGUMENTS_AT + 8 * argument
            yield _AND, 0, 0, mask
            yield _IF_EQUAL, 0, 1, value
            yield _RETURN, 0, 0, _ALLOW
            yield _RETURN, 0, 0, _SIGSYS
    yield _RETURN, 0, 0, _SIGSYS


@cache
def sealer() -> Callable[[], None]:
    """For a child to run before it starts its program, so that constructors and an emulator are held as well.

    Any other system call is not made, and raises SIGSYS.
    """
    data = b"".join(_STATEMENT.pack(*statement) for statement in _statements())
    code, prctl = ctypes.create_string_buffer(data), ctypes.CDLL(None).prctl

    def seal() -> None:
        program = struct.pack("HP", len(data) // _STATEMENT.size, ctypes.addressof(code))
        if prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) or prctl(_PR_SET_SECCOMP, _FILTER, program, 0, 0):
            raise OSError("no seccomp")

    return seal


def forbid_opening(pid: int) -> None:
    """The loader has to read files. Once it is done nothing may, since reading a pipe or a device uses it up."""
    import resource  # Windows has none.

    resource.prlimit(pid, resource.RLIMIT_NOFILE, (0, 0))
