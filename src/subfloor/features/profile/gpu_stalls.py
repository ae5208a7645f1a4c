"""Why a warp or wave does not issue."""

from typing import NamedTuple


class Reason(NamedTuple):
    meaning: str
    is_lost: bool = True  # The time, as far as the reason shows.


_BARRIER = Reason("It waits at a barrier for the rest of its block.")
_FETCH = Reason("Its next instruction has not been fetched yet.")
_SLEEP = Reason("It put itself to sleep.")
_WARP_GROUP = Reason("It waits for a warp group's matrix instructions.")
_ISSUED = Reason("It issued an instruction: this is useful work.", is_lost=False)
_PASSED_OVER = Reason(
    "It was ready, but another went first: there are enough of them to keep the unit busy.", is_lost=False
)

REASONS = {
    "long_scoreboard": Reason("It waits for a load from global, local or texture memory."),
    "short_scoreboard": Reason(
        "It waits for shared memory, a special register, or slow maths such as a root or a double."
    ),
    "wait": Reason("It sits out the fixed latency of the instruction before."),
    "lg_throttle": Reason("The queue for global and local accesses is full."),
    "mio_throttle": Reason("The queue that shared memory, shuffles and special maths go through is full."),
    "tex_throttle": Reason("The texture queue is full. On some GPUs, doubles go through it too."),
    "math_pipe_throttle": Reason("The arithmetic unit that it needs is busy."),
    "barrier": _BARRIER,
    "membar": Reason("A fence waits for earlier accesses to finish."),
    "drain": Reason("It has ended, and waits for its stores to finish."),
    "imc_miss": Reason("An argument or constant was not in the constant cache."),
    "no_instruction": _FETCH,
    "branch_resolving": Reason("A branch is still finding its target."),
    "dispatch_stall": Reason("It was chosen, but a conflict in the hardware held the instruction back.", is_lost=False),
    "gmma": _WARP_GROUP,
    "warpgroup_arrive": _WARP_GROUP,
    "sleeping": _SLEEP,
    "misc": Reason("The hardware does not say why.", is_lost=False),
    "not_selected": _PASSED_OVER,
    "selected": _ISSUED,
    # AMD
    "waitcnt": Reason("It waits for memory: vmcnt and loadcnt count global accesses, lgkmcnt shared and scalar ones."),
    "alu_dependency": Reason("It needs a result or a resource that an earlier instruction still holds."),
    "arbiter_not_win": _PASSED_OVER,
    "arbiter_win_ex_stall": Reason("It was chosen, but the unit that it needs is full."),
    "barrier_wait": _BARRIER,
    "no_instruction_available": _FETCH,
    "internal_instruction": Reason("It runs an instruction that needs no unit, such as s_nop.", is_lost=False),
    "sleep_wait": _SLEEP,
    "other_wait": Reason("The hardware does not say why.", is_lost=False),
    "issued": _ISSUED,
    "wait_any": Reason("It waits for memory or at a barrier."),
    "wait_issue": Reason("It has an instruction ready, and waits to issue it."),
}
UNKNOWN_REASON = Reason("subfloor does not know this reason; see the profiler's manual.", is_lost=False)
