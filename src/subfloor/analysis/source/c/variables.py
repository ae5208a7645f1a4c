"""What a function does with its own variables: which are plain, where pointers come from, and which are live."""

from collections.abc import Hashable, Iterable
from functools import cached_property

from subfloor.analysis.source.c.tree import BY_VALUE, JUMPS, Function, Kind, Node, Sort, Storage, Variable

Roots = frozenset[Hashable]
"""The arrays that a pointer may lead into, each by the name under which the function got it."""


def assigned_in(nodes: Iterable[Node]) -> dict[Variable, list[Node]]:
    """The assignments, steps and declarations of each variable."""
    found: dict[Variable, list[Node]] = {}
    for node in (inner for outer in nodes for inner in outer.find(Kind.ASSIGN, Kind.STEP, Kind.DECLARE)):
        if variable := node.variable or node.parts[0].variable:
            found.setdefault(variable, []).append(node)
    return found


def declared_in(node: Node) -> set[Variable]:
    return {found.variable for found in node.find(Kind.DECLARE) if found.variable}


def named_in(node: Node) -> list[Variable]:
    return list(dict.fromkeys(found.variable for found in node.find(Kind.NAME) if found.variable))


def _is_copied(record: Node) -> bool:
    """Whether a whole structure is one side of a plain assignment that is a statement of its own."""
    user = record.parent
    is_assigned = user and user.kind is Kind.ASSIGN and user.parent and user.parent.kind is Kind.BLOCK
    return bool(is_assigned) and record.type.sort is Sort.RECORD


