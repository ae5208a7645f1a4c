"""The one vocabulary: what `inspect` prints and `check` tests."""

from subfloor.facts import abi, common, cpu, gpu, tensor  # noqa: F401  (Importing a module registers its facts.)
from subfloor.facts.registry import FACTS

__all__ = ["FACTS"]
