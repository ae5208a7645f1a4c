"""Which way a branch can go on one path, given constants and the branches before it.

Code that saves a register under a condition and restores it under the same one has paths that never run.
"""

from collections.abc import Sequence
from typing import Any

from subfloor.analysis.abi.evaluation import comparison, evaluate
from subfloor.analysis.abi.state import State
from subfloor.analysis.abi.values import Kind, Test, Value
from subfloor.model.bits import signed
from subfloor.model.instruction import Instruction
from subfloor.model.semantics import FLAGS, Condition, Op, Operation, Register, Relation

# How two numbers can compare, one bit each: equal; then less or greater with a sign, and below or above without.
_EQUAL, _LESS_BELOW, _LESS_ABOVE, _GREATER_BELOW, _GREATER_ABOVE = 1, 2, 4, 8, 16
_ANY = 31
_LESS, _BELOW = _LESS_BELOW | _LESS_ABOVE, _LESS_BELOW | _GREATER_BELOW
_HOLDS = {
    Relation.EQUAL: _EQUAL,
    Relation.LESS: _LESS,
    Relation.LESS_OR_EQUAL: _LESS | _EQUAL,
    Relation.BELOW: _BELOW,
    Relation.BELOW_OR_EQUAL: _BELOW | _EQUAL,
}
_BY_SIGN = {Relation.LESS: 0, Relation.NEGATIVE: 0, Relation.LESS_OR_EQUAL: 1}  # Each holds below this result.

_FLAGS = FLAGS.name

Decided = dict[Any, int]
"""For each test on the path, the outcomes that are still possible."""


def _condition(branch: Instruction) -> Condition | None:
    transfer = branch.transfer
    return transfer.when if transfer and isinstance(transfer.when, Condition) else None


def _outcome(test: Test) -> int | None:
    left, right = test.left, test.right
    if not (isinstance(left, Value) and isinstance(right, Value) and left.kind in (Kind.NUMBER, Kind.STACK)):
        return None
    if left.base != right.base:  # An object's addresses are made up, so they do not compare with numbers.
        return None
    half = 1 << test.bits - 1
    shift = 0 if left.kind is Kind.NUMBER else half // 2
    a, b = ((value.offset + shift) % (2 * half) for value in (left, right))
    if a == b:
        return _EQUAL
    if a ^ half < b ^ half:
        return _LESS_BELOW if a < b else _LESS_ABOVE
    return _GREATER_BELOW if a < b else _GREATER_ABOVE


def _small(test: Test) -> int | None:
    """The number that is tested, if it is too near zero to have come of an overflow."""
    if not isinstance(test.left, Value) or test.left.base != (Kind.NUMBER, ""):
        return None
    result = signed(test.left.offset, test.bits)
    return result if abs(result) < 1 << test.bits // 2 else None


def ways(branch: Instruction, state: State, decided: Decided) -> dict[bool, Decided]:
    """Taken or not, where that is possible, with what is known then."""
    condition = _condition(branch)
    test = comparison(condition.flags, state, branch) if condition else None
    if not condition or not test:
        return {True: decided, False: decided}
    asked = min(condition.relation, condition.relation.opposite)
    if test.only_zero and asked in _BY_SIGN and (result := _small(test)) is not None:
        return {(result < _BY_SIGN[asked]) == (asked is condition.relation): decided}
    is_ordered = asked in _HOLDS and (asked is Relation.EQUAL or not test.only_zero)
    key, holds = (test._replace(only_zero=False), _HOLDS[asked]) if is_ordered else ((test, asked), _EQUAL)
    taken = holds if asked is condition.relation else _ANY ^ holds
    if is_ordered and (outcome := _outcome(test)):
        return {bool(outcome & taken): decided}
    possible = decided.get(key, _ANY)
    return {way: decided | {key: left} for way, left in ((True, possible & taken), (False, possible & ~taken)) if left}


def probed_to(code: Sequence[Instruction], first: int, at: int, state: State) -> dict[bool, Value]:
    """A loop that lowers the stack a page at a time ends when it equals a limit: on which way, and that limit."""
    last = branch = code[at]
    if _FLAGS in branch.reads:
        while at > first and not last.writes:
            last = code[at := at - 1]
        last = last if last.writes else branch
    if state.convention.stack_pointer not in last.reads:
        return {}
    pointer, condition = Register(state.convention.stack_pointer, 64), _condition(branch)
    if not condition or condition.relation not in (Relation.EQUAL, Relation.NOT_EQUAL):
        return {}
    flags = condition.flags
    if last.writes == (FLAGS.name,) and last.statements:
        flags = last.statements[0].value
    if not isinstance(flags, Operation) or flags.op is not Op.COMPARE or pointer not in flags.operands:
        return {}
    limit = evaluate(flags.operands[flags.operands[0] == pointer], state, branch)
    return {condition.relation is Relation.EQUAL: limit} if limit and limit.kind is Kind.STACK else {}
