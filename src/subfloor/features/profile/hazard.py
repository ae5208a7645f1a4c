"""One reason why a loop is slow."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

Kind = Literal["cache-miss", "misaligned", "late-prefetch", "low-ilp", "stall", "false-sharing"]
Basis = Literal["observed", "estimated"]

LINE = 64


class Hazard(NamedTuple):
    kind: Kind
    share: float  # Of the loop's time.
    basis: Basis
    evidence: str
    indices: Sequence[int]
    is_total: bool = False  # A chain through a total or a variable in memory, for which `fix` has remedies.


def size(count: float) -> str:
    for unit in ("bytes", "KiB", "MiB"):
        if count < 1024:
            return f"{count:.0f} {unit}"
        count /= 1024
    return f"{count:.1f} GiB"


def cycles(count: float) -> str:
    return f"{count:,.0f}" if count >= 10 else f"{count:.1f}".removesuffix(".0")


def pace(measured: float | None) -> str:
    return f" A trip takes about {cycles(measured)} cycles." if measured else ""
