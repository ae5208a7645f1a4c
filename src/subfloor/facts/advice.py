"""Why a loop stayed scalar: the compiler's own words, and a cause only where the code or those words show it."""

import re
from collections.abc import Mapping

from subfloor.analysis import solver
from subfloor.analysis.flow.graph import Loop
from subfloor.analysis.loops.vectors import Kind, Vectors
from subfloor.analysis.values.graph import Values
from subfloor.analysis.values.nodes import Node, Value
from subfloor.facts.common import callee_name
from subfloor.facts.elements import LONG_DOUBLE_BITS
from subfloor.facts.idioms import about_strides, obstacle
from subfloor.facts.scope import Scope
from subfloor.model.grouping import grouped
from subfloor.model.instruction import Trait, Work
from subfloor.model.patterns import deferred
from subfloor.model.wording import listed

_EMPTY_REMARK = deferred(r"(couldn't vectorize loop|loop not vectorized)$|splitting region|interleaving")
_ORDER_REMARK = deferred(r"reorder floating|unsafe fp")
_VAGUE_REMARK = deferred(r"unsupported use|reduction")  # Said of sums too.
_OVERLAP_REMARK = deferred(r"array bounds|alias check|versioning for alias")
_OBSTACLE_REMARK = deferred(r"number of iterations|control flow|unsupported|not supported|dependence|clobbers")
_LONG_DOUBLE_ROUTINE = deferred(r"__(add|sub|mul|div)tf3")
_EAGER_FLAGS = {"-ftree-vectorize", "-ftree-loop-vectorize", "-fvect-cost-model=dynamic", "-fvect-cost-model=cheap"}
_REORDERING_FLAGS = {"-Ofast", "-ffast-math", "-fassociative-math", "-funsafe-math-optimizations"}


def _remark(scope: Scope, loop: Loop) -> str:
    origin = scope.body.origins.of.get(loop)
    if not scope.build or not origin:
        return ""
    last = origin.loop.span.end[0] if origin.loop else origin.line
    said = [
        remark.message
        for remark in scope.build.remarks
        if origin.line <= remark.line <= last
        and scope.body.sources.real(remark.file) == origin.file
        and not _EMPTY_REMARK.match(remark.message)
        and "interleaving" not in remark.message
    ]
    reason = next((message for message in said if "not vectorized" in message), said[0] if said else "")
    # gcc goes on to quote its own intermediate code.
    reason = re.sub(r"^(loop )?not vectorized: ", "", reason)
    return re.split(r": (?=\S*[_*(]|\w+ [=(])| (?=_\d+ = )|; allow reordering|\n", reason)[0].rstrip(".")


def _is_total(values: Values, loop: Loop, phi: Node, merges: Mapping[Value, list[Node]]) -> bool:
    """Whether the loop only adds floats to it. A partial sum that is stored or tested cannot be split over lanes."""
    inside, additions, others = set(loop.indices), set[int](), set[int]()

    def onward(node: Node) -> list[Node]:
        later = list(merges.get(node.itself, ()))
        for index in inside.intersection(values.users.get(node, ())):
            form = values.code[index].form
            is_addend = Trait.ADDS_TO_RESULT in form.traits and values.inputs(index)[0] == node.itself
            is_copy = form.work is Work.MOVE and all(
                values.slot(index, number) for number in range(len(values.code[index].accesses))
            )
            if form.floating and (form.work is Work.ADD or is_addend):
                additions.add(index)
            elif not is_copy:
                others.add(index)
            later += values.results[index]
        return later

    reached = solver.closure([phi], onward)
    is_handed_on = any(value.node in reached - {phi} for value in values.merged(phi))
    return bool(additions) and is_handed_on and not others


def _sums_floats(scope: Scope, loop: Loop) -> bool:
    values = scope.body.control.values
    forms = (values.code[index].form for index in loop.indices)
    if not any(form.floating and (form.work is Work.ADD or Trait.ADDS_TO_RESULT in form.traits) for form in forms):
        return False
    carried = (phi for phi in values.merges_at(loop.header) if phi.place in values.convention.vector_registers)
    phis = (phi for block in loop.blocks for phi in values.merges_at(block))
    merges = grouped((value, phi) for phi in phis for value in values.merged(phi))
    return any(_is_total(values, loop, phi, merges) for phi in carried)


def _reorder(scope: Scope, vectors: Vectors) -> str:
    works = {instruction.form.work for instruction in scope.at(vectors.scalar)}
    if works and works.isdisjoint((Work.ADD, Work.MULTIPLY_ADD)):
        return "Float operations may not be reordered."
    return f"Float addition may not be reordered{' without fastmath' * (scope.body.language == 'numba')}."


def lack_of_vectors(scope: Scope) -> str:
    flags = scope.build.flags if scope.build else ()
    chosen = [flag.partition("=")[2] for flag in flags if flag.startswith(("-march=", "-mcpu="))]
    return scope.function.target.arch.cpus().lack_of_vectors(chosen[-1], scope.body.debug.producer) if chosen else ""


def why_scalar(scope: Scope, vectors: Vectors, loop: Loop | None) -> str:
    if loop is None:
        return _reorder(scope, vectors) if vectors.kind is Kind.ORDERED else ""
    if found := obstacle(scope, loop):
        return found
    remark, flags = _remark(scope, loop), scope.build.flags if scope.build else ()
    compiler = scope.build.compiler.rpartition(" and ")[2].partition(" ")[0] if scope.build else ""
    callees = [callee_name(scope, call) for call in scope.body.control.calls if call.at in loop.indices]
    level = next((flag for flag in reversed(flags) if flag.startswith("-O")), "")
    if lack := lack_of_vectors(scope):
        return lack
    is_long = any(instruction.form.element_bits == LONG_DOUBLE_BITS for instruction in scope.at(vectors.scalar))
    may_be_order = _REORDERING_FLAGS.isdisjoint(flags) and (not remark or _VAGUE_REMARK.search(remark))
    is_thrifty = scope.body.debug.producer.startswith("GNU") and _EAGER_FLAGS.isdisjoint(flags)
    if is_long or any(map(_LONG_DOUBLE_ROUTINE.fullmatch, callees)):
        return "No vector holds a long double. One operand of that type, such as 0.1L, makes the whole expression one."
    if vectors.kind is Kind.ORDERED or _ORDER_REMARK.search(remark):
        cause, remark = _reorder(scope, vectors), remark if _ORDER_REMARK.search(remark) else ""
    elif any(re.fullmatch(r"sqrt[fl]?", name) for name in callees):
        cause = "The square root calls the C library to set errno."
    elif callees:
        cause = f"It calls {listed(callees, 3)}."
    elif may_be_order and _sums_floats(scope, loop):
        cause, remark = _reorder(scope, vectors), ""
    elif level in ("-O0", "-O1", "-Og", "-Os", "-Oz"):
        cause = f"Compilers vectorize little or nothing at {level}."
    elif strides := about_strides(scope, loop):
        cause = strides
    elif _OVERLAP_REMARK.search(remark):
        cause = "It must allow for arrays that overlap."
    elif level == "-O2" and is_thrifty and not _OBSTACLE_REMARK.search(remark):
        cause = "At -O2, unlike -O3, gcc vectorizes only loops that need no remainder or overlap check."
    else:
        cause = ""
    return " ".join(filter(None, (remark and f'{compiler} says: "{remark}".', cause)))
