"""What an innermost CPU loop loses. Each finding needs the code to show that there is something to gain."""

import re
from collections.abc import Callable, Iterator
from functools import cached_property

from subfloor.analysis.bounds import checks_in
from subfloor.analysis.control.recovery import Call
from subfloor.analysis.flow.graph import Block, Loop
from subfloor.analysis.loops.reductions import is_reduction
from subfloor.analysis.loops.streams import Stream, Streams
from subfloor.analysis.loops.vectors import Kind
from subfloor.analysis.values.induction import Induction
from subfloor.analysis.values.nodes import Value
from subfloor.facts.common import call_sites, callee_name
from subfloor.facts.cpu import features_needed
from subfloor.facts.finding import ask
from subfloor.facts.idioms import into_interpreter
from subfloor.facts.scope import Scope
from subfloor.features.inspect.loop_timing import Trip, trip_of
from subfloor.features.survey.losses import Loss
from subfloor.model.instruction import MATHS, Flow, Instruction, Trait, Work
from subfloor.model.wording import listed, plural

_FEW_TRIPS = 4
_LEAST_GAIN, _MAX_GAIN, _MAX_FORKS = 1.05, 6, 2
_LEAST_SPILLED, _LEAST_CHAIN = 0.15, 3
_DATA_WORK = MATHS | {Work.LOGIC, Work.CONVERT}
# The functions of C's math.h and complex.h that vector libraries have.
_MATHS_ROUTINE = re.compile(
    r"_*(a?(sin|cos|tan)h?|sincos|atan2|exp(2|10|m1)?|log(2|10|1p)?|pow|cbrt|sqrt|hypot|erfc?|fmin|fmax|fmod|fma"
    r"|floor|ceil|trunc|l{0,2}(round|rint)|nearbyint|ldexp)f?(_finite)?(@.*)?"
)


def allowed_bits(scope: Scope) -> int:
    """The width of the vectors that a function's compiler was free to use."""
    target, cpus = scope.function.target, scope.function.target.arch.cpus()
    found = {*target.features, *features_needed(scope)}
    for flag in (*scope.body.debug.producer.split(), *(scope.build.flags if scope.build else ())):
        if flag.startswith(("-march=", "-mcpu=", "-Ctarget-cpu=")):
            found.update(cpus.features_of(flag.partition("=")[2]) or ())
        elif flag.startswith("-m"):
            found.add(flag[2:])
    return cpus.vector_bits(found)


