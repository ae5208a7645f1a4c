"""The hot loops in what `perf record` wrote. Nothing is run."""

import contextlib
import os
import re

from subfloor.formats.profiles import perf_data
from subfloor.host.files import map_file
from subfloor.model.errors import SubfloorError
from subfloor.model.recording import Mapping
from subfloor.model.wording import listed
from subfloor.operations.profile import ProfileReport, report_on

_MATCHES_NOTHING = b"?"
_LEAST_SHARE = 0.01


def _first(path: str) -> str:
    """`perf record --threads` writes a folder."""
    inside = os.path.join(path, "data")
    return inside if os.path.isfile(inside) else path


def is_perf_file(path: str) -> bool:
    try:
        return perf_data.is_perf_data(map_file(_first(path)))
    except SubfloorError:
        return False


def _checked(mapping: Mapping, recorded: float) -> Mapping:
    """Without a build id, only its age shows that a program was rebuilt, and that its addresses mean other code."""
    with contextlib.suppress(OSError, ValueError):
        if not mapping.build_id and os.path.getmtime(mapping.path) > recorded:
            return mapping._replace(build_id=_MATCHES_NOTHING)
    return mapping


def recording_in(path: str) -> perf_data.PerfData:
    first = _first(path)
    names = sorted(name for name in os.listdir(path) if re.fullmatch(r"data\.\d+", name)) if first != path else []
    others = [map_file(part) for name in names if os.path.getsize(part := os.path.join(path, name))]
    found = perf_data.read(map_file(first), path, others)
    recorded = os.path.getmtime(first)
    mappings = [_checked(mapping, recorded) for mapping in found.recording.mappings]
    return found._replace(recording=found.recording._replace(mappings=mappings))


def profile_from(path: str) -> ProfileReport:
    """Rank the machine loops in a perf.data file by time, and say why each is slow."""
    recording, notes, lack = recording_in(path)
    notes += [lack] if lack else []
    report = report_on(recording, [path])
    unchecked = {mapping.path for mapping in recording.mappings if not mapping.build_id}
    if doubtful := [loop.module for loop in report.loops if loop.module in unchecked and loop.share >= _LEAST_SHARE]:
        notes.append(
            f"No build id was recorded for {listed(map(os.path.basename, doubtful), 3)}, so the code shown may not "
            "be the code that ran. perf record --buildid-mmap records them."
        )
    return report._replace(notes=[*notes, *report.notes])
