"""Phis that are only copies: every path brings them the same value, as when a loop spills and reloads its counter."""

from collections import Counter
from collections.abc import Callable

from subfloor.analysis import solver
from subfloor.analysis.values.nodes import Node, Value

_MAX_VISITS = 8  # For each path. An answer may be taken back, so this is what makes the search end.


class Copies:
    """Optimistic value numbering, of the phis that are asked about and those that lead to them."""

    def __init__(self, merged: Callable[[Node], list[Value]]) -> None:
        self._merged = merged
        self._arrivals: dict[Node, list[Value]] = {}
        self._visits: Counter[Node] = Counter()
        self._originals = solver.Solution[Node, Value | None](None, lambda _, new: new)

    def original(self, value: Value) -> Value:
        phi = value.node
        if phi is None or not phi.is_phi:
            return value
        if phi not in self._arrivals:
            self._originals.solve(self._leading_to(phi), self._meet)
        return self._originals[phi] or value

    def _leading_to(self, phi: Node) -> list[Node]:
        found = [phi]
        self._arrivals[phi] = self._merged(phi)
        for known in found:
            nodes = {value: value.node for value in self._arrivals[known]}
            if len(final := [value for value, node in nodes.items() if not (node and node.is_phi)]) > 1:
                self._arrivals[known] = final  # These differ already, whatever the other paths bring.
                continue
            for node in nodes.values():
                if node and node.is_phi and node not in self._arrivals:
                    self._arrivals[node] = self._merged(node)
                    found.append(node)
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
