"""Loops of a function that the compiler or linker found equal to another, and left without lines of its own."""

from functools import cached_property
from itertools import islice

from subfloor.analysis.body import Body
from subfloor.analysis.source.outline import Outline, SourceLoop
from subfloor.analysis.source.spans import Span
from subfloor.facts.scope import Scope
from subfloor.facts.source_loops import SourceLoops
from subfloor.model.debug import Location
from subfloor.model.names import bare_name, demangle
from subfloor.model.program import Function, Program, Unit

_MAX_TRIED = 16
_UNSURE = "Not known, because its function was merged with an equal one, and has no lines that tell its loops apart."


class IdenticalCode:
    def __init__(self, program: Program) -> None:
        self._program = program

    @cached_property
    def _by_size(self) -> dict[tuple[Unit, int], list[Function]]:
        found: dict[tuple[Unit, int], list[Function]] = {}
        for function in self._program.functions:
            found.setdefault((function.unit, function.size), []).append(function)
        return found

    def copies(self, own: SourceLoops, file: str, outline: Outline, loop: SourceLoop) -> list[Scope]:
        """Empty unless this code is that of the function around the loop, and has the lines of another or none."""
        written = outline.function_at(loop.span.start)
        if not written or not _stands_for(own, file, outline, written):
            return []
        place, loops = Location(file, loop.line), outline.live_loops(written)
        if loop not in loops:
            return []
        twin = self._with_lines(own) if own.is_blank else own
        # Which arms were compiled can be read only from lines.
        is_plain = all(outline.arm_at(other.span.start) == outline.arm_at(written.start) for other in loops)
        # A name may be that of several overloads, of which only some were compiled.
        is_plain &= own.is_blank or outline.names[outline.name(written)] == 1
        scopes = _counterparts(twin, outline, loops, loop) if twin and is_plain else []
        if not twin and is_plain and len(loops) == 1 == len(own.body.groups) and not own.body.groups[0].main.children:
            scopes = [own.scope(own.body.groups)] * (not outline.makes_calls(written))
        for scope in scopes:
            scope.line = place
        return scopes or [Scope(own.body, self._program.build, line=place, refusal=_UNSURE)]

    def _with_lines(self, blank: SourceLoops) -> SourceLoops | None:
        """The twin that it jumps to, or itself with the lines of a twin that has the same instructions."""
        body, build = blank.body, self._program.build
        calls = body.control.calls
        if len(calls) == 1 and calls[0].is_tail and len(body.control.graph.reachable) == 1:
            named = (f for f in body.unit.functions if not set(calls[0].names).isdisjoint(f.symbols))
            return next((SourceLoops(Body(function, body.sources), build) for function in named), None)
        others = (Body(function, body.sources) for function in self._by_size[body.unit, body.function.size])
        for other in islice((other for other in others if other.debug.declared), _MAX_TRIED):
            if [i.form for i in other.unit.decode(other.function)] == [i.form for i in body.code]:
                borrower = Body(body.function, body.sources)
                starts, stacks = zip(*((i.address, other.frames(n)) for n, i in enumerate(body.code)), strict=True)
                borrower.debug = other.debug._replace(starts=starts, stacks=stacks)
                return SourceLoops(borrower, build)
        return None


def _stands_for(own: SourceLoops, file: str, outline: Outline, written: Span) -> bool:
    if own.is_blank:
        return written in own.routines(file)
    symbols = own.body.function.symbols
    if len(symbols) < 2 or written in own.routines(file):
        return False
    # The variants of a constructor are one function under several symbols.
    return len(set(map(demangle, symbols))) > 1 and outline.name(written) in map(bare_name, symbols)


def _shape(outline: Outline, loops: list[SourceLoop]) -> list[int]:
    return [len(outline.loops_around(*loop.span.start)) for loop in loops]


def _counterparts(twin: SourceLoops, outline: Outline, loops: list[SourceLoop], loop: SourceLoop) -> list[Scope]:
    """Equal code has equal loops: the one in the same place of a nest of the same shape."""
    sources = twin.body.sources
    first = next((frames[-1] for frames in twin.body.debug.stacks if frames and frames[-1].line), None)
    theirs = first and sources.outline(first.file)
    function = theirs and theirs.function_at((first.line, first.column)) if first else None
    others = theirs.live_loops(function) if theirs and function else []
    if not (first and theirs) or _shape(theirs, others) != _shape(outline, loops):
        return []
    return twin.copies(sources.real(first.file), theirs, others[loops.index(loop)])
