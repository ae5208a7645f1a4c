"""Taking turns with other processes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def exclusively(path: str) -> Iterator[None]:
    """Wait for the sole right to update a file.

    Its folder is what is locked: the file itself is replaced by each update, and a marker file could be left behind.
    """
    import fcntl

    descriptor = os.open(os.path.dirname(os.path.realpath(path)), os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
