"""How a GPU runs its threads and issues instructions, in terms that fit both vendors."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Literal, NamedTuple

from subfloor.model.instruction import Instruction
from subfloor.model.semantics import Expression, Space, Special

INDICES = {name: Special(name, 32) for name in (f"{kind}Idx.{axis}" for kind in ("thread", "block") for axis in "xyz")}
LANE = Special("lane", 32)
"""A thread's place in its warp or wave."""


def lane_of(register: str, lane: str) -> str:
    """A lane that a scalar register is parked in counts as a register of its own."""
    return f"{register}.{lane}"


def is_lane(name: str) -> bool:
    return "." in name


class Transfer(NamedTuple):
    """What each thread that runs an instruction moves to or from global or shared memory."""

    space: Space
    address: Expression | None  # Its low word. None where it is no sum of bytes, as with a texture.
    size: int
    stores: bool
    lanes: int = 0  # If only so many of the first lanes give an address.
    is_generic: bool = False  # Its pointer may lead to another kind of memory.
    when: Expression | None = None


class Banks(NamedTuple):
    """How shared memory serves an access."""

    banks: int
    groups: tuple[tuple[int, ...], ...]  # The lanes that go together.


class Rates(NamedTuple):
    """What one multiprocessor does in a cycle at best, in round figures. Shared memory makes one pass."""

    floats: float  # Lanes.
    doubles: float
    instructions: float  # Of whole warps.
    global_bytes: float  # From the cache that all multiprocessors share.


class Warp(NamedTuple):
    """What a warp or wave of some launch starts with, and how memory serves it."""

    lanes: int
    sector: int  # The bytes that global memory is asked for at a time.
    banks: Callable[[Transfer], Sequence[Banks]]  # Each rule that may hold.
    rates: Rates
    arguments: Mapping[int, int]  # By address, the bytes that the launch settles.
    registers: Mapping[str, Expression] = {}


class Threads(NamedTuple):
    """How a GPU's threads share instructions and registers."""

    group: str  # What the vendor calls the threads that run in step.
    is_private: Callable[[str], bool]  # Whether each thread has its own copy of a register.
    differs: Callable[[Instruction], bool]  # Whether threads may get different results from equal operands.
    rejoins: Callable[[Instruction], bool] = lambda instruction: False  # It turns masked threads back on.
    # The names by which a matrix instruction may read these registers, other than their own.
    fragments: Callable[[Collection[str]], set[str]] = lambda names: set()
    count_scalars: Callable[[Sequence[Instruction]], int] | None = None  # Registers, where no file records them.
    is_predicate: Callable[[str], bool] = lambda name: False
    condition: Callable[[Instruction], Expression | None] = lambda instruction: None  # When it runs, or branches.
    overwritten: Callable[[Instruction], Sequence[str]] = lambda instruction: instruction.writes  # Unnamed ones too.
    transfers: Callable[[Instruction], Sequence[Transfer]] = lambda instruction: ()
    mask: str = ""  # The register that says which threads are switched on.
    carry: str = ""  # The flag that scalar arithmetic sets.
    max_depth: int = 1024  # Of a block, in threads.
    has_scalar_loads: bool = False  # The compiler loads global data once for all threads wherever it may.


class Loadable(NamedTuple):
    """Machine code as a driver takes it."""

    platform: Literal["cuda", "hip"]
    data: memoryview


class Emulation(NamedTuple):
    """A matrix operation that was built from other instructions."""

    what: str
    stand_ins: list[Instruction]
    conversions: list[Instruction]


class Issue(NamedTuple):
    """What the compiler wrote down about the timing of one instruction."""

    cycles: int = 1  # Until the same warp may issue the next one, if it waits for no counter.
    delay: int = 0  # Of the cycles before this one, those spent waiting for an earlier arithmetic result.
    counters: tuple[str, ...] = ()  # Each goes up now, and down when the result is there.
    waits: tuple[tuple[str, int], ...] = ()  # It does not issue until each counter is down to that number.
