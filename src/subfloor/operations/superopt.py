"""A shorter or quicker equal of a small function, proved. Both are then run, in a child process."""

from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple

from subfloor.facts.evidence import Compiled, compiled
from subfloor.features.lab.calls.caller import Caller
from subfloor.features.lab.calls.image import MachineCode, Subject
from subfloor.features.lab.calls.testing import trial
from subfloor.features.lab.prototypes.reader import parse_prototype
from subfloor.features.superopt import assembly
from subfloor.features.superopt.accesses import Volatile
from subfloor.features.superopt.claims import require_defined
from subfloor.features.superopt.contract import footprint
from subfloor.features.superopt.exact_accesses import why_exact
from subfloor.features.superopt.improving import (
    has_endbr,
    length_of,
    require_same,
    search_for,
    why_not_run,
    with_needed_features,
)
from subfloor.features.superopt.lifting import lift, routine
from subfloor.features.superopt.proof import Question, of_routine, of_steps
from subfloor.features.superopt.search import Found
from subfloor.features.superopt.straight_line import prototype_of, read, signature_of
from subfloor.model.errors import SubfloorError
from subfloor.model.program import Input
from subfloor.operations.bench import BenchRequest, Timed, bench
from subfloor.operations.fields import Option
from subfloor.operations.options import DURATION, Prototype, Seed
from subfloor.operations.prove import TESTS

_CPU_CASES, _TIMING_SECONDS = 1000, 0.15
_INFERRED = (
    "The prototype was inferred from the code, and rdx was kept, since it may hold half of the result. "
    "--prototype may allow shorter code."
)


class SuperoptRequest(NamedTuple):
    input: Input
    function: Annotated[str | None, Option("-f --function NAME", "needed if there are several", offered=True)] = None
    prototype: Prototype = None
    seconds: Annotated[float, Option("--seconds S", "the longest search", offered=True, bounds=DURATION)] = 30
    goal: Annotated[Literal["length", "latency"], Option("--goal", "what to make smaller", offered=True)] = "length"
    seed: Seed = 0
    syntax: Annotated[Literal["att", "nasm"], Option("", "of the assembly", offered=True)] = "att"


class Timing(NamedTuple):
    mode: str
    before: Timed
    after: Timed


class SuperoptReport(NamedTuple):
    function: str
    symbol: str
    prototype: str
    goal: str
    before: int
    after: int
    improved: bool
    basis: Literal["proved", "tested"]
    tested_on: int  # Random inputs, where there is no proof.
    ran_on: int  # Inputs on which both were run on this CPU.
    found_after: float | None  # Seconds.
    features: list[str]
    original: list[str]
    found: list[str]
    assembly: str  # A file that defines the same symbol.
    timings: list[Timing]
    notes: list[str]
    build: Compiled | None

    @property
    def status(self) -> int:
        return 0


def _on_the_cpu(subjects: Sequence[Subject], text: str, seed: int) -> tuple[int, list[Timing]]:
    caller = Caller(subjects, parse_prototype(text))
    try:
        outcome = trial(caller, caller.call, which=1, cases=_CPU_CASES, seed=seed)
    finally:
        caller.close()
    if outcome.counterexample:
        raise AssertionError(f"the CPU disagrees with the proof: {outcome.counterexample}")
    timings = []
    prototype = caller.prototype
    can_chain = prototype.result.is_integer and any(parameter.is_integer for parameter in prototype.parameters)
    for is_latency in (False, True)[: 1 + can_chain]:
        report = bench(BenchRequest(tuple(subjects), text, latency=is_latency, seconds=_TIMING_SECONDS, seed=seed))
        timings += [Timing(report.mode, *point.functions) for point in report.points]
    return outcome.cases, timings


def superopt(request: SuperoptRequest) -> SuperoptReport:
    """Search for a shorter equal of a loop-free x86-64 integer function, prove it, then run and time both."""
    original = read(request.input, request.function)
    signature, is_inferred = signature_of([original], request.prototype)
    lifted = lift(original.code, signature.machine("", True))
    memory, notes = footprint(signature, [lifted]), [_INFERRED] * is_inferred
    if not signature.result_bits and not memory.written:
        raise SubfloorError(f"{original.function.short_name} neither returns nor stores anything. Check --prototype.")
    require_defined(original, signature, memory)
    if (reason := why_exact([original], signature, request.prototype)) and memory.words:
        signature = signature._replace(observer=Volatile)
        notes.append(f"Every access to memory was kept as it is: {reason}.")
    original = with_needed_features(original, signature, memory)
    if memory.written <= lifted.machine.stored:
        found = search_for(original, signature, memory, request.goal, request.seconds, request.seed)
    else:
        found = Found(None, True, 0, False)
        notes.append("It stores on some paths only, and code without branches would add a store to the others.")
    name, code, tested, ran, timings = original.function.short_name, original.code, 0, 0, list[Timing]()
    if found.steps is not None and not found.is_proved:
        question = Question(signature, memory, of_routine(signature, code), of_steps(signature, found.steps))
        tested = TESTS
        if question.test(TESTS, request.seed).verdict == "differs":
            found, tested = found._replace(steps=None, is_proved=True), 0
            notes.append("The best program found failed a last test. More --seconds may find another.")
    if found.steps is not None:
        data = assembly.machine_code(found.steps, has_endbr(code))
        code = routine(name, [(data, 0)])
        require_same(signature, memory, found, code)
        if reason := why_not_run((original.code, code), memory):
            notes.append(f"They were not run or timed, since {reason}.")
        else:
            subjects = [
                Subject(MachineCode(assembly.as_object(c, "f")), "f", label)
                for c, label in ((original.code, "before"), (code, "after"))
            ]
            ran, timings = _on_the_cpu(subjects, prototype_of("f", signature, memory), request.seed)
    if found.was_interrupted:
        notes.append("The search was interrupted. This is the best so far.")
    basis: Literal["proved", "tested"] = "proved" if found.is_proved else "tested"
    comment = f"{name}: {length_of(code)} instructions where there were {length_of(original.code)}; {basis} equal."
    return SuperoptReport(
        original.function.name,
        original.function.symbol,
        prototype_of(name, signature, memory),
        request.goal,
        length_of(original.code),
        length_of(code),
        found.steps is not None,
        basis,
        tested,
        ran,
        round(found.seconds, 2) if found.steps is not None else None,
        sorted(original.features),
        assembly.listing(original.code, "intel")[0],
        assembly.listing(code, "intel")[0],
        assembly.source(code, original.function.symbol, request.syntax, comment),
        timings,
        notes,
        compiled(original.build),
    )
