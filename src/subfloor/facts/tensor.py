"""Facts of a GPU's matrix instructions."""

import re
from collections.abc import Sequence

from subfloor.analysis.body import Body
from subfloor.facts.callees import require_none_in_callees
from subfloor.facts.common import call_sites
from subfloor.facts.registry import Observed, fact
from subfloor.facts.scope import Scope
from subfloor.facts.triton_products import emulated_product
from subfloor.model.errors import Unknown
from subfloor.model.instruction import MATRIX, Instruction, Work
from subfloor.model.target import PTX, SASS
from subfloor.model.wording import listed, plural

# A warp's matrix operations that only some targets have: how PTX asks for each, and the instruction that does it.
_OPTIONAL = (
    ("8-bit floats", r"\.e[45]m[32]\b", r"\b[QO]MMA"),
    ("4-bit integers", r"\.[su]4\b", r"IMMA.*\.[SU]4"),
    ("single bits", r"\.b1\b", r"BMMA"),
    ("the m8n8k4 shape in half precision", r"\.m8n8k4\..*f16", r"HMMA\.884"),
)
_WIDENS_FP8 = re.compile(r"F2FP\.F16\.E[45]M[32]\.UNPACK")
_EMULATION_ROUTINE = re.compile(r"__cuda_\w*mma(?!\w*(load|store))")


@fact(bool, on="GPU", worse="lower")
def tensor_cores(scope: Scope) -> Observed:
    """Tensor or matrix-core instructions are present (AMD: MFMA, SMFMAC, WMMA and SWMMAC, but not `v_dot2`)."""
    total, evidence = scope.having(lambda form: form.work in MATRIX)
    if total:
        kinds = listed((form.mnemonic for form in scope.census if form.work in MATRIX), 3)
        return Observed(True, f"{scope.subject} has {plural(total, 'tensor instruction')}: {kinds}.", evidence)
    if scope.line and call_sites(scope) and any(form.work in MATRIX for form in scope.body.census):
        raise Unknown("the loop has no tensor instruction of its own, but calls a routine that may")
    require_none_in_callees(scope, lambda form: form.work in MATRIX, "tensor instruction")
    _, products = scope.having(lambda form: form.work is Work.MULTIPLY_ADD and form.floating)
    lookalike = sum(count for form, count in scope.census.items() if form.mnemonic.startswith("HFMA2.MMA")) > 3
    note = " HFMA2.MMA is ordinary half-precision maths, despite its name." if lookalike else ""
    return Observed(False, f"{scope.subject} has no tensor instruction.{note}", products)


def _asked_for(scope: Scope) -> list[Instruction] | None:
    """The matrix operations in the PTX that this code was assembled from, and in the routines placed with it."""
    portable = scope.function.unit.portable(scope.function)
    if portable is None:
        return None
    called = set(scope.function.unit.routines(scope.function).values())
    functions = [portable, *(function for function in portable.unit.functions if function.symbol in called)]
    return [i for function in functions for i in portable.unit.decode(function) if i.form.work in MATRIX]


