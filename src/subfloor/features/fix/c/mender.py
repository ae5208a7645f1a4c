"""Loops in C and C++."""

import os
from collections.abc import Iterable, Iterator
from functools import cached_property

from subfloor.analysis.source.c.causes import explanation
from subfloor.analysis.source.c.loop import Loop
from subfloor.analysis.source.c.parser import File, Includer, dialect_of
from subfloor.analysis.source.c.settings import settings_of
from subfloor.analysis.source.c.tree import Function, Kind, Node, Sort, Span
from subfloor.analysis.source.c.variables import Variables
from subfloor.features.fix.c.foreign import require_same_reach, unseen
from subfloor.features.fix.c.fusing import fused_otherwise, roundings
from subfloor.features.fix.c.harness.lifting import Version
from subfloor.features.fix.c.harness.regions import Region, regions
from subfloor.features.fix.c.harness.running import Harness
from subfloor.features.fix.c.remedies import flags_alone, shared_proposals
from subfloor.features.fix.c.remedies.maths_flags import NO_ERRNO
from subfloor.features.fix.c.remedies.reduction import SIMD_PRAGMA
from subfloor.features.fix.c.shortening import shortened
from subfloor.features.fix.c.site import Site
from subfloor.features.fix.c.text import statement_span
from subfloor.features.fix.draft import Change, Draft
from subfloor.features.fix.mender import Comparison, Mender
from subfloor.features.fix.source_file import common_ends
from subfloor.features.fix.workshop import Goal, Judgement, Workshop
from subfloor.host.files import read_text
from subfloor.model.errors import SubfloorError, Unknown
from subfloor.model.names import is_toolchain_file
from subfloor.model.program import Build

_MAX_REGIONS, _MAX_INSTANCES = 4, 4
_NOISE = 1.05


def _loop_at(function: Function, start: int) -> Node | None:
    return next((loop for loop in function.loops if loop.extent.start == start), None)


def _nest(loop: Node) -> Node:
    return [loop, *(outer for outer in loop.ancestors() if outer.kind is Kind.LOOP)][-1]


