"""Every fact by its name. A module registers its facts as it is imported, which waits until one may be wanted."""

from collections.abc import Iterator, Mapping
from importlib import import_module

from subfloor.facts.registry import REGISTERED, Fact

_LISTED = ("abi", "common", "mnemonics", "stack", "cpu", "costly", "gpu", "launch", "traffic", "tensor")
_MOST_ASKED_FIRST = ("common", "stack", "cpu", "mnemonics", *_LISTED)


class _Vocabulary(Mapping[str, Fact]):
    def __getitem__(self, name: str) -> Fact:
        for module in _MOST_ASKED_FIRST:
            if name in REGISTERED:
                break
            import_module(f"subfloor.facts.{module}")
        return REGISTERED[name]

    def __iter__(self) -> Iterator[str]:
        modules = [import_module(f"subfloor.facts.{module}").__name__ for module in _LISTED]
        return iter(sorted(REGISTERED, key=lambda name: modules.index(REGISTERED[name].compute.__module__)))

    def __len__(self) -> int:
        return len(list(iter(self)))


FACTS: Mapping[str, Fact] = _Vocabulary()
