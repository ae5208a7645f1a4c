"""Facts of the calling convention."""

import re
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from subfloor.analysis.body import Body
from subfloor.analysis.control.conventions import convention_named, conventions_by_macros, is_unread
from subfloor.facts.joining import in_all
from subfloor.facts.registry import Observed, fact
from subfloor.facts.scope import Scope, once
from subfloor.facts.stack import fixed_vector_bits
from subfloor.model.errors import Unknown
from subfloor.model.instruction import Convention, Flow, Instruction, Trait, show_address
from subfloor.model.program import Build

if TYPE_CHECKING:
    from subfloor.analysis.abi.search import Fault
    from subfloor.analysis.abi.vectors import Lengths
    from subfloor.analysis.abi.walk import Walk

_ASSEMBLY = re.compile(r"\.(s|sx|n?asm)$", re.IGNORECASE)
_ASSEMBLER = re.compile(r"GNU AS|NASM|yasm")
_MAX_TURNS = 6
_MAX_BREACHES = 4


def is_assembly(build: Build | None) -> bool:
    return bool(build and _ASSEMBLY.search(build.source))


def is_hand_written(body: Body, build: Build | None) -> bool:
    """In a built file: an assembler signed it, or it lacks what compilers give every function, a size."""
    return is_assembly(build) if build else body.noted(_looks_hand_written)


def _looks_hand_written(body: Body) -> bool:
    if _ASSEMBLER.match(body.debug.producer) or (body.location and _ASSEMBLY.search(body.location.file)):
        return True
    if body.debug.producer or not body.unit.sizes_functions:
        return False
    return (body.function.named and not body.function.bounded) or not body.unit.shows_compiler


@once
def _lengths(scope: Scope) -> "Lengths | None":
    """Those that its vectors may have. A build may promise one."""
    from subfloor.analysis.abi.vectors import Lengths, lengths_of

    lengths = lengths_of(scope.body)
    fixed = fixed_vector_bits(scope) if lengths and lengths.others else None
    return Lengths(lengths.others.get(fixed, lengths.least), {}) if lengths and fixed else lengths


def _walk(scope: Scope, convention: Convention | None = None, root: Body | None = None) -> "Walk":
    from subfloor.analysis.abi.walk import Walk

    root = root or (lengths.least.with_counts() if (lengths := _lengths(scope)) else scope.body)
    return Walk(root, partial(is_hand_written, build=scope.build), convention or scope.body.convention)


def _traits(scope: Scope) -> set[Trait]:
    return {trait for form in scope.census for trait in form.traits}


def _refuse_a_loop(scope: Scope) -> None:
    if scope.line:
        raise Unknown("it is a fact of a whole function, not of a loop; leave out --line")


def _place(walk: "Walk", address: int, labelled: bool = False) -> str:
    names = walk.unit.names_at(address) if labelled else ()
    found = walk.code.locate(address)
    frames = found[0].debug.frames(address) if found else ()
    return names[0] if names else f"line {frames[-1].line}" if frames and frames[-1].line else show_address(address)


def _route(walk: "Walk", fault: "Fault") -> str:
    steps = []
    for at, to, _ in fault.path:
        way = "not taken" if at.conditional and to == at.end else f"to {_place(walk, to, labelled=True)}"
        steps.append(f"{at.mnemonic} at {_place(walk, at.address)} {way}")
    steps = list(dict.fromkeys(steps))
    if len(steps) > _MAX_TURNS:
        steps[1 : 1 - _MAX_TURNS] = ["..."]
    return f"Path: {', '.join(['entry', *steps, f'{fault.at.mnemonic} at {_place(walk, fault.at.address)}'])}."


def _observed(walk: "Walk", fault: "Fault", doubt: str = "") -> Observed:
    breaches = fault.breaches[:_MAX_BREACHES]
    messages = dict.fromkeys(f"{breach.message}." for breach in breaches)
    causes = [breach.cause for breach in breaches if breach.cause]
    evidence = [*causes, *(turn.at for turn in fault.path[-1:] if turn.at.conditional), fault.at]
    is_sure = breaches[0].is_sure and not doubt
    summary = " ".join(filter(None, (*messages, doubt, _route(walk, fault))))
    if not is_sure:
        return Observed(None, f"Not known. {summary}", evidence)
    return Observed(False, summary, list(dict.fromkeys(evidence)), breaches[0].advice)


