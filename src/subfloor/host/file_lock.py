"""Taking turns with other processes."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

if sys.platform == "win32":

    @contextmanager
    def _named_mutex(key: str) -> Iterator[None]:
        import ctypes
        import hashlib

        kernel = ctypes.WinDLL("kernel32", use_last_error=True)
        kernel.CreateMutexW.restype = ctypes.c_void_p
        name = "subfloor-" + hashlib.sha256(os.fsencode(key)).hexdigest()
        if not (mutex := ctypes.c_void_p(kernel.CreateMutexW(None, False, name))):
            raise ctypes.WinError(ctypes.get_last_error())
        try:
            while kernel.WaitForSingleObject(mutex, 100) == 0x102:  # It timed out, which lets Ctrl-C through.
                pass
            yield
        finally:
            kernel.ReleaseMutex(mutex)
            kernel.CloseHandle(mutex)


@contextmanager
def exclusively(path: str) -> Iterator[None]:
    """Wait for the sole right to update a file.

    Its folder is what is locked: the file itself is replaced by each update, and a marker file could be left behind.
    """
    if sys.platform == "win32":
        with _named_mutex(os.path.normcase(os.path.realpath(path))):
            yield
        return
    import fcntl

    descriptor = os.open(os.path.dirname(os.path.realpath(path)), os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
