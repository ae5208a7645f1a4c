"""What each register holds in each thread of a block, and which threads get where.

It goes back from what is asked through SSA form, so most of a kernel is never looked at. The lanes of a warp are taken
to meet again wherever their paths do.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import partial

from subfloor.analysis.flow.graph import Block, Loop
from subfloor.analysis.gpu.definitions import Definitions
from subfloor.analysis.gpu.lanes.carried import Claim, Guess, guess_number, guess_truth
from subfloor.analysis.gpu.lanes.expressions import Expressions, Place
from subfloor.analysis.gpu.lanes.rows import WORD
from subfloor.analysis.gpu.lanes.sums import Spread, Sum, Symbol, plus, times
from subfloor.analysis.gpu.lanes.trips import Trip, nests, opening
from subfloor.analysis.gpu.lanes.truths import Truth
from subfloor.analysis.gpu.lanes.values import Algebra, Held
from subfloor.analysis.gpu.uniform import is_pure
from subfloor.analysis.solver import OverBudget
from subfloor.analysis.values.nodes import Node
from subfloor.model.gpu import Warp
from subfloor.model.instruction import Flow, Instruction, Trait, Work
from subfloor.model.launch import Shape
from subfloor.model.semantics import Register, Space, parts

_MAX_STEPS = 400_000
_GO_ON = (Flow.NEXT, Flow.CALL)
_CALL, _SHUFFLE, _UNIFORM, _LOADED = Flow.CALL, Work.SHUFFLE, Spread.UNIFORM, Spread.LOADED


class Walk:
    def __init__(self, ssa: Definitions, warp: Warp, block: Shape) -> None:
        self._ssa, self._code, self._graph, self._threads, self._warp = ssa, ssa.code, ssa.graph, ssa.threads, warp
        self.nests = nests(ssa.graph)
        self.algebra = Algebra(block.threads, warp.lanes)
        self.expressions = Expressions(self.algebra, warp, block)
        self._sums, self._truths = self.algebra.sums, self.algebra.truths
        self._claims: dict[Node, Claim] = {}
        self._guesses: list[tuple[Node, Trip, Guess]] = []
        self._fresh: dict[Trip, Callable[[Spread], Sum]] = {}
        self._steps = 0
        self.run = Trip()

    def discard(self) -> None:
        for part in (self._sums, self._truths, self.run):
            part.discard()
        vars(self).clear()

    def confirm(self) -> bool:
        """Whether all that was guessed of loops holds. If not, what was found is void, and the guesses are weaker."""
        weaker: dict[Node, Claim] = {}
        while self._guesses:
            phi, trip, guess = self._guesses.pop()
            if guess.refute and (claim := guess.refute(self._handed_on(phi, trip))):
                weaker[phi] = max(claim, weaker.get(phi, claim))
        if weaker:
            self._claims |= weaker
            first = min(self.nests[phi.block][0].header.order for phi in weaker if phi.block)
            self.run.forget(lambda key: self._order(key) >= first)
        return not weaker

    def _order(self, key: Hashable) -> int:
        """Of the block that something known is about."""
        key = key[0] if isinstance(key, tuple) else key
        block = self._graph.block_of[key] if isinstance(key, int) else key.block if isinstance(key, Node) else key
        assert isinstance(block, Block)
        return block.order

    def every_trip(self, block: Block) -> Trip:
        trip = self.run
        for loop in self.nests[block]:
            trip = trip.of(loop)
        return trip

    # Which threads get where.

    def _reach(self, block: Block, trip: Trip) -> Truth:
        if block not in trip.known:
            if trip.loop and block is trip.loop.header:
                edges = self._back_edges(trip.outer.of(trip.loop, trip.number - 1)) if trip.number else None
                edges = self._edges(block, trip.outer, trip.loop) if edges is None else edges
            elif (
                len(block.predecessors) > 1
                and block not in self._graph.roots
                and (start := opening(self._graph, block))
            ):
                edges = [(start, self._reach(start, trip))]  # So the conditions between them need not be worked out.
            else:
                edges = self._edges(block, trip)
            found = self._truths.never
            for _, edge in edges:
                found = self._truths.either(found, edge)
            trip.known[block] = found
        truth: Truth = trip.known[block]
        return truth

    def _edges(self, block: Block, trip: Trip, outside: Loop | None = None) -> list[tuple[Block | None, Truth]]:
        sources = [source for source in block.predecessors if not (outside and source in outside.blocks)]
        edges: list[tuple[Block | None, Truth]] = [(source, self._edge(source, block, trip)) for source in sources]
        if block in self._graph.roots:
            is_entry = block is self._graph.roots[0]
            edges.append(
                (None, self._truths.always if is_entry else self._truths.atom(block, Spread.UNREAD, trip.open))
            )
        return edges

    def _back_edges(self, trip: Trip) -> list[tuple[Block | None, Truth]]:
        assert trip.loop
        return [(latch, self._edge(latch, trip.loop.header, trip)) for latch in trip.loop.latches]

    def _edge(self, source: Block, target: Block, trip: Trip) -> Truth:
        trip = trip.around(source)
        if inner := self._entered(source, trip):
            return self._exits(inner)[source, target]
        reach, last, truths = self._reach(source, trip), self._code[source.last], self._truths
        if not last.conditional or last.flow in _GO_ON:
            if len(source.successors) == 1:
                return reach
        elif len(last.targets) <= 1 and (condition := self._threads.condition(last)):
            is_taken = target.indices[0] != source.last + 1
            if last.targets == (last.end,):
                return reach
            if self._threads.mask in last.reads:
                return truths.both(reach, self._by_mask(source, target, trip, is_taken))
            taken = self.expressions.truth(condition, self._place(source.last, trip, self._switched_on(source, trip)))
            return truths.both(reach, taken) if is_taken else truths.but(reach, taken)
        # One of several ways, by a value that is not followed.
        ways = [truths.atom((trip, source, way), Spread.UNREAD, trip.open) for way in source.successors]
        for way in ways[: source.successors.index(target)]:
            reach = truths.but(reach, way)
        return reach if target is source.successors[-1] else truths.both(reach, ways[source.successors.index(target)])

    def _by_mask(self, source: Block, target: Block, trip: Trip, is_taken: bool) -> Truth:
        """A branch on whether any thread is switched on only skips work for nobody, or ends a loop."""
        truths, condition = self._truths, self._threads.condition(self._code[source.last])
        if trip.loop and any(way not in trip.loop.blocks for way in source.successors):
            return (
                truths.always if target in trip.loop.blocks else truths.atom((trip, source), Spread.UNIFORM, trip.open)
            )
        assert condition
        place = Place(lambda name: truths.always, truths.always, partial(self._sums.fresh, trips=trip.open))
        taken = self.expressions.truth(condition, place)
        return taken if is_taken else truths.opposite(taken)

    def _entered(self, block: Block, trip: Trip) -> Trip | None:
        """Every trip of the loop that the block is in, if that lies inside this trip."""
        loops = self.nests[block]
        if not loops or loops[-1] is trip.loop:
            return None
        return trip.of(loops[loops.index(trip.loop) + 1 if trip.loop else 0])

    def _exits(self, trip: Trip) -> dict[tuple[Block, Block], Truth]:
        """Each thread that enters a loop leaves it by one of them."""
        if "exits" not in trip.known:
            assert trip.loop
            blocks = sorted(trip.loop.blocks, key=lambda block: block.order)
            ways = [
                (source, target) for source in blocks for target in source.successors if target not in trip.loop.blocks
            ]
            left, found = self._reach(trip.loop.header, trip), {}
            for way in ways[:-1]:
                found[way] = self._truths.both(left, self._edge(*way, trip))
                left = self._truths.but(left, found[way])
            trip.known["exits"] = found | {ways[-1]: left}
        exits: dict[tuple[Block, Block], Truth] = trip.known["exits"]
        return exits

    def _mask(self, node: Node, trip: Trip, among: Truth) -> Truth:
        return self._truths.both(among, self.algebra.truth(self._read(node, trip, among)))

    def _switched_on(self, block: Block, trip: Trip) -> Truth:
        """At a block's end."""
        reach = self._reach(block, trip)
        return self._mask(self._ssa.at_end(block, self._threads.mask), trip, reach) if self._threads.mask else reach

    def _guard(self, index: int, trip: Trip) -> Truth:
        """For which of the threads that get to an instruction it has an effect."""
        if (key := (index, "guard")) not in trip.known:
            trip.known[key] = self._guard_of(index, trip)
        truth: Truth = trip.known[key]
        return truth

    def _guard_of(self, index: int, trip: Trip) -> Truth:
        instruction, threads = self._code[index], self._threads
        reach = self._reach(self._graph.block_of[index], trip)
        if threads.mask and not instruction.form.uniform:
            return self.algebra.truth(self._operand(index, trip, reach, threads.mask))
        condition = threads.condition(instruction) if instruction.conditional else None
        return self.expressions.truth(condition, self._place(index, trip, reach)) if condition else self._truths.always

    def active(self, index: int, trip: Trip) -> Truth:
        block = self._graph.block_of[index]
        reach = trip.known.get(block) or self._reach(block, trip)
        is_guarded = self._threads.mask or self._code[index].conditional
        return self._truths.both(reach, self._guard(index, trip)) if is_guarded else reach

    def entering(self, trip: Trip) -> Truth:
        """The threads that start a trip."""
        assert trip.loop
        header, mask = trip.loop.header, self._threads.mask
        reach = self._reach(header, trip)
        return self._mask(self._ssa.at_start(header, mask), trip, reach) if mask else reach

    def _going_on(self, trip: Trip) -> Truth:
        """The threads that start another."""
        found, mask = self._truths.never, self._threads.mask
        for latch, edge in self._back_edges(trip):
            edge = self._mask(self._ssa.at_end(latch, mask), trip, edge) if mask and latch else edge
            found = self._truths.either(found, edge)
        return found

    # What they hold.

    def place(self, index: int, trip: Trip) -> Place:
        return self._place(index, trip, self.active(index, trip))

    def _place(self, index: int, trip: Trip, active: Truth) -> Place:
        instruction = self._code[index]
        on_masks = bool(self._threads.mask) and (instruction.form.uniform or instruction.form.work is Work.COMPARE)
        if not (fresh := self._fresh.get(trip)):
            fresh = self._fresh[trip] = partial(self._sums.fresh, trips=trip.open)
        read = partial(self._operand, index, trip, active)
        return Place(read, active, fresh, on_masks, self._threads.differs(instruction))

    def _operand(self, index: int, trip: Trip, among: Truth, name: str) -> Held:
        reads = self._ssa.reads[index]
        node = self._ssa.operands[index][reads.index(name)] if name in reads else self._ssa.before(index, name)
        if node.at is not None and not self._threads.mask:
            maker = self._code[node.at]
            if not maker.conditional:
                held: Held | None = trip.known.get(node)
                if held or (maker.flow is not _CALL and node.block and node.block.loop is trip.loop):
                    return held or self._made(node, trip)
        return self._read(node, trip, among)

    def _read(self, node: Node, trip: Trip, among: Truth) -> Held:
        """Right for the threads `among` alone."""
        if node.block is None:
            return self._at_entry(node)
        if node.block.loop is not trip.loop:
            trip = trip.around(node.block)
            if inner := self._entered(node.block, trip):
                return self._after(self._read(node, inner, among), inner)
        if node.at is None:
            key: Hashable = (node, among)
            if key not in trip.known:
                trip.known[key] = self._phi(node, trip, among)
            held: Held = trip.known[key]
            return held
        instruction, name = self._code[node.at], str(node.place)
        if instruction.flow is _CALL:
            return self._sums.named((node, trip), Spread.VARIED, trip.open)
        if not (instruction.conditional or (self._threads.mask and self._threads.is_private(name))):
            return trip.known.get(node) or self._made(node, trip)
        guard = self._guard(node.at, trip)
        others = self._truths.but(self._truths.both(among, self._reach(node.block, trip)), guard)
        if not others.may:
            return self._made(node, trip)
        old = self._operand(node.at, trip, others, name)
        return self.algebra.choose(guard, self._made(node, trip), old, among) if others is not among else old

    def _at_entry(self, node: Node) -> Held:
        name = str(node.place)
        if name in self._warp.registers:
            place = Place(
                partial(self._sums.named, spread=Spread.UNIFORM),
                self._truths.always,
                partial(self._sums.fresh, trips=self.run.open),
            )
            return self.expressions.held(self._warp.registers[name], place)
        return self._sums.named(node, Spread.VARIED if self._threads.is_private(name) else Spread.UNIFORM)

    def _after(self, held: Held, trip: Trip) -> Held:
        """What a thread had on its last trip, which may not be the same trip for all."""
        if trip not in held.trips:
            return held
        if "parting" not in trip.known:
            going = self._going_on(trip)
            trip.known["parting"] = self._truths.parting(going, self._truths.but(self.entering(trip), going))
        spread: Spread = trip.known["parting"]
        if spread is Spread.UNIFORM:
            return held
        if isinstance(held, Truth):
            return held if self._threads.mask else self._truths.atom((trip, held), max(spread, held.spread), held.trips)
        last: dict[Symbol, Sum] = {
            s: self._sums.named((trip, s), max(spread, s.spread), s.trips, s.bits)
            for s, _ in held.terms
            if trip in s.trips
        }
        return self._sums.replaced(held, last)

    def _phi(self, phi: Node, trip: Trip, among: Truth) -> Held:
        assert phi.block
        if not trip.loop or phi.block is not trip.loop.header:
            return self._merged(phi, self._edges(phi.block, trip), trip, among)
        if not (self._threads.mask and self._threads.is_private(str(phi.place))):
            return self._carried(phi, trip)
        inside = self.entering(trip.outer.of(trip.loop, 0))
        others = self._truths.but(self._truths.both(among, self._reach(phi.block, trip)), inside)
        if not others.may:
            return self._carried(phi, trip)
        before = self._merged(phi, self._edges(phi.block, trip.outer, trip.loop), trip.outer, others)
        return self.algebra.choose(inside, self._carried(phi, trip), before, among)

    def _merged(self, phi: Node, edges: Sequence[tuple[Block | None, Truth]], trip: Trip, among: Truth) -> Held:
        self._spend()
        truths, place = self._truths, phi.place
        taken = [(source, edge) for source, edge in edges if truths.both(edge, among).may] or edges[:1]
        may_be_mask = self._threads.mask and not self._threads.is_private(str(place))
        choose = self.expressions.merge if may_be_mask else self.algebra.choose
        found: Held | None = None
        covered = truths.never
        for source, edge in taken:
            held = self._read(self._ssa.at_end(source, place) if source else self._ssa.entry[place], trip, among)
            covered = truths.either(covered, edge)
            found = held if found is None else choose(edge, held, found, truths.both(covered, among))
        assert found is not None
        return found

    def _handed_on(self, phi: Node, trip: Trip) -> Held:
        is_own = self._threads.is_private(str(phi.place))
        return self._merged(phi, self._back_edges(trip), trip, self._going_on(trip) if is_own else self._truths.always)

    def _carried(self, phi: Node, trip: Trip) -> Held:
        if phi not in trip.known:
            assert trip.loop
            if trip.number is None:
                guess = self._guess(phi, trip, trip.outer.of(trip.loop, 0))
                self._guesses.append((phi, trip, guess))
                trip.known[phi] = guess.value
            elif trip.number:
                trip.known[phi] = self._handed_on(phi, trip.outer.of(trip.loop, trip.number - 1))
            else:
                among = self.entering(trip) if self._threads.is_private(str(phi.place)) else self._truths.always
                trip.known[phi] = self._merged(
                    phi, self._edges(trip.loop.header, trip.outer, trip.loop), trip.outer, among
                )
        held: Held = trip.known[phi]
        return held

    def _guess(self, phi: Node, trip: Trip, start: Trip) -> Guess:
        first, claim, truths = self._carried(phi, start), self._claims.get(phi, Claim()), self._truths
        second = self._handed_on(phi, start) if first.spread < Spread.LOADED else first
        if isinstance(first, Sum) and isinstance(second, Sum):
            return guess_number(self.algebra, trip, claim, first, second)
        initial = self.algebra.truth(first)

        def stays(handed: Truth) -> bool:
            """On any trip, all that entered may still be there, and none among those that have left."""
            if phi.place == self._threads.mask:
                return not truths.both(truths.but(handed, initial), self._going_on(trip)).may
            if not self._threads.mask:
                return not truths.both(
                    truths.select(handed, truths.opposite(initial), initial), self._going_on(trip)
                ).may
            return truths.both(handed, self._going_on(trip)) is truths.both(initial, self._going_on(trip))

        return guess_truth(self.algebra, trip, claim, initial, stays)

    def _spend(self) -> None:
        self._steps += 1
        if self._steps > _MAX_STEPS:
            raise OverBudget

    def _made(self, node: Node, trip: Trip) -> Held:
        """What an instruction gives the threads for which it runs."""
        held: Held | None = trip.known.get(node)
        if held is None:
            assert node.at is not None
            self._spend()
            held = trip.known[node] = self._result(
                self._code[node.at], str(node.place), self.place(node.at, trip), trip
            )
        return held

    def _result(self, instruction: Instruction, name: str, place: Place, trip: Trip) -> Held:
        threads, form = self._threads, instruction.form
        is_shared = not threads.is_private(name)
        # On AMD's, what a vector instruction leaves in a scalar register is a mask, unless it picks one lane.
        is_mask = is_shared and not form.uniform and form.work is not _SHUFFLE
        for to, value, _ in instruction.statements:
            if isinstance(to, Register) and to.name == name:
                held = self.expressions.held(value, place)
                if is_shared and isinstance(held, Sum) and not (held.spread is _UNIFORM and held.is_flat):
                    return self._sums.fresh(Spread.UNIFORM, trip.open, held.bits)
                return held
        found = self._loaded(instruction, name, place, trip) or self._unstated(instruction, name, place, trip)
        if is_shared and not is_mask and found.spread is not Spread.UNIFORM:
            found = self._sums.fresh(Spread.UNIFORM, trip.open)
        if is_mask:
            return self._truths.both(self.algebra.test(found), place.active)
        return self.algebra.test(found) if threads.is_predicate(name) else found

    def _loaded(self, instruction: Instruction, name: str, place: Place, trip: Trip) -> Sum | None:
        access = instruction.accesses[0] if instruction.accesses else None
        if not access or name not in instruction.writes:
            return None
        if access.space is Space.LOCAL:
            return place.fresh(Spread.VARIED)
        traits = instruction.form.traits
        is_partial = (
            name in instruction.reads and not instruction.conditional and access.size < 4
        )  # It may keep a half.
        is_partial = is_partial and all(name != register for register, _ in access.terms)
        if is_partial or place.differs or Trait.INDEXED in traits or Trait.GENERIC_ADDRESS in traits:
            return place.fresh(Spread.LOADED)
        address = Sum(access.offset + 4 * instruction.writes.index(name) & WORD)
        for register, factor in access.terms:
            if register not in instruction.reads:
                return place.fresh(Spread.LOADED)
            address = plus(address, times(self.algebra.number(place.read(register)), factor & WORD))
        if access.space is Space.ARGUMENT:
            return self.expressions.argument(address, min(access.size, 4))
        return place.fresh(address.spread if address.is_flat else Spread.LOADED)

    def _unstated(self, instruction: Instruction, name: str, place: Place, trip: Trip) -> Sum:
        if not is_pure(instruction, self._threads):
            is_data = instruction.form.floating or bool(self._threads.transfers(instruction))
            return place.fresh(Spread.LOADED if is_data else Spread.UNREAD)
        operands: list[Held] = []
        for register in instruction.reads:
            # A conditional instruction reads its own result too, only to keep it where it does not run.
            if instruction.conditional and register in instruction.writes and not _is_source(instruction, register):
                continue
            operands.append(place.read(register))
            if operands[-1].spread is _LOADED:
                return place.fresh(Spread.LOADED)
        return self.algebra.made_from((instruction.encoding, name), operands)


def _is_source(instruction: Instruction, register: str) -> bool:
    found = (part for operand in instruction.operands[1:] for part in parts(operand))
    return any(isinstance(part, Register) and part.name == register for part in found)
