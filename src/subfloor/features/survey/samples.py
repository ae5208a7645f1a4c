"""Where a profile's samples fell, from a recording or from a report that `profile --json` saved."""

import json
import os
from collections import Counter
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from subfloor.features.profile.places import Module, Places
from subfloor.features.survey.copies import offset_in
from subfloor.host.files import required_text
from subfloor.model.errors import SubfloorError
from subfloor.model.program import Function
from subfloor.model.recording import Recording


class Samples(NamedTuple):
    total: int
    offsets: dict[Function, Counter[int]]
    modules: Counter[str]
    problems: dict[str, str]  # Why a file that ran cannot be read.


def _gathered(total: int, hits: Iterable[tuple[Module, int, int]]) -> Samples:
    samples = Samples(total, {}, Counter(), {})
    for module, address, count in hits:
        samples.modules[module.path] += count
        if function := module.function_at(address):
            samples.offsets.setdefault(function, Counter())[offset_in(function, address)] += count
        elif module.problem:
            samples.problems[module.path] = module.problem
    return samples


def of_recording(recording: Recording) -> Samples:
    hits = ((module, hit.address, 1) for module, hit in Places(recording).place(recording.samples))
    return _gathered(len(recording.samples), hits)


def of_report(path: str) -> Samples:
    try:
        report = json.loads(required_text(path, "replace"))
        total, loops = int(report["samples"]), report["loops"]
        hits = [(str(loop["module"]), int(at, 16), int(n)) for loop in loops for at, n in loop["heat"].items()]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise SubfloorError(
            f"{path} is neither a perf.data file nor the output of `subfloor profile --json`."
        ) from None
    for name in {name for name, _, _ in hits}:
        if os.path.exists(name) and os.path.getmtime(name) > os.path.getmtime(path):
            raise SubfloorError(f"{name} was built again after {path} was saved. Profile it anew, or use --run.")
    module = cache(lambda name: Module(name, b""))
    return _gathered(total, ((module(name), address, count) for name, address, count in hits))
