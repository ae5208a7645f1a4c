"""Branches that guard an index: those with a side from which every path ends in an index or slice failure.

A failure is told by its routine's name, by the message or exception that it is handed, or by reading the routine.
"""

import re
from collections.abc import Iterator
from enum import IntEnum
from functools import cached_property, lru_cache
from typing import NamedTuple

from subfloor.analysis.abi.code import Code
from subfloor.analysis.body import Body
from subfloor.analysis.control.jump_tables import fixed_load, load_behind, sources
from subfloor.analysis.control.recovery import Call
from subfloor.analysis.flow.graph import Block
from subfloor.analysis.solver import Solution
from subfloor.model.errors import Unknown
from subfloor.model.grouping import grouped
from subfloor.model.instruction import Flow
from subfloor.model.names import short_name
from subfloor.model.no_return import is_known_not_to_return
from subfloor.model.semantics import Condition, Relation

_MAX_DEPTH = 3
_MAX_RUN = 8  # Blocks.
_ROUTINES = re.compile(
    r"core::(panicking::panic_bounds_check|(slice|str)::\S*(index|slice_error|len_mismatch)\w*_fail)\S*"
    r"|alloc::vec::.*::(swap_remove|remove|insert|split_off)::assert_failed\S*"
    r"|runtime\.(goP|p)anic(Index|Slice|Extend|Bounds)\S*"
    r"|std::(__\w+::)?(__throw_out_of_range\w*|out_of_range::out_of_range|_Xout_of_range|.*::_X(ran|range))(\[.*)?"
    r"|__ubsan_handle_out_of_bounds\w*|__Pyx_RaiseBufferIndexError\S*"
)
_NAMED_FOR_IT = re.compile(
    r"out_?of_?(bounds|range)|(?<![a-z])oob(?![a-z])|(index|bounds?|subscript)_?(check_?)?(fail|err|panic|viol)"
    r"|(bad|invalid|panic|throw|raise|fail)_?(index|bounds|subscript)",
    re.IGNORECASE,
)
_RAISES = re.compile(r"_?(PyErr_(Format|Set\w+)|__Pyx_Raise)\S*")
_EXCEPTIONS = re.compile(r"_*(imp_)?(PyExc_IndexError|ZTISt12out_of_range|pyx_builtin_IndexError)(@.*)?")
# Rust's messages have no end mark, so what tells a message must come at its start.
_MESSAGES = re.compile(
    rb"[^\0]?(range (start|end) index |slice index starts at |(start |end )?byte index |mid > len)"
    rb"|[^\0]?(\S+ ){0,3}(index|subscript|slice|substring)\b[ -~]{0,60}(out of|outside|(below|above) \w+ bound)"
    rb"|[ -~]*<=? ?[\w>.:*()-]*((size|length|extent|rows|cols)\(\)|\b_Nm\b)",
    re.IGNORECASE,
)
_PICKLED = re.compile(rb"\x80.{0,32}builtins.{0,8}IndexError", re.DOTALL)  # Numba returns a status beside this.
_NUMBER_PARSERS = re.compile(rb"sto(i|u?ll?|f|l?d)\0")  # They throw out_of_range too.
_GIVES_NO_REASON = re.compile(r"_?abort|std::terminate")
_CHECKED_ACCESS = re.compile(r"(operator\[\]|::at)(\[abi:\w+\])?$|__clang_trap_msg.*(out.of.(bounds|range)|index)")
_UNSIGNED = (Relation.BELOW, Relation.BELOW_OR_EQUAL, Relation.ABOVE, Relation.ABOVE_OR_EQUAL)


class Fate(IntEnum):
    """Where paths end. Several paths have the least of their fates."""

    OTHER = 0
    UNEXPLAINED = 1  # In a failure that does not say what went wrong.
    BAD_INDEX = 2


_STOP = Flow.STOP


class Check(NamedTuple):
    at: int
    is_sure: bool


def _spellings(symbol: str) -> list[str]:
    name = short_name(symbol.partition("@")[0])
    return [name, name[1:]] if name.startswith("_") else [name]


@lru_cache(maxsize=1 << 12)
def _is_telling(symbol: str) -> bool:
    return any(_ROUTINES.fullmatch(name) or _RAISES.fullmatch(name) for name in _spellings(symbol))


def checks_in(body: Body) -> list[Check]:
    return body.noted(_sorted_checks)


def _sorted_checks(body: Body) -> list[Check]:
    return sorted(Failures(body).checks())


