"""Facts of GPU code, apart from its matrix instructions."""

from collections.abc import Iterable

from subfloor.facts.callees import callees, require_none_in_callees
from subfloor.facts.registry import Observed, fact
from subfloor.facts.scope import Scope
from subfloor.model.errors import Unknown
from subfloor.model.instruction import MATHS, MATRIX, Form, Instruction, Work
from subfloor.model.program import Resources
from subfloor.model.semantics import Space
from subfloor.model.wording import plural

_WIDER_IN_TRITON = (
    "Triton loads 128 bits at once where each thread has that much, and pointers, strides and a mask's bound are known "
    "to be multiples of 16 (`:16` in the signature)."
)


def allocated(scope: Scope) -> Resources:
    if scope.function.unit.is_portable or scope.function.resources is None:
        raise Unknown("PTX has no real registers yet; ask about a machine target such as sm_90")
    return scope.function.resources


def group_name(scope: Scope) -> str:
    threads = scope.function.unit.threads
    return threads.group if threads else "warp"


def _unrecorded(scope: Scope) -> Unknown:
    resources = scope.function.resources
    hint = " for a device function; ask about a kernel that calls it" if resources and not resources.is_kernel else ""
    return Unknown(f"the file does not record it{hint}")


@fact(int, on="GPU", worse="higher")
def registers(scope: Scope) -> Observed:
    """Vector (per-thread) registers, as the vendor's tools count them (AMD: `.vgpr_count`, which takes in the
    accumulation registers)."""
    count, accumulators = allocated(scope).registers, allocated(scope).accumulators
    if count is None:
        raise _unrecorded(scope)
    among = f", with {plural(accumulators, 'accumulation register')}" if accumulators else ""
    return Observed(count, f"Each thread has {plural(count, 'register')}{among}.")


@fact(int, on="GPU")
def scalar_registers(scope: Scope) -> Observed:
    """Scalar or uniform registers (AMD: `.sgpr_count`; NVIDIA: the highest `UR` plus one)."""
    count, threads = allocated(scope).scalar_registers, scope.function.unit.threads
    if count is None and threads and threads.count_scalars:
        count = threads.count_scalars(scope.body.code)
    if count is None:
        raise _unrecorded(scope)
    return Observed(count, f"The threads of a {group_name(scope)} share {plural(count, 'scalar register')}.")


def global_loads(scope: Scope, uniform: bool) -> list[Instruction]:
    doubtful = scope.function.unit.unplaced_loads(scope.function)
    for load in scope.instructions if doubtful else ():
        if load.address in doubtful and load.form.uniform == uniform:
            raise Unknown(f"the code does not show whether `{load.text}` reads global data")
    return _loads(scope.instructions, uniform)


def _outside(scope: Scope, uniform: bool, more_than: int) -> None:
    """Before saying that there is no load, or none wider than this many bytes."""
    for callee in callees(scope):
        if any(load.accesses[0].size > more_than for load in _loads(callee.unit.decode(callee), uniform)):
            kind = "wider loads" if more_than > 0 else "such loads, while it has none itself"
            raise Unknown(f"it calls {callee.short_name}, which has {kind}; select that too")


def _loads(code: Iterable[Instruction], uniform: bool) -> list[Instruction]:
    space, accessing = Space.GLOBAL, [i for i in code if i.accesses and i.form.uniform == uniform]
    return [i for i in accessing if any(access.loads and access.space is space for access in i.accesses)]


@fact(int, on="GPU")
def scalar_loads(scope: Scope) -> Observed:
    """Loads of global data done once per warp or wave. Reads of arguments, launch constants, shared memory and the
    stack do not count."""
    loads = global_loads(scope, uniform=True)
    if not loads:
        _outside(scope, True, -1)
    summary = f"{scope.subject} has {plural(len(loads), 'load')} of global data done once per {group_name(scope)}."
    return Observed(len(loads), summary, loads)


@fact(int, on="GPU", worse="higher")
def vector_loads(scope: Scope) -> Observed:
    """Loads of global data done once per thread."""
    loads = global_loads(scope, uniform=False)
    if not loads:
        _outside(scope, False, -1)
    return Observed(
        len(loads), f"{scope.subject} has {plural(len(loads), 'load')} of global data done by each thread.", loads
    )


@fact(int, on="GPU", worse="lower")
def load_bits(scope: Scope) -> Observed:
    """The widest global load per thread; 0 if there is none."""
    loads = global_loads(scope, uniform=False)
    if any(not load.accesses[0].size for load in loads):
        raise Unknown("the width of one of its loads is chosen later, by the assembler")
    bits = max((8 * load.accesses[0].size for load in loads), default=0)
    _outside(scope, False, bits // 8)
    if not loads:
        return Observed(0, f"{scope.subject} has no per-thread global load.")
    advice = _WIDER_IN_TRITON * (bits < 128 and scope.body.is_python)
    return Observed(
        bits, f"The widest global load is {bits} bits.", [i for i in loads if 8 * i.accesses[0].size == bits], advice
    )


@fact(int, on="GPU", worse="higher")
def shared_bytes(scope: Scope) -> Observed:
    """Static shared memory (LDS) that the kernel declares, without what is reserved."""
    size = scope.function.unit.shared_bytes(scope.function)
    if size is None:
        raise _unrecorded(scope)
    return Observed(size, f"Each block has {size:,} bytes of static shared memory.")


def _is_double_maths(form: Form) -> bool:
    return form.floating and form.element_bits == 64 and (form.work in MATHS | MATRIX or form.work is Work.COMPARE)


@fact(bool, on="GPU", worse="higher")
def fp64(scope: Scope) -> Observed:
    """Double-precision arithmetic is present, matrix instructions included. Moving or converting a double is none."""
    total, evidence = scope.having(_is_double_maths)
    if not total:
        require_none_in_callees(scope, _is_double_maths, "double-precision arithmetic")
        return Observed(False, f"{scope.subject} has no double-precision arithmetic.")
    advice = "Doubles can come from a constant without its f, or from the slow path of a function such as sinf."
    return Observed(True, f"{scope.subject} has {plural(total, 'double-precision instruction')}.", evidence, advice)
