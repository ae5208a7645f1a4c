"""What stands in the way of vectors, in the names of the source. Each sentence states only what the source shows."""

import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from subfloor.analysis.source.c.accesses import HEAD, Access
from subfloor.analysis.source.c.calls import is_square_root, plain_name
from subfloor.analysis.source.c.dependence import Dependence, Doubt, are_apart_by_type
from subfloor.analysis.source.c.loop import Loop
from subfloor.analysis.source.c.polynomial import Polynomial
from subfloor.analysis.source.c.scalars import Role, Scalar, extreme_of
from subfloor.analysis.source.c.settings import Settings
from subfloor.analysis.source.c.tree import JUMPS, Function, Kind, Node, Sort
from subfloor.analysis.source.c.variables import Variables, named_in
from subfloor.model.names import THROUGH_POINTER
from subfloor.model.no_return import is_known_not_to_return

_WIDEST = 16  # A dependence that spans this many trips leaves room for a vector.
_FEWEST_TRIPS = 4
_DEEPEST = 3  # Of inlined callees, whose own calls may remain.
_LONG_DOUBLE = 16
_OVERLAP = " may overlap "
_ROUNDING = re.compile("(floor|ceil|trunc)f?")


class Cause(NamedTuple):
    sentence: str
    is_firm: bool  # It forbids vectors. The others make them harder, and some compilers cope.


def is_called(call: Node, called: Collection[str]) -> bool:
    """Whether the machine code still makes the call."""
    return any(re.search(rf"(?<![^\W_]){re.escape(plain_name(call))}(?![^\W_f])", name) for name in called)


def _with_inlined(calls: Sequence[Node], called: Collection[str], depth: int = _DEEPEST) -> Iterator[Node]:
    for call in calls:
        yield call
        is_inlined = called and depth and not call.is_library and not is_called(call, called)
        if is_inlined and call.definition and (callee := call.definition()):
            yield from _with_inlined(callee.body.find(Kind.CALL), called, depth - 1)


def _calls(loop: Loop, settings: Settings, called: Collection[str]) -> Iterator[Cause]:
    for call in _with_inlined(loop.calls, called):
        callee = call.definition() if call.definition else None
        if not call.definition and not call.is_library:
            if THROUGH_POINTER in called and call in loop.calls:  # The compiler may have found the callee.
                yield Cause(f"It makes the indirect call {loop.function.quoted(call)}.", True)
        elif not is_called(call, called):
            continue
        elif is_square_root(call) and settings.sets_errno:
            yield Cause(f"`{call.name}` must set errno for a negative number, which takes a call.", True)
        elif call.is_library and not callee:
            yield Cause(f"It calls the library's `{call.name}`.", True)
        else:
            yield Cause(f"It calls `{call.name}`, which is {'not inlined' if callee else 'defined elsewhere'}.", True)
    for call in loop.calls if not called else ():  # One that never returns lies outside the machine loop.
        if is_known_not_to_return(call.name):
            yield Cause(f"It can end early in `{call.name}`, so its number of trips is not known at the start.", True)
    for node in loop.accesses.unknown:
        if node.name == "asm":
            yield Cause("It holds inline assembly.", True)
        elif node.type.is_volatile:
            yield Cause(f"{loop.function.quoted(node)} is volatile or atomic, so each access stands alone.", True)


def _may_move(loop: Loop, access: Access) -> bool:
    """A bit field or a member of a union has no known address, even where it stays in place."""
    return not all(map(loop.is_fixed, access.node.parts))


def _ending(loop: Loop) -> Iterator[Cause]:
    quoted, test = loop.function.quoted, loop.node.parts[1]
    for jump in loop.exits[:1]:
        guard = next((outer for outer in jump.ancestors() if outer.kind is Kind.IF and outer.is_in(loop.node)), None)
        why = f", on the test {quoted(guard.parts[0])}" if guard else ""
        yield Cause(f"It can end early{why}, so its number of trips is not known at the start.", True)
    moving = (a for a in loop.touched if a.statement == HEAD and a.node.is_in(test) and a.node.kind is not Kind.CALL)
    if any(not loop.accesses.is_fixed(access.address) and _may_move(loop, access) for access in moving):
        yield Cause(f"Its test {quoted(test)} depends on the data, so its number of trips is not known.", True)