class Failures:
    def __init__(self, body: Body, depth: int = 0) -> None:
        self._body, self._unit, self._depth = body, body.unit, depth
        self._control = body.sure_control
        self._calls = self._control.call_at

    def checks(self) -> Iterator[Check]:
        """Each conditional branch that is a bounds check, or may be one."""
        if not any(map(self._may_fail, self._control.graph.reachable)):
            return
        for block in self._control.graph.reachable:
            branch = self._body.code[block.last]
            if branch.flow is not Flow.JUMP or not branch.conditional:
                continue
            sides = [self.fates[side] for side in block.successors]
            if tail_call := self._calls.get(block.last):
                sides.append(self._of_call(tail_call, [block]) or Fate.OTHER)
            fate = max(sides, default=Fate.OTHER)
            if fate is Fate.UNEXPLAINED and self._is_in_accessor(block.last):
                yield Check(block.last, is_sure=True)
            elif fate is Fate.BAD_INDEX or (fate is Fate.UNEXPLAINED and self._tests_a_limit(block.last)):
                yield Check(block.last, is_sure=fate is Fate.BAD_INDEX)

    @cached_property
    def _decisive_calls(self) -> dict[Block, list[Call]]:
        """Those after which a path may not just go on."""
        return grouped(
            (self._control.graph.block_of[call.at], call)
            for call in self._calls.values()
            if any(map(_is_telling, call.names)) or self._is_fatal(call)
        )

    def _may_fail(self, block: Block) -> bool:
        return block in self._decisive_calls or self._body.code[block.last].flow is _STOP or self._sets_status(block)

    def _sets_status(self, block: Block) -> bool:
        """Whether it stores the address of a pickled IndexError, and returns."""
        return (
            block in self._storing_addresses
            and self._body.code[self._run_from(block)[-1].last].flow is Flow.RETURN
            and any(map(_PICKLED.match, self._texts([block])))
        )

    @cached_property
    def _storing_addresses(self) -> set[Block]:
        """The blocks that end in no branch, and store outside the frame what may be a fixed address."""
        values, found = self._control.values, set()
        for index in values.addresses.keys() - values.slots.keys():
            block = values.graph.block_of[index]
            if len(block.successors) > 1:
                continue
            for access in values.code[index].accesses:
                if access.stores and access.size == 8 and access.register:
                    value = values.settled(values.read(index, access.register))
                    if fixed_load(values, value) is not None if value.terms else value.constant > 0:
                        found.add(block)
        return found

    def _is_in_accessor(self, index: int) -> bool:
        names = [frame.function for frame in self._body.frames(index)] + [self._body.function.symbol]
        return any(_CHECKED_ACCESS.search(short_name(name)) for name in [name for name in names if name][:2])

    def _tests_a_limit(self, index: int) -> bool:
        transfer = self._body.code[index].transfer
        return bool(transfer and isinstance(transfer.when, Condition) and transfer.when.relation in _UNSIGNED)

    @cached_property
    def fates(self) -> Solution[Block, Fate]:
        blocks = self._control.graph.reachable[::-1]
        settled = {block: self._of_run(self._run_from(block)) for block in blocks}
        fates = Solution[Block, Fate](Fate.OTHER, max)

        def transfer(block: Block) -> Fate:
            fate = settled[block]
            return min((fates[later] for later in self._onward(block)), default=Fate.OTHER) if fate is None else fate

        fates.solve(blocks, transfer)
        return fates

    def _onward(self, block: Block) -> list[Block]:
        """Without the landing pad of a call."""
        is_call = self._body.code[block.last].flow is Flow.CALL
        return [later for later in block.successors if not is_call or later.indices[0] == block.last + 1]

    def _run_from(self, block: Block) -> list[Block]:
        """Compilers share the end of several failures, so a message may be chosen some blocks before its call."""
        run = [block]
        while len(run) < _MAX_RUN and len(onward := self._onward(run[-1])) == 1:
            if self._body.code[run[-1].last].conditional:
                break
            run += onward
        return run

    def _of_run(self, run: list[Block]) -> Fate | None:
        """None if that is for the blocks after the first to say."""
        code = self._body.code
        for block in run:
            for call in self._decisive_calls.get(block, ()):
                if not code[call.at].conditional and (fate := self._of_call(call, run)) is not None:
                    return fate
        last = code[run[-1].last]
        if last.flow is Flow.STOP:
            names = (frame.function for frame in self._body.frames(run[-1].last))
            return Fate.BAD_INDEX if any(map(_CHECKED_ACCESS.search, names)) else Fate.UNEXPLAINED
        if last.flow is Flow.RETURN and self._sets_status(run[0]):
            return Fate.BAD_INDEX
        return Fate.OTHER if run[0].last in self._calls and code[run[0].last].conditional else None

    def _of_call(self, call: Call, run: list[Block]) -> Fate | None:
        """None if the path just goes on."""
        names = [name for symbol in call.names for name in _spellings(symbol)]
        if any(map(_ROUTINES.fullmatch, names)):
            return Fate.OTHER if any(map(_NUMBER_PARSERS.match, self._texts(run, call))) else Fate.BAD_INDEX
        if any(map(_RAISES.fullmatch, names)):
            return Fate.BAD_INDEX if self._names_exception(run, call) else None
        if not self._is_fatal(call):
            return None
        texts = list(self._texts(run, call))
        is_said = any(map(_NAMED_FOR_IT.search, names)) or any(map(_MESSAGES.match, texts))
        if is_said or self._names_exception(run, call):
            return Fate.BAD_INDEX
        if any(map(is_known_not_to_return, call.names)):
            is_silent = any(map(_GIVES_NO_REASON.fullmatch, names))
        else:
            fate = self._of_routine(self._target(call))
            if fate is not Fate.UNEXPLAINED:
                return fate
            is_silent = True
        gives_reason = any(re.match(rb"[^\0]?[!-~]+ [ -~]{6}", text) for text in texts)
        return Fate.UNEXPLAINED if is_silent and not gives_reason else Fate.OTHER

    def _target(self, call: Call) -> int | None:
        if call.is_direct:
            return self._body.code[call.at].targets[0]
        values = self._control.values
        slots = [fixed_load(values, source) for source in sources(values, call.at)]
        return self._unit.read_pointer(slots[0]) if len(slots) == 1 and slots[0] is not None else None

    def _is_fatal(self, call: Call) -> bool:
        block = self._control.graph.block_of[call.at]
        if not call.is_tail and call.at == block.last and not self._onward(block):
            return True
        if any(map(is_known_not_to_return, call.names)):
            return True
        target = None if call.names else self._target(call)
        return target is not None and self._unit.never_returns(target)

    def _of_routine(self, address: int | None) -> Fate:
        if address is None or self._depth == _MAX_DEPTH:
            return Fate.UNEXPLAINED
        known: dict[int, Fate] = self._unit.notebook(Fate)
        if address not in known:
            found = Code(self._body).locate(address)
            try:
                callee = found and Failures(found[0], self._depth + 1)
                fate = callee.fates[found[0].control.graph.block_of[found[1]]] if found and callee else Fate.UNEXPLAINED
            except Unknown:
                fate = Fate.UNEXPLAINED
            if self._depth:  # It was not read as deeply as it could be.
                return fate
            known[address] = fate
        return known[address]

    def _addresses(self, run: list[Block], call: Call | None) -> set[int]:
        values = self._control.values
        indices = [index for block in run for index in block.indices]
        indices = indices[: indices.index(call.at)] if call else indices
        made = [node.value for index in indices if index not in self._calls for node in values.results[index]]
        made += [address for index in indices for address in values.addresses.get(index, ())]
        made += [value for index in indices for value in values.inputs(index)]
        handed = list(values.arguments(call.at).values())[:1] if call else []
        return {constant for constant, terms in map(values.settled, made + handed) if constant > 0 and not terms}

    def _texts(self, run: list[Block], call: Call | None = None) -> Iterator[bytes]:
        """What the code points to, or points to a pointer to."""
        for address in self._addresses(run, call):
            yield self._unit.read_text(address)
            if pointer := self._unit.read_pointer(address):
                yield self._unit.read_text(pointer)

    def _names_exception(self, run: list[Block], call: Call) -> bool:
        values = self._control.values
        addresses = self._addresses(run, call)
        # A compiler may load the exception's address long before, outside a loop.
        for value in list(values.arguments(call.at).values())[:4]:
            load = load_behind(values, values.settled(value))
            addresses.update(filter(None, [load and fixed_load(values, load.address)]))
        names = (name for at in addresses for name in (*self._unit.names_in_slot(at), *self._unit.names_at(at)))
        return any(map(_EXCEPTIONS.fullmatch, names))
