"""Facts of a GPU's matrix instructions."""

from collections.abc import Iterator, Sequence

from subfloor.analysis import solver
from subfloor.analysis.body import Body
from subfloor.facts.callees import callees, require_none_in_callees
from subfloor.facts.common import call_sites
from subfloor.facts.registry import Observed, fact
from subfloor.facts.scope import Scope
from subfloor.facts.triton_products import emulated_product
from subfloor.model.errors import Unknown
from subfloor.model.instruction import MATRIX, Trait, Work
from subfloor.model.wording import listed, plural


def _scanned(scope: Scope) -> Observed | None:
    found = scope.function.unit.scan_for_tensor_instruction(scope.function)
    if found is None or (not found and callees(scope)):
        return None
    return Observed(found, f"{scope.subject} has {'tensor instructions' if found else 'no tensor instruction'}.")


@fact(bool, on="GPU", worse="lower", glance=_scanned)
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
    lookalikes = {form: count for form, count in scope.census.items() if Trait.MATRIX_IN_NAME in form.traits}
    is_misleading = sum(lookalikes.values()) > 3
    note = (
        f" {min(form.mnemonic for form in lookalikes)} is ordinary half-precision maths, despite its name."
        if is_misleading
        else ""
    )
    return Observed(False, f"{scope.subject} has no tensor instruction.{note}", products)


@fact(bool, on="GPU", worse="higher")
def tensor_emulated(scope: Scope) -> Observed:
    """A matrix operation that the source or PTX asked for has no instruction of its own on this target, and was built
    from conversions and other matrix instructions, or from ALU maths. The source's own conversions do not count."""
    unit, target = scope.function.unit, scope.function.target
    matrix = [instruction for instruction in scope.instructions if instruction.form.work in MATRIX]
    if unit.is_portable and matrix:
        raise Unknown("that is decided when the PTX is assembled; ask about a machine target such as sm_90")
    native = Observed(
        False,
        f"Each matrix operation is an instruction of {target}."
        if matrix
        else f"{scope.subject} has no matrix operation to emulate.",
        matrix,
    )
    if found := emulated_product(scope):
        return found
    if not unit.emulates_matrix:
        return native
    routines = [call for call in call_sites(scope) if any(map(unit.emulates_matrix, call.names))]
    if routines:
        summary = (
            f"{target} has no instruction for the matrix operation, "
            f"so it calls {listed(call.names[0] for call in routines)}."
        )
        return Observed(True, summary, scope.at(call.at for call in routines) + matrix)
    if matrix and (built := unit.emulation(scope.function, scope.body.code, matrix)):
        summary = (
            f"{target} has no such matrix instruction for {built.what}, "
            f"so it was built from conversions and {listed(i.mnemonic for i in built.stand_ins)}."
        )
        return Observed(True, summary, built.stand_ins + built.conversions)
    return native


def _waited_between(body: Body, indices: Sequence[int]) -> set[bool]:
    """For the paths from these asynchronous matrix instructions to the next one: whether they have a full wait."""
    graph, code, found = body.sure_control.graph, body.code, set[bool]()

    def onward(index: int, waited: bool) -> Iterator[tuple[int, bool]]:
        block = graph.block_of[index]
        for instruction in code[index : block.last + 1]:
            waited |= instruction.form.work is Work.MATRIX_WAIT
            if instruction.form.work is Work.MATRIX_ASYNC:
                found.add(waited)
                return
        yield from ((successor.indices[0], waited) for successor in block.successors)

    starts = {following: False for index in indices for following in graph.after(index)}
    solver.flow(starts, onward, lambda _, old, new: old and new, int)
    return found


def _asynchronous(body: Body) -> list[int]:
    code = body.code
    if not any(form.work is Work.MATRIX_ASYNC for form in body.census):
        return []
    return [index for index, instruction in enumerate(code) if instruction.form.work is Work.MATRIX_ASYNC]


@fact(bool, on="GPU", worse="higher")
def tensor_serialized(scope: Scope) -> Observed:
    """Asynchronous matrix instructions were made to wait for each other one by one."""
    indices = [index for index in _asynchronous(scope.body) if index in scope]
    if not indices:
        return Observed(False, f"{scope.subject} has no asynchronous matrix instruction.")
    if scope.function.unit.is_portable:
        raise Unknown("that is decided when the PTX is assembled; ask about a machine target such as sm_90a")
    evidence = [i for i in scope.instructions if i.form.work in (Work.MATRIX_ASYNC, Work.MATRIX_WAIT)]
    waited = _waited_between(scope.body, indices)
    if not waited:
        return Observed(False, "No asynchronous matrix instruction follows another.", evidence)
    if not all(waited):
        return Observed(False, "Several asynchronous matrix instructions are in flight at once.", evidence)
    return Observed(True, "Each asynchronous matrix instruction is waited for before the next starts.", evidence)