def _carried(loop: Loop, scalar: Scalar) -> str:
    name, assignments = f"`{scalar.variable.name}`", scalar.assignments
    if len(assignments) == 1 and extreme_of(assignments[0], scalar.variable):
        return f"{name} is the best so far, which each trip needs from the trip before."
    is_own = assignments[0].name != "=" or assignments[0].parts[1].uses(scalar.variable)
    is_uneven = any(node in loop.accesses.conditional and _is_guarded(loop, node) for node in assignments)
    if is_uneven and all(node.kind is Kind.STEP for node in assignments):
        return f"{name} steps under a condition, so each trip needs it from the trip before."
    if is_uneven and scalar.variable not in loop.accesses.settled:
        return f"{name} is set on only some trips, and keeps its value through the others."
    if is_own:
        return f"{name} needs its own value from the trip before."
    return f"{name} carries a value from one trip to the next."


def _totals(loop: Loop, reorders: bool) -> Iterator[Cause]:
    for total in () if reorders else loop.float_totals:
        name = f"`{total.variable.name}`"
        if total.operator in ("min", "max"):
            kind = "smallest" if total.operator == "min" else "largest"
            yield Cause(
                f"{name} keeps the {kind} float, and with NaN or signed zeros the order of tests matters.", True
            )
        else:
            kind, work = ("sum", "addition") if total.operator == "+" else ("product", "multiplication")
            yield Cause(f"{name} is a {kind} of floats, and float {work} may not be reordered.", True)


def _memory(loop: Loop, found: Dependence) -> str:
    quoted = loop.function.quoted
    store, other = (found.first, found.second) if found.first.is_store else (found.second, found.first)
    stored, touched = quoted(store.node), quoted(other.node)
    if found.distance is None:
        if found.doubt is Doubt.NONE and loop.accesses.is_fixed(store.address) and not _may_move(loop, store):
            return f"{stored} is the same element on every trip, and is written in the loop."
        if other.is_store or stored == touched:
            twin = "the same element on two trips" if stored == touched else f"{touched} of another trip"
            return f"{stored} may be {twin}."
        return f"{touched} may be what another trip stores to {stored}."
    trips = abs(found.distance)
    is_sure = found.doubt is Doubt.NONE and not store.is_conditional
    overwrites = "overwrites" if is_sure else "may overwrite"
    if not found.source.is_store:
        later = "the next trip" if trips == 1 else f"a trip {trips} later"
        return f"{touched} must be read before {later} {overwrites} it as {stored}."
    before = "the trip before" if trips == 1 else f"{trips} trips before"
    if found.sink.is_store:
        return f"{quoted(found.sink.node)} {overwrites} {quoted(found.source.node)} of {before}."
    return f"{touched} {'is' if is_sure else 'may be'} what {before} stored to {stored}."


def _is_followed(loop: Loop, access: Access) -> bool:
    """Nothing can be said of a place that a call returns, nor of where a moving pointer leads as another type."""
    base = access.address.base
    if base.node.kind is Kind.CAST and not base.is_fixed:
        return False
    return not any(node in loop.accesses.unknown and not node.type.is_volatile for node in access.node.walk())


def _is_temporary(loop: Loop, access: Access) -> bool:
    """A member of a local structure that no trip reads before it sets it. Compilers keep that in a register."""
    base, own = access.address.base, access.address.base.variable
    if not own or not loop.variables.is_own(own) or own in loop.variables.escaped:
        return False
    same = [other for other in loop.touched if other.address.base == base]
    if not all(isinstance(step, str) for other in same for step in other.address.steps[1:]):
        return False
    if any(node.variable is own for node in loop.node.body.find(Kind.DECLARE)):
        return True
    stores = [other for other in same if other.is_store and not other.is_conditional]

    def covers(store: Access, load: Access) -> bool:
        return store.order < load.order and load.address.steps[: len(store.address.steps)] == store.address.steps

    return all(any(covers(store, load) for store in stores) for load in same if not load.is_store)


