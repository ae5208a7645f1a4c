"""All that an analysis asks beyond a function's own bytes, noted so that it can be asked again.

Noting is by watching, so a new question of a unit needs no care here: unless it is about this function or an address,
and has a plain answer, it ties the result to the very same file.
"""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from enum import Enum
from functools import cache, partial
from typing import Any, NamedTuple

from subfloor.facts.sweep.places import Move, Moved, Places
from subfloor.model.debug import Debug
from subfloor.model.instruction import Convention
from subfloor.model.program import Function, NameTraits, Unit

# The fingerprint settles these.
_OF_THE_BYTES = frozenset({"decode", "census", "find", "undecoded", "target"})
_OF_DATA = frozenset({"read_constant", "read_pointer"})


class Read(NamedTuple):
    name: str
    is_call: bool = False
    address: int | None = None  # The first argument; None where that is the function.
    rest: tuple[object, ...] = ()


_NAMES = Read("the function's own names")

Reads = dict[Read, bytes]
"""With a digest of each answer."""


class _Unplain(Exception):
    """It may hold addresses, or cannot be compared."""


def _spelt(value: object) -> object:
    """The same from run to run."""
    if isinstance(value, frozenset | set):
        return sorted(repr(_spelt(item)) for item in value)
    if isinstance(value, tuple | list):
        return [_spelt(item) for item in value]
    if isinstance(value, Mapping):
        return _spelt(list(value.items()))
    return getattr(value, "__qualname__", "") if callable(value) else value


_spelt_convention = cache(lambda convention: hashlib.sha256(repr(_spelt(convention)).encode()).digest())


def _plain(value: object, places: Places, address: int | None) -> object:
    """With each address as a place in the function, or as a distance from the one that was asked about."""
    if value is None or isinstance(value, bool | str | bytes | Enum):
        return value
    if isinstance(value, Convention):
        return _spelt_convention(value)
    if isinstance(value, Debug):
        starts = [places.within(start) for start in value.starts]
        rest = _spelt(value._replace(starts=(), stacks=()))
        return starts, value.stacks, rest, list(value.visitors())
    if isinstance(value, Function) and address is not None:
        return (
            value.named and value.symbols,
            value.bounded,
            address - value.entry if address in value.parts[0] else None,
        )
    if isinstance(value, range):
        return _plain(value.start, places, address), len(value)
    if isinstance(value, int) and (place := places.within(value)):
        return place
    if type(value) in (tuple, list, dict) and isinstance(value, tuple | list | dict):
        return [_plain(item, places, address) for item in (value.items() if isinstance(value, dict) else value)]
    raise _Unplain


def _digest(read: Read, value: object, places: Places) -> bytes:
    plain = value if read.name in _OF_DATA else _plain(value, places, read.address)
    return hashlib.blake2b(repr(plain).encode(), digest_size=12).digest()


class Watch:
    def __init__(self, function: Function, places: Places) -> None:
        self.reads: Reads | None = {}  # None once something was read that only the whole file settles.
        self._function, self._places = function, places
        self._unit, self._kind = function.unit, type(function.unit)
        self.attributes: dict[str, Any] = {}  # What is noted already need not be watched again.
        self._answers: dict[tuple[str, int], Any] = {}

    def pause(self) -> None:
        """What a unit asks of itself is its own affair."""
        self._unit.__class__ = self._kind

    def resume(self) -> None:
        self._unit.__class__ = _watched(self._kind)

    def note(self, read: Read, value: object) -> None:
        try:
            if self.reads is not None and read not in self.reads:
                self.reads[read] = _digest(read, value, self._places)
        except _Unplain:
            self.reads = None

    def note_names(self) -> None:
        if type(self._unit) is not self._kind:
            self.note(_NAMES, _names(self._function))

    def call(self, name: str, method: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        is_of_address = len(arguments) == 1 and type(arguments[0]) is int and not named
        if is_of_address and (name, arguments[0]) in self._answers:
            return self._answers[name, arguments[0]]
        before = type(self._unit)
        self.pause()
        try:
            value = method(*arguments, **named)
            if is_of_address:
                self._answers[name, arguments[0]] = value
            first, *rest = arguments or [None]
            if first == self._function and name in _OF_THE_BYTES:
                pass
            elif named or not (first == self._function or type(first) is int) or any(map(_is_rich, rest)):
                self.reads = None
            else:
                self.note(Read(name, True, first if type(first) is int else None, tuple(rest)), value)
            return value
        except BaseException:
            self.reads = None
            raise
        finally:
            self._unit.__class__ = before


def _names(function: Function) -> tuple[str, ...]:
    return Function(*function).symbols if function.named else ()


class _WatchedFunction(Function):
    __slots__ = ()

    @property
    def symbols(self) -> tuple[str, ...]:
        object.__getattribute__(self.unit, "_watch").note_names()
        return Function(*self).symbols

    @property
    def name_traits(self) -> NameTraits:
        """The fingerprint holds it."""
        return Function(*self).name_traits


def _is_rich(argument: object) -> bool:
    return not isinstance(argument, int | str)


@cache
def _watched(kind: type[Unit]) -> type[Unit]:
    def attribute(unit: Unit, name: str) -> Any:
        watch: Watch = object.__getattribute__(unit, "_watch")
        if name in watch.attributes:
            return watch.attributes[name]
        if name == "__class__":
            return object.__getattribute__(unit, name)
        watch.pause()
        try:
            value = object.__getattribute__(unit, name)
            if callable(value):
                value = partial(watch.call, name, value)
            elif name not in _OF_THE_BYTES:
                watch.note(Read(name), value)
            watch.attributes[name] = value
            return value
        finally:
            watch.resume()

    return type(kind.__name__, (kind,), {"__getattribute__": attribute})


@contextmanager
def watching(function: Function, places: Places) -> Iterator[Watch]:
    watch = vars(function.unit)["_watch"] = Watch(function, places)
    function.__class__ = _WatchedFunction
    watch.resume()
    try:
        yield watch
    finally:
        watch.attributes.clear()
        function.__class__ = Function
        watch.pause()


def asked_again(reads: Reads, function: Function, places: Places, move: Move) -> Reads | None:
    """The reads at their new addresses, provided that each has the answer that it had."""
    if not move.is_still and any(read.name in _OF_DATA for read in reads) and function.unit.jumps_by_data(function):
        return None  # The same bytes in a table lead elsewhere, once the table or the code has moved.
    found: Reads = {}
    try:
        for old, digest in reads.items():
            read = old if old.address is None else old._replace(address=move(old.address))
            value: Any = _names(function) if read == _NAMES else getattr(function.unit, read.name)
            if read.is_call:
                value = value(function if read.address is None else read.address, *read.rest)
            if found.setdefault(read, _digest(read, value, places)) != digest:
                return None
    except (Moved, _Unplain):
        return None
    return found
