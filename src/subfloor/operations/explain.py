"""What an instruction or intrinsic does."""

from typing import Annotated, NamedTuple

from subfloor.arch import arch_named, parse_target
from subfloor.features.explain import look_up
from subfloor.model.reference import Entry
from subfloor.operations.fields import Option

_NICKNAMES = {"x86": "x86-64", "arm": "aarch64"}  # Anywhere else, these may mean 32-bit code.


class ExplainRequest(NamedTuple):
    name: Annotated[str, Option("", "a mnemonic, a whole instruction or an intrinsic", offered=True)]
    target: Annotated[
        str | None,
        Option(
            "--target TARGET", "only this family: x86, aarch64, ptx, sass, amdgpu, or any target in it", offered=True
        ),
    ] = None


class ExplainReport(NamedTuple):
    query: str
    entries: list[Entry]

    @property
    def status(self) -> int:
        return 0 if any(entry.summary for entry in self.entries) else 3


def explain(request: ExplainRequest) -> ExplainReport:
    """Say what an instruction or intrinsic does, what it needs, and where its vendor describes it."""
    name = (request.target or "").lower()
    arch = arch_named(_NICKNAMES.get(name, name)) or (parse_target(name).arch if name else None)
    entries: list[Entry] = []
    for entry in look_up(request.name, arch):
        # PTX and SASS share CUDA's intrinsics.
        if not any(entry._replace(family=other.family) == other for other in entries):
            entries.append(entry)
    return ExplainReport(request.name, entries)
