"""One trip of a loop, run on symbols: what it reads and writes, and where that is in terms of the trip's number."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import NamedTuple

from subfloor.analysis.source.c.calls import Effect, effect_of
from subfloor.analysis.source.c.counters import counters_in
from subfloor.analysis.source.c.polynomial import Polynomial, Range, is_never_negative, number, symbol
from subfloor.analysis.source.c.tree import JUMPS, PLACES, Kind, Node, Sort, Type, Variable
from subfloor.analysis.source.c.variables import Roots, Variables, assigned_in

Step = Polynomial | str | None
"""A subscript, a member, or a subscript that is not known."""

START, HEAD = -2, -1
"""In place of a statement's number: what runs once before the loop, and its test and step."""


@dataclass(frozen=True)
class Base:
    """What subscripts count from."""

    key: Hashable
    node: Node = field(compare=False)
    roots: Roots = field(compare=False)
    variable: Variable | None = field(default=None, compare=False)  # If it is that object, and not a pointer's target.
    is_fixed: bool = field(default=True, compare=False)  # The same on every trip.


class Address(NamedTuple):
    base: Base
    steps: tuple[Step, ...]

    def moved(self, by: "Value") -> "Address":
        last = self.steps[-1]
        known = last + by if isinstance(last, Polynomial) and isinstance(by, Polynomial) else None
        return Address(self.base, (*self.steps[:-1], known))


Value = Polynomial | Address | None


class Access(NamedTuple):
    node: Node
    address: Address
    is_store: bool
    statement: int  # Of the body's own.
    is_conditional: bool
    order: int


class State(NamedTuple):
    values: dict[Variable, Value]
    defined: set[Variable]  # Surely set on this trip.

    def copy(self) -> "State":
        return State(dict(self.values), set(self.defined))


class Trip(NamedTuple):
    symbol: int  # The counter if that goes up by one, and else the trip's number from 0.
    length: Polynomial | None  # How many there are.
    steps: dict[Variable, Polynomial]  # Of the variables that change by the same amount on each trip.


def _is_word(type_: Type) -> bool:
    return type_.sort is Sort.INTEGER and type_.size >= 4


def _nearest_zero(value: Polynomial, type_: Type) -> Polynomial:
    """In unsigned arithmetic, to add the largest number is to subtract one."""
    half = 1 << 8 * max(type_.size, 4) - 1
    return Polynomial.of((monomial, (factor + half) % (2 * half) - half) for monomial, factor in value.terms)


def _symbols_in(key: object) -> frozenset[int]:
    if isinstance(key, tuple):
        return frozenset().union(*map(_symbols_in, key))
    return key.symbols if isinstance(key, Polynomial) else frozenset()


