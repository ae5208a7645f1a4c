"""What an instruction and its registers tell of a fault, whether it came in a run or in a call."""

import signal

from subfloor.arch import lacking
from subfloor.features.lab.machines.base import Fault
from subfloor.model.instruction import Flow, Work
from subfloor.model.wording import listed

BREAKPOINT = "It reached a breakpoint instruction. `subfloor trace` shows every step without one."


def signal_name(number: int) -> str:
    return next((known.name for known in signal.Signals if known == number), f"signal {number}")


def misaligned_call(pointer: int) -> str:
    return (
        f"It crashed inside the library function, and the stack was {pointer % 16} bytes off a 16-byte boundary at "
        "the call. The convention has it on one there."
    )


def refusal(fault: Fault) -> str | None:
    """Why the CPU would not carry out the instruction, if that had nothing to do with memory."""
    instruction = fault.instruction
    if text := fault.machine.refusal(fault):
        return text
    if fault.signal == signal.SIGILL:
        if missing := lacking(instruction.form, fault.machine.arch):
            return f"This CPU lacks {listed(missing)}, which the instruction needs."
        if instruction.form.work is Work.UNDECODED:
            return "These bytes are no instruction. The program may have run into data."
        return (
            "This instruction always traps." if instruction.flow is Flow.STOP else "This CPU refuses the instruction."
        )
    return "A floating-point exception that was unmasked occurred." if fault.signal == signal.SIGFPE else None


def misalignment(fault: Fault) -> tuple[str, int] | None:
    """The explanation and the address, for a fault that came with no address or as SIGBUS."""
    found = ((fault.machine.misalignment(fault, access, at), at) for access, at in fault.reached)
    return next(((text, at) for text, at in found if text), None)
