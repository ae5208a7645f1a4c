"""The classic mistakes of hand-written assembly."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from subfloor.analysis.body import Body
from subfloor.analysis.source.sources import Sources
from subfloor.arch import is_native, lacking
from subfloor.facts.abi import is_assembly, is_hand_written, open_end
from subfloor.facts.evidence import Cited, cite
from subfloor.facts.finding import Finding, ask, finding
from subfloor.facts.scope import Scope
from subfloor.host.files import read_text
from subfloor.host.tools import host_family
from subfloor.model.errors import Unknown
from subfloor.model.instruction import Trait
from subfloor.model.program import Program, Unit
from subfloor.model.semantics import number
from subfloor.model.wording import listed, plural

_MAX_SLIPS = 5


def about_convention(scope: Scope) -> Iterator[Finding]:
    """A breach is worth saying of any code; the rest only of what a person wrote."""
    is_written, is_start = is_hand_written(scope.body, scope.build), scope.function.name_traits.is_start
    abi, upper = ask(scope, "abi_ok"), ask(scope, "upper_clean")
    end = open_end(scope) if is_written and not abi.value else None
    if end and not is_start and scope.function.named:
        yield finding(scope, "no return", "warning", end._replace(advice="It reaches neither a return nor an exit."))
    if abi.value is False and not (end and is_start):
        yield finding(scope, "breaks the ABI", "warning", abi)
    elif is_written and not end:
        yield finding(scope, "ABI", "good", abi)
    if upper.value is False:
        yield finding(scope, "upper halves", "warning", upper)
    if is_written:
        yield from _instructions(scope)


def _instructions(scope: Scope) -> Iterator[Finding]:
    arch = scope.function.target.arch
    missing = {form: absent for form in scope.census if not form.lenient and (absent := lacking(form, arch))}
    if missing:
        total, evidence = scope.having(missing.__contains__)
        features = listed(sorted({name for names in missing.values() for name in names}))
        message = f"This CPU lacks {features}, so {plural(total, 'instruction')} would stop the program here."
        yield Finding("not on this CPU", "warning", message, "", cite(scope.body, evidence()))
    if old := [i for i in scope.instructions if Trait.INTERRUPT in i.form.traits and i.operands == (number(0x80, 8),)]:
        message = "int 0x80 is the 32-bit way into the kernel: it has other numbers, and cuts pointers to 32 bits."
        yield Finding("32-bit system call", "warning", message, "The 64-bit way is syscall.", cite(scope.body, old))


def about_file(program: Program, sources: Sources) -> list[Finding]:
    """For assembly source, and for an object that was made from it."""
    if len(program.units) != 1 or program.units[0].target.is_gpu or (program.build and not is_assembly(program.build)):
        return []
    from subfloor.formats.elf.relocatable import ElfObject

    unit, build = program.units[0], program.build
    image = getattr(unit, "image", None)
    if not isinstance(image, ElfObject) or (image.producer and not build):
        return []
    is_nasm = bool(build and build.compiler == "nasm")
    start = next((f for f in (*unit.functions, *unit.labels) if f.name_traits.is_start), None)
    idioms = unit.convention.idioms
    found = list(_syntax(program, is_nasm)) if idioms.has_two_syntaxes else []
    if start and (end := open_end(scope := Scope(Body(start, sources), build))):
        advice = f"Once linked, the program crashes there. It has no exit system call ({idioms.exit})."
        found.append(finding(scope, "no exit", "warning", end._replace(advice=advice)))
    if image.executable_stack:
        found.append(_stack_note(image.elf.section(".note.GNU-stack") is not None, is_nasm))
    found += _addresses(unit, sources, is_program=start is not None, is_nasm=is_nasm)
    if not is_native(unit.target.arch):
        message = f"This is {unit.target.arch} code, which this {host_family()} CPU cannot run without an emulator."
        found.append(Finding("other CPU family", "note", message))
    return found


def _syntax(program: Program, is_nasm: bool) -> Iterator[Finding]:
    from subfloor.toolchains.assembly_hints import mixed_syntax

    if program.build:
        is_intel = any("=intel" in flag for flag in program.build.flags)
        for slip in mixed_syntax(read_text(program.build.source) or "", is_nasm, is_intel)[:_MAX_SLIPS]:
            message = f"Line {slip.line} {slip.message}, so `{slip.text}` does not do what it seems to."
            yield Finding("mixed syntax", "warning", message, slip.advice)


def _stack_note(is_asked_for: bool, is_nasm: bool) -> Finding:
    cause = "Its stack note is marked executable" if is_asked_for else "It has no stack note"
    nasm, gnu = "section .note.GNU-stack noalloc noexec nowrite progbits", '.section .note.GNU-stack,"",@progbits'
    message = f"{cause}, so whatever it is linked into may get an executable stack."
    return Finding(
        "executable stack", "warning", message, f"The note that asks for none is `{nasm if is_nasm else gnu}`."
    )


def _addresses(unit: Unit, sources: Sources, is_program: bool, is_nasm: bool) -> Iterator[Finding]:
    from subfloor.formats.elf.absolute import fixed_addresses

    fixed = list(fixed_addresses(unit.image))  # type: ignore[attr-defined]
    own, other = unit.convention.idioms.own_address, unit.convention.idioms.imported_address
    if is_nasm:
        own, other = "lea with [rel name], or `default rel`", "`call name wrt ..plt`, or [rel name wrt ..got]"
    for is_import in (False, True):
        places = [place for place in fixed if place.is_import == is_import]
        if not places:
            continue
        what = (
            f"It reaches {listed(place.symbol for place in places)} by a fixed distance. "
            "If another library defines that, it"
            if is_import
            else f"It has {plural(len(places), 'absolute address', 'absolute addresses')}, so it"
        )
        yield Finding(
            "direct reference" if is_import else "absolute address",
            "note" if is_program else "warning",  # A program with its own entry point is usually linked statically.
            f"{what} will not link cleanly into a shared library or a position-independent program.",
            f"The position-independent form is {other if is_import else own}.",
            _cited(unit, sources, [place.address for place in places]),
        )


def _cited(unit: Unit, sources: Sources, addresses: Sequence[int]) -> tuple[Cited, ...]:
    cited: list[Cited] = []
    for function in unit.functions:
        inside = [address for address in addresses if function.holds(address)]
        if inside and len(cited) < _MAX_SLIPS:
            body = Body(function, sources)
            with suppress(Unknown):
                cited += cite(body, [i for i in body.code if any(i.address <= at < i.end for at in inside)])
    return tuple(cited[:_MAX_SLIPS])
