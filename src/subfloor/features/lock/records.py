"""What a lock holds. The facts and their directions are a part of its format, so they are listed here."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Literal, NamedTuple

from subfloor.model.errors import SubfloorError, suggestion

Held = bool | int | float | frozenset[str] | None
"""None is unknown."""

NAMELESS = "(nameless)"
"""A callee without a name, and the totals over all such functions of a file."""
UNNAMED = "(unnamed)"
"""One such function, for its loops."""
POINTER = "(pointer)"
_COUNT = re.compile(r"[0-9]{1,9}")

Holds = Literal["cost", "both", "counts"]
"""`both` is what --strict asks for, and `counts` is all that format 1 recorded."""


class Rule(NamedTuple):
    kind: type
    worse: Literal["higher", "lower"] | None  # For a set, higher is a new member.
    is_size: bool = False  # It grows when the code takes on more elements at once, so then it cannot be compared.
    is_cost: bool = False  # It is judged together with others, and not by itself.


RULES = {
    "abi_ok": Rule(bool, "lower"),
    "async_copies": Rule(bool, "lower"),
    "bank_conflicts": Rule(int, "higher"),
    "branches": Rule(int, "higher", is_size=True),
    "callees": Rule(frozenset, "higher"),
    "calls": Rule(int, "higher"),
    "coalesced": Rule(bool, "lower"),
    "fp64": Rule(bool, "higher"),
    "instructions": Rule(int, "higher", is_size=True),
    "launch_occupancy": Rule(float, "lower"),  # With the launch's dynamic shared memory, which `occupancy` leaves out.
    "launchable": Rule(bool, "lower"),
    "load_bits": Rule(int, "lower"),
    "needs": Rule(frozenset, "higher"),
    "occupancy": Rule(float, "lower"),
    "registers": Rule(int, "higher"),
    "shared_bytes": Rule(int, "higher"),
    "spill_bytes": Rule(int, "higher"),
    "spills": Rule(bool, "higher"),
    "stack_bytes": Rule(int, "higher", is_size=True),
    "store_bits": Rule(int, "lower"),
    "tensor_cores": Rule(bool, "lower"),
    "tensor_emulated": Rule(bool, "higher"),
    "tensor_serialized": Rule(bool, "higher"),
    "tma": Rule(bool, "lower"),
    "unroll": Rule(int, None),  # Only to scale the sizes by.
    "upper_clean": Rule(bool, "lower"),
    "vector_bits": Rule(int, "lower"),
    "vector_loads": Rule(int, "higher", is_size=True),
    "vectorized": Rule(bool, "lower"),
    # Of a loop's own instructions, without the loops inside it; of a function's, those in no loop. Left out when 0.
    "atomics": Rule(int, "higher", is_cost=True),
    "bounds_checks": Rule(int, "higher", is_cost=True),
    "divides": Rule(int, "higher", is_cost=True),
    "gathers": Rule(int, "higher", is_cost=True),
    "x87": Rule(int, "higher", is_cost=True),
    "always_calls": Rule(frozenset, "higher", is_cost=True),
    # Of one trip of an innermost loop.
    "cost": Rule(float, "higher", is_cost=True),
    "spill_stores": Rule(int, "higher", is_cost=True),
    "elements": Rule(int, None, is_cost=True),
    "least_step": Rule(int, None, is_cost=True),
    "most_step": Rule(int, None, is_cost=True),
    # Of a loop around others: its quickest way round, and what its inner loops and slower ways add on average.
    "own_cost": Rule(float, None, is_cost=True),
    "other_cost": Rule(float, None, is_cost=True),
    # Totals over the nameless functions of a file.
    "spilling_loops": Rule(int, "higher"),
    "undecided": Rule(int, "higher"),
    "vector_loops": Rule(int, "lower"),
}


def parts_of(fact: str) -> tuple[str, tuple[int, ...]]:
    """The name and the arguments in `occupancy(256)`."""
    name, _, argument = fact.partition("(")
    return name, (int(argument[:-1]),) if argument else ()


def rule_of(fact: str) -> Rule:
    return RULES[fact.partition("(")[0]]


class Slack(NamedTuple):
    amount: float
    is_percent: bool

    def __str__(self) -> str:
        return f"{self.amount:.4f}".rstrip("0").rstrip(".") + "%" * self.is_percent

    def of(self, value: float) -> float:
        return value * self.amount / 100 if self.is_percent else self.amount


def parse_slack(fact: str, amount: str) -> tuple[str, Slack]:
    name = fact.strip().lower()
    counts = [name for name, rule in RULES.items() if rule.kind in (int, float) and rule.worse]
    if name not in counts:
        raise SubfloorError(
            f"'{fact}' is not a number that the lock holds.{suggestion(name, counts)} They are {', '.join(counts)}."
        )
    found = re.fullmatch(r"\+?([0-9]{1,9}(?:\.[0-9]{1,4})?) ?(%?)", amount.strip())
    if not found:
        raise SubfloorError(f"'{amount}' is no slack for {name}. Give a number such as 4, or a share such as 10%.")
    return name, Slack(float(found[1]), bool(found[2]))


class Sight(NamedTuple):
    """What is known of today's code, and not stored."""

    file: str = ""
    line: int = 0
    sizes: Mapping[str, Held] = {}  # Also where they are not worth holding.
    former_label: str = ""  # Format 1 knew a loop in a header by the line that calls it.
    inside: tuple[str, ...] = ()  # The source loops that are loops within it.
    failure: str = ""  # Why a function's loops cannot be told.


