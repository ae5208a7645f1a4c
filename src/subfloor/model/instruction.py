"""One machine instruction, described so that no analysis needs to know its instruction set."""

import sys
from collections.abc import Callable, Iterable, Mapping
from enum import IntEnum, auto
from functools import lru_cache
from operator import attrgetter
from typing import Any, ClassVar, NamedTuple

from subfloor.model.linear import Linear, Terms, linear_results
from subfloor.model.semantics import FLAGS, PC, Expression, Register, Space, Statement

SECTION_SHIFT = 48
"""Where every section starts at 0, as in a cubin, its number goes above this bit to keep addresses apart."""


def show_address(address: int) -> str:
    """As the platform's own tools print it."""
    return hex(address % (1 << SECTION_SHIFT))


@lru_cache(maxsize=1 << 14)
def shared_names(names: tuple[str, ...]) -> tuple[str, ...]:
    """One object for equal lists of registers, and for each name: those stay in the cache and compare at a glance."""
    return tuple(map(sys.intern, names))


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


class Trait(IntEnum):
    """What an instruction does that neither its class of work nor its statements show."""

    ATOMIC = auto()
    SYNCHRONISES = auto()  # A fence, or the store that ends an exclusive pair.
    HIGH_PART = auto()  # It sets the upper bits of an address, to which another instruction adds the rest.
    PREFETCHES = auto()
    PRIVATE_CALL = auto()  # It links through another register than the convention's, so its callee keeps to no rule.
    PROBES_CPU = auto()  # It asks what the processor is, or has.
    READS_THREAD_POINTER = auto()  # Where that is a system register.
    READS_FLOAT_MODE = auto()  # This and the next: the register that says how floats are rounded and flushed.
    SETS_FLOAT_MODE = auto()
    TRAPS = auto()  # It calls the kernel or a hypervisor, which may read any register.
    SYSTEM_CALL = auto()
    INTERRUPT = auto()  # The older way into the kernel, which numbers its calls differently.
    NEEDS_ALIGNMENT = auto()  # It faults unless the address that it accesses is a multiple of 16.
    ACCUMULATES = auto()  # It folds more into its result, and repeating it leads no way back.
    ADDS_TO_RESULT = auto()  # A multiply-add whose addend is its destination.
    ADDS_SECOND = auto()  # One whose addend is its second operand. Otherwise that comes last.
    REORDERABLE = auto()  # Like a sum, a series of them gives the same in any order.
    AMBIGUOUS = auto()  # Compilers also emit it for CPUs that run it as an older instruction.
    CLEARS_UPPER_HALVES = auto()
    KEEPS_UPPER_HALVES = auto()  # The older encoding of a vector instruction, which is slow while they are in use.
    KEEPS_LOW_HALF = auto()  # It fills only the upper 64 bits of its result.
    SCALABLE = auto()  # Its vectors are as wide as the CPU's, and `vector_bits` is the least that they can be.
    STARTS_STREAMING = auto()  # Arm's SME: a mode in which most scalable instructions need SME in place of SVE.
    STOPS_STREAMING = auto()
    ONLY_STREAMING = auto()
    # On a GPU:
    CONSTANT_CACHE = auto()  # It loads through the cache for constants.
    DESCRIPTOR = auto()  # The first register of its address that all threads share describes a buffer.
    GENERIC_ADDRESS = auto()  # The high word of its address picks the kind of memory.
    INDEXED = auto()  # Its address is no plain sum of bytes, as with a texture.
    VOLATILE = auto()
    OWN_TO_THREAD = auto()  # Threads that give it equal operands may get different results.
    FILLS_SHARED = auto()  # It copies global memory there, past the registers.
    BULK_COPY = auto()
    BARRIER = auto()  # It waits for the other warps of its block.
    PARKS = auto()  # It copies a value to an accumulation register.
    DOT_PRODUCT = auto()
    MATRIX_IN_NAME = auto()  # It is ordinary maths, which people take for a matrix instruction.
    SMALL_FLOATS = auto()  # This and the next two: what a matrix instruction multiplies.
    SMALL_INTEGERS = auto()
    HALVES = auto()


