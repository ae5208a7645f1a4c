"""A lock as text. Equal locks give equal bytes."""

import json
import re
from collections.abc import Iterator, Mapping

from subfloor.features.lock.records import Held, Lock, LockedFunction, LockedInput
from subfloor.model.names import short_name

FORMAT = 2

_HEADER = "# Written by `subfloor lock`. `subfloor check --locked` fails when this code gets costlier."
_BARE = re.compile(r"[\w$%()*+,./:<=>?@\[\]^~-]+", re.ASCII)


def _line(indent: int, keyword: str, *words: str) -> str:
    return "  " * indent + " ".join((keyword, *(w if _BARE.fullmatch(w) else json.dumps(w) for w in words)))


def _readable(symbol: str) -> str:
    """A comment, so that the file's meaning does not rest on a demangler."""
    name = short_name(symbol) if symbol.isascii() and symbol.startswith(("_Z", "__Z", "?")) else symbol
    return "" if name == symbol else f"  # {json.dumps(name[:200])[1:-1]}"


def spelled(value: Held) -> str:
    if isinstance(value, frozenset):
        return " ".join(sorted(value)) or "none"
    if isinstance(value, float):
        return f"{value:.4f}".rstrip("0").rstrip(".")
    return "unknown" if value is None else str(value).lower()


def _facts(indent: int, facts: Mapping[str, Held]) -> Iterator[str]:
    for fact, value in sorted(facts.items()):
        if isinstance(value, frozenset) and value:
            # One member to a line, for a diff to show; quoted where it would read as the lack of any.
            for name in sorted(value):
                line = f'{_line(indent, fact)} "{name}"' if name in ("none", "unknown") else _line(indent, fact, name)
                yield line + _readable(name)
        else:
            yield _line(indent, fact, spelled(value))


def _function(function: LockedFunction) -> list[str]:
    target, member, name = function.key
    # At the margin, git takes this line as the heading of each hunk below it.
    lines = ["", _line(0, "function", name, "on", target, *(("in", member) if member else ())) + _readable(name)]
    lines += [_line(1, "code", function.code)] if function.code else []
    lines += _facts(1, function.facts)
    for loop in function.loops:
        keyword = "other-loop" if not loop.facts else "loop" if loop.has_source else "machine-loop"
        lines += [_line(1, keyword, loop.label), *_facts(2, loop.facts)]
        marks = {"data": loop.data, "mix": loop.mix, "lines": loop.lines}
        lines += [_line(2, name, words) for name, words in marks.items() if words]
    return lines


def _input(entry: LockedInput) -> list[str]:
    recipe = entry.recipe
    lines = ["", _line(0, "input", recipe.path)]
    settings = {
        key: getattr(recipe, key) for key in ("cc", "target", "line", "project", "folder", "block", "dynamic_shared")
    }
    lines += [_line(1, key, value) for key, value in settings.items() if value is not None]
    lines += [_line(1, "flags", *recipe.flags)] if recipe.flags else []
    lines += [_line(1, "select", name) for name in recipe.select]
    lines += [_line(1, "compiler", name) for name in entry.compilers]
    lines += [_line(1, "unread", *part) for part in entry.unread]
    lines += [_line(1, "holds", entry.holds)] if entry.holds != "cost" else []
    # Those of one name stay in the order of their addresses, which may be all that tells them apart.
    for function in sorted(entry.functions, key=lambda function: function.key):
        lines += _function(function)
    return lines


def write(lock: Lock) -> str:
    lines = [_HEADER, f"format {FORMAT}"]
    lines += [_line(0, "slack", fact, str(slack)) for fact, slack in sorted(lock.slack.items())]
    for _, entry in sorted((entry.recipe.identity, _input(entry)) for entry in lock.inputs):
        lines += entry
    return "\n".join([*lines, "", "end", ""])
