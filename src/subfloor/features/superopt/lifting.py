"""A function's bytes to what it computes, along all its paths."""

from collections.abc import Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple, NoReturn

from subfloor.arch.x86.engine import FlowControl, OpKind, iced
from subfloor.arch.x86.forms import MNEMONICS
from subfloor.features.superopt.instructions import OPERATIONS, OPPOSITES, RBP, RSP, Operation, holds, named
from subfloor.features.superopt.machine import PRESERVED, Access, Cell, Immediate, Machine, Operand, Register, Step
from subfloor.features.superopt.terms import Term, const
from subfloor.model.bits import signed
from subfloor.model.errors import SubfloorError
from subfloor.model.program import Unit

MAX_INSTRUCTIONS = 400
IDLE = ("nop", "reservednop", "endbr64")
_HIGH = (iced.Register.AH, iced.Register.CH, iced.Register.DH, iced.Register.BH)
_ALIASES = {"sal": "shl"}


class Routine(NamedTuple):
    """The instructions that can run, each after all that lead to it."""

    name: str
    code: Sequence[iced.Instruction]
    unit: Unit | None = None  # For its constants.


class Lifted(NamedTuple):
    machine: Machine  # At the return.
    steps: list[Step] | None  # The same as straight-line code, if it is that, without its stack frame.
    accesses: list[Access]
    reads: dict[int, int]  # The widest use of what each register held at entry.
    step_at: dict[int, Step]  # By address, on whichever path.


def mnemonic(raw: iced.Instruction) -> str:
    return MNEMONICS[raw.mnemonic]


def condition_of(raw: iced.Instruction) -> str | None:
    """Of a branch on the flags."""
    name = mnemonic(raw)[1:]
    return name if raw.flow_control == FlowControl.CONDITIONAL_BRANCH and name in OPPOSITES else None


def _refuse(name: str, raw: iced.Instruction, why: str) -> NoReturn:
    raise SubfloorError(
        f"{name} {why}: `{raw:xis}` at {raw.ip:#x}. This takes small integer functions without loops or calls."
    )


def successors(raw: iced.Instruction) -> list[int]:
    jumps = raw.flow_control in (FlowControl.CONDITIONAL_BRANCH, FlowControl.UNCONDITIONAL_BRANCH)
    goes_on = raw.flow_control in (FlowControl.NEXT, FlowControl.CONDITIONAL_BRANCH)
    return [raw.next_ip] * goes_on + [raw.near_branch_target] * jumps


def routine(name: str, parts: Sequence[tuple[bytes, int]], unit: Unit | None = None) -> Routine:
    at = {raw.ip: raw for data, address in parts for raw in iced.Decoder(64, data, ip=address)}
    before: dict[int, list[int]] = {parts[0][1]: []}
    pending = list(before)
    for address in pending:
        raw = at[address]
        if raw.flow_control in (FlowControl.CALL, FlowControl.INDIRECT_CALL):
            callee = unit.describe(raw.near_branch_target) if unit and raw.is_call_near else None
            _refuse(name, raw, f"calls {callee}" if callee else "makes a call")
        if raw.flow_control == FlowControl.INDIRECT_BRANCH:
            _refuse(name, raw, "jumps to a computed address")
        for target in successors(raw):
            if target not in at:
                callee = (unit and unit.describe(target)) or "other code"
                _refuse(name, raw, "runs past its end" if target == raw.next_ip else f"calls {callee} by a jump")
            pending += [target] * (target not in before)
            before.setdefault(target, []).append(address)
    try:
        order = list(TopologicalSorter(before).static_order())
    except CycleError as error:
        _refuse(name, at[max(error.args[1])], "has a loop")
    if len(order) > MAX_INSTRUCTIONS:
        raise SubfloorError(
            f"{name} has {len(order):,} instructions, and the limit is {MAX_INSTRUCTIONS}. Split it up."
        )
    return Routine(name, [at[address] for address in order], unit)


def without_bmi(code: Routine) -> Routine:
    """As an older CPU runs it. Compilers write `tzcnt` for those too, where `bsf` does as well."""
    bsf = {iced.Code.TZCNT_R32_RM32: iced.Code.BSF_R32_RM32, iced.Code.TZCNT_R64_RM64: iced.Code.BSF_R64_RM64}
    older = [raw.copy() for raw in code.code]
    for raw in older:
        raw.code = bsf.get(raw.code, raw.code)
    return code._replace(code=older)


