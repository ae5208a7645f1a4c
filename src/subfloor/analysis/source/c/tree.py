"""A function as a small typed tree, with typedefs and macros resolved, that still knows its place in the text."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple


class Span(NamedTuple):
    """Offsets of characters."""

    start: int
    end: int

    def holds(self, other: "Span") -> bool:
        return self.start <= other.start and other.end <= self.end


class Sort(Enum):
    VOID = auto()
    BOOL = auto()
    INTEGER = auto()
    FLOAT = auto()
    POINTER = auto()
    ARRAY = auto()
    RECORD = auto()
    OTHER = auto()


class Field(NamedTuple):
    name: str
    offset: int | None  # In bytes. None for a bit field.
    type: "Type"


@dataclass(eq=False)
class Type:
    sort: Sort
    spelling: str  # As the user would write it, without its own qualifiers.
    canonical: str
    size: int = 0  # 0 where it is not fixed.
    is_signed: bool = False
    is_const: bool = False
    is_volatile: bool = False  # Or atomic.
    is_restrict: bool = False
    is_union: bool = False
    may_alias: bool = False  # Its typedef has an attribute, which may be the one of that name.
    count: int | None = None  # Of an array.
    target: "Type | None" = None  # What it points to, or is an array of.
    read_fields: Callable[[], list[Field]] = list

    @cached_property
    def fields(self) -> Mapping[str, Field]:
        return {member.name: member for member in self.read_fields()}

    @property
    def is_number(self) -> bool:
        return self.sort in (Sort.BOOL, Sort.INTEGER, Sort.FLOAT)

    @property
    def is_scalar(self) -> bool:
        return self.is_number or self.sort is Sort.POINTER

    @property
    def element(self) -> "Type":
        """Past every dimension of an array."""
        return self.target.element if self.sort is Sort.ARRAY and self.target else self


class Storage(Enum):
    PARAMETER = auto()
    LOCAL = auto()
    STATIC = auto()  # Declared in a function, and outlives it.
    GLOBAL = auto()


@dataclass(eq=False)
class Variable:
    name: str
    type: Type  # Of a reference, what it refers to.
    storage: Storage
    span: Span | None = None  # Of its name, where it is declared.
    is_reference: bool = False
    is_lent: bool = False  # A call takes it by reference.
    is_internal: bool = False  # A global that only this file can name.
    symbol: str = ""  # Of a global that another file defines.
    scoped_name: str = ""  # Of a global.


class Kind(Enum):
    NUMBER = auto()
    NAME = auto()
    INDEX = auto()  # Array and subscript.
    DEREFERENCE = auto()
    MEMBER = auto()  # Of a record, or through a pointer to one.
    ADDRESS = auto()
    UNARY = auto()
    BINARY = auto()
    ASSIGN = auto()
    STEP = auto()  # ++ and --.
    CHOICE = auto()
    CAST = auto()
    CALL = auto()
    OPAQUE = auto()  # Anything else, which may do anything.
    BLOCK = auto()
    DECLARATIONS = auto()
    DECLARE = auto()
    EMPTY = auto()
    IF = auto()
    LOOP = auto()  # Start, condition, step and body, whichever keyword `name` is.
    SWITCH = auto()
    CASE = auto()
    LABEL = auto()
    GOTO = auto()
    BREAK = auto()
    CONTINUE = auto()
    RETURN = auto()


PLACES = (Kind.NAME, Kind.INDEX, Kind.DEREFERENCE, Kind.MEMBER)
_LOOSE = (Kind.BINARY, Kind.ASSIGN, Kind.CHOICE)
JUMPS = (Kind.GOTO, Kind.BREAK, Kind.CONTINUE, Kind.RETURN)
BY_VALUE = "{}"
"""The name of an opaque node that binds no reference and runs where it stands, as the `({ ... })` of an `assert`."""
VOID = Type(Sort.VOID, "void", "void")


@dataclass(eq=False)
class Node:
    kind: Kind
    extent: Span  # Within a macro, that of the macro's whole use.
    type: Type = VOID
    parts: list["Node"] = field(default_factory=list)
    name: str = ""  # An operator, member, label, callee or keyword.
    variable: Variable | None = None
    value: int | float | None = None  # If it is constant.
    is_written: bool = True  # The text of its extent is this node and no more, so it can be copied or replaced.
    is_argument: bool = False  # It starts in an argument of a macro.
    is_postfix: bool = False
    is_library: bool = False  # The callee is declared by the system.
    definition: Callable[[], "Function | None"] | None = None  # Of the callee.
    parent: "Node | None" = field(default=None, repr=False)

    def walk(self) -> Iterator["Node"]:
        waiting = [self]
        while waiting:
            yield (node := waiting.pop())
            waiting += reversed(node.parts)

    def find(self, *kinds: Kind) -> list["Node"]:
        return [node for node in self.walk() if node.kind in kinds]

    def ancestors(self) -> Iterator["Node"]:
        node = self.parent
        while node:
            yield node
            node = node.parent

    def is_in(self, other: "Node") -> bool:
        return self is other or other in self.ancestors()

    def uses(self, variable: Variable) -> list["Node"]:
        return [node for node in self.find(Kind.NAME) if node.variable is variable]

    @property
    def bare(self) -> "Node":
        """Without the conversions that the language adds."""
        return self.parts[0].bare if self.kind is Kind.CAST and not self.name else self

    @property
    def statements(self) -> list["Node"]:
        return self.parts if self.kind is Kind.BLOCK else [self]

    @property
    def body(self) -> "Node":
        return self.parts[-1]

    @property
    def innermost_loops(self) -> list["Node"]:
        return [loop for loop in self.find(Kind.LOOP) if not loop.body.find(Kind.LOOP)]

    @property
    def is_assigned(self) -> bool:
        return bool(self.parent and self.parent.kind in (Kind.ASSIGN, Kind.STEP) and self.parent.parts[0] is self)

    @property
    def is_bit_field(self) -> bool:
        """A variable of its type would be promoted differently."""
        if self.kind is not Kind.MEMBER or "(" in self.name:
            return False
        owner = self.parts[0].type
        member = (owner.target or owner).fields.get(self.name)
        return not member or member.offset is None

    @property
    def is_overwritten(self) -> bool:
        """Assigned, without being read."""
        return self.is_assigned and bool(self.parent and self.parent.name == "=")

    def is_like(self, other: "Node") -> bool:
        """The same expression, written twice."""
        mine, theirs = ((n.kind, n.name, n.variable, n.value, n.type.canonical, len(n.parts)) for n in (self, other))
        return mine == theirs and self.kind is not Kind.OPAQUE and all(map(Node.is_like, self.parts, other.parts))


@dataclass(eq=False)
class Function:
    name: str
    scoped_name: str
    result: Type
    parameters: list[Variable]
    body: Node
    extent: Span
    parameter_list: Span | None
    text: str  # Of its whole file.
    this: Variable | None = None
    namespaces: tuple[str, ...] = ()  # Around it, from the outermost.
    key: str = ""  # Tells it from every other, in each version of its file.
    instance: str = ""  # Of a template: its name with the arguments.
    bindings: tuple[str, ...] = ()  # Then, declarations of the template's parameters.
    inclusion: int = 0  # Of a header that is included several times, counted from 0.
    is_exported: bool = False  # It has code of its own, whoever calls it.
    fault: str = ""  # Why the tree may not be what the compiler saw.

    def source(self, node: Node) -> str:
        return self.text[node.extent.start : node.extent.end]

    def line(self, node: Node) -> int:
        return self.text.count("\n", 0, node.extent.start) + 1

    def _spelled(self, node: Node) -> str:
        """What comes out of a macro has no text of its own, so it is put together from its parts."""
        if node.variable:
            return node.variable.name
        if node.is_written or node.name == "data()":
            return self.source(node)
        if node.value is not None:
            return str(node.value)
        parts = [self._spelled(part) for part in node.parts]
        tight = [
            f"({text})" if part.bare.kind in _LOOSE and part.value is None and text[:1] + text[-1:] != "()" else text
            for part, text in zip(node.parts, parts, strict=True)
        ]
        match node.kind:
            case Kind.INDEX:
                return f"{tight[0]}[{parts[1]}]"
            case Kind.MEMBER:
                return f"{tight[0]}{'->' if node.parts[0].type.target else '.'}{node.name}"
            case Kind.DEREFERENCE | Kind.ADDRESS | Kind.UNARY | Kind.STEP:
                return tight[0] + node.name if node.is_postfix else node.name + tight[0]
            case Kind.BINARY | Kind.ASSIGN:
                return f" {node.name} ".join(tight)
            case Kind.CHOICE:
                return "{} ? {} : {}".format(*tight)
            case Kind.CAST:
                return f"({node.type.spelling}){tight[0]}" if node.name else parts[0]
            case Kind.CALL if parts and not (node.definition or node.is_library):
                return f"({parts[-1]})({', '.join(parts[:-1])})"
            case Kind.CALL:
                return f"{node.name}({', '.join(parts)})"
        return "..."

    def quoted(self, node: Node) -> str:
        """For a sentence."""
        words = " ".join(self._spelled(node).split())
        words += ".data()" * (node.name == "data()" and node.extent == node.parts[0].extent)
        return f"`{words if len(words) <= 60 else words[:57] + '...'}`"

    @cached_property
    def loops(self) -> list[Node]:
        return self.body.find(Kind.LOOP)
