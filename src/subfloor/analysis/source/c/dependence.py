"""Which accesses of a loop may touch the same memory, and how many trips apart."""

from collections.abc import Iterator, Sequence
from enum import Enum, auto
from itertools import combinations_with_replacement
from math import gcd
from typing import NamedTuple

from subfloor.analysis.source.c.accesses import START, Access, Accesses, Base
from subfloor.analysis.source.c.polynomial import Polynomial, is_never_negative, symbol
from subfloor.analysis.source.c.tree import Kind, Storage, Type, Variable
from subfloor.analysis.source.c.variables import Variables


class Rules(NamedTuple):
    """What the language promises, under the flags and the assumptions."""

    strict_aliasing: bool = True
    signed_wraps: bool = False
    no_overlap: bool = False


class Doubt(Enum):
    NONE = auto()  # The subscripts show that they meet, where the loop runs long enough.
    SUBSCRIPT = auto()  # They are in one array, and the subscripts do not tell.
    OVERLAP = auto()  # They are reached through distinct pointers.


class Dependence(NamedTuple):
    """`first` comes no later than `second` within a trip."""

    first: Access
    second: Access
    distances: tuple[int | None, ...]  # For each loop asked about, second's trip less first's. None is any.
    doubt: Doubt = Doubt.NONE

    @property
    def distance(self) -> int | None:
        return self.distances[0]

    @property
    def is_carried(self) -> bool:
        return self.distance != 0

    @property
    def source(self) -> Access:
        """The one that happens first, where the distance is known."""
        return self.second if (self.distance or 0) < 0 else self.first

    @property
    def sink(self) -> Access:
        return self.first if (self.distance or 0) < 0 else self.second

    @property
    def is_backward(self) -> bool:
        """Whether doing each access for many trips at once might change their order."""
        return self.distance is None or self.distance < 0


def _may_share_bytes(one: Type, other: Type) -> bool:
    if not (one.is_scalar and other.is_scalar) or 1 in (one.size, other.size) or one.may_alias or other.may_alias:
        return True
    return (one.sort, one.size) == (other.sort, other.size)


def _is_in_union(access: Access) -> bool:
    return any((node.type.target or node.type).is_union for node in access.node.walk())


def are_apart_by_type(first: Access, second: Access) -> bool:
    """As compilers take them under strict aliasing, even where one pointer was made from the other."""
    one, other = first.node, second.node
    if _is_in_union(first) or _is_in_union(second):
        return False
    are_members = one.kind is other.kind is Kind.MEMBER and one.type.is_scalar and other.type.is_scalar
    is_other_member = are_members and one.name != other.name and "(" not in one.name + other.name
    return is_other_member or not _may_share_bytes(one.type, other.type)


def _is_restricted(base: Base) -> bool:
    own = base.node.variable
    from_parameter = len([r for r in base.roots if not (isinstance(r, Variable) and r.storage is Storage.LOCAL)]) == 1
    parameters = (root for root in base.roots if isinstance(root, Variable) and root.storage is Storage.PARAMETER)
    is_inherited = from_parameter and any(root.type.is_restrict for root in parameters)
    return not base.variable and (is_inherited or bool(own and own.type.is_restrict))


