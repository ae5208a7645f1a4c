"""Print the public interface, one promise to a line. tests/interface.txt holds those of every release.

After adding to it: python scripts/interface.py > tests/interface.txt. A change that removes a line breaks a promise.
"""

import inspect
import typing
from collections.abc import Iterator
from importlib import import_module

import subfloor
from subfloor import kernels
from subfloor.cli.main import COMMANDS, parser_for
from subfloor.facts import FACTS
from subfloor.model.target import Target
from subfloor.operations.gpu_timing import Estimate
from subfloor.web.app import jobs

REPORTS = {
    "inspect": "operations.inspect.InspectReport",
    "check": "operations.check.CheckReport",
    "check --locked": "operations.locked.LockedReport",
    "diff": "operations.diff.DiffReport",
    "lock": "operations.lock.LockReport",
    "audit": "operations.audit.AuditReport",
    "explain": "operations.explain.ExplainReport",
    "run": "operations.run.RunReport",
    "call": "operations.call.CallReport",
    "bench": "operations.bench.BenchReport",
    "profile": "operations.profile.ProfileReport",
    "profile of a GPU": "operations.gpu_profile.GpuProfileReport",
    "superopt": "operations.superopt.SuperoptReport",
    "prove": "operations.prove.ProveReport",
    "agent": "tools.agent.AgentReport",
    "doctor": "operations.doctor.DoctorReport",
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
            if inspect.isfunction(thing):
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


def promises() -> list[str]:
    lines = [*_python(), *_commands(), *(f"fact {fact.usage}: {fact.kind.__name__}" for fact in FACTS.values())]
    for command, place in REPORTS.items():
        module, _, name = place.rpartition(".")
        lines += _fields(f"json {command}: ", getattr(import_module(f"subfloor.{module}"), name))
    for job in jobs():
        request = next(iter(typing.get_type_hints(job.answer).values()))
        lines += [f"route {job.path}", *_fields(f"route {job.path} takes ", request)]
    return list(dict.fromkeys(lines))


if __name__ == "__main__":
    print("\n".join(promises()))
