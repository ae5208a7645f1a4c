"""Whether `superopt` and `prove` may take memory to be ordinary, or must hold code to each of its accesses."""

from collections.abc import Sequence

from subfloor import toolchains
from subfloor.features.lab.prototypes.reader import parse_prototype
from subfloor.features.superopt.contract import Signature
from subfloor.features.superopt.instructions import RSP
from subfloor.features.superopt.lifting import lift
from subfloor.features.superopt.straight_line import Read
from subfloor.model.errors import SubfloorError
from subfloor.toolchains.qualifiers import qualifiers

_COMPILED = ("c", "c++", "rust")


def _is_assembly(read: Read) -> bool:
    return read.build is not None and toolchains.language_of(read.given.path) not in _COMPILED


def _doubt(read: Read, signature: Signature) -> str | None:
    """About compiled code. Only its source can show that its memory is ordinary: a cast leaves no other trace."""
    function, name = read.function, read.function.short_name
    bases = {access.cell.base for access in lift(read.code, signature.machine("", True)).accesses}
    has_own_memory = RSP in bases or any(raw.is_ip_rel_memory_operand for raw in read.code.code)
    if not (bases or has_own_memory):
        return None
    producer = function.unit.debug(function).producer
    found = qualifiers(read.given, producer, function.symbols) if read.build else None
    if found is None:
        return f"only the source of {name} can show that its memory is neither volatile nor atomic"
    if has_own_memory and {*found} - {"inline assembly"}:
        raise SubfloorError(
            f"{name} has {found[0]} accesses, and uses the stack or a constant, where those cannot be kept. "
            "This takes them only behind pointer arguments, in optimised code."
        )
    return f"{name} has {found[0]} accesses" if found else None


def why_exact(functions: Sequence[Read], signature: Signature, prototype: str | None) -> str | None:
    """A clause that says why every access counts, in number, width and order; None if memory is ordinary."""
    compiled = [read for read in functions if not _is_assembly(read)]
    doubts = [doubt for read in compiled if (doubt := _doubt(read, signature))]
    if prototype and any(p.is_volatile for p in parse_prototype(prototype, [f.given for f in functions]).parameters):
        return "the prototype says volatile"
    if not (compiled or prototype):
        return "without --prototype, memory may be volatile or atomic"
    return next(iter(doubts), None)
