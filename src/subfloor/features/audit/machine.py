"""Registers and memory as far as they are known, and what one instruction does to them.

A marked value comes from the CPU's answer, or from the floating-point mode.
"""

from collections.abc import Callable, Container

from subfloor.analysis.values.known_bits import UNKNOWN, Bits, constant, either, holds, operate
from subfloor.features.audit.memory import Written
from subfloor.model.instruction import Instruction, Trait
from subfloor.model.probes import Probes
from subfloor.model.semantics import PC, Condition, Expression, Immediate, Label, Memory, Operation, Register

_MAX_PAIRS = 64
MODE = "floating-point mode"  # It is kept among the registers.


class State:
    """What all the paths that reach a point agree on."""

    def __init__(self, untouched: Callable[[int], Bits], withheld: Container[int]) -> None:
        self.untouched = untouched  # What a byte holds until it is written.
        self.withheld = withheld  # Code that is skipped may write these at any time, so no store to them counts.
        self.registers: dict[str, Bits] = {}
        self.memory = Written()
        self.is_doubtful = False  # Every such path has passed a CPU check that might have gone the other way.
        self.flushed_by: tuple[str, ...] = ()  # How one of them came to flush subnormal numbers to zero.

    def copy(self) -> "State":
        twin = State(self.untouched, self.withheld)
        twin.registers, twin.memory = self.registers.copy(), self.memory.copy()
        twin.is_doubtful, twin.flushed_by = self.is_doubtful, self.flushed_by
        return twin

    def absorb(self, other: "State", widens: bool = False) -> bool:
        """Take in another path. Whether that changed anything."""
        before = self.is_doubtful, self.flushed_by
        self.is_doubtful &= other.is_doubtful
        self.flushed_by = self.flushed_by or other.flushed_by
        has_changed = before != (self.is_doubtful, self.flushed_by)
        for name in {name for name, _ in self.registers.items() ^ other.registers.items()}:
            old = self.get(name)
            new = either(old, other.get(name))
            self.registers[name] = Bits(0, 0, new.is_marked) if widens and new.known != old.known else new
            has_changed |= new != old
        for address in self.memory.differences(other.memory):
            old = self._byte(address)
            if (new := either(old, other._byte(address))) != old:
                self.memory[address] = Bits(0, 0, new.is_marked) if widens and new.known != old.known else new
                has_changed = True
        return has_changed

    def get(self, register: str) -> Bits:
        return self.registers.get(register, UNKNOWN)

    def _byte(self, address: int) -> Bits:
        return self.memory.get(address) or self.untouched(address)

    def load(self, address: int | None, size: int) -> Bits:
        value, known, is_marked = 0, 0, False
        for at in reversed(range(address, address + size)) if address is not None else ():
            byte = self._byte(at)
            value, known, is_marked = value << 8 | byte.value, known << 8 | byte.known, is_marked or byte.is_marked
        return Bits(value, known, is_marked)

    def store(self, address: int | None, size: int, value: Bits) -> None:
        if address is not None:
            for offset in range(size):
                if address + offset not in self.withheld:
                    self.memory[address + offset] = value.field(8 * offset, 8)

    def fill_pairs(self, pairs: Bits, length: Bits, chip: Probes) -> None:
        if start := pairs.exact():
            for address in range(start, start + 16 * min(length.exact() or 1, _MAX_PAIRS), 16):
                key = self.load(address, 8).exact()
                answer = None if key is None else chip.value_for(key)
                self.store(address + 8, 8, Bits(0, 0, True) if answer is None else constant(answer, 64, True))

    def evaluate(self, expression: Expression, base: int) -> Bits:
        """`base` is where the instruction's library lies."""
        match expression:
            case Register(name, bits, offset):
                return self.get(name).field(offset, bits)
            case Immediate(value, bits):
                return constant(value, bits)
            case Operation(op, bits, operands):
                return operate(op, [self.evaluate(operand, base) for operand in operands], bits, operands[0].bits)
            case Memory(address, bits):
                place = self.evaluate(address, base)
                loaded = self.load(place.exact(), bits // 8)
                return loaded._replace(is_marked=True) if place.is_marked else loaded
            case Label(address):
                return constant(base + address)
            case Condition(relation, flags):
                return holds(relation, self.evaluate(flags, base))
        return UNKNOWN

    def step(self, instruction: Instruction, base: int, chip: Probes) -> None:
        """All but where it goes next."""
        changes = []
        for to, value, when in instruction.statements:
            if to != PC:
                new = self.evaluate(value, base)
                if when is not None and (happens := self.evaluate(when, base).truth(when.bits)) is not True:
                    old = self.evaluate(to, base)
                    new = either(old, new) if happens is None else old
                changes.append((to, self.evaluate(to.address, base).exact() if isinstance(to, Memory) else None, new))
        stated = {to.name if isinstance(to, Register) else "" for to, _, _ in changes}
        if not stated.issuperset(instruction.writes) or not changes:
            self._guess(instruction, base, chip, stated)
        for to, address, new in changes:
            if isinstance(to, Memory):
                self.store(address, to.bits // 8, new)
            else:
                self.registers[to.name] = self.get(to.name).with_field(to.offset, to.bits, new)

    def _guess(self, instruction: Instruction, base: int, chip: Probes, stated: set[str]) -> None:
        """What no statement says. `stated` has the registers that are spoken for, and "" for memory."""
        traits = instruction.form.traits
        places = [self.evaluate(o.address, base).exact() for o in instruction.operands if isinstance(o, Memory)]
        place = places[0] if places else None
        is_marked = Trait.PROBES_CPU in traits or any(self.get(name).is_marked for name in instruction.reads)
        result, answers = Bits(0, 0, is_marked or self.load(place, 1).is_marked), dict[str, int]()
        if traits >= {Trait.PROBES_CPU, Trait.SYSTEM_CALL} and (call := chip.pairs_call):
            self.fill_pairs(self.get(call.pairs), self.get(call.length), chip)
            answers[call.pairs] = 0
        elif Trait.PROBES_CPU in traits:
            answers.update(chip.results(instruction, lambda name: self.get(name).exact(32)))
        elif Trait.READS_FLOAT_MODE in traits:
            result = self.get(MODE)
        elif Trait.SETS_FLOAT_MODE in traits:
            sources = [self.get(name) for name in instruction.reads] or [constant(0)]
            self.registers[MODE] = (self.load(place, 4) if places else sources[0])._replace(is_marked=True)
        for name in instruction.writes:
            if name not in stated:
                self.registers[name] = constant(answers[name], 64, True) if name in answers else result
        if "" not in stated:
            self.store(place, sum(access.size for access in instruction.accesses if access.stores), result)
