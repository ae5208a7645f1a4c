"""Facts of CPU code."""

from collections.abc import Sequence

from subfloor.analysis.control.streaming import is_streaming
from subfloor.analysis.flow.graph import Loop
from subfloor.analysis.loops.vectors import Kind, Vectors, best
from subfloor.arch import feature_named, parse_target
from subfloor.facts.advice import why_scalar
from subfloor.facts.common import callee_name, fate
from subfloor.facts.elements import lanes, one_element
from subfloor.facts.idioms import about_strides
from subfloor.facts.joining import agreed, in_all, largest, of_loops
from subfloor.facts.registry import Argument, Observed, fact, in_any
from subfloor.facts.scope import Scope, once
from subfloor.facts.stack import fixed_vector_bits
from subfloor.model.errors import SubfloorError, Unknown, suggestion
from subfloor.model.instruction import Form, Instruction, Trait, show_address
from subfloor.model.wording import listed, plural

_SCALABLE_BITS = (128, 256, 512, 1024, 2048)


@once
def judged(scope: Scope) -> tuple[Vectors, Loop | None]:
    """The verdict on vectors, and the loop that it is about."""
    body = scope.body
    loops = [scope.main] if scope.main else [] if scope.line else body.sure_control.graph.loops
    if not scope.line:
        nests = [loop for loop in loops if all(map(body.vectors.is_general, (loop, *loop.ancestors())))]
        loops = nests or loops
    if not loops:
        return body.vectors.straight(scope.indices), None
    ranked = {
        loop: body.vectors.loop(loop)
        for loop in sorted(loops, key=lambda loop: (not loop.children, body.weight(loop)), reverse=True)
    }
    winner = best(list(ranked.values()))
    if not winner.is_vectorized and (flat := next(filter(None, map(body.flattened, loops)), None)):
        return flat, None
    return winner, next(loop for loop, vectors in ranked.items() if vectors is winner)


def special_case(scope: Scope, loop: Loop) -> str:
    """Why a vector loop from the same source does not count."""
    body = scope.body
    others = (other for nested in (loop, *loop.descendants()) for other in body.versions.siblings(nested))
    special = next(
        filter(None, (body.vectors.loop(o).is_vectorized and body.versions.special(o) for o in others)), None
    )
    if not special:
        is_part = loop in body.scalar_parts(body.versions.siblings(loop))
        return "The compiler split the loop, and vectorized only its other statements." if is_part else ""
    if special.is_idle:
        return "It has a vector version, which needs more elements than the loop before it leaves over."
    test = None if special.test is None else body.code[special.test]
    when = f"`{test.text}` at {show_address(test.address)} goes one way" if test else "a stride has one value"
    return f"It has a vector version, which runs only when {when}. {about_strides(scope, loop)}".rstrip()


def _unrolled(scope: Scope, loop: Loop | None) -> int:
    try:
        return scope.body.unroll(loop) if loop and not loop.children else 1
    except Unknown:
        return 1


@fact(bool, on="CPU", worse="lower", join=of_loops(in_any))
def vectorized(scope: Scope) -> Observed:
    """The main loop works on several elements per instruction. For a function: any loop does or, where it has none,
    its straight-line code does. Scalar maths in a vector register does not count, and nor does a loop that packs its
    products but adds them to the total one by one, or makes a scalar call for each lane. A call to a vector maths
    library counts. A vector loop that serves only one stride, size or mode does not, nor does one in a
    hand-written tail that never has enough elements for it."""
    return _about_vectors(scope)


