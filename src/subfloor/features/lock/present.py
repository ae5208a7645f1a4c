"""Today's code as records, worked out side by side and remembered."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property

from subfloor.facts.selection import Selector
from subfloor.facts.sweep import sweep
from subfloor.facts.sweep.memoization import Topic, memoized, require_no_address
from subfloor.facts.sweep.places import Places
from subfloor.features.lock.naming import key_of, steady_symbol
from subfloor.features.lock.readings import FunctionReading
from subfloor.features.lock.records import Key, LockedFunction
from subfloor.model.errors import Unknown
from subfloor.model.instruction import Flow
from subfloor.model.program import Function, Unit


def _short(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def _digest(function: Function) -> str:
    """The same for the same instructions, wherever they lie. Empty where the bytes alone do not say what they are."""
    unit, unplaced = function.unit, function.unit.unplaced(function)
    if unplaced is None or function.target.is_gpu:
        return ""
    places, first = Places(function.parts, unplaced.references), dict[int, int]()
    pattern = [places.within(address) or first.setdefault(address, len(first)) for address in unplaced.references]
    names = [(unit.names_at(address) or unit.names_in_slot(address))[:1] for address in first]
    return f"{_short(unplaced.code, pattern)}-{_short([steady_symbol(name) for found in names for name in found])}"


def instructions_of(code: str) -> str:
    """The part of a digest that survives a change of names."""
    return code.partition("-")[0]


def _unmoved(record: LockedFunction, *_: object) -> LockedFunction:
    require_no_address(record.sight.failure)
    return record


class Present:
    def __init__(self, selector: Selector) -> None:
        self.selector = selector
        self._records: dict[Function, LockedFunction] = {}
        self._codes: dict[Function, str] = {}

    def codes(self, functions: Sequence[Function]) -> list[str]:
        missing = [function for function in functions if function not in self._codes and not function.target.is_gpu]
        self._codes.update(zip(missing, sweep(_digest, missing, is_light=True), strict=True))
        return [self._codes.get(function, "") for function in functions]

    def records(self, functions: Sequence[Function]) -> list[LockedFunction]:
        selector, nobody = self.selector, Key("", "", "")
        if missing := [function for function in dict.fromkeys(functions) if function not in self._records]:
            topic = Topic("lock", lambda s: FunctionReading(selector, s.function).as_function(nobody), _unmoved)
            found = zip(missing, memoized(selector, missing, [topic]), self.codes(missing), strict=True)
            for function, (record,), code in found:
                self._records[function] = record._replace(key=key_of(selector.program, function), code=code)
        return [self._records[function] for function in functions]

    @cached_property
    def _by_symbol(self) -> dict[tuple[Unit, str], Function]:
        return {(f.unit, symbol): f for f in self.selector.program.functions for symbol in f.symbols}

    def _callees(self, function: Function) -> Iterator[Function]:
        unit = function.unit
        yield from unit.pieces(function)
        with suppress(Unknown):
            if function.target.is_gpu:
                yield from unit.callees(function)
                return
            for instruction in (i for i in unit.decode(function) if i.flow in (Flow.CALL, Flow.JUMP)):
                names = [name for a in instruction.accesses if not a.terms for name in unit.names_in_slot(a.offset)]
                for target in (target for target in instruction.targets if not function.holds(target)):
                    names += unit.names_at(target)
                    if ((holder := unit.function_holding(target)) and holder.entry == target and not holder.named) or (
                        holder and holder.named and not names
                    ):
                        yield holder
                    elif holder and holder.symbol in names:  # Static functions can share a name.
                        names = []
                        yield holder
                yield from filter(None, (self._by_symbol.get((unit, name)) for name in names))

    def with_callees(self, chosen: Iterable[Function]) -> list[Function]:
        """And all that they call in their own file, at any depth."""
        found = list(dict.fromkeys(chosen))
        seen = set(found)
        for function in found if len(found) < len(self.selector.program.functions) else ():
            fresh = [callee for callee in dict.fromkeys(self._callees(function)) if callee not in seen]
            seen.update(fresh)
            found += fresh
        return found
