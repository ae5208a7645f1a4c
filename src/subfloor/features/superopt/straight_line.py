"""One small x86-64 function, read for `superopt` and `prove`, with what goes into it and what comes out."""

import contextlib
import re
from collections.abc import Sequence
from typing import NamedTuple

from subfloor.arch import absent_here
from subfloor.arch.x86 import X86
from subfloor.arch.x86.engine import IS_ICED
from subfloor.arch.x86.forms import form_of
from subfloor.facts.selection import Selector
from subfloor.features.lab.prototypes.reader import is_name, parse_prototype
from subfloor.features.lab.prototypes.types import Parameter, Prototype
from subfloor.features.superopt.contract import ARGUMENT_REGISTERS, Argument, Footprint, Signature
from subfloor.features.superopt.instructions import OPERATIONS, RAX
from subfloor.features.superopt.lifting import Routine, lift, routine
from subfloor.features.superopt.machine import NAMES, Machine, first_byte
from subfloor.formats.elf.absolute import fixed_addresses
from subfloor.formats.elf.relocatable import ElfObject
from subfloor.loading import load
from subfloor.loading.native import NativeUnit
from subfloor.model.bits import signed
from subfloor.model.errors import SubfloorError
from subfloor.model.names import short_name
from subfloor.model.program import Build, Function, Input, Program
from subfloor.model.wording import listed
from subfloor.toolchains.emitting import emitting, is_c_source
from subfloor.toolchains.job import CompileError

_FEATURES = frozenset(operation.feature for operation in OPERATIONS) - {""}
_IMPLIED = {"abm": ("lzcnt", "popcnt"), "sse4.2": ("popcnt",), "avx": ("popcnt",), "avx2": ("popcnt",)}


class Read(NamedTuple):
    function: Function
    code: Routine
    build: Build | None
    features: frozenset[str]  # Those that other code in its place may use.
    given: Input


def _features(function: Function, code: Routine, given: Input, build: Build | None) -> frozenset[str]:
    names = [function.target.name, *([given.target] if given.target and not build else [])]
    flags = build.flags if build else ()
    names += [flag.partition("=")[2] for flag in flags if flag.startswith("-march=")]
    features = set(_FEATURES - absent_here() if names[-1] == "native" else X86.cpus().table.get(names[-1], ()))
    for name in (flag[2:] for flag in flags if flag.startswith("-m")):
        features = features - {name[3:]} if name.startswith("no-") else features | {name, *_IMPLIED.get(name, ())}
    forms = (form_of(raw.code) for raw in code.code)
    return _FEATURES & (features | {name for form in forms if not form.lenient for name in form.features})


def _require_no_addresses(code: Routine, unit: NativeUnit) -> None:
    """Until an object is linked, an address in its code or constants looks like any number, and is made up."""
    spans = [range(raw.ip, raw.next_ip) for raw in code.code]
    read_at = (raw.ip_rel_memory_address for raw in code.code if raw.is_ip_rel_memory_operand)
    spans += [range(address - 7, address + 8) for address in read_at]
    for fixed in fixed_addresses(unit.image) if isinstance(unit.image, ElfObject) else ():
        if any(fixed.address in span for span in spans):
            raise SubfloorError(
                f"{code.name} uses the address of {fixed.symbol or 'a global'}, which only the linker knows."
            )


def _program(given: Input, name: str | None) -> Program:
    """Built again if the function is static or inline."""
    program = load(given)
    if name and is_name(name) and program.build and is_c_source(given):
        symbols = (symbol for unit in program.units if isinstance(unit, NativeUnit) for symbol in unit.image.symbols)
        if not any(symbol.is_global and name in (symbol.name, short_name(symbol.name)) for symbol in symbols):
            with contextlib.suppress(CompileError), emitting(given, [name]) as stand_in:
                return load(given, stand_in=stand_in)._replace(build=program.build)
    return program