def _doubt(scope: Scope, walk: "Walk", fault: "Fault") -> str:
    """Why a path that breaks a rule may say nothing about the function."""
    from subfloor.analysis.abi.search import find_fault
    from subfloor.analysis.abi.walk import is_inner_label

    body, function = scope.body, scope.function
    is_label = walk.is_written(body) and all(map(is_inner_label, function.symbols))
    if not function.named or is_label or re.search(r"\.cold|^_?OUTLINED_", function.symbol):
        return "But this may be a part of another function, which enters it with a frame in place."
    if function.symbol.startswith(walk.convention.millicode):
        return "But it is the prologue or epilogue of other functions, and is judged as a part of them."
    may_be_fixed = walk.convention.preserves_scalable and not walk.is_written(body)
    if may_be_fixed and not find_fault(_walk(scope, convention_named(function, "vector")), lambda event: event.breach):
        return "But its symbol may stand for the convention of fixed-width vectors, which it keeps."
    lengths = None if walk.is_written(body) else _lengths(scope)
    for bits, scaled in lengths.others.items() if lengths else ():
        if not find_fault(_walk(scope, walk.convention, scaled.with_counts()), lambda event: event.breach):
            return f"But it may have been built for vectors of {bits} bits, with which it keeps the convention."
    if fault.breaches[0].is_about_stack and fault.at.flow is not Flow.CALL and _may_even_out(walk, fault):
        return "But a loop on the way moves the stack pointer, and its trips may always make up for that."
    return ""


def _may_even_out(walk: "Walk", fault: "Fault") -> bool:
    """Whether a loop gives stack back, or takes some that is given back by an amount known only at run time."""
    pointer, turns = walk.convention.stack_pointer, {turn.at.address for turn in fault.path}
    moves, is_variable = [0], False
    for body in walk.code.bodies:
        steps = [instruction.linear.get(pointer) for instruction in body.code]
        is_variable |= any(step and (pointer, 1) in step.terms and len(step.terms) > 1 for step in steps)
        for loop in body.control.all_loops:
            if not turns.isdisjoint(body.code[index].address for index in loop.indices):
                own = (steps[index] for index in loop.own_indices)
                moves.append(sum(step.constant for step in own if step and step.terms == ((pointer, 1),)))
    return max(moves) > 0 or (min(moves) < 0 and is_variable)


def keeps_to(scope: Scope, convention: Convention) -> bool:
    """Whether it would pass under a convention that is not its own."""
    from subfloor.analysis.abi.search import find_fault

    return not find_fault(_walk(scope, convention), lambda event: event.breach)


def misaligned_call(scope: Scope) -> Observed | None:
    """A call that is surely made with the stack off its boundary."""
    from subfloor.analysis.abi.search import find_fault

    walk = _walk(scope)
    try:
        fault = find_fault(
            walk, lambda e: e.breach if e.at.flow is Flow.CALL and e.breach and e.breach.is_about_stack else None
        )
    except Unknown:
        return None
    return _observed(walk, fault) if fault and fault.breaches[0].is_sure else None


def open_end(scope: Scope) -> Observed | None:
    """A path that runs past the last instruction, or that returns from a program's entry point."""
    from subfloor.analysis.abi.rules import NO_CALLER, Breach
    from subfloor.analysis.abi.search import find_fault
    from subfloor.analysis.abi.walk import RUNS_OFF, Event

    def judge(event: Event) -> Breach | None:
        if event.breach and event.breach.message == RUNS_OFF:
            return event.breach._replace(is_sure=not event.doubt)
        return event.breach if event.breach and event.breach.message == NO_CALLER else None

    walk = _walk(scope)
    try:
        fault = find_fault(walk, judge)
    except Unknown:
        return None
    return _observed(walk, fault) if fault and fault.breaches[0].is_sure else None


