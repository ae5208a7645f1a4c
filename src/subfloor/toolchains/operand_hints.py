"""What a newcomer to NASM writes by habit from other languages, and NASM rejects in words of its own."""

import re

_SIZES = {
    64: r"r(?:[abcd]x|[sd]i|[sb]p|[89]|1[0-5])",
    32: r"e(?:[abcd]x|[sd]i|[sb]p)|r(?:[89]|1[0-5])d",
    16: r"[abcd]x|[sd]i|[sb]p|r(?:[89]|1[0-5])w",
    8: r"[abcd][lh]|[sd]il|[sb]pl|r(?:[89]|1[0-5])b",
}
_REGISTER = rf"\b(?:{'|'.join(_SIZES.values())})\b"
_SAME_SIZE = rf"(?:mov|add|sub|imul|and|or|xor|cmp|test|xchg)\s+({_REGISTER})\s*,\s*({_REGISTER})$"
_HABITS = {
    rf"^//|(?:{_REGISTER}|\[\])\s*//": "has //, but a comment starts with a semicolon",
    rf"^{_REGISTER}\s*[-+*/]?=": "assigns with =, but a line is an instruction and its operands: `mov rax, rbx`",
    r"^(?:mul|i?div)\s[^,]+,": "gives two operands to an instruction that takes one and works on rax. "
    "Only `imul` has a form with two",
    rf"{_REGISTER}\s*[-+*/]|[-+*/][\s(]*{_REGISTER}": "does arithmetic inside an operand, which only an address may",
    rf"^\w+\s+{_REGISTER}\s+[\w\[]": "needs a comma between its operands",
}


def operand_hint(statement: str) -> str:
    """What is wrong with a line that has no comment or string, or nothing."""
    # An address may hold arithmetic.
    text = re.sub(r"^\s*(?:[\w.$]+:\s*)*", "", re.sub(r"\[.*?\]", "[]", statement.lower())).strip()
    if pair := re.match(_SAME_SIZE, text):
        left, right = (next(bits for bits in _SIZES if re.fullmatch(_SIZES[bits], name)) for name in pair.groups())
        if left != right:
            return f"mixes {pair[1]}, of {left} bits, with {pair[2]}, of {right}, but its operands have one size"
    return next((advice for sign, advice in _HABITS.items() if re.search(sign, text)), "")
