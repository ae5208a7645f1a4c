"""Facts about the stack."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from operator import attrgetter

from subfloor.analysis.stack.pressure import Touch
from subfloor.facts.joining import largest
from subfloor.facts.registry import Observed, fact
from subfloor.facts.scope import Scope, once
from subfloor.model.errors import Unknown
from subfloor.model.wording import plural

_MOST_REGISTERS = (255, 256, 512)  # NVIDIA's; AMD's, without and with accumulation registers.
_at = attrgetter("at")


def fixed_vector_bits(scope: Scope) -> int | None:
    """The width of scalable vectors, where the build promised one."""
    flags = " ".join(scope.build.flags) if scope.build else scope.body.debug.producer
    fixed = re.findall(r"-m\w+-vector-bits=(\d+)(?![\d+])", flags)
    return int(fixed[-1]) if fixed else None


def _doubt(scope: Scope) -> Unknown:
    return Unknown(scope.body.spills.doubt + "; build with -g to settle it" * (scope.body.debug.variables is None))


def _count(scope: Scope, touches: Iterable[Touch]) -> int:
    """A group of scalable vectors is moved as one."""
    code = scope.body.code
    return len({touch.at if code[touch.at].form.is_scalable else touch for touch in touches})


@fact(bool, worse="higher")
def spills(scope: Scope) -> Observed:
    """Values were moved to memory for lack of registers. Saving callee-saved registers is no spill; nor is an array
    that lives on the stack. A loop spills if it stores or reloads such a value."""
    return _about_spills(scope)


def _within(scope: Scope, touches: list[Touch]) -> list[Touch]:
    """Of touches that are in the order of their instructions."""
    if not (touches and scope.line):
        return touches
    if scope.main:
        first, last = scope.indices[0], scope.indices[-1]
        touches = touches[bisect_left(touches, first, key=_at) : bisect_right(touches, last, key=_at)]
    members = scope.members
    return [touch for touch in touches if touch.at in members]


@once
def _about_spills(scope: Scope) -> Observed:
    found = scope.body.spills
    touches = _within(scope, found.certain)
    if not touches:
        if _within(scope, found.doubtful):
            raise _doubt(scope)
        return Observed(False, f"{scope.subject} spills nothing.")
    stores = [touch for touch in touches if touch.stores]
    written, reloads = sum(touch.slot.size for touch in stores), _count(scope, (t for t in touches if t.loads))
    least = "at least " * any(scope.body.code[touch.at].form.is_scalable for touch in stores)
    summary = (
        f"{scope.subject} spills: {plural(_count(scope, stores), 'store')} of {least}{written:,} bytes in all, "
        f"and {plural(reloads, 'reload')}."
    )
    resources = scope.function.resources
    advice = "It has as many registers as a thread can have." * bool(
        resources and resources.registers in _MOST_REGISTERS
    )
    return Observed(True, summary, scope.at(dict.fromkeys(touch.at for touch in (*stores, *touches))), advice)


@fact(int, worse="higher")
def spill_bytes(scope: Scope) -> Observed:
    """Bytes written by all spill stores."""
    found = scope.body.spills
    if any(touch.stores for touch in _within(scope, found.doubtful)):
        raise _doubt(scope)
    stores = [touch for touch in _within(scope, found.certain) if touch.stores]
    written = sum(touch.slot.size for touch in stores)
    if any(scope.body.code[touch.at].form.is_scalable for touch in stores):
        if not (bits := fixed_vector_bits(scope)):
            raise Unknown("it spills scalable vectors, which are as wide as the CPU's")
        written += sum(t.slot.size * (bits // 128 - 1) for t in stores if scope.body.code[t.at].form.is_scalable)
    return spills(scope)._replace(value=written) if written else Observed(0, f"{scope.subject} has no spill store.")


@fact(int, worse="higher", join=largest)
def stack_bytes(scope: Scope) -> Observed:
    """The function's deepest stack use below the return address, red zone included; per thread on a GPU. Where the
    stack is realigned, the worst case."""
    resources = scope.function.resources
    if resources:
        recorded = scope.function.unit.stack_bytes(scope.function)
        if recorded is None:
            raise Unknown("its stack size is not recorded, or depends on recursion")
        return Observed(recorded, f"Each thread has {recorded:,} bytes of stack.")
    frame = scope.body.frame
    if frame.grows_at is not None:
        raise Unknown(f"its stack grows by an amount known only at run time ({scope.body.code[frame.grows_at].text})")
    depth, culprit = frame.deepest
    return Observed(
        depth, f"The function uses {depth:,} bytes of stack.", scope.at([] if culprit is None else [culprit])
    )
