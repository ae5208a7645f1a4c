"""llvm-mca, which simulates a loop on LLVM's model of a CPU."""

import contextlib
import json
import re
from collections.abc import Sequence
from typing import NamedTuple

from subfloor.host import cache, process
from subfloor.host.tools import identity, on_path
from subfloor.model.errors import SubfloorError

OLDEST = 19
INSTALL = f"apt install llvm-{OLDEST} (or dnf install llvm)"
_NEWEST, _TRIPS = 40, 200


class Mca(NamedTuple):
    path: str
    version: str


class Simulated(NamedTuple):
    cycles: float  # For each trip.
    throughput: float  # The same without dependencies.


def _output(path: str, words: Sequence[str], text: str = "") -> str:
    """Empty if it failed."""
    key = cache.key("llvm-mca", identity(path), *words, text)
    if (known := cache.get(key)) is not None:
        return known.decode()
    with contextlib.suppress(SubfloorError, OSError):
        finished = process.run_on([path, *words, "loops.s"], "loops.s", text)
        if not finished.status:
            cache.put(key, finished.output.encode())
            return finished.output
    return ""


def find() -> Mca | None:
    """The plain name first; Debian and Ubuntu add the version to all but their default."""
    names = ("llvm-mca", *(f"llvm-mca-{major}" for major in range(_NEWEST, OLDEST - 1, -1)))
    for path in filter(None, map(on_path, names)):
        found = re.search(r"LLVM version ((\d+)[\d.]*)", _output(path, ["--version"]))
        if found and int(found[2]) >= OLDEST:
            return Mca(path, found[1])
    return None


def simulate(mca: Mca, machine: str, cpu: str, loops: Sequence[Sequence[str]]) -> list[Simulated | None]:
    """All in one process. None for a loop with an instruction that it cannot read, or has no model of."""
    text = "".join(
        "\n".join((f"# LLVM-MCA-BEGIN loop{number}", *lines, "# LLVM-MCA-END\n")) for number, lines in enumerate(loops)
    )
    words = [f"-mtriple={machine}-linux-gnu", f"-mcpu={cpu}", f"-iterations={_TRIPS}", "-json"]
    words += ["-all-views=false", "-summary-view", "-skip-unsupported-instructions=any"]
    try:
        regions = {region["Name"]: region for region in json.loads(_output(mca.path, words, text))["CodeRegions"]}
        summaries = [regions.get(f"loop{number}", {}).get("SummaryView") for number in range(len(loops))]
        return [
            Simulated(summary["TotalCycles"] / _TRIPS, summary["BlockRThroughput"])
            if summary and summary["Instructions"] == _TRIPS * len(lines)
            else None
            for summary, lines in zip(summaries, loops, strict=True)
        ]
    except (ValueError, KeyError):
        return [None] * len(loops)
