"""The facts worth holding, as the code has them now."""

import re
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from subfloor.analysis.flow.graph import Loop
from subfloor.analysis.loops.streams import Streams
from subfloor.analysis.source.outline import Outline, SourceLoop
from subfloor.facts.common import call_sites
from subfloor.facts.cpu import features_needed
from subfloor.facts.launch import launch_of, occupancy_as_launched
from subfloor.facts.pace import SLOW, OuterPace, Pace, mix_of, on_every_way
from subfloor.facts.registry import Evidence, Observed
from subfloor.facts.scope import Scope
from subfloor.facts.selection import Selector
from subfloor.facts.vocabulary import FACTS
from subfloor.features.lock.naming import steady_symbol
from subfloor.features.lock.records import (
    NAMELESS,
    POINTER,
    RULES,
    Held,
    Key,
    LockedFunction,
    LockedLoop,
    Sight,
    parts_of,
)
from subfloor.model.debug import Location
from subfloor.model.errors import Unknown
from subfloor.model.grouping import grouped
from subfloor.model.instruction import MATHS, Instruction, Work
from subfloor.model.names import is_toolchain_file
from subfloor.model.program import Function
from subfloor.model.wording import listed

_BLOCK = 256
_LABEL = 100
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)


def plain_text(lines: Iterable[str]) -> str:
    return " ".join(_COMMENT.sub(" ", "\n".join(lines)).split())


class Seen(NamedTuple):
    value: Held
    summary: str
    evidence: Evidence = ()
    advice: str = ""


def _seen(observed: Observed) -> Seen:
    value, summary, evidence, advice, _ = observed
    return Seen(round(value, 4) if isinstance(value, float) else value, summary, evidence, advice)


