"""What an audit reports."""

from typing import Literal, NamedTuple

Level = Literal["fails", "unknown", "note"]


class AuditFinding(NamedTuple):
    rule: str
    level: Level  # A note never changes the status.
    path: str | None
    message: str
    advice: str = ""  # Where such a thing comes from. Nothing is rebuilt here, so it is never a remedy.
    chain: tuple[str, ...] = ()  # From what makes code run, through each call, to the instruction.
    names: tuple[str, ...] = ()  # The features, kernels or functions that it is about, in full.
