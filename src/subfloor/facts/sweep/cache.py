"""What is remembered of one input: answers about each function, with all that they rest on."""

import importlib.util
import io
import os
import pickle
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, cached_property
from typing import Any, NamedTuple

from subfloor import version
from subfloor.analysis.source.sources import Sources
from subfloor.host import cache as files
from subfloor.host.tools import identity
from subfloor.model.grouping import grouped
from subfloor.model.program import Function, Program, Unit

_LIBRARIES = ("capstone", "iced_x86", "pydemumble", "tree_sitter_cpp", "tree_sitter_go", "tree_sitter_rust")
_BUILDS_KEPT = 2


class Entry(NamedTuple):
    answers: dict[str, bytes]  # Packed, by topic.
    sources: dict[str, str]  # A digest of each file of source that was looked for.
    fingerprint: str = ""  # Empty where the answers hold only for the very same file.
    grounds: bytes = b""  # The function's places and reads, packed.
    symbol: str = ""


class _Records(pickle.Unpickler):
    """Whoever can write to the cache can make it give plain records, and cannot make it run anything."""

    def find_class(self, module: str, name: str) -> Any:
        return _record(module, name)


@cache
def _record(module: str, name: str) -> type:
    if (module, name) in (("builtins", "range"), ("builtins", "frozenset")):
        return range if name == "range" else frozenset
    if module.startswith("subfloor.") and name.isidentifier():
        kind = getattr(importlib.import_module(module), name)
        if isinstance(kind, type) and issubclass(kind, tuple) and kind.__module__ == module:
            return kind
    raise pickle.UnpicklingError(name)


def pack(records: object) -> bytes:
    return pickle.dumps(records, pickle.HIGHEST_PROTOCOL)


def unpack(packed: bytes) -> Any:
    return _Records(io.BytesIO(packed)).load()


@cache
def analysis_version() -> str:
    """It changes with any file of subfloor's own, and with the decoders."""
    own = (
        os.path.join(folder, name)
        for folder, _, names in os.walk(os.path.dirname(os.path.realpath(version.__file__)))
        for name in names
        if name.endswith((".py", ".txt"))
    )
    states = [(path, (s := os.stat(path)).st_size, s.st_mtime_ns, s.st_ctime_ns) for path in sorted(own)]
    others = (spec.origin for spec in map(importlib.util.find_spec, _LIBRARIES) if spec and spec.origin)
    return files.key(repr(states), *map(identity, others))


class FactCache:
    """It goes by the input's name alone, so that the next build finds it."""

    def __init__(self, program: Program, sources: Sources) -> None:
        self._program, self._sources = program, sources
        targets = sorted({unit.target.name for unit in program.units})
        self._name = files.key(
            "facts", analysis_version(), os.path.basename(program.path), repr(program.build), *targets
        )
        self._numbers = {unit: number for number, unit in enumerate(program.units)}
        self._units: dict[Unit, str] = {}
        self._digests: dict[str, str] = {}
        self._entries = self._stored()

    def _stored(self) -> dict[str, Entry]:
        try:
            return dict(unpack(files.get(self._name) or pack({})))
        except pickle.UnpicklingError:
            return {}

    def _slot(self, function: Function) -> str:
        unit = function.unit
        if unit not in self._units:
            self._units[unit] = files.key(str(self._numbers[unit]), *unit.identity())[:32]
        return f"{self._units[unit]} {function.parts} {function.symbol}"

    def digests(self, paths: Iterable[str]) -> dict[str, str]:
        for path in paths:
            if path not in self._digests:
                self._digests[path] = files.key(self._sources.real(path), repr(self._sources.lines(path)))[:32]
        return {path: self._digests[path] for path in paths}

    def _is_fresh(self, entry: Entry) -> bool:
        return self.digests(entry.sources) == entry.sources

    def of_same_file(self, function: Function) -> Entry | None:
        entry = self._entries.get(self._slot(function))
        return entry if entry and self._is_fresh(entry) else None

    @cached_property
    def _by_fingerprint(self) -> dict[tuple[str, str], list[Entry]]:
        """Each with its symbol, and with none."""
        entries = self._entries.values()
        return grouped(((entry.fingerprint, symbol), entry) for entry in entries for symbol in (entry.symbol, ""))

    def of_same_code(self, fingerprint: str, symbol: str) -> Iterator[Entry]:
        """The latest few of that name, and then of any. What they read is yet to be compared."""
        for name in (symbol, ""):
            latest = self._by_fingerprint.get((fingerprint, name), [])[: -_BUILDS_KEPT - 1 : -1]
            yield from filter(self._is_fresh, latest)

    def offer(self, entry: Entry) -> None:
        """For functions of the same code that come later in this run."""
        self._by_fingerprint.setdefault((entry.fingerprint, ""), []).append(entry)

    def save(self, entries: Mapping[Function, Entry]) -> None:
        """Of two runs at once, the later one's is kept."""
        for function, entry in entries.items():
            self._entries.pop(slot := self._slot(function), None)
            self._entries[slot] = entry
        room = _BUILDS_KEPT * sum(len(unit.functions) + len(unit.labels) for unit in self._program.units)
        files.put(self._name, pack(dict(list(self._entries.items())[-room:])))