class InnerLoop:
    def __init__(self, scope: Scope, loop: Loop, allowed_bits: Callable[[], int]) -> None:
        self._allowed_bits = allowed_bits
        self._scope, self._loop, self._body = scope, loop, scope.body
        self._values = scope.body.sure_control.values
        self.streams = Streams(self._values, loop)

    @cached_property
    def trip(self) -> Trip | None:
        return trip_of(self._scope)

    def losses(self) -> list[Loss]:
        """The largest first."""
        if (self.streams.trips or _FEW_TRIPS + 1) <= _FEW_TRIPS and not self._is_vectorized:
            return []
        found = [*self._vectors(), *self._calls(), *self._bounds_checks(), *self._spills()]
        if not any(loss.kind == "scalar" for loss in found):
            found += self._chain()
        found = [loss for loss in found if loss.gain >= _LEAST_GAIN]
        return sorted(found, key=lambda loss: -loss.gain) if found and not self._is_left_over else []

    @cached_property
    def _is_vectorized(self) -> bool | None:
        return self._body.vectors.loop(self._loop).is_vectorized

    @cached_property
    def _checks(self) -> list[int]:
        has_other_exits = len(self.streams.exits) > 1
        return [c.at for c in checks_in(self._body) if c.is_sure and c.at in self._scope] if has_other_exits else []

    @cached_property
    def _every_trip(self) -> set[Block]:
        return self._loop.unavoidable()

    @cached_property
    def _usual_calls(self) -> list[Call]:
        block_of = self._values.graph.block_of
        return [call for call in call_sites(self._scope) if block_of[call.at] in self._every_trip]

    @cached_property
    def _is_counted(self) -> bool:
        exits = [index for index in self.streams.exits if index not in self._checks]
        return bool(exits) and all(map(self.streams.is_counted, exits))

    @cached_property
    def _is_independent(self) -> bool:
        """Whether its trips could run side by side."""
        streams, block_of = self.streams, self._values.graph.block_of
        if not (self._is_counted and streams.all) or any(stream.step is None for stream in streams.all):
            return False
        if any(map(_has_no_vector_form, self._scope.instructions)) or streams.shifts_by_a_counter:
            return False
        forks = sum(len(block.successors) > 1 for block in self._loop.blocks)
        if forks > _MAX_FORKS * max(len(set(stream.offsets)) for stream in streams.all) + len(self._checks) + 1:
            return False
        sometimes = (index for index in self._loop.indices if block_of[index] not in self._every_trip)
        if any(map(self._sets_a_variable, sometimes)):
            return False
        return streams.carries_only_totals and not streams.may_read_its_own_stores

    def _sets_a_variable(self, index: int) -> bool:
        is_store = any(access.stores for access in self._body.code[index].accesses)
        is_spill = any(touch.at == index for touch in self._body.spills.certain) if is_store else False
        return is_store and not is_spill and not self._values.addresses[index][0].changes_in(self._loop)

    @cached_property
    def _computes(self) -> bool:
        """More than copying or filling, for which compilers call the C library where the loop is long."""
        induction, values = Induction(self._values, self._loop), self._values
        working = (
            index
            for index in self._loop.indices
            if self._body.code[index].form.work in _DATA_WORK and self._body.code[index].flow is Flow.NEXT
        )
        return any(stream.loads for stream in self.streams.all) and any(
            self._body.code[index].form.floating
            or self._body.code[index].accesses
            or any(induction.stride(values.settled(value)) is None for value in values.inputs(index))
            for index in working
        )

    @cached_property
    def _vector_gain(self) -> float:
        """Of independent trips, if vectors can do them. Loads and stores take back half of what lanes promise."""
        if self._is_vectorized is not False or not self._allowed_bits():
            return 1
        if self._body.language == "go":  # No change to its source would do it.
            return 1
        sizes = [access.size for stream in self.streams.all for access in stream.accesses]
        floats = [i.form.element_bits for i in self._scope.instructions if i.form.floating and i.form.work in MATHS]
        lanes = self._allowed_bits() // max(8, *(8 * size for size in sizes if size <= 8), *floats)
        has_wide_product = any(
            i.form.work in (Work.MULTIPLY, Work.MULTIPLY_ADD) and not i.form.floating for i in self._scope.instructions
        )
        if not all(sizes) or (has_wide_product and max(sizes) >= 8 and not floats):
            return 1
        return min(max(lanes / 2, 1.3), _MAX_GAIN)

    @cached_property
    def _is_dense(self) -> bool:
        return all(stream.is_dense for stream in self.streams.all)

    def _crosses_rows(self, stream: Stream) -> bool:
        """Whether the loop around it moves this stream by one element."""
        step = self._loop.parent and Induction(self._values, self._loop.parent).stride(stream.start)
        return bool(step and not step.terms and abs(step.constant) == stream.accesses[0].size)

    def _vectors(self) -> Iterator[Loss]:
        if self._usual_calls or not self._is_independent:
            return
        vectors = self._body.vectors.loop(self._loop)
        if vectors.kind is Kind.PACKED and 0 < vectors.bits < self._allowed_bits():
            is_scalable = any(self._body.vectors.form(index).is_scalable for index in vectors.packed)
            if not is_scalable and (self.streams.trips or 2) > 1 and self._is_dense:
                yield Loss("narrow", f"{vectors.bits}-bit vectors, not {self._allowed_bits()}", 1.4)
        if not self._computes or self._has_other_calls or self._vector_gain == 1:
            return
        if self._is_dense:
            yield Loss("scalar", f"scalar{self._obstacle}", self._vector_gain)
        elif all(stream.is_dense or self._crosses_rows(stream) for stream in self.streams.all):
            yield Loss("scalar", "scalar, walks down columns", self._vector_gain)

    @property
    def _obstacle(self) -> str:
        """What the machine code shows that may be in the way."""
        if calls := call_sites(self._scope):
            return f", may call {callee_name(self._scope, calls[0])}"
        if any(phi.place in self._values.convention.vector_registers for phi in self.streams.carried):
            return ", one float total"
        is_reloaded = any(node in self.streams.reloaded for stream in self.streams.all for node in stream.start.nodes)
        return ", reloads a pointer" * is_reloaded

    @cached_property
    def _has_other_calls(self) -> bool:
        """Than those to a maths function, as where a square root sets errno."""
        return not all(map(_is_maths, call_sites(self._scope)))

    def _calls(self) -> Iterator[Loss]:
        """One for each element of an array of numbers. Other calls may well be the point of the loop."""
        calls = self._usual_calls
        if slow := into_interpreter(self._scope, calls):
            # Without lines, any other may be one of Cython's own, as over keyword arguments.
            if self._loop in self._body.origins.of or (self._is_counted and self.streams.all):
                yield Loss("call", f"{plural(len(slow), 'interpreter call')} a trip", 3)
            return
        if not calls or not self._is_counted or not any(stream.loads and stream.step for stream in self.streams.all):
            return
        names = listed(dict.fromkeys(callee_name(self._scope, call) for call in calls), 2)
        if all(map(_is_maths, calls)):
            yield Loss("call", f"calls {names} per element", 3 if self._is_dense else 1.5)
        elif self._is_dense and all(map(self._makes_an_element, calls)):
            yield Loss("call", f"calls {names} per element", 2)

    def _makes_an_element(self, call: Call) -> bool:
        """Whether it is handed numbers from the arrays alone, and gives one back."""
        values, streams = self._values, self.streams.all
        is_numeric = all(access.size < 8 for stream in streams for access in stream.accesses) or any(
            instruction.form.floating for instruction in self._scope.instructions
        )
        used = (values.users.get(node, ()) for node in values.results[call.at] if node.place in self._results)
        is_used = any(index in self._scope and values.code[index].flow is Flow.NEXT for each in used for index in each)
        first = [values.read(call.at, name).node for name in self._first_arguments]
        is_handed = any(node and node.at is not None and node.at in self._scope for node in first)
        return call.is_direct and is_numeric and is_used and is_handed and any(stream.stores for stream in streams)

    @property
    def _results(self) -> tuple[str, ...]:
        return self._values.convention.results

    @property
    def _first_arguments(self) -> list[str]:
        convention = self._values.convention
        return [convention.arguments[0], *[n for n in convention.arguments if n in convention.vector_registers][:1]]

    def _bounds_checks(self) -> Iterator[Loss]:
        usual = [index for index in self._checks if self._values.graph.block_of[index] in self._every_trip]
        if usual and not self._usual_calls:
            gain = 1 + min(2 * len(usual) / len(self._loop.indices), 0.5)
            yield Loss("bounds-check", f"{plural(len(usual), 'bounds check')} a trip", round(gain, 2))

    def _spills(self) -> Iterator[Loss]:
        """Around a call they cannot be helped, and reading a constant back costs next to nothing."""
        code, on_stack = self._body.code, self._values.slots.keys() & self._loop.indices
        if call_sites(self._scope) or not any(access.stores for index in on_stack for access in code[index].accesses):
            return
        if not ask(self._scope, "spills").value:
            return
        block_of = self._values.graph.block_of
        touches = [touch for touch in self._body.spills.certain if block_of[touch.at] in self._every_trip]
        stores, size = sum(touch.stores for touch in touches), len(self._loop.indices)
        if stores and len(touches) >= _LEAST_SPILLED * size:
            gain = 1 + min(len(touches) / size, 0.5)
            yield Loss("spills", f"{plural(len(touches), 'spill or reload', 'spills or reloads')}", round(gain, 2))

    def _chain(self) -> Iterator[Loss]:
        """Only a total can be split. A recurrence, or a walk along pointers, takes as long as it takes."""
        if not self.streams.carried or not self._is_counted or (self.streams.trips or 1 << 30) <= _FEW_TRIPS:
            return
        trip = self.trip if self.streams.carries_only_totals else None
        bounds = trip.bounds if trip and trip.bound == "latency" else None
        if bounds and bounds.chain and bounds.chain.through == "registers":
            gain = bounds.cycles / bounds.throughput
            if bounds.cycles >= _LEAST_CHAIN and gain >= 1.5 and is_reduction(self._body.code, bounds.chain):
                yield Loss("chain", f"{round(bounds.cycles, 1):g}-cycle chain on a total", round(min(gain, 3), 2))

    @cached_property
    def is_integer_product(self) -> bool:
        """As of an array's dimensions. One of many factors would overflow."""
        chain = self.trip.bounds.chain if self.trip and self.trip.bound == "latency" else None
        forms = [self._body.code[index].form for index in chain.indices] if chain else []
        return bool(forms) and all(form.work is Work.MULTIPLY and not form.floating for form in forms)

    @cached_property
    def _is_left_over(self) -> bool:
        """Whether a wider loop does the bulk of the same arrays, and this one the rest or the odd case."""
        values, own = self._values, self._body.vectors.loop(self._loop).bits
        if any(self._body.vectors.loop(bulk).bits > own for bulk in self._body.versions.bodies(self._loop)):
            return True
        starts = {stream.start for stream in self.streams.all}
        made_from = values.behind(starts)
        is_on_paths = values.graph.on_paths_of(self._loop)
        for other in values.graph.loops:
            if other.children or other in self._scope.loops or self._body.vectors.loop(other).bits <= own:
                continue
            if self._body.versions.bodies(other):  # It is a tail itself.
                continue
            theirs = {stream.start for stream in Streams(values, other).all}
            if not any(node in made_from for start in theirs for node in start.nodes):
                continue
            is_pass_of_its_own = is_on_paths(other.header) and (
                other.header.order > self._loop.header.order
                or bool(starts & theirs)
                or not any(self._may_resume(start, other, theirs) for start in starts)
            )
            if not (is_pass_of_its_own and self._loop in self._body.origins.of):
                return True
        return False

    def _may_resume(self, start: Value, other: Loop, theirs: set[Value]) -> bool:
        """Whether an array may be taken up where another loop left it, and not from its beginning."""
        own, known = self._values.behind([start]), self._values.behind(theirs)
        is_further = any(start.terms == their.terms and start.constant > their.constant for their in theirs)
        return is_further or any(not node.is_phi or node.block in other.blocks for node in own - known)


def _is_maths(call: Call) -> bool:
    return any(map(_MATHS_ROUTINE.fullmatch, call.names))


def _has_no_vector_form(instruction: Instruction) -> bool:
    form = instruction.form
    is_integer_divide = form.work is Work.DIVIDE and not form.floating
    is_special = not form.traits.isdisjoint((Trait.ATOMIC, Trait.SYNCHRONISES, Trait.TRAPS))
    return is_integer_divide or is_special or form.work is Work.OTHER or (form.floating and form.element_bits > 64)