def _with_wider_stores(scope: Scope, convention: Convention, lengths: "Lengths") -> Iterator[tuple[Body, str]]:
    """The function as it may also work, and on what condition."""
    from subfloor.analysis.abi.search import find_fault
    from subfloor.analysis.abi.vectors import Wariness

    if whole := lengths.least.with_whole_loops():
        yield whole, "That is if its loop stores all the elements that it starts out with."
    others, is_written = lengths.others, is_hand_written(scope.body, scope.build)
    if wary := lengths.least.with_open_counts(Wariness.COUNTS if is_written else Wariness.MASKS):
        yield wary, "That is if its mask or count lets a store write a whole vector."
    if others and not is_written:  # What a compiler's stores cover only grows with the vectors.
        longest = _walk(scope, convention, others[max(others)].with_counts())
        others = others if find_fault(longest, lambda event: event.breach) else {}
    for bits, scaled in others.items():
        doubt = f"That is with vectors of {bits} bits, which it may not be meant for."
        yield scaled.with_counts(Wariness.COUNTS if is_written else Wariness.NOTHING), doubt
        if is_written and (whole := scaled.with_whole_loops()):
            yield whole, doubt


def _under(scope: Scope, convention: Convention) -> Observed:
    from subfloor.analysis.abi.search import find_fault

    if fault := find_fault(walk := _walk(scope, convention), lambda event: event.breach):
        return _observed(walk, fault, _doubt(scope, walk, fault) if fault.breaches[0].is_sure else "")
    if lengths := _lengths(scope):
        for body, doubt in _with_wider_stores(scope, convention, lengths):
            if fault := find_fault(walk := _walk(scope, convention, body), lambda event: event.breach):
                return _observed(walk, fault, doubt)
    return Observed(True, "Every path restores the callee-saved registers, and keeps the stack balanced and aligned.")


def _suggests(body: Body, other: Convention) -> bool:
    """Whether it takes the other's first argument, where its own convention would put none of its parameters; or
    saves what only the other would have it keep."""
    own, values = body.convention, body.control.values

    def users(register: str) -> list[Instruction]:
        return [body.code[index] for index in values.users.get(values.entry(register), ())]

    def saves(user: Instruction, register: str) -> bool:
        return any(access.stores and access.register == register for access in user.accesses)

    def is_taken(register: str) -> bool:
        """A push may be there only to align the stack."""
        kept = (user for user in users(register) if own.stack_pointer not in user.writes)
        return any(not (register in own.preserved and saves(user, register)) for user in kept)

    first = other.arguments[0]
    if first != own.arguments[0] and is_taken(first) and not any(map(is_taken, own.arguments[:2])):
        result, *parameters = (kind for _, kind in body.unit.c_types(body.function) or [("", None)] * 4)
        if first not in own.arguments[: (not result) + sum(1 if kind else 2 for kind in parameters)]:
            return True
    extra = other.preserved - own.preserved - set(own.arguments)
    return any(saves(user, register) for register in extra for user in users(register))


@fact(bool, on="CPU", worse="lower", join=in_all)
def abi_ok(scope: Scope) -> Observed:
    """On every path to a return or call: callee-saved registers are restored, the stack is balanced and aligned, and
    the direction flag is clear. By the platform's convention (System V, Windows x64, AAPCS64, LP64D), or the
    function's own if it states one. A tail call is a return, and a local callee that needs no alignment is exempt."""
    _refuse_a_loop(scope)
    if scope.body.unit.holds_go:
        raise Unknown("this file holds Go, which has a calling convention of its own")
    body, conventions = scope.body, scope.function.target.decoder().conventions
    if (stated := body.stated_convention) and stated not in conventions:
        raise Unknown(f"it is declared with a calling convention that subfloor does not know ({stated})")
    names = conventions_by_macros(body.function, body.debug, body.sources) if "windows" in conventions else {""}
    doubt = "But a macro in its head has several definitions, which state different conventions."
    if "windows" in conventions and is_unread(body.function, body.debug, body.sources):
        suggested = {name for name in ("sysv", "windows") if _suggests(body, conventions[name])}
        # A clone or a part takes other arguments than those declared.
        names = {"", *suggested} if suggested and "." not in body.function.symbol else {""}
        doubt = "But its registers suggest another convention, which only its source would show, and that is missing."
    candidates = (convention_named(scope.function, name) if name else body.convention for name in sorted(names))
    verdicts = [_under(scope, convention) for convention in candidates]
    if len({verdict.value for verdict in verdicts}) == 1:
        return verdicts[0]
    worst = next(verdict for verdict in verdicts if not verdict.value)
    return Observed(None, f"Not known. {worst.summary} {doubt}", worst.evidence) if worst.value is False else worst


