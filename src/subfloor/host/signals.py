"""Being told to end unwinds the process as Ctrl-C does, which stops its tools and removes its scratch folders."""

import signal
import time

_REPEATS = 2.0  # Seconds. `timeout` and a closing terminal each send their signal twice.


class Endings:
    """Takes over SIGTERM and SIGHUP, unless they are ignored, as under nohup. Only a program's entry point may."""

    def __init__(self) -> None:
        self.received = 0
        self._deaf_until = 0.0
        for name in ("SIGTERM", "SIGHUP"):
            if (number := getattr(signal, name, None)) and signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, self._unwind)

    def _unwind(self, number: int, _: object) -> None:
        if time.monotonic() >= self._deaf_until:
            self.received, self._deaf_until = number, time.monotonic() + _REPEATS
            raise KeyboardInterrupt
