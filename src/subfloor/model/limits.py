"""What users' code may take when it is run."""

from typing import NamedTuple

from subfloor.model.errors import SubfloorError


class Limits(NamedTuple):
    seconds: float = 10
    memory: int = 2 << 30
    output: int = 16 << 20
    file: int = 1 << 30  # The size of any one that it writes.
    stops_at_output: bool = True  # Otherwise it runs on, and only the record of its output is cut.

    def checked(self) -> "Limits":
        if not (0 < self.seconds < 1e6 and 1 << 20 <= self.memory < 1 << 60 and self.output > 0):
            raise SubfloorError("Limits must be positive and finite: --timeout in seconds, --memory in MiB.")
        return self
