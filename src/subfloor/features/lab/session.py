"""Walking a program through the user's own instructions, and running the rest at full speed."""

import signal
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager

from subfloor.features.lab.debuggee import Debuggee, Stop, emulator
from subfloor.features.lab.executable import Executable
from subfloor.features.lab.machines.base import Machine, SyscallAbi
from subfloor.features.lab.qemu import emulated
from subfloor.features.lab.syscalls import is_exit
from subfloor.host.confined import Console
from subfloor.model.errors import SubfloorError
from subfloor.model.instruction import Flow, Instruction
from subfloor.model.limits import Limits

_TRAP_FLAG = 0x100
_PAUSED = Stop("paused")


def start(
    command: Sequence[str], machine: Machine, limits: Limits, console: Console
) -> AbstractContextManager[Debuggee]:
    """The program, paused before its first instruction."""
    if qemu := emulator(machine):
        return emulated(qemu, command, machine, limits, console)
    from subfloor.features.lab.ptrace import traced  # Only Linux can import it.

    return traced(command, machine, limits, console)


class Session:
    """It has ended when `stop` is no pause, or the pause is at the end of the code or after `main`."""

    def __init__(self, executable: Executable, debuggee: Debuggee) -> None:
        self.executable, self.debuggee, self.machine = executable, debuggee, executable.machine
        self.stop = _PAUSED
        self.registers = debuggee.registers()
        self.last: Instruction | None = None  # The user's latest instruction, while that is known.
        self.before = self.registers  # The registers as `last` found them.
        self.went_outside = False  # `last` led into a library.
        self.in_data: Instruction | None = None  # Where it ran into a variable, until it is back in the source's step.
        self._after_main: int | None = None
        self._syscall_abis: dict[int, SyscallAbi | None] = {}
        self._reach_start()
        self.initial = self.registers

    def _reach_start(self) -> None:
        linked, debuggee, machine = self.executable.linked, self.debuggee, self.machine
        stack = self.registers[machine.stack_pointer]
        if self.counter != linked.ready:
            self._note(debuggee.resume([linked.ready]))
        if self.stop != _PAUSED:
            raise SubfloorError("The program ended before its first instruction. If its data is large, raise --memory.")
        if linked.shape == "main":
            self._after_main = self._return_address()
        else:  # As the kernel starts a program, whatever the C library or qemu left.
            flags = self.registers[machine.flags] & ~sum(1 << bit for bit in machine.flag_bits.values())
            entry = {machine.stack_pointer: stack, machine.counter: linked.start, machine.flags: flags}
            debuggee.set_registers(dict.fromkeys(machine.general, 0) | entry)
        if linked.shape == "fragment":
            self._return_to(linked.texts[0].stop)
        self.registers = debuggee.registers()

    def _return_to(self, address: int) -> None:
        if self.machine.link:
            self.debuggee.set_registers({self.machine.link: address})
        else:
            self.debuggee.write(self.debuggee.registers()[self.machine.stack_pointer], address.to_bytes(8, "little"))

    def word_at(self, address: int) -> int:
        return int.from_bytes(self.debuggee.read(address, 8), "little")

    def _return_address(self) -> int:
        link = self.machine.link
        return self.registers[link] if link else self.word_at(self.registers[self.machine.stack_pointer])

    @property
    def counter(self) -> int:
        return self.registers[self.machine.counter]

    @property
    def has_left_main(self) -> bool:
        return self.stop == _PAUSED and self.counter == self._after_main

    @property
    def has_run_off(self) -> bool:
        is_illegal = self.stop.kind == "signal" and self.stop.number == signal.SIGILL
        return self.counter in self.executable.ends and (self.stop == _PAUSED or is_illegal)

    @property
    def is_over(self) -> bool:
        return self.stop != _PAUSED or self.counter == self._after_main or self.counter in self.executable.ends

    @property
    def next(self) -> Instruction:
        return self.executable.instruction_at(self.counter)

    def _note(self, stop: Stop) -> None:
        self.stop = stop
        if stop.kind not in ("exited", "killed"):
            self.registers = self.debuggee.registers()

    def syscall_abi(self, instruction: Instruction) -> SyscallAbi | None:
        if instruction.address not in self._syscall_abis:
            self._syscall_abis[instruction.address] = self.machine.syscall_abi(instruction)
        return self._syscall_abis[instruction.address]

    def is_exiting(self, instruction: Instruction) -> bool:
        abi = self.syscall_abi(instruction)
        return bool(abi and is_exit(abi, self.registers[abi.number]))

    def advance(self) -> None:
        """One instruction. A call into a library is one step."""
        instruction, debuggee = self.next, self.debuggee
        self.last, self.before, self.went_outside = instruction, self.registers, False
        if instruction.address in self.executable.data_in_code:
            self.in_data = self.in_data or instruction
        elif self.in_data and self.executable.starts_line(instruction.address):
            self.in_data = None
        abi = self.syscall_abi(instruction)
        if abi and self.is_exiting(instruction):  # It is left to `conclude`, so that its memory can still be read.
            self.stop = Stop("exiting", self.registers[abi.arguments[0]] & 0xFF)
            return
        # A step does one round of a repeated instruction, shows in pushed flags, and under qemu overshoots `svc`.
        repeats = self.machine.filled(instruction, self.registers, 0) is not None
        if repeats or instruction.mnemonic.startswith("pushf") or (abi and debuggee.is_emulated):
            self._note(debuggee.resume([instruction.end]))
        elif instruction.mnemonic == "brk":
            self._note(debuggee.resume())
        else:
            self._note(debuggee.step())
        if instruction.mnemonic == "syscall" and self.stop == _PAUSED:  # It copies the flags, with the step's own.
            self.registers["r11"] &= ~_TRAP_FLAG
            debuggee.set_registers(self.registers)
        if not self.is_over and not self.executable.is_own(self.counter):
            self.went_outside = instruction.flow is not Flow.RETURN
            back = instruction.end if instruction.flow is Flow.CALL else self._return_address()
            is_code = self.executable.is_own(back) or back in self.executable.ends
            self._note(debuggee.resume({*([back] if is_code else []), *filter(None, [self._after_main])}))

    def _possible_exits(self) -> Iterator[int]:
        code = self.executable.instructions
        for index, instruction in enumerate(code):
            if abi := self.machine.syscall_abi(instruction):
                nearby = reversed(code[max(index - 8, 0) : index])
                setter = next((i for i in nearby if abi.number in i.writes or i.flow is not Flow.NEXT), None)
                fixed = setter.constants if setter else []
                if not fixed or is_exit(abi, fixed[0]):
                    yield instruction.address

    def run_freely(self) -> None:
        # qemu gives no last look at a program that exits.
        exits = set(self._possible_exits()) if self.debuggee.is_emulated and not self.is_over else set()
        while not self.is_over:
            if self.counter in exits:
                self.advance()
                continue
            self.last = self.in_data = None
            self._note(self.debuggee.resume(exits | self.executable.pools | set(filter(None, [self._after_main]))))
            if self.stop.kind == "exiting" and "orig_rax" in self.registers:
                self.registers["rax"] = self.registers["orig_rax"]

    def conclude(self) -> Stop:
        """Let a program that is on its way out go. Its registers and memory cannot be read after this."""
        stop = self.stop
        if self.has_left_main or stop.kind == "exiting":
            while (stop := self.debuggee.resume()).kind == "exiting":
                pass
        return stop
