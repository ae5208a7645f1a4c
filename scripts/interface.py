"""Add to tests/interface.txt what the manual has come to promise. A change that removes a line breaks a promise."""

import inspect
import re
import typing
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

import subfloor
from subfloor import kernels
from subfloor.cli.main import parser_for
from subfloor.commands import COMMANDS
from subfloor.facts.vocabulary import FACTS
from subfloor.features.inspect.gpu_timing import Estimate
from subfloor.model.target import Target

ROOT = Path(__file__).resolve().parent.parent
# Each report, with the sections of docs/json.md that describe it. Only the fields that those name are promised.
REPORTS = {
    "inspect": ("operations.inspect.InspectReport", ["inspect", "check"]),
    "check": ("operations.check.CheckReport", ["check"]),
    "check --locked": ("operations.locked.LockedReport", ["check --locked", "check"]),
    "diff": ("operations.diff.DiffReport", ["diff", "inspect"]),
    "audit": ("operations.audit.AuditReport", ["audit"]),
    "explain": ("operations.explain.ExplainReport", ["explain"]),
    "run": ("operations.run.RunReport", ["run"]),
    "call": ("operations.call.CallReport", ["call"]),
    "bench": ("operations.bench.BenchReport", ["bench"]),
    "profile": ("operations.profile.ProfileReport", ["profile", "inspect", "check"]),
    "superopt": ("operations.superopt.SuperoptReport", ["superopt"]),
    "agent": ("agent.agent.AgentReport", ["agent"]),
}


def _callable(name: str, function: typing.Any) -> Iterator[str]:
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        place = "" if parameter.kind is parameter.KEYWORD_ONLY else f" at {position}"
        default = "" if parameter.default is parameter.empty else f" = {parameter.default!r}"
        yield from [] if parameter.name == "self" else [f"python {name}: {parameter.name}{place}{default}"]


def _python() -> Iterator[str]:
    for module in (subfloor, kernels):
        for name in module.__all__:
            thing, name = getattr(module, name), f"{module.__name__}.{name}"
            yield f"python {name}"
            if inspect.isroutine(thing):  # Some kernels are built-in functions once they are compiled.
                yield from _callable(name, thing)
            members = {**vars(thing), **getattr(thing, "__annotations__", {})} if inspect.isclass(thing) else {}
            for member in sorted(member for member in members if not member.startswith("_")):
                yield f"python {name}.{member}"
                if inspect.isfunction(members[member]):
                    yield from _callable(f"{name}.{member}", members[member])


def _commands() -> Iterator[str]:
    for command in COMMANDS:
        yield f"command {command}"
        for action in parser_for(command)._actions:
            for flag in (flag for flag in action.option_strings if flag not in ("-h", "--help")):
                yield f"command {command} {flag}{' VALUE' * (action.nargs != 0)}"
                yield from (f"command {command} {flag} {choice}" for choice in action.choices or ())


def _fields(path: str, kind: typing.Any, within: tuple[type, ...] = ()) -> Iterator[str]:
    if hasattr(kind, "_fields") and kind is not Target and kind not in within:
        # A listing imports its GPU estimate only for type checkers.
        names = {"Estimate": Estimate} | vars(import_module(kind.__module__))
        for name, inner in typing.get_type_hints(kind, localns=names).items():
            yield f"{path}.{name}"
            yield from _fields(f"{path}.{name}", inner, (*within, kind))
    for inner in typing.get_args(kind):
        yield from _fields(path, inner, within)


def _named_in(headings: list[str]) -> set[str]:
    """The words that those sections set as code."""
    sections = dict(part.split("\n", 1) for part in (ROOT / "docs" / "json.md").read_text().split("\n## "))
    text = "".join(sections[heading] for heading in headings)
    return set(re.findall(r"\w+", " ".join(re.findall(r"`([^`]+)`", text))))


def _json() -> dict[str, bool]:
    """Each field, with whether the manual names it."""
    fields = {}
    for command, (place, headings) in REPORTS.items():
        module, _, name = place.rpartition(".")
        report, named = getattr(import_module(f"subfloor.{module}"), name), _named_in(headings)
        fields |= {f"json {command}: {path}": named >= set(path.split(".")[1:]) for path in _fields("", report)}
    return fields


def offered() -> dict[str, bool]:
    """All that a program could rely on, one thing to a line, with whether it is promised."""
    facts = (f"fact {fact.usage}: {fact.kind.__name__}" for fact in FACTS.values())
    return dict.fromkeys([*_python(), *_commands(), *facts], True) | _json()


if __name__ == "__main__":
    record = ROOT / "tests" / "interface.txt"
    pinned, now = record.read_text().splitlines(), offered()
    kept = [line for line, is_promised in now.items() if is_promised or line in pinned]
    record.write_text("".join(f"{line}\n" for line in dict.fromkeys(kept + pinned)))
