"""The instructions behind a difference. Only the functions that fail are read again for them."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from subfloor.facts.evidence import Cited, cite, shown_path
from subfloor.facts.pace import kinds_of
from subfloor.facts.sweep import sweep
from subfloor.features.lock.checking import Check
from subfloor.features.lock.cost import Difference, added_work
from subfloor.features.lock.findings import Finding
from subfloor.features.lock.readings import FunctionReading, Reading
from subfloor.features.lock.records import RULES, LockedLoop
from subfloor.features.lock.wording import new_members
from subfloor.model.errors import Unknown
from subfloor.model.grouping import grouped
from subfloor.model.instruction import Instruction
from subfloor.model.names import is_toolchain_file
from subfloor.model.program import Function
from subfloor.model.wording import listed


class Shown(NamedTuple):
    summary: str = ""
    advice: str = ""
    instructions: tuple[Cited, ...] = ()
    is_new_line: bool = False  # The first of them is from a line that the locked loop did not have.


def _new_lines(before: LockedLoop, now: Reading) -> set[int]:
    """The addresses on one trip whose source lines the loop did not have."""
    known, code = {"", *before.lines.split()}, now.scope.body.code
    return {code[index].address for index in now.pace.path if before.lines and now.line_mark(index) not in known}


def _of_cost(before: LockedLoop, now: Reading) -> tuple[str, Sequence[Instruction]]:
    loop, scope = now.as_loop(), now.scope
    added, total, waits = added_work(before, loop), loop.work, scope.at(now.pace.waited_for)
    if now["cost"].value is None:
        return now["cost"].summary, waits
    more = listed((f"{kind.replace('_', '-')} +{count}" for kind, count in added.most_common(4)), 4)
    sentences = [f"For the same elements: {more}." * bool(added)]
    if waits:
        is_blocked = now.pace.bounds.blocked
        sentences.append("A load waits for a narrower store." if is_blocked else "Each trip waits for the last.")
    new, awaited = _new_lines(before, now), {instruction.address for instruction in waits}

    def novelty(instruction: Instruction) -> tuple[bool, bool, float]:
        """A new line says most, then what the trip waits for, then a kind of work that is wholly new."""
        share = max((added[kind] / total[kind] for kind in kinds_of(instruction) if total[kind]), default=0)
        return instruction.address in new, instruction.address in awaited, share

    suspects = [instruction for instruction in scope.at(now.pace.path) if any(novelty(instruction)[1:])]
    # Code from new lines that explains the added work is not diluted with more of the same kinds.
    culprits = [instruction for instruction in suspects if instruction.address in new] or suspects
    return " ".join(filter(None, sentences)), sorted(culprits, key=novelty, reverse=True)


def _observed(
    difference: Difference, before: LockedLoop | None, now: Reading
) -> tuple[str, str, Sequence[Instruction]]:
    fact, scope = difference.fact, now.scope
    if isinstance(difference.now, frozenset):
        return "", "", now.causes(fact, new_members(difference))
    if fact == "cost" and before:
        summary, instructions = _of_cost(before, now)
        return summary, "", instructions
    if fact not in RULES and scope.main:  # A new loop inside it.
        return "", "", scope.at(inner.latches[-1].last for inner in scope.main.children)
    _, summary, found, advice = now[fact]
    return summary, advice, found() if callable(found) else found


def _shown(difference: Difference, before: LockedLoop | None, now: Reading) -> Shown:
    body = now.scope.body
    with suppress(Unknown):
        summary, advice, instructions = _observed(difference, before, now)
        # A header of the project's own is where the change was made.
        frames = body.debug.frames(instructions[0].address) if instructions else ()
        files = (body.sources.real(frame.file) for frame in frames if frame.line and not is_toolchain_file(frame.file))
        header = next((file for file in files if shown_path(file) != file), "")
        new = _new_lines(before, now) if before and difference.fact == "cost" else ()
        is_new_line = bool(instructions) and instructions[0].address in new
        return Shown(summary, advice, cite(body, instructions, header), is_new_line)
    return Shown()


def causes(check: Check, findings: Sequence[Finding]) -> dict[Finding, Shown]:
    by_function = grouped((check.functions[f.now.function], f) for f in findings if f.now and f.difference)

    def of_function(function: Function) -> list[Shown]:
        reading, found = FunctionReading(check.selector, function), []
        for _, _, held, now, _, _, difference in by_function[function]:
            assert now and difference
            loops = reading.known_loops
            own = check.entry.functions[held.function].loops if held else ()
            before = own[held.loop] if held and held.loop is not None and held.loop < len(own) else None
            is_there = now.loop is None or now.loop < len(loops)
            found.append(
                _shown(difference, before, reading if now.loop is None else loops[now.loop]) if is_there else Shown()
            )
        return found

    shown = zip(by_function.values(), sweep(of_function, list(by_function)), strict=True)
    return {finding: each for group, found in shown for finding, each in zip(group, found, strict=True)}
