"""What became of each source loop in one function: a scope for every copy of it."""

import re
from collections import Counter
from collections.abc import Container, Hashable, Iterable, Mapping, Sequence
from functools import cached_property

from subfloor.analysis.body import Body, LoopGroup
from subfloor.analysis.loops.origins import Origin
from subfloor.analysis.loops.passes import passes
from subfloor.analysis.source.outline import Outline, SourceLoop
from subfloor.analysis.source.spans import Position, Span
from subfloor.facts.scope import Scope
from subfloor.model.debug import Frames, Location
from subfloor.model.instruction import MATHS, Flow, Instruction, Work
from subfloor.model.names import bare_name, demangle, is_split_off, split_name
from subfloor.model.program import Build
from subfloor.model.semantics import Space

_NO_CODE = re.compile(r"\s*($|//|/?\*|[#;])")


def _data_work(instruction: Instruction) -> Hashable:
    """What it does with data and at which width. None for what may be a loop's own counting."""
    sizes = tuple(access.size for access in instruction.accesses if access.space is not Space.ARGUMENT)
    form = instruction.form
    return sizes or ((form.work, form.element_bits) if form.floating and instruction.reads else None)


class SourceLoops:
    def __init__(self, body: Body, build: Build | None) -> None:
        self.body = body
        self._build = build
        self._sources = body.sources
        self._routines: dict[str, dict[Span, list[Position]]] = {}

    @cached_property
    def home(self) -> str:
        """The file that a bare line number is in."""
        if self._build and self._build.source and not self._build.is_package:
            return self._sources.real(self._build.source)
        return self._sources.real(self.body.location.file) if self.body.location else ""

    @cached_property
    def positions(self) -> dict[str, set[Position]]:
        """By file, where the function has code from."""
        found: dict[str, set[Position]] = {}
        for frame in {frame for frames in self.body.debug.stacks for frame in frames if frame.line}:
            found.setdefault(self._sources.real(frame.file), set()).add((frame.line, frame.column))
        return found

    def routines(self, file: str) -> dict[Span, list[Position]]:
        """The source functions and lambdas whose bodies it has code from, and where in each."""
        if file not in self._routines:
            outline, found = self._sources.outline(file), self._routines.setdefault(file, {})
            for position in self.positions.get(file, ()):
                if outline and (routine := outline.routine_at(*position)):
                    found.setdefault(routine, []).append(position)
        return self._routines[file]

    def all(self) -> list[Scope]:
        """Those that left no machine loop too, if they are in the function's own file."""
        scopes = [self.scope([group]) for group in self.body.groups]
        if outline := self.home in self.positions and self._sources.outline(self.home):
            loops = {loop for routine in self.routines(self.home) for loop in outline.loops_in(routine.lines)}
            scopes += [scope for loop in sorted(loops) for scope in self._flat_copies(self.home, outline, loop)]
        far = 1 << 30
        return sorted(
            scopes, key=lambda s: (s.line.line if s.line and s.line.file == self.home else far, s.indices[:1])
        )

    def scope(self, groups: Sequence[LoopGroup]) -> Scope:
        """Of machine loops that count as one source loop."""
        main = groups[0].main if len(groups) == 1 else self.body.main_loop([n for g in groups for n in g.loops])
        origin = next(group.origin for group in groups if main in group.loops)
        callers = [Location(self._sources.real(c.file), c.line) for c in origin.callers] if origin else []
        places = [Location(origin.file, origin.line) if origin else Location("", 0), *callers]
        # A loop inside a library's header is shown where the user's own file calls it.
        line = next((place for place in places if place.file == self.home), places[0])
        every = self.body.loops_by_source[origin.written] if origin and len(groups) == 1 else []
        return Scope(self.body, self._build, line=line, loops=every or [n for g in groups for n in g.loops], main=main)

    def copies(self, file: str, outline: Outline, loop: SourceLoop) -> list[Scope]:
        near = self.positions.get(file, ())
        if outline.routine_at(*loop.span.start) not in self.routines(file) and not any(
            loop.span.holds(*p) for p in near
        ):
            return []
        blurred = self.body.unit.blurred_lines(self.body.function) if self.body.function.target.is_gpu else ()
        if any(line in loop.span.lines and self._sources.real(path) == file for path, line in blurred):
            refusal = "Not known, because without the PTX, the lines do not show which call that loop's code is of."
            return [Scope(self.body, self._build, line=Location(file, loop.line), refusal=refusal)]
        groups = self._groups.get((file, loop)) or self._collapsed(file, outline, loop)
        return [self.scope([group]) for group in groups] + self._flat_copies(file, outline, loop)

    @cached_property
    def _groups(self) -> dict[tuple[str, SourceLoop | None], list[LoopGroup]]:
        found: dict[tuple[str, SourceLoop | None], list[LoopGroup]] = {}
        for group in self.body.groups:
            if group.origin:
                found.setdefault((group.origin.file, group.origin.loop), []).append(group)
        return found

    def _collapsed(self, file: str, outline: Outline, loop: SourceLoop) -> list[LoopGroup]:
        """OpenMP makes one loop of a nest, which has the lines of any of them."""
        if not loop.pragma or not is_split_off(self.body.function.symbol):
            return []
        nest = outline.loops_in(outline.shared_loops[loop.pragma].span.lines)
        return [g for other in nest if other.pragma == loop.pragma for g in self._groups.get((file, other), ())]

    def made_for(self, file: str, number: int) -> list[Scope]:
        """For a line with no keyword: a macro, an array expression, an inlined algorithm, a label in assembly.

        The loops of one call share its work, as whole packets and a tail do. Two calls are two copies.
        """
        outline = self._sources.outline(file)
        lines = outline.statement_at(number) if outline else range(number, number + 1)
        if outline and not any(line in lines for line, _ in self.positions.get(file, ())):
            return []
        copies: dict[Frames, list[LoopGroup]] = {}
        for group in self.body.groups:
            if group.origin and (callers := self._statement_callers(group, group.origin, file, lines)) is not None:
                copies.setdefault(callers, []).append(group)
        scopes: list[Scope] = []
        for groups in copies.values():
            loops = {loop: group for group in groups for loop in group.loops}
            outermost = [g for g in groups if all(loops.get(outer, g) is g for outer in g.main.ancestors())]
            is_macro = outline and len(groups) == 1 and groups[0].origin and not groups[0].origin.loop
            parts = [[part] for part in self._passes(groups[0])] if is_macro else [outermost or groups]
            scopes += map(self.scope, parts)
            scopes += self._blurred(groups[0]) if is_macro and len(parts) == 1 else ()
        return scopes + self._flat_statements(file, lines, copies)

    def _passes(self, group: LoopGroup) -> list[LoopGroup]:
        parts = passes(self.body.control.values, group.loops)
        return [group._replace(loops=loops, main=self.body.main_loop(loops)) for loops in parts]

    def called_from(self, file: str, number: int) -> list[str]:
        """The functions that a line calls, itself or through inlined code."""
        return [
            split_name(demangle(call.names[0])).untemplated
            for call in self.body.control.calls
            if call.names
            and any(f.line == number and self._sources.real(f.file) == file for f in self.body.frames(call.at))
        ]

    def _statement_callers(self, group: LoopGroup, origin: Origin, file: str, lines: range) -> Frames | None:
        """The statement's call that the loops were made for, if any, and those that it was inlined through."""
        if (callers := self._callers_of(origin, file, lines)) is not None:
            return callers
        if origin.file != file or origin.loop:
            return None
        frames = self.body.frames(group.main.header.indices[0])
        texts = (self._sources.lines(file) or [])[lines.start - 1 : frames[0].line] if frames else []
        texts = [text for text in texts if not _NO_CODE.match(text)]
        is_label = 0 < len(texts) <= 3 and ":" in texts[0] and texts[0] == self._sources.line(file, lines.start)
        return origin.callers if origin.line in lines or (is_label and self._sources.outline(file) is None) else None

    def _callers_of(self, origin: Origin, file: str, lines: range) -> Frames | None:
        depths = [
            n for n, call in enumerate(origin.callers) if call.line in lines and self._sources.real(call.file) == file
        ]
        return origin.callers[depths[-1] :] if depths else None

    def _flat_statements(self, file: str, lines: range, looping: Container[Frames]) -> list[Scope]:
        """The copies of a statement whose loops were all unrolled fully."""
        copies: dict[Frames, dict[int, bool]] = {}
        for members in self._members.values():
            for origin, indices in members.items():
                if (callers := self._callers_of(origin, file, lines)) is not None and callers not in looping:
                    copies.setdefault(callers, {}).update(indices)
        place = Location(file, lines.start)
        return [self._flat(place, sorted(indices)) for indices in copies.values() if self._does_work(indices)]

    @cached_property
    def _members(self) -> dict[tuple[str, SourceLoop | None], dict[Origin, dict[int, bool]]]:
        """For each copy of each source loop, its instructions, and whether each is in the loop's control."""
        found: dict[tuple[str, SourceLoop | None], dict[Origin, dict[int, bool]]] = {}
        for index, instruction in enumerate(self.body.code):
            for origin, is_control in self.body.origins.around(index) if instruction.flow is not Flow.RETURN else ():
                is_vague = is_control and _data_work(instruction) and self._is_vague(index, origin)
                copies = found.setdefault((origin.file, origin.loop), {})
                copies.setdefault(origin, {})[index] = is_control and not is_vague
        return found

    def _is_vague(self, index: int, origin: Origin) -> bool:
        """On GPUs, a body on the line of its keyword has that column or none, and so passes for control."""
        _, line, column, *_ = self.body.frames(index)[-1 - len(origin.callers)]
        if origin.loop and line not in origin.loop.span.lines:  # OpenMP's directive, which is control alone.
            return False
        return not column or bool(
            origin.loop and self.body.function.target.is_gpu and column == origin.loop.span.start[1]
        )

    def _blurred(self, group: LoopGroup) -> list[Scope]:
        """On GPUs, the copies of a macro's loop on one line look like one."""
        origin, code = group.origin, self.body.code
        if not origin or not self.body.function.target.is_gpu:
            return []
        members = self._members.get((origin.file, origin.loop), {}).get(origin, {})
        others = members.keys() | {index for loop in group.loops for index in loop.indices}
        if {_data_work(code[i]) for i in others} <= {None, *(_data_work(code[i]) for i in group.main.indices)}:
            return []
        refusal = "Not known, because that line has code for other data too, which may be another copy of the loop."
        return [Scope(self.body, self._build, line=Location(origin.file, origin.line), refusal=refusal)]

    def _does_work(self, members: Mapping[int, bool]) -> bool:
        inside = (self.body.code[index] for index, is_control in members.items() if not is_control)
        return any(
            i.form.work is not Work.PADDING and (i.accesses or i.form.work in MATHS | {Work.LOGIC}) for i in inside
        )

    def _flat_copies(self, file: str, outline: Outline, loop: SourceLoop) -> list[Scope]:
        """The copies that left no machine loop."""
        groups, place = self._groups.get((file, loop), ()), Location(file, loop.line)
        if (groups and not self.body.debug.inlined) or (not groups and self._collapsed(file, outline, loop)):
            return []
        if not groups and not self._was_compiled_here(file, outline, loop):
            return []
        members = self._members.get((file, loop), {})
        looping = {group.origin for group in groups}
        working = {
            o: members[o] for o in self._real_copies(members) if o not in looping and self._does_work(members[o])
        }
        if len(working) + len(groups) > 1 or groups:
            return [
                self._flat(place, sorted(indices), self._doubt(file, loop, indices)) for indices in working.values()
            ]
        if not working and self._may_be_elsewhere(file, outline, loop):
            return []
        remains = {index: is_control for indices in members.values() for index, is_control in indices.items()}
        return [self._flat(place, sorted(remains), self._doubt(file, loop, remains))]

    def _real_copies(self, members: Mapping[Origin, Mapping[int, bool]]) -> list[Origin]:
        """Line tables and inline ranges disagree at the edges, which puts a loop's lines in other functions."""

        def host(origin: Origin) -> str:
            frames = self.body.frames(next(iter(members[origin])))
            return bare_name(frames[-1 - len(origin.callers)].function or self.body.function.symbol)

        votes: Counter[str] = Counter()
        for origin, indices in members.items():
            votes[host(origin)] += len(indices)
        return [origin for origin in members if host(origin) == votes.most_common(1)[0][0]]

    def _was_compiled_here(self, file: str, outline: Outline, loop: SourceLoop) -> bool:
        """Whether there is code from the body of the function around it, and from its arm of any condition."""
        routine = outline.routine_at(*loop.span.start)
        positions = self.routines(file).get(routine, []) if routine else self.positions.get(file, ())
        arm = outline.arm_at(loop.span.start)
        inside = arm or (outline.body(routine) if routine else loop.span)
        return any(inside.holds(*position) for position in positions) and not self.is_blank

    @cached_property
    def is_blank(self) -> bool:
        """gcc gives all the code of a function that it found equal to another the line of its name, and no entry."""
        stacks = {frames for frames in self.body.debug.stacks if frames and frames[0].line}
        return self.body.debug.inlined is None and len(stacks) == 1 and self.body.debug.producer.startswith("GNU C")

    def _may_be_elsewhere(self, file: str, outline: Outline, loop: SourceLoop) -> bool:
        """Whether the compiler split the source function, and the loop may be in another piece."""
        function, routine = self.body.function, outline.function_at(loop.span.start)
        if is_split_off(function.symbol):
            return True
        pieces = (SourceLoops(Body(piece, self._sources), self._build) for piece in function.unit.pieces(function))
        if any(loop.span.holds(*position) for piece in pieces for position in piece.positions.get(file, ())):
            return True
        split = {bare_name(name) for call in self.body.control.calls for name in call.names if is_split_off(name)}
        return bool(routine and outline.name(routine) in split - {bare_name(function.symbol)})

    @cached_property
    def _repeats(self) -> set[int]:
        """The branches that repeat machine loops."""
        latches = [block for loop in self.body.control.graph.loops for block in loop.latches]
        # A latch may be no more than the way back, after the test that leads to it.
        tests = (b.predecessors if len(b.successors) == 1 == len(b.predecessors) else [b] for b in latches)
        return {block.last for blocks in tests for block in blocks}

    def _doubt(self, file: str, loop: SourceLoop, remains: Iterable[int]) -> str:
        origins = self.body.origins
        firsts = (found for index in self._repeats.intersection(remains) for found in origins.around(index)[:1])
        is_merged = any(origin.loop == loop and is_control for origin, is_control in firsts)
        is_unsure = (file, loop.line, loop) in origins.unsure or any(g.origin is None for g in self.body.groups)
        return "Not known, because a machine loop here may be this source loop or another." * (is_merged or is_unsure)

    def _flat(self, place: Location, remains: list[int], refusal: str = "") -> Scope:
        block_of = self.body.control.graph.block_of
        # Unrolled inside another loop, it is judged where that loop does the bulk of its work.
        if around_it := dict.fromkeys(found for index in remains if (found := block_of[index].loop)):
            main = max(around_it, key=self.body.weight)
            remains = [index for index in remains if block_of[index].loop is main]
        return Scope(self.body, self._build, line=place, remains=remains, refusal=refusal)
