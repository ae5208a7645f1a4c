"""Vector instructions, which take the width of their elements and the number of their registers from a `vsetvli`."""

import re
from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import lru_cache
from math import ceil
from typing import NamedTuple

from subfloor.arch.riscv.forms import LEAST_VECTOR_BITS
from subfloor.arch.riscv.instruction import RiscvEncoding, has_result, real_name, registers_in
from subfloor.arch.riscv.registers import VECTORS, ZERO
from subfloor.model.instruction import Access, Flow, Form, Instruction, Work
from subfloor.model.semantics import Expression, Immediate, Memory, Register, Special

_REGISTER_BYTES = LEAST_VECTOR_BITS // 8
_MAX_TYPES = 8
_MEMORY = re.compile(r"v[ls](?P<mode>s|[ou]x)?(?:seg(?P<fields>\d))?ei?(?P<bits>\d+)(?:ff)?\.v")
WHOLE = re.compile(r"v(?:l|s|mv)(\d)r(?:e\d+)?\.v")
_ONLY_MASKS = re.compile(r"v[ls]m\.v|.*\.mm|vms[bio]f\.m|vcpop\.m|vfirst\.m|vf?mv\.(s\..|.\.s)")
_MAKES_MASK = re.compile(r"vm[sf](eq|ne|lt|le|gt|ge).*|vm(adc|sbc).*")
_KEEPS_RESULT = re.compile(r"vf?w?n?m(acc|sac|add|sub).*|vslideup.*|vaes[dez].*|vaeskf2.*|vsha2.*|vsm3c.*|vsm4r.*|vg.*")


class VectorType(NamedTuple):
    """As it stands, it is the type where no `vsetvli` shows it."""

    element_bits: int = 0
    registers: Fraction = Fraction(1)  # LMUL.
    length: int | None = None  # In elements, where that is a constant.
    keeps_rest: bool = True  # Elements past the length stay as they were.
    is_full: bool = False  # The length is as many as fit.


def _type_after(instruction: Instruction, before: VectorType) -> VectorType:
    name = real_name(instruction)
    if instruction.flow is Flow.CALL and not instruction.form.traits:
        return VectorType()
    if not name.startswith("vset"):
        return before
    to, wanted, *settings = instruction.operands
    words = [setting.name for setting in settings if isinstance(setting, Special)]
    if len(words) != 4:
        return VectorType()
    element, group, tail, _ = words
    registers = Fraction(1, int(group[2:])) if "f" in group else Fraction(group[1:])
    length = wanted.value if name == "vsetivli" and isinstance(wanted, Immediate) else None
    is_kept = name == "vsetvli" and to == wanted == ZERO
    is_full = before.is_full if is_kept else name == "vsetvli" and wanted == ZERO
    return VectorType(int(element[1:]), registers, before.length if is_kept else length, tail == "tu", is_full)


def types_at(code: Sequence[Instruction]) -> list[list[VectorType]]:
    """The types that paths bring to each instruction. What no direct path reaches is taken for a case of a switch."""
    index_of = {instruction.address: index for index, instruction in enumerate(code)}
    found: list[list[VectorType]] = [[] for _ in code]
    at_switch = VectorType()
    for start in range(len(code)):
        pending = [] if found[start] or code[start].form.work is Work.PADDING else [(start, at_switch)]
        while pending:
            index, kind = pending.pop()
            if index == len(code) or kind in found[index] or len(found[index]) == _MAX_TYPES:
                continue
            found[index].append(kind)
            instruction = code[index]
            pending += [(index_of[target], kind) for target in instruction.targets if target in index_of]
            if instruction.conditional or instruction.flow in (Flow.NEXT, Flow.CALL):
                pending.append((index + 1, _type_after(instruction, kind)))
            elif instruction.flow is Flow.JUMP and not instruction.targets:
                at_switch = kind
    return found


def _group_sizes(name: str, kind: VectorType, count: int) -> list[int]:
    """How many registers each operand stands for, if it is a vector."""
    scales = [Fraction(1)] * count  # Against LMUL; 0 for a single register.
    if whole := WHOLE.fullmatch(name):
        return [int(whole[1])] * count
    if memory := _MEMORY.fullmatch(name):
        encoded = Fraction(int(memory["bits"]), kind.element_bits or int(memory["bits"]))
        data, index = (1, encoded) if "x" in (memory["mode"] or "") else (encoded, 0)
        return [ceil(data * kind.registers) * int(memory["fields"] or 1), 1, ceil(index * kind.registers) or 1, 1]
    if _ONLY_MASKS.fullmatch(name):
        return [1] * count
    suffix = name.rpartition(".")[2]
    if re.match(r"vf?w?red", name):
        scales[0] = scales[2] = Fraction(0)
    elif _MAKES_MASK.fullmatch(name):
        scales[0] = Fraction(0)
    elif name.startswith(("vw", "vfw")):
        scales[0] = Fraction(2)
    if suffix.startswith("w"):
        scales[1] = Fraction(2)
    elif name.startswith(("vsext", "vzext")):
        scales[1] = Fraction(1, int(suffix[2]))
    elif name.startswith(("vcompress", "viota")):
        scales[2 if name.startswith("vcompress") else 1] = Fraction(0)
    elif name.startswith("vrgatherei16"):
        scales[2] = Fraction(16, kind.element_bits or 16)
    return [ceil(scale * kind.registers) or 1 for scale in scales]


