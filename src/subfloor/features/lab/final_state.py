"""What a program left in its registers and variables."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from subfloor.features.lab.elements import shown
from subfloor.features.lab.ending import has_returned
from subfloor.features.lab.session import Session
from subfloor.features.lab.steps import Step, differing

_STACK = range(-16 << 20, 1 << 17)  # Around the first stack pointer.
_KEPT_BYTES, _SHOWN_ELEMENTS = 256, 16


class Variable(NamedTuple):
    name: str
    address: str
    size: int
    type: str
    initial: str  # Its first 256 bytes, in hexadecimal.
    changed_at: int | None  # The first element that changed; `before` and `after` start there.
    before: str | None
    after: str | None
    final: str = ""  # As `initial`. Empty if it could no longer be read.


def changed_registers(session: Session) -> list[str]:
    convention, machine = session.executable.unit.convention, session.machine
    own = {name for instruction in session.executable.instructions for name in instruction.writes}
    own |= {convention.results[0], machine.stack_pointer}
    own -= {machine.stack_pointer} if session.has_left_main or has_returned(session) else set()
    return [name for name in machine.general if name in own and session.registers[name] != session.initial[name]]


def named_addresses(session: Session, steps: Sequence[Step], registers: dict[str, str]) -> dict[str, str]:
    names, top = {}, session.initial[session.machine.stack_pointer]
    for text in sorted(
        {value for values in (registers, *(step.changed for step in steps)) for value in values.values()}
    ):
        value = int(text, 16)
        if label := session.executable.label_at(value):
            names[text] = label.name_of(value)
        elif value - top in _STACK:
            names[text] = f"stack{value - top:+}".removesuffix("+0")
    return names


def is_in_own_code(session: Session) -> bool:
    if session.stop.kind == "signal" and not session.debuggee.read(session.counter, 1):
        return True  # After a wild jump, the registers are still the user's.
    return session.executable.is_own(session.counter) or session.counter in session.executable.ends


def variables_of(session: Session, held: Sequence[bytes]) -> Iterator[Variable]:
    for variable, old in zip(session.executable.variables, held, strict=True):
        new, element = session.debuggee.read(variable.address, len(old)), session.executable.element_of(variable)
        same = Variable(
            variable.name, hex(variable.address), variable.size, str(element), old[:_KEPT_BYTES].hex(), None, None, None
        )._replace(final=new[:_KEPT_BYTES].hex())
        if not (span := differing(old, new)):
            yield same
            continue
        first = 0 if span.stop <= _SHOWN_ELEMENTS * element.size else span.start // element.size
        before, after = (shown(data[first * element.size :], element, _SHOWN_ELEMENTS) for data in (old, new))
        yield same._replace(changed_at=first, before=before, after=after)