def _register(register: iced.Register_) -> Register:
    return Register(iced.RegisterExt.number(iced.RegisterExt.full_register(register)), register in _HIGH)


class _Shown(NamedTuple):
    operand: Operand
    kinds: str
    width: int  # 0 for an immediate.


class _Lifter:
    def __init__(self, code: Routine) -> None:
        self._name, self._unit = code.name, code.unit
        self.steps: list[Step] | None = []
        self.accesses: list[Access] = []
        self.reads: dict[int, int] = {}
        self.step_at: dict[int, Step] = {}

    def _memory(self, raw: iced.Instruction, machine: Machine, size: int) -> Operand:
        if raw.segment_prefix in (iced.Register.FS, iced.Register.GS):
            _refuse(self._name, raw, "uses thread-local memory, as a stack protector does")
        address = const(raw.memory_displacement, 64)
        for register, scale in ((raw.memory_base, 1), (raw.memory_index, raw.memory_index_scale)):
            if register and register != iced.Register.RIP:
                address += machine.read(_register(register), 8 * iced.RegisterExt.size(register)).resized(64) * scale
        if address.kind == "const":
            data = self._unit and self._unit.read_constant(address.value, size)
            if not data or not raw.is_ip_rel_memory_operand:
                _refuse(self._name, raw, "uses a global variable")
            return Immediate(int.from_bytes(data, "little", signed=True))
        cell = machine.cell_at(address)
        if cell is None:
            _refuse(self._name, raw, "uses an address that is not a pointer argument plus a constant")
        if cell.base == RSP and cell.offset + size > 0:
            _refuse(self._name, raw, "takes an argument on the stack")
        return cell

    def _shown(self, raw: iced.Instruction, machine: Machine) -> Iterator[_Shown]:
        for number in range(raw.op_count):
            kind = raw.op_kind(number)
            if kind == OpKind.REGISTER:
                register = raw.op_register(number)
                if not iced.RegisterExt.is_gpr(register):
                    _refuse(
                        self._name,
                        raw,
                        "uses a vector or floating-point register (gcc and clang use none under -mgeneral-regs-only)",
                    )
                yield _Shown(_register(register), "r", 8 * iced.RegisterExt.size(register))
            elif kind == OpKind.MEMORY:
                size = iced.MemorySizeExt.size(raw.memory_size)
                yield _Shown(self._memory(raw, machine, size), "m", 8 * size)
            elif OpKind.IMMEDIATE8 <= kind <= OpKind.IMMEDIATE32TO64:
                yield _Shown(Immediate(signed(raw.immediate(number), 64)), "in", 0)
            else:
                _refuse(self._name, raw, "has an instruction that is not supported")

    def _lea(self, raw: iced.Instruction) -> Step:
        width, base, index = 8 * iced.RegisterExt.size(raw.op0_register), raw.memory_base, raw.memory_index
        scale, offset = raw.memory_index_scale * bool(index), Immediate(signed(raw.memory_displacement, 32))
        registers = [register for register in (base, index) if register]
        if not registers or base == iced.Register.RIP or width == 16 or iced.RegisterExt.size(registers[0]) * 8 < width:
            _refuse(self._name, raw, "takes the address of a global, or a narrow one")
        operands = (_register(raw.op0_register), *map(_register, registers), offset)
        scale = 0 if scale == 1 and not base else scale
        return Step(next(o for o in named("lea", width) if (o.scale, len(o.slots)) == (scale, len(operands))), operands)

    def _step(self, raw: iced.Instruction, machine: Machine) -> Step:
        name = _ALIASES.get(mnemonic(raw), mnemonic(raw))
        if name == "lea":
            return self._lea(raw)
        shown = list(self._shown(raw, machine))
        if name in ("rcl", "rcr") and shown[1].operand == Immediate(1):
            shown.pop()
        for operation in () if raw.has_lock_prefix else OPERATIONS:
            if operation.mnemonic == name and (operands := _fit(operation, shown)) is not None:
                step = Step(operation, operands)
                if any(slot.writes and isinstance(operand, Immediate) for slot, operand in step.pairs()):
                    _refuse(self._name, raw, "writes to a constant")
                return step
        _refuse(self._name, raw, "has an instruction that is not supported")

    def _run(self, step: Step, machine: Machine, label: int, is_frame: bool = False) -> None:
        is_zeroing = step.operation.mnemonic in ("xor", "sub", "sbb") and step.operands[0] == step.operands[1]
        for slot, operand in step.pairs():
            if isinstance(operand, Cell):
                self.accesses += [] if is_frame else [Access(operand, slot.width, slot.reads, slot.writes)]
            elif isinstance(operand, Register) and slot.reads and not is_zeroing:
                held = machine.registers[operand.number]
                is_frame |= (cell := machine.cell_at(held)) is not None and cell.base == RSP
                if held is machine.entry[operand.number]:
                    self.reads[operand.number] = max(self.reads.get(operand.number, 0), slot.width)
            elif (
                isinstance(operand, Immediate) and "m" in slot.kinds and not step.operation.encodes(slot, operand.value)
            ):
                self.steps = None  # It is a constant from memory, which the search has no place for.
        machine.run(step, label, scans_keep=True)
        if not is_frame:
            self.step_at[label] = step
            if self.steps is not None:
                self.steps.append(step)

    def run(self, raw: iced.Instruction, machine: Machine) -> None:
        name, move = mnemonic(raw), named("mov", 64)[0]
        if name == "leave":
            machine.registers[RSP] = machine.registers[RBP]
        if name in ("push", "pop", "leave") and abs(raw.stack_pointer_increment) != 2:
            operand = Register(RBP) if name == "leave" else next(self._shown(raw, machine))[0]
            top = machine.cell_at(machine.registers[RSP] - 8 * (name == "push"))
            if top is None or top.base != RSP or top.offset >= 0:
                _refuse(self._name, raw, "moves the stack pointer by an amount that is not fixed")
            held = machine.read(operand if name == "push" else top, 64)
            is_saving = any(held is machine.entry[number] for number in PRESERVED)
            self._run(Step(move, (top, operand) if name == "push" else (operand, top)), machine, raw.ip, is_saving)
            machine.registers[RSP] += -8 if name == "push" else 8
        elif name not in IDLE:
            self._run(self._step(raw, machine), machine, raw.ip)


