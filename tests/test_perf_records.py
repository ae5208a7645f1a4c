"""Records with every mix of fields, written here in the order that perf_event_open(2) gives."""

import random
import struct

from subfloor.arch import ARCHES
from subfloor.formats.profiles import perf_data
from subfloor.formats.profiles import perf_records as records
from subfloor.formats.profiles.perf_headers import mask_of
from subfloor.model.recording import Mapping, Sample

FIXED = (records.IDENTIFIER, records.IP, records.TID, records.TIME, records.ADDR, records.ID, records.STREAM_ID)
PLACE = records.IP | records.TID | records.TIME


def words(*numbers):
    return struct.pack(f"<{len(numbers)}Q", *numbers)


def record(kind, body, flags=0):
    return struct.pack("<IHH", kind, flags, 8 + len(body)) + body


def random_sample(rng):
    fields = rng.getrandbits(17) | records.IP | records.TID
    layout = records.Layout(fields, rng.getrandbits(24), rng.getrandbits(5), rng.getrandbits(20))
    value = {bit: rng.getrandbits(64) | 1 for bit in (*FIXED, records.CPU, records.PERIOD)}
    body = words(*(number for bit, number in value.items() if fields & bit))
    if fields & records.READ:
        enabled, running, identity, group, lost = (layout.read_format >> bit & 1 for bit in range(5))
        members = rng.randint(1, 3) if group else 1
        body += words(members) * group + rng.randbytes(8 * (enabled + running + members * (1 + identity + lost)))
    if fields & records.CALLCHAIN:
        body += words(depth := rng.randint(0, 9)) + rng.randbytes(8 * depth)
    if fields & records.RAW:
        body += struct.pack("<I", size := 8 * rng.randint(0, 4) + 4) + rng.randbytes(size)
    if fields & records.BRANCHES:
        has_index, has_counters = layout.branch_flags >> 17 & 1, layout.branch_flags >> 19 & 1
        body += words(count := rng.randint(0, 4)) + rng.randbytes(8 * (has_index + count * (3 + has_counters)))
    registers = {bit: rng.getrandbits(64) for bit in range(24) if layout.register_mask >> bit & 1}
    abi = rng.choice((0, 1, 2, 2)) if fields & records.USER_REGISTERS else 0
    if fields & records.USER_REGISTERS:
        body += words(abi, *(registers.values() if abi else ()))
    wanted = rng.getrandbits(24) & rng.choice((layout.register_mask, layout.register_mask, -1))
    is_kept = abi == 2 and not wanted & ~layout.register_mask
    sample = Sample(
        value[records.TID] & 0xFFFFFFFF,
        value[records.TID] >> 32,
        value[records.TIME] if fields & records.TIME else 0,
        value[records.CPU] & 0xFFFFFFFF if fields & records.CPU else -1,
        value[records.IP],
        tuple(number for bit, number in registers.items() if is_kept and wanted >> bit & 1),
        value[records.PERIOD] if fields & records.PERIOD else 1,
    )
    return layout, wanted, body + rng.randbytes(8 * rng.randint(0, 3)), sample


def test_samples_with_any_fields():
    rng = random.Random(1)
    for _ in range(3000):
        layout, wanted, body, expected = random_sample(rng)
        assert records.sample_reader(layout, wanted)(body) == expected, layout


def test_a_mapping_s_time_is_found_among_any_fields():
    rng = random.Random(2)
    order = (records.TID, records.TIME, records.ID, records.STREAM_ID, records.CPU, records.IDENTIFIER)
    for _ in range(500):
        layout, path = records.Layout(rng.getrandbits(17) | records.TIME), "/" + "é" * rng.randint(0, 20)
        name = path.encode() + bytes(8 - len(path.encode()) % 8)
        stamp = words(*(77 if bit == records.TIME else rng.getrandbits(64) for bit in order if layout.fields & bit))
        body = struct.pack("<IIQQQ24xII", 5, 6, 4096, 8192, 12288, 5, 2) + name + stamp
        assert records.event_of(layout, records.MMAP2, 2, body) == Mapping(5, 77, 4096, 12288, 12288, path)


def test_a_cut_stream_gives_its_whole_records():
    rng = random.Random(3)
    parts = [(rng.randint(1, 90), rng.getrandbits(16), rng.randbytes(8 * rng.randint(0, 5))) for _ in range(30)]
    stream = b"".join(record(kind, body, flags) for kind, flags, body in parts)
    ends = [sum(8 + len(part[2]) for part in parts[: n + 1]) for n in range(len(parts))]
    for size in range(len(stream) + 1):
        assert list(records.split(stream[:size])) == parts[: sum(end <= size for end in ends)]


def piped(config, mask, *parts):
    """A recording of hardware events, which needs no counters to write."""
    event = struct.pack("<IIQQQQQ32xQ", 0, 128, config, 1000, PLACE | records.USER_REGISTERS, 0, 1 << 18, mask)
    return perf_data.MAGIC + words(16) + record(64, event.ljust(128, b"\0") + words(1)) + b"".join(parts)


def sample(time, registers, flags=2):
    return record(records.SAMPLE, words(0x1000, 7 << 32 | 7, time, 2, *range(registers)), flags)


def test_cycles_on_aarch64_and_on_one_kind_of_core():
    recording, notes, _ = perf_data.read(piped(8 << 32, (1 << 33) - 1, sample(2, 33), sample(1, 33)), "f")
    assert recording.samples == [Sample(7, 7, time, -1, 0x1000, tuple(range(32)), 1000) for time in (1, 2)]
    assert (recording.registers[-1], list(recording.counters), recording.is_exact, notes) == (
        "sp",
        ["cycles"],
        False,
        [],
    )


def test_precise_samples_lose_their_registers():
    recording, _, lack = perf_data.read(
        piped(0, mask_of(ARCHES["x86-64"].cpus().perf_registers), sample(1, 16, 2 | 1 << 14)), "f"
    )
    assert recording.is_exact and not recording.samples[0].registers and "Precise" in lack


def test_compressed_records_may_be_split_anywhere():
    import zstandard

    rng, inner = random.Random(4), b"".join(sample(time, 0) for time in range(300))
    packed = zstandard.compress(inner)
    for _ in range(20):
        cuts = [0, *sorted(rng.sample(range(len(packed)), 4)), len(packed)]
        pieces = [packed[cuts[n] : cuts[n + 1]] for n in range(5)]
        parts = [rng.choice((record(81, p), record(83, words(len(p)) + p + bytes(-len(p) % 8)))) for p in pieces]
        assert perf_data.read(piped(0, 0, *parts), "f") == perf_data.read(piped(0, 0, inner), "f")