@once
def _about_vectors(scope: Scope) -> Observed:
    vectors, loop = judged(scope)
    packed, scalar, copies = scope.at(vectors.packed), scope.at(vectors.scalar), _unrolled(scope, loop)
    subject = "The loop" if loop else "The code"
    unrolled = f" is unrolled {copies} times" if copies > 1 else ""
    if vectors.is_vectorized and any(scope.body.vectors.form(index).is_scalable for index in vectors.packed):
        return Observed(
            True,
            f"{subject}{unrolled and unrolled + ' and'} works on scalable vectors, as wide as the CPU's.",
            packed,
        )
    if vectors.kind is Kind.PACKED:
        held = lanes(scope, vectors, loop)
        what = f"{held and held + ' at a time, in '}{vectors.bits}-bit vectors"
        return Observed(True, f"{subject}{unrolled and unrolled + ' and'} works on {what}.", packed)
    if vectors.kind is Kind.MOVES:
        return Observed(
            True, f"{subject}{unrolled and unrolled + ' and'} moves whole {vectors.bits}-bit vectors.", packed
        )
    if vectors.kind is Kind.MIXED:
        summary = (
            f"{subject} is mostly scalar but partly packed: "
            f"{plural(len(packed), 'packed operation')} beside {len(scalar)} scalar."
        )
        return Observed(None, summary, packed, 'Pin the part that matters with uses("...").')
    if vectors.kind is Kind.FOLDED:
        summary = (
            f"{subject} works on whole vectors, but {packed[0].mnemonic} adds their lanes to the total one by one."
        )
        return Observed(None, summary, packed, why_scalar(scope, vectors._replace(kind=Kind.ORDERED), None))
    if vectors.kind is Kind.UNCLEAR:
        return Observed(
            None,
            "These instructions would be the same for one number and for a vector.",
            packed,
            "" if scope.body.debug.starts else "Build with -g to settle it.",
        )
    if vectors.kind is Kind.CALLS:
        callee = next(callee_name(scope, call) for call in scope.body.control.calls if call.at == vectors.scalar[0])
        summary = f"{subject} is packed in part, but calls {callee} once for each lane."
        return Observed(False, summary, scalar + packed)
    advice = (loop and special_case(scope, loop)) or why_scalar(scope, vectors, loop)
    if vectors.kind is Kind.ORDERED:
        part = f" Only this part is packed: {listed(i.mnemonic for i in packed)}." if packed else ""
        summary = (
            f"{subject}{unrolled and unrolled + ' but'} adds one {one_element([scalar[0].form])} at a time to its "
            f"total, each waiting for the last.{part}"
        )
        return Observed(False, summary, scalar + packed, advice)
    if not loop:
        return Observed(
            False,
            fate(scope) if scope.line else "The function has no loop, and no instruction works on several elements.",
            scalar,
        )
    floats = [instruction for instruction in scalar if instruction.form.floating]
    element = one_element([instruction.form for instruction in floats])
    shown = floats or scalar or [i for i in scope.at(loop.indices) if i.accesses]
    summary = f"{subject}{unrolled and unrolled + ' but'} works on one {element} at a time."
    if not scope.line and len(scope.body.groups) > 1:
        loops = scope.body.control.graph.loops
        summary = f"None of its {len(loops)} loops works on several elements at a time."
        if any(scope.body.vectors.loop(other).is_vectorized for other in loops):
            summary = "Its vector code serves only a special case or a tail. The rest works on one element at a time."
    return Observed(False, summary, shown, advice)


@fact(int, on="CPU", worse="lower", join=of_loops(largest))
def vector_bits(scope: Scope) -> Observed:
    """The width of that work; 0 if there is none. With scalable vectors it is unknown, but a comparison that comes
    out the same for every width from 128 to 2,048 is settled."""
    observed = vectorized(scope)
    if observed.value is None:
        return observed
    vectors = judged(scope)[0]
    if observed.value and any(scope.body.vectors.form(index).is_scalable for index in vectors.packed):
        widest = max(instruction.form.vector_bits for instruction in observed.instructions)
        bits = widest if 0 < widest < _SCALABLE_BITS[0] else fixed_vector_bits(scope)  # So few lanes were asked for.
        return observed._replace(value=bits) if bits else observed._replace(value=None, possible=_SCALABLE_BITS)
    return observed._replace(value=vectors.bits if observed.value else 0)


@fact(int, on="CPU", join=of_loops(agreed))
def unroll(scope: Scope) -> Observed:
    """Copies of the body in one trip of the main loop. A vector body is one copy."""
    body = scope.body
    if scope.line:
        mains = [scope.main] if scope.main else []
    else:
        innermost = [group.main for group in body.groups if not group.main.children]
        mains = sorted((loop for loop in innermost if not body.versions.bodies(loop)), key=body.weight, reverse=True)
    if not mains:
        raise Unknown("no loop remains")
    copies = body.unroll(mains[0])
    rivals = [
        loop for loop in mains[1:] if loop in body.origins.of and body.weight(loop)[0] == body.weight(mains[0])[0]
    ]
    if any(body.unroll(loop) != copies for loop in rivals):
        raise Unknown("its loops are unrolled differently; pick one with --line")
    vectors = body.vectors.loop(mains[0])
    work = scope.at(vectors.packed if vectors.is_vectorized else vectors.scalar)
    return Observed(copies, f"One trip of the main loop holds {plural(copies, 'copy', 'copies')} of its body.", work)