def _fit(operation: Operation, shown: Sequence[_Shown]) -> tuple[Operand, ...] | None:
    if sum(slot.is_shown for slot in operation.slots) != len(shown):
        return None
    operands, rest = list[Operand](), iter(shown)
    for slot in operation.slots:
        operand, kinds, width = next(rest) if slot.is_shown else (Register(slot.fixed or 0), "r", slot.width)
        if not set(kinds) & set(slot.kinds) or width not in (0, slot.width):
            return None
        if slot.fixed is not None and operand != Register(slot.fixed):
            return None
        if isinstance(operand, Immediate) and isinstance(operand.value, int) and kinds == "in":
            operand = Immediate(
                operand.value & (63 if operation.width == 64 else 31)
                if "n" in slot.kinds
                else signed(operand.value, slot.width)
            )
            if slot.kinds == "n" and operand.value not in range(1, operation.width):
                return None
        operands.append(operand)
    return tuple(operands)


def lift(code: Routine, start: Machine) -> Lifted:
    lifter = _Lifter(code)
    arriving: dict[int | None, tuple[Term, Machine]] = {code.code[0].ip: (const(1, 1), start)}

    def arrive(address: int | None, condition: Term, machine: Machine) -> None:
        if address in arriving:
            earlier, other = arriving[address]
            machine.merge(other, earlier)
            condition |= earlier
        arriving[address] = condition, machine

    for raw in code.code:
        condition, machine = arriving.pop(raw.ip)
        if name := condition_of(raw):
            taken, lifter.steps = holds(name, machine.flags), None
            arrive(raw.near_branch_target, condition & taken, machine.copy())
            arrive(raw.next_ip, condition & ~taken, machine)
        elif raw.code == iced.Code.RETNQ:
            if any(machine.registers[number] is not machine.entry[number] for number in (RSP, *PRESERVED)):
                _refuse(code.name, raw, "returns without restoring the stack or a callee-saved register")
            arrive(None, condition, machine)
        else:
            if raw.flow_control != FlowControl.UNCONDITIONAL_BRANCH:
                lifter.run(raw, machine)
            arrive(successors(raw)[0], condition, machine)
    _, at_return = arriving[None]
    return Lifted(at_return, lifter.steps, lifter.accesses, lifter.reads, lifter.step_at)
