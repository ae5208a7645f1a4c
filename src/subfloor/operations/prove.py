"""Whether two small functions are equal on every input. Neither is run."""

from typing import Annotated, Literal, NamedTuple

from subfloor.facts.evidence import Compiled, compiled
from subfloor.features.superopt.claims import further_doubt, require_defined
from subfloor.features.superopt.contract import footprint
from subfloor.features.superopt.exact_accesses import why_exact
from subfloor.features.superopt.lifting import lift
from subfloor.features.superopt.proof import Question, of_routine
from subfloor.features.superopt.straight_line import prototype_of, read, shown_input, shown_output, signature_of
from subfloor.model.errors import SubfloorError
from subfloor.operations.fields import Option
from subfloor.operations.options import DURATION, Left, Prototype, Right

TESTS = 10_000
_INFERRED = "The prototype was inferred from the code. If it is wrong, give --prototype."
_OUT_OF_TIME = f"They agree on {TESTS:,} inputs, but the solver ran out of time. --seconds allows more."


class ProveRequest(NamedTuple):
    left: Left
    right: Right
    left_function: Annotated[str | None, Option("", "needed if there are several", offered=True)] = None
    right_function: Annotated[str | None, Option("", "needed if there are several", offered=True)] = None
    prototype: Prototype = None
    seconds: Annotated[float, Option("--seconds S", "for the solver", offered=True, bounds=DURATION)] = 60


class Counterexample(NamedTuple):
    arguments: dict[str, int | str]
    left: dict[str, int]  # The outputs that differ.
    right: dict[str, int]


class ProveReport(NamedTuple):
    left: str
    right: str
    prototype: str
    verdict: Literal["equal", "differs", "unknown"]
    basis: Literal["proved", "tested", "observed"]
    tested_on: int
    counterexample: Counterexample | None
    notes: list[str]
    builds: list[Compiled]
    reason: str | None = None  # Why the verdict is unknown.

    @property
    def status(self) -> int:
        return {"equal": 0, "differs": 1, "unknown": 3}[self.verdict]


def prove(request: ProveRequest) -> ProveReport:
    """Prove two loop-free x86-64 integer functions equal, or find an input on which they differ."""
    both = read(request.left, request.left_function), read(request.right, request.right_function)
    whole, is_inferred = signature_of(both, request.prototype)
    signature = whole._replace(keeps_rdx=False)  # Only a difference in what is surely a result settles it.
    lifted = [lift(each.code, signature.machine("", True)) for each in both]
    memory, notes = footprint(signature, lifted), [_INFERRED] * is_inferred
    if not signature.result_bits and not memory.written:
        raise SubfloorError(
            "Neither function returns or stores anything, so there is nothing to compare. Check --prototype."
        )
    for each in both:
        require_defined(each, signature, memory)
    exact = why_exact(both, signature, request.prototype)
    question = Question(signature, memory, *(of_routine(signature, each.code) for each in both))
    outcome = question.settle(request.seconds)
    outcome = question.test(TESTS, 1) if outcome.verdict == "unknown" else outcome
    if outcome.verdict == "proved" and any(argument.bits < 32 for argument in signature.arguments):
        bare = Question(signature, memory, *(of_routine(signature, each.code, False) for each in both))
        if bare.settle(2).verdict != "proved":
            notes.append("The proof takes it that callers extend narrow arguments to 32 bits, as gcc and clang do.")
    example = None
    if outcome.verdict == "differs":
        left, right = (shown_output(signature, memory, values) for values in (outcome.left, outcome.right))
        sides = ({name: value for name, value in side.items() if left[name] != right[name]} for side in (left, right))
        example = Counterexample(shown_input(signature, memory, outcome.given, outcome.overlaps), *sides)
        notes += ["They differ only where the pointers overlap. `restrict` rules that out."] * outcome.overlaps
    first, second = (each.function.short_name for each in both)
    report = ProveReport(
        first, second, prototype_of(first, signature, memory), "equal", "proved", 0, example, notes, []
    )
    if example:
        report = report._replace(verdict="differs", basis="observed")
    elif outcome.verdict != "proved":
        report = report._replace(verdict="unknown", basis="tested", tested_on=TESTS, reason=_OUT_OF_TIME)
    elif doubt := further_doubt(both, whole, memory, exact, request.seconds):
        report = report._replace(verdict="unknown", basis="observed", reason=doubt)
    return report._replace(builds=list(dict.fromkeys(filter(None, (compiled(each.build) for each in both)))))