def _assumes(scope: Scope, form: Form) -> bool | None:
    """Whether code relies on the new meaning of an instruction that older CPUs run as something else."""
    if Trait.AMBIGUOUS not in form.traits:
        return Trait.PREFETCHES in form.traits
    feature = form.features[0]
    if any(name.startswith(feature) for other in scope.body.census if not other.lenient for name in other.features):
        return True
    if any(form.opcode in name for name in scope.body.debug.inlined or ()):
        return True
    words = scope.build.flags if scope.build else scope.body.debug.producer.split()
    if not scope.build and not any(word.startswith("-march=") for word in words):
        return None
    if scope.body.debug.variables is None and scope.build:  # Assembly says what it means.
        return True
    enabled: bool | None = False
    for word in sorted(words, key=lambda word: not word.startswith("-march=")):
        if word.startswith("-march="):
            features = scope.function.target.arch.cpus().table.get(word.partition("=")[2])
            enabled = None if features is None else feature in features
        elif word in (f"-m{feature}", f"-mno-{feature}"):
            enabled = word == f"-m{feature}"
    return enabled


def _demands(scope: Scope) -> tuple[list[Form], list[Form]]:
    """The forms whose features are needed, and those for which the code does not show it."""
    assumed = [(form, _assumes(scope, form) if form.lenient else True) for form in scope.census]
    return [form for form, needed in assumed if needed], [form for form, needed in assumed if needed is None]


def features_needed(scope: Scope) -> set[str]:
    return {feature for part in (scope, *scope.pieces) for form in _demands(part)[0] for feature in form.features}


@fact(bool, on="CPU", argument=Argument("avx2", feature_named), is_tally=True)
def needs(scope: Scope, feature: str) -> Observed:
    """Some instruction, as encoded, needs that CPU feature (`xmm16` needs AVX-512). Features have gcc's names."""
    name, (sure, unsure) = feature_named(feature), _demands(scope)
    forms = [form for form in sure if name in form.features or (name == "crc32" and "crc" in form.features)]
    if not forms and any(name in form.features for form in unsure):
        raise Unknown("its only such instruction is tzcnt, which compilers also emit for CPUs that run it as bsf")
    total, evidence = scope.having(forms.__contains__)
    return Observed(
        bool(total),
        f"{scope.subject} has {plural(total, 'instruction') if total else 'no instruction'} that "
        f"{'need' if total > 1 else 'needs'} {name}.",
        evidence,
    )


def _outside_streaming(scope: Scope, lacking: Sequence[Form], streamable: set[Form]) -> list[Instruction]:
    """The instructions of these forms, but for those that the CPU has in the mode that they run in."""
    modes, code = is_streaming(scope.body.control), scope.body.code
    found = [index for index in scope.indices if code[index].form in lacking]
    excused = {index: modes.get(index) for index in found if code[index].form in streamable}
    left = [index for index in found if excused.get(index, False) is False]
    if not left and None in excused.values():
        raise Unknown("that CPU has SVE in streaming mode alone, and the code does not show that it is always in it")
    return scope.at(left)


def _cpu(name: str) -> None:
    target = parse_target(name)
    if target.is_gpu or target.name == "native":
        raise SubfloorError(f'runs_on takes a CPU or a level, such as "x86-64-v3", not "{name}".')
    for extension in target.arch.cpus().unknown_extensions(target.name):
        close = suggestion(extension, target.arch.cpus().all_features())
        raise SubfloorError(f"runs_on knows no extension named {extension}.{close}")


@fact(bool, on="CPU", argument=Argument("x86-64-v3", _cpu), join=in_all, is_tally=True)
def runs_on(scope: Scope, cpu: str) -> Observed:
    """Every instruction exists on that level or CPU. CPUs have gcc's names."""
    target, arch = parse_target(cpu), scope.function.target.arch
    forms: Sequence[Form] = _demands(scope)[0]
    if target.arch is not arch:
        return Observed(False, f"This is {arch} code, and {target} is of the {target.arch} family.")
    has = target.features
    lacking = [
        form
        for form in forms
        if not has.issuperset(form.features) and not (form.lenient and Trait.PREFETCHES in form.traits)
    ]
    total, evidence = scope.having(lacking.__contains__)
    streamable = {form for form in lacking if form.streaming_features and has.issuperset(form.streaming_features)}
    if streamable:
        left = _outside_streaming(scope, lacking, streamable)
        total, evidence, lacking = len(left), lambda: left, [instruction.form for instruction in left]
    if not total:
        return Observed(True, f"Every instruction exists on {target}.")
    missing = sorted({feature for form in lacking for feature in form.features} - has)
    return Observed(
        False,
        f"{scope.subject} needs {listed(missing)}, which {target} lacks, for {plural(total, 'instruction')}.",
        evidence,
    )