@fact(bool, on="CPU", worse="lower", join=in_all)
def upper_clean(scope: Scope) -> Observed:
    """On x86, no path returns with the upper half of `ymm0` to `ymm15` in use (a missing `vzeroupper`). A function
    that is declared to return such a vector is exempt."""
    _refuse_a_loop(scope)
    body, convention = scope.body, scope.body.unit.convention
    if not convention.upper_halves:
        raise Unknown(f"it is a fact of x86 code, and this is {scope.function.target}")
    is_wide = body.widest_vector > 128
    clean = Observed(True, "No path returns with the upper half of a ymm register in use.")
    if not is_wide and not is_hand_written(body, scope.build):
        return clean
    from subfloor.analysis.abi.rules import Breach
    from subfloor.analysis.abi.search import find_fault
    from subfloor.analysis.abi.walk import Event, wide_result

    walk, signature = _walk(scope), body.debug.signature
    ever_clears = Trait.CLEARS_UPPER_HALVES in _traits(scope)
    exempt = False

    def judge(event: Event) -> Breach | None:
        nonlocal exempt
        if event.is_lost:
            return event.breach if is_wide else None
        if not event.leaves or not (cause := event.leaves.upper) or not (wide := wide_result(cause, convention)):
            return None
        where = "return" if event.at.flow is Flow.RETURN else "tail call"
        message = f"The upper half of {convention.spell(wide.name, wide.bits)} is still in use at the {where}"
        last = event.leaves.written.get(walk.vector_result)
        is_result = bool(last and wide_result(last, convention))
        if is_result and signature == "vectors":
            exempt = True
            return None
        if signature == "vectors" or (is_result and not ever_clears and (not signature or where != "return")):
            return Breach(f"{message}, which is right if a whole vector is passed in a register", "", cause, False)
        return Breach(
            message, f"No vzeroupper precedes the {where} on this path, so later SSE code may be slow.", cause
        )

    if fault := find_fault(walk, judge):
        return _observed(walk, fault)
    return Observed(True, "It hands on a whole vector in ymm0, so the upper halves must stay.") if exempt else clean


@fact(bool, on="CPU", worse="higher")
def mixes_sse(scope: Scope) -> Observed:
    """On x86, on some path an instruction in the legacy SSE encoding runs while the upper half of one of `ymm0` to
    `ymm15` is in use. The function is taken to be entered with none in use."""
    body, convention = scope.body, scope.body.unit.convention
    if not convention.upper_halves:
        raise Unknown(f"it is a fact of x86 code, and this is {scope.function.target}")
    is_wide = body.widest_vector > 128
    apart = Observed(False, "No legacy SSE instruction runs while the upper half of a ymm register is in use.")
    if not is_wide and not is_hand_written(body, scope.build):
        return apart
    is_legacy = Trait.KEEPS_UPPER_HALVES in _traits(scope)
    if not is_legacy and not is_hand_written(body, scope.build):
        return apart
    from subfloor.analysis.abi.rules import Breach
    from subfloor.analysis.abi.search import find_fault
    from subfloor.analysis.abi.walk import Event, wide_result

    def judge(event: Event) -> Breach | None:
        if event.is_lost:
            return event.breach if is_wide or is_legacy else None
        wide = event.mixes_with and wide_result(event.mixes_with, convention)
        if not wide or (scope.line and body.control.index_of.get(event.at.address, -1) not in scope):
            return None
        register = convention.spell(wide.name, wide.bits)
        message = f"{event.at.mnemonic} is in the legacy SSE encoding, and the upper half of {register} is in use"
        advice = "That mix may be slow, since the legacy encoding has to keep that half."
        return Breach(message, advice, event.mixes_with, is_sure=not event.doubt)

    walk = _walk(scope)
    if not (fault := find_fault(walk, judge)):
        return apart
    seen = _observed(walk, fault)
    return seen if seen.value is None else seen._replace(value=True)
