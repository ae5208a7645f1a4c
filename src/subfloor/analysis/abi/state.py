"""Registers and memory at one point of a function.

A store whose place the code does not fix is taken to miss the saved registers.
"""

from collections.abc import Callable, Iterable
from typing import Any

from subfloor.analysis.abi.sweeps import Sweep
from subfloor.analysis.abi.values import (
    Byte,
    Change,
    Kind,
    Term,
    Test,
    Value,
    common,
    either,
    joined,
    kept_in,
    mixed,
    narrowed,
    split,
)
from subfloor.model.instruction import Convention, Instruction
from subfloor.model.semantics import Register

Cell = tuple[Any, int]
"""A base, and an offset from it."""

FRAME = (Kind.STACK, "")
CLEAR = Value(Kind.FLAGS)
HIGH = "+8"
"""After a vector register's name: its bytes 8 to 15."""


def lane_of(register: Register) -> str:
    return register.name + HIGH * (register.offset // 64)


class State:
    """What is absent is not known. A state that is `exact` stands for one path, and names even those results."""

    __slots__ = (
        "convention",
        "escaped",
        "exact",
        "is_code",
        "memory",
        "registers",
        "strays",
        "test",
        "upper",
        "written",
    )

    def __init__(self, convention: Convention, exact: bool, is_code: Callable[[int], bool] | None) -> None:
        self.convention = convention
        self.exact = exact
        self.is_code = is_code  # Given where choices of addresses are followed, which only hand-written code needs.
        self.registers: dict[str, Value] = {}
        self.memory: dict[Cell, tuple[int, Value]] = {}  # Each with its size.
        self.upper: Instruction | None = None  # What first put an upper half in use.
        self.escaped: frozenset[str] = frozenset()  # Kept values that went to memory outside the frame.
        self.strays: set[tuple[int, int]] = set()  # Shared by all copies; see `store_by`.
        self.test: Test | None = None  # On one path: what the flags say.
        self.written: dict[str, Instruction] = {}  # On one path: what last wrote each register.

    def copy(self) -> "State":
        twin = State.__new__(State)
        twin.convention, twin.exact, twin.is_code = self.convention, self.exact, self.is_code
        twin.registers, twin.memory, twin.written = self.registers.copy(), self.memory.copy(), self.written.copy()
        twin.upper, twin.escaped, twin.strays, twin.test = self.upper, self.escaped, self.strays, self.test
        return twin

    @property
    def stack(self) -> Value | None:
        return self.registers.get(self.convention.stack_pointer)

    @property
    def is_direction_clear(self) -> bool:
        flag = self.convention.direction_flag
        return not flag or self.registers.get(flag.name) == CLEAR

    def lanes(self, name: str) -> tuple[str, ...]:
        return (name, name + HIGH) if name in self.convention.vector_registers else (name,)

    def join(self, other: "State", where: object) -> "State":
        """What is true of both: this very state, if all of it is."""
        if self.registers == other.registers and self.memory == other.memory and (self.upper or not other.upper):
            return self
        registers = [(name, old) for name, old in self.registers.items() if other.registers.get(name) is not old]
        memory = [(cell, held) for cell, held in self.memory.items() if other.memory.get(cell) != held]
        both = self.copy()
        for name, old in registers:
            both.put(name, self._common(old, other.registers.get(name), (where, name)))
        for cell, (size, old) in memory:
            other_size, held = other.memory.get(cell, (0, None))
            if size == other_size and (new := self._common(old, held, (where, cell))):
                both.memory[cell] = size, new
            else:
                del both.memory[cell]
        both.upper = self.upper or other.upper
        is_same = both.registers == self.registers and both.memory == self.memory and both.upper is self.upper
        return self if is_same else both

    def _common(self, old: Value, new: Value | None, where: object) -> Value | None:
        return (self.is_code and either(old, new, self.is_code)) or common(old, new, where)

    def put(self, register: str, value: Value | None) -> None:
        if value is None:
            self.registers.pop(register, None)
        else:
            self.registers[register] = value

    def forget(self, names: Iterable[str]) -> None:
        registers, vectors = self.registers, self.convention.vector_registers
        for name in names:
            registers.pop(name, None)
            if name in vectors:
                registers.pop(name + HIGH, None)

    def write(self, register: str, instruction: Instruction, value: Value | None = None) -> None:
        if self.exact:
            self.written[register] = instruction
            value = value or Value(Kind.FRESH, (instruction.address, register))
        self.put(register, value)

    def cell(self, terms: Iterable[Term], offset: int) -> Cell | None:
        base = []
        for value, factor in terms:
            if value is None:
                return None
            offset += value.offset * factor
            if value.kind is not Kind.NUMBER:
                base.append(value.base if factor == 1 else (*value.base, factor))
        return base[0] if len(base) == 1 else tuple(base), offset

    def load(self, cell: Cell | None, size: int) -> Value | None:
        if cell and not self._is_exposed(cell):
            length, value = self.memory.get(cell, (0, None))
            if length >= size:
                return value
            if self.exact and (found := joined(self._bytes(cell, size) + [None] * (8 - size))):
                return found
        if self.escaped and not (cell and cell[0] == FRAME):
            return Value(Kind.MIXED, (self.escaped, frozenset({(0, Change.CARRIES)})))
        return None

    def _is_exposed(self, cell: Cell) -> bool:
        """Below the red zone, a signal handler may write at any moment."""
        stack = self.stack
        return stack is not None and cell[0] == stack.base and cell[1] < stack.offset - self.convention.red_zone

    def overlapping(self, cell: Cell, size: int) -> list[Cell]:
        base, first, last = cell[0], cell[1], cell[1] + size
        return [at for at, held in self.memory.items() if first - held[0] < at[1] < last and at[0] == base]

    def _bytes(self, cell: Cell, size: int) -> list[Byte]:
        found: list[Byte] = [None] * size
        for at in self.overlapping(cell, size):
            length, value = self.memory[at]
            for position, part in enumerate(split(value)[:length], at[1] - cell[1]):
                if 0 <= position < size:
                    found[position] = part
        return found

    def store(self, cell: Cell | None, size: int, value: Value | None) -> None:
        if self.exact and not (cell and cell[0] == FRAME):
            self.escaped |= kept_in(value)
        if cell is None:
            return
        for at in self.overlapping(cell, size):
            length, old = self.memory.pop(at)
            for n in range(length if self.exact and old.kind >= Kind.KEPT else 0):
                if not 0 <= at[1] + n - cell[1] < size and (part := narrowed(old, n, 1)):
                    self.memory[at[0], at[1] + n] = 1, part
        if value is None or size > 8 or self._is_exposed(cell):
            return
        is_local = cell[0][:1] == (Kind.STACK,)
        if value.kind is Kind.STACK:
            is_worth = is_local or self.exact or not cell[0]
        else:
            is_worth = value.kind >= Kind.KEPT or (
                is_local and (self.exact or value.align >= 16 or value.kind is Kind.CHOICE)
            )
        if is_worth and (value := narrowed(value, 0, size) if value.kind is Kind.NUMBER else value):
            self.memory[cell] = size, value

    def store_by(self, at: Instruction, position: int, cell: Cell | None, size: int, value: Value | None) -> None:
        """With all paths together, an index is a constant until its loop has been round once, and may point anywhere.
        So a saved register that such a store hits is only noted. In compiled code, the note goes if the store moves."""
        if not self.exact and self.is_indirect(at):
            hit = self.overlapping(cell, size) if cell else ()
            if any(self.memory[other][1].kind is Kind.KEPT and self.memory[other][1] != value for other in hit):
                self.strays.add((at.address, position))
                return
            if not self.is_code:
                self.strays.discard((at.address, position))
        self.store(cell, size, value)

    def is_indirect(self, store: Instruction) -> bool:
        for access in store.accesses:  # noqa: SIM110  (A generator takes twice as long.)
            if access.stores and access.terms != ((self.convention.stack_pointer, 1),):
                return True
        return False

    def run_over(self, sweep: Sweep, at: Instruction) -> None:
        """Lose the saved values that a loop's store comes to."""
        stack = self.stack
        for cell, (size, value) in list(self.memory.items()):
            if stack and cell[0] == stack.base and kept_in(value) and sweep.reaches(cell[1] - stack.offset, size):
                del self.memory[cell]
                if not sweep.is_sure and (doubtful := mixed([value], at.address, Change.CARRIES)):
                    self.memory[cell] = size, doubtful

    def forget_below(self, margin: int) -> None:
        """A callee uses the stack below this point as it likes."""
        if stack := self.stack:
            base, limit = stack.base, stack.offset + margin
            for cell in [cell for cell in self.memory if cell[1] < limit and cell[0] == base]:
                del self.memory[cell]