def _heeded(loop: Loop, dependences: Sequence[Dependence]) -> list[Dependence]:
    """Remedies allow for pointers that are cast to one another. The compiler does not, so that is no cause."""
    is_strict = loop.rules.strict_aliasing
    return [d for d in dependences if not (is_strict and are_apart_by_type(d.first, d.second))]


def _dependences(loop: Loop) -> Iterator[Cause]:
    quoted = loop.function.quoted
    for found in sorted(_heeded(loop, loop.reloads), key=lambda d: d.first.node.is_like(d.second.node))[:1]:
        load, store = sorted((found.first, found.second), key=lambda access: access.is_store)
        can = "may change it" if found.doubt is not Doubt.NONE else "changes it"
        if load.node.is_like(store.node):
            yield Cause(f"It changes {quoted(load.node)}, on which a subscript or its test rests.", True)
        else:
            yield Cause(f"{quoted(load.node)} is read again after each store, since {quoted(store.node)} {can}.", True)
    backward = [d for d in loop.carried if d.is_backward and d not in loop.reloads and abs(d.distance or 0) < _WIDEST]
    backward = [d for d in backward if _is_followed(loop, d.first) and _is_followed(loop, d.second)]
    backward = [d for d in _heeded(loop, backward) if not _is_temporary(loop, d.first)]
    moving = {scalar.variable for scalar in loop.having(Role.CARRIED)}
    # Those that move a value come first.
    for found in sorted(backward, key=lambda d: (d.distance is None, not d.source.is_store, d.sink.is_store)):
        strides = [loop.stride(access) for access in (found.first, found.second)]
        is_regular = None not in strides
        if strides[0] and strides[0] == strides[1] and strides[0].constant is None and found.distance is None:
            continue  # The stride that is not known says it better.
        if found.distance is None and not moving.isdisjoint(named_in(found.first.node)):
            continue  # So does the variable that is carried, which may well never come back.
        if found.doubt is not Doubt.OVERLAP:
            yield Cause(_memory(loop, found), found.doubt is Doubt.NONE or not is_regular)
        elif not is_regular:
            yield Cause(_overlap(loop, found), True)


def _overlap(loop: Loop, found: Dependence) -> str:
    store, other = sorted((found.first, found.second), key=lambda access: not access.is_store)
    names = (loop.function.quoted(access.address.base.node) for access in (store, other))
    return _OVERLAP.join(names) + "."


def _run_of(loop: Loop, access: Access) -> float:
    """How many neighbouring elements it may take in one trip, through an inner loop."""
    inner = [trip for node, trip in loop.accesses.trips.items() if node is not loop.node and access.node.is_in(node)]
    steps = ((trip.length, loop.stride(access, trip.symbol)) for trip in inner)
    lengths = (length.constant if length else None for length, step in steps if step and step.constant in (1, -1))
    return max([1, *(math.inf if length is None else length for length in lengths)])


def _pattern(loop: Loop, access: Access) -> str:
    name, stride = loop.function.quoted(access.node), loop.stride(access)
    if access.node.kind is Kind.CALL or not _is_followed(loop, access):
        return ""
    is_inner = any(map(access.node.is_in, loop.node.body.find(Kind.LOOP)))
    if stride is None:
        if access.address.steps == (None,) and access.node.kind is Kind.MEMBER:
            return ""  # Within a union or a bit field, no address is followed.
        if not access.address.base.is_fixed and is_inner:
            return ""  # As in `rows[k][i]`, it may be only the inner loop that changes the pointer.
        done = "stored" if access.is_store else "fetched"
        return f"{name} is not known to move in even steps, so its elements may have to be {done} one by one."
    if stride.constant is None:
        return f"{name} moves by a stride that is not known until it runs."
    if abs(stride.constant) > _run_of(loop, access):
        far = "a whole row" if abs(stride.constant) >= 1 << 12 else f"{abs(stride.constant)} elements"
        return f"{name} moves {far} on each trip, so its elements are not side by side."
    return ""


