"""What users' code may take when it is run."""

from typing import NamedTuple

from subfloor.model.errors import SubfloorError


class Limits(NamedTuple):
    seconds: float = 10
    memory: int = 2 << 30
    output: int = 16 << 20

    def checked(self) -> "Limits":
        if not (0 < self.seconds < 1e6 and 1 << 20 <= self.memory < 1 << 60 and self.output > 0):
            raise SubfloorError("Limits must be positive and finite: --timeout in seconds, --memory in MiB.")
        return self
