"""What a remedy proposes, and a source file with some of those applied."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

Assumption = Literal[
    "no-overlap", "reorder-floats", "no-errno", "in-bounds", "contiguous", "aligned", "no-interposition",
    "known-instances", "readable", "contract-floats",
]  # fmt: skip

MARK = "\0"
"""Stands in an edit's text before each loop of which the expectation must hold."""


class Edit(NamedTuple):
    start: int
    end: int
    text: str


class Change(NamedTuple):
    """One step. Whoever proposes it has shown that it keeps the program's meaning, under what it assumes."""

    remedy: str
    summary: str  # What it does, as an order: "Split the loop in two".
    edits: tuple[Edit, ...] = ()
    flags: tuple[str, ...] = ()
    assumes: frozenset[Assumption] = frozenset()
    is_hint: bool = False  # A flag or a pragma, after which the loop is not rewritten again.
    leads_to: tuple[str, ...] = ()  # If it only prepares for them, the remedies of which one must follow.
    is_general: bool = False  # In a template, it is safe whatever the arguments are.
    is_proved: bool = False  # It does the same operations, in an order that keeps every dependence.
    is_second_choice: bool = False  # Another of about its size does the same, and is more usual.


def edited(text: str, edits: Iterable[Edit], start: int = 0, end: int | None = None) -> str:
    """The part of a text from `start` to `end`, with the edits that lie in it."""
    pieces, end = [], len(text) if end is None else end
    for edit in sorted(dict.fromkeys(edits), key=lambda edit: (edit.start, edit.end)):
        if start <= edit.start and edit.end <= end:
            pieces += [text[start : edit.start], edit.text]
            start = edit.end
    return "".join([*pieces, text[start:end]])


def _moved(offset: int, edits: Sequence[Edit], is_end: bool) -> int:
    """What is put in just at the offset comes after a start, and before an end."""
    before = (e for e in set(edits) if e.end < offset or (e.end == offset and (is_end or e.start < offset)))
    return offset + sum(len(edit.text.replace(MARK, "")) - (edit.end - edit.start) for edit in before)


class Draft(NamedTuple):
    text: str
    marks: tuple[int, ...] = ()  # Where the loops start of which the expectation must hold.
    changes: tuple[Change, ...] = ()

    @property
    def flags(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(flag for change in self.changes for flag in change.flags))

    @property
    def assumes(self) -> frozenset[Assumption]:
        return frozenset(what for change in self.changes for what in change.assumes)

    @property
    def remedy(self) -> str:
        return ", ".join(dict.fromkeys(change.remedy for change in self.changes))

    def line_of(self, offset: int) -> int:
        return self.text.count("\n", 0, offset) + 1

    def after(self, change: Change) -> "Draft":
        kept = (mark for mark in self.marks if not any(edit.start <= mark < edit.end for edit in change.edits))
        marked = edited(self.text, [*change.edits, *(Edit(mark, mark, MARK) for mark in kept)])
        marks, offset = [], 0
        for piece in marked.split(MARK)[:-1]:
            marks.append(offset := offset + len(piece))
        return Draft(marked.replace(MARK, ""), tuple(dict.fromkeys(marks)), (*self.changes, change))

    def moved(self, offset: int, is_end: bool = False) -> int:
        """Where an offset of the text before any change is now."""
        for change in self.changes:
            offset = _moved(offset, change.edits, is_end)
        return offset