def _is_guarded(loop: Loop, node: Node) -> bool:
    """By a test, and not merely by lying in an inner loop that might make no trip."""
    around = (outer for outer in node.ancestors() if outer.is_in(loop.node))
    is_tested = any(outer.kind in (Kind.IF, Kind.CHOICE, Kind.SWITCH) or outer.name in ("&&", "||") for outer in around)
    return is_tested or bool(loop.node.find(*JUMPS))


def trapping(loop: Loop) -> list[Node]:
    """The float operations that only some trips do."""
    return [
        node
        for node in loop.node.body.find(Kind.BINARY, Kind.ASSIGN, Kind.CAST, Kind.CALL)
        if node in loop.accesses.conditional and node.name not in ("=", ",") and node.value is None
        if any(part.type.sort is Sort.FLOAT for part in (node, *node.parts)) and _is_guarded(loop, node)
    ]


def _work(loop: Loop, may_trap: bool) -> Iterator[str]:
    quoted, body = loop.function.quoted, loop.node.body
    if loop.trip.length and (trips := loop.trip.length.constant) is not None and 0 <= trips < _FEWEST_TRIPS:
        yield f"It runs only {trips} times."
    for node in body.find(Kind.SWITCH)[:1]:
        yield f"It switches on {quoted(node.parts[0])}."
    for node in trapping(loop)[:may_trap]:
        yield f"{quoted(node)} is done on only some trips, and on the others it might raise a floating-point exception."
    for call in [call for call in loop.calls if may_trap and call.is_library and _ROUNDING.fullmatch(call.name)][:1]:
        yield f"`{call.name}` on vectors might raise floating-point exceptions that it does not on one number."
    subscripts = [index.parts[1] for index in body.find(Kind.INDEX)]
    for node in [node for node in loop.accesses.wrapping if any(map(node.is_in, subscripts))][:1]:
        yield f"The subscript {quoted(node)} may wrap around at 32 bits."
    yield from list(filter(None, (_lacking(loop, node) for node in body.find(Kind.BINARY, Kind.ASSIGN))))[:1]
    patterns = (_pattern(loop, access) for access in sorted(loop.touched, key=lambda a: not a.is_store))
    yield from list(filter(None, patterns))[:1]
    guarded = [access for access in loop.touched if access.is_conditional and _is_guarded(loop, access.node)]
    for access in [access for access in guarded if access.is_store][:1]:
        yield f"{quoted(access.node)} is stored under a condition."
    overlaps = (found for found in _heeded(loop, loop.carried) if found.doubt is Doubt.OVERLAP)
    for found in [d for d in overlaps if _is_followed(loop, d.first) and _is_followed(loop, d.second)][:1]:
        yield _overlap(loop, found)
    always = [access.address for access in loop.touched if not access.is_conditional]
    for access in [a for a in guarded if not a.is_store and a.address not in always and not loop.exits][:1]:
        yield f"{quoted(access.node)} is read under a condition."


def _constant(loop: Loop, node: Node) -> int | None:
    value = loop.accesses.values.get(node)
    return value.constant if isinstance(value, Polynomial) else None