class LockedLoop(NamedTuple):
    label: str
    has_source: bool  # The label is its source text; otherwise it lists the kinds of work that it does.
    facts: Mapping[str, Held]  # Empty for a loop that is listed only so that it is not taken for one that is held.
    mix: str = ""  # How many of each kind of work, as in `add:2 load:1`. Empty where no machine loop is left.
    data: str = ""  # Without source: the arguments that it walks along.
    lines: str = ""  # A checksum of each source line that it has code from, to tell which are new.
    sight: Sight = Sight()

    @property
    def is_innermost(self) -> bool:
        return "instructions" in self.facts

    @property
    def work(self) -> Counter[str]:
        pairs = (word.rpartition(":") for word in self.mix.split())
        return Counter({kind: int(count) for kind, _, count in pairs if _COUNT.fullmatch(count)})


class Key(NamedTuple):
    """What a function is known by from build to build. Several may share one."""

    target: str
    member: str  # The file inside an archive, wheel or folder.
    name: str


class LockedFunction(NamedTuple):
    key: Key
    facts: Mapping[str, Held]  # Empty when only one of its loops is held.
    loops: tuple[LockedLoop, ...] = ()
    code: str = ""  # A digest of its instructions, a dash, and one of the names that they refer to.
    sight: Sight = Sight()

    @property
    def values(self) -> list[Held]:
        scopes = (self.facts, *(loop.facts for loop in self.loops))
        return [value for facts in scopes for fact, value in facts.items() if rule_of(fact).worse]


class Recipe(NamedTuple):
    """How to get an input. Paths start from the lock's folder."""

    path: str  # It may be a glob, which has to match one file.
    cc: str | None = None
    target: str | None = None
    line: str | None = None  # Where the one loop that is held was last seen.
    project: str | None = None
    folder: str | None = None  # What paths in the flags start from.
    flags: tuple[str, ...] = ()
    select: tuple[str, ...] = ()
    block: str | None = None
    dynamic_shared: str | None = None

    @property
    def identity(self) -> tuple[str, ...]:
        """Locking an input again replaces the entries that agree in this."""
        return self.path, self.cc or "", self.target or "", self.line or ""

    def __str__(self) -> str:
        details = ", ".join(filter(None, (self.cc, self.target, self.line and f"line {self.line}")))
        return f"{self.path} ({details})" if details else self.path


class LockedInput(NamedTuple):
    recipe: Recipe
    compilers: tuple[str, ...]
    unread: tuple[tuple[str, str], ...]  # The target and member of each part that was not read.
    functions: tuple[LockedFunction, ...]
    holds: Holds = "cost"

    @property
    def holds_something(self) -> bool:
        return any(value is not None for function in self.functions for value in function.values)


class Lock(NamedTuple):
    slack: Mapping[str, Slack]
    inputs: tuple[LockedInput, ...]