def read(given: Input, name: str | None) -> Read:
    if not IS_ICED:
        raise SubfloorError("This needs iced-x86, which `pip install iced-x86` builds if a Rust compiler is installed.")
    selector = Selector(_program(given, name))
    functions = selector.functions([name] if name else [])
    if len(functions) != 1:
        raise SubfloorError(f"Pick one function with -f: there are {listed(f.short_name for f in functions)}.")
    function, unit = functions[0], functions[0].unit
    if not isinstance(unit, NativeUnit) or function.target.arch is not X86 or unit.image.abi == "windows":
        other = "" if function.target.arch is X86 else f" It is {function.target.arch.title} code."
        raise SubfloorError(
            f"This takes x86-64 code with the System V convention, which {function.short_name} is not.{other}"
        )
    if function.is_resolver:
        raise SubfloorError(f"{function.short_name} only picks code at load time. Select the version that you mean.")
    code = routine(function.short_name, [(unit.image.bytes_in(p), p.start) for p in function.parts], unit)
    _require_no_addresses(code, unit)
    build = selector.program.build
    return Read(function, code, build, _features(function, code, given, build), given)


def _bits(parameter: Parameter) -> int:
    if parameter.is_float:
        raise SubfloorError(f"{parameter.name} is floating-point, and this takes integer functions only.")
    return 64 if parameter.is_pointer else {"bool": 1, "void": 0}.get(parameter.type.kind, 8 * parameter.type.size)


def _declared(prototype: Prototype) -> Signature:
    if len(prototype.parameters) > len(ARGUMENT_REGISTERS):
        raise SubfloorError(f"It has more than {len(ARGUMENT_REGISTERS)} arguments, so some are on the stack.")
    arguments = tuple(
        Argument(p.name, register, _bits(p), p.type.kind == "signed", p.is_pointer)
        for p, register in zip(prototype.parameters, ARGUMENT_REGISTERS, strict=False)
    )
    result = _bits(prototype.result)
    restricted = sum(parameter.is_restrict for parameter in prototype.parameters)
    # What is changed is reached through a `restrict` pointer alone or not at all, so one other may be plain.
    is_disjoint = restricted >= sum(argument.is_pointer for argument in arguments) - 1
    return Signature(arguments, result and max(result, 8), prototype.result.type.kind == "signed", is_disjoint)


def _written_bits(machine: Machine) -> int:
    """Of rax. It carries no argument, so what stays as it arrived is no result."""
    before, after = machine.entry[RAX], machine.registers[RAX]
    return next((low for low in (0, 8, 16) if after.bits(low, 64 - low) is before.bits(low, 64 - low)), 64)


def _inferred(functions: Sequence[Read]) -> Signature:
    """Each argument register as wide as it is read, all that is written of rax, and rdx.

    A result in a vector or x87 register needs no care: no code here touches those.
    """
    lifted = [lift(function.code, Machine("", {})) for function in functions]
    pointers = {access.cell.base for each in lifted for access in each.accesses}
    widths = [64 if r in pointers else max(each.reads.get(r, 0) for each in lifted) for r in ARGUMENT_REGISTERS]
    count = max((n + 1 for n, bits in enumerate(widths) if bits), default=0)
    arguments = tuple(
        Argument(NAMES[r], r, max(bits, 32), False, r in pointers)
        for r, bits in zip(ARGUMENT_REGISTERS, widths[:count], strict=False)
    )
    return Signature(arguments, max(_written_bits(each.machine) for each in lifted), keeps_rdx=True)


def _debug_types(function: Function) -> list[tuple[str, str | None]] | None:
    """A compiler's clone takes other arguments than those declared, and an alias may be declared otherwise."""
    types = function.unit.c_types(function)
    name, symbol = types[0][0].rpartition("::")[2] if types else "", function.symbol.partition("@")[0]
    is_its_own = name == symbol or (symbol.startswith("_Z") and f"{len(name)}{name}" in symbol)
    return types if is_its_own and "." not in symbol else None


