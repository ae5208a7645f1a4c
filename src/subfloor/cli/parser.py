"""A command line's flags, help and validation, from the fields of typed records."""

import os
import re
from argparse import Action, ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Literal, NoReturn, get_args, get_origin

from subfloor.model.errors import SubfloorError, suggestion
from subfloor.operations.fields import Field, Option, fields_of, is_record, without_none

_NEGATIVE = re.compile(r"-(\.?\d|inf)", re.IGNORECASE)
_REST = "--"


class _Value(Action):
    """One value. Text is refused a second time: if the last won, what the first asked would pass unchecked."""

    def __init__(self, *arguments: Any, field: Field, option: Option, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self._option, self._is_single = option, field.hint == str | None

    def __call__(self, parser: ArgumentParser, namespace: Namespace, value: Any, flag: str | None = None) -> None:
        bounds, before = self._option.bounds, getattr(namespace, self.dest)
        if bounds and not bounds.admits(value):
            parser.error(f"{flag} must be {bounds}")
        if self._is_single and before not in (None, value):
            if not self._option.is_list:
                parser.error(f"{flag} takes one value. Run the command once for each")
            value = f"{before},{value}"
        setattr(namespace, self.dest, value)


def _described(record: Any) -> Iterator[tuple[Field, Option]]:
    for field in fields_of(record):
        if field.option and field.option.usage:
            yield field, field.option
        elif _is_group(field):
            yield from _described(field.hint)


def _is_group(field: Field) -> bool:
    """A record of options within another."""
    return not field.option and is_record(field.hint) and any(_described(field.hint))


def _settings(field: Field, option: Option, is_flag: bool) -> dict[str, Any]:
    hint, said = without_none(field.hint), option.help.replace("%", "%%")
    if hint is bool:
        action = {None: BooleanOptionalAction, False: "store_true", True: "store_false"}[field.default]
        return {"action": action, "default": field.default, "help": said}
    settings: dict[str, Any] = {"default": field.default, "help": said}
    if get_origin(hint) is tuple:
        hint, settings["default"] = get_args(hint)[0], []
        if not is_flag:
            return settings | {"nargs": "+" if field.is_required else "*"}
        nargs = len(hint._fields) if is_record(hint) else None
        settings |= {"action": "append", "nargs": nargs, "help": f"{said}; repeatable"}
    elif is_flag:
        settings["action"] = partial(_Value, field=field, option=option)
        if field.default and "(default" not in said:
            settings["help"] = f"{said} (default: {field.default})"
    elif not field.is_required:
        settings["nargs"] = "?"
    if get_origin(hint) is Literal:
        return settings | {"choices": get_args(hint), "type": str.lower}
    return settings | ({"type": hint} if hint in (int, float) else {})


class Parser(ArgumentParser):
    """Fields of one name in several records must be the same option."""

    def __init__(self, prog: str, records: Sequence[Any] = (), **settings: Any) -> None:
        super().__init__(prog, allow_abbrev=False, **settings)
        self._rest = ""  # The field that takes what follows `--`.
        self._verbatim: list[str] = []
        self._takes_numbers = False
        described = {field.name: (field, option) for record in records for field, option in _described(record)}
        # Of the words without a flag, those that may be left out come last.
        for field, option in sorted(described.values(), key=lambda pair: not pair[0].is_required):
            self._add(field, option)

    def _add(self, field: Field, option: Option) -> None:
        if option.usage == _REST:
            self._rest, self.epilog = field.name, f"Everything after -- {option.help}."
            return
        flags = [word for word in option.usage.split() if word.startswith("-")]
        settings, names = _settings(field, option, bool(flags)), option.usage.split()[len(flags) :]
        if flags:
            settings["dest"] = field.name
        if names and "choices" not in settings:
            settings["metavar"] = tuple(names) if flags and names[1:] else " ".join(names)
        self.add_argument(*flags or [field.name], **settings)
        self._verbatim += flags * option.is_verbatim
        self._takes_numbers |= option.is_verbatim and not flags

    def error(self, message: str) -> NoReturn:
        if message.startswith("unrecognized arguments: -"):
            word = message.split()[2].partition("=")[0]
            is_long = word.startswith("--")
            message += "." + (
                suggestion(word, self._option_string_actions) if is_long else " Compiler flags go after --."
            )
        elif message.startswith("unrecognized arguments: ") and os.path.exists(message.split()[2]):
            message += ". That is one input too many. Name a folder of built files, or list sources in subfloor.toml."
        elif found := re.fullmatch(r"argument (\S+): invalid (int|float) value: (.*)", message):
            message = f"{found[1]} takes a {'whole ' * (found[2] == 'int')}number, not {found[3]}"
        raise SubfloorError(f"{message.rstrip('.')}{'' if message.endswith('?') else '.'} See `{self.prog} --help`.")

    def _glued(self, words: Sequence[str]) -> list[str]:
        """argparse takes the -O2 of `--left -O2` for an option of its own."""
        joined: list[str] = []
        for word in words:
            if joined and joined[-1] in self._verbatim and not word.startswith((*self._verbatim, "--json")):
                joined[-1] += f"={word}"
            else:
                joined.append(word)
        return joined

    def read(self, words: Sequence[str]) -> dict[str, Any]:
        """The value of each field, by name."""
        split = words.index(_REST) if _REST in words else len(words)
        own, rest = self._glued(words[:split]), words[split + 1 :]
        if self._takes_numbers:  # argparse takes -1e3 for an option, and a word with a space for a value.
            values = self.parse_intermixed_args([f" {word}" if _NEGATIVE.match(word) else word for word in own])
        else:
            values = self.parse_args(own)
        if rest and not self._rest:
            self.error("This command compiles nothing, so it takes no compiler flags")
        return {**vars(values), self._rest: list(rest)}


def filled(record: Any, values: dict[str, Any]) -> "partial[Any]":
    """What makes the record, given the fields that the command line has no word for."""
    given = {}
    for field in fields_of(record):
        if _is_group(field):
            given[field.name] = filled(field.hint, values)()
        elif field.option and field.option.usage:
            value = values[field.name]
            if isinstance(value, list):
                item = get_args(field.hint)[0]
                value = tuple(item(*words) for words in value) if is_record(item) else tuple(value)
            given[field.name] = value
    return partial(record, **given)
