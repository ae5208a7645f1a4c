"""A shorter or quicker equal of a small function, proved. Both are then run, in a child process."""

from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple

from subfloor.arch import is_native, lacking
from subfloor.arch.x86 import X86
from subfloor.arch.x86.forms import form_of
from subfloor.facts.evidence import Compiled, compiled
from subfloor.features.lab.calls.caller import Caller
from subfloor.features.lab.calls.image import MachineCode, Subject
from subfloor.features.lab.calls.testing import trial
from subfloor.features.lab.prototypes.reader import parse_prototype
from subfloor.features.superopt import assembly
from subfloor.features.superopt.accesses import Volatile
from subfloor.features.superopt.contract import Footprint, Signature, footprint, outputs
from subfloor.features.superopt.enumeration import whole_function
from subfloor.features.superopt.exact_accesses import why_exact
from subfloor.features.superopt.lifting import Routine, condition_of, lift, mnemonic, routine, without_bmi
from subfloor.features.superopt.machine import Machine
from subfloor.features.superopt.problem import Problem
from subfloor.features.superopt.proof import Question, of_routine, of_steps
from subfloor.features.superopt.search import Found, Search, as_seed
from subfloor.features.superopt.straight_line import Read, prototype_of, read, signature_of
from subfloor.features.superopt.terms import variables
from subfloor.model.errors import SubfloorError
from subfloor.model.program import Input
from subfloor.operations.bench import BenchRequest, Timed, bench
from subfloor.operations.fields import Option
from subfloor.operations.options import DURATION, Prototype, Seed
from subfloor.operations.prove import TESTS, require_defined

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


def _count(code: Routine) -> int:
    return sum(mnemonic(raw) not in ("ret", "nop", "reservednop") for raw in code.code)


def _search(request: SuperoptRequest, original: Read, signature: Signature, memory: Footprint) -> Found:
    code = original.code if "bmi" in original.features else without_bmi(original.code)
    # The tests have ordinary memory, whatever the proof is about.
    lifted = lift(code, signature._replace(observer=Machine).machine("left ", True))
    for_latency = request.goal == "latency"
    problem = Problem(signature, memory, lifted, original.features, for_latency, request.seed)
    seed = as_seed(problem, code, lifted)
    if for_latency and any(map(condition_of, code.code)):
        raise SubfloorError("The latency of a function with branches depends on its input. Use --goal length.")
    if for_latency and not seed:
        raise SubfloorError("The search cannot tell the latency of this function. Use --goal length.")
    needed = {term.name for term in variables(outputs(signature, memory, lifted.machine))}
    to_beat = seed.score if seed and for_latency else _count(original.code) - _is_marked(original.code)
    search = Search(problem, of_routine(signature, original.code), seed, whole_function(problem, needed), to_beat)
    return search.run(request.seconds, request.seed)


def _with_needed_features(original: Read, signature: Signature, memory: Footprint) -> Read:
    """A `tzcnt` allows BMI only if the function would be wrong without it."""
    if "bmi" in original.features or all(mnemonic(raw) != "tzcnt" for raw in original.code.code):
        return original

    def matters(claim: Signature) -> bool:
        runners = (of_routine(claim, code) for code in (original.code, without_bmi(original.code)))
        return Question(claim, memory, *runners).prove(5).verdict == "differs"

    if matters(signature._replace(keeps_rdx=False)):
        return original._replace(features=original.features | {"bmi"})
    if signature.keeps_rdx and matters(signature):
        raise SubfloorError("Whether it needs BMI depends on whether rdx holds a result. Give --prototype.")
    return original


def _is_marked(code: Routine) -> bool:
    return mnemonic(code.code[0]) == "endbr64"


def _require_same(signature: Signature, memory: Footprint, found: Found, code: Routine) -> None:
    """The proof was of the search's own form of the program, so the bytes have to mean just that."""
    assert found.steps is not None
    question = Question(signature, memory, of_steps(signature, found.steps), of_routine(signature, code, False))
    if question.settle(10, 100).verdict == "differs":
        raise AssertionError("the assembled code differs from what was proved")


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


def _why_not_run(codes: Sequence[Routine], memory: Footprint) -> str:
    if not is_native(X86):
        return "this machine is no x86-64"
    if missing := {name for code in codes for raw in code.code for name in lacking(form_of(raw.code), X86)}:
        return f"this CPU lacks {min(missing)}"
    return "it reaches below a pointer" if any(cell.offset < 0 for cell in memory.cells) else ""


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
    original = _with_needed_features(original, signature, memory)
    if memory.written <= lifted.machine.stored:
        found = _search(request, original, signature, memory)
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
        data = assembly.machine_code(found.steps, _is_marked(code))
        code = routine(name, [(data, 0)])
        _require_same(signature, memory, found, code)
        if reason := _why_not_run((original.code, code), memory):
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
    comment = f"{name}: {_count(code)} instructions where there were {_count(original.code)}; {basis} equal."
    return SuperoptReport(
        original.function.name,
        original.function.symbol,
        prototype_of(name, signature, memory),
        request.goal,
        _count(original.code),
        _count(code),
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
