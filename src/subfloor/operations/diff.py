"""What changed between two builds."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Annotated, NamedTuple

from subfloor.analysis.body import Body
from subfloor.facts.evidence import Compiled, compiled
from subfloor.facts.scope import Scope
from subfloor.facts.selection import Selector
from subfloor.facts.sweep import seconds_for
from subfloor.features.check.launched import launched
from subfloor.features.diff.function import FunctionDiff, Status, with_facts, with_listing, with_size, worst
from subfloor.features.diff.kinds import kind_of
from subfloor.features.diff.loops import with_inputs
from subfloor.features.diff.matching import Match, Side
from subfloor.features.diff.normal import Normal
from subfloor.features.diff.places import steady_names, without_path_hash
from subfloor.features.diff.surroundings import doubt_beyond
from subfloor.features.diff.units import Group, by_target, paired
from subfloor.features.inspect.summary import not_decoded
from subfloor.host.parallel import each
from subfloor.host.progress import stage
from subfloor.loading import load
from subfloor.model.errors import SubfloorError, Unknown
from subfloor.model.program import Function, Unit, Unread
from subfloor.model.wording import listed
from subfloor.operations.fields import Option
from subfloor.operations.options import Functions, Left, LoopLine, Right

# Past this many functions, GPU code that is byte for byte the same is not disassembled just to see that it can be.
_MAX_DISASSEMBLED = 200
_DIFFERENCES = ("changed", "removed", "added")
_ORDER = (*_DIFFERENCES, "unknown", "renamed", "same")


class DiffRequest(NamedTuple):
    left: Left
    right: Right
    functions: Functions = ()
    line: LoopLine = None
    right_line: Annotated[
        str | None, Option("--right-line N", "where that loop is on the right, if it has moved", offered=True)
    ] = None
    listing_limit: int | None = None  # With more changed functions than this, none gets a listing.
    facts_limit: int | None = None  # With more bytes of changed code than this, only sizes are compared.
    right_function: Annotated[
        str | None,
        Option("--right-function NAME", "compare the one selected function with this other one", offered=True),
    ] = None
    syntax: str = "intel"  # Of the listings. Code is compared in one syntax, whichever is shown.


class SideReport(NamedTuple):
    input: str
    build: Compiled | None
    targets: list[str]


class DiffReport(NamedTuple):
    left: SideReport
    right: SideReport
    counts: dict[str, int]
    functions: list[FunctionDiff]
    unread: list[Unread]
    sizes_only: bool

    @property
    def status(self) -> int:
        return 1 if any(self.counts[status] for status in _DIFFERENCES) else 3 if self.unread else 0


class _Pair(NamedTuple):
    match: Match
    left: Function
    right: Function


def diff(request: DiffRequest) -> DiffReport:
    """Compare two builds, function by function. Source is compiled first; nothing in the inputs is run."""
    return _Comparison(request).report()


class _Comparison:
    def __init__(self, request: DiffRequest) -> None:
        self.request = request
        self.selectors = [launched(load(given), given) for given in (request.left, request.right)]
        self.programs = [selector.program for selector in self.selectors]
        self.chosen = self._select()
        self.unread = [
            part
            for selector, chosen in zip(self.selectors, self.chosen, strict=True)
            if selector.is_open(request.functions, list(chosen))
            for part in selector.program.unread
        ]
        self.results: list[FunctionDiff] = []
        self.changed: list[_Pair] = []
        self.has_loop = False

    def _select(self) -> list[dict[Function, None]]:
        """A name needs to match on one side only: the function may have been added or removed."""
        if self.request.right_function:
            asked = (self.request.functions, [self.request.right_function])
            return [{_only(selector, names): None} for selector, names in zip(self.selectors, asked, strict=True)]
        chosen: list[dict[Function, None]] = [{}, {}]
        for names in [[name] for name in self.request.functions] or [[]]:
            failures = []
            for selector, found in zip(self.selectors, chosen, strict=True):
                try:
                    found.update(dict.fromkeys(selector.functions(names)))
                except SubfloorError as error:
                    failures.append(error)
            if len(failures) == len(chosen):
                raise failures[0]
        return chosen

    def report(self) -> DiffReport:
        with stage("Comparing functions", sum(map(len, self.chosen))):
            if self.request.right_function:
                (ours,), (theirs,) = self.chosen
                sides = (Side(f.unit, s.sources) for f, s in zip((ours, theirs), self.selectors, strict=True))
                self._compare([_Pair(Match(*sides), ours, theirs)])
            for group in () if self.request.right_function else by_target(*self.programs):
                self._compare_group(group)
        if self.request.line and not self.has_loop and not self.unread:
            for selector, chosen in zip(self.selectors, self.chosen, strict=True):
                list(selector.scopes(list(chosen), self.request.line))  # It raises, and names the lines with loops.
        limit = self.request.facts_limit
        sizes_only = limit is not None and sum(pair.right.size for pair in self.changed) > limit
        self.results += each(
            lambda pair: self._describe(pair, sizes_only),
            self.changed,
            what="Analysing what changed",
            name=lambda pair: pair.left.short_name,
            seconds=lambda pair: seconds_for(pair.left) + seconds_for(pair.right),
        )
        self.results.sort(key=lambda found: (_ORDER.index(found.status), worst(found), -_growth(found)))
        counts = Counter(found.status for found in self.results)
        left, right = (
            SideReport(p.path, compiled(p.build), list(dict.fromkeys(unit.target.name for unit in p.units)))
            for p in self.programs
        )
        tally = {status: sum(n for found, n in counts.items() if found == status) for status in _ORDER}
        return DiffReport(left, right, tally, self.results, list(dict.fromkeys(self.unread)), sizes_only)

    def _compare_group(self, group: Group) -> None:
        sides = [
            {unit: Side(unit, selector.sources) for unit in units}
            for units, selector in zip(group, self.selectors, strict=True)
        ]
        left_over = [{f: None for unit in units for f in unit.functions} for units in group]
        for ours, theirs in paired(group, [program.path for program in self.programs]):
            match = Match(sides[0][ours], sides[1][theirs])
            pairs = self._pairs(match)
            for pair in pairs:
                left_over[0].pop(pair.left, None)
                left_over[1].pop(pair.right, None)
            for side, unit in enumerate((ours, theirs) if match.is_one_file else ()):
                # What has no partner by name or address is a part of another function there.
                for function in [f for f in unit.functions if f in left_over[side] and not self.request.line]:
                    del left_over[side][function]
                    self.results += [self._blank(function, None, "same", side)] * (function in self.chosen[side])
            self._compare([pair for pair in pairs if pair.left in self.chosen[0] or pair.right in self.chosen[1]])
        # A function may have moved to another member of an archive, or to another cubin.
        elsewhere = {without_path_hash(function.symbol): function for function in left_over[1] if function.named}
        matches: dict[tuple[Unit, Unit], Match] = {}
        for function in list(left_over[0]):
            other = elsewhere.pop(without_path_hash(function.symbol), None) if function.named else None
            if other and (function in self.chosen[0] or other in self.chosen[1]):
                units = function.unit, other.unit
                if units not in matches:
                    matches[units] = Match(sides[0][units[0]], sides[1][units[1]])
                self._compare([_Pair(matches[units], function, other)])
                del left_over[0][function], left_over[1][other]
        for side, functions in enumerate(left_over):
            for function in functions:
                if function in self.chosen[side] and (not self.request.line or self._loops(side, function)):
                    self._record_alone(function, side)

    def _pairs(self, match: Match) -> list[_Pair]:
        ours, theirs = match.left.functions, match.right.functions
        named = set(match.by_name), set(match.by_name.values())
        needs_search = any(
            function in self.chosen[side] and entry not in named[side]
            for side, functions in enumerate((ours, theirs))
            for entry, function in functions.items()
        )
        return [_Pair(match, ours[a], theirs[b]) for a, b in (match.pairs if needs_search else match.by_name).items()]

    def _record_alone(self, function: Function, side: int) -> None:
        # It may be in the part of the other side that could not be read.
        hidden = [p for p in self.programs[1 - side].unread if p.target in (None, function.target)]
        self.unread += hidden
        status: Status = "unknown" if hidden else "added" if side else "removed"
        self.results.append(self._blank(function, None, status, side))

    def _blank(self, function: Function, other: Function | None, status: Status, side: int = 0) -> FunctionDiff:
        origin = function.unit.origin.removeprefix(self.programs[side].path).strip(":/() ")
        symbol, target = (other.symbol, other.target.name) if other else (None, None)
        report = FunctionDiff(
            function.name, function.symbol, status, function.target.name, symbol, target, origin, {}, [], []
        )
        is_named_anew = other and function.named and other.named and _plain(function) != _plain(other)
        return report._replace(new_name=other.name) if other and is_named_anew else report

    def _compare(self, pairs: Sequence[_Pair]) -> None:
        if not pairs:
            return
        match, is_small = pairs[0].match, len(self.chosen[0]) <= _MAX_DISASSEMBLED
        identical = {pair for pair in pairs if match.is_identical(pair.left.entry, pair.right.entry)}
        read = [pair for pair in pairs if is_small or self.request.line or pair not in identical]
        match.left.unit.foresee([pair.left for pair in read])
        match.right.unit.foresee([pair.right for pair in read])
        statuses: list[Status] = []
        for pair in pairs:
            status = self._judge_identical(pair, is_small) if pair in identical else self._judge(pair)
            if not self.request.line:
                status = self._with_pieces(pair, status)
            elif status != "unknown":
                narrowed = self._judge_loops(pair, status)
                if narrowed is None:
                    continue
                status = narrowed
            statuses.append(status)
            if status == "unknown" and pair not in identical:
                self._note_doubt(pair)
            if status == "changed":
                self.changed.append(pair)
            else:
                self.results.append(self._blank(pair.left, pair.right, status))
        is_whole = len(pairs) == len(match.left.functions) == len(match.right.functions) and not self.request.line
        if is_whole and not identical and not self.request.functions and set(statuses) <= {"same", "renamed"}:
            self._compare_other_data(match, pairs[0].left)

    def _compare_other_data(self, match: Match, function: Function) -> None:
        # The rest is then a runtime's or a wrapper's, with the names of files. Cython keeps its constants there too.
        has_runtime = len(function.unit.every_function) > len(function.unit.functions)
        if has_runtime and Body(function, match.left.sources).language not in ("cython", "fortran"):
            return
        ours, theirs = match.left.reader.unclaimed(), match.right.reader.unclaimed()
        if ours != theirs:
            size = max(sum(map(len, (ours - theirs).elements())), sum(map(len, (theirs - ours).elements())))
            reason = "data differs that no instruction was seen to read, so whether that matters is not known"
            self.unread.append(Unread(match.right.unit.origin, size, reason, match.right.unit.target))

    def _judge_identical(self, pair: _Pair, is_small: bool) -> Status:
        try:
            if is_small or not pair.left.target.is_gpu:
                _ = Body(pair.left, pair.match.left.sources).census
        except Unknown as reason:
            self.unread.append(not_decoded(pair.left, f"{reason}."))
            return "unknown"
        return "same"

    def _judge(self, pair: _Pair) -> Status:
        match = pair.match
        verdict = match.verdict(pair.left.entry, pair.right.entry)
        for side, function in ((match.left, pair.left), (match.right, pair.right)):
            if failure := side.sketch(function.entry).failure:
                self.unread.append(not_decoded(function, f"{failure}."))
        if self.request.functions and verdict in ("same", "renamed"):
            # A callee without a name cannot be asked about, so it counts as a part of its caller.
            for callee in match.nameless_callees(pair.left.entry):
                if match.verdict(callee, match.pairs[callee]) == "changed":
                    return "changed"
            if not self.request.line and (doubt := doubt_beyond(match, pair.left.entry, pair.right.entry)):
                match.doubts[pair.left.entry, pair.right.entry], verdict = doubt, "unknown"
        return verdict

    def _note_doubt(self, pair: _Pair) -> None:
        """Unless it was noted already, as code that was not decoded."""
        match, name = pair.match, pair.left.short_name
        if not (match.left.sketch(pair.left.entry).failure or match.right.sketch(pair.right.entry).failure):
            doubt = match.doubts.get((pair.left.entry, pair.right.entry), "a part of it could not be compared")
            self.unread.append(Unread(name, pair.left.size, f"{doubt}.", pair.left.target))

    def _with_pieces(self, pair: _Pair, own: Status) -> Status:
        """What the compiler split off a function is still its own. Each piece has a row too, with the listing."""
        ours, theirs = ([piece.entry for piece in f.unit.pieces(f)] for f in pair[1:])
        if len(ours) != len(theirs):
            return "changed"
        verdicts = [pair.match.verdict(a, b) for a, b in zip(ours, theirs, strict=True)]
        return min([own, *verdicts], key=_ORDER.index)

    def _loops(self, side: int, function: Function) -> list[Scope]:
        line = (side and self.request.right_line) or self.request.line
        found = self.selectors[side].in_one(function, line or "")
        self.has_loop |= bool(found)
        return found

    def _loops_anywhere(self, side: int, function: Function) -> list[Scope]:
        parts = (function, *function.unit.pieces(function))
        return next(filter(None, (self._loops(side, part) for part in parts)), [])

    def _narrowed(self, pair: _Pair, loops: Sequence[Sequence[Scope]]) -> Iterator[Normal]:
        for side, function, scopes in zip((pair.match.left, pair.match.right), pair[1:], loops, strict=True):
            body = scopes[0].body if scopes else Body(function, side.sources)
            yield Normal(body, side.reader, with_inputs(scopes, body))

    def _judge_loops(self, pair: _Pair, whole: Status) -> Status | None:
        """None when the function has no such loop."""
        loops = self._loops(0, pair.left), self._loops(1, pair.right)
        if not any(loops):
            return None
        if whole != "changed":
            return whole
        for function, scopes in zip(pair[1:], loops, strict=True):
            if refusal := next((scope.refusal for scope in scopes if scope.refusal), ""):
                self.unread.append(not_decoded(function, refusal.removeprefix("Not known, because ")))
                return "unknown"
        if not all(loops):
            if self._loops_anywhere(0, pair.left) and self._loops_anywhere(1, pair.right):
                return "changed"  # One side alone has split the loop off.
            side, line = ("right", self.request.right_line) if loops[0] else ("left", None)
            raise SubfloorError(
                f"On the {side}, {pair.left.short_name} has no loop on line {line or self.request.line}. "
                "If the loop has moved, give its old line with --line and its new one with --right-line."
            )
        return pair.match.compare(*self._narrowed(pair, loops))

    def _describe(self, pair: _Pair, sizes_only: bool) -> FunctionDiff:
        report, limit = self._blank(pair.left, pair.right, "changed"), self.request.listing_limit
        loops = [self._loops_anywhere(0, pair.left), self._loops_anywhere(1, pair.right)] if self.request.line else []
        if loops and all(loops):
            scopes = [max(found, key=lambda scope: len(scope.indices)) for found in loops]
        else:
            scopes = [Scope(Body(f, s.sources), s.program.build) for f, s in zip(pair[1:], self.selectors, strict=True)]
        report = with_size(report, scopes) if sizes_only else with_facts(report, scopes, self.selectors)
        is_listed = limit is None or len(self.changed) <= limit
        readers = pair.match.left.reader, pair.match.right.reader
        try:
            whole = (Normal(scope.body, reader) for scope, reader in zip(scopes, readers, strict=True))
            left, right = self._narrowed(pair, loops) if loops else whole
            report = report._replace(kind=kind_of(left, right))
        except Unknown:
            return report
        if not is_listed:
            return report
        report = with_listing(report, left, right, pair.match)
        return report if self.request.syntax == "intel" else _rewritten(report, scopes, self.request.syntax)


def _rewritten(report: FunctionDiff, scopes: Sequence[Scope], syntax: str) -> FunctionDiff:
    from subfloor.features.inspect.listing import listing

    left, right = ({line.address: line for line in listing(scope, syntax)} for scope in scopes)
    rows = []
    for row in report.listing or ():
        cells = [
            cell._replace(text=line.text, label=line.label) if cell and (line := lines.get(cell.address)) else cell
            for cell, lines in ((row.left, left), (row.right, right))
        ]
        rows.append(row._replace(left=cells[0], right=cells[1]))
    return report._replace(listing=rows)


def _plain(function: Function) -> str:
    return steady_names([function.symbol])[function.symbol]


def _only(selector: Selector, names: Sequence[str]) -> Function:
    found = selector.wholes(names)
    if len(found) != 1:
        shown = listed(function.short_name for function in found) or "none"
        raise SubfloorError(
            f"--right-function compares one function with one, and {selector.program.path} has {shown}. Name one."
        )
    return found[0]


def _growth(function: FunctionDiff) -> int:
    old, new = function.changed.get("instructions", (0, 0))
    return abs(int(new or 0) - int(old or 0))