def _passing(signature: Signature) -> tuple[object, ...]:
    """The sign of a narrow argument decides how the caller extends it."""
    return signature.result_bits, *((a.bits, a.is_pointer, a.is_signed and a.bits < 32) for a in signature.arguments)


def signature_of(functions: Sequence[Read], prototype: str | None) -> tuple[Signature, bool]:
    """And whether it had to be inferred from the code."""
    if prototype:
        return _declared(parse_prototype(prototype, [each.given for each in functions])), False
    found = []
    for function in (each.function for each in functions):
        types = _debug_types(function)
        if types and any(kind is None for _, kind in types):
            raise SubfloorError(
                f"{function.short_name} takes or returns a structure or a 128-bit number, which is not supported."
            )
        if types:
            names = (
                name if re.fullmatch(r"[a-z]\w*", name, re.ASCII) and name != "this" else f"argument{n}"
                for n, (name, _) in enumerate(types)
            )
            result, *parameters = (
                f"{kind} {name}" for name, (_, kind) in zip(["f", *list(names)[1:]], types, strict=True)
            )
            found.append(_declared(parse_prototype(f"{result}({', '.join(parameters)})")))
    if len(set(map(_passing, found))) > 1:
        raise SubfloorError(
            "The two functions are declared with different types. Say how to call both with --prototype."
        )
    if found:
        return found[0]._replace(is_disjoint=all(s.is_disjoint for s in found)), False
    return _inferred(functions), True


def _type(bits: int, is_signed: bool) -> str:
    return {0: "void", 1: "bool"}.get(bits) or f"{'' if is_signed else 'u'}int{bits}_t"


def _array(register: int, memory: Footprint) -> tuple[int, int]:
    """The width and number of the elements behind a pointer."""
    words = [(cell.offset, bits) for cell, bits in memory.words if cell.base == register]
    bits = min((bits if offset % (bits // 8) == 0 else 8 for offset, bits in words), default=8)
    return bits, max((-(-(8 * offset + size) // bits) for offset, size in words), default=1)


def prototype_of(name: str, signature: Signature, memory: Footprint) -> str:
    """In C, with each pointer as the array that is used of it."""
    parameters = []
    for argument in signature.arguments:
        bits, count = _array(argument.register, memory)
        array = f"{_type(bits, bits > 8)} {argument.name}[{max(count, 1)}]"
        parameters.append(
            array if argument.is_pointer else f"{_type(argument.bits, argument.is_signed)} {argument.name}"
        )
    return f"{_type(signature.result_bits, signature.is_signed)} {name}({', '.join(parameters) or 'void'})"


def shown_input(
    signature: Signature, memory: Footprint, given: dict[str, int], with_addresses: bool
) -> dict[str, int | str]:
    shown: dict[str, int | str] = {}
    for argument in signature.arguments:
        value = given.get(argument.term.name, 0)
        if not argument.is_pointer:
            shown[argument.name] = signed(value, argument.bits) if argument.is_signed else value
        elif with_addresses:
            shown[argument.name] = hex(value)
    words = [
        sum((given.get(first_byte(b).name, 0) & 0xFF) << 8 * n for n, b in enumerate(c.span(bits)))
        for c, bits in memory.words
    ]
    return {**shown, **shown_output(signature._replace(result_bits=0), memory, words)}


def shown_output(signature: Signature, memory: Footprint, values: Sequence[int]) -> dict[str, int]:
    names = {argument.register: argument.name for argument in signature.arguments}
    places = [("result", signature.result_bits, signature.is_signed)] * bool(signature.result_bits)
    for cell, bits in memory.words:
        is_element = _array(cell.base, memory)[0] == bits
        place = (
            f"{names[cell.base]}[{cell.offset * 8 // bits}]"
            if is_element
            else f"{bits} bits at {names[cell.base]}{cell.offset:+}"
        )
        places.append((place, bits, bits > 8))
    return {
        name: signed(v, bits) if is_signed else v for (name, bits, is_signed), v in zip(places, values, strict=True)
    }
