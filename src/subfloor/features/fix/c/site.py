"""One loop of a draft, with what remedies share: whether it may be rewritten, and how to keep its layout."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property

from subfloor.analysis.source.c.calls import Effect, effect_of, is_square_root
from subfloor.analysis.source.c.causes import causes, is_called
from subfloor.analysis.source.c.counters import Counter
from subfloor.analysis.source.c.loop import Loop
from subfloor.analysis.source.c.polynomial import Polynomial
from subfloor.analysis.source.c.settings import Settings
from subfloor.analysis.source.c.tree import Kind, Node, Sort, Span, Storage, Variable
from subfloor.analysis.source.c.variables import named_in
from subfloor.features.fix.c.text import statement_span, term, without_parentheses
from subfloor.features.fix.draft import MARK, Edit, edited
from subfloor.features.fix.layout import deeper, margin, plus

_FIRST_TO_KEEP_FLAGS = 12  # Before this gcc, the attribute `optimize` dropped the flags of the command line.


class Site:
    def __init__(
        self, loop: Loop, settings: Settings, marks: Sequence[int], called: frozenset[str], is_cpp: bool
    ) -> None:
        self.loop, self.settings, self.marks, self.called, self.is_cpp = loop, settings, marks, called, is_cpp
        self.node, self.function, self.text = loop.node, loop.function, loop.function.text
        self.source, self.quoted = self.function.source, self.function.quoted
        self.span = statement_span(self.text, self.node)
        self.margin = margin(self.text, self.span.start)

    @cached_property
    def outer(self) -> "Site | None":
        node = next((outer for outer in self.node.ancestors() if outer.kind is Kind.LOOP), None)
        loop = node and Loop(self.function, node, self.loop.variables, self.loop.rules)
        return Site(loop, self.settings, self.marks, self.called, self.is_cpp) if loop else None

    @cached_property
    def step(self) -> str:
        """One level of indentation."""
        inner = (margin(self.text, statement.extent.start) for statement in self.loop.statements)
        found = next((one[len(self.margin) :] for one in inner if len(one) > len(self.margin)), "")
        return found or ("\t" if "\t" in self.margin else "    ")

    @cached_property
    def pragma(self) -> str:
        """The one above the loop."""
        found = re.search(
            r"(?:#\s*pragma|_Pragma).*(?:\n\s*#.*)*\s*\Z", self.text[max(0, self.span.start - 400) : self.span.start]
        )
        return found[0] if found else ""

    @property
    def is_editable(self) -> bool:
        """Its text is all there is to it: no #if hides a part, and no pragma is tied to it."""
        has_directive = re.search(r"^\s*#|\\\n|\bif\s+constexpr\b", self.text[slice(*self.span)], re.MULTILINE)
        is_own = self.node.is_written and self.text.startswith(("for", "while"), self.span.start)
        return is_own and self.node.body.is_written and not (has_directive or self.pragma or self.function.fault)

    @property
    def is_copyable(self) -> bool:
        declared = (node.variable for node in self.node.find(Kind.DECLARE) if node.variable)
        is_single = self.node.find(Kind.LABEL) or any(one.storage is Storage.STATIC for one in declared)
        return self.is_editable and not is_single and not self.loop.is_entered_inside

    @cached_property
    def is_hopeless(self) -> bool:
        """No flag or pragma will help it as it is."""
        settings = self.settings._replace(flags=(*self.settings.flags, "-ffast-math"))
        is_firm = any(cause.is_firm for cause in causes(self.loop, settings, ()))
        is_flow = any(d.distance and d.distance < 0 and d.source.is_store for d in self.loop.carried)
        return not self.function.fault and ((is_firm and (is_flow or bool(self.loop.exits))) or self._calls_maths)

    @property
    def _calls_maths(self) -> bool:
        """For each element. Only under -ffast-math does the library offer that on vectors."""
        made = (call for call in self.loop.maths if call.is_library and is_called(call, self.called))
        varying = (call for call in made if not all(map(self.loop.is_fixed, call.parts)))
        is_offered = self.settings.reorders or self.settings.last("-fveclib", "-mveclibabi")
        return not is_offered and any(not is_square_root(call) and "pow" not in call.name for call in varying)

    @cached_property
    def counter(self) -> Counter | None:
        """Of a loop that is understood, runs to its end, and whose head gives the same whenever it is evaluated."""
        loop, counter = self.loop, self.loop.counter
        if not (counter and counter.start and self.is_copyable and loop.is_understood) or loop.exits:
            return None
        is_steady = loop.is_fixed(counter.bound) and loop.is_fixed(counter.start) and self.is_plain(counter.start)
        is_written = all(part.is_written for part in (counter.start, counter.bound, *self.node.parts[:3]))
        return counter if is_steady and is_written and counter.variable in loop.trip.steps else None

    @cached_property
    def rising(self) -> "Rising | None":
        """The same, if it counts up by one and nothing reads the counter afterwards."""
        counter = self.counter
        if not counter or not counter.start or counter.step != 1 or counter.comparison not in ("<", "<="):
            return None
        low, high = self.loop.accesses.ranges[self.loop.trip.symbol]
        is_live = self.loop.variables.is_live_after(counter.variable, self.node)
        is_turned = not counter.bound.type.is_signed and low is not None and (low.constant or 0) < 0
        if is_live or is_turned or low is None or high is None:
            return None
        return Rising(self, counter, counter.start, low, high + 1)

    def is_plain(self, node: Node) -> bool:
        """It can be evaluated anywhere: it reads no memory, has no effect and cannot fault."""
        if node.value is not None:
            return True
        if node.kind is Kind.NAME:
            return bool(node.variable and self.loop.variables.is_plain(node.variable))
        divides = node.name in ("/", "%") and node.type.sort is Sort.INTEGER and (node.parts[1].value or 0) <= 0
        is_pure = node.kind in (Kind.UNARY, Kind.BINARY, Kind.CAST, Kind.CHOICE) and not divides
        is_pure |= node.kind is Kind.CALL and node.is_library and effect_of(node) is Effect.NONE
        return is_pure and all(map(self.is_plain, node.parts))

    def is_pure(self, node: Node) -> bool:
        """It has no effect."""
        has_effect = any(effect_of(call) is not Effect.NONE for call in node.find(Kind.CALL))
        has_effect |= any(part.type.is_volatile for part in node.walk())
        return not (has_effect or node.find(Kind.ASSIGN, Kind.STEP, Kind.OPAQUE))

    def is_outside(self, node: Node) -> bool:
        """It names nothing that the loop declares or changes."""
        declared = {found.variable for found in self.node.find(Kind.DECLARE)}
        return not any(variable in declared or variable in self.loop.scalars for variable in named_in(node))

    def fresh(self, *names: str) -> str:
        """The first that the function does not use yet."""
        own = self.text[slice(*self.function.extent)]
        choices = [*names, *(f"{names[-1]}{number}" for number in range(2, 99))]
        body = self.function.body
        taken = {variable.name for variable in named_in(body)} | {call.name for call in body.find(Kind.CALL)}
        free = (name for name in choices if name not in taken)  # A macro may hide a use.
        return next(name for name in free if not re.search(rf"(?<![\w.])(?<!->){name}\b", own))

    def copy(self, span: Span, edits: Iterable[Edit] = (), keeps_marks: bool = True) -> str:
        marks = [Edit(mark, mark, MARK) for mark in self.marks if keeps_marks and span.start <= mark < span.end]
        return edited(self.text, [*marks, *edits], *span)

    def renamed(self, node: Node, names: dict[Variable, str]) -> list[Edit] | None:
        """Edits that put text for variables. None if a macro hides one of their uses."""
        uses = [use for use in node.find(Kind.NAME) if use.variable in names]
        is_bare = {
            use: bool(use.parent and use.parent.kind is Kind.INDEX and use.parent.parts[1] is use) for use in uses
        }
        edits = [
            Edit(*use.extent, without_parentheses(names[use.variable]) if is_bare[use] else names[use.variable])
            for use in uses
            if use.variable
        ]
        return edits if all(use.is_written for use in uses) else None

    def opened(self, lines: Sequence[str]) -> list[Edit]:
        """Edits that put statements at the top of the body."""
        body, inner = self.node.body, f"\n{self.margin}{self.step}"
        added = "".join(inner + line for line in lines)
        if body.kind is Kind.BLOCK:
            return [Edit(body.extent.start + 1, body.extent.start + 1, added)]
        head_end = len(self.text[: body.extent.start].rstrip())
        has_comment = self.text[head_end - 1] != ")" or "//" in self.text[self.span.start : head_end]
        opening = Edit(body.extent.start if has_comment else head_end, body.extent.start, f" {{{added}{inner}")
        return [opening, Edit(self.span.end, self.span.end, f"\n{self.margin}}}")]

    def closed(self, line: str) -> list[Edit]:
        """Edits that put a statement at the end of the body."""
        added = f"\n{self.margin}{self.step}{line}"
        if self.node.body.kind is Kind.BLOCK:
            end = len(self.text[: self.node.body.extent.end - 1].rstrip())
            return [Edit(end, end, added)]
        opening, closing = self.opened([])
        return [opening, closing._replace(text=added + closing.text)]

    def attribute(self, name: str) -> tuple[Edit, ...]:
        """An edit that gives the function one, unless it has it."""
        start, text = self.function.extent.start, f"__attribute__(({name}))"
        is_first = not self.text[:start].rpartition("\n")[2].strip()
        gap = f"\n{margin(self.text, start)}" if is_first else " "
        return () if text in self.text[start : self.function.body.extent.start] else (Edit(start, start, text + gap),)

    def option(self, name: str) -> tuple[Edit, ...]:
        """An edit that builds the function with one more of gcc's options, where that keeps the others."""
        callees = (call.definition and call.definition() for call in self.function.body.find(Kind.CALL))
        if self.settings.is_clang or self.settings.version < _FIRST_TO_KEEP_FLAGS:
            return ()
        if any(callees) and not name.startswith("vect-"):  # gcc would no longer inline them.
            return ()
        return self.attribute(f'optimize("{name}")')

    def replaced(self, statements: Sequence[str]) -> tuple[Edit, ...]:
        """Several statements in the loop's place. Their later lines are indented as the loop's are."""
        parent, joined = self.node.parent, f"\n{self.margin}".join(statements)
        if not parent or parent.kind is Kind.BLOCK:
            return (Edit(*self.span, joined),)
        before = self.text[parent.extent.start : self.span.start]
        if re.fullmatch(r"[^\n/]*\)\s*\n\s*", before):
            closing = f"\n{margin(self.text, parent.extent.start)}}}"
            brace = parent.extent.start + len(before.rstrip())
            return Edit(brace, brace, " {"), Edit(*self.span, joined + closing)
        return (Edit(*self.span, self.braced("", statements)),)

    def braced(self, head: str, statements: Sequence[str]) -> str:
        inside = "".join(f"\n{self.margin}{self.step}{deeper(statement, self.step)}" for statement in statements)
        return f"{head}{' ' * bool(head)}{{{inside}\n{self.margin}}}"


