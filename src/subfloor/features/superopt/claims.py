"""What must be shown of two functions besides equal values."""

from collections.abc import Iterator, Sequence

from subfloor.features.superopt.accesses import Reaching, Volatile, access_of
from subfloor.features.superopt.contract import Footprint, Signature
from subfloor.features.superopt.lifting import lift
from subfloor.features.superopt.proof import Question, of_routine
from subfloor.features.superopt.straight_line import Read, shown_input
from subfloor.model.errors import SubfloorError
from subfloor.model.wording import listed


def require_defined(function: Read, signature: Signature, memory: Footprint) -> None:
    """A function that can differ from itself equals nothing."""
    signature = signature._replace(keeps_rdx=False)
    runner = of_routine(signature, function.code)
    outcome = Question(signature, memory, runner, runner).prove(5)
    if outcome.verdict == "differs":
        given = listed(
            f"{name} = {value}" for name, value in shown_input(signature, memory, outcome.given, False).items()
        )
        raise SubfloorError(
            f"What {function.function.short_name} computes is undefined{f' for {given}' if given else ''}: "
            "it depends on a "
            "register that holds no argument, or on a result that the CPU leaves open, as that of bsr for 0. "
            "If the types are wrong, give --prototype."
        )


def _accesses(function: Read, signature: Signature) -> str:
    names = {argument.register: argument.name for argument in signature.arguments}
    steps = lift(function.code, signature.machine("", True)).step_at.values()
    texts = [
        f"{'changes' if a.reads and a.writes else 'stores' if a.writes else 'loads'} {a.bits} bits at "
        f"{names[a.cell.base]}{a.cell.offset:+}".removesuffix("+0")
        for a in filter(None, map(access_of, steps))
    ]
    return f"{function.function.short_name} {', then '.join(texts) or 'makes none'}"


def _further_claims(
    both: Sequence[Read], signature: Signature, memory: Footprint, exact: str | None
) -> Iterator[tuple[Signature, str]]:
    """What has to agree besides the values, each with the doubt that is left if it does not."""
    if signature.keeps_rdx:
        doubt = "They differ in rdx, which may hold half of the result. Say what they return with --prototype."
        yield signature._replace(result_bits=0), doubt
    signature = signature._replace(keeps_rdx=False)
    if memory.words and exact:
        made = "; ".join(_accesses(each, signature) for each in both)
        doubt = f"They leave the same values, but their accesses to memory differ, and {exact}. {made}."
        yield signature._replace(observer=Volatile), doubt
    elif memory.words:
        doubt = (
            "They leave the same values, but for some input one touches or stores to memory where the other does not. "
            "They are equal only if all that memory is mapped and writable."
        )
        yield signature._replace(observer=Reaching), doubt


def further_doubt(
    both: Sequence[Read], signature: Signature, memory: Footprint, exact: str | None, seconds: float
) -> str | None:
    for claim, doubt in _further_claims(both, signature, memory, exact):
        outcome = Question(claim, memory, *(of_routine(claim, each.code) for each in both)).settle(seconds)
        if outcome.verdict != "proved":
            return doubt if outcome.verdict == "differs" else "The solver ran out of time. --seconds allows more."
    return None