class Accesses:
    def __init__(self, loop: Node, variables: Variables, signed_wraps: bool = False) -> None:
        self.found: list[Access] = []
        self.trips: dict[Node, Trip] = {}  # Of the loop, and those in it.
        self.ranges: dict[int, Range] = {}
        self.meanings: dict[int, Node] = {}  # What each symbol that does not vary is in the source.
        self.values: dict[Node, Value] = {}
        self.exposed: set[Variable] = set()  # Read before the trip has set them.
        self.settled: set[Variable] = set()  # Set on every trip.
        self.conditional: set[Node] = set()
        self.wrapping: list[Node] = []  # Sums that vary, and may wrap around below 64 bits.
        self.steering: set[Node] = set()  # Loads that were taken to give the same on every trip.
        self.unknown: list[Node] = []  # What may do anything.
        self._loop, self._variables, self._signed_wraps = loop, variables, signed_wraps
        self._symbols: dict[Hashable, int] = {}
        self._varying: set[int] = set()
        self._state = State({}, set())
        self._is_reached = self._is_recording = True
        self._waiting: dict[Hashable, list[State]] = {}  # At the target of each jump.
        self._statement, self._depth = START, 0
        self._run(loop)

    def is_fixed(self, value: Value | Step) -> bool:
        if isinstance(value, Address):
            return value.base.is_fixed and all(map(self.is_fixed, value.steps))
        return isinstance(value, str) or (value is not None and self._varying.isdisjoint(value.symbols))

    def origins(self, value: Polynomial) -> frozenset[int]:
        """Its symbols, and those that they were computed from, as `n` for `n / 2`."""
        keys, found = list(self._symbols), set(value.symbols)
        for which in reversed(range(len(keys))):
            found |= _symbols_in(keys[which]) if which in found else set()
        return frozenset(found)

    def _symbol(self, key: Hashable, node: Node | None = None) -> Polynomial:
        """With no node, it varies."""
        which = self._symbols.setdefault(key, len(self._symbols))
        if node is None:
            self._varying.add(which)
        elif self.meanings.setdefault(which, node) is node and not node.type.is_signed:
            self.ranges[which] = Range(number(0), None)
        return symbol(which)

    def _fresh(self, key: Hashable, node: Node, is_fixed: bool) -> Value:
        """A value of which nothing is known but whether it varies."""
        if node.type.sort is Sort.POINTER:
            base = Base(key if is_fixed else object(), node, self._variables.roots(node), is_fixed=is_fixed)
            return Address(base, (number(0),))
        return self._symbol(key, node) if is_fixed and node.type.sort is Sort.INTEGER else None

    def _read(self, node: Node, variable: Variable) -> Value:
        if variable not in self._state.defined and self._is_recording and self._statement != START:
            self.exposed.add(variable)
        if variable in self._state.values:
            return self._state.values[variable] or self._fresh(variable, node, False)
        known = self._variables.constant(variable)
        return number(known) if isinstance(known, int) else self._fresh(variable, node, True)

    def _set(self, variable: Variable, value: Value) -> None:
        self._state.values[variable] = value if _is_word(variable.type) or isinstance(value, Address) else None
        self._state.defined.add(variable)

    def _touch(self, node: Node, address: Address, is_store: bool) -> None:
        if self._is_recording:
            self.found.append(Access(node, address, is_store, self._statement, self._is_conditional, len(self.found)))
            self.unknown += [node] * node.type.is_volatile

    @property
    def _is_conditional(self) -> bool:
        return bool(self._depth or self._waiting)

    def _pointer(self, node: Node) -> Address:
        value = self._evaluate(node)
        if isinstance(value, Address):
            return value
        return Address(Base(object(), node, self._variables.roots(node), is_fixed=False), (None,))

    def _address(self, node: Node) -> Address:
        if variable := node.variable:
            is_fixed = not (variable.is_reference and variable in assigned_in([self._loop]))
            whole = None if variable.is_reference else variable
            key = (variable, "object") if is_fixed else object()
            return Address(Base(key, node, self._variables.roots(node), whole, is_fixed), (number(0),))
        if node.kind is Kind.INDEX:
            return self._pointer(node.parts[0]).moved(self._evaluate(node.parts[1]))
        if node.kind is Kind.MEMBER:
            owner = node.parts[0]
            base, steps = self._pointer(owner) if owner.type.target else self._address(owner)
            record = owner.type.target or owner.type
            member = record.fields.get(node.name)
            if record.is_union or not member or (member.offset is None and "(" not in node.name):
                return Address(Base(object(), node, base.roots, is_fixed=False), (None,))
            return Address(base, (*steps, node.name))
        if node.kind is not Kind.DEREFERENCE and self._is_recording:
            self.unknown.append(node)
        return self._pointer(node.parts[0] if node.kind is Kind.DEREFERENCE else Node(Kind.EMPTY, node.extent))

    def _load(self, node: Node) -> Value:
        if node.variable and self._variables.is_plain(node.variable):
            return self._read(node, node.variable)
        address = self._address(node)
        if node.type.sort is Sort.ARRAY:
            return Address(address.base, (*address.steps, number(0)))
        self._touch(node, address, False)
        if self.is_fixed(address) and self._is_recording and node.type.sort in (Sort.INTEGER, Sort.POINTER):
            self.steering.add(node)
        return self._fresh(address, node, self.is_fixed(address))

    def _arithmetic(self, node: Node, name: str, left: Value, right: Value) -> Value:
        if isinstance(right, Address) and name == "+":
            left, right = right, left
        if isinstance(left, Address) and name in ("+", "-") and node.type.sort is Sort.POINTER:
            return left.moved(right * (1 if name == "+" else -1) if isinstance(right, Polynomial) else None)
        if not isinstance(left, Polynomial) or not isinstance(right, Polynomial) or not node.type.is_number:
            return self._fresh((name, left, right), node, self.is_fixed(left) and self.is_fixed(right))
        if name == "<<" and right.constant is not None and 0 <= right.constant < 32:
            name, right = "*", number(1 << right.constant)
        is_fixed = self.is_fixed(left) and self.is_fixed(right)
        wraps = node.type.size < 8 and (self._signed_wraps or not node.type.is_signed)
        if name == "/" and (left.constant or -1) >= 0 and (right.constant or 0) > 0:
            return number((left.constant or 0) // (right.constant or 1))
        if name not in ("+", "-", "*") or (wraps and is_fixed):
            return self._fresh((name, left, right, node.type.canonical), node, is_fixed)
        self.wrapping += [node] * (wraps and self._is_recording and self._statement >= 0)
        exact = left + right if name == "+" else left - right if name == "-" else left * right
        return exact if node.type.is_signed or exact.constant is not None else _nearest_zero(exact, node.type)

    def _assign(self, node: Node) -> Value:
        place, is_step = node.parts[0], node.kind is Kind.STEP
        value = number(1) if is_step else self._evaluate(node.parts[1])
        if place.variable and self._variables.is_plain(place.variable):
            before = None
            if node.name != "=":
                before = self._read(place, place.variable)
                value = self._arithmetic(node, node.name[:-1], before, value)
            self._set(place.variable, value)
            return before if node.is_postfix else self._state.values[place.variable]
        address = self._address(place)
        for is_store in (True,) if node.name == "=" else (False, True):
            self._touch(place, address, is_store)
        return None

    def _cast(self, node: Node) -> Value:
        inner, to = node.parts[0], node.type
        value = self._evaluate(inner)
        if isinstance(value, Address) and to.target and inner.type.target:
            if to.target.canonical == inner.type.target.canonical:
                return value
        elif isinstance(value, Polynomial) and _is_word(to):
            keeps = to.size > inner.type.size or to.size == 8 or 0 <= (value.constant or -1) < 1 << 31
            if keeps or not self.is_fixed(value):
                self.wrapping += [node] * (not keeps and self._is_recording and self._statement >= 0)
                return value
        return self._fresh((to.canonical, value), node, self.is_fixed(value))

    def _call(self, node: Node) -> Value:
        effect, given = effect_of(node), tuple(self._evaluate(part) for part in node.parts)
        if effect is Effect.READS and isinstance(given[0], Address):
            self._touch(node, given[0].moved(None), False)
            self.steering.add(node)
        elif effect not in (Effect.NONE, Effect.ERRNO):
            self.unknown += [node] * self._is_recording
            return None
        return self._fresh((node.name, node.type.canonical, given), node, all(map(self.is_fixed, given)))

    def _evaluate(self, node: Node) -> Value:
        value = self._value(node)
        if self._is_recording:
            self.values[node] = value
            self.conditional.update([node] * self._is_conditional)
        return value

    def _value(self, node: Node) -> Value:
        kind, parts = node.kind, node.parts
        if node.value is not None:
            return number(node.value) if isinstance(node.value, int) else None
        if kind in PLACES:
            return self._load(node)
        if kind in (Kind.ASSIGN, Kind.STEP):
            return self._assign(node)
        if kind is Kind.CAST:
            return self._cast(node)
        if kind is Kind.CALL:
            return self._call(node)
        if kind is Kind.ADDRESS:
            base, steps = self._address(parts[0])
            return Address(base, (*steps, number(0)) if isinstance(steps[-1], str) else steps)
        if kind is Kind.UNARY:
            return self._arithmetic(node, node.name, number(0), self._evaluate(parts[0]))
        if kind is Kind.CHOICE or node.name in ("&&", "||"):
            self._branch(parts[0], parts[1:])
            given = tuple(self.values.get(part) for part in parts)
            return self._fresh((node.name, given), node, all(map(self.is_fixed, given)))
        if kind is Kind.BINARY:
            left, right = self._evaluate(parts[0]), self._evaluate(parts[1])
            return right if node.name == "," else self._arithmetic(node, node.name, left, right)
        self.unknown += [node] * (self._is_recording and kind is Kind.OPAQUE)
        return None

    @contextmanager
    def _sometimes(self) -> Iterator[None]:
        self._depth += 1
        yield
        self._depth -= 1

    def _join(self, others: list[State]) -> None:
        states = [self._state] * self._is_reached + others
        if others:
            values = {variable: value for state in states for variable, value in state.values.items()}
            agreed = {v: x if all(state.values.get(v) == x for state in states) else None for v, x in values.items()}
            self._state, self._is_reached = State(agreed, set.intersection(*(s.defined for s in states))), True

    def _branch(self, test: Node, arms: list[Node]) -> None:
        self._evaluate(test)
        before, was_reached = self._state, self._is_reached
        ends = [before] * (len(arms) == 1 and was_reached)
        for arm in arms:
            self._state, self._is_reached = before.copy(), was_reached
            with self._sometimes():
                self._run(arm)
            ends += [self._state] * self._is_reached
        self._is_reached = False
        self._join(ends)

    def _jump(self, node: Node) -> None:
        for part in node.parts:
            self._evaluate(part)
        kinds = (Kind.LOOP, Kind.SWITCH) if node.kind is Kind.BREAK else (Kind.LOOP,)
        target = node.name or (node.kind, next(outer for outer in node.ancestors() if outer.kind in kinds))
        labels = (label for label in self._loop.find(Kind.LABEL) if label.name == node.name)
        if any(label.extent.start < node.extent.start for label in labels):
            self.unknown += [node] * self._is_recording
        self._waiting.setdefault(target, []).extend([self._state.copy()] * self._is_reached)
        self._is_reached = False

    def _run(self, node: Node) -> None:
        kind = node.kind
        if kind is Kind.IF:
            self._branch(node.parts[0], node.parts[1:])
        elif kind is Kind.LOOP:
            self._repeat(node)
        elif kind in JUMPS:
            self._jump(node)
        elif kind is Kind.DECLARE and node.variable:
            self._declare(node, node.variable)
        elif kind is Kind.SWITCH:
            self._evaluate(node.parts[0])
            self._waiting[node] = [self._state.copy()]
            self._run(node.body)
            self._join(self._waiting.pop(node) + self._waiting.pop((Kind.BREAK, node), []))
        elif kind is Kind.CASE:
            self._join(self._waiting.get(next(outer for outer in node.ancestors() if outer.kind is Kind.SWITCH), []))
            self._run(node.body)
        elif kind in (Kind.BLOCK, Kind.DECLARATIONS, Kind.LABEL):
            self._join(self._waiting.pop(node.name, []))
            for part in node.parts:
                self._run(part)
        else:
            self._evaluate(node)

    def _declare(self, node: Node, variable: Variable) -> None:
        if variable.is_reference or not variable.type.element.is_scalar:
            self.unknown += [node] * self._is_recording
        elif node.parts and self._variables.is_plain(variable):
            self._set(variable, self._evaluate(node.parts[0]))
        elif node.parts:
            self._evaluate(node.parts[0])
            self._touch(node, self._address(node), True)

    def _pass(self, loop: Node) -> None:
        _, test, step, body = loop.parts
        is_own = loop is self._loop
        order = [(HEAD, test), *enumerate(body.statements), (HEAD, step)]
        for place, node in order[1:] + order[:1] if loop.name == "do" else order:
            self._statement = place if is_own else self._statement
            if node is step:
                self._join(self._waiting.pop((Kind.CONTINUE, loop), []))
            self._run(node)

    def _steps(self, loop: Node, starts: dict[Variable, Value]) -> dict[Variable, Polynomial]:
        """From a trip that starts with a new symbol in each variable."""
        kept = self._state, self._is_reached, self._is_recording, self._waiting
        self._state, self._is_recording, self._waiting = self._state.copy(), False, {}
        marks = {variable: self._symbol((loop, variable)) for variable in starts}
        for variable, start in starts.items():
            self._state.values[variable] = (
                start.moved(marks[variable]) if isinstance(start, Address) else marks[variable]
            )
        before = dict(self._state.values)
        self._pass(loop)
        steps = {}
        for variable in starts:
            old: Value | Step = before[variable]
            new: Value | Step = self._state.values[variable]
            if isinstance(old, Address) and isinstance(new, Address) and old.moved(None) == new.moved(None):
                old, new = old.steps[-1], new.steps[-1]
            if isinstance(old, Polynomial) and isinstance(new, Polynomial) and self.is_fixed(new - old):
                steps[variable] = new - old
        self._state, self._is_reached, self._is_recording, self._waiting = kept
        return steps

    def _quietly(self, node: Node) -> Value:
        was_recording, self._is_recording = self._is_recording, False
        value, self._is_recording = self._evaluate(node), was_recording
        return value

    def _trip(self, loop: Node, starts: dict[Variable, Value]) -> tuple[Trip, Polynomial]:
        """With the number of the trips before."""
        steps, counters = self._steps(loop, starts), counters_in(loop, self._variables)
        counter = next((one for one in counters if steps.get(one.variable, number(one.step)) == number(one.step)), None)
        first = starts.get(counter.variable) if counter and counter.variable in steps else None
        self._state.values.update(dict.fromkeys(starts))
        bound = self._quietly(counter.bound) if counter else None
        trip = self._symbol(object())
        (which,) = trip.symbols
        count = None
        if counter and isinstance(first, Polynomial) and isinstance(bound, Polynomial):
            size, is_up = abs(counter.step), counter.step > 0
            reach = (bound - first) * (1 if is_up else -1) + (counter.comparison in ("<=", ">="))
            if counter.comparison[0] == ("<" if is_up else ">") or (counter.comparison == "!=" and size == 1):
                count = reach if size == 1 else None if reach.constant is None else number(-(-reach.constant // size))
        low = first if counter and counter.step == 1 and isinstance(first, Polynomial) else number(0)
        self.ranges[which] = Range(low, None if count is None else low + count - 1)
        # Compared as unsigned, a negative end is a large one, and the loop may make no trip at all.
        lower = first if counter and counter.step > 0 else bound
        is_turned = bool(counter and not counter.bound.type.is_signed) and not (
            isinstance(lower, Polynomial) and is_never_negative(lower, self.ranges)
        )
        return Trip(which, None if is_turned else count, steps), trip - low

    def _repeat(self, loop: Node) -> None:
        self._run(loop.parts[0])
        changed = {v: nodes[0] for v, nodes in assigned_in(loop.parts[1:]).items() if self._variables.is_plain(v)}
        starts = {
            variable: self._quietly(Node(Kind.NAME, node.extent, variable.type, variable=variable, is_written=False))
            for variable, node in changed.items()
        }
        trip, earlier = self._trip(loop, starts)

        def advance(by: Polynomial | None) -> None:
            for variable, start in starts.items():
                moved = by * trip.steps[variable] if by is not None and variable in trip.steps else None
                is_known = moved is not None and isinstance(start, Polynomial)
                value = start + moved if is_known and isinstance(start, Polynomial) and moved is not None else None
                self._state.values[variable] = start.moved(moved) if isinstance(start, Address) and moved else value

        advance(earlier)
        self.trips[loop] = trip
        if loop is self._loop:
            self._state.defined.clear()
            self._pass(loop)
            self.settled = self._state.defined
            return
        defined, was_reached = set(self._state.defined), self._is_reached
        is_made = trip.length is not None and (trip.length.constant or 0) > 0 and not loop.find(*JUMPS, Kind.LABEL)
        with nullcontext() if is_made else self._sometimes():
            self._pass(loop)
        defined = self._state.defined if is_made else defined
        is_whole = trip.length is not None and is_never_negative(trip.length, self.ranges)
        is_whole &= not self._waiting.pop((Kind.BREAK, loop), None)
        self._state, self._is_reached = self._state._replace(defined=defined), was_reached
        advance(trip.length if is_whole else None)