class Rising:
    """`for (i = start; i < end; i++)`."""

    def __init__(self, site: Site, counter: Counter, start: Node, low: Polynomial, high: Polynomial) -> None:
        self._site, self._counter, self._start = site, counter, start
        self.low, self.high = low, high  # It stops before `high`.
        self.variable = counter.variable
        self.name, self.type = counter.variable.name, counter.variable.type.spelling
        self.start = term(site.source(start), start)
        self.end = plus(term(site.source(counter.bound), counter.bound), counter.comparison == "<=")

    @property
    def is_one_type(self) -> bool:
        """The bound fits the counter, and is compared as one."""
        bound, own = self._counter.bound, self.variable.type
        is_small = isinstance(bound.value, int) and 0 <= bound.value < 1 << 31
        is_same = (bound.type.size, bound.type.is_signed) == (own.size, own.is_signed)
        is_start_same = self._start.bare.type.canonical == own.canonical or 0 <= (self._start.bare.value or 0) < 1 << 31
        return is_start_same and (is_same or (is_small and self._site.loop.holds(self.low)))

    def head(self, start: str | None = None, end: str | None = None) -> list[Edit]:
        """Edits that give it another range."""
        edits = [] if start is None else [Edit(*self._start.extent, start)]
        return edits if end is None else [*edits, Edit(*self._site.node.parts[1].extent, f"{self.name} < {end}")]
