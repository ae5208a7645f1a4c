"""A lock from its text. Indentation, blank lines and comments mean nothing; whatever else is unexpected is refused."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple, get_args

from subfloor.features.lock.records import (
    RULES,
    Held,
    Holds,
    Key,
    Lock,
    LockedFunction,
    LockedInput,
    LockedLoop,
    Recipe,
    Slack,
    parse_slack,
    rule_of,
)
from subfloor.features.lock.writer import FORMAT
from subfloor.model.errors import SubfloorError, suggestion

_WORD = re.compile(r'\s*(?:("(?:\\.|[^"\\])*"|[^\s"#]+)(?=[\s#]|$)|#.*|$)')
_FACT = re.compile(r"(occupancy|vector_loops)\([1-9][0-9]{0,5}\)|(?!occupancy|vector_loops)\w+")
_CONFLICT = re.compile(r"^(<{7}|={7}|>{7}|\|{7})", re.MULTILINE)
_NUMBERS = {int: re.compile(r"[0-9]{1,18}"), float: re.compile(r"[0-9]{1,9}(\.[0-9]+)?")}
_SETTINGS = ("cc", "target", "line", "project", "folder", "block", "dynamic_shared")
_LOOPS = ("loop", "machine-loop", "other-loop")
_SECTIONS = ("slack", "input", "function", "end")


class _Line(NamedTuple):
    number: int
    keyword: str
    words: list[str]
    is_quoted: bool


class _Damage(Exception):
    """Its arguments are the number of a line, and what is wrong there."""


def _lines(text: str) -> Iterator[_Line]:
    for number, line in enumerate(text.split("\n"), 1):
        raw, at = [], 0
        while (found := _WORD.match(line, at)) and found[1]:
            raw.append(found[1])
            at = found.end()
        try:
            words = [json.loads(word) if word[0] == '"' else word for word in raw]
        except ValueError:
            found = None
        if not found:
            raise _Damage(number, "a string is not quoted properly")
        if raw:
            yield _Line(number, words[0].lower(), words[1:], raw[-1][0] == '"')


def _words(line: _Line, *counts: int) -> list[str]:
    if len(line.words) not in counts:
        raise _Damage(line.number, f"'{line.keyword}' has too {'few' if len(line.words) < counts[0] else 'many'} words")
    return line.words


def _value(line: _Line) -> Held:
    kind, (word,) = rule_of(line.keyword).kind, _words(line, 1)
    bare = "" if line.is_quoted else word.lower()
    if bare == "unknown":
        return None
    if kind is frozenset:
        return frozenset(() if bare == "none" else (word,))
    if kind is bool and bare in ("true", "false"):
        return bare == "true"
    if kind is not bool and _NUMBERS[kind].fullmatch(bare):
        return int(bare) if kind is int else float(bare)
    raise _Damage(line.number, f"'{word}' is no value for {line.keyword}")


class _Reader:
    def __init__(self, text: str) -> None:
        self._lines = _lines(text)
        self._last = text.count("\n") + 1
        self._next = self._following()
        self._holds: Holds = "cost"

    def _following(self) -> _Line:
        return next(self._lines, _Line(self._last, "", [], False))

    def _take(self) -> _Line:
        line, self._next = self._next, self._following()
        return line

    def _until(self, *keywords: str) -> Iterator[_Line]:
        while self._next.keyword not in keywords:
            if not self._next.keyword:
                raise _Damage(self._next.number, "it is cut off before its last line, `end`")
            yield self._take()

    def format(self) -> int:
        """Nothing after this line is looked at, since a later format may have other rules."""
        line = self._next
        if line.keyword != "format" or not line.words or not re.fullmatch(r"[1-9][0-9]{0,8}", line.words[0]):
            raise _Damage(line.number, f"it does not start with a line such as `format {FORMAT}`")
        return int(line.words[0])

    def lock(self) -> Lock:
        # Format 2 only adds to format 1, whose inputs go on being held to their counts.
        self._holds = "counts" if _words(self._take(), 1) == ["1"] else "cost"
        slack, inputs = dict[str, Slack](), list[LockedInput]()
        for line in self._until("end"):
            if line.keyword == "input":
                inputs.append(self._input(line))
            elif line.keyword != "slack":
                raise _Damage(line.number, f"'{line.keyword}' is outside any input")
            else:
                try:
                    fact, amount = parse_slack(*re.split(r"\s*=\s*|\s|$", " ".join(line.words), maxsplit=1))
                except SubfloorError as error:
                    raise _Damage(line.number, str(error).rstrip(".")) from None
                if slack.setdefault(fact, amount) != amount:
                    raise _Damage(line.number, f"{fact} has slack twice")
        _words(self._take(), 0)
        if self._next.keyword or self._next.words:
            raise _Damage(self._next.number, "there is more after `end`")
        return Lock(slack, tuple(inputs))

    def _input(self, head: _Line) -> LockedInput:
        settings: dict[str, Any] = {}
        names: dict[str, list[str]] = {"select": [], "compiler": []}
        unread, holds = [], self._holds
        for line in self._until(*_SECTIONS):
            if line.keyword in settings:
                raise _Damage(line.number, f"'{line.keyword}' is given twice")
            if line.keyword in _SETTINGS:
                settings[line.keyword] = _words(line, 1)[0]
            elif line.keyword == "flags":
                settings["flags"] = tuple(line.words)
            elif line.keyword in names:
                names[line.keyword] += _words(line, 1)
            elif line.keyword == "holds":
                if not (ways := [way for way in get_args(Holds) if [way] == line.words]):
                    raise _Damage(line.number, f"an input holds one of {', '.join(get_args(Holds))}")
                holds = ways[0]
            elif line.keyword == "unread":
                target, member = _words(line, 2)
                unread.append((target, member))
            else:
                known = (*_SETTINGS, *names, *_SECTIONS, "flags", "unread", "holds")
                raise _Damage(line.number, f"an input has no '{line.keyword}'.{suggestion(line.keyword, known)}")
        functions = []
        while self._next.keyword == "function":
            functions.append(self._function(self._take()))
        recipe = Recipe(_words(head, 1)[0], select=tuple(names["select"]), **settings)
        entry = LockedInput(recipe, tuple(names["compiler"]), tuple(unread), tuple(functions), holds)
        if not entry.holds_something:
            raise _Damage(head.number, "this input holds no fact")
        return entry

    def _function(self, head: _Line) -> LockedFunction:
        name, on, target, *member = _words(head, 3, 5)
        if [word.lower() for word in (on, *member[:1])] not in (["on"], ["on", "in"]):
            raise _Damage(head.number, "it should read `function NAME on TARGET`")
        own, loops = {"code": ""}, []
        facts = self._facts(own)
        while self._next.keyword in _LOOPS:
            line, marks = self._take(), {"mix": "", "data": "", "lines": ""}
            held = self._facts(marks)
            has_source = line.keyword != "machine-loop"
            loops.append(LockedLoop(_words(line, 1)[0], has_source, held, marks["mix"], marks["data"], marks["lines"]))
            if bool(loops[-1].facts) == (line.keyword == "other-loop"):
                raise _Damage(line.number, f"this {line.keyword} has {'facts' if loops[-1].facts else 'no facts'}")
        if not facts and not any(loop.facts for loop in loops):
            raise _Damage(head.number, "this function has no facts")
        return LockedFunction(Key(target, member[1] if member else "", name), facts, tuple(loops), own["code"])

    def _facts(self, marks: dict[str, str]) -> dict[str, Held]:
        """The lines that the code is known by go into `marks`."""
        facts: dict[str, Held] = {}
        for line in self._until(*_SECTIONS, *_LOOPS):
            fact = line.keyword
            if marks.get(fact):
                raise _Damage(line.number, f"'{fact}' is given twice")
            if fact in marks:
                marks[fact] = _words(line, 1)[0]
                continue
            if not _FACT.fullmatch(fact) or fact.partition("(")[0] not in RULES:
                raise _Damage(line.number, f"'{fact}' is no fact that a lock holds.{suggestion(fact, RULES)}")
            value, before = _value(line), facts.get(fact)
            if isinstance(value, frozenset) and isinstance(before, frozenset) and value and before:
                value |= before
            elif fact in facts:
                raise _Damage(line.number, f"'{fact}' is given twice")
            facts[fact] = value
        return facts


def read(text: str, name: str) -> Lock:
    if conflict := _CONFLICT.search(text):
        number = text.count("\n", 0, conflict.start()) + 1
        raise SubfloorError(
            f"{name} has a merge conflict at line {number}. Keep either side of it, then run `subfloor lock`."
        )
    try:
        reader = _Reader(text)
        if (version := reader.format()) > FORMAT:
            raise SubfloorError(
                f"{name} is in format {version}, which is newer than this subfloor reads ({FORMAT}). Upgrade subfloor."
            )
        return reader.lock()
    except _Damage as damage:
        number, problem = damage.args
        raise SubfloorError(
            f"{name} is damaged at line {number}: {problem if problem[-1] in '.?' else problem + '.'} "
            "Mend it, restore it from version control, or delete it and lock again."
        ) from None