class Reading:
    """One function or loop. Each fact is worked out once, when it is first asked for."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self._seen: dict[str, Seen] = {}

    def __getitem__(self, fact: str) -> Seen:
        if fact not in self._seen:
            try:
                self._seen[fact] = Seen(None, self.scope.refusal) if self.scope.refusal else self._observe(fact)
            except Unknown as reason:
                self._seen[fact] = Seen(None, f"Not known, because {reason}.")
        return self._seen[fact]

    def _observe(self, fact: str) -> Seen:
        name, arguments = parts_of(fact)
        if name == "needs":
            features = frozenset(features_needed(self.scope)) - self.scope.function.target.arch.cpus().baseline
            return Seen(features, f"{self.scope.subject} needs {listed(sorted(features), 20) or 'no extension'}.")
        if name == "callees":
            calls = self["calls"]
            return calls if calls.value is None else calls._replace(value=frozenset(self._calls))
        if name in RULES and RULES[name].is_cost:
            return self._of_cost(name)
        if name == "launch_occupancy":
            return _seen(occupancy_as_launched(self.scope))
        if name not in FACTS:
            raise Unknown(f"{name} is a total over nameless functions")
        if name == "occupancy":
            arguments = (*arguments, 0)
        return _seen(FACTS[name].observe(self.scope, *arguments))

    @cached_property
    def _cycles(self) -> list[Loop]:
        """A compiler may make the ways round one source loop into loops within each other."""
        main = self.scope.main
        if not main:
            return []
        origins = self.scope.body.origins.of
        return [
            main,
            *(inner for inner in main.descendants() if main in origins and origins.get(inner) == origins[main]),
        ]

    @cached_property
    def own(self) -> Sequence[int]:
        """Without the loops inside it."""
        scope = self.scope
        if scope.line:
            return [index for loop in self._cycles for index in loop.own_indices] or scope.indices
        return [index for block in scope.body.sure_control.graph.reachable if not block.loop for index in block.indices]

    @cached_property
    def pace(self) -> Pace:
        if not self.scope.main:
            raise Unknown("it is no machine loop")
        return OuterPace(self.scope, self._cycles) if self.scope.main.children else Pace(self.scope, self.scope.main)

    def _of_cost(self, name: str) -> Seen:
        scope = self.scope
        if name in SLOW:
            is_there = any(map(SLOW[name], scope.census))
            found = [i for i in scope.at(self.own) if SLOW[name](i.form)] if is_there else []
            return Seen(len(found), "", found)
        if name == "bounds_checks":
            checks = FACTS[name].observe(scope).instructions
            own = {instruction.address for instruction in scope.at(self.own)} if checks else ()
            found = [check for check in checks if check.address in own]
            return Seen(len(found), "", found)
        if name == "always_calls":
            blocks = [block for loop in self._cycles for block in loop.unavoidable() if block.loop is loop]
            blocks += () if scope.line else on_every_way(scope.body)
            sure = {instruction.address for block in blocks for instruction in scope.at(block.indices)}
            return Seen(frozenset(n for n, sites in self._calls.items() if any(i.address in sure for i in sites)), "")
        pace = self.pace
        if name == "spill_stores":
            stores = [touch.at for touch in pace.spills if touch.stores]
            return Seen(len(stores), "", scope.at(stores))
        if name == "other_cost":
            return Seen(pace.rest if isinstance(pace, OuterPace) else None, "")
        if name in ("least_step", "most_step"):
            return Seen((min if name == "least_step" else max)(pace.steps, default=0), "")
        return Seen(pace.elements if name == "elements" else pace.cost, "")

    @cached_property
    def _calls(self) -> Mapping[str, list[Instruction]]:
        found: dict[str, list[Instruction]] = {}
        for call in call_sites(self.scope):
            name = steady_symbol(call.names[0]) if call.names else NAMELESS if call.is_direct else POINTER
            found.setdefault(name, []).append(self.scope.body.code[call.at])
        return found

    def causes(self, fact: str, members: frozenset[str]) -> Sequence[Instruction]:
        """The instructions that put these members in a set."""
        if fact != "needs":
            return [site for name in sorted(members) for site in self._calls[name]]
        return self.scope.having(lambda form: not members.isdisjoint(form.features))[1]()

    def _worth_holding(self) -> list[str]:
        scope, target = self.scope, self.scope.function.target
        facts = ["calls", "callees"]
        facts += [] if target.is_virtual else ["spills", "spill_bytes"]
        if target.is_gpu:
            facts += ["atomics", "divides", "fp64", "load_bits", "tensor_cores", "tensor_serialized"]
            facts += [] if target.is_virtual else ["async_copies", "bank_conflicts", "coalesced", "store_bits", "tma"]
        else:
            facts += ["vectorized", "vector_bits"]
        if not scope.line:
            facts += self._of_whole_functions()
        # The size of the code around a loop is noise: set-up, remainders, and paths that are seldom taken.
        if (scope.main and not scope.main.children) or (not scope.line and self["loops"].value == 0):
            facts += ["instructions", "branches"]
            facts += ["vector_loads"] if target.is_gpu else ["unroll"] if scope.main else []
        return facts

    def _of_whole_functions(self) -> list[str]:
        target, resources = self.scope.function.target, self.scope.function.resources
        if not target.is_gpu:
            return [
                "abi_ok",
                "needs",
                "stack_bytes",
                *(["upper_clean"] if self.scope.function.unit.convention.upper_halves else []),
            ]
        if target.is_virtual:
            return ["shared_bytes"]
        if not (resources and resources.is_kernel):
            return ["tensor_emulated"]
        launch = launch_of(self.scope.function)
        block = min(resources.max_threads or _BLOCK, _BLOCK) if launch.basis else launch.block.threads
        of_launch = ["launchable", "launch_occupancy", f"occupancy({block})"]
        return [*of_launch, "tensor_emulated", "registers", "shared_bytes", "stack_bytes"]

    @cached_property
    def facts(self) -> dict[str, Held]:
        found = {fact: self[fact].value for fact in self._worth_holding()}
        return found | {fact: self[fact].value for fact in self._of_what_costs() if self[fact].value}

    def _of_what_costs(self) -> list[str]:
        scope, is_gpu = self.scope, self.scope.function.target.is_gpu
        facts = [] if is_gpu else [*SLOW, *["bounds_checks"] * bool(scope.line)]
        is_plain_function = not scope.line and not is_gpu and self["calls"].value and self["loops"].value == 0
        facts += ["always_calls"] if scope.main or is_plain_function else []
        if scope.main and not scope.main.children and not scope.function.target.is_virtual:
            facts += ["cost"] if is_gpu else ["cost", "spill_stores", "elements", "least_step", "most_step"]
        elif scope.main and not is_gpu:
            facts += ["own_cost", "other_cost", "spill_stores"]
        return facts

    @cached_property
    def written(self) -> Location | None:
        """Where the loop's own text is, unless that came with the compiler."""
        origin = self.scope.main and self.scope.body.origins.of.get(self.scope.main)
        is_own = origin and origin.loop and not is_toolchain_file(origin.file)
        return Location(origin.file, origin.line) if origin and is_own else self.scope.line

    @cached_property
    def source(self) -> str:
        return self._text_at(self.written, lambda _, loop: loop.span.end[0])

    @cached_property
    def former_label(self) -> str:
        return self._text_at(self.scope.line, lambda outline, loop: outline.former_last_line(loop)) or self._work()

    def _text_at(self, place: Location | None, last_line: Callable[[Outline, SourceLoop], int]) -> str:
        """A loop's text, which stays the same when it moves. A long one ends in a checksum of the rest."""
        sources = self.scope.body.sources
        lines = sources.lines(place.file) if place and place.line else None
        if not place or not lines:
            return ""
        outline = sources.outline(place.file)
        loops = outline.loops_in(range(place.line, place.line + 1)) if outline else ()
        last = max((last_line(outline, loop) for loop in loops), default=0) if outline else 0
        text = plain_text(lines[place.line - 1 : last or place.line])
        checksum = zlib.crc32(text.replace(" ", "").encode(errors="replace"))
        return text if len(text) <= _LABEL else f"{text[: _LABEL - 13]} ... {checksum:08x}"

    @cached_property
    def label(self) -> str:
        return self.source or self._work()

    def _work(self) -> str:
        """What a loop does, in terms that its scalar and its vector form share."""
        kinds = set()
        for instruction in self.scope.instructions:
            form = instruction.form
            if form.work in MATHS and (form.floating or form.work in (Work.MULTIPLY, Work.DIVIDE)):
                prefix = f"f{form.element_bits}-" if form.floating else ""
                works = (Work.MULTIPLY, Work.ADD) if form.work is Work.MULTIPLY_ADD else (form.work,)
                kinds |= {prefix + work.name.lower() for work in works}
            kinds |= {"store" if access.stores else "load" for access in instruction.accesses}
        return " ".join(sorted(kinds)) or "arithmetic"

    def _data(self) -> str:
        loop, values = self.scope.main, self.scope.body.control.values
        streams = Streams(values, loop).all if loop and not self.scope.function.target.is_gpu else ()
        terms = (term for stream in streams if stream.step for term in stream.start.terms)
        return " ".join(sorted({str(node.place) for node, factor in terms if node.is_entry and factor == 1}))

    def line_mark(self, index: int) -> str:
        """A checksum of the source line that an instruction is from. Empty where there is none."""
        body = self.scope.body
        frame = next((f for f in body.frames(index) if f.line and not is_toolchain_file(f.file)), None)
        text = frame and plain_text([body.sources.line(frame.file, frame.line) or ""]).replace(" ", "")
        return f"{zlib.crc32(text.encode(errors='replace')) & 0xFFFF:04x}" if text else ""

    @property
    def _sizes(self) -> dict[str, Held]:
        names = ("instructions", "branches", *["vector_loads"] * self.scope.function.target.is_gpu)
        return {name: self[name].value for name in names}

    def as_loop(self, inside: Iterable[str] = ()) -> LockedLoop:
        scope, place = self.scope, self.written or Location("", 0)
        is_machine_loop = scope.main and not scope.refusal
        mix = sorted(mix_of(scope.at(self.own)).items()) or [("jump", 1)] if is_machine_loop else []
        sight = Sight(place.file, place.line, self._sizes, self.former_label, tuple(inside))
        words = " ".join(f"{kind}:{count}" for kind, count in mix)
        has_cost = "cost" in self.facts or "own_cost" in self.facts
        lines = " ".join(sorted(set(map(self.line_mark, self.own)) - {""})) if has_cost else ""
        data = "" if self.source else self._data()
        return LockedLoop(self.label, bool(self.source), self.facts, words, data, lines, sight)


