"""Control flow as the calling convention needs it: into local helpers, shared epilogues and the next symbol."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import NamedTuple

from subfloor.analysis.abi.cases import Case, Cases
from subfloor.analysis.abi.code import Code
from subfloor.analysis.abi.evaluation import evaluate
from subfloor.analysis.abi.execution import execute, moves_the_unknown
from subfloor.analysis.abi.rules import RETURN_ADDRESS, Breach, Rules
from subfloor.analysis.abi.skimming import keeps_elsewhere, may_lack_a_number, misses_the_known, pushes_or_pops
from subfloor.analysis.abi.state import HIGH, State
from subfloor.analysis.abi.sweeps import Sweep, sweeps_of
from subfloor.analysis.abi.values import ADDRESS, LEFT_BY_CALL, Kind, Value, number, options, plus
from subfloor.analysis.body import Body
from subfloor.model.instruction import Convention, Flow, Form, Instruction, SystemCalls, Trait, Work
from subfloor.model.no_return import is_known_not_to_return
from subfloor.model.semantics import Register

RUNS_OFF = "It runs off the end of its code"

_MAX_DEPTH = 4
_OTHER = Work.OTHER
_NOTED = frozenset({Trait.SYSTEM_CALL, Trait.INTERRUPT, Trait.CLEARS_UPPER_HALVES, Trait.SCALABLE})
_NOTED_WHILE_WIDE = _NOTED | {Trait.KEEPS_UPPER_HALVES}
_KEEPS_EVERYTHING = re.compile(r"_*(chkstk\w*|rust_probestack|fentry__|mcount|security_check_cookie)")


class Unproved(Exception):
    """Following all paths together does not show that the rules are kept."""


class Frame(NamedTuple):
    """A call that is being followed."""

    back: int
    callee: int
    answers_for_itself: bool  # It is a function in its own right, and was called as the convention asks.


class Point(NamedTuple):
    address: int
    frames: tuple[Frame, ...] = ()


class Step(NamedTuple):
    point: Point
    state: State
    doubt: str = ""  # Why this edge may never be taken.


class Event(NamedTuple):
    """A breach of the convention; or with `leaves` a way out, whose breaches are still to be judged."""

    at: Instruction
    breach: Breach | None = None
    is_lost: bool = False  # The path could not be followed.
    leaves: State | None = None
    doubt: str = ""  # Why the path to it may never run.
    mixes_with: Instruction | None = None  # It is in the older encoding, and this put an upper half in use.

    def doubted(self, doubt: str) -> "Event":
        breach = self.breach
        if doubt and breach and breach.is_sure:
            breach = breach._replace(message=f"{breach.message}, but on the way {doubt}", is_sure=False)
        return self._replace(breach=breach, doubt=self.doubt or doubt)


def _is_pointer(jump: Instruction, state: State) -> bool:
    """Whether a jump goes through a pointer that was loaded from no table, and not from the stack."""
    load = jump if jump.accesses or not jump.reads else state.written.get(jump.reads[0])
    if not load or len(load.accesses) != 1 or (load is not jump and load.form.work is not Work.MOVE):
        return False
    terms = load.accesses[0].terms
    return not terms or (len(terms) == 1 and terms[0][1] == 1 and terms[0][0] != state.convention.stack_pointer)


def wide_result(instruction: Instruction, convention: Convention) -> Register | None:
    """The register whose upper half an instruction puts in use."""
    if instruction.form.vector_bits <= 128 or convention.upper_halves.isdisjoint(instruction.writes):
        return None
    to = next(iter(instruction.operands), None)
    return to if isinstance(to, Register) and to.bits > 128 and to.name in convention.upper_halves else None


@cache
def _changed_by_call(clobbered: tuple[str, ...], preserved: frozenset[str], vector_bits: int) -> frozenset[str]:
    lanes = {name + lane for name in clobbered if name not in preserved for lane in ("", HIGH)}
    return frozenset(lanes | {name + HIGH for name in preserved if vector_bits <= 64})


def is_inner_label(name: str) -> bool:
    """NASM names a local label after the one before it. No such name can be declared in C."""
    return bool(re.fullmatch(r"\w+\.[A-Za-z_]\w*", name))


def _destination(instruction: Instruction, state: State) -> Value | None:
    transfer = instruction.transfer
    return evaluate(transfer.value, state, instruction) if transfer else None


class Walk:
    def __init__(self, body: Body, is_written: Callable[[Body], bool], convention: Convention) -> None:
        self.root, self.unit, self.convention = body, body.unit, convention
        self.is_written = is_written  # By hand, so that it may have conventions of its own.
        self.rules = Rules(self.convention, body.function.name_traits.is_start)
        self.events: list[Event] = []
        self.code = Code(body)
        self._cases = Cases(self.code)
        self._sweeps: dict[int, list[Sweep]] = {}
        self._calls_own_code = False  # Through a register.
        self.vector_result = next((r for r in self.convention.results if r in self.convention.vector_registers), "")
        # A compiler leaves none for a callee that is declared to need none.
        self._shadow_space = 0 if body.debug.producer and not is_written(body) else convention.shadow_space
        self._keeps_lanes = convention.preserved_vector_bits > 64 and not convention.preserved.isdisjoint(
            convention.vector_registers
        )
        """Whether the upper lane of a vector may be known where its lower one is not."""
        self._watched = convention.reserved | {convention.stack_pointer}
        self._clobbered = _changed_by_call(convention.clobbered, convention.preserved, convention.preserved_vector_bits)

    def at_entry(self, exact: bool) -> State:
        return self.rules.at_entry(exact, self._is_code if self.is_written(self.root) else None)

    def _is_code(self, address: int) -> bool:
        return self.unit.function_holding(address) is not None

    def _choices(self, value: Value | None) -> list[Case]:
        """All the code that a value may point to; nothing if some of it is not known."""
        found: list[Case] = []
        for option in sorted(options(value), key=lambda option: (option,) if isinstance(option, int) else option[:5]):
            cases = [Case(option, True)] if isinstance(option, int) else self._cases.of(option)
            if not cases:
                return []
            found += cases
        return list(dict.fromkeys(found))

    def _each(self, cases: list[Case], state: State, go: Callable[[int, State], Iterator[Step]]) -> Iterator[Step]:
        for address, is_sure in cases:
            first, doubt = len(self.events), "" if is_sure else "a jump table may be shorter than it was read"
            yield from (step._replace(doubt=step.doubt or doubt) for step in go(address, state.copy()))
            self.events[first:] = [event.doubted(doubt) for event in self.events[first:]]

    def _lose(self, at: Instruction, why: str) -> None:
        self.events.append(Event(at, Breach(why, is_sure=False), is_lost=True))

    def _note(self, at: Instruction, point: Point, breaches: Iterable[Breach]) -> None:
        for breach in breaches:
            if not any(frame.answers_for_itself for frame in point.frames):
                self.events.append(Event(at, breach))

    def execute_all(self, code: Iterable[Instruction], point: Point, state: State) -> bool:
        """With all paths together, where most instructions only make registers unknown. False if the path ends."""
        convention = self.convention
        pointer, is_plain = convention.stack_pointer, not (point.frames or convention.reserved)
        for instruction in code:
            form, writes = instruction.form, instruction.writes
            is_quiet = not (form.traits and self._is_noted(form, state))
            if is_plain and is_quiet and pointer not in writes and moves_the_unknown(instruction, state):
                state.forget(writes)
                if form.vector_bits > 128 and not state.upper and wide_result(instruction, convention):
                    state.upper = instruction
            elif self.execute(instruction, point, state) is None:
                return False
        return True

    def skim(self, indices: range, point: Point, state: State) -> bool:
        """The same for the quick pass, which may raise Unproved."""
        convention, body, watched = self.convention, self.root, self._watched
        code, known = body.code, state.registers.keys()
        for index in indices:
            instruction = code[index]
            form, reads, writes = instruction.form, instruction.reads, instruction.writes
            is_aimed = not known.isdisjoint(reads)
            if not watched.isdisjoint(writes) or (form.traits and self._is_noted(form, state)):
                is_idle = False
            elif not is_aimed:
                is_idle = bool(reads) or form.work is not _OTHER  # That may set the direction flag.
            else:
                is_idle = misses_the_known(instruction, state)
            if is_idle:
                if self._keeps_lanes or not known.isdisjoint(writes):
                    state.forget(writes)
                if form.vector_bits > 128 and not state.upper and wide_result(instruction, convention):
                    state.upper = instruction
            elif not pushes_or_pops(instruction, state):
                if may_lack_a_number(body, index, state):
                    raise Unproved
                if self.execute(instruction, point, state) is None:
                    return False
                if not state.stack or state.stack.kind is not Kind.STACK:  # Then each use of it has to be judged.
                    raise Unproved
                self._keeps_lanes |= not convention.vector_registers.isdisjoint(writes)
            else:
                continue
            if is_aimed and instruction.accesses and state.is_indirect(instruction):
                if not is_idle and keeps_elsewhere(state):
                    raise Unproved
                if body.control.graph.block_of[index].loop:
                    self._sweep(instruction, state)
        return True

    def _is_noted(self, form: Form, state: State) -> bool:
        return not (_NOTED_WHILE_WIDE if state.upper else _NOTED).isdisjoint(form.traits)

    def execute(self, instruction: Instruction, point: Point, state: State) -> str | None:
        """None if the path ends here; else why it may be another thread's from here on, or ""."""
        traits, convention = instruction.form.traits, self.convention
        pointer = convention.stack_pointer
        is_checked = convention.checks_stack_alignment and pointer in instruction.reads
        if is_checked or pointer in instruction.writes or point.frames:
            self._note(instruction, point, self.rules.stack_use(instruction, state, in_callee=bool(point.frames)))
        if convention.reserved:
            self.events += [Event(instruction, breach) for breach in self.rules.reserved_use(instruction)]
        for calls in convention.system_calls if traits else ():
            if calls.trait in traits:
                return self._enter_kernel(instruction, calls, state)
        if execute(instruction, state):
            self._sweep(instruction, state)
        if traits and Trait.CLEARS_UPPER_HALVES in traits:
            state.upper = None
        elif state.upper and Trait.KEEPS_UPPER_HALVES in traits:
            self.events.append(Event(instruction, mixes_with=state.upper))
        elif not state.upper and wide_result(instruction, convention):
            state.upper = instruction
        if self.vector_result in instruction.reads and self.vector_result not in instruction.writes:
            state.written.pop(self.vector_result, None)  # It was used, so it is not just left there as a result.
        return ""

    def _sweep(self, store: Instruction, state: State) -> None:
        if store.address not in self._sweeps:
            found = self.code.locate(store.address)
            self._sweeps[store.address] = list(sweeps_of(*found)) if found else []
        for sweep in self._sweeps[store.address]:
            state.run_over(sweep, store)

    def _enter_kernel(self, instruction: Instruction, calls: SystemCalls, state: State) -> str | None:
        which = state.registers.get(calls.register)
        execute(instruction, state)
        state.write(self.convention.results[0], instruction)
        if not which or which.kind is not Kind.NUMBER:
            return "" if which and (which.free or which.kind is Kind.KEPT) else "the system call may not return"
        if which.offset in calls.exits:
            return None
        return "a new thread has a stack of its own" if which.offset in calls.clones else ""

    def onward(self, body: Body, index: int, point: Point, state: State, doubt: str = "") -> Iterator[Step]:
        """To the next instruction, which may be another function's."""
        instruction = body.code[index]
        if instruction.end in body.control.index_of:
            yield Step(Point(instruction.end, point.frames), state, doubt)
            return
        last = next((i for i in reversed(body.code[: index + 1]) if i.form.work is not Work.PADDING), instruction)
        is_written = self.is_written(body)
        if last.flow is Flow.CALL:
            names = (name for call in body.control.calls if body.code[call.at] is last for name in call.names)
            if body.function.bounded or not is_written or any(map(is_known_not_to_return, names)):
                return
            doubt = "the call may never return"
        elif not is_written:
            doubt = "the compiler may know that the end of the function is never reached"
        if (following := self.code.after(instruction)) is not None:
            yield Step(Point(following, point.frames), state, doubt)
        elif last.flow is not Flow.CALL:
            self._lose(last, RUNS_OFF)

    def transfer(self, body: Body, index: int, point: Point, state: State) -> Iterator[Step]:
        """Where a call, a return or a jump that is taken leads."""
        instruction = body.code[index]
        if instruction.flow is Flow.CALL:
            yield from self._call(body, index, point, state)
        elif instruction.flow is Flow.RETURN:
            yield from self._return(instruction, point, state)
        elif instruction.flow is Flow.JUMP and instruction.targets:
            yield from self._jump(body, instruction, instruction.targets[0], point, state)
        elif instruction.flow is Flow.JUMP:
            yield from self._jump_indirectly(body, index, point, state)

    def _link(self, state: State) -> Value | None:
        if popped := self.convention.return_address_bytes:
            return state.load(state.cell([(state.stack, 1)], 0), popped)
        return state.registers.get(self.convention.link_register)

    def _return(self, instruction: Instruction, point: Point, state: State) -> Iterator[Step]:
        if not instruction.transfer:
            self._lose(instruction, "It returns in a way that the calling convention does not cover")
            return
        target = _destination(instruction, state)
        if instruction.callee:  # It stands for a shared epilogue.
            execute(instruction, state)
        else:
            self._pop(state, instruction)
        yield from self._go_back(instruction, "the return", target, point, state)

    def _pop(self, state: State, instruction: Instruction) -> None:
        """A return moves the stack pointer, but is not to blame for where that ends up."""
        for to, value, _ in instruction.statements:
            if to == Register(self.convention.stack_pointer, 64):
                state.put(self.convention.stack_pointer, state.stack and evaluate(value, state, instruction))

    def _go_back(self, at: Instruction, event: str, target: Value | None, point: Point, state: State) -> Iterator[Step]:
        address = target.offset if target and target.base == (Kind.NUMBER, ADDRESS) else None
        backs = [frame.back for frame in point.frames]
        if address is not None and address in backs:
            yield Step(Point(address, point.frames[: backs.index(address)]), state)
        elif address is not None and self.convention.return_address_bytes:  # It was pushed in order to be jumped to.
            yield Step(Point(address, point.frames), state)
        elif point.frames and point.frames[-1].answers_for_itself:
            self._lose(at, "A function that it calls does not return properly")
        else:
            popped = self.convention.return_address_bytes
            self.events += [Event(at, breach) for breach in self.rules.leaving(state, event, target, popped)]
            self.events.append(Event(at, leaves=state))

    def _tail_call(self, at: Instruction, point: Point, state: State) -> Iterator[Step]:
        target = self._link(state)
        state.put(
            self.convention.stack_pointer, state.stack and plus(state.stack, self.convention.return_address_bytes)
        )
        if target and target.base == (Kind.NUMBER, ADDRESS):  # The callee comes back into this code.
            self._note(at, point, self._misaligned(at, state))
            self._after_call(at, state)
        else:
            self._lose_to_callee(at, state)
        yield from self._go_back(at, "the tail call", target, point, state)

    def _jump(self, body: Body, at: Instruction, target: int, point: Point, state: State) -> Iterator[Step]:
        index_of = body.control.index_of
        around = index_of.get(target - 1)
        if target not in index_of and around is not None and Trait.ATOMIC in body.code[around].form.traits:
            target -= 1  # It skips a lock prefix.
        if target in index_of:
            yield Step(Point(target, point.frames), state)
        elif body.function.holds(target):
            self._lose(at, "It jumps into the middle of an instruction")
        elif any(map(is_known_not_to_return, self.unit.names_at(target))):
            return
        elif target == body.function.parts[0].stop and at.conditional and not self.is_written(body):
            yield Step(Point(target, point.frames), state, "the compiler may know that the branch is never taken")
        elif self.code.is_foreign(target) or (not point.frames and self._is_plain_tail_call(body, target, state)):
            yield from self._tail_call(at, point, state)
        else:
            yield Step(Point(target, point.frames), state)

    def _is_plain_tail_call(self, body: Body, target: int, state: State) -> bool:
        """Otherwise the jump is followed, since the code there may be what puts things back."""
        if not self.code.is_entry(target) or (
            self.is_written(body) and (state.upper or not self.unit.names_at(target))
        ):
            return False
        return not any(self.rules.leaving(state, "", self._link(state)))

    def _jump_indirectly(self, body: Body, index: int, point: Point, state: State) -> Iterator[Step]:
        instruction, control = body.code[index], body.control
        target = _destination(instruction, state)
        if target == RETURN_ADDRESS or (target and point.frames and target == number(point.frames[-1].back, ADDRESS)):
            yield from self._go_back(instruction, "the return", target, point, state)
        elif state.is_code and index not in control.checked and (cases := self._choices(target)):
            yield from self._each(cases, state, lambda to, twin: self._jump(body, instruction, to, point, twin))
        elif index in control.tables:
            for case in control.tables[index]:
                yield Step(Point(body.code[case].address, point.frames), state.copy())
        elif target and target.base == (Kind.NUMBER, ADDRESS):
            yield from self._jump(body, instruction, target.offset, point, state)
        elif (index in control.doubts or control.graph.block_of[index].order < 0) and not (
            (target and target.kind is Kind.GIVEN and not target.offset)
            or (not control.stranded and _is_pointer(instruction, state))
        ):
            self._lose(instruction, "It jumps to an address that is computed at run time")
        else:
            yield from self._tail_call(instruction, point, state)

    def _misaligned(self, call: Instruction, state: State) -> list[Breach]:
        breaches = list(self.rules.alignment(state, "the call"))
        why = self._may_be_exempt(call, state) if breaches else ""
        if not why:
            return breaches
        return [b._replace(message=f"{b.message}, but {why}, and need no alignment", is_sure=False) for b in breaches]

    def _may_be_exempt(self, call: Instruction, state: State) -> str:
        if not call.targets:
            is_lost = self._calls_own_code and not self._choices(_destination(call, state))
            return "its callee may be one of the local ones" * is_lost
        is_label = self.code.is_foreign(call.targets[0]) and any(
            map(is_inner_label, self.unit.names_at(call.targets[0]))
        )
        return "its callee may be a private part of assembly in another file" * is_label

    def _lose_to_callee(self, call: Instruction, state: State) -> None:
        """A function that keeps more than the platform asks cannot count on others to. A compiler knows who does."""
        usual = self.unit.convention
        if self.convention is usual or not self.is_written(self.root):
            return
        if not any(map(self.unit.has_variant_convention, call.targets)):
            for name in self.rules.kept.keys() & _changed_by_call(
                usual.clobbered, usual.preserved, usual.preserved_vector_bits
            ):
                state.write(name, call)

    def _after_call(self, call: Instruction, state: State) -> None:
        for name in self._clobbered.intersection(state.registers):
            del state.registers[name]
        self._lose_to_callee(call, state)
        if state.exact:
            state.test = None
            for name in self.convention.general_registers - self.convention.preserved:
                state.write(name, call, Value(Kind.FRESH, (call.address, name, LEFT_BY_CALL)))
            state.written.pop(self.vector_result, None)
        state.forget_below(self._shadow_space)

    def _followed(self, body: Body, call: Instruction, target: int, is_aligned: bool) -> Frame | None:
        """A callee is read where it may have a convention of its own, or where it must need no alignment."""
        if (is_aligned and not self.is_written(body) and not body.function.holds(target)) or self.code.is_foreign(
            target
        ):
            return None
        found = self.code.locate(target)
        is_function = bool(found and found[0].function.entry == target)
        if is_aligned and is_function and found and not self.is_written(found[0]):
            return None
        return Frame(call.end, target, is_aligned and is_function)

    def _is_probe(self, body: Body, index: int) -> bool:
        """Before a large frame, a routine touches its pages and keeps every register."""
        call = body.code[index]
        if call.targets and any(map(_KEEPS_EVERYTHING.fullmatch, self.unit.names_at(call.targets[0]))):
            return True
        step = body.code[index + 1].linear.get(self.convention.stack_pointer) if index + 1 < len(body.code) else None
        return bool(step and step.terms and step.terms == self.convention.probe_step) and not self.is_written(body)

    def _call_privately(self, call: Instruction, point: Point, state: State) -> Iterator[Step]:
        if not call.targets or self.code.is_foreign(call.targets[0]) or len(point.frames) >= _MAX_DEPTH:
            self._lose(call, "It calls code that has a convention of its own, and that was not read")
            return
        execute(call, state)
        frames = (Frame(call.end, call.targets[0], False),) * (call.targets[0] != call.end)
        yield Step(Point(call.targets[0], point.frames + frames), state)

    def _call(self, body: Body, index: int, point: Point, state: State) -> Iterator[Step]:
        call = body.code[index]
        if self._is_probe(body, index):
            state.test = None
            yield from self.onward(body, index, point, state)
            return
        if Trait.PRIVATE_CALL in call.form.traits:
            yield from self._call_privately(call, point, state)
            return
        cases = self._choices(_destination(call, state)) if state.is_code and not call.targets else []
        if cases:
            self._calls_own_code = True
            yield from self._each(cases, state, lambda to, twin: self._call_to(to, body, index, point, twin))
        else:
            yield from self._call_to(next(iter(call.targets), None), body, index, point, state)

    def _call_to(self, target: int | None, body: Body, index: int, point: Point, state: State) -> Iterator[Step]:
        call, block = body.code[index], body.control.graph.block_of[index]
        misaligned = self._misaligned(call, state)
        frame = None if target is None else self._followed(body, call, target, not misaligned)
        if misaligned and not self.is_written(body) and not (state.stack and state.stack.align >= 16):
            frame = None
        is_recursive = frame and any(outer.callee == frame.callee for outer in point.frames)
        if frame and not is_recursive and len(point.frames) < _MAX_DEPTH:
            execute(call, state)
            if frame.answers_for_itself:
                self._note(call, point, self.rules.direction(state, "the call"))
            yield Step(Point(frame.callee, point.frames + (frame,) * (frame.callee != call.end)), state)
            return
        if not is_recursive:
            self._note(call, point, (b._replace(is_sure=b.is_sure and not frame) for b in misaligned))
        self._note(call, point, self.rules.direction(state, "the call"))
        self._after_call(call, state)
        successors = [s.indices[0] for s in block.successors] if block.last == index else [index + 1]
        for pad in successors:
            if pad != index + 1:
                doubt = "the unwinder may drop arguments from the stack"
                yield Step(Point(body.code[pad].address, point.frames), state.copy(), doubt)
        is_last = call.end not in body.control.index_of
        if index + 1 in successors or (is_last and not (call.targets and self.unit.never_returns(call.targets[0]))):
            yield from self.onward(body, index, point, state, self._may_not_return(body, index))

    def _may_not_return(self, body: Body, index: int) -> str:
        """After a call that it knows to be fatal, a compiler puts whatever other code comes next."""
        after = index + 1
        while after < len(body.code) and body.code[after].form.work is Work.PADDING:
            after += 1
        if after == len(body.code) or self.is_written(body):
            return ""
        block = body.control.graph.block_of[after]
        return "the call may never return" if block.indices[0] == after else ""
