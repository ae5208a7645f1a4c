"""Phis that are only copies: every path brings them the same value, as when a loop spills and reloads its counter."""

from collections import defaultdict
from collections.abc import Callable

from subfloor.analysis import solver
from subfloor.analysis.values.nodes import Node, Value

_MAX_VISITS = 8  # For each path. An answer may be taken back, so this is what makes the search end.


class Copies:
    """Optimistic value numbering, of the phis that are asked about and those that lead to them."""

    def __init__(self, merged: Callable[[Node], list[Value]]) -> None:
        self._merged = merged
        self._arrivals: dict[Node, list[Value]] = {}
        self._visits: dict[Node, int] = defaultdict(int)
        self._originals: solver.Solution[Node, Value | None] = solver.Solution(None, lambda _, new: new)

    def original(self, value: Value) -> Value:
        phi = value.node
        if phi is None or not phi.is_phi:
            return value
        if phi not in self._arrivals and (undecided := self._leading_to(phi)):
            self._originals.solve(undecided, self._meet)
        return self._originals[phi] or value

    def _leading_to(self, phi: Node) -> list[Node]:
        found, pending = [], [phi]
        self._arrivals[phi] = self._merged(phi)
        for known in pending:
            phis, others = [], set()
            for value in self._arrivals[known]:
                if (node := value.node) and node.at is None and node.block:
                    phis.append(node)
                else:
                    others.add(value)
            # Most are no copy whatever the other paths bring: two differ already, or one adds to the phi itself.
            if len(others) > 1 or any(known in value.nodes for value in others):
                self._originals.assume(known, known.itself)
                continue
            found.append(known)
            for node in phis:
                if node not in self._arrivals:
                    self._arrivals[node] = self._merged(node)
                    pending.append(node)
        return sorted(found, key=lambda node: node.block.order if node.block else 0)

    def _so_far(self, value: Value) -> Value | None:
        node = value.node
        return self._originals[node] if node and node.is_phi else value

    def _meet(self, phi: Node) -> Value | None:
        brought = {self._so_far(value) for value in self._arrivals[phi]} - {None, phi.itself}
        self._visits[phi] += 1
        if len(brought) > 1 or self._visits[phi] > _MAX_VISITS * len(self._arrivals[phi]):
            return phi.itself
        return next(iter(brought), None)