class FunctionReading(Reading):
    def __init__(self, selector: Selector, function: Function) -> None:
        super().__init__(selector.scope(function).alone)  # Its pieces are held under their own names.
        self._selector = selector

    @cached_property
    def loops(self) -> list[Reading] | Unknown:
        """Its source loops, or why they cannot be told."""
        if self.scope.refusal:
            return Unknown("its code is chosen when the library loads")
        try:
            return [Reading(scope) for scope in self._selector.loop_scopes(self.scope.body)]
        except Unknown as reason:
            return reason.with_traceback(None)

    @property
    def known_loops(self) -> list[Reading]:
        return [] if isinstance(self.loops, Unknown) else self.loops

    def as_function(self, key: Key) -> LockedFunction:
        parents = ((loop.scope.main.parent, loop) for loop in self.known_loops if loop.scope.main)
        inside = grouped((parent, loop.source) for parent, loop in parents if parent and loop.source)
        loops = tuple(
            loop.as_loop(inside.get(loop.scope.main, ()) if loop.scope.main else ()) for loop in self.known_loops
        )
        place = self.scope.body.location or Location("", 0)
        failure = str(self.loops) if isinstance(self.loops, Unknown) else ""
        return LockedFunction(key, self.facts, loops, "", Sight(place.file, place.line, self._sizes, failure=failure))
