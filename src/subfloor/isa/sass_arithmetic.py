"""The integer work that NVIDIA's addresses are made of."""

import re

from subfloor.model.gpu_schedule import THREAD, Arithmetic, Formula, Given, operation
from subfloor.model.instruction import Instruction

_PREDICATE = re.compile(r"!?U?P(\d+|T)")
_LOGIC = {"0xc0": ("and", 0, 1), "0xa0": ("and", 0, 2), "0xfc": ("or", 0, 1), "0xfa": ("or", 0, 2)}
_PER_THREAD = ("LDG", "LD", "LDGSTS")


def _operand(text: str) -> Formula:
    name = re.sub(r"\.(reuse|64|U32)", "", text)
    if re.fullmatch(r"-?0x[0-9a-f]+", name):
        value = int(name, 16)
        return value - (1 << 32) if value >> 31 == 1 else value
    if name.startswith("-"):
        return operation("multiply", -1, _operand(name[1:]))
    if name in ("RZ", "URZ", "SRZ"):
        return 0
    if name in ("SR_TID.X", "SR_LANEID"):
        return THREAD
    if re.fullmatch(r"c\[\w+\]\[(0x\w+|U?RZ)\]|SR_(TID|CTAID)\.[XYZ]", name):
        return Given(name)
    return name if re.fullmatch(r"U?R\d+", name) else None


def _result(opcode: str, modifiers: list[str], texts: list[str]) -> Formula:
    values = [_operand(text) for text in texts]
    if "X" in modifiers or ("HI" in modifiers and opcode != "SHF"):
        return None
    match opcode, values:
        case (("MOV" | "S2R" | "S2UR" | "CS2R" | "LDC" | "LDCU"), [value, *_]):
            return value
        case (("IADD3" | "IADD" | "VIADD"), [_, *_]) if not any("x" in modifier for modifier in modifiers):
            return operation("add", *values)
        case "IMAD", [a, b, c]:
            return operation("add", operation("multiply", a, b), c)
        case "IMUL", [a, b]:
            return operation("multiply", a, b)
        case "LEA", [a, b, shift]:
            return operation("add", operation("left", a, shift), b)
        case "SHF", [a, shift, _] if "L" in modifiers and not {"HI", "W"}.intersection(modifiers):
            return operation("left", a, shift)
        case "SHF", [0, shift, a] if "R" in modifiers and "HI" in modifiers:
            return operation("right", a, shift)
        case "LOP3", [_, _, _, _] if texts[3] in _LOGIC:
            kind, first, second = _LOGIC[texts[3]]
            return operation("and" if kind == "and" else "or", values[first], values[second])
    return None


def arithmetic(instruction: Instruction) -> Arithmetic:
    opcode, *modifiers = instruction.mnemonic.split(".")
    if opcode in _PER_THREAD and instruction.accesses:
        terms = instruction.accesses[0].terms
        parts = (operation("multiply", factor, None if name == "?" else name) for name, factor in terms)
        return Arithmetic({}, operation("add", 0, *parts))
    operands = instruction.text.partition(instruction.mnemonic)[2].replace(" ", "").split(",")
    result, *texts = [operand for operand in operands if not _PREDICATE.fullmatch(operand)] or [""]
    if result not in instruction.writes:
        return Arithmetic({})
    constants = [assign.constant for assign in instruction.assigns if not assign.terms]
    formula = constants[0] if constants else _result(opcode.removeprefix("U"), modifiers, texts)
    return Arithmetic({} if formula is None else {result: formula})