def _lacking(loop: Loop, node: Node) -> str:
    """Arithmetic on integers for which vectors seldom have an instruction."""
    if node.type.sort is not Sort.INTEGER or node.name[0] not in "*/%" or node.value is not None:
        return ""
    name, by, is_long = loop.function.quoted(node), _constant(loop, node.parts[1]), node.type.size >= 8
    if node.name[0] != "*":
        is_hard = by is None or (is_long and abs(by).bit_count() > 1)
        return f"{name} divides {'64-bit ' * (by is not None)}integers, which most vector units cannot." * is_hard
    is_subscript = isinstance(loop.accesses.values.get(node), Polynomial)  # It becomes a step, or is made once.
    is_widening = all(part.kind is Kind.CAST and part.parts[0].type.size < 8 for part in node.parts)
    is_hard = is_long and not (is_subscript or is_widening) and all(_constant(loop, p) is None for p in node.parts)
    return f"{name} multiplies 64-bit integers, which most vector units cannot." * is_hard


def causes(loop: Loop, settings: Settings, called: Collection[str]) -> list[Cause]:
    """The firm ones first."""
    computed = (node for node in loop.node.body.walk() if node.value is None)
    if any(node.type.sort is Sort.FLOAT and node.type.size == _LONG_DOUBLE for node in computed):
        return [Cause("It computes in long double, which no vector holds.", True)]
    found = list(_calls(loop, settings, called))
    if any(outer.kind is Kind.OPAQUE for outer in loop.node.ancestors()):
        return found  # In a lambda or a `try`, each variable is taken to have escaped. The compiler knows better.
    found += _ending(loop)
    is_test = (scalar for scalar in loop.having(Role.CARRIED) if scalar.variable in named_in(loop.node.parts[1]))
    narrow = [scalar for scalar in is_test if loop.counter and scalar.variable is loop.counter.variable]
    found += [Cause(f"The counter `{scalar.variable.name}` may wrap around.", False) for scalar in narrow]
    found += [Cause(_carried(loop, scalar), True) for scalar in loop.having(Role.CARRIED) if scalar not in narrow]
    found += [*_dependences(loop), *_totals(loop, settings.reorders)]
    found += [Cause(sentence, False) for sentence in _work(loop, settings.may_trap)]
    return sorted(dict.fromkeys(found), key=lambda cause: not cause.is_firm)


def _effort(settings: Settings) -> str:
    if settings.vectorizer_switch.startswith("-fno-"):
        return f"{settings.vectorizer_switch} turns the vectorizer off."
    idle = ("-O0", "-O1", "-Og", "-Oz") if settings.is_clang else ("-O0", "-O1", "-Og", "-Os", "-Oz")
    if settings.level in idle and not settings.vectorizer_switch:
        return f"Compilers vectorize little or nothing at {settings.level}."
    return ""


def explanation(instances: Mapping[Function, Node], settings: Settings, called: Collection[str], cold: str = "") -> str:
    """The one or two causes that matter most, of one loop in each instance. `called` is what the machine loop calls,
    and `cold` names the function that holds it, if that is declared so."""
    loops = [Loop(f, node, Variables(f), settings.rules) for f, node in instances.items() if not f.fault]
    each = {loop.function.instance: causes(loop, settings, called) for loop in loops}
    instance, found = max(
        each.items(), key=lambda item: (any(c.is_firm for c in item[1]), bool(item[1])), default=("", [])
    )
    if found and any(other != found for other in each.values()):
        found = [found[0]._replace(sentence=f"In `{instance}`: {found[0].sentence}"), *found[1:]]
    firm = [cause.sentence for cause in found if cause.is_firm]
    if firm and _OVERLAP in firm[0]:  # A promise removes that, and may leave this.
        firm[1:1] = [cause.sentence for cause in found if _OVERLAP not in cause.sentence][:1]
    thrift = "At -O2, gcc vectorizes only loops that need no remainder and no test for overlap."
    is_thrift = settings.is_thrifty and settings.level == "-O2" and bool(loops) and not firm
    soft = [thrift] * is_thrift + [cause.sentence for cause in found]
    effort = _effort(settings) or f"`{cold}` is declared cold, so it is built for size." * bool(cold)
    return " ".join(list(filter(None, [effort, *(firm or soft)]))[:2])
