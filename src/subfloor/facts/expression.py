"""Expectations: Python-looking expressions over facts. They are parsed, never executed."""

import ast
import operator
import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from subfloor.facts import Verdict
from subfloor.facts.registry import Fact, Observed, Value, spell
from subfloor.facts.scope import Scope
from subfloor.facts.vocabulary import FACTS
from subfloor.model.errors import SubfloorError, suggestion

MAX_LENGTH, MAX_DEPTH = 4000, 50

_COMPARISONS: dict[type, Callable[[Value, Value], bool]] = {
    ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}  # fmt: skip
_TYPED_BY_EDITORS = str.maketrans(
    {"\u201c": '"', "\u201d": '"', "\u2018": "'", "\u2019": "'", "\u2265": ">=", "\u2264": "<="}
)
_OTHER_LANGUAGES = {"&&": "and", "||": "or", "&": "and", "|": "or", "!": "not", "=>": ">=", "=<": "<=", "=": "=="}


class Question(NamedTuple):
    fact: Fact
    arguments: tuple[str | int, ...]

    def __str__(self) -> str:
        return spell(self.fact.name, *self.arguments)

    @staticmethod
    def checked(name: str, arguments: Sequence[Any]) -> "Question":
        fact = FACTS.get(name)
        if fact is None:
            raise SubfloorError(f"There is no fact named {name}.{suggestion(name, FACTS)} `subfloor facts` lists them.")
        wanted = [type(fact.argument.example)] * (1 + fact.argument.optional) if fact.argument else []
        if list(map(type, arguments)) != wanted[: max(len(arguments), 1)]:
            raise SubfloorError(f"Write it as {fact.usage}.")
        if fact.argument and fact.argument.check:
            fact.argument.check(*arguments)
        return Question(fact, tuple(arguments))


class Outcome(NamedTuple):
    value: Value | None
    deciding: tuple[tuple[Question, Observed], ...] = ()

    @property
    def verdict(self) -> Verdict:
        return "unknown" if self.value is None else "holds" if self.value else "fails"


