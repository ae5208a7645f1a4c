"""rocprofv3's samples, counters and kernel traces, and the counters of the first rocprof."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from subfloor.arch.amdgpu import AMDGPU
from subfloor.formats.profiles.gpu_export import Export, Launch, Sampled, number, table
from subfloor.model.errors import SubfloorError

_PERCENTAGES = {
    "OccupancyPercent": "achieved occupancy",
    "VALUBusy": "vector unit busy",
    "VALUUtilization": "threads active",
    "MemUnitBusy": "memory unit busy",
    "MemUnitStalled": "memory unit stalled",
    "L2CacheHit": "L2 hits",
    "LDSBankConflict": "stalled by bank conflicts",
}
_TIMES = ("Start_Timestamp", "BeginNs"), ("End_Timestamp", "EndNs")
_WAVE_STATES = {"SQ_WAIT_ANY": "wait_any", "SQ_WAIT_INST_ANY": "wait_issue", "SQ_ACTIVE_INST_ANY": "issued"}

Record = Mapping[str, str]


def _kernel(record: Record) -> str:
    name = record.get("Kernel_Name") or record.get("KernelName", "")
    return name.removesuffix(" [clone .kd]").removesuffix(" (.kd)").removesuffix(".kd")


def _nanoseconds(record: Record) -> float | None:
    start, end = (record.get(new) or record.get(old, "") for new, old in _TIMES)
    is_timed = re.fullmatch(r"\d{1,20} \d{1,20}", f"{start} {end}") and int(end) > int(start)
    return int(end) - int(start) if is_timed else None


class _Dispatch(NamedTuple):
    kernel: str
    nanoseconds: float | None
    counters: dict[str, float]


def _dispatches(records: Iterable[Record]) -> list[Launch]:
    """rocprofv3 has a row for each counter of each dispatch; the first rocprof has a column."""
    found: dict[object, _Dispatch] = {}
    for position, record in enumerate(records):
        is_long = "Counter_Name" in record
        key = (*map(record.get, ("Guid", "Process_Id", "Dispatch_Id")), _kernel(record)) if is_long else position
        values = found.setdefault(key, _Dispatch(_kernel(record), _nanoseconds(record), {})).counters
        for name, text in [(record["Counter_Name"], record.get("Counter_Value", ""))] if is_long else record.items():
            is_wanted = name in _PERCENTAGES or name in _WAVE_STATES or name == "SQ_WAVE_CYCLES"
            if is_wanted and (value := number(text)) is not None:
                values[name] = value + (0 if name in _PERCENTAGES else values.get(name, 0))
    launches = []
    for kernel, nanoseconds, values in found.values():
        states = {state: values[name] for name, state in _WAVE_STATES.items() if values.get(name)}
        whole = max(values["SQ_WAVE_CYCLES"], sum(states.values())) if values.get("SQ_WAVE_CYCLES") else None
        shown = {label: values[name] for name, label in _PERCENTAGES.items() if name in values}
        stalls = {state: cycles / whole for state, cycles in states.items()} if whole else {}
        launches.append(Launch(kernel, nanoseconds, shown, stalls))
    return launches


def _traced(path: str) -> dict[str, Record]:
    """Samples name their dispatch alone. The kernel trace of the same run, written beside them, has the rest."""
    beside = re.sub(r"pc_sampling_(stochastic|host_trap)\.csv$", "kernel_trace.csv", path)
    if beside == path or not (found := table(beside)):
        return {}
    heading = next(found.rows)
    records = (dict(zip(heading, row, strict=True)) for row in found.rows if len(row) == len(heading))
    return {record["Dispatch_Id"]: record for record in records if "Dispatch_Id" in record}


def _samples(path: str, records: Iterable[Record]) -> list[Launch]:
    counts: dict[str, dict[tuple[str, str], Counter[str]]] = {}
    for record in records:
        # A wave that issued has a reason too, which means nothing.
        is_issued = record.get("Wave_Issued_Instruction") == "1"
        reason = "issued" if is_issued else record.get("Stall_Reason", "").rpartition("REASON_")[2].lower()
        place = record["Instruction"], record.get("Instruction_Comment", "")
        counts.setdefault(record.get("Dispatch_Id", ""), {}).setdefault(place, Counter())[reason] += 1
    traced, launches = _traced(path), []
    for dispatch, places in counts.items():
        code = []
        for (text, comment), reasons in places.items():
            where = re.match(r"(.+?):(\d{1,9})\b", comment)
            file, line = (where[1], int(where[2]) or None) if where else (None, None)
            stalls = {reason: count for reason, count in reasons.items() if reason}
            code.append(Sampled(None, " ".join(text.split()), reasons.total(), stalls, file, line))
        summed = sum(places.values(), Counter[str]())
        shares = {reason: count / summed.total() for reason, count in summed.items() if reason}
        trace = traced.get(dispatch, {})
        launches.append(Launch(_kernel(trace) or None, _nanoseconds(trace), {}, shares, tuple(code)))
    return launches


def read(path: str, rows: Iterator[list[str]]) -> Export:
    heading, broken = next(rows), 0

    def records() -> Iterator[Record]:
        nonlocal broken
        for row in rows:
            broken += len(row) != len(heading)
            if len(row) == len(heading) and row != heading:
                yield dict(zip(heading, row, strict=True))

    if "Instruction" in heading:
        layout, launches = "samples", _samples(path, records())
    elif "Kernel_Name" in heading or "KernelName" in heading:
        layout, launches = "kernel trace" if "Kind" in heading else "counters", _dispatches(records())
    else:
        raise SubfloorError(f"{path} names no kernels or instructions. Give rocprof's samples, counters or trace.")
    notes = (f"Rows left out because they do not fit the heading: {broken:,}.",) if broken else ()
    return Export(AMDGPU, "rocprof", layout, launches, notes)