@fact(bool, on="GPU", worse="higher")
def tensor_emulated(scope: Scope) -> Observed:
    """A matrix operation that the source or PTX asked for has no instruction of its own on this target, and was built
    from conversions and other matrix instructions, or from ALU maths. The source's own conversions do not count."""
    target = scope.function.target
    matrix = [instruction for instruction in scope.instructions if instruction.form.work in MATRIX]
    if target.family == PTX and matrix:
        raise Unknown("that is decided when the PTX is assembled; ask about a machine target such as sm_90")
    native = Observed(
        False,
        f"Each matrix operation is an instruction of {target}."
        if matrix
        else f"{scope.subject} has no matrix operation to emulate.",
        matrix,
    )
    advice = f"Use types and shapes that {target} has instructions for."
    if found := emulated_product(scope):
        return found._replace(advice=advice)
    if target.family != SASS:
        return native
    routines = [call for call in call_sites(scope) if any(map(_EMULATION_ROUTINE.match, call.names))]
    if routines:
        summary = (
            f"{target} has no instruction for the matrix operation, "
            f"so it calls {listed(call.names[0] for call in routines)}."
        )
        return Observed(True, summary, scope.at(call.at for call in routines) + matrix, advice)

    present = " ".join(form.mnemonic for form in scope.body.census if form.work in MATRIX)
    widening = [instruction for instruction in scope.body.code if _WIDENS_FP8.match(instruction.mnemonic)]
    halves = [instruction for instruction in matrix if instruction.mnemonic.startswith("HMMA")]
    asked = _asked_for(scope) if matrix else []
    if asked is None:
        if widening and halves and not re.search("QMMA", present) and target.capability in range(90, 120):
            raise Unknown(
                "it widens 8-bit floats and multiplies halves, and without its PTX that may be the source's own doing"
            )
        return native
    for what, request, instruction in _OPTIONAL:
        wanted = [i for i in asked if i.mnemonic.startswith(("mma", "wmma")) and re.search(request, i.mnemonic)]
        if wanted and not re.search(instruction, present):
            is_fp8 = "floats" in what
            stand_ins = halves if is_fp8 else [i for i in matrix if i.mnemonic.startswith("IMMA")]
            if stand_ins and (widening or not is_fp8):
                summary = (
                    f"{target} has no such matrix instruction for {what}, "
                    f"so it was built from conversions and {listed(i.mnemonic for i in stand_ins)}."
                )
                return Observed(True, summary, stand_ins + (widening if is_fp8 else []), advice)
    return native


def _waits_at_once(body: Body, indices: Sequence[int]) -> tuple[bool, bool]:
    """Whether every path from one asynchronous matrix instruction to the next has a full wait, and whether there is
    any such path."""
    graph, code, follows = body.sure_control.graph, body.code, False
    for start in indices:
        seen: set[tuple[int, bool]] = set()
        pending = [(graph.block_of[start], start + 1, False)]
        while pending:
            block, first, waited = pending.pop()
            for index in range(first, block.last + 1):
                waited |= code[index].form.work is Work.MATRIX_WAIT
                if code[index].form.work is Work.MATRIX_ASYNC:
                    if not waited:
                        return False, True
                    follows = True
                    break
            else:
                fresh = [successor for successor in block.successors if (successor.number, waited) not in seen]
                seen.update((successor.number, waited) for successor in fresh)
                pending += [(successor, successor.indices[0], waited) for successor in fresh]
    return True, follows


def _asynchronous(body: Body) -> list[int]:
    return [index for index, instruction in enumerate(body.code) if instruction.form.work is Work.MATRIX_ASYNC]


@fact(bool, on="GPU", worse="higher")
def tensor_serialized(scope: Scope) -> Observed:
    """Asynchronous matrix instructions were made to wait for each other one by one."""
    indices = [index for index in _asynchronous(scope.body) if index in scope]
    if not indices:
        return Observed(False, f"{scope.subject} has no asynchronous matrix instruction.")
    if scope.function.target.family == PTX:
        raise Unknown("that is decided when the PTX is assembled; ask about a machine target such as sm_90a")
    evidence = [i for i in scope.instructions if i.form.work in (Work.MATRIX_ASYNC, Work.MATRIX_WAIT)]
    one_by_one, follows = _waits_at_once(scope.body, indices)
    if not follows:
        return Observed(False, "No asynchronous matrix instruction follows another.", evidence)
    if not one_by_one:
        return Observed(False, "Several asynchronous matrix instructions are in flight at once.", evidence)
    advice = "Leave the accumulators alone between the first product and the wait, and keep calls out of that stretch."
    return Observed(
        True, "Each asynchronous matrix instruction is waited for before the next starts.", evidence, advice
    )