class CMender(Mender):
    @staticmethod
    def other_files(build: Build) -> Iterable[str]:
        return build.read

    def __init__(self, shop: Workshop, goal: Goal, start: Draft, build: Build) -> None:
        super().__init__(shop, goal, start, build)
        self._harnesses: dict[tuple[int, Span], Harness | Unknown] = {}
        self._files: dict[str, File] = {}
        self._function: Function | None = None
        self._loop: Node | None = None
        self._judged: dict[Function, Node] = {}  # The loop in each instance that the goal is about.
        self._obstacle = "no loop of the source was found there"
        try:
            self._find_loop()
        except Unknown as reason:
            self._obstacle = str(reason)

    def _file(self, text: str) -> File:
        if text not in self._files:
            self._files = dict(list(self._files.items())[:1])  # Each holds all of its headers.
            shop = self.shop
            includer = Includer(shop.given.path, shop.input_text) if shop.is_header else None
            self._files[text] = File(shop.path, text, dialect_of(self.build), includer, self.goal.symbols)
        return self._files[text]

    def _find_loop(self) -> None:
        for mark in self.start.marks:
            file = self._file(self.start.text)
            if found := file.loops_on(self.start.line_of(mark), self.goal.symbols) or self._only_loop(file, mark):
                self._judged = found
                self._function, self._loop = next(iter(found.items()))
                inner = self._working(self._loop)
                self.start = self.start._replace(marks=((inner[0] if len(inner) == 1 else self._loop).extent.start,))

    def _only_loop(self, file: File, mark: int) -> dict[Function, Node]:
        """gcc gives all the code of a function that equals another to the line of its name."""
        at = self.start.text.find("(", mark)
        heads = (f for f in file.functions_at(at, self.goal.symbols) if at < f.body.extent.start)
        return {f: f.body.innermost_loops[0] for f in heads if len(f.body.innermost_loops) == 1}

    def _working(self, loop: Node) -> list[Node]:
        """The work of a nest is in its innermost loops, unless the compiler has left none of them."""
        return [loop] if self.goal.is_innermost else loop.innermost_loops

    def cause(self, judgement: Judgement) -> str:
        if not (self._function and self._loop) or "vector" not in self.goal.expectation.text:
            return judgement.advice
        loops = {function: self._working(loop)[0] for function, loop in self._judged.items()}
        cold = self._file(self.start.text).cold_among(self.goal.symbols)
        return explanation(loops, settings_of(self.build), judgement.called, cold) or judgement.advice

    @cached_property
    def _short(self) -> str:
        text = self.start.text
        if not self._function or self.shop.is_header:
            return text
        short = shortened(self._file(text), self._function, self.goal.symbols)
        try:  # A macro may hide the use that keeps a static function.
            if short != text:
                self.shop.build(short, ()).wholes(self.goal.symbols)
        except SubfloorError:
            return text
        return short

    def shortened(self, draft: Draft) -> Draft:
        old, new, short = self.start.text, draft.text, self._short
        head, tail = common_ends(old, new)
        return draft._replace(text=short[:head] + new[head : len(new) - tail] + short[len(old) - tail :])

    def _functions_in(self, draft: Draft) -> list[Function]:
        """The loop's function, once for each instance."""
        if not self._function:
            return []
        return self._file(draft.text).functions_at(draft.moved(self._function.body.extent.start))

    def changes(self, draft: Draft, judgement: Judgement) -> Iterator[Change]:
        settings, functions = settings_of(self.build, draft.flags), self._functions_in(self.shortened(draft))
        if not functions or any(function.fault for function in functions):
            yield from flags_alone(settings)
            yield from [NO_ERRNO] * (settings.sets_errno and any("sqrt" in name for name in judgement.called))
            return
        is_cpp, is_open = dialect_of(self.build).is_cpp, self.shop.is_header and bool(functions[0].instance)
        for mark in judgement.failing or draft.marks:
            nodes = {function: node for function in functions if (node := _loop_at(function, mark))}
            loops = (Loop(function, node, Variables(function), settings.rules) for function, node in nodes.items())
            sites = [Site(loop, settings, draft.marks, judgement.called, is_cpp) for loop in loops]
            yield from shared_proposals(sites, is_open)

    def proves(self, draft: Draft) -> bool:
        """A compiler may fuse a product of floats with a sum in one order of the statements, and not in another."""
        if not self._loop or draft.assumes or not all(change.is_proved for change in draft.changes):
            return False
        nests = (_loop_at(function, _nest(self._loop).extent.start) for function in self._functions_in(self.start))
        floats = (node for nest in nests if nest for node in nest.walk() if node.type.sort is Sort.FLOAT)
        return not any(node.kind is Kind.CALL or node.name in ("*", "*=", "/", "/=") for node in floats)

    def side_effect(self, draft: Draft, was_run: bool) -> Comparison | None:
        if "-fopenmp-simd" in draft.flags and not settings_of(self.build).has_simd_pragmas:
            own = os.path.realpath(self.shop.path)
            for path in (self.shop.given.path, *self.build.read):
                is_other = os.path.realpath(path) != own and not is_toolchain_file(path)
                if is_other and SIMD_PRAGMA.search(read_text(path) or ""):
                    return Comparison(difference=f"Its flag would also wake `omp simd` in {os.path.basename(path)}.")
        return self._other_fusing(draft, was_run)

    def _other_fusing(self, draft: Draft, was_run: bool) -> Comparison | None:
        """The harness builds a copy of the loop, which may be fused otherwise than the loop in its place."""
        reaches_others = draft.flags or any(change.is_hint for change in draft.changes)
        if not self._loop or not settings_of(self.build).fuses_freely or (was_run and not reaches_others):
            return None
        start, end = statement_span(self.start.text, _nest(self._loop))
        old = range(self.start.line_of(start), self.start.line_of(end) + 1)
        new = range(draft.line_of(draft.moved(start)), draft.line_of(draft.moved(end, is_end=True)) + 1)
        own_before, rest_before = roundings(self.shop.version(self.start.text, ()), old)
        own_after, rest_after = roundings(self.shop.version(draft.text, draft.flags), new)
        if "contract-floats" not in draft.assumes and (line := fused_otherwise(rest_before, rest_after)):
            said = f"It also changes which products are fused with sums elsewhere, in `{line[:60]}`."
            return Comparison(difference=said, excuse="contract-floats")
        if "reorder-floats" not in draft.assumes and (line := fused_otherwise(own_before, own_after, was_run)):
            said = f"It may change which products are fused with sums, in `{line[:60]}`."
            return Comparison(difference=said, excuse="reorder-floats")
        return None

    def is_touched_by(self, change: Change) -> bool:
        if not (self._function and self._loop):
            return False
        nest = _nest(self._loop)
        is_only = all(loop.is_in(nest) for loop in self._function.loops)
        start, end = self._function.extent if is_only else nest.extent
        return any(edit.start <= end + 1 and self.start.text.rfind("\n", 0, start) <= edit.end for edit in change.edits)

    def adopted(self, draft: Draft) -> Draft:
        """It must hold of one of the loops that are new or changed: timing says whether that is enough."""
        try:
            function = next(iter(self._functions_in(draft)), None)
        except Unknown:
            function = None
        if not (function and self._function and self._loop):
            return draft
        is_unrolled = self.goal.is_innermost and self._loop.body.find(Kind.LOOP)
        before, after = (f.loops if is_unrolled else f.body.innermost_loops for f in (self._function, function))
        others = [loop for loop in before if not (loop.is_in(self._loop) or self._loop.is_in(loop))]
        old = {" ".join(self._function.source(loop).split()) for loop in others}
        new = [loop for loop in after if " ".join(function.source(loop).split()) not in old]
        marks = [loop.extent.start for loop in new]
        known = {d.name for d in self._file(self.start.text).definitions}
        for added in (d for d in self._file(draft.text).definitions if d.name not in known):
            helper = self._file(draft.text).define(added.cursor)
            marks += [loop.extent.start for loop in helper.body.innermost_loops] if helper else []
        return draft._replace(marks=tuple(marks))

    def _covers(self, region: Region, function: Function, draft: Draft) -> bool:
        """Whether the function's body is the same outside the region."""
        assert self._function
        old, new = self._function.body.extent, function.body.extent
        start, end = draft.moved(region.span.start), draft.moved(region.span.end, is_end=True)
        is_same = self.start.text[old.start : region.span.start] == draft.text[new.start : start]
        return region.is_whole or (is_same and self.start.text[region.span.end : old.end] == draft.text[end : new.end])

    @cached_property
    def _originals(self) -> dict[int, tuple[Function, Node]]:
        """By the number of the instance. They are in the shortened file, which links more easily."""
        functions = self._functions_in(self.shortened(self.start))
        if fault := next((function.fault for function in functions if function.fault), ""):
            raise Unknown(fault)
        loops = [self._loop and _loop_at(function, self._loop.extent.start) for function in functions]
        if not any(loops):
            raise Unknown(self._obstacle)
        return {number: (functions[number], loop) for number, loop in enumerate(loops) if loop}

    def _harness(self, instance: int, region: Region) -> Harness:
        if (key := (instance, region.span)) not in self._harnesses:
            try:
                is_cpp = dialect_of(self.build).is_cpp
                self._harnesses[key] = Harness(self.shop, self.build, *self._originals[instance], region, is_cpp)
            except Unknown as reason:
                self._harnesses[key] = reason
        if isinstance(found := self._harnesses[key], Unknown):
            raise found
        return found

    def compare(self, draft: Draft, is_foreign: bool) -> Comparison:
        """Of several instances, the first that differs, or else the one that gains least."""
        found = []
        try:
            judged = {function.key for function in self._judged}
            instances = sorted(self._originals, key=lambda number: self._originals[number][0].key not in judged)
            for instance in instances[: None if is_foreign else _MAX_INSTANCES]:
                found.append(self._compare(instance, draft, is_foreign))
                if found[-1].difference:
                    return found[-1]
        except Unknown as reason:
            return Comparison(note=str(reason))
        moved = [one for one in found if not 1 / _NOISE < (one.speedup or 0) < _NOISE]  # The others needed no mending.
        return min(moved or found, key=lambda one: one.speedup or 0)._replace(calls=sum(one.calls for one in found))

    def _compare(self, instance: int, draft: Draft, is_foreign: bool) -> Comparison:
        original, loop = self._originals[instance]
        if not self.goal.runs_here:
            raise Unknown("it is built for another kind of processor")
        shown = draft if is_foreign else self.shortened(draft)
        alike = (
            f for f in self._functions_in(shown) if (f.instance, f.inclusion) == (original.instance, original.inclusion)
        )
        if not (function := next(alike, None)):
            raise Unknown("the function was not found in the patched file")
        if is_foreign:
            before, after = self._file(self.start.text), self._file(draft.text)
            if reason := unseen(before, after, original, function):
                raise Unknown(reason)
        reasons, tried = [Unknown("the patch reaches beyond what can be run")], 0
        for region in regions(original, loop):
            if isinstance(region, Unknown):
                reasons.append(region)
            elif self._covers(region, function, draft) and (tried := tried + 1) <= _MAX_REGIONS:
                span = Span(draft.moved(region.span.start), draft.moved(region.span.end, is_end=True))
                try:
                    if is_foreign:
                        require_same_reach(region, function, span)
                    return self._harness(instance, region).compare(Version(function, span), draft.flags, draft.assumes)
                except Unknown as reason:
                    reasons.insert(0, reason)
        raise reasons[0 if tried else min(1, len(reasons) - 1)]
