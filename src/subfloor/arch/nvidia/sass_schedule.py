"""The scheduling bits of NVIDIA's machine code, from sm_70 on.

From bit 105 of each word: 4 bits of stall count, a yield flag, 3 bits each for the barrier that is released when the
result is written and when the operands are read (7 is none), and a mask of the 6 barriers to wait for.
"""

import re
from collections.abc import Sequence
from functools import cache

from subfloor.arch.nvidia.sass import WORD_BYTES
from subfloor.model.gpu import Issue
from subfloor.model.instruction import Flow, Instruction

_BARRIERS = 6
_PARTIAL_WAIT = re.compile(r"DEPBAR\.LE (SB\d), (0x[0-9a-f]+)(?:, \{([\d,]+)\})?")
# Half-rate units take an instruction every second cycle, whether or not it depends on the one before.
_THROUGHPUT_STALL = 2
_LOOK_BACK = 3


@cache
def _issue(control: bytes) -> Issue:
    bits = int.from_bytes(control, "little") >> 1
    written, mask = bits >> 5 & 7, bits >> 11
    waits = tuple((f"SB{number}", 0) for number in range(_BARRIERS) if mask >> number & 1)
    return Issue(max(bits & 15, 1), 0, (f"SB{written}",) if written < _BARRIERS else (), waits)


class _Schedule(Sequence[Issue]):
    """Each is worked out when it is asked for, which outside loops few are."""

    def __init__(self, code: Sequence[Instruction], data: bytes) -> None:
        self._code, self._data = code, data
        self._found: list[Issue | None] = [None] * len(code)

    def __len__(self) -> int:
        return len(self._code)

    def __getitem__(self, index: int) -> Issue:  # type: ignore[override]
        if issue := self._found[index]:
            return issue
        issue, instruction = self._encoded(index), self._code[index]
        if "DEPBAR" in instruction.form.mnemonic and (partial := _PARTIAL_WAIT.search(instruction.text)):
            more = ((partial[1], int(partial[2], 16)), *((f"SB{n}", 0) for n in re.findall(r"\d", partial[3] or "")))
            issue = issue._replace(waits=issue.waits + more)
        delay = self._delay(index) if index else 0
        issue = self._found[index] = issue._replace(delay=delay) if delay else issue
        return issue

    def _encoded(self, index: int) -> Issue:
        return _issue(self._data[index * WORD_BYTES + 13 : (index + 1) * WORD_BYTES])

    def _delay(self, index: int) -> int:
        """The stall count of the instruction before, if this one needs a result that no barrier guards."""
        code, stall = self._code, self._encoded(index - 1).cycles
        for earlier in range(index - 1, max(index - 1 - _LOOK_BACK, -1), -1) if stall > _THROUGHPUT_STALL else ():
            if code[earlier].flow is not Flow.NEXT:
                break
            if not self._encoded(earlier).counters and not set(code[earlier].writes).isdisjoint(code[index].reads):
                return stall - 1
        return 0


def schedule(code: Sequence[Instruction], data: bytes | memoryview) -> Sequence[Issue]:
    return _Schedule(code, bytes(data))
