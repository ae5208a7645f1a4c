"""The files that `perf record` writes: to disk or through a pipe, compressed or not."""

import struct
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from subfloor.formats.profiles import perf_records as records
from subfloor.formats.profiles.perf_headers import Bytes, Headers, mask_of
from subfloor.model.errors import SubfloorError
from subfloor.model.recording import Fork, Mapping, Recording, Sample
from subfloor.model.wording import listed, plural

MAGIC = b"PERFILE2"
_OTHER_MAGICS = {MAGIC[::-1]: "was recorded on a big-endian machine", b"PERFFILE": "is in a format from before 2012"}
_HEADER, _PIPE_HEADER = struct.Struct("<16xQQQQQ16x32s"), 16
_LOST_SAMPLES, _EVENT, _TRACING_DATA, _BUILD_ID, _AUXTRACE, _FEATURE = 13, 64, 66, 67, 71, 80
_COMPRESSED, _COMPRESSED_PADDED = 81, 83
_CHANGES = (records.MMAP, records.MMAP2, records.FORK, records.COMM)
_MODE, _USER, _EXACT = 7, 2, 1 << 14
_NO_PROCESS = 0xFFFFFFFF
_KERNEL = Mapping(_NO_PROCESS, 0, 0, 1 << 64, 0, "[kernel]")
_CLOCKS = ("cpu-clock", "task-clock", "cycles")
_PIECE = 1024  # Of compressed data at a time, which bounds what it can expand to.
_MALFORMED = (struct.error, IndexError, OverflowError)

RECORD = "perf record -e cpu-clock --user-regs --sample-cpu PROGRAM"


class PerfData(NamedTuple):
    recording: Recording
    notes: list[str]
    lack: str  # What it did not record that telling causes apart needs.


def is_perf_data(data: Bytes) -> bool:
    return bytes(data[:8]) in (MAGIC, *_OTHER_MAGICS)


class _Reader:
    def __init__(self) -> None:
        self.headers = Headers()
        self.samples: dict[int, list[Sample]] = {}
        self.changes: list[Mapping | Fork] = []
        self.exact: Counter[int] = Counter()
        self.lost: Counter[int] = Counter()
        self.is_cut = False
        self.malformed = self.idle = 0
        self._readers: dict[int, Callable[[Bytes], Sample]] = {}
        self._order = 0

    def header(self, data: Bytes) -> Bytes:
        """Reads all but the records, and returns those."""
        if struct.unpack_from("<8xQ", data)[0] == _PIPE_HEADER:
            return data[_PIPE_HEADER:]
        each, events_at, events_size, at, size, features = _HEADER.unpack_from(data)
        for start in range(events_at, events_at + events_size, each) if each > 16 else ():
            ids_at, ids_size = struct.unpack_from("<QQ", data, start + each - 16)
            self.headers.add_event(data[start : start + each - 16], data[ids_at : ids_at + ids_size])
        if not size or at + size > len(data):  # perf writes the size last, so one that was killed leaves 0.
            self.is_cut = True
            return data[at:]
        present = int.from_bytes(features, "little")
        for position, number in enumerate(bit for bit in range(256) if present >> bit & 1):
            try:
                start, length = struct.unpack_from("<QQ", data, at + size + 16 * position)
                self.is_cut |= start + length > len(data)
                self.headers.add_feature(number, data[start : start + length])
            except _MALFORMED:
                self.is_cut = True
        return data[at : at + size]

    def _split(self, data: Bytes) -> Iterator[tuple[int, int, Bytes]]:
        at = 0
        while at + 8 <= len(data):
            kind, flags, size = struct.unpack_from("<IHH", data, at)
            if size < 8 or at + size > len(data):
                break
            body = data[at + 8 : at + size]
            yield kind, flags, body
            # These two are followed by data that their size leaves out.
            at += size + int.from_bytes(body[: {_TRACING_DATA: 4, _AUXTRACE: 8}.get(kind, 0)], "little")
        self.is_cut |= at != len(data)

    def stream(self, data: Bytes) -> None:
        import zstandard

        # All compressed records are one zstd stream, in which a record may span two of them.
        unpacker, pending = zstandard.ZstdDecompressor().decompressobj(read_across_frames=True), b""
        for kind, flags, body in self._split(data):
            if kind not in (_COMPRESSED, _COMPRESSED_PADDED):
                self._record(kind, flags, body)
                continue
            packed = body if kind == _COMPRESSED else body[8 : 8 + int.from_bytes(body[:8], "little")]
            for start in range(0, len(packed), _PIECE):
                try:
                    pending += unpacker.decompress(bytes(packed[start : start + _PIECE]))
                except zstandard.ZstdError:
                    self.is_cut = True
                    return
                used = 0
                for inner_kind, inner_flags, inner in records.split(pending):
                    self._record(inner_kind, inner_flags, inner)
                    used += 8 + len(inner)
                pending = pending[used:]
                if len(pending) >= 1 << 16:  # No record is that long.
                    self.is_cut = True
                    return
        self.is_cut |= bool(pending)

    def _record(self, kind: int, flags: int, body: Bytes) -> None:
        self._order += 1
        try:
            if kind == records.SAMPLE:
                self._sample(flags, body)
            elif kind in _CHANGES:
                layout = self.headers.events[self.headers.owner(kind, body) or 0].layout
                change = records.event_of(layout, kind, flags, body)
                if change and change.process != _NO_PROCESS:
                    self.changes.append(change if self.has_times else change._replace(time=self._order))
            elif kind in (records.LOST, _LOST_SAMPLES):
                self.lost[kind] += struct.unpack_from("<Q", body, 8 * (kind == records.LOST))[0]
            elif kind == _EVENT:
                size = struct.unpack_from("<4xI", body)[0]
                self.headers.add_event(body[:size], body[size:])
            elif kind == _FEATURE:
                self.headers.add_feature(struct.unpack_from("<Q", body)[0], body[8:])
            elif kind == _BUILD_ID:
                self.headers.add_build_id(flags, body)
        except _MALFORMED:
            self.malformed += 1

    @property
    def has_times(self) -> bool:
        """Without them, the order of the records stands in."""
        return bool(self.headers.events[0].layout.fields & records.TIME)

    def _sample(self, flags: int, body: Bytes) -> None:
        number = self.headers.owner(records.SAMPLE, body)
        if number is None:
            self.malformed += 1
            return
        event = self.headers.events[number]
        if number not in self._readers:
            self._readers[number] = records.sample_reader(event.layout, mask_of(self.headers.registers))
        sample = self._readers[number](body)
        if flags & _MODE != _USER:
            if not sample.process and event.layout.fields & records.TID:
                self.idle += 1
                return
            sample = sample._replace(process=_NO_PROCESS, registers=())
        if flags & _EXACT:  # The CPU noted the address itself. The registers are those of a later moment.
            self.exact[number] += 1
            sample = sample._replace(registers=())
        if not self.has_times:
            sample = sample._replace(time=self._order, registers=())
        if not event.layout.fields & records.PERIOD:
            sample = sample._replace(weight=event.period or 1)
        self.samples.setdefault(number, []).append(sample)