class Expectation:
    def __init__(self, text: str) -> None:
        self.text = " ".join(text.translate(_TYPED_BY_EDITORS).split())
        if len(self.text) > MAX_LENGTH:
            raise SubfloorError(f"An expectation may be {MAX_LENGTH} characters long. Split this one into several.")
        if not self.text:
            raise SubfloorError("The expectation is empty. Write one such as 'vectorized and not spills'.")
        pieces = re.split(r"""("[^"]*"|'[^']*')""", self.text)
        bare = "".join(pieces[::2])
        pieces[::2] = [piece.lower() for piece in pieces[::2]]
        try:
            with warnings.catch_warnings(action="ignore"):  # Python's own, about text such as `1or`.
                self._tree = ast.parse("".join(pieces).replace("\\", "\\\\"), mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            raise self._error(
                _syntax_hint(bare) or "This is not a complete expression.",
                getattr(error, "offset", 1) or len(self.text) + 1,
            ) from None
        self._questions: dict[ast.expr, Question] = {}
        self._hint = _syntax_hint(bare)
        self._check_condition(self._tree, 0)

    def _error(self, message: str, column: int) -> SubfloorError:
        return SubfloorError(f"{message}\n  {self.text}\n  {' ' * (column - 1)}^")

    def _refuse(self, node: ast.expr, message: str) -> SubfloorError:
        return self._error(message, node.col_offset + 1)

    def _check_condition(self, node: ast.expr, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise self._refuse(node, f"An expectation may nest {MAX_DEPTH} deep. Split this one into several.")
        if isinstance(node, ast.BoolOp):
            for value in node.values:
                self._check_condition(value, depth + 1)
        elif isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            self._check_condition(node.operand, depth + 1)
        elif isinstance(node, ast.Compare):
            sides = [node.left, *node.comparators]
            kinds = [self._check_value(side) for side in sides]
            for position, comparison in enumerate(node.ops):
                pair, names = sides[position : position + 2], kinds[position : position + 2]
                if type(comparison) not in _COMPARISONS:
                    raise self._refuse(pair[1], "Compare with ==, !=, <, <=, > or >=.")
                if not any(side in self._questions for side in pair):
                    raise self._refuse(pair[0], "This compares two constants. Name a fact.")
                numbers = [_constant(side) for side in pair if side not in self._questions]
                if bool in names and (
                    not isinstance(comparison, ast.Eq | ast.NotEq) or any(n not in (0, 1) for n in numbers)
                ):
                    raise self._refuse(pair[0], "This is true or false, not a number. Test it alone, or with `not`.")
                if (
                    float in names
                    and any(side in self._questions and kind is float for side, kind in zip(pair, names, strict=True))
                    and any(n is not None and n > 1 for n in numbers)
                ):
                    raise self._refuse(pair[1], "This fact is a share from 0 to 1. Write 0.5 for 50%.")
        else:
            self._check_value(node)
            if node not in self._questions:
                raise self._refuse(node, "A constant says nothing about the code. Name a fact.")

    def _check_value(self, node: ast.expr) -> type:
        if (constant := _constant(node)) is not None:
            return type(constant)
        name = node.func if isinstance(node, ast.Call) else node
        if not isinstance(name, ast.Name):
            raise self._refuse(
                node, self._hint or "Use facts, numbers, comparisons, `and`, `or`, `not` and parentheses."
            )
        given = [*node.args, *node.keywords] if isinstance(node, ast.Call) else []
        try:
            question = Question.checked(name.id, [a.value if isinstance(a, ast.Constant) else a for a in given])
        except SubfloorError as error:
            raise self._refuse(node, str(error)) from None
        self._questions[node] = question
        return question.fact.kind

    @property
    def questions(self) -> list[Question]:
        return list(self._questions.values())

    def evaluate(self, scope: Scope) -> Outcome:
        return self._evaluate(self._tree, scope)

    def _evaluate(self, node: ast.expr, scope: Scope) -> Outcome:
        if question := self._questions.get(node):
            observed = question.fact.observe(scope, *question.arguments)
            return Outcome(observed.value, ((question, observed),))
        if isinstance(node, ast.BoolOp):
            return _combine(
                [self._evaluate(value, scope) for value in node.values], settles=isinstance(node.op, ast.Or)
            )
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            inner = self._evaluate(node.operand, scope)
            return inner._replace(value=None if inner.value is None else not inner.value)
        if isinstance(node, ast.Compare):
            sides = [self._evaluate(side, scope) for side in (node.left, *node.comparators)]
            links = [
                _compare(_COMPARISONS[type(op)], a, b) for op, a, b in zip(node.ops, sides, sides[1:], strict=False)
            ]
            return _combine(links, settles=False)
        return Outcome(_constant(node))


def _constant(node: ast.expr) -> Value | None:
    if isinstance(node, ast.Name):
        return {"true": True, "false": False}.get(node.id)
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, int | float) else None


def _compare(comparison: Callable[[Value, Value], bool], *sides: Outcome) -> Outcome:
    left, right = ((side.value,) if side.value is not None else side.deciding[0][1].possible for side in sides)
    answers = {comparison(a, b) for a in left for b in right}
    return Outcome(answers.pop() if len(answers) == 1 else None, sides[0].deciding + sides[1].deciding)


def _syntax_hint(bare: str) -> str:
    found = re.search(r"&&?|\|\|?|!(?!=)|=[<>]|(?<![=<>!])=(?!=)", bare)
    return f"Write `{_OTHER_LANGUAGES[found[0]]}` for `{found[0]}`." if found else ""


def _combine(parts: list[Outcome], settles: bool) -> Outcome:
    """Three-valued `and` and `or`: one part that settles it is enough, and otherwise every part must be known."""
    settling = [part for part in parts if part.value is not None and bool(part.value) == settles]
    unknown = [part for part in parts if part.value is None]
    value = settles if settling else None if unknown else not settles
    return Outcome(value, tuple(pair for part in settling or unknown or parts for pair in part.deciding))
