"""The Python interface."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from subfloor import loading
from subfloor.facts.evidence import compiled
from subfloor.facts.expression import Expectation, Question
from subfloor.facts.scope import Scope
from subfloor.facts.selection import Selector
from subfloor.features.check.judge import Demand, Judge
from subfloor.features.check.launched import launched
from subfloor.host.shell_words import split_words
from subfloor.model.errors import SubfloorError
from subfloor.model.launch import parse_launch
from subfloor.model.program import Function, Input
from subfloor.model.wording import listed
from subfloor.operations.inspect import describe, facts_of
from subfloor.views import check as check_view
from subfloor.views.html import fragment
from subfloor.views.inspect import function_rows
from subfloor.views.text import Row, build_rows, more, plain, row

__all__ = ["Code", "Program", "SubfloorError", "Verdict", "load"]

_SHOWN = 20


@dataclass(frozen=True)
class Verdict:
    """The answer to an expectation. It is true only when the expectation holds."""

    verdict: Literal["holds", "fails", "unknown"]
    evidence: str
    _rows: Sequence[Row] = field(default=(), repr=False, compare=False)

    def _repr_html_(self) -> str:
        return fragment(self._rows or [row(line) for line in self.evidence.split("\n")])

    def __bool__(self) -> bool:
        return self.verdict == "holds"

    def __str__(self) -> str:
        return self.evidence


class Code:
    """One or more functions, or a source loop in them. Get one from a `Program`."""

    def __init__(
        self, selector: Selector, functions: Sequence[Function], is_open: bool, line: str | None = None
    ) -> None:
        self._selector = selector
        self._functions = functions
        self._is_open = is_open
        self._line = line

    def __repr__(self) -> str:
        names = listed((f"{function.short_name} ({function.target})" for function in self._functions), 3)
        return f"<subfloor.Code {names}{f', line {self._line}' if self._line else ''}>"

    def __len__(self) -> int:
        return len(self._functions)

    def __iter__(self) -> Iterator["Code"]:
        """Each function, for each target, on its own."""
        self._selector.foresee(self._functions)
        return (Code(self._selector, [function], False, self._line) for function in self._functions)

    def _scopes(self) -> list[Scope]:
        return [scope for scopes in self._selector.scopes(self._functions, self._line) for scope in scopes]

    def _only(self) -> Scope:
        scopes = self._scopes()
        if len(scopes) != 1:
            raise SubfloorError(
                f"{self!r} is {len(scopes)} pieces of code, not one. Iterate over it, or narrow it down."
            )
        return scopes[0]

    @property
    def name(self) -> str:
        """The demangled name."""
        return self._only().function.name

    @property
    def symbol(self) -> str:
        return self._only().function.symbol

    @property
    def target(self) -> str:
        return self._only().function.target.name

    @property
    def facts(self) -> dict[str, bool | int | float | None]:
        """Every fact that takes no argument. None is unknown."""
        return facts_of(self._only())

    def fact(self, name: str, *arguments: str | int) -> bool | int | float | None:
        """One fact, as in `fact("count", "vfmadd*")`. None is unknown."""
        question = Question.checked(name, arguments)
        return question.fact.observe(self._only(), *question.arguments).value

    def loop(self, line: int | str) -> "Code":
        """The source loop whose keyword is on this line; "FILE:LINE" for one in a header."""
        scopes = [scope for found in self._selector.scopes(self._functions, str(line)) for scope in found]
        return Code(self._selector, list(dict.fromkeys(scope.function for scope in scopes)), self._is_open, str(line))

    def check(self, expectation: str) -> Verdict:
        """Over several functions or targets, it holds only if it holds for each."""
        judge = Judge(_SHOWN)
        judge.add(self._selector, Demand([Expectation(expectation)], self._functions, self._line, self._is_open))
        status, rows = judge.report.status, list(check_view.rows(judge.report, _SHOWN))
        return Verdict("holds" if status == 0 else "fails" if status == 1 else "unknown", plain(rows), rows)

    def expect(self, expectation: str) -> None:
        """Raise AssertionError, with the evidence, unless the expectation holds. Unknown does not pass."""
        __tracebackhide__ = True
        verdict = self.check(expectation)
        if not verdict:
            raise AssertionError(verdict.evidence)

    def report(self, *, asm: bool = False, syntax: Literal["intel", "att"] = "intel") -> str:
        """What `subfloor inspect` prints."""
        return plain(self._rows(syntax if asm else None))

    def _rows(self, syntax: Literal["intel", "att"] | None = None) -> list[Row]:
        scopes = self._scopes()
        if not self._line:  # A parallel loop is in a function of its own.
            scopes = [part for scope in scopes for part in (scope, *scope.pieces)]
        return [line for scope in scopes for line in function_rows(describe(self._selector, scope, syntax))]

    def _repr_html_(self) -> str:
        """In a notebook."""
        rows = Code(self._selector, self._functions[:_SHOWN], self._is_open, self._line)._rows()
        left = len(self._functions) - _SHOWN
        return fragment([*rows, *[more(left, "function", "Pick one by its name.")] * (left > 0)])


class Program:
    """The machine code of one input. Get one from `load`."""

    def __init__(self, selector: Selector) -> None:
        self._selector = selector

    def __repr__(self) -> str:
        return f"<subfloor.Program {self._selector.program.path}>"

    def _repr_html_(self) -> str:
        return self.functions._repr_html_() + fragment(build_rows(compiled(self._selector.program.build)))

    def __getitem__(self, name: str) -> Code:
        """The functions that a name or glob matches, as for `-f`. Raises SubfloorError if there are none."""
        functions = self._selector.wholes([name])
        return Code(self._selector, functions, self._selector.is_open([name], functions))

    def __contains__(self, name: str) -> bool:
        try:
            return bool(self._selector.functions([name]))
        except SubfloorError:
            return False

    def __iter__(self) -> Iterator[Code]:
        return iter(self.functions)

    @property
    def functions(self) -> Code:
        """All of them."""
        return Code(self._selector, self._selector.wholes([]), True)

    @property
    def compiler(self) -> str | None:
        """The compiler, its version and its flags; None for a file that was already built."""
        build = self._selector.program.build
        return str(build) if build else None

    @property
    def unread(self) -> list[str]:
        """The parts of the input that could not be opened, each with the reason."""
        return [f"{part.where}: {part.reason}" for part in self._selector.program.unread]


def load(
    path: str | os.PathLike[str] | object,
    *,
    signature: str | None = None,
    flags: str | Sequence[str] = (),
    target: str | None = None,
    cc: str | None = None,
    project: str | os.PathLike[str] | Literal[False] | None = None,
    block: int | Sequence[int] | None = None,
    dynamic_shared: int | None = None,
) -> Program:
    """Read a built file, source, or a live Numba function or Triton kernel.

    `signature` is as for `--signature`. With it a `.py` file is imported, which runs it.
    `project` is a compile_commands.json or its folder. By default one is looked for; False uses none.
    `block` and `dynamic_shared` say how its kernels are launched.
    """
    words = split_words(flags, "flags") if isinstance(flags, str) else tuple(flags)
    if not isinstance(path, str | os.PathLike):
        from subfloor.loading.live import load_live

        if cc or project:
            raise SubfloorError("A live function is compiled in this process, so cc and project cannot apply.")
        return Program(Selector(load_live(path, signature, target, words)))
    words = (f"--signature={signature}", *words) if signature else words
    database = None if project is None else "" if project is False else os.fspath(project)
    given = Input(os.fspath(path), cc, target, words, database, launch=parse_launch(block, dynamic_shared))
    return Program(launched(loading.load(given), given))
