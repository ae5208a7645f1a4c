"""Setting up the search for one function, and checking what it gives back."""

from collections.abc import Sequence

from subfloor.arch import is_native, lacking
from subfloor.arch.x86 import X86
from subfloor.arch.x86.forms import form_of
from subfloor.features.superopt.contract import Footprint, Signature, outputs
from subfloor.features.superopt.enumeration import whole_function
from subfloor.features.superopt.lifting import Routine, condition_of, lift, mnemonic, without_bmi
from subfloor.features.superopt.machine import Machine
from subfloor.features.superopt.problem import Problem
from subfloor.features.superopt.proof import Question, of_routine, of_steps
from subfloor.features.superopt.search import Found, Search, as_seed
from subfloor.features.superopt.straight_line import Read
from subfloor.features.superopt.terms import variables
from subfloor.model.errors import SubfloorError


def length_of(code: Routine) -> int:
    return sum(mnemonic(raw) not in ("ret", "nop", "reservednop") for raw in code.code)


def search_for(original: Read, signature: Signature, memory: Footprint, goal: str, seconds: float, seed: int) -> Found:
    code = original.code if "bmi" in original.features else without_bmi(original.code)
    # The tests have ordinary memory, whatever the proof is about.
    lifted = lift(code, signature._replace(observer=Machine).machine("left ", True))
    for_latency = goal == "latency"
    problem = Problem(signature, memory, lifted, original.features, for_latency, seed)
    start = as_seed(problem, code, lifted)
    if for_latency and any(map(condition_of, code.code)):
        raise SubfloorError("The latency of a function with branches depends on its input. Use --goal length.")
    if for_latency and not start:
        raise SubfloorError("The search cannot tell the latency of this function. Use --goal length.")
    needed = {term.name for term in variables(outputs(signature, memory, lifted.machine))}
    to_beat = start.score if start and for_latency else length_of(original.code) - has_endbr(original.code)
    search = Search(problem, of_routine(signature, original.code), start, whole_function(problem, needed), to_beat)
    return search.run(seconds, seed)


def with_needed_features(original: Read, signature: Signature, memory: Footprint) -> Read:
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


def has_endbr(code: Routine) -> bool:
    return mnemonic(code.code[0]) == "endbr64"


def require_same(signature: Signature, memory: Footprint, found: Found, code: Routine) -> None:
    """The proof was of the search's own form of the program, so the bytes have to mean just that."""
    assert found.steps is not None
    question = Question(signature, memory, of_steps(signature, found.steps), of_routine(signature, code, False))
    if question.settle(10, 100).verdict == "differs":
        raise AssertionError("the assembled code differs from what was proved")


def why_not_run(codes: Sequence[Routine], memory: Footprint) -> str:
    if not is_native(X86):
        return "this machine is no x86-64"
    if missing := {name for code in codes for raw in code.code for name in lacking(form_of(raw.code), X86)}:
        return f"this CPU lacks {min(missing)}"
    return "it reaches below a pointer" if any(cell.offset < 0 for cell in memory.cells) else ""
