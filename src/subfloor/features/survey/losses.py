"""What a survey can find wrong."""

from typing import Literal, NamedTuple

Kind = Literal[
    "scalar", "narrow", "spills", "call", "bounds-check", "chain",
    "occupancy", "tensor-emulated", "tensor-serialized", "no-tensor", "fp64", "bank-conflicts", "uncoalesced",
]  # fmt: skip

INNER_TRIPS, OUTER_TRIPS = 100, 8  # Where the code does not fix them.


class Loss(NamedTuple):
    kind: Kind
    summary: str  # A few words.
    gain: float  # How many times as fast the loop or kernel might be without it.
    basis: Literal["estimated"] = "estimated"  # Of the gain.


def saved(losses: "tuple[Loss, ...]") -> float:
    """The share of its time. Losses overlap, so the largest stands for them all."""
    return 1 - 1 / max((loss.gain for loss in losses), default=1)