class Form:
    """What all instructions with one opcode have in common. It never changes, and equal forms are one object.

    This and Instruction are no named tuples, whose fields take nearly three times as long to read.
    """

    _FIELDS = (
        "mnemonic", "work", "floating", "element_bits", "vector_bits", "features", "uniform", "spellings", "lenient",
        "traits", "stands_for", "streaming_features",
    )  # fmt: skip
    __slots__ = (*_FIELDS, "is_scalable", "opcode")
    _made: ClassVar[dict[tuple[object, ...], "Form"]] = {}

    mnemonic: str
    work: Work
    floating: bool
    element_bits: int
    vector_bits: int  # 0 for an instruction that works on one element.
    features: tuple[str, ...]
    uniform: bool  # On a GPU: done once for the whole warp or wave.
    spellings: tuple[str, ...]  # Other names of the same instruction.
    lenient: bool  # A CPU without `features` runs it all the same, as an older instruction or as nothing.
    traits: frozenset[Trait]
    stands_for: str  # The plainer instruction in whose place compilers use it.
    streaming_features: tuple[str, ...] | None  # What does in place of `features` in streaming mode.
    is_scalable: bool
    opcode: str  # For telling whether two instructions do the same, and not for telling what.

    def __new__(
        cls,
        mnemonic: str,
        work: Work,
        floating: bool = False,
        element_bits: int = 0,
        vector_bits: int = 0,
        features: tuple[str, ...] = (),
        uniform: bool = False,
        spellings: tuple[str, ...] = (),
        lenient: bool = False,
        traits: frozenset[Trait] = frozenset(),
        stands_for: str = "",
        streaming_features: tuple[str, ...] | None = None,
    ) -> "Form":
        fields = (
            mnemonic, work, floating, element_bits, vector_bits, features, uniform, spellings, lenient, traits,
            stands_for, streaming_features,
        )  # fmt: skip
        if known := cls._made.get(fields):
            return known
        form = object.__new__(cls)
        for name, value in zip(cls._FIELDS, fields, strict=True):
            setattr(form, name, value)
        form.is_scalable, form.opcode = Trait.SCALABLE in traits, stands_for or mnemonic
        return cls._made.setdefault(fields, form)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Form, _form_fields(self)

    def __repr__(self) -> str:
        return f"Form{_form_fields(self)}"

    def _replace(self, **changes: Any) -> "Form":
        fields: Iterable[Any] = map(changes.get, self._FIELDS, _form_fields(self))
        return Form(*fields)

    def having(self, trait: Trait) -> "Form":
        return self._replace(traits=self.traits | {trait})


_form_fields = attrgetter(*Form._FIELDS)


class Access(NamedTuple):
    """A load or store of `size` bytes at `terms + offset`. The size is 0 when it is not fixed."""

    terms: Terms
    offset: int
    size: int
    loads: bool
    stores: bool
    register: str | None = None  # The register moved to or from memory unchanged, if that is all that happens.
    space: Space = Space.GLOBAL


class Encoding:
    """What is worked out only on demand, and once for all the instructions that are encoded alike.

    An instruction set fills it in. As it stands, it is a line of text with no lifting.
    """

    __slots__ = ("_text", "linear", "statements")

    def __init__(self, text: str, statements: tuple[Statement, ...] | None = None) -> None:
        self._text = text
        self.statements = statements
        self.linear: Mapping[str, Linear] | None = None

    def text(self) -> str:
        return self._text

    def operands(self) -> tuple[Expression, ...]:
        return ()

    def lift(self, instruction: "Instruction") -> tuple[Statement, ...]:
        return ()


class Instruction:
    """It never changes."""

    __slots__ = (  # noqa: RUF023
        "address", "size", "form", "encoding", "flow", "conditional", "targets", "reads", "writes", "accesses", "callee"
    )  # fmt: skip

    def __init__(
        self,
        address: int,
        size: int,
        form: Form,
        encoding: Encoding,
        flow: Flow = Flow.NEXT,
        conditional: bool = False,
        targets: tuple[int, ...] = (),
        reads: tuple[str, ...] = (),
        writes: tuple[str, ...] = (),
        accesses: tuple[Access, ...] = (),
        callee: str | None = None,
    ) -> None:
        self.address = address
        self.size = size
        self.form = form
        self.encoding = encoding
        self.flow = flow
        self.conditional = conditional
        self.targets = targets  # Empty for a jump or call through a register or memory.
        self.reads = reads  # For a jump or call through a register, that register comes first.
        self.writes = writes  # What a call changes is for the convention to say.
        self.accesses = accesses
        self.callee = callee  # Where the disassembler names a callee that has no address.

    def __eq__(self, other: object) -> bool:
        return self is other or (type(other) is Instruction and _fields(self) == _fields(other))

    def __hash__(self) -> int:
        return hash((self.address, self.encoding))

    def __repr__(self) -> str:
        return f"<{show_address(self.address)} {self.text}>"

    def _replace(self, **changes: Any) -> "Instruction":
        twin = self.at(self.address)
        for name, value in changes.items():
            setattr(twin, name, value)
        return twin

    @property
    def mnemonic(self) -> str:
        return self.form.mnemonic

    @property
    def end(self) -> int:
        return self.address + self.size

    @property
    def text(self) -> str:
        """For people. No analysis reads it."""
        return self.encoding.text()

    @property
    def operands(self) -> tuple[Expression, ...]:
        return self.encoding.operands()

    @property
    def statements(self) -> tuple[Statement, ...]:
        """What it does, as far as its instruction set's lifter says."""
        encoding = self.encoding
        if encoding.statements is None:
            encoding.statements = encoding.lift(self)
        return encoding.statements

    @property
    def linear(self) -> Mapping[str, Linear]:
        """The registers that it sets to a sum of others."""
        encoding = self.encoding
        if encoding.linear is None:
            is_plain = self.writes and self.writes != _ONLY_FLAGS and self.flow is _NEXT and not self._only_loads()
            encoding.linear = (is_plain and linear_results(self.statements, self.writes)) or _NO_SUMS
        return encoding.linear

    def _only_loads(self) -> bool:
        """So that it need not be lifted: what it writes comes from memory, and is no pointer that it moves along."""
        if len(self.accesses) != 1 or not self.accesses[0].loads or self.accesses[0].stores:
            return False
        return dict(self.accesses[0].terms).keys().isdisjoint(self.writes)

    @property
    def constants(self) -> list[int]:
        """The numbers and addresses that it puts in registers."""
        return [result.constant for result in self.linear.values() if not result.terms]

    @property
    def transfer(self) -> Statement | None:
        """Where a jump, call or return goes, and when."""
        return next((statement for statement in self.statements if statement.to == PC), None)

    def at(self, address: int) -> "Instruction":
        return Instruction(
            address, self.size, self.form, self.encoding, self.flow, self.conditional, self.targets, self.reads,
            self.writes, self.accesses, self.callee,
        )  # fmt: skip