class Tester:
    def __init__(self, accesses: Accesses, variables: Variables, rules: Rules) -> None:
        self._accesses, self._variables, self._rules = accesses, variables, rules
        self._trips = {trip.symbol for trip in accesses.trips.values()}

    def dependences(self, trips: Sequence[int]) -> Iterator[Dependence]:
        """Along the loops with these symbols, outermost first."""
        inside = [access for access in self._accesses.found if access.statement != START]
        for first, second in combinations_with_replacement(inside, 2):
            found = self._between(first, second, trips) if first.is_store or second.is_store else None
            if found and (first is not second or any(distance != 0 for distance in found.distances)):
                yield found

    def _between(self, first: Access, second: Access, trips: Sequence[int]) -> Dependence | None:
        one, other = first.address.base, second.address.base
        anywhere = Dependence(first, second, (None,) * len(trips), Doubt.SUBSCRIPT)
        if one == other:
            return self._within(anywhere, trips) if one.is_fixed else anywhere
        if one.variable and other.variable:
            return None
        if not one.roots.isdisjoint(other.roots):
            return anywhere
        if self._rules.no_overlap or self._is_private(one) or self._is_private(other):
            return None
        if self._excludes(one, other) or self._excludes(other, one):
            return None
        is_typed = self._rules.strict_aliasing and not _may_share_bytes(first.node.type, second.node.type)
        is_typed &= not any(_is_in_union(access) for access in (first, second))
        return None if is_typed else anywhere._replace(doubt=Doubt.OVERLAP)

    def _excludes(self, base: Base, other: Base) -> bool:
        """`restrict` says nothing of a pointer that was made from the restricted one."""
        is_copy = not other.variable and self._variables.may_stem_from(other.roots, base.roots)
        return _is_restricted(base) and not is_copy

    def _is_private(self, base: Base) -> bool:
        own = base.variable
        is_hidden = own and self._variables.is_own(own) and own not in self._variables.escaped
        return bool(is_hidden or (own and own.type.element.is_const))

    def _within(self, pair: Dependence, trips: Sequence[int]) -> Dependence | None:
        distances: dict[int, int] = {}
        is_sure = True
        for one, other in zip(pair.first.address.steps, pair.second.address.steps, strict=False):
            if isinstance(one, str) and isinstance(other, str):
                if one != other:
                    return None
            elif isinstance(one, Polynomial) and isinstance(other, Polynomial):
                for left, right in self._dimensions(one, other):
                    if self._never_meet(left, right):
                        return None
                    along, distance = self._distance(left, right)
                    if along is not None and distances.setdefault(along, distance) != distance:
                        return None
                    is_sure &= along is not None or (left == right and self._accesses.is_fixed(left))
            else:
                is_sure = False
        if any(self._is_too_far(along, distance) for along, distance in distances.items()):
            return None
        found = tuple(distances.get(trip) for trip in trips)
        return pair._replace(distances=found, doubt=Doubt.NONE if is_sure else Doubt.SUBSCRIPT)

    def _holds(self, value: Polynomial) -> bool:
        """That it is never negative."""
        return not self._accesses.wrapping and is_never_negative(value, self._accesses.ranges)

    def _dimensions(self, one: Polynomial, other: Polynomial) -> list[tuple[Polynomial, Polynomial]]:
        """`row * width + column` is two subscripts, where the column stays within the width."""
        for trip in sorted(self._trips & one.symbols) if len(self._trips & one.symbols) > 1 else ():
            width = one.factor_of(trip)
            split = [self._divided(value, width) for value in (one, other)] if self._accesses.is_fixed(width) else []
            if split and all(self._holds(rest) and self._holds(width - 1 - rest) for _, rest in split):
                return [(split[0][0], split[1][0]), *self._dimensions(split[0][1], split[1][1])]
        return [(one, other)]

    @staticmethod
    def _divided(value: Polynomial, width: Polynomial) -> tuple[Polynomial, Polynomial]:
        if (size := width.constant) is not None and size > 1:
            rows = Polynomial.of((monomial, round(factor / size)) for monomial, factor in value.terms)
        elif len(width.symbols) == 1 and width == symbol(only := min(width.symbols)):
            rows = value.factor_of(only)
        else:
            return value, width  # No remainder is that large.
        return rows, value - rows * width

    def _distance(self, one: Polynomial, other: Polynomial) -> tuple[int | None, int]:
        """The one loop that both move with, and the trips between their meetings."""
        moving, gap = self._trips & (one.symbols | other.symbols), (one - other).constant
        if len(moving) != 1 or gap is None or not (stride := one.factor_of(min(moving)).constant):
            return None, 0
        return (
            (None, 0) if self._accesses.wrapping and abs(stride) > 1 and gap % stride else (min(moving), gap // stride)
        )

    def _never_meet(self, one: Polynomial, other: Polynomial) -> bool:
        moving = self._trips & (one.symbols | other.symbols)
        factors = [value.factor_of(trip).constant for value in (one, other) for trip in moving]
        gap = Polynomial.of(term for term in (one - other).terms if self._trips.isdisjoint(term[0])).constant
        if gap is not None and None not in factors:
            common = gcd(*filter(None, factors), (1 << 32) * bool(self._accesses.wrapping))
            if gap % common if common else gap:
                return True
        return any(self._is_below(low, high) for low, high in ((one, other), (other, one)))

    def _is_below(self, low: Polynomial, high: Polynomial) -> bool:
        """On any two trips."""
        for trip in sorted(self._trips, reverse=True):
            ends = self._accesses.ranges[trip]
            extremes = []
            for value, sign in ((low, 1), (high, -1)):
                factor = value.factor_of(trip) * sign
                end = ends.high if self._holds(factor) else ends.low if self._holds(factor * -1) else None
                if trip in factor.symbols or (end is None and trip in value.symbols):
                    return False
                extremes.append(value if end is None else value.at(trip, end))
            low, high = extremes
        return self._holds(high - low - 1)

    def _is_too_far(self, trip: int, distance: int) -> bool:
        low, high = self._accesses.ranges[trip]
        is_fixed = self._accesses.is_fixed(low) and self._accesses.is_fixed(high)
        return is_fixed and low is not None and high is not None and self._holds(low - high + abs(distance) - 1)
