"""What the calling convention asks of the state at a call and at a return."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

from subfloor.analysis.abi.state import CLEAR, FRAME, HIGH, State
from subfloor.analysis.abi.values import LEFT_BY_CALL, Kind, Value, kept_in, may_be_intact, narrowed
from subfloor.model.instruction import Convention, Instruction, Trait
from subfloor.model.semantics import Op, Operation, Register
from subfloor.model.wording import plural

RETURN_ADDRESS = Value(Kind.KEPT, "the return address")
NO_CALLER = "A program's entry point has no caller to return to"


class Breach(NamedTuple):
    message: str
    advice: str = ""
    cause: Instruction | None = None
    is_sure: bool = True
    is_about_stack: bool = False


@cache
def _kept(convention: Convention) -> dict[str, Value]:
    vectors = convention.vector_registers
    names = sorted(convention.preserved, key=lambda name: (name in vectors, len(name), name))
    masks = convention.preserved - vectors - convention.general_registers if convention.preserved_mask_bytes else ()
    wide = vectors - convention.float_registers if convention.preserved_vector_bits > 64 else frozenset()
    names += [name + HIGH for name in names if name in wide]
    whole = {name: Value(Kind.KEPT, name) for name in names}
    return whole | {name: narrowed(whole[name], 0, convention.preserved_mask_bytes) or whole[name] for name in masks}


def _is_no_stack(value: Value) -> bool:
    """Other values may be an old stack pointer that came back by a way that was not followed."""
    if value.kind is Kind.FRESH:
        return isinstance(value.name, tuple) and value.name[-1] == LEFT_BY_CALL
    return value.kind in (Kind.BYTES, Kind.NUMBER, Kind.GIVEN, Kind.KEPT)


class Rules:
    def __init__(self, convention: Convention, is_entry_point: bool) -> None:
        self.convention = convention
        self.is_entry_point = is_entry_point
        self.kept = _kept(convention)
        self._start = 0 if is_entry_point else -convention.return_address_bytes

    def at_entry(self, exact: bool, is_code: Callable[[int], bool] | None) -> State:
        convention = self.convention
        state = State(convention, exact, is_code)
        if exact:
            scratch = (*convention.general_registers, *convention.thread_pointers)
            state.registers = {name: Value(Kind.GIVEN, name, free=True) for name in scratch}
        state.registers |= self.kept
        state.registers[convention.stack_pointer] = Value(Kind.STACK, "", self._start, convention.stack_alignment)
        if convention.direction_flag:
            state.registers[convention.direction_flag.name] = CLEAR
        if convention.return_address_bytes:
            state.memory[FRAME, self._start] = 8, RETURN_ADDRESS
        else:
            state.registers[convention.link_register] = RETURN_ADDRESS
        return state

    def direction(self, state: State, event: str) -> Iterator[Breach]:
        if (flag := self.convention.direction_flag) and not state.is_direction_clear:
            flags = state.registers.get(flag.name)
            is_set = flags is not None and flags.kind is Kind.FLAGS
            message = f"The direction flag {'is' if is_set else 'may be'} set at {event}"
            yield Breach(
                message, "The convention has it clear there, as cld leaves it.", state.written.get(flag.name), is_set
            )

    def alignment(self, state: State, event: str) -> Iterator[Breach]:
        stack, name, wanted = state.stack, self.convention.stack_pointer, self.convention.stack_alignment
        if not stack or stack.kind is not Kind.STACK:
            yield Breach(f"{name} is not known at {event}", cause=state.written.get(name), is_sure=False)
        elif stack.align < wanted:
            message = f"{name} was moved by an amount that need not be a multiple of {wanted} before {event}"
            is_sure = stack.free or bool(stack.offset % stack.align)
            yield Breach(
                message,
                f"The convention has it on a {wanted}-byte boundary there.",
                state.written.get(name),
                is_sure,
                True,
            )
        elif off := stack.offset % wanted:
            message = f"{name} is {plural(off, 'byte')} off a {wanted}-byte boundary at {event}"
            advice = f"The convention has it on one there. The next is {plural(off, 'byte')} lower."
            yield Breach(message, advice, state.written.get(name), is_about_stack=True)

    def stack_use(self, instruction: Instruction, state: State, in_callee: bool) -> Iterator[Breach]:
        """What is wrong with how an instruction that is about to run uses the stack."""
        pointer = self.convention.stack_pointer
        for terms, offset, *_ in instruction.accesses[:1]:
            if self.convention.checks_stack_alignment and terms[:1] == ((pointer, 1),):
                yield from self.alignment(state, "an access through it")
            elif in_callee and terms and Trait.NEEDS_ALIGNMENT in instruction.form.traits:
                base = state.registers.get(terms[0][0])
                if base and base.kind is Kind.STACK and base.align >= 16 and (base.offset + offset) % 16:
                    message = "The stack is off a 16-byte boundary in a callee that needs it aligned"
                    yield Breach(message)
        for to, value, _ in instruction.statements if pointer in instruction.writes else ():
            is_extended = isinstance(value, Operation) and value.op in (Op.ZERO_EXTEND, Op.SIGN_EXTEND)
            if is_extended and to == Register(pointer, 64):
                yield Breach(f"Only 32 bits of {pointer} are kept")

    def reserved_use(self, instruction: Instruction) -> Iterator[Breach]:
        for name in self.convention.reserved.intersection(instruction.writes):
            yield Breach(f"{name} is written, and this platform reserves it")

    def _balance(self, state: State, event: str, popped: int) -> Iterator[Breach]:
        stack, name = state.stack, self.convention.stack_pointer
        cause, advice = state.written.get(name), "The pushes, pops and other changes on this path do not cancel."
        if stack and stack.base == FRAME:
            if off := stack.offset - self._start - popped:
                message = f"{name} is {plural(abs(off), 'byte')} too {'high' if off > 0 else 'low'} at {event}"
                yield Breach(message, advice, cause, is_about_stack=True)
        elif stack and stack.kind is Kind.STACK and stack.name.amount[1] <= 0:
            message = f"{name} was realigned or moved by a variable amount, and is not put back before {event}"
            yield Breach(message, "No constant undoes such a move.", cause, True, True)
        elif stack and _is_no_stack(stack):
            yield Breach(f"{name} holds no address in this stack at {event}", advice, cause)
        else:
            yield Breach(f"{name} is set to a value that was not followed before {event}", "", cause, False)

    def leaving(self, state: State, event: str, target: Value | None, popped: int = 0) -> Iterator[Breach]:
        """`target` is where control goes back to, and `popped` how much of the stack that takes."""
        if self.is_entry_point:
            yield Breach(NO_CALLER, "Only a system call ends a program.")
            return
        if unbalanced := list(self._balance(state, event, popped)):
            yield from unbalanced
            return
        if target != RETURN_ADDRESS:
            is_sure = not may_be_intact(target, RETURN_ADDRESS.name)
            if self.convention.return_address_bytes:
                yield Breach(f"The return address is overwritten before {event}", is_sure=is_sure)
            else:
                link = self.convention.link_register
                advice = "It holds the return address, and each call overwrites it."
                yield Breach(
                    f"{self._shown(link)} is not restored at {event}", advice, state.written.get(link), is_sure
                )
        for name, wanted in self.kept.items():
            held = state.registers.get(name)
            if held != wanted:
                yield self._changed(state, name, held, event)
        yield from self.direction(state, event)

    def _shown(self, lane: str) -> str:
        return self.convention.spell(lane.removesuffix(HIGH), self.convention.preserved_vector_bits)

    def _changed(self, state: State, name: str, held: Value | None, event: str) -> Breach:
        shown, cause = self._shown(name), state.written.get(name)
        if may_be_intact(held, name):
            return Breach(
                f"{shown} may be overwritten, or rebuilt in a way that was not followed, before {event}",
                "",
                cause,
                False,
            )
        if held and held.kind is Kind.KEPT and held.name != name:
            other = "the return address" if held == RETURN_ADDRESS else f"the caller's {self._shown(held.name)}"
            advice = "It is loaded from the other's place, as when pops are not in the reverse order of the pushes."
            return Breach(f"{shown} holds {other} at {event}", advice, cause)
        if held and held.kind is Kind.BYTES and name in kept_in(held):
            return Breach(f"Part of {shown} is not restored at {event}", f"The caller relies on all of {shown}.", cause)
        advice = f"{shown} is callee-saved: the caller relies on it."
        return Breach(f"{shown} is not restored at {event}", advice, cause)
