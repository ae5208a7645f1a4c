"""Calls that take a whole vector, as those to a vector maths library do."""

from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property

from subfloor.analysis.control.recovery import Control
from subfloor.analysis.loops.lanes import MANY, Lanes
from subfloor.model.instruction import MATHS, Flow, Form, Trait, Work
from subfloor.model.patterns import deferred

# The vector function ABI, which glibc's libmvec and `omp declare simd` follow; then the libraries that -fveclib names.
_VECTOR_FUNCTION = deferred(r"_*(ZGV[a-z][MN](\d+|x)\w*_|svml_|Sleef_\w+[fd](\d+|x)_|amd_vr|vr[sd]\d|armpl_s?v|simd_)")
# One number of 128 bits travels just as a vector does.
_WIDE_NUMBER = deferred(r"_*(\w+tf[23]?|\w+tf[sdt]i|\w+(f128|l|q))(@.*)?")
_NARROWEST = 128


class VectorCalls:
    def __init__(self, control: Control, lanes: Lanes) -> None:
        self._control = control
        self._values = control.values
        self._lanes = lanes

    @cached_property
    def _names(self) -> dict[int, Sequence[str]]:
        return {call.at: call.names for call in self._control.calls}

    def takes_vector(self, index: int) -> bool | None:
        """None if sixteen bytes go in and come out, and nothing shows what they hold."""
        names = self._names.get(index, ())
        if any(map(_VECTOR_FUNCTION.match, names)):
            return True
        if not self._lanes.has_vectors:
            return False
        given = [at for at in self._given(index) if self._lanes.made_by(at) == MANY]
        # A scalar result may be put into a lane or have its sign masked, but nothing else takes all of its register.
        taken = [at for at in self._takers(index) if self._takes_whole(at)] if given else []
        if not taken:
            return False
        forms = [self._values.code[at].form for at in (*given, *taken)]
        if any(form.work in MATHS or form.is_scalable or form.vector_bits > _NARROWEST for form in forms):
            return True
        return False if any(map(_WIDE_NUMBER.fullmatch, names)) else None

    def callee(self, index: int) -> Hashable:
        instruction = self._values.code[index]
        return tuple(self._names.get(index, ())) or instruction.targets or tuple(self._values.inputs(index)[:1])

    def form(self, index: int) -> Form:
        """The call's own, with the width of the instructions that make its argument and take its result."""
        forms = [self._values.code[at].form for at in (*self._given(index), *self._takers(index))]
        call = self._values.code[index].form._replace(vector_bits=max([_NARROWEST, *(f.vector_bits for f in forms)]))
        return call.having(Trait.SCALABLE) if any(form.is_scalable for form in forms) else call

    def _given(self, index: int) -> list[int]:
        """What was put in the first register for vector arguments."""
        values, convention = self._values, self._values.convention
        first = [name for name in convention.arguments if name in convention.vector_registers][:1]
        nodes = (value.node for name in first for value in values.choices(values.read(index, name)))
        return [node.at for node in nodes if node and node.at is not None and values.code[node.at].form.vector_bits]

    def _takers(self, index: int) -> Iterator[int]:
        values = self._values
        for name in values.convention.results:
            if name in values.convention.vector_registers and (node := values.result(index, name)):
                yield from (user for user in values.users.get(node, ()) if values.code[user].form.vector_bits)

    def _takes_whole(self, index: int) -> bool:
        instruction = self._values.code[index]
        stores = (not self._values.slot(index, n) for n, access in enumerate(instruction.accesses) if access.stores)
        is_stored = instruction.form.work is Work.MOVE and any(stores)
        return instruction.flow is Flow.NEXT and (is_stored or instruction.form.work in MATHS)