_fields = attrgetter(*Instruction.__slots__)
_NEXT, _ONLY_FLAGS = Flow.NEXT, (FLAGS.name,)
_NO_SUMS: Mapping[str, Linear] = {}
UNDECODED = Form("(bad)", Work.UNDECODED)


class Unplaced(NamedTuple):
    """Code without what changes when it is moved."""

    code: bytes
    references: tuple[int, ...]  # The addresses that were taken out, in order.


class SystemCalls(NamedTuple):
    """One way into the kernel."""

    trait: Trait
    register: str  # It holds the number of the call.
    exits: tuple[int, ...]
    clones: tuple[int, ...]  # They start a thread.
    probes: tuple[int, ...] = ()  # They tell what the processor has.


class Idioms(NamedTuple):
    """How assembly is written, for advice."""

    exit: str = ""
    own_address: str = ""
    imported_address: str = ""
    has_two_syntaxes: bool = False


class Convention(NamedTuple):
    """How functions call each other, as far as reading them needs."""

    stack_pointer: str
    frame_pointer: str = ""
    return_address_bytes: int = 0  # Pushed by a call.
    stack_alignment: int = 16
    red_zone: int = 0
    arguments: tuple[str, ...] = ()
    hidden_arguments: tuple[str, ...] = ()  # What only some callees look at, such as a nested function's frame.
    results: tuple[str, ...] = ()
    preserved: frozenset[str] = frozenset()
    clobbered: tuple[str, ...] = ()
    general_registers: frozenset[str] = frozenset()
    vector_registers: frozenset[str] = frozenset()
    float_registers: frozenset[str] = frozenset()  # Those of them that hold one number, and so have no upper lanes.
    dwarf_registers: tuple[tuple[int, str], ...] = ()
    stack_space: Space = Space.GLOBAL
    canary: tuple[Terms, int] | None = None  # Where in the thread's block the stack protector's value is.
    link_register: str = ""  # Where a call leaves the return address, unless it pushes that.
    preserved_vector_bits: int = 64  # How much of a preserved vector register is.
    preserved_mask_bytes: int = 0  # The same for one that is neither a general register nor a vector.
    preserves_scalable: bool = False  # Preserved vectors are so at their whole length, whatever the CPU makes that.
    reserved: frozenset[str] = frozenset()  # The system's own, which it may change at any moment.
    shadow_space: int = 0  # Bytes above the stack pointer that belong to a callee.
    spills_to_caller: bool = False  # The caller leaves room for each argument, which is where that is spilled.
    checks_stack_alignment: bool = False  # Any access through a stack pointer that is off its boundary faults.
    probe_step: Terms = ()  # The new stack pointer, after a call to the routine that touches a large frame's pages.
    thread_pointers: tuple[str, ...] = ()
    system_calls: tuple[SystemCalls, ...] = ()
    direction_flag: Register | None = None  # A bit that is clear at every call and return.
    repeat_counter: str = ""  # How often a string instruction runs.
    upper_halves: frozenset[str] = frozenset()  # Registers that slow older code down while over 128 bits are in use.
    idioms: Idioms = Idioms()
    millicode: tuple[str, ...] = ()  # How the names of the prologues and epilogues that functions share begin.
    spell: Callable[[str, int], str] = lambda name, bits: name  # What people call the low bits of a register.
