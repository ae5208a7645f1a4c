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
_NEXT = Flow.NEXT


@cache
def _issue(control: bytes) -> Issue:
    bits = int.from_bytes(control, "little") >> 1
    written, mask = bits >> 5 & 7, bits >> 11
    waits = tuple((f"SB{number}", 0) for number in range(_BARRIERS) if mask >> number & 1)
    return Issue(max(bits & 15, 1), 0, (f"SB{written}",) if written < _BARRIERS else (), waits)


@cache
def _delayed(issue: Issue, delay: int) -> Issue:
    return issue._replace(delay=delay)


def schedule(code: Sequence[Instruction], data: bytes | memoryview) -> list[Issue]:
    issues: list[Issue] = []
    data = bytes(data)
    for index, instruction in enumerate(code):
        issue = _issue(data[index * WORD_BYTES + 13 : (index + 1) * WORD_BYTES])
        if "DEPBAR" in instruction.form.mnemonic and (partial := _PARTIAL_WAIT.search(instruction.text)):
            more = ((partial[1], int(partial[2], 16)), *((f"SB{n}", 0) for n in re.findall(r"\d", partial[3] or "")))
            issue = issue._replace(waits=issue.waits + more)
        delay = _delay(code, issues) if issues and issues[-1].cycles > _THROUGHPUT_STALL else 0
        issues.append(_delayed(issue, delay) if delay else issue)
    return issues


def _delay(code: Sequence[Instruction], before: Sequence[Issue]) -> int:
    """The stall count of the instruction before, if the next one needs a result that no barrier guards."""
    index = len(before)
    for earlier in range(index - 1, max(index - 1 - _LOOK_BACK, -1), -1):
        if code[earlier].flow is not _NEXT:
            break
        if not before[earlier].counters and not set(code[earlier].writes).isdisjoint(code[index].reads):
            return before[-1].cycles - 1
    return 0
