"""Completion scripts, which shtab writes from the commands' own parsers."""

import shlex
from argparse import ArgumentParser
from typing import Annotated, Literal, NamedTuple

import shtab

from subfloor.arch import cpu_names, gpu_names
from subfloor.cli.main import parser_for
from subfloor.cli.options import Answer
from subfloor.commands import COMMANDS
from subfloor.facts.vocabulary import FACTS
from subfloor.operations.fields import Option

_CPUS = cpu_names()
_GPUS = gpu_names()
# By the word that stands for the value in the help.
_VALUES = {
    "TARGET": [*_CPUS, "native", *_GPUS],
    "CPU": _CPUS,
    "GPU": _GPUS,
    "COMPILER": ["gcc", "clang", "nvcc", "hipcc", "rustc", "nasm", "bundled"],
    "EXPR": [name for name, fact in FACTS.items() if fact.argument is None],
}
_START_ZSH_COMPLETION = "(( $+functions[compdef] )) || { autoload -Uz compinit && compinit }"


class CompletionReport(NamedTuple):
    shell: str
    script: str

    @property
    def status(self) -> int:
        return 0


def _whole_parser() -> ArgumentParser:
    whole = ArgumentParser("subfloor")
    subparsers = whole.add_subparsers()
    for name, command in COMMANDS.items():
        parser = subparsers.add_parser(name, help=command.summary, parents=[parser_for(name)], add_help=False)
        for action in parser._actions:
            action.choices = action.choices or _VALUES.get(str(action.metavar))
            if not action.choices and action.nargs != 0:
                action.complete = shtab.FILE  # type: ignore[attr-defined]
    return whole


class Options(NamedTuple):
    shell: Annotated[Literal["bash", "zsh", "fish"], Option("SHELL", "save it, and source that when the shell starts")]


def answer(options: Options) -> Answer:
    script = shtab.complete(_whole_parser(), options.shell)
    if options.shell == "zsh":  # shtab's script registers itself under eval, and not when it is sourced.
        script = f"{_START_ZSH_COMPLETION}\neval {shlex.quote(script)}"
    return Answer(CompletionReport(options.shell, script), (), script)
