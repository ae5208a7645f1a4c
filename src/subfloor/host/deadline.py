"""A budget of time for a piece of work, and for every tool that it starts."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_END = ContextVar("deadline", default=math.inf)


class OutOfTime(BaseException):
    """Like an interrupt it is no Exception, so nothing on the way takes it for a fault of the code, or caches it."""


@contextmanager
def within(seconds: float) -> Iterator[None]:
    token = _END.set(min(_END.get(), time.monotonic() + seconds))
    try:
        yield
    finally:
        _END.reset(token)


def seconds_left() -> float:
    """It raises OutOfTime if there are none."""
    if (left := _END.get() - time.monotonic()) <= 0:
        raise OutOfTime
    return left