def _notes(reader: _Reader) -> Iterator[str]:
    if reader.is_cut:
        yield "The file is cut off or damaged, as when perf is killed. This is what could be read."
    if reader.malformed:
        yield f"Left out as malformed: {plural(reader.malformed, 'record')}."
    if reader.idle:
        yield f"Left out as taken on an idle CPU: {plural(reader.idle, 'sample')}."


def _lack(reader: _Reader, recording: Recording) -> str:
    if any(sample.registers for sample in recording.samples):
        return ""
    lack = "Precise samples have no registers to match" if recording.is_exact else "The samples have no registers"
    lack = lack if reader.has_times else "The samples have no times"
    return f"{lack}, so cache misses, misalignment and false sharing may not show. Record with `{RECORD}`."


def read(data: Bytes, where: str, others: Sequence[Bytes] = ()) -> PerfData:
    """`others` are the files of records that `perf record --threads` writes beside the first."""
    if bytes(data[:8]) != MAGIC:
        problem = _OTHER_MAGICS.get(bytes(data[:8]), "is no perf.data file")
        raise SubfloorError(f"{where} {problem}, so it cannot be read. Record with `{RECORD}`.")
    reader = _Reader()
    try:
        first = reader.header(data)
    except _MALFORMED:
        raise SubfloorError(f"{where} is cut off or damaged in its header. Record it again.") from None
    for part in (first, *others):
        reader.stream(part)
    headers, named = reader.headers, dict[str, list[Sample]]()
    for number, samples in sorted(reader.samples.items()):
        named.setdefault(headers.name(number), []).extend(samples)
    if not named and (reader.is_cut or reader.malformed):
        raise SubfloorError(f"{where} is cut off or damaged before its first sample. Record it again.")
    if not named:
        raise SubfloorError(f"{where} has no samples. Record a longer run, with `{RECORD}`.")
    clock = next((name for name in _CLOCKS if name in named), None)
    if clock is None:
        raise SubfloorError(
            f"{where} has samples of {listed(named)} only, which do not show where time goes. Record with `{RECORD}`."
        )
    for samples in named.values():
        samples.sort(key=lambda sample: sample.time)
    is_exact = 2 * sum(count for n, count in reader.exact.items() if headers.name(n) == clock) > len(named[clock])
    mappings = [
        change._replace(build_id=change.build_id or headers.build_ids.get(change.path, b""))
        for change in reader.changes
        if isinstance(change, Mapping) and (change.is_code or change.is_shared)
    ]
    recording = Recording(
        named[clock],
        [_KERNEL, *mappings],
        [change for change in reader.changes if isinstance(change, Fork)],
        tuple(headers.registers.values()),
        {name: samples for name, samples in named.items() if name not in _CLOCKS[:2]},
        max(reader.lost.values(), default=0),  # Recent versions of perf report each loss in both ways.
        is_exact=is_exact,
    )
    recording = recording._replace(cache_bytes=headers.cache_bytes or recording.cache_bytes)
    return PerfData(recording, list(_notes(reader)), _lack(reader, recording))