class Variables:
    def __init__(self, function: Function) -> None:
        self._function = function
        self.assignments = assigned_in([function.body])

    @cached_property
    def escaped(self) -> set[Variable]:
        """Those that something other than their name may reach."""
        found = set()
        for node in self._function.body.find(Kind.NAME):
            whole = node
            while whole.parent and whole.parent.kind in (Kind.INDEX, Kind.MEMBER) and not whole.type.is_scalar:
                whole = whole.parent
            user = whole.parent
            is_bound = user and user.kind is Kind.DECLARE and user.variable and user.variable.is_reference
            is_value = whole.type.is_scalar or _is_copied(whole)
            is_taken = is_bound or not is_value or (user and user.kind is Kind.ADDRESS)
            around = [outer for outer in node.ancestors() if outer.kind is Kind.OPAQUE]
            is_hidden = any(outer.name != BY_VALUE or whole.is_assigned for outer in around)
            if node.variable and (is_taken or is_hidden or node.variable.is_lent):
                found.add(node.variable)
        return found

    def is_own(self, variable: Variable) -> bool:
        return variable.storage in (Storage.LOCAL, Storage.PARAMETER) and not variable.is_reference

    def is_plain(self, variable: Variable) -> bool:
        """A number or pointer that only its name can change."""
        is_simple = variable.type.is_scalar and not variable.type.is_volatile
        return is_simple and self.is_own(variable) and (variable not in self.escaped or variable.name == "this")

    def constant(self, variable: Variable) -> int | float | None:
        """Of a local that is set once, where it is declared."""
        match self.assignments.get(variable):
            case [Node(kind=Kind.DECLARE, parts=[first])] if self.is_plain(variable):
                return first.value
        return None

    def roots(self, node: Node, seen: frozenset[Variable] = frozenset()) -> Roots:
        """Of a pointer or an array. Pointers that share none are the distinct ones of `no-overlap`."""
        if node.variable:
            variable = node.variable
            sources = [] if variable in seen else self.assignments.get(variable, [])
            values = [source.parts[-1] for source in sources if source.parts and source.kind is not Kind.STEP]
            is_derived = variable.type.sort is Sort.POINTER or variable.is_reference
            inherited = (self.roots(value, seen | {variable}) for value in values if is_derived)
            return frozenset({variable}).union(*inherited)
        if node.kind in (Kind.MEMBER, Kind.INDEX, Kind.DEREFERENCE):
            outer = self.roots(node.parts[0], seen)
            is_loaded = node.type.sort is Sort.POINTER and not (node.parent and node.parent.kind is Kind.ADDRESS)
            if not is_loaded:
                return outer
            stored = (value for place, value in self._stored_pointers if place.is_like(node) and not node.is_in(value))
            again = (self.roots(value, seen) for value in stored if not value.find(Kind.MEMBER, Kind.INDEX))
            return frozenset((root, node.name.strip("*")) for root in outer).union(*again)
        # A call may return any pointer that it was given, and an integer may be a pointer in disguise.
        parts = (part for part in node.parts if not part.type.is_number or node.kind is Kind.CAST)
        inside = (found for part in parts for found in ([part] if not part.type.is_number else part.walk()))
        own = frozenset([node] if node.kind is Kind.CALL and not node.name.startswith("__builtin_") else [])
        return own.union(*(self.roots(part, seen) for part in inside if not part.type.is_number))

    def may_stem_from(self, roots: Roots, source: Roots) -> bool:
        """Whether a pointer may be a copy of another that came by way of memory or a call, which roots do not show."""
        pointers = (root for root in roots if not isinstance(root, Variable) or root.type.sort is Sort.POINTER)
        is_traced = all(isinstance(root, Variable) and self.is_plain(root) for root in pointers)
        return not is_traced and not source.isdisjoint(self._handed_on)

    @cached_property
    def _handed_on(self) -> Roots:
        values = [part for node in self._function.body.find(Kind.CALL, Kind.OPAQUE) for part in node.parts]
        for node in self._function.body.find(Kind.ASSIGN, Kind.DECLARE):
            variable = node.variable or node.parts[0].variable
            values += [] if variable and self.is_plain(variable) else node.parts[-1:]
        return frozenset().union(*(self.roots(value) for value in values if not value.type.is_number))

    @cached_property
    def _stored_pointers(self) -> list[tuple[Node, Node]]:
        stores = self._function.body.find(Kind.ASSIGN)
        return [(store.parts[0], store.parts[1]) for store in stores if store.type.sort is Sort.POINTER]

    def is_live_after(self, variable: Variable, statement: Node) -> bool:
        """Whether the value that it has after a statement may be read."""
        if not self.is_plain(variable):
            return True
        if variable in declared_in(statement):
            return False
        body = self._function.body
        is_read_outside = any(not use.is_overwritten and not use.is_in(statement) for use in body.uses(variable))
        if any(not jump.is_in(statement) for jump in body.find(Kind.GOTO)):
            return is_read_outside or _reads_first([statement], variable) is not False
        node, may_skip = statement, bool(statement.find(Kind.GOTO))
        while outer := node.parent:
            if outer.kind is Kind.BLOCK:
                later = outer.parts[outer.parts.index(node) + 1 :]
                if (verdict := _reads_first(later, variable)) is not None:
                    return verdict or (is_read_outside and may_skip)
                may_skip |= any(one.find(Kind.BREAK, Kind.CONTINUE) for one in later)
            elif outer.kind is Kind.LOOP:
                in_head = any(part.uses(variable) for part in outer.parts[1:3])
                if in_head or (variable not in declared_in(outer.body) and _reads_first([outer.body], variable)):
                    return True
            node = outer
        return False


def _reads_first(statements: Iterable[Node], variable: Variable) -> bool | None:
    """True if they may read it before they set it, False if they surely set it first, and else None."""
    may_skip = False
    for statement in statements:
        verdict: bool | None = None
        if statement.kind is Kind.BLOCK:
            verdict = _reads_first(statement.parts, variable)
        elif statement.kind is Kind.ASSIGN and statement.name == "=" and statement.parts[0].variable is variable:
            verdict = bool(statement.parts[1].uses(variable))
        elif statement.kind is Kind.LOOP and (verdict := _reads_first(statement.parts[:1], variable)) is not None:
            pass
        elif statement.kind in (Kind.LOOP, Kind.IF):
            verdict = any(_reads_first([part], variable) for part in statement.parts) or None
        elif any(not use.is_overwritten for use in statement.uses(variable)):
            verdict = True
        if verdict or (verdict is False and not may_skip):
            return verdict
        may_skip |= bool(statement.find(*JUMPS))
    return None
