"""One machine instruction, described so that no analysis needs to know its instruction set."""

from enum import IntEnum, auto
from typing import NamedTuple

Terms = tuple[tuple[str, int], ...]
"""A sum of registers, each with a factor."""

FLAGS = "flags"

SECTION_SHIFT = 48
"""Where every section starts at 0, as in a cubin, its number goes above this bit to keep addresses apart."""


def show_address(address: int) -> str:
    """As the platform's own tools print it."""
    return hex(address % (1 << SECTION_SHIFT))


class Flow(IntEnum):
    NEXT = auto()
    JUMP = auto()
    CALL = auto()
    RETURN = auto()
    STOP = auto()


class Work(IntEnum):
    """The class of an instruction's work."""

    UNDECODED = auto()
    PADDING = auto()
    CONTROL = auto()
    OTHER = auto()
    MOVE = auto()
    CONSTANT = auto()  # Sets its result whatever its operands hold, as `xor x, x` does.
    SHUFFLE = auto()
    INTERLEAVE = auto()
    LOGIC = auto()
    CONVERT = auto()
    COMPARE = auto()
    ADD = auto()
    MULTIPLY = auto()
    MULTIPLY_ADD = auto()
    DIVIDE = auto()
    ARITHMETIC = auto()  # Shifts, minimum and maximum, roots, rounding and the like.
    REDUCE = auto()  # Folds the lanes of a vector into one value.
    FOLD = auto()  # Adds the lanes of a vector to a total, in order.
    GATHER = auto()
    MATRIX = auto()
    MATRIX_ASYNC = auto()
    MATRIX_WAIT = auto()  # Waits until no asynchronous matrix instruction is in flight.


MATHS = frozenset({Work.ADD, Work.MULTIPLY, Work.MULTIPLY_ADD, Work.DIVIDE, Work.ARITHMETIC})
MATRIX = frozenset({Work.MATRIX, Work.MATRIX_ASYNC})


class Space(IntEnum):
    """Which memory an access reaches. A CPU has only `GLOBAL`."""

    GLOBAL = auto()
    LOCAL = auto()
    SHARED = auto()
    ARGUMENT = auto()


class Form(NamedTuple):
    """What all instructions with one opcode have in common."""

    mnemonic: str
    work: Work
    floating: bool = False
    element_bits: int = 0
    vector_bits: int = 0  # 0 for an instruction that works on one element.
    features: tuple[str, ...] = ()
    uniform: bool = False  # On a GPU: done once for the whole warp or wave.
    spellings: tuple[str, ...] = ()  # Other names of the same instruction.
    lenient: bool = False  # A CPU without `features` runs it all the same, as an older instruction or as nothing.

    @property
    def is_scalable(self) -> bool:
        """Its vectors are as wide as the CPU's, and `vector_bits` is the least that they can be."""
        return "sve" in self.features or "sme" in self.features


class Access(NamedTuple):
    """A load or store of `size` bytes at `terms + offset`. The size is 0 when it is not fixed."""

    terms: Terms
    offset: int
    size: int
    loads: bool
    stores: bool
    register: str | None = None  # The register moved to or from memory unchanged, if that is all that happens.
    signed: bool = False
    space: Space = Space.GLOBAL


class Assign(NamedTuple):
    """`register = (terms + constant) & mask`, for instructions that are that simple."""

    register: str
    terms: Terms
    constant: int = 0
    mask: int | None = None


class Guard(IntEnum):
    """When a branch is taken, after an unsigned comparison."""

    OTHER = auto()
    ABOVE = auto()
    ABOVE_OR_EQUAL = auto()
    BELOW = auto()
    BELOW_OR_EQUAL = auto()


class Instruction(NamedTuple):
    address: int
    size: int
    form: Form
    text: str
    flow: Flow = Flow.NEXT
    conditional: bool = False
    targets: tuple[int, ...] = ()  # Empty for a jump or call through a register or memory.
    reads: tuple[str, ...] = ()  # For a jump or call through a register, that register comes first.
    writes: tuple[str, ...] = ()
    accesses: tuple[Access, ...] = ()
    assigns: tuple[Assign, ...] = ()
    compared_with: int | None = None
    guard: Guard = Guard.OTHER
    step: int | None = None  # The constant that it adds to a value in memory.
    callee: str | None = None  # Where the disassembler names a callee that has no address.

    @property
    def mnemonic(self) -> str:
        return self.form.mnemonic

    @property
    def end(self) -> int:
        return self.address + self.size


UNDECODED = Form("(bad)", Work.UNDECODED)


class Convention(NamedTuple):
    """How functions call each other, as far as reading them needs."""

    stack_pointer: str
    frame_pointer: str = ""
    return_address_bytes: int = 0  # Pushed by a call.
    stack_alignment: int = 16
    red_zone: int = 0
    arguments: tuple[str, ...] = ()
    results: tuple[str, ...] = ()
    preserved: frozenset[str] = frozenset()
    clobbered: tuple[str, ...] = ()
    general_registers: frozenset[str] = frozenset()
    vector_registers: frozenset[str] = frozenset()
    dwarf_registers: tuple[tuple[int, str], ...] = ()
    stack_space: Space = Space.GLOBAL