def _grouped(instruction: Instruction, kind: VectorType) -> Iterator[Expression]:
    """A group is one wide operand."""
    operands, name = instruction.operands, real_name(instruction)
    has_mask = instruction.text.endswith("v0.t") or name.endswith(("vvm", "vxm", "vim", "vfm"))
    for position, (operand, size) in enumerate(zip(operands, _group_sizes(name, kind, len(operands)), strict=False), 1):
        is_group = isinstance(operand, Register) and operand.name in VECTORS
        is_mask = has_mask and position == len(operands)
        yield Register(str(operand[0]), size * LEAST_VECTOR_BITS, 0, True) if is_group and not is_mask else operand


def members(operand: Expression) -> tuple[str, ...]:
    if isinstance(operand, Register) and operand.name in VECTORS:
        return VECTORS[VECTORS.index(operand.name) :][: operand.bits // LEAST_VECTOR_BITS]
    return registers_in((operand,))


def dense_element_bytes(name: str) -> int:
    """What a load or store moves for each element; 0 if they may lie apart."""
    memory = _MEMORY.fullmatch(name)
    return int(memory["bits"]) * int(memory["fields"] or 1) // 8 if memory and not memory["mode"] else 0


def _accesses(name: str, operands: Sequence[Expression], kind: VectorType) -> tuple[Access, ...]:
    if len(operands) < 2 or not isinstance(operands[1], Memory):
        return ()
    terms, loads, data = tuple((base, 1) for base in members(operands[1])), name[1] == "l", members(operands[0])
    if WHOLE.fullmatch(name):
        return tuple(
            Access(terms, n * _REGISTER_BYTES, _REGISTER_BYTES, loads, not loads, v) for n, v in enumerate(data)
        )
    memory = _MEMORY.fullmatch(name)
    if not memory or memory["mode"] or kind.length is None:
        return (Access(terms, 0, 0, loads, not loads, None if memory and memory["fields"] else data[0]),)
    size = kind.length * dense_element_bytes(name)
    return (Access(terms, 0, size, loads, not loads, None if memory["fields"] else data[0]),)


def _half_feature(name: str, bits: int) -> tuple[str, ...]:
    """The same float instruction needs a further extension if its elements are halves."""
    if not re.match(r"vm?f(?!irst|.*bf16)", name):
        return ()
    if name in ("vfwcvt.f.f.v", "vfncvt.f.f.w"):
        return ("zvfhmin",) * (bits == 16)
    has_wide_floats = re.match(r"vfwcvt\.f\.x|vfncvt\.(rtz\.)?x", name)
    return ("zvfh",) * (bits == (8 if has_wide_floats else 16))


def _form(form: Form, name: str, kinds: Sequence[VectorType]) -> Form:
    memory, bits = _MEMORY.fullmatch(name), max(kind.element_bits for kind in kinds)
    if memory and form.work is not Work.GATHER:
        bits = int(memory["bits"])
    elif name.startswith(("vw", "vfw")):
        bits *= 2
    halves = {feature for kind in kinds for feature in _half_feature(name, kind.element_bits)}
    lanes = max(kind.length or LEAST_VECTOR_BITS for kind in kinds)
    used = 0 if lanes == 1 else lanes * (bits or LEAST_VECTOR_BITS)
    return form._replace(
        element_bits=min(bits, 64),
        vector_bits=form.vector_bits if WHOLE.fullmatch(name) else min(used, form.vector_bits),
        features=(*form.features, *sorted(halves)),
    )


@lru_cache(maxsize=1 << 14)
def _typed(instruction: Instruction, kinds: tuple[VectorType, ...]) -> Instruction:
    name, widest = real_name(instruction), max(kinds, key=lambda kind: kind.registers)
    kind = widest._replace(length=widest.length if len({kind.length for kind in kinds}) == 1 else None)
    operands, results = tuple(_grouped(instruction, kind)), int(has_result(name))
    is_partial = any(kind.keeps_rest for kind in kinds) or instruction.text.endswith("v0.t")
    is_vector = isinstance(operands[0], Register) and operands[0].name in VECTORS
    keeps = is_vector and (_KEEPS_RESULT.fullmatch(name) or (is_partial and not WHOLE.fullmatch(name)))
    is_constant = instruction.mnemonic in ("vmclr.m", "vmset.m")
    sources = () if is_constant else (*operands[results:], *operands[: results if keeps else 0])
    return instruction._replace(
        form=_form(instruction.form, name, kinds),
        encoding=RiscvEncoding(instruction.text, name, operands),
        reads=tuple(dict.fromkeys(register for operand in sources for register in members(operand))),
        writes=members(operands[0]) if results else (),
        accesses=_accesses(name, operands, kind),
    )


def with_types(code: Sequence[Instruction]) -> list[Instruction]:
    return [
        _typed(instruction.at(0), tuple(kinds)).at(instruction.address) if instruction.form.is_scalable else instruction
        for instruction, kinds in zip(code, types_at(code), strict=True)
    ]
