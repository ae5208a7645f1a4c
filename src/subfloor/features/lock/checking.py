"""One input against its entry in the lock."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial

from subfloor.facts.selection import Selector
from subfloor.features.lock.comparing import Heat, Thresholds
from subfloor.features.lock.corrections import as_first_counted, corrected, formerly
from subfloor.features.lock.cost import number
from subfloor.features.lock.findings import Finding, Side, Spot, called, compare, judged
from subfloor.features.lock.matching import must_stay
from subfloor.features.lock.moves import Moves
from subfloor.features.lock.naming import key_of, place_of, steady_symbol
from subfloor.features.lock.pairing import Pairing
from subfloor.features.lock.present import Present, instructions_of
from subfloor.features.lock.readings import FunctionReading
from subfloor.features.lock.recording import unnamed
from subfloor.features.lock.records import NAMELESS, UNNAMED, Key, LockedFunction, LockedInput, Slack
from subfloor.features.lock.totals import totals
from subfloor.features.lock.wording import AS_LOCKED
from subfloor.model.errors import SubfloorError
from subfloor.model.grouping import grouped
from subfloor.model.names import Pattern, short_name
from subfloor.model.program import Function
from subfloor.model.wording import plural

_STILL_THERE = "the function is still there"
_MISREAD = "The code's counts are the same: an earlier subfloor misread it."
_MAY_BE_MISREAD = "An earlier subfloor may have counted loops that are packed only in part."


class Check:
    """Findings name today's functions by their number in `functions` and `records`."""

    def __init__(self, entry: LockedInput, selector: Selector, slack: Mapping[str, Slack]) -> None:
        self.entry, self.selector, self._program = entry, selector, selector.program
        self._locked, self._present = entry.functions, Present(selector)
        self._thresholds = cache(lambda target: Thresholds(slack, entry.recipe, target, entry.holds))
        self._unread = {place_of(self._program, part): part for part in self._program.unread}
        self._follows = entry.holds != "counts"
        self._chosen = self._selected()
        self.functions: list[Function] = []
        self.records: list[LockedFunction] = []
        self._nameless: dict[Key, dict[Function, LockedFunction]] = {}
        self._read()

    def _selected(self) -> list[Function]:
        if not self.entry.recipe.select:
            return self._program.functions
        found: list[Function] = []
        for name in self.entry.recipe.select:
            with suppress(SubfloorError):  # What it matched before is reported as gone.
                found += self.selector.functions([name])
        return list(dict.fromkeys(found))

    def _in_view(self) -> list[Function]:
        """Those chosen, what they call, and what they may have been renamed to."""
        if not self._follows or not self.entry.recipe.select:
            return self._chosen
        found = self._chosen if self.entry.recipe.line else self._present.with_callees(self._chosen)
        keys, known = {key_of(self._program, function) for function in found}, {f.key for f in self._locked}
        lost = {instructions_of(f.code) for f in self._locked if f.key not in keys and self._is_chosen(f)} - {""}
        others = [f for f in self._program.functions if key_of(self._program, f) not in keys | known] if lost else []
        twins = grouped(zip(map(instructions_of, self._present.codes(others)), others, strict=True))
        renamed = [twins[code][0] for code in sorted(lost) if len(twins.get(code, ())) == 1]
        return [*found, *renamed] if self.entry.recipe.line else self._present.with_callees([*found, *renamed])

    def _is_chosen(self, function: LockedFunction) -> bool:
        return any(Pattern(name).matches([function.key.name]) for name in self.entry.recipe.select)

    def _read(self) -> None:
        """Code that has not changed is not analysed: its record stands."""
        functions = sorted(self._in_view(), key=lambda function: function.entry)
        keys = [key_of(self._program, function) for function in functions]
        known = {function.key for function in self._locked}
        # A linker that folds equal functions leaves one of them as a mere second name.
        missing = known.difference(keys)
        for function, key in list(zip(functions, keys, strict=True)) if missing else ():
            for alias in {key._replace(name=steady_symbol(symbol)) for symbol in function.symbols[1:]} & missing:
                functions.append(function)
                keys.append(alias)
        as_locked = {(function.key, function.code): function for function in self._locked if function.code}
        codes = self._present.codes(functions) if self._follows else [""] * len(functions)
        standing = [as_locked.get(pair) for pair in zip(keys, codes, strict=True)]
        is_followed = self._follows and (not self.entry.recipe.line or bool(missing))
        unread = [
            f
            for f, key, same in zip(functions, keys, standing, strict=True)
            if not same and (is_followed or key in known)
        ]
        fresh = dict(zip(unread, self._present.records(unread), strict=True))
        for function, key, same in zip(functions, keys, standing, strict=True):
            record = (same or fresh.get(function) or LockedFunction(key, {}))._replace(key=key)
            if key.name == NAMELESS:
                self._nameless.setdefault(key, {})[function] = record
                if not (self._follows and record.loops):
                    continue
                record = unnamed(record)
            self.functions.append(function)
            self.records.append(record if self._follows else formerly(record))

    def _missing(self, finding: Finding) -> Finding:
        key = finding.key
        for (target, member), part in self._unread.items():
            if target in ("", key.target) and (key.member.startswith(member) or member.startswith(key.member)):
                summary = f"{finding.summary} It may be in {part.where}, which was not read: {part.reason.rstrip('.')}."
                return finding._replace(kind="unknown", summary=summary)
        return finding

    def _recounted(self, locked: LockedFunction, found: list[Finding]) -> Iterator[Finding]:
        """Format 1 counted some loops as vectorized that are not. Only the very same count shows that none was lost."""
        pairs = self._nameless[locked.key].items()
        recount = (as_first_counted(record, partial(FunctionReading, self.selector, f)) for f, record in pairs)
        then = totals(locked.key, recount).facts
        for finding in found:
            fact = finding.difference.fact if finding.difference else ""
            is_of_vectors = finding.is_trouble and fact.startswith("vector_loops")
            if not is_of_vectors or number(then, fact) < number(locked.facts, fact):
                yield finding
            elif then[fact] == locked.facts[fact]:
                yield finding._replace(kind="corrected", summary=f"{finding.summary} {_MISREAD}")
                yield finding._replace(kind="holds", expectation=AS_LOCKED, summary="", difference=None)
            else:
                yield finding._replace(kind="unknown", summary=f"{finding.summary} {_MAY_BE_MISREAD}")

    def _of_totals(self, i: int) -> Iterator[Finding]:
        locked = self._locked[i]
        blank = Finding("gone", locked.key, Spot(i), None)
        if locked.key in self._nameless:
            now = totals(locked.key, self._nameless[locked.key].values())
            found = list(judged(blank, self._thresholds(locked.key.target).of_totals(locked.facts, now.facts), True))
            is_suspect = not self._follows and any(finding.is_trouble for finding in found)
            yield from self._recounted(locked, found) if is_suspect else found
            return
        blank = blank._replace(summary="The lock has totals for functions without a name, and now there are none.")
        has_vectors = any(value for fact, value in locked.facts.items() if fact.startswith("vector_loops"))
        # An unstripped file has a few stray pieces without a name, which come and go.
        is_loss = has_vectors and not self._follows
        yield self._missing(blank._replace(kind="fails", expectation=_STILL_THERE)) if is_loss else blank

    def _is_unchanged(self, i: int, j: int) -> bool:
        return bool(self._locked[i].code) and self._locked[i].code == self.records[j].code

    def _plainly(self, i: int, j: int) -> list[Finding]:
        """Of two functions by themselves."""
        locked, now = self._locked[i], Side.of(self.records[j], j)
        thresholds = self._thresholds(locked.key.target)
        if self._is_unchanged(i, j):
            spots = [Spot(i)] * bool(locked.facts) + [Spot(i, n) for n, loop in enumerate(locked.loops) if loop.facts]
            return [Finding("holds", locked.key, spot, Spot(j), AS_LOCKED) for spot in spots]
        found = compare(Side.of(locked, i), now, thresholds)
        troubles = [finding for finding in found if finding.is_trouble]
        anew = troubles and not self._follows and corrected(locked, FunctionReading(self.selector, self.functions[j]))
        if not anew:
            return found
        again = compare(Side.of(anew, i), now, thresholds)
        left = {finding.expectation for finding in again if finding.is_trouble}
        misread = (finding for finding in troubles if finding.expectation not in left)
        return again + [f._replace(kind="corrected", summary=f"{f.summary} {_MISREAD}") for f in misread]

    def _of_pair(self, i: int, j: int, moves: Moves) -> list[Finding]:
        locked, now = self._locked[i], self.records[j]
        if not self._follows or self._is_unchanged(i, j):
            found = self._plainly(i, j)
        else:
            is_named = not locked.loops and any(
                not (pattern := Pattern(name)).is_glob and pattern.matches([locked.key.name])
                for name in self.entry.recipe.select
            )
            is_one_trip = not locked.loops and "registers" in locked.facts  # Of a kernel's loop over its threads.
            heat: Heat = "in a loop" if i in moves.hot else "likely" if is_named or is_one_trip else None
            found = compare(*moves.sides(i, j), self._thresholds(locked.key.target), heat)
        if locked.key.name != now.key.name:
            summary = f"It was {short_name(locked.key.name)}."
            found.append(Finding("renamed", locked.key, Spot(i), Spot(j), "", summary))
        return found

    def _of_gone(self, i: int, is_inlined: bool) -> Finding:
        locked = self._locked[i]
        blank = Finding("gone", locked.key, Spot(i), None, "", "The function is gone: it was removed or inlined.")
        has_value = "registers" in locked.facts or any(map(must_stay, locked.loops))
        is_asked_for = not self._follows or self._is_chosen(locked) or not locked.facts or not self.functions
        if is_asked_for or (not is_inlined and (has_value or self.entry.holds == "both")):
            summary = "The function is gone: it was removed, renamed, stripped, or inlined everywhere."
            return self._missing(blank._replace(kind="fails", expectation=_STILL_THERE, summary=summary))
        hidden = self._missing(blank._replace(expectation=_STILL_THERE))
        return hidden if hidden.is_trouble else blank

    def _of_leftovers(self, gone: Sequence[int], new: Sequence[int]) -> Iterator[Finding]:
        """The loops of functions without a name that could not be paired, all together."""
        key = self._locked[gone[0]].key
        empty = LockedFunction(key, {"calls": None})
        before = Side.of(empty, gone[0]).joined(
            [(Spot(i, n), loop) for i in gone for n, loop in enumerate(self._locked[i].loops)]
        )
        now = Side.of(empty, -1).joined(
            [(Spot(j, n), loop) for j in new for n, loop in enumerate(self.records[j].loops)]
        )
        for finding in compare(before, now, self._thresholds(key.target)):
            if finding.kind == "fails" and finding.difference and len(gone) + len(new) > 2:
                summary = f"{finding.summary} But without names, this may be another loop than the one in the lock."
                finding = finding._replace(kind="unknown", summary=summary)
            yield finding._replace(now=None) if finding.now == Spot(-1) else finding

    def _of_functions(self, targets: set[str]) -> Iterator[Finding]:
        pairing = Pairing(self._locked, self.records, lambda i, j: sum(f.is_trouble for f in self._plainly(i, j)))
        pairing.by_name()
        if self._follows:
            pairing.without_names()
            pairing.under_new_names()
        moves = Moves(self._locked, self.records, pairing.partner)
        found = [finding for i, j in sorted(pairing.partner.items()) for finding in self._of_pair(i, j, moves)]
        # A callee's loop need not survive in every caller that it was inlined in.
        seen = {finding.held for finding in found if finding.now and finding.now.loop is not None}
        for finding in found:
            held = finding.held
            if held and held.function in pairing.doubted and held.loop is not None and finding.kind == "holds":
                loop = called(self._locked[held.function].loops[held.loop])
                summary = f"{loop} has no name to go by, and a function that looks like its own is worse."
                yield finding._replace(kind="unknown", summary=summary)
            elif not (held in seen and finding.now and finding.now.loop is None and finding.kind != "holds"):
                yield finding
        gone = [i for i in pairing.gone if self._locked[i].key.target in targets]
        leftovers = grouped((self._locked[i].key, i) for i in gone if self._locked[i].key.name == UNNAMED)
        spare = grouped((self.records[j].key[:2], j) for j in pairing.new)
        for key, group in leftovers.items():
            yield from self._of_leftovers(group, spare.get(key[:2], []))
        for i in (i for i in gone if self._locked[i].key.name != UNNAMED):
            is_totals = self._locked[i].key.name == NAMELESS
            yield from self._of_totals(i) if is_totals else [self._of_gone(i, i in moves.inlined)]
        for j in () if self.entry.recipe.line else pairing.new:
            if self.records[j].key.name != UNNAMED:
                yield Finding("new", self.records[j].key, None, Spot(j), "", "This function is not in the lock.")

    def findings(self) -> Iterator[Finding]:
        targets = {function.target.name for function in self._program.functions}
        for target, count in Counter(f.key.target for f in self._locked if f.key.target not in targets).items():
            summary = f"There is no code for {target} any more; the lock has {plural(count, 'function')} for it."
            yield self._missing(Finding("fails", Key(target, "", ""), None, None, "the target is still there", summary))
        yield from self._of_functions(targets)
        if self.selector.is_open(self.entry.recipe.select, self._chosen):
            for (target, member), part in self._unread.items():
                if (target, member) not in self.entry.unread:
                    summary = f"{part.where} was not read: {part.reason.rstrip('.')}."
                    yield Finding("unknown", Key(target, member, ""), None, None, AS_LOCKED, summary)
