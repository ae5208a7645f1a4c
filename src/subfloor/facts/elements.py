"""In words, the elements that code works on."""

from collections.abc import Iterable, Iterator, Sequence

from subfloor.analysis.body import Body
from subfloor.analysis.flow.graph import Loop
from subfloor.analysis.loops.vectors import Vectors
from subfloor.facts.scope import Scope
from subfloor.model.debug import Frames
from subfloor.model.grouping import grouped
from subfloor.model.instruction import MATHS, Form, Work

LONG_DOUBLE_BITS = 80
_RESHAPING = frozenset({Work.CONVERT, Work.INTERLEAVE, Work.SHUFFLE, Work.GATHER})
_FLOATS = {16: "half", 32: "float", 64: "double", LONG_DOUBLE_BITS: "long double"}


def _name(form: Form) -> str:
    return _FLOATS.get(form.element_bits, "float") if form.floating else f"{form.element_bits}-bit integer"


def one_element(forms: Sequence[Form]) -> str:
    """A conversion has two types, so only maths names the element."""
    sizes = {_name(form) for form in forms if form.floating and form.element_bits and form.work is not Work.CONVERT}
    return next((name for name in reversed(_FLOATS.values()) if name in sizes), "element")


def lanes(scope: Scope, vectors: Vectors, loop: Loop | None) -> str:
    """As in "8 floats"; empty where the instructions do not show it.

    Logic is the same for every type, and one of a conversion's types fills only a part of its vector.
    """
    forms = [i.form for i in scope.at(vectors.packed)]
    forms = [form for form in dict.fromkeys(forms) if form.vector_bits == vectors.bits and form.element_bits]
    typed = [form for form in forms if form.work in MATHS or form.work is Work.COMPARE]
    typed = [form for form in typed if form.floating] or _integers(scope, typed, forms, vectors, loop)
    bits = _filled_bits(scope, loop, vectors.bits)
    kinds = sorted({(bits // form.element_bits, _name(form)) for form in typed}, reverse=True)
    return " or ".join(f"{count} {name}s".replace("halfs", "halves") for count, name in kinds if count > 1)


def _integers(scope: Scope, typed: list[Form], forms: list[Form], vectors: Vectors, loop: Loop | None) -> list[Form]:
    """What an instruction set lacks for one size it does with another, so the loop's remainder knows better."""
    shown = {form.element_bits for form in typed}
    is_masked = any(form.work is Work.LOGIC for form in forms)
    is_widened = any(form.work is Work.CONVERT for form in forms)
    sizes = _stored_bits(scope, loop, vectors.bits) if loop and scope.body.debug.starts else set()
    if len(sizes) == 1 and forms:
        return [forms[0]._replace(element_bits=sizes.pop(), floating=False)]
    # Bytes are shifted as wider numbers, and then masked.
    only_shifts = is_masked and not is_widened and all(form.work is Work.ARITHMETIC for form in typed)
    return typed if len(shown) == 1 and not only_shifts else []


def _filled_bits(scope: Scope, loop: Loop | None, bits: int) -> int:
    """Two floats that are loaded, added and stored together leave half of the register empty."""
    values = scope.body.control.values
    indices = [i for i in (loop.indices if loop else scope.indices) if not values.code[i].form.is_scalable]
    if any(values.code[index].form.work in _RESHAPING for index in indices):
        return bits
    sizes = [
        8 * access.size
        for index in values.addresses.keys() & indices
        for access, address in zip(values.code[index].accesses, values.addresses[index], strict=True)
        if address.terms and not values.stack_base(address)
    ]
    return 64 if max(sizes, default=0) == 64 else bits


def _stored_bits(scope: Scope, loop: Loop, bits: int) -> set[int]:
    """The sizes of the integers that scalar code stores for those statements which the loop stores in full vectors."""
    body = scope.body
    full = (body.frames(index) for index, size in _stores(body, loop.indices) if size >= bits)
    places = {frames for frames in full if frames and frames[0].line}
    if not places:
        return set()
    graph = body.control.graph
    alike = [store for place in places for store in body.noted(_narrow_stores).get(place, ())]
    is_on_paths = graph.on_paths_of(loop)
    return {size for index, size in alike if is_on_paths(graph.block_of[index])}


def _narrow_stores(body: Body) -> dict[Frames, list[tuple[int, int]]]:
    general = body.unit.convention.general_registers
    narrow = (index for index in body.control.values.addresses if general.issuperset(body.code[index].reads))
    return grouped((body.frames(at), (at, size)) for at, size in _stores(body, narrow))


def _stores(body: Body, indices: Iterable[int]) -> Iterator[tuple[int, int]]:
    """Those that go elsewhere than to the frame, each with its bits."""
    for index in indices:
        sizes = (8 * access.size for access in body.code[index].accesses if access.stores)
        yield from ((index, size) for size in sizes if not body.control.values.slot(index, 0))
