"""What was said of a function, for the same code at another address."""

from functools import cached_property
from typing import NoReturn

from subfloor.facts.evidence import Cited, readable
from subfloor.facts.finding import Finding
from subfloor.facts.scope import Scope
from subfloor.facts.sweep.memoization import require_no_address
from subfloor.facts.sweep.places import Move, Moved
from subfloor.features.inspect.loop_timing import Timing
from subfloor.model.instruction import Instruction, show_address


class Mover:
    def __init__(self, scope: Scope, move: Move) -> None:
        self._body, self._move = scope.body, move

    def refuse(self) -> NoReturn:
        raise Moved

    @cached_property
    def _code(self) -> dict[str, Instruction]:
        return {show_address(instruction.address): instruction for instruction in self._body.code}

    def address(self, shown: str) -> str:
        return show_address(self._move(int(shown, 16)))

    def _cited(self, cited: Cited) -> Cited:
        address = self.address(cited.address)
        return cited._replace(address=address, text=readable(self._body, self._code.get(address) or self.refuse()))

    def findings(self, findings: list[Finding]) -> list[Finding]:
        require_no_address(*(text for finding in findings for text in (finding.message, finding.advice)))
        return [finding._replace(instructions=tuple(map(self._cited, finding.instructions))) for finding in findings]

    def timing(self, timing: Timing) -> Timing:
        chain, unknown = (tuple(map(self.address, addresses)) for addresses in (timing.chain, timing.unknown))
        return timing._replace(chain=chain, unknown=unknown)
